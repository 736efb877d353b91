import subprocess
import sys
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scapy.layers.inet import IP
from scapy.packet import Raw
from scapy.utils import rdpcap

import ibscope
from ibscope import layers as ib
from ibscope.decode.header_fields import header_entries
from ibscope.decode.layouts import HEADERS
from ibscope.layers import table
from ibscope.wire.opcodes import OPCODES
from support import corpus, every_capture, every_public
from support.craft import CARRIERS, conversation, decoded, ether, link_of, route, transport

_seeds = st.integers(0, 2**32)


def _assert_round_trip(built):
    data = bytes(built)
    read = type(built)(data)
    for given_layer, found in zip(built.iterpayloads(), read.iterpayloads(), strict=False):
        assert type(found) is type(given_layer), built.command()
        for name, value in given_layer.fields.items():
            if name == "load":  # a MAD is filled up with zeros
                assert found.load.rstrip(b"\0") == value.rstrip(b"\0")
            else:
                assert found.getfieldval(name) == value, (name, built.command())
    assert len(read.layers()) >= len(built.layers())
    assert bytes(read) == data
    return read


def _assert_columns_equal_tree(packet, tree):
    """Every field that is one of a Scapy layer's own has that layer's value."""
    compared = 0
    for kind, header in HEADERS.items():
        layers = [layer for layer in tree.iterpayloads() if type(layer).__name__ == header["layer"]]
        for entry in header_entries(kind) if layers else ():
            if entry.attribute:
                scale = entry.field.places[0].scale
                for layer in layers:
                    value = layer.getfieldval(entry.attribute)
                    value = value if isinstance(value, str | bytes) else int(value) * scale
                    assert value in packet.values(entry.field.name), (packet, entry.field.name)
                    compared += 1
    return compared


@pytest.mark.parametrize("carrier", CARRIERS)
@settings(max_examples=3)
@given(seed=_seeds)
def test_every_opcode_and_cm_message_survives_building_and_dissecting(carrier, seed):
    random = Random(seed)
    built = [*corpus.every_opcode(carrier, random), *corpus.every_cm_message(carrier, random)]
    for original, packet in zip(built, decoded(built, link_of(carrier)), strict=True):
        read = _assert_round_trip(original)
        assert read[ib.BTH].icrc_status == packet["icrc.status"] == "good"
        assert packet.get("vcrc.status") == ("good" if ib.LRH in read else None)
        assert "malformed" not in packet
        assert _assert_columns_equal_tree(packet, read) > 20


@settings(max_examples=5)
@given(seed=_seeds)
def test_every_rdmap_message_survives_building_and_dissecting(seed):
    fpdus = corpus.every_fpdu(Random(seed))
    for fpdu, packet in zip(fpdus, decoded(conversation(fpdus))[4:], strict=True):
        read = _assert_round_trip(fpdu)
        assert read.crc_status == packet["mpa.crc.status"] == "good"
        assert _assert_columns_equal_tree(packet, read) > 8


@pytest.mark.parametrize("path", every_capture())
def test_columns_equal_the_scapy_tree_and_scapy_rebuilds_the_same_bytes(path):
    compared = 0
    # That sample breaks RFC 5044 from frame 37, and Scapy, which sees one frame at a time, cannot tell.
    for packet in list(ibscope.open(path))[: 36 if "long-markers" in path.name else 120]:
        tree = packet.scapy()
        assert bytes(tree) == packet.data
        compared += _assert_columns_equal_tree(packet, tree)
    assert compared


@pytest.mark.parametrize("path", every_public("ib-", "ipoib", "rocev1", "rocev2-rxe-rping"))
def test_rdpcap_works_once_the_layers_are_imported(path):
    packets = rdpcap(str(path))
    wanted = ib.IPoIB if path.name.startswith("ipoib") else ib.BTH
    assert sum(wanted in packet for packet in packets) == len(
        list(ibscope.open(path).packets("bth or ipoib"))
    )


def test_editing_a_dissected_packet_keeps_a_good_icrc_good_and_a_bad_one_bad():
    for icrc, status in ((None, "good"), (7, "bad")):
        packet = type(ether())(bytes(route() / ib.BTH(icrc=icrc) / b"data"))
        packet[ib.BTH].psn = 99
        [read] = decoded([packet])
        assert (read["psn"], read["icrc.status"]) == (99, status)


@pytest.mark.parametrize(
    ("stack", "opcode"),
    [
        (Raw(b"x"), "RC SEND Only"),
        (ib.RETH() / b"x", "RC WRITE Only"),
        (ib.RETH(dmalen=9), "RC READ Request"),
        (ib.AETH(), "RC Acknowledge"),
        (ib.AETH() / b"x", "RC READ Response Only"),
        (ib.DETH() / ib.ImmDt() / b"x", "UD SEND Only with Immediate"),
        (ib.FETH() / ib.RETH(), "RC FLUSH"),
        (ib.CNP(), "RoCE CNP"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_opcode_follows_from_the_headers(stack, opcode):
    [packet] = decoded([route() / ib.BTH() / stack])
    assert OPCODES[packet["opcode"]].name == opcode


def test_lengths_pad_and_checksums_can_be_overridden():
    packet = ib.LRH(pktlen=99, vcrc=0xBEEF) / ib.BTH(padcnt=3, pad=b"!", icrc=0x01020304) / b"abcd"
    data = bytes(packet)
    assert (data[4:6], data[9] >> 4 & 3, data[20:]) == (b"\0c", 3, b"abcd!\x01\x02\x03\x04\xbe\xef")


def test_an_unknown_opcode_shows_its_bth_and_bytes():
    built = route() / ib.BTH(opcode=0xC7, psn=5) / b"vendor's"
    [packet] = decoded([built])
    assert (packet["psn"], packet["data.data"], packet["icrc.status"]) == (5, b"vendor's", "good")
    assert "Unknown opcode 0xc7" in packet.summary
    assert packet.scapy()[ib.BTH].payload == Raw(b"vendor's")


def test_reject_reasons_and_terminate_codes_are_in_words():
    [reject] = decoded([route() / ib.BTH() / ib.DETH() / ib.MAD() / ib.ConnectReject(reason=8)])
    terminate = ib.FPDU() / ib.DDPUntagged() / ib.Terminate(layer=1, type=2, code=2)
    assert "service id" in reject.summary.lower()
    assert "no buffer" in decoded(conversation([terminate]))[-1].summary.lower()


def test_ipoib_in_connected_mode_is_decoded_from_its_first_packet():
    datagram = bytes(ib.IPoIB() / IP(src="10.0.0.1", dst="10.0.0.2") / bytes(3000))
    [first] = decoded([route("ib") / transport("RC SEND First", datagram[:2048])], 247)
    assert (first["ip.dst"], first.get("malformed"), first.get("frame.cut")) == ("10.0.0.2", None, None)


def test_application_data_that_opens_with_an_ethertype_is_not_ipoib():
    [packet] = decoded([route() / transport("RC SEND Only", b"\x08\x00\x00\x00\x45\x00\x01\x00" + bytes(40))])
    assert "ipoib" not in packet
    assert ib.IPoIB not in packet.scapy()


@pytest.mark.parametrize(
    "order", [("scapy.contrib.roce", "ibscope.layers"), ("ibscope.layers", "scapy.contrib.roce")]
)
def test_scapys_own_roce_layer_agrees_and_does_not_get_in_the_way(order):
    program = f"""
import {order[0]}, {order[1]}
from scapy.all import Ether, IP, UDP
below = Ether(dst="02:00:00:00:00:02", src="02:00:00:00:00:01")
below /= IP(src="192.0.2.1") / UDP(sport=49152, chksum=0)
theirs = bytes(below / scapy.contrib.roce.BTH(opcode=4, dqpn=17, psn=5) / b"data")
assert theirs == bytes(below / ibscope.layers.BTH(destqp=17, psn=5) / b"data")
assert Ether(theirs)[ibscope.layers.BTH].icrc_status == "good"
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_no_two_layers_share_a_name():
    layers = {
        each.layer for each in table.DECLARATIONS if each.layer and issubclass(each.layer, table.Header)
    }
    assert len({each.__name__ for each in layers}) == len(layers)


def test_the_field_table_is_fresh():
    stored = {path: path.read_text() for path in table.FOLDER.glob("*.json")}
    assert stored == table.render(), "run: python -m ibscope.layers.table"
