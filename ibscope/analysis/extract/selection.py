"""Chooses the packets of an extract, and widens the choice where its findings differ.

Each connection keeps one unbroken run of its packets, because a gap would look like a sniffer's drop.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ibscope.analysis.arrays import Integers
from ibscope.analysis.diagnosis.findings import ERROR, Diagnosis, Finding

_FLOWS_OF_A_KIND = 4
_BLOCK_ROWS = 1 << 16
# How many packets to keep on each side of the evidence: of its own flow, and of all traffic.
_REACHES = [(16, 0), (64, 0), (256, 0), (1024, 0)] + [
    reach for power in range(3, 20) for reach in ((4**power, 4**power), (4 ** (power + 3), 0))
]


def _kind(finding: Finding) -> tuple[object, ...]:
    return finding.code, finding.severity, finding.status, finding.details.get("side")


def _identity(finding: Finding) -> tuple[object, ...]:
    """Return what must stay the same in an extract, where frames, counts and flow ids all change."""
    ends = frozenset((finding.connection or "").split(" ↔ "))
    return _kind(finding), ends, frozenset(finding.details.get("toward", ()))


@dataclass
class _Wanted:
    finding: Finding | None  # None stands for the start of a capture that has no finding
    flows: list[int]  # those of its evidence, where 0 is the packets of no flow
    width: int = 0  # an index into _REACHES


class Selection:
    """`flows` has the flow of each of the file's packets. A row is a frame's number less one."""

    def __init__(self, diagnosis: Diagnosis, flows: NDArray[np.int32], ignored: Iterable[str]) -> None:
        self._diagnosis, self._flows, self._ignored = diagnosis, flows, set(ignored)
        self._anchors: dict[int, int] = {}  # for each flow, a row of its worst finding's evidence
        self._wanted: list[_Wanted] = []
        taken: Counter[object] = Counter()
        for finding in diagnosis.findings:
            taken[_kind(finding)] += 1
            if taken[_kind(finding)] <= _FLOWS_OF_A_KIND and finding.code not in self._ignored:
                self._want(finding)
        if not self._wanted:
            self._want(None)

    def _want(self, finding: Finding | None) -> None:
        frames = finding.frames if finding else ()
        rows = sorted(frame - 1 for frame in frames if 0 < frame <= len(self._flows))
        if finding and finding.severity == ERROR:  # A failure shows at its end.
            rows.reverse()
        if finding and finding.flow:
            rows += np.flatnonzero(self._flows == finding.flow)[:1].tolist()
        rows = rows or [0][: len(self._flows)]
        flows = self._flows[rows].tolist()
        for flow, row in zip(flows, rows, strict=True):
            self._anchors.setdefault(flow, row)
        self._wanted.append(_Wanted(finding, list(dict.fromkeys(flows))))

    def rows(self) -> Integers:
        """Return the rows to keep, in the file's order."""
        is_kept = np.zeros(len(self._flows), bool)
        for each in self._wanted:
            own, others = _REACHES[each.width]
            for flow in each.flows:
                anchor, rows = self._anchors[flow], np.flatnonzero(self._flows == flow)
                place = int(np.searchsorted(rows, anchor))
                is_kept[rows[max(place - own, 0) : place + own + 1]] = True
                is_kept[max(anchor - others, 0) : anchor + others + 1] = True
        kept = np.flatnonzero(is_kept)
        firsts = np.full(self._flows.max(initial=0) + 1, len(is_kept))
        lasts = np.full(len(firsts), -1)
        np.minimum.at(firsts, self._flows[kept], kept)
        np.maximum.at(lasts, self._flows[kept], kept)
        lasts[0] = -1  # The packets of no flow need not be unbroken.
        for start in range(0, len(is_kept), _BLOCK_ROWS):
            flows = self._flows[start : start + _BLOCK_ROWS]
            rows = np.arange(start, start + len(flows))
            is_kept[rows[(firsts[flows] < rows) & (rows < lasts[flows])]] = True
        return np.flatnonzero(is_kept)

    def widen(self, found: Diagnosis, rows: Integers) -> bool:
        """Take the diagnosis of these rows, and widen whatever it got wrong. Return whether there was any."""
        shown = {*map(_identity, found.findings)}
        wrong = [each for each in self._wanted if each.finding and _identity(each.finding) not in shown]
        known = {*map(_kind, self._diagnosis.findings)}
        invented = [each for each in found.findings if _kind(each) not in known]
        frames = [frame for each in invented for frame in each.frames if 0 < frame <= len(rows)]
        cut_badly = set(self._flows[rows[np.array(frames, np.int64) - 1]].tolist())
        wrong += [each for each in self._wanted if cut_badly.intersection(each.flows) and each not in wrong]
        if not wrong and (invented or (found.verdict != self._diagnosis.verdict and not self._ignored)):
            wrong = self._wanted
        for each in wrong:
            each.width = min(each.width + 1, len(_REACHES) - 1)
        return bool(wrong)
