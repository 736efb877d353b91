"""Ultra Ethernet, on XDP2's crafted captures and on packets from our layers."""

import json

import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Ether

import ibscope
from ibscope.analysis.passes import Passes
from ibscope.layers import uet
from ibscope.wire.uet import crc
from support import PUBLIC, ROOT, run
from support.craft import ether, pcap, saved
from support.piloting import browsing, synchronous
from support.rewriting import rewritten, story, values


def _crafted(name):
    path = PUBLIC.parents[1] / f"cases/field/uet-xdp2-crafted-{name}.pcap"
    if not path.exists():
        pytest.skip("XDP2's captures are absent")
    return list(ibscope.open(path))


def _sent(packet, ip=None):
    return uet.with_crc(ether() / (ip or IP(src="192.0.2.1", dst="192.0.2.2")) / UDP() / packet)


def test_the_pds_formats_of_another_implementation():
    packets = _crafted("pds")
    assert [each["uet.pds.type"] for each in packets] == [
        2,
        2,
        13,
        13,
        3,
        3,
        14,
        14,
        7,
        8,
        8,
        9,
        10,
        12,
        11,
        11,
        6,
        4,
        5,
    ]
    assert {each["uet.pds.psn"] for each in packets[:8]} == {0x98765432}
    assert [each.get("uet.pds.dpdcid") for each in packets[:2]] == [0x9ABC, None]
    assert packets[1]["uet.pds.psn_offset"] == 0x876
    assert packets[9]["uet.pds.ack.sack_bitmap"] == 0x123456789ABCDEF0
    assert (packets[12]["uet.pds.nack.code"], packets[12]["uet.pds.nack.psn"]) == (0x16, 0x99887766)
    # The last field of the SES header is right only if every header before it has the right size.
    assert {packets[at]["uet.ses.std.request_length"] for at in (*range(8), 16, 17)} == {0x99887766}
    assert {packets[at]["uet.ses.rsp.mod_length"] for at in (8, 9, 10, 12, 18)} == {0x09ABCDEF}


def test_the_ses_formats_of_another_implementation():
    packets = _crafted("ses")
    assert [each["uet.ses.job_id"] for each in packets[:14]] == [0xABCDEF] * 12 + [0x654321] * 2
    assert (packets[1]["uet.ses.std.payload_length"], packets[1]["uet.ses.std.message_offset"]) == (
        0x345,
        0x77665544,
    )
    operations = [each.get("uet.ses.atomic_op_ext_hdr.atomic_opcode") for each in packets[3:12]]
    assert operations == [None, 10, 17, None, 10, 17, None, 8, 17]
    assert packets[13]["uet.ses.rsp.message_offset"] == 0x09ABCDEF
    assert (
        packets[0].summary
        == "RUD_REQ PDC=13398 PSN=2557891634 [retransmitted] READ Job=11259375 Length=2575857510"
    )


def test_scapy_dissects_and_rebuilds_them():
    for packet in [*_crafted("pds"), *_crafted("ses")]:
        dissected = Ether(packet.data)
        assert dissected.haslayer(uet.SESRequest) == (packet.get("uet.ses.std.request_length") is not None)
        assert dissected.haslayer(uet.SESAtomic) == (
            packet.get("uet.ses.atomic_op_ext_hdr.sem_ctl") is not None
        )
        dissected.clear_cache()
        assert bytes(dissected) == packet.data


def test_the_crc_has_the_byte_order_of_the_reference_providers_check_value():
    assert crc(b"123456789").hex() == "e3069283"


@pytest.mark.parametrize("ip", [None, IPv6(src="2001:db8::1", dst="2001:db8::2")])
def test_crcs_and_packets_cut_anywhere(tmp_path, ip):
    whole = bytes(_sent(uet.PDSRequest(psn=7) / uet.SESRequest(opcode="ATOMIC") / uet.SESAtomic(), ip))
    frames = [whole, whole[:-5] + b"\1" + whole[-4:], *(whole[:-cut] for cut in range(1, 63))]
    packets = list(ibscope.open(saved(tmp_path, pcap(frames))))
    assert [each["uet.crc.status"] for each in packets] == ["good", "bad", *["unchecked"] * 62]
    assert not any(each.get("uet.trimmed") for each in packets)
    assert all(each.summary for each in packets)


def _request(pdc=3, psn=7, **flags):
    return _sent(uet.PDSRequest(psn=psn, spdcid=pdc, **flags) / uet.SESRequest() / bytes(500))


def _answer(header):
    return _sent(header, IP(src="192.0.2.2", dst="192.0.2.1"))


def _recovery():
    """A PDC's first WRITE is trimmed, refused, sent again and acknowledged."""
    trimmed = bytearray(bytes(_request(syn=1))[:98])
    trimmed[16:18] = (98 - 14).to_bytes(2)
    nack, ack = uet.PDSNack(spdcid=4, dpdcid=3, nack_psn=7), uet.PDSAck(spdcid=4, dpdcid=3, retx=1)
    return [bytes(trimmed), _answer(nack), _request(dpdcid=4, retx=1), _answer(ack)]


def test_the_report_counts_a_trimmed_packet_its_nack_and_its_retransmission(tmp_path):
    path = saved(tmp_path, pcap(_recovery()))
    [report] = ibscope.open(path).diagnose().reports
    names = "pdc", "packets", "trimmed", "retransmissions", "nacks", "acks", "crc_mismatches"
    assert [[flow[name] for name in names] for flow in report.data["flows"]] == [
        [3, 2, 1, 1, 0, 0, 0],
        [4, 2, 0, 0, 1, 1, 0],
    ]
    assert report.data["nack_codes"] == {"TRIMMED": 1}
    assert "TRIMMED" in run("report", path, "-t", "uet").stdout


def test_a_flow_has_both_directions_and_counts_a_message_once(tmp_path):
    path = saved(tmp_path, pcap(_recovery()))
    [flow] = json.loads(run("flows", path, "--json").stdout)["flows"]
    assert (flow["carrier"], flow["transport"], flow["a"]["pdc"], flow["b"]["pdc"]) == ("uet", "rud", 3, 4)
    assert [flow[name] for name in ("packets", "naks", "repeats", "trimmed")] == [4, 1, 1, 1]
    assert (flow["payload_bytes"], flow["messages"]["write"]) == (500, 1)
    [answers] = json.loads(run("flows", path, "--json", "-Y", "ip.src == 192.0.2.2").stdout)["flows"]
    assert (answers["packets"], answers["naks"], answers["trimmed"]) == (2, 1, 0)
    [note] = ibscope.open(path).diagnose().findings
    assert (note.code, note.flow, note.frames) == ("uet-recovery", 1, (1, 2, 3))
    assert note.details == {"nacks": 1, "retransmissions": 1, "trimmed": 1}


@pytest.mark.parametrize("chunk_bytes", [4096, 1 << 20])
def test_an_id_that_is_used_again_begins_another_flow(tmp_path, chunk_bytes):
    frames = []
    for psn, peer in ((7, 4), (900, 5)):
        frames += [_request(psn=psn + offset, syn=1, dpdcid=offset) for offset in range(5)]
        frames += [_answer(uet.PDSAck(spdcid=peer, dpdcid=3)), _request(psn=psn + 5, dpdcid=peer)]
    frames += [_request(pdc=9, syn=1), _sent(uet.PDSRudi()), _answer(uet.PDSRudi(type="RUDI_RESP"))]
    flows = Passes(saved(tmp_path, pcap(frames)), chunk_bytes=chunk_bytes).flows()
    assert [(each.transport, each.a.pdc, each.b.pdc, each.packets) for each in flows] == [
        ("rud", 3, 4, 7),
        ("rud", 3, 5, 7),
        ("rud", 9, None, 1),
        ("rudi", None, None, 2),
    ]


def test_a_little_of_it_among_healthy_roce_is_a_flow_and_is_not_called_healthy(tmp_path):
    roce = [each.data for each in ibscope.open(ROOT / "pcaps/write.pcap")]
    assert ibscope.open(saved(tmp_path, pcap(roce), "roce.pcap")).diagnose().verdict == "healthy"
    path = saved(tmp_path, pcap([_request(dpdcid=4), *roce]))
    diagnosis = ibscope.open(path).diagnose()
    assert (diagnosis.verdict, diagnosis.rdma_packets) == ("inconclusive", len(roce) + 1)
    assert "Ultra Ethernet" in diagnosis.headline
    assert [each.carrier for each in ibscope.open(path).flows()][:2] == ["uet", "rocev2"]
    assert run("read", path, "-Y", "flow == 1", "-e", "frame.number").stdout == "1\n"


@pytest.mark.usefixtures("home")
@synchronous
async def test_the_ui_lists_the_flow_and_draws_its_ladder(tmp_path):
    async with browsing(saved(tmp_path, pcap(_recovery())), (160, 40)) as terminal:
        await terminal.press("3")
        await terminal.shows("Repeats NAKs Trimmed")
        await terminal.shows("1 1 1 uet-recovery")
        await terminal.press("enter")
        await terminal.shows("Flow 1 · 4 packets")
        arrows = [line for line in terminal.text("#ladder").splitlines() if "PDC=" in line]
        assert ["│<" in line for line in arrows] == [False, True, False, True]


@pytest.mark.parametrize("options", ["--anonymize", "--map-ip 192.0.2.0/24=10.0.0.0/24"])
def test_rewriting_keeps_the_flow_and_the_crcs_and_anonymizing_hides_the_rest(tmp_path, options):
    secrets = {"job_id": 0xA1B2C3, "buffer_offset": 0x7F1122334455, "mem_key_match_bits": 0xD4E5F60718}
    request = uet.PDSRequest(psn=7, spdcid=3, dpdcid=4) / uet.SESRequest(**secrets) / b"private words"
    whole = bytes(_sent(request))
    path = saved(tmp_path, pcap([whole, whole[:-1] + b"?"]))
    out = rewritten(path, tmp_path, options)
    names = "uet.crc.status", "uet.pds.psn", "uet.pds.spdcid", "uet.pds.dpdcid"
    assert values(out, *names) == [["good", 7, 3, 4], ["bad", 7, 3, 4]]
    assert story(out) == story(path)
    private = [b"private words", *(each.to_bytes(8).lstrip(b"\0") for each in secrets.values())]
    assert [each in out.read_bytes() for each in private] == [options != "--anonymize"] * 4
