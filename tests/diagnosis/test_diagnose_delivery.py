"""Loss, timeouts, silence, reordering and waits: each with the near miss that must not raise it."""

from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ibscope import limits
from support.craft import opened
from support.dialogue import MS, MTU, US, Dialogue, faults

_SEQUENCE_NAK = 0x60


def test_loss_before_the_capture_point(talk):
    talk.exchange(0)
    after_gap = talk.write(2, 3)
    nak = talk.ack(1, _SEQUENCE_NAK)
    again = talk.write(1, 2, 3)
    talk.ack(3)
    found = talk.only("packet-loss", "warning")
    assert (found.flow, found.count, found.frames) == (1, 1, (after_gap, nak, again))
    assert (found.details["side"], found.stalled_ns) == ("before", 3 * talk.gap)
    assert found.repeated_bytes == 3 * len(talk.frames[0])
    assert talk.codes() == {"packet-loss"}


def test_loss_after_the_capture_point(talk):
    talk.exchange(0)
    original = talk.write(1, 2, 3)
    nak = talk.ack(1, _SEQUENCE_NAK)
    again = talk.write(1, 2, 3)
    talk.ack(3)
    found = talk.only("packet-loss")
    assert (found.frames, found.details["side"]) == ((original, nak, again), "after")
    assert talk.codes() == {"packet-loss"}
    [flow] = opened(talk.data()).flows()
    assert (flow.repeats, flow.naks, flow.messages.write, flow.payload_bytes) == (3, 1, 4, 4 * MTU)


def test_a_selective_repeat_is_one_loss_and_no_reordering(talk):
    talk.write(0, 2, 3)
    talk.ack(1, _SEQUENCE_NAK)
    talk.write(4, 1, 5)
    talk.ack(5)
    assert (talk.only("packet-loss").count, talk.codes()) == (1, {"packet-loss"})


def test_a_gap_that_is_acknowledged_is_the_captures_loss(talk):
    talk.exchange(0)
    after_gap = talk.write(3, 4)
    talk.ack(4)
    found = talk.only("capture-drop", "note")
    assert (found.count, found.frames) == (2, (after_gap,))


@pytest.mark.parametrize("lookahead", [2, 1 << 16])
def test_loss_of_the_very_first_packet(talk, monkeypatch, lookahead):
    monkeypatch.setattr(limits, "PAIRING_LOOKAHEAD", lookahead)
    talk.write(1, 2)
    talk.ack(0, _SEQUENCE_NAK)
    talk.wait(MS)
    talk.write(0, 1, 2)
    talk.wait(30 * MS)
    talk.ack(2)
    talk.only("packet-loss")


def test_a_nak_alone_proves_loss_but_not_where(talk):
    talk.ack(0)
    nak = talk.ack(1, _SEQUENCE_NAK)
    found = talk.only("packet-loss")
    assert (found.frames, found.details["side"]) == ((nak,), "unknown")


def test_a_nak_with_no_retransmission_says_so(talk):
    talk.exchange(0)
    talk.write(2)
    talk.ack(1, _SEQUENCE_NAK)
    assert "No retransmission" in talk.only("packet-loss").summary


def _read(talk, psn, packets, va=0):
    return talk.ask("READ Request", psn, va=va, r_key=7, dmalen=packets * MTU)


def _responses(talk, *parts):
    return [talk.answer(f"READ Response {part}", psn, MTU) for part, psn in parts]


@pytest.mark.parametrize("side", ["before", "after"])
@pytest.mark.parametrize("resumes_with", ["First", "Middle"])
def test_a_read_asked_again_from_its_middle(talk, side, resumes_with):
    _read(talk, 0, 4)
    _responses(talk, ("First", 0), *[("Middle", 1)] * (side == "after"), ("Middle", 2), ("Last", 3))
    again = _read(talk, 1, 3, va=MTU)
    _responses(talk, (resumes_with, 1), ("Middle", 2), ("Last", 3))
    talk.exchange(4)
    found = talk.only("packet-loss")
    assert (found.details["side"], found.frames[-1], talk.codes()) == (side, again, {"packet-loss"})
    [flow] = opened(talk.data()).flows()
    assert (flow.messages.read, flow.payload_bytes) == (1, 5 * MTU)


def test_pipelined_reads_take_their_psn_ranges_and_a_missing_response_is_the_captures(talk):
    _read(talk, 0, 3)
    _read(talk, 3, 3, va=9 * MTU)
    talk.write(6)
    _responses(talk, ("First", 0), ("Middle", 1), ("Last", 2))
    assert talk.codes() == set()
    _, after_gap = _responses(talk, ("First", 3), ("Last", 5))
    talk.ack(6)
    talk.exchange(7)
    assert talk.only("capture-drop", "note").frames == (after_gap,)


@pytest.mark.parametrize("packets", [1, 3])
def test_a_read_request_that_is_lost_while_the_mtu_is_unknown(talk, packets):
    _read(talk, 0, 1)
    _read(talk, 1 + packets, 1, va=9 * MTU)
    _responses(talk, ("Only", 0))
    talk.ack(1, _SEQUENCE_NAK)
    _read(talk, 1, packets, va=MTU)
    _read(talk, 1 + packets, 1, va=9 * MTU)
    _responses(talk, *([("Only", 1)] if packets == 1 else [("First", 1), ("Middle", 2), ("Last", 3)]))
    _responses(talk, ("Only", 1 + packets))
    assert (talk.only("packet-loss").details["side"], talk.codes()) == ("before", {"packet-loss"})


def test_a_whole_read_asked_again_at_once_is_no_mirror_copy(talk):
    _read(talk, 0, 3)
    _responses(talk, ("Middle", 1), ("Last", 2))
    _read(talk, 0, 3)
    _responses(talk, ("First", 0), ("Middle", 1), ("Last", 2))
    assert talk.only("packet-loss").details["side"] == "before"


def test_an_atomic_whose_answer_is_skipped(talk):
    for answered in ((0, 2), (1, 2)):
        for psn in range(answered[0], 3):
            talk.ask("FetchAdd", psn, va=8 * psn)
        for psn in answered:
            talk.answer("Atomic Acknowledge", psn)
    assert talk.only("packet-loss").details["side"] == "before"


@pytest.mark.parametrize(
    ("retries", "code"), [(1, "packet-loss"), (3, "needless-retry"), (7, "mtu-black-hole")]
)
def test_a_read_that_is_answered_here_and_asked_again(talk, retries, code):
    def whole():
        talk.ask("READ Request", 1, dmalen=4096)
        talk.answer("READ Response Only", 1, 4096)

    talk.exchange(0, size=64)
    talk.retry(whole, 1 + retries, 10 * MS)
    talk.only(code)


def test_reads_stamped_after_their_own_responses_are_healthy(talk):
    _read(talk, 0, 2)
    for psn in range(0, 12, 2):
        _responses(talk, ("First", psn), ("Last", psn + 1))
        if psn > 2:
            _read(talk, psn - 2, 2, va=psn * MTU)
    assert talk.faults() == []


@pytest.mark.parametrize("missed", range(8))
def test_a_dead_peer_stays_one_error_when_the_sniffer_misses_a_retry(talk, missed):
    talk.exchange(0)
    for attempt in range(8):
        talk.write(*range(1 + (attempt == missed), 4))
        talk.wait(67 * MS)
    talk.only("stopped-answering", "error")


def test_a_black_hole_seen_from_beyond_it(talk):
    talk.exchange(0)
    talk.ask("WRITE Last", 2, 1)
    talk.ack(1, _SEQUENCE_NAK)
    talk.retry(lambda: talk.ask("WRITE Last", 2, 1))
    assert "before the capture point" in talk.only("mtu-black-hole").advice


def test_a_capture_that_ends_during_needless_retries_shows_no_dead_peer(talk):
    for psn in (0, 1):
        talk.retry(lambda psn=psn: talk.write(psn), 4, 5 * MS)
        talk.wait(25 * MS)
        if not psn:
            talk.ack(0)
    talk.only("needless-retry")


def test_a_timeout(talk):
    talk.exchange(0)
    original = talk.write(1)
    [again] = talk.retry(lambda: talk.write(1), 1)
    talk.ack(1)
    talk.exchange(2)
    found = talk.only("timeout-retry", "warning")
    assert (found.frames, found.count, found.stalled_ns) == ((original, again), 1, 67 * MS + talk.gap)


def test_a_timeout_after_an_ack_that_was_lost_beyond_the_capture_point(talk):
    talk.exchange(0, 1)
    talk.wait(67 * MS)
    talk.exchange(1, 2)
    assert "The ACK had passed" in talk.only("timeout-retry").summary


def test_idling_and_slow_or_coalesced_acks_are_healthy(talk):
    talk.exchange(0)
    talk.wait(900 * MS)
    talk.write(1, 2, 3)
    talk.wait(50 * MS)
    talk.ack(3)
    talk.write(4)
    assert talk.codes() == set()


@pytest.mark.parametrize("waits", [(2, 4, 8, 16), (10, 10, 10)], ids=["backing off", "steady"])
def test_a_timer_shorter_than_the_round_trip(talk, waits):
    original = talk.write(0)
    retries = [talk.retry(lambda: talk.write(0), 1, wait * MS)[0] for wait in waits]
    talk.wait(32 * MS - sum(waits) * MS + (8 * MS if waits[0] == 2 else 0))
    for wait in (0, *waits):  # every copy is answered
        talk.wait(wait * MS)
        talk.ack(0)
    found = talk.only("needless-retry", "warning")
    assert {original, retries[0], retries[-1]} <= set(found.frames)
    assert (found.count, found.details["round_trip_ns"] // MS) == (len(waits), 40 if waits[0] == 2 else 32)


@pytest.mark.parametrize("losses", [1, 3])
def test_an_ack_lost_twice_on_a_lossy_connection_is_no_short_timer(talk, losses):
    for psn in range(0, 2 * losses, 2):
        talk.write(psn), talk.write(psn + 1)
        talk.ack(psn, _SEQUENCE_NAK)
        talk.exchange(psn), talk.exchange(psn + 1)
    talk.retry(lambda: talk.exchange(2 * losses), 3)
    talk.exchange(2 * losses + 1)
    assert talk.codes() == {"packet-loss", "timeout-retry"}


def test_needless_retries_seen_from_the_responders_side(talk):
    talk.exchange(0)
    talk.retry(lambda: talk.exchange(0), 3, 2 * MS)
    talk.exchange(1)
    talk.only("needless-retry")


def test_never_answered(talk):
    original = talk.write(0, 1)
    retries = talk.retry(lambda: talk.write(0, 1))
    found = talk.only("never-answered", "error")
    assert (found.count, found.frames, found.confidence) == (
        7,
        (original, retries[0], retries[-1]),
        "certain",
    )
    assert "(12)" in found.status
    assert talk.codes() == {"never-answered"}


def test_a_peer_that_stops_is_not_also_seven_timeouts(talk):
    talk.exchange(0, 1)
    original = talk.write(2)
    retries = talk.retry(lambda: talk.write(2))
    assert talk.only("stopped-answering", "error").frames == (original, retries[0], retries[-1])
    assert talk.codes() == {"stopped-answering"}
    talk.ack(2)
    assert talk.only("timeout-retry").count == 7


def test_answers_that_pass_the_capture_point_but_never_arrive(talk):
    talk.exchange(0, 1)
    talk.retry(lambda: talk.exchange(1))
    assert "pass the capture point" in talk.only("stopped-answering").summary


def test_link_local_addresses_are_pointed_out_when_nothing_answers():
    talk = Dialogue("ipv6")
    request = talk.build(0, "SEND Only", 0, 8)
    request["IPv6"].src, request["IPv6"].dst = "fe80::1", "fe80::2"
    talk.retry(lambda: talk.add(request), 8)
    assert "link-local" in talk.only("never-answered").advice


def test_an_mtu_black_hole_names_the_largest_size_that_passed(talk):
    talk.exchange(0, size=64)
    talk.exchange(1, size=1024)
    passed = len(talk.frames[-2])
    original = talk.write(2, size=4096)
    talk.retry(lambda: talk.write(2, size=4096))
    found = talk.only("mtu-black-hole", "error")
    assert (found.frames[0], found.details["largest_passed"]) == (original, passed)
    assert str(passed) in found.summary


def test_a_black_hole_that_lets_the_last_packet_through_is_not_also_loss(talk):
    def message():
        talk.ask("WRITE First", 1, 2048, dmalen=2049)
        return talk.ask("WRITE Last", 2, 1)

    talk.exchange(0, size=1024)
    message()
    talk.ack(1, _SEQUENCE_NAK)
    message()
    talk.retry(message, 6)
    assert (talk.only("mtu-black-hole").confidence, talk.codes()) == ("likely", {"mtu-black-hole"})


def test_it_is_no_black_hole_if_that_size_passed_before(talk):
    talk.exchange(0, size=4096)
    talk.retry(lambda: talk.write(1, size=4096), 8)
    talk.only("stopped-answering")


def test_reordering_without_repeats_is_a_note(talk):
    talk.ask("WRITE First", 0, MTU, dmalen=5 * MTU)
    early = talk.ask("WRITE Middle", 3, MTU)
    late = talk.ask("WRITE Middle", 1, MTU)
    talk.ask("WRITE Middle", 2, MTU)
    talk.ask("WRITE Last", 4, MTU)
    talk.ask("WRITE Only with Immediate", 5, dmalen=0)  # as NCCL sends under adaptive routing
    talk.ack(5)
    found = talk.only("reordering", "note")
    assert (found.count, found.frames[:2], talk.codes()) == (2, (early, late), {"reordering"})


def test_reordering_that_draws_a_nak_is_a_warning_and_no_loss(talk):
    talk.write(0, 2, 1, 3)
    nak = talk.ack(1, _SEQUENCE_NAK)
    talk.write(1, 2, 3)
    talk.ack(3)
    assert nak in talk.only("reordering", "warning").frames


def test_a_packet_after_its_own_ack_is_no_drop(talk):
    talk.exchange(0)
    talk.ack(1)
    talk.write(1)
    talk.exchange(2)
    assert talk.codes() <= {"reordering"}


def _not_ready(talk, psn):
    talk.ask("SEND Only", psn, 64)
    nak = talk.ack(psn, 0x20 | 14)
    talk.wait(1280 * US)
    return nak


def test_rnr_waits_are_added_up(talk):
    talk.exchange(0)
    naks = [_not_ready(talk, 1) for _ in range(3)]
    talk.ask("SEND Only", 1, 64)
    talk.ack(1)
    found = talk.only("rnr-stall", "warning")
    assert (found.count, naks[0] in found.frames, found.stalled_ns // US) == (3, True, 3 * 1280 + 30)
    assert "1.28 ms" in found.summary


def test_rnr_retries_that_run_out_are_an_error_unless_the_capture_just_ends(talk):
    for _ in range(5):
        _not_ready(talk, 0)
    talk.only("rnr-stall", "warning")
    talk.wait(1000 * MS)
    talk.qps = 0x21, 0x22
    talk.exchange(5000)
    assert "(13)" in talk.only("rnr-stall", "error").status


@pytest.mark.parametrize(("credits", "idle", "stalls"), [(0, 0, True), (0, 500 * MS, False), (3, 0, False)])
def test_a_sender_that_waits_for_credits(talk, credits, idle, stalls):
    talk.ask("SEND Only", 0, 64)
    starved = talk.ack(0, credits)
    talk.wait(20 * MS)
    granted = talk.ack(0, 4)
    talk.wait(idle)
    resumed = talk.ask("SEND Only", 1, 64)
    talk.ack(1, 3)
    expected = [("credit-stall", (starved, granted, resumed), 20 * MS + talk.gap)]
    assert [
        (each.code, each.frames, each.stalled_ns) for each in talk.diagnose().findings
    ] == expected * stalls


@pytest.mark.parametrize("transport", ["XRC", "UC"])
def test_the_other_connected_transports(transport):
    talk = Dialogue("ib")
    for psn in (0, 2, 3):
        talk.ask(f"{transport} SEND Only", psn, 8)
    if transport == "UC":
        assert talk.only("capture-drop", "note").confidence == "possible"
    else:
        talk.answer("XRC Acknowledge", 1, syndrome=_SEQUENCE_NAK)
        talk.only("packet-loss")


def test_a_qp_used_again_from_the_same_psn_is_healthy(talk):
    talk.exchange(0, 1, 2, 3)
    talk.wait(5000 * MS)
    talk.exchange(0, 1, 2, size=64)
    assert talk.codes() == set()


def _go_back_n(talk, random, side, count=300):
    """A requester with a window of 8, and a responder that NAKs each gap once. Returns the gaps."""
    sent = expected = acked = gaps = 0
    is_nak_sent, answers, tick = False, [], 0
    lost = set(random.sample(range(5, count - 30, 20), 4))
    while acked < count:
        tick += 1
        if answers and answers[0][0] <= tick:
            _, psn, is_nak = answers.pop(0)
            talk.ack(psn, _SEQUENCE_NAK if is_nak else 0x1F)
            acked, sent = (psn, psn) if is_nak else (psn + 1, sent)
        elif sent < min(acked + 8, count):
            part = ("First", "Middle", "Last")[sent % 3]
            if not (sent in lost and side == "before"):
                talk.ask(
                    f"WRITE {part}", sent, MTU, **({"dmalen": 3 * MTU, "va": sent} if part == "First" else {})
                )
            if sent in lost:
                lost.remove(sent)
            elif sent == expected:
                expected, is_nak_sent = expected + 1, False
                answers += [(tick + random.randint(1, 4), sent, False)] * (part == "Last")
            elif sent > expected and not is_nak_sent:
                answers.append((tick + random.randint(1, 4), expected, True))
                is_nak_sent, gaps = True, gaps + 1
            sent += 1
    return gaps


@settings(max_examples=20)
@given(
    seed=st.integers(0, 2**32),
    side=st.sampled_from(["before", "after"]),
    lookahead=st.sampled_from([16, 1 << 16]),
    copies=st.integers(1, 2),
)
def test_simulated_losses_are_counted_and_placed_even_when_mirrored_twice(seed, side, lookahead, copies):
    random = Random(seed)
    talk = Dialogue(base=random.choice((0, 2**24 - 100)))
    gaps = _go_back_n(talk, random, side)
    talk.frames, talk.times = (
        [each for each in values for _ in range(copies)] for values in (talk.frames, talk.times)
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "PAIRING_LOOKAHEAD", lookahead)
        findings = talk.diagnose().findings
    assert [(each.code, each.count, each.details["side"]) for each in faults(findings)] == [
        ("packet-loss", gaps, side)
    ]
    assert len(findings) == copies


def _two_reads(talk):
    """The first has PSNs 0 to 2, and a WRITE lies between them."""
    talk.ask("READ Request", 0, va=0, dmalen=3 * MTU)
    talk.write(3)
    talk.ask("READ Request", 4, va=1 << 20, dmalen=8)
    talk.answer("READ Response First", 0, MTU)
    talk.answer("READ Response Middle", 1, MTU)


def test_a_lost_last_response_is_asked_for_alone_while_another_read_waits(talk):
    _two_reads(talk)
    talk.ack(3)
    talk.wait(MS)
    talk.ask("READ Request", 2, va=2 * MTU, dmalen=MTU)
    talk.write(3)
    talk.ask("READ Request", 4, va=1 << 20, dmalen=8)
    talk.answer("READ Response Only", 2, MTU)
    talk.ack(3)
    talk.answer("READ Response Only", 4, 8)
    assert talk.codes() == {"packet-loss"}


def test_an_only_response_that_nobody_asked_for_breaks_the_order(talk):
    _two_reads(talk)
    talk.answer("READ Response Only", 2, MTU)
    assert "opcode order" in talk.only("protocol-violation").summary


def test_a_read_asked_again_at_once_and_then_by_the_timer_lost_its_responses(talk):
    for wait in (0, 0, 67 * MS):
        talk.wait(wait)
        talk.ask("READ Request", 0, dmalen=8)
        talk.answer("READ Response Only", 0, 8)
    talk.only("packet-loss")


def test_what_follows_a_long_read_in_a_quick_rewind_is_no_mirror_copy(talk):
    for responses in ([("Last", 1)], [("First", 0), ("Last", 1)]):
        _read(talk, 0, 2)
        talk.write(2)
        _responses(talk, *responses)
    talk.ack(2)
    [flow] = opened(talk.data()).flows()
    assert (talk.codes(), flow.repeats) == ({"packet-loss"}, 3)


def test_a_naks_rewind_may_begin_inside_a_read_that_an_earlier_round_has_half_answered(talk):
    def read(psn, count):
        talk.ask("READ Request", psn, va=psn * MTU, dmalen=count * MTU)

    def respond(first, *places):
        for psn, place in enumerate(places, first):
            talk.answer(f"READ Response {place}", psn, MTU)

    for is_first in (True, False):
        read(0, 2)
        talk.write(2)
        read(3, 5)
        read(8, 1)
        respond(1, *["Last"] * is_first)
    talk.wait(MS)
    talk.ack(2, 0x60)
    respond(0, "First", "Last")
    talk.ack(2)
    respond(3, "First", "Middle")
    read(5, 3)
    read(8, 1)
    talk.wait(2 * MS)
    for first in ("Middle", "First"):
        respond(5, first, "Middle", "Last", "Only")
    talk.exchange(9)
    assert talk.codes() == {"packet-loss"}
