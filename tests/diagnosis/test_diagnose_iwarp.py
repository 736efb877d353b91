from random import Random

import pytest

import ibscope
from ibscope import layers as ib
from support import defects, public
from support.craft import conversation, opened, segment
from support.dialogue import MS, Dialogue, faults
from support.generating import scenario, written


class Connection(Dialogue):
    def __init__(self, request=None, reply=None):
        super().__init__()
        request, reply = request or ib.MPARequest(), reply or ib.MPAReply()
        for frame in conversation([], request, reply):
            self.add(frame)
        self.sent = [1 + len(request), 1 + len(reply)]

    def next_segment(self, side, content):
        data = bytes(content if isinstance(content, bytes | ib.FPDU) else ib.FPDU() / content)
        frame = segment(data, self.sent[side], reverse=bool(side), ack=self.sent[1 - side])
        self.sent[side] += len(data)
        return frame

    def send(self, side, content):
        return self.add(self.next_segment(side, content))


def _send(msn, **fields):
    return ib.DDPUntagged(msn=msn, **fields) / b"12345678"


def _terminate(layer, type, code):
    return ib.DDPUntagged() / ib.Terminate(layer=layer, type=type, code=code)


def _enhanced(request, reply):
    return Connection(ib.MPARequest() / ib.MPAEnhanced(**request), ib.MPAReply() / ib.MPAEnhanced(**reply))


_BY_READ = {"peer_to_peer": 1, "ready_by_read": 1}


def test_a_real_rejection():
    [found] = ibscope.open(public("iwarp-mpa-connect-reject")).diagnose().findings
    assert (found.code, found.severity, found.flow, found.frames) == ("mpa-rejected", "error", 1, (4, 6))


@pytest.mark.parametrize("seed", [0, 1])  # which choose the copies' delay
@pytest.mark.parametrize("name", ["iwarp-read-write-long", "iwarp-mpa-connect-crc-markers", "lossy"])
def test_copies_from_behind_a_router_change_no_fault(tmp_path, name, seed):
    lossy = written(tmp_path, scenario({"kind": "drop", "every": 41}, carrier="iwarp", size=5000, count=50))
    path = tmp_path / "made.pcapng" if name == "lossy" else public(name)
    copied = defects.save(defects.routed(defects.load(path), Random(seed)), tmp_path / "copied.pcapng")
    found = {each.code: each.count for each in ibscope.open(copied).diagnose().findings}
    assert found.pop("capture-duplicate")
    assert found == ({"tcp-loss": lossy.diagnose().findings[0].count} if name == "lossy" else {})


def test_options_that_may_differ_are_healthy():
    assert Connection(ib.MPARequest(use_crc=0, markers=1) / ib.MPAEnhanced(), ib.MPAReply()).codes() == set()
    talk = _enhanced(_BY_READ | {"ready_by_write": 1}, _BY_READ)
    talk.send(0, ib.DDPUntagged() / ib.ReadRequest())
    talk.send(1, ib.DDPTagged(opcode="Read Response"))
    assert talk.codes() == set()


def test_a_reply_without_the_peer_to_peer_flag_explains_the_terminate():
    talk = _enhanced(_BY_READ, {})
    assert talk.only("mpa-mismatch", "warning").frames == (3, 4)
    frame = talk.send(0, _terminate(2, 0, 7))
    found = talk.only("mpa-mismatch", "error")
    assert ("peer-to-peer flag" in found.summary, found.frames) == (True, (3, 4, frame))


def test_ready_to_receive_sent_as_another_type_than_agreed():
    talk = _enhanced(_BY_READ, _BY_READ)
    talk.send(0, ib.DDPTagged(stag=1))
    talk.send(1, _terminate(2, 0, 7))
    assert (
        "agreed on Read for ready-to-receive, but the first message is a Write"
        in talk.only("mpa-mismatch").summary
    )


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        ({"peer_to_peer": 1, "ready_by_send": 1}, "offers Read, and the reply Send"),
        (_BY_READ | {"ord": 9}, "ORD of 9"),
    ],
)
def test_other_disagreements(reply, words):
    assert words in _enhanced(_BY_READ, reply).only("mpa-mismatch").summary


def test_a_terminate_is_tied_to_the_segment_before_it():
    talk = Connection()
    write = talk.send(0, ib.DDPTagged(stag=0))
    assert talk.codes() == set()
    frame = talk.send(1, _terminate(1, 1, 0))
    found = talk.only("iwarp-terminate", "error")
    assert found.frames == (write, frame)
    assert "invalid STag" in found.summary
    assert "legal, but some hardware refuses it" in found.summary


def test_a_bad_crc_and_the_terminate_for_it_are_one_error():
    talk = Connection()
    talk.send(0, _send(1))
    frame = talk.send(0, ib.FPDU(crc=1) / _send(2))
    talk.send(1, _terminate(2, 0, 2))
    assert talk.only("mpa-bad-crc", "error").frames == (frame,)
    talk = Connection(ib.MPARequest(use_crc=0), ib.MPAReply(use_crc=0))
    talk.send(0, ib.FPDU(crc=1) / _send(1))
    assert talk.codes() == set()


@pytest.mark.parametrize(
    ("segments", "words"),
    [
        ([_send(1), _send(3)], "MSN 3 where 2 is next"),
        ([_send(1, last=0), _send(1, message_offset=12)], "message offset 12 where 8"),
        ([_send(1), _send(1, queue=1)], "belongs on queue 0"),
        ([ib.DDPTagged(last=0, stag=1) / b"1234", ib.DDPTagged(stag=1, offset=8) / b"1234"], "offset 0x8"),
    ],
    ids=["MSN", "offset", "queue", "tagged"],
)
def test_broken_ddp_rules(segments, words):
    talk = Connection()
    frames = [talk.send(0, each) for each in segments]
    found = talk.only("protocol-violation")
    assert (found.frames, words in found.summary) == ((frames[1],), True)


@pytest.mark.parametrize(("size", "codes"), [(8, []), (4, ["protocol-violation"])])
def test_a_read_is_matched_with_its_response(size, codes):
    talk = Connection()
    talk.send(0, ib.DDPUntagged() / ib.ReadRequest(sink_stag=5, sink_offset=64, size=8))
    talk.wait(MS)
    talk.send(1, ib.DDPTagged(opcode="Read Response", stag=5, offset=64) / bytes(size))
    [flow] = opened(talk.data()).flows()
    assert (talk.faults(), flow.latency_ns and flow.latency_ns.p50) == (
        codes,
        None if codes else MS + talk.gap,
    )


@pytest.mark.parametrize("side", ["before", "after"])
def test_tcp_loss(side):
    talk = Connection()
    talk.send(0, _send(1))
    duplicate_ack, lost = talk.next_segment(1, b""), talk.next_segment(0, _send(2))
    talk.add(duplicate_ack)
    if side == "after":
        talk.add(lost)
    for msn in (3, 4, 5):
        talk.send(0, _send(msn))
        talk.add(duplicate_ack)
    again = talk.add(lost)
    talk.send(1, b"")
    found = talk.only("tcp-loss", "warning")
    assert (found.count, found.frames[-1], found.details["side"], talk.codes()) == (
        1,
        again,
        side,
        {"tcp-loss"},
    )


def test_a_tcp_timeout():
    talk = Connection()
    frame = talk.next_segment(0, _send(1))
    talk.retry(lambda: talk.add(frame), 2, 200 * MS)
    assert talk.only("tcp-loss").stalled_ns == 200 * MS + talk.gap


def test_swapped_and_uncaptured_segments_are_only_notes():
    talk = Connection()
    first, second, _, fourth = (talk.next_segment(0, _send(msn)) for msn in range(1, 5))
    for frame in (second, first, fourth):
        talk.add(frame)
    talk.send(1, b"")
    talk.send(0, _send(5))
    assert (talk.codes(), talk.faults()) == ({"reordering", "capture-drop"}, [])


@pytest.mark.parametrize(
    ("fault", "size", "code"),
    [
        ({"kind": "mtu-limit", "mtu": 1000}, [64, 8192], "mtu-black-hole"),  # duplicate ACKs come
        ({"kind": "mtu-limit", "mtu": 1000}, 8192, "mtu-black-hole"),  # the peer repeats its MPA reply
        ({"kind": "dead-peer", "packet": 2}, [64, 8192], "stopped-answering"),
        ({"kind": "drop", "packet": 9, "times": "always"}, [64, 8192], "stopped-answering"),
        ({"kind": "drop", "packet": 2, "times": 5}, [64, 8192], "tcp-loss"),
    ],
)
def test_a_black_hole_takes_a_living_peer_and_a_size_that_never_passed(tmp_path, fault, size, code):
    fault = fault if fault["kind"] == "dead-peer" else fault | {"where": "after"}
    findings = written(tmp_path, scenario(fault, carrier="iwarp", size=size)).diagnose().findings
    assert [each.code for each in findings if each.severity != "note"] == [code]


def _with_id(frame, ip_id):
    return bytes(frame)[:18] + ip_id.to_bytes(2) + bytes(frame)[20:]


@pytest.mark.parametrize(
    ("ip_ids", "expected"),
    [
        ([2], ("reordering", "note")),
        ([6], ("tcp-loss", "warning")),
        ([2, 6], ("reordering", "warning")),
        ([0, 0], ("reordering", "warning")),
    ],
)
def test_a_gap_that_fills_after_three_duplicate_acks(ip_ids, expected):
    talk, counts = Connection(), ip_ids[0] > 0
    talk.add(_with_id(talk.next_segment(0, _send(1)), counts))
    duplicate_ack, late = talk.next_segment(1, b""), talk.next_segment(0, _send(2))
    talk.add(duplicate_ack)
    for msn in (3, 4, 5):
        talk.add(_with_id(talk.next_segment(0, _send(msn)), msn * counts))
        talk.add(duplicate_ack)
    for ip_id in ip_ids:
        talk.wait(MS // 10)
        talk.add(_with_id(late, ip_id))
        talk.send(1, b"")
    assert [(each.code, each.severity) for each in talk.diagnose().findings] == [expected]


@pytest.mark.parametrize(("wait", "codes"), [(0, {"reordering"}), (200 * MS, {"tcp-loss", "capture-drop"})])
def test_a_segment_that_shows_only_after_its_ack(wait, codes):
    talk = Connection()
    first, late, third = (talk.next_segment(0, _send(msn)) for msn in (1, 2, 3))
    for frame in (first, third, talk.next_segment(1, b"")):
        talk.add(frame)
    talk.wait(wait)
    talk.add(late)
    assert talk.codes() == codes


@pytest.mark.parametrize("where", ["before", "after"])
@pytest.mark.parametrize(("fault", "code"), [({"kind": "reorder", "by": 4}, "reordering"), ({}, "tcp-loss")])
def test_a_fast_retransmission_of_what_was_only_overtaken(tmp_path, where, fault, code):
    made = scenario({"kind": "drop", "packet": 6, "where": where} | fault, carrier="iwarp", size=64, count=20)
    findings = written(tmp_path, made).diagnose().findings
    assert [(each.code, each.severity, each.count) for each in findings] == [(code, "warning", 1)]


@pytest.mark.parametrize(
    ("gaps", "silence", "arrive", "expected"),
    [
        ([2000, 2000], 2000, False, ["error"]),
        ([2000, 2000, 2000], 0, False, ["warning"]),
        ([2000, 2000], 0, False, []),
        ([2000], 2000, False, []),
        ([2000, 100, 2000], 2000, False, []),
        ([2000, 2000, 2000], 2000, True, []),
    ],
)
def test_a_black_hole_before_the_capture_point(gaps, silence, arrive, expected):
    talk = Connection()
    talk.send(0, _send(1))
    duplicate_ack = talk.next_segment(1, b"")
    talk.add(duplicate_ack)
    for at, size in enumerate(gaps):
        talk.next_segment(0, ib.DDPUntagged(msn=2 + 2 * at) / bytes(size))
        talk.send(0, _send(3 + 2 * at))
        talk.add(talk.next_segment(1, b"") if arrive else duplicate_ack)
    talk.wait(silence * MS)
    talk.ask("UD SEND Only", 0, 8)
    found = faults(talk.diagnose().findings)
    assert [(each.code, each.severity) for each in found] == [("mtu-black-hole", each) for each in expected]


@pytest.mark.parametrize("capture", [{"duplicate": True}, {"miss": [4]}, {"side": "a"}], ids=str)
def test_damage_that_tcp_drops_is_only_loss_in_a_poor_capture_too(tmp_path, capture):
    flow = {"carrier": "iwarp", "op": "read", "size": 64, "depth": 4, "count": 12}
    made = scenario({"kind": "corrupt", "packet": 6}, **flow, tables={"capture": capture})
    assert [each.code for each in faults(written(tmp_path, made).diagnose().findings)] == ["tcp-loss"]
