"""Events summed up by kind and owner, with the first frames as evidence, in memory that does not grow."""

from collections import defaultdict, namedtuple
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ibscope import limits
from ibscope.analysis.tracking import constants as state
from ibscope.analysis.tracking import records

Event: Any = namedtuple("Event", records.Event.__annotations__)  # type: ignore[misc]
_FRAMES = ("frame_1", "frame_2", "frame_3", "frame_4")


@dataclass(slots=True)
class Tally:
    """`first` describes the first occurrence: an Event, or whatever its observer chose."""

    first: Any = None
    count: int = 0
    stalled: int = 0
    bytes: int = 0
    frames: list[int] = field(default_factory=list)

    def add(self, frames: Iterable[int], count: int = 1, stalled: int = 0, size: int = 0) -> None:
        self.count += count
        self.stalled += stalled
        self.bytes += size
        for frame in frames:
            if len(self.frames) == limits.EVIDENCE_FRAMES:
                break
            if frame and frame not in self.frames:
                self.frames.append(frame)

    def copy(self) -> "Tally":
        return Tally(self.first, self.count, self.stalled, self.bytes, list(self.frames))

    def counted_only(self) -> "Tally":
        return Tally(self.first, self.count, frames=self.frames)


def combined(tallies: Iterable[Tally]) -> Tally:
    total = Tally()
    for tally in sorted(tallies, key=lambda tally: tally.frames[:1]):
        total.first = total.first or tally.first
        total.add(tally.frames, tally.count, tally.stalled, tally.bytes)
    return total


class Tallies:
    """By kind, then owner, then `detail`."""

    def __init__(self) -> None:
        self._kinds: dict[Any, dict[Any, dict[Any, Tally]]] = defaultdict(dict)

    def of(self, kind: object) -> dict[Any, dict[Any, Tally]]:
        return self._kinds[kind]

    def totals(self, kind: object) -> dict[Any, Tally]:
        return {owner: combined(details.values()) for owner, details in self._kinds[kind].items()}

    def tally(self, kind: object, owner: object, detail: object = None, first: object = None) -> Tally:
        details = self._kinds[kind].setdefault(owner, {})
        if detail not in details:
            details[detail] = Tally(first)
        return details[detail]

    def add_events(self, events: Any) -> None:
        if not len(events):
            return
        keys = events["direction"].astype(np.int64) * state.EVENT_KINDS + events["kind"]
        keys = keys << 24 | events["detail"]
        order = np.argsort(keys, kind="stable")
        starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
        sums = (
            np.add.reduceat(events[name][order], starts).tolist() for name in ("count", "stalled", "bytes")
        )
        frames = np.stack([events[name] for name in _FRAMES], axis=1)[order]
        firsts = map(Event._make, events[order[starts]].tolist())
        edges = [*starts.tolist(), len(events)]
        for first, start, stop, *amounts in zip(firsts, edges, edges[1:], *sums, strict=False):
            tally = self.tally(first.kind, first.direction, first.detail, first)
            wanted = len(tally.frames) < limits.EVIDENCE_FRAMES
            tally.add(
                frames[start : min(stop, start + limits.EVIDENCE_FRAMES)].ravel().tolist() if wanted else (),
                *amounts,
            )
