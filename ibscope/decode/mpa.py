"""Finds the start-up frames and FPDUs in a contiguous run of TCP bytes.

Once framed, each length field leads to the next. Otherwise (the capture starts late, a segment is
missing, a length is false) the framer hunts: it takes a place for an FPDU only if its CRC verifies or,
with CRCs off, if the segment's edges or the next header agree with it. Positions are stream offsets.
"""

from __future__ import annotations

from typing import Any

import cython
import numpy as np

from ibscope.decode import kinds
from ibscope.decode.batch import Table
from ibscope.decode.layouts import HEADER_SIZES
from ibscope.wire import iwarp

if not cython.compiled:
    from ibscope import limits
    from ibscope.decode import constants as slot
    from ibscope.decode import kinds as kind
    from ibscope.native import Bytes, Flag, Ints, be16, be32, bytes_of, i64, ints_of, le32, view_of
    from ibscope.wire import numbers as n
    from ibscope.wire.crc32c import crc32c

_KEYS = (iwarp.REQUEST_KEY, iwarp.REPLY_KEY)
_QUEUES = [message.queue if (message := iwarp.MESSAGES.get(opcode)) else -1 for opcode in range(16)]
_BODY_TABLE = np.zeros((16, 2), np.int32)  # by opcode, the kind and size of the header that follows DDP's
for _opcode, _message in iwarp.MESSAGES.items():
    if _message.header:
        _BODY_TABLE[_opcode] = getattr(kinds, _message.header), HEADER_SIZES[getattr(kinds, _message.header)]
_BODIES = cython.declare(Ints, ints_of(_BODY_TABLE))
_SPANS_PER_PDU = cython.declare(i64, 6)  # at most, apart from its markers
_LONGEST_HEAD = cython.declare(i64, 128 << 10)  # two of the largest FPDUs
_MOST_CANDIDATES = 64
_MOST_HIDDEN = 1 << 22
# Above its flags, a frame's TCP_NOTE counts the bytes of FPDUs whose headers the snapshot cut off.
# The count is negative where a late segment brings the header of bytes that were counted before.
HIDDEN_UNIT = 256


@cython.final
@cython.cclass
class Output:
    """The spans found in one batch. A PDU that no frame holds in one piece is copied to `arena`."""

    arena = cython.declare(bytearray, visibility="readonly")
    present = cython.declare(object, visibility="readonly")  # by kind of header, whether there was one
    kinds: Ints
    chunk: bytearray
    data: Bytes
    table: Table
    spans: Ints
    count: i64
    capacity: i64
    facts: Ints
    row: i64
    segment_position: i64
    segment_start: i64
    segment_captured: i64

    def __init__(self, chunk: bytearray, facts: Table) -> None:
        self.arena = bytearray()
        self.present = np.zeros(kind.COUNT, np.int32)
        self.kinds = ints_of(self.present)
        self.chunk = chunk
        self.data = bytes_of(chunk)
        self.facts = ints_of(facts)
        self.count = 0
        self.capacity = 5 * len(facts) + 16
        self.table = np.empty((self.capacity, slot.SPAN_WIDTH), np.int32)
        self.spans = ints_of(self.table)

    @cython.ccall
    def begin_segment(self, row: i64, position: i64, start: i64, captured: i64) -> None:
        self.row = row
        self.segment_position = position
        self.segment_start = start
        self.segment_captured = captured

    def plain_data(self, row: i64, start: i64, captured: i64, length: i64) -> None:
        self.row = row
        self.make_room(1)
        self.span(kind.DATA, start, start + captured, start + captured, length)

    def found(self) -> Table:
        return self.table[: self.count]

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def span(self, header: i64, start: i64, stop: i64, limit: i64, note: i64) -> Flag:
        """Records what was captured of the header, and says whether that is all of it. There must be room."""
        if start < limit:
            entry: i64 = self.count * slot.SPAN_WIDTH
            self.spans[entry + slot.KIND] = header
            self.spans[entry + slot.ROW] = self.row
            self.spans[entry + slot.START] = start
            self.spans[entry + slot.STOP] = min(stop, limit)
            self.spans[entry + slot.LIMIT] = limit
            self.spans[entry + slot.NOTE] = note
            self.count += 1
            self.kinds[header] = True
        return stop <= limit

    @cython.cfunc
    def make_room(self, spans: i64) -> cython.void:
        if self.count + spans > self.capacity:
            self.capacity = 2 * self.capacity + spans
            self.table = np.resize(self.table, (self.capacity, slot.SPAN_WIDTH))
            self.spans = ints_of(self.table)

    @cython.cfunc
    def place(self, buffer: bytearray, at: i64, size: i64, position: i64) -> i64:
        """Returns where `size` bytes of the stream are in the batch's data, copying them there if need be."""
        inside: i64 = position - self.segment_position
        if inside >= 0 and inside + size <= self.segment_captured:
            return self.segment_start + inside
        return self.copy(view_of(bytes_of(buffer), at, at + size))

    @cython.cfunc
    def copy(self, data: Any) -> i64:
        start: i64 = len(self.chunk) + len(self.arena)
        self.arena += data
        return start

    @cython.cfunc
    def hide(self, count: i64) -> cython.void:
        fact: i64 = self.row * slot.FACT_WIDTH + slot.TCP_NOTE
        count = max(min(self.facts[fact] // HIDDEN_UNIT + count, _MOST_HIDDEN), -_MOST_HIDDEN)
        self.facts[fact] = count * HIDDEN_UNIT

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def problem(self, problem: i64) -> cython.void:
        self.facts[self.row * slot.FACT_WIDTH + slot.PROBLEM] = problem


@cython.final
@cython.cclass
class Session:
    """What is known of one direction's MPA. `peer` is the other direction."""

    peer: Session
    is_mpa = cython.declare(Flag, visibility="public")
    # A stream is ruled out if it opened with something else, or if the hunt was given up.
    ruled_out = cython.declare(Flag, visibility="public")
    flags: i64  # of its start-up frame
    first_fpdu: i64
    markers: i64  # where one lies; or NO_MARKERS
    unmarked_bytes: i64
    crc_verified: Flag
    last_stag: i64
    hunted: i64

    def __init__(self, is_mpa: Flag) -> None:
        self.is_mpa = is_mpa
        self.ruled_out = self.crc_verified = False
        self.flags = self.first_fpdu = self.markers = self.last_stag = slot.UNKNOWN
        self.unmarked_bytes = self.hunted = 0

    def unpair(self) -> None:
        self.peer = None  # type: ignore[assignment]

    def pair(self, peer: Session) -> None:
        self.peer, peer.peer = peer, self

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def uses_crc(self) -> i64:
        """Returns 1 if the connection uses CRCs, 0 if it does not, or UNKNOWN."""
        peer_flags: i64 = self.peer.flags
        if (self.flags >= 0 and self.flags & n.MPA_CRC) or (peer_flags >= 0 and peer_flags & n.MPA_CRC):
            return 1
        if self.flags >= 0 and peer_flags >= 0:
            return 0
        return 1 if self.crc_verified or self.peer.crc_verified else slot.UNKNOWN

    @cython.cfunc
    def marker_origin(self) -> i64:
        peer: Session = self.peer
        if self.markers == slot.UNKNOWN and peer.flags >= 0:  # it is the peer that asks for them
            self.markers = self.first_fpdu if peer.flags & n.MPA_MARKERS else slot.NO_MARKERS
        return self.markers


# Another compiled module can call a function without Python's overhead, but not a method.


def feed_aligned(run: Any, position: i64, row: i64, output: Any) -> Flag:
    """Gives a Framer a row's segment without copying it, but only if that is next and holds whole FPDUs."""
    return bool(cython.cast(Framer, run).take_whole(position, row, cython.cast(Output, output)))


def feed_next(run: Any, position: i64, row: i64, output: Any) -> Flag:
    """Gives a Framer a row's segment, but only if that is next."""
    framer: Framer = run
    found: Output = output
    if framer.end != position:
        return False
    framer.session.ruled_out = False
    fact: i64 = row * slot.FACT_WIDTH
    start: i64 = found.facts[fact + slot.TCP_DATA]
    captured: i64 = found.facts[fact + slot.TCP_CAPTURED]
    missing: i64 = found.facts[fact + slot.TCP_LENGTH] - captured
    found.begin_segment(row, position, start, captured)
    framer.feed(view_of(found.data, start, start + captured), missing, found)
    return True


def held_by(run: Any) -> i64:
    """Returns how many bytes a Framer keeps."""
    framer: Framer = run
    return len(framer.buffer) + len(framer.head)


def worth_a_look(chunk: bytearray, start: i64, captured: i64, length: i64) -> Flag:
    """Returns whether a ruled-out stream's segment opens with a start-up frame, or is exactly one FPDU."""
    if captured < n.MPA_KEY_SIZE:
        return False
    data: Bytes = bytes_of(chunk)
    if _plausible(data, start):
        return _fpdu_size(be16(data, start)) == length
    return data[start] == 0x4D and chunk.startswith(_KEYS, start)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _fpdu_size(length: i64) -> i64:
    return (length + 5 & ~3) + 4


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _crc_matches(data: Bytes, at: i64, size: i64) -> Flag:
    return crc32c(data, at, at + size - 4) == le32(data, at + size - 4)


@cython.cfunc
def _sent_size(size: i64, position: i64, origin: i64) -> i64:
    if origin < 0:
        return size
    return size + n.MARKER_SIZE * len(iwarp.marker_positions(size, position - origin))


@cython.cfunc
@cython.inline
def _is_marker(position: i64, origin: i64) -> Flag:
    return origin >= 0 and (position - origin) & (n.MARKER_INTERVAL - 1) == 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _plausible(data: Bytes, at: i64) -> Flag:
    """Returns whether four bytes could open an FPDU: both versions are 1 and the reserved bits are clear."""
    if data[at + 2] & 0x3F != 1 or data[at + 3] >> 4 != 4:
        return False
    opcode: i64 = data[at + 3] & 15
    if data[at + 2] & n.DDP_TAGGED:
        return opcode in (n.RDMAP_WRITE, n.RDMAP_READ_RESPONSE) and be16(data, at) >= n.DDP_TAGGED_SIZE
    known: Flag = opcode <= n.RDMAP_ATOMIC_RESPONSE and opcode not in (n.RDMAP_WRITE, n.RDMAP_READ_RESPONSE)
    return known and be16(data, at) >= n.DDP_UNTAGGED_SIZE


@cython.cfunc
def _sound_untagged(data: Bytes, at: i64) -> Flag:
    """Returns whether a plausible header of 16 bytes is untagged, on its opcode's queue, and has an MSN."""
    opcode: i64 = data[at + 3] & 15
    if data[at + 2] & n.DDP_TAGGED or (be32(data, at + 4) and opcode not in iwarp.INVALIDATING):
        return False
    return bool(be32(data, at + 8) == _QUEUES[opcode] and be32(data, at + 12) != 0)


@cython.final
@cython.cclass
class Framer:
    """Reads the stream from `start` to `end`. `buffer` holds its last bytes, those not yet consumed."""

    start = cython.declare(i64, visibility="readonly")
    end = cython.declare(i64, visibility="readonly")
    session: Session
    buffer: bytearray
    mode: i64
    next: i64  # where the next PDU starts, or is expected to
    suspect: Flag  # the last CRC was bad, so its length may have been too
    searched: i64
    candidates: list[int]
    segment_start: i64
    # What came before the first PDU found here, kept for the run before a hole in case that fills.
    head: bytearray
    first_found: i64
    hidden_head: i64  # how much of what came before it was counted as hidden

    def __init__(self, session: Session, start: i64, opens_stream: Flag, before: Framer | None) -> None:
        self.session = session
        self.start = self.end = self.searched = self.segment_start = start
        self.buffer, self.head, self.candidates = bytearray(), bytearray(), []
        self.suspect, self.hidden_head = False, 0
        self.mode, self.next, self.first_found = slot.HUNTING, slot.UNKNOWN, slot.UNKNOWN
        if opens_stream:
            self.mode, self.next, self.first_found = slot.OPENING, start, start
        elif before is not None:
            boundary: i64 = before._boundary()
            if boundary >= start:
                self.mode, self.next, self.first_found = slot.FRAMED, boundary, boundary

    def forget(self) -> None:
        self.head.clear()
        self._jump(self.end)

    @cython.ccall
    def feed(self, data: Any, missing: i64, output: Output) -> None:
        """Takes the next captured bytes, and the count of those after them that were not captured."""
        self.segment_start = self.end
        if len(self.head) == self.end - self.start < _LONGEST_HEAD and not 0 <= self.first_found <= self.end:
            self.head += data
        self.buffer += data
        self.end += len(data)
        if self.mode == slot.HUNTING and len(data) and self._could_open(self.segment_start):
            self.mode, self.next = slot.OPENING, self.segment_start
        while self._advance(output):
            pass
        if missing:
            self._snapped(missing, output)
        elif self.mode != slot.HUNTING:
            self._discard(self.next)
        else:
            self._discard(min(self.candidates, default=self.searched) - n.MARKER_SIZE)
            if not self.session.is_mpa:
                self.session.hunted += len(data)
                self.session.ruled_out |= self.session.hunted > limits.MPA_SEARCH_BYTES

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def take_whole(self, position: i64, row: i64, output: Output) -> Flag:
        start: i64 = output.facts[row * slot.FACT_WIDTH + slot.TCP_DATA]
        length: i64 = output.facts[row * slot.FACT_WIDTH + slot.TCP_LENGTH]
        if not (
            self.mode == slot.FRAMED
            and 0 <= self.first_found <= position == self.end == self.next
            and self.session.markers == slot.NO_MARKERS
            and output.facts[row * slot.FACT_WIDTH + slot.TCP_CAPTURED] == length
        ):
            return False
        data: Bytes = output.data
        at: i64 = start
        room: i64 = output.capacity - output.count
        while at + 4 <= start + length and _plausible(data, at):
            at += _fpdu_size(be16(data, at))
            room -= _SPANS_PER_PDU
        if at != start + length or room < 0:
            return False
        output.row = row
        while start < at:
            size: i64 = _fpdu_size(be16(data, start))
            status: i64 = self._crc_status(data, start, size)
            self.suspect = status == slot.BAD
            self._dissect(data, start, size, start, status, output)
            start += size
        self.end = self.next = position + length
        return True

    def join(self, later: Framer, output: Output) -> Framer:
        """The hole between this run and `later` has filled. Returns the framer for both."""
        found: Flag = 0 <= later.first_found <= later.end
        if self.mode == slot.FRAMED and self.next > self.end:
            output.hide(-min(later.hidden_head, self.next - self.end))
        if self.first_found < 0:
            self.hidden_head += later.hidden_head
        later.hidden_head = self.hidden_head
        self.feed(later.head[: later.first_found - later.start] if found else later.head, 0, output)
        if not found and self.end == later.end:
            return self
        later.start, later.head = self.start, self.head
        if self.first_found >= 0:
            later.first_found = self.first_found
        return later

    @cython.cfunc
    @cython.inline
    def _index(self, position: i64) -> i64:
        return position - self.end + len(self.buffer)

    @cython.cfunc
    def _discard(self, position: i64) -> cython.void:
        if self._index(position) > 0:
            del self.buffer[: self._index(position)]

    @cython.cfunc
    def _jump(self, end: i64) -> cython.void:
        """Drops the buffered bytes, and goes on at `end`."""
        boundary: i64 = self._boundary()
        self.buffer.clear()
        self.end = end
        if boundary >= end:
            self.next = boundary
        else:
            self._start_hunt(end, slot.UNKNOWN)

    @cython.cfunc
    def _start_hunt(self, position: i64, expected: i64) -> Flag:
        self.mode, self.searched, self.next, self.candidates = slot.HUNTING, position, expected, []
        return True

    @cython.cfunc
    def _boundary(self) -> i64:
        """Returns the first FPDU boundary known at or after `end`, or UNKNOWN."""
        if self.mode != slot.FRAMED:
            return slot.UNKNOWN
        if self.next >= self.end:
            return self.next
        size: i64 = self._announced_size()
        return self.next + size if size else slot.UNKNOWN

    @cython.cfunc
    def _announced_size(self) -> i64:
        """Returns the stream bytes that the FPDU at `next` takes, or 0 until its first four have come."""
        origin: i64 = self.session.marker_origin()
        header: i64 = self.next + (n.MARKER_SIZE if _is_marker(self.next, origin) else 0)
        if header + 4 > self.end:
            return 0
        return _sent_size(_fpdu_size(be16(bytes_of(self.buffer), self._index(header))), self.next, origin)

    @cython.cfunc
    def _advance(self, output: Output) -> Flag:
        """Consumes one PDU or changes mode; False when it needs more bytes."""
        if self.mode == slot.OPENING:
            return self._open(output, False)
        if self.mode == slot.HUNTING:
            return self._hunt(output)
        origin: i64 = self.session.marker_origin()
        if origin == slot.UNKNOWN:  # until that is settled, every FPDU has to prove itself
            return self.next < self.end and self._start_hunt(self.next, self.next)
        size: i64 = self._announced_size()
        if not size:
            return False
        data: Bytes = bytes_of(self.buffer)
        at: i64 = self._index(self.next) + (n.MARKER_SIZE if _is_marker(self.next, origin) else 0)
        has_a_version: Flag = data[at + 2] & 0x3F == 1 or data[at + 3] >> 4 == 4
        crc_will_tell: Flag = self.session.uses_crc() == 1 and not self.suspect
        if be16(data, at) < n.DDP_TAGGED_SIZE or not (has_a_version or crc_will_tell):
            output.problem(slot.BAD_FRAMING)
            return self._start_hunt(self.next + 1, slot.UNKNOWN)
        if self.next + size > self.end:
            return False
        return self._emit(self.next, size, origin, output)

    # Start-up frames

    @cython.cfunc
    def _could_open(self, position: i64) -> Flag:
        at: i64 = self._index(position)
        if at == len(self.buffer):
            return True
        if self.buffer[at] != 0x4D:
            return False
        opening = bytes(self.buffer[at : at + n.MPA_KEY_SIZE])
        return iwarp.REQUEST_KEY.startswith(opening) or iwarp.REPLY_KEY.startswith(opening)

    @cython.cfunc
    def _open(self, output: Output, snapped: Flag) -> Flag:
        session: Session = self.session
        if not self._could_open(self.next):
            session.ruled_out = self.next == self.first_found and not session.is_mpa
            return self._start_hunt(self.end if session.ruled_out else self.next, slot.UNKNOWN)
        available: i64 = self.end - self.next
        if available < n.MPA_STARTUP_SIZE:
            return False
        data: Bytes = bytes_of(self.buffer)
        at: i64 = self._index(self.next)
        private_length: i64 = be16(data, at + 18)
        size: i64 = n.MPA_STARTUP_SIZE + private_length
        if private_length > n.MPA_LONGEST_PRIVATE:
            output.problem(slot.BAD_PRIVATE_LENGTH)
            size = min(size, available)
        if size > available and not snapped:
            return False
        start: i64 = output.place(self.buffer, at, min(size, available), self.next)
        limit: i64 = start + min(size, available)
        output.make_room(_SPANS_PER_PDU)
        output.span(kind.MPA_REQUEST if data[at + 9] == 0x71 else kind.MPA_REPLY, start, limit, limit, 0)
        session.flags = data[at + 16]
        if session.flags & n.MPA_ENHANCED and data[at + 17] >= 2:
            output.span(
                kind.MPA_ENHANCED, start + n.MPA_STARTUP_SIZE, start + n.MPA_STARTUP_SIZE + 4, limit, 0
            )
        session.first_fpdu = self.next + size
        return self._found(self.next, size)

    @cython.cfunc
    def _found(self, position: i64, size: i64) -> Flag:
        if self.first_found < 0:
            self.first_found = position
            del self.head[position - self.start :]
        self.session.is_mpa = self.session.peer.is_mpa = True
        self.session.ruled_out = self.session.peer.ruled_out = False
        self.mode, self.next = slot.FRAMED, position + size
        return True

    # FPDUs

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _crc_status(self, data: Bytes, at: i64, size: i64) -> i64:
        uses_crc: i64 = self.session.uses_crc()
        if uses_crc == 0:
            return slot.UNCHECKED
        if _crc_matches(data, at, size):
            self.session.crc_verified = True
            return slot.GOOD
        return slot.BAD if uses_crc == 1 else slot.UNCHECKED

    @cython.cfunc
    def _emit(self, position: i64, size: i64, origin: i64, output: Output) -> Flag:
        """Records the FPDU that takes `size` bytes of the stream, as far as it has come."""
        available: i64 = min(size, self.end - position)
        at: i64 = self._index(position)
        status: i64 = (
            self._crc_status(bytes_of(self.buffer), at, size) if available == size else slot.UNCHECKED
        )
        self.suspect = status == slot.BAD
        output.make_room(_SPANS_PER_PDU + available // n.MARKER_INTERVAL + 1)
        if origin < 0 or ((origin - position) & (n.MARKER_INTERVAL - 1)) >= available:
            start: i64 = output.place(self.buffer, at, available, position)
            self._dissect(bytes_of(self.buffer), at, available, start, status, output)
        else:
            plain, markers = iwarp.split_markers(self.buffer[at : at + available], position - origin)
            self._dissect(bytes_of(plain), 0, len(plain), output.copy(plain), status, output)
            first: i64 = output.copy(markers)
            for marker in range(first, first + len(markers), n.MARKER_SIZE):
                output.span(kind.MARKER, marker, marker + n.MARKER_SIZE, first + len(markers), 0)
        return self._found(position, size)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _dissect(
        self, data: Bytes, at: i64, available: i64, start: i64, status: i64, output: Output
    ) -> cython.void:
        """Records the headers of an FPDU that is at `start` in the batch.

        `data[at:]` holds its first `available` bytes, which are four or more.
        """
        length: i64 = be16(data, at)
        end: i64 = start + 2 + length
        limit: i64 = min(end, start + available)
        tagged: Flag = data[at + 2] & n.DDP_TAGGED != 0
        body: i64 = start + 2 + (n.DDP_TAGGED_SIZE if tagged else n.DDP_UNTAGGED_SIZE)
        output.span(kind.FPDU, start, start + 2, start + available, 0)
        following: i64 = kind.NONE
        if output.span(kind.DDP_TAGGED if tagged else kind.DDP_UNTAGGED, start + 2, body, limit, 0):
            if tagged:
                self.session.last_stag = be32(data, at + 4)
            elif be32(data, at + 16) == 0:
                following = _BODIES[2 * (data[at + 3] & 15)]
        if following != kind.NONE:
            stop: i64 = body + _BODIES[2 * (data[at + 3] & 15) + 1]
            if following == kind.TERMINATE:
                stop = max(stop, end)
            output.span(following, body, stop, limit, 0)
            body = stop
        if body > end:
            output.problem(slot.TOO_SHORT)
        output.span(kind.DATA, body, end, limit, end - body)
        crc: i64 = start + _fpdu_size(length) - 4
        if crc + 4 <= start + available:
            output.span(kind.MPA_PAD, end, crc, crc, 0)
            output.span(kind.MPA_CRC, crc, crc + 4, crc + 4, status)

    @cython.cfunc
    def _snapped(self, missing: i64, output: Output) -> cython.void:
        """Shows what there is of the PDU that the snapshot cut, then skips the bytes it left out."""
        if self.mode == slot.OPENING:
            self._open(output, True)
        elif self.mode == slot.FRAMED:
            if self.next < self.end and self._announced_size():
                self._emit(self.next, self._announced_size(), self.session.markers, output)
        elif not self._take_snapped(self.next, missing, output):
            self._take_snapped(self.segment_start, missing, output)
        hidden: i64 = self.end + missing - (self.next if self.mode == slot.FRAMED else self.segment_start)
        if hidden > 0 and self.session.is_mpa:
            output.hide(hidden)
            if self.first_found < 0:
                self.hidden_head += hidden
        self._jump(self.end + missing)

    @cython.cfunc
    def _take_snapped(self, position: i64, missing: i64, output: Output) -> Flag:
        """Takes a snapped FPDU. It has no CRC, so its header must be sound or its length fit the segment."""
        origin: i64 = max(self.session.marker_origin(), slot.NO_MARKERS)
        header: i64 = position + (n.MARKER_SIZE if _is_marker(position, origin) else 0)
        if position < 0 or self._index(position) < 0 or header + 16 > self.end:
            return False
        data: Bytes = bytes_of(self.buffer)
        at: i64 = self._index(header)
        if not _plausible(data, at):
            return False
        size: i64 = _sent_size(_fpdu_size(be16(data, at)), position, origin)
        familiar: Flag = (
            position == self.next or _sound_untagged(data, at) or be32(data, at + 4) == self.session.last_stag
        )
        if position + size == self.end + missing or (
            self.session.is_mpa and familiar and position + size > self.end
        ):
            return self._emit(position, size, origin, output)
        return False

    # Hunting

    @cython.cfunc
    def _hunt(self, output: Output) -> Flag:
        candidates: list[int] = self.candidates
        self.candidates = []
        for candidate in candidates:
            if self._try(candidate, output):
                return True
        tried: i64 = 0
        while self.searched + 4 <= self.end:
            data: Bytes = bytes_of(self.buffer)
            at: i64 = self._index(self.searched)
            last: i64 = len(self.buffer) - 4
            while at <= last and not _plausible(data, at):
                at += 1
            self.searched = self.end - 3 if at > last else self.end - len(self.buffer) + at + 1
            tried += 1
            if at <= last and tried <= _MOST_CANDIDATES and self._try(self.searched - 1, output):
                return True
        return False

    @cython.cfunc
    def _try(self, header: i64, output: Output) -> Flag:
        """Takes the FPDU whose length field is at `header`, or keeps it as a candidate while in doubt."""
        session: Session = self.session
        undecided: Flag = False
        for origin in self._origins(header):
            position: i64 = header - (n.MARKER_SIZE if _is_marker(header - n.MARKER_SIZE, origin) else 0)
            size: i64 = _sent_size(
                _fpdu_size(be16(bytes_of(self.buffer), self._index(header))), position, origin
            )
            verdict: i64 = self._judge(position, header, size, origin)
            if verdict == slot.YES:
                session.unmarked_bytes = size + (session.unmarked_bytes if position == self.next else 0)
                if origin >= 0 or session.unmarked_bytes >= n.MARKER_INTERVAL:
                    session.markers = origin
                return self._emit(position, size, origin, output)
            undecided = undecided or verdict == slot.WAIT
        if undecided and len(self.candidates) < _MOST_CANDIDATES:
            self.candidates.append(header)
        return False

    @cython.cfunc
    def _origins(self, header: i64) -> list[int]:
        """Returns where markers may lie for an FPDU at `header`: nowhere, before it, or pointing to it."""
        if self.session.marker_origin() != slot.UNKNOWN:
            return [self.session.markers]
        data: Bytes = bytes_of(self.buffer)
        at: i64 = self._index(header)
        if header == self.next + n.MARKER_SIZE and self.next >= 0 and at >= 4 and be32(data, at - 4) == 0:
            return [self.next]
        origins = [slot.NO_MARKERS]
        distance: i64
        for distance in range(4, min(n.MARKER_INTERVAL, len(self.buffer) - at - 3), 4):
            if be32(data, at + distance) == distance:
                origins.append(header + distance)
        if at >= 4 and be32(data, at - 4) == 0 and self.session.uses_crc() != 0:
            origins.append(header - 4)
        return origins

    @cython.cfunc
    def _judge(self, position: i64, header: i64, size: i64, origin: i64) -> i64:
        end: i64 = position + size
        if self._index(position) < 0:
            return slot.NO
        if end > self.end:
            return slot.WAIT
        uses_crc: i64 = self.session.uses_crc()
        data: Bytes = bytes_of(self.buffer)
        if uses_crc != 0 and _crc_matches(data, self._index(position), size):
            return slot.YES
        if uses_crc == 1 or (uses_crc != 0 and be32(data, self._index(end - 4))):
            return slot.NO
        guessed: Flag = origin >= 0 and self.session.markers == slot.UNKNOWN
        if guessed and origin == position != self.next:  # only a CRC tells a marker from a zero CRC field
            return slot.NO
        at: i64 = self._index(header)
        anchored: Flag = position == self.next or position == self.segment_start
        sound: Flag = _sound_untagged(data, at)
        if end == self.end and (anchored or sound or guessed):
            return slot.YES
        if end + 20 > self.end:
            return slot.WAIT
        following: i64 = self._index(end)
        if self.session.markers != slot.NO_MARKERS and be32(data, following) == 0:
            following += n.MARKER_SIZE
        if not _plausible(data, following):
            return slot.NO
        same_stag: Flag = be32(data, at + 4) == be32(data, following + 4) != 0
        if (
            sound
            or same_stag
            or guessed
            or _sound_untagged(data, following)
            or (anchored and self.session.is_mpa)
        ):
            return slot.YES
        return slot.NO
