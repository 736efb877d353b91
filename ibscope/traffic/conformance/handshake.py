"""Sets a RoCE connection up: by CM, a step at a time, or by a program's TCP bootstrap."""

from dataclasses import replace

from ibscope import units
from ibscope.decode import kinds, packing
from ibscope.traffic.conformance.channel import Channel, Message
from ibscope.traffic.conformance.medium import Line
from ibscope.traffic.conformance.verdicts import Unreachable
from ibscope.traffic.endpoints import cm
from ibscope.traffic.endpoints.packets import shape_of
from ibscope.traffic.peer.roles import Card, Hear, Refused, Role
from ibscope.wire import names
from ibscope.wire import numbers as n
from ibscope.wire.inet import as_gid


def rejection(message: Message) -> str:
    reason = message.fields["reason"]
    return f"{names.REJECT_REASONS.get(reason, 'unknown')} (reason {reason})"


class Handshake:
    """CM's active side. It sends an RTU only once `confirm` has been called."""

    def __init__(self, channel: Channel, service: cm.Service, patience_ns: int) -> None:
        self.channel = channel
        self.manager = cm.ConnectionManager(channel.route, channel.settings, service, 0)
        self.last_frame = b""  # the REQ or DREQ, for a case to repeat
        self.last_transaction = 0
        self._patience_ns = patience_ns
        self._is_confirmed = False
        channel.on_message = self._hear

    def _hear(self, message: Message) -> None:
        is_repeated_reply = message.kind == kinds.CM_REP and self.manager.agreed
        if self._is_confirmed or not is_repeated_reply:
            self.manager.receive(message.packet, self.channel.medium.now())
        if self._is_confirmed:
            self._flush(-1)

    def _flush(self, now: int) -> None:
        """Send what CM has to send. With a time before any timer's, that is only its answers."""
        for out in self.manager.transmit(now):
            self.channel.send(out.frame)

    def _ask(self, *answers: int) -> Message | None:
        channel = self.channel
        self.last_frame = self.manager.transmit(0)[-1].frame
        mad = channel.route.bth + shape_of(n.UD_SEND_ONLY).size
        self.last_transaction = packing.unpack(kinds.MAD, self.last_frame, mad)["transactionid"]
        for _ in range(2):
            channel.send(self.last_frame)
            if channel.wait(lambda: channel.of_kind(*answers), self._patience_ns // 2):
                return channel.of_kind(*answers)[0]
        return None

    def request(self) -> Message:
        """Send the REQ, and return the target's REP or REJ."""
        if not (answer := self._ask(kinds.CM_REP, kinds.CM_REJ)):
            raise Unreachable(f"no answer to CM's REQ in {units.duration(self._patience_ns)}")
        return answer

    def accepted(self) -> Message:
        answer = self.request()
        if not self.manager.agreed:
            raise Unreachable(f"CM's REQ was rejected: {rejection(answer)}")
        self.channel.settings = self.manager.agreed
        return answer

    def confirm(self) -> None:
        self._is_confirmed = True
        self._flush(-1)

    def disconnect(self) -> Message | None:
        """Send a DREQ if the connection is up, and return the target's DREP."""
        if not self.manager.agreed or self.manager.is_closed:
            return None
        self.confirm()
        self.manager.disconnect(0)
        return self._ask(kinds.CM_DREP)


def bootstrap(channel: Channel, line: Line, role: Role, patience_ns: int) -> None:
    """Talks as the program's client does, up to where the QPs are ready."""
    settings, unread, heard = channel.settings, b"", b""
    talk = role.converse(Card(settings.qp, settings.psn, as_gid(channel.route.path.source), settings.mtu))
    try:
        while not isinstance(step := talk.send(heard) if heard else next(talk), Card):
            heard, until = b"", channel.medium.now() + patience_ns
            if isinstance(step, bytes):
                line.send(step)
            elif isinstance(step, Hear):
                while len(unread) < max(step.size, 1):
                    if not (data := line.receive(until)):
                        raise Refused("it did not answer" if data is None else "it hung up")
                    unread += data
                heard, unread = unread[: step.size or None], unread[step.size or len(unread) :]
    except Refused as refusal:
        raise Unreachable(f"the TCP bootstrap failed: {refusal}") from None
    if step.gid != as_gid(channel.route.path.destination):
        raise Unreachable("the server's GID is not the target's address; give it that address's GID index")
    channel.settings = replace(settings, peer_qp=step.qp, expected_psn=step.psn, mtu=step.mtu)
