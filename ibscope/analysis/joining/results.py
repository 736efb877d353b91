"""What a joined diagnosis consists of. docs/reference/joining.md explains each value."""

from dataclasses import dataclass

from ibscope.analysis.diagnosis.findings import Diagnosis


@dataclass(frozen=True, slots=True, kw_only=True)
class Clock:
    """How far a point's clock is ahead of that of the point `against`. None is unknown."""

    against: str
    offset_ns: int
    offset_error_ns: int | None
    drift_ppm: float | None
    drift_error_ppm: float | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Point:
    """One sniffer. `missed` counts packets that provably passed it and are not in its capture."""

    name: str
    files: tuple[str, ...]
    packets: int
    missed: int
    clock: Clock | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Delay:
    min: int
    p50: int
    p99: int
    max: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Segment:
    """One direction of the way between two points, upstream first. The numbers count packets."""

    between: tuple[str, str]
    ordered_by: str
    matched: int
    lost: int
    uncertain: int
    delayed: int
    reordered: int
    ce_marked: int
    dscp_rewritten: int
    delay_ns: Delay | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Route:
    """The points that saw a flow, from its first end to its second."""

    flow: int
    connection: str
    points: tuple[str, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class JoinedDiagnosis(Diagnosis):
    """A diagnosis from several points. Packets are summed over them, and `flows` counts each once.

    `ring` has the hosts' addresses if they form one, and is empty otherwise.
    """

    points: list[Point]
    segments: list[Segment]
    routes: list[Route]
    ring: list[str]
