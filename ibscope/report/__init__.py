"""Results as text, CSV, JSON and HTML."""
