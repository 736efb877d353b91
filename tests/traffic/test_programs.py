"""The stock programs against themselves in memory. test_against_linux.py holds them to the real ones."""

import pytest

import ibscope
from ibscope.traffic.peer.programs import own
from ibscope.wire import bootstraps
from support.generating import codes
from support.peering import Bench

PERFTESTS = {"ib_write_bw": "write", "ib_read_bw": "read", "ib_send_bw": "send", "ib_atomic_bw": "fetch-add"}
OPS = {"rping": "send", "ibv_rc_pingpong": "send", **PERFTESTS}


def problems(bench):
    return [call.role.problem for calls in bench.ended for call in calls if call.role.problem]


@pytest.mark.parametrize("name", OPS)
@pytest.mark.parametrize("flow", [{}, {"src": "2001:db8::1"}, {"carrier": "rocev1"}], ids=str)
def test_each_program_is_both_ends(tmp_path, name, flow):
    qps = 1 if name == "ibv_rc_pingpong" else 3
    bench = Bench(op=OPS[name], size=2500, count=4, qps=qps, **flow)
    result = bench.run(name)
    assert (result["messages"], result["verified"]) == (4 * qps, None if name in PERFTESTS else True)
    assert ([len(each) for each in bench.ended], problems(bench)) == ([qps, qps], [])
    assert codes(ibscope.open(bench.capture(tmp_path))) == set()


@pytest.mark.parametrize("options", [{}, {"mpa_revision": 1}, {"peer_to_peer": True}], ids=str)
def test_rping_runs_on_iwarp(options):
    result = Bench(carrier="iwarp", size="1..65535", count=5, **options).run("rping")
    assert (result["messages"], result["verified"], result["problems"]) == (5, True, [])


@pytest.mark.parametrize("name", OPS)
def test_each_program_survives_loss(name):
    frames = iter(range(1, 1 << 30))
    bench = Bench(op=OPS[name], size=2500, count=20, passes=lambda _: next(frames) % 11)
    assert (bench.run(name)["messages"], problems(bench)) == (20, [])


@pytest.mark.parametrize("place", [(5, 2**64 - 8), (2**32 - 1, 0)])
def test_our_client_refuses_memory_that_cannot_exist(monkeypatch, place):
    monkeypatch.setattr(own.Server, "private_data", lambda _: own.REPLY.pack(own.MAGIC, *place, 1 << 20))
    assert "cannot exist" in Bench(op=["write", "read"]).run()["problems"][0]


def test_perftests_client_refuses_memory_that_cannot_exist(monkeypatch):
    text = bootstraps.perftest_text
    monkeypatch.setattr(bootstraps, "perftest_text", lambda *said: text(*said[:4], 2**64 - 8, *said[5:]))
    assert "cannot exist" in Bench(op="write").run("ib_write_bw")["problems"][0]


def test_rpings_server_refuses_memory_that_cannot_exist():
    bench = Bench(op="send", size=2500)
    bench.hosts[0].on_open = lambda call: setattr(call.role, "source", (2**64 - 8, 5))
    bench.run("rping")
    assert any("cannot exist" in problem for problem in problems(bench))
