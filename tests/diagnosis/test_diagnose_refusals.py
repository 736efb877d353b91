"""NAKs, CM, keys, checksums and broken rules."""

import zlib

import pytest
from scapy.layers.inet import IP, UDP

from ibscope import layers as ib
from support.craft import opened, pcap, route
from support.dialogue import MS, MTU, Dialogue, faults


@pytest.mark.parametrize(
    ("syndrome", "code", "status"),
    [(0x61, "nak-invalid-request", 9), (0x62, "nak-remote-access", 10), (0x63, "nak-remote-operation", 11)],
)
def test_a_nak_shows_the_request_that_it_refused(talk, syndrome, code, status):
    talk.exchange(0)
    talk.write(1)
    request = talk.ask("WRITE First", 2, MTU, va=0x7F001000, r_key=0xBAD, dmalen=2 * MTU)
    talk.ask("WRITE Last", 3, MTU)
    talk.write(4)
    assert talk.codes() == set()
    nak = talk.ack(2, syndrome)
    found = talk.only(code, "error")
    assert (found.frames, f"({status})" in found.status) == ((request, nak), True)
    assert "R_Key 0xbad, address 0x7f001000, length 2048" in found.summary


def test_a_refusal_gives_the_rule_that_was_broken_and_stays_one_error(talk):
    talk.ask("FetchAdd", 0, va=0x1004, r_key=7)
    talk.ack(0, 0x61)
    assert "not a multiple of 8" in talk.only("nak-invalid-request").summary
    assert [(each.code, each.caused_by) for each in talk.diagnose().findings[1:]] == [
        ("protocol-violation", "nak-invalid-request")
    ]


def test_failure_that_begins_above_the_path_mtu_names_that_size(talk):
    talk.exchange(0)
    talk.ask("WRITE First", 1, MTU, dmalen=MTU + 1)
    talk.ask("WRITE Last", 2, 1)
    talk.ack(1, 0x61)
    assert (
        "length 1025), as invalid. That ends the connection. It is a message of several packets, cut at 1024"
        in talk.only("nak-invalid-request").summary
    )


def _connect(talk, **request):
    talk.manage(0, ib.ConnectRequest(local_id=1, qpn=0x11, **request))
    talk.manage(1, ib.ConnectReply(local_id=2, remote_id=1, qpn=0x12, starting_psn=talk.base))
    talk.manage(0, ib.ReadyToUse(local_id=1, remote_id=2))


def test_repeated_rejections_are_one_finding_that_names_the_port(talk):
    _connect(talk)
    assert talk.codes() == set()
    for attempt in range(5, 8):
        talk.manage(0, ib.ConnectRequest(local_id=attempt, service_id=0x0106_0000 + 4420))
        talk.manage(1, ib.ConnectReject(remote_id=attempt, reason=8))
        talk.wait(10_000 * MS)
    found = talk.only("cm-rejected", "error")
    assert (found.count, found.frames) == (3, (4, 5, 6, 7, 8, 9))
    assert "port 4420" in found.summary
    assert "no listener" in found.summary


@pytest.mark.parametrize(
    "message", [ib.ConnectRequest(local_id=1), ib.SIDRRequest(request_id=1)], ids=["REQ", "SIDR"]
)
def test_an_unanswered_request(talk, message):
    first = talk.manage(0, message)
    assert talk.codes() == set()
    retries = talk.retry(lambda: talk.manage(0, message), 3, 4000 * MS)
    assert talk.only("cm-unanswered", "error").frames == (first, *retries)
    talk.manage(
        1, ib.ConnectReply(remote_id=1) if "local_id" in message.fields else ib.SIDRReply(request_id=1)
    )
    talk.only("timeout-retry")


def test_one_cm_retry_at_the_captures_end_is_no_error(talk):
    talk.manage(0, ib.ConnectRequest(local_id=1))
    talk.retry(lambda: talk.manage(1, ib.ConnectReply(local_id=2, remote_id=1)), 2, 1000 * MS)
    assert "capture ends" in talk.only("timeout-retry", "warning").summary
    talk.wait(600 * MS)
    talk.exchange(0)
    talk.only("cm-unanswered", "error")


def test_an_unanswered_reply_and_giving_up_on_it(talk):
    talk.manage(0, ib.ConnectRequest(local_id=1))
    talk.retry(lambda: talk.manage(1, ib.ConnectReply(local_id=2, remote_id=1)), 3)
    talk.manage(1, ib.ConnectReject(local_id=2, remote_id=1, reason=4))
    assert "REP" in talk.only("cm-unanswered").summary


@pytest.mark.parametrize(
    ("ours", "theirs", "code"),
    [
        (0x8001, 0x8002, "pkey-mismatch"),
        (0x0001, 0x0001, "pkey-mismatch"),
        (0x0001, 0x8001, "never-answered"),
    ],
)
def test_silence_with_another_p_key(talk, ours, theirs, code):
    talk.answer("UD SEND Only", 0, 8, p_key=theirs)
    first, *_ = talk.retry(lambda: talk.write(0, p_key=ours), 8)
    assert talk.only(code, "error").frames[0] == first


@pytest.mark.parametrize(
    ("ours", "theirs", "codes"), [(0x7FFF, 0xFFFF, []), (0x7FFF, 0x7FFF, ["pkey-mismatch"])]
)
def test_only_two_limited_members_are_a_fault(talk, ours, theirs, codes):
    talk.write(0, p_key=ours)
    talk.ack(0, p_key=theirs)
    assert talk.faults() == codes


def test_a_wrong_q_key_on_qp1_explains_the_silence(talk):
    frames = talk.retry(lambda: talk.manage(0, ib.ConnectRequest(local_id=1), q_key=0x1234), 3)
    assert talk.only("qkey-mismatch", "error").frames[0] == frames[0]


@pytest.mark.parametrize("key", [0x01234567, 0x0BAD])
def test_datagrams_against_the_q_key_that_sidr_gave(talk, key):
    talk.manage(0, ib.SIDRRequest(request_id=1))
    reply = talk.manage(1, ib.SIDRReply(request_id=1, qpn=0x12, q_key=0x01234567))
    datagram = talk.ask("UD SEND Only", 0, 8, q_key=key)
    talk.answer("UD SEND Only", 0, 8, q_key=0x5555)  # each QP has its own
    assert [(each.code, each.frames) for each in talk.diagnose().findings] == [
        ("qkey-mismatch", (reply, datagram))
    ] * (key == 0x0BAD)


@pytest.mark.parametrize("v2", ["ipv4", "ipv6"])
def test_one_end_on_roce_v1_and_the_other_on_v2(v2):
    talk = Dialogue("rocev1")
    talk.retry(lambda: talk.write(0), 4)
    assert talk.faults() == ["never-answered"]
    talk.carrier = v2
    other = talk.answer("SEND Only", 900, 8)
    findings = talk.diagnose().findings
    assert ({each.code for each in findings}, other in findings[0].frames) == (
        {"roce-version-mismatch"},
        True,
    )


def test_both_roce_versions_side_by_side_are_healthy():
    talk = Dialogue()
    for talk.carrier in ("rocev1", "ipv4"):
        talk.exchange(0, 1)
    assert talk.codes() == set()


def _with_icrc(talk, icrc, psn=1, size=MTU):
    packet = talk.build(0, "WRITE Only", psn, size, va=psn * MTU, r_key=7, se=0)
    packet[ib.BTH].icrc = icrc
    return packet


def test_a_bad_icrc_takes_the_blame_for_the_loss_that_follows(talk):
    talk.exchange(0)
    bad = talk.add(_with_icrc(talk, 0x12345678))
    talk.write(2)
    talk.ack(1, 0x60)
    talk.write(1, 2)
    talk.ack(2)
    found = talk.only("bad-icrc", "warning")
    assert (found.count, found.frames[0], found.details["mistake"], found.repeated_bytes > 0) == (
        1,
        bad,
        None,
        True,
    )


@pytest.mark.parametrize("kept", [128, 256, 510])
@pytest.mark.parametrize(("carrier", "length_at"), [("ipv4", 16), ("ipv6", 18)])
def test_a_trimmed_packet_points_at_the_switches(carrier, length_at, kept):
    talk = Dialogue(carrier)
    frame = bytearray(bytes(_with_icrc(talk, None)))
    missing, length = len(frame) - kept, slice(length_at, length_at + 2)
    frame[length] = (int.from_bytes(frame[length]) - missing).to_bytes(2)
    talk.exchange(0)
    talk.add(frame[:kept])
    talk.write(2)
    talk.ack(1, 0x60)
    talk.write(1, 2)
    talk.ack(2)
    found = talk.only("bad-icrc", "warning")
    assert f"is {missing:,} bytes shorter" in found.summary
    assert ("trimming" in found.advice, found.details["mistake"]) == (True, None)


def test_a_damaged_udp_length_is_not_taken_for_trimming():
    talk = Dialogue()
    packet = _with_icrc(talk, None)
    frame = bytearray(bytes(packet))
    frame[len(frame) - len(packet[UDP]) + 4] ^= 0x20
    talk.exchange(0)
    talk.add(frame)
    (found,) = (each for each in talk.diagnose().findings if each.code == "bad-icrc")
    assert "changed after it was sent" in found.advice


def test_an_ack_with_a_bad_icrc_takes_the_blame_for_the_timeout(talk):
    talk.exchange(0)
    talk.write(1)
    bad = talk.ack(1, icrc=0x12345678)
    talk.retry(lambda: talk.exchange(1), 1)
    found = talk.only("bad-icrc")
    assert (bad in found.frames, found.stalled_ns > 67 * MS) == (True, True)


def test_vendor_opcodes_are_counted_and_not_judged(talk):
    for psn in (5, 900, 5, 5):
        talk.wait(67 * MS)
        talk.add(route(talk.carrier) / ib.BTH(opcode=0xC4, psn=psn) / b"data")
    assert (talk.diagnose().rdma_packets, talk.codes()) == (4, set())


def test_a_sender_whose_icrcs_are_all_zero_is_not_also_never_answered(talk):
    talk.retry(lambda: talk.add(_with_icrc(talk, 0)), 8)
    assert "never computed" in talk.only("bad-icrc", "error").summary


def _crc(data, lead=b"\xff" * 8, masked=(1, 8, 10, 11, 26, 27, 32)):
    covered = bytes(0xFF if at in masked else byte for at, byte in enumerate(data))
    return zlib.crc32(lead + covered).to_bytes(4, "little")


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda data: _crc(data)[::-1], "byte order"),
        (lambda data: _crc(data, masked=(1, 10, 11, 26, 27, 32)), "left out for the TTL"),
        (lambda data: _crc(data, masked=(1, 8, 10, 11, 32)), "left out for the UDP checksum"),
        (lambda data: _crc(data, masked=()), "no field was masked"),
        (lambda data: _crc(data, lead=b""), "stand for the LRH"),
        (lambda data: _crc(data[:-3]), "padding was left out"),
        (lambda data: bytes(4), "zero"),
        (lambda data: _crc(data[:4] + b"\x12\x34" + data[6:]), "IP ID was rewritten from 0x1234 to 0x0000"),
        (lambda data: _crc(data[:20] + b"\xc1\x23" + data[22:]), "source port was rewritten from 0xc123"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_mistake_behind_a_bad_icrc_is_named(mistake, words):
    talk = Dialogue()
    frame = talk.build(0, "SEND Only", 0, 61)
    assert _crc(frame[14:-4]) == frame[-4:]
    talk.add(frame[:-4] + mistake(frame[14:-4]))
    assert words in talk.only("bad-icrc").summary


@pytest.mark.parametrize(("carrier", "start"), [("ipv6", 14), ("rocev1", 14), ("ib", 0)])
def test_an_unmasked_icrc_is_named_on_the_other_carriers(carrier, start):
    talk = Dialogue(carrier)
    covered = bytes(_with_icrc(talk, b""))[start : -2 if carrier == "ib" else None]
    packet = _with_icrc(talk, 1)
    covered = bytes(packet)[start : start + len(covered)]
    talk.add(_with_icrc(talk, int.from_bytes(_crc(covered, b"\xff" * 8 * bool(start), ()))))
    assert "no field was masked" in talk.only("bad-icrc").summary


@pytest.mark.parametrize("size", [60, 61, 62, 63])
def test_every_amount_of_padding_is_healthy(talk, size):
    talk.exchange(0, size=size)
    assert talk.codes() == set()


def test_crcs_that_all_fail_in_an_answered_ibdump_file_are_the_sniffers():
    talk = Dialogue("ib")
    packets = [
        each for psn in range(3) for each in (_with_icrc(talk, 7, psn), talk.build(1, "Acknowledge", psn))
    ]
    assert (
        faults(opened(pcap([ib.ERF(timestamp=0) / each for each in packets], 197)).diagnose().findings) == []
    )
    assert [each.code for each in faults(opened(pcap(packets, 247)).diagnose().findings)] == ["bad-icrc"]


def test_a_bad_vcrc():
    talk = Dialogue("ib")
    talk.exchange(0)
    packet = talk.build(0, "SEND Only", 1, 8)
    packet.vcrc = 0xBAD
    frame = talk.add(packet)
    assert talk.only("bad-vcrc", "warning").frames == (frame,)


def test_a_malformed_packet_unless_it_is_not_rdma(talk):
    talk.exchange(0)
    packet = talk.build(0, "SEND Only", 1, 4, se=0)
    if talk.carrier != "ib":
        talk.add(type(packet)(dst=packet.dst, src=packet.src) / IP(src="192.0.2.1", dst="192.0.2.2", ihl=2))
        assert talk.codes() == set()
    packet[ib.BTH].opcode = "RC WRITE Only"
    frame = talk.add(packet)
    assert talk.only("malformed", "warning").frames == (frame,)


@pytest.mark.parametrize("change", [{"va": 0x9000}, {"size": 64}])
def test_another_request_on_a_used_psn(talk, change):
    talk.exchange(0, 1)
    talk.wait(MS)
    frame = talk.write(1, **change)
    talk.ack(1)
    assert talk.only("psn-reuse", "error").frames == (3, frame)


@pytest.mark.parametrize("pipelined", [False, True])
def test_a_request_inside_a_reads_range(talk, pipelined):
    talk.ask("READ Request", 0, dmalen=2 * MTU)
    frames = [talk.write(1)] if pipelined else []
    talk.answer("READ Response First", 0, MTU)
    talk.answer("READ Response Last", 1, MTU)
    frames += [] if pipelined else [talk.write(1)]
    assert frames[0] in talk.only("psn-reuse").frames


@pytest.mark.parametrize(
    ("packets", "rule"),
    [
        ([("SEND Only", 8), ("SEND Middle", MTU)], "opcode order"),
        ([("SEND First", MTU), ("SEND First", MTU)], "opcode order"),
        ([("SEND First", MTU), ("WRITE Last", 8)], "opcode order"),
        ([("SEND First", MTU), ("SEND Middle", 1000)], "1000 bytes where the path MTU is 1024"),
        ([("SEND First", MTU), ("SEND Last", 2000)], "more than the path MTU"),
        ([("SEND First", MTU), ("SEND Last", 0)], "empty"),
        ([("SEND Only", 8), ("SEND First", 1000)], "no MTU"),
        ([("WRITE First", MTU), ("WRITE Last", 8)], "carries 1032 bytes, but its RETH says 1024"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_rule_is_named(talk, packets, rule):
    for psn, (opcode, size) in enumerate(packets, 1):
        talk.ask(opcode, psn, size)
    found = talk.only("protocol-violation", "warning")
    assert (found.frames, rule in found.summary) == ((2,), True)


def test_a_read_answered_with_too_little(talk):
    talk.ask("READ Request", 0, dmalen=100)
    talk.answer("READ Response Only", 0, 96)
    assert "96 bytes" in talk.only("protocol-violation").summary


def test_a_capture_that_begins_and_ends_mid_message_or_lacks_a_first_is_healthy(talk):
    for opcode, psn in (("Middle", 0), ("Last", 1), ("Middle", 3), ("Last", 4)):
        talk.ask(f"WRITE {opcode}", psn, MTU)
    talk.ack(4)
    talk.ask("WRITE First", 5, MTU, dmalen=9 * MTU)
    assert talk.codes() == {"capture-drop"}


def test_a_wrong_starting_psn():
    talk = Dialogue()
    _connect(talk)
    talk.write(5_000_000)
    talk.ack(0, 0x60)
    assert (
        "starting PSN: 192.0.2.2 expects PSN 100, as CM" in talk.only("protocol-violation", "error").summary
    )


@pytest.mark.parametrize("with_cm", [False, True])
@pytest.mark.parametrize("is_ahead", [False, True])
def test_a_wrong_starting_psn_is_not_loss_or_silence(talk, with_cm, is_ahead):
    if with_cm:
        _connect(talk)
    for attempt in range(8):
        talk.write(400 if is_ahead else -45)
        if not is_ahead:
            talk.ack(-1)
        elif not attempt:
            talk.ack(0, 0x60)
        talk.wait(67 * MS)
    assert f"expects PSN {talk.base}" in talk.only("protocol-violation", "error").summary
    assert talk.codes() == {"protocol-violation"}


@pytest.mark.parametrize(("responses", "severity"), [(4, "note"), (1, "warning")])
def test_a_read_may_be_answered_by_packets_that_each_stand_alone(talk, responses, severity):
    talk.exchange(0)
    for first in (1, 5):
        talk.ask("READ Request", first, r_key=7, dmalen=4096)
        for psn in range(first, first + responses):
            talk.answer("READ Response Only", psn, 1024, syndrome=0x1F)
    talk.only("protocol-violation", severity)
