"""A flow's messages, each with its answer and with where its payload lies."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from ibscope.analysis.messages import signs as sign
from ibscope.analysis.tracking import constants as state
from ibscope.wire import names
from ibscope.wire import numbers as n
from ibscope.wire.opcodes import OPCODES
from ibscope.wire.psn import unwrap_psn

_NOT_PART_OF_NAME = {"First", "Middle", "Last", "Only", "Request"}
_NAMES = {
    value: " ".join(word for word in each.name.split()[1:] if word not in _NOT_PART_OF_NAME)
    for value, each in OPCODES.items()
}
_FAR = 1 << 62


class Part(NamedTuple):
    frame: int  # 0 for what the capture lacks
    size: int
    segment: int = 0  # which of the frame's DDP segments


@dataclass(slots=True)
class Message:
    from_b: bool
    name: str
    frame: int
    time: int
    size: int = 0
    sequence: int | None = None  # its first PSN, or its MSN
    parts: list[Part] = field(default_factory=list)
    is_whole: bool = True  # it has its first packet and its last
    answer: int | None = None  # a frame
    latency_ns: int | None = None
    refusal: str = ""
    is_fetch: bool = False  # its payload comes from the other end


class Packet(NamedTuple):
    psn: int
    frame: int
    time: int
    opcode: int
    payload: int
    length: int  # in its RETH
    syndrome: int
    signs: int
    psn_on_wire: int


def datagram(of_b: bool, packet: Packet) -> Message:
    return _message(of_b, [packet], [packet])


def _message(of_b: bool, requests: list[Packet], carriers: list[Packet]) -> Message:
    first, last = requests[0], requests[-1]
    message = Message(of_b, _NAMES[last.opcode], first.frame, first.time, sequence=first.psn_on_wire)
    message.is_whole = OPCODES[first.opcode].begins_message and OPCODES[last.opcode].ends_message
    mtu, expected = max((each.payload for each in carriers), default=0), first.psn
    for packet in carriers:
        message.parts += [Part(0, mtu * (packet.psn - expected))] * (packet.psn > expected)
        message.parts += [Part(packet.frame, packet.payload)] * (packet.payload > 0)
        expected = packet.psn + 1
    carried, verb = sum(part.size for part in message.parts), OPCODES[first.opcode].verb
    has_length = "RETH" in OPCODES[first.opcode].headers
    message.size = 8 if verb == n.VERB_ATOMIC else first.length if has_length else carried
    if verb in (n.VERB_WRITE, n.VERB_READ) and message.size > carried:
        message.parts.append(Part(0, message.size - carried))
    message.is_fetch = verb == n.VERB_READ
    return message


class Dialogue:
    """One end's requests and their responses, by PSN."""

    def __init__(self, of_b: bool) -> None:
        self._of_b = of_b
        self._requests: dict[int, Packet] = {}
        self._data: dict[int, Packet] = {}  # READ responses
        self._answers: list[Packet] = []  # each that went further than those before
        self._reached: list[int] = []
        self._refusal: Packet | None = None
        self._latest: int | None = None
        self._floor = -_FAR  # the messages below this PSN were taken

    @property
    def held(self) -> int:
        return len(self._requests) + len(self._data) + len(self._answers)

    def unwrapped(self, packet: Packet) -> Packet:
        """Return the packet with its 24-bit PSN unwrapped to lie near the latest one."""
        if self._latest is None:
            return packet
        psn = unwrap_psn(packet.psn, self._latest)
        return packet if psn == packet.psn else packet._replace(psn=psn)

    def starts_anew(self, packet: Packet) -> bool:
        is_new_request = OPCODES[packet.opcode].verb < n.VERB_READ_RESPONSE and not packet.signs & (
            sign.REPEAT | sign.COPY
        )
        return is_new_request and (packet.psn in self._requests or packet.psn < self._floor - state.SLACK)

    def add(self, packet: Packet) -> None:
        verb, self._latest = OPCODES[packet.opcode].verb, packet.psn
        if packet.psn < self._floor and (verb >= n.VERB_READ_RESPONSE or packet.signs & sign.REPEAT):
            return
        if verb != n.VERB_ACKNOWLEDGE:
            known = self._data if verb == n.VERB_READ_RESPONSE else self._requests
            earlier = known.get(packet.psn)
            if earlier is None and (verb != n.VERB_READ or not packet.signs & sign.REPEAT):
                known[packet.psn] = packet
            elif earlier and earlier.signs & sign.DAMAGED:  # the receiver took the second copy
                known[packet.psn] = packet._replace(time=earlier.time)
        if verb >= n.VERB_READ_RESPONSE:
            is_nak = bool(packet.signs & sign.NAK)
            if is_nak and packet.syndrome & 0x7F > n.SYNDROME_SEQUENCE:
                self._refusal = packet
            if not self._reached or packet.psn - is_nak > self._reached[-1]:
                self._answers.append(packet)
                self._reached.append(packet.psn - is_nak)

    def take(self, all_but: int | None = None) -> list[Message]:
        """Return and forget the messages that later packets cannot change, or all but the last `all_but`."""
        groups = self._groups()
        if all_but is None:
            # The newest stay, since a response may yet be asked for again, or a packet follow its answer.
            reached = self._reached[-1] - state.SLACK if self._reached else -_FAR
            count = max(sum(group[0].psn <= reached for group in groups) - 1, 0)
        else:
            count = max(len(groups) - all_but, 0)
        found = list(islice(self._messages(groups), count))
        if count or (all_but is not None and not groups):
            last = max([*self._requests, *self._data, *self._reached, self._floor - 1])
            self._floor = groups[count][0].psn if count < len(groups) else last + 1
            self._requests = {psn: each for psn, each in self._requests.items() if psn >= self._floor}
            self._data = {psn: each for psn, each in self._data.items() if psn >= self._floor}
            passed = bisect_left(self._reached, self._floor)
            del self._answers[:passed], self._reached[:passed]
        return found

    def messages(self) -> Iterator[Message]:
        return self._messages(self._groups())

    def _groups(self) -> list[list[Packet]]:
        groups: list[list[Packet]] = []
        for _, packet in sorted(self._requests.items()):
            opcode, before = OPCODES[packet.opcode], OPCODES[groups[-1][-1].opcode] if groups else None
            if not before or before.ends_message or opcode.begins_message or opcode.verb != before.verb:
                groups.append([])
            groups[-1].append(packet)
        return groups

    def _messages(self, groups: list[list[Packet]]) -> Iterator[Message]:
        data = sorted(self._data)
        for group, following in zip(groups, [*(each[0].psn for each in groups[1:]), _FAR], strict=False):
            if OPCODES[group[0].opcode].verb == n.VERB_READ:
                yield self._read(
                    group[0], data[bisect_left(data, group[0].psn) : bisect_left(data, following)]
                )
            else:
                at = bisect_left(self._reached, group[-1].psn)
                is_answered = at < len(self._answers) and OPCODES[group[-1].opcode].ends_message
                message = _message(self._of_b, group, group)
                yield self._closed(message, group, self._answers[at] if is_answered else None)

    def _read(self, request: Packet, psns: list[int]) -> Message:
        responses = [self._data[psn] for psn in psns]
        ends = [at for at, each in enumerate(responses) if OPCODES[each.opcode].ends_message]
        responses = responses[: ends[0] + 1] if ends else responses
        message = _message(self._of_b, [request], responses)
        return self._closed(message, [request], responses[-1] if ends else None)

    def _closed(self, message: Message, group: list[Packet], answer: Packet | None) -> Message:
        if self._refusal and group[0].psn <= self._refusal.psn <= group[-1].psn:
            message.answer = self._refusal.frame
            message.refusal = names.NAK_CODES.get(self._refusal.syndrome & 31, "refused")
        elif answer:
            message.answer = answer.frame
            message.latency_ns = max(answer.time - message.time, 0) if message.is_whole else None
        return message
