"""Findings and reports for the protocols above the transport, a folder for each."""
