"""Has an RDMA adapter carry out a scenario, through perftest."""
