import json
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ibscope
from ibscope import layers as ib
from ibscope import limits
from support import made, public, run, sample, tshark_fields
from support.craft import opened, pcap, quick, route


def _pairs(flows):
    """By the last byte of each address, and in no order."""
    return {
        frozenset((int(end.address.rpartition(".")[2]), end.qp) for end in (flow.a, flow.b)): flow.paired_by
        for flow in flows
        if flow.transport != "ud" or flow.a.qp != 1
    }


def _flows(frames, filter=None, **options):
    return opened(pcap(frames, **options)).flows(filter)


_RING = {"0-1": ((25, 0x23), (12, 0x27)), "1-2": ((12, 0x28), (11, 0x22)), "2-0": ((11, 0x23), (25, 0x22))}


@pytest.mark.parametrize(
    ("name", "pairs", "paired_by", "messages"),
    [
        ("rping", [((62, 0x2C), (61, 0x2B))], "cm", {"send": 20, "write": 5, "read": 5}),
        ("rc-pingpong", [((62, 0x21), (61, 0x20))], "psn", {"send": 10}),
        ("uc-pingpong", [((62, 0x22), (61, 0x21))], "bootstrap", {"send": 10}),
        ("ud-pingpong", [((62, 0x23), (61, 0x22))], None, {"send": 10}),
        ("write-multipacket", [((62, 0x1D), (61, 0x1B))], "psn", {"write": 5}),
        ("read-multipacket", [((62, 0x1E), (61, 0x1C))], "psn", {"read": 5}),
        ("atomic", [((62, 0x29), (61, 0x28))], "psn", {"atomic": 5}),
        ("perftest-rdmacm", [((62, 0x3D), (61, 0x3B)), ((62, 0x3E), (61, 0x3C))], "cm", {"write": 5}),
        ("nccl-ring-node0", [_RING["0-1"], _RING["2-0"]], "psn", {"write": 32}),
        ("nccl-ring-node1", [_RING["1-2"], _RING["2-0"]], "psn", {"write": 32}),
        ("nccl-ring-node2", [_RING["1-2"], _RING["0-1"]], "psn", {"write": 32}),
    ],
)
def test_real_connections_are_paired_and_counted(name, pairs, paired_by, messages):
    path = public(f"rocev2-rxe-{name}")
    flows = ibscope.open(path).flows()
    assert _pairs(flows) == dict.fromkeys(map(frozenset, pairs), paired_by)
    assert flows[-1].messages == ibscope.Messages(
        **{"send": 0, "write": 0, "read": 0, "atomic": 0} | messages
    )
    lengths = [int(length) for [length] in tshark_fields(path, ["frame.len"], "-Y", "infiniband")]
    assert [sum(flow.packets for flow in flows), sum(flow.bytes for flow in flows)] == [
        len(lengths),
        sum(lengths),
    ]


@pytest.mark.parametrize("name", ["rping", "perftest-rdmacm"])
def test_psns_alone_give_the_pairs_that_cm_announced(name):
    capture = ibscope.open(public(f"rocev2-rxe-{name}"))
    without_cm = _flows([packet.data for packet in capture.packets("not mad")])
    assert _pairs(without_cm) == dict.fromkeys(_pairs(capture.flows()), "psn")


def test_json_has_the_documented_shape():
    marking = {"dscp": 26, "pcp": None, "source_port": 49152, "ect": 6, "ce": 0, "cnps": 0}
    assert json.loads(run("flows", sample("rocev2"), "--json").stdout)["flows"][1] == {
        "id": 2,
        "carrier": "rocev2",
        "transport": "rc",
        "protocol": None,
        "paired_by": "cm",
        "a": {"address": "192.0.2.1", "qp": 17},
        "b": {"address": "192.0.2.2", "qp": 18},
        "packets": 12,
        "bytes": 5920,
        "payload_bytes": 13 + 2 * 2560,
        "messages": {"send": 1, "write": 1, "read": 1, "atomic": 1},
        "duration_ns": 55_000,
        "throughput_bps": round(8 * 5920 / 55e-6),
        "goodput_bps": round(8 * 5133 / 55e-6),
        "latency_ns": {"p50": 5000, "p90": 15_000, "p99": 15_000, "max": 15_000},
        "repeats": 0,
        "naks": 0,
        "from_a": marking,
        "from_b": marking,
    }


@pytest.mark.parametrize(("name", "carrier"), [("infiniband", "ib"), ("rocev1", "rocev1")])
def test_cm_pairs_on_the_other_carriers_and_is_itself_a_flow(name, carrier):
    flows = ibscope.open(sample(name)).flows()
    assert [(flow.carrier, flow.transport, flow.paired_by, flow.a.qp, flow.b.qp) for flow in flows] == [
        (carrier, "ud", None, 1, 1),
        (carrier, "rc", "cm", 17, 18),
    ]


def test_an_iwarp_connection_is_its_tcp_stream():
    [flow] = ibscope.open(sample("iwarp")).flows()
    assert (flow.paired_by, flow.a.port, flow.b.port, flow.packets) == ("tcp", 49152, 7471, 13)
    assert (flow.payload_bytes, flow.messages) == (2077, ibscope.Messages(send=1, write=1, read=1, atomic=0))


def _writes(qp, peer_qp, psns):
    for psn in psns:
        yield quick(1, 2, "RC WRITE Only", qp, psn, 100)
        yield quick(2, 1, "RC Acknowledge", peer_qp, psn)


def test_repeats_count_once_even_across_the_psn_wrap():
    [flow] = _flows(_writes(5, 6, [2**24 + step for step in (-2, -1, 1, -1, 0, 1, 2)]))
    assert (flow.packets, flow.payload_bytes, flow.messages.write) == (14, 500, 5)


def test_a_read_asked_again_from_its_middle_is_one_message():
    frames = [
        quick(1, 2, "RC READ Request", 5, 10, va=0, dmalen=3072),
        quick(2, 1, "RC READ Response First", 6, 10, 1024),
        quick(1, 2, "RC READ Request", 5, 11, va=1024, dmalen=2048),
        quick(2, 1, "RC READ Response First", 6, 11, 1024),
        quick(2, 1, "RC READ Response Last", 6, 12, 1024),
    ]
    [flow] = _flows(frames)
    assert (flow.messages.read, flow.payload_bytes) == (1, 3072)


def test_reads_count_once_each_when_their_requests_come_out_of_order():
    [flow] = _flows(quick(1, 2, "RC READ Request", 5, psn, va=64 * psn, dmalen=64) for psn in (0, 2, 1, 2))
    assert flow.messages.read == 3


def test_both_ends_may_use_one_qp_number():
    [flow] = _flows(_writes(17, 17, range(3)))
    assert (flow.a.qp, flow.b.qp, flow.paired_by) == (17, 17, "psn")


def test_connections_in_perfect_lockstep_stay_unpaired():
    requests = [quick(1, 2, "RC WRITE Only", qp, 0) for qp in (5, 6)]
    flows = _flows(requests + [quick(2, 1, "RC Acknowledge", qp, 0) for qp in (8, 7)])
    assert [(flow.paired_by, flow.a.qp) for flow in flows] == [(None, None)] * 4


def test_a_qp_number_that_cm_uses_again_is_another_flow():
    def connection(identifier, psn):
        managed = ib.BTH() / ib.DETH() / ib.MAD()
        yield route() / managed / ib.ConnectRequest(local_id=identifier, qpn=6)
        yield route("ipv4", 2, 1) / managed / ib.ConnectReply(remote_id=identifier, qpn=5, starting_psn=psn)
        yield from _writes(5, 6, [psn, psn + 1])

    flows = _flows([*connection(1, 100), *connection(2, 100)])
    assert [(flow.paired_by, flow.messages.write) for flow in flows[1:]] == [("cm", 2), ("cm", 2)]


@settings(max_examples=40)
@given(
    seed=st.integers(0, 2**32),
    count=st.integers(2, 12),
    shared_start=st.booleans(),
    skipped=st.sampled_from([0, 40]),
)
def test_a_pair_is_never_wrong(seed, count, shared_start, skipped):
    """Connections between two hosts interleave at random, with coalesced ACKs."""
    random = Random(seed)
    answering = dict(zip(range(100, 100 + count), random.sample(range(200, 300), count), strict=True))
    sent = {qp: 0 if shared_start else random.randrange(2**24) for qp in answering}
    acknowledged, frames = dict(sent), []
    for qp in random.choices(list(answering), k=40 * count):
        if sent[qp] > acknowledged[qp] and random.random() < 0.4:
            acknowledged[qp] = random.randint(acknowledged[qp] + 1, sent[qp])
            frames.append(quick(2, 1, "RC Acknowledge", answering[qp], acknowledged[qp] - 1))
        else:
            frames.append(quick(1, 2, "RC WRITE Only", qp, sent[qp]))
            sent[qp] += 1
    paired = {pair for pair, how in _pairs(_flows(frames[skipped:])).items() if how}
    truth = {frozenset(((2, qp), (1, peer))) for qp, peer in answering.items()}
    assert paired <= truth
    assert shared_start or paired == truth


@pytest.mark.parametrize("lookahead", [7, 500, limits.PAIRING_LOOKAHEAD])
def test_many_connections_that_all_start_at_psn_0(monkeypatch, lookahead):
    monkeypatch.setattr(limits, "PAIRING_LOOKAHEAD", lookahead)
    flows = _flows(frame for psn in (0, 1) for qp in range(2, 700) for frame in _writes(qp, qp + 1000, [psn]))
    assert [(flow.b.qp, flow.a.qp, flow.packets) for flow in flows] == [
        (qp, qp + 1000, 4) for qp in range(2, 700)
    ]


def test_a_filter_keeps_ids_and_pairs_but_counts_only_what_matches():
    frames = [*_writes(5, 6, range(3)), *_writes(7, 8, range(9000, 9003))]
    [flow] = _flows(frames, "qp == 7")
    assert (flow.id, flow.a.qp, flow.packets) == (2, 8, 3)


def test_the_flow_field_works_on_a_pipe():
    data = pcap([*_writes(5, 6, [1]), *_writes(7, 8, [9000]), *_writes(5, 6, [2])])
    assert run("read", "-", "-Y", "flow == 1", "-e", "frame.number", stdin=data).stdout.split() == list(
        "1256"
    )


def test_an_end_that_sent_nothing_has_no_marking():
    [flow] = ibscope.open(made("capture-one-way")).flows()
    assert (flow.from_a.dscp, flow.from_b) == (26, None)
