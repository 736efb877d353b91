"""Keeps each requester's recent runs, and hands them over as an episode when there is trouble to explain.

Trouble is a NAK or a repeated request. Nothing here guesses at its cause. An episode stays open for as long
as that costs nothing, so that whoever explains it also sees what came afterwards.
"""

from ibscope.analysis.tracking import constants as state
from ibscope.analysis.tracking.ib.psns import fewest_bytes
from ibscope.analysis.tracking.records import (
    Context,
    Episode,
    Run,
    Step,
    Track,
    episode_at,
    run_at,
    track_at,
    window_at,
)
from ibscope.native import Flag, i64, serial_distance
from ibscope.wire import numbers as n
from ibscope.wire.psn import PSN_COUNT


def begin_run(c: Context, requester: i64, step: Step, kind: i64, psn: i64) -> i64:
    """Append a run that has no packets yet to the requester's episode, and return its row."""
    episode: Episode = episode_at(c.episodes, requester)
    track: Track = track_at(c.tracks, requester)
    if not episode.recovery_psn:
        if episode.runs >= episode.trim_at:
            _trim(c, requester, track.acked + 1, state.RUNS_KEPT)
    elif episode.runs >= (
        state.RUNS_RECOVERED if track.acked > episode.recovery_psn else state.RUNS_PER_EPISODE
    ):
        close(c, requester, False)
        _trim(c, requester, track.acked + 1, state.RUNS_KEPT)

    pool: Run = run_at(c.runs, 0)
    row: i64 = pool.next
    if row:
        pool.next = run_at(c.runs, row).next
    else:
        pool.packets += 1
        row = pool.packets
    if episode.runs:
        run_at(c.runs, episode.last_run).next = row
    else:
        episode.first_run = row
    episode.last_run = row
    episode.runs += 1

    run: Run = run_at(c.runs, row)
    run.kind, run.psn, run.frame, run.time, run.opcode = kind, psn, step.frame, step.time, step.opcode
    run.size = run.largest = run.smallest = step.length
    run.bytes = run.origin_frame = run.origin_time = 0
    run.packets = run.repeats = run.next = 0
    run.flags = run.syndrome = 0
    run.extension = step.dma_length if kind <= state.OLD_REQUESTS else step.key & 0xFFFFFF
    return row


def extend(run: Run, step: Step, psn: i64) -> None:
    """Make this packet the run's last."""
    run.last_psn, run.last_frame, run.last_time = psn, step.frame, step.time
    run.packets += 1
    run.bytes += step.length
    run.largest, run.smallest = max(run.largest, step.length), min(run.smallest, step.length)


def turn_back(c: Context, requester: i64, psn: i64) -> None:
    """Call this before a NAK or a step back. It closes the open episode if this PSN is no part of it."""
    episode: Episode = episode_at(c.episodes, requester)
    if not episode.recovery_psn:
        return
    # Answers to a needless retry still come when the next retry has begun, so those stay together.
    is_separate: Flag = psn > episode.recovery_psn and not episode.has_timer
    if is_separate or (episode.runs >= state.RUNS_RECOVERED and psn > episode.psn):
        close(c, requester, False)
        _trim(c, requester, psn - 1, 0)


def note_trouble(c: Context, requester: i64, psn: i64) -> None:
    """A NAK named this PSN, or it was sent again."""
    episode: Episode = episode_at(c.episodes, requester)
    episode.psn, episode.recovery_psn = psn, max(psn, window_at(c.windows, 2 * requester).highest)


def close(c: Context, requester: i64, is_last: Flag) -> None:
    """Copy the requester's episode out to be explained, if it has any trouble. Its runs stay as
    background.
    """
    episode: Episode = episode_at(c.episodes, requester)
    if not episode.recovery_psn:
        return
    track: Track = track_at(c.tracks, requester)
    closed: Episode = episode_at(c.closed_episodes, c.closed_episode_count)
    c.closed_episode_count += 1
    closed.requester, closed.responder, closed.is_last = requester, c.peers[requester], is_last
    closed.first_run, closed.runs, closed.shape = c.closed_run_count, episode.runs, _shape(c, episode, track)
    closed.first_psn = track.first_psn
    closed.round_trip, closed.mtu, closed.psn_offset = track.round_trip, fewest_bytes(track), 0
    whole: i64 = window_at(c.windows, 2 * requester).whole_psn
    if whole:
        closed.psn_offset = whole - track.cursor - serial_distance(whole, track.cursor, n.PSN_BITS)
    row: i64 = episode.first_run
    while row:
        run: Run = run_at(c.runs, row)
        _copy(run_at(c.closed_runs, c.closed_run_count), run)
        c.closed_run_count += 1
        run.flags |= state.SETTLED
        row = run.next
    episode.recovery_psn = episode.awaits_rewind = episode.has_timer = 0
    if run_at(c.runs, track.request_run).kind == state.OLD_REQUESTS:
        track.request_run = 0


def forget(c: Context, requester: i64) -> None:
    """Drop all of a requester's runs, because its PSNs start again."""
    track: Track = track_at(c.tracks, requester)
    close(c, requester, False)
    track.request_run = track.answer_run = 0
    _trim(c, requester, window_at(c.windows, 2 * requester).highest + PSN_COUNT, 0)


def _trim(c: Context, requester: i64, below: i64, keep: i64) -> None:
    """Drop runs that end below a PSN, oldest first, until `keep` are left. Drop others if too many remain."""
    episode: Episode = episode_at(c.episodes, requester)
    track: Track = track_at(c.tracks, requester)
    most: i64 = state.RUNS_UNANSWERED if c.peers[requester] else state.RUNS_KEPT
    before: i64 = 0
    row: i64 = episode.first_run if episode.runs else 0
    while row and episode.runs > keep:
        run: Run = run_at(c.runs, row)
        following: i64 = run.next
        is_old: Flag = run.last_psn + run.read_length // n.SMALLEST_MTU < below or episode.runs > most
        if is_old and row != track.request_run and row != track.answer_run:
            if before:
                run_at(c.runs, before).next = following
            else:
                episode.first_run = following
            if not following:
                episode.last_run = before
            run.next = run_at(c.runs, 0).next
            run_at(c.runs, 0).next = row
            episode.runs -= 1
        else:
            before = row
        row = following
    episode.trim_at = episode.runs + state.RUNS_KEPT + episode.runs // 2


def _shape(c: Context, episode: Episode, track: Track) -> i64:
    """Hash all that can decide the cause of the commonest episode: NAKs for one lost PSN, obeyed at once.

    That is the order and kinds of its runs, and where each lies relative to the NAK's PSN, to the highest
    PSN sent, and to the run before it. Any other episode gets 0.
    """
    shape: i64 = 1 + (episode.psn < track.first_psn)
    nak_time: i64 = 0
    nak_psn: i64 = 0
    naks: i64 = 0
    rewinds: i64 = 0
    previous: i64 = 0
    row: i64 = episode.first_run
    while row:
        run: Run = run_at(c.runs, row)
        if not run.flags & state.SETTLED:
            if run.kind >= state.SEQUENCE_NAK:
                if run.kind != state.SEQUENCE_NAK or (naks and (rewinds or run.psn != nak_psn)):
                    return 0
                naks, nak_psn, nak_time = naks + 1, run.psn, run.time
            elif run.flags & state.GOES_BACK:
                rewinds += 1
                if not naks or run.time - nak_time >= state.SURE_TIMER_NS:
                    return 0
        traits: i64 = (run.kind * 512 + run.flags) * 3 + (run.repeats > 0) + (run.repeats == run.packets)
        traits = (traits * 5 + _near(run.psn - episode.psn)) * 5 + _near(run.last_psn - episode.psn)
        traits = (traits * 5 + _near(run.last_psn - episode.recovery_psn)) * 2 + (run.read_length > 0)
        if run.kind <= state.OLD_REQUESTS:
            traits, previous = traits * 5 + _near(run.psn - previous), run.last_psn
        shape = (shape * 8191 + traits) % _large_prime()
        row = run.next
    return shape + 1 if naks and rewinds <= 1 else 0


def _near(distance: i64) -> i64:
    return min(max(distance, -2), 2) + 2


def _large_prime() -> i64:
    one: i64 = 1  # a literal this large would be a Python object
    return (one << 49) - 81


def _copy(copy: Run, run: Run) -> None:
    copy.kind, copy.flags, copy.opcode, copy.syndrome = run.kind, run.flags, run.opcode, run.syndrome
    copy.psn, copy.frame, copy.time, copy.size = run.psn, run.frame, run.time, run.size
    copy.last_psn, copy.last_frame, copy.last_time = run.last_psn, run.last_frame, run.last_time
    copy.origin_frame, copy.origin_time, copy.read_length = run.origin_frame, run.origin_time, run.read_length
    copy.packets, copy.repeats, copy.bytes = run.packets, run.repeats, run.bytes
    copy.largest, copy.smallest, copy.extension = run.largest, run.smallest, run.extension
