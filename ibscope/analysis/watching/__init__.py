"""Diagnoses a stream of packets that has no end."""
