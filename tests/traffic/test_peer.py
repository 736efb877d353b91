"""The software peer against itself in memory, with diagnose and tshark as its judges."""

from itertools import count
from random import Random

import pytest

import ibscope
from ibscope import limits
from ibscope.traffic.endpoints.routes import Route
from support import tshark_fields
from support.generating import codes
from support.peering import Bench

EVERY_OP = ["write", "send", "read", "fetch-add", "compare-swap", "send-inv", "write-imm"]
CARRIERS = [{"carrier": "rocev2"}, {"src": "2001:db8::1"}, {"carrier": "rocev1"}, {"vlan": 5}]


@pytest.mark.parametrize("flow", CARRIERS, ids=str)
def test_every_verb_arrives_intact_and_looks_healthy(tmp_path, flow):
    bench = Bench(op=EVERY_OP, size="0..5000", count=40, qps=2, **flow)
    result = bench.run()
    assert (result["messages"], result["verified"], result["problems"]) == (80, True, [])
    assert [len(each) for each in bench.ended] == [2, 2]
    assert codes(ibscope.open(path := bench.capture(tmp_path))) == set()
    assert {row[0] for row in tshark_fields(path, ["_ws.malformed"])} == {""}


@pytest.mark.parametrize(
    "options", [{}, {"markers": True, "crc": False}, {"mpa_revision": 1}, {"peer_to_peer": True}], ids=str
)
def test_every_verb_arrives_intact_on_iwarp(options):
    result = Bench(carrier="iwarp", op=EVERY_OP, size="0..5000", count=60, **options).run()
    assert (result["messages"], result["verified"], result["problems"]) == (60, True, [])


@pytest.mark.parametrize("seed", range(4))
def test_data_survives_heavy_loss_in_both_directions(tmp_path, seed):
    chance = Random(seed)
    bench = Bench(op=EVERY_OP, size="0..5000", count=80, window=16, passes=lambda _: chance.random() > 0.04)
    result = bench.run()
    assert (result["messages"], result["verified"], result["repeats"] > 0) == (80, True, True)
    assert "protocol-violation" not in codes(ibscope.open(bench.capture(tmp_path)))


def _dropping_every(period):
    """Of the packets that carry data."""
    numbers = count(1)
    return lambda frame: len(frame) < 1000 or next(numbers) % period != 0


@pytest.mark.parametrize("op", ["write", "read"])
def test_a_loss_in_step_with_the_rewinds_is_survived(tmp_path, op):
    bench = Bench(op=op, size="8KiB", count=32, passes=_dropping_every(16))
    result = bench.run()
    assert (result["messages"], result["verified"], result["problems"]) == (32, True, [])
    assert codes(ibscope.open(bench.capture(tmp_path))) - {"timeout-retry"} == {"packet-loss"}


def test_a_peer_that_answers_is_not_called_silent():
    [problem] = Bench(op="read", size="8KiB", passes=_dropping_every(8)).run()["problems"]
    assert problem == "192.0.2.2 answers, but the same packet was lost on every try: retries exceeded"
    for retries in (0, 1, 7):
        [problem] = Bench(served=[{"kind": "dead-peer", "packet": 9}], retries=retries).run()["problems"]
        assert "stopped answering" in problem


@pytest.mark.parametrize(
    ("op", "fault"),
    [
        ("send", {"kind": "psn-reuse", "message": 3}),
        ("fetch-add", {"kind": "override", "field": "atomiceth.swapdt", "value": 2, "packet": 2}),
    ],
)
def test_verification_can_fail(op, fault):
    result = Bench(fault, op=op, size=100).run()
    assert (result["verified"], "not intact" in result["problems"][0]) == (False, True)


def test_a_read_of_other_bytes_is_noticed():
    bench = Bench(op="read")
    bench.hosts[1].on_open = lambda call: setattr(call.role.application, "on_message", shift(call.role))

    def shift(role):
        def on_message(number, now):
            for region in role.application.memory.regions.values():
                if number == 4 and hasattr(region.content, "_phase"):
                    region.content._phase += 1024

        return on_message

    assert "read wrong bytes" in bench.run()["problems"][0]


@pytest.mark.parametrize(
    ("faults", "served", "found", "problem"),
    [
        ([{"kind": "drop", "packet": 3}], [], "packet-loss", None),
        ([{"kind": "reorder", "packet": 3}], [], "reordering", None),
        ([{"kind": "ce", "every": 2}], [], "congestion", None),
        ([], [{"kind": "drop", "packet": 3}], "packet-loss", None),
        ([], [{"kind": "rnr", "message": 2, "times": 2}], "rnr-stall", None),
        ([], [{"kind": "drop", "on": "response", "message": "10..11"}], "timeout-retry", None),
        ([], [{"kind": "responder-error", "message": 2}], "nak-remote-operation", "refused a request"),
        ([{"kind": "wrong-rkey", "message": 3}], [], "nak-remote-access", "refused a request"),
        ([], [{"kind": "cm-reject", "reason": 26}], "cm-rejected", "rejected the connection"),
        ([], [{"kind": "dead-peer", "packet": 9}], "stopped-answering", "stopped answering"),
    ],
)
def test_a_fault_on_cue_has_its_effect(tmp_path, faults, served, found, problem):
    bench = Bench(*faults, served=served, op=["write", "send"])
    result = bench.run()
    assert found in codes(ibscope.open(bench.capture(tmp_path)))
    assert [problem in each for each in result["problems"]] == [True] * bool(problem)
    assert result["verified"] or problem


def test_credits_hold_the_client_back(tmp_path):
    credits = {"credits": True, "receives": 2, "repost": "1ms"}
    bench = Bench(op="send", size=64, serving=credits, **credits)
    assert bench.run()["verified"]
    assert codes(ibscope.open(bench.capture(tmp_path))) == {"credit-stall"}


def test_numbers_given_by_hand_need_no_set_up(tmp_path):
    bench = Bench(op=["write", "read"], depth=1, src_qp=17, dst_qp=18, psn=0xFFFFFE, rkey=7, cm=False)
    assert bench.run("manual")["verified"]
    assert len(bench.ended[0]) == 1
    first = next(iter(ibscope.open(bench.capture(tmp_path))))
    assert (first["qp"], first["psn"], first["reth.r_key"]) == (18, 0xFFFFFE, 7)


def test_silence_and_a_wrong_port_end_in_bounded_time():
    silent = Bench(passes=lambda _: False)
    assert ("did not answer" in silent.run()["problems"][0], silent.now < 10e9) == (True, True)
    assert "reason 8" in Bench().run(server="manual")["problems"][0]


def test_the_server_keeps_to_its_limits(monkeypatch):
    monkeypatch.setattr(limits, "SERVED_CONNECTIONS", 3)
    result = Bench(qps=5).run()
    assert (result["messages"], "reason 3" in result["problems"][0]) == (30, True)
    monkeypatch.setattr(limits, "SERVED_BYTES", 1 << 20)
    assert "reason 28" in Bench(size="2MiB").run()["problems"][0]


@pytest.mark.parametrize(("limit", "value"), [("SERVED_CONNECTIONS", 2), ("SERVED_BYTES", 17 << 20)])
def test_a_dead_client_gives_way_once_it_has_been_silent_for_long(monkeypatch, limit, value):
    monkeypatch.setattr(limits, limit, value)
    set_up = (0x10, 0x13, 0x14)
    bench = Bench(
        qps=1 + (value == 2),
        size="1MiB",
        window=1,
        passes=lambda frame: frame[42] == 0x64 and frame[79] in set_up,
    )
    bench.run()
    server = bench.hosts[1]
    assert len(server.calls) == bench.scenario.flows[0].qps
    heard = min(call.session.heard_time for call in server.calls)
    server.has_room(heard + 9 * 10**9)
    assert not bench.ended[1]
    assert server.has_room(heard + 60 * 10**9)
    assert ["silent" in call.role.problem for call in bench.ended[1]] == [True]
    assert (len(server.node.transmit(heard + 60 * 10**9)), len(server.node.sessions)) == (
        1,
        len(server.calls),
    )


def test_no_frame_breaks_a_server():
    recorded = Bench(op=EVERY_OP, size="0..3000", count=14)
    recorded.run()
    chance, frames = Random(1), [frame for _, frame in recorded.frames]
    for _ in range(60):
        bench = Bench(op=EVERY_OP, size="0..3000", count=14)
        route = bench.connections[0].paths[0]

        def garble(frame, bench=bench, route=route):
            changed = bytearray(frame if chance.random() < 0.8 else chance.choice(frames))
            changed[chance.randrange(42, min(len(changed), 42 + chance.choice([12, 40, 280])))] = (
                chance.randrange(256)
            )
            Route(route).reseal(changed)
            for host in bench.hosts if chance.random() < 0.2 else ():
                host.node.receive(
                    bytes(changed[: chance.choice([9999, 9999, chance.randrange(80)])]), bench.now
                )
            return True

        bench.passes = garble
        result = bench.run()
        assert result["verified"] or result["problems"]


class Sluggish(Bench):
    """Both hosts wake only every `tick_ns`, and then the server takes at most `most` frames."""

    def __init__(self, tick_ns, most=None, **flow):
        super().__init__(**flow)
        self.tick_ns, self.most, self.queues = tick_ns, most, [[], []]

    def step(self):
        self.now += self.tick_ns
        for side, host in enumerate(self.hosts):
            taken = self.queues[side][: self.most if side else None]
            del self.queues[side][: len(taken)]
            host.node.receive_all(taken, self.now)
            self.queues[1 - side] += host.node.transmit(self.now)
        return bool(self.hosts[0].node.sessions)


class Busy(Bench):
    """The hosts, and a middlebox that loses 1%, run in a random order. `seen` has each host's capture."""

    def __init__(self, seed, **flow):
        super().__init__(**flow)
        self.chance, self.inboxes, self.middle, self.seen = Random(seed), [[], []], [], [[], []]
        self.stalls = self.chance.choice([0.02, 0.1, 0.3])

    def step(self):
        chance = self.chance
        is_stalled = chance.random() < self.stalls
        self.now += chance.randrange(*((2_000_000, 6_000_000) if is_stalled else (20_000, 200_000)))
        if (side := chance.randrange(3)) == 2:
            self._forward(chance.choice([64, 256, 9999]))
        else:
            for _ in range(chance.choice([1, 2, 8])):
                self._turn(side)
        return bool(self.hosts[0].node.sessions)

    def _forward(self, most):
        taken, self.middle = self.middle[:most], self.middle[most:]
        for side, frame in taken:
            if self.chance.random() > 0.01:
                self.now += 2000
                self.inboxes[side].append(frame)
                self.seen[side].append((self.now, frame))

    def _turn(self, side):
        taken, self.inboxes[side] = self.inboxes[side][:256], self.inboxes[side][256:]
        self.hosts[side].node.receive_all(taken, self.now)
        for frame in self.hosts[side].node.transmit(self.now):
            self.now += 1500
            self.seen[side].append((self.now, frame))
            self.middle.append((1 - side, frame))


@pytest.mark.parametrize("seed", [*range(8), 265])
def test_rewinds_that_overlap_on_busy_hosts_are_only_loss(tmp_path, seed):
    bench = Busy(seed, op=["send", "write", "read"], size="1..32KiB", count=120, timeout="500ms")
    assert bench.run()["verified"]
    for seen in bench.seen:
        bench.frames = seen
        assert codes(ibscope.open(bench.capture(tmp_path))) - {"timeout-retry"} == {"packet-loss"}


def test_a_client_that_wakes_late_still_keeps_its_rate():
    result = Sluggish(500_000, rate="100M", size=4096, count=200).run()
    assert 85e6 < result["goodput_bps"] < 100e6


def test_many_qps_do_not_swamp_a_slow_server():
    result = Sluggish(10_000_000, most=40, qps=64, size=4096, mtu=256, count=2).run()
    assert (result["problems"], result["verified"], result["repeats"]) == ([], True, 0)
