"""Follows iWARP: the TCP connection, and the RDMAP messages on it."""
