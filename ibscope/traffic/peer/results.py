"""What connections did, as `--json` gives it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from ibscope.traffic.peer.host import Call
from ibscope.traffic.peer.totals import percentiles

_SUMMED = (
    "packets",
    "bytes",
    "packets_received",
    "repeats",
    "naks",
    "messages",
    "messages_received",
    "payload_bytes",
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Percentiles:
    p50: int
    p90: int
    p99: int
    max: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Conversation:
    """The totals of one end. The last three are set only for one of a server's connections."""

    packets: int
    bytes: int
    packets_received: int
    repeats: int
    naks: int
    messages: int
    messages_received: int
    payload_bytes: int
    duration_ns: int
    goodput_bps: int | None
    latency_ns: Percentiles | None
    verified: bool | None
    connections: int
    problems: list[str]
    peer: str | None = None
    program: str | None = None
    carrier: str | None = None

    @classmethod
    def of(cls, totals: dict[str, Any]) -> Self:
        latency: Any = totals["latency_ns"] and Percentiles(**totals["latency_ns"])
        return cls(**totals | {"latency_ns": latency})


def summed(calls: Sequence[Call]) -> dict[str, Any]:
    totals = [call.role.totals for call in calls]
    result: dict[str, Any] = {name: sum(getattr(each, name) for each in totals) for name in _SUMMED}
    timed = [each for each in totals if each.last_time]
    duration = max(each.last_time for each in timed) - min(each.first_time for each in timed) if timed else 0
    verdicts = {each.verified for each in totals}
    return result | {
        "duration_ns": duration,
        "goodput_bps": round(8e9 * result["payload_bytes"] / duration) if duration else None,
        "latency_ns": percentiles(totals),
        "verified": False if False in verdicts else True if verdicts == {True} else None,
        "connections": len(calls),
        "problems": list(dict.fromkeys(call.role.problem for call in calls if call.role.problem)),
    }


def of_call(call: Call) -> dict[str, Any]:
    return {"peer": call.peer, "program": call.program.name, "carrier": call.carrier} | summed([call])
