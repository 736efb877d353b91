"""One generated fault gives its own finding, and no other."""

import pytest

from ibscope import layers as ib
from support.dialogue import MS, Dialogue, faults
from support.generating import codes, scenario, written


def _findings(tmp_path, fault, **flow):
    return {each.code: each for each in written(tmp_path, scenario(fault, **flow)).diagnose().findings}


@pytest.mark.parametrize("carrier", ["rocev2", "ib"])
@pytest.mark.parametrize("packet", [3, [3, 4], 10])
def test_the_length_of_a_damaged_read_is_not_believed(tmp_path, carrier, packet):
    made = scenario({"kind": "corrupt", "packet": packet, "where": "before"}, carrier=carrier, op="read")
    assert codes(written(tmp_path, made)) == {"bad-icrc"}


@pytest.mark.parametrize("psn", [4096 + 3, 3 - 64])
def test_the_psn_of_a_damaged_packet_is_not_believed(psn):
    talk = Dialogue()
    talk.exchange(0, 1, 2)
    talk.write(psn)
    talk.frames[-1] = talk.frames[-1][:-1] + bytes([talk.frames[-1][-1] ^ 1])
    talk.write(4)
    talk.ack(3, 0x60)
    talk.exchange(3, 4, 5)
    assert talk.codes() == {"bad-icrc"}


@pytest.mark.parametrize("mss", [536, 1440])
def test_damage_that_tcp_drops_never_reaches_mpa(tmp_path, mss):
    found = _findings(tmp_path, {"kind": "corrupt", "packet": 10}, carrier="iwarp", mss=mss)
    assert list(found) == ["tcp-loss"]
    assert found["tcp-loss"].details == {"side": "before", "toward": ["192.0.2.1"]}
    assert "mpa-bad-crc" in _findings(tmp_path, {"kind": "bad-icrc", "packet": 10}, carrier="iwarp", mss=mss)


@pytest.mark.parametrize("op", ["write", "read"])
def test_a_dead_iwarp_peer(tmp_path, op):
    found = _findings(tmp_path, {"kind": "dead-peer", "message": 2}, carrier="iwarp", op=op)
    assert (found["stopped-answering"].severity, found["stopped-answering"].count) == ("error", 7)
    assert (found["tcp-loss"].severity, found["tcp-loss"].caused_by) == ("note", "stopped-answering")


def test_an_iwarp_peer_that_answers_the_fifth_retry_is_not_dead(tmp_path):
    found = _findings(tmp_path, {"kind": "drop", "packet": 40, "times": 5}, carrier="iwarp")
    assert [(each.code, each.severity) for each in found.values()] == [("tcp-loss", "warning")]


def test_a_read_on_a_reused_psn_leaves_no_gap(tmp_path):
    found = _findings(tmp_path, {"kind": "psn-reuse", "packet": 3}, op="read")
    assert "psn-reuse" in found
    assert "capture-drop" not in found


@pytest.mark.parametrize("message", [2, 3])
def test_silence_toward_small_frames_too_is_no_black_hole(tmp_path, message):
    flow = {"protocol": "smc-r", "size": 5000, "count": 4}
    assert list(_findings(tmp_path, {"kind": "dead-peer", "message": message}, **flow)) == [
        "stopped-answering"
    ]
    assert list(_findings(tmp_path, {"kind": "mtu-limit", "mtu": 1000, "where": "after"}, **flow)) == [
        "mtu-black-hole"
    ]


@pytest.mark.parametrize(("op", "size"), [("read", 4096), ("read", 64), ("fetch-add", 8), ("write", 64)])
@pytest.mark.parametrize("on", ["request", "response"])
@pytest.mark.parametrize("where", ["before", "after"])
def test_a_quick_rewind_on_infiniband_is_no_mirror(tmp_path, op, size, on, where):
    fault = {"kind": "reorder", "packet": 3, "on": on, "where": where}
    assert set(_findings(tmp_path, fault, carrier="ib", op=op, size=size)) <= {"reordering", "packet-loss"}


def test_a_read_response_lost_behind_the_tap_on_infiniband(tmp_path):
    fault = {"kind": "drop", "packet": 3, "on": "response", "where": "after"}
    assert list(_findings(tmp_path, fault, carrier="ib", op="read", size=64)) == ["packet-loss"]


@pytest.mark.parametrize("op", ["write", "read"])
def test_answers_that_change_their_p_key(tmp_path, op):
    found = _findings(
        tmp_path, {"kind": "wrong-pkey", "packet": 3, "on": "response", "where": "before"}, op=op
    )
    assert [(each.code, each.severity) for each in found.values()] == [("pkey-mismatch", "error")]


def test_the_answer_to_a_read_on_a_reused_psn_is_no_mirror(tmp_path):
    fault = {"kind": "psn-reuse", "packet": 3}
    assert list(_findings(tmp_path, fault, carrier="ib", op="read", size=64)) == ["psn-reuse"]


def test_first_packets_that_never_reach_the_tap_are_no_wrong_start(tmp_path):
    fault = {"kind": "mtu-limit", "mtu": 800, "where": "before"}
    flow = {"op": ["send", "read", "write"]}
    assert list(_findings(tmp_path, fault, **flow)) == ["mtu-black-hole"]  # unpaired
    assert list(_findings(tmp_path, fault, **flow, cm=True)) == ["mtu-black-hole"]


def test_a_repeated_sidr_does_not_hide_a_wrong_q_key():
    talk = Dialogue()
    for request in (1, 2):
        talk.manage(0, ib.SIDRRequest(request_id=request))
        talk.manage(1, ib.SIDRReply(request_id=request, qpn=0x12, q_key=0x01234567))
        talk.ask("UD SEND Only", request, 8, q_key=0xBAD)
        talk.wait(MS)
    assert talk.only("qkey-mismatch", "error").frames == (2, 3)


def test_the_advice_on_truncation_names_what_storage_needs(tmp_path):
    [found] = written(tmp_path, scenario(tables={"capture": {"snaplen": 128}})).diagnose().findings
    assert (found.code, "about 512 bytes" in found.advice) == ("capture-truncated", True)


@pytest.mark.parametrize(
    ("packets", "where", "expected"),
    [
        ([3], "before", {"bad-icrc": 1}),
        ([3], "after", {"packet-loss": 1}),
        ([3, 16], "after", {"packet-loss": 2}),
    ],
)
def test_a_later_read_that_an_ack_skips_in_the_rewind_is_no_second_loss(tmp_path, packets, where, expected):
    fault = {"kind": "corrupt", "on": "response", "packet": packets, "where": where}
    found = _findings(tmp_path, fault, op=["write", "read"], size=3000, burst=4, interval="50us")
    assert {code: each.count for code, each in found.items()} == expected


def test_a_first_packet_that_the_sniffer_missed_after_a_read_is_no_violation(tmp_path):
    made = scenario(op=["read", "write"], size=3000, count=2, tables={"capture": {"miss": [2, 3, 4]}})
    capture = written(tmp_path, made)
    assert [each["bth.opcode"] for each in capture.packets()][:2] == [0x0C, 0x07]  # READ, then WRITE Middle
    assert "protocol-violation" not in codes(capture)


def test_an_rnr_nak_that_the_sniffer_missed_is_no_timeout(tmp_path):
    flow = {"op": "send", "size": 64, "receives": 3, "repost": "30us"}
    whole = written(tmp_path, scenario(**flow))
    last = [each.number for each in whole.packets() if each.get("aeth.syndrome", 0) >> 5 == 1][-1]
    assert codes(written(tmp_path, scenario(**flow, tables={"capture": {"miss": [last]}}))) == {"rnr-stall"}
    both = scenario(
        {"kind": "rnr", "message": 1},
        {"kind": "drop", "packet": 10, "where": "after"},
        op="send",
        size=64,
        interval="1ms",
    )
    assert codes(written(tmp_path, both)) == {"rnr-stall", "timeout-retry"}


def test_a_capture_that_begins_just_after_an_rnr_nak_shows_no_loss(tmp_path):
    flow = {"op": "send", "size": 3000, "count": 30, "receives": 3, "repost": "30us"}
    tables = {"link": {"delay": "10us"}}
    packets = written(tmp_path, scenario(**flow, tables=tables)).packets()
    nak = next(each.number for each in packets if each.get("aeth.syndrome", 0) >> 5 == 1)
    tables["capture"] = {"miss": list(range(1, nak + 6))}
    assert "packet-loss" not in codes(written(tmp_path, scenario(**flow, tables=tables)))


@pytest.mark.parametrize(
    ("op", "effect", "status"),
    [
        ("read", "stopped-answering", "(12)"),
        ("write", "nak-invalid-request", "(9)"),
        (["send", "fetch-add"], "packet-loss", "(12)"),
    ],
)
def test_what_a_reused_psn_leads_to_is_part_of_that_error(tmp_path, op, effect, status):
    found = _findings(tmp_path, {"kind": "psn-reuse", "message": 4}, op=op)
    assert [(each.code, status in each.status) for each in faults(found.values())] == [("psn-reuse", True)]
    assert found[effect].caused_by == "psn-reuse"


def test_a_peer_that_dies_well_after_a_reused_psn_is_another_error(tmp_path):
    made = scenario({"kind": "psn-reuse", "message": 2}, {"kind": "dead-peer", "message": 8}, size=64)
    findings = faults(written(tmp_path, made).diagnose().findings)
    assert {each.code for each in findings} == {"psn-reuse", "stopped-answering"}


def test_a_later_atomic_that_an_ack_skips_in_the_rewind_is_no_second_loss(tmp_path):
    fault = {"kind": "corrupt", "on": "response", "packet": 4}
    assert list(_findings(tmp_path, fault, op=["send", "fetch-add"], size=3000, count=12)) == ["bad-icrc"]
