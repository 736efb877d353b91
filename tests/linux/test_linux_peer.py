"""ibscope's client, server and conformance suite against Linux's own transport, over a veth pair."""

import contextlib
import json
import signal
import time

import pytest
from scoring.device import verdicts
from scoring.simulator import BUILD, NOT_BUILT, words

from support import command
from support.lab import Lab
from support.serving import A, B, Pair

pytestmark = [
    pytest.mark.skipif(not (BUILD / "rxe-peer").exists(), reason=NOT_BUILT),
    pytest.mark.xdist_group("linux"),
]

SUCCESS = "0"
OUR_QP, LINUX_QP, PSN, ADDRESS = 17, 16, 100, 0x7F0000000000
OPS = ["write", "read", "send", "fetch-add", "write-imm"]
PINGPONG = ["--program", "ibv_rc_pingpong", "--set", "mtu=1024"]
LOSS = "drop every=37"
FAULTS = ["", LOSS, "drop on=response every=41", "reorder every=29", "duplicate every=13"]
CLIENT_FAULTS = [*FAULTS, "reorder on=response every=31", "duplicate on=response every=13"]
SERVER_FAULTS = [*FAULTS, "rnr message=2 times=3"]


class Linux:
    """One run of rxe-peer on a host of the lab."""

    def __init__(self, host, address, other_host, **options):
        port = {"interface": host.port, "address": address, "peer_mac": other_host.mac}
        self._process = host.start(BUILD / "rxe-peer", *words(port | options))
        line = self._process.stdout.readline()
        assert line, self._process.stderr.read()
        self.rkey = json.loads(line)["rkey"]

    def result(self):
        """Its completions and counters, once it has ended."""
        return json.loads(self._process.communicate(timeout=90)[0])

    def stop(self):
        self._process.terminate()
        return self.result()

    def kill(self):
        self._process.kill()
        self._process.communicate()


@pytest.fixture(scope="module")
def pair():
    with contextlib.ExitStack() as cleanup:
        yield Pair(Lab(cleanup))


@pytest.fixture
def listen(pair):
    """Starts Linux as the server on b, in place of the one that it started before."""
    with contextlib.ExitStack() as running:

        def start(**options):
            running.close()
            by_hand = {} if "program" in options else {"peer": A, "peer_qp": OUR_QP, "psn": PSN}
            linux = Linux(pair.b, B, pair.a, **by_hand, **options)
            running.callback(linux.kill)
            return linux

        yield start


def manual(rkey, src_qp=OUR_QP, dst_qp=LINUX_QP, **more):
    keys = {"src_qp": src_qp, "dst_qp": dst_qp, "psn": PSN, "rkey": rkey, "address": ADDRESS, "mtu": 1024}
    return ["--program", "manual", *(word for key in words(keys | more) for word in ("--set", key))]


def with_fault(fault):
    return ["--fault", fault] if fault else []


@pytest.mark.parametrize("depth", [1, 8])
@pytest.mark.parametrize("fault", CLIENT_FAULTS)
def test_linux_executes_each_of_our_messages_once(pair, listen, fault, depth):
    linux = listen()
    flow = manual(linux.rkey, op=json.dumps(OPS), depth=depth, size=5000, count=100)
    ours = pair.connect(*flow, *with_fault(fault))
    assert (ours["messages"], ours["problems"]) == (100, [])
    assert ours["repeats"] or fault != LOSS
    assert linux.stop()["receive_statuses"] == {SUCCESS: 40}  # the SENDs and the WRITEs with immediate data


@pytest.mark.parametrize("fault", CLIENT_FAULTS)
def test_our_client_plays_pingpong(pair, listen, fault):
    linux = listen(program="pingpong")
    ours = pair.connect(*PINGPONG, "--count", 50, *with_fault(fault))
    assert (ours["messages"], ours["messages_received"], ours["problems"]) == (50, 50, [])
    assert linux.stop()["receive_statuses"] == {SUCCESS: 50}


def test_our_client_waits_for_a_slow_receiver(pair, listen):
    linux = listen(receives=2, repost="20ms", min_rnr_timer=20)
    pair.connect(*manual(linux.rkey, op="send", depth=8, size=3000, count=20))
    theirs = linux.stop()
    assert theirs["receive_statuses"] == {SUCCESS: 20}
    assert theirs["counters"]["SND_RNR"]


def test_our_client_reports_a_refused_key(pair, listen):
    flow = manual(listen().rkey, op="write", count=10)
    ours = pair.connect(*flow, "--fault", "wrong-rkey message=3", status=1)
    assert "access" in " ".join(ours["problems"]).lower()


@pytest.mark.parametrize("program", ["manual", "pingpong"])
@pytest.mark.parametrize("fault", SERVER_FAULTS)
def test_our_server_completes_all_of_linuxs_messages(pair, fault, program):
    client = {"program": program, "peer": B, "messages": 50}
    flow = PINGPONG
    if program == "manual":
        client |= {"peer_qp": OUR_QP, "psn": PSN, "peer_rkey": 7, "peer_address": ADDRESS}
        client |= {"op": ",".join(OPS), "depth": 8, "size": 5000}
        flow = manual(7, src_qp=LINUX_QP, dst_qp=OUR_QP, src=A)
    pair.serve(*flow, *with_fault(fault))
    try:
        theirs = Linux(pair.a, A, pair.b, **client).result()
    finally:
        pair.server.send_signal(signal.SIGTERM)
        pair.server.communicate(timeout=60)
    assert theirs["send_statuses"] == {SUCCESS: 50}
    assert theirs["counters"]["COMP_RETRY"] or fault != LOSS


@pytest.mark.parametrize(
    ("program", "passes", "fails"),
    [
        ("manual", {"gap-nak", "duplicate-atomic", "read-segments", "bad-icrc", "bad-key-write"}, set()),
        ("pingpong", {"nak-resend", "timeout-resend"}, {"ghost-ack"}),
    ],
)
def test_linux_passes_the_conformance_cases_but_for_its_known_faults(
    pair, listen, tmp_path, program, passes, fails
):
    options = {"program": program} if program == "pingpong" else {}
    rkey = listen(**options).rkey
    flow = PINGPONG if program == "pingpong" else manual(rkey, op=json.dumps(OPS[:4]))
    wanted = tmp_path / "restart"  # the suite makes this file, and waits until it has gone
    restart = f"touch {wanted}; while [ -e {wanted} ]; do sleep 0.01; done"
    target = ["-i", pair.a.port, "--target", B, "--timeout", "1s", "--restart", restart]
    suite = pair.a.start(*command("test", *target, *flow, "--json"))
    while suite.poll() is None:
        if wanted.exists():
            listen(**options)
            wanted.unlink()
        time.sleep(0.01)
    report, errors = suite.communicate()
    assert report, errors
    cases = json.loads(report)["cases"]
    failed = {case["name"]: case["reason"] for case in cases if case["verdict"] == "fail"}
    assert set(failed) <= fails, failed
    assert passes <= {case["name"] for case in cases if case["verdict"] == "pass"}
    assert {case["name"]: case["verdict"] for case in cases} == verdicts(program), "in simulated time"
