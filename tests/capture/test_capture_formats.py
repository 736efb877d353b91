import gzip
import lzma
import struct
import sys
from decimal import Decimal
from random import Random

import dpkt
import pytest
from scapy.layers.inet import UDP
from scapy.layers.l2 import CookedLinux, CookedLinuxV2

import ibscope
from ibscope import layers as ib
from ibscope.capture.source import codec
from support import SAMPLES, corpus, craft, every_capture, public, run, sample, tool, tshark_fields
from support.craft import decoded, enhanced, interface, opened, option, pcap, route, saved, section, transport

_WRITE = route() / transport("RC WRITE Only", b"12345", psn=7)
_NATIVE = route("ib") / transport("RC WRITE Only", b"12345", psn=7)
_TIME = 1_700_000_000_123_456_789


def _essence(capture):
    return [(packet.time_ns, packet.length, packet.data, packet.summary) for packet in capture]


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("nanoseconds", [False, True])
def test_pcap_in_either_byte_order_and_resolution(order, nanoseconds):
    [packet] = opened(pcap([_WRITE], order=order, nanoseconds=nanoseconds, times=[_TIME]))
    assert (packet.time_ns, packet["psn"]) == (_TIME if nanoseconds else _TIME - 789, 7)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(
    ("resolution", "offset", "ticks", "time"),
    [
        (None, 0, 1_500_000, 1_500_000_000),
        (9, 0, _TIME, _TIME),
        (3, 100, 1_250, 101_250_000_000),
        (12, 1_700_000_000, 123_456_789_999, _TIME),
        (0x80 | 10, -1, 3 * 1024 + 512, 2_500_000_000),
    ],
)
def test_pcapng_resolutions_and_offsets(order, resolution, offset, ticks, time):
    options = option(14, struct.pack(f"{order}q", offset), order)
    options += option(9, bytes([resolution]), order) if resolution else b""
    [packet] = opened(section(order) + interface(1, options, order) + enhanced(_WRITE, ticks, order=order))
    assert packet.time_ns == time


def test_pcapng_sections_interfaces_and_simple_blocks():
    frame = bytes(_WRITE)
    data = section() + interface(1, option(2, b"eth7")) + interface(247)
    data += (
        enhanced(_NATIVE, number=1)
        + craft.block(0xBAD, b"custom")
        + enhanced(frame, options=option(1, b"look"))
    )
    data += section(">") + interface(101, order=">")
    data += craft.block(3, struct.pack(">I", len(frame) - 14) + frame[14:], ">")
    packets = list(opened(data))
    assert [(each["carrier"], each["icrc.status"]) for each in packets] == [
        ("ib", "good"),
        *[("rocev2", "good")] * 2,
    ]
    assert (packets[1]["frame.interface_name"], packets[1]["frame.comment"]) == ("eth7", "look")
    assert packets[2].time_ns is None


def test_bare_erf_and_ibdumps_way_of_writing_it():
    record = ib.ERF(timestamp=int.from_bytes(struct.pack("<II", 1 << 31, 5))) / _NATIVE
    assert [(each.time_ns, each["vcrc.status"]) for each in opened(bytes(record) * 3)] == [
        (5_500_000_000, "good")
    ] * 3
    # ibdump's ERF fraction runs late, and with --erf it labels Ethernet frames InfiniBand.
    stamp = int.from_bytes(struct.pack("<II", 999_000 * 4295, 5))
    frames = [ib.ERF(timestamp=stamp, type=21) / bytes(packet) for packet in (_NATIVE, _WRITE)]
    packets = opened(pcap(frames, 197, times=[5_999_000_000] * 2))
    assert [(each.time_ns, each["carrier"]) for each in packets] == [
        (5_999_000_000, "ib"),
        (5_999_000_000, "rocev2"),
    ]


@pytest.mark.parametrize(
    ("link", "frame"),
    [
        (1, bytes(_WRITE) + b"FCS!"),
        (113, CookedLinux() / _WRITE.payload),
        (276, CookedLinuxV2() / _WRITE.payload),
        (101, _WRITE.payload),
        (228, _WRITE.payload),
        (229, (route("ipv6") / _WRITE[ib.BTH]).payload),
        (0, b"\2\0\0\0" + bytes(_WRITE.payload)),
        (108, b"\0\0\0\2" + bytes(_WRITE.payload)),
        (247, _NATIVE),
        (247, bytes(_NATIVE)[:-2]),
        (242, ib.IPoIB() / _WRITE.payload),
        (242, ib.IPoIBCapture() / ib.IPoIB() / _WRITE.payload),
    ],
    ids=lambda value: value if isinstance(value, int) else "",
)
def test_link_types(link, frame):
    [packet] = decoded([frame], link)
    assert (packet["psn"], packet["data.data"], packet["icrc.status"]) == (7, b"12345", "good")


def test_tags_and_tunnels_are_unwrapped():
    packets = [packet for packet in decoded(corpus.ethernet_extras(Random(1))) if "bth" in packet]
    assert [(each.values("ip.dst")[-1], each["icrc.status"]) for each in packets] == [
        ("192.0.2.2", "good")
    ] * 8


def test_roce_on_another_port_needs_a_rule():
    frame = _WRITE.copy()
    frame[UDP].dport = 4792
    assert "bth" not in decoded([frame])[0]
    assert decoded([frame], decode_as=["udp.port==4792,roce"])[0]["icrc.status"] == "good"


@pytest.mark.parametrize("carrier", craft.CARRIERS)
def test_a_packet_snapped_anywhere_is_decoded_that_far_and_is_not_malformed(carrier):
    packets = [corpus.with_opcode(0x0B, carrier, Random(1)), corpus.every_cm_message(carrier, Random(1))[-1]]
    names = ("psn", "reth.r_key", "imm", "cm.req.qpn", "cm.port")
    for frame in map(bytes, packets):
        data = b"".join(
            pcap([frame], craft.link_of(carrier), snap)[24 * (snap > 1) :]
            for snap in range(1, 1 + len(frame))
        )
        *cut, whole = opened(data)
        for packet in cut:
            assert packet.get("malformed") is None
            assert "bad" not in packet.summary
            assert all(packet.get(name) in (None, whole.get(name)) for name in names)
        assert all(cut[-8].get(name) == whole.get(name) for name in names)


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (route() / UDP() / b"", "too short"),
        (route() / ib.BTH(opcode="RC WRITE Only") / b"1234", "too short"),
        (route() / ib.BTH(padcnt=3, pad=b""), "pad"),
        (route("ib") / ib.GRH(paylen=99) / ib.BTH(), "length fields"),
    ],
    ids=["no BTH", "no RETH", "pad", "lengths"],
)
def test_a_broken_packet_is_called_malformed(frame, cause):
    if UDP in frame:
        frame[UDP].dport = 4791
    assert cause in decoded([frame], 247 if ib.LRH in frame else 1)[0]["malformed"]


@pytest.mark.parametrize("compress", [gzip.compress, lzma.compress, codec("zstd").compress])
def test_compression_is_told_by_content_in_files_and_pipes(tmp_path, compress):
    data = sample("rocev2").read_bytes()
    packed = compress(data[:1000]) + compress(data[1000:])  # as `cat a.gz b.gz` gives
    assert _essence(ibscope.open(saved(tmp_path, packed, "misnamed.txt"))) == _essence(opened(data))
    assert run("read", "-", stdin=packed).stdout == run("read", sample("rocev2")).stdout != ""


@pytest.mark.parametrize("name", ["out.pcap", "out.pcapng", "out.pcapng.gz", "out.pcap.zst", "out.pcap.xz"])
@pytest.mark.parametrize("source", ["rocev2", "infiniband"])
def test_what_is_written_reads_back_the_same(tmp_path, name, source):
    assert ibscope.write(tmp_path / name, ibscope.open(sample(source))) == 17
    assert _essence(ibscope.open(tmp_path / name)) == _essence(ibscope.open(sample(source)))


@pytest.mark.parametrize("name", ["out.pcap", "out.pcapng"])
def test_tshark_opens_native_infiniband_that_came_as_link_type_247(tmp_path, name):
    ibscope.write(tmp_path / name, opened(pcap([_NATIVE], 247, nanoseconds=True, times=[_TIME])))
    names = ["frame.time_epoch", "infiniband.bth.psn", "frame.len"]
    assert tshark_fields(tmp_path / name, names) == [["1700000000.123456789", "7", str(len(_NATIVE))]]


@pytest.mark.parametrize(
    ("name", "reader"), [("out.pcap", dpkt.pcap.Reader), ("out.pcapng", dpkt.pcapng.Reader)]
)
def test_dpkt_reads_what_is_written(tmp_path, name, reader):
    packet = _WRITE.copy()
    packet.time = Decimal("1700000000.25")
    ibscope.write(tmp_path / name, [packet] * 2)
    with (tmp_path / name).open("rb") as file:
        assert list(reader(file)) == [(pytest.approx(1700000000.25, abs=1e-6), bytes(packet))] * 2


def test_mixed_link_types_need_pcapng_and_leave_no_half_file(tmp_path):
    with pytest.raises(ibscope.CaptureError, match="pcapng"):
        ibscope.write(tmp_path / "out.pcap", [_WRITE, _NATIVE])
    assert list(tmp_path.iterdir()) == []
    assert ibscope.write(tmp_path / "out.pcapng", [_WRITE, _NATIVE]) == 2


@pytest.mark.parametrize("format", ["pcapng", "nsecpcap"])
@pytest.mark.parametrize("name", ["ib-erf", "rocev2-rxe-rping", "iwarp-write-crc"])
def test_editcaps_conversions_read_the_same(tmp_path, name, format):
    tool("editcap", "-F", format, public(name), tmp_path / "converted")
    assert _essence(ibscope.open(tmp_path / "converted")) == _essence(ibscope.open(public(name)))


@pytest.mark.parametrize("path", every_capture())
def test_no_healthy_capture_is_called_malformed(path):
    malformed = [packet.number for packet in ibscope.open(path).packets("malformed")]
    assert (malformed == []) != ("long-markers" in path.name)  # that one breaks RFC 5044


def test_the_samples_are_what_their_script_makes(tmp_path):
    tool(sys.executable, SAMPLES[0].with_name("make_samples.py"), tmp_path)
    assert {path.name: path.read_bytes() for path in SAMPLES} == {
        path.name: path.read_bytes() for path in tmp_path.iterdir()
    }
