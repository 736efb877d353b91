"""A flow's messages and their payload, whatever carries it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ibscope.analysis.messages.dialogue import Message, Part
from ibscope.analysis.messages.rdmap import segments
from ibscope.analysis.session.commands import commands_of
from ibscope.analysis.session.jobs import Work
from ibscope.analysis.session.mads import paired
from ibscope.analysis.session.messages import iwarp_messages, transport_messages
from ibscope.analysis.session.trace import Trace
from ibscope.capture import constants as record
from ibscope.capture.destination import Destination
from ibscope.capture.output import open_output
from ibscope.decode import constants as slot
from ibscope.decode.index import CaptureIndex

_ZEROS = bytes(1 << 20)


class Saved(NamedTuple):
    size: int
    missing: int  # bytes that the capture lacks, and that stand as zeros


def messages_of(trace: Trace, index: CaptureIndex) -> Work[list[Message]]:
    messages = yield from iwarp_messages(trace, index) if trace.is_tcp else transport_messages(trace)
    if len(frames := trace.frames[trace.is_mad & (trace.outcome.flows_of(trace.entries) == trace.flow)]):
        mads, answers = set(frames.tolist()), (yield from paired(trace.outcome, index, frames)).answers
        for message in (each for each in messages if each.frame in mads):
            message.name, message.answer = "MAD", answers.get(message.frame)
            if message.answer:
                message.latency_ns = max(
                    int(trace.outcome.entry(message.answer)["time"][0]) - message.time, 0
                )
    return messages


def counterpart(trace: Trace, index: CaptureIndex, frame: int) -> Work[int | None]:
    """Return the frame that answers this one or that it answers, at the highest layer that has one."""
    if trace.is_mad[trace.frames == frame].any():
        pairs = yield from paired(trace.outcome, index, [frame])
        return pairs.questions.get(frame) or pairs.answers.get(frame)
    for command in (yield from commands_of(trace, index)):
        if command.completion_frame and frame in (command.frame, command.completion_frame):
            return command.frame if frame == command.completion_frame else command.completion_frame
    for message in (yield from iwarp_messages(trace, index)) if trace.is_tcp else ():
        if message.answer and frame == message.frame:
            return message.answer
        if message.answer and frame in (message.answer, *(part.frame for part in message.parts)):
            return message.frame
    return trace.counterpart(frame)


def _captured(index: CaptureIndex, part: Part) -> bytes:
    if not part.frame:
        return b""
    batch, row = index.frame(part.frame)
    if not batch.facts[row, slot.BTH]:
        places = batch.cached(segments, lambda batch: {each[:2]: each.data for each in segments(batch)})
        return bytes(batch.data[places[row, part.segment]][: part.size])
    start = int(batch.facts[row, slot.PAYLOAD])
    end = int(batch.records.table[row, record.START] + batch.records.table[row, record.CAPTURED])
    return bytes(batch.data[start : min(start + part.size, end)]) if start else b""


def _pieces(index: CaptureIndex, message: Message) -> Iterator[tuple[bytes, bool]]:
    """Yield a message's payload in pieces, each with whether it was captured or stands as zeros."""
    for part in message.parts:
        data = _captured(index, part)
        yield data, True
        for start in range(len(data), part.size, len(_ZEROS)):
            yield _ZEROS[: part.size - start], False


def payload(index: CaptureIndex, message: Message, most: int) -> Work[tuple[bytes, list[range]]]:
    """Return the first `most` bytes of a message, and the ranges of them that the capture lacks."""
    data, holes = bytearray(), []
    for piece, is_captured in _pieces(index, message):
        holes += [] if is_captured else [range(len(data), len(data) + len(piece))]
        data += piece
        if len(data) >= most:
            break
        yield len(data) / most
    return bytes(data[:most]), holes


def save_payload(index: CaptureIndex, messages: Sequence[Message], path: Destination) -> Work[Saved]:
    size = missing = 0
    total = sum(message.size for message in messages)
    with open_output(path) as output:
        for message in messages:
            for piece, is_captured in _pieces(index, message):
                output.write(piece)
                size, missing = size + len(piece), missing + len(piece) * (not is_captured)
                yield size / max(total, size, 1)
    return Saved(size, missing)
