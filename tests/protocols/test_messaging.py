"""SDP, RDS, SMC-R, UCX, uDAPL and DAFS."""

import struct

import pytest

import ibscope
from support import ROOT, made
from support.conversations import opened, protocols, request, send, stream, values
from support.differential import compare
from support.generating import codes, scenario, written

_LINES = (ROOT / "tests/samples/messaging.txt").read_text().splitlines()
OWNERS = {line.split()[0]: bytes.fromhex(line.split()[1]) for line in _LINES if line[0] != "#"}


def tcp_data(name):
    return [bytes(each.scapy()["TCP"].payload) for each in ibscope.open(made(name)).packets("tcp.len > 0")]


@pytest.mark.parametrize(("name", "prefix", "least"), [("sdp", "infiniband_sdp", 16), ("smc-r", "smc", 50)])
def test_tshark_reads_the_same_values(name, prefix, least):
    equal, differences = compare(made(name), prefixes=[prefix])
    # tshark also takes READ payload, and the empty private data of RTU, DREQ and DREP, for a Hello.
    guessed = "bth.opcode in {13..16} or mad.attributeid in {0x14..0x16}"
    skipped = {each.number for each in ibscope.open(made(name)).packets(guessed)}
    assert [each[:3] for each in differences if each.ours or each.packet.number not in skipped] == []
    assert len(equal) >= least


def test_tshark_reads_the_other_smc_messages_alike(tmp_path):
    decline = bytes.fromhex("e2d4c3d9 04 001c 10 0102030405060708 03030002 00000000 e2d4c3d9")
    cursors = bytes.fromhex("fe2c 0009 00000007 00000001 00000100 00000002 00000200 a8 a0")
    delete, delete_v2 = bytes.fromhex("042c0000 02 00010000"), bytes.fromhex("24002c80 02 00100000")
    sends = [send(each.ljust(44, b"\0"), psn=at) for at, each in enumerate([cursors, delete, delete_v2])]
    capture = opened(tmp_path, [*stream((1, decline)), *sends])
    equal, differences = compare(tmp_path / "said.pcap", prefixes=["smc"])
    assert [each[:3] for each in differences] == []
    assert equal >= {"smc.peer.diag.info", "smc.delete.link.reason.code", "smc.rmbe.ctrl.write.blocked"}
    assert "Decline (No SMC-R device)" in next(iter(capture)).summary


def test_a_declined_connection_is_the_applications_again(tmp_path):
    decline = bytes.fromhex("e2d4c3d9 04 001c 10 0102030405060708 03030002 00000000 e2d4c3d9")
    proposal, accept, _ = tcp_data("smc-r")
    said = stream(
        (0, proposal), (1, accept), (0, decline), (0, b"GET / HTTP/1.0\r\n\r\n"), (1, b"HTTP/1.0 200")
    )
    capture = opened(tmp_path, said)
    assert protocols(capture) == ["smc", "smc", "smc", None, None]
    assert not list(capture.packets("malformed"))


@pytest.mark.parametrize(("is_announced", "expected"), [(True, "smc-r"), (False, None)])
def test_an_accept_announces_its_qp(tmp_path, is_announced, expected):
    too_plain = bytes.fromhex("092c0000 01000000 00001234").ljust(44, b"\0")
    packets = [*stream((1, tcp_data("smc-r")[1])), send(too_plain, qp=0x12 if is_announced else 0x13)]
    assert protocols(opened(tmp_path, packets))[-1] == expected


@pytest.mark.parametrize(
    ("name", "flow"),
    [
        *((name, {"carrier": each}) for name in ("sdp", "rds", "dafs") for each in ("ib", "rocev1", "iwarp")),
        *((name, {"cm": False}) for name in ("sdp", "rds")),
        *(
            (name, {"src": "fd00::1", "dst": "fd00::2"})
            for name in ("sdp", "rds", "smc-r", "dapl", "perftest")
        ),
        *((name, {"carrier": "ib"}) for name in ("ucx", "ucx-ud")),
    ],
    ids=str,
)
def test_other_carriers_and_late_starts(tmp_path, name, flow):
    sizes = 100 if name == "ucx-ud" else [0, 100, 9000]
    capture = written(tmp_path, scenario(protocol=name, size=sizes, count=8, **flow))
    assert [each.protocol for each in capture.flows() if each.protocol != "mad"] == [name]
    assert codes(capture) == set()


@pytest.mark.parametrize("name", ["sdp", "rds", "smc-r", "ucx"])
def test_a_dialogue_survives_a_loss(tmp_path, name):
    capture = written(tmp_path, scenario({"kind": "drop", "packet": 5}, protocol=name, size=2000, count=8))
    whole = written(tmp_path / "..", scenario(protocol=name, size=2000, count=8))
    assert capture.flows()[-1].messages == whole.flows()[-1].messages
    assert capture.flows()[-1].repeats


@pytest.mark.parametrize(("second", "expected"), [(8, "sdp"), (9, None), (7, None)])
def test_sdp_is_guessed_only_from_two_messages_in_turn(tmp_path, second, expected):
    packets = [send(struct.pack(">BBHIII4x", 255, 0, 9, 20, each, 3)) for each in (7, second)]
    assert protocols(opened(tmp_path, packets)) == [None, expected]


def test_rds_as_the_kernel_lays_it_out(tmp_path):
    [packet] = opened(tmp_path, [send(OWNERS["rds"] + b"data")])
    expected = {"sequence": 0x100000007, "ack": 6, "length": 4, "sport": 4000, "dport": 4001, "credit": 9}
    expected |= {"ack_required": 1, "retransmitted": 1, "congestion_map": 0, "key": 0xA1B2C3, "offset": 512}
    assert values(packet, "rds", expected) == expected


@pytest.mark.parametrize(
    ("name", "port", "where"),
    [("rds-v4", 18634, "rds.cm.dst == 10.0.0.2"), ("rds-v6", 16385, "rds.cm.dst6 == fd00::2")],
)
def test_rds_connection_data_as_the_kernel_lays_it_out(tmp_path, name, port, where):
    [packet] = opened(tmp_path, [request(port, OWNERS[name]), request(port + 1, OWNERS[name])]).packets(where)
    expected = {"major": 4, "minor": 1, "minors": 3, "tos": 5, "ack": 77, "credit": 300}
    assert values(packet, "rds.cm", expected) == expected


def test_a_wrong_rds_checksum_rules_out_a_guess_and_later_costs_one_packet(tmp_path):
    good = OWNERS["rds"] + b"data"
    bad = b"\0\1" + good[2:]
    capture = opened(tmp_path, [send(each) for each in (bad, good + b"more", good, good, bad, good)])
    assert protocols(capture) == [None, None, "rds", "rds", "rds", "rds"]
    assert [each.number for each in capture.packets("malformed")] == [5]


UCP = {
    "wireup": {"wireup.type": 3, "wireup.number": 7, "wireup.source": 0x21, "wireup.destination": 0x23},
    "eager": {"tag": 0x2A0000100001},
    "first": {"tag": 5, "size": 9000, "message": 6},
    "middle": {"message": 6, "offset": 8192},
    "sync": {"tag": 5, "endpoint": 7, "request": 8},
    "sync-first": {"tag": 5, "size": 9000, "message": 6, "endpoint": 7, "request": 8},
    "rts": {"tag": 5, "endpoint": 7, "request": 8, "address": 0x7F0000001000, "size": 1 << 20},
    "am-rts": {"am.handler": 5, "request": 8, "size": 1 << 20, "matching": 1},
    "rtr": {"request": 8, "receive": 9, "address": 0x7F0000001000, "size": 4096, "offset": 64},
    "data": {"message": 9, "offset": 64},
    "ats": {"request": 8, "status": -16 & 255},
    "am": {"am.handler": 5, "am.flags": 2, "am.header_length": 24},
}


@pytest.mark.parametrize("opening", [b"", b"\0"], ids=["rc_verbs", "rc_mlx5"])
def test_ucp_as_ucx_lays_it_out(tmp_path, opening):
    packets = [send(opening + each) for each in (*map(OWNERS.get, UCP), b"\xe0")]
    assert set(protocols(opened(tmp_path, packets))) == {None}
    *messages, grant = opened(tmp_path, packets, decode_as="qp==0x20,ucx")
    for packet, expected in zip(messages, UCP.values(), strict=True):
        assert values(packet, "ucx", expected) == expected
    assert "Credit Grant" in grant.summary


def test_a_ucx_datagram_request_gives_away_both_qps(tmp_path):
    asking = send(OWNERS["ud-request"] + bytes(3))
    answers = [send(OWNERS["ud-reply"], 1, qp) for qp in (0x1234, 0x1235)]
    first, reply, stranger, eager = opened(tmp_path, [asking, *answers, send(OWNERS["ud-eager"])])
    expected = {"qpn": 0x1234, "endpoint": 7, "number": 9, "path": 1, "host": "node7", "pid": 4321}
    assert values(first, "ucx.connect", expected) == expected
    expected = {"ud_endpoint": 7, "ack_request": 1, "connect.endpoint": 8, "connect.pid": 4322}
    assert values(reply, "ucx", expected) == expected
    expected = {"ud_endpoint": 8, "am_id": 2, "psn": 2, "ack_psn": 1, "tag": 5}
    assert values(eager, "ucx", expected) == expected
    assert not stranger.values("upper")


@pytest.mark.parametrize(("opening", "expected"), [(b"\x1f\0", [0x21]), (b"\x1f\1", []), (b"\x14\0", [])])
def test_ucx_connection_data(tmp_path, opening, expected):
    [packet] = opened(tmp_path, [request(13337, opening + OWNERS["sockaddr"] + b"\x55" * 20)])
    assert list(packet.values("ucx.cm.endpoint")) == expected


@pytest.mark.parametrize(
    ("rest", "expected"),
    [
        (b"\x21", [7]),
        (b"\x20\x20" + b"U" * 20, [7]),
        (b"\x21\x01" + b"U" * 20, [7]),
        (b"\x21" + b"U" * 20, []),
        (b"\x41", []),
    ],
)
def test_ucx_connection_data_of_version_2(tmp_path, rest, expected):
    [packet] = opened(tmp_path, [request(13337, struct.pack("<BxQ", 8 + len(rest), 7) + rest)])
    assert list(packet.values("ucx.cm.endpoint")) == expected


def test_udapl_as_its_providers_lay_it_out(tmp_path):
    message = OWNERS["dapl"]
    said = stream((0, message), (0, b"\0\x09\0\x05"), (0, b"\0\0\xde\xad"))
    capture = opened(tmp_path, [send(message), send(message + b"more", qp=0x21), *said])
    assert protocols(capture) == ["dapl", None, *["dapl-socket"] * 3]
    expected = {"version": 9, "op": 1, "sport": 11, "dport": 12, "cm_sqpn": 0x48, "cm_dqpn": 0x49, "reads": 8}
    expected |= {"source_id": 13, "destination_id": 14, "retries": 3, "mtu": 4, "lid": 21, "qpn": 0x4A}
    expected |= {"sl": 6, "qp_type": 2, "private": b"MPI!"}
    assert [values(each, "dapl", expected) for each in capture.packets("dapl.gid == fe80::5")] == [
        expected
    ] * 2


@pytest.mark.parametrize("order", "<>")
def test_dafs_as_its_draft_defines_it(tmp_path, order):
    def header(magic, *rest):
        return struct.pack(f"{order}IIHHHH8s4s", magic, 1, 8, 0, 3, 9, b"analyzer", b"") + b"".join(rest)

    asking = header(0x44414653, b"cred", struct.pack(f"{order}II", 138, 48), bytes(8))
    answer = header(0x44414652, struct.pack(f"{order}III", 15020, 40, 0))
    capture = opened(tmp_path, [send(asking), send(answer, 1), send(asking + bytes(8), qp=0x21)])
    assert protocols(capture) == ["dafs", "dafs", None]
    first, second, _ = (each.summary for each in capture)
    assert "READ_DIRECT Stream=3 Seq=9" in first
    assert "Response Stream=3 Seq=9 CHKSUM" in second
