"""The steps of collectives, found in the traffic alone, and the hosts that hold them up."""
