"""The transport rules that a new packet and the one before it can break."""

from ibscope.analysis.tracking import constants as state
from ibscope.analysis.tracking.events import emit
from ibscope.analysis.tracking.records import Event, Step, Track
from ibscope.decode import constants as slot
from ibscope.native import Flag, Ints, WritableBytes, i64
from ibscope.wire import numbers as n


def check_packet(events: WritableBytes, opcodes: Ints, step: Step, track: Track, previous: i64) -> Flag:
    """Reports at most one broken rule, and says whether it did. Also learns the path MTU.

    `previous` is the opcode on the PSN before, or -1 if that was not seen.
    """
    entry: i64 = step.opcode * slot.OPCODE_WIDTH
    verb: i64 = opcodes[entry + slot.OPCODE_VERB]
    begins: Flag = opcodes[entry + slot.OPCODE_BEGINS] != 0
    if step.flags & state.BAD_VERSION:
        return violation(events, step, state.WRONG_VERSION, 0, 0)
    if previous >= 0:
        was_open: Flag = not opcodes[previous * slot.OPCODE_WIDTH + slot.OPCODE_ENDS]
        if not was_open and not begins:
            return violation(events, step, state.UNOPENED, step.opcode, previous)
        if was_open and (begins or opcodes[previous * slot.OPCODE_WIDTH + slot.OPCODE_VERB] != verb):
            return violation(events, step, state.UNFINISHED, step.opcode, previous)
    if verb not in (n.VERB_SEND, n.VERB_WRITE, n.VERB_READ_RESPONSE):
        if step.payload:
            return violation(events, step, state.STRAY_PAYLOAD, step.payload, step.opcode)
        return (
            verb == n.VERB_ATOMIC
            and step.address & 7 != 0
            and violation(events, step, state.MISALIGNED, 0, 0)
        )
    if opcodes[entry + slot.OPCODE_ENDS]:
        if step.payload > (track.mtu or n.LARGEST_MTU << track.mtu_shift):
            return violation(
                events, step, state.OVER_MTU, step.payload, track.mtu or n.LARGEST_MTU << track.mtu_shift
            )
        return not begins and not step.payload and violation(events, step, state.EMPTY_LAST, 0, 0)
    if track.mtu:
        return step.payload != track.mtu and violation(
            events, step, state.MTU_CHANGED, step.payload, track.mtu
        )
    if (
        step.payload & (step.payload - 1)
        or not n.SMALLEST_MTU <= step.payload <= n.LARGEST_MTU << track.mtu_shift
    ):
        return violation(events, step, state.NOT_AN_MTU, step.payload, 0)
    track.mtu = step.payload
    return False


def violation(events: WritableBytes, step: Step, rule: i64, found: i64, expected: i64) -> Flag:
    event: Event = emit(events, state.VIOLATION, step.direction, step.psn, step.frame)
    event.detail, event.length, event.extra, event.address = rule, found, expected, step.address
    return True
