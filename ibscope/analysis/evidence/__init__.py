"""Logs and dumps of counters: what there is to go on before there is a capture."""
