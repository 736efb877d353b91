"""The parts of `measure` that need no port."""

import struct

import pytest

import ibscope
from ibscope.errors import IbscopeError
from ibscope.traffic.generate.registry import load_scenario
from ibscope.traffic.measure import constants as c
from ibscope.traffic.measure import limits
from ibscope.traffic.measure.counter import Counter
from ibscope.traffic.measure.receiver import Arrivals, trial_of
from ibscope.traffic.measure.run import parse_frame_sizes, parse_load, parse_tests
from ibscope.traffic.measure.search import Search
from ibscope.traffic.measure.tables import Load, Tables
from ibscope.traffic.measure.templates import with_frame_size
from ibscope.traffic.measure.tester import check_flows
from ibscope.traffic.scenario import library
from ibscope.traffic.scenario.plan import Planner
from ibscope.traffic.scenario.schema import Limits
from ibscope.wire import checksums
from ibscope.wire import numbers as n


def loaded(*flows):
    return load_scenario(library.find({"flow": list(flows)}))


def tables_of(*flows, psn_offset=0):
    return Tables(Planner(loaded(*flows)).connections(), None, psn_offset)


def frame(tables, psn, changed=None):
    """The first template with this PSN and a right ICRC."""
    start, size, ip, bth, end, _ = tables.templates[0].tolist()
    data = tables.frames[start : start + size]
    data[bth + 9 : bth + 12] = psn.to_bytes(3)
    if changed:
        data[changed] ^= 1
    data[end:] = checksums.icrc(data, n.ROCE_V2_IPV4, ip, bth, end).to_bytes(4, "little")
    return data


def counted(tables, sent, arrivals, dropped=0, seconds=1):
    """The trial in which so many packets left at time 0, and these frames arrived at these times."""
    tables.lanes[0, [c.QUEUED, c.SENT, c.OCTETS, c.LAST_NS]] = sent, sent, sent * 138, seconds * 1e9
    counter = Counter(tables, True, 0, 0)
    records = bytearray().join(
        struct.pack("<4I", 0, time, len(data), len(data)) + data for time, data in arrivals
    )
    counter.count(records, len(records))
    return trial_of(tables, Arrivals(counter.counts, dropped, counter), 10**10, 0, True)


@pytest.fixture
def tables():
    made = tables_of({"size": 64, "psn": 0xFFFFF0}, psn_offset=10)
    made.pace(Load(pps=100), 10**10, None)
    return made


def in_order(tables, count):
    return [(1000 * (at + 1), frame(tables, 0xFFFFFA + at & 0xFFFFFF)) for at in range(count)]


def test_percentiles_hold_across_the_wrap_of_the_psn(tables):
    [flow] = counted(tables, 1000, in_order(tables, 1000)).flows
    took = flow.latency_ns
    assert (flow.received, flow.reordered, took.min, took.max) == (1000, 0, 1000, 1_000_000)
    assert (took.p50, took.p90, took.p99) == pytest.approx((500_000, 900_000, 990_000), rel=0.004)
    assert sum(flow.timeline) == 1000


def test_a_change_is_seen_under_a_right_icrc_and_strangers_are_not_counted(tables):
    whole = frame(tables, 0xFFFFFA)
    straggler, other_qp = frame(tables, 0xFFFFF9), frame(tables, 0xFFFFFA, changed=49)
    frames = [straggler, other_qp, whole[:30], frame(tables, 0xFFFFFB, changed=100), whole[:-1]]
    [flow] = counted(tables, 5, [(1, each) for each in frames]).flows
    assert (flow.received, flow.corrupted, flow.lost) == (2, 2, 3)


@pytest.mark.parametrize(
    ("dropped", "lost", "verdict"),
    [(0, 10, "fail"), (4, 6, "fail"), (10, 0, "inconclusive"), (50, 0, "inconclusive")],
)
def test_the_testers_drops_are_never_the_devices(tables, dropped, lost, verdict):
    trial = counted(tables, 100, in_order(tables, 90), dropped)
    assert (trial.lost, trial.unaccounted, trial.tester_dropped) == (lost, 10 - lost, dropped)
    assert [check.verdict for check in limits.checks(Limits(loss=0), trial)] == [verdict]


@pytest.mark.parametrize(("is_ours", "limited_by"), [(False, "loss"), (True, "tester")])
def test_a_search_says_whose_limit_it_found(tables, is_ours, limited_by):
    search, rate, index = Search(), 500 * 138 * 8, 0
    while rate:
        tables.pace(Load(bits_per_second=rate), 10**10, 10**9)
        tables.streams[0, c.NEXT], sent = 0, round(rate / 138 / 8)
        trial = counted(tables, sent, in_order(tables, min(sent, 200)), max(sent - 200, 0) * is_ours)
        rate, index = search.next_rate(index, trial), index + 1
    assert (search.result().lossless_pps, search.result().limited_by) == (
        pytest.approx(200, rel=0.02),
        limited_by,
    )


def test_a_flow_has_the_packets_that_generate_gives_its_requester(tmp_path):
    flow = {"transport": "uc", "op": ["write", "send-imm"], "size": [0, 1024, 2500], "count": 11, "qps": 3}
    (path := tmp_path / "s.toml").write_text(library.find({"flow": [flow]}).as_toml())
    assert tables_of(flow).lanes[0, c.PACKETS] == ibscope.generate(path, tmp_path / "x.pcap")


def test_a_generated_frame_pauses_several_priorities(tmp_path):
    (path := tmp_path / "s.toml").write_text('[[flow]]\nop = "pfc"\npriority = [3, 4]\nquanta = 9\ncount = 1')
    ibscope.generate(path, tmp_path / "x.pcap")
    assert (
        struct.pack(">11H", 0x8808, 0x101, 0x18, 0, 0, 0, 9, 9, 0, 0, 0) in (tmp_path / "x.pcap").read_bytes()
    )


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: parse_load("101%"), "out of range"),
        (lambda: parse_load("fast"), "not a rate"),
        (lambda: parse_frame_sizes("64,,128"), "not a whole number"),
        (lambda: parse_tests("pauses"), "did you mean pause"),
        (lambda: loaded({"priority": [3, 4]}), "only op pfc"),
        (lambda: loaded({"op": "pfc", "priority": "3,8"}), "out of range"),
        (lambda: check_flows(loaded({"op": "read"}), False), "cannot send read"),
        (lambda: check_flows(loaded({"carrier": "iwarp"}), False), "plain RoCE"),
        (lambda: check_flows(loaded({"op": "pfc"}), False), "only pauses"),
        (lambda: with_frame_size(loaded({"transport": "ud"}), 64), "use 70 to"),
        (lambda: tables_of(*[{"dst_qp": 5, "src_port": 9}] * 2), "cannot be told"),
        (lambda: tables_of({}).pace(Load(pps=1e-6), 10**10, None), "over 30 days"),
    ],
)
def test_what_cannot_be_measured_is_refused(call, words):
    with pytest.raises(IbscopeError, match=words):
        call()
