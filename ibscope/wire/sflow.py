"""Finds the packet samples in an sFlow version 5 datagram."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from ibscope.wire import numbers as n

DROP_REASONS = {
    0: "network unreachable",
    1: "host unreachable",
    2: "protocol unreachable",
    3: "port unreachable",
    4: "fragmentation needed",
    6: "no route",
    7: "host unknown",
    9: "network prohibited",
    10: "host prohibited",
    13: "administratively prohibited",
    256: "unknown",
    257: "TTL exceeded",
    258: "ACL",
    259: "no buffer space",
    260: "RED",
    261: "traffic shaping",
    262: "packet too big",
    263: "source MAC is multicast",
    264: "VLAN tag mismatch",
    265: "ingress VLAN filter",
    266: "spanning tree filter",
    267: "port list is empty",
    268: "port loopback filter",
    269: "blackhole route",
    275: "IP header corrupted",
    279: "unresolved neighbour",
    281: "packet not routable",
    282: "decapsulation error",
}
_DISCARDED = 1  # the format of an output port whose value is a drop reason
_NO_PORT = (1 << 30) - 1


class Sample(NamedTuple):
    """One sampled or dropped packet. A port is an ifIndex, or 0 if the switch did not give one."""

    agent: bytes
    rate: int  # 0 in a drop notification, which is not sampled
    input: int
    output: int
    drop_reason: int | None
    protocol: int  # what the packet starts with: SFLOW_ETHERNET, SFLOW_IPV4 or SFLOW_IPV6
    start: int
    captured: int
    length: int


def header_size(data: bytearray, start: int) -> int:
    """Returns the size of a datagram's header, which holds the agent's IPv4 or IPv6 address."""
    return 28 if data[start + 7] == 1 else 40


def entries(data: bytearray, at: int, end: int) -> Iterator[tuple[int, int, int]]:
    """Yields the type, start and end of each sample or record. The last may be cut short at `end`."""
    while at + 8 <= end:
        kind, size = struct.unpack_from(">II", data, at)
        yield kind, at, min(at + 8 + size, end)
        at += 8 + size


def fixed_size(kind: int) -> int:
    """Returns how many bytes of a sample come before its records; 0 if its type holds no packet."""
    return 52 if kind == n.SFLOW_EXPANDED_FLOW else 40 if kind in (n.SFLOW_FLOW, n.SFLOW_DROP) else 0


def samples(data: bytearray, start: int, end: int) -> Iterator[Sample]:
    first = start + header_size(data, start)
    agent = bytes(data[start + 8 : first - 16])
    for kind, at, stop in entries(data, first, end):
        size = fixed_size(kind)
        if not size or at + size > stop:
            continue
        words = struct.unpack_from(f">{size // 4}I", data, at)
        if kind == n.SFLOW_FLOW:
            rate, source, form, output = words[4], words[7], words[8] >> 30, words[8] & _NO_PORT
        elif kind == n.SFLOW_EXPANDED_FLOW:
            rate, source, form, output = words[5], *words[9:12]
        else:
            rate, source, form, output = 0, words[6], 0, words[7]
        reason = words[8] if kind == n.SFLOW_DROP else output if form == _DISCARDED else None
        ports = (0 if port >= _NO_PORT else port for port in (source, 0 if form else output))
        for record, head, limit in entries(data, at + size, stop):
            if record == n.SFLOW_RAW_HEADER and head + 24 < limit:
                protocol, length, stripped, captured = struct.unpack_from(">4I", data, head + 8)
                if protocol in (n.SFLOW_ETHERNET, n.SFLOW_IPV4, n.SFLOW_IPV6):
                    captured = min(captured, limit - head - 24)
                    length = max(min(length - stripped, 0xFFFF), captured)
                    yield Sample(
                        agent, rate, next(ports), next(ports), reason, protocol, head + 24, captured, length
                    )
                    break
