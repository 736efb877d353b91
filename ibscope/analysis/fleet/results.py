"""The parts of a fleet's verdict, named as the keys of `fleet --json`; see docs/reference/fleet.md."""

from dataclasses import dataclass

from ibscope.analysis.diagnosis.findings import Diagnosis
from ibscope.analysis.performance.collectives.results import Steps


@dataclass(frozen=True, slots=True, kw_only=True)
class Host:
    """A host of the fleet. `score` only orders hosts. It is `accused` if a pattern or collective names it."""

    address: str
    score: float
    accused: bool
    peers: int
    faulty_peers: int
    packets: int
    faults: dict[str, int]


@dataclass(frozen=True, slots=True, kw_only=True)
class Pair:
    """The traffic from one host to another. `answered` is `yes`, `partly`, `no`, or None if unknown."""

    source: str
    destination: str
    score: float
    severity: str | None
    answered: str | None
    connections: int
    packets: int
    payload_bytes: int
    faults: dict[str, int]


@dataclass(frozen=True, slots=True, kw_only=True)
class Rail:
    subnet: str
    hosts: int
    pairs: int
    faulty_pairs: int
    faults: dict[str, int]


@dataclass(frozen=True, slots=True, kw_only=True)
class Pattern:
    """What one kind of fault has in common. `chance` is how often random faults would look so."""

    fault: str
    by: str  # host, rail or source-port
    values: list[str] | list[int]
    chance: float
    summary: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Ring:
    """Hosts that pass data round in a circle, listed in the order that the data takes."""

    hosts: list[str]
    straggler: str | None
    summary: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Occurrence:
    """A finding's code across the fleet, with the words of the capture that has it worst."""

    code: str
    severity: str
    captures: int
    example: str
    summary: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Problem:
    capture: str
    kind: str  # unread, damaged, sampled, inconclusive or no-rdma
    reason: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Fleet:
    """The verdict on a fleet, every list worst first. `cached` of the `captures` were read earlier."""

    verdict: str  # healthy, faulty or inconclusive
    captures: int
    cached: int
    connections: int
    packets: int
    patterns: list[Pattern]
    rings: list[Ring]
    steps: Steps | None  # of a collective with a culprit, or else of the largest
    other_steps: list[Steps]
    hosts: list[Host]
    pairs: list[Pair]
    rails: list[Rail]
    findings: list[Occurrence]
    problems: list[Problem]
    lost_workers: list[str]
    evidence: Diagnosis | None = None  # of the logs and counters among its files
