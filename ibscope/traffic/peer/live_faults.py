"""A scenario's link faults, on frames that really come and go."""

from collections import Counter, deque
from dataclasses import replace

from ibscope.traffic.endpoints import NEVER, Outgoing
from ibscope.traffic.endpoints.routes import Route
from ibscope.traffic.generate.assembly import Assembly
from ibscope.traffic.generate.damage import FrameDamage, StreamDamage
from ibscope.traffic.generate.link import Lane, Passage
from ibscope.traffic.scenario.plan import Connection
from ibscope.traffic.scenario.schema import MESSAGE_FAULTS
from ibscope.traffic.scenario.triggers import Trigger

_PATIENCE_NS = 1_000_000  # A reordered packet waits this long for each packet that is to overtake it.
_MOST_HELD = 1 << 14


class Gate:
    """Applies one direction's faults. Frames go in, and come out when they are due."""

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


def without_delay(connection: Connection) -> Connection:
    """Adapt a simulated link's timing to a real link, which has its own delay."""
    return replace(connection, delay=0, frame_ns=_PATIENCE_NS // 2)


class Faults(Assembly):
    """Holds one connection's faults, sorted by where they act. Side 0 is the client's frames."""

    def __init__(self, connection: Connection, hits: Counter[int]) -> None:
        super().__init__(without_delay(connection), hits)

    @property
    def in_hosts(self) -> list[Trigger]:
        return [each for each in self._triggers if each.fault.kind in MESSAGE_FAULTS]

    def rejection(self) -> int | None:
        return self._rejection(1)

    def gate(self, side: int, sender: Route) -> Gate | None:
        watching = self.watching(side, False)
        damage = FrameDamage(self._flow, self._connection.link, sender)
        return Gate(Lane(self._connection, watching, damage)) if watching else None

    def above_tcp(self, side: int) -> StreamDamage:
        return StreamDamage(self._flow, self.watching(side, True))
