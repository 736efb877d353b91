"""Omni-Path, against tshark for 9B and against the Linux driver's own functions for 16B."""

import pytest
from scapy.layers.inet import IP, UDP

import ibscope
from ibscope.capture import constants as record
from ibscope.capture.writer import open_writer
from ibscope.layers import AETH, DETH, RETH, AtomicAckETH, AtomicETH, ImmDt, IPoIB
from ibscope.layers.omnipath import Opa9B, Opa9BBTH, Opa16B, Opa16BBTH, OpaCapture, OpaGRH, OpaMAD, OpaTidRdma
from support import differential, made, run, tshark_fields
from support.generating import codes, scenario, written
from support.piloting import browsing, synchronous

# Printed once by a program built from Linux 6.1's hfi1_make_16b_hdr, hfi1_make_ruc_bth, hfi1_16B_set_qpn and
# hfi1_get_16b_padding. The test below has the arguments that they were given.
SEND_16B = "efcd5b0045235141095a1280000000000450801280123456fabcdef0686900000000000000000000"
ACK_16B = "45235180efcd3b5009a512800000000011308012800000777abcdef01f0000010000000000000000"
MAD_16B = "010070000200f0400810ff7f000000000000000100000042" + "80818001" + "00" * 13 + "15" + "00" * 14
SENT_AS_BYPASS, RECEIVED_AS_BYPASS = (
    "0100000000000000" + "0000001000000000",
    "0101000000000000" + "0040000000000000",
)
NAMES = ["opa.snc.", "opa.9b.", "opa.bth.", "opa.length", "opa.mad."]
PLAYS = ["opa-9b", "opa-16b"]


def opened(tmp_path, packets):
    for index, packet in enumerate(packets):
        packet.time = index / 100_000
    ibscope.write(tmp_path / "opa.pcapng", packets)
    return ibscope.open(tmp_path / "opa.pcapng")


def request(opcode, psn, **fields):
    return Opa9B(slid=1, dlid=2) / Opa9BBTH(**{"opcode": opcode, "destqp": 0x12, "psn": psn} | fields)


def answer(psn, syndrome=0x1F, opcode=17):
    return Opa9B(slid=2, dlid=1) / Opa9BBTH(opcode=opcode, destqp=0x11, psn=psn) / AETH(syndrome=syndrome)


@pytest.mark.parametrize("name", ["omni-path", "omni-path-loss"])
def test_tshark_reads_the_same(name):
    equal, differences = differential.compare(made(name), prefixes=NAMES)
    assert not [each for each in differences if "cm" not in each.packet]  # it shows those as InfiniBand
    assert {"opa.bth.psn", "opa.length", "opa.9b.slid", "opa.snc.rhf.rcvtype", "opa.snc.pbc.pbcvl"} <= equal
    names = ["reth.dmalen", "reth.va", "aeth.syndrome", "aeth.msn"]
    rows = tshark_fields(made(name), ["_ws.malformed", *(f"opa.{each}" for each in names)])
    for packet, (malformed, *cells) in zip(ibscope.open(made(name)), rows, strict=True):
        assert not malformed
        if "atomiceth" not in packet:
            assert [int(cell, 0) if cell else None for cell in cells] == [packet.get(each) for each in names]


def test_tshark_reads_bare_9b_and_tid_rdma_the_same(tmp_path):
    routed = Opa9B(sc=9, sl=5) / OpaGRH() / Opa9BBTH(opcode=4, psn=0x7FFFFFFF, fecn=1) / bytes(8191)
    capture = opened(
        tmp_path, [routed, request(0xE2, 7, destqp=0x800005) / OpaTidRdma(verbs_qp=0x12) / bytes(64)]
    )
    assert not differential.compare(tmp_path / "opa.pcapng", prefixes=NAMES)[1]
    assert tshark_fields(tmp_path / "opa.pcapng", ["opa.tidrdma.verbsqp"])[1] == ["0x00000012"]
    first, second = capture
    assert (first["psn"], first["payload.len"], first["icrc.status"]) == (0x7FFFFFFF, 8191, "unchecked")
    assert second["summary.info"] == "TID RDMA WRITE Data QP=0x800005 PSN=7 VerbsQP=0x000012 Len=64"


def test_16b_as_the_driver_lays_it_out(tmp_path):
    with open_writer(tmp_path / "16b.pcap") as writer:
        for frame in (SENT_AS_BYPASS + SEND_16B, RECEIVED_AS_BYPASS + ACK_16B, SENT_AS_BYPASS + MAD_16B):
            writer.add(bytes.fromhex(frame), record.LINK_OPA_CAPTURE, 0)
    capture = ibscope.open(tmp_path / "16b.pcap")
    send, ack, mad = capture
    names = ["opa.16b.slid", "opa.16b.dlid", "opa.16b.sc", "pkey", "bth.fecn", "bth.becn", "qp", "psn"]
    assert [send[each] for each in names] == [0xABCDEF, 0x512345, 21, 0x8012, 0, 0, 0x123456, 0x7ABCDEF0]
    assert [ack[each] for each in names] == [0x512345, 0xABCDEF, 3, 0x8012, 1, 1, 0x77, 0x7ABCDEF0]
    assert (send["data.data"], send["bth.migreq"], send["summary.source"]) == (b"hi", True, "LID 11259375")
    assert (mad["opa.16b.dlid"], mad["opa.16b.management.srcqp"], mad["opa.mad.attributeid"]) == (
        0x100002,
        0x42,
        0x15,
    )
    assert "mad" not in mad
    [flow] = capture.flows()
    assert (flow.carrier, str(flow.a), str(flow.b)) == (
        "opa",
        "LID 11259375 QP 0x000077",
        "LID 5317445 QP 0x123456",
    )
    assert (codes(capture), capture.diagnose().rdma_packets) == ({"congestion"}, 3)
    assert [bytes(each.scapy()) for each in capture] == [each.data for each in capture]
    built = Opa16B.between(0xABCDEF, 0x512345, p_key=0x8012) / Opa16BBTH(opcode=4) / b"hi"
    assert (len(built), bytes(built)[:4]) == (40, bytes.fromhex(SEND_16B)[:4])


@pytest.mark.parametrize("protocol", PLAYS)
@pytest.mark.parametrize(
    "fault",
    [
        {"kind": "drop", "packet": 6},
        {"kind": "drop", "packet": 16},
        {"kind": "dead-peer", "packet": 9},
        {"kind": "reorder", "packet": 6},
        {"kind": "wrong-pkey", "packet": 6},
        {"kind": "ce", "every": 2},
    ],
    ids=lambda fault: "-".join(map(str, fault.values())),
)
def test_faults_are_diagnosed_as_on_infiniband(tmp_path, protocol, fault):
    def found(**flow):
        capture = written(tmp_path, scenario(fault, size=4096, count=4, psn=(1 << 24) - 3, **flow))
        return [(each.code, each.count, len(each.frames)) for each in capture.diagnose().findings]

    assert found(protocol=protocol) == found(carrier="ib") != []


@pytest.mark.parametrize("first", [(1 << 24) - 2, 0x55FFFFFE, (1 << 31) - 2])
def test_a_finding_gives_all_31_bits_of_a_psn(tmp_path, first):
    psns = [first + each & 0x7FFFFFFF for each in range(5)]
    sends = [request(4, psn) / b"data" for psn in psns]
    story = [
        *sends[:3],
        sends[4],
        answer(psns[3], 0x60),
        *(each.copy() for each in sends[3:]),
        answer(psns[4]),
    ]
    [finding] = opened(tmp_path, story).diagnose().findings
    assert finding.code == "packet-loss"
    assert f"first PSN {psns[3]}." in finding.summary


@pytest.mark.parametrize(("syndrome", "code"), [(0x62, "nak-remote-access"), (0x2C, "rnr-stall")])
def test_naks_are_findings(tmp_path, syndrome, code):
    psn = 0x12345678
    story = [request(0x0B, psn) / RETH() / ImmDt() / b"data", answer(psn, syndrome)]
    [finding] = opened(tmp_path, story).diagnose().findings
    assert (finding.code, f"PSN {psn}" in finding.summary) == (code, True)


@pytest.mark.parametrize(("mtu", "expected"), [(8192, set()), (12288, {"protocol-violation"})])
def test_the_mtu_may_be_8192(tmp_path, mtu, expected):
    story = [request(0, 1) / bytes(mtu), request(2, 2) / bytes(5000), answer(2)]
    assert codes(opened(tmp_path, story)) == expected


@pytest.mark.parametrize(("address", "expected"), [(2**64 - 1, set()), (2**64 - 2, {"protocol-violation"})])
def test_feature_negotiation_is_no_misaligned_atomic(tmp_path, address, expected):
    story = [request(0x13, 1) / AtomicETH(va=address), answer(1, opcode=0x12) / AtomicAckETH()]
    assert codes(opened(tmp_path, story)) == expected


@pytest.mark.parametrize(("verbs_qp", "expected"), [(0x12, set()), (0x99, {"capture-drop"})])
def test_tid_rdma_takes_psns_from_its_own_connection_only(tmp_path, verbs_qp, expected):
    story = [request(4, 1) / b"data", answer(1)]
    story += [request(0xE0, 2, destqp=0x800005) / OpaTidRdma(verbs_qp=verbs_qp)]
    story += [
        request(0xE2, 9000 + each, destqp=0x800005) / OpaTidRdma(verbs_qp=verbs_qp) for each in range(70)
    ]
    story += [request(4, 40) / b"data", answer(40)]
    assert codes(opened(tmp_path, story)) == expected


def test_psm_is_named_counted_and_not_judged(tmp_path):
    # 0xCA with these bytes would be an MRC WRITE on RoCE.
    story = [request(0xCA, psn, destqp=0x800003) / bytes(20) for psn in (5, 5, 9, 2, 70000)]
    capture = opened(tmp_path, story)
    assert next(iter(capture))["summary.info"].startswith("PSM 0xca")
    assert [(flow.transport, flow.packets) for flow in capture.flows()] == [("psm", 5)]
    assert (codes(capture), list(capture.packets("mrc"))) == (set(), [])


def test_its_own_mads_are_not_read_as_infinibands_and_ipoib_is_read(tmp_path):
    mad = request(0x64, 1, destqp=0) / DETH(srcqp=0) / OpaMAD(attributeid=0x15) / bytes(8)
    ip = request(0x64, 1) / DETH() / IPoIB() / IP(src="192.0.2.1", dst="192.0.2.2") / UDP(sport=9, dport=9)
    capture = opened(tmp_path, [OpaCapture() / mad, OpaCapture(direction=1) / ip])
    equal, differences = differential.compare(tmp_path / "opa.pcapng", prefixes=["opa.mad."])
    assert ("opa.mad.attributeid" in equal, differences) == (True, [])
    first, second = capture
    assert ("opa.mad" in first, "upper" in first, second["ip.dst"]) == (True, False, "192.0.2.2")
    assert ({flow.a.address for flow in capture.flows()}, codes(capture)) == ({"1"}, set())


@pytest.mark.parametrize("name", ["omni-path", "omni-path-16b"])
def test_every_snapshot_length_is_no_fault(tmp_path, name):
    frames = [each.data for each in ibscope.open(made(name))]
    with open_writer(tmp_path / "cut.pcap") as writer:
        for size in range(80):
            for frame in frames[2:10]:
                writer.add(frame[:size], record.LINK_OPA_CAPTURE, 0, len(frame))
    capture = ibscope.open(tmp_path / "cut.pcap")
    assert not list(capture.packets("malformed"))
    assert run("read", "-V", tmp_path / "cut.pcap").returncode == 0


def test_cm_pairs_queue_pairs_with_long_lids(tmp_path):
    with open_writer(tmp_path / "long.pcap") as writer:
        for packet in ibscope.open(made("omni-path-16b")):
            frame = bytearray(packet.data)
            frame[25] = 0x21 if frame[1] else 0x12  # the LIDs' top bits
            writer.add(bytes(frame), record.LINK_OPA_CAPTURE, 0)
    flow = ibscope.open(tmp_path / "long.pcap").flows()[1]
    assert (flow.paired_by, int(flow.a.address), int(flow.b.address)) == ("cm", 0x200001, 0x100002)


@pytest.mark.usefixtures("home")
@pytest.mark.parametrize(
    ("name", "row"), [("omni-path-loss", "WRITE 2,048 16777218"), ("mrc", "WRITE 2,000 2285421")]
)
@synchronous
async def test_the_terminal_ui_lists_the_messages_of_other_fabrics(name, row):
    async with browsing(made(name), (150, 30)) as terminal:
        await terminal.press("L")
        await terminal.shows(row)


def test_it_is_copied_unchanged_and_never_edited(tmp_path):
    source = made("omni-path-16b")
    assert run("read", source, "-w", tmp_path / "copy.pcap").returncode == 0
    assert (tmp_path / "copy.pcap").read_bytes() == source.read_bytes()
    for options in (["--anonymize", "--to", "ib"], ["--to", "rocev2"]):
        refused = run("rewrite", source, "-w", tmp_path / "out.pcap", *options)
        assert (refused.returncode, "Omni-Path" in refused.stderr) == (2, True)
        assert not (tmp_path / "out.pcap").exists()
