"""What a measurement found."""

from dataclasses import dataclass, field

PASS, FAIL, INCONCLUSIVE = "pass", "fail", "inconclusive"


@dataclass(frozen=True, slots=True)
class Percentiles:
    """Latency in nanoseconds."""

    min: int
    p50: int
    p90: int
    p99: int
    max: int


@dataclass(frozen=True, slots=True)
class FlowResult:
    """One flow of the scenario in one trial. The counts are of packets."""

    flow: int  # from 1
    description: str
    is_pause: bool  # Pause frames are only sent; the device consumes them.
    sent: int
    received: int  # once each, whether intact or corrupted
    lost: int  # by the device, for certain
    unaccounted: int  # missing, but perhaps dropped by the tester, or still on the way
    duplicated: int
    reordered: int
    corrupted: int
    ce: int
    remarked: int
    offered_bps: int
    sent_bps: int
    received_bps: int
    sent_pps: float
    paused_ns: int
    latency_ns: Percentiles | None
    timeline: tuple[int, ...] = field(repr=False)  # the packets that arrived in each of the trial's bins


@dataclass(frozen=True, slots=True)
class Trial:
    """One run of all the flows, at one frame size and rate."""

    frame_size: int  # with the FCS; the mean, if the frames differ
    offered_bps: int
    sent_bps: int
    share_of_line: float  # what `sent_bps` takes of the line, with the preamble, FCS and gap
    duration_ns: int
    rate_held: bool  # False if the tester fell behind; the device's pauses do not count
    tester_dropped: int
    bin_ns: int
    flows: tuple[FlowResult, ...]

    @property
    def lost(self) -> int:
        return sum(flow.lost for flow in self.flows)

    @property
    def unaccounted(self) -> int:
        return sum(flow.unaccounted for flow in self.flows)


@dataclass(frozen=True, slots=True)
class Throughput:
    """The highest rate at which a search lost nothing."""

    frame_size: int
    lossless_bps: int
    lossless_pps: float
    share_of_line: float
    limited_by: str  # loss, pauses, tester or ceiling
    trial: int | None  # its index among the trials; None if every trial lost packets


@dataclass(frozen=True, slots=True)
class Check:
    """The verdict on a limit or a switch test."""

    name: str
    verdict: str  # pass, fail or inconclusive
    reason: str


@dataclass(frozen=True, slots=True)
class Measurement:
    line_rate_bps: int
    trials: tuple[Trial, ...] = ()
    searches: tuple[Throughput, ...] = ()
    checks: tuple[Check, ...] = ()
    interrupted: bool = False

    @property
    def verdict(self) -> str | None:
        """The worst verdict of the checks, or None if there are none."""
        verdicts = {check.verdict for check in self.checks}
        return next((each for each in (FAIL, INCONCLUSIVE, PASS) if each in verdicts), None)
