"""Which of a flow's packets a ladder diagram shows, and which runs it folds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ibscope.analysis.messages import signs as sign
from ibscope.analysis.session.trace import Trace
from ibscope.decode import constants as slot
from ibscope.decode.batch import Mask
from ibscope.decode.layouts import OPCODE_TABLE

_CONTEXT = 2
_SHORTEST_FOLD = 4
_ALWAYS = sign.FAULT | sign.SETUP | sign.CNP
_IN_RUNS = sign.REPEAT | sign.MARKED  # only where a run of these begins or ends is news
_SILENCE_NS, _SILENCE_FACTOR = 1_000_000, 20


class Fold(NamedTuple):
    packets: int
    messages: int
    payload: int
    repeats: int
    marked: int


class Ladder:
    """The lines of a flow's ladder diagram. Each is one packet, or a fold of many."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self._is_shown = np.convolve(_notable(trace), np.ones(2 * _CONTEXT + 1))[_CONTEXT:-_CONTEXT] > 0
        self._lay_out()

    def __len__(self) -> int:
        return len(self._edges) - 1

    def _lay_out(self) -> None:
        changes = np.flatnonzero(np.diff(self._is_shown, prepend=True, append=True))
        is_edge = np.ones(len(self.trace) + 1, bool)
        for start, stop in changes.reshape(-1, 2).tolist():
            is_edge[start + 1 : stop] = stop - start < _SHORTEST_FOLD
        self._edges = np.flatnonzero(is_edge)

    def positions(self, line: int) -> range:
        return range(*self._edges[line : line + 2])

    def line_of(self, frame: int) -> int:
        return int(np.searchsorted(self._edges, self.trace.position_of(frame), "right")) - 1

    def unfold(self, positions: range) -> None:
        self._is_shown[max(positions.start, 0) : positions.stop] = True
        self._lay_out()

    def reveal(self, frame: int) -> None:
        at = self.trace.position_of(frame)
        self.unfold(range(at - _CONTEXT, at + _CONTEXT + 1))

    def pin(self, frames: Sequence[int]) -> None:
        """Show these frames without their neighbours."""
        self._is_shown[np.isin(self.trace.frames, frames)] = True
        self._lay_out()

    def fold(self, line: int) -> Fold:
        part = slice(*self._edges[line : line + 2])
        entries = self.trace.entries[part]
        signs = entries["signs"]
        is_new = signs & (sign.REPEAT | sign.COPY) == 0
        is_asking = (self.trace.is_request | self.trace.is_datagram)[part]
        ends = is_new & is_asking & (OPCODE_TABLE[entries["opcode"], slot.OPCODE_ENDS] != 0)
        counts = (int(np.count_nonzero(signs & bit)) for bit in (sign.REPEAT, sign.MARKED))
        return Fold(len(entries), int(ends.sum()), int(entries["payload"][is_new].sum()), *counts)


def _notable(trace: Trace) -> Mask:
    signs = trace.entries["signs"]
    notable: Mask = (signs & _ALWAYS != 0) | np.isin(trace.frames, trace.outcome.evidence_frames)
    for side in (False, True):
        own = np.flatnonzero(trace.from_b == side)
        notable[own[np.diff(signs[own] & _IN_RUNS, prepend=np.uint16(0)) != 0]] = True
    gaps = np.diff(trace.entries["time"])
    notable[1:] |= gaps > max(_SILENCE_NS, _SILENCE_FACTOR * gaps.sum() // max(len(gaps), 1))
    # The whole of the first exchange shows what the rest is like.
    first_answer = np.flatnonzero(trace.is_response[:16])[:1]
    notable[: 1 + int(first_answer.sum())] = notable[-1:] = True
    return notable
