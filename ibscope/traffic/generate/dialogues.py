"""Protocols whose two ends take turns, perhaps after some words over TCP."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import groupby

from ibscope.traffic.endpoints import NEVER, SETUP, Endpoint, Outgoing
from ibscope.traffic.endpoints.pacer import Pacer
from ibscope.traffic.endpoints.queue_pair import QueuePair
from ibscope.traffic.endpoints.routes import Route
from ibscope.traffic.endpoints.tcp import Tcp, TcpSettings
from ibscope.traffic.endpoints.verbs import Application, Region, Work
from ibscope.traffic.generate import workload
from ibscope.traffic.scenario.plan import TCP_TIMEOUT_NS, Connection
from ibscope.traffic.scenario.protocol_generators import ProtocolGenerator
from ibscope.traffic.scenario.schema import Flow
from ibscope.traffic.scenario.triggers import Trigger

CLIENT, SERVER = 0, 1
MOST_BYTES = 1 << 16

Line = tuple[int, Work]  # The end that acts, and its work.


def says(role: int, data: bytes, due: int = 0) -> Line:
    return role, Work("send", len(data), data, due)


def payloads(connection: Connection) -> Iterator[tuple[int, bytes, int]]:
    """Yield each of the flow's messages as its number from 1, its bytes, and the time when it is due."""
    pattern = workload.pattern(connection.flow.payload, connection.seed)
    for index, size in workload.sizes(connection):
        yield index + 1, pattern[0:size], workload.due_time(connection, index)


class Dialogue(ProtocolGenerator):
    def objection(self, flow: Flow) -> tuple[str, str] | None:
        if flow.size.largest > MOST_BYTES:
            return "size", f"a {self.name} message has at most 64 KiB here; lower it"
        return super().objection(flow)

    def lines(self, connection: Connection) -> Iterator[Line]:
        """Yield what each end does. A turn must end with a SEND, and with CM the server has the last turn."""
        raise NotImplementedError

    def applications(
        self, connection: Connection, triggers: Sequence[Trigger]
    ) -> tuple[Application, Application]:
        turns = _Turns(connection, self.lines(connection))
        turns.begin(connection.data_start)
        return turns.applications


class DialogueAfterTcp(Dialogue):
    carriers = ("rocev2",)
    port = 0

    def defaults(self, flow: Flow) -> dict[str, object]:
        return {"op": tuple(self.ops[:1]), "cm": False, "port": self.port}

    def objection(self, flow: Flow) -> tuple[str, str] | None:
        return ("cm", f"{self.name} connects over TCP; leave it out") if flow.cm else super().objection(flow)

    def words(self, connection: Connection) -> Sequence[bytes]:
        """Return the TCP messages, which alternate from the client's.

        The end that receives the last of them must be the one that has the first of `lines`.
        """
        raise NotImplementedError

    def ends(self, connection: Connection, triggers: Sequence[Trigger]) -> Sequence[tuple[Endpoint, Route]]:
        turns, words = _Turns(connection, self.lines(connection)), self.words(connection)
        ends = [_Host(connection, role, words, turns) for role in (CLIENT, SERVER)]
        return [(end, end.queue_pair.route) for end in ends]


class _Turns:
    """Posts each end's lines once the last SEND of the other end's turn has arrived."""

    def __init__(self, connection: Connection, lines: Iterator[Line]) -> None:
        flow = connection.flow
        self.applications = Application(on_received=self._hear), Application(on_received=self._hear)
        region = Region(flow.address, 2 * MOST_BYTES, workload.pattern(flow.payload, connection.seed))
        for each in self.applications:
            each.memory.regions[flow.rkey] = region
        self.applications[CLIENT].work.expects_more = True
        self._turns = groupby(lines, lambda line: line[0])
        self._awaited = 0

    def begin(self, now: int) -> None:
        role, lines = next(self._turns, (CLIENT, ()))
        works = deque(work for _, work in lines)
        self._awaited = sum(work.op == "send" for work in works)
        self.applications[CLIENT].work.expects_more = bool(works)
        self._post(role, works, now)

    def _post(self, role: int, works: deque[Work], now: int) -> None:
        while works:
            work = works.popleft()
            now = work.due = max(now, work.due)
            self.applications[role].work.post(work)
            if work.op == "read":
                work.on_done = lambda done: self._post(role, works, done)
                return

    def _hear(self, _: bytes, now: int) -> None:
        self._awaited -= 1
        if not self._awaited:
            self.begin(now)


class _Host:
    """An endpoint that has both a QP and a TCP connection, which stays open."""

    def __init__(self, connection: Connection, role: int, words: Sequence[bytes], turns: _Turns) -> None:
        flow, path, settings = connection.flow, connection.paths[role], connection.settings[role]
        ports = (flow.port, path.port) if role else (path.port, flow.port)
        self._tcp = Tcp(path, TcpSettings(*ports, settings.psn << 8, 1460, 8, TCP_TIMEOUT_NS, flow.retries))
        pacer = Pacer(connection.byte_ps, connection.pauses[role])
        self.queue_pair = QueuePair(Route(path), settings, turns.applications[role], pacer)
        self._words, self._turns = words, turns
        self._next = role  # The index of the TCP message that it sends next.
        self._opens = NEVER if role else connection.start

    def deadline(self) -> int:
        return min(self._opens, self._tcp.deadline(), self.queue_pair.deadline())

    def transmit(self, now: int) -> list[Outgoing]:
        if self._opens <= now:
            self._opens = NEVER
            self._tcp.open(now)
        segments = [each._replace(purpose=SETUP) for each in self._tcp.transmit(now)]
        return segments + self.queue_pair.transmit(now)

    def receive(self, frame: bytes, now: int) -> None:
        self.queue_pair.receive(frame, now)
        if self._tcp.receive(frame, now) or (self._next == 0 and self._tcp.is_established):
            if self._next < len(self._words):
                self._tcp.send(self._words[self._next], now)
            elif self._next == len(self._words):
                self._turns.begin(now)
            self._next += 2
