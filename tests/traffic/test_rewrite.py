"""Edits reach every place that names a value, and checksums are as good or bad afterwards as before."""

import re
import struct
import subprocess
import sys
import zlib
from random import Random

import pytest
from scapy.layers.inet import ICMP, IP, TCP, UDP, fragment
from scapy.layers.inet6 import (
    ICMPv6DestUnreach,
    ICMPv6ND_NS,
    ICMPv6NDOptSrcLLAddr,
    IPv6,
    IPv6ExtHdrFragment,
    fragment6,
)
from scapy.layers.l2 import ARP, GRE, CookedLinux, Dot1Q, Ether
from scapy.layers.vxlan import VXLAN

import ibscope
from ibscope import layers as ib
from ibscope.errors import IbscopeError
from support import PUBLIC, ROOT, craft, every_public, public, run, tool, tshark_fields
from support.craft import CARRIERS, ether, link_of, pcap, route, transport
from support.rewriting import crc_statuses, rewritten, story, through, validated, values

_MOVE = "--map-ip 192.0.2.1=192.0.2.7,2001:db8::1=2001:db8::7 --map-mac 02:00:00:00:00:01=02:00:00:00:00:07"
_EVERYTHING = (
    "--map-ip 0.0.0.0/1=128.0.0.0/1,128.0.0.0/1=0.0.0.0/1,fe80::/64=2001:db8::/64 --map-lid 1=9"
    " --dscp 26 --shift-psn -77 --pkey 0x8001 --map-qp 17=99 --vlan 5"
)


def write(carrier, source=1, qp=17, psn=5, **fields):
    return route(carrier, source) / transport("RC WRITE Only", b"abcde" * 60, destqp=qp, psn=psn, **fields)


def every_real_frame(folder):
    """One file, as tshark is slow to start."""
    public("ib-erf")
    paths = [each.values[0] for each in every_public("ib-", "ipoib", "roce", "iwarp", "erspan", "vxlan")]
    tool("mergecap", "-a", "-w", folder / "all.pcapng", *paths)
    return folder / "all.pcapng"


@pytest.mark.parametrize("path", every_public())
def test_with_nothing_to_change_packets_and_times_are_identical(path, tmp_path):
    def packets(path):
        return [(each.data, each.length, each.time_ns or 0) for each in ibscope.open(path)]

    assert packets(rewritten(path, tmp_path)) == packets(path)
    assert packets(rewritten(path, tmp_path, "--map-qp 0x123456=7")) == packets(path)


def test_tshark_judges_real_checksums_as_before_and_all_good_once_fixed(tmp_path):
    source = every_real_frame(tmp_path)
    before = validated(source, ["ip.src"])
    after = validated(rewritten(source, tmp_path, _EVERYTHING), ["ip.src"])
    assert [row[:-1] for row in after] == [row[:-1] for row in before]
    assert all(old[-1] != new[-1] for old, new in zip(before, after, strict=True) if old[-1])
    assert crc_statuses(tmp_path / "out.pcapng") == crc_statuses(source)
    assert {"0", "1"} <= {row[2] for row in before}  # offloaded TCP checksums are among them
    fixed = rewritten(source, tmp_path, f"{_EVERYTHING} --fix-crc")
    assert not [row for row in validated(fixed) if "0" in row]


@pytest.mark.parametrize("carrier", CARRIERS)
@pytest.mark.parametrize("snap", [None, 58, 100, -1, -3])
def test_a_rewritten_packet_is_the_one_that_would_have_been_built(carrier, snap, tmp_path):
    options = f"{_MOVE} --map-lid 1=7 --map-qp 17=0x99 --shift-psn -6 --pkey 0x8001"
    wanted = bytes(write(carrier, 7, 0x99, 2**24 - 1, p_key=0x8001))
    assert through(pcap([write(carrier)], link_of(carrier), snap), tmp_path, options) == [wanted[:snap]]
    assert [each.length for each in ibscope.open(tmp_path / "out.pcap")] == [len(wanted)]


def _ordinary(host):
    ip, mac = IP(src=f"192.0.2.{host}", dst="192.0.2.2"), f"02:00:00:00:00:{host:02x}"
    ipv6, link = IPv6(src=f"2001:db8::{host}", dst="2001:db8::2"), ether(host)
    inner = bytes(write("ipv4", host))
    asking = Ether(src=mac, dst=f"33:33:ff:00:00:{host:02x}") / IPv6(
        src="fe80::2", dst=f"ff02::1:ff00:{host}"
    )
    return [
        link / ip / TCP() / b"odd",
        link / ipv6 / UDP(sport=9, dport=9) / b"even",
        link / ip / ICMP(),
        link / ARP(hwsrc=mac, psrc=ip.src, pdst="192.0.2.2"),
        asking / ICMPv6ND_NS(tgt=ipv6.src) / ICMPv6NDOptSrcLLAddr(lladdr=mac),
        link / ip / UDP(dport=4789) / VXLAN() / inner,
        link / ip / GRE(chksum_present=1, proto=0x88BE) / (inner + struct.pack("<I", zlib.crc32(inner))),
        inner + struct.pack("<I", zlib.crc32(inner)),
        *(link / each for each in fragment(ip / UDP(sport=9, dport=9) / bytes(range(99)), 64)),
        *(link / each for each in fragment6(ipv6 / IPv6ExtHdrFragment(id=1) / TCP() / bytes(2000), 1280)),
        route("ipv4", host) / transport("UD SEND Only", destqp=9) / ib.IPoIB() / ip / TCP() / b"inside",
    ]


def test_addresses_and_checksums_follow_in_tunnels_fragments_and_neighbour_discovery(tmp_path):
    assert through(pcap(_ordinary(1)), tmp_path, _MOVE) == [bytes(each) for each in _ordinary(7)]


def test_a_snapped_segment_has_the_checksum_of_the_whole(tmp_path):
    old, new = (bytes(_ordinary(host)[0] / bytes(range(200))) for host in (1, 7))
    assert through(pcap([old], snap=60), tmp_path, f"{_MOVE} --fix-crc") == [new[:60]]


@pytest.mark.parametrize("carrier", ["ipv4", "ib-global"])
def test_connection_set_up_follows(carrier, tmp_path):
    def set_up(host, qp, psn):
        gid = f"::ffff:192.0.2.{host}" if carrier == "ipv4" else f"2001:db8::{host}"
        request = ib.ConnectRequest(
            qpn=qp, starting_psn=psn, prim_local_gid=gid, prim_local_lid=host, service_id=0x01061234
        )
        messages = (
            request / ib.RDMACM(src=f"192.0.2.{host}", dst="192.0.2.2"),
            ib.ConnectReply(qpn=qp, starting_psn=psn),
            ib.DisconnectRequest(remote_qpn=qp),
        )
        return [
            bytes(route(carrier, host) / ib.BTH(psn=psn) / ib.DETH() / ib.MAD() / each) for each in messages
        ]

    options = f"{_MOVE} --map-lid 1=7 --map-qp 17=18,18=17 --shift-psn 10"
    assert through(pcap(set_up(1, 17, 3), link_of(carrier)), tmp_path, options) == set_up(7, 18, 13)


@pytest.mark.parametrize("path", every_public("rocev2-rxe-uc", "rocev2-rxe-perf", "ib-erf"))
def test_connections_pair_as_before(path, tmp_path):
    def shape(path):
        flows, findings = story(path)
        return [flow[:2] + flow[4:] for flow in flows], findings

    assert shape(rewritten(path, tmp_path, _EVERYTHING)) == shape(path)


def test_the_longest_prefix_decides(tmp_path):
    data = pcap([write("ipv4", host) for host in (1, 3)])
    out = rewritten(data, tmp_path, "--map-ip 192.0.2.0/24=10.1.1.0/24 --map-ip 192.0.2.3=10.9.9.9")
    assert values(out, "ip.src", "ip.dst") == [["10.1.1.1", "10.1.1.2"], ["10.9.9.9", "10.1.1.2"]]


def test_a_map_that_matches_nothing_is_named(tmp_path):
    options, notices = f"{_MOVE} --map-ip 10.0.0.0/8=11.0.0.0/8 --map-qp 17=5,0x71=6", []
    rewritten(pcap([write("ipv4"), write("rocev1")]), tmp_path, options, notices=notices)
    assert notices == ["ibscope: nothing matched --map-ip 10.0.0.0/8, --map-qp 0x71"]


@pytest.mark.parametrize("options", [_EVERYTHING, "--anonymize"])
def test_bad_checksums_stay_bad_until_fixed(options, tmp_path):
    good = bytes(write("ib"))
    flipped = [good[:at] + bytes([good[at] ^ 4]) + good[at:][1:] for at in (-1, -3)]
    data = pcap([good, *flipped], 247)
    wanted = [["good", "good"], ["good", "bad"], ["bad", "bad"]]
    assert values(rewritten(data, tmp_path, options), "icrc.status", "vcrc.status") == wanted
    fixed = rewritten(data, tmp_path, f"{options} --fix-crc")
    assert values(fixed, "icrc.status", "vcrc.status") == [["good", "good"]] * 3


@pytest.mark.parametrize("options", [_MOVE, "--anonymize"])
@pytest.mark.parametrize(
    "spoil", [lambda crc: bytes(4), lambda crc: crc[::-1], lambda crc: bytes(~each & 255 for each in crc)]
)
def test_a_senders_icrc_mistake_can_still_be_named(options, spoil, tmp_path):
    good = bytes(write("ipv4"))
    data = pcap([good[:-4] + spoil(good[-4:])])
    before, after = (
        next(each.details["mistake"] for each in capture.diagnose().findings if each.code == "bad-icrc")
        for capture in (craft.opened(data), ibscope.open(rewritten(data, tmp_path, options)))
    )
    assert after == before is not None


@pytest.mark.parametrize(
    ("options", "plain", "tagged"),
    [
        ("--vlan 7", [(7, 0)], [(7, 3)]),
        ("--priority 5", [(0, 5)], [(100, 5)]),
        ("--add-vlan 7 --priority 1", [(7, 1)], [(7, 1), (100, 3)]),
        ("--remove-vlan", [], []),
    ],
)
def test_tags_are_set_added_and_removed(options, plain, tagged, tmp_path):
    def frame(tags, link):
        for vlan, priority in tags:
            link = link / Dot1Q(vlan=vlan, prio=priority)
        data = bytes(link / write("ipv4")[IP])
        return data + struct.pack("<I", zlib.crc32(data))

    pause = bytes.fromhex("0180c2000001 020000000009 8808 0001 ffff")
    data = pcap([frame([], ether()), frame([(100, 3)], ether()), pause])
    options += " --src-mac 02-00-00-00-00-09 --dst-mac 0200.0000.0008"
    assert through(data, tmp_path, options) == [frame(plain, ether(9, 8)), frame(tagged, ether(9, 8)), pause]


def test_dscp_leaves_ecn(tmp_path):
    packets = [write(carrier) for carrier in ("ipv4", "ipv6", "rocev1")]
    packets[0][IP].tos = packets[1][IPv6].tc = packets[2][ib.GRH].tclass = 0xFF
    out = rewritten(pcap(packets), tmp_path, "--dscp 26")
    assert values(out, "ip.dsfield", "ipv6.tclass", "grh.tclass") == [
        [26 << 2 | 3 if column == row else None for column in range(3)] for row in range(3)
    ]


def test_comments_and_interfaces_survive_and_the_filter_sees_the_old_packets(tmp_path):
    data = craft.section() + craft.interface(options=craft.option(2, b"ens7"))
    for host in (1, 3):
        data += craft.enhanced(write("ipv4", host), 1234567, options=craft.option(1, b"note %d" % host))
    out = rewritten(data, tmp_path, f"{_MOVE} --vlan 4 -Y ip.src==192.0.2.1")
    names = ["ip.src", "frame.comment", "frame.interface_name", "frame.time_epoch"]
    assert tshark_fields(out, names) == [["192.0.2.7", "note 1", "ens7", "1.234567000"]]


# Conversion


@pytest.mark.parametrize("to", ["ib", "rocev1", "rocev2"])
def test_a_dialogue_tells_the_same_story_on_another_carrier(talk, to, tmp_path):
    talk.exchange(0, 1)
    talk.write(3)
    talk.ack(2, 0x60)
    talk.exchange(2, 3)
    talk.frames[-2] = talk.frames[-2][:-9] + b"?" + talk.frames[-2][-8:]
    source = craft.saved(tmp_path, talk.data())
    out = rewritten(source, tmp_path, f"--to {to}")
    assert {flow.carrier for flow in ibscope.open(out).flows()} == {to}
    flows, findings = story(source)
    assert story(out) == (flows, [each for each in findings if to == "ib" or each[0] != "bad-vcrc"])
    assert values(out, "icrc.status") == [["good"]] * 8 + [["bad"], ["good"]]


_SCAPY_ICRCS = """
import sys
from scapy.all import rdpcap
from scapy.contrib.roce import BTH
for packet in rdpcap(sys.argv[1]):
    print(packet[BTH].compute_icrc(b"") == bytes(packet)[-4:])
"""


def test_iwarp_is_left_out_of_infiniband_as_what_it_is(tmp_path):
    rewritten(ROOT / "pcaps/iwarp.pcap", tmp_path, "--to ib", "out.pcap", notices := [])
    assert notices == ["ibscope: left out 26 packets: 26 not RoCE"]


def test_a_real_infiniband_capture_becomes_roce_that_others_accept(tmp_path):
    source, notices = public("ib-erf"), []
    out = rewritten(source, tmp_path, "--to rocev2", "out.pcap", notices)
    assert notices == ["ibscope: left out 6 packets: 6 subnet management (QP0)"]
    names = ["frame.time_epoch", *(f"infiniband.bth.{name}" for name in ("opcode", "destqp", "psn"))]
    after = validated(
        out,
        [
            *names,
            "ip.src",
            "ip.dst",
            "infiniband.cm.req.prim_localgid_ipv4",
            "infiniband.cm.req.prim_remotegid_ipv4",
        ],
    )
    assert [row[6:10] for row in after] == tshark_fields(source, names, "-Y", "infiniband.bth.destqp != 0")
    assert {row[0].split(",")[0] for row in after} == {"1"}
    requests = [row[10:] for row in after if row[12]]
    assert requests
    assert all(row[:2] == row[2:] for row in requests)
    assert [flow[1] for flow in story(out)[0] if flow[0] == "rc"] == [
        flow[1] for flow in story(source)[0] if flow[0] == "rc"
    ]
    verdicts = subprocess.check_output([sys.executable, "-c", _SCAPY_ICRCS, out], text=True)
    assert verdicts.split() == ["True"] * 37


@pytest.mark.parametrize("path", every_public("rocev2-rxe-rping", "rocev2-connectx"))
def test_real_roce_survives_a_round_trip(path, tmp_path):
    names = ("ip.src", "ip.dst", "ip.dsfield.dscp", "bth.opcode", "bth.psn", "data.data", "icrc.status")
    native = rewritten(path, tmp_path, "--to ib", "ib.pcap")
    assert {tuple(each) for each in values(native, "icrc.status", "vcrc.status")} == {("good", "good")}
    assert [0x81] not in values(native, "bth.opcode")
    back = rewritten(rewritten(native, tmp_path, "--to rocev1", "v1.pcap"), tmp_path, "--to rocev2")
    assert values(back, *names) == [row for row in values(path, *names) if row[3] is not None]


def test_conversion_keeps_tags_and_snapping(tmp_path):
    def frame(carrier, tags):
        link = ether()
        for vlan in range(tags):
            link /= Dot1Q(vlan=vlan)
        return bytes(link / write(carrier).payload)

    data = pcap([frame("ipv6", tags) for tags in range(3)], snap=120)
    wanted = [frame("rocev1", tags) for tags in range(3)]
    assert through(data, tmp_path, "--to rocev1") == [each[:112] for each in wanted]
    assert [each.length for each in ibscope.open(tmp_path / "out.pcap")] == list(map(len, wanted))


def test_wrapped_roce_gets_a_plain_ethernet_header(tmp_path):
    plain, outer = bytes(write("ipv4")), ether(8, 9) / IP(src="10.0.0.8", dst="10.0.0.9")
    mirrored = outer / GRE(seqnum_present=1, proto=0x88BE) / (bytes.fromhex("1000000100000000") + plain)
    assert through(pcap([mirrored, plain]), tmp_path, "--unwrap") == [plain, plain]
    derived = bytes.fromhex("0200c0000202 0200c0000201") + plain[12:]
    assert through(pcap([plain[14:]], 101), tmp_path, "--unwrap") == [derived]
    assert through(pcap([bytes(CookedLinux()) + plain[14:]], 113), tmp_path, "--to rocev2") == [derived]


# Bad input


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--map-ip 192.0.2.1", "OLD=NEW"),
        ("--map-ip 192.0.2.1=::1", "both be IPv4 or both IPv6"),
        ("--map-ip 10.0.0.0/8=11.0.0.0/16", "one size"),
        ("--map-ip host=192.0.2.1", "not an IP address"),
        ("--map-qp 1=0x1000000", "0 to 0xffffff"),
        ("--map-qp 5=6 --map-qp 0x5=7", "two new values"),
        ("--src-mac 02:00", "not a MAC"),
        ("--vlan 0 --remove-vlan", "cannot be used together"),
        ("--key secret", "is for --anonymize"),
    ],
)
def test_a_wrong_option_is_named_before_anything_is_written(options, words, tmp_path):
    with pytest.raises(IbscopeError, match=words):
        rewritten(pcap([write("ipv4")]), tmp_path, options)
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_the_input_is_never_overwritten(tmp_path):
    with pytest.raises(IbscopeError, match="overwrite"):
        rewritten(pcap([write("ipv4")]), tmp_path, "--anonymize", "in")


def test_a_damaged_stream_gives_its_good_packets(tmp_path):
    data = pcap(craft.conversation([ib.FPDU() / ib.DDPUntagged(msn=1) / b"x"] * 2))
    done = run("rewrite", "-", "-w", "-", "--anonymize", stdin=data[:-5])
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert len(list(craft.opened(done.raw))) == 5


@pytest.mark.parametrize(
    "options", [_EVERYTHING, "--anonymize --fix-crc", "--to ib", "--to rocev1", "--to rocev2"]
)
def test_mangled_packets_come_through_or_are_counted(options, tmp_path):
    random, data = Random(1), craft.section() + craft.interface(1) + craft.interface(247)
    seeds = [(bytes(each), 0) for each in _ordinary(1)]
    seeds += [(bytes(write(carrier)), int(link_of(carrier) != 1)) for carrier in CARRIERS]
    if PUBLIC.is_dir():
        for name, number in (("ib-erf", 1), ("iwarp-send", 0), ("lldp-dcbx-pfc", 0), ("erspan-type3", 0)):
            seeds += [(each.data, number) for each in ibscope.open(public(name))]
    for packet, number in random.choices(seeds, k=3000):
        mangled = bytearray(packet[: random.choice((None, random.randrange(1, len(packet))))])
        for _ in range(random.randrange(3)):
            mangled[random.randrange(min(len(mangled), 90))] = random.choice((0, 255, random.randrange(256)))
        data += craft.enhanced(mangled, number=number)
    notices = []
    count = len(list(ibscope.open(rewritten(data, tmp_path, options, notices=notices))))
    left_out = [int(line.split()[3].replace(",", "")) for line in notices if "left out" in line]
    assert count + sum(left_out) == 3000


def _frames(path):
    """Their bytes, without the MACs and GUIDs that the generator makes from IP addresses."""
    return re.sub(rb"\x02\0(\0\0)?\xc0\0\x02", b"", b"".join(each.data for each in ibscope.open(path)))


@pytest.mark.parametrize("hiding", ["", "--anonymize"])
@pytest.mark.parametrize("name", ["ipoib-bring-up", "ipoib-ipv6", "ipoib-connected", "ipoib-join-failed"])
def test_a_p_key_changes_inside_multicast_gids(name, hiding, tmp_path):
    sample = ROOT / f"pcaps/{name}.pcap"
    source = rewritten(sample, tmp_path, "--pkey 0x8abc", "source.pcap")
    assert b"\x1b\x8a\xbc" in _frames(source)
    out = rewritten(source, tmp_path, f"--map-pkey 0x8abc=0x8001 {hiding} {'--key k' * bool(hiding)}")
    assert b"\x8a\xbc" not in _frames(out)
    assert b"\x1b\x80\x01" in _frames(out)
    assert story(out) == story(sample)


def test_a_limited_member_follows_its_partition(tmp_path):
    data = pcap([write("ipv4", p_key=key) for key in (0x8ABC, 0x0ABC, 0x8ABD)])
    assert values(rewritten(data, tmp_path, "--map-pkey 0x8abc=0x8001"), "bth.p_key") == [
        [0x8001],
        [1],
        [0x8ABD],
    ]


def test_what_is_made_from_an_address_follows_it(tmp_path):
    def packets(group, host):
        mac = f"00:02:c9:00:00:{host:02x}"
        return [
            Ether(src=mac, dst=f"01:00:5e:01:01:{group:02x}") / IP(src="192.0.2.1", dst=f"239.1.1.{group}"),
            Ether(src=mac, dst=mac) / IPv6(src=f"fe80::202:c9ff:fe00:{host:x}", dst="2001:db8::1"),
            ether() / ib.GRH(sgid="::1", dgid=f"ff12:401b:ffff::f01:10{group}") / transport("UD SEND Only"),
        ]

    maps = "--map-ip 239.1.1.1=239.1.1.2 --map-mac 00:02:c9:00:00:01=00:02:c9:00:00:07"
    assert through(pcap(packets(1, 1)), tmp_path, maps) == list(map(bytes, packets(2, 7)))


@pytest.mark.parametrize("name", ["perftest", "pingpong", "rds", "sdp", "smc-r", "dapl", "ipoib-connected"])
def test_an_address_changes_in_every_set_up(name, tmp_path):
    source = ROOT / f"pcaps/{name}.pcap"
    out = rewritten(source, tmp_path, "--map-ip 192.0.2.0/24=198.51.100.0/24,fe80::/64=2001:db8::/64")
    spellings = (b"\xc0\0\2\1", b"\xc0\0\2\2", b"c00002", b"c0:00:02", b"\xfe\x80" + bytes(6))
    assert [each for each in spellings if each in _frames(source)]
    assert [each for each in spellings if each in _frames(out)] == []
    assert story(out) == story(source)


def test_a_gid_changes_where_two_rmpp_segments_share_it(tmp_path):
    def segments(last):
        gid = bytes.fromhex("20010db8" + "00" * 11) + bytes([last])
        table = (bytes(8) + gid * 2 + bytes(24)) * 13  # some of their GIDs lie across segments
        for number in range(5):
            flags = 1 | 2 * (number == 0) | 4 * (number == 4)
            header = struct.pack(">BBBBII8xH10x", 1, 1, flags, 0, number + 1, 52 * (number == 4), 8)
            body = header + table[200 * number :][:200].ljust(200, b"\0")
            yield (
                route("ib") / ib.BTH() / ib.DETH() / ib.MAD(mgmtclass=3, method=0x92, attributeid=0x35) / body
            )

    data = pcap(segments(1), link_of("ib"))
    assert through(data, tmp_path, "--map-ip 2001:db8::1=2001:db8::7") == list(map(bytes, segments(7)))


def test_maps_reach_the_packet_that_an_icmp_error_quotes(tmp_path):
    def errors(host, qp, p_key):
        ip, ipv6 = (
            IP(src=f"192.0.2.{host}", dst="192.0.2.2"),
            IPv6(src=f"2001:db8::{host}", dst="2001:db8::2"),
        )
        roce = UDP(sport=9, dport=4791) / struct.pack(">HHII", 0x0400, p_key, qp, 5)
        return [
            ether() / ip / ICMP(type=3, code=4) / ip / roce,
            ether() / ip / ICMP(type=5, gw=ip.src) / bytes(ip / TCP())[:28],
            ether() / ip / ICMP(type=11) / ip / TCP(),
            ether() / ipv6 / ICMPv6DestUnreach() / ipv6 / roce,
        ]

    maps = "--map-ip 192.0.2.1=192.0.2.7,2001:db8::1=2001:db8::7 --map-qp 17=99 --map-pkey 0x8abc=0x8001"
    assert through(pcap(errors(1, 17, 0x8ABC)), tmp_path, maps) == list(map(bytes, errors(7, 99, 0x8001)))
    hidden = rewritten(pcap(errors(1, 17, 0x8ABC)), tmp_path, "--anonymize --key k").read_bytes()
    assert bytes([192, 0, 2]) not in hidden
