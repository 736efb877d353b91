"""Tracks a requester's packets: which are new, which late and which repeated, and the messages they make."""

from ibscope import limits
from ibscope.analysis.tracking import constants as state
from ibscope.analysis.tracking.events import emit
from ibscope.analysis.tracking.ib.episodes import forget
from ibscope.analysis.tracking.ib.messages import begin
from ibscope.analysis.tracking.ib.packet_rules import check_packet, violation
from ibscope.analysis.tracking.ib.psns import (
    fewest_bytes,
    lacks_request,
    most_bytes,
    through_read,
    unwrapped,
)
from ibscope.analysis.tracking.ib.runs import note_request, takes_receive
from ibscope.analysis.tracking.ib.windows import close_first, hole_with, is_new
from ibscope.analysis.tracking.records import (
    Context,
    Event,
    Hole,
    Message,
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


def track_request(c: Context, step: Step, track: Track, entry: i64, verb: i64) -> Flag:
    """Classify a request as new, late or repeated.

    Return True the first time it is seen, so that its payload counts once.
    """
    window: Window = window_at(c.windows, 2 * step.direction)
    psn: i64 = unwrapped(window, step.psn)
    if step.opcode >> 5 == n.TRANSPORT_RD:  # its PSNs belong to an EE context, not to the QP
        return is_new(c.holes, window, psn, step.frame)
    if step.flags & state.CORRUPT and step.flags & state.UNTRUSTED:
        # Only the expected PSN can be believed, or that of a retry which is damaged as its original was.
        is_expected: Flag = verb != n.VERB_READ and psn == track.sent + 1 > window.highest
        if not is_expected and not (c.origin_frame and c.difference <= state.PAYLOAD_DIFFERS):
            track.untracked += 1
            return False

    kind: i64 = state.NEW_REQUESTS
    flags: i64 = 0
    if verb == n.VERB_READ and _resumes_read(step, track, psn):
        through_read(track, window, psn)
        kind, flags = state.OLD_REQUESTS, state.GOES_BACK
    elif psn > window.highest or _starts_anew(c, step, track, window, psn):
        _advance(c, step, track, window, psn, entry)
    elif _fills_gap(c, step, track, window, psn, verb):
        if psn < track.sent:
            kind, flags = state.OLD_REQUESTS, state.FILLS
            if psn > episode_at(c.episodes, step.direction).recovery_psn:
                emit(c.events, state.LATE, step.direction, psn, track.last_frame).frame_2 = step.frame
    elif _reuses(c, step, track, window, psn):
        if verb == n.VERB_READ:  # even on a used PSN it is answered, and takes the PSNs of its responses
            track_at(c.tracks, c.peers[step.direction]).round += 1
        _follow_read(step, track, psn, verb)
    elif not c.origin_frame and track.sent < psn <= track.acked and not _is_in_read(track, psn):
        _follows_its_answer(c, step, track, psn, verb)
    else:
        kind = state.OLD_REQUESTS

    is_repeat: Flag = kind == state.OLD_REQUESTS and flags != state.FILLS
    if step.opcode >> 5 != n.TRANSPORT_UC:
        note_request(c, step, track, psn, kind, flags)
    elif is_repeat:  # UC never retries, so this can only be a copy
        emit(c.events, state.COPIED, step.direction, step.psn, c.origin_frame).frame_2 = step.frame
        track.copies += 1
    if verb == n.VERB_READ and psn < track.read_psn and not c.origin_frame:
        track.has_moved_read |= (
            step.address + step.dma_length == track.read_end and step.dma_length == track.read_length
        )
    if is_repeat and (verb == n.VERB_READ or verb == n.VERB_ATOMIC):
        last: i64 = psn + (max(step.dma_length, 1) - 1) // fewest_bytes(track)
        track.reread_psn, track.missed_count = max(track.reread_psn, last), 0
        track_at(c.tracks, c.peers[step.direction]).round += 1  # its answer is no copy of the last one
    if not is_repeat:
        _count_read_span(track, psn)
    track.cursor_length = step.dma_length if verb == n.VERB_READ else 0
    track.cursor, track.sent = psn, max(track.sent, psn)
    return not is_repeat


def _count_read_span(track: Track, psn: i64) -> None:
    """A READ takes one PSN for each response, so the PSN of the request after it shows the sender's MTU."""
    if track.cursor_length > n.SMALLEST_MTU and psn > track.cursor and track.read_spans < state.MOST_SPANS:
        track.read_spans += 1
        doublings: i64
        for doublings in range(n.MTU_COUNT):
            responses: i64 = ((track.cursor_length - 1) >> n.SMALLEST_MTU_BITS + doublings) + 1
            is_misfit: i64 = responses != psn - track.cursor
            track.mtu_misfits += is_misfit << state.SPAN_BITS * doublings


def _follow_read(step: Step, track: Track, psn: i64, verb: i64) -> None:
    """Remember the newest READ."""
    if verb == n.VERB_READ and psn >= track.read_psn:
        track.read_psn, track.read_frame, track.read_end = psn, step.frame, step.address + step.dma_length
        track.read_length = max(step.dma_length, 1)


def _starts_anew(c: Context, step: Step, track: Track, window: Window, psn: i64) -> Flag:
    """Whether a finished connection's QP is used again from the same first PSN. If so, forget the old one."""
    if psn != window.lowest or step.time - track.last_time < state.LONG_SILENCE_NS:
        return False
    if track.acked < window.highest or track.sends + track.writes + track.reads + track.atomics < 3:
        return False
    if (
        c.origin_frame
        and c.difference == state.SAME
        and (step.time - c.origin_time) // 1000 < state.LONG_TIMER_US
    ):
        return False  # the very same packet, after no more than a long ACK timeout
    forget(c, step.direction)
    window.highest = track.sent = track.acked = track.answered = track.read_psn = track.mtu = 0
    track.cursor = track.reread_psn = track.least_mtu = 0
    responses: Window = window_at(c.windows, 2 * c.peers[step.direction] + 1)
    while responses.first_hole:
        close_first(c.holes, responses, responses.highest)
    responses.highest = 0
    return True


def _advance(c: Context, step: Step, track: Track, window: Window, psn: i64, entry: i64) -> None:
    """Take a request that lies above all before it: note any gap, check the rules, and queue its message."""
    verb: i64 = c.opcodes[entry + slot.OPCODE_VERB]
    if track.read_psn:
        if _is_in_read(track, psn):
            _reused(c, step, track.read_frame, True)
        if not track.mtu and psn > track.read_psn + 1:
            track.last_opcode = 0  # the READ may have taken fewer PSNs, and the capture missed the rest
        through_read(track, window, psn - 1)
    gap: i64 = psn - window.highest - 1 if window.highest else -1
    if gap:
        is_new(c.holes, window, psn, step.frame)
        track.gaps += gap > 0
        track.missing += max(gap, 0)
        if gap < 0:
            track.first_psn = psn
    window.highest = psn
    is_sound: Flag = step.flags & (state.HAS_HEADERS | state.MALFORMED | state.UNTRUSTED) == state.HAS_HEADERS
    if is_sound:
        is_sound = not check_packet(c.events, c.opcodes, step, track, -1 if gap else track.last_opcode - 1)
    track.last_opcode = step.opcode + 1 if is_sound else 0
    if track.starved_frame:
        _note_credit_wait(c, step, track)
    _add_to_message(c, step, track, psn, entry, is_sound)
    _follow_read(step, track, psn, verb)


def _add_to_message(c: Context, step: Step, track: Track, psn: i64, entry: i64, is_sound: Flag) -> None:
    begins: Flag = c.opcodes[entry + slot.OPCODE_BEGINS] != 0
    message: Message = message_at(c.messages, track.last_message)
    if begins or not track.messages or message.last:
        if track.messages and not message.last:
            message.last, message.time = psn - 1, 0
        is_awaited: Flag = c.peers[step.direction] != 0 and step.opcode >> 5 != n.TRANSPORT_UC
        most: i64 = limits.PENDING_MESSAGES if is_awaited else limits.PENDING_MESSAGES_UNPAIRED
        message = begin(c.messages, track, step, psn, most)
        if not begins:
            message.whole, message.time = False, 0
    elif psn > track.sent + 1:
        message.whole = False
        if psn > track.sent + 2:  # it may be another message by now
            message.time = 0
    message.whole = message.whole and is_sound
    message.last_time, message.largest = step.time, max(message.largest, step.length)
    if c.opcodes[entry + slot.OPCODE_ENDS]:
        message.last = psn
        if c.opcodes[entry + slot.OPCODE_VERB] == n.VERB_WRITE and message.whole:
            size: i64 = (psn - message.first) * track.mtu + step.payload
            if size != message.length:
                violation(c.events, step, state.WRONG_LENGTH, size, message.length)


def _note_credit_wait(c: Context, step: Step, track: Track) -> None:
    """This request follows an ACK with no credits. It was waiting only if it follows a grant at once.

    A skewed clock may show the grant just after it. Until then, `granted_frame` is minus this frame.
    """
    if track.granted_frame < 0:
        return
    if not track.granted_frame and takes_receive(step.opcode):
        track.granted_frame, track.granted_time = -step.frame, step.time
        return
    wait: i64 = track.granted_time - track.starved_time
    is_prompt: Flag = step.time - track.granted_time <= max(wait // 4, state.SHORTEST_CREDIT_STALL_NS)
    if (
        track.granted_frame
        and takes_receive(step.opcode)
        and is_prompt
        and wait >= state.SHORTEST_CREDIT_STALL_NS
    ):
        event: Event = emit(c.events, state.CREDIT_STALL, step.direction, step.psn, track.starved_frame)
        event.frame_2, event.frame_3, event.stalled = track.granted_frame, step.frame, wait
    track.starved_frame = track.granted_frame = 0


def _fills_gap(c: Context, step: Step, track: Track, window: Window, psn: i64, verb: i64) -> Flag:
    """Whether the capture shows this PSN for the first time, though it has shown later ones."""
    if is_new(c.holes, window, psn, step.frame) or _was_not_dropped(c, step, track, psn, verb):
        track.missing -= 1 + (_fill_read(c, step, track, window, psn) if verb == n.VERB_READ else 0)
        if psn > track.sent:
            _follow_read(step, track, psn, verb)
        return True
    if c.origin_frame:
        return False
    if track.acked < psn < window.forgotten and not episode_at(c.episodes, step.direction).recovery_psn:
        track.missing -= 1
        return True
    # Until the MTU is known, a request that is missing after a READ leaves no hole.
    may_resume: Flag = track.mtu != 0 and psn == track.acked + 1
    return (
        not may_resume
        and c.peers[step.direction] != 0
        and psn > track.reread_psn
        and lacks_request(c, track, window, psn)
    )


def _was_not_dropped(c: Context, step: Step, track: Track, psn: i64, verb: i64) -> Flag:
    """Take back the last report of a sniffer's drop, if this is the packet, stamped after its own answer."""
    if not track.dropped_start <= psn < track.dropped_stop or c.origin_frame or psn > track.sent:
        return False
    if step.time - track.last_time >= state.LATENESS_NS:
        return False  # the capture missed the request, and a timer sends it again
    count: i64 = 1
    if verb == n.VERB_READ:
        responses: Window = window_at(c.windows, 2 * c.peers[step.direction] + 1)
        if hole_with(c.holes, responses, unwrapped(responses, step.psn)):
            return False  # the capture missed the request, and this asks again
        count += (max(step.dma_length, 1) - 1) // fewest_bytes(track)
    count = min(count, track.dropped_stop - psn)
    track.dropped_start, track.missing = psn + count, track.missing - (count - 1)
    _take_back_drop(c, step, psn, count)
    return True


def _follows_its_answer(c: Context, step: Step, track: Track, psn: i64, verb: i64) -> None:
    """Take the newest request, though its answer came first: a tap's two directions can be out of step."""
    count: i64 = 1
    if verb == n.VERB_READ and step.dma_length:
        count = (step.dma_length - 1) // most_bytes(track) + 1
    _follow_read(step, track, psn, verb)
    track.missing -= count
    _take_back_drop(c, step, psn, count)


def _take_back_drop(c: Context, step: Step, psn: i64, count: i64) -> None:
    event: Event = emit(c.events, state.DROPPED, step.direction, psn, 0)
    event.count, event.detail = -count, True


def _is_in_read(track: Track, psn: i64) -> Flag:
    """Whether the responses to the last READ surely take this PSN."""
    return track.read_psn < psn <= track.read_psn + (track.read_length - 1) // most_bytes(track)


def _fill_read(c: Context, step: Step, track: Track, window: Window, psn: i64) -> i64:
    """A READ that fills a gap takes the PSNs of its responses too. Return how many more that are."""
    hole: Hole = hole_at(c.holes, hole_with(c.holes, window, psn + 1))
    more: i64 = min(hole.stop - psn - 1, (max(step.dma_length, 1) - 1) // fewest_bytes(track))
    if hole.start != psn + 1 or more <= 0:
        return 0
    hole.start = psn + more
    is_new(c.holes, window, psn + more, 0)
    return more


def _reuses(c: Context, step: Step, track: Track, window: Window, psn: i64) -> Flag:
    """Report it if this is another request than the one that had its PSN, and say whether it is."""
    if step.flags & (state.CORRUPT | state.MALFORMED):
        return False
    if c.origin_frame:
        # A buffer may change under a retransmission; that cannot be the reason once it is acknowledged.
        is_settled: Flag = psn <= track.acked or step.time - c.origin_time < state.MIRROR_NS
        if c.difference == state.HEADERS_DIFFER or (
            c.difference == state.PAYLOAD_DIFFERS
            and is_settled
            and psn <= track.cursor
            and not episode_at(c.episodes, step.direction).awaits_rewind
        ):
            return _reused(c, step, c.origin_frame, False)
    elif _is_in_read(track, psn):
        return _reused(c, step, track.read_frame, True)
    return False


def _reused(c: Context, step: Step, earlier_frame: i64, is_in_read: Flag) -> Flag:
    event: Event = emit(c.events, state.REUSED, step.direction, step.psn, earlier_frame)
    event.frame_2, event.detail = step.frame, is_in_read
    track_at(c.tracks, step.direction).reused_psn = unwrapped(
        window_at(c.windows, 2 * step.direction), step.psn
    )
    return True


def _resumes_read(step: Step, track: Track, psn: i64) -> Flag:
    """Whether the last READ, answered in part, is asked again from the middle, on a PSN that no request had.

    If the ends disagree on the MTU, Linux advances the address by less than it shortens the length.
    """
    packets: i64 = psn - track.read_psn
    done: i64 = track.read_length - step.dma_length
    shortfall: i64 = track.read_end - step.address - step.dma_length & 0x7FFFFFFF
    if not track.read_psn or packets <= 0:
        return False
    if track.mtu and done == packets * track.mtu:
        return shortfall < n.LARGEST_MTU
    return step.address + step.dma_length == track.read_end and done >= n.SMALLEST_MTU * packets
