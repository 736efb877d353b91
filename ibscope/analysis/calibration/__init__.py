"""Turns the order and the times that a sniffer wrote into those of the wire."""
