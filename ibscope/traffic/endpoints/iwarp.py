"""One end of an iWARP connection: RDMAP over MPA over TCP."""

from collections.abc import Callable
from typing import Protocol

from ibscope.traffic.endpoints import DATA, NEVER, SETUP, Outgoing, mpa, rdmap
from ibscope.traffic.endpoints.pacer import Pacer
from ibscope.traffic.endpoints.rdmap import Rdmap, Segment


class Tampering(Protocol):
    """Injects faults above TCP, where its checksum does not catch them."""

    def startup(self, frame: bytes, now: int) -> bytes: ...

    def fpdu(self, segment: Segment, framing: mpa.Framing, now: int) -> bytes: ...


class Stream(Protocol):
    """What iWARP needs of TCP, whether simulated or the kernel's."""

    @property
    def is_established(self) -> bool: ...
    @property
    def is_dead(self) -> bool: ...
    @property
    def has_room(self) -> bool: ...
    @property
    def is_idle(self) -> bool: ...
    @property
    def peer_has_closed(self) -> bool: ...
    def deadline(self) -> int: ...
    def open(self, now: int) -> None: ...
    def close(self, now: int) -> None: ...
    def send(self, data: bytes, now: int, purpose: int, message: int = 0, ends: bool = True, /) -> int: ...
    def transmit(self, now: int) -> list[Outgoing]: ...
    def receive(self, frame: bytes, now: int, /) -> bytes: ...


class IwarpEnd:
    """One end of an iWARP connection, which connects at the time `start`, or listens if that is None."""

    def __init__(
        self,
        tcp: Stream,
        options: mpa.Options,
        messages: Rdmap,
        pacer: Pacer,
        tampering: Tampering,
        start: int | None,
        on_startup: Callable[[mpa.Options, int], mpa.Options] | None = None,
    ) -> None:
        """`on_startup` gets the peer's options and the time, and returns the options to answer with."""
        self._on_startup = on_startup
        self._tcp = tcp
        self._options = options
        self._framing = mpa.Framing(options)
        self._messages = messages
        self._pacer = pacer
        self._tampering = tampering
        self._is_active = start is not None
        self._start = NEVER if start is None else start
        self._resume = 0
        self._has_spoken = self._is_open = self._is_closing = self._has_closed = False

    def deadline(self) -> int:
        return min(self._start, self._tcp.deadline(), self._ready_time())

    def _ready_time(self) -> int:
        if not self._is_open or self._is_closing or self._tcp.is_dead or not self._tcp.has_room:
            return NEVER
        wanted = self._messages.ready_time()
        return NEVER if wanted == NEVER else self._pacer.earliest(max(wanted, self._resume))

    def transmit(self, now: int) -> list[Outgoing]:
        if self._start <= now:
            self._start = NEVER
            self._tcp.open(now)
        self._resume = self._pacer.unpaused(now)
        while self._ready_time() <= now:
            self._pacer.charge(self._send(self._messages.next_segment(now), now), now)
        return self._tcp.transmit(now)

    def _send(self, segment: Segment, now: int) -> int:
        fpdu = self._tampering.fpdu(segment, self._framing, now)
        return self._tcp.send(fpdu, now, DATA, segment.message, segment.is_last)

    def receive(self, frame: bytes, now: int) -> None:
        tcp = self._tcp
        self._framing.feed(tcp.receive(frame, now))
        peer = self._framing.peer
        if peer and self._on_startup:
            self._options, self._on_startup = self._on_startup(peer, now), None
        if not self._has_spoken and tcp.is_established and (self._is_active or peer):
            self._has_spoken = True
            tcp.send(
                self._tampering.startup(mpa.startup_frame(self._options, not self._is_active), now),
                now,
                SETUP,
            )
        try:
            if peer and self._has_spoken and not self._is_open and not self._is_closing:
                self._begin(peer)
            while (
                self._is_open and not self._is_closing and (ulpdu := self._framing.next_ulpdu()) is not None
            ):
                self._messages.receive(ulpdu, now)
                self._is_closing = self._messages.is_terminated
        except mpa.BadCrc:
            self._terminate(rdmap.BAD_CRC, now)
        except rdmap.Violation as violation:
            self._terminate(violation.cause, now)
        is_finished = self._is_active and self._is_open and self._messages.is_done and tcp.is_idle
        self._is_closing |= is_finished or tcp.peer_has_closed
        if self._is_closing and not self._has_closed and not tcp.is_dead:
            self._has_closed = True
            tcp.close(now)

    def _begin(self, peer: mpa.Options) -> None:
        self._is_closing = peer.reject or self._options.reject
        self._is_open = not self._is_closing
        if self._is_open and self._options.peer_to_peer:
            if not self._is_active:
                self._messages.ignore_readiness()
            elif peer.peer_to_peer:
                self._messages.signal_readiness()
            else:
                raise rdmap.Violation(rdmap.NO_READY_OPTION)

    def _terminate(self, cause: int, now: int) -> None:
        self._is_closing = True
        self._send(self._messages.terminate(cause), now)
