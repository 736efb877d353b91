"""Runs the models in simulated time, and writes their frames in the order in which they are captured."""

from __future__ import annotations

import cython
import numpy as np
from numpy.typing import NDArray

from ibscope.traffic.scenario.plan import Connection

if not cython.compiled:
    from ibscope.capture import constants as record
    from ibscope.native import Flag, Longs, WritableBytes, bytes_of, i64, longs_of
    from ibscope.traffic.generate.bulk import constants
    from ibscope.traffic.generate.bulk.ends import NEVER, End, Flight


@cython.final
@cython.cclass
class Conversation:
    """One connection's two ends, run as simulation.converse runs the endpoints."""

    requester: End
    responder: End
    index: i64
    link: i64
    time: i64  # when the frames of the latest step pass the capture point; NEVER after the last step
    _lead: i64  # from a step to that time
    _patience: i64
    _unseen: i64
    _seen_time: i64

    def __init__(self, connection: Connection, requester: End, responder: End) -> None:
        self.requester, self.responder = requester, responder
        self.index, self.link = connection.index, connection.link
        self.time = self._lead = connection.delay // 2
        self._patience, self._unseen, self._seen_time = connection.patience, 0, 0

    def run_dry(self) -> None:
        """Run to the end, and build no frames."""
        while self.time < NEVER:
            self.requester.passing = self.responder.passing = None
            self.step()

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def has_frames(self) -> Flag:
        return self.requester.passing is not None or self.responder.passing is not None

    @cython.cfunc
    def step(self) -> cython.void:
        """Go to the next time at which something happens, and let it happen."""
        requester_due: i64 = min(self.requester.deadline(), _arrival(self.responder))
        responder_due: i64 = min(self.responder.deadline(), _arrival(self.requester))
        now: i64 = max(self.time - self._lead, min(requester_due, responder_due))
        self._unseen = 0 if self._seen_time > now else self._unseen + 1
        if now >= NEVER or self._unseen > self._patience:
            self.time = NEVER
            return
        if requester_due <= now:
            _act(self.requester, self.responder, now)
        if responder_due <= now:
            _act(self.responder, self.requester, now)
        self.time = now + self._lead
        if self.has_frames():
            self._unseen, self._seen_time = 0, self.time


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _arrival(sender: End) -> i64:
    return NEVER if sender.flying is None else sender.flying.arrival


@cython.cfunc
@cython.inline
def _act(end: End, peer: End, now: i64) -> cython.void:
    while peer.flying is not None and peer.flying.arrival <= now:
        flight: Flight = peer.flying
        peer.flying = flight.later
        if not flight.is_lost:
            end.receive(flight, now)
    end.transmit(now)


def fill(
    data: bytearray, table: NDArray[np.int64], queue: NDArray[np.int64], conversations: list[Conversation]
) -> tuple[i64, i64]:
    """Fill a batch, and return the number of frames and of conversations left.

    `queue` is a heap with a row for each unfinished conversation: its time, and its place in the list.
    """
    frames: WritableBytes = bytes_of(data)
    rows: Longs = longs_of(table)
    heap: Longs = longs_of(queue)
    waiting: i64 = len(queue)
    most: i64 = len(table)
    room: i64 = len(data) - constants.LARGEST_FRAME
    count: i64 = 0
    at: i64 = 0
    steps: i64 = 0
    while waiting and count < most and at <= room and steps < constants.MOST_STEPS:
        talk: Conversation = conversations[heap[1]]
        role: i64 = talk.requester.passing is None
        end: End = talk.responder if role else talk.requester
        if end.passing is not None:
            size: i64 = end.build(end.passing, frames, at)
            end.passing = end.passing.later
            row: i64 = count * record.WIDTH
            rows[row + record.START], rows[row + record.TIME] = at, talk.time
            rows[row + record.CAPTURED] = rows[row + record.LENGTH] = size
            rows[row + record.LINK], rows[row + record.INTERFACE] = talk.link, 2 * talk.index + role
            rows[row + record.ERF] = -1
            rows[row + record.OPTIONS] = rows[row + record.OPTIONS_END] = 0
            count += 1
            at += size
        while not talk.has_frames() and talk.time < NEVER and steps < constants.MOST_STEPS:
            talk.step()
            steps += 1
        if talk.time < NEVER:
            _sink(heap, waiting, talk.time, heap[1])
        else:
            waiting -= 1
            _sink(heap, waiting, heap[2 * waiting], heap[2 * waiting + 1])
    return count, waiting


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _is_before(heap: Longs, row: i64, time: i64, place: i64) -> Flag:
    return (heap[2 * row] < time) | (heap[2 * row] == time) & (heap[2 * row + 1] < place)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _sink(heap: Longs, size: i64, time: i64, place: i64) -> cython.void:
    """Replace the heap's top row by this one, and move that down to where it belongs."""
    at: i64 = 0
    child: i64 = 1
    while child < size:
        child += child + 1 < size and _is_before(heap, child + 1, heap[2 * child], heap[2 * child + 1])
        if not _is_before(heap, child, time, place):
            break
        heap[2 * at], heap[2 * at + 1] = heap[2 * child], heap[2 * child + 1]
        at, child = child, 2 * child + 1
    heap[2 * at], heap[2 * at + 1] = time, place
