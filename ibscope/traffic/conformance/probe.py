"""What a case is given: ways to connect to the target's server, whatever its program."""

import contextlib
import random
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from ibscope.traffic.conformance.channel import Channel
from ibscope.traffic.conformance.handshake import Handshake, bootstrap
from ibscope.traffic.conformance.link import Link, described, is_nak
from ibscope.traffic.conformance.medium import Line, Medium
from ibscope.traffic.conformance.needs import REQUESTER, Need, met_by
from ibscope.traffic.conformance.requests import PACKETS, Requests, is_data
from ibscope.traffic.conformance.stream import Stream
from ibscope.traffic.conformance.verdicts import NotApplicable, Unreachable, Unsupported
from ibscope.traffic.endpoints import cm, mpa
from ibscope.traffic.endpoints.packets import Packet
from ibscope.traffic.endpoints.verbs import Work
from ibscope.traffic.peer.discards import Discards
from ibscope.traffic.peer.programs import own
from ibscope.traffic.peer.roles import BY_CM, BY_HAND, BY_TCP, Buffer, Job, Program, Refused
from ibscope.traffic.scenario.plan import Connection
from ibscope.wire import numbers as n
from ibscope.wire.psn import PSN_MASK, psn_distance

LONG_TIMEOUT_NS = 4096 << 18  # With this timeout, the target repeats nothing unless it is told to.
STOCK_TIMEOUT_NS = 4096 << 14  # what ibv_rc_pingpong sets
_MEMORY = 1 << 16
_FAR, _ADDRESSES = 1 << 40, (1 << 64) - 1
_READS = 4
_RETRY_NS = 200_000_000
_USUAL_OPS = {Need.WRITE: "write", Need.SEND: "send", Need.READ: "read", Need.ATOMIC: "fetch-add"}
_T = TypeVar("_T")


class Probe:
    """Makes the connections of one case. `requests` exists once `connect` has been called."""

    requests: Requests

    def __init__(
        self,
        medium: Medium,
        program: Program,
        connection: Connection,
        needs: tuple[Need, ...],
        patience_ns: int,
        start_up_ns: int,
        chance: random.Random,
    ) -> None:
        """A server that was just restarted has `start_up_ns` to begin listening."""
        self.medium, self.program, self.patience_ns = medium, program, patience_ns
        self.offered = met_by(program, connection.flow)
        self.measured: dict[str, Any] = {}
        self.discards = Discards()
        self.restart_time = medium.now()  # just before the target was restarted
        self.cleanup = contextlib.ExitStack()
        self._connection, self._flow, self._needs, self._chance = connection, connection.flow, needs, chance
        self._role = program.client(Job(connection, chance))
        self._is_own = isinstance(program, own.Own)
        self._ready_time = medium.now() + start_up_ns

    def measure(self, **values: object) -> None:
        """Record numbers or a few words with the result. A time is in nanoseconds, and ends in `_ns`."""
        self.measured |= values

    def wrong_key(self, buffer: Buffer) -> Buffer:
        return buffer._replace(key=buffer.key ^ 0x5A5A5A5A)

    def beyond(self, buffer: Buffer) -> Buffer:
        """Return a place where 8 bytes overrun the buffer.

        Only ibscope's server says exactly where it ends.
        """
        return buffer._replace(
            address=buffer.address + (buffer.length - 4 if self._is_own else _FAR) & _ADDRESSES
        )

    def _persist(self, attempt: Callable[[], _T]) -> _T:
        while True:
            try:
                return attempt()
            except Unreachable:
                if self.medium.now() >= self._ready_time:
                    raise
            self._channel().pause(_RETRY_NS)

    def _dial(self) -> Line:
        line = self._persist(lambda: self.medium.dial(self._flow.port))
        self.cleanup.callback(line.close)
        return line

    def _private_data(self, psn: int | None = None) -> bytes:
        flags = own.ECHO * (Need.REQUESTS in self._needs) | own.UNREADY * (Need.NO_RECEIVES in self._needs)
        return own.REQUEST.pack(own.MAGIC, flags, own.NO_PSN if psn is None else psn, _MEMORY) * self._is_own

    def _buffers(self, private: bytes) -> dict[str, Buffer]:
        try:
            return own.offered(private) if self._is_own else self._role.buffers
        except Refused as refusal:
            raise Unreachable(str(refusal)) from None

    # RoCE

    def _channel(self, **changes: Any) -> Channel:
        settings = replace(self._connection.settings[0], reads=_READS, timeout_ns=LONG_TIMEOUT_NS)
        if self.program.connects != BY_HAND:  # New numbers keep the last case's packets out of this one.
            qp, psn, expected = (self._chance.randrange(0x100, PSN_MASK >> 1) for _ in range(3))
            settings = replace(settings, qp=qp, psn=psn, expected_psn=expected)
        if self.program.connects != BY_CM:
            settings = replace(settings, timeout_ns=STOCK_TIMEOUT_NS)
        if self.program is REQUESTER:
            settings = replace(settings, expected_psn=settings.psn)
        if self._flow.timeout:  # A hand-configured device has this one, whatever a case would like.
            changes["timeout_ns"] = self._flow.timeout
        return Channel(self.medium, self._connection.paths[0], replace(settings, **changes), self.discards)

    def handshake(self, port: int | None = None, **settings: Any) -> Handshake:
        """Return a CM handshake that has sent nothing yet."""
        channel = self._channel(**settings)
        service = cm.ip_service(channel.route.path, self._flow.port if port is None else port, False)
        private = service.private_data + self._private_data(settings.get("psn"))
        made = Handshake(channel, replace(service, private_data=private), self.patience_ns)
        self.cleanup.callback(made.disconnect)
        return made

    def accepted(self, **settings: Any) -> Handshake:
        """Return a CM handshake that has received the target's REP."""

        def attempt() -> Handshake:
            (made := self.handshake(**settings)).accepted()
            return made

        return self._persist(attempt)

    def link(self, channel: Channel, private: bytes = b"") -> Link:
        """Return a link on a channel that is set up. `private` is the REP's private data."""
        op = next((op for need, op in _USUAL_OPS.items() if need in self.offered), "write")
        link, role = Link(channel, self._buffers(private), op, self.patience_ns), self._role

        def begin() -> None:
            if self._is_own:
                role.application.work.post(Work("send", PACKETS * link.mtu, link.noise(PACKETS * link.mtu)))
            else:
                role.begin(private, self.medium.now())

        command = self.program.server_command(self._flow)
        self.requests = Requests(link, role.application, begin, f"; run it as: {command}" * bool(command))
        return link

    def connect(self, **settings: Any) -> Link:
        """A connection on which one ordinary request has been answered.

        `psn` needs CHOSEN_PSN. `expected_psn`, `timeout_ns`, `retries` and `rnr_retries` set the target's
        requester, and need CM.
        """
        if self.program is REQUESTER:
            return self._await_requester(self._channel(**settings))
        if self.program.connects == BY_CM:
            (handshake := self.accepted(**settings)).confirm()
            link = self.link(handshake.channel, handshake.manager.private_data)
        else:
            channel = self._channel(**settings)
            if self.program.connects == BY_TCP:
                bootstrap(channel, self._dial(), self._role, self.patience_ns)
            link = self.link(channel)
        self._warm_up(link)
        return link

    def _await_requester(self, channel: Channel) -> Link:
        """Wait for a hand-configured device's first PSN. Its requests are kept until a case provokes them."""
        arrived: list[Packet] = []
        first, strays = channel.settings.expected_psn, list[int]()

        def keep(packet: Packet) -> None:
            if arrived or packet.psn == first:
                arrived.append(packet)
            elif not strays:
                strays.append(packet.psn)

        def begin() -> None:
            channel.on_request = hear
            for packet in arrived:
                hear(packet)

        channel.on_request = keep
        silent_time, until = self.restart_time, max(self._ready_time, self.medium.now() + self.patience_ns)
        while True:  # Short waits tell how early the first packet can have left.
            now = self.medium.now()
            if channel.wait(lambda: arrived, min(channel.settings.timeout_ns // 8, self.patience_ns)):
                break
            if (silent_time := now) >= until:
                others = f", though one came with PSN {strays[0]}" if strays else ""
                raise Unreachable(f"no request with PSN {first} came from the device{others}")
        link = Link(channel, {}, "write", self.patience_ns)
        self.requests = Requests(link, self._role.application, begin, "")
        self.requests.begun_time, self.requests.is_ordinary = silent_time, is_data
        hear, channel.on_request = channel.on_request, keep
        return link

    def _warm_up(self, link: Link) -> None:
        """Repeat a request until the target's QP is ready, and consume the server's echo if it makes one."""
        request, answer = link.request(), None
        until = max(
            self._ready_time * (self.program.connects == BY_HAND), self.medium.now() + link.patience_ns
        )
        while (answer is None or is_nak(answer)) and self.medium.now() < until:
            if answer:
                link.channel.pause(link.quiet_ns)
            link.send(request)
            answer = link.response(request.psn, link.patience_ns // 4) or answer
        if answer is None or is_nak(answer) or psn_distance(answer.psn, request.psn):
            got = described(answer) if answer else "no answer"
            raise Unreachable(f"the first request, a {link.usual_op} with PSN {request.psn}, got {got}")
        if link.usual_op == "send" and Need.REQUESTS in self.offered:
            link.channel.wait(lambda: self.requests.responder.messages, link.patience_ns)
            link.channel.pause(link.quiet_ns // 10)

    # iWARP

    def stream(self, **options: Any) -> Stream:
        """Open a TCP connection that has sent nothing yet. By default it will ask for MPA 1 without a CRC."""
        asked = mpa.Options(1, crc=False, private_data=self._private_data())._replace(**options)
        return Stream(self.medium, self._dial(), asked, self.patience_ns)

    def negotiate(self, **options: Any) -> Stream:
        """Return a stream whose MPA request was accepted. With options, the target may decline."""
        stream = self.stream(**options)
        reply = stream.start()
        if reply and not reply.reject:
            stream.buffers = self._buffers(reply.private_data)
            return stream
        outcome = "was rejected" if reply else "was hung up on" if stream.is_closed else "got no MPA reply"
        if options and (reply or stream.is_closed):
            raise Unsupported(f"the MPA request for it {outcome}")
        raise Unreachable(f"the MPA request {outcome}")

    def question(self, stream: Stream) -> bytes:
        """Return a ULPDU that the server answers: a READ, or else the program's first SEND."""
        if "read" in stream.buffers:
            return stream.read_request(stream.buffers["read"], 8)
        self._role.begin(b"", self.medium.now())
        if not (work := self._role.application.work.peek()):
            raise NotApplicable(f"{self.program.name} answers nothing")
        return stream.untagged(n.RDMAP_SEND, bytes(work.data[0 : work.size]))
