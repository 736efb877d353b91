"""What a flow with a `protocol` does, a file to a protocol. A file lists its own in `GENERATORS`."""
