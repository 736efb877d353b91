"""A scenario's link faults, on frames that really come and go."""

from collections import Counter, deque
from dataclasses import replace

from ibscope.native import serial_distance
from ibscope.traffic.endpoints import DATA, NEVER, SETUP, SIGNAL, Outgoing
from ibscope.traffic.endpoints.routes import Route
from ibscope.traffic.generate.assembly import Assembly
from ibscope.traffic.generate.damage import FrameDamage, StreamDamage
from ibscope.traffic.generate.link import Lane, Passage
from ibscope.traffic.scenario.plan import Connection
from ibscope.traffic.scenario.schema import MESSAGE_FAULTS
from ibscope.traffic.scenario.triggers import Trigger
from ibscope.wire import numbers as n
from ibscope.wire.opcodes import OPCODES

_PATIENCE_NS = 1_000_000  # for each packet that is to overtake a reordered one
_MOST_HELD = 1 << 14


class Gate:
    """One direction's faults. Frames go in, and come out when they are due."""

    def __init__(self, lane: Lane) -> None:
        self._lane = lane
        self._held: deque[Passage] = deque()

    def deadline(self) -> int:
        return min(self._lane.deadline(), self._held[0].time if self._held else NEVER)

    def put(self, out: Outgoing, now: int) -> None:
        if len(self._held) < _MOST_HELD:
            self._held += self._lane.carry(out, now)[1]

    def take(self, now: int) -> list[bytes]:
        if self._lane.deadline() <= now:
            self._held += self._lane.release(now)[1]
        due = []
        while self._held and self._held[0].time <= now:
            due.append(self._held.popleft().frame)
        return due


class Watcher:
    """Says of another host's RoCE frames what our own endpoints say of theirs."""

    def __init__(self) -> None:
        self._highest: dict[bool, int] = {}  # by whether it is a response
        self._message = 0
        self._setups: set[bytes] = set()

    def described(self, frame: bytes, bth: int) -> Outgoing:
        opcode, psn = OPCODES.get(frame[bth]), int.from_bytes(frame[bth + 9 : bth + 12])
        if opcode is None or opcode.verb == n.VERB_CNP:
            return Outgoing(frame, SIGNAL)
        if int.from_bytes(frame[bth + 5 : bth + 8]) == n.GENERAL_SERVICES_QP:
            attribute = frame[bth + 36 : bth + 38]
            is_repeat = attribute in self._setups
            self._setups.add(attribute)
            return Outgoing(frame, SETUP, int.from_bytes(attribute), 0, is_repeat)
        is_response = opcode.verb >= n.VERB_READ_RESPONSE
        has_answer = "AETH" in opcode.headers and len(frame) >= bth + 16
        if has_answer and frame[bth + 12] & 0x7F >= n.SYNDROME_RNR:
            return Outgoing(frame, DATA, psn)
        is_repeat = serial_distance(psn, self._highest.get(is_response, psn - 1), n.PSN_BITS) <= 0
        if not is_repeat:
            self._highest[is_response] = psn
            self._message += not is_response and opcode.begins_message
        message = int.from_bytes(frame[bth + 13 : bth + 16]) if has_answer else self._message
        return Outgoing(frame, DATA, psn, message, is_repeat)


class Faults(Assembly):
    """One connection's, sorted by where they act. Side 0 is the client's frames."""

    def __init__(self, connection: Connection, hits: Counter[int]) -> None:
        super().__init__(replace(connection, delay=0, frame_ns=_PATIENCE_NS // 2), hits)

    @property
    def in_hosts(self) -> list[Trigger]:
        return [each for each in self._triggers if each.fault.kind in MESSAGE_FAULTS]

    def rejection(self) -> int | None:
        return self._rejection(1)

    def gate(self, side: int, sender: Route) -> Gate | None:
        watching = self._watching(side, False)
        damage = FrameDamage(self._flow, self._connection.link, sender)
        return Gate(Lane(self._connection, watching, damage)) if watching else None

    def above_tcp(self, side: int) -> StreamDamage:
        return StreamDamage(self._flow, self._watching(side, True))
