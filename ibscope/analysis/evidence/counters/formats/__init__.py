"""One file for each kind of dump. Each has a `NAME`, and a `read` that yields a Reading for its lines."""
