"""What runs on an ordinary TCP socket: iWARP, and the bootstraps of programs without CM."""

from collections.abc import Callable
from typing import Protocol

from ibscope import units
from ibscope.traffic.endpoints import NEVER, Outgoing, mpa
from ibscope.traffic.endpoints.iwarp import IwarpEnd
from ibscope.traffic.endpoints.rdmap import Rdmap
from ibscope.traffic.peer.live_faults import Faults
from ibscope.traffic.peer.roles import Another, Card, Finish, Hear, Refused, Role, Talk
from ibscope.traffic.peer.sessions import CLIENT, PATIENCE_NS, SERVER, RoceSession, Session
from ibscope.wire import iwarp, names

_BUFFERED_BYTES = 1 << 18
_MOST_UNREAD = 1 << 16
_LINGER_NS = 200_000_000  # A finished session answers for this long, in case the last ACK was lost.


class Talker(Protocol):
    """A TCP conversation without a socket. Its driver removes from `unsent` what the socket took."""

    unsent: bytearray
    is_over: bool

    def deadline(self) -> int: ...

    def advance(self, now: int) -> None: ...

    def feed(self, data: bytes, now: int) -> None:
        """Take bytes from the peer. No bytes mean that it has closed."""


class _Socket:
    """The kernel's TCP, as an IwarpEnd sees it."""

    def __init__(self, role: Role) -> None:
        self.unsent = bytearray()
        self.is_established = True
        self.is_dead = self.peer_has_closed = self.is_closed = False
        self._totals = role.totals

    @property
    def has_room(self) -> bool:
        return len(self.unsent) < _BUFFERED_BYTES

    @property
    def is_idle(self) -> bool:
        return True  # what is unsent goes before the socket is closed

    def deadline(self) -> int:
        return NEVER

    def open(self, now: int) -> None:
        pass

    def close(self, now: int) -> None:
        self.is_closed = True

    def send(self, data: bytes, now: int, purpose: int, message: int = 0, ends: bool = True, /) -> int:
        self.unsent += data
        self._totals.packets += 1
        self._totals.bytes += len(data)
        return len(data)

    def transmit(self, now: int) -> list[Outgoing]:
        return []

    def receive(self, frame: bytes, now: int, /) -> bytes:
        return frame


class IwarpSession(Session):
    def __init__(self, role: Role, side: int, peer: str, faults: Faults, now: int) -> None:
        super().__init__(role, side, peer, now)
        flow, self._faults = role.job.flow, faults
        self._socket = _Socket(role)
        self.unsent = self._socket.unsent
        self._options = mpa.Options(flow.mpa_revision, flow.markers, flow.crc, flow.peer_to_peer)
        if side == CLIENT:
            self._options = self._options._replace(private_data=role.private_data())
        self.messages = Rdmap(role.application, flow.mtu, flow.depth)
        start, tampering = None if side else now, faults.above_tcp(side)
        self._end = IwarpEnd(
            self._socket, self._options, self.messages, self.pacer, tampering, start, self._agree
        )
        self._opening = b""
        self._end.receive(b"", now)

    def _agree(self, peer: mpa.Options, now: int) -> mpa.Options:
        own = self._options
        self.messages.limit_fetches(peer.inbound_reads)
        if self.side == CLIENT:
            if peer.reject:
                self.fail(f"{self.peer} rejected the MPA request")
            else:
                self._begin(peer.private_data, now)
            return own
        own = own._replace(
            revision=min(own.revision, peer.revision),
            peer_to_peer=peer.peer_to_peer,
            ready_by_read=peer.ready_by_read,
            inbound_reads=min(own.inbound_reads, peer.outbound_reads),
            outbound_reads=min(own.outbound_reads, peer.inbound_reads),
        )
        try:
            if self._faults.rejection() is not None:
                raise Refused("the scenario says so")
            self.role.hear_request(peer.private_data)
        except Refused as refusal:
            self.fail(f"{self.peer} was rejected: {refusal}")
            return own._replace(reject=True)
        self._begin(b"", now)
        return own._replace(private_data=self.role.private_data())

    def deadline(self) -> int:
        return min(self._end.deadline(), self._silence_time())

    def _silence_time(self) -> int:
        is_waiting = self.side == CLIENT and (self.unsent or self._end.deadline() == NEVER)
        return self.heard_time + PATIENCE_NS if is_waiting or not self.is_connected else NEVER

    def feed(self, data: bytes, now: int) -> None:
        self.heard_time, self._socket.peer_has_closed = now, not data
        key = iwarp.REQUEST_KEY if self.side == SERVER else iwarp.REPLY_KEY
        self._opening += data[: len(key) - len(self._opening)]
        if not key.startswith(self._opening):
            self.fail(f"{self.peer} does not speak MPA")
            return
        self._end.receive(data, now)
        if (cause := self.messages.cause) is not None:
            words = names.TERMINATE_CAUSES.get(cause, f"cause 0x{cause:04x}")
            self.fail(f"the connection with {self.peer} was terminated: {words}")
        if not data and not (self.is_connected and (self.side == SERVER or self.messages.is_done)):
            self.fail(f"{self.peer} closed the connection before the work was done")

    def advance(self, now: int) -> None:
        sent = self.role.totals.packets
        if not self.role.problem:
            self._end.transmit(now)
            self._end.receive(b"", now)  # An empty read gives the endpoint a chance to close.
        has_sent = self.role.totals.packets > sent
        self._time_work(has_sent, now)
        self.heard_time = now if has_sent else self.heard_time
        if now >= self._silence_time():
            self.fail(f"{self.peer} did not answer for {units.duration(PATIENCE_NS)}")
        self.role.totals.messages_received = self.messages.messages
        self.is_over = self._socket.is_closed or bool(self.role.problem)


class Bootstrap:
    """Runs a role's TCP bootstrap. `connect` makes the session from the peer's card.

    If the bootstrap covers several QPs, `another` makes a Bootstrap for each further one, which itself never
    runs.
    """

    def __init__(
        self, role: Role, own: Card, peer: str, connect: Callable[[Card, int], RoceSession], now: int
    ) -> None:
        self.role = role
        self.peer = peer
        self.session: RoceSession | None = None
        self.members = [self]
        self.another: Callable[[int], Bootstrap] | None = None
        self.unsent = bytearray()
        self.is_over = self._has_closed = False
        self._own = own
        self._talk: Talk = role.converse(own)
        self._connect = connect
        self._sessions: list[RoceSession] = []
        self._unread = b""
        self._step: object = None
        self._heard_time = now

    @property
    def _has_failed(self) -> bool:
        return any(each.role.problem for each in self.members)

    def deadline(self) -> int:
        if self._step is None or self._has_failed:
            return 0
        heard = max([self._heard_time, *(each.heard_time for each in self._sessions)])
        if isinstance(self._step, Finish):
            return heard + self._step.quiet_ns if all(each.is_done for each in self._sessions) else NEVER
        # A server hears nothing here for as long as its client's work takes.
        return NEVER if self.session and self.session.side == SERVER else heard + PATIENCE_NS

    def feed(self, data: bytes, now: int) -> None:
        self._heard_time, self._has_closed = now, not data
        self._unread += data
        if len(self._unread) > _MOST_UNREAD:
            self.role.problem = self.role.problem or f"{self.peer} does not speak this program's bootstrap"

    def advance(self, now: int) -> None:
        try:
            while not self._has_failed and not self.is_over and self._take_step(now):
                pass
            if not self.is_over and not self._has_failed and now >= self.deadline():
                raise Refused(f"it did not answer for {units.duration(PATIENCE_NS)}")
        except StopIteration:
            self.is_over = True
        except (Refused, EOFError) as trouble:
            self.role.problem = f"the bootstrap with {self.peer} failed: {str(trouble) or 'it hung up'}"
        self.is_over |= self._has_failed
        for session in self._sessions if self.is_over else ():
            session.close(now, _LINGER_NS)

    def _take_step(self, now: int) -> bool:
        step, heard = self._step, b""
        if isinstance(step, Hear):
            if len(self._unread) < max(step.size, 1):
                if self._has_closed:
                    self._step = self._talk.throw(EOFError())
                return self._has_closed
            size = step.size or len(self._unread)
            heard, self._unread = self._unread[:size], self._unread[size:]
        elif isinstance(step, Finish):
            if now < self.deadline():
                return False
        elif isinstance(step, Card):
            member = self.members[len(self._sessions)]
            member.session = member._connect(step, now)
            self._sessions.append(member.session)
        elif isinstance(step, Another):
            if not self.another:
                raise Refused("it takes only one QP here")
            self.members.append(member := self.another(now))
            self.role.companions.append((member.role, member._own))
        elif isinstance(step, bytes):
            self.unsent += step
        self._step = self._talk.send(heard) if heard else next(self._talk)
        for session in self._sessions:
            session.due = 0  # the step may have posted work
        return True
