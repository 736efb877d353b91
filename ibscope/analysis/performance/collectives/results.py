"""A collective's steps, named as the keys of `report -t steps --json`; see docs/reference/steps.md."""

from dataclasses import dataclass

RING, TREE = "ring", "tree"
CODES = STRAGGLER, SLOW_LINK = "straggler", "slow-link"


@dataclass(frozen=True, slots=True, kw_only=True)
class Durations:
    p50: int
    p90: int
    p99: int
    max: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Member:
    """A host of a collective. What the captures do not show of it is None."""

    address: str
    name: str | None = None
    rank: int | None = None
    sends_to: list[str]
    lag_ns: int | None  # its usual time from receiving a step's data to sending the next
    rate_bps: int | None  # its usual rate while it sends
    receive_rate_bps: int | None
    accused: str | None = None  # STRAGGLER or SLOW_LINK


@dataclass(frozen=True, slots=True, kw_only=True)
class Culprit:
    address: str
    code: str  # STRAGGLER or SLOW_LINK
    is_compared: bool  # with at least two other hosts, which one host's capture cannot do
    cost_ns: int  # over all the steps
    summary: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Steps:
    """One ring or tree. A ring's `hosts` are in the order that the data takes."""

    shape: str  # RING or TREE
    is_whole: bool  # False if the captures show only a stretch of a ring
    count: int
    timed: int  # the first so many were timed
    bytes: int  # the payload that a host sends to a peer in a usual step
    duration_ns: Durations
    hosts: list[Member]
    culprits: list[Culprit]
    summary: str
