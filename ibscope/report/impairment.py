"""Describes what `ibscope impair` forwarded, hit and lost."""

from collections.abc import Iterator
from typing import Any

from ibscope import units

_LOSSES = {
    "missed": "arrived on {port} faster than they were taken, or joined after IP options; lower the rate",
    "unsent": "found the queue of {port} full; lower the rate",
    "too_long": "were above the MTU of {port}; raise it with: ip link set {port} mtu 9000",
}


def as_text(result: dict[str, Any]) -> str:
    """Return the totals, a line for each direction, and a line for each fault."""
    ports = result["ports"]
    lines = [
        (
            f"{units.several(result['packets'], 'frame')} forwarded, {units.size(result['bytes'])} in"
            f" {units.duration(result['duration_ns'])},"
            f" {units.several(result['connections'], 'RDMA connection')}"
        ),
        *(
            f"{one['port']} to {other['port']}: {one['received']:,} in, {other['sent']:,} out"
            for one, other in (ports, ports[::-1])
        ),
        *(
            f"fault {number} ({each['kind']}) hit"
            f" {units.several(each['hits'], 'packet') if each['hits'] else 'no packet'}"
            for number, each in enumerate(result["faults"], 1)
        ),
    ]
    return "\n".join(lines)


def losses(result: dict[str, Any]) -> Iterator[str]:
    """Yield a line for each way in which a port lost frames that no fault had chosen."""
    for counts in result["ports"]:
        for key, words in _LOSSES.items():
            if counts[key]:
                yield f"lost by no fault: {counts[key]:,} frames {words.format(**counts)}"
