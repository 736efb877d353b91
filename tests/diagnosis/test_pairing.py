"""Which packets belong to one connection: QPs that share their PSNs, and hosts in several networks."""

import struct
from random import Random

import pytest

from ibscope import limits
from ibscope.layers import GRH
from support.craft import opened, pcap, quick
from support.dialogue import US, Dialogue, faults


def _lockstep(qps, seed=0, *, messages=30, jitter=0, paths=0, drops=0.0, shuffled=False, lost=None):
    """Host 1's QPs take turns to send from PSN 0. Returns the capture and each requester's true peer.

    `jitter` spaces the requests unevenly, `paths` gives each QP a delay of its own, and `lost` is the QP
    and the PSN of a request that is lost after the tap.
    """
    random = Random(seed)
    theirs = random.sample(range(0x900, 0xA00), qps) if shuffled else range(0x900, 0x900 + qps)
    peers = dict(zip(range(0x100, 0x100 + qps), theirs, strict=True))
    delays = {qp: (qps + 20) * US + random.randint(0, paths) for qp in peers}
    packets, now = [], 10**18
    for psn in range(messages):
        for qp, peer in peers.items():
            now += US + random.randint(0, jitter)
            packets.append((now, quick(1, 2, "RC WRITE Only", peer, psn, 64)))
            answered = now + delays[qp]
            if (qp, psn) == lost:
                packets.append((answered, quick(2, 1, "RC Acknowledge", qp, psn, syndrome=0x60, msn=psn)))
                packets.append((answered + 60 * US, quick(1, 2, "RC WRITE Only", peer, psn, 64)))
                answered += 60 * US + delays[qp]
            packets.append((answered, quick(2, 1, "RC Acknowledge", qp, psn, msn=psn + 1)))
    times, frames = zip(*(each for each in sorted(packets) if random.random() >= drops), strict=True)
    return pcap(frames, nanoseconds=True, times=times), peers


def _pairs(capture):
    return dict(sorted((flow.a.qp, flow.b.qp)) for flow in opened(capture).flows() if flow.paired_by)


@pytest.mark.parametrize(("qps", "shuffled"), [(2, False), (8, False), (8, True), (64, True)])
def test_qps_in_lockstep_are_paired_by_the_order_of_their_answers(qps, shuffled):
    capture, peers = _lockstep(qps, shuffled=shuffled)
    assert _pairs(capture) == peers
    assert {flow.latency_ns.max for flow in opened(capture).flows()} == {(qps + 20) * US}


def test_qps_on_paths_of_different_lengths_are_paired_by_their_steady_delays():
    capture, peers = _lockstep(8, jitter=US, paths=30 * US, shuffled=True)
    assert _pairs(capture) == peers


@pytest.mark.parametrize("drops", [0, 0.1, 0.3])
def test_no_pair_is_wrong_whatever_the_sniffer_drops(drops):
    paired = total = 0
    for seed in range(40):
        random = Random(seed)
        capture, peers = _lockstep(
            random.choice([2, 4, 8]),
            seed,
            jitter=random.choice([0, US]),
            paths=random.choice([0, 0, 30 * US]),
            drops=drops,
        )
        found = _pairs(capture)
        assert found.items() <= peers.items(), seed
        paired, total = paired + len(found), total + len(peers)
    assert paired > total / 2


def test_qps_that_cannot_be_told_apart_are_pooled_and_still_timed():
    capture, _ = _lockstep(4, messages=2)
    flows = opened(capture).flows()
    assert [(flow.paired_by, flow.is_pooled, flow.a.qp) for flow in flows] == [(None, True, None)] * 8
    assert [flow.latency_ns.p50 for flow in flows if flow.payload_bytes] == [24 * US] * 4


@pytest.mark.parametrize("block", [64, 1 << 16])
def test_a_loss_in_a_pool_is_placed_on_the_qp_that_repeats(block, monkeypatch):
    monkeypatch.setattr(limits, "PAIRING_LOOKAHEAD", block)
    capture, peers = _lockstep(4, 3, paths=30 * US, lost=(0x102, 29))
    [loss] = faults(opened(capture).diagnose().findings)
    [flow] = [each for each in opened(capture).flows() if each.id == loss.flow]
    assert (loss.code, flow.a.qp, flow.b.qp) == ("packet-loss", 0x102, peers[0x102])


def test_a_nak_for_packets_lost_before_the_first_that_was_seen_finds_its_requester():
    talk = Dialogue()
    talk.write(80, 81)
    talk.ack(0, syndrome=0x60)
    assert _pairs(talk.data()) == {0x11: 0x12}


def _in_vlan(frame, vlan, ttl=64):
    return frame[:12] + struct.pack(">HH", 0x8100, vlan) + frame[12:22] + bytes([ttl]) + frame[23:]


def _exchanges(*places):
    """Each place is a first PSN, the VLANs of requests and of ACKs, and a TTL."""
    talk = Dialogue()
    for psn in range(10):
        for first, vlan, _, ttl in places:
            talk.add(_in_vlan(quick(1, 2, "RC WRITE Only", 0x12, first + psn, 64), vlan, ttl))
        for first, _, vlan, ttl in places:
            talk.add(_in_vlan(quick(2, 1, "RC Acknowledge", 0x11, first + psn, msn=psn + 1), vlan, ttl))
    return talk


@pytest.mark.parametrize(
    ("places", "connections"),
    [
        pytest.param([(0, 10, 10, 64), (0, 20, 20, 64)], 2, id="twins"),
        pytest.param([(0, 10, 10, 64), (5_000_000, 20, 20, 63)], 2, id="far-psns"),
        pytest.param([(0, 10, 10, 64), (0, 20, 20, 63)], 1, id="routed-copy"),
        pytest.param([(0, 10, 10, 64), (0, 0, 0, 64)], 1, id="untagged-copy"),
        pytest.param([(0, 10, 20, 64)], 1, id="a-vlan-each-way"),
    ],
)
def test_vlans_separate_connections_but_not_copies(places, connections):
    talk = _exchanges(*places)
    flows = opened(talk.data()).flows()
    assert [(flow.a.qp, flow.b.qp, flow.messages.write) for flow in flows] == [(0x11, 0x12, 10)] * connections
    assert not talk.faults()


def test_a_host_is_the_same_in_roce_v1_and_v2():
    talk, old = Dialogue(), Dialogue("rocev1")
    request = old.build(0, "WRITE Only", 0, 64, dmalen=64)
    request[GRH].sgid, request[GRH].dgid = "::ffff:192.0.2.1", "::ffff:192.0.2.2"
    talk.add(request)
    talk.ack(0)
    [flow] = opened(talk.data()).flows()
    assert (flow.a.qp, flow.b.qp, flow.latency_ns.max) == (0x11, 0x12, 5 * US)
