"""Captures of ConnectX adapters, an FPGA and Soft-RoCE that other people published."""

import pytest

import ibscope
from ibscope import layers as ib
from support import PUBLIC
from support.craft import opened, pcap, route
from support.differential import compare, unexcused
from support.tshark_faults import FAULTS

_FOLDER = PUBLIC.parents[1] / "cases/field"
_CAPTURES = sorted(path for path in _FOLDER.glob("*.pcap*") if not path.name.startswith("uet"))
_needs_captures = pytest.mark.skipif(not _CAPTURES, reason="the hardware captures are absent")


@_needs_captures
@pytest.mark.parametrize("path", _CAPTURES, ids=lambda path: path.name)
def test_every_field_that_tshark_shares_is_equal(path):
    equal, differences = compare(path)
    assert [(each.packet.number, *each[:3]) for each in unexcused(differences, FAULTS)] == []
    assert "infiniband.bth.psn" in equal


@_needs_captures
def test_every_checksum_of_a_real_ibdump_file_verifies():
    packets = ibscope.open(_FOLDER / "ib-erf-connectx-ibdump-rping.pcap")
    assert [(each["icrc.status"], each["vcrc.status"]) for each in packets] == [("good", "good")] * 127


@_needs_captures
def test_real_dc_is_decoded_and_counted_but_not_judged():
    path = _FOLDER / "rocev2-connectx-mirror-dc-write-small.pcap"
    _, differences = compare(path)
    assert not [each for each in differences if each.name.startswith("infiniband.reth")]
    flows = [
        (each.transport, each.a.qp, each.b.qp, each.messages.write, each.payload_bytes)
        for each in ibscope.open(path).flows()
    ]
    assert flows == [("dc", 0x9036, 0x807FFF, 12, 96), ("dc", 0x807FF4, 0x9035, 0, 0)]


def test_dc_initiators_are_told_apart_and_their_naks_counted():
    def packet(hosts, opcode, source, target):
        return route("ipv4", *hosts) / ib.BTH(opcode=opcode, destqp=target, psn=7) / ib.DCETH(srcqp=source)

    write = ib.RETH(va=0x1000, r_key=5, dmalen=8) / bytes(8)
    frames = [
        bytes(packet((1, 2), 0x4A, 0x21, 0x30) / write),
        bytes(packet((1, 2), 0x4A, 0x22, 0x30) / write),
        bytes(packet((2, 1), 0x51, 0x30, 0x22) / ib.AETH(syndrome=0x2E)),
    ]
    data = pcap(frames)
    flows = [(each.transport, each.a.qp, each.payload_bytes, each.naks) for each in opened(data).flows()]
    assert flows == [("dc", 0x21, 8, 0), ("dc", 0x22, 8, 1)]
    assert [each.get("reth.va") for each in opened(data)] == [0x1000, 0x1000, None]
    assert type(route("ipv4"))(frames[0])[ib.RETH].r_key == 5
