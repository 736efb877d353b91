"""Groups a connection's packets into messages, each with its answer."""
