"""How fast to send, and when to stop."""

from dataclasses import dataclass
from typing import NamedTuple

from ibscope.errors import IbscopeError

_SLOWEST, _FASTEST = 1e-6, 1e15


@dataclass(frozen=True)
class Pace:
    """How fast to send. At most one of the first four fields is set; with none, frames keep their times."""

    pps: float | None = None
    bits_per_second: int | None = None  # of the frames' bytes: no preamble, FCS or gap
    multiplier: float = 1
    topspeed: bool = False
    longest_gap_ns: int | None = None  # shortens the silences in the frames' own times
    packets: int | None = None
    duration_ns: int | None = None

    def __post_init__(self) -> None:
        for name, value in (
            ("pps", self.pps),
            ("rate", self.bits_per_second),
            ("multiplier", self.multiplier),
        ):
            if value is not None and not _SLOWEST <= value <= _FASTEST:
                raise IbscopeError(f"the {name} must be between 0.000001 and 1e15, not {value:g}")
        if sum(map(bool, (self.pps, self.bits_per_second, self.multiplier != 1, self.topspeed))) > 1:
            raise IbscopeError("choose one pace: packets a second, a bit rate, a multiplier or top speed")

    @property
    def keeps_times(self) -> bool:
        return not (self.pps or self.bits_per_second or self.topspeed)

    @property
    def is_limited(self) -> bool:
        return self.packets is not None or self.duration_ns is not None


class Pause(NamedTuple):
    """A silence between two batches, which is added whatever the pace."""

    nanoseconds: int
