"""What a connection did."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from ibscope.analysis.tracking.latencies import Latencies

_KEPT = 4096


@dataclass
class Totals:
    packets: int = 0  # Packets sent. On iWARP, these are FPDUs and start-up frames.
    bytes: int = 0
    packets_received: int = 0
    repeats: int = 0
    naks: int = 0  # NAKs sent.
    messages: int = 0  # This end's own messages that completed.
    messages_received: int = 0
    payload_bytes: int = 0
    verified: bool | None = None  # None if the program gives no way to tell
    first_time: int = 0
    last_time: int = 0
    _recent: list[int] = field(default_factory=list)
    _latencies: Latencies = field(default_factory=Latencies)

    def add_latency(self, nanoseconds: int) -> None:
        self._recent.append(nanoseconds)
        if len(self._recent) == _KEPT:
            self._flush()

    def _flush(self) -> None:
        self._latencies.add(np.zeros(1, np.int64), np.array(self._recent, np.int64))
        self._recent.clear()

    def samples(self) -> "np.ndarray":
        """Return two rows: the latencies, and how many messages had each."""
        self._flush()
        return np.stack(self._latencies.samples()[1:])


def percentiles(totals: Iterable[Totals]) -> dict[str, int] | None:
    values, counts = np.concatenate(
        [np.empty((2, 0), np.int64), *(each.samples() for each in totals)], axis=1
    )
    if not len(values):
        return None
    order = np.argsort(values)
    ranks = np.ceil(counts.sum() * np.array([0.5, 0.9, 0.99, 1]))
    found = values[order][np.searchsorted(np.cumsum(counts[order]), ranks)].tolist()
    return dict(zip(("p50", "p90", "p99", "max"), found, strict=True))
