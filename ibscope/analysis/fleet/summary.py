"""All that a fleet keeps of one capture. It travels and is cached as JSON."""

import json
from typing import NamedTuple

from ibscope.analysis.performance.collectives.timing import Timings
from ibscope.errors import CaptureError
from ibscope.wire.psn import PSN_COUNT

VERSION = 5  # raise it when a field or its meaning changes


class Direction(NamedTuple):
    """What one address sent to one QP of another. That identifies it in every capture, paired or not."""

    sender: str
    receiver: str
    qp: int  # on iWARP, the two TCP ports
    source_port: int | None
    first_psn: int
    psns: int
    packets: int  # without repeats and a mirror's copies
    payload: int
    asks: bool
    is_answered: bool
    timed: int  # messages with a latency
    latency_ns: int  # their median
    first_time: int = 0  # by its capture's clock
    last_time: int = 0
    turn: int = PSN_COUNT  # where its PSNs wrap; on iWARP they are the places of a Sending
    open_gaps: int = 0  # in TCP's data at the capture's end, if only loss can explain them


class Fault(NamedTuple):
    """An error or warning, or its share on one direction.

    Without `qp` the connection is not known. A link's fault has the capture's host, or None, at both ends.
    """

    code: str
    severity: str
    sender: str | None
    receiver: str | None
    qp: int | None
    is_directed: bool  # the harm came to packets from the sender, not to their answers
    lean: int  # 1 if the evidence points toward the receiver, -1 toward the sender
    events: int
    summary: str


class Summary(NamedTuple):
    packets: int
    rdma_packets: int
    damage: str | None
    directions: list[Direction]
    faults: list[Fault]
    timings: Timings = Timings([], [])
    is_sampled: bool = False
    unjudged: str | None = None  # why a material part of it could not be judged

    def encoded(self) -> str:
        return json.dumps([VERSION, *self], separators=(",", ":"))


def decoded(text: str) -> Summary:
    try:
        version, *fields = json.loads(text)
        if version != VERSION:
            raise CaptureError(
                f"its summary is of version {version}, not {VERSION}; install one ibscope everywhere"
            )
        packets, rdma_packets, damage, directions, faults, timings, is_sampled, unjudged = fields
        return Summary(
            packets,
            rdma_packets,
            damage,
            [Direction(*each) for each in directions],
            [Fault(*each) for each in faults],
            Timings.from_lists(*timings),
            is_sampled,
            unjudged,
        )
    except (ValueError, TypeError):
        raise CaptureError("its summary cannot be read") from None
