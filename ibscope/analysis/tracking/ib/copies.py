"""Tells a second sighting of one packet, as a mirror or a bond gives, from a packet that was sent again."""

from ibscope.analysis.tracking import constants as state
from ibscope.analysis.tracking.events import emit
from ibscope.analysis.tracking.ib.psns import recent_packet, unwrapped
from ibscope.analysis.tracking.ib.windows import hole_with
from ibscope.analysis.tracking.records import (
    Context,
    Episode,
    Event,
    Recent,
    Step,
    Track,
    Window,
    episode_at,
    window_at,
)
from ibscope.native import Flag, i64, serial_distance
from ibscope.wire import numbers as n


def is_copy(c: Context, step: Step, track: Track, verb: i64) -> Flag:
    """Say whether the capture showed this very packet a moment ago. If not, remember it.

    The context is left with the last packet that had the same PSN, and with how this one differs from it.
    """
    role: i64 = 1 if verb >= n.VERB_READ_RESPONSE else 0
    key: i64 = key_of(step, role)
    is_damaged: i64 = step.flags & state.UNTRUSTED != 0
    shape: i64 = shape_of(step) | is_damaged << 31
    recent: Recent = recent_packet(c, step.direction, role, step.psn)
    c.origin_frame = 0
    if recent.key == key:
        c.origin_frame, c.origin_time = recent.frame, recent.time
        c.has_same_ip_id = recent.ip_id == step.ip_id
        if recent.shape == shape:
            c.difference = state.SAME if recent.content == step.content else state.PAYLOAD_DIFFERS
        else:
            c.difference = state.DAMAGE_DIFFERS if recent.shape >> 31 else state.HEADERS_DIFFER
        if _has_passed_a_router(c, step, recent, verb) or (
            c.difference == state.SAME and c.has_same_ip_id and _is_twin(c, step, track, recent, verb)
        ):
            if verb != n.VERB_ACKNOWLEDGE:  # a responder may well say the same twice
                event: Event = emit(c.events, state.COPIED, step.direction, step.psn, recent.frame)
                event.frame_2 = step.frame
                event.detail = track.last_key != key and recent.hop == step.hop and not step.ip_id
            return True
    else:
        c.has_same_ip_id = False
        if recent.key and _has_used_ip_id(c, step, track, verb):
            return True
    track.last_key = key
    note_ip_id(c, step, track)
    if not (is_damaged and c.origin_frame):
        is_malformed: Flag = step.flags & (state.CORRUPT | state.MALFORMED) == state.MALFORMED
        remember(recent, step, track, 0 if is_malformed else key, shape)
    return False


def key_of(step: Step, role: i64) -> i64:
    """Return the packet's Recent.key. The role is 1 for an answer, and otherwise 0."""
    direction: i64 = step.direction
    return (2 * direction + role) << n.PSN_BITS | step.psn


def shape_of(step: Step) -> i64:
    """Return the packet's Recent.shape. It leaves out a READ's length, which a retry may lower."""
    address: i64 = step.address >> 32 ^ step.address & 0x7FFFFFFF
    return address * 31 + step.key * 7 + (step.payload << 8) + step.opcode & 0x7FFFFFFF


def remember(recent: Recent, step: Step, track: Track, key: i64, shape: i64) -> None:
    recent.key, recent.time, recent.frame = key, step.time, step.frame
    recent.shape, recent.content = shape, step.content
    recent.hop, recent.ip_id, recent.round = step.hop, step.ip_id, track.round


def _has_used_ip_id(c: Context, step: Step, track: Track, verb: i64) -> Flag:
    """Whether this is a copy whose original another packet has displaced. A retry would have a new IP ID."""
    if not step.ip_id or not -state.IP_ID_REACH < serial_distance(step.ip_id, track.last_ip_id, 16) <= 0:
        return False
    if not _counts_ip_ids(track) or step.time - track.last_time > state.MIRROR_BY_IP_ID_NS:
        return False
    if verb >= n.VERB_READ_RESPONSE:
        return verb == n.VERB_ACKNOWLEDGE and track.copies > 0
    window: Window = window_at(c.windows, 2 * step.direction)
    psn: i64 = unwrapped(window, step.psn)
    is_known: Flag = max(window.lowest, window.forgotten) <= psn <= window.highest
    return is_known and not hole_with(c.holes, window, psn) and not step.flags & state.UNTRUSTED


def _has_passed_a_router(c: Context, step: Step, recent: Recent, verb: i64) -> Flag:
    """Whether this is a copy with a lower TTL, which a retry would not have.

    By the time it comes, a retry or another answer for its PSN may have taken its original's place.
    """
    return (
        step.hop & 255 < recent.hop & 255
        and (c.difference == state.SAME or verb == n.VERB_ACKNOWLEDGE)
        and verb != n.VERB_CNP
        and serial_distance(step.ip_id, recent.ip_id, 16) <= 0
        and step.time - recent.time <= state.ROUTED_COPY_NS
    )


def note_ip_id(c: Context, step: Step, track: Track) -> None:
    """Many senders count their packets in the IPv4 ID, which then shows the order in which they were sent."""
    distance: i64 = serial_distance(step.ip_id, track.last_ip_id, 16) if track.seen else 0
    is_near: Flag = -state.IP_ID_REACH < distance < state.IP_ID_REACH
    c.ip_id_step = distance if is_near and _counts_ip_ids(track) else 0
    track.rising_ip_ids += is_near and distance > 0
    if distance > 0 or not is_near or not track.seen:
        track.last_ip_id = step.ip_id


def _counts_ip_ids(track: Track) -> Flag:
    return track.rising_ip_ids > 0 and 2 * track.rising_ip_ids + 2 >= track.seen


def _is_twin(c: Context, step: Step, track: Track, recent: Recent, verb: i64) -> Flag:
    """Whether a packet with the same bytes as an earlier one is that packet, and was not sent again."""
    lag: i64 = max(step.time - recent.time, recent.time - step.time)
    if step.ip_id and _counts_ip_ids(track):
        # A packet that is sent again gets a new ID, though a replayed one does not.
        if recent.hop != step.hop:
            return lag <= state.LONG_SILENCE_NS
        if recent.round == track.round or 4 * track.copies > track.seen:
            return lag <= state.MIRROR_BY_IP_ID_NS
    within: i64 = state.MIRROR_NS if recent.hop == step.hop else state.ROUTED_COPY_NS
    if lag > (state.CNP_COPY_NS if verb == n.VERB_CNP else within):
        return False
    is_mirrored: Flag = 4 * track.copies > track.seen
    if verb >= n.VERB_READ_RESPONSE:
        if recent.hop != step.hop or is_mirrored:
            return recent.round == track.round or (is_mirrored and recent.hop != step.hop)
        is_recovering: Flag = episode_at(c.episodes, c.peers[step.direction]).recovery_psn != 0
        return recent.round == track.round and not is_recovering
    return not _is_asked_for(c, step, track, recent, verb, is_mirrored)


def _is_asked_for(c: Context, step: Step, track: Track, recent: Recent, verb: i64, is_mirrored: Flag) -> Flag:
    """Whether a request that looks like a mirror's copy is better explained as part of a rewind."""
    window: Window = window_at(c.windows, 2 * step.direction)
    episode: Episode = episode_at(c.episodes, step.direction)
    psn: i64 = unwrapped(window, step.psn)
    continues: Flag = track.cursor < psn <= window.highest
    is_unmarked: Flag = not is_mirrored and not step.ip_id and recent.hop == step.hop
    if (verb == n.VERB_READ or verb == n.VERB_ATOMIC) and track.acked >= psn:
        peer: i64 = c.peers[step.direction]
        answer: Recent = recent_packet(c, peer, 1, step.psn)
        if answer.key != (2 * peer + 1) << n.PSN_BITS | step.psn:
            if track.acked > psn:
                return True  # later answers skipped its own
        elif is_unmarked and answer.frame > recent.frame:
            return True  # a mirror's copy would have come before the answer
    if recent.round == track.round:
        # A late packet can pass for the rewind, which then comes after it.
        is_second: Flag = episode.recovery_psn != 0 and psn == episode.psn and recent.hop == step.hop
        return (continues or is_second) and not is_mirrored
    # After a NAK, the copies of what was sent just before it are still to come.
    return not is_mirrored or (psn == episode.psn if episode.awaits_rewind else continues)
