"""Finds the two files of a tap, which hold one direction each, and merges them into one capture."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import combinations
from typing import Any

import numpy as np

from ibscope.analysis.arrays import Integers
from ibscope.analysis.joining import constants as col
from ibscope.analysis.joining.captures import Capture
from ibscope.analysis.session.jobs import Work
from ibscope.capture import constants as record
from ibscope.capture.frames import Frames
from ibscope.capture.rotation import File, Rotation
from ibscope.capture.spool import Spool
from ibscope.capture.writer import Writer
from ibscope.errors import DamagedCaptureError

_SKEW_NS = 1000  # a tick of a microsecond clock
_SLOWEST_ANSWER_NS = 1_000_000  # if the quickest takes longer, that may as well be an offset between clocks
_NEAR = 1 << 16  # an answer's sequence is at most so far past its request's
_OVERTAKING = 4 << col.PSN_SHIFT
_MOST_ROWS = 1 << 16
_STRAY_SHARE = 0.05  # connections between the same hosts may share sequences


def _routes(capture: Capture) -> set[tuple[int, int]]:
    rows = capture.sketch.directions[capture.sketch.used]
    return set(zip(rows[:, col.SOURCE].tolist(), rows[:, col.DESTINATION].tolist(), strict=True))


def halves(captures: Sequence[Capture]) -> Iterator[tuple[Capture, Capture]]:
    """Yield pairs of captures of which each has one direction, and the other has the way back."""
    forth = [_routes(each) for each in captures]
    back = [{(to, source) for source, to in routes} for routes in forth]
    one_way = [at for at in range(len(captures)) if forth[at].isdisjoint(back[at])]
    for one, other in combinations(one_way, 2):
        if forth[one].isdisjoint(forth[other]) and not forth[one].isdisjoint(back[other]):
            yield captures[one], captures[other]


def taps(captures: Sequence[Capture]) -> list[tuple[Capture, Capture]]:
    """Return the pairs of one-way captures that share a clock with each other, and with no third."""
    found = [pair for pair in halves(captures) if _share_clock(*pair)]
    uses = Counter(each for pair in found for each in pair)
    return [pair for pair in found if uses[pair[0]] == uses[pair[1]] == 1]


class _Signs:
    """A capture's first requests, answers, NAKs and rewinds: each a column of names and one of times."""

    def __init__(self, capture: Capture) -> None:
        parts: list[list[Any]] = [[], [], [], []]
        block, taken = np.zeros((col.BLOCK_ROWS, col.WIDTH), np.int64), 0
        while count := capture.read_sightings(taken, block):
            rows, taken = block[:count], taken + count
            about, kinds = rows[:, col.ABOUT], rows[:, col.ABOUT] & col.KIND
            is_request = kinds == col.REQUEST
            is_nak = np.isin(kinds, (col.NAK, col.REFUSAL)) & (about & col.UNREAD == 0)
            is_new = is_request & (about & col.REPEAT == 0)  # not one that fills a gap
            is_answer = ~is_request & ~is_nak & (kinds != col.LOOSE)
            choices = is_new, is_answer, is_nak, is_request & (about & col.REWIND != 0)
            for part, is_chosen in zip(parts, choices, strict=True):
                if sum(map(len, part)) < _MOST_ROWS:
                    part.append(rows[is_chosen])
        self.requests, self.answers, self.naks, self.rewinds = (
            _named(capture, np.concatenate([block[:0], *part]), is_back)
            for part, is_back in zip(parts, (False, True, True, False), strict=True)
        )


def _named(capture: Capture, rows: Integers, is_back: bool) -> tuple[Integers, Integers]:
    """Return the sightings' names, sorted, and their times. A name is a hash of hosts and sequence."""
    ends = capture.sketch.directions[rows[:, col.WHO] >> 32][:, [col.SOURCE, col.DESTINATION]].T
    requester, responder = ends[::-1] if is_back else ends
    names = ((requester ^ responder >> 1) & 0x7FFFFFFF) << 32 | rows[:, col.WHO] & 0xFFFFFFFF
    order = np.argsort(names, kind="stable")
    return names[order], rows[order, col.TIME]


def _delays(causes: tuple[Integers, Integers], effects: tuple[Integers, Integers]) -> Integers:
    """Return the time to each answer from the first request with the same or a nearby sequence."""
    names, firsts = np.unique(causes[0], return_index=True)
    if not len(names):
        return names
    at = np.searchsorted(names, effects[0], "right") - 1
    return (effects[1] - causes[1][firsts[at]])[(at >= 0) & (effects[0] - names[at] < _NEAR)]


def _reactions(naks: tuple[Integers, Integers], rewinds: tuple[Integers, Integers]) -> Integers:
    """Return the time from the first NAK for each PSN to the last rewind to that PSN or the next."""
    names, lasts = np.unique(rewinds[0][::-1], return_index=True)
    times = rewinds[1][::-1][lasts]
    _, of_naks, at = np.intersect1d(naks[0], names, return_indices=True)
    following = np.minimum(at + 1, len(names) - 1)
    following = np.where(names[following] - names[at] <= _OVERTAKING, following, at)
    return np.maximum(times[at], times[following]) - naks[1][of_naks]


def _share_clock(one: Capture, other: Capture) -> bool:
    """Return whether two captures seem to share a clock: answers follow requests, and rewinds NAKs."""
    if not one.sketch.times or not other.sketch.times:
        return False
    ours, theirs = _Signs(one), _Signs(other)
    ways = (ours, theirs), (theirs, ours)
    delays = np.concatenate([_delays(asker.requests, peer.answers) for asker, peer in ways])
    to_any = np.concatenate([delays, *(_delays(asker.requests, peer.naks) for asker, peer in ways)])
    if not len(to_any):  # then only their times can tell
        starts, ends = zip(
            *((each.sketch.times[0][0], each.sketch.times[-1][1]) for each in (one, other)), strict=True
        )
        return bool(max(starts) <= min(ends))
    reactions = np.concatenate([_reactions(peer.naks, asker.rewinds) for asker, peer in ways])
    if any((each < -_SKEW_NS).sum() > _STRAY_SHARE * len(each) for each in (delays, reactions)):
        return False
    return bool(np.abs(to_any).min() <= _SLOWEST_ANSWER_NS)


class _Merged(File):
    def __init__(self, name: str, spool: Spool) -> None:
        self.name, self.is_plain, self._location = name, False, spool


class _Appender:
    def __init__(self, spool: Spool) -> None:
        self.write = spool.append


def _chunks(capture: Capture) -> Iterator[Frames]:
    with suppress(DamagedCaptureError):  # its study has met that already
        yield from (Frames(each.data, each.table) for each in Rotation(capture.files))


def merge(one: Capture, other: Capture) -> Work[File]:
    """Merge two captures by time into a temporary file. At equal times, the requester's goes first."""
    spool = Spool()
    name, total = one.files[0].name, one.sketch.packets + other.sketch.packets
    writer = Writer(_Appender(spool), name, classic=False)  # type: ignore[arg-type]
    sources = [_chunks(each) for each in sorted((one, other), key=_share_of_answers)]
    heads = [next(each, None) for each in sources]
    while waiting := [(at, head) for at, head in enumerate(heads) if head]:
        clocks = [np.maximum.accumulate(head.table[:, record.TIME]) for _, head in waiting]
        horizon = min(clock[-1] for clock in clocks)
        data, tables, times = bytearray(), [], []
        for (at, head), clock in zip(waiting, clocks, strict=True):
            count = int(np.searchsorted(clock, horizon, "right"))
            table = head.table[:count].copy()
            table[:, record.START] += len(data)
            table[table[:, record.ERF] >= 0, record.ERF] += len(data)
            data += head.data
            tables.append(table)
            times.append(clock[:count])
            heads[at] = (
                Frames(head.data, head.table[count:]) if count < len(clock) else next(sources[at], None)
            )
        writer.add_frames(
            Frames(data, np.concatenate(tables)[np.argsort(np.concatenate(times), kind="stable")])
        )
        yield writer.count / total
    writer.finish()
    return _Merged(name, spool)


def _share_of_answers(capture: Capture) -> float:
    kinds = capture.sketch.samples[:, col.ABOUT] & col.KIND
    return float(((kinds != col.REQUEST) & (kinds != col.LOOSE)).sum() / max(len(kinds), 1))
