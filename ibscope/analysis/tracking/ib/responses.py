"""The responder's side of transport tracking. A response changes the state of its peer, the requester."""

import cython

if not cython.compiled:
    from ibscope.analysis.tracking import constants as state
    from ibscope.analysis.tracking.events import emit
    from ibscope.analysis.tracking.ib.episodes import answered, start
    from ibscope.analysis.tracking.ib.messages import finish_first
    from ibscope.analysis.tracking.ib.packet_rules import check_packet, violation
    from ibscope.analysis.tracking.ib.psns import (
        is_between_requests,
        is_selective,
        lacks_request,
        packet_frame,
        recent_packet,
        through_read,
        unwrapped,
    )
    from ibscope.analysis.tracking.ib.windows import close_first, hole_with, is_new, skip_to
    from ibscope.analysis.tracking.records import (
        Context,
        Episode,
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


def response(c: Context, step: Step, track: Track, entry: i64, verb: i64) -> Flag:
    """Says whether it carries new data."""
    peer: i64 = c.peers[step.direction]
    requester: Track = track_at(c.tracks, peer)
    window: Window = window_at(c.windows, 2 * peer)
    syndrome: i64 = step.key >> 24 & 0x7F
    fresh: Flag = verb == n.VERB_READ_RESPONSE and _read_response(c, step, track, requester, entry)
    if step.opcode >> 5 == n.TRANSPORT_RD or not step.flags & state.HAS_HEADERS:
        return fresh
    if syndrome >= n.SYNDROME_RNR:
        track.naks += step.flags & state.COUNTED != 0
        _nak(c, step, requester, window, syndrome)
    elif window.highest:
        value: i64 = unwrapped(window, step.psn)
        if step.flags & (state.CORRUPT | state.BAD_VCRC) and requester.corrupt_psn <= requester.acked:
            requester.corrupt_psn = value
        if c.opcodes[entry + slot.OPCODE_ANSWER] and (not syndrome or requester.starved_frame):
            _note_credits(step, requester, syndrome, value)
        ends_read: Flag = verb == n.VERB_READ_RESPONSE and c.opcodes[entry + slot.OPCODE_ENDS] != 0
        _acknowledge(c, step, requester, window, value, ends_read)
    return fresh


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _read_response(c: Context, step: Step, track: Track, requester: Track, entry: i64) -> Flag:
    window: Window = window_at(c.windows, 2 * step.direction + 1)
    value: i64 = unwrapped(window, step.psn)
    highest: i64 = window.highest
    peer: i64 = c.peers[step.direction]
    episode: Episode = episode_at(c.episodes, peer)
    if not is_new(c.holes, window, value, step.frame):
        track.repeats += step.flags & state.COUNTED != 0
        track.last_response = 0
        episode.bytes, episode.has_repeats = episode.bytes + step.length, True
        episode.largest, episode.end_time = max(episode.largest, step.length), step.time
        return False
    track.largest_response = max(track.largest_response, step.length)
    is_asked_again: Flag = (
        peer != 0 and unwrapped(window_at(c.windows, 2 * peer), step.psn) <= requester.reread_psn
    )
    if value < highest:
        if requester.missed_count and not is_asked_again:
            emit(c.events, state.LATE, step.direction, value, requester.missed_frame).frame_3 = step.frame
        requester.missed_count = max(requester.missed_count - 1, 0)
        track.missing -= 1
        track.last_response = 0
        return True
    begins: Flag = c.opcodes[entry + slot.OPCODE_BEGINS] != 0
    if begins:
        track.response_first = value
    previous: i64 = track.last_response - 1
    was_open: Flag = previous >= 0 and not c.opcodes[previous * slot.OPCODE_WIDTH + slot.OPCODE_ENDS]
    if highest and value > highest + 1:
        previous = -1
        if was_open or not begins:  # between READs, other requests may have had those PSNs
            track.gaps += 1
            track.missing += value - highest - 1 if was_open and not begins else 1
            if peer:
                if value - requester.missed_psn > state.IN_FLIGHT:  # a nearer gap may yet be asked for
                    responses_missed(c, peer, requester)
                if not requester.missed_count:
                    requester.missed_psn, requester.missed_frame = value - 1, step.frame
                requester.missed_count += value - highest - 1 if was_open and not begins else 1
    # A READ that is asked again may be answered from a First or a Middle, and the request may be unseen.
    if episode.cause == state.READ_LOSS or is_asked_again or (was_open and begins and not peer):
        previous = -1
    sound: Flag = step.flags & (state.HAS_HEADERS | state.MALFORMED | state.CORRUPT) == state.HAS_HEADERS
    sound = sound and not check_packet(c.events, c.opcodes, step, track, previous)
    track.last_response = step.opcode + 1 if sound else 0
    if peer:
        requester.mtu = requester.mtu or track.mtu
        while not requester.mtu and sound and step.payload > n.SMALLEST_MTU << requester.least_mtu:
            requester.least_mtu += 1
        request: Recent = recent_packet(c, peer, 0, step.psn)
        is_taken: Flag = request.key == 2 * peer << n.PSN_BITS | step.psn
        if is_taken and not begins and not episode.cause and requester.read_frame != request.frame:
            event: Event = emit(c.events, state.REUSED, peer, step.psn, request.frame)
            event.frame_2, event.detail, event.count = step.frame, True, 0
        elif begins and not is_taken and not is_asked_again:
            _note_unseen_read(c, step, peer, requester)
    return True


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _note_unseen_read(c: Context, step: Step, peer: i64, requester: Track) -> Flag:
    """Until the MTU is known, a READ that the capture lacks may leave no hole. Its response shows it."""
    window: Window = window_at(c.windows, 2 * peer)
    value: i64 = unwrapped(window, step.psn)
    if episode_at(c.episodes, peer).cause or hole_with(c.holes, window, value):
        return False
    if lacks_request(c, requester, window, value):
        requester.dropped_start, requester.dropped_stop = value, value + 1
        requester.missing += 1
        emit(c.events, state.DROPPED, peer, value, step.frame)
    return True


def responses_missed(c: Context, direction: i64, requester: Track) -> Flag:
    if requester.missed_count:
        event: Event = emit(c.events, state.DROPPED, direction, requester.missed_psn, requester.missed_frame)
        event.count, requester.missed_count = requester.missed_count, 0
    return True


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _acknowledge(
    c: Context, step: Step, requester: Track, window: Window, value: i64, ends_read: Flag
) -> Flag:
    peer: i64 = c.peers[step.direction]
    if value > window.highest:
        through_read(requester, window, value)
        if value > window.highest + state.IN_FLIGHT:
            return False
        if value > window.highest:
            requester.missing += value - window.highest
            requester.last_opcode = 0
            skip_to(c.holes, window, value, step.frame)
    episode: Episode = episode_at(c.episodes, peer)
    if episode.cause:
        answered(episode, step, requester, value)
    if value > requester.acked:
        requester.acked = value
        if window.first_hole:
            _close_holes(c, peer, requester, window, value)
    while requester.messages:
        message: Message = message_at(c.messages, requester.first_message)
        if c.opcodes[message.opcode * slot.OPCODE_WIDTH + slot.OPCODE_VERB] == n.VERB_READ:
            is_passed: Flag = message.next != 0 and message_at(c.messages, message.next).first <= value
            if message.first > value or not (is_passed or ends_read):
                break
            if is_passed:
                message.time = 0
            else:
                _check_read_length(c, step, message, value)
        elif not 0 < message.last <= value:
            break
        elif message.last == value and message.first > episode.highest:
            wait: i64 = max(step.time - message.last_time, 1)
            requester.round_trip = min(requester.round_trip or wait, wait)
        if message.time and step.flags & state.COUNTED:
            c.latencies[2 * c.latency_count] = peer
            c.latencies[2 * c.latency_count + 1] = max(step.time - message.time, 0)
            c.latency_count += 1
        requester.largest_passed = max(requester.largest_passed, message.largest)
        finish_first(c.messages, requester)
    return True


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _check_read_length(c: Context, step: Step, read: Message, value: i64) -> Flag:
    """Only where the responses are surely this READ's: it is the one packet, or it had no gap."""
    responder: Track = track_at(c.tracks, step.direction)
    is_only: Flag = c.opcodes[step.opcode * slot.OPCODE_WIDTH + slot.OPCODE_BEGINS] != 0
    if (
        not read.whole
        or responder.last_response != step.opcode + 1
        or responder.gaps
        or responder.response_first != read.first
        or is_only != (value == read.first)
    ):
        return False
    size: i64 = (value - read.first) * responder.mtu + step.payload
    if size == read.length or not (is_only or responder.mtu):
        return False
    return violation(c.events, step, state.WRONG_READ_LENGTH, size, read.length)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _close_holes(c: Context, direction: i64, requester: Track, window: Window, value: i64) -> Flag:
    """The responder got these PSNs, so it was the capture that missed them."""
    count: i64 = 0
    frame: i64 = 0
    first: i64 = 0
    while window.first_hole and hole_at(c.holes, window.first_hole).start <= value:
        hole: Hole = hole_at(c.holes, window.first_hole)
        if hole.frame:  # and not just before the capture began
            if hole.start != requester.dropped_stop:  # a READ's responses close its gap one by one
                requester.dropped_start = hole.start
            first, requester.dropped_stop = hole.start, min(hole.stop, value + 1)
            count += requester.dropped_stop - first
            frame = frame or hole.frame
        close_first(c.holes, window, value + 1)
    if count:
        emit(c.events, state.DROPPED, direction, first, frame).count = count
    return True


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _nak(c: Context, step: Step, requester: Track, window: Window, syndrome: i64) -> Flag:
    peer: i64 = c.peers[step.direction]
    value: i64 = unwrapped(window, step.psn)
    if n.SYNDROME_RESERVED <= syndrome < n.SYNDROME_SEQUENCE or (
        step.flags & state.CORRUPT and is_selective(track_at(c.tracks, step.direction))
    ):
        return False
    cause: i64 = state.RNR if syndrome < n.SYNDROME_SEQUENCE else state.LOSS
    if not window.highest:  # its requester is unknown, so the responder's own direction gets the event
        track_at(c.tracks, step.direction).stray_naks += 1
        kind: i64 = state.REFUSED if syndrome > n.SYNDROME_SEQUENCE else cause
        emit(c.events, kind, step.direction, step.psn, step.frame).detail = (
            state.STRAY if kind == state.LOSS else syndrome
        )
        return True
    if not window.lowest - state.IN_FLIGHT <= value <= window.highest + state.IN_FLIGHT:
        return violation(c.events, step, state.WRONG_START, window.lowest & 0xFFFFFF, step.psn)
    episode: Episode = episode_at(c.episodes, peer)
    was_late: Flag = episode.cause == state.LATE and episode.psn <= value <= episode.last_psn
    # The responder got past the PSN that it missed, though nothing was sent again: it was late further on.
    is_unheeded: Flag = (
        episode.cause == state.LOSS
        and episode.side == state.AFTER
        and requester.rewound_from < episode.psn < value <= requester.sent
        and packet_frame(c, peer, 0, value) < episode.signal_frame  # it may have drawn that NAK
        and not requester.dropped_stop
    )
    hole: i64 = hole_with(c.holes, window, value)
    overtaken_by: i64 = 0 if hole or was_late or cause != state.LOSS else _overtaker(c, peer, value)
    _acknowledge(c, step, requester, window, value - 1, False)
    requester.round += 1
    if syndrome > n.SYNDROME_SEQUENCE:
        return _refused(c, step, requester, value, syndrome)
    if was_late and cause == state.LOSS:
        episode.cause, episode.signals, episode.psn, episode.resolved = state.LATE_NAK, 0, value, False
        episode.start_time = episode.end_time = episode.rewind_time = step.time
    elif (
        cause == state.LOSS
        and episode.cause == state.LATE_NAK
        and episode.psn < value <= episode.last_psn + 1
    ):
        episode.psn, episode.resolved = value, False  # the packet that overtook was discarded, not lost
    elif overtaken_by and (episode.psn != value or episode.cause == state.SILENT_REWIND):
        if episode.psn == value:  # the late packet was taken for a rewind
            episode.cause = 0
        start(c.events, episode, peer, state.LATE_NAK, value, step.time)
        episode.last_psn, episode.origin_frame = overtaken_by - 1, packet_frame(c, peer, 0, overtaken_by)
    elif cause == state.LOSS and is_unheeded:
        episode.cause, episode.psn, episode.resolved = state.LATE_NAK, value, False
        episode.last_psn, episode.signals = value - 1, 0
    elif (
        episode.psn != value
        or episode.resolved
        or (episode.cause == state.RNR) != (cause == state.RNR)
        or not episode.cause
    ):
        if cause == state.LOSS and value == requester.corrupt_psn and is_selective(requester):
            cause = state.CORRUPTION
        # A READ that is asked again puts a second round in flight, and the NAK may be for either.
        is_overlapped: Flag = (episode.cause == state.READ_LOSS and value <= episode.highest) or (
            episode.cause == state.LOSS and not episode.rewinds and requester.reread_psn > 0
        )
        start(c.events, episode, peer, cause, value, step.time)
        origin: Recent = recent_packet(c, peer, 0, step.psn)
        if hole:
            episode.side, episode.origin_frame = state.BEFORE, hole_at(c.holes, hole).frame
        elif is_between_requests(c, requester, value) or (
            requester.read_psn
            and requester.messages
            and message_at(c.messages, requester.first_message).first > value
        ):
            episode.side, episode.origin_frame = state.BEFORE, requester.last_frame
        elif window.lowest <= value <= window.highest:
            episode.side = state.UNKNOWN_SIDE if is_overlapped else state.AFTER
            episode.origin_frame = origin.frame if origin.key == 2 * peer << n.PSN_BITS | step.psn else 0
            if 0 < episode.origin_frame < requester.rewind_frame:  # it passed, but not when it was last sent
                episode.side = state.BEFORE if requester.cursor > value else state.UNKNOWN_SIDE
    if not episode.awaiting:
        episode.signals += 1
    if cause == state.RNR:
        episode.timeouts = 0  # the responder is still there
    episode.awaiting, episode.syndrome, episode.nak_time = True, syndrome, step.time
    episode.signal_frame = episode.signal_frame or step.frame
    return True


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _overtaker(c: Context, direction: i64, value: i64) -> i64:
    """A later PSN that passed between this one and those before it, or 0."""
    before: i64 = packet_frame(c, direction, 0, value - 1)
    own: i64 = packet_frame(c, direction, 0, value)
    earlier: i64
    for earlier in range(value - state.SLACK, value - 1):  # if a rewind came between, they are of two rounds
        frame: i64 = packet_frame(c, direction, 0, earlier)
        if 0 < before < frame < own:
            before = frame
    later: i64
    for later in range(value + 1, value + state.SLACK):
        if 0 < before < packet_frame(c, direction, 0, later) < own:
            return later
    return 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _refused(c: Context, step: Step, requester: Track, value: i64, syndrome: i64) -> Flag:
    event: Event = emit(c.events, state.REFUSED, c.peers[step.direction], value, 0)
    event.frame_2, event.detail = step.frame, syndrome
    message: Message = message_at(c.messages, requester.first_message)
    if requester.messages and message.first <= value and (message.time or message.whole):
        event.frame_1, event.extra = message.frame, message.opcode + 1
        event.address, event.key, event.length = message.address, message.key, message.length
    return True


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _note_credits(step: Step, requester: Track, syndrome: i64, value: i64) -> Flag:
    if not syndrome:
        if not requester.starved_frame or requester.granted_frame or value > requester.acked:
            requester.starved_frame, requester.starved_time, requester.granted_frame = (
                step.frame,
                step.time,
                0,
            )
    elif syndrome == n.SYNDROME_NO_CREDIT_COUNT or value > requester.acked:
        requester.starved_frame = 0  # it was waiting for an answer, not only for credits
    elif not requester.granted_frame:
        requester.granted_frame, requester.granted_time = step.frame, step.time
    return True
