"""One flow's transmissions, each with where it was seen and what became of it."""

from typing import NamedTuple

import numpy as np

from ibscope.analysis.arrays import Integers
from ibscope.analysis.joining import constants as col
from ibscope.analysis.joining.join import Join
from ibscope.analysis.session.jobs import Work
from ibscope.wire.opcodes import OPCODES

MOST_RUNGS = 1 << 17
SEEN, MISSED, LOST, UNSURE, UNWATCHED, BEYOND = range(6)


class Rung(NamedTuple):
    """One transmission in a ladder. `frames` and `states` have an entry for each point."""

    time: int  # since the first rung
    words: str
    is_back: bool
    is_repeat: bool
    frames: list[int]
    states: list[int]


class Ladder:
    """One flow's transmissions at `points`, first end first. A long flow is cut to its first trouble."""

    def __init__(self, join: Join, flow: int, lines: Integers, is_cut: bool) -> None:
        self.flow, self.is_cut = flow, is_cut
        self._join, self._lines = join, lines
        paths, self.points = join.paths, join.routes.points()[flow]
        seen_by = np.flatnonzero(paths.is_seen[paths.flow_of == flow].any(axis=0)).tolist()
        self.points += [point for point in seen_by if point not in self.points]
        self._is_tcp = join.routes.ends[flow][0].port is not None
        self._frames, times = lines[:, col.LINE_WIDTH :: 2], lines[:, col.LINE_WIDTH + 1 :: 2]
        self._times = np.where(self._frames, times, np.iinfo(np.int64).max).min(axis=1)
        self._went_missing = (lines[:, col.FATE] != 0) & (lines[:, col.FATE] != col.ARRIVED)

    def __len__(self) -> int:
        return len(self._lines)

    def line_of(self, point: int, frame: int) -> int | None:
        place = self._join.captures[point].calibration.place(frame)
        return next(iter(np.flatnonzero(self._frames[:, point] == place).tolist()), None)

    def next_missing(self, line: int, step: int) -> int | None:
        lines = np.flatnonzero(self._went_missing)
        return next(iter((lines[lines > line] if step > 0 else lines[lines < line][::-1]).tolist()), None)

    def rung(self, line: int) -> Rung:
        path, sequence, about, fate, leg = self._lines[line, : col.LINE_WIDTH].tolist()
        paths, frames, time = self._join.paths, self._frames[line].tolist(), int(self._times[line])
        order = paths.order[path, : paths.lengths[path]].tolist()
        last = max(place for place, point in enumerate(order) if frames[point])
        states = dict.fromkeys(order, UNWATCHED)
        for point in order[: last + 1]:
            is_on = any(start < time < end for start, end in self._join.timing.spans[point].tolist())
            states[point] = SEEN if frames[point] else MISSED if is_on else UNWATCHED
        if fate:
            balance, ends = self._join.balance, (int(paths.leg_from[leg]), int(paths.leg_to[leg]))
            state = LOST if fate in balance.counted_as_lost.get(ends, ()) else UNSURE
            state = MISSED if fate in balance.counted_as_missed.get(ends, ()) else state
            states |= dict.fromkeys(order[paths.leg_ends[leg] :], MISSED if state == MISSED else BEYOND)
            states[ends[1]] = state
        return Rung(
            time - int(self._times[0]),
            self._words(sequence, about),
            bool(self._join.routes.is_back[path]),
            bool(about & col.REPEAT) and about & col.KIND != col.ACK,
            [self._join.captures[point].calibration.frame(frames[point]) for point in self.points],
            [states.get(point, UNWATCHED) for point in self.points],
        )

    def _words(self, sequence: int, about: int) -> str:
        kind, opcode = about & col.KIND, about >> col.OPCODE_SHIFT & 0xFF
        if self._is_tcp:
            return f"Ack {sequence + 1}" if kind == col.ACK else f"Seq {sequence}"
        name = OPCODES[opcode].name if opcode in OPCODES else f"Opcode 0x{opcode:02x}"
        name = name.removeprefix(f"{name.partition(' ')[0]} ") if name[:2] in ("RC", "XR") else name
        if opcode & 0x1F == 0x11 and kind != col.LOOSE and not about & col.UNREAD:
            name = "ACK" if kind == col.ACK else "NAK"
        return f"{sequence >> col.PSN_SHIFT} {name}"


def trace(join: Join, flow: int) -> Work[Ladder]:
    """Matches the flow's sightings again, this time keeping each transmission."""
    paths = join.new_paths()
    members = np.flatnonzero(paths.flow_of == flow)
    paths.table[members, col.IS_TRACED] = True
    for places, path_of in zip(paths.places, paths.path_of, strict=True):
        places[~np.isin(path_of, members)] = -1
    since, packets = -(1 << 62), int(paths.directions[members, col.PACKETS].sum())
    troubles = join.paths.table[members, col.TROUBLE]
    if is_late := bool(packets > MOST_RUNGS and troubles.any()):
        since = int(troubles[troubles > 0].min()) - join.diagnosis.duration_ns * 1000 // packets
    lines = np.zeros((MOST_RUNGS + 1, col.LINE_WIDTH + 2 * len(join.captures)), np.int64)
    count = (yield from join.match(paths, lines, since)).line_count
    return Ladder(join, flow, lines[:count], count == MOST_RUNGS or is_late)
