"""Two software hosts on a wire in memory, by a clock of their own."""

import random
from ipaddress import ip_address

from ibscope.traffic.endpoints import NEVER
from ibscope.traffic.peer.host import Host
from ibscope.traffic.peer.node import Node
from ibscope.traffic.peer.results import summed
from ibscope.traffic.peer.roles import BY_TCP, program_named
from ibscope.traffic.peer.sessions import CLIENT, SERVER
from ibscope.traffic.scenario.plan import Planner
from support.craft import pcap, saved
from support.generating import scenario

DELAY_NS = 5000


class Bench:
    """`passes(frame)` may lose frames. `ended` has the calls of the client, and those of the server."""

    def __init__(self, *faults, served=(), serving=None, passes=lambda frame: True, **flow):
        flow = {"cm": flow.get("carrier") != "iwarp", **flow}
        self.scenario = scenario(*faults, **flow)
        self.served = scenario(*served, **{"cm": True, "op": ["write", "send"], **(serving or {})})
        self.connections = Planner(self.scenario).connections()
        self.now, self.frames, self.passes, self.ended = 1, [], passes, ([], [])
        self.hosts, self._in_flight, self._talks, self._overdue = [], [], [], 0
        for side, path in enumerate(self.connections[0].paths):
            self.hosts.append(
                Host(Node(path.source_mac, [path.source], [path.source]), 9000, random.Random(side))
            )
            self.hosts[side].on_over = self.ended[side].append

    def run(self, name="ibscope", server=None):
        """The client's totals."""
        client, program = self.hosts[CLIENT], program_named(name)
        host, listener = self.hosts[SERVER], program_named(server or name)
        [template], faults = Planner(self.served).connections(), self.served.faults
        host.listen({listener.port: listener}, template, faults)
        rest = iter(self.connections)
        for each in rest:
            carrier, peers = each.flow.carrier, [str(ip_address(path.destination)) for path in each.paths]
            if carrier == "iwarp":
                ends = client.iwarp(program, CLIENT, each, peers[0], self.now)
                theirs = host.served(template, faults, carrier, None)
                self._talks.append((ends, host.iwarp(listener, SERVER, theirs, peers[1], self.now)))
            elif program.connects == BY_TCP:

                def accept(now, carrier=carrier, back=each.paths[SERVER]):
                    return host.bootstrap(listener, SERVER, host.served(template, faults, carrier, back), now)

                ends = client.bootstrap(program, CLIENT, each, self.now), accept(self.now)
                ends[CLIENT].another = lambda now: client.bootstrap(program, CLIENT, next(rest), now)
                ends[SERVER].another = accept
                self._talks.append(ends)
                if program.shares_bootstrap:
                    break
            else:
                client.connect(program, each, program.port, self.now)
                if name == "manual":
                    host.stand_by(listener, each, self.now)
        calls = list(client.calls)
        client.on_open = calls.append
        while self.step():
            assert self.now < 120e9
        return summed(calls)

    def step(self):
        talkers = [talker for talk in self._talks for talker in talk if not talker.is_over]
        times = [each.deadline() for each in (*talkers, *(host.node for host in self.hosts))]
        soonest = min(
            [*times, *(time for time, _, _ in self._in_flight[:1]), *(0 for each in talkers if each.unsent)]
        )
        if soonest >= NEVER:
            return False
        self._overdue = self._overdue + 1 if soonest < self.now else 0
        assert self._overdue < 10_000, "a deadline stays in the past, so a real host would spin"
        self.now = max(self.now + 1, soonest)
        while self._in_flight and self._in_flight[0][0] <= self.now:
            _, side, frame = self._in_flight.pop(0)
            self.hosts[side].node.receive(frame, self.now)
        for talk in self._talks:
            for talker, other in (talk, talk[::-1]):
                self._converse(talker, other)
        for side, host in enumerate(self.hosts):
            for frame in filter(self.passes, host.node.transmit(self.now)):
                self.frames.append((self.now + DELAY_NS // 2, frame))
                self._in_flight.append((self.now + DELAY_NS, 1 - side, frame))
        return True

    def _converse(self, talker, other):
        if talker.is_over:
            return
        talker.advance(self.now)
        said, talker.unsent[:] = bytes(talker.unsent), b""
        for data in [said] * bool(said) + [b""] * talker.is_over:
            if not other.is_over:
                other.feed(data, self.now)
                self._converse(other, talker)

    def capture(self, folder):
        times, frames = zip(*self.frames, strict=True)
        return saved(folder, pcap(frames, nanoseconds=True, times=times))
