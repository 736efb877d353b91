"""Asks the kernel about a network interface by ioctl, since sysfs may show another network namespace."""

import fcntl
import os
import socket
import struct
from ipaddress import IPv4Address

FLAG_RUNNING = 0x40
_SIOCGIFFLAGS, _SIOCGIFADDR, _SIOCGIFMTU, _SIOCGIFHWADDR = 0x8913, 0x8915, 0x8921, 0x8927


def _ask(name: str, request: int) -> bytes:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        return fcntl.ioctl(probe, request, struct.pack("16s24x", os.fsencode(name)))[16:]


def flags(name: str) -> int:
    return int(struct.unpack_from("H", _ask(name, _SIOCGIFFLAGS))[0])


def mtu(name: str) -> int:
    return int(struct.unpack_from("i", _ask(name, _SIOCGIFMTU))[0])


def hardware(name: str) -> tuple[int, bytes]:
    """Return the interface's hardware type and its MAC address."""
    return struct.unpack_from("H6s", _ask(name, _SIOCGIFHWADDR))


def ipv4_address(name: str) -> IPv4Address | None:
    try:
        return IPv4Address(_ask(name, _SIOCGIFADDR)[4:8])
    except OSError:
        return None
