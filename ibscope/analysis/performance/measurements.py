"""The results of `Performance`. Their fields are the keys of `ibscope report --json`."""

from collections.abc import Sequence
from dataclasses import dataclass

PARTS = ("sending", "resending", "paused", "rate_limited", "waiting", "idle")


@dataclass(frozen=True, slots=True, kw_only=True)
class Budget:
    """Where a sender's time went, from its first packet to its last answer. The parts add up to the span."""

    address: str
    span_ns: int
    sending_ns: int
    resending_ns: int
    paused_ns: int
    rate_limited_ns: int  # it had data, and sent it slower than the link could
    waiting_ns: int  # for ACKs, timers, receives and credits
    idle_ns: int

    @property
    def parts(self) -> dict[str, int]:
        return {part: getattr(self, f"{part}_ns") for part in PARTS}


@dataclass(frozen=True, slots=True, kw_only=True)
class FlowBudget(Budget):
    """The budget of what one end of a flow sends. Its host's other flows count as limiting its rate."""

    flow: int
    receiver: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Incast:
    """Several senders that together filled the link to one receiver, for `full_ns` in all."""

    receiver: str
    senders: tuple[str, ...]
    flows: tuple[int, ...]
    start_ns: int  # after the capture's start
    full_ns: int
    full_bytes: int
    packets: int
    marks: int
    cnps: int


@dataclass(frozen=True, slots=True, kw_only=True)
class RateControl:
    """DCQCN as one end of a flow shows it. Times are means, and None where the capture does not show them."""

    flow: int
    address: str
    receiver: str
    marks: int
    cnps: int
    cuts: int | None  # None in an incast's queue, which changes the rate too
    mark_to_cnp_ns: int | None
    cnp_to_cut_ns: int | None
    recovery_ns: int | None  # from the last CNP until it is back at 90% of its earlier rate
    before_bps: int | None
    lowest_bps: int | None
    rate_limited_ns: int  # after CNPs


@dataclass(frozen=True, slots=True, kw_only=True)
class PausedFlow:
    """One end of a flow that pauses held back. A victim is bound for a receiver that is not congested."""

    flow: int
    address: str
    receiver: str
    paused_by: str  # a MAC
    priority: int | None  # None for a global pause
    paused_ns: int
    span_ns: int
    round_trip_ns: int | None
    is_victim: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Peaks:
    """A host's mean rate over the capture, and its highest in bins of three widths."""

    address: str
    direction: str  # "sent" or "received"
    mean_bps: int
    peak_10us_bps: int
    peak_100us_bps: int
    peak_1ms_bps: int
    peak_at_ns: int  # when the fullest 10 µs began, after the capture's start


@dataclass(frozen=True, slots=True, kw_only=True)
class SourcePort:
    port: int
    qps: int
    bytes: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Balance:
    """How the payload from one host to another is spread over UDP source ports, the busiest first."""

    address: str
    receiver: str
    ports: tuple[SourcePort, ...]


def most_held_back(budgets: Sequence[Budget]) -> list[Budget]:
    """Return the budgets in order of the time that the network cost them."""
    return sorted(budgets, key=lambda each: each.sending_ns + each.idle_ns - each.span_ns)
