"""One direction of a simulated link, with the capture point in its middle.

The faults sit here, so whatever follows from them is the endpoints' own behaviour.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ibscope.capture import constants as record
from ibscope.traffic.endpoints import NEVER, Outgoing
from ibscope.traffic.generate.damage import FrameDamage
from ibscope.traffic.scenario.plan import Connection
from ibscope.traffic.scenario.triggers import Trigger
from ibscope.wire import inet

_LASTING = ("dead-peer", "wrong-pkey", "wrong-qkey")
_USUALLY_AFTER = ("dead-peer", "mtu-limit")
ANY_PURPOSE = -1


class Passage(NamedTuple):
    time: int
    frame: bytes
    faults: Sequence[Trigger] = ()  # The faults that hit this frame.


@dataclass(slots=True)
class _Held:
    passage: Passage
    overtakers: int
    latest: int


class _Half:
    """The link before or after the capture point. It keeps frames in order unless a fault reorders them."""

    def __init__(self, where: str, length_ns: int, connection: Connection, damage: FrameDamage) -> None:
        self.held: list[_Held] = []
        self._where = where
        self._length_ns = length_ns
        self._connection = connection
        self._damage = damage
        self._last_time = 0

    def carry(self, passage: Passage) -> list[Passage]:
        time, frame, copies, overtakers = passage.time, passage.frame, 1, 0
        for trigger in passage.faults:
            fault = trigger.fault
            if (fault.where or ("after" if fault.kind in _USUALLY_AFTER else "before")) != self._where:
                continue
            if fault.kind == "mtu-limit" and self._packet_size(frame) <= fault.mtu:
                continue
            if fault.kind in ("drop", "dead-peer", "mtu-limit"):
                trigger.count_hit()
                return []
            if fault.kind == "duplicate":
                copies += 1
            elif fault.kind == "delay":
                time += fault.delay
            elif fault.kind == "reorder":
                overtakers = fault.by
            elif frame == (frame := self._damage.changed(fault, frame)):
                continue
            trigger.count_hit()
        passages = [passage._replace(time=time, frame=frame)] * copies
        if overtakers:
            patience = 2 * (overtakers * self._connection.frame_ns + self._connection.delay)
            self.held += [_Held(each, overtakers, time + patience) for each in passages]
            return []
        for held in self.held:
            held.overtakers -= 1
        return self._in_order(passages, time) + self.release(time)

    def release(self, now: int) -> list[Passage]:
        """Return the held frames that have been overtaken enough, or have waited too long for that."""
        due = [held for held in self.held if held.overtakers <= 0 or held.latest <= now]
        self.held = [held for held in self.held if held.overtakers > 0 and held.latest > now]
        return self._in_order([held.passage for held in due], now) if due else []

    def _in_order(self, passages: list[Passage], time: int) -> list[Passage]:
        self._last_time = max(self._last_time, time + self._length_ns)
        return [each._replace(time=self._last_time) for each in passages]

    def _packet_size(self, frame: bytes) -> int:
        is_ethernet = self._connection.link == record.LINK_ETHERNET
        return len(frame) - (inet.after_ethernet(frame) if is_ethernet else 0)


class Lane:
    """One direction of the link. Its methods return the frames that are captured and those that arrive."""

    def __init__(
        self, connection: Connection, triggers: Sequence[tuple[int, Trigger]], damage: FrameDamage
    ) -> None:
        """Each trigger is paired with the purpose of the frames that it looks at."""
        self.receiver_died = NEVER
        self._triggers = triggers
        self._lasting: list[Trigger] = []
        self._delay = connection.delay
        self._before = _Half("before", self._delay // 2, connection, damage)
        self._after = _Half("after", self._delay - self._delay // 2, connection, damage)

    def deadline(self) -> int:
        if not self._before.held and not self._after.held:
            return NEVER
        return min(held.latest for held in self._before.held + self._after.held)

    def carry(self, out: Outgoing, now: int) -> tuple[list[Passage], list[Passage]]:
        if not self._triggers:
            return [Passage(now + self._delay // 2, out.frame)], [Passage(now + self._delay, out.frame)]
        return self._onward(self._before.carry(Passage(now, out.frame, self._choosing(out, now))), [])

    def release(self, now: int) -> tuple[list[Passage], list[Passage]]:
        return self._onward(self._before.release(now), self._after.release(now))

    def _onward(self, seen: list[Passage], arrived: list[Passage]) -> tuple[list[Passage], list[Passage]]:
        return seen, arrived + [later for each in seen for later in self._after.carry(each)]

    def _choosing(self, out: Outgoing, now: int) -> list[Trigger]:
        chosen = []
        for purpose, trigger in self._triggers:
            fault, is_watched = trigger.fault, purpose in (out.purpose, ANY_PURPOSE)
            if trigger in self._lasting:
                is_over = fault.until is not None and now > fault.until
                chosen += [trigger] * (not is_over and (is_watched or fault.kind == "dead-peer"))
                self.receiver_died = NEVER if is_over and fault.kind == "dead-peer" else self.receiver_died
            elif is_watched and trigger.fires(out, now):
                chosen.append(trigger)
                self._lasting += [trigger] * (fault.kind in _LASTING)
                self.receiver_died = now + self._delay if fault.kind == "dead-peer" else self.receiver_died
        return chosen
