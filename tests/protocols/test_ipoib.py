"""IPoIB's story and findings."""

import re
from ipaddress import ip_address
from pathlib import Path
from random import Random

import pytest
from scapy.layers.inet import IP, TCP, UDP

import ibscope
from ibscope.analysis.protocols.ipoib import subnet
from ibscope.capture.constants import LINK_INFINIBAND
from ibscope.capture.writer import open_writer
from ibscope.errors import IbscopeError
from ibscope.layers import GRH, LRH, MAD, IPoIB
from ibscope.layers.sa import SA, SAMCMemberRecord
from ibscope.wire import groups
from support import made, public, run, tshark_fields
from support.craft import ether, link_of, opened, pcap, route, saved, transport
from support.generating import scenario, written

BROADCAST, MDNS = "ff12:401b:ffff::ffff:ffff", "ff12:401b:ffff::fb"
MTU_1024, MTU_2048, MTU_4096 = 3, 4, 5
REFUSED = 0x0200


def story(capture):
    return next(each.data for each in capture.diagnose().reports if each.topic == "ipoib")


def verdict(capture):
    return [
        (each.code, each.severity) for each in capture.diagnose().findings if each.code.startswith("ipoib")
    ]


def steps(peers):
    return [(each["frames"][0], each["kind"]) for each in peers["steps"]]


def joining(tmp_path, *faults, **flow):
    return written(tmp_path, scenario(*faults, **{"carrier": "ipoib", "join": True, "count": 2, **flow}))


def sa(method, mgid, status=0, mask=0x10083, host=1, **record):
    ends = (9, host) if method & 0x80 else (host, 9)
    member = SAMCMemberRecord(mgid=mgid, portgid=f"fe80::{host}", **{"joinstate": 1, **record})
    header = MAD(method=method, status=status, attributeid=0x38, transactionid=host)
    datagram = transport("UD SEND Only", destqp=1, srcqp=1, q_key=0x80010000)
    return route("ib", *ends) / datagram / header / SA(componentmask=mask) / member


def joined(mgid, mtu, host=1):
    return [sa(2, mgid, host=host), sa(0x81, mgid, mtu=mtu, host=host)]


def multicast(size):
    packet = IP(src="192.0.2.1", dst="224.0.0.251") / UDP() / bytes(size - 28)
    link = LRH(slid=1, dlid=0xC001) / GRH(sgid="fe80::1", dgid=MDNS)
    return link / transport("UD SEND Only", destqp=0xFFFFFF, srcqp=0x48) / IPoIB() / packet


def crafted(tmp_path, packets):
    """Scapy would stamp each packet with the moment at which the test made it."""
    return ibscope.open(saved(tmp_path, pcap(packets, link_of("ib"))))


def test_the_real_link_tells_its_story():
    capture = ibscope.open(public("ib-erf"))
    told = story(capture)
    v4, v6 = told["peers"]
    assert [v4[key] for key in ("a", "b", "mode", "mtu", "packets")] == [
        "10.0.1.34",
        "10.0.0.58",
        "connected",
        65520,
        6,
    ]
    assert steps(v4) == [
        (5, "resolve"),
        (6, "resolve"),
        (7, "connect"),
        (8, "connect"),
        (9, "connect"),
        (10, "data"),
    ]
    assert [frame for frame, kind in steps(v6) if kind in ("resolve", "path")] == [26, 30, 32, 33]
    assert [each["group"] for each in told["groups"]] == ["255.255.255.255", "ff02::1:ff00:1895"]
    assert {each["lid"]: each["datagram_mtu"] for each in told["interfaces"]} == dict.fromkeys((1, 2, 4, 5))
    # The private data must name the QP that the same host sends its ARP from.
    [arp], [request] = (list(capture.packets(f"frame.number == {each}")) for each in (5, 7))
    assert (request["ipoib.cm.qpn"], request["ipoib.cm.receive_size"]) == (arp["deth.srcqp"], 65524)
    assert [each.number for each in capture.packets("ipoib.group == 255.255.255.255")] == [3, 4, 5, 24, 25]


def test_a_capture_on_the_interface_claims_no_mode():
    [peers] = story(ibscope.open(public("ipoib-linktype242")))["peers"]
    assert (peers["mode"], peers["mtu"], peers["packets"]) == (None, None, None)
    assert [each["frames"] for each in peers["steps"]] == [[6, 25], [7, 26]]


@pytest.mark.parametrize(
    ("group", "mgid", "shown"),
    [  # as Linux 6.1's ip_ib_mc_map and ipv6_ib_mc_map, compiled, gave them for P_Key 0x8005
        ("224.0.0.251", "ff12:401b:8005::fb", "224.0.0.251"),
        ("239.255.255.250", "ff12:401b:8005::fff:fffa", "239.255.255.250"),
        ("ff02::1:ffab:cd00", "ff12:601b:8005::1:ffab:cd00", "ff02::1:ffab:cd00"),
        ("ff05::1:3", "ff12:601b:8005::1:3", "ffxx::1:3"),
    ],
)
def test_groups_map_as_in_linux(tmp_path, group, mgid, shown):
    assert groups.mgid_of(ip_address(group).packed, 5) == ip_address(mgid).packed
    [packet] = crafted(tmp_path, [sa(2, mgid)])
    assert (packet["ipoib.group"], f"IP group {shown}" in packet["summary.info"]) == (shown, True)


def test_tshark_sees_the_bring_up_intended():
    names = [
        "mad.method",
        "mcmemberrecord.mgid",
        "mcmemberrecord.mtu",
        "mcmemberrecord.q_key",
        "pathrecord.dlid",
    ]
    rows = tshark_fields(made("ipoib-bring-up"), [f"infiniband.{each}" for each in names])
    assert rows[1] == ["0x81", BROADCAST, "0x04", "0x00000b1b", ""]
    assert rows[2] == ["0x02", "ff12:401b:ffff::1", "0x04", "0x00000b1b", ""]
    assert rows[7] == ["0x81", "", "", "", "0x0002"]


def test_joins_have_the_component_masks_of_rdma_core():
    header = Path("/usr/include/infiniband/umad_sa_mcm.h")
    if not header.exists():
        pytest.skip("rdma-core's umad_sa_mcm.h is not installed")
    bits = dict(re.findall(r"COMP_MASK_(\w+)\s*= \(1ULL << (\d+)", header.read_text()))
    first = "MGID PORT_GID PKEY JOIN_STATE"
    later = f"{first} QKEY MTU_SEL MTU TCLASS RATE_SEL RATE SL FLOW_LABEL HOP_LIMIT"
    masks = [
        each["sa.componentmask"] for each in ibscope.open(made("ipoib-bring-up")).packets("mad.method == 2")
    ]
    assert masks == [sum(1 << int(bits[name]) for name in each.split()) for each in (first, later)]


@pytest.mark.parametrize("source", ["192.0.2.1", "2001:db8::1"])
@pytest.mark.parametrize(
    ("modes", "expected"),
    [
        (("connected", "connected"), ("connected", 65520, False)),
        (("connected", "datagram"), ("datagram", 2044, True)),
        (("datagram", "connected"), ("datagram", 2044, True)),
        (("datagram", "datagram"), ("datagram", 2044, False)),
    ],
)
def test_mode_mtu_and_fall_back(tmp_path, source, modes, expected):
    capture = joining(tmp_path, src=source, mode=modes[0], dst_mode=modes[1], pkey=0x8005)
    [peers] = story(capture)["peers"]
    assert (peers["mode"], peers["mtu"], bool(peers["fall_back"])) == expected
    connects = ["connect"] * (expected[0] == "connected")
    assert list(dict.fromkeys(kind for _, kind in steps(peers))) == [
        "join",
        "resolve",
        "path",
        *connects,
        "data",
    ]
    assert capture.diagnose().findings == []


def test_a_story_shows_where_it_stopped(tmp_path):
    [peers] = story(joining(tmp_path, {"kind": "error-status", "message": 3, "times": 3, "value": 0x300}))[
        "peers"
    ]
    assert "no path to 192.0.2.2: No records" in peers["steps"][-1]["text"]
    [peers] = story(joining(tmp_path, {"kind": "cm-reject", "reason": 28}, mode="connected"))["peers"]
    assert ("rejects" in peers["steps"][-1]["text"], peers["mode"]) == (True, None)
    [peers] = story(joining(tmp_path, {"kind": "drop", "on": "setup-reply"}, join=False))["peers"]
    assert (peers["resolved"], peers["steps"][0]["count"]) == (False, 3)


@pytest.mark.parametrize(
    ("fault", "source", "severity"),
    [
        ({"kind": "error-status"}, "192.0.2.1", "error"),
        ({"kind": "no-answer"}, "192.0.2.1", "error"),
        ({"kind": "error-status", "message": 1}, "192.0.2.1", "note"),
        ({"kind": "no-answer", "message": 1, "times": 2}, "192.0.2.1", "note"),
        ({"kind": "no-answer", "message": 1}, "192.0.2.1", None),
        ({"kind": "error-status", "message": 1, "value": 1}, "192.0.2.1", None),  # busy
        ({"kind": "error-status", "message": 2, "times": 3}, "192.0.2.1", "warning"),
        ({"kind": "error-status", "message": 3, "times": 3}, "2001:db8::1", "note"),  # send-only
    ],
)
def test_failed_joins(tmp_path, fault, source, severity):
    capture = joining(tmp_path, fault, src=source)
    assert verdict(capture) == [("ipoib-join-failed", severity)] * bool(severity)
    assert {each.code for each in capture.diagnose().findings if each.severity != "note"} <= {
        "ipoib-join-failed"
    }


@pytest.mark.parametrize(("kind", "code"), [("error-status", "mad-error"), ("no-answer", "mad-unanswered")])
def test_a_failed_join_explains_its_own_mads_only(tmp_path, kind, code):
    def causes(message):
        capture = joining(tmp_path, {"kind": kind, "message": message, "times": 3})
        return [each.caused_by for each in capture.diagnose().findings if each.code == code]

    assert causes(2) == ["ipoib-join-failed"]
    assert "ipoib-join-failed" not in causes(3)  # the path query


def test_what_is_not_a_failed_ipoib_join(tmp_path):
    other = "ff12:4001:ffff::fb"  # RDMA-CM's own multicast
    assert verdict(crafted(tmp_path, [sa(2, other), sa(0x81, other, REFUSED)])) == []
    assert verdict(crafted(tmp_path, [sa(1, BROADCAST), sa(0x81, BROADCAST, 0x300)])) == []
    assert verdict(crafted(tmp_path, [sa(2, BROADCAST), sa(0x81, BROADCAST, REFUSED, host=2)])) == []
    for keys in ({"side": "a"}, {"duplicate": True}):
        assert verdict(joining(tmp_path, tables={"capture": keys})) == []


@pytest.mark.parametrize(("mgid", "severity"), [("ff12:601b:ffff::16", "note"), (BROADCAST, "error")])
def test_a_full_member_that_would_not_create_the_group_only_sends(tmp_path, mgid, severity):
    capture = crafted(tmp_path, [sa(2, mgid, mask=0x10083), sa(0x81, mgid, 0x600)])
    assert verdict(capture) == [("ipoib-join-failed", severity)]
    assert "warning" not in {each.severity for each in capture.diagnose().findings}


def test_mtus_of_groups(tmp_path):
    warned, start = [("ipoib-mtu-mismatch", "warning")], joined(BROADCAST, MTU_2048)
    assert verdict(crafted(tmp_path, [*start, *joined(MDNS, MTU_1024)])) == warned
    assert verdict(crafted(tmp_path, [*start, *joined("ff12:401b:8005::fb", MTU_1024)])) == []
    assert verdict(crafted(tmp_path, [*start, multicast(2045)])) == warned
    assert verdict(crafted(tmp_path, [*start, multicast(2044)])) == []
    assert verdict(crafted(tmp_path, [*joined(BROADCAST, MTU_4096), multicast(4000), *start])) == []
    for mtu, expected in (
        (MTU_4096, [*warned, ("ipoib-join-failed", "note")]),
        (MTU_2048, [("ipoib-join-failed", "warning")]),
    ):
        refused = sa(2, MDNS, mask=0x173F7, mtuselector=2, mtu=mtu), sa(0x81, MDNS, REFUSED)
        assert verdict(crafted(tmp_path, [*joined(MDNS, MTU_2048, host=2), *refused])) == expected


def test_mtus_of_peers(tmp_path):
    warned = [("ipoib-mtu-mismatch", "warning")]
    assert verdict(joining(tmp_path, group_mtu=4096)) == warned
    assert verdict(joining(tmp_path, group_mtu=4096, mode="connected")) == []
    assert verdict(joining(tmp_path, group_mtu=1024, size=993)) == warned
    assert verdict(joining(tmp_path, group_mtu=1024, size=992)) == []
    for size, severity in ((4068, "note"), (4069, "warning")):
        packets = [each.scapy() for each in joining(tmp_path, mode="connected", size=size)]
        private = packets[9].lastlayer()  # the REP's
        private.load = private.load[:4] + (4100).to_bytes(4) + private.load[8:]
        capture = crafted(tmp_path, packets)
        assert verdict(capture) == [("ipoib-mtu-mismatch", severity)]
        assert story(capture)["peers"][0]["mtu"] == 4096


def test_the_tables_are_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(subnet, "MOST_ENTRIES", 3)
    told = story(joining(tmp_path, pattern="all-to-all", hosts=5))
    assert (len(told["interfaces"]), told["complete"]) == (3, False)


@pytest.mark.parametrize("source", ["192.0.2.1", "2001:db8::1"])
def test_wrong_bytes_that_no_crc_exposes_break_no_story(tmp_path, source):
    chance = Random(source)
    frames = [each.data for each in joining(tmp_path, src=source, mode="connected", size=64)]
    with open_writer(tmp_path / "garbled.pcapng") as writer:
        for time, frame in enumerate(map(bytearray, frames * 100)):
            for at in chance.sample(range(min(len(frame), 180)), chance.choice([0, 1, 4])):
                frame[at] = chance.choice([0, 0xFF, chance.randrange(256)])
            writer.add(bytes(frame[:-6]), LINK_INFINIBAND, time * 10**7, len(frame))
    shown = run("report", tmp_path / "garbled.pcapng", "-t", "ipoib")
    assert (shown.returncode, shown.stderr, "Steps of" in shown.stdout) == (0, "", True)


def test_keys_that_cannot_work():
    for wrong in ({"join": True}, {"carrier": "ipoib", "group_mtu": 4096}):
        with pytest.raises(IbscopeError):
            scenario(**wrong)
    with pytest.raises(IbscopeError):
        scenario({"kind": "no-answer"}, carrier="ipoib")


def test_storage_discovery_is_named_by_port():
    ports = [(40000, 3205), (427, 40000), (3205, 22), (40000, 3206)]
    ip = ether() / IP(src="192.0.2.1", dst="192.0.2.2")
    for layer in (TCP, UDP):
        capture = opened(pcap([bytes(ip / layer(sport=one, dport=other)) for one, other in ports]))
        assert [each["summary.protocol"] for each in capture] == [
            "iSNS",
            "SLP",
            layer.__name__,
            layer.__name__,
        ]


def test_private_data_without_cm_tells_no_story():
    capture = ibscope.open(made("nvme-iwarp"), decode_as="tcp.port==4420,ipoib")
    assert (next(capture.packets("iwarp_mpa.req"))["summary.protocol"], verdict(capture)) == ("IPoIB", [])
