"""The parts that dissectors build on. None of them is a protocol that a connection can carry alone."""
