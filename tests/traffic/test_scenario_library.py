"""The built-in scenarios, as other programs and diagnose see them."""

import sys
from collections import Counter

import dpkt
import pytest

import ibscope
from ibscope.codes import ENTRIES
from ibscope.traffic.scenario.plan import host_pairs
from support import ROOT, tool, tshark, tshark_fields
from support.generating import BUILT_IN, HEALTHY, codes

# From the InfiniBand specification: the opcodes that end a message, without the transport's bits.
LAST_OPCODES = {
    "send": (2, 4),
    "send-imm": (3, 5),
    "write": (8, 10),
    "write-imm": (9, 11),
    "read": (12,),
    "compare-swap": (19,),
    "fetch-add": (20,),
    "send-inv": (22, 23),
    "flush": (28,),
    "atomic-write": (29,),
}
TRANSPORT_BITS = {"rc": 0x00, "uc": 0x20, "ud": 0x60, "xrc": 0xA0}
RDMAP_OPCODES = {"write": 0, "read": 1, "send": 3, "fetch-add": 10}  # RFC 5040 and 7306


def path(name):
    return ROOT / "pcaps" / f"{name}.pcap"


def healthy(*carriers):
    return [
        name
        for name in HEALTHY
        if (flow := BUILT_IN[name].flows[0]).carrier in carriers and not flow.protocol
    ]


def intended(flow):
    each = Counter(flow.op[index % len(flow.op)] for index in range(flow.count))
    return {op: count * flow.qps * len(host_pairs(flow)) for op, count in each.items()}


def test_pcaps_are_the_library(tmp_path):
    tool(sys.executable, ROOT / "pcaps/regenerate.py", tmp_path)
    made, kept = (
        {each.name: each.read_bytes() for each in folder.glob("*.pcap")}
        for folder in (tmp_path, ROOT / "pcaps")
    )
    assert len(made) == len(BUILT_IN)
    assert made == kept, "run python pcaps/regenerate.py"


@pytest.mark.parametrize("name", BUILT_IN)
def test_diagnose_finds_exactly_what_is_expected(name):
    assert BUILT_IN[name].title
    assert codes(ibscope.open(path(name))) == set(BUILT_IN[name].expect.findings)


@pytest.mark.parametrize("code", [code for code, entry in ENTRIES.items() if "**Sample.**" not in entry.text])
def test_each_code_without_a_quoted_sample_has_a_scenario_of_its_name(code):
    assert code in BUILT_IN[code].expect.findings


@pytest.mark.parametrize("name", healthy("rocev2", "rocev1", "ib"))
def test_tshark_sees_the_verbs_intended(name):
    [flow] = BUILT_IN[name].flows
    names = ["bth.opcode", "bth.destqp", "bth.p_key", "reth.r_key", "reth.dmalen", "aeth.syndrome.opcode"]
    rows = tshark_fields(path(name), [*(f"infiniband.{each}" for each in names), "_ws.malformed"])
    assert not any(row[-1] for row in rows)
    data = [row for row in rows if int(row[1], 16) != 1]
    assert (len(data) < len(rows)) == flow.cm
    opcodes = Counter(int(row[0]) - TRANSPORT_BITS[flow.transport] for row in data)
    assert {op: sum(opcodes[each] for each in LAST_OPCODES[op]) for op in flow.op} == intended(flow)
    assert len({row[1] for row in data}) == flow.qps * len(host_pairs(flow)) * (
        1 + (flow.transport in ("rc", "xrc"))
    )
    assert {row[2] for row in data} == {"65535"}
    assert {row[5] for row in data} <= {"", "0"}
    assert {int(row[3], 16) for row in data if row[3]} <= {flow.rkey}
    assert all(flow.size.smallest <= int(row[4]) <= flow.size.largest for row in data if row[4])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "rocev2",
            {"ip.src": "192.0.2.1", "ip.dsfield.dscp": "26", "ip.dsfield.ecn": "2", "udp.dstport": "4791"},
        ),
        (
            "rocev2",
            {"infiniband.cm.req.serviceid.dport": "0x1d2f", "infiniband.cm.req.ip_cm.dip4": "192.0.2.2"},
        ),
        (
            "rocev2-ipv6",
            {"ipv6.dst": "2001:db8::2", "vlan.id": "100", "vlan.priority": "3", "ipv6.tclass.dscp": "26"},
        ),
        ("rocev1", {"eth.type": "0x8915", "infiniband.grh.sgid": "fe80::1", "infiniband.grh.nxthdr": "27"}),
        (
            "infiniband",
            {"infiniband.lrh.slid": "1", "infiniband.lrh.dlid": "2", "infiniband.cm.req.pppmtu": "0x04"},
        ),
        ("infiniband-routed", {"infiniband.lrh.lnh": "0x03", "infiniband.grh.dgid": "fe80::2"}),
        (
            "ipoib",
            {
                "arp.hw.type": "32",
                "arp.dst.proto_ipv4": "192.0.2.2",
                "infiniband.grh.dgid": "ff12:401b:ffff::ffff:ffff",
            },
        ),
        ("ipoib-ipv6", {"icmpv6.type": "135", "icmpv6.checksum.status": "1"}),
        ("psn-wrap", {"infiniband.bth.psn": "16777210"}),
        ("cnp-stream", {"infiniband.bth.opcode": "129", "ip.dsfield.dscp": "48"}),
    ],
)
def test_tshark_sees_the_headers_intended(name, expected):
    assert tshark_fields(path(name), expected, "-c", 1) == [list(expected.values())]


def test_tshark_sees_the_pauses_intended():
    fields = ["macc.cbfc.enbv", "macc.cbfc.pause_time.c3"]
    assert tshark_fields(path("pfc-storm"), fields, "-Y", "macc") == [["0x0008", "65535"]] * 20
    assert tshark_fields(path("global-pause"), ["macc.pause_time"], "-Y", "macc") == [["65535"]] * 2


@pytest.mark.parametrize(
    ("name", "display_filter", "count"),
    [
        ("ipoib", "icmp.resp_to && icmp.checksum.status == 1 && ip.len == 84", 4),
        ("ipoib-ipv6", "udp.checksum.status == 1 && udp.length == 520", 4),
        # tshark does not join the packets of a connected-mode message, so only the first shows IP.
        ("ipoib-connected", "ip.len == 3028 && icmp", 4),
    ],
)
def test_tshark_sees_the_ip_inside_ipoib(name, display_filter, count):
    assert (
        len(tshark(path(name), "-o", "udp.check_checksum:TRUE", "-Y", display_filter).splitlines()) == count
    )


@pytest.mark.parametrize("name", healthy("iwarp"))
def test_tshark_sees_the_iwarp_messages_intended(name):
    [flow] = BUILT_IN[name].flows
    fields = [
        "iwarp_rdma.opcode",
        "iwarp_ddp.last_flag",
        "tcp.checksum.status",
        "tcp.analysis.flags",
        "_ws.malformed",
    ]
    rows = tshark_fields(path(name), fields, "-o", "tcp.check_checksum:TRUE")
    assert {tuple(row[2:]) for row in rows} == {("1", "", "")}
    ended = Counter(int(row[0], 16) for row in rows if row[1] in ("1", "True"))
    assert {op: ended[RDMAP_OPCODES[op]] for op in flow.op} == intended(flow)
    tree = tshark(path(name), "-V")
    assert tree.count("Good CRC32") == sum(bool(row[0]) for row in rows)
    assert ("Markers" in tree) == flow.markers


def test_scapy_agrees_on_every_icrc():
    # In a process of its own, so that only Scapy's own RoCE layer is loaded.
    script = """if True:
        import sys, zlib
        from scapy.all import IP, IPv6, UDP, rdpcap
        from scapy.contrib.roce import BTH
        checked = 0
        for path in sys.argv[1:]:
            for packet in rdpcap(path):
                if IPv6 in packet:  # Scapy computes none for IPv6; this is annex A17's rule
                    data = bytearray(bytes(packet[IPv6])[:-4])
                    for at in (1, 2, 3, 7, 46, 47, 52):
                        data[at] = 255
                    data[0] |= 15
                    expected = zlib.crc32(b"\\xff" * 8 + data).to_bytes(4, "little")
                else:
                    expected = packet[BTH].compute_icrc(b"")
                assert packet.original[-4:] == expected, path
                checked += 1
        print(checked)
    """
    paths = [path(name) for name in [*healthy("rocev2"), "cnp-stream", "ecn-without-cnp", "packet-loss"]]
    total = sum(len(list(dpkt.pcap.Reader(each.open("rb")))) for each in paths)
    assert int(tool(sys.executable, "-c", script, *paths)) == total > 500
