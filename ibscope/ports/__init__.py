"""Linux's side of a network port: packet sockets, batched I/O, netlink and sysfs."""
