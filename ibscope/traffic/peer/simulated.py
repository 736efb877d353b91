"""The software peer with no port and no clock: a simulator hands it frames and the time."""

import random
from collections.abc import Iterable
from typing import Literal

from ibscope.errors import IbscopeError
from ibscope.traffic.endpoints import NEVER
from ibscope.traffic.generate.registry import load_scenario
from ibscope.traffic.peer import results, station
from ibscope.traffic.peer.host import Call, Host
from ibscope.traffic.peer.node import Node
from ibscope.traffic.peer.preparation import is_given, suit_program
from ibscope.traffic.peer.roles import BY_CM, BY_TCP, program_named
from ibscope.traffic.peer.sessions import CLIENT, SERVER
from ibscope.traffic.scenario import library
from ibscope.traffic.scenario.plan import Planner

_LINK_MTU = 9000


class Peer:
    """One end of a scenario's RoCE connections: its `src` as the client, or its `dst` as the server.

    Times are the simulator's nanoseconds. The scenario's seed makes every run the same.
    """

    def __init__(
        self, scenario: library.Source, role: Literal["client", "server"], *, program: str = "manual"
    ) -> None:
        if role not in ("client", "server"):
            raise IbscopeError(f"the role is client or server, not {role!r}")
        draft, self._program = library.find(scenario), program_named(program)
        suit_program(draft, program)
        self._scenario = loaded = load_scenario(draft)
        station.check_scenario(loaded)
        for flow in loaded.flows:
            station.usable(self._program, flow)
            if flow.carrier == "iwarp" or self._program.connects == BY_TCP:
                raise IbscopeError("a simulated peer has no TCP; use RoCE, and manual, ibscope or rping")
        self._side, self._has_port = CLIENT if role == "client" else SERVER, is_given(draft, "port")
        self._connections = Planner(loaded).connections()
        paths = [each.paths[self._side] for each in self._connections]
        addresses = {each.source for each in paths}
        self._node = Node(paths[0].source_mac, addresses, addresses, paths[0].vlan)
        self._node.link_speed = loaded.link.speed
        self._host = Host(self._node, _LINK_MTU, random.Random(loaded.seed + self._side))
        self._calls: list[Call] = []
        self._host.on_open = self._calls.append
        self._time: int | None = None

    def _advance(self, now_ns: int) -> int:
        """Return the endpoints' time, which is one ahead because they take 0 for "never"."""
        now, is_first = int(now_ns) + 1, self._time is None
        if now < (self._time or 1):
            raise IbscopeError(f"the time went back, to {now_ns} ns")
        self._time = now
        for each in self._connections if is_first else ():
            port = each.flow.port if self._has_port else self._program.port
            if self._side == CLIENT:
                self._host.connect(self._program, each, port, now)
            elif self._program.connects == BY_CM:
                self._host.listen({port: self._program}, each, self._scenario.faults)
                break
            else:
                self._host.stand_by(self._program, each, now)
        return now

    def exchange(self, frames: Iterable[bytes], now_ns: int) -> list[bytes]:
        """Take the frames that have arrived, and return those that leave now. Neither have an FCS."""
        now = self._advance(now_ns)
        self._node.receive_all([bytes(each) for each in frames], now)
        return self._node.transmit(now)

    @property
    def deadline_ns(self) -> int | None:
        """The time at which to call `exchange` even if nothing arrives, or None if there is none."""
        if self._time is None:
            return 0
        deadline = self._node.deadline()
        return None if deadline >= NEVER else max(deadline, self._time) - 1

    @property
    def is_done(self) -> bool:
        """Whether there were connections, and all have ended. A manual server's never does."""
        return bool(self._calls) and not self._node.sessions

    @property
    def result(self) -> results.Conversation:
        """The totals so far, over all connections."""
        return results.Conversation.of(results.summed(self._calls))
