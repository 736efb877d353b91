"""Puts edits to reassembled messages back into the packets that carried them.

The decoder joins a SEND whose headers run past its first packet, and an SMB2 message that comes in fragments,
and shows the copy at the last packet. Drafts are held back for a while, so that the first can still change.
"""

from collections import defaultdict, deque
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ibscope.decode import constants as slot
from ibscope.decode import kinds, packing
from ibscope.decode.headers import addresses
from ibscope.decode.layouts import KINDS, OPCODE_TABLE
from ibscope.traffic.rewrite import frames
from ibscope.traffic.rewrite.draft import Draft, Header
from ibscope.wire import numbers as n

_HELD_BYTES = 4 << 20
_FRAGMENT = KINDS["SMBD_DATA"]
_SMB2 = [KINDS[f"SMB2_{name}"] for name in ("REQUEST", "RESPONSE", "ENCRYPTED", "COMPRESSED")]
_PSNS = 1 << n.PSN_BITS


class _Part(NamedTuple):
    """The part of a SEND's payload that one packet carries."""

    data: Header
    channel: bytes
    position: int  # This is -1 for a message's first part.
    following: int


class _Held:
    def __init__(self, draft: Draft) -> None:
        self.draft = draft

    @cached_property
    def parts(self) -> dict[int, list[_Part]]:
        """List the parts by row. An iWARP segment can hold several."""
        draft, facts, found = self.draft, self.draft.batch.facts, defaultdict(list)
        for bth in draft.headers(kinds.BTH, slot.LIMIT):
            verb, begins = OPCODE_TABLE[bth.number(0), [slot.OPCODE_VERB, slot.OPCODE_BEGINS]].tolist()
            start, size = facts[bth.row, [slot.PAYLOAD, slot.PAYLOAD_LENGTH]].tolist()
            if verb == n.VERB_SEND and start:
                channel, psn = addresses(draft.batch, bth.row)[1] + bth.read(5, 3), bth.number(9, 3)
                data = bth.part(start - bth.start, size)
                found[bth.row].append(_Part(data, channel, -1 if begins else psn, (psn + 1) % _PSNS))
        for ddp in draft.headers(kinds.DDP_UNTAGGED, slot.LIMIT):
            tcp, offset = int(facts[ddp.row, slot.TCP]), ddp.number(14, 4)
            channel = b"".join(addresses(draft.batch, ddp.row)) + draft.old[tcp : tcp + 4]
            size = int.from_bytes(draft.old[ddp.start - 2 : ddp.start]) - n.DDP_UNTAGGED_SIZE
            position = (ddp.number(10, 4) << 33) + offset
            data = ddp.part(n.DDP_UNTAGGED_SIZE, size)
            found[ddp.row].append(_Part(data, channel, position if offset else -1, position + size))
        return found

    @cached_property
    def before(self) -> dict[tuple[bytes, int], _Part]:
        """Map each position to the latest part that leads up to it."""
        return {(part.channel, part.following): part for row in self.parts.values() for part in row}


class Copies:
    def __init__(self) -> None:
        self._held: deque[_Held] = deque()
        self._held_bytes = 0
        self._fragments: dict[bytes, list[Header]] = {}  # by channel: the data of an unfinished SMB2 message

    def add(self, draft: Draft) -> Iterator[Draft]:
        """Yields the drafts that have waited long enough, in order."""
        self._held.append(held := _Held(draft))
        self._held_bytes += len(draft.old)
        if draft.decoded.has_upper_layers:
            self._put_back(held)
        while self._held_bytes - len(draft.old) - len(self._held[0].draft.old) > _HELD_BYTES:
            oldest = self._held.popleft().draft
            self._held_bytes -= len(oldest.old)
            self._fragments = {
                channel: pieces
                for channel, pieces in self._fragments.items()
                if pieces[0].draft is not oldest
            }
            yield oldest

    def finish(self) -> Iterator[Draft]:
        while self._held:
            yield self._held.popleft().draft

    def _put_back(self, held: _Held) -> None:
        draft = held.draft
        spans = draft.decoded.spans
        spans = spans[spans[:, slot.KIND] >= kinds.COUNT]
        opens = np.flatnonzero(spans[:, slot.NOTE] == 0)
        firsts = spans[opens]
        is_copy = firsts[:, slot.START] >= frames.ends(draft.batch.records)[firsts[:, slot.ROW]]
        for index in opens[is_copy | (firsts[:, slot.KIND] == _FRAGMENT)].tolist():
            kind, row, start, _, limit = spans[index, : slot.LIMIT + 1].tolist()
            message = Header(draft, row, start, limit)
            for part in held.parts.get(row, ()):
                if pieces := self._pieces(message, part):
                    _scatter(message, pieces)
                    if kind == _FRAGMENT:
                        self._fragment(message, part.channel, pieces, spans[index + 1 : index + 2])
                    break

    def _pieces(self, message: Header, last: _Part) -> list[Header]:
        """Return where the message's bytes were sent, if it ends in the part `last`."""
        if last.position < 0:
            return [last.data] if last.data.start == message.start else []
        parts, size = [last], len(last.data)
        while parts[-1].position >= 0 and size < len(message):
            key = last.channel, parts[-1].position
            earlier = next((each.before[key] for each in reversed(self._held) if key in each.before), None)
            if earlier is None or not len(earlier.data):
                return []
            parts.append(earlier)
            size += len(earlier.data)
        pieces = [part.data for part in reversed(parts)]
        return pieces if _joined(pieces) == _joined([message]) else []

    def _fragment(
        self, message: Header, channel: bytes, pieces: list[Header], following: NDArray[np.int32]
    ) -> None:
        fields = packing.unpack(_FRAGMENT, message.read(0, packing.size(_FRAGMENT)))
        data = _within(pieces, fields["data_offset"], fields["data_length"])
        if fields["remaining_length"] and data:
            self._fragments.setdefault(channel, []).extend(data)
        elif data:
            data = self._fragments.pop(channel, []) + data
            for kind, row, start, _, limit in following[:, : slot.LIMIT + 1].tolist():
                if kind in _SMB2 and not message.start <= start < message.stop:
                    whole = Header(message.draft, row, start, limit)
                    opening = whole.read(0, min(len(whole), 64))
                    for index, piece in enumerate(data):  # it may have been begun more than once
                        if piece.read(0, len(opening)) == opening:
                            _scatter(whole, data[index:])


def _joined(pieces: list[Header]) -> bytes:
    return b"".join(each.read(0, len(each)) for each in pieces)


def _within(pieces: list[Header], at: int, size: int) -> list[Header]:
    found = []
    for piece in pieces:
        found.append(piece.part(max(at, 0), size + min(at, 0)))
        at -= len(piece)
    return [each for each in found if len(each)]


def _scatter(whole: Header, pieces: list[Header]) -> None:
    """Copy the whole's new bytes into its pieces, for as long as their old bytes agree."""
    at = 0
    for piece in pieces:
        size = min(len(piece), len(whole) - at)
        if size <= 0 or piece.read(0, size) != whole.read(at, size):
            break
        piece.write(0, bytes(whole.draft.new[whole.start + at : whole.start + at + size]))
        at += size
