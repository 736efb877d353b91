"""Finds out which protocol rides on a connection, and hands it each message."""
