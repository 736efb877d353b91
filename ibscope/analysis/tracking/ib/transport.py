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
    from ibscope.analysis.tracking.ib.copies import is_copy
    from ibscope.analysis.tracking.ib.episodes import close
    from ibscope.analysis.tracking.ib.middles import track_middle
    from ibscope.analysis.tracking.ib.other_fabrics import count_loosely, note_whole_psn, widen_psn
    from ibscope.analysis.tracking.ib.requests import track_request
    from ibscope.analysis.tracking.ib.responses import note_idle_ack, report_missed_responses, track_response
    from ibscope.analysis.tracking.records import (
        Context,
        Event,
        Hole,
        Step,
        Track,
        Window,
        context_at,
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
    _closed: list[tuple[Any, Any]]

    def __init__(self) -> None:
        self.tables = {"recents": new_table(records.Recent, state.RECENT_PACKETS), "context": bytearray(512)}
        self.context = context_at(bytes_of(self.tables["context"]), 0)
        self.context.recents = bytes_of(self.tables["recents"])
        self.tables["Event"] = new_table(records.Event, state.EVENT_ROWS + _EVENTS_PER_STEP)
        self.context.events = bytes_of(self.tables["Event"])
        self.context.opcodes = ints_of(OPCODE_TABLE)
        self.context.last_time = 0
        room = state.CLOSED_RUNS + 2 * state.RUNS_PER_EPISODE  # one step can close two episodes
        self.tables["closed runs"] = new_table(records.Run, room)
        self.tables["closed episodes"] = new_table(records.Episode, room)
        self.context.closed_runs = bytes_of(self.tables["closed runs"])
        self.context.closed_episodes = bytes_of(self.tables["closed episodes"])
        self.context.closed_episode_count = self.context.closed_run_count = 0
        self._closed = []

    def __deepcopy__(self, memo: Any) -> Any:
        """Only the rows in use. The next `_prepare` makes room again."""
        copy: Transport = Transport()
        copy.tables["recents"][:] = self.tables["recents"]
        copy.context.last_time = self.context.last_time
        self._set_episodes_aside()
        copy._closed = list(self._closed)
        if "peers" in self.tables:
            copy.tables["peers"] = self.tables["peers"]
            known = len(self.tables["peers"])
            used = {"Track": known, "Window": 2 * known, "Episode": known, "Rate": known}
            used["Hole"] = int(self.tables["Hole"]["stop"][0]) + 1
            used["Message"] = int(self.tables["Message"]["first"][0]) + 1
            used["Run"] = int(self.tables["Run"]["packets"][0]) + 1
            for name, rows in used.items():
                copy.tables[name] = resized(self.tables[name], rows, rows)
        return copy

    def follow(self, steps: Any, peers: Any) -> tuple[Any, Any]:
        """The steps' events, and a row of direction and nanoseconds for each message answered."""
        count: i64 = len(steps)
        self._prepare(peers, count)
        rows: WritableBytes = bytes_of(steps.base)
        c: Context = self.context
        tracks: WritableBytes = c.tracks
        track_size: i64 = self.tracks.itemsize
        taken = [self._take_events()]
        index: i64 = 0
        while index < count:
            with cython.nogil:
                while index < count:
                    soon: i64 = step_at(rows, min(index + 8, count - 1)).direction
                    prefetch(tracks, soon * track_size)
                    prefetch(tracks, soon * track_size + 64)
                    prefetch(tracks, soon * track_size + 128)
                    prefetch(tracks, soon * track_size + 192)
                    step: Step = step_at(rows, index)
                    track: Track = track_at(tracks, step.direction)
                    index += 1
                    if track_middle(c, step, track):
                        _note_sent(c, step, track)
                        _count(step, track)
                        track.payload += step.payload
                    else:
                        _step(c, step, track)
                        if not _has_room(c):
                            break
            taken.append(self._take_events())
        return joined(taken), self.tables["latencies"][: self.context.latency_count].copy()

    def finish(self, peers: Any) -> Any:
        """The events that were waiting for what would come next."""
        self._prepare(peers, 0)
        taken = []
        c: Context = self.context
        direction: i64
        for direction in range(1, len(peers)):
            if not _has_room(c):
                taken.append(self._take_events())
            track: Track = track_at(c.tracks, direction)
            window: Window = window_at(c.windows, 2 * direction)
            close(c, direction, True)
            if track.missed_count and track.last_frame > track.missed_frame:
                report_missed_responses(c, direction, track)
            if rate_at(c.rates, direction).cnps:
                sample(rate_at(c.rates, direction), track)
                judge(c.events, rate_at(c.rates, direction), direction)
            if window.first_hole and not track.acked and track.missing > 0:
                hole: Hole = hole_at(c.holes, window.first_hole)
                while hole.next and not hole.frame:  # that one is from before the capture began
                    hole = hole_at(c.holes, hole.next)
                if hole.frame:
                    emit(c.events, state.GAP, direction, hole.start, hole.frame).count = track.missing
        self._set_episodes_aside()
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
        runs = int(self._table(records.Run, 1, 1)["packets"][0]) + 1
        self.context.runs = bytes_of(self._table(records.Run, runs, runs + steps))
        self.tables["latencies"] = np.empty((messages + steps, 2), np.int64)
        self.context.latencies, self.context.latency_count = longs_of(self.tables["latencies"]), 0

    def take_episodes(self) -> list[tuple[Any, Any]]:
        """Take the closed episodes, in pairs of tables: Episode rows, and the Runs that they index."""
        taken, self._closed = self._closed, []
        return taken

    def _set_episodes_aside(self) -> None:
        if self.context.closed_episode_count:
            episodes = self.tables["closed episodes"][: self.context.closed_episode_count]
            runs = self.tables["closed runs"][: self.context.closed_run_count]
            self._closed.append((joined([episodes]), joined([runs])))
            self.context.closed_episode_count = self.context.closed_run_count = 0

    def _take_events(self) -> Any:
        """Return the events, and make room for the loop. Episodes wait, since many are explained faster."""
        if self.context.closed_run_count >= state.CLOSED_RUNS:
            self._set_episodes_aside()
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
def _has_room(c: Context) -> Flag:
    return event_at(c.events, 0).count < state.EVENT_ROWS and c.closed_run_count < state.CLOSED_RUNS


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
    if step.opcode & 31 == n.OPERATION_ACKNOWLEDGE and verb == n.VERB_ACKNOWLEDGE:
        note_idle_ack(step, track)
    if is_copy(c, step, track, verb):
        track.copies += 1
        step.flags |= state.IS_COPY
        fresh = False
    else:
        _note_marks(c, step, track, verb, is_datagram)
        if verb == n.VERB_READ_RESPONSE or verb == n.VERB_ACKNOWLEDGE:
            fresh = track_response(c, step, track, entry, verb)
            step.flags |= state.IS_REPEAT if not fresh and verb == n.VERB_READ_RESPONSE else 0
        elif not is_datagram and verb != n.VERB_UNKNOWN and verb != n.VERB_CNP:
            fresh = track_request(c, step, track, entry, verb)
            track.repeats += not fresh and step.flags & (state.COUNTED | state.UNTRUSTED) == state.COUNTED
            step.flags |= 0 if fresh else state.IS_REPEAT
        _note_sent(c, step, track)
    if step.flags & state.COUNTED:
        _count(step, track)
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
def _note_sent(c: Context, step: Step, track: Track) -> cython.void:
    track.seen += 1
    track.sent_bytes += step.length
    track.last_time = c.last_time = step.time
    track.last_frame = step.frame
    if track.seen & (state.RATE_PACKETS - 1) == 1:
        sample(rate_at(c.rates, step.direction), track)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _count(step: Step, track: Track) -> cython.void:
    if not track.packets:
        track.first_time = step.time
    track.end_time = step.time
    track.packets += 1
    track.bytes += step.length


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
    if step.flags & state.UNTRUSTED:
        emit(c.events, state.DAMAGED, step.direction, step.psn, step.frame).key = step.time
        return True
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
