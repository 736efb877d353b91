"""The counters of adapters and switches: their dumps, their meanings, and what their rise says."""
