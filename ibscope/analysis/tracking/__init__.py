"""Sorts packets into directions, pairs those into connections, and follows their sequence numbers."""
