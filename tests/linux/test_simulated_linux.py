"""The conformance suite against Linux's own transport, in simulated time."""

import contextlib

import pytest
from scoring.device import SimulatedLinux, verdicts
from scoring.simulator import BUILD, NOT_BUILT

from ibscope.simulation import SimulatedTarget

pytestmark = pytest.mark.skipif(not (BUILD / "rxe-peer").exists(), reason=NOT_BUILT)


def having(verdict, results):
    return {name for name, each in results.items() if each == verdict}


def test_linux_passes_as_a_responder():
    results = verdicts("manual")
    assert not having("fail", results)
    assert {"gap-nak", "duplicate-atomic", "read-segments", "bad-icrc", "bad-version"} <= having(
        "pass", results
    )


@pytest.mark.parametrize("gap", ["0", "20us", "2ms"])
def test_linux_takes_a_ghost_ack_however_slowly_it_sends(gap):
    assert having("fail", verdicts("pingpong", gap=gap)) == {"ghost-ack"}


def test_linux_is_tested_as_a_device_that_only_sends():
    sender = {
        "peer": "192.0.2.1",
        "psn": 100,
        "messages": 10,
        "op": "write",
        "peer_rkey": 7,
        "peer_address": 4096,
    }
    flow = {
        "src": "192.0.2.2",
        "dst": "192.0.2.1",
        "src_qp": 16,
        "dst_qp": 17,
        "psn": 100,
        "rkey": 7,
        "address": 4096,
    }
    with contextlib.closing(SimulatedLinux(**sender)) as linux:
        target = SimulatedTarget(linux, {"flow": [flow]}, program="manual-requester", restart=linux.restart)
        results = {each.name: each.verdict for each in target.run_all()}
    assert having("fail", results) == {"ghost-ack"}
    assert {"requester-segments", "nak-resend", "timeout-resend", "ack-honoured"} <= having("pass", results)
