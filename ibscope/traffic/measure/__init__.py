"""Sends flows through a device, and counts what comes out."""
