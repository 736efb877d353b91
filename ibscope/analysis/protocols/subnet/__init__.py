"""What management datagrams show: the topology, requests and their answers, and port counters."""
