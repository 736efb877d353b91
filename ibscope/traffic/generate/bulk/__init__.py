"""The same bytes as the endpoints give, from compiled models of them that exchange numbers and not frames."""
