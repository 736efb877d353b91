"""Sends batches of frames at a pace.

One thread makes and checks the batches, one sends them, and the caller's only watches. So neither a
signal nor a progress report can fall between a frame and its count, or hold a frame up.
"""

import errno
import os
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from queue import SimpleQueue
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ibscope import units
from ibscope.capture import constants as record
from ibscope.capture.frames import Frames
from ibscope.errors import IbscopeError, PortError
from ibscope.traffic.sending import constants
from ibscope.traffic.sending.pace import Pace, Pause
from ibscope.traffic.sending.port import Port
from ibscope.traffic.sending.pump import Pump
from ibscope.traffic.sending.schedule import Schedule
from ibscope.traffic.sending.sent import Sent

_DEPTH = 4  # This many batches are made ahead of sending.
_TICK_SECONDS = 0.1
_HEAD_START_SECONDS = 0.25
_FOR_EVER = 1 << 60


class _Load(NamedTuple):
    data: bytearray
    table: NDArray[np.int64]
    due: NDArray[np.int64]


def send(
    batches: Iterable[Frames | Pause],
    ports: Sequence[Port | None],
    pace: Pace,
    stop: threading.Event | None = None,
    on_progress: Callable[[Sent], None] | None = None,
) -> Sent:
    """Send each frame by the port that its INTERFACE column indexes, or leave it out if that port is None.

    A batch must not change once given. An IbscopeError is raised only if nothing was sent; later, it is the
    `error` of the result. `stop` and KeyboardInterrupt both end the run with `interrupted` set.
    """
    run = _Run(batches, ports, pace)
    interrupted = False
    try:
        run.start()
        while not run.finished.wait(_TICK_SECONDS) and not run.is_overdue():
            if stop is not None and stop.is_set():
                interrupted = True
                break
            run.check_links()
            if on_progress:
                on_progress(run.totals())
    except KeyboardInterrupt:
        interrupted = True
    except PortError as error:
        run.error = error
    finally:
        run.end()
    sent = replace(run.totals(), interrupted=interrupted)
    if run.error is None:
        return sent
    if not sent.packets or not isinstance(run.error, IbscopeError):
        raise run.error
    return replace(sent, error=run.error)


def _loads(
    batches: Iterator[Frames | Pause], ports: Sequence[Port | None], pace: Pace
) -> Iterator[_Load | Pause]:
    schedule = Schedule(pace)
    is_sent = np.array([port is not None for port in ports])
    left = _FOR_EVER if pace.packets is None else pace.packets
    while left > 0 and (batch := next(batches, None)) is not None:
        if isinstance(batch, Pause):
            yield batch
            continue
        data, table = batch
        sides = table[:, record.INTERFACE]
        if len(table) and not 0 <= sides.min() <= sides.max() < len(ports):
            raise ValueError("a frame's side has no entry among the ports")
        if not is_sent.all():
            table = table[is_sent[sides]]
        table = np.ascontiguousarray(table[: min(left, len(table))], np.int64)
        left -= len(table)
        used = set(filter(None, ports))
        for port in used:
            is_its = np.array([each is port for each in ports])
            port.check_frames(data, table if len(used) == 1 else table[is_its[table[:, record.INTERFACE]]])
        yield _Load(data, table, schedule.due(table) if len(table) else np.empty(0, np.int64))


class _Run:
    def __init__(self, batches: Iterable[Frames | Pause], ports: Sequence[Port | None], pace: Pace) -> None:
        self.finished = threading.Event()
        self.error: BaseException | None = None
        self._batches = batches
        self._ports = ports
        self._pace = pace
        self._duration_ns = min(_FOR_EVER if pace.duration_ns is None else pace.duration_ns, _FOR_EVER)
        channels = [(*port.descriptors, port.is_ipoib) if port else (-1, -1, False) for port in ports]
        self._pump = Pump(np.array(channels, np.int64), self._duration_ns)
        self._made: SimpleQueue[_Load | Pause | BaseException | None] = SimpleQueue()
        self._room = threading.Semaphore(_DEPTH)
        self._stocked = threading.Event()
        self._first_load_ns = 0
        self._maker = threading.Thread(target=self._make, daemon=True)
        self._sender = threading.Thread(target=self._send, daemon=True)

    def start(self) -> None:
        self._maker.start()
        self._sender.start()

    def _make(self) -> None:
        try:
            batches = iter(self._batches)
            try:
                for count, load in enumerate(_loads(batches, self._ports, self._pace), 1):
                    self._made.put(load)
                    if count > _DEPTH:
                        self._stocked.set()
                    self._room.acquire()
                    if self._pump.halted:
                        break
            finally:
                if isinstance(batches, Generator):
                    batches.close()
            self._made.put(None)
        except BaseException as error:
            self._made.put(error)
        self._stocked.set()

    def _send(self) -> None:
        try:
            load = self._made.get()
            self._stocked.wait(_HEAD_START_SECONDS)  # Otherwise making later batches would delay the first.
            self._first_load_ns = time.monotonic_ns()
            while load is not None:
                if isinstance(load, BaseException):
                    raise load
                self._room.release()
                if isinstance(load, Pause):
                    self._pump.postpone(min(load.nanoseconds, _FOR_EVER), self._pace.topspeed)
                elif len(load.table) and not self._pump.run(*load):
                    break
                load = self._made.get()
            self.check_links()
            if self._pump.failure:
                raise self._failure()
        except BaseException as error:
            self.error = self.error or error
        finally:
            self.finished.set()

    def _failure(self) -> PortError:
        port = self._ports[self._pump.failed_side]
        assert port is not None
        if self._pump.failure == constants.QUEUE_STAYED_FULL:
            return PortError(
                f"{port.name} took no frame for {units.duration(constants.PATIENCE_NS)}: "
                "it is paused, or it drops this frame every time"
            )
        reasons = {
            errno.EMSGSIZE: "a frame is above the MTU",
            errno.ENETUNREACH: "it has no route to a packet's destination",
            errno.EBADF: "this kernel has no IPv6",
        }
        reason = reasons.get(self._pump.failure) or os.strerror(self._pump.failure)
        return PortError(f"cannot send on {port.name}: {reason}")

    def check_links(self) -> None:
        for port in set(filter(None, self._ports)):
            port.check_link()

    def is_overdue(self) -> bool:
        """Return whether the duration is over, which the pump notices only while it has frames."""
        began = self._pump.first_ns or self._first_load_ns
        return bool(began) and time.monotonic_ns() - began > self._duration_ns

    def end(self) -> None:
        self._pump.halted = True
        self._made.put(None)
        self._room.release()
        self._stocked.set()
        if self._sender.is_alive():
            self._sender.join()
        if self._maker.is_alive():
            self._maker.join(_HEAD_START_SECONDS)  # it may be waiting on a pipe, which must not hold us

    def totals(self) -> Sent:
        pump, paced = self._pump, not self._pace.topspeed
        return Sent(
            self._pace,
            packets=pump.packets,
            bytes=pump.octets,
            duration_ns=pump.last_ns - pump.first_ns,
            last_size=pump.last_size,
            worst_gap_ns=pump.worst_gap_ns,
            worst_lateness_ns=pump.worst_lateness_ns * paced,
            overrun_ns=pump.last_lateness_ns * paced,
        )
