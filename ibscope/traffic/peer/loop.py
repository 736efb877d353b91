"""Joins a node to its wire and talkers to their sockets, by the real clock."""

import contextlib
import select
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ibscope.traffic.endpoints import NEVER
from ibscope.traffic.peer.node import Node
from ibscope.traffic.peer.tcp_sessions import Talker
from ibscope.traffic.peer.wire import Wire

_LONGEST_WAIT_NS = 100_000_000  # The loop wakes this often to notice a stop.
_FLUSH_NS = 2 * 10**9
_READ_BYTES = 1 << 16


@dataclass(eq=False)
class _Line:
    sock: socket.socket
    talker: Talker
    on_over: Callable[[], None]
    is_read: bool = True
    closing_time: int = NEVER
    is_shut: bool = False

    def fileno(self) -> int:
        return self.sock.fileno()


class Loop:
    def __init__(self, node: Node, wire: Wire | None) -> None:
        self.node = node
        self.wire = wire
        self.listeners: dict[socket.socket, Callable[[socket.socket], None]] = {}
        self.datagrams: dict[socket.socket, Callable[[socket.socket], None]] = {}  # Each socket's reader.
        self._lines: list[_Line] = []
        self._origin = time.monotonic_ns() - 1

    def now(self) -> int:
        return time.monotonic_ns() - self._origin

    @property
    def is_idle(self) -> bool:
        return not self._lines and not self.node.sessions

    def attach(self, sock: socket.socket, talker: Talker, on_over: Callable[[], None]) -> None:
        """Drive a talker over a socket, which the loop closes at the end."""
        sock.setblocking(False)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._lines.append(_Line(sock, talker, on_over))

    def turn(self, until: int = NEVER) -> None:
        """Waits for whatever comes first, and handles it."""
        lines = self._lines
        deadlines = (
            min(each.closing_time, NEVER if each.talker.is_over else each.talker.deadline()) for each in lines
        )
        wait = min(self.node.deadline(), until, *deadlines) - self.now()
        readable: list[Any] = [self.wire] if self.wire else []
        if wait > 0 or lines or self.listeners:
            readable += [*self.listeners, *self.datagrams, *(each for each in lines if each.is_read)]
            writable = [each for each in lines if each.talker.unsent]
            readable, _, _ = select.select(readable, writable, [], min(max(wait, 0), _LONGEST_WAIT_NS) / 1e9)
        now = self.now()
        for ready in readable:
            if isinstance(ready, Wire):
                self.node.receive_all(ready.receive(), now)
            elif isinstance(ready, _Line):
                self._read(ready, now)
            elif ready in self.datagrams:
                self.datagrams[ready](ready)
            else:
                with contextlib.suppress(BlockingIOError, ConnectionError):
                    self.listeners[ready](ready.accept()[0])
        for line in list(lines):
            self._serve(line, now)
        if (frames := self.node.transmit(self.now())) and self.wire:
            self.wire.send(frames)

    def _read(self, line: _Line, now: int) -> None:
        try:
            data = line.sock.recv(_READ_BYTES)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        line.is_read = bool(data)
        if not line.talker.is_over:
            line.talker.feed(data, now)

    def _serve(self, line: _Line, now: int) -> None:
        talker = line.talker
        if not talker.is_over:
            talker.advance(now)
        try:
            if talker.unsent:
                del talker.unsent[: line.sock.send(talker.unsent)]
            if talker.is_over and not talker.unsent and not line.is_shut:
                line.is_shut = True
                line.sock.shutdown(socket.SHUT_WR)  # closing with bytes unread would discard our last ones
        except BlockingIOError:
            pass
        except OSError:
            talker.unsent.clear()
        if talker.is_over:
            line.closing_time = min(line.closing_time, now + _FLUSH_NS)
            if now >= line.closing_time or (line.is_shut and not line.is_read):
                self._lines.remove(line)
                line.sock.close()
                line.on_over()

    def close(self) -> None:
        for sock in (*self.listeners, *self.datagrams, *(each.sock for each in self._lines)):
            sock.close()
