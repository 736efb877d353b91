"""Runs a scenario's plan in simulated time, and gives the frames that a sniffer would see."""
