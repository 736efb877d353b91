"""Runs everyday filters through ibscope and tshark on real captures."""

import re
from functools import cache

import pytest

import ibscope
from ibscope.analysis.passes import Passes, compile_filter
from ibscope.decode import registry
from ibscope.errors import FilterError
from ibscope.report.tables import Style, field_lines
from support import ROOT, public, tool, tshark, tshark_fields

pytestmark = pytest.mark.xdist_group("filters against tshark")
_AGREEING = """
eth.src == 00:00:00:00:00:00 or eth.dst == ff:ff:ff:ff:ff:ff
eth.type == 0x8915
vlan
arp
icmp.type == 8
ipv6
gre and erspan
vxlan
lldp
ip.addr == 172.30.0.11
ip.addr != 172.30.0.11
ip.src == 172.30.0.0/24 and not tcp
ip.ttl < 64
ip.dsfield.ecn != 0
ip.host == "172.30.0.25"
ip.host contains "172.30."
ip.src_host matches "11$"
ip.dst_host == 172.30.0.25
ipv6.host contains "fe80"
udp.port == 4791
udp.length > 1000
udp.port#1 == 4791
eth.addr#2
frame.len - 100 < 0
udp.stream == 3
udp.stream in {5..9}
tcp.stream == 1
tcp.flags.syn == 1 and tcp.flags.ack == 0
tcp.flags & 0x01
tcp.len > 0
tcp.seq > 100
tcp.analysis.flags
tcp.analysis.retransmission
tcp.analysis.out_of_order
tcp.analysis.lost_segment
tcp.analysis.ack_lost_segment
tcp.analysis.keep_alive
tcp.analysis.keep_alive_ack
tcp and not tcp.analysis.flags
frame.len > 1000
frame.number in {10..20}
frame.time_delta > 0.5
frame.time_relative < 1
frame.time >= "2020-01-01 00:00:00"
frame.comment contains "slow"
frame contains "rdma"
frame[12:2] == 08:00
frame.protocols contains "udp:infiniband"
frame.protocols == "erf:infiniband"
frame.protocols matches "vlan.*icmp"
frame.protocols contains "smb_direct"
_ws.expert.severity == "Chat"
_ws.expert.severity >= "Warning"
_ws.expert.message contains "(SYN)"
_ws.expert and tcp
infiniband
infiniband.bth.opcode == 17
infiniband.bth.opcode in {6..10}
infiniband.bth.destqp == 1
infiniband.bth.psn > 1000000
infiniband.reth.dmalen >= 64
infiniband.aeth.syndrome < 32
infiniband.lrh.slid == 1
infiniband.mad.attributeid == 0x10
iwarp_mpa.rev == 1
iwarp_rdma.opcode == 3
iwarp_ddp.msn == 1
""".strip().splitlines()
# The page for Wireshark users gives the reason for each of these.
_DIFFERING = [
    "_ws.expert",
    'frame.protocols contains "smb2"',
    "frame.time_delta_displayed > 0.5",
    "iwarp_mpa",
    "udp[8] == 0x11",
    "len(ip) == 20",
    "count(vlan.id) == 0",
    "udp.port not in {4791}",
    "data.len > 50",
]
_FILTERS = [*_AGREEING, *_DIFFERING]
_ETHERNET = """erspan-type1 erspan-type2 iwarp-write-crc lldp-dcbx-pfc rocev1 rocev2-rxe-nccl-ring-node0
    rocev2-rxe-rping rocev2-connectx4lx vxlan"""


@pytest.fixture(scope="module")
def captures(tmp_path_factory):
    """The last is a real iWARP capture in which some segments were removed, repeated or delayed."""
    folder = tmp_path_factory.mktemp("filters")
    tool("mergecap", "-a", "-F", "pcap", "-w", folder / "all", *map(public, _ETHERNET.split()))
    tool("editcap", "-a", "7:slow here", folder / "all", folder / "mixed")
    frames = [(each.time_ns, each.data) for each in ibscope.open(public("iwarp-read-write-long"))]
    full = [at for at, (_, data) in enumerate(frames) if len(data) > 100]
    order = [at for at in range(1, len(frames)) if at not in (full[2], full[-4], full[4])]
    order.insert(order.index(full[5]) + 1, full[4])
    order.insert(order.index(full[-3]) + 1, full[-4])
    order.insert(order.index(full[6]) + 1, full[6])
    order.append(full[5])
    (folder / "lossy").write_text("".join(f"0000 {frames[at][1].hex(' ')}\n" for at in order))
    tool("text2pcap", folder / "lossy", folder / "lossy.pcap")
    return folder / "mixed", public("ib-erf"), public("iwarp-smb"), folder / "lossy.pcap"


@cache
def _theirs(path):
    """For each filter, the count and the sum of the matching frames' numbers, from one run."""
    columns = (
        f"{kind}(frame.number)frame.number and ({each})" for each in _FILTERS for kind in ("COUNT", "SUM")
    )
    table = tshark(path, "-q", "-z", "io,stat,0," + ",".join(columns))
    [row] = (line for line in table.splitlines() if "<>" in line)
    cells = list(map(int, re.findall(r"\|\s*(\d+)\s*(?=\|)", row)))
    return dict(zip(_FILTERS, zip(cells[::2], cells[1::2], strict=True), strict=True))


def _ours(path, filter):
    numbers = [
        each for batch in Passes(path).batches(compile_filter(filter)) for each in batch.numbers.tolist()
    ]
    return len(numbers), sum(numbers)


@pytest.mark.parametrize("filter", _AGREEING)
def test_a_filter_finds_the_frames_that_tshark_finds(captures, filter):
    ours = [_ours(path, filter) for path in captures]
    assert ours == [_theirs(path)[filter] for path in captures]
    assert any(count for count, _ in ours)


@pytest.mark.parametrize("filter", _DIFFERING)
def test_a_filter_that_differs_is_on_the_page(captures, filter):
    theirs = (
        [int(each) for [each] in tshark_fields(path, ["frame.number"], "-Y", filter)] for path in captures
    )
    assert any(
        _ours(path, filter) != (len(each), sum(each)) for path, each in zip(captures, theirs, strict=True)
    )
    page = (ROOT / "docs/reference/wireshark.md").read_text()
    assert f"| `{filter}` |" in page
    assert f"{len(_FILTERS)} filters" in (ROOT / "docs/reference/verification.md").read_text()


def test_fields_that_need_earlier_frames_carry_across_chunks(captures):
    names = ["frame.time_delta_displayed", "udp.stream", "tcp.analysis.flags", "ip.host"]
    fields, filter = list(map(registry.field, names)), "frame.len > 100"
    for path in captures[0], captures[-1]:
        batches = list(Passes(path, chunk_bytes=4096).batches(compile_filter(filter), fields))
        lines = b"".join(field_lines(batch, fields, Style()) for batch in batches).decode().splitlines()
        assert len(batches) > 1
        assert [line.split("\t") for line in lines] == tshark_fields(path, names, "-Y", filter)


@pytest.mark.parametrize(
    ("filter", "advice"),
    [
        ("tcp.analysis.ack_rtt > 1", "ibscope flows"),
        ("dns.qry.name", "udp.port == 53"),
        ("_ws.col.Time", "frame.time_relative"),
    ],
)
def test_a_missing_field_is_refused_with_what_to_use(filter, advice):
    with pytest.raises(FilterError, match=advice):
        compile_filter(filter)
