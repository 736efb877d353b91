"""Each requester's queue of unanswered messages.

All queues share one table. Its row 0 keeps the free list in `next` and the rows used in `first`.
"""

from ibscope.analysis.tracking.records import Message, Step, Track, message_at
from ibscope.native import Flag, WritableBytes, i64


def begin(messages: WritableBytes, track: Track, step: Step, value: i64, most: i64) -> Message:
    """Queues the message that this packet opens. With `most` waiting, the oldest is forgotten."""
    if track.messages >= most:
        finish_first(messages, track)
    pool: Message = message_at(messages, 0)
    index: i64 = pool.next
    if index:
        pool.next = message_at(messages, index).next
    else:
        pool.first += 1
        index = pool.first
    if track.messages:
        message_at(messages, track.last_message).next = index
    else:
        track.first_message = index
    track.last_message = index
    track.messages += 1
    message: Message = message_at(messages, index)
    message.first, message.time, message.frame, message.opcode = value, step.time, step.frame, step.opcode
    message.address, message.key, message.length = step.address, step.key, step.dma_length
    message.last = message.largest = message.next = 0
    message.whole = True
    return message


def finish_first(messages: WritableBytes, track: Track) -> Flag:
    index: i64 = track.first_message
    track.first_message = message_at(messages, index).next
    message_at(messages, index).next = message_at(messages, 0).next
    message_at(messages, 0).next = index
    track.messages -= 1
    return True
