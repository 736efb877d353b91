"""The middlebox in memory: on crafted frames with Scapy as the judge, and between two software hosts."""

import struct
from random import Random

import pytest
from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import ARP, GRE, Dot1AD, Dot1Q, Ether
from scapy.layers.vxlan import VXLAN

from ibscope.errors import IbscopeError
from ibscope.traffic.impair import classifier, offloads
from ibscope.traffic.impair import middlebox as box_module
from ibscope.traffic.impair.faults import load_faults
from ibscope.traffic.impair.middlebox import Middlebox
from ibscope.traffic.scenario import library
from ibscope.traffic.scenario.drafts import Draft
from ibscope.wire.iwarp import REPLY_KEY, REQUEST_KEY
from support.craft import opened, pcap, quick
from support.generating import codes
from support.impairing import Impaired, middlebox

MACS = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
IPV4, IPV6 = IP(src="192.0.2.1", dst="192.0.2.2"), IPv6(src="2001:db8::1", dst="2001:db8::2")
WHO_HAS = bytes(MACS / ARP(hwsrc=MACS.src, psrc="192.0.2.1", pdst="192.0.2.2"))


def write(psn, qp=0x12, **fields):
    return quick(1, 2, "RC WRITE Only", qp, psn, 8, **fields)


def send(psn, **fields):
    return quick(1, 2, "RC SEND Only", 0x12, psn, 16, ackreq=1, **fields)


def ack(psn, qp=0x11, **fields):
    return quick(2, 1, "RC Acknowledge", qp, psn, **fields)


def through(box, *frames, side=0, now=1):
    """What comes out for the far host, and what for the near one."""
    box.put(side, frames, now)
    return box.take(now)[:: -1 if side else 1]


def psns(frames):
    return [int.from_bytes(frame[51:54]) for frame in frames]


def decoded(frame):
    return next(iter(opened(pcap([frame]))))


def test_only_rdma_is_hit_unless_a_filter_says_so():
    shell = bytes(MACS / IPV4 / TCP(dport=22, flags="PA") / b"ls")
    assert through(middlebox("drop"), WHO_HAS, write(1), shell, ack(1))[0] == [WHO_HAS, shell, ack(1)]
    assert through(middlebox("drop", only="arp"), WHO_HAS, write(1), shell)[0] == [write(1), shell]


def test_a_packet_is_chosen_by_psn_and_round():
    box, burst = middlebox("drop psn=6 round=2..3"), [write(psn) for psn in (5, 6, 7)]
    assert [psns(through(box, *burst)[0]) for _ in range(4)] == [[5, 6, 7], [5, 7], [5, 7], [5, 6, 7]]
    assert box.hits == {0: 2}


def test_a_count_means_the_first_connection_and_a_psn_any():
    both = [write(psn, qp) for psn in (5, 6) for qp in (0x12, 0x14)]
    assert through(middlebox("drop packet=2"), *both)[0] == [*both[:2], both[3]]
    assert through(middlebox("drop packet=2 qp=2"), *both)[0] == both[:3]
    assert through(middlebox("drop psn=6"), *both)[0] == both[:2]


def test_a_filter_chooses_what_is_counted():
    box = middlebox("drop filter=reth.r_key == 7 && psn > 1 packet=2", only="ip.src == 192.0.2.1")
    frames = [write(psn, r_key=7 * (psn % 2)) for psn in range(8)]
    assert psns(through(box, *frames)[0]) == [0, 1, 2, 3, 4, 6, 7]


def test_the_seed_decides_what_chance_hits():
    frames = [write(psn) for psn in range(400)]
    runs = [through(middlebox("drop probability=25%", seed=seed), *frames)[0] for seed in (1, 1, 2)]
    assert runs[0] == runs[1] != runs[2]
    assert 260 < len(runs[0]) < 340


def test_delay_keeps_order_and_reorder_does_not_wait_for_ever():
    box = middlebox("delay psn=2 delay=5ms", "reorder psn=4", "reorder psn=7", "duplicate psn=6")
    assert through(box, write(1), write(2), write(3), WHO_HAS)[0] == [write(1), WHO_HAS]
    assert (box.deadline(), psns(box.take(5_000_001)[0])) == (5_000_001, [2, 3])
    assert psns(through(box, *map(write, range(4, 8)), now=6_000_000)[0]) == [5, 4, 6, 6]
    assert psns(box.take(box.deadline())[0]) == [7]


def test_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(box_module, "MOST_DELAYED_BYTES", 1000)
    monkeypatch.setattr(classifier, "MOST_STREAMS", 8)
    box = middlebox("delay delay=1s")
    through(box, *(write(1, qp) for qp in range(2, 102)))
    assert (len(box.take(2 * 10**9)[0]), box.overflow, len(box._streams._streams)) == (4, [96, 0], 8)


@pytest.mark.parametrize("tags", [b"", b"\x81\0\x60\5", b"\x88\xa8\0\7\x81\0\x60\5"], ids=len)
@pytest.mark.parametrize(
    ("fault", "field", "value"),
    [
        ("ce", "ip.dsfield.ecn", 3),
        ("wrong-pkey value=0x8005", "bth.p_key", 0x8005),
        ("wrong-rkey value=9", "reth.r_key", 9),
        ("override field=bth.psn value=99", "psn", 99),
        ("corrupt", "icrc.status", "bad"),
        ("bad-icrc", "icrc.status", "bad"),
    ],
)
def test_a_changed_frame_keeps_its_tags_its_pad_and_its_other_checksums(tags, fault, field, value):
    def with_checksums(frame):
        packet = Ether(frame)
        del packet[IP].chksum, packet[UDP].chksum
        return bytes(packet)

    plain = with_checksums(write(1, tos=2))
    [changed], _ = through(middlebox(fault), original := plain[:12] + tags + plain[12:] + b"\0\0")
    packet = decoded(changed)
    assert (packet[field], packet["icrc.status"] == "good") == (value, field != "icrc.status")
    assert (changed[: 14 + len(tags)], len(changed)) == (original[: 14 + len(tags)], len(original))
    assert with_checksums(untagged := changed[:12] + changed[12 + len(tags) : -2]) == untagged


def test_a_nak_waits_for_what_the_responder_owes():
    box = middlebox("rnr psn=3 value=5")
    through(box, send(1))
    through(box, ack(1, msn=1), side=1)
    assert through(box, send(2), send(3), send(4)) == ([send(2)], [])
    [real, forged], _ = through(box, ack(2, msn=2), side=1)
    nak = decoded(forged)
    assert (real, nak["qp"], nak["psn"], nak["aeth.syndrome"], nak["aeth.msn"]) == (
        ack(2, msn=2),
        0x11,
        3,
        0x25,
        2,
    )
    assert (nak["icrc.status"], forged[:12]) == ("good", real[:12])
    assert through(box, send(3), send(4)) == ([send(3), send(4)], [])


def test_no_nak_acknowledges_a_packet_that_was_lost():
    box = middlebox("nak psn=3")
    through(box, send(1))
    through(box, ack(1), side=1)
    assert (through(box, send(3)), box.hits) == (([], []), {})


def test_an_answer_that_fits_two_connections_is_given_to_neither():
    box = middlebox("cnp psn=2")
    through(box, write(1), write(1, 0x14))
    through(box, ack(1), side=1)
    assert through(box, write(2)) == ([write(2)], [])


def test_credits_are_withheld_in_acks_and_not_in_naks():
    [changed, nak], _ = through(middlebox("no-credits"), ack(1, syndrome=9), ack(2, syndrome=0x60), side=1)
    assert (changed[42:], nak) == (ack(1, syndrome=0)[42:], ack(2, syndrome=0x60))


def test_tcp_is_iwarp_from_its_mpa_request_on():
    def segment(sequence, data, **ports):
        return bytes(
            MACS / IPV4 / TCP(**{"sport": 999, "dport": 7471} | ports, seq=sequence, flags="PA") / data
        )

    box, first, second = middlebox("drop packet=2"), segment(20, b"a" * 8), segment(28, b"b" * 8)
    other = [segment(sequence, b"c" * 8, sport=998) for sequence in (0, 8)]
    frames = [segment(0, REQUEST_KEY + bytes(4)), first, *other, second, second]
    assert through(box, *frames)[0] == frames[:-1]
    reply = bytes(
        MACS / IP(src="192.0.2.2", dst="192.0.2.1") / TCP(sport=7471, dport=999, flags="PA") / REPLY_KEY
    )
    box = middlebox("drop on=setup-reply")
    assert (through(box, frames[0])[0], through(box, reply, side=1)[0]) == ([frames[0]], [])


@pytest.mark.parametrize("ip", [IPV4, IPV6], ids=["IPv4", "IPv6"])
def test_joined_segments_are_cut_up_again(ip):
    def frame(link, offset, size, flags, index=0):
        own = ip.copy()
        if IP in own:
            own.id = 7 + index
        return bytes(
            link / own / TCP(seq=(2**32 - 150 + offset) % 2**32, flags=flags) / data[offset : offset + size]
        )

    data, tagged = Random(1).randbytes(251), MACS / Dot1AD(vlan=5, prio=3) / Dot1Q(vlan=9)
    note = offloads.NOTE.pack(1, 1, 100, len(MACS / Dot1Q() / ip), 16)
    joined = frame(MACS / Dot1Q(vlan=9), 0, 251, "CPFA")
    assert offloads.as_on_the_wire(note + joined, struct.pack("=I12xHH", 0x50, 0x6005, 0x88A8)) == [
        frame(tagged, 100 * index, 100, flags, index) for index, flags in enumerate(["CA", "A", "PFA"])
    ]


@pytest.mark.parametrize("inner", [IPV4, IPV6], ids=["IPv4", "IPv6"])
@pytest.mark.parametrize("outer", [IPV4, IPV6], ids=["IPv4", "IPv6"])
@pytest.mark.parametrize("tunnel", [UDP() / VXLAN() / MACS, GRE(chksum_present=1), None], ids=str)
def test_segments_joined_inside_a_tunnel_are_cut_up_again(tunnel, outer, inner):
    def frame(index, payload):
        packet = MACS / outer / tunnel / inner if tunnel else MACS / outer / inner
        for layer in packet.iterpayloads():
            if isinstance(layer, IP):
                layer.id = 7 + index
        return bytes(packet / TCP(seq=100 * index, flags="A") / payload)

    data = Random(1).randbytes(251)
    note = offloads.NOTE.pack(1, 1, 100, len(frame(0, b"")) - len(TCP()), 16)
    assert offloads.as_on_the_wire(note + frame(0, data), bytes(offloads.AUXILIARY.size)) == [
        frame(index, data[100 * index :][:100]) for index in range(3)
    ]


@pytest.mark.parametrize(
    ("faults", "flow", "found", "problem"),
    [
        ([], {}, set(), None),
        (["drop packet=6"], {}, {"packet-loss"}, None),
        (["drop packet=6"], {"carrier": "rocev1"}, {"packet-loss"}, None),
        (["corrupt packet=6"], {"src": "2001:db8::1"}, {"packet-loss"}, None),
        (["drop on=response message=10..11"], {}, {"timeout-retry"}, None),
        (["drop on=setup-reply packet=1"], {}, {"timeout-retry"}, None),
        (["nak packet=6"], {"vlan": 5}, {"packet-loss"}, None),
        (["rnr message=2 times=2"], {}, {"rnr-stall"}, None),
        (["rnr message=2"], {"carrier": "rocev1", "op": ["read", "send"]}, {"rnr-stall"}, None),
        (["cnp every=9"], {"src": "2001:db8::1"}, {"congestion"}, None),
        (["ce every=2"], {}, {"congestion"}, None),
        (["nak message=3 value=remote-access"], {}, {"nak-remote-access"}, "Remote access error"),
        (["responder-error message=1"], {}, {"nak-remote-operation"}, "Remote operational error"),
        (["dead-peer packet=9"], {"depth": 1}, {"stopped-answering"}, "stopped answering"),
    ],
    ids=lambda value: str(sorted(value) if isinstance(value, set) else value),
)
def test_a_fault_has_its_effect_on_two_hosts(tmp_path, faults, flow, found, problem):
    bench = Impaired(middlebox(*faults), **{"op": ["write", "send"], **flow})
    result = bench.run()
    assert codes(bench.captured(tmp_path, 0)) == found
    assert [problem in each for each in result["problems"]] == [True] * bool(problem)
    assert (result["verified"] or bool(problem), len(bench.box.hits)) == (True, len(faults))


@pytest.mark.parametrize("seed", range(3))
def test_no_mixture_of_faults_spoils_the_data(seed):
    kinds = [
        "drop",
        "nak",
        "rnr value=1",
        "duplicate",
        "reorder",
        "delay",
        "corrupt",
        "cnp",
        "drop on=response",
    ]
    box = middlebox(*(f"{kind} probability=2%" for kind in kinds), "rnr every=7 value=1", seed=seed)
    bench = Impaired(
        box, op=["write", "send", "read", "fetch-add"], size="0..4000", count=80, ack_every=3, window=16
    )
    assert (bench.run()["verified"], len(box.hits) > 5) == (True, True)


@pytest.mark.parametrize("seed", range(3))
def test_loss_both_ways_is_diagnosed_as_loss_and_on_its_side(tmp_path, seed):
    box = middlebox("drop probability=3%", "drop probability=3% on=response", seed=seed)
    bench = Impaired(box, op=["send", "write", "read"], size="1..16KiB", count=60, window=64)
    assert bench.run()["verified"]
    for side, host in enumerate(("192.0.2.1", "192.0.2.2")):
        findings = bench.captured(tmp_path, side).diagnose().findings
        assert {each.code for each in findings} - {"timeout-retry"} == {"packet-loss"}
        [loss] = [each.summary for each in findings if each.code == "packet-loss"]
        assert [
            words for words in (f"here and {host}", f"{host} and here", f"toward {host}") if words in loss
        ] == []


def test_no_frame_breaks_it():
    bench, chance = Impaired(middlebox(), op=["write", "send", "read"], size=1100, count=6), Random(2)
    bench.run()
    frames = [frame for _, frame in bench.seen[0]] + [bytes(MACS / IPV4 / TCP() / REQUEST_KEY)] * 4
    kinds = ["nak", "rnr", "cnp", "ce", "corrupt", "bad-icrc", "wrong-rkey", "no-credits", "reorder"]
    box, passed = middlebox(*(f"{kind} probability=30% filter=frame.len > 0" for kind in kinds)), 0
    for now in range(1, 150):
        batch = [bytearray(chance.choice(frames)) for _ in range(10)]
        for frame in batch:
            frame[chance.randrange(12, 58)] = chance.choice([0, 1, 255, chance.randrange(256)])
            del frame[chance.choice([9999, 9999, chance.randrange(14, 90)]) :]
        passed += len(through(box, *map(bytes, batch), side=now % 2, now=now)[0])
    assert passed > 1000


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("psn-reuse", "cannot be made from the middle"),
        ("drop filter=psn ==", "filter, column"),
        ("drop filter=flow == 1", "only once a capture has ended"),
        ("drop psn=1 round=2 times=2", "remove times"),
        ("nak value=sequnce", "sequence"),
        ("rnr value=32", "0 to 31"),
        ("nak on=response", "remove it"),
        ("drop rounds=2", "did you mean round"),
    ],
)
def test_a_mistake_is_named(fault, words):
    with pytest.raises(IbscopeError, match=words):
        middlebox(fault)


def test_a_scenario_for_the_generator_serves():
    seed, faults = load_faults(library.built_in("random-loss"))
    assert 0 < 500 - len(through(Middlebox(faults, seed), *map(write, range(500)))[0]) < 30


@pytest.mark.parametrize("quote", ["", '"', "'"])
def test_a_filter_on_the_command_line_may_be_quoted(quote):
    (draft := Draft()).add_fault(f"drop filter={quote}ip.src == 192.0.2.1{quote} every=2", "--fault")
    [fault] = load_faults(draft)[1]
    assert (fault.filter, fault.every) == ("ip.src == 192.0.2.1", 2)
