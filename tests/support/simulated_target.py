"""The conformance suite against the software server, in memory and by a clock of its own."""

import heapq
import random
from itertools import count

from ibscope.traffic.conformance.settings import scenario_for
from ibscope.traffic.conformance.suite import Suite
from ibscope.traffic.conformance.verdicts import Unreachable
from ibscope.traffic.endpoints import NEVER
from ibscope.traffic.endpoints.routes import Route
from ibscope.traffic.peer.host import Host
from ibscope.traffic.peer.node import Node
from ibscope.traffic.peer.roles import BY_CM, BY_HAND, program_named
from ibscope.traffic.peer.sessions import SERVER
from ibscope.traffic.scenario.plan import Planner
from support.generating import scenario

DELAY_NS = 5000
BY_HAND_KEYS = {"src_qp": 17, "dst_qp": 18, "psn": 100, "op": ["write", "read", "send", "fetch-add"]}


class Quirk:
    """Stands in front of the server, and makes it another device. Each hook gives what is passed on."""

    rig = None

    def frame_in(self, frame):
        return frame

    def inward(self, packet):
        return [packet]

    def outward(self, packet):
        return [packet]

    def bytes_in(self, data):
        return data

    def bytes_out(self, data):
        return data


class SimulatedTarget:
    """A medium for the suite. `stall()` is how long the tester's host is held up at each look."""

    def __init__(
        self, program="ibscope", carrier="rocev2", quirk=None, stall=lambda: 0, serving=None, **options
    ):
        self.frames, self.time, self.quirk, self._stall = [], 1, quirk or Quirk(), stall
        self.quirk.rig, self.program, self.carrier = self, program_named(program), carrier
        keys = BY_HAND_KEYS if self.program.connects == BY_HAND else {}
        [self.connection] = Planner(scenario_for(self.program, carrier, None, keys)).connections()
        self.routes = [Route(path) for path in self.connection.paths]
        [self._template] = Planner(scenario(cm=True, op=["write", "send"], **serving or {})).connections()
        self._order, self._chance = count(), random.Random(1)
        self.restart()
        self.suite = Suite(
            self, self.program, self.connection, **{"restart": self.restart, "seed": 1} | options
        )

    def restart(self, name=None):
        path = self.connection.paths[SERVER]
        self.host = Host(Node(path.source_mac, [path.source]), 9000, self._chance)
        self.host.listen(
            {self.program.port: self.program} if self.program.connects == BY_CM else {}, self._template, ()
        )
        self._flying, self._arrived, self._lines = [], [], []
        if self.program.connects == BY_HAND:
            self.host.stand_by(self.program, self.connection, self.time)

    @property
    def session(self):
        return self.host.calls[-1].session

    def now(self):
        return self.time

    def send(self, frame):
        self.frames.append((self.time, frame))
        self.later(DELAY_NS, lambda: self._deliver(frame))

    def later(self, delay, action):
        heapq.heappush(self._flying, (self.time + delay, next(self._order), action))

    def _deliver(self, frame):
        if packet := self.routes[SERVER].unwrap(self.quirk.frame_in(frame)):
            for each in self.quirk.inward(packet):
                self.inject(each)

    def inject(self, packet):
        """To the server, past the quirk."""
        self.host.node.receive(self.routes[0].wrap(packet), self.time)

    def emit(self, packet, delay=0):
        """From the server, past the quirk. It may be a frame."""
        frame = packet if isinstance(packet, bytes) else self.routes[SERVER].wrap(packet)

        def arrive():
            self.frames.append((self.time, frame))
            self._arrived.append(frame)

        self.later(DELAY_NS + delay, arrive)

    def run_until(self, until, is_done):
        held_until = self.time + self._stall()
        while self.time < held_until or not is_done():
            talkers = [line.talker.deadline() for line in self._lines if not line.talker.is_over]
            soonest = min(self.host.node.deadline(), self._flying[0][0] if self._flying else NEVER, *talkers)
            end = held_until if is_done() else max(until, held_until)
            if soonest > end or self.time > end:
                self.time = max(self.time + 1, end)
                return
            self.time = max(self.time + 1, soonest)
            while self._flying and self._flying[0][0] <= self.time:
                heapq.heappop(self._flying)[2]()
            for line in self._lines:
                line.serve()
            for frame in self.host.node.transmit(self.time):
                for packet in self.quirk.outward(self.routes[0].unwrap(frame)):
                    self.emit(packet)

    def receive(self, until):
        self.run_until(until, lambda: self._arrived)
        frames, self._arrived = self._arrived, []
        return frames

    def dial(self, port):
        host, back = self.host, self.connection.paths[SERVER]
        if port != self.program.port:
            raise Unreachable("connection refused")
        if self.carrier == "iwarp":
            served = host.served(self._template, (), "iwarp", None)
            talker = host.iwarp(self.program, SERVER, served, "192.0.2.1", self.time)
        else:
            talker = host.bootstrap(
                self.program, SERVER, host.served(self._template, (), self.carrier, back), self.time
            )
        self._lines.append(Line(self, talker))
        return self._lines[-1]


class Line:
    def __init__(self, rig, talker):
        self.rig, self.talker, self.unread, self.is_closed = rig, talker, b"", False

    def _feed(self, data):
        if not self.talker.is_over:
            self.talker.feed(data, self.rig.time)

    def send(self, data):
        if data := self.rig.quirk.bytes_in(data):
            self.rig.later(DELAY_NS, lambda: self._feed(data))

    def serve(self):
        if not self.talker.is_over:
            self.talker.advance(self.rig.time)
        said, self.talker.unsent[:] = bytes(self.talker.unsent), b""
        self.unread += said and self.rig.quirk.bytes_out(said)

    def receive(self, until):
        self.rig.run_until(until, lambda: self.unread or self.talker.is_over)
        data, self.unread = self.unread, b""
        return data or (b"" if self.talker.is_over else None)

    def close(self):
        self.rig.later(DELAY_NS, lambda: self._feed(b""))
