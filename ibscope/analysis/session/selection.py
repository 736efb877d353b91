"""Which frames are listed: all, or those that match a filter, at a bit each."""

import re
import time
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import closing
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ibscope.analysis.arrays import Integers
from ibscope.analysis.session.jobs import WAIT_SECONDS, Job, Work
from ibscope.analysis.session.session import Session
from ibscope.analysis.threads import ahead
from ibscope.decode import running
from ibscope.decode.batch import Mask
from ibscope.errors import IbscopeError

if TYPE_CHECKING:
    from ibscope.analysis.session.outcome import Outcome
    from ibscope.decode.filters import Filter

_ONE_FLOW = re.compile(r"\s*flow\s*==\s*([1-9][0-9]{0,8})\s*")
_PART = 1 << 14


class Selection:
    """The selection of every frame, and the base class of narrower selections."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.filter: Filter | None = None

    @property
    def count(self) -> int:
        return self.session.count

    @property
    def searched(self) -> int:
        return self.session.count

    @property
    def is_done(self) -> bool:
        return self.session.index.is_complete

    @property
    def error(self) -> IbscopeError | None:
        return None

    def cancel(self) -> None:
        pass

    def number_at(self, position: int) -> int:
        return position + 1

    def count_to(self, number: int) -> int:
        """Return how many frames are selected up to and including this one."""
        return max(min(number, self.count), 0)

    def parts(self) -> Iterator[Integers]:
        """Return the numbers of the frames selected so far, in arrays."""
        stop = self.count + 1
        return (np.arange(first, min(first + _PART, stop)) for first in range(1, stop, _PART))


class _Matches(NamedTuple):
    position: int  # of the first
    first_number: int
    bits: bytes


@lru_cache(8)
def _numbers(matches: _Matches) -> Integers:
    return matches.first_number + np.flatnonzero(np.unpackbits(np.frombuffer(matches.bits, np.uint8)))


class Search(Selection):
    """The frames that match a filter. The search follows the index, so it sees later frames too."""

    def __init__(self, session: Session, filter: "Filter") -> None:
        super().__init__(session)
        self.filter = filter
        self._count = self._searched = 0
        self._found: list[_Matches] = []
        one_flow = _ONE_FLOW.fullmatch(filter.text)
        self._job: Job[None] = Job(
            self._in_ledger(int(one_flow[1])) if one_flow else self._in_packets(filter)
        )

    @property
    def count(self) -> int:
        return self._count

    @property
    def searched(self) -> int:
        return self._searched

    @property
    def is_done(self) -> bool:
        return self._job.is_done

    @property
    def error(self) -> IbscopeError | None:
        return self._job.error

    def cancel(self) -> None:
        self._job.cancel()

    def _hindsight(self, frame: int) -> "Work[Outcome | None]":
        """Waits for an outcome that has the frame, or for the last one."""
        while True:
            is_last, outcome = self.session.is_analysed, self.session.outcome
            if is_last or (outcome and outcome.count >= frame):
                return outcome
            time.sleep(WAIT_SECONDS)
            yield None

    def _in_packets(self, filter: "Filter") -> Work[None]:
        follow = running.follower(filter.hindsight)
        with closing(ahead(self.session.index.sweep())) as batches:
            for batch in batches:
                if batch is None:
                    time.sleep(WAIT_SECONDS)
                elif filter.hindsight <= running.NAMES:
                    self._add(filter.mask(follow(batch)))
                elif outcome := (yield from self._hindsight(self._settled(int(batch.numbers[-1])))):
                    if "message.latency" in filter.hindsight and not outcome.latencies:
                        self._time_messages(outcome)
                    self._add(filter.mask(follow(outcome.labelled(batch))))
                yield None

    def _time_messages(self, outcome: "Outcome") -> None:
        from ibscope.analysis.messages.frame_values import latencies
        from ibscope.analysis.second_pass_fields import labelled

        batches = (batch for batch in self.session.as_sent(outcome) if batch is not None)
        outcome.latencies = latencies(labelled(batches, outcome.table.labeller()), outcome.calibration)

    def _settled(self, frame: int) -> int:
        """Return how far analysis must get before a frame's findings count: a file's end, if it has one."""
        return frame if self.session.is_open_ended else 1 << 62

    def _in_ledger(self, flow: int) -> Work[None]:
        while (
            outcome := (yield from self._hindsight(self._searched + 1))
        ) and outcome.count > self._searched:
            entries = outcome.ledger.read(
                self._searched + 1, min(self._searched + 4 * _PART, outcome.count) + 1
            )
            self._add(outcome.flows_of(entries) == flow)
            yield None

    def _add(self, mask: Mask) -> None:
        if count := int(np.count_nonzero(mask)):
            self._found.append(_Matches(self._count, self._searched + 1, np.packbits(mask).tobytes()))
            self._count += count
        self._searched += len(mask)

    def number_at(self, position: int) -> int:
        matches = self._found[bisect_right(self._found, position, key=lambda each: each.position) - 1]
        return int(_numbers(matches)[position - matches.position])

    def count_to(self, number: int) -> int:
        if not (before := bisect_right(self._found, number, key=lambda each: each.first_number)):
            return 0
        matches = self._found[before - 1]
        return matches.position + int(np.searchsorted(_numbers(matches), number, "right"))

    def parts(self) -> Iterator[Integers]:
        return map(_numbers, self._found[:])


def complete(selection: Selection) -> Work[None]:
    """Wait until a file is searched to its end, or a live source as far as it has come."""
    session, now = selection.session, selection.session.count
    while not selection.is_done and not (session.is_open_ended and selection.searched >= now):
        time.sleep(WAIT_SECONDS)
        yield selection.searched / max(session.count, 1)
    if selection.error:
        raise selection.error


def next_match(search: Selection, frame: int, backward: bool) -> Work[int | None]:
    """Return the match after or before a frame, going round the end if need be."""
    while not search.is_done and search.searched < search.session.count:
        before = search.count_to(frame - backward)
        if search.searched >= frame and (before > 0 if backward else before < search.count):
            break
        time.sleep(WAIT_SECONDS)
        yield search.searched / search.session.count
    if search.error:
        raise search.error
    position = search.count_to(frame - backward) - backward
    return search.number_at(position % search.count) if search.count else None
