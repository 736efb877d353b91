"""The rates and rising errors of this host's adapters."""

import time
from dataclasses import dataclass

from ibscope.analysis.diagnosis.findings import NOTE
from ibscope.analysis.evidence.counters.changes import Values, change, is_stuck
from ibscope.analysis.evidence.counters.meanings import PLAIN, RECEIVED, SENT, meaning
from ibscope.analysis.evidence.counters.verdicts import by_kind, in_words, severity_of
from ibscope.ports.counters import read_counters

_STUCK_TRAFFIC = (1 << 32) - 1


@dataclass(frozen=True)
class Activity:
    """What a port did between two readings. A rate is None if no counter gives it."""

    port: str
    received_bps: int | None
    sent_bps: int | None
    rises: dict[str, int]
    words: str
    is_faulty: bool


class Monitor:
    def __init__(self) -> None:
        self._counters, self._time = read_counters(), time.monotonic()

    def sample(self) -> list[Activity]:
        """Return each port's activity since the last sample."""
        earlier, began = self._counters, self._time
        now, self._time = read_counters(), time.monotonic()
        # An error counter that cannot be read just now keeps its last value, or its rise would be lost.
        self._counters = {port: _errors(earlier.get(port, {})) | values for port, values in now.items()}
        return [
            activity(port, earlier.get(port, {}), values, self._time - began) for port, values in now.items()
        ]


def _errors(values: dict[str, int]) -> dict[str, int]:
    return {name: value for name, value in values.items() if meaning(name).kind not in PLAIN}


def activity(port: str, before: Values, after: Values, seconds: float) -> Activity:
    rises, fallen, _ = change(before, after)
    if fallen or not rises:
        words = "its counters were reset" if fallen else "its counters cannot be read"
        return Activity(port, None, None, {}, words, False)

    def rate(kind: str) -> int | None:
        names = [name for name in rises if meaning(name).kind == kind and after[name] != _STUCK_TRAFFIC]
        sizes = [rises[name] * meaning(name).unit_bytes for name in names]
        return round(8 * max(sizes) / seconds) if sizes else None

    groups = by_kind(rises)
    faults = [kind for kind in groups if severity_of(kind, groups[kind], rises) != NOTE]
    rising = {name: rise for kind in [*faults, *groups] for name, rise in groups[kind].items()}
    stuck = [
        f"{name} is stuck at its ceiling"
        for name, rise in rises.items()
        if not rise and is_stuck(name, after[name])
    ]
    words = "; ".join([in_words(rising, after) or "no error counter rose", *stuck])
    return Activity(port, rate(RECEIVED), rate(SENT), rising, words, bool(faults))
