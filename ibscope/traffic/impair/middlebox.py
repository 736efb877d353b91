"""Frames of two ports go in, and come out for the other when they are due. It owns no socket or clock."""

import heapq
import itertools
from collections import Counter
from collections.abc import Sequence

from ibscope.native import be24
from ibscope.traffic.endpoints import DATA, NEVER, Outgoing
from ibscope.traffic.generate.link import Passage
from ibscope.traffic.impair.choosing import Filters
from ibscope.traffic.impair.classifier import Stream, Streams
from ibscope.traffic.impair.faults import WireFault
from ibscope.traffic.impair.forgery import Forger
from ibscope.wire import offsets
from ibscope.wire.inet import Layout, layout_of

MOST_DELAYED_BYTES = 256 << 20
_BOOKKEEPING_BYTES = 200  # Each delayed frame costs this much memory beyond its own bytes.


class Middlebox:
    """Applies faults to frames between two ports. A frame's side, 0 or 1, is the port it arrived on."""

    def __init__(self, faults: Sequence[WireFault], seed: int = 0) -> None:
        self.hits: Counter[int] = Counter()  # How often each fault has hit.
        self.overflow = [0, 0]  # frames that found no room to wait
        self._filters = Filters(fault.filter for fault in faults if fault.filter)
        self._streams = Streams(faults, seed, self.hits, self._filters)
        self._due: tuple[list[bytes], list[bytes]] = ([], [])
        self._delayed: list[tuple[int, int, int, bytes]] = []
        self._delayed_bytes = 0
        self._order = itertools.count()
        self._reordering: dict[Stream, None] = {}

    @property
    def connections(self) -> int:
        return self._streams.connections

    def deadline(self) -> int:
        times = [stream.lane.deadline() for stream in self._reordering if stream.lane]
        return min([*times, self._delayed[0][0] if self._delayed else NEVER])

    def put(self, side: int, frames: Sequence[bytes], now: int) -> None:
        self._release(now)
        self._filters.look_at(frames, now)
        for row, frame in enumerate(frames):
            self._filters.row = row
            self._pass(side, frame, now)

    def take(self, now: int) -> tuple[list[bytes], list[bytes]]:
        """Return the frames that are due, in a list for each side that they came from."""
        self._release(now)
        due, self._due = self._due, ([], [])
        return due

    def _pass(self, side: int, frame: bytes, now: int) -> None:
        layout = layout_of(frame)
        stream = self._streams.sort(side, frame, layout, now)
        partner, refuser = stream.partner, stream.refuser
        if partner and partner.lane and partner.lane.receiver_died <= now:
            return
        if not (stream.lane or stream.notifiers or refuser):
            self._due[side].append(frame)
        elif refuser and layout.bth and stream.qp:
            self._pass_or_refuse(stream, frame, layout, now)
        else:
            self._carry(stream, stream.describe(frame, layout), layout, now)
        if partner and partner.refuser and layout.bth:
            partner.refuser.hear(frame, layout.bth, _psn(frame, layout))
            self._send_nak(partner, now)

    def _pass_or_refuse(self, stream: Stream, frame: bytes, layout: Layout, now: int) -> None:
        refuser = stream.refuser
        assert refuser
        if refuser.swallows(psn := _psn(frame, layout)):
            return
        can_answer = self._forger(stream, frame, layout) is not None
        if out := refuser.admitted(stream.describe(frame, layout), layout.bth, can_answer, now):
            if not self._carry(stream, out, layout, now):
                refuser.owe(psn)
        else:
            self._send_nak(stream, now)

    def _send_nak(self, stream: Stream, now: int) -> None:
        if stream.refuser and stream.forger and (nak := stream.refuser.take_nak()):
            self._filters.row = None
            self._pass(1 - stream.side, stream.forger.nak(*nak), now)  # behind any response that is held

    @staticmethod
    def _forger(stream: Stream, frame: bytes, layout: Layout) -> Forger | None:
        if not stream.forger and stream.sender_qp is not None:
            stream.forger = Forger(frame, layout, stream.sender_qp)
        return stream.forger

    def _carry(self, stream: Stream, out: Outgoing, layout: Layout, now: int) -> bool:
        """Pass a frame through its stream's faults, and return whether it goes on untouched."""
        for trigger in stream.notifiers if out.purpose == DATA else ():
            if trigger.fires(out, now) and (forger := self._forger(stream, out.frame, layout)):
                trigger.count_hit()
                self._due[1 - stream.side].append(forger.cnp())
        if not stream.lane:
            self._due[stream.side].append(out.frame)
            return True
        passages = stream.lane.carry(out, now)[1]
        self._queue(stream.side, passages, now)
        if stream.lane.deadline() < NEVER:
            self._reordering[stream] = None
        return len(passages) == 1 and passages[0].frame is out.frame

    def _queue(self, side: int, passages: list[Passage], now: int) -> None:
        for time, frame, _ in passages:
            if time <= now:
                self._due[side].append(frame)
            elif self._delayed_bytes < MOST_DELAYED_BYTES:
                self._delayed_bytes += len(frame) + _BOOKKEEPING_BYTES
                heapq.heappush(self._delayed, (time, next(self._order), side, frame))
            else:
                self.overflow[side] += 1

    def _release(self, now: int) -> None:
        while self._delayed and self._delayed[0][0] <= now:
            _, _, side, frame = heapq.heappop(self._delayed)
            self._delayed_bytes -= len(frame) + _BOOKKEEPING_BYTES
            self._due[side].append(frame)
        for stream in list(self._reordering):
            assert stream.lane
            if stream.lane.deadline() <= now:
                self._queue(stream.side, stream.lane.release(now)[1], now)
            if stream.lane.deadline() == NEVER:
                del self._reordering[stream]


def _psn(frame: bytes, layout: Layout) -> int:
    return be24(frame, layout.bth + offsets.BTH_PSN)
