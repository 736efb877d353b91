"""Lists the messages of the flow that the terminal UI shows."""

from collections.abc import Iterator

import numpy as np

from ibscope.analysis.messages import signs as sign
from ibscope.analysis.messages.dialogue import Dialogue, Message, Packet, datagram
from ibscope.analysis.messages.rdmap import RdmapDialogue, segments
from ibscope.analysis.session.jobs import Work
from ibscope.analysis.session.trace import Trace
from ibscope.decode.index import CaptureIndex

_STRIDE = 4096  # packets between reports of progress


def _packets(trace: Trace, positions: "np.ndarray") -> Iterator[Packet]:
    names = ("time", "opcode", "payload", "detail", "syndrome", "signs", "psn")
    columns = trace.psns, trace.frames, *(trace.entries[name] for name in names)
    for start in range(0, len(positions), _STRIDE):
        yield from map(Packet, *(column[positions[start : start + _STRIDE]].tolist() for column in columns))


def transport_messages(trace: Trace) -> Work[list[Message]]:
    """Return the messages of an InfiniBand or RoCE flow, in the order of their first frames."""
    found = []
    is_own = trace.outcome.flows_of(trace.entries) == trace.flow
    for of_b in (False, True):
        datagrams = np.flatnonzero(trace.is_datagram & is_own & (trace.from_b == of_b))
        for packet in _packets(trace, datagrams):
            if not packet.signs & sign.COPY:
                found.append(datagram(of_b, packet))
        dialogue = Dialogue(of_b)
        for count, packet in enumerate(_packets(trace, trace.dialogue(of_b))):
            if dialogue.starts_anew(packet):
                found += dialogue.messages()
                dialogue = Dialogue(of_b)
            dialogue.add(packet)
            if not count % _STRIDE:
                yield count / len(trace)
        found += dialogue.messages()
    return sorted(found, key=lambda message: message.frame)


def iwarp_messages(trace: Trace, index: CaptureIndex) -> Work[list[Message]]:
    dialogue, done = RdmapDialogue(), 0
    for batch in index.frames(trace.frames):
        for segment in segments(batch):
            row = segment.row
            dialogue.add(
                segment, bool(trace.from_b[done + row]), int(batch.numbers[row]), int(batch.times[row])
            )
        done += len(batch)
        yield done / len(trace)
    return dialogue.found
