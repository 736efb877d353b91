"""The hot loop that follows each connection's PSNs, counts every message once, and logs what is irregular.

The rules in `diagnosis` turn events into findings.
"""

from typing import Any

import cython
import numpy as np

from ibscope.analysis.tracking import records
from ibscope.analysis.tracking.tables import joined, new_table, resized, with_rows
from ibscope.decode.layouts import OPCODE_TABLE

if not cython.compiled:
    from ibscope.analysis.tracking import constants as state
    from ibscope.analysis.tracking.events import emit
    from ibscope.analysis.tracking.ib.cnp_response import judge, notified, sample
    from ibscope.analysis.tracking.ib.episodes import conclude
    from ibscope.analysis.tracking.ib.other_fabrics import count_loosely, note_whole_psn, widen_psn
    from ibscope.analysis.tracking.ib.psns import recent_packet, unwrapped
    from ibscope.analysis.tracking.ib.requests import request
    from ibscope.analysis.tracking.ib.responses import response, responses_missed
    from ibscope.analysis.tracking.records import (
        Context,
        Episode,
        Event,
        Hole,
        Recent,
        Step,
        Track,
        Window,
        context_at,
        episode_at,
        event_at,
        hole_at,
        rate_at,
        step_at,
        track_at,
        window_at,
    )
    from ibscope.decode import constants as slot
    from ibscope.native import Flag, WritableBytes, bytes_of, i64, ints_of, longs_of, prefetch
    from ibscope.wire import numbers as n


_EVENTS_PER_STEP = 32  # well above the most that one step, or one direction at the end, can log


@cython.final
@cython.cclass
class Transport:
    tracks = cython.declare(object, visibility="readonly")
    windows = cython.declare(object, visibility="readonly")  # two a direction: requests, READ responses
    tables: dict[str, Any]
    context: Context

    def __init__(self) -> None:
        self.tables = {"recents": new_table(records.Recent, state.RECENT_PACKETS), "context": bytearray(256)}
        self.context = context_at(bytes_of(self.tables["context"]), 0)
        self.context.recents = bytes_of(self.tables["recents"])
        self.tables["Event"] = new_table(records.Event, state.EVENT_ROWS + _EVENTS_PER_STEP)
        self.context.events = bytes_of(self.tables["Event"])
        self.context.opcodes = ints_of(OPCODE_TABLE)
        self.context.last_time = 0

    def __deepcopy__(self, memo: Any) -> Any:
        """Only the rows in use. The next `_prepare` makes room again."""
        copy: Transport = Transport()
        copy.tables["recents"][:] = self.tables["recents"]
        copy.context.last_time = self.context.last_time
        if "peers" in self.tables:
            copy.tables["peers"] = self.tables["peers"]
            known = len(self.tables["peers"])
            used = {"Track": known, "Window": 2 * known, "Episode": known, "Rate": known}
            used["Hole"] = int(self.tables["Hole"]["stop"][0]) + 1
            used["Message"] = int(self.tables["Message"]["first"][0]) + 1
            for name, rows in used.items():
                copy.tables[name] = resized(self.tables[name], rows, rows)
        return copy

    def follow(self, steps: Any, peers: Any) -> tuple[Any, Any]:
        """The steps' events, and a row of direction and nanoseconds for each message answered."""
        count: i64 = len(steps)
        self._prepare(peers, count)
        rows: WritableBytes = bytes_of(steps.base)
        tracks: WritableBytes = self.context.tracks
        track_size: i64 = self.tracks.itemsize
        taken = [self._take_events()]
        index: i64 = 0
        while index < count:
            with cython.nogil:
                while index < count and event_at(self.context.events, 0).count < state.EVENT_ROWS:
                    soon: i64 = step_at(rows, min(index + 8, count - 1)).direction
                    prefetch(tracks, soon * track_size)
                    prefetch(tracks, soon * track_size + 64)
                    prefetch(tracks, soon * track_size + 128)
                    prefetch(tracks, soon * track_size + 192)
                    step: Step = step_at(rows, index)
                    _step(self.context, step, track_at(self.context.tracks, step.direction))
                    index += 1
            taken.append(self._take_events())
        return joined(taken), self.tables["latencies"][: self.context.latency_count].copy()

    def finish(self, peers: Any) -> Any:
        """The events that were waiting for what would come next."""
        self._prepare(peers, 0)
        taken = []
        c: Context = self.context
        direction: i64
        for direction in range(1, len(peers)):
            if event_at(c.events, 0).count >= state.EVENT_ROWS:
                taken.append(self._take_events())
            track: Track = track_at(c.tracks, direction)
            window: Window = window_at(c.windows, 2 * direction)
            episode: Episode = episode_at(c.episodes, direction)
            if episode.cause:
                moved_on: Flag = window.highest > episode.highest and (
                    not c.peers[direction] or episode.resolved != 0
                )
                conclude(c.events, episode, direction, moved_on, c.last_time)
            if track.missed_count and track.last_frame > track.missed_frame:
                responses_missed(c, direction, track)
            if rate_at(c.rates, direction).cnps:
                sample(rate_at(c.rates, direction), track)
                judge(c.events, rate_at(c.rates, direction), direction)
            if window.first_hole and not track.acked and track.missing > 0:
                hole: Hole = hole_at(c.holes, window.first_hole)
                while hole.next and not hole.frame:  # that one is from before the capture began
                    hole = hole_at(c.holes, hole.next)
                if hole.frame:
                    emit(c.events, state.GAP, direction, hole.start, hole.frame).count = track.missing
        return joined([*taken, self._take_events()])

    def _table(self, record: Any, used: int, rows: int) -> Any:
        table = self.tables.get(record.__name__)
        table = new_table(record) if table is None else table
        self.tables[record.__name__] = with_rows(table, used, rows)
        return self.tables[record.__name__]

    def _prepare(self, peers: Any, steps: int) -> None:
        """Makes room for whatever that many steps can add."""
        known, self.tables["peers"] = len(self.tables.get("peers", ())), peers
        self.context.peers = ints_of(peers)
        self.tracks = self._table(records.Track, known, len(peers))[: len(peers)]
        self.windows = self._table(records.Window, 2 * known, 2 * len(peers))
        self.context.tracks, self.context.windows = bytes_of(self.tracks), bytes_of(self.windows)
        self.context.episodes = bytes_of(self._table(records.Episode, known, len(peers)))
        self.context.rates = bytes_of(self._table(records.Rate, known, len(peers)))
        holes = int(self._table(records.Hole, 1, 1)["stop"][0]) + 1
        self.context.holes = bytes_of(self._table(records.Hole, holes, holes + 2 * steps))
        messages = int(self._table(records.Message, 1, 1)["first"][0]) + 1
        self.context.messages = bytes_of(self._table(records.Message, messages, messages + steps))
        self.tables["latencies"] = np.empty((messages + steps, 2), np.int64)
        self.context.latencies, self.context.latency_count = longs_of(self.tables["latencies"]), 0

    def _take_events(self) -> Any:
        index: i64
        for index in range(1, event_at(self.context.events, 0).count + 1):
            event: Event = event_at(self.context.events, index)
            if track_at(self.context.tracks, event.direction).mtu_shift:
                widen_psn(self.context, event)
        used = self.tables["Event"][: self.tables["Event"]["count"][0] + 1].view(np.uint8)
        taken = used.copy().view(self.tables["Event"].dtype)[1:]
        used[:] = 0
        return taken


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _step(c: Context, step: Step, track: Track) -> Flag:
    if step.flags & (state.OMNI_PATH | state.LOOSE) | track.is_loose:
        if step.flags & state.OMNI_PATH:
            note_whole_psn(c, step, track)
        if step.flags & state.LOOSE or track.is_loose or track_at(c.tracks, c.peers[step.direction]).is_loose:
            return count_loosely(c, step, track)
    entry: i64 = step.opcode * slot.OPCODE_WIDTH
    verb: i64 = c.opcodes[entry + slot.OPCODE_VERB]
    is_datagram: Flag = c.opcodes[entry + slot.OPCODE_DATAGRAM] != 0
    fresh: Flag = is_datagram
    if _is_copy(c, step, track, verb):
        track.copies += 1
        step.flags |= state.IS_COPY
        if verb != n.VERB_ACKNOWLEDGE:  # a responder may well say the same twice
            event: Event = emit(c.events, state.COPIED, step.direction, step.psn, c.origin_frame)
            event.frame_2, event.detail = step.frame, c.differs
    else:
        _note_marks(c, step, track, verb, is_datagram)
        if verb == n.VERB_READ_RESPONSE or verb == n.VERB_ACKNOWLEDGE:
            fresh = response(c, step, track, entry, verb)
            step.flags |= state.IS_REPEAT if not fresh and verb == n.VERB_READ_RESPONSE else 0
        elif not is_datagram and verb != n.VERB_UNKNOWN and verb != n.VERB_CNP:
            fresh = request(c, step, track, entry, verb)
            track.repeats += not fresh and step.flags & state.COUNTED != 0
            step.flags |= 0 if fresh else state.IS_REPEAT
        track.seen += 1
        track.sent_bytes += step.length
        track.last_time = c.last_time = step.time
        track.last_frame = step.frame
        if track.seen & (state.RATE_PACKETS - 1) == 1:
            sample(rate_at(c.rates, step.direction), track)
    if step.flags & state.COUNTED:
        if not track.packets:
            track.first_time = step.time
        track.end_time = step.time
        track.packets += 1
        track.bytes += step.length
        if fresh and verb in (n.VERB_SEND, n.VERB_WRITE, n.VERB_READ_RESPONSE):
            track.payload += step.payload
        if fresh and c.opcodes[entry + slot.OPCODE_ENDS]:
            track.sends += verb == n.VERB_SEND
            track.writes += verb == n.VERB_WRITE
            track.reads += verb == n.VERB_READ
            track.atomics += verb == n.VERB_ATOMIC
    return True


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _is_copy(c: Context, step: Step, track: Track, verb: i64) -> Flag:
    """Whether a mirror showed this packet a moment ago. Remembers it either way."""
    role: i64 = 1 if verb >= n.VERB_READ_RESPONSE else 0
    key: i64 = step.direction
    key = (2 * key + role) << n.PSN_BITS | step.psn
    # A READ may be asked again for less, so its length is no part of its shape.
    shape: i64 = step.address >> 32 ^ step.address & 0x7FFFFFFF
    shape = shape * 31 + step.key * 7 + (step.payload << 8) + step.opcode & 0x7FFFFFFF
    is_corrupt: i64 = step.flags & state.CORRUPT != 0
    shape |= is_corrupt << 31
    recent: Recent = recent_packet(c, step.direction, role, step.psn)
    c.origin_frame = c.differs = 0
    if recent.key == key:
        c.origin_frame, c.origin_time = recent.frame, recent.time
        c.differs = 2 if recent.shape != shape else 1 if recent.content != step.content else 0
        if c.differs and recent.shape >> 31:
            c.differs = 3
        within: i64 = 1000 if verb == n.VERB_CNP else state.MIRROR_NS
        if step.ip_id and track.last_ip_ids & 0xFFFF != track.last_ip_ids >> 16:
            within = state.MIRROR_BY_IP_ID_NS
        if (
            not c.differs
            and recent.ip_id == step.ip_id
            and -within <= step.time - recent.time <= within
            and not _is_asked_for(c, step, track, recent, role)
        ):
            c.differs = 0 if track.last_key == key or recent.hop != step.hop else 1
            return True
    track.last_key = key
    track.last_ip_ids = (track.last_ip_ids & 0xFFFF if track.seen else min(step.ip_id, 1)) << 16 | step.ip_id
    recent.key = 0 if step.flags & (state.CORRUPT | state.MALFORMED) == state.MALFORMED else key
    recent.time, recent.frame, recent.shape, recent.content = step.time, step.frame, shape, step.content
    recent.hop, recent.ip_id, recent.round = step.hop, step.ip_id, track.round
    return False


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _is_asked_for(c: Context, step: Step, track: Track, recent: Recent, role: i64) -> Flag:
    """Whether a packet that looks like a mirror's copy is better explained as part of a rewind."""
    is_mirrored: Flag = 4 * track.copies > track.seen
    window: Window = window_at(c.windows, 2 * step.direction)
    reach: i64 = max(track.cursor, track.reread_psn) + 1  # a READ takes the PSNs of its responses
    continues: Flag = not role and track.cursor < unwrapped(window, step.psn) <= min(reach, window.highest)
    verb: i64 = c.opcodes[step.opcode * slot.OPCODE_WIDTH + slot.OPCODE_VERB]
    peer: i64 = c.peers[step.direction]
    is_unmarked: Flag = not is_mirrored and not step.ip_id and recent.hop == step.hop
    if verb in (n.VERB_READ, n.VERB_ATOMIC) and track.acked >= unwrapped(window, step.psn):
        answer: Recent = recent_packet(c, peer, 1, step.psn)
        if answer.key != (2 * peer + 1) << n.PSN_BITS | step.psn:
            if track.acked > unwrapped(window, step.psn):
                return True  # later answers skipped its own
        elif is_unmarked and answer.frame > recent.frame:
            return True  # a mirror's copy would have come before the answer
    if role and is_unmarked:
        asking: Episode = episode_at(c.episodes, peer)
        if asking.rewinds and step.time - asking.end_time <= state.MIRROR_NS:
            return True  # each repeated request is answered anew
    episode: Episode = episode_at(c.episodes, step.direction)
    if recent.round == track.round:
        # A reordering can draw two NAKs, and each a rewind.
        is_asked_twice: Flag = episode.cause == state.LATE_NAK or (
            episode.cause in (state.LOSS, state.READ_LOSS) and is_unmarked
        )
        is_second: Flag = is_asked_twice and step.psn == episode.psn & 0xFFFFFF and not role
        return (continues or is_second) and not is_mirrored
    # After a NAK, the copies of what was sent just before it are still to come.
    return (
        role != 0
        or not is_mirrored
        or (step.psn == episode.psn & 0xFFFFFF if episode.awaiting else continues)
    )


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _note_marks(c: Context, step: Step, track: Track, verb: i64, is_datagram: Flag) -> Flag:
    """Checksums, congestion signals, and the header fields that should stay the same."""
    peer: i64 = c.peers[step.direction]
    track.corrupt += step.flags & (state.CORRUPT | state.BAD_VCRC) != 0
    if step.flags & state.CORRUPT:
        emit(c.events, state.BAD_ICRC, step.direction, step.psn, step.frame)
    if verb == n.VERB_CNP or step.flags & state.BECN:
        track.notifications += 1
        emit(c.events, state.NOTIFIED, step.direction, step.psn, step.frame)
        if peer:
            notified(c.events, rate_at(c.rates, peer), track_at(c.tracks, peer), peer, step)
        if verb == n.VERB_CNP:
            return True
    if step.marking & 3 == n.ECN_CE or step.flags & state.FECN:
        track.marked += 1
        emit(c.events, state.MARKED, step.direction, step.psn, step.frame).key = step.time
    track.ect += step.marking & 3 != 0
    marking: i64 = step.marking & ~3 | 1  # the low bit says that it is known
    if not track.marking:
        track.marking, track.p_key, track.port, track.q_key = marking, step.p_key, step.port, step.key
    elif marking != track.marking and (marking ^ track.marking) & 0xFF:
        _changed(c, step, state.MARKING_CHANGED, marking, track.marking)
    elif (step.p_key ^ track.p_key) & 0x7FFF:
        _changed(c, step, state.P_KEY_CHANGED, step.p_key, track.p_key)
    elif is_datagram and step.key != track.q_key:
        _changed(c, step, state.Q_KEY_CHANGED, step.key, track.q_key)
    return True


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _changed(c: Context, step: Step, kind: i64, new: i64, old: i64) -> Flag:
    if not step.flags & (state.CORRUPT | state.MALFORMED):
        event: Event = emit(c.events, kind, step.direction, step.psn, step.frame)
        event.key, event.extra = new, old
    return True
