"""The target's own requests: gets its server to make some, and answers those that a case does not hold."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from ibscope.traffic.conformance.link import Link
from ibscope.traffic.conformance.verdicts import Unprovoked
from ibscope.traffic.endpoints import packets
from ibscope.traffic.endpoints.pacer import Pacer
from ibscope.traffic.endpoints.packets import Packet, shape_of
from ibscope.traffic.endpoints.responder import Responder
from ibscope.traffic.endpoints.verbs import Application
from ibscope.wire import numbers as n
from ibscope.wire.psn import PSN_MASK, psn_distance

PACKETS = 4  # A long message has this many packets.
_MOST_HELD = 4096


class Arrival(NamedTuple):
    time: int
    packet: Packet


def is_long(packet: Packet) -> bool:
    shape = shape_of(packet.opcode)
    return bool(shape.carries_payload and not shape.ends_message)


def is_send(packet: Packet) -> bool:
    return shape_of(packet.opcode).verb == n.VERB_SEND


def is_data(packet: Packet) -> bool:
    shape = shape_of(packet.opcode)
    return bool(shape.carries_payload and shape.begins_message)


def is_read(packet: Packet) -> bool:
    return shape_of(packet.opcode).verb == n.VERB_READ


class Requests:
    """Plays the responder to the target. `begin` posts the SENDs that make its server send requests."""

    def __init__(self, link: Link, application: Application, begin: Callable[[], None], hint: str) -> None:
        self.held: list[Arrival] = []
        self.is_ordinary = is_send  # It picks the message for a case that any message would suit.
        self.begun_time = 0  # This is set if the target may have begun to send before it was provoked.
        self._asked_time = 0
        self._copies: Counter[int] = Counter()  # How often each PSN was answered.
        self.cause_time = 0  # none of the held packets can have left the target before it
        self.responder = Responder(link.channel.settings, application, link.channel.route, Pacer(0))
        self._link, self._application, self._begin, self._hint = link, application, begin, hint
        self._is_wanted: Callable[[Packet], bool] = lambda _: False
        link.channel.on_request = self._on_request

    def _on_request(self, packet: Packet) -> None:
        channel = self._link.channel
        if not self.held and not self._is_wanted(packet):
            self._copies[packet.psn] += 1
            channel.send(*self.answers(packet))
        elif len(self.held) < _MOST_HELD:
            self.cause_time = self.cause_time or self._asked_time
            self.held.append(Arrival(channel.medium.now(), packet))

    @property
    def may_have_given_up(self) -> bool:
        """Whether the target used up its retries before this host got round to answering."""
        return max(self._copies.values(), default=0) > self._link.channel.settings.retries

    def answers(self, packet: Packet) -> list[Packet]:
        """Return the packets with which a correct responder would answer this one."""
        now = self._link.channel.medium.now()
        self.responder.receive(packet, now)
        return list(iter(lambda: self.responder.next_packet(now), None))

    def provoke(self, is_wanted: Callable[[Packet], bool]) -> list[Packet]:
        """Return the packets of the first wanted message. It and all later ones are held unanswered."""
        link, channel, work = self._link, self._link.channel, self._application.work
        self._is_wanted, self._asked_time = is_wanted, self.begun_time or channel.medium.now()
        self._begin()
        for _ in range(PACKETS):
            if self.held or not channel.wait(lambda: self.held or work.peek(), link.patience_ns):
                break
            if not self.held:
                asked, self._asked_time = work.pop(), channel.medium.now()
                try:
                    link.do(link.message("send", bytes(asked.data[0 : asked.size])), "our own SEND")
                except AssertionError as failure:  # the responder's fault, which other cases look for
                    raise Unprovoked(str(failure)) from None
        if not self.held:
            raise Unprovoked(f"the server did not send the message that this case works on{self._hint}")
        if not channel.wait(self._whole, link.patience_ns):
            raise Unprovoked("the target waits for an ACK in the middle of a message")
        return self._whole()

    def _whole(self) -> list[Packet]:
        firsts: dict[int, Packet] = {}
        for _, packet in self.held:
            firsts.setdefault(packet.psn, packet)
            if shape_of(packet.opcode).ends_message:
                return list(firsts.values())
        return []

    def times(self, psn: int) -> list[int]:
        """Return the time when each copy of a held packet arrived."""
        return [time for time, packet in self.held if packet.psn == psn]

    def await_copy(self, psn: int, number: int, longest_ns: int) -> int | None:
        """Wait for a packet's copy of this number, counting from 0, and return the time when it arrived."""
        has_come = self._link.channel.wait(lambda: len(self.times(psn)) > number, longest_ns)
        return self.times(psn)[number] if has_come else None

    def reply(self, psn: int, syndrome: int = n.SYNDROME_NO_CREDIT_COUNT) -> int:
        """Sends an ACK or NAK, and gives the time just before."""
        is_whole = syndrome < n.SYNDROME_RNR and not psn_distance(psn, self._whole()[-1].psn)
        answer = syndrome << 24 | self.responder.messages + is_whole
        self._link.send(Packet(packets.ACKNOWLEDGE, psn & PSN_MASK, answer=answer))
        return self._link.channel.sent_time
