"""The iWARP port mapper's protocol, as rdma-core's iwpmd speaks it.

On a hardware adapter, iwpmd moves each listener to a TCP port of its own choosing. A client asks for that
port over UDP, and acknowledges the answer.
"""

import contextlib
import random
import socket
import struct
import time
from collections.abc import Container
from ipaddress import IPv4Address, IPv6Address
from typing import NamedTuple

PORT = 3935
_REQUEST, _ACCEPT, _ACKNOWLEDGE, _REJECT = range(4)
_FORMAT = struct.Struct(">BBHHHQ16s16s")
_TRIES, _WAIT_SECONDS = 3, 0.3
_LARGEST = 256


class _Message(NamedTuple):
    header: int  # two bits of version, two of type, and four of IP version
    lifetime: int
    mapped_client_port: int  # only in a request, which also ends with the client's mapped address
    server_port: int
    client_port: int
    handle: int
    client: bytes
    server: bytes

    @property
    def kind(self) -> int:
        return self.header >> 4 & 3

    def reply(self, kind: int) -> bytes:
        return _FORMAT.pack(*self._replace(header=self.header & 0xCF | kind << 4, mapped_client_port=0))


def _parsed(data: bytes) -> _Message | None:
    is_valid = len(data) >= _FORMAT.size and data[0] & 0xCF in (4, 6)
    return _Message(*_FORMAT.unpack_from(data)) if is_valid else None


def ask(
    sock: socket.socket,
    client: IPv4Address | IPv6Address,
    client_port: int,
    server: IPv4Address | IPv6Address,
    server_port: int,
) -> int | None:
    """Ask a port mapper for the listener's TCP port, and return None if it knows no such listener.

    `sock` is connected to the mapper. An OSError means that no mapper answers.
    """
    handle, own = random.getrandbits(64), client.packed.ljust(16, b"\0")
    request = _Message(client.version, 0, client_port, server_port, client_port, handle, own, server.packed)
    for _ in range(_TRIES):
        sock.send(_FORMAT.pack(*request) + own)
        give_up = time.monotonic() + _WAIT_SECONDS
        with contextlib.suppress(TimeoutError):
            while (left := give_up - time.monotonic()) > 0:
                sock.settimeout(left)
                said = _parsed(sock.recv(_LARGEST))
                if said and said.handle == handle and said.kind == _REJECT:
                    return None
                if said and said.handle == handle and said.kind == _ACCEPT:
                    sock.send(said.reply(_ACKNOWLEDGE))
                    return said.server_port
    raise TimeoutError


def answer(sock: socket.socket, ports: Container[int]) -> None:
    """Takes one datagram, and tells a client that asks for one of these ports that it has not moved."""
    with contextlib.suppress(OSError):
        data, sender = sock.recvfrom(_LARGEST)
        if (said := _parsed(data)) and said.kind == _REQUEST:
            sock.sendto(said.reply(_ACCEPT if said.server_port in ports else _REJECT), sender)
