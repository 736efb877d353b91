"""The hot loop that sends every flow of a trial at its own rate, and obeys pause frames."""

from typing import Any

import cython
import numpy as np

if not cython.compiled:
    from ibscope.capture import constants as record
    from ibscope.native import (
        Bytes,
        Flag,
        Longs,
        WritableBytes,
        be16,
        bytes_of,
        copy_bytes,
        i64,
        le32,
        longs_of,
    )
    from ibscope.traffic.measure import constants as c
    from ibscope.traffic.measure.calls import read_frame
    from ibscope.traffic.sending import constants as sending
    from ibscope.traffic.sending.system import clock_ns, is_queue_full, send_rows, sleep_ns
    from ibscope.wire import numbers as n
    from ibscope.wire import offsets


@cython.final
@cython.cclass
class Transmitter:
    """Sends the lanes of a Tables. One thread runs it; another may read its totals and set `halted`."""

    halted = cython.declare(Flag, visibility="public")
    first_ns = cython.declare(i64, visibility="readonly")  # on the monotonic clock
    last_ns = cython.declare(i64, visibility="readonly")
    overrun_ns = cython.declare(i64, visibility="readonly")  # how far it is behind its schedule
    failure = cython.declare(i64, visibility="readonly")  # an errno, QUEUE_STAYED_FULL or STAYED_PAUSED
    owners: object
    frames: Bytes
    templates: Longs
    streams: Longs
    lanes: Longs
    cycles: Longs
    changes: Longs
    departures: Longs
    burst: WritableBytes
    rows: Longs  # In a row, INTERFACE is the lane, and OPTIONS the place for the time of departure.
    pause: WritableBytes
    lane_count: i64
    window: i64
    slot: i64
    forward: i64
    backward: i64
    pauses: i64
    quantum_ps: i64
    duration_ns: i64
    catch_up_ns: i64
    origin_ns: i64  # what due times count from

    def __init__(self, tables: Any, forward: i64, backward: i64, pauses: i64) -> None:
        """Data leaves by the socket `forward`, and pause frames by `backward`. Pauses arrive on `pauses`."""
        self.slot = tables.largest_frame
        burst, pause = bytearray(self.slot * sending.BURST), bytearray(c.PAUSE_BYTES)
        rows = np.zeros(sending.BURST * record.WIDTH, np.int64)
        self.owners = tables, burst, pause, rows
        self.burst = bytes_of(burst)
        self.pause = bytes_of(pause)
        self.rows = longs_of(rows)
        self.frames = bytes_of(tables.frames)
        self.templates = longs_of(tables.templates)
        self.streams = longs_of(tables.streams)
        self.lanes = longs_of(tables.lanes)
        self.cycles = longs_of(tables.cycles)
        self.changes = longs_of(tables.changes)
        self.departures = longs_of(tables.departures)
        self.lane_count, self.window = len(tables.lanes), tables.window
        self.forward, self.backward, self.pauses = forward, backward, pauses
        self.quantum_ps, self.duration_ns = tables.quantum_ps, tables.duration_ns
        self.catch_up_ns = max(c.CATCH_UP_NS, c.CATCH_UP_GAPS * tables.shortest_gap_ps // 1000)
        self.halted = False
        self.first_ns = self.last_ns = self.origin_ns = self.overrun_ns = self.failure = 0

    def run(self) -> None:
        with cython.nogil:
            self.first_ns = self.last_ns = self.origin_ns = clock_ns()
            while not self.halted and not self.failure:
                self._hear_pauses()
                lane: i64 = self._next_lane()
                now: i64 = clock_ns()
                if lane < 0 or now - self.first_ns >= self.duration_ns:
                    break
                early: i64 = self._due(lane) - now
                if early <= 0:
                    self.origin_ns += max(-early - self.catch_up_ns, 0)
                    self.overrun_ns = self.origin_ns - self.first_ns + now - self._due(lane)
                    self._send(self._fill(lane, now))
                elif now - self.origin_ns - self.lanes[lane + c.DUE_PS] // 1000 > sending.PATIENCE_NS:
                    self.failure = c.STAYED_PAUSED
                elif self.origin_ns > self.first_ns:
                    # The schedule has slipped, so the host is busy. It favours a thread that does not spin.
                    sleep_ns(min(early, c.NAP_NS))
                elif early > sending.SPIN_NS:
                    sleep_ns(min(early - sending.SPIN_NS, c.NAP_NS))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _hear_pauses(self) -> cython.void:
        _: i64
        index: i64
        for _ in range(sending.BURST):
            if read_frame(self.pauses, self.pause, c.PAUSE_BYTES) < 34:
                return
            now: i64 = clock_ns()
            opcode: i64 = be16(self.pause, 14)
            for index in range(self.lane_count):
                lane: i64 = index * c.LANE_WIDTH
                priority: i64 = self.lanes[lane + c.PRIORITY]
                if priority >= 0 and opcode == n.PAUSE_OPCODE:
                    self.lanes[lane + c.HELD_UNTIL] = now + be16(self.pause, 16) * self.quantum_ps // 1000
                elif priority >= 0 and opcode == n.PFC_OPCODE and self.pause[17] >> priority & 1:
                    quanta: i64 = be16(self.pause, 18 + 2 * priority)
                    self.lanes[lane + c.HELD_UNTIL] = now + quanta * self.quantum_ps // 1000

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _due(self, lane: i64) -> i64:
        return max(self.origin_ns + self.lanes[lane + c.DUE_PS] // 1000, self.lanes[lane + c.HELD_UNTIL])

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _next_lane(self) -> i64:
        """Return where the row starts of the lane that is due first, or -1 if all the data is sent."""
        best: i64 = -1
        has_data: Flag = False
        index: i64
        for index in range(self.lane_count):
            lane: i64 = index * c.LANE_WIDTH
            if self.lanes[lane + c.QUEUED] < self.lanes[lane + c.PACKETS]:
                has_data = has_data or not self.lanes[lane + c.IS_PAUSE]
                if best < 0 or self._due(lane) < self._due(best):
                    best = lane
        return best if has_data else -1

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _fill(self, lane: i64, now: i64) -> i64:
        """Make a burst of the frames that are due and leave by one port. Return how many there are."""
        is_pause: i64 = self.lanes[lane + c.IS_PAUSE]
        count: i64 = 0
        while lane >= 0 and count < sending.BURST:
            if self._due(lane) > now or self.lanes[lane + c.IS_PAUSE] != is_pause:
                break
            self._make(lane, count)
            count += 1
            held: i64 = self._due(lane) - self.origin_ns - self.lanes[lane + c.DUE_PS] // 1000
            self.lanes[lane + c.PAUSED_NS] += held
            self.lanes[lane + c.QUEUED] += 1
            self.lanes[lane + c.DUE_PS] += 1000 * held + self.lanes[lane + c.GAP_PS]
            if self.lanes[lane + c.REST_PS] and not self.lanes[lane + c.QUEUED] % self.lanes[lane + c.BURST]:
                self.lanes[lane + c.DUE_PS] += self.lanes[lane + c.REST_PS]
            lane = self._next_lane()
        return count

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _make(self, lane: i64, place: i64) -> cython.void:
        """Put the lane's next frame into the burst."""
        lanes: Longs = self.lanes
        number: i64 = lanes[lane + c.FIRST_STREAM] + lanes[lane + c.QUEUED] % lanes[lane + c.STREAMS]
        sequence: i64 = lanes[lane + c.QUEUED] // lanes[lane + c.STREAMS]
        stream: i64 = number * c.STREAM_WIDTH
        turn: i64 = self.cycles[lanes[lane + c.CYCLE] + sequence % lanes[lane + c.CYCLE_LENGTH]]
        template: i64 = (self.streams[stream + c.TEMPLATES] + turn) * c.TEMPLATE_WIDTH
        start: i64 = place * self.slot
        size: i64 = self.templates[template + c.SIZE]
        frame: WritableBytes = self.burst
        copy_bytes(frame, start, self.frames, self.templates[template + c.FRAME], size)
        row: i64 = place * record.WIDTH
        self.rows[row + record.START] = start
        self.rows[row + record.CAPTURED] = size
        self.rows[row + record.INTERFACE] = lane
        self.rows[row + record.OPTIONS] = number * self.window + (sequence & (self.window - 1))
        if lanes[lane + c.IS_PAUSE]:
            return
        psn: i64 = self.streams[stream + c.FIRST_PSN] + sequence
        end: i64 = start + self.templates[template + c.ICRC]
        crc: i64 = le32(frame, end)
        index: i64
        for index in range(3):
            octet: i64 = psn >> 16 - 8 * index & 255
            frame[start + self.templates[template + c.BTH] + offsets.BTH_PSN + index] = octet
            crc ^= self.changes[self.templates[template + c.CHANGES] + 256 * index + octet]
        for index in range(4):
            frame[end + index] = crc >> 8 * index & 255

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _send(self, count: i64) -> cython.void:
        is_pause: i64 = self.lanes[self.rows[record.INTERFACE] + c.IS_PAUSE]
        descriptor: i64 = self.backward if is_pause else self.forward
        done: i64 = 0
        full_since: i64 = 0
        index: i64
        while count > done and not self.halted and not self.failure:
            now: i64 = clock_ns()
            for index in range(done, count):
                self.departures[self.rows[index * record.WIDTH + record.OPTIONS]] = now
            taken: i64 = send_rows(descriptor, False, self.burst, self.rows, done, count - done)
            if taken > 0:
                for index in range(done, done + taken):
                    lane: i64 = self.rows[index * record.WIDTH + record.INTERFACE]
                    self.lanes[lane + c.SENT] += 1
                    self.lanes[lane + c.OCTETS] += self.rows[index * record.WIDTH + record.CAPTURED]
                    self.lanes[lane + c.FIRST_NS] = self.lanes[lane + c.FIRST_NS] or now
                    self.lanes[lane + c.LAST_NS] = now
                done, full_since, self.last_ns = done + taken, 0, now
            elif not is_queue_full(-taken):
                self.failure = -taken
            elif full_since and now - full_since > sending.PATIENCE_NS:
                self.failure = sending.QUEUE_STAYED_FULL
            else:
                full_since = full_since or now
                sleep_ns(sending.RETRY_NS)
