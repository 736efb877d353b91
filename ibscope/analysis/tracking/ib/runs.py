"""Predicts a reliable connection's next packet. That packet extends a run, and any other begins a new one."""

from ibscope.analysis.tracking import constants as state
from ibscope.analysis.tracking.ib.episodes import begin_run, extend, note_trouble, turn_back
from ibscope.analysis.tracking.ib.psns import most_bytes, recent_packet
from ibscope.analysis.tracking.records import (
    Context,
    Episode,
    Recent,
    Run,
    Step,
    Track,
    episode_at,
    message_at,
    run_at,
    track_at,
)
from ibscope.decode import constants as slot
from ibscope.native import Flag, i64
from ibscope.wire import numbers as n


def note_request(c: Context, step: Step, track: Track, psn: i64, kind: i64, flags: i64) -> None:
    """Add a request to a run of this kind. `flags` has FILLS and GOES_BACK where the tracker knows them."""
    run: Run = run_at(c.runs, track.request_run)
    if kind == state.OLD_REQUESTS:
        flags |= state.GOES_BACK if psn <= track.cursor else 0
        flags |= state.OLDER_IP_ID if c.ip_id_step < 0 and not c.has_same_ip_id else 0
    is_expected: Flag = psn == track.cursor_end + 1 and not flags & (state.GOES_BACK | state.OLDER_IP_ID)
    if not is_expected or run.kind != kind or is_paused(c, step.direction, run, step):
        run = _begin_requests(c, step, track, psn, kind, flags)
    extend(run, step, psn)
    run.read_length = step.dma_length if step.opcode & 31 == n.OPERATION_READ else 0
    entry: i64 = step.opcode * slot.OPCODE_WIDTH
    if run.packets == 1 and c.opcodes[entry + slot.OPCODE_BEGINS]:
        run.flags |= state.BEGINS_MESSAGE
    run.flags = run.flags & ~state.ENDS_MESSAGE | (
        state.ENDS_MESSAGE if c.opcodes[entry + slot.OPCODE_ENDS] else 0
    )
    if takes_receive(step.opcode):
        run.flags |= state.TAKES_RECEIVE
    if kind == state.OLD_REQUESTS and not flags & state.FILLS:
        if not run.repeats:
            note_trouble(c, step.direction, min(run.psn, _unanswered_psn(c, step.direction, run)))
        run.repeats += 1
    track.cursor_end = psn + ((run.read_length - 1) // most_bytes(track) if run.read_length else 0)


def note_answer(c: Context, step: Step, requester: i64, psn: i64, flags: i64) -> None:
    """Add an ACK or a response to a run. `flags` has SKIPS and FILLS where the tracker knows them."""
    track: Track = track_at(c.tracks, requester)
    run: Run = run_at(c.runs, track.answer_run)
    kind: i64 = state.NEW_ANSWERS
    if psn <= track.answered:
        kind = state.OLD_ACKS if step.opcode & 31 == n.OPERATION_ACKNOWLEDGE else state.OLD_RESPONSES
        is_next: Flag = psn >= run.last_psn if kind == state.OLD_ACKS else psn == run.last_psn + 1
        flags = flags & state.FILLS | (0 if is_next else state.SKIPS)
        flags |= state.OLDER_IP_ID if c.ip_id_step < 0 and not c.has_same_ip_id else 0
    if flags & (state.SKIPS | state.OLDER_IP_ID) or run.kind != kind or is_paused(c, requester, run, step):
        track.answer_run = begin_run(c, requester, step, kind, psn)
        run = run_at(c.runs, track.answer_run)
        run.flags, run.read_length = flags, 0
    extend(run, step, psn)
    run.repeats += kind == state.OLD_RESPONSES and not flags & state.FILLS
    track.answer_cursor, track.answered = psn, max(track.answered, psn)


def note_nak(c: Context, step: Step, requester: i64, psn: i64, syndrome: i64) -> None:
    """Give a NAK a run of its own, and end the runs before it, so that its place among them is exact."""
    track: Track = track_at(c.tracks, requester)
    kind: i64 = state.RNR_NAK if syndrome < n.SYNDROME_SEQUENCE else state.SEQUENCE_NAK
    if syndrome > n.SYNDROME_SEQUENCE:
        kind = state.FATAL_NAK
    else:
        turn_back(c, requester, psn)
    run: Run = run_at(c.runs, begin_run(c, requester, step, kind, psn))
    extend(run, step, psn)
    run.syndrome, run.read_length = syndrome, 0
    if track.messages and message_at(c.messages, track.first_message).first <= psn:
        run.opcode = message_at(c.messages, track.first_message).opcode
    origin: Recent = recent_packet(c, requester, 0, step.psn)
    if origin.key == 2 * requester << n.PSN_BITS | step.psn:
        run.origin_frame, run.origin_time = origin.frame, origin.time
    track.request_run = track.answer_run = 0
    if kind != state.FATAL_NAK:
        note_trouble(c, requester, psn)
        episode_at(c.episodes, requester).awaits_rewind = True


def takes_receive(opcode: i64) -> Flag:
    """Whether a request needs a posted receive: any SEND, and the last packet of a WRITE with Immediate."""
    return n.OPERATIONS_WITH_RECEIVE >> (opcode & 31) & 1 != 0


def is_paused(c: Context, requester: i64, run: Run, step: Step) -> Flag:
    """Whether a silence ends the run. It does until an episode is over, since it may be a timer's wait."""
    if step.time - run.last_time < state.SHORTEST_TIMER_NS:
        return False
    episode: Episode = episode_at(c.episodes, requester)
    return episode.has_timer != 0 or episode.recovery_psn > track_at(c.tracks, requester).acked


def _unanswered_psn(c: Context, requester: i64, run: Run) -> i64:
    """The PSN that the trouble is about: a run that only continues a rewind keeps the episode's."""
    episode: Episode = episode_at(c.episodes, requester)
    return episode.psn if episode.recovery_psn and not run.flags & state.GOES_BACK else run.psn


def _begin_requests(c: Context, step: Step, track: Track, psn: i64, kind: i64, flags: i64) -> Run:
    episode: Episode = episode_at(c.episodes, step.direction)
    if flags & state.GOES_BACK:
        turn_back(c, step.direction, psn)
        wait: i64 = step.time - (c.origin_time if c.origin_frame else track.last_time)
        if not episode.awaits_rewind and wait >= state.SHORTEST_TIMER_NS:
            episode.has_timer = True
        episode.awaits_rewind, track.answer_run = False, 0
        if 4 * track.copies <= track.seen:  # the answers to this round are no copies of those to the last
            track_at(c.tracks, c.peers[step.direction]).round += 1
    elif track.cursor and psn > track.cursor_end + 1:
        flags |= state.SKIPS
    track.request_run = begin_run(c, step.direction, step, kind, psn)
    run: Run = run_at(c.runs, track.request_run)
    run.flags = flags | (state.NEWER_IP_ID if c.ip_id_step > 0 and not c.has_same_ip_id else 0)
    if c.origin_frame:
        run.origin_frame, run.origin_time = c.origin_frame, c.origin_time
    return run
