"""Follows what the upper layers do, a file to a topic. A file lists its own in `OBSERVERS`."""
