"""Loss, reordering and mirror copies in one direction of the TCP stream under iWARP."""

from array import array
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import cython

from ibscope import limits
from ibscope.analysis.tracking import constants as state
from ibscope.analysis.tracking.tallies import Tally

if not cython.compiled:
    from ibscope.native import Flag, Longs, i64, longs_of
    from ibscope.wire.psn import unwrap_sequence

_TURN = cython.declare(i64, 0x100000000)
_RECENT = cython.declare(i64, 32)  # a power of two
_BLANK_SENT = array("q", [0] * 4)
_DUPLICATE_ACKS = cython.declare(i64, 3)  # what sets off a fast retransmission
_ROUTED_COPY_NS = cython.declare(i64, state.ROUTED_COPY_NS)
_SHORTEST_TIMEOUT_NS = 10_000_000
_FEWEST_RETRIES = 3
_IP_ID_SPAN = 1024  # IDs that are further apart may be random


@cython.final
@cython.cclass
@dataclass(eq=False, repr=False)
class _Hole:
    start: i64
    stop: i64
    frame: i64
    time: i64
    ip_ids: tuple[int, int]  # of the segments on either side

    def was_sent_within(self, ip_id: int) -> bool:
        """Return whether an IP ID lies between those around the hole, as an overtaken segment's does."""
        before, after = self.ip_ids
        return 0 < (ip_id - before) & 0xFFFF < (after - before) & 0xFFFF < _IP_ID_SPAN


def _fill(holes: list[_Hole], start: int, stop: int) -> tuple[_Hole, int] | None:
    """Remove these bytes from the first hole that has any. Return it, and how many pieces remain."""
    for at, hole in enumerate(holes):
        if hole.start < stop and start < hole.stop:
            parts = [part for part in ((hole.start, start), (stop, hole.stop)) if part[0] < part[1]]
            holes[at : at + 1] = [_Hole(*part, hole.frame, hole.time, hole.ip_ids) for part in parts]
            return hole, len(parts)
    return None


class _Sent(NamedTuple):
    start: int
    time: int
    frame: int
    ip_id: int


class _Suspect(NamedTuple):
    """Bytes that hold FPDUs with a bad CRC, and that the receiver has yet to acknowledge."""

    start: int
    stop: int
    frame: int
    fpdus: int


@cython.final
@cython.cclass
@dataclass(eq=False, repr=False)
class Retried:
    """A segment that is sent again and again."""

    start: i64
    length: i64
    tally: Tally


@cython.final
@cython.cclass
@dataclass(eq=False, repr=False)
class Segments:
    """Follows one direction's TCP segments, and tallies what goes wrong under the stream's number."""

    stream: i64
    tallies: Any = None  # shared by all, and so None while it is parked
    first: i64 = 0
    next: i64 = -1
    time: i64 = 0
    acked: i64 = -1
    duplicate_acks: i64 = 0
    repeats: i64 = 0
    resent_to: i64 = -1
    copied_to: i64 = -1  # where the next slice of a merged segment starts, if the capture has both
    copied_at: i64 = 0
    lost_at: tuple[int, ...] = ()  # the sides on which its segments or their ACKs were lost
    holes: list[_Hole] = field(default_factory=list)
    missed: list[_Hole] = field(default_factory=list)  # the last few that were acknowledged
    ip_id: i64 = 0  # of the highest segment
    # The last segments that may have been overtaken, by their start, each with the loss that it was taken for
    overtaken: dict[int, tuple[tuple[int, int], int, int] | None] = field(default_factory=dict)
    crossed: i64 = 0  # the last of them that came only after the duplicate ACKs for it
    needless_to: i64 = 0  # where the recovery from an overtaken segment ends
    has_recovered: Flag = False  # from a gap
    has_peer: Flag = False  # the capture has the other direction
    recent: Any = field(default_factory=lambda: array("q"))  # a ring of up to _RECENT segments, as _Sent
    count: i64 = 0
    checked_from: i64 = 0  # the last segment in which an FPDU ended, and so the next may have begun
    suspects: list[_Suspect] = field(default_factory=list)
    retried: Retried | None = None  # since the peer was last heard
    stuck: Retried | None = None  # since the peer last acknowledged anything new
    is_missed: bool = False  # the peer has shown since then that it is there, and lacks the next segment
    largest: i64 = 0
    ever_larger: list[tuple[int, int]] = field(default_factory=list)  # the unacknowledged: stop and length
    largest_passed: i64 = 0
    hop: i64 = 0  # the network and the TTL of the segments that are followed
    hop_time: i64 = 0  # of the last of them

    @cython.cfunc
    def has_passed(self, number: i64, length: i64) -> Flag:
        start: i64 = unwrap_sequence(number, self.next)
        hole: _Hole
        for hole in self.holes:
            if hole.start < start + length and start < hole.stop:
                return False
        return self.next >= 0 and start + length <= self.next

    @cython.cfunc
    def is_old_ack(self, number: i64) -> Flag:
        return self.next < 0 or unwrap_sequence(number, self.next) <= max(self.acked, self.first)

    @cython.cfunc
    def sent(self, number: i64, length: i64, ip_id: i64, time: i64, frame: i64, counted: Flag) -> Flag:
        """Account for a segment with data. Return whether it simply continues the stream."""
        if self.next < 0:
            self.first = self.next = number + _TURN
        start: i64 = unwrap_sequence(number, self.next)
        in_order: Flag = start == self.next
        is_keep_alive: Flag = length == 1 and start + 1 == self.next
        if start > self.next:
            self.holes.append(_Hole(self.next, start, frame, time, (self.ip_id, ip_id)))
            del self.holes[: -limits.TCP_HOLES]
        elif not in_order and not is_keep_alive and start >= self.first:
            self._went_back(start, length, ip_id, time, frame, counted)
        if self.retried is not None and start >= self.next and self.retried.tally.count >= _FEWEST_RETRIES:
            self.retried = None  # it goes on, so it was answered where the capture does not see
        if self.stuck is not None and start >= self.next and self.stuck.tally.count >= _FEWEST_RETRIES:
            self.stuck = None
        if length > self.largest:
            self.largest = length
            self.ever_larger.append((start + length, length))
        if start >= self.next:
            self.ip_id = ip_id
        self.next, self.time = max(self.next, start + length), time
        if self.count < _RECENT:
            self.recent = self.recent + _BLANK_SENT  # A profiler may keep a view, which forbids resizing.
        recent: Longs = longs_of(self.recent)
        entry: i64 = 4 * (self.count & _RECENT - 1)
        recent[entry], recent[entry + 1], recent[entry + 2], recent[entry + 3] = start, time, frame, ip_id
        self.count += 1
        return in_order

    def _earlier(self, start: i64) -> _Sent | None:
        for count in range(self.count - 1, max(self.count - _RECENT, 0) - 1, -1):
            entry: i64 = 4 * (count % _RECENT)
            if self.recent[entry] == start:
                return _Sent(*self.recent[entry : entry + 4])
        return None

    def _is_copy(self, earlier: _Sent, ip_id: i64, time: i64) -> bool:
        """Return whether a segment is a mirror's copy: it comes soon, and keeps the earlier IP ID."""
        if ip_id != earlier.ip_id:
            return False
        lag: i64 = abs(time - earlier.time)
        counts_ids = len(set(self.recent[3 : 4 * min(self.count, _RECENT) : 4])) > 1
        is_unasked = self.duplicate_acks < _DUPLICATE_ACKS
        if lag <= state.MIRROR_NS:
            return counts_ids or is_unasked
        return counts_ids and is_unasked and ip_id != 0 and lag <= state.MIRROR_BY_IP_ID_NS

    def _is_slice(self, start: i64, length: i64, time: i64) -> bool:
        """Return whether a segment is the next piece into which GSO cut one that the capture has whole."""
        is_next = start == self.copied_to and start + length <= self.next
        return is_next and time - self.copied_at <= state.MIRROR_NS and self._earlier(start) is None

    @cython.cfunc
    def checked(self, number: i64, length: i64, frame: i64, failures: i64) -> cython.void:
        """Note that FPDUs ended in this segment, and that `failures` of them had a bad CRC."""
        start: i64 = unwrap_sequence(number, self.next)
        if failures and len(self.suspects) < limits.TCP_HOLES:
            self.suspects.append(_Suspect(min(self.checked_from, start), start + length, frame, failures))
        self.checked_from = start

    def _was_refused(self, start: i64, length: i64) -> bool:
        """Return whether damaged bytes come again, which means that TCP dropped them before MPA."""
        refused = [each for each in self.suspects if each.start < start + length and start < each.stop]
        for each in refused:
            self.suspects.remove(each)
            self.tallies.tally(state.CORRUPTION, self.stream).add((each.frame,), each.fpdus)
        return bool(refused)

    def unanswered(self) -> tuple[Tally, int, bool] | None:
        """Return the retries of a segment that is stuck, its size, and whether one as large ever passed."""
        retried = self.retried
        if retried is None or not self.has_peer or retried.tally.count < _FEWEST_RETRIES:
            return None
        return retried.tally, retried.length, retried.length <= self.largest_passed

    def never_arriving(self) -> tuple[Tally, int] | None:
        """Return the retries and the size of a segment that is stuck, though its receiver is alive."""
        stuck = self.stuck
        if stuck is None or not self.is_missed or stuck.tally.count < _FEWEST_RETRIES:
            return None
        return stuck.tally, stuck.length

    def never_filled(self) -> tuple[Tally, int, int] | None:
        """The gaps that the receiver still lacks, the size of the smallest, and when the last showed."""
        holes = self.holes
        if not holes or holes[0].start != self.acked or not self.is_missed or self.has_recovered:
            return None
        gaps = Tally()
        gaps.add((hole.frame for hole in holes), len(holes))
        return gaps, min(hole.stop - hole.start for hole in holes), holes[-1].time

    def open_gaps(self) -> int:
        """Return how many gaps await a retransmission that has not begun."""
        return len([hole for hole in self.holes if hole.start != self.resent_to])

    def largest_seen(self) -> int:
        return self.largest

    def passed(self) -> int:
        """Return the size of the largest segment that was acknowledged."""
        return self.largest_passed

    def _went_back(self, start: i64, length: i64, ip_id: i64, time: i64, frame: i64, counted: Flag) -> None:
        earlier = self._earlier(start)
        if filled := _fill(self.holes, start, start + length):
            hole = filled[0]
            is_unasked = self.duplicate_acks < _DUPLICATE_ACKS and time - hole.time < _SHORTEST_TIMEOUT_NS
            if is_unasked or hole.was_sent_within(ip_id):
                self.tallies.tally(state.LATE, self.stream).add((hole.frame, frame))
                self._note_overtaken(start, None)
                self.crossed = self.crossed if is_unasked else start
            else:
                if start != self.resent_to:
                    self._note_overtaken(start, ((hole.frame, frame), max(time - hole.time, 0), length))
                self._resent(state.BEFORE, start, length, (hole.frame, frame), time - hole.time)
        elif (filled := _fill(self.missed, start, start + length)) and (
            time - filled[0].time < _SHORTEST_TIMEOUT_NS or filled[0].was_sent_within(ip_id)
        ):  # a mirror or a tap can put a segment behind its own ACK
            self.tallies.tally(state.LATE, self.stream).add((filled[0].frame, frame))
            self._take_back(state.DROPPED, None, (filled[0].frame,) * (not filled[1]), 1 - filled[1])
        elif (earlier and self._is_copy(earlier, ip_id, time)) or self._is_slice(start, length, time):
            self.copied_to, self.copied_at = start + length, time
            self.tallies.tally(state.COPIED, self.stream).add((earlier.frame, frame) if earlier else (frame,))
        else:
            self.repeats += counted
            side = state.ACK_LOST if start + length <= self.acked else state.AFTER
            frames = earlier.frame if earlier else 0, frame
            is_prompt = time - self.time < _SHORTEST_TIMEOUT_NS
            is_needless = side == state.ACK_LOST or start == self.crossed
            if is_needless and is_prompt and self._was_overtaken(start, length, frames):
                return
            if side == state.AFTER and time - self.time >= _SHORTEST_TIMEOUT_NS:
                if self.retried is None or self.retried.start != start:
                    self.retried = Retried(start, length, Tally())
                self.retried.tally.add(frames, 1, time - self.time, length)
                if start == self.acked:
                    self.stuck = self.stuck or Retried(start, length, Tally())
                    self.stuck.length = min(self.stuck.length, length)
                    self.stuck.tally.add(frames, 1, time - self.time, length)
            if side == state.AFTER and self._was_refused(start, length):
                side = state.CORRUPTION
            self._resent(side, start, length, frames, time - self.time)

    def _note_overtaken(self, start: i64, loss: tuple[tuple[int, int], int, int] | None) -> None:
        self.overtaken.setdefault(start, loss)
        if len(self.overtaken) > limits.TCP_HOLES:
            del self.overtaken[next(iter(self.overtaken))]

    def _was_overtaken(self, start: i64, length: i64, frames: tuple[int, int]) -> bool:
        """Return whether a fast retransmission was caused by reordering, and if so tally it as that."""
        is_new = start in self.overtaken
        if not is_new and start >= self.needless_to:
            return False
        self.needless_to, self.duplicate_acks, self.crossed = self.next, 0, 0
        if loss := self.overtaken.pop(start, None):
            self._take_back(state.LOSS, state.BEFORE, loss[0], 1, *loss[1:])
        self.tallies.tally(state.LATE_NAK, self.stream).add(frames, is_new, 0, length)
        return True

    def _take_back(
        self,
        kind: int,
        side: int | None,
        frames: tuple[int, ...],
        count: int,
        stalled: int = 0,
        size: int = 0,
    ) -> None:
        tally = self.tallies.tally(kind, self.stream, side)
        tally.add((), -count, -stalled, -size)
        tally.frames = [frame for frame in tally.frames if frame not in frames] or tally.frames
        if tally.count <= 0:
            by_stream = self.tallies.of(kind)
            del by_stream[self.stream][side]
            if not by_stream[self.stream]:
                del by_stream[self.stream]

    def sides_of_loss(self) -> set[int]:
        return set(self.lost_at)

    def _resent(self, side: i64, start: i64, length: i64, frames: tuple[int, int], wait: i64) -> None:
        is_new = start != self.resent_to  # and not the next segment of the same retransmission
        self.resent_to, self.duplicate_acks = start + length, 0
        self.has_recovered |= side == state.BEFORE
        if side not in self.lost_at:
            self.lost_at += (side,)
        self.tallies.tally(state.LOSS, self.stream, side).add(frames, is_new, max(wait, 0), length)

    @cython.cfunc
    def acknowledged(self, number: i64, is_bare: Flag) -> cython.void:
        self.has_peer = True
        if self.next < 0:
            return
        value: i64 = unwrap_sequence(number, self.next)
        self.retried = None
        if value > self.acked:
            if self.duplicate_acks >= _DUPLICATE_ACKS:  # it has arrived, and no retransmission passed here
                self._note_overtaken(self.acked, None)
            self.acked, self.duplicate_acks = value, 0
            self.stuck, self.is_missed = None, False
            while self.ever_larger and self.ever_larger[0][0] <= value:
                self.largest_passed = self.ever_larger.pop(0)[1]
            if self.suspects:
                self.suspects = [each for each in self.suspects if each.stop > value]
        elif is_bare and value == self.acked < self.next:
            self.duplicate_acks += 1
            self.is_missed = True
        elif self.stuck is not None:
            self.is_missed = True
        while self.holes and self.holes[0].stop <= value:
            self.missed.append(self.holes.pop(0))
            self.tallies.tally(state.DROPPED, self.stream).add((self.missed[-1].frame,))
            del self.missed[: -limits.TCP_HOLES]


# Another compiled module can call a function without Python's overhead, but not a method.


def is_routed_copy(
    sender: Any, receiver: Any, acknowledged: i64, number: i64, length: i64, hop: i64, time: i64
) -> Flag:
    """Return whether a segment was mirrored a second time, beyond a router or in another VLAN.

    The hop that is followed is the last that brought new data or a new ACK, and so the earliest.
    """
    sending: Segments = sender
    receiving: Segments = receiver
    if (
        hop != sending.hop
        and sending.hop
        and time - sending.hop_time <= _ROUTED_COPY_NS
        and (sending.has_passed(number, length) if length else receiving.is_old_ack(acknowledged))
    ):
        return True
    sending.hop, sending.hop_time = hop, time
    return False


def note_segment(
    sender: Any,
    receiver: Any,
    acknowledged: i64,
    number: i64,
    length: i64,
    ip_id: i64,
    time: i64,
    frame: i64,
    counted: Flag,
) -> Flag:
    """Account for a segment's ACK and data. Return whether its data continues the sender's stream."""
    sending: Segments = sender
    receiving: Segments = receiver
    receiving.acknowledged(acknowledged, length == 0)
    return length != 0 and sending.sent(number, length, ip_id, time, frame, counted)


def note_crcs(sender: Any, number: i64, length: i64, frame: i64, failures: i64) -> None:
    sending: Segments = sender
    sending.checked(number, length, frame, failures)


def has_holes(sender: Any) -> Flag:
    sending: Segments = sender
    return len(sending.holes) != 0
