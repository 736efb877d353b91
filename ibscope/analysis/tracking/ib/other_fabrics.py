"""What tracking does differently for Omni-Path and MRC. RoCE and InfiniBand never come here."""

from ibscope.analysis.tracking import constants as state
from ibscope.analysis.tracking.events import emit
from ibscope.analysis.tracking.ib.episodes import close
from ibscope.analysis.tracking.ib.psns import unwrapped
from ibscope.analysis.tracking.ib.windows import is_new
from ibscope.analysis.tracking.records import (
    Context,
    Direction,
    Event,
    Step,
    Track,
    Window,
    window_at,
)
from ibscope.decode import constants as slot
from ibscope.native import Bytes, Flag, Ints, be24, be32, i64, le16, le32, serial_distance
from ibscope.wire import numbers as n
from ibscope.wire.psn import PSN_COUNT


def amend(key: Direction, step: Step, data: Bytes, facts: Ints, fact: i64, verb: i64) -> i64:
    """Of a packet that was read as InfiniBand's or RoCE's. Gives its verb."""
    if key.carrier == n.OMNI_PATH:
        _amend_omni_path(key, step, data, facts, fact)
    elif step.opcode >= n.VENDOR_OPCODES and facts[fact + slot.MRC]:
        _amend_mrc(key, step, data, facts, fact)
        if step.opcode <= n.MRC_WRITE_ONLY_IMMEDIATE:
            return n.VERB_WRITE
        if step.opcode in (n.MRC_ACK, n.MRC_SACK, n.MRC_NACK):
            return n.VERB_ACKNOWLEDGE
    return verb


def naming_opcode(step: Step) -> i64:
    """One that names the transport of a packet with no verb, or -1."""
    if step.flags & state.MRC:
        return step.opcode
    if not step.flags & state.LOOSE or step.opcode > n.OPA_LAST_TID_RDMA:
        return -1
    return n.ANY_PSM if step.opcode < n.OPA_TID_RDMA else n.TRANSPORT_RC


def _amend_omni_path(key: Direction, step: Step, data: Bytes, facts: Ints, fact: i64) -> Flag:
    bth: i64 = facts[fact + slot.BTH]
    route: i64 = facts[fact + slot.ROUTE]
    step.flags |= state.OMNI_PATH | (state.LOOSE if step.opcode >= n.VENDOR_OPCODES else 0)
    step.psn_top = data[bth + 8] & 0x7F
    if (bth - route) % n.GRH_SIZE == n.OPA_16B_SIZE:
        key.source_low = le32(data, route) & 0xFFFFF | (data[route + 9] & 15) << 20
        key.destination_low = le32(data, route + 4) & 0xFFFFF | data[route + 9] >> 4 << 20
        step.p_key = le16(data, route + 10)
        step.flags &= ~(state.FECN | state.BECN)
        step.flags |= state.FECN if data[route + 7] & 0x10 else 0
        step.flags |= state.BECN if data[route + 3] & 0x80 else 0
    if n.OPA_TID_RDMA <= step.opcode <= n.OPA_LAST_TID_RDMA and facts[fact + slot.PAYLOAD]:
        key.qp = be24(data, facts[fact + slot.PAYLOAD] - 3)  # the BTH names the adapter's receive context
    high: i64 = step.address >> 32
    low: i64 = step.address & _ones()
    if high == low == _ones():
        step.address = 0  # hfi1 negotiates features by a CmpSwap at the last address, which is no fault
    return True


def _amend_mrc(key: Direction, step: Step, data: Bytes, facts: Ints, fact: i64) -> Flag:
    bth: i64 = facts[fact + slot.BTH]
    step.flags |= state.LOOSE | state.MRC
    step.flags |= state.TRIMMED if facts[fact + slot.MRC] == slot.TRIMMED_MRC else 0
    step.flags |= state.SENT_AGAIN if data[bth + 8] & n.MRC_SENT_AGAIN else 0
    if key.qp == n.MRC_ENDPOINT_QP:  # both ends have that one
        key.source_qp = key.qp
    if step.opcode == n.MRC_ACK and facts[fact + slot.PAYLOAD]:
        step.key = be32(data, bth + n.BTH_SIZE)
    return True


def note_whole_psn(c: Context, step: Step, track: Track) -> Flag:
    """Tracking goes by a PSN's low 24 bits, which wrap in step with Omni-Path's 31."""
    verb: i64 = c.opcodes[step.opcode * slot.OPCODE_WIDTH + slot.OPCODE_VERB]
    track.mtu_shift = 1
    if verb != n.VERB_UNKNOWN and verb != n.VERB_CNP:
        top: i64 = step.psn_top | 0x80  # so that it is not 0
        role: i64 = 1 if verb >= n.VERB_READ_RESPONSE else 0
        window_at(c.windows, 2 * step.direction + role).whole_psn = top << n.PSN_BITS | step.psn
    return True


def widen_psn(c: Context, event: Event) -> Flag:
    """Gives it the top bits of the nearer of its direction's latest request and response."""
    nearest: i64 = PSN_COUNT
    role: i64
    for role in range(2):
        whole: i64 = window_at(c.windows, 2 * event.direction + role).whole_psn
        distance: i64 = serial_distance(event.psn, whole, n.PSN_BITS)
        if whole and max(distance, -distance) < nearest:
            nearest, event.psn = max(distance, -distance), whole + distance & _ones() >> 1
    return True


def count_loosely(c: Context, step: Step, track: Track) -> Flag:
    """Counts a packet whose order proves nothing, and reports only a bad ICRC or a refusal.

    MRC sprays its packets and sends single ones again. PSM has rules of its own, and TID RDMA takes
    PSNs out of its RC connection.
    """
    if not track.is_loose:
        track.is_loose = True
        close(c, step.direction, False)
    track.seen += 1
    track.sent_bytes += step.length
    track.last_time = c.last_time = step.time
    track.last_frame = step.frame
    track.ect += step.marking & 3 != 0
    track.marked += step.marking & 3 == n.ECN_CE or step.flags & state.FECN != 0
    track.notifications += step.flags & state.BECN != 0
    if step.flags & state.COUNTED:
        if not track.packets:
            track.first_time = step.time
        track.end_time = step.time
        track.packets += 1
        track.bytes += step.length
    if step.flags & state.CORRUPT:
        track.corrupt += 1
        emit(c.events, state.BAD_ICRC, step.direction, step.psn, step.frame)
    elif step.flags & state.MRC and step.opcode > n.MRC_ACK:
        track.naks += step.opcode == n.MRC_NACK and step.flags & state.COUNTED != 0
    elif not step.flags & state.TRIMMED:
        _count_verb(c, step, track, step.opcode & 31 if step.flags & state.MRC else step.opcode)
    return True


def _count_verb(c: Context, step: Step, track: Track, opcode: i64) -> Flag:
    entry: i64 = opcode * slot.OPCODE_WIDTH
    verb: i64 = c.opcodes[entry + slot.OPCODE_VERB]
    is_counted: Flag = step.flags & state.COUNTED != 0
    if verb == n.VERB_ACKNOWLEDGE:
        syndrome: i64 = step.key >> 24 & 0x7F
        track.naks += is_counted and syndrome >= n.SYNDROME_RNR
        if syndrome > n.SYNDROME_SEQUENCE:
            emit(c.events, state.REFUSED, step.direction, step.psn, step.frame).detail = syndrome
    elif verb != n.VERB_UNKNOWN and verb != n.VERB_CNP:
        window: Window = window_at(c.windows, 2 * step.direction + (1 if verb == n.VERB_READ_RESPONSE else 0))
        fresh: Flag = is_new(c.holes, window, unwrapped(window, step.psn), step.frame)
        if not fresh or step.flags & state.SENT_AGAIN:
            step.flags |= state.IS_REPEAT
            track.repeats += is_counted
        if fresh and is_counted:
            track.payload += step.payload
            if c.opcodes[entry + slot.OPCODE_ENDS]:
                track.sends += verb == n.VERB_SEND
                track.writes += verb == n.VERB_WRITE
                track.reads += verb == n.VERB_READ
                track.atomics += verb == n.VERB_ATOMIC
    return True


def _ones() -> i64:
    one: i64 = 1  # a literal this large would be a Python object
    return (one << 32) - 1
