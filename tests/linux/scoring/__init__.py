"""Draws runs with known faults, and judges the diagnosis of each."""
