"""The times in the summary lines of a hex dump, in each form that tcpdump and tshark print."""

import re
from collections.abc import Sequence
from datetime import datetime
from itertools import pairwise
from typing import Literal, NamedTuple

from ibscope.capture.source import SourceFailure

_SECOND = 1_000_000_000
_HOUR = 3600 * _SECOND
_DAY = 24 * _HOUR
_LATEST = 0xFFFFFFFF * _SECOND
_LONGEST_BACKOFF = 8  # A requester's waits grow for at most seven retries in a row.

_FRAME_NUMBER = r"(?:\d+\s+)?"
_CLOCK = re.compile(
    rf"\s*{_FRAME_NUMBER}(?:(\d{{4}}-\d\d-\d\d)[ T])?(-?)(\d\d+):(\d\d):(\d\d)(?:[.,](\d{{1,9}}))?(?!\S)",
    re.ASCII,
)
_SECONDS = re.compile(
    rf"\s*(?:Epoch (?:Arrival )?Time: |{_FRAME_NUMBER})(-?)(\d{{1,10}})[.,](\d{{3,9}})(?!\S)", re.ASCII
)

# An "absolute" time stands as written. The other two are either gaps between packets or times since the
# first: "stopwatch" is tcpdump's -ttt or -ttttt, and "seconds" is tshark's -t d or its default.
Style = Literal["absolute", "stopwatch", "seconds"]


class Stamp(NamedTuple):
    written_ns: int = 0
    summed_ns: int = 0  # This is the time if every stamp so far was the gap since the one before.
    style: Style = "absolute"

    def time_ns(self, as_gap: bool) -> int:
        return max(0, min(self.summed_ns if as_gap else self.written_ns, _LATEST))


def _nanoseconds(sign: str, seconds: int, fraction: str | None) -> int:
    return (-1 if sign else 1) * (seconds * _SECOND + int((fraction or "").ljust(9, "0")))


class Clock:
    """Follows a dump's lines of text. `stamp` is the time of the last line that had one."""

    def __init__(self) -> None:
        self.stamp = Stamp()
        self._style: Style | None = None

    def read(self, line: str) -> bool:
        """Returns whether the line starts with a time."""
        style: Style
        if clock := _CLOCK.match(line[:100]):
            date, sign, hours, minutes, seconds, fraction = clock.groups()
            if date:
                try:  # Sniffers print local time.
                    whole = int(datetime.fromisoformat(f"{date} {hours}:{minutes}:{seconds}").timestamp())
                except (ValueError, OverflowError):
                    return False
                written, style = _nanoseconds("", whole, fraction), "absolute"
            else:
                written = _nanoseconds(sign, int(hours) * 3600 + int(minutes) * 60 + int(seconds), fraction)
                # tcpdump leaves room for a sign before a relative time, which shows in an excerpt too.
                style = "stopwatch" if not written or line.startswith((" 00:", "-")) else "absolute"
                if self._style == "absolute":
                    written = self._on_its_day(written)
        elif elapsed := _SECONDS.match(line[:100]):
            written = _nanoseconds(elapsed[1], int(elapsed[2]), elapsed[3])
            style = "absolute" if written else "seconds"
        else:
            return False
        self._style = self._style or style
        self.stamp = Stamp(written, self.stamp.summed_ns + written, self._style)
        return True

    def _on_its_day(self, time_of_day: int) -> int:
        """Put a time of day on its date. A fall of more than two hours means that midnight has passed."""
        earliest = self.stamp.written_ns - 2 * _HOUR
        return earliest + (time_of_day - earliest) % _DAY


def are_gaps(stamps: Sequence[Stamp]) -> bool:
    """Tells gaps from times since the first packet, which are printed alike: only gaps rise and fall."""
    style = stamps[-1].style
    if style == "absolute" or all(stamp.written_ns == stamp.summed_ns for stamp in stamps):
        return False
    steps = list(pairwise(stamp.written_ns for stamp in stamps[1:]))
    rises = sum(after > before for before, after in steps)
    falls = [(before, after) for before, after in steps if after < before]
    if falls:
        # Packets that were stored out of order make the time since the first fall too, but seldom and little.
        return 3 * len(falls) >= rises or any(0 <= after < before // 2 for before, after in falls)
    if not rises and len(steps) >= _LONGEST_BACKOFF:
        return True
    if style == "seconds" or rises >= _LONGEST_BACKOFF:
        return False
    raise SourceFailure(
        "its times may be tcpdump's -ttt or -ttttt, which look alike; "
        "dump with -tt, or remove the times with grep 0x"
    )
