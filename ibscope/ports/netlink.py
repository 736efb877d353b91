"""What the kernel knows of a port's link, routes and neighbours. Nothing here changes them."""

import os
import socket
import struct
from collections.abc import Iterator
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple

Address = IPv4Address | IPv6Address

_HEADER = struct.Struct("IHHII")
_ERROR, _DONE = 2, 3
_GET_LINK, _GET_ADDRESS, _GET_ROUTE, _GET_NEIGHBOUR = 18, 22, 26, 30
_ADDRESS, _LOCAL = 1, 2  # an address's attributes
_REQUEST, _DUMP = 0x001, 0x300
_LOWER_UP = 0x10000
_MASTER = 10  # a link's attribute
_DESTINATION, _PORT, _GATEWAY, _SOURCE, _VIA = 1, 4, 5, 7, 18  # a route's attributes
_BROADCAST = 3
_LINK_ADDRESS = 2  # a neighbour's attribute
_USABLE = 0x02 | 0x04 | 0x08 | 0x10 | 0x80  # reachable, stale, delay, probe, permanent


class Route(NamedTuple):
    hop: Address
    source: Address | None
    is_broadcast: bool


def _family(address: Address) -> int:
    return socket.AF_INET if address.version == 4 else socket.AF_INET6


def _answers(kind: int, question: bytes, flags: int = 0) -> Iterator[bytes]:
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as kernel:
        kernel.send(_HEADER.pack(_HEADER.size + len(question), kind, _REQUEST | flags, 1, 0) + question)
        while True:
            data = kernel.recv(1 << 16)
            while data:
                size, answer, *_ = _HEADER.unpack_from(data)
                if answer == _ERROR:
                    number = -struct.unpack_from("i", data, _HEADER.size)[0]
                    raise OSError(number, os.strerror(number))
                if answer == _DONE:
                    return
                yield data[_HEADER.size : size]
                if not flags:
                    return
                data = data[size + -size % 4 :]


def _attributes(data: bytes) -> dict[int, bytes]:
    found = {}
    while data:
        size, kind = struct.unpack_from("HH", data)
        found[kind], data = data[4:size], data[size + -size % 4 :]
    return found


def _attribute(kind: int, value: bytes) -> bytes:
    return struct.pack("HH", 4 + len(value), kind) + value


def has_carrier(index: int) -> bool:
    """Return whether the link has a carrier now. The RUNNING flag follows up to a second late."""
    try:
        [link] = _answers(_GET_LINK, struct.pack("4xi8x", index))
    except OSError:
        return False
    return bool(struct.unpack_from("8xI", link)[0] & _LOWER_UP)


def master(index: int) -> int:
    """Return the index of the bridge or bond that a port belongs to, or 0."""
    [link] = _answers(_GET_LINK, struct.pack("4xi8x", index))
    return int(struct.unpack("I", _attributes(link[16:]).get(_MASTER, bytes(4)))[0])


def addresses(index: int) -> list[Address]:
    answers = _answers(_GET_ADDRESS, bytes(8), _DUMP)
    found = (_attributes(each[8:]) for each in answers if struct.unpack_from("4xi", each)[0] == index)
    return [ip_address(each.get(_LOCAL) or each[_ADDRESS]) for each in found]


def route(index: int, address: Address) -> Route:
    """Look up the route through this port. Without one, the address is taken to be on the port's link."""
    question = struct.pack("BB10x", _family(address), address.max_prefixlen)
    question += _attribute(_DESTINATION, address.packed) + _attribute(_PORT, struct.pack("i", index))
    try:
        [answer] = _answers(_GET_ROUTE, question)
    except OSError:
        return Route(address, None, False)
    found = _attributes(answer[12:])
    if found.get(_PORT) != struct.pack("i", index):
        return Route(address, None, False)
    hop = found.get(_GATEWAY) or found.get(_VIA, b"")[2:] or address.packed
    source = ip_address(found[_SOURCE]) if _SOURCE in found else None
    return Route(ip_address(hop), source, answer[7] == _BROADCAST)


def neighbour(index: int, address: Address) -> bytes | None:
    for answer in _answers(_GET_NEIGHBOUR, struct.pack("B11x", _family(address)), _DUMP):
        port, state = struct.unpack_from("4xiH", answer)
        found = _attributes(answer[12:])
        if port == index and state & _USABLE and found.get(_DESTINATION) == address.packed:
            return found.get(_LINK_ADDRESS)
    return None
