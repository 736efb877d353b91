"""Tracks a responder's packets. An ACK, a NAK or a response changes the state of its peer, the requester."""

from ibscope.analysis.tracking import constants as state
from ibscope.analysis.tracking.events import emit
from ibscope.analysis.tracking.ib.messages import finish_first
from ibscope.analysis.tracking.ib.packet_rules import check_packet, violation
from ibscope.analysis.tracking.ib.psns import lacks_request, recent_packet, through_read, unwrapped
from ibscope.analysis.tracking.ib.runs import note_answer, note_nak
from ibscope.analysis.tracking.ib.windows import close_first, hole_with, is_new, skip_to
from ibscope.analysis.tracking.records import (
    Context,
    Event,
    Hole,
    Message,
    Recent,
    Step,
    Track,
    Window,
    episode_at,
    hole_at,
    message_at,
    track_at,
    window_at,
)
from ibscope.decode import constants as slot
from ibscope.native import Flag, i64
from ibscope.wire import numbers as n
from ibscope.wire.psn import PSN_IN_FLIGHT


def track_response(c: Context, step: Step, track: Track, entry: i64, verb: i64) -> Flag:
    """Apply an ACK, a NAK or a response. Return True if it carries READ data for the first time."""
    peer: i64 = c.peers[step.direction]
    requester: Track = track_at(c.tracks, peer)
    window: Window = window_at(c.windows, 2 * peer)
    if step.flags & state.UNTRUSTED:  # the requester drops it
        requester.untracked += verb == n.VERB_READ_RESPONSE
        # No single changed bit turns an ACK into a fatal NAK, so that much of a damaged packet is believed.
        is_fatal: Flag = n.SYNDROME_SEQUENCE < step.key >> 24 <= n.SYNDROME_SEQUENCE + 3
        if is_fatal and step.opcode & 31 == n.OPERATION_ACKNOWLEDGE and step.flags & state.HAS_HEADERS:
            is_sent: Flag = requester.acked < unwrapped(window, step.psn) <= window.highest
            if is_sent:
                _nak(c, step, track, unwrapped(window, step.psn), step.key >> 24)
            else:
                _stray_nak(c, step, track, step.key >> 24)
        return False
    is_fresh: Flag = verb == n.VERB_READ_RESPONSE and _read_response(c, step, track, requester, entry)
    if step.opcode >> 5 == n.TRANSPORT_RD or not step.flags & state.HAS_HEADERS:
        return is_fresh
    syndrome: i64 = step.key >> 24 & 0x7F
    psn: i64 = unwrapped(window, step.psn)
    if syndrome >= n.SYNDROME_RNR:
        track.naks += step.flags & state.COUNTED != 0
        _nak(c, step, track, psn, syndrome)
    elif window.highest and _was_sent(c, step, requester, window, psn):
        if c.opcodes[entry + slot.OPCODE_ANSWER] and (not syndrome or requester.starved_frame):
            _note_credits(c, step, requester, syndrome, psn)
        skips: Flag = _acknowledge(c, step, requester, window, psn, entry)
        if verb == n.VERB_READ_RESPONSE and not c.opcodes[entry + slot.OPCODE_BEGINS]:
            skips |= psn != requester.answer_cursor + 1
        note_answer(c, step, peer, psn, (state.SKIPS if skips else 0) | _fills(is_fresh, requester, psn))
    return is_fresh


def note_idle_ack(step: Step, track: Track) -> None:
    """Count the ACKs with which a responder begins while it executes nothing: one PSN, and an MSN of 0."""
    if step.key & 0x60FFFFFF or step.flags & (state.HAS_HEADERS | state.UNTRUSTED) != state.HAS_HEADERS:
        return
    if not track.idle_acks or step.psn == track.idle_psn:
        track.idle_acks += 1
        track.idle_psn, track.idle_frame = step.psn, step.frame


def report_missed_responses(c: Context, direction: i64, requester: Track) -> None:
    """READ responses that are missing and were never asked for again did arrive: the capture missed them."""
    count: i64 = _less_damaged(requester, requester.missed_count)
    if count:
        emit(c.events, state.DROPPED, direction, requester.missed_psn, requester.missed_frame).count = count
    requester.missed_count = 0


def _fills(is_fresh: Flag, requester: Track, psn: i64) -> i64:
    return state.FILLS if is_fresh and psn <= requester.answered else 0


def _less_damaged(requester: Track, missing: i64) -> i64:
    """How many of these missing packets are not accounted for by damaged ones that were left out."""
    damaged: i64 = min(missing, requester.untracked)
    requester.untracked -= damaged
    return missing - damaged


def _read_response(c: Context, step: Step, track: Track, requester: Track, entry: i64) -> Flag:
    """Note a READ response's PSN and check it against the rules. Return True if it was not seen before."""
    window: Window = window_at(c.windows, 2 * step.direction + 1)
    psn: i64 = unwrapped(window, step.psn)
    highest: i64 = window.highest
    peer: i64 = c.peers[step.direction]
    if not is_new(c.holes, window, psn, step.frame):
        track.repeats += step.flags & state.COUNTED != 0
        track.last_response = 0
        return False
    if step.length > track.largest_response:
        if step.length > track.largest_response + state.HEADER_SLACK:
            track.largest_response_frame = step.frame
        track.largest_response = step.length
    is_asked_again: Flag = (
        peer != 0 and unwrapped(window_at(c.windows, 2 * peer), step.psn) <= requester.reread_psn
    )
    if psn < highest:
        if requester.missed_count and not is_asked_again:
            late: Event = emit(c.events, state.LATE, step.direction, psn, requester.missed_frame)
            late.frame_2, late.detail = step.frame, step.time - track.last_time >= state.LATENESS_NS
            late.stalled = late.detail * (step.time - track.last_time)
        requester.missed_count = max(requester.missed_count - 1, 0)
        track.missing -= 1
        track.last_response = 0
        return True
    begins: Flag = c.opcodes[entry + slot.OPCODE_BEGINS] != 0
    if begins:
        track.response_first = psn
    previous: i64 = track.last_response - 1
    was_open: Flag = previous >= 0 and not c.opcodes[previous * slot.OPCODE_WIDTH + slot.OPCODE_ENDS]
    if highest and psn > highest + 1:
        previous = -1
        if was_open or not begins:  # between READs, other requests may have had those PSNs
            _note_missed(c, step, track, psn, psn - highest - 1 if was_open and not begins else 1)
    # A READ that is asked again may be answered from a First or a Middle, and the request may be unseen.
    is_recovering: Flag = peer != 0 and requester.acked <= episode_at(c.episodes, peer).recovery_psn > 0
    if is_recovering or is_asked_again or (was_open and begins and (not peer or track.gaps != 0)):
        previous = -1
    is_sound: Flag = step.flags & (state.HAS_HEADERS | state.MALFORMED) == state.HAS_HEADERS
    is_sound = is_sound and not check_packet(c.events, c.opcodes, step, track, previous)
    track.last_response = step.opcode + 1 if is_sound else 0
    if peer:
        requester.mtu = requester.mtu or track.mtu
        while is_sound and step.payload > n.SMALLEST_MTU << requester.least_mtu:
            requester.least_mtu += 1
        request: Recent = recent_packet(c, peer, 0, step.psn)
        is_taken: Flag = request.key == 2 * peer << n.PSN_BITS | step.psn
        if is_taken and not (begins or is_recovering or is_asked_again):
            event: Event = emit(c.events, state.REUSED, peer, step.psn, request.frame)
            event.frame_2, event.detail, event.count = step.frame, True, 0
        elif begins and not (is_taken or is_recovering or is_asked_again):
            _note_unseen_read(c, step, peer, requester)
    return True


def _note_missed(c: Context, step: Step, track: Track, psn: i64, count: i64) -> None:
    """So many READ responses are missing before this one. Whose loss it is shows only later."""
    peer: i64 = c.peers[step.direction]
    requester: Track = track_at(c.tracks, peer)
    track.gaps += 1
    track.missing += count
    if peer:
        if psn - requester.missed_psn > PSN_IN_FLIGHT:  # a nearer gap may yet be asked for
            report_missed_responses(c, peer, requester)
        if not requester.missed_count:
            requester.missed_psn, requester.missed_frame = psn - 1, step.frame
        requester.missed_count += count


def _note_unseen_read(c: Context, step: Step, peer: i64, requester: Track) -> None:
    """Until the MTU is known, a READ that the capture lacks may leave no hole. Its response shows it."""
    window: Window = window_at(c.windows, 2 * peer)
    psn: i64 = unwrapped(window, step.psn)
    if not hole_with(c.holes, window, psn) and lacks_request(c, requester, window, psn):
        requester.dropped_start, requester.dropped_stop = psn, psn + 1
        requester.missing += 1
        if _less_damaged(requester, 1):
            emit(c.events, state.DROPPED, peer, psn, step.frame)


def _was_sent(c: Context, step: Step, requester: Track, window: Window, psn: i64) -> Flag:
    """Whether an answer's PSN can be the requester's. If the capture lacks the request, that leaves a
    hole.
    """
    if psn > window.highest:
        through_read(requester, window, psn)
        if psn > window.highest + PSN_IN_FLIGHT:
            return False
        if psn > window.highest:
            requester.missing += psn - window.highest
            requester.last_opcode = 0
            skip_to(c.holes, window, psn, step.frame)
    return True


def _acknowledge(c: Context, step: Step, requester: Track, window: Window, psn: i64, entry: i64) -> Flag:
    """Finish the messages up to this PSN, and time them.

    Return True if that passes over a READ or an atomic whose own response has not come.
    """
    peer: i64 = c.peers[step.direction]
    is_data: Flag = c.opcodes[entry + slot.OPCODE_VERB] == n.VERB_READ_RESPONSE
    skips: Flag = False
    if psn > requester.acked:
        requester.acked = psn
        if window.first_hole:
            _close_holes(c, peer, requester, window, psn)
    while requester.messages:
        message: Message = message_at(c.messages, requester.first_message)
        verb: i64 = c.opcodes[message.opcode * slot.OPCODE_WIDTH + slot.OPCODE_VERB]
        if verb == n.VERB_READ:
            if message.first > psn:
                break
            if message.next and message_at(c.messages, message.next).first <= psn:
                message.time, skips = 0, True
            elif is_data and c.opcodes[entry + slot.OPCODE_ENDS]:
                _check_read_length(c, step, message, psn)
            else:
                return skips or not is_data
        elif not 0 < message.last <= psn:
            break
        elif verb == n.VERB_ATOMIC and (message.last < psn or step.opcode & 31 == n.OPERATION_ACKNOWLEDGE):
            skips = True
        if message.last == psn and message.first > episode_at(c.episodes, peer).recovery_psn and not skips:
            wait: i64 = max(step.time - message.last_time, 1)
            requester.round_trip = min(requester.round_trip or wait, wait)
        if message.time and step.flags & state.COUNTED:
            c.latencies[2 * c.latency_count] = peer
            c.latencies[2 * c.latency_count + 1] = max(step.time - message.time, 0)
            c.latency_count += 1
        requester.largest_passed = max(requester.largest_passed, message.largest)
        finish_first(c.messages, requester)
    return skips


def _check_read_length(c: Context, step: Step, read: Message, psn: i64) -> None:
    """Compare a READ's length with its responses, where they are surely its own and none is missing."""
    responder: Track = track_at(c.tracks, step.direction)
    is_only: Flag = c.opcodes[step.opcode * slot.OPCODE_WIDTH + slot.OPCODE_BEGINS] != 0
    if (
        not read.whole
        or responder.last_response != step.opcode + 1
        or responder.gaps
        or responder.response_first != read.first
        or is_only != (psn == read.first)
    ):
        return
    size: i64 = (psn - read.first) * responder.mtu + step.payload
    if size != read.length and (is_only or responder.mtu):
        violation(c.events, step, state.WRONG_READ_LENGTH, size, read.length)


def _close_holes(c: Context, direction: i64, requester: Track, window: Window, psn: i64) -> None:
    """The responder got every PSN up to this one, so it was the capture that missed those in holes."""
    count: i64 = 0
    frame: i64 = 0
    first: i64 = 0
    while window.first_hole and hole_at(c.holes, window.first_hole).start <= psn:
        hole: Hole = hole_at(c.holes, window.first_hole)
        if hole.frame:  # and not just before the capture began
            if hole.start != requester.dropped_stop:  # a READ's responses close its gap one by one
                requester.dropped_start = hole.start
            first, requester.dropped_stop = hole.start, min(hole.stop, psn + 1)
            count += requester.dropped_stop - first
            frame = frame or hole.frame
        close_first(c.holes, window, psn + 1)
    count = _less_damaged(requester, count)
    if count:
        emit(c.events, state.DROPPED, direction, first, frame).count = count


def _nak(c: Context, step: Step, track: Track, psn: i64, syndrome: i64) -> None:
    """A NAK acknowledges everything before its PSN, and is trouble for the requester."""
    peer: i64 = c.peers[step.direction]
    requester: Track = track_at(c.tracks, peer)
    window: Window = window_at(c.windows, 2 * peer)
    if n.SYNDROME_RESERVED <= syndrome < n.SYNDROME_SEQUENCE:
        return
    if not window.highest:
        _stray_nak(c, step, track, syndrome)
    elif not window.lowest - PSN_IN_FLIGHT <= psn <= window.highest + PSN_IN_FLIGHT:
        violation(c.events, step, state.WRONG_START, window.lowest & 0xFFFFFF, step.psn)
    else:
        _was_sent(c, step, requester, window, psn - 1)
        _acknowledge(c, step, requester, window, psn - 1, step.opcode * slot.OPCODE_WIDTH)
        requester.round += 1
        note_nak(c, step, peer, psn, syndrome)
        if syndrome > n.SYNDROME_SEQUENCE:
            _refused(c, step, requester, psn, syndrome)


def _stray_nak(c: Context, step: Step, track: Track, syndrome: i64) -> None:
    """The NAK's requester is unknown, so the responder's own direction gets the event."""
    track.stray_naks += 1
    if syndrome > n.SYNDROME_SEQUENCE:
        emit(c.events, state.REFUSED, step.direction, step.psn, step.frame).detail = syndrome
    elif syndrome < n.SYNDROME_SEQUENCE:
        emit(c.events, state.RNR, step.direction, step.psn, step.frame).detail = syndrome
        track.refused_psn = step.psn + 1
    elif track.refused_psn != step.psn + 1:  # some responders follow an RNR NAK with a sequence NAK
        emit(c.events, state.LOSS, step.direction, step.psn, step.frame)


def _refused(c: Context, step: Step, requester: Track, psn: i64, syndrome: i64) -> None:
    """Log a fatal NAK, with the address, key and length of the request that it refuses."""
    event: Event = emit(c.events, state.REFUSED, c.peers[step.direction], psn, 0)
    event.frame_2, event.detail = step.frame, syndrome
    message: Message = message_at(c.messages, requester.first_message)
    if requester.messages and message.first <= psn and (message.time or message.whole):
        event.frame_1, event.extra = message.frame, message.opcode + 1
        event.address, event.key, event.length = message.address, message.key, message.length


def _note_credits(c: Context, step: Step, requester: Track, syndrome: i64, psn: i64) -> None:
    """Note when the responder last said that it has no receives, and when it then granted more."""
    if not syndrome:
        if not requester.starved_frame or requester.granted_frame or psn > requester.acked:
            requester.starved_frame, requester.starved_time = step.frame, step.time
            requester.granted_frame = 0
    elif syndrome == n.SYNDROME_NO_CREDIT_COUNT or psn > requester.acked:
        requester.starved_frame = 0  # it was waiting for an answer, not only for credits
    elif requester.granted_frame < 0:  # the request came first, which a skewed clock explains if it was close
        wait: i64 = requester.granted_time - requester.starved_time
        if wait >= state.SHORTEST_CREDIT_STALL_NS and step.time - requester.granted_time <= wait // 4:
            peer: i64 = c.peers[step.direction]
            event: Event = emit(c.events, state.CREDIT_STALL, peer, psn + 1, requester.starved_frame)
            event.frame_2, event.frame_3, event.stalled = -requester.granted_frame, step.frame, wait
        requester.starved_frame = requester.granted_frame = 0
    elif not requester.granted_frame:
        requester.granted_frame, requester.granted_time = step.frame, step.time
