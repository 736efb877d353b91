"""The requester's side of transport tracking: new, late and repeated packets."""

import cython

if not cython.compiled:
    from ibscope import limits
    from ibscope.analysis.tracking import constants as state
    from ibscope.analysis.tracking.events import emit
    from ibscope.analysis.tracking.ib.episodes import start, timed_out_amid_rnr, went_back
    from ibscope.analysis.tracking.ib.messages import begin
    from ibscope.analysis.tracking.ib.packet_rules import check_packet, violation
    from ibscope.analysis.tracking.ib.psns import (
        fewest_bytes,
        is_selective,
        lacks_request,
        packet_frame,
        recent_packet,
        through_read,
        unwrapped,
    )
    from ibscope.analysis.tracking.ib.windows import close_first, hole_with, is_new
    from ibscope.analysis.tracking.records import (
        Context,
        Episode,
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


def request(c: Context, step: Step, track: Track, entry: i64, verb: i64) -> Flag:
    """Says whether it is new."""
    window: Window = window_at(c.windows, 2 * step.direction)
    value: i64 = unwrapped(window, step.psn)
    fresh: Flag = True
    if step.opcode >> 5 == n.TRANSPORT_RD:  # its PSNs belong to an EE context, not to the QP
        return is_new(c.holes, window, value, step.frame)
    if step.flags & state.CORRUPT and _is_out_of_place(track, window, value):
        if track.corrupt_psn <= track.acked:
            track.corrupt_psn = track.cursor + 1
        return False
    if verb == n.VERB_READ and value == track.read_psn and not track.read_length:
        _note_read(step, track, value)
    if verb == n.VERB_READ and _resumes_read(step, track, value):
        through_read(track, window, value)
        _repeat(c, step, track, window, value, verb)
        fresh = False
    elif value > window.highest or _starts_anew(c, step, track, window, value):
        _advance(c, step, track, window, value, entry)
    elif is_new(c.holes, window, value, step.frame) or _was_not_dropped(c, step, track, value, verb):
        more: i64 = _fill_read(c, step, track, window, value) if verb == n.VERB_READ else 0
        track.missing -= 1 + more
        _late(c, step, track, window, value, more, verb)
    elif _fills_unsized_gap(c, step, track, window, value):
        _late(c, step, track, window, value, 0, verb)
    elif not _reuses(c, step, track, window, value):
        fresh = not c.origin_frame and track.sent < value <= track.acked and not _is_in_read(track, value)
        if fresh:  # like the last case, but its own answers have moved on since
            _not_dropped(c, step, track, value, verb)
        else:
            _repeat(c, step, track, window, value, verb)
    elif verb == n.VERB_READ:  # even on a used PSN it is answered, and takes the PSNs of its responses
        track_at(c.tracks, c.peers[step.direction]).round += 1
        if value >= track.read_psn:
            _note_read(step, track, value)
    if verb == n.VERB_READ and not fresh:
        last: i64 = value + (max(step.dma_length, 1) - 1) // fewest_bytes(track)
        track.reread_psn, track.missed_count = max(track.reread_psn, last), 0
    if step.flags & (state.CORRUPT | state.BAD_VCRC) and track.corrupt_psn <= track.acked:
        track.corrupt_psn = value
    if value <= track.cursor:
        track.rewind_frame = step.frame
    track.cursor, track.sent = value, max(track.sent, value)
    return fresh


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _is_out_of_place(track: Track, window: Window, value: i64) -> Flag:
    """For a damaged packet among good ones: whether the damage may be in its PSN."""
    if track.corrupt > track.seen or not window.highest:
        return False
    reach: i64 = window.highest
    if track.read_psn:
        span: i64 = (track.read_length - 1) // n.SMALLEST_MTU if track.read_length else state.IN_FLIGHT
        reach = max(reach, track.read_psn + span)
    return not max(track.acked, window.lowest) <= value <= reach + 1


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _note_read(step: Step, track: Track, value: i64) -> Flag:
    track.read_psn, track.read_frame, track.read_end = value, step.frame, step.address + step.dma_length
    track.read_length = 0 if step.flags & state.CORRUPT else max(step.dma_length, 1)
    return True


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _starts_anew(c: Context, step: Step, track: Track, window: Window, value: i64) -> Flag:
    """A finished connection's QP, used again from the same first PSN."""
    if value != window.lowest or step.time - track.last_time < state.LONG_SILENCE_NS:
        return False
    if track.acked < window.highest or track.sends + track.writes + track.reads + track.atomics < 3:
        return False
    window.highest = track.sent = track.acked = track.read_psn = track.corrupt_psn = track.mtu = 0
    track.reread_psn = track.least_mtu = track.rewound_from = 0
    responses: Window = window_at(c.windows, 2 * c.peers[step.direction] + 1)
    while responses.first_hole:
        close_first(c.holes, responses, responses.highest)
    responses.highest = 0
    return True


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _advance(c: Context, step: Step, track: Track, window: Window, value: i64, entry: i64) -> Flag:
    verb: i64 = c.opcodes[entry + slot.OPCODE_VERB]
    begins: Flag = c.opcodes[entry + slot.OPCODE_BEGINS] != 0
    if track.read_psn:
        if value <= track.read_psn + (track.read_length - 1) // (
            track.mtu or n.LARGEST_MTU << track.mtu_shift
        ):
            _reused(c, step, track.read_frame, True)
        if not track.mtu and value > track.read_psn + 1:
            track.last_opcode = 0  # the READ may have taken fewer PSNs, and the capture missed the rest
        through_read(track, window, value - 1)
        if not track.read_length:
            track.read_psn = 0
    gap: i64 = value - window.highest - 1 if window.highest else -1
    if gap:
        is_new(c.holes, window, value, step.frame)
        track.gaps += gap > 0
        track.missing += max(gap, 0)
    window.highest = value
    sound: Flag = step.flags & (state.HAS_HEADERS | state.MALFORMED | state.CORRUPT) == state.HAS_HEADERS
    if sound:
        sound = not check_packet(c.events, c.opcodes, step, track, -1 if gap else track.last_opcode - 1)
    track.last_opcode = step.opcode + 1 if sound else 0
    if track.starved_frame:
        _resumed(c, step, track, verb)

    message: Message = message_at(c.messages, track.last_message)
    if begins or not track.messages or message.last:
        if track.messages and not message.last:
            message.last, message.time = value - 1, 0
        is_awaited: Flag = c.peers[step.direction] != 0 and step.opcode >> 5 != n.TRANSPORT_UC
        most: i64 = limits.PENDING_MESSAGES if is_awaited else limits.PENDING_MESSAGES_UNPAIRED
        message = begin(c.messages, track, step, value, most)
        if not begins:
            message.whole, message.time = False, 0
    elif gap:
        message.whole = False
        if gap > 1:  # it may be another message by now
            message.time = 0
    message.whole = message.whole and sound
    message.last_time, message.largest = step.time, max(message.largest, step.length)
    if c.opcodes[entry + slot.OPCODE_ENDS]:
        message.last = value
        if verb == n.VERB_WRITE and message.whole:
            size: i64 = (value - message.first) * track.mtu + step.payload
            if size != message.length:
                violation(c.events, step, state.WRONG_LENGTH, size, message.length)
    if verb == n.VERB_READ:
        _note_read(step, track, value)
    return True


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _resumed(c: Context, step: Step, track: Track, verb: i64) -> Flag:
    """A request after an ACK with no credits. It was waiting only if it follows the next grant at once."""
    wait: i64 = track.granted_time - track.starved_time
    needs_credit: Flag = _takes_receive(step, verb)
    is_prompt: Flag = step.time - track.granted_time <= max(wait // 4, state.SHORTEST_CREDIT_STALL_NS)
    if track.granted_frame and needs_credit and is_prompt and wait >= state.SHORTEST_CREDIT_STALL_NS:
        event: Event = emit(c.events, state.CREDIT_STALL, step.direction, step.psn, track.starved_frame)
        event.frame_2, event.frame_3, event.stalled = track.granted_frame, step.frame, wait
    track.starved_frame = track.granted_frame = 0
    return True


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _takes_receive(step: Step, verb: i64) -> Flag:
    return verb == n.VERB_SEND or step.opcode & 31 in (0x09, 0x0B)  # WRITE with Immediate


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _was_not_dropped(c: Context, step: Step, track: Track, value: i64, verb: i64) -> Flag:
    """The two directions of a tap can be out of step, so a packet may follow its own answer."""
    if not track.dropped_start <= value < track.dropped_stop or c.origin_frame or value > track.sent:
        return False
    count: i64 = 1
    if verb == n.VERB_READ:
        responses: Window = window_at(c.windows, 2 * c.peers[step.direction] + 1)
        if hole_with(c.holes, responses, unwrapped(responses, step.psn)):
            return False  # the capture missed the request, and this asks again
        count += (max(step.dma_length, 1) - 1) // fewest_bytes(track)
    count = min(count, track.dropped_stop - value)
    track.dropped_start, track.missing = value + count, track.missing - (count - 1)
    emit(c.events, state.DROPPED, step.direction, value, 0).count = -count
    return True


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _fills_unsized_gap(c: Context, step: Step, track: Track, window: Window, value: i64) -> Flag:
    """Until the MTU is known, a request that is missing after a READ leaves no hole."""
    may_resume: Flag = track.mtu != 0 and value == track.acked + 1
    return (
        not (c.origin_frame or may_resume)
        and c.peers[step.direction] != 0
        and value > track.reread_psn
        and lacks_request(c, track, window, value)
    )


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _not_dropped(c: Context, step: Step, track: Track, value: i64, verb: i64) -> Flag:
    count: i64 = 1
    if verb == n.VERB_READ and step.dma_length:
        count = (step.dma_length - 1) // (track.mtu or n.LARGEST_MTU << track.mtu_shift) + 1
        _note_read(step, track, value)
    track.missing -= count
    emit(c.events, state.DROPPED, step.direction, value, 0).count = -count
    return True


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _is_in_read(track: Track, value: i64) -> Flag:
    return (
        track.read_psn
        < value
        <= track.read_psn + (track.read_length - 1) // (track.mtu or n.LARGEST_MTU << track.mtu_shift)
    )


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _fill_read(c: Context, step: Step, track: Track, window: Window, value: i64) -> i64:
    """A READ that fills a gap takes the PSNs of its responses too. Returns how many more that are."""
    hole: Hole = hole_at(c.holes, hole_with(c.holes, window, value + 1))
    more: i64 = min(hole.stop - value - 1, (max(step.dma_length, 1) - 1) // fewest_bytes(track))
    if hole.start != value + 1 or more <= 0:
        return 0
    hole.start = value + more
    is_new(c.holes, window, value + more, 0)
    return more


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _late(c: Context, step: Step, track: Track, window: Window, value: i64, more: i64, verb: i64) -> Flag:
    """A packet that fills a gap, and `more` PSNs. Unless a retransmission was asked for, it is reordered."""
    episode: Episode = episode_at(c.episodes, step.direction)
    is_overdue: Flag = step.time - episode.rewind_time >= state.LATENESS_NS  # so a timer has sent it
    is_retrying: Flag = not episode.resolved and (window.highest == episode.highest or is_overdue)
    if episode.awaiting or (episode.rewinds > 0 and (value > track.cursor or is_retrying)):
        if episode.cause == state.TIMEOUT and not episode.resolved:
            episode.side = state.BEFORE
        return _repeat(c, step, track, window, value, verb)
    if episode.cause != state.LATE or episode.resolved:
        start(c.events, episode, step.direction, state.LATE, value, step.time)
        episode.origin_frame, episode.repeat_frame = track.last_frame, step.frame
        episode.side = state.ACK_LOST if value <= track.acked else state.UNKNOWN_SIDE
    episode.psn, episode.last_psn = min(episode.psn, value), max(episode.last_psn, value + more)
    if value != track.cursor + 1 or not episode.signals:
        episode.last_wait, episode.rewind_time = step.time - track.last_time, step.time
    episode.signals += 1
    episode.last_repeat_frame = step.frame
    return True


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _reuses(c: Context, step: Step, track: Track, window: Window, value: i64) -> Flag:
    """Whether this is another request than the one that had its PSN."""
    if step.flags & (state.CORRUPT | state.MALFORMED) or value == track.corrupt_psn:
        return False
    if c.origin_frame:
        # A buffer may change under a retransmission; that cannot be the reason once it is acknowledged.
        is_settled: Flag = value <= track.acked or step.time - c.origin_time < state.MIRROR_NS
        if c.differs == 2 or (
            c.differs == 1
            and is_settled
            and value <= track.cursor
            and not episode_at(c.episodes, step.direction).awaiting
        ):
            return _reused(c, step, c.origin_frame, False)
    elif _is_in_read(track, value):
        return _reused(c, step, track.read_frame, True)
    return False


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _reused(c: Context, step: Step, earlier_frame: i64, in_read: Flag) -> Flag:
    event: Event = emit(c.events, state.REUSED, step.direction, step.psn, earlier_frame)
    event.frame_2, event.detail = step.frame, in_read
    track_at(c.tracks, step.direction).reused_psn = unwrapped(
        window_at(c.windows, 2 * step.direction), step.psn
    )
    return True


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _repeat(c: Context, step: Step, track: Track, window: Window, value: i64, verb: i64) -> Flag:
    episode: Episode = episode_at(c.episodes, step.direction)
    if step.opcode >> 5 == n.TRANSPORT_UC:  # it never retries, so this can only be a copy
        emit(c.events, state.COPIED, step.direction, step.psn, c.origin_frame).frame_2 = step.frame
        track.copies += 1
        return True
    if (
        episode.cause == state.LATE
        and value == track.cursor + 1
        and episode.last_repeat_frame == track.last_frame
    ):
        # The late packet was the start of a rewind after all.
        episode.cause = state.TIMEOUT if episode.last_wait >= state.SHORTEST_TIMER_NS else state.SILENT_REWIND
        episode.signals, episode.rewinds, episode.timeouts = 0, 1, 1
        if episode.side != state.ACK_LOST:
            episode.side = state.BEFORE
        elif verb == n.VERB_READ or verb == n.VERB_ATOMIC:  # it had arrived, and only the capture lacks it
            episode.cause, episode.side = state.READ_LOSS, state.UNKNOWN_SIDE
        episode.start_time = episode.rewind_time - episode.last_wait
        episode.first_wait, episode.highest = episode.last_wait, window.highest
    elif episode.awaiting:
        if value <= max(track.cursor, episode.psn):  # or it is an earlier round's, and crossed the NAK
            if episode.cause == state.RNR:
                timed_out_amid_rnr(c.events, episode, step)
            went_back(episode, step, window.highest)
    elif (
        episode.cause == state.RNR
        and episode.nak_time >= episode.rewind_time
        and step.time - episode.resolved_time < state.LATENESS_NS
    ):  # the capture missed the start of this retry, and its answer has come
        episode.awaiting = True
        went_back(episode, step, window.highest)
    elif _was_only_late(step, track, episode, value):
        episode.cause, episode.last_psn, episode.awaiting = state.LATE_NAK, episode.psn, True
        went_back(episode, step, window.highest)
    elif _is_overtaken(c, step, track, episode, value, verb):
        if not episode.rewinds:  # the NAK's, though an earlier round has answered it since
            episode.awaiting = True
            went_back(episode, step, window.highest)
        episode.highest = window.highest
    elif (
        value <= track.cursor
        or not episode.rewinds
        or value > episode.highest
        or (verb == n.VERB_READ and _resumes_read(step, track, value))
    ):
        # With no progress since, it is the same trouble even if the capture missed the first packet of it.
        is_same: Flag = value == episode.psn or (
            not episode.resolved and (c.peers[step.direction] != 0 or window.highest == episode.highest)
        )
        if _is_echo(c, step, track, episode, value, verb):
            episode.highest = window.highest
        elif not is_same or not episode.rewinds:
            _unprompted(c, step, track, episode, value, verb)
            went_back(episode, step, window.highest)
        elif step.time - episode.rewind_time >= state.SHORTEST_TIMER_NS:
            if episode.cause == state.SILENT_REWIND:
                episode.cause = state.TIMEOUT
            elif episode.cause == state.RNR:
                timed_out_amid_rnr(c.events, episode, step)
            if not episode.signals:
                episode.psn = min(episode.psn, value)
            went_back(episode, step, window.highest)
        else:
            episode.highest = window.highest
    episode.bytes, track.rewound_from = episode.bytes + step.length, track.sent
    if episode.asked and value <= episode.psn:
        is_mirrored: Flag = 4 * track.copies > track.seen and step.time - c.origin_time < state.MIRROR_NS
        episode.asked += episode.asked == 1 or value != track.cursor or not is_mirrored
    if _takes_receive(step, verb):
        episode.takes_receive = True
    if step.length <= track.largest_passed:
        episode.has_small = True
    episode.largest, episode.end_time = max(episode.largest, step.length), step.time
    return True


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _was_only_late(step: Step, track: Track, episode: Episode, value: i64) -> Flag:
    """Whether this is the rewind for a NAK, though the packet has turned up without it."""
    if episode.cause != state.LOSS or value != episode.psn or episode.signals != 1:
        return False
    if not episode.rewinds:  # the responder has acknowledged it
        is_first: Flag = episode.origin_frame != 0 and value > track.rewound_from
        return is_first and step.time - episode.nak_time < state.LATENESS_NS
    return (  # it has filled its gap, alone
        episode.side == state.BEFORE
        and episode.bytes == step.length
        and value <= track.cursor
        and value < episode.highest
        and step.time - episode.rewind_time < state.SHORTEST_TIMER_NS
    )


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _is_echo(c: Context, step: Step, track: Track, episode: Episode, value: i64, verb: i64) -> Flag:
    """A rewind repeats a later READ, and the ACK of a repeat before it skips that READ, so it comes again.

    Or the first round's responses, still on their way, skip those that the requester has just discarded.
    """
    peer: i64 = c.peers[step.direction]
    responses: Window = window_at(c.windows, 2 * peer + 1)
    if (
        episode.cause not in (state.READ_LOSS, state.CORRUPTION)
        or not episode.rewinds
        or value <= episode.psn
    ):
        return False
    if verb == n.VERB_READ:
        if value > track.reread_psn or hole_with(c.holes, responses, unwrapped(responses, step.psn)):
            return False
        if episode.asked and episode.answers and not episode.has_repeats and value <= episode.last_psn:
            return True
    elif verb != n.VERB_ATOMIC or value > episode.highest or not packet_frame(c, peer, 1, value):
        return False
    return (
        value <= track.acked
        and c.origin_frame != 0
        and step.time - episode.rewind_time < state.SHORTEST_TIMER_NS
    )


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _was_out_of_order(c: Context, peer: i64, episode: Episode, value: i64) -> Flag:
    """Whether the response with this PSN overtook the one before it, or was itself overtaken."""
    frame: i64 = packet_frame(c, peer, 1, value)
    if not frame or recent_packet(c, peer, 1, value & 0xFFFFFF).time < episode.end_time:
        return False  # what came after it may be repeats
    before: i64 = 0
    apart: i64
    for apart in range(1, state.SLACK):
        if 0 < packet_frame(c, peer, 1, value + apart) < frame:
            return True
        before = before or packet_frame(c, peer, 1, value - apart)
    return frame < before


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _is_overtaken(c: Context, step: Step, track: Track, episode: Episode, value: i64, verb: i64) -> Flag:
    """While READs are asked again, NAKs and ACKs that skip one make rewinds that their answers overtake."""
    silence: i64 = step.time - track_at(c.tracks, c.peers[step.direction]).last_time
    is_prompt: Flag = c.origin_frame != 0 and 2 * silence < step.time - c.origin_time  # no timer ran out
    is_owed: Flag = track.reread_psn > 0 and episode.cause == state.LOSS and not episode.rewinds
    if is_owed and verb == n.VERB_READ:  # the rewind begins wherever an earlier round's responses had got to
        return track.acked < value <= track.reread_psn
    if is_owed and is_prompt and value == track.cursor + 1:
        return True
    return (
        track.reread_psn > 0
        and verb != n.VERB_READ
        and verb != n.VERB_ATOMIC
        and (episode.cause == state.LOSS or episode.cause == state.READ_LOSS)
        and value <= track.cursor
        and (value <= min(track.acked, episode.highest) or is_prompt or not episode.rewinds)
    )


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _unprompted(c: Context, step: Step, track: Track, episode: Episode, value: i64, verb: i64) -> Flag:
    """Begins the episode of a rewind that no NAK asked for."""
    frame: i64 = c.origin_frame
    time: i64 = c.origin_time
    if not frame:
        oldest: Message = message_at(c.messages, track.first_message)
        is_known: Flag = track.messages > 0 and oldest.first <= value
        frame, time = (oldest.frame, oldest.last_time) if is_known else (track.last_frame, track.last_time)
    cause: i64 = state.TIMEOUT if step.time - time >= state.SHORTEST_TIMER_NS else state.SILENT_REWIND
    side: i64 = state.ACK_LOST if value <= track.acked else state.UNKNOWN_SIDE
    peer: i64 = c.peers[step.direction]
    responses: Window = window_at(c.windows, 2 * peer + 1)
    as_response: i64 = unwrapped(responses, step.psn)
    if verb == n.VERB_READ and (
        _resumes_read(step, track, value) or as_response <= responses.highest or value <= track.acked
    ):
        cause, side, time = state.READ_LOSS, state.UNKNOWN_SIDE, step.time
        if responses.highest:
            is_missing: Flag = (
                as_response > responses.highest or hole_with(c.holes, responses, as_response) != 0
            )
            side = state.BEFORE if is_missing or as_response < responses.lowest else state.AFTER
            if value <= track.reread_psn and not hole_with(c.holes, responses, as_response):
                side = state.UNKNOWN_SIDE  # what passed may be from another round than what was lost
            time = track_at(c.tracks, peer).last_time
            frame = track.missed_frame if track.missed_count else track_at(c.tracks, peer).last_frame
        track_at(c.tracks, peer).round += 1
    elif verb == n.VERB_ATOMIC and value < track.acked:  # a later answer that skips it forces this
        cause, time = state.READ_LOSS, track_at(c.tracks, peer).last_time
        side = state.AFTER if packet_frame(c, peer, 1, value) else state.BEFORE
    elif (
        side == state.UNKNOWN_SIDE
        and track.messages == 1
        and not message_at(c.messages, track.last_message).last
    ):
        side = state.BEFORE  # the end of the message never came by
    if value <= track.corrupt_psn and is_selective(track):
        cause = state.CORRUPTION
    # Responses of two rounds mingle, so only the first shows their order. Later ones go by what it showed.
    is_first_round: Flag = value > max(track.reread_psn, episode.highest)
    is_reordered: Flag = False
    is_last: Flag = is_first_round and as_response == responses.highest  # only a timer can find it missing
    if cause == state.READ_LOSS and (is_last or step.time - time < state.LATENESS_NS):
        if side != state.BEFORE:
            is_reordered = (
                _was_out_of_order(c, peer, episode, value) if is_first_round else episode.is_reordered != 0
            )
        elif episode.is_reordered and step.time - episode.rewind_time < state.SHORTEST_TIMER_NS:
            is_reordered = as_response > responses.highest  # the responder broke off to start again
    start(c.events, episode, step.direction, cause, value, time)
    episode.is_reordered = is_reordered
    if cause == state.READ_LOSS and side == state.BEFORE and is_first_round:
        episode.asked, episode.last_psn = 1, max(value, track.acked)
    episode.side, episode.origin_frame, episode.resolved = side, frame, side == state.ACK_LOST
    episode.is_whole = c.origin_frame != 0
    return True


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _resumes_read(step: Step, track: Track, value: i64) -> Flag:
    """A READ that was answered in part is asked again from the middle, on a PSN that no request had."""
    packets: i64 = value - track.read_psn
    done: i64 = track.read_length - step.dma_length
    return (
        track.read_psn > 0
        and packets > 0
        and step.address + step.dma_length == track.read_end
        and done >= n.SMALLEST_MTU * packets
    )
