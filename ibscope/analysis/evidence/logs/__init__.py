"""One file for each program whose log is read. The folder is searched for their `FORMATS`."""
