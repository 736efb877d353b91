"""Ties storage commands to their transfers and completions, whatever the protocol."""
