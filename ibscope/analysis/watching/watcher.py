"""Runs the rules of `diagnose` on a stream, again and again, in bounded memory.

A survey takes the packets, and a copy of it is finished now and then to see what it has found. A survey
forgets no connection, so in time a new one takes over, and starts with the last packets of the ring.
"""

import contextlib
import gc
import queue
import threading
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace

from ibscope import limits
from ibscope.analysis.calibration.watch import Watch
from ibscope.analysis.diagnosis.findings import Finding
from ibscope.analysis.diagnosis.survey import Survey
from ibscope.analysis.tracking.flows import FlowTable
from ibscope.analysis.watching.handover import Handover
from ibscope.analysis.watching.incidents import Incidents
from ibscope.analysis.watching.ring import Ring, last_ns, weight
from ibscope.capture import constants as record
from ibscope.capture.reader import Reader, Records
from ibscope.capture.source import Location
from ibscope.decode.decode_as import PortRules
from ibscope.decode.decoder import Decoder
from ibscope.decode.switch_times import SwitchTimes
from ibscope.errors import CaptureError

_LOOK_SECONDS = 0.4
_REST_PER_LOOK = 4  # Looking takes at most a fifth of the time, unless the ring turns over sooner.
_PATIENCE_SECONDS = 0.05
_QUIET_NS = 300 * 10**9  # how long a survey lasts, and how long an incident must rest to end
_OVERLAP_NS = 60 * 10**9  # longer than the retries of a dying connection
OVERLAP_BYTES = 32 << 20


def arrivals(location: Location) -> Iterator[Records | None]:
    """Yield a source's chunks as they come, and None whenever it has been silent for a moment."""
    made: queue.Queue[Records | BaseException] = queue.Queue(4)

    def read() -> None:
        try:
            with Reader(location) as reader:
                for records in reader:
                    made.put(records)
            made.put(StopIteration())
        except BaseException as error:
            made.put(error)

    threading.Thread(target=read, daemon=True).start()
    while True:
        outcome = None
        with contextlib.suppress(queue.Empty):
            outcome = made.get(timeout=_PATIENCE_SECONDS)
        if isinstance(outcome, StopIteration):
            return
        if isinstance(outcome, BaseException):
            raise outcome
        yield outcome


class _Stretch:
    """A stretch of the stream, which is diagnosed as if it were a capture of its own."""

    def __init__(self, rules: PortRules, link_speed: int | None, first: Records) -> None:
        self.began_ns, self.packets = int(first.table[0, record.TIME]), 0
        self.survey = Survey(link_speed)
        self._decoder, self._clocks, self._order = Decoder(rules), SwitchTimes(), Watch()

    def add(self, records: Records, name: str) -> None:
        records = replace(records, place=replace(records.place, origin_ns=self.began_ns))
        for batch in map(self._clocks.apply, self._decoder.batches(Named(name, [records]))):
            self._order.observe(batch)
            self.survey.observe(batch)
        self.packets += len(records)

    def findings(self, is_over: bool) -> tuple[list[Finding], FlowTable]:
        """If it `is_over` it takes no more packets, which saves copying the survey."""
        self.survey.calibration = self._order.unrepaired()
        diagnosis, flows = self.survey.finish() if is_over else self.survey.so_far()
        return by_switch_port(diagnosis.findings, self.survey), flows


def by_switch_port(found: Iterable[Finding], survey: Survey) -> list[Finding]:
    """A diagnosis merges the drops of all switches. Part them again, since each port is an incident."""
    return [*(each for each in found if each.code != "switch-drop"), *survey.switch_drops()]


class Named:
    """Chunks with the name of their source, as a Decoder takes them."""

    def __init__(self, name: str, chunks: Iterable[Records]) -> None:
        self.name, self._chunks = name, chunks

    def __iter__(self) -> Iterator[Records]:
        return iter(self._chunks)


class Watcher:
    """With `ring_bytes`, it looks often enough that a finding's packets are still in a ring of that size."""

    def __init__(
        self,
        name: str,
        rules: PortRules,
        link_speed: int | None = None,
        ring_bytes: int | None = None,
        ignored: Iterable[str] = (),
    ) -> None:
        self.packets = 0
        self.ring = Ring(ring_bytes or OVERLAP_BYTES)
        self.incidents = Incidents()
        self._name, self._rules, self._link_speed = name, rules, link_speed
        self._bytes_per_look = ring_bytes // 3 if ring_bytes else float("inf")
        self._stretch: _Stretch | None = None
        self._found: list[Finding] = []
        self._handover = Handover()
        self._unseen_bytes = self._now_ns = self._inherited = 0
        self._next_look = 0.0
        self._has_rdma, self._ignored = False, set(ignored)

    def follow(self, chunks: Iterable[Records | None]) -> Iterator[list[Finding]]:
        """Yield the findings that begin incidents, a few at a time. Damage is raised after the last."""
        try:
            for records in chunks:
                if records is not None:
                    if self._stretch and self._is_spent(self._stretch, last_ns(records)):
                        yield self._look(is_spent=True)
                        yield self._hand_over(records)
                    self._add(records)
                is_due = time.monotonic() >= self._next_look or self._unseen_bytes > self._bytes_per_look
                if is_due and (self._unseen_bytes or self.incidents.has_unconfirmed):
                    yield self._look()
        except CaptureError:
            yield self._look(is_final=True)
            raise
        yield self._look(is_final=True)

    def _add(self, records: Records) -> None:
        self._stretch = self._stretch or _Stretch(self._rules, self._link_speed, records)
        self._stretch.add(records, self._name)
        self.ring.add(records)
        self.packets += len(records)
        self._unseen_bytes += weight(records)
        self._now_ns = last_ns(records)

    def _is_spent(self, stretch: _Stretch, now_ns: int) -> bool:
        return (
            abs(now_ns - stretch.began_ns) > _QUIET_NS
            or stretch.packets > limits.WATCHED_PACKETS
            or stretch.survey.connections > limits.WATCHED_CONNECTIONS + 2 * self._inherited
        )

    def _hand_over(self, following: Records) -> list[Finding]:
        """Begin a new stretch. Return the old one's last findings, if the new one cannot confirm them."""
        now_ns = last_ns(following)
        overlap = self.ring.newest(OVERLAP_BYTES, now_ns - _OVERLAP_NS)
        overlap = [each for each in overlap if abs(now_ns - each.table[0, record.TIME]) < _QUIET_NS // 2]
        oldest = (overlap or [following])[0].place.first_number
        passed = [each for each in self._found if min(each.frames, default=0) < oldest]
        news = self.incidents.update(passed, self._now_ns, is_final=True)
        self.incidents.close(now_ns - _QUIET_NS)
        self._stretch = _Stretch(self._rules, self._link_speed, (overlap or [following])[0])
        gc.collect()
        for records in overlap:
            self._stretch.add(records, self._name)
        self._inherited, self._found = self._stretch.survey.connections, []
        return news

    def _look(self, is_final: bool = False, is_spent: bool = False) -> list[Finding]:
        began, is_over = time.monotonic(), is_final or is_spent
        if self._stretch and (self._unseen_bytes or is_over):
            found, flows = self._stretch.findings(is_over)
            found = list(map(self._handover.corrected, found))
            if is_spent:
                self._handover.take(flows.flows())
            del flows
            self._has_rdma |= all(each.code != "capture-no-rdma" for each in found)
            # A port may well be idle for a while, so the lack of RDMA is news only at the end.
            skipped = self._ignored | (set() if is_final and not self._has_rdma else {"capture-no-rdma"})
            self._found = [each for each in found if each.code not in skipped and not each.caused_by]
            gc.collect()  # A survey refers to itself, and its large tables do not prompt a collection.
        self._unseen_bytes, ended = 0, time.monotonic()
        self._next_look = ended + max(_LOOK_SECONDS, _REST_PER_LOOK * (ended - began))
        return self.incidents.update(self._found, self._now_ns, is_final)
