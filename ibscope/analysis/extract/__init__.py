"""Cuts from a capture a small one that gives the same findings."""
