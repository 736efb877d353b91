"""Puts rewritten iWARP PDUs back into the TCP segments that carry them.

The decoder shows a PDU once, in the frame that completes it, and as a copy if it is split or has markers.
Here each becomes patches at positions in its stream. Batches are held back for a while, and then every
segment, a repeated one too, takes the patches that fall in it.
"""

from bisect import bisect_left, insort
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ibscope.decode import constants as slot
from ibscope.decode import kinds
from ibscope.native import serial_distance
from ibscope.traffic.rewrite.draft import Draft
from ibscope.wire import iwarp
from ibscope.wire import numbers as n

HELD_BYTES = 24 << 20
_HELD_PATCHES = 1 << 17
_LONGEST_PATCH = 96  # an FPDU's headers, with a marker among them
_CRC_SIZE = 4


class _Segment(NamedTuple):
    position: int
    serial: int  # The serial number of its batch.
    start: int
    data: memoryview


@dataclass(eq=False, slots=True)
class _Direction:
    latest: int
    segments: list[_Segment] = field(default_factory=list)  # those held, by position
    longest: int = 0
    patches: list[tuple[int, int, bytes]] = field(default_factory=list)  # position, batch, bytes
    open_ends: set[int] = field(default_factory=set)  # where a PDU ended and no other was seen to start
    next: int = 0
    marker: int = 0  # The stream position of a known marker.

    def read(self, position: int, size: int) -> bytearray:
        """Return a range of the stream's original bytes, with zeros for those that are not held."""
        window = bytearray(size)
        first = bisect_left(self.segments, (position - self.longest,))
        for segment in self.segments[first : bisect_left(self.segments, (position + size,))]:
            _overlay(window, 0, size, position, segment.position, segment.data)
        return window


def _overlay(
    target: bytearray, start: int, size: int, position: int, at: int, data: bytes | memoryview
) -> None:
    """Copy `data`, which lies at `at` in the stream, into the part of `target` that overlaps it.

    `target[start:][:size]` holds the stream from `position` on.
    """
    first, last = max(position, at), min(position + size, at + len(data))
    if first < last:
        target[start + first - position : start + last - position] = data[first - at : last - at]


class _Held(NamedTuple):
    draft: Draft
    serial: int
    segments: dict[int, tuple[_Direction, _Segment]]  # by row
    patch_count: int  # How many patches had been made before this batch.


class Streams:
    def __init__(self, fixes: bool) -> None:
        self._fixes = fixes
        self._directions: dict[tuple[int, bytes], _Direction] = {}
        self._held: deque[_Held] = deque()
        self._held_bytes = self._serial = self._patch_count = self._next_sweep = 0

    def add(self, draft: Draft) -> Iterator[Draft]:
        """Yields the drafts that have waited long enough, in order."""
        self._serial += 1
        held = _Held(draft, self._serial, self._segments(draft), self._patch_count)
        self._held.append(held)
        self._held_bytes += len(draft.old)
        if held.segments:
            self._startup_frames(held)
            self._fpdus(held)
        while self._held and (
            not self._held[0].segments
            or self._held_bytes > HELD_BYTES
            or self._patch_count - self._held[0].patch_count > _HELD_PATCHES
        ):
            yield self._release()

    def finish(self) -> Iterator[Draft]:
        while self._held:
            yield self._release()

    def _segments(self, draft: Draft) -> dict[int, tuple[_Direction, _Segment]]:
        facts, view, segments = draft.batch.facts, memoryview(draft.old), {}
        rows = np.flatnonzero(facts[:, slot.TCP_CAPTURED])
        wanted = [slot.TCP_STREAM, slot.SOURCE, slot.ADDRESS, slot.TCP, slot.TCP_SEQUENCE]
        columns = facts[rows][:, [*wanted, slot.TCP_DATA, slot.TCP_CAPTURED]].tolist()
        for row, (stream, source, size, tcp, sequence, start, captured) in zip(
            rows.tolist(), columns, strict=True
        ):
            key = stream, bytes(draft.old[source : source + size] + draft.old[tcp : tcp + 2])
            direction = self._directions.get(key) or self._directions.setdefault(key, _Direction(sequence))
            direction.latest += serial_distance(sequence, direction.latest, 32)
            direction.longest = max(direction.longest, captured)
            # The offset keeps apart two segments at one position, so their bytes are never compared.
            segment = _Segment(direction.latest, self._serial, start, view[start : start + captured])
            insort(direction.segments, segment)
            segments[row] = direction, segment
        return segments

    def _startup_frames(self, held: _Held) -> None:
        draft = held.draft
        for kind in (kinds.MPA_REQUEST, kinds.MPA_REPLY) if draft.hides else ():
            for header in draft.headers(kind):
                for direction, position, _ in _places(held, header.row, header.start, header.stop, b""):
                    self._patch_kept(direction, position, bytes(draft.new[header.start : header.stop]))

    def _fpdus(self, held: _Held) -> None:
        draft = held.draft
        statuses = dict(draft.spans(kinds.MPA_CRC)[:, [slot.STOP, slot.NOTE]].tolist())
        marker_ends = dict(draft.spans(kinds.MARKER)[:, [slot.START, slot.LIMIT]].tolist())
        for row, start, stop in draft.spans(kinds.FPDU)[:, [slot.ROW, slot.START, slot.LIMIT]].tolist():
            status = statuses.get(stop, slot.UNCHECKED)
            if not draft.hides and status != slot.BAD:
                continue
            markers = bytes(draft.old[stop : marker_ends.get(stop, stop)])  # they are copied behind it
            for direction, position, phase in _places(held, row, start, stop, markers):
                if draft.hides:
                    sent = bytes(draft.new[start:stop])
                    sent = iwarp.insert_markers(sent, -phase) if markers else sent
                    self._patch_kept(direction, position, sent)
                else:
                    sent = bytes(direction.read(position, stop - start + len(markers)))
                if status != slot.UNCHECKED:
                    crc = iwarp.mpa_crc(sent[:-_CRC_SIZE])
                    if status == slot.BAD and not self._fixes:
                        crc = bytes([crc[0] ^ 1]) + crc[1:]
                    self._patch(direction, position + len(sent) - _CRC_SIZE, crc)

    def _patch_kept(self, direction: _Direction, position: int, pdu: bytes) -> None:
        """Write back what an anonymized PDU keeps. The rest is zeros, which its segments have already."""
        rest = pdu.rstrip(b"\0")
        end = position + len(rest)
        while rest := rest.lstrip(b"\0"):
            self._patch(direction, end - len(rest), rest[:_LONGEST_PATCH])
            rest = rest[_LONGEST_PATCH:]

    def _patch(self, direction: _Direction, position: int, data: bytes | bytearray) -> None:
        insort(direction.patches, (position, self._serial, bytes(data)))
        self._patch_count += 1

    def _release(self) -> Draft:
        draft, serial, segments, _ = self._held.popleft()
        self._held_bytes -= len(draft.old)
        directions = {direction for direction, _ in segments.values()}
        for direction in directions if draft.hides else ():
            self._keep_unfinished(direction)
        for direction, (position, _, start, data) in segments.values():
            patches, size = direction.patches, len(data)
            first = bisect_left(patches, (position - _LONGEST_PATCH,))
            for at, _, patch in patches[first : bisect_left(patches, (position + size,), first)]:
                _overlay(draft.new, start, size, position, at, patch)
        for direction in directions:
            direction.segments = [segment for segment in direction.segments if segment.serial != serial]
        if self._patch_count + len(self._directions) > self._next_sweep:
            self._forget_before(serial)
        return draft

    def _keep_unfinished(self, direction: _Direction) -> None:
        """Keep the length and opcode of an FPDU that never completes, so a reader can skip the hole."""
        for position in sorted(direction.open_ends):
            opening = direction.read(position, 8)
            at = 0 if any(opening[:4]) else n.MARKER_SIZE
            if opening[at + 2] & 0x3F == 1 and opening[at + 3] >> 4 == 4:
                self._patch(direction, position + at, opening[at : at + 4])
            elif position == direction.next:  # its bytes may be still to come
                continue
            direction.open_ends.remove(position)

    def _forget_before(self, serial: int) -> None:
        for key, direction in list(self._directions.items()):
            direction.patches = [patch for patch in direction.patches if patch[1] >= serial]
            if not direction.patches and not direction.segments:
                del self._directions[key]
        self._next_sweep = self._patch_count + len(self._directions) + _HELD_PATCHES


def _places(
    held: _Held, row: int, start: int, stop: int, markers: bytes
) -> Iterator[tuple[_Direction, int, int]]:
    """Yield each direction and position where the PDU at `start` lies, with its first marker's offset."""
    if row not in held.segments:
        return
    direction, segment = held.segments[row]
    if segment.start <= start < segment.start + len(segment.data):
        found = [(segment.position + start - segment.start, 0)]
    else:
        found = _search(direction, segment, bytes(held.draft.old[start:stop]), markers)
    for position, phase in found:
        direction.next = position + stop - start + len(markers)
        direction.open_ends.discard(position)
        direction.open_ends.add(direction.next)
        if markers:
            direction.marker = position + phase
        yield direction, position, phase


def _search(direction: _Direction, segment: _Segment, plain: bytes, markers: bytes) -> list[tuple[int, int]]:
    """Find a copied PDU's place in the stream: after the last PDU, or else wherever its bytes are found."""
    size = len(plain) + len(markers)

    def is_at(sent: bytearray, phase: int) -> bool:
        return iwarp.split_markers(sent, -phase) == (plain, markers) if markers else sent == plain

    position, phase = direction.next, (direction.marker - direction.next) % n.MARKER_INTERVAL
    touches = segment.position - size < position < segment.position + len(segment.data)
    if touches and is_at(direction.read(position, size), phase):
        return [(position, phase)]
    # One that had to wait for the next to vouch for it, or for a hole to fill, lies outside the segment.
    reach = size + direction.longest
    first = segment.position - reach
    window, found = direction.read(first, 2 * reach + len(segment.data)), []
    at = window.find(plain[:4], n.MARKER_SIZE)
    while at >= 0:
        for phase in range(0, n.MARKER_INTERVAL, n.MARKER_SIZE) if markers else (0,):
            start = at - n.MARKER_SIZE if markers and not phase else at
            if window.startswith(markers[:4], start + phase) and is_at(window[start : start + size], phase):
                found.append((first + start, phase))
                break
        at = window.find(plain[:4], at + 1)
    return found
