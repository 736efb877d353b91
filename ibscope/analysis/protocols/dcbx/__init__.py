"""What the ports of an Ethernet link advertise, set against each other and against the traffic."""
