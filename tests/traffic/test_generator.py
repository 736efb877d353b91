"""Seeded properties of generated traffic, and how the endpoints answer each fault."""

import random
from itertools import chain, islice, pairwise

import pytest

from ibscope.traffic.generate.bulk.shortcut import can_serve
from ibscope.traffic.generate.generator import Generator
from ibscope.traffic.generate.registry import load_scenario
from support.generating import codes, frames, random_healthy, random_lossy, scenario, written


def column(capture, field, display_filter=None):
    return capture.columns([field], display_filter)[field].compressed().tolist()


@pytest.mark.parametrize("seed", range(60))
def test_random_healthy_scenarios_have_no_finding(tmp_path, seed):
    draft = random_healthy(random.Random(seed))
    capture = written(tmp_path, load_scenario(draft))
    assert not codes(capture), draft.as_toml()
    assert all(one <= other for one, other in pairwise(packet.time_ns for packet in capture))


def test_the_shortcut_and_the_endpoints_give_the_same_frames():
    served = 0
    for seed in range(80):
        draft = random_healthy(random.Random(seed), ("rocev2", "rocev1", "ib", "iwarp"))
        made = load_scenario(draft)
        served += any(map(can_serve, Generator(made).connections))
        assert frames(made) == frames(made, bulk=False), draft.as_toml()
    assert served > 70


@pytest.mark.parametrize("first_seed", [0, 100])
def test_the_shortcut_recovers_from_loss_as_the_endpoints_do(first_seed):
    for seed in range(first_seed, first_seed + 100):
        draft = random_lossy(random.Random(seed))
        shortcut, endpoints = (Generator(load_scenario(draft), bulk=bulk) for bulk in (True, False))
        assert all(map(can_serve, shortcut.connections))
        made, expected = ([list(batch.each()) for batch in each.captured()] for each in (shortcut, endpoints))
        assert list(chain(*made)) == list(chain(*expected)), draft.as_toml()
        assert shortcut.idle_faults() == endpoints.idle_faults(), draft.as_toml()


def test_a_run_can_be_abandoned_with_many_frames_in_flight():
    link = {"speed": "400G", "delay": "50ms"}
    made = scenario(size=8, count="endless", window=32768, timeout="1ms", tables={"link": link})
    assert sum(len(batch.table) for batch in islice(Generator(made).batches(), 30)) > 200_000


def test_both_paths_agree_across_batches():
    made = scenario(size=8, count=3000, qps=2, cm=True)
    assert frames(made) == frames(made, bulk=False)


@pytest.mark.parametrize("faults", [[], [{"kind": "drop", "probability": 0.01}]])
@pytest.mark.parametrize(("transport", "op"), [("rc", "write"), ("rc", "read"), ("uc", "send")])
def test_long_connections_are_torn_down_in_their_place(transport, op, faults):
    flow = {"transport": transport, "op": op, "size": "1..2000", "cm": True, "qps": 2}
    made = scenario(*faults, tables={"flow": [flow | {"count": 600}, flow | {"count": 1500}]})
    assert all(map(can_serve, Generator(made).connections))
    assert frames(made) == frames(made, bulk=False)


@pytest.mark.parametrize(("group", "mac"), [("239.129.1.2", "01005e010102"), ("ff0e::1:2", "333300010002")])
def test_multicast_datagrams(tmp_path, group, mac):
    made = scenario(transport="ud", dst=group, qps=2)
    assert {bytes(each.data[:6]).hex() for each in frames(made)} == {mac}
    assert set(column(written(tmp_path, made), "infiniband.bth.destqp")) == {0xFFFFFF}


@pytest.mark.parametrize(("keys", "dscp"), [({}, 48), ({"dscp": 46}, 46)])
def test_a_cnp_stream_takes_its_dscp(keys, dscp):
    assert {each.data[15] >> 2 for each in frames(scenario(op="cnp", **keys))} == {dscp}


def test_infiniband_has_sixteen_service_levels():
    assert {each.data[1] >> 4 for each in frames(scenario(carrier="ib", priority=15))} == {15}


@pytest.mark.parametrize("flow", [{"transport": "ud", "size": 8}, {"op": "pfc"}])
def test_an_endless_flow_that_is_cut_off_for_good_ends(flow):
    assert frames(scenario({"kind": "drop", "at": "5us"}, count="endless", **flow))


@pytest.mark.parametrize("op", ["write", "read", "fetch-add"])
def test_a_kernel_address(tmp_path, op):
    made = scenario(op=op, address="0xffff888000000000", count=2)
    assert frames(made) == frames(made, bulk=False)
    assert bytes.fromhex("ffff888000000000") in bytes(frames(made)[0].data)
    assert not codes(written(tmp_path, made))


def test_the_seed_alone_decides_the_bytes():
    def run(seed):
        return frames(scenario({"kind": "drop", "probability": 0.1}, size="1..3000", tables={"seed": seed}))

    assert run(1) == run(1) != run(2)


@pytest.mark.parametrize("carrier", ["rocev2", "ib", "iwarp"])
@pytest.mark.parametrize("op", ["write", "send", "read", "fetch-add"])
def test_every_message_completes_over_a_bad_link(tmp_path, carrier, op):
    faults = [
        {"kind": kind, "probability": 0.04, "on": on}
        for kind in ("drop", "duplicate", "reorder", "corrupt")
        for on in ("request", "response")
    ]
    made = scenario(
        *faults, carrier=carrier, op=op, size=2500, count=20, **({} if carrier == "iwarp" else {"cm": True})
    )
    capture = written(tmp_path, made)
    # A requester closes only when all its work is answered.
    assert list(capture.packets("tcp.flags.fin == 1" if carrier == "iwarp" else "cm.dreq"))
    assert list(capture.packets("finding"))


def test_a_loss_draws_one_nak_and_the_requester_goes_back(tmp_path):
    capture = written(tmp_path, scenario({"kind": "drop", "psn": 102}, psn=100, size="8k", count=1))
    assert column(capture, "bth.psn", "aeth.syndrome == 0x60") == [102]
    assert column(capture, "bth.psn", "!aeth") == [100, 101, 103, 104, 105, 106, 107, *range(102, 108)]


def test_a_read_is_asked_again_from_the_gap(tmp_path):
    fault = {"kind": "drop", "on": "response", "packet": 3}
    capture = written(tmp_path, scenario(fault, op="read", psn=0, size="8k", count=1, address=0x1000))
    asked = [(each["bth.psn"], each["reth.va"], each["reth.dmalen"]) for each in capture.packets("reth")]
    assert asked == [(0, 0x1000, 8192), (2, 0x1800, 6144)]


def test_a_repeated_atomic_is_answered_but_not_done_again(tmp_path):
    fault = {"kind": "drop", "on": "response", "packet": 2, "where": "after"}
    capture = written(tmp_path, scenario(fault, op="fetch-add", count=3, depth=1))
    assert column(capture, "infiniband.atomicacketh.origremdt") == [0, 1, 1, 2]


def test_a_dead_peer_gets_the_retries_a_timeout_apart(tmp_path):
    capture = written(tmp_path, scenario({"kind": "dead-peer"}, size=8, count=1, retries=3, timeout="5ms"))
    assert [b.time_ns - a.time_ns for a, b in pairwise(capture)] == [5_000_000] * 3


def test_an_rnr_nak_makes_the_requester_wait_its_timer(tmp_path):
    made = scenario({"kind": "rnr", "message": 1}, op="send", size=8, count=1, rnr_timer=14)
    _, nak, again, ack = written(tmp_path, made)
    assert (nak["aeth.syndrome"], ack["aeth.msn"]) == (0x20 + 14, 1)
    assert again.time_ns - nak.time_ns == pytest.approx(1_280_000, abs=5000)


def test_a_refusal_ends_the_connection(tmp_path):
    capture = written(tmp_path, scenario({"kind": "wrong-rkey", "message": 2}, size=8, count=5, depth=1))
    assert column(capture, "aeth.syndrome") == [0x1F, 0x62]
    assert len(list(capture)) == 4


def test_the_window_bounds_what_is_in_flight(tmp_path):
    capture = written(
        tmp_path, scenario(size="32k", count=1, window=4, psn=0, tables={"link": {"delay": "50us"}})
    )
    acked = -1
    for packet in capture:
        acked = packet["bth.psn"] if "aeth" in packet else acked
        assert packet["bth.psn"] - acked <= 4
    assert acked == 31


def test_acks_are_coalesced(tmp_path):
    assert column(written(tmp_path, scenario(size=8, count=10, ack_every=4, psn=0)), "aeth.msn") == [4, 8, 10]


def test_a_flow_keeps_its_rate():
    sent = [each for each in frames(scenario(size="64k", count=8, qps=2, rate="2G")) if each.interface == 0]
    bits = 8 * sum(each.length for each in sent[:-1])
    assert bits / (sent[-1].time_ns - sent[0].time_ns) == pytest.approx(2, rel=0.01)


def test_sizes_follow_their_weights(tmp_path):
    sizes = column(written(tmp_path, scenario(size={"8": 3, "100..200": 1}, count=2000)), "reth.dmalen")
    assert sizes.count(8) == pytest.approx(1500, abs=80)
    assert set(sizes) - {8} <= set(range(100, 201))
    assert len(set(sizes)) > 90


@pytest.mark.parametrize(
    ("pattern", "pairs"),
    [
        ("incast", {"21", "31"}),
        ("ring", {"12", "23", "31"}),
        ("all-to-all", {"12", "13", "21", "23", "31", "32"}),
    ],
)
def test_patterns(tmp_path, pattern, pairs):
    capture = written(tmp_path, scenario(pattern=pattern, hosts=3, size=8, count=1))
    assert {each["ip.src"][-1] + each["ip.dst"][-1] for each in capture.packets("reth")} == pairs


def test_an_override_keeps_the_checksums_good_unless_it_sets_one(tmp_path):
    faults = [
        {"kind": "override", "packet": 1, "field": "infiniband.bth.se", "value": 1},
        {"kind": "override", "packet": 2, "field": "infiniband.invariant.crc", "value": 0},
    ]
    capture = written(tmp_path, scenario(*faults, transport="ud", count=3))
    assert column(capture, "infiniband.bth.se") == [1, 0, 0]
    assert [packet.number for packet in capture.packets('icrc.status == "bad"')] == [2]


def test_a_bad_vcrc_that_never_clears_is_one_error(tmp_path):
    fault = {"kind": "bad-vcrc", "message": 3, "times": "always"}
    capture = written(tmp_path, scenario(fault, carrier="ib", size=64, count=3, depth=1))
    assert [(each.code, each.severity) for each in capture.diagnose().findings] == [("bad-vcrc", "error")]


@pytest.mark.parametrize("carrier", ["rocev2", "ib"])
@pytest.mark.parametrize(("op", "size"), [("write", 64), ("send", 1500), ("read", 3000)])
@pytest.mark.parametrize("packet", [2, 5])
def test_the_naks_and_rewinds_after_a_reordering_are_no_loss(tmp_path, carrier, op, size, packet):
    made = scenario({"kind": "reorder", "packet": packet}, carrier=carrier, op=op, size=size, count=6)
    # Without IP IDs, a READ that is answered twice in a microsecond looks like a mirror's copy.
    excused = {"capture-duplicate"} if (carrier, op) == ("ib", "read") else set()
    assert codes(written(tmp_path, made)) - excused == {"reordering"}
