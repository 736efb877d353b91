"""What ICMP, ARP, CM and the programs' own exchanges add to a diagnosis."""

import struct

import pytest
from scapy.layers.inet import ICMP, IP
from scapy.layers.inet6 import (
    ICMPv6DestUnreach,
    ICMPv6ND_NA,
    ICMPv6NDOptDstLLAddr,
    ICMPv6PacketTooBig,
    ICMPv6TimeExceeded,
    IPv6,
)
from scapy.layers.l2 import ARP

from ibscope import layers as ib
from support.craft import conversation, ether, segment
from support.dialogue import MS, Dialogue

_OTHER_MAC = "02:00:00:00:00:03"


def _packet(talk, opcode="SEND Only", psn=0, size=8, mac=None, ip=(), **fields):
    packet = talk.build(0, opcode, psn, size, **fields, se=0)
    packet.dst = mac or packet.dst
    for name, value in dict(ip).items():
        packet.payload.setfieldval(name, value)
    return bytes(packet)


def _stall(talk, frame):
    talk.add(frame)
    talk.retry(lambda: talk.add(frame))


def _bounce(talk, frame, error, quoted=64):
    network = IPv6(src="2001:db8::fe", dst="2001:db8::1")
    if talk.carrier == "ipv4":
        network = IP(src="192.0.2.254", dst="192.0.2.1")
    return talk.add(ether(254, 1) / network / error / frame[14 : 14 + quoted])


@pytest.mark.parametrize(
    ("carrier", "error", "quoted", "code", "words"),
    [
        ("ipv4", ICMP(type=11), 28, "never-answered", "time exceeded. They pass here with a TTL"),
        ("ipv4", ICMP(type=3, code=3), 64, "never-answered", "port unreachable"),
        ("ipv4", ICMP(type=3, code=4, nexthopmtu=1500), 64, "mtu-black-hole", "MTU of 1500"),
        ("ipv6", ICMPv6DestUnreach(code=1), 64, "never-answered", "prohibited"),
        ("ipv6", ICMPv6TimeExceeded(), 48, "never-answered", "time exceeded"),
        ("ipv6", ICMPv6PacketTooBig(mtu=1280), 64, "mtu-black-hole", "MTU of 1280"),
    ],
)
def test_an_icmp_error_explains_a_stall(carrier, error, quoted, code, words):
    talk = Dialogue(carrier)
    frame = _packet(talk, size=2048)
    _stall(talk, frame)
    bounce = _bounce(talk, frame, error, quoted)
    found = talk.only(code, "error")
    assert words in found.summary
    assert (found.confidence, found.details["cause"], found.frames[-1]) == ("certain", "icmp_error", bounce)


def test_icmp_errors_that_are_older_cut_short_or_about_another_qp_explain_nothing():
    talk = Dialogue()
    frame = _packet(talk, psn=1)
    _bounce(talk, frame, ICMP(type=3, code=1))
    talk.exchange(0)
    _stall(talk, frame)
    for quoted in range(28):
        _bounce(talk, frame, ICMP(type=3, code=1), quoted)
    talk.qps = 0x21, 0x22
    _bounce(talk, _packet(talk), ICMP(type=3, code=1))
    assert "ICMP" not in talk.only("stopped-answering").summary
    _bounce(talk, frame, ICMP(type=3, code=1))
    assert "192.0.2.254 dropped" in talk.only("stopped-answering").summary


def test_an_icmp_error_explains_an_unanswered_cm_request():
    talk = Dialogue()
    talk.retry(lambda: talk.manage(0, ib.ConnectRequest(local_id=1)), 4)
    _bounce(talk, talk.frames[-1], ICMP(type=3, code=13))
    assert "ACL" in talk.only("cm-unanswered").advice


@pytest.mark.parametrize(
    ("ttl", "destination", "cause"),
    [(1, "198.51.100.2", "hop_limit"), (1, "192.0.2.2", "no_answer"), (64, "198.51.100.2", "no_answer")],
)
def test_a_ttl_of_one_is_blamed_only_between_networks(ttl, destination, cause):
    talk = Dialogue()
    _stall(talk, _packet(talk, ip={"ttl": ttl, "dst": destination}))
    found = talk.only("never-answered")
    assert (found.details["cause"], "TTL" in found.summary) == (cause, ttl == 1)


def _claim(talk, mac, told=1):
    if talk.carrier == "ipv4":
        talk.add(ether(2, 1) / ARP(op=2, hwsrc=mac, psrc="192.0.2.2", hwdst=mac, pdst=f"192.0.2.{told}"))
    else:
        network = IPv6(src="2001:db8::2", dst=f"2001:db8::{told}")
        talk.add(ether(2, 1) / network / ICMPv6ND_NA(tgt="2001:db8::2") / ICMPv6NDOptDstLLAddr(lladdr=mac))


@pytest.mark.parametrize("carrier", ["ipv4", "ipv6"])
def test_two_ports_answer_for_one_address(carrier):
    talk = Dialogue(carrier)
    _claim(talk, "02:00:00:00:00:02")
    _stall(talk, _packet(talk))
    assert talk.only("never-answered").details["cause"] == "no_answer"
    _claim(talk, _OTHER_MAC)
    assert talk.only("never-answered").details["macs"] == ["02:00:00:00:00:02", _OTHER_MAC]


@pytest.mark.parametrize(("told", "cause"), [(1, "wrong_mac"), (254, "no_answer")])
def test_an_address_that_moved_is_told_from_one_behind_a_router(told, cause):
    talk = Dialogue()
    talk.exchange(0)
    _claim(talk, _OTHER_MAC, told)
    _stall(talk, _packet(talk, psn=1))
    assert talk.only("stopped-answering").details["cause"] == cause


def test_requests_to_a_zero_mac():
    talk = Dialogue()
    _stall(talk, _packet(talk, mac="00:00:00:00:00:00"))
    assert "which no port has" in talk.only("never-answered").summary


@pytest.mark.parametrize(
    ("change", "apart"),
    [
        ({"ip": {"ttl": 3}}, "TTL"),
        ({"mac": _OTHER_MAC}, "destination MAC"),
        ({"p_key": 0x7FFF}, "P_Key"),
        ({"tos": 104}, "DSCP"),
        ({"size": 512}, "size"),
        ({}, "source port"),
    ],
)
def test_a_stall_is_set_against_the_connections_that_work(change, apart):
    talk = Dialogue()
    _stall(talk, _packet(talk, sport=50001, **change))
    assert "set_apart_by" not in talk.only("never-answered").details
    talk.qps, talk.base = (0x21, 0x22), 5_000_000
    talk.exchange(0, 1, 2, size=8)
    assert talk.only("never-answered").details["set_apart_by"] == [apart]


def test_datagrams_that_cannot_arrive():
    talk = Dialogue()
    frame = _packet(talk, "UD SEND Only", srcqp=0x11)
    talk.add(bytes(12) + frame[12:])  # as on loopback
    assert talk.faults() == []
    _bounce(talk, frame, ICMP(type=3, code=3))
    assert "port unreachable" in talk.only("undeliverable", "error").summary
    talk = Dialogue()
    talk.add(bytes(6) + frame[6:])
    assert "MAC 00:00:00:00:00:00" in talk.only("undeliverable", "error").summary


def _connect(talk, side=0, number=1, port=4420, **reply):
    talk.manage(side, ib.ConnectRequest(local_id=number, qpn=0x11, service_id=0x0106_0000 + port))
    talk.manage(1 - side, ib.ConnectReply(local_id=9, remote_id=number, qpn=0x12, starting_psn=100, **reply))
    talk.manage(side, ib.ReadyToUse(local_id=number, remote_id=9))


@pytest.mark.parametrize(
    ("reason", "side", "port", "severity"),
    [(8, 0, 4420, "note"), (8, 0, 4421, "error"), (28, 1, 5000, "note"), (8, 1, 5000, "error")],
    ids=["retried", "another service", "crossed", "the other way"],
)
def test_a_rejection_that_a_connection_follows(reason, side, port, severity):
    talk = Dialogue()
    talk.manage(0, ib.ConnectRequest(local_id=5, service_id=0x0106_0000 + 4420))
    talk.manage(1, ib.ConnectReject(remote_id=5, reason=reason))
    _connect(talk, side, port=port)
    talk.only("cm-rejected", severity)


@pytest.mark.parametrize(("agreed", "advice"), [(16, "keeps to the agreement"), (2, "exceeds the agreement")])
def test_a_refused_read_is_set_against_what_cm_agreed(agreed, advice):
    talk = Dialogue()
    _connect(talk, responder_resources=agreed, initiator_depth=7)
    talk.ask("READ Request", 0, dmalen=8)
    talk.answer("READ Response Only", 0, 8)
    for psn in (1, 2, 3):
        talk.ask("READ Request", psn, dmalen=8)
    for psn in (1, 2):
        talk.answer("READ Response Only", psn, 8)
    talk.ack(3, 0x61)
    found = talk.only("nak-invalid-request")
    assert (found.details["outstanding_reads"], found.details["agreed_reads"]) == (3, agreed)
    assert advice in found.advice


def _exchange_keys(talk, gid):
    for side, qp in enumerate(talk.qps):
        keys = f"0000:0010:{qp:06x}:{talk.base:06x}:00001234:{0x1000:016x}:{gid.hex(':')}:00000000:\0"
        talk.add(segment(keys.encode(), 1, reverse=bool(side), ports=(50000, 18515)))


def test_a_key_exchange_without_an_address():
    talk = Dialogue()
    _exchange_keys(talk, bytes(16))
    assert "all-zero GID" in talk.only("undeliverable", "error").summary
    talk.exchange(0)
    assert talk.faults() == []


@pytest.mark.parametrize(
    ("key", "words"), [(7, "had announced R_Key 0x1234"), (0x1234, "offset of 4,096 bytes")]
)
def test_a_refused_access_is_set_against_the_key_exchange(key, words):
    talk = Dialogue()
    _exchange_keys(talk, bytes(range(16)))
    talk.write(0, r_key=key, va=0x2000)
    talk.ack(0, 0x62)
    assert words in talk.only("nak-remote-access").summary


@pytest.mark.parametrize(("capabilities", "is_denied"), [((1, 0), True), ((1, 3), False)])
def test_an_smb_server_that_announces_no_rdma(capabilities, is_denied):
    entries = b"".join(
        struct.pack("<III140x", at, 7, each) for at, each in zip((152, 0), capabilities, strict=True)
    )
    response = (
        b"\xfeSMB" + bytes(60) + struct.pack("<H2xI24xII8x", 49, 0x001401FC, 112, len(entries)) + entries
    )
    talk = Dialogue()
    talk.add(segment(len(response).to_bytes(4) + response, 1, reverse=True, ports=(50000, 445)))
    assert ("SMB server 192.0.2.2 lists 2 interfaces" in talk.only("capture-no-rdma").summary) == is_denied


@pytest.mark.parametrize(("wait", "codes"), [(10 * MS, []), (10_000 * MS, ["mpa-unanswered"])])
def test_an_mpa_request_that_is_never_answered(wait, codes):
    talk = Dialogue()
    for frame in (*conversation([])[:3], segment(b"", 1, "A", reverse=True, ack=21)):
        talk.add(frame)
    talk.wait(wait)
    talk.add(segment(b"", 21, "RA"))
    assert talk.faults() == codes


@pytest.mark.parametrize(("flags", "data"), [("RA", b""), ("FA", b""), ("FPA", b"HTTP/1.1 400\r\n\r\n")])
def test_a_listener_that_closes_in_place_of_an_mpa_reply(flags, data):
    talk = Dialogue()
    for frame in (*conversation([])[:3], segment(data, 1, flags, reverse=True, ack=21)):
        talk.add(frame)
    assert talk.only("mpa-unanswered").summary.endswith("The connection was closed after 5 µs.")


def test_an_mpa_reply_is_not_missed_in_a_capture_that_lacks_the_listeners_direction():
    talk = Dialogue()
    for frame in conversation([])[:3:2]:
        talk.add(frame)
    talk.wait(2000 * MS)
    talk.add(segment(b"", 21, "A"))
    assert (talk.faults(), talk.diagnose().verdict) == ([], "inconclusive")


@pytest.mark.parametrize("missed", [3, 4], ids=["REP", "RTU"])
def test_a_rejection_stays_harmless_if_the_sniffer_misses_part_of_the_next_set_up(missed):
    talk = Dialogue()
    talk.manage(0, ib.ConnectRequest(local_id=5, service_id=0x0106_0000 + 4420))
    talk.manage(1, ib.ConnectReject(remote_id=5, reason=8))
    _connect(talk)
    del talk.frames[missed], talk.times[missed]
    talk.only("cm-rejected", "note")


def test_a_rejected_reply_is_no_connection_that_came_up():
    talk = Dialogue()
    talk.manage(0, ib.ConnectRequest(local_id=1))
    talk.manage(1, ib.ConnectReply(local_id=9, remote_id=1))
    talk.manage(0, ib.ConnectReject(local_id=1, remote_id=9, reason=28))
    talk.only("cm-rejected", "error")


@pytest.mark.parametrize(("wait", "verdict"), [(MS, "healthy"), (3000 * MS, "inconclusive")])
def test_a_capture_that_ends_before_an_unanswered_request_is_repeated(wait, verdict):
    talk = Dialogue()
    talk.manage(0, ib.ConnectRequest(local_id=1))
    talk.wait(wait)
    talk.add(segment(b"", 0, "S"))
    assert talk.diagnose().verdict == verdict


@pytest.mark.parametrize("side", [0, 1])
def test_a_stall_names_the_peers_disconnect(side):
    talk = Dialogue()
    _connect(talk)
    talk.exchange(0)
    talk.write(1)
    _disconnect(talk, side)
    talk.retry(lambda: talk.write(1))
    assert ("CM DREQ" in talk.only("stopped-answering").summary) == bool(side)


def _keep_alive(talk, status=None):
    """Opens an NVMe admin queue, and sends a Keep Alive that is completed if a status is given."""
    _connect(talk)
    talk.add(talk.build(0, "SEND Only", 0, se=0) / (b"\x18\x40" + bytes(37) + b"\x40" + bytes(24)))
    talk.ack(0)
    if status is not None:
        talk.add(talk.build(1, "SEND Only", -100, se=0) / (bytes(14) + struct.pack("<H", status << 1)))
        talk.ask("Acknowledge", -100, syndrome=0x1F)


def _disconnect(talk, side):
    talk.manage(side, ib.DisconnectRequest(local_id=(1, 9)[side], remote_id=(9, 1)[side]))


@pytest.mark.parametrize(
    ("side", "wait", "codes"),
    [(0, MS, []), (0, 60_000 * MS, ["storage-slow"]), (1, MS, ["storage-error"])],
    ids=["shutdown", "the host gives up", "the target leaves"],
)
def test_a_disconnect_while_a_command_is_open(side, wait, codes):
    talk = Dialogue()
    _keep_alive(talk)
    talk.wait(wait)
    _disconnect(talk, side)
    talk.wait(5000 * MS)
    talk.manage(1 - side, ib.DisconnectReply())
    assert talk.faults() == codes
    for code in codes:
        assert f"When 192.0.2.{1 + side} disconnected" in talk.only(code).summary


@pytest.mark.parametrize(("missed", "codes"), [(1, ["storage-error"]), (4, [])])
def test_only_a_later_sniffer_drop_may_hide_the_completion_of_an_open_command(missed, codes):
    talk = Dialogue()
    _connect(talk)
    for psn in range(6):
        if psn == 3:
            talk.add(talk.build(0, "SEND Only", psn, se=0) / (b"\x18\x40" + bytes(37) + b"\x40" + bytes(24)))
        elif psn != missed:
            talk.write(psn)
        talk.ack(psn)
    _disconnect(talk, 1)
    assert talk.faults() == codes


@pytest.mark.parametrize(("status", "codes"), [(0, []), (1, ["storage-error"])])
def test_a_refused_keep_alive(status, codes):
    talk = Dialogue()
    _keep_alive(talk, status)
    _disconnect(talk, 1)
    assert talk.faults() == codes
    for code in codes:
        assert "Keep Alive command: Invalid command opcode (0x001). It later" in talk.only(code).summary
