"""The same bytes as the endpoints give for a healthy connection, from templates in a compiled loop."""
