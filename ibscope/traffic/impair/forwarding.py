"""Forwards between two ports until it is told to stop, and gives the counts."""

from collections.abc import Callable
from dataclasses import dataclass

from ibscope.errors import PortError
from ibscope.traffic.endpoints import NEVER
from ibscope.traffic.impair.bridge import Bridge, Counts
from ibscope.traffic.impair.faults import WireFault
from ibscope.traffic.impair.middlebox import Middlebox


@dataclass(frozen=True)
class Hits:
    kind: str
    hits: int


@dataclass(frozen=True)
class Forwarded:
    """What went through. `ports` and `faults` are in the order in which they were given."""

    packets: int
    bytes: int
    duration_ns: int
    connections: int
    ports: list[Counts]
    faults: list[Hits]


def forward(
    wire: Bridge,
    box: Middlebox,
    faults: list[WireFault],
    goes_on: Callable[[], bool],
    duration_ns: int | None = None,
    count: int | None = None,
) -> tuple[Forwarded, PortError | None]:
    """Return the counts, and the error that ended the run early if one did."""
    end, most, failure = duration_ns or NEVER, count or NEVER, None
    try:
        while goes_on() and wire.now() < end and wire.received < most:
            wire.turn(end, most)
    except PortError as error:
        failure = error
    taken, ports = wire.now(), wire.finish()
    hits = [Hits(each.kind, box.hits[index]) for index, each in enumerate(faults)]
    sent = sum(each.sent for each in ports)
    return Forwarded(sent, wire.bytes_sent, taken, box.connections, ports, hits), failure
