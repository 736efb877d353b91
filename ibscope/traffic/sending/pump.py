"""The hot loop that hands frames to the kernel when they are due."""

import cython
import numpy as np
from numpy.typing import NDArray

if not cython.compiled:
    from ibscope.capture import constants as record
    from ibscope.native import Bytes, Flag, Longs, bytes_of, i64, longs_of
    from ibscope.traffic.sending import constants
    from ibscope.traffic.sending.system import clock_ns, is_queue_full, send_rows, sleep_ns


@cython.final
@cython.cclass
class Pump:
    """Sends frames when they are due. One thread runs it; another may read its totals and set `halted`.

    A frame counts as sent when its system call returns, so gaps and lateness are upper bounds.
    """

    halted = cython.declare(Flag, visibility="public")
    packets = cython.declare(i64, visibility="readonly")
    octets = cython.declare(i64, visibility="readonly")
    last_size = cython.declare(i64, visibility="readonly")
    first_ns = cython.declare(i64, visibility="readonly")  # on the monotonic clock; 0 before the start
    last_ns = cython.declare(i64, visibility="readonly")
    worst_gap_ns = cython.declare(i64, visibility="readonly")
    worst_lateness_ns = cython.declare(i64, visibility="readonly")
    last_lateness_ns = cython.declare(i64, visibility="readonly")
    failure = cython.declare(i64, visibility="readonly")  # an errno, or QUEUE_STAYED_FULL
    failed_side = cython.declare(i64, visibility="readonly")
    owner: object
    channels: Longs
    duration_ns: i64
    origin_ns: i64  # what due times count from
    data: Bytes
    table: Longs
    due: Longs

    def __init__(self, channels: NDArray[np.int64], duration_ns: i64) -> None:
        self.owner = channels
        self.channels = longs_of(channels)
        self.duration_ns = duration_ns
        self.halted = False
        self.packets = self.octets = self.last_size = self.failure = self.failed_side = 0
        self.first_ns = self.last_ns = self.origin_ns = 0
        self.worst_gap_ns = self.worst_lateness_ns = self.last_lateness_ns = 0

    def postpone(self, nanoseconds: i64, from_now: Flag) -> None:
        if self.first_ns:
            self.origin_ns = (self.last_ns if from_now else self.origin_ns) + nanoseconds

    def run(self, data: bytearray, table: NDArray[np.int64], due: NDArray[np.int64]) -> Flag:
        """Send a batch that Port.check_frames has passed. Return False if the run ended before it did."""
        self.data = bytes_of(data)
        self.table = longs_of(table)
        self.due = longs_of(due)
        rows: i64 = len(table)
        row: i64 = 0
        with cython.nogil:
            if not self.first_ns:
                self.first_ns = self.last_ns = self.origin_ns = clock_ns()
            while row < rows:
                now: i64 = self._wait(self.origin_ns + self.due[row])
                if not now:
                    break
                taken: i64 = self._send(row, self._burst(row, rows, now - self.origin_ns))
                if not taken:
                    break
                row = self._count(row, taken)
        return row == rows

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _wait(self, until: i64) -> i64:
        """Wait until that time. Return the time afterwards, or 0 if the run is over."""
        while True:
            now: i64 = clock_ns()
            if self._is_over(max(now, until)):
                return 0
            if now >= until:
                return now
            if until - now > constants.SPIN_NS:
                sleep_ns(min(until - now - constants.SPIN_NS, constants.NAP_NS))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _is_over(self, at: i64) -> Flag:
        return self.halted or at - self.first_ns >= self.duration_ns

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _burst(self, row: i64, rows: i64, elapsed: i64) -> i64:
        """Return how many frames from this row on are due and leave by the same socket."""
        descriptor: i64 = self._descriptor(row)
        stop: i64 = min(rows, row + constants.BURST)
        end: i64 = row + 1
        while end < stop and self.due[end] <= elapsed and self._descriptor(end) == descriptor:
            end += 1
        return end - row

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _descriptor(self, row: i64) -> i64:
        channel: i64 = self.table[row * record.WIDTH + record.INTERFACE] * constants.CHANNEL_WIDTH
        start: i64 = self.table[row * record.WIDTH + record.START]
        if self.channels[channel + constants.IS_IP] and self.data[start] >> 4 == 6:
            return self.channels[channel + constants.SOCKET_IPV6]
        return self.channels[channel + constants.SOCKET]

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _send(self, row: i64, count: i64) -> i64:
        """Return how many of the frames the kernel took, or 0 if the run is over."""
        side: i64 = self.table[row * record.WIDTH + record.INTERFACE]
        is_ip: Flag = self.channels[side * constants.CHANNEL_WIDTH + constants.IS_IP] != 0
        full_since: i64 = 0
        while True:
            taken: i64 = send_rows(self._descriptor(row), is_ip, self.data, self.table, row, count)
            if taken > 0:
                return taken
            now: i64 = clock_ns()
            full_since = full_since or now
            if not is_queue_full(-taken) or now - full_since > constants.PATIENCE_NS:
                self.failure = constants.QUEUE_STAYED_FULL if is_queue_full(-taken) else -taken
                self.failed_side = side
                return 0
            if self._is_over(now):
                return 0
            sleep_ns(constants.RETRY_NS)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _count(self, row: i64, taken: i64) -> i64:
        """Adds frames to the totals, and gives the next row."""
        now: i64 = clock_ns()
        index: i64
        for index in range(row, row + taken):
            self.last_size = self.table[index * record.WIDTH + record.CAPTURED]
            self.octets += self.last_size
        if self.packets + taken > 1:
            self.worst_gap_ns = max(self.worst_gap_ns, now - self.last_ns)
        self.worst_lateness_ns = max(self.worst_lateness_ns, now - self.origin_ns - self.due[row])
        self.last_lateness_ns = now - self.origin_ns - self.due[row + taken - 1]
        self.packets += taken
        self.last_ns = now
        return row + taken
