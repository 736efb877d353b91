"""Picks the way to capture on a port."""

import os
import socket

from ibscope.capture import port_hints
from ibscope.capture.live.interface import InterfaceCapture
from ibscope.capture.live.sniffer import SnifferCapture
from ibscope.capture.live.stream import Live, Options
from ibscope.errors import PortError
from ibscope.ports.sysfs import RdmaPort, discover, unknown_port


def open_live(name: str, options: Options | None = None) -> Live:
    """Start listening on `name`, which is an interface, an RDMA device, or DEVICE:PORT."""
    options = options or Options()
    ports = discover()
    if _is_interface(name):
        live = InterfaceCapture(name, options)
        if adapter := ports.offloading(name):
            sniffs = port_hints.capture_method(adapter) != "mirror"
            remedy = f"use -i {adapter.name}" if sniffs else "mirror its switch port"
            live.description += f"; offloaded RDMA bypasses it, so for that {remedy}"
        return live
    if port := ports.rdma_port(name):
        mtus = [each.mtu or 0 for each in ports.netdevs if each.name in port.netdevs]
        return _on_rdma_port(port, options, max(mtus, default=0))
    known = [each for _, each in socket.if_nameindex()] + [port.name for port in ports.rdma]
    raise unknown_port(name, "port", known)


def _is_interface(name: str) -> bool:
    try:
        return ":" not in name and socket.if_nametoindex(name) > 0  # the kernel would drop an alias's suffix
    except (OSError, ValueError):
        return False


def _on_rdma_port(port: RdmaPort, options: Options, mtu: int) -> Live:
    if port.software and port.netdevs:
        return InterfaceCapture(port.netdevs[0], options)
    if port.state == "down":
        raise PortError(f"{port.name}: the port is down. {port_hints.state_hint(port)}")
    if options.direction != "inout":
        raise PortError(f"{port.name}: an adapter's sniffer records both directions; leave out -Q")
    if options.capture_filter:
        raise PortError(f"{port.name}: an adapter's sniffer bypasses the kernel's filters; use -Y for -f")
    if not options.promiscuous:
        raise PortError(f"{port.name}: an adapter's sniffer records all that passes the port; leave out -p")
    try:
        return SnifferCapture(port, options, mtu)
    except PortError as error:
        reasons = [str(error)]
    if port_hints.capture_method(port) == "mirror":
        reasons.append("only NVIDIA adapters are known to have a sniffer, so mirror its switch port")
    elif os.geteuid():
        reasons.append("a sniffer needs root")
    raise PortError(f"{port.name}: cannot capture: {'; '.join(reasons)}")
