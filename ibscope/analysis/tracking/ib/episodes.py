"""An episode is everything that follows from one PSN's trouble, so that one cause gives one event."""

import cython

if not cython.compiled:
    from ibscope.analysis.tracking import constants as state
    from ibscope.analysis.tracking.events import emit
    from ibscope.analysis.tracking.records import Episode, Event, Step, Track
    from ibscope.native import Flag, WritableBytes, i64


_ACKNOWLEDGE = cython.declare(i64, 0x11)  # the one response without data


def start(events: WritableBytes, episode: Episode, direction: i64, cause: i64, psn: i64, time: i64) -> Flag:
    """Reports the last episode, and begins the next."""
    if episode.cause:
        _report(events, episode, direction, episode.cause)
    episode.cause, episode.side, episode.psn, episode.last_psn = cause, state.UNKNOWN_SIDE, psn, psn
    episode.start_time = episode.rewind_time = episode.end_time = time
    episode.origin_frame = episode.signal_frame = episode.repeat_frame = episode.last_repeat_frame = 0
    episode.signals = episode.rewinds = episode.timeouts = episode.bytes = episode.largest = 0
    episode.first_wait = episode.last_wait = episode.resolved_time = episode.syndrome = episode.highest = 0
    episode.round_trip = episode.asked = episode.answers = 0
    episode.awaiting = episode.resolved = episode.is_whole = episode.has_small = False
    episode.takes_receive = episode.is_reordered = episode.has_repeats = False
    return True


def went_back(episode: Episode, step: Step, highest: i64) -> Flag:
    episode.last_wait = step.time - episode.rewind_time
    if not episode.rewinds:
        episode.first_wait, episode.repeat_frame = episode.last_wait, step.frame
    episode.rewinds += 1
    if not episode.awaiting:
        episode.timeouts += 1
    episode.awaiting = False
    episode.rewind_time, episode.last_repeat_frame, episode.highest = step.time, step.frame, highest
    return True


def timed_out_amid_rnr(events: WritableBytes, episode: Episode, step: Step) -> Flag:
    """Call it before an RNR episode goes back. Says whether it is another timer's doing than the NAK's."""
    code: i64 = episode.syndrome & 31 or 32
    timer: i64 = 10_000 if code == 1 else (15_000 if code & 1 else 10_000) << code // 2
    wait: i64 = step.time - (episode.nak_time if episode.awaiting else episode.rewind_time)
    if episode.awaiting and wait < 2 * timer + state.LATENESS_NS:
        return False
    frame: i64 = episode.last_repeat_frame or episode.origin_frame
    event: Event = emit(events, state.TIMEOUT, step.direction, step.psn, frame)
    event.frame_3, event.stalled, event.key, event.extra = step.frame, wait, wait, 1
    if episode.awaiting:
        event.detail = state.AMID_RNR | state.AFTER_NAK | state.BEFORE
    else:
        event.detail = state.AMID_RNR | (state.ACK_LOST if episode.resolved else _wait_class(wait))
    return True


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _wait_class(wait: i64) -> i64:
    """Keeps waits of different lengths in different tallies."""
    shift: i64 = 1
    while wait >> shift >= 32:
        shift += 1
    return (16 * shift + (wait >> shift & 15)) << state.WAIT_SHIFT


def answered(episode: Episode, step: Step, track: Track, value: i64) -> Flag:
    """A response acknowledged `value`. A timer that is shorter than the round trip shows here."""
    if value < episode.psn:
        return False
    if episode.cause == state.LATE_NAK and value <= episode.last_psn:
        return False  # the late packet was taken, but what overtook it must still come again
    if episode.asked and value == episode.psn and step.opcode & 31 != _ACKNOWLEDGE:
        episode.answers += 1
        if episode.answers == episode.asked:  # the first was only slow, or overtaken
            episode.is_reordered = episode.last_psn > episode.psn
            episode.round_trip = 0 if episode.is_reordered else episode.resolved_time - episode.start_time
    round_trip: i64 = 0
    if not episode.resolved:
        episode.resolved, episode.resolved_time, episode.awaiting = True, step.time, False
        round_trip = max(step.time - episode.rewind_time, track.round_trip)
        # Or the answer came too soon to be the retry's. With a far longer timer, queues had emptied instead.
        if round_trip > episode.first_wait or (
            2 * (step.time - episode.rewind_time) < track.round_trip
            and episode.first_wait < 16 * track.round_trip
        ):
            round_trip = max(round_trip, step.time - episode.start_time)
        else:
            round_trip = 0
    elif (
        value <= min(track.acked, episode.highest)
        and episode.side != state.ACK_LOST
        and 2 * (step.time - episode.resolved_time) >= episode.first_wait
    ):
        # A second answer, as long after the first as the retry was after the original: both arrived.
        round_trip = episode.resolved_time - episode.start_time
    if round_trip and episode.cause == state.TIMEOUT:
        episode.cause, episode.round_trip, episode.signal_frame = state.NEEDLESS, round_trip, step.frame
    return True


def conclude(events: WritableBytes, episode: Episode, direction: i64, moved_on: Flag, time: i64) -> Flag:
    """The capture ends at `time`. `moved_on` says that the requester gave a sign of progress."""
    if episode.side == state.ACK_LOST or (episode.cause == state.READ_LOSS and episode.resolved):
        is_stuck: Flag = episode.timeouts >= 6
    else:
        gave_up: Flag = time - episode.rewind_time > 16 * max(episode.last_wait, state.SHORTEST_TIMER_NS)
        is_stuck = not episode.resolved and (
            episode.timeouts >= 2 or (episode.rewinds >= 3 and (episode.cause != state.RNR or gave_up))
        )
    if not is_stuck or moved_on:
        return _report(events, episode, direction, episode.cause)
    return _report(events, episode, direction, state.STUCK)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _report(events: WritableBytes, episode: Episode, direction: i64, kind: i64) -> Flag:
    was_answered: Flag = (kind == state.TIMEOUT and episode.side == state.ACK_LOST) or (
        kind == state.READ_LOSS and episode.side == state.AFTER and episode.is_whole != 0
    )
    if kind == state.READ_LOSS and episode.is_reordered:
        kind, episode.side = state.LATE_NAK, state.OF_RESPONSES
    elif kind == state.READ_LOSS and episode.round_trip > episode.first_wait >= state.SHORTEST_TIMER_NS:
        kind = state.NEEDLESS
    elif was_answered and episode.timeouts >= 2 + (
        kind == state.READ_LOSS and episode.first_wait < state.SHORTEST_TIMER_NS
    ):
        kind = state.NEEDLESS  # it is unlikely that every one of those answers was lost
    event: Event = emit(events, kind, direction, episode.psn, episode.origin_frame)
    event.frame_2, event.frame_3 = episode.signal_frame, episode.repeat_frame
    event.frame_4 = episode.last_repeat_frame
    event.count = episode.timeouts if kind == state.STUCK else episode.signals or episode.rewinds
    event.stalled, event.bytes = max(episode.end_time - episode.start_time, 0), episode.bytes
    event.key, event.address = max(episode.first_wait, 0), max(episode.last_wait, 0)
    event.length, event.extra, event.detail = episode.largest, episode.rewinds, episode.side
    if kind == state.NEEDLESS:
        event.detail = episode.round_trip
    elif kind == state.TIMEOUT and episode.takes_receive and episode.side != state.ACK_LOST:
        event.detail |= _wait_class(event.key)
    elif kind == state.RNR:
        event.detail = episode.syndrome
    elif kind == state.STUCK:
        event.detail |= episode.cause << 8 | episode.syndrome << 16
        if episode.cause == state.TIMEOUT and episode.has_small:
            event.length = 0  # size is not the trouble, or that frame would have drawn an ACK or a NAK
    return True
