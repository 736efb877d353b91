"""The hot loop that matches CM's messages to their answers, and notes repeats and rejections."""

from typing import Any

import cython
import numpy as np

from ibscope.analysis.tracking.tallies import Tallies, Tally
from ibscope.decode import kinds
from ibscope.wire import names

if not cython.compiled:
    from ibscope.analysis.tracking import constants as state
    from ibscope.decode import constants as slot
    from ibscope.decode import kinds as kind
    from ibscope.native import (
        Bytes,
        Flag,
        Ints,
        Longs,
        be16,
        be24,
        be32,
        be64,
        bytes_of,
        i64,
        ints_of,
        joined_bytes,
        longs_of,
        u64,
    )
    from ibscope.wire import offsets

TIMEOUT, INVALID_SERVICE = 4, 8  # reasons for a REJ


@cython.final
@cython.no_gc
@cython.cclass
class Waiting:
    """A message that awaits its answer."""

    name = cython.declare(str, visibility="readonly")
    serial = cython.declare(i64, visibility="readonly")
    service = cython.declare(object, visibility="readonly")  # the ID that a request names; else None
    time = cython.declare(i64, visibility="readonly")  # when it was last sent
    repeats = cython.declare(object, visibility="readonly")  # a Tally, once it has been sent again
    gave_up = cython.declare(Flag, visibility="readonly")
    frame: i64


@cython.final
@cython.cclass
class Waits:
    """A pair of `ends` is one host's address and another's, joined."""

    waiting = cython.declare(dict, visibility="readonly")  # by ends and the sender's ID, joined
    tallies = cython.declare(object, visibility="readonly")  # `retried` and `rejected`
    # By direction and QP: the Q_Key that a SIDR REP gave, its frame, and the frame from which it holds
    q_keys = cython.declare(dict, visibility="readonly")
    # The frame and time of the last set-up, by the ends from the client and the service. None is any service.
    established = cython.declare(dict, visibility="readonly")
    # By direction and reason, then by the ends from the client, those back, and the service: frame and time
    rejections = cython.declare(dict, visibility="readonly")
    last_rejection: Any
    # Of the message in hand
    ends: bytes
    back: bytes
    serial: i64
    frame: i64
    time: i64

    def __init__(self) -> None:
        self.waiting, self.q_keys, self.established, self.rejections = {}, {}, {}, {}
        self.tallies = Tallies()
        self.last_rejection = ()

    def observe(self, batch: Any, serials: Any) -> None:
        if kinds.MAD not in batch.kinds:
            return
        headers = batch.spans[:, slot.KIND]
        messages = batch.spans[(headers >= kind.CM_REQ) & (headers <= kind.CM_SIDR_REP)]
        messages = messages[np.argsort(messages[:, slot.ROW], kind="stable")]
        frame_times = np.ascontiguousarray(batch.times)
        data: Bytes = bytes_of(batch.data)
        spans: Ints = ints_of(messages)
        facts: Ints = ints_of(batch.facts)
        directions: Ints = ints_of(serials)
        frames: Longs = longs_of(batch.numbers)
        times: Longs = longs_of(frame_times)
        index: i64
        for index in range(len(messages)):
            span: i64 = index * slot.SPAN_WIDTH
            if spans[span + slot.START] + _needed_bytes(spans[span + slot.KIND]) > spans[span + slot.LIMIT]:
                continue
            row: i64 = spans[span + slot.ROW]
            size: i64 = facts[row * slot.FACT_WIDTH + slot.ADDRESS]
            source: i64 = facts[row * slot.FACT_WIDTH + slot.SOURCE]
            destination: i64 = facts[row * slot.FACT_WIDTH + slot.DESTINATION]
            self.ends = joined_bytes(data, source, size, destination, size)
            self.back = joined_bytes(data, destination, size, source, size)
            self.serial, self.frame, self.time = directions[row], frames[row], times[row]
            self._message(spans[span + slot.KIND], data, spans[span + slot.START])

    @cython.cfunc
    def _message(self, message: i64, data: Bytes, at: i64) -> cython.void:
        own: bytes = self.ends + bytes(data[at : at + 4])
        if message == kind.CM_REQ:
            self._sent(own, "REQ", _service(be64(data, at + offsets.CM_REQ_SERVICE_ID)))
            return
        if message == kind.CM_SIDR_REQ:
            self._sent(own, "SIDR REQ", _service(be64(data, at + offsets.CM_SIDR_REQ_SERVICE_ID)))
            return
        if message == kind.CM_DREP:
            return
        if message == kind.CM_SIDR_REP:
            self._looked_up(data, at)
            return
        other: bytes = self.back + bytes(data[at + 4 : at + 8])
        if message == kind.CM_REJ:
            self._reject(own, other, be16(data, at + offsets.CM_REJ_REASON))
            return
        answered: Waiting | None = self._answered(other)
        if message == kind.CM_REP:
            self._sent(own, "REP", None)
            self._accepted(self.back, answered)
        elif message != kind.CM_MRA:
            answered = self._answered(own)  # Its own was answered, even if the capture lacks that.
            if message == kind.CM_RTU:
                self._accepted(self.ends, answered)

    @cython.cfunc
    def _accepted(self, ends: bytes, request: Waiting | None) -> cython.void:
        if request is not None:
            self.established[ends, request.service] = self.established[ends, None] = self.frame, self.time

    @cython.cfunc
    def _sent(self, key: bytes, name: str, service: Any) -> Waiting:
        waiting: Waiting | None = self.waiting.get(key)
        if waiting is None or waiting.name != name:
            waiting = self.waiting[key] = Waiting.__new__(Waiting)
            waiting.name, waiting.service, waiting.gave_up = name, service, False
            waiting.serial, waiting.frame, waiting.time = self.serial, self.frame, self.time
            waiting.repeats = None
        elif self.time - waiting.time > state.MIRROR_BY_IP_ID_NS:
            waiting.repeats = waiting.repeats or Tally(frames=[waiting.frame])
            waiting.repeats.add([self.frame], 1, self.time - waiting.time)
            waiting.time = self.time
        return waiting

    @cython.cfunc
    def _answered(self, key: bytes) -> Waiting | None:
        waiting: Waiting | None = self.waiting.pop(key, None)
        if waiting is not None and (repeats := waiting.repeats):
            retried = self.tallies.tally("retried", waiting.serial, None, waiting)
            retried.add(repeats.frames, repeats.count, repeats.stalled)
        return waiting

    @cython.cfunc
    def _looked_up(self, data: Bytes, at: i64) -> cython.void:
        asked: Waiting | None = self._answered(self.back + bytes(data[at : at + 4]))
        status: i64 = data[at + offsets.CM_SIDR_REP_STATUS]
        if status:
            words = names.SIDR_STATUSES.get(status, f"status {status}")
            self._rejected(INVALID_SERVICE if status == 1 else -status, words, asked)
        qp, key = be24(data, at + offsets.CM_SIDR_REP_QPN), be32(data, at + offsets.CM_SIDR_REP_Q_KEY)
        known = self.q_keys.get((self.serial, qp))
        if not known or known[0] != key:  # A repeat must not hide the datagrams sent since the first.
            # A skewed clock can show datagrams before the reply, but never before their own host's request.
            since = asked.frame if asked is not None and not known else self.frame
            self.q_keys[self.serial, qp] = key, self.frame, since

    @cython.cfunc
    def _reject(self, own: bytes, other: bytes, reason: i64) -> cython.void:
        waiting: Waiting | None = self.waiting.get(own)
        if reason == TIMEOUT and waiting is not None and waiting.repeats:
            waiting.gave_up = True
            waiting.repeats.add([self.frame], 0)
            return
        self.waiting.pop(own, None)
        words = f"reason {reason}: {names.REJECT_REASONS.get(reason, 'unknown')}"
        asked: Waiting | None = self._answered(other)
        if asked is not None and asked.name == "REP":  # so that connection did not come up after all
            self.established.pop((self.ends, None), None)
        self._rejected(reason, words, asked)

    @cython.cfunc
    def _rejected(self, reason: i64, words: str, asked: Waiting | None) -> cython.void:
        last, self.last_rejection = self.last_rejection, (self.serial, reason, self.time)
        if asked is None and last[:2] == (self.serial, reason) and self.time - last[2] <= state.MIRROR_NS:
            return  # It is a mirror's copy.
        service = None if asked is None else asked.service
        tally = self.tallies.tally("rejected", self.serial, reason, (words, service))
        tally.add([self.frame] if asked is None else [asked.frame, self.frame])
        refused = self.back, self.ends, service
        self.rejections.setdefault((self.serial, reason), {})[refused] = self.frame, self.time


@cython.cfunc
def _needed_bytes(message: i64) -> i64:
    if message == kind.CM_REQ or message == kind.CM_SIDR_REQ:
        return offsets.CM_REQ_SERVICE_ID + 8
    if message == kind.CM_SIDR_REP:
        return offsets.CM_SIDR_REP_Q_KEY + 4
    return offsets.CM_REJ_REASON + 2 if message == kind.CM_REJ else 8  # the sender's ID and the peer's


@cython.cfunc
def _service(service_id: u64) -> Any:
    """Return the ID without RDMA-CM's port space, if it has one, so that the port alone counts."""
    return service_id - (service_id & 0xFF0000) if service_id >> 24 == 1 else service_id
