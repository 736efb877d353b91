"""The peer and the suite through their interface for simulators, and what they say of a broken device."""

import shutil
import subprocess
import sys

import pytest
from scapy.layers.l2 import Ether

from ibscope import IbscopeError, conformance
from ibscope.layers import PFC
from ibscope.simulation import Peer, SimulatedTarget
from support import ROOT

FLOW = {"src_qp": 17, "dst_qp": 18, "psn": 100, "rkey": 7, "address": 0x1000}
BTH = 42


class Device:
    """A peer as a simulated device. `inward` and `outward` change the frames on their way."""

    def __init__(self, role="server", inward=bytes, outward=bytes, program="manual", faults=(), **keys):
        self._make = lambda: Peer({"flow": [FLOW | keys], "fault": list(faults)}, role, program=program)
        self._inward, self._outward, self._time = inward, outward, 0
        self.restart()

    def restart(self, case=None):
        self.peer, self._arrived = self._make(), []

    def now(self):
        return self._time

    def send(self, frame):
        self._arrived.append(self._inward(frame))

    def receive(self, until):
        while True:
            self._time += 1000
            arrived, self._arrived = self._arrived, []
            if (frames := self.peer.exchange(arrived, self._time)) or self._time >= until:
                return [self._outward(each) for each in frames]
            self._time = max(self._time, min(self.peer.deadline_ns or until, until))


def run(device, *patterns, program="manual", **keys):
    target = SimulatedTarget(device, {"flow": [FLOW | keys]}, program=program, restart=device.restart)
    return {each.name: each for each in target.run_all(conformance.cases(patterns))}


def having(verdict, results):
    return {name for name, each in results.items() if each.verdict == verdict}


def converse(client, device):
    arrived = []
    while True:
        for frame in client.exchange(arrived, device.now()):
            device.send(frame)
        if client.is_done:
            return client.result
        arrived = device.receive(client.deadline_ns)


def zero_icrc(frame):
    return frame[:-4] + bytes(4)


def wrong_icrc(frame):
    return frame[:-1] + bytes([frame[-1] ^ 1])


def changed(**fields):
    def change(frame):
        packet = Ether(frame)
        for name, value in fields.items():
            setattr(packet["UDP"].payload, name, value)
        return bytes(packet)

    return change


@pytest.mark.parametrize("program", ["manual", "ibscope", "rping"])
def test_two_peers_recover_from_loss_the_same_way_each_time(program):
    def once():
        scenario = {"flow": [FLOW | {"count": 5}], "fault": [{"kind": "drop", "packet": 1}]}
        return converse(Peer(scenario, "client", program=program), Device(program=program))

    result = once()
    assert (result.problems, result.repeats > 0, result.messages >= 5) == ([], True, True)
    assert result == once()


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (zero_icrc, "replies were discarded: their ICRC is zero"),
        (wrong_icrc, "replies were discarded: their ICRC is wrong"),
        (changed(destqp=19), "replies were discarded: their destination QP is 19, and ours is 17"),
        (changed(tver=3), "replies were discarded: their transport version is 3"),
    ],
)
def test_discarded_replies_are_not_called_silence(spoil, words):
    reason = run(Device(outward=spoil), "connect")["connect"].reason
    [problem] = converse(Peer({"flow": [FLOW]}, "client"), Device(outward=spoil)).problems
    assert words in reason
    assert "no answer" not in reason
    assert words in problem


def test_a_failed_case_is_diagnosed_but_not_for_the_testers_own_tricks():
    assert [each["code"] for each in run(Device(outward=wrong_icrc), "connect")["connect"].findings] == [
        "bad-icrc"
    ]
    careless = Device(inward=changed(icrc=None))
    result = run(careless, "bad-icrc")["bad-icrc"]
    assert (result.verdict, result.findings) == ("fail", [])


def test_bad_version_fails_a_device_that_copies_the_version_into_its_ack():
    versions = [0]

    def inward(frame):
        versions.append(frame[BTH + 1] & 15)
        return changed(tver=0)(frame)

    device = Device(inward=inward, outward=lambda frame: changed(tver=versions[-1])(frame))
    result = run(device, "bad-version")["bad-version"]
    assert result.verdict == "fail"
    assert "1 reply was discarded: its transport version is 15" in result.reason


@pytest.mark.parametrize("op", ["write", "send"])
def test_a_device_that_only_sends_is_tested(op):
    results = run(Device("client", op=op, depth=1), program="manual-requester", op=op)
    assert not having("fail", results)
    assert having("pass", results) == {
        *("requester-segments", "ack-honoured", "nak-resend", "timeout-resend", "ghost-ack"),
        *("fatal-nak-honoured", *["rnr-wait"] * (op == "send")),
    }
    deaf = Device("client", op=op, depth=1, inward=lambda frame: b"")
    assert {"ack-honoured", "fatal-nak-honoured"} <= having(
        "fail", run(deaf, program="manual-requester", op=op)
    )


def test_a_sender_with_another_first_psn_is_told_so():
    result = run(Device("client", psn=5000), "nak-resend", program="manual-requester")["connect"]
    assert "no request with PSN 100 came from the device, though one came with PSN 5000" in result.reason


@pytest.mark.parametrize(
    ("keys", "is_paused"), [({}, True), ({"dscp": 8}, False), ({"obey_pause": False}, False)]
)
def test_the_client_obeys_a_pause_of_its_priority(keys, is_paused):
    client = Peer({"flow": [FLOW | keys]}, "client")
    client.exchange([bytes(Ether(src="02:00:00:00:00:09") / PFC(quanta3=1000))], 0)
    assert bool(client.exchange([], 20_000)) != is_paused
    if is_paused:
        assert client.deadline_ns == 1000 * 512 // 10
        assert client.exchange([], client.deadline_ns)


def test_time_that_stands_still_or_goes_back_is_refused():
    (peer := Peer({"flow": [FLOW]}, "server")).exchange([], 10)
    with pytest.raises(IbscopeError, match="went back"):
        peer.exchange([], 9)
    (stuck := Device()).receive = lambda until: []
    with pytest.raises(IbscopeError, match="let time pass"):
        run(stuck, "connect")


@pytest.mark.skipif(not shutil.which("iverilog"), reason="Icarus Verilog is not installed")
def test_the_cocotb_example(tmp_path):
    bench = [sys.executable, ROOT / "examples/cocotb/bench.py"]
    done = subprocess.run(bench, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert "TESTS=3 PASS=3" in done.stdout, done.stdout + done.stderr
    assert done.returncode == 0
