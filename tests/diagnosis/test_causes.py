"""Each cause of a retry or a stall, on the smallest dialogue that shows it."""

import textwrap
from random import Random

import numpy as np
import pytest

from ibscope.analysis.diagnosis import causes
from ibscope.analysis.diagnosis.episodes import explainer
from support.craft import segment
from support.dialogue import MS, MTU, US, Dialogue, faults
from support.generating import scenario, written

_SEQUENCE_NAK, _RNR_NAK = 0x60, 0x20 | 14
_REQUESTER, _RESPONDER = "192.0.2.1", "192.0.2.2"


@pytest.fixture
def talk():
    return Dialogue()


def _read(talk, psn, length, va=0):
    return talk.ask("READ Request", psn, va=va, r_key=7, dmalen=length)


def _lose(talk, psn, is_seen):
    talk.write(*range(psn + (not is_seen), psn + 3))
    talk.ack(psn, _SEQUENCE_NAK)
    talk.write(*range(psn, psn + 3))
    talk.ack(psn + 2)


@pytest.mark.parametrize(("is_seen", "toward"), [(True, _RESPONDER), (False, _REQUESTER)])
def test_a_loss_names_its_cause_and_the_end_that_it_lies_toward(talk, is_seen, toward):
    talk.exchange(0)
    _lose(talk, 1, is_seen)
    found = talk.only("packet-loss")
    assert (found.details["cause"], found.details["toward"], found.confidence) == (
        "request_lost",
        [toward],
        "certain",
    )


@pytest.mark.parametrize(("is_answered", "confidence"), [(True, "certain"), (False, "likely")])
def test_a_timeout_is_certain_only_once_its_retry_is_answered(talk, is_answered, confidence):
    talk.exchange(0)
    talk.write(1)
    talk.retry(lambda: talk.exchange(1) if is_answered else talk.write(1), times=1)
    assert talk.only("timeout-retry").confidence == confidence


def test_a_nak_that_is_never_obeyed_may_follow_an_rnr_nak_as_on_the_other_qps(talk):
    for qps, syndrome in (((0x11, 0x12), _RNR_NAK), ((0x21, 0x22), _SEQUENCE_NAK)):
        talk.qps, talk.base = qps, 1000 * qps[0]
        talk.exchange(0)
        talk.ask("SEND Only", 1, 8)
        talk.ask("SEND Only", 2, 8)
        talk.ack(1, syndrome)
    found = {each.code: each.confidence for each in faults(talk.diagnose().findings)}
    assert found == {"rnr-stall": "certain", "packet-loss": "likely"}


@pytest.mark.parametrize(("lacks_response", "code"), [(True, "packet-loss"), (False, "timeout-retry")])
def test_retries_after_a_refusal_show_one_loss_and_not_two(talk, lacks_response, code):
    talk.exchange(0)
    for psn in (1, 2, 3):
        _read(talk, psn, 8)
    for psn in (1, 2)[lacks_response:]:
        talk.answer("READ Response Only", psn, 8, syndrome=0x1F)
    for psn in (1, 2, 3) if lacks_response else ():
        _read(talk, psn, 8)
    talk.ack(3, 0x62)
    talk.retry(lambda: _read(talk, 1 if lacks_response else 3, 8))
    refusal, *others = faults(talk.diagnose().findings)
    assert (refusal.code, [each.code for each in others]) == ("nak-remote-access", [code])
    assert "RETRY_EXC" in refusal.status


def test_a_rewind_that_an_earlier_rnr_nak_set_off_is_no_loss(talk):
    talk.exchange(0)
    talk.ask("SEND Only", 1, 8)
    talk.ack(1, 0x21)
    talk.wait(10 * US)
    for _ in range(2):
        talk.ask("SEND Only", 1, 8)
        talk.ack(1)
    assert talk.codes() == {"rnr-stall"}


def test_asking_again_for_the_response_that_overtook_is_no_loss(talk):
    def ask(*psns):
        for psn in psns:
            _read(talk, psn, 8)

    def answer(*psns):
        for psn in psns:
            talk.answer("READ Response Only", psn, 8, syndrome=0x1F)

    talk.exchange(0)
    ask(1, 2, 3)
    answer(2, 1, 3)
    ask(1, 2, 3)
    answer(1, 2, 3)
    ask(2, 3)
    answer(2, 3)
    assert talk.faults() == ["reordering"]


def test_a_read_that_a_rewind_lacks_was_not_lost_beyond_the_capture_point(talk):
    talk.exchange(0)
    for psn in (1, 2):
        _read(talk, psn, 8)
    talk.write(4)
    for psn in (1, 2):
        talk.answer("READ Response Only", psn, 8, syndrome=0x1F)
    talk.ack(3, _SEQUENCE_NAK)
    _read(talk, 1, 8)
    talk.write(3, 4)
    talk.answer("READ Response Only", 1, 8, syndrome=0x1F)
    talk.ack(4)
    talk.wait(2 * MS)
    _read(talk, 2, 8)
    talk.answer("READ Response Only", 2, 8, syndrome=0x1F)
    assert talk.only("packet-loss").details["toward"] == [_REQUESTER]


def test_reordering_is_not_certain_when_the_sniffer_drops_packets(talk):
    talk.exchange(0, 2, 3, 5, 6, 8, 9, 10)
    talk.write(12, 11)
    talk.ack(11, _SEQUENCE_NAK)
    talk.exchange(11, 12)
    assert talk.only("reordering").confidence == "likely"


def test_a_gap_names_no_side_when_the_sniffer_drops_packets_too(talk):
    talk.exchange(0, 2, 3, 5, 6, 8, 9, 10, 11, 12, 13, 14, 15)
    _lose(talk, 16, is_seen=False)
    found = talk.only("packet-loss")
    assert found.details["toward"] == []
    assert "on that side" not in found.advice


def test_a_retransmission_lost_before_the_capture_point_is_not_placed_after_it(talk):
    talk.exchange(0)
    talk.write(2, 3, 4)
    talk.ack(1, _SEQUENCE_NAK)
    talk.write(1, 2, 4)
    talk.ack(3, _SEQUENCE_NAK)
    talk.exchange(3, 4)
    found = talk.only("packet-loss")
    assert (found.count, found.details["toward"]) == (2, [_REQUESTER])


def test_a_sequence_nak_after_an_rnr_nak_is_no_loss(talk):
    for psn in (0, 1):
        talk.ask("SEND Only", psn, 64)
    talk.ack(0, _RNR_NAK), talk.ack(0, _SEQUENCE_NAK)
    talk.wait(1280 * US)
    for psn in (0, 1):
        talk.ask("SEND Only", psn, 64)
    talk.ack(1)
    assert (talk.only("rnr-stall").count, talk.codes()) == (1, {"rnr-stall"})


@pytest.mark.parametrize(
    ("opcode", "is_paging"), [("WRITE Only", True), ("WRITE Only with Immediate", False)]
)
def test_an_rnr_nak_to_a_request_that_needs_no_receive(talk, opcode, is_paging):
    talk.ask(opcode, 0, 64)
    talk.ack(0, _RNR_NAK)
    talk.wait(1280 * US)
    talk.ask(opcode, 0, 64)
    talk.ack(0)
    summary = talk.only("rnr-stall").summary
    assert ("page fault" in summary, "no receive posted" in summary) == (is_paging, not is_paging)


def test_an_rnr_nak_is_judged_by_its_own_request_and_not_by_those_behind_it(talk):
    talk.write(0)
    talk.ask("WRITE Only with Immediate", 1)
    talk.ack(0, _RNR_NAK)
    assert "page fault" in talk.only("rnr-stall").summary


def test_a_black_hole_for_responses_is_no_short_timer_if_earlier_requests_were_in_time(talk):
    def read():
        _read(talk, 2, 4096)
        talk.answer("READ Response Only", 2, 4096)

    talk.exchange(0, 1, size=64)
    read()
    talk.retry(read, after=4200 * US)
    talk.only("mtu-black-hole", "error")


def test_an_rnr_nak_early_in_a_long_write_is_no_lack_of_receives(talk):
    talk.ask("WRITE First", 0, MTU, dmalen=40 * MTU)
    talk.ask("WRITE Middle", 1, MTU)
    talk.ack(0, _RNR_NAK)
    assert "page fault" in talk.only("rnr-stall").summary


@pytest.mark.parametrize(("opcode", "words"), [("WRITE Only", "page fault"), ("SEND Only", "never posted")])
def test_why_a_receiver_never_became_ready(talk, opcode, words):
    for _ in range(7):
        talk.ask(opcode, 0, 64)
        talk.ack(0, _RNR_NAK)
        talk.wait(1280 * US)
    talk.wait(1000 * MS)
    talk.add(segment(b"", 0, "S"))
    assert words in talk.only("rnr-stall", "error").summary


def test_doubt_names_the_other_cause_and_how_to_tell(talk):
    talk.exchange(0)
    talk.retry(lambda: talk.exchange(0), 1)
    talk.exchange(1)
    found = talk.only("timeout-retry")
    assert (found.confidence, found.details["other_causes"]) == ("likely", ["timer_too_short"])
    assert "longer QP timeout" in found.advice


def test_a_black_hole_under_a_read_is_no_wrong_starting_psn(talk):
    def attempt():
        _read(talk, 0, 4096 + 100)
        talk.answer("READ Response Last", 1, 100, msn=1)

    talk.retry(attempt, 7)
    assert talk.only("mtu-black-hole", "error").details["toward"] == [_RESPONDER]


def test_a_first_read_that_the_responder_takes_for_a_duplicate(talk):
    def attempt():
        _read(talk, 0, 8), _read(talk, 1, 8, va=8)
        talk.answer("READ Response Only", 1, 8, msn=1)

    talk.retry(attempt, 7)
    assert "starting PSN" in talk.only("protocol-violation", "error").summary


@pytest.mark.parametrize("msn", [0, 5])
def test_acks_for_nothing_that_was_sent(talk, msn):
    for psn in range(4):
        talk.write(psn)
        talk.ack(1_000_000, msn=msn)
    assert talk.faults() == ["protocol-violation"] * (msn == 0)


@pytest.mark.parametrize(("next_psn", "is_mismatch"), [(8, True), (2, False)])
def test_reads_that_take_psns_for_another_mtu(talk, next_psn, is_mismatch):
    _read(talk, 0, 8192), _read(talk, next_psn, 8192, va=8192)
    talk.answer("READ Response First", 0, 4096), talk.answer("READ Response Last", 1, 4096)
    talk.ack(2, _SEQUENCE_NAK)
    _read(talk, 2, 8192, va=8192)
    talk.answer("READ Response First", 2, 4096), talk.answer("READ Response Last", 3, 4096)
    [found] = faults(talk.diagnose().findings)
    assert ("path MTU" in found.summary, found.code == "packet-loss") == (is_mismatch, not is_mismatch)


@pytest.mark.parametrize(
    ("lost", "is_livelock"), [((5, 5, 5, 5), True), ((6, 3, 7, 4), True), ((2, 4, 6, 7), False)]
)
def test_going_back_to_the_start_of_the_message(talk, lost, is_livelock):
    def send(count):
        talk.ask("WRITE First", 0, MTU, dmalen=10 * MTU)
        for psn in range(1, count):
            talk.ask("WRITE Last" if psn == 9 else "WRITE Middle", psn, MTU)

    for psn in lost:
        send(psn + 2)
        talk.ack(psn, _SEQUENCE_NAK)
    send(2 if is_livelock else 10)
    if not is_livelock:
        talk.ack(9)
    found = talk.only("packet-loss", "error" if is_livelock else "warning")
    assert "go-back-0" in found.summary
    assert ("never completes" in found.summary) == is_livelock


@pytest.mark.parametrize(("last", "severity"), [(4, "error"), (10, "warning")])
def test_a_read_that_starts_again_after_each_loss(talk, last, severity):
    for count in (6, 3, 8, 5, last):
        _read(talk, 0, 10 * MTU)
        for psn in range(count):
            talk.answer(
                f"READ Response {'First' if psn == 0 else 'Last' if psn == 9 else 'Middle'}", psn, MTU
            )
    assert ("go-back-0" in talk.only("packet-loss", severity).summary) == (severity == "error")


@pytest.mark.parametrize(("silence", "confidence"), [(0, "likely"), (1000 * MS, "certain")])
def test_a_timer_that_backs_off_is_not_spent_after_seven_retries(talk, silence, confidence):
    talk.exchange(0)
    talk.write(1)
    for retry in range(7):
        talk.wait(256 * US << retry)
        talk.write(1)
    talk.wait(silence)
    talk.add(segment(b"", 0, "S"))
    assert talk.only("stopped-answering").confidence == confidence


@pytest.mark.parametrize(("retries", "verdict"), [(0, "healthy"), (1, "inconclusive")])
def test_a_retry_whose_answers_take_another_link_is_not_healthy(talk, retries, verdict):
    for psn in range(10):
        talk.write(psn)
        if psn == 5:
            talk.retry(lambda: talk.write(5), retries)
        talk.ack(50_000 + psn, msn=9 + psn)  # for another connection
    assert talk.diagnose().verdict == verdict


def _generated_losses(tmp_path):
    return written(tmp_path, scenario({"kind": "drop", "probability": 0.01}, count=600, size="8k", qps=2))


def _losses_with_repeated_naks(tmp_path):
    talk, chance = Dialogue(), Random(1)
    talk.exchange(0)
    for psn in range(1, 400, 5):
        talk.write(*range(psn + chance.randrange(2), psn + 2))
        for later in range(psn + 2, psn + 5):
            talk.write(later)
            if later == psn + 2 or chance.random() < 0.7:
                talk.ack(psn, _SEQUENCE_NAK)
        talk.wait(chance.randrange(100 * US))
        talk.write(*range(psn, psn + 5))
        talk.ack(psn + 4)
    return talk


@pytest.mark.parametrize("losses", [_generated_losses, _losses_with_repeated_naks])
def test_the_shortcut_for_alike_losses_gives_what_explaining_each_would(tmp_path, monkeypatch, losses):
    capture = losses(tmp_path)

    def totals():
        found = faults(capture.diagnose().findings)
        return sorted(
            (each.flow, each.code, each.count, each.stalled_ns, each.repeated_bytes, each.summary)
            for each in found
        )

    quick, explain = totals(), explainer.Explainer.explain

    def one_by_one(self, episodes, runs):
        assert np.mean(episodes["shape"] != 0) > 0.5
        episodes["shape"] = 0
        explain(self, episodes, runs)

    monkeypatch.setattr(explainer.Explainer, "explain", one_by_one)
    assert totals() == quick
    assert sum(count for _, _, count, *_ in quick) > 20


def test_a_new_file_is_all_that_a_new_cause_needs(talk, tmp_path, monkeypatch):
    (tmp_path / "full_moon.py").write_text(
        textwrap.dedent("""
            from ibscope.analysis.diagnosis.episodes.cause import Cause, Fit, Statement

            class FullMoon(Cause):
                code, phrase = "full-moon", "the moon was full"

                def fits(self, retry):
                    return Fit(is_proven=True)

                def state(self, verdict, context):
                    return Statement("The moon was full.", "Wait a week.")

            CAUSES = [FullMoon]
        """)
    )
    monkeypatch.setattr(causes, "__path__", [str(tmp_path)])
    monkeypatch.setattr(explainer, "causes", explainer.causes.__wrapped__)
    talk.exchange(0)
    talk.wait(67 * MS)
    talk.exchange(0, 1)
    assert talk.only("full-moon").details["cause"] == "full_moon"


def test_a_slow_requester_that_asks_for_a_few_reads_again_has_no_short_timer(talk):
    for psn in range(0, 60, 2):
        for _ in range(1 + (psn % 20 == 10)):
            talk.wait(1200 * US)
            _read(talk, psn, 2 * MTU)
            talk.answer("READ Response First", psn, MTU), talk.answer("READ Response Last", psn + 1, MTU)
    assert talk.only("packet-loss").count == 3


def _with_bit_flipped(frame, psn_bit):
    at = 53 - psn_bit // 8
    return frame[:at] + bytes([frame[at] ^ 1 << psn_bit % 8]) + frame[at + 1 :]


@pytest.mark.parametrize("bit", [7, 17, 19, 23])
def test_a_damaged_psn_in_an_ack_begins_no_other_connection(talk, bit):
    talk.exchange(0, 1)
    talk.write(2)
    talk.add(_with_bit_flipped(talk.build(1, "Acknowledge", 2), bit))
    talk.wait(67 * MS)
    talk.exchange(2, 3, 4)
    assert (talk.faults(), talk.diagnose().flows) == (["bad-icrc"], 1)


@pytest.mark.parametrize("bit", [1, 7, 21])
def test_a_damaged_psn_in_the_first_request_explains_its_nak(talk, bit):
    talk.add(_with_bit_flipped(talk.build(0, "WRITE Only", 0, MTU), bit))
    talk.write(1, 2)
    talk.ack(0, _SEQUENCE_NAK)
    talk.exchange(0, 1, 2, 3)
    assert talk.faults() == ["bad-icrc"]


def test_a_quick_answer_after_a_long_timeout_does_not_prove_the_timer_short(talk):
    """The first answers waited in a queue, which is empty by the time of the retry."""
    talk.write(*range(6))
    talk.wait(200 * US)
    talk.ack(0)
    talk.ack(4)
    talk.wait(67 * MS)
    talk.exchange(5)
    assert talk.faults() == ["timeout-retry"]


def test_the_first_request_of_a_capture_may_come_after_its_retransmission():
    talk = Dialogue("ipv6")
    talk.write(1, 2)
    talk.ack(0, _SEQUENCE_NAK)
    talk.write(0, 1, 2)
    talk.ack(2)
    talk.write(0)
    assert talk.faults() == ["reordering"]


def test_an_early_nak_for_a_later_packet_does_not_prove_reordering(talk):
    talk.write(*range(8))
    talk.wait(200 * US)
    talk.ack(0)
    talk.ack(2, _SEQUENCE_NAK)
    talk.write(*range(2, 8))
    talk.ack(5, _SEQUENCE_NAK)
    talk.exchange(5, 6, 7)
    assert talk.faults() == ["packet-loss"]


@pytest.mark.parametrize(("packets", "toward"), [(5, [_REQUESTER]), (129, [])])
def test_a_full_window_in_mid_message_is_no_sign_of_a_lost_tail(talk, packets, toward):
    def send(count):
        talk.ask("WRITE First", 1, MTU, dmalen=(packets + 1) * MTU)
        for psn in range(2, count + 1):
            talk.ask("WRITE Last" if psn > packets else "WRITE Middle", psn, MTU)

    talk.exchange(0)
    send(packets)
    talk.wait(67 * MS)
    send(packets + 1)
    talk.ack(packets + 1)
    assert talk.only("timeout-retry").details["toward"] == toward


def test_timeouts_whose_first_packet_is_missing_are_not_placed_after_the_capture_point(talk):
    talk.exchange(0)
    talk.write(2, 3, 4)
    talk.ack(1, _SEQUENCE_NAK)
    talk.write(1, 3, 4)
    talk.ack(2, _SEQUENCE_NAK)
    for first in (3, 2):
        talk.wait(67 * MS)
        talk.write(*range(first, 5))
    talk.ack(4)
    sides = {side for each in faults(talk.diagnose().findings) for side in each.details["toward"]}
    assert sides == {_REQUESTER}


def test_a_nak_for_the_gap_in_an_earlier_round_is_not_placed_after_the_capture_point(talk):
    talk.exchange(0)
    _read(talk, 1, 8)
    talk.write(2, 4)
    talk.answer("READ Response Only", 1, 8)
    talk.ack(2)
    talk.wait(200 * US)
    _read(talk, 1, 8)
    talk.write(2, 3, 4)
    talk.ack(3, _SEQUENCE_NAK)
    talk.answer("READ Response Only", 1, 8)
    talk.exchange(3, 4)
    assert talk.only("packet-loss").details["toward"] == [_REQUESTER]  # for the READ's response


def test_an_answered_atomic_that_comes_again_at_once_is_a_copy(talk):
    talk.exchange(0)
    for _ in range(2):
        talk.gap = 15 * US
        talk.ask("FetchAdd", 1, va=8, r_key=7)
        talk.answer("Atomic Acknowledge", 1)
    talk.exchange(2)
    assert talk.faults() == []


def test_a_read_resumed_at_a_rounded_address_is_no_reused_psn(talk):
    """Linux rounds the address down to its own MTU, which here is larger than the responder's."""

    def respond(*psns):
        for psn in psns:
            place = "First" if psn == 1 else "Last" if psn == 16 else "Middle"
            talk.answer(f"READ Response {place}", psn, MTU)

    talk.exchange(0)
    _read(talk, 1, 16 * MTU)
    respond(1, 2, 3, 5, 6)
    _read(talk, 4, 13 * MTU)
    respond(*range(4, 17))
    assert talk.faults() == ["packet-loss"]
