"""An iWARP flow's messages. A frame can hold several, so they are read from the packets."""

from collections import deque
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from ibscope import limits
from ibscope.analysis.messages.dialogue import Message, Part
from ibscope.decode import constants as slot
from ibscope.decode import gather, kinds
from ibscope.decode.batch import Batch
from ibscope.decode.headers import read_headers
from ibscope.wire import iwarp
from ibscope.wire import numbers as n

_ANSWERED_BY = {n.RDMAP_READ_REQUEST: n.RDMAP_READ_RESPONSE, n.RDMAP_ATOMIC_REQUEST: n.RDMAP_ATOMIC_RESPONSE}
_PAYLOAD_VERBS = (n.VERB_SEND, n.VERB_WRITE, n.VERB_READ_RESPONSE)


class Segment(NamedTuple):
    row: int
    ordinal: int  # in its frame
    opcode: int
    is_last: bool
    msn: int | None
    size: int  # of its payload; for a Read Request, what it asks for
    data: slice  # as much as was captured


def segments(batch: Batch) -> Iterator[Segment]:
    headers: dict[int, tuple[int, int, int | None, int]] = {}
    for kind, size, names in (
        (kinds.DDP_TAGGED, n.DDP_TAGGED_SIZE, "opcode last"),
        (kinds.DDP_UNTAGGED, n.DDP_UNTAGGED_SIZE, "opcode last msn"),
    ):
        found, (opcodes, lasts, *msns) = read_headers(batch, kind, names)
        lengths = gather.numbers(batch.data, batch.spans[found, slot.START] - 2, 0, 16).tolist()
        for at, span in enumerate(found.tolist()):
            headers[span] = opcodes[at], lasts[at], msns[0][at] if msns else None, max(lengths[at] - size, 0)
    found, (sizes,) = read_headers(batch, kinds.READ_REQUEST, "size")
    asked = dict(zip(found.tolist(), sizes, strict=True))
    counts = np.zeros(len(batch), int).tolist()
    for span, (opcode, is_last, msn, size) in sorted(headers.items()):
        row = int(batch.spans[span, slot.ROW])
        following = batch.spans[span + 1].tolist() if span + 1 < len(batch.spans) else [kinds.NONE, row, 0, 0]
        has_data = following[: slot.START] == [kinds.DATA, row]
        data = slice(following[slot.START], following[slot.STOP]) if has_data else slice(0, 0)
        yield Segment(row, counts[row], opcode, bool(is_last), msn, asked.get(span + 1, size), data)
        counts[row] += 1


class RdmapDialogue:
    """Both ends' messages on one connection, in the order of their first frames."""

    def __init__(self) -> None:
        self.found: list[Message] = []
        self._unfinished: dict[tuple[bool, int], Message] = {}
        self._awaited: dict[tuple[bool, int], deque[Message]] = {}  # by who answers, and with what

    def add(self, segment: Segment, from_b: bool, frame: int, time: int) -> None:
        key, kind = (from_b, segment.opcode), iwarp.MESSAGES.get(segment.opcode)
        message = self._unfinished.pop(key, None)
        if message is None and self._awaited.get(key):
            message = self._awaited[key].popleft()
        elif message is None:
            message = Message(from_b, kind.name if kind else "Unknown", frame, time, sequence=segment.msn)
            self.found.append(message)
        is_answer = message.from_b != from_b
        if segment.opcode in _ANSWERED_BY:
            message.is_fetch = segment.opcode == n.RDMAP_READ_REQUEST
            message.size = segment.size if message.is_fetch else 8
            answer = not from_b, _ANSWERED_BY[segment.opcode]
            self._awaited.setdefault(answer, deque(maxlen=limits.PENDING_MESSAGES)).append(message)
        elif kind and kind.verb in _PAYLOAD_VERBS:
            message.parts += [Part(frame, segment.size, segment.ordinal)] * (segment.size > 0)
            message.size += 0 if is_answer else segment.size
        message.is_whole = segment.is_last
        if not segment.is_last:
            self._unfinished[key] = message
        elif is_answer:
            message.answer, message.latency_ns = frame, max(time - message.time, 0)

    def take(self) -> list[Message]:
        """Return and forget the complete messages. The unfinished ones forget where their payload lies."""
        waiting = {id(each) for each in chain(self._unfinished.values(), *self._awaited.values())}
        taken = [each for each in self.found if id(each) not in waiting]
        self.found = [each for each in self.found if id(each) in waiting]
        for message in self._unfinished.values():
            message.parts.clear()
        return taken
