"""A RoCE connection to the target's responder, on which a case makes every packet itself."""

import random
from collections.abc import Mapping, Sequence

from ibscope import units
from ibscope.traffic.conformance.channel import Channel
from ibscope.traffic.conformance.verdicts import NotApplicable, require
from ibscope.traffic.endpoints import packets
from ibscope.traffic.endpoints.packets import Packet, packet_count, position, shape_of
from ibscope.traffic.peer.load import right_of
from ibscope.traffic.peer.roles import Buffer
from ibscope.wire import names
from ibscope.wire import numbers as n
from ibscope.wire.opcodes import OPCODES
from ibscope.wire.psn import PSN_MASK, psn_distance

SEQUENCE_ERROR, INVALID_REQUEST, REMOTE_ACCESS = range(n.SYNDROME_SEQUENCE, n.SYNDROME_SEQUENCE + 3)
_NOWHERE = Buffer(0, 0, 0)
_RNR_TRIES = 4


def syndrome(packet: Packet) -> int:
    return packet.answer >> 24 & 0x7F


def is_nak(packet: Packet) -> bool:
    return syndrome(packet) >= n.SYNDROME_RNR


def is_rnr(packet: Packet) -> bool:
    return n.SYNDROME_RNR <= syndrome(packet) < n.SYNDROME_RESERVED


def nak_name(code: int) -> str:
    if code < n.SYNDROME_RESERVED:
        return "RNR NAK"
    return f"NAK ({names.NAK_CODES.get(code - n.SYNDROME_SEQUENCE, f'syndrome 0x{code:02x}')})"


def described(packet: Packet) -> str:
    known = OPCODES.get(packet.opcode)
    name = known.name if known else f"opcode 0x{packet.opcode:02x}"
    return f"{nak_name(syndrome(packet)) if is_nak(packet) else name} with PSN {packet.psn}"


class Link:
    """A connection to the target.

    `psn` is that of the next request, and `buffers` is the server's memory by access right.
    """

    def __init__(
        self, channel: Channel, buffers: Mapping[str, Buffer], usual_op: str, patience_ns: int
    ) -> None:
        self.channel = channel
        self.buffers = buffers
        self.usual_op = usual_op  # The server accepts any number of this operation.
        self.psn, self.mtu = channel.settings.psn, channel.settings.mtu
        self.patience_ns = patience_ns  # How long to wait for a packet that must come.
        self.quiet_ns = patience_ns // 10  # How long to watch for a packet that must not come.
        self.send = channel.send
        self._chance = random.Random(self.psn)

    def noise(self, size: int) -> bytes:
        return self._chance.randbytes(size)

    def message(self, op: str, data: bytes | int = 8, at: Buffer | None = None) -> list[Packet]:
        """Return a message's packets, on the next PSNs and not yet sent.

        `data` may be a size. The last packet asks for an ACK.
        """
        size = data if isinstance(data, int) else len(data)
        body = data if isinstance(data, bytes) else self.noise(size)
        key, address, _ = at or self.buffers.get(right_of(op) or "", _NOWHERE)
        count, made = packet_count(size, self.mtu), []
        for index in range(1 if op == "read" else count):
            opcode = packets.OPERATIONS[op][position(index, count)]
            shape = shape_of(opcode)
            payload = body[index * self.mtu :][: self.mtu * shape.carries_payload]
            packet = Packet(opcode, self.psn + index & PSN_MASK, payload, shape.ends_message)
            packet.key, packet.address, packet.length = key, address, size
            made.append(packet)
        self.psn = self.psn + count & PSN_MASK
        return made

    def request(self) -> Packet:
        """Return an ordinary request of one packet, not yet sent."""
        has_room = self.usual_op == "send" or right_of(self.usual_op) in self.buffers
        return self.message(self.usual_op, 8 * has_room)[0]

    def response(self, since: int, longest_ns: int | None = None) -> Packet | None:
        """Return the next NAK, or the next answer from that PSN on. Older ACKs only give credits."""
        waiting = self.channel.responses

        def is_there() -> bool:
            while waiting and not is_nak(waiting[0]) and psn_distance(waiting[0].psn, since) < 0:
                waiting.popleft()
            return bool(waiting)

        longest_ns = self.patience_ns if longest_ns is None else longest_ns
        return waiting.popleft() if self.channel.wait(is_there, longest_ns) else None

    def responses(self, since: int) -> list[Packet]:
        """Wait for the quiet time, and return the NAKs and the answers from that PSN on."""
        self.channel.pause(self.quiet_ns)
        found = [
            each for each in self.channel.responses if is_nak(each) or psn_distance(each.psn, since) >= 0
        ]
        self.channel.responses.clear()
        return found

    def expect(self, since: int, what: str) -> Packet:
        """Return the next response, and fail the case if none comes."""
        if (packet := self.response(since)) is None:
            raise AssertionError(f"no answer to {what} in {units.duration(self.patience_ns)}")
        return packet

    def answered(self, first: int, last: int, what: str) -> list[Packet]:
        """Return the responses up to the one that covers the last PSN, and fail the case on a NAK."""
        found: list[Packet] = []
        while not found or psn_distance(found[-1].psn, last) < 0:
            found.append(packet := self.expect(first, what))
            if is_rnr(packet):
                raise NoBuffer(packet)
            require(not is_nak(packet), f"{what} got {described(packet)}")
            require(
                psn_distance(packet.psn, self.psn) < 0,
                f"{what} got {described(packet)}, which was never sent",
            )
            require(len(found) < 1000, f"{what} got answer after answer, and none for PSN {last}")
        return found

    def do(self, sent: Sequence[Packet], what: str = "a valid request") -> list[Packet]:
        """Send the packets that were made last, and return the answers. It waits out an RNR NAK."""
        for tries_left in reversed(range(_RNR_TRIES)):
            self.send(*sent)
            try:
                return self.answered(sent[0].psn, self.psn - 1 & PSN_MASK, what)
            except NoBuffer as refusal:
                sent = [each for each in sent if psn_distance(each.psn, refusal.nak.psn) >= 0]
                if not (tries_left and sent):
                    raise
                self.channel.pause(names.RNR_TIMER_NS[syndrome(refusal.nak) & 31])
        return []

    def read(self, size: int, at: Buffer | None = None) -> bytes:
        return b"".join(each.payload for each in self.do(self.message("read", size, at), "a READ"))

    def atomic(self, op: str, operand: int, compare: int = 0) -> tuple[Packet, int]:
        """Carry out an atomic operation, and return its request and the value that it found."""
        [request] = self.message(op)
        request.operand, request.compare = operand, compare
        answer = self.do([request], f"a {op}")[-1]
        require(answer.opcode == packets.ATOMIC_ACKNOWLEDGE, f"a {op} got {described(answer)}")
        return request, answer.operand

    def refused(self, sent: Sequence[Packet], what: str, *codes: int) -> Packet:
        """Send the packets, and fail the case unless one of them gets a NAK with one of the codes."""
        self.send(*sent)
        answer = self.expect(sent[-1].psn, what)
        if is_rnr(answer):
            raise NoBuffer(answer)
        require(syndrome(answer) in codes, f"{what} got {described(answer)}, not {nak_name(codes[0])}")
        require(
            answer.psn in [each.psn for each in sent],
            f"{what} had PSN {sent[-1].psn}, and got {described(answer)}",
        )
        return answer


class NoBuffer(NotApplicable):
    def __init__(self, nak: Packet) -> None:
        super().__init__("the server had no receive buffer ready")
        self.nak = nak
