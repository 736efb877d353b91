import zlib
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import IPv6

import ibscope
from ibscope import layers as ib
from ibscope.capture import constants as record
from ibscope.capture.reader import Reader
from ibscope.wire.checksums import vcrc
from support import every_public, public
from support.craft import CARRIERS, conversation, decoded, link_of, route, transport

_ACK = "1100ffff0000001100000005 1f000001"
_STATUSES = ("icrc.status", "vcrc.status", "mpa.crc.status")


def _ack():
    return ib.BTH(destqp=0x11, psn=5) / ib.AETH(msn=1)


def test_a_captured_infiniband_packet_is_rebuilt_with_its_own_checksums():
    built = ib.LRH(dlid=4, slid=1) / ib.BTH(migreq=1, destqp=0x870408, psn=0xD40A55) / ib.AETH(msn=1)
    assert bytes(built) == bytes.fromhex("0002000400070001 1140ffff0087040800d40a55 1f000001 a8035550 3081")


@pytest.mark.parametrize(
    ("below", "icrc"),
    [
        (IP(src="192.0.2.1", dst="192.0.2.2", flags="DF") / UDP(), "8e2b8626"),
        (IPv6(src="2001:db8::1", dst="2001:db8::2") / UDP(), "d32f3885"),
        (ib.GRH(sgid="2001:db8::1", dgid="2001:db8::2"), "b48e5849"),
    ],
    ids=["ipv4", "ipv6", "rocev1"],
)
def test_icrc_vectors(below, icrc):
    assert bytes(below / _ack()).endswith(bytes.fromhex(_ACK + icrc))


@pytest.mark.parametrize(("offset", "msn", "crc"), [(0, 1, "52239983"), (492, 2, "84925898")])
def test_mpa_crc_vectors_with_markers(offset, msn, crc):
    built = bytes(ib.FPDU(stream_offset=offset) / ib.DDPUntagged(msn=msn) / bytes(24))
    assert built[-4:].hex() == crc
    assert ib.FPDU.from_stream(built, offset).crc_status == "good"


@given(st.binary(max_size=70))
def test_vcrc_equals_the_bitwise_definition(data):
    crc = 0xFFFF
    for bit in (byte >> shift & 1 for byte in data for shift in range(8)):
        crc = crc >> 1 ^ (0xD008 if crc & 1 ^ bit else 0)
    assert vcrc(data, 0, len(data)) == crc ^ 0xFFFF
    assert vcrc(b"123456789", 0, 9) == 0x0A3D


@pytest.mark.parametrize("path", every_public("ib-", "roce", "iwarp"))
def test_every_checksum_of_real_traffic_verifies(path):
    checked = 0
    for packet in ibscope.open(path):
        if "long-markers" in path.name and packet.number >= 37:  # its markers break RFC 5044 from there
            break
        statuses = [status for name in _STATUSES for status in packet.values(name)]
        assert "bad" not in statuses, packet
        if "bth" in packet and "frame.cut" not in packet:
            assert statuses == ["good"] * (1 + ("lrh" in packet)), packet
        checked += statuses.count("good")
    has_crcs = any(word in path.name for word in ("ib-", "roce", "send-crc", "write-crc"))
    assert checked or not has_crcs


@pytest.mark.parametrize(
    ("name", "number", "fields"),
    [
        ("ib-erf", 10, ("icrc.status", "vcrc.status")),
        ("rocev1-mellanox", 1, ("icrc.status",)),
        ("rocev2-connectx4lx", 1, ("icrc.status",)),
        ("rocev2-rxe-rping", 4, ("icrc.status",)),
    ],
)
def test_any_flipped_bit_after_the_bth_fails(name, number, fields):
    with Reader(public(name)) as reader:
        records = next(iter(reader))
    frame, link = records.packet(number - 1), records.table[number - 1, record.LINK]
    [packet] = decoded([frame], link)
    end = frame.rindex(packet["icrc"].to_bytes(4)) + 4
    frames = [
        (int.from_bytes(frame) ^ 1 << 8 * (len(frame) - at - 1) + bit).to_bytes(len(frame))
        for at in range(end - 8, end)
        for bit in range(8)
    ]
    assert {each[field] for each in decoded(frames, link) for field in fields} == {"bad"}


@pytest.mark.parametrize("name", ["iwarp-write-crc", "iwarp-send-crc-markers"])
def test_a_flipped_bit_fails_the_mpa_crc(name):
    packets = list(ibscope.open(public(name)))
    frames = [bytearray(packet.data) for packet in packets]
    victim = next(packet for packet in packets if "ddp" in packet)
    frames[victim.number - 1][-6] ^= 0x10
    bad = [each.number for each in decoded(frames) if "bad" in each.values("mpa.crc.status")]
    assert bad == [victim.number]


@pytest.mark.parametrize("carrier", CARRIERS)
def test_only_the_fields_that_a_switch_may_change_are_outside_the_icrc(carrier):
    variant = {
        "ttl",
        "tos",
        "tc",
        "fl",
        "hlim",
        "tclass",
        "flowlabel",
        "hoplmt",
        "vl",
        "fecn",
        "becn",
        "chksum",
    }
    variant |= {"sl", "dlid", "slid"} if carrier == "ib-global" else set()
    invariant = {"id", "sport", "sl", "dlid", "slid", "ackreq", "se", "psn", "msn"} - variant
    original = route(carrier) / _ack()
    icrc = type(original)(bytes(original))[ib.BTH].icrc
    for depth, layer in enumerate(original.iterpayloads()):
        for name in (variant | invariant) & set(layer.fieldtype):
            changed = original.copy()
            changed[depth].setfieldval(name, (layer.getfieldval(name) or 0) ^ 1)
            changed[ib.BTH].icrc = int(icrc)
            [packet] = decoded([changed], link_of(carrier))
            assert packet["icrc.status"] == ("good" if name in variant else "bad"), name


def test_the_icrc_is_plain_crc32_of_the_masked_packet():
    frame = bytes(route() / transport("RC SEND Only", Random(1).randbytes(4001)))
    masked = bytearray(frame[14:-4])
    for at in (1, 8, 10, 11, 26, 27, 32):
        masked[at] = 0xFF
    assert frame[-4:] == zlib.crc32(b"\xff" * 8 + masked).to_bytes(4, "little")


def test_a_crc_field_is_unchecked_when_neither_side_asks_for_crcs():
    off = ib.MPARequest(use_crc=0), ib.MPAReply(use_crc=0)
    fpdu = ib.FPDU(crc=0) / ib.DDPUntagged() / b"data"
    assert decoded(conversation([fpdu], *off))[-1]["mpa.crc.status"] == "unchecked"
    assert decoded(conversation([fpdu], off[0]))[-1]["mpa.crc.status"] == "bad"
