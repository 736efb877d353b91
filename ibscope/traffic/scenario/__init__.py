"""Reads and checks a scenario, and turns it into a plan of connections."""
