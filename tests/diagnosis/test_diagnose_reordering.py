"""Reordering is no loss, wherever the capture shows that the packet arrived."""

import pytest

from support.dialogue import MS, MTU, US
from support.generating import scenario, written

_SEQUENCE_NAK = 0x60


def _read(talk, psn, packets, va=0):
    return talk.ask("READ Request", psn, va=va, r_key=7, dmalen=packets * MTU)


def _responses(talk, *psns, first=0, last=3):
    parts = {first: "First", last: "Last"}
    return [talk.answer(f"READ Response {parts.get(psn, 'Middle')}", psn, MTU) for psn in psns]


def test_responses_that_are_only_reordered(talk):
    _read(talk, 0, 4)
    _responses(talk, 0, 2, 1, 3)
    talk.exchange(4)
    assert (talk.only("reordering").severity, talk.codes()) == ("note", {"reordering"})


@pytest.mark.parametrize("asked_from", [1, 2], ids=["the late one", "the one that overtook"])
@pytest.mark.parametrize(("order", "code"), [((0, 2, 1, 3), "reordering"), ((0, 1, 2, 3), "packet-loss")])
def test_a_read_asked_again_for_reordered_responses(talk, asked_from, order, code):
    _read(talk, 0, 4)
    _responses(talk, *order)
    _read(talk, asked_from, 4 - asked_from, va=asked_from * MTU)
    _responses(talk, *range(asked_from, 4), first=asked_from)
    summary = talk.only(code, "warning").summary
    assert talk.codes() == {code}
    assert "nothing was sent again" not in summary


def test_a_request_that_is_lost_twice_and_then_sent_by_the_timer_was_not_late(talk):
    talk.exchange(0)
    talk.write(2)
    talk.ack(1, _SEQUENCE_NAK)
    talk.write(2), talk.write(3)
    talk.wait(500 * MS)
    for psn in (1, 2, 3):
        talk.exchange(psn)
    assert talk.codes() == {"packet-loss", "timeout-retry"}


def test_packets_of_two_rounds_do_not_overtake_one_another(talk):
    talk.exchange(0)
    for psn in (1, 2, 3, 5, 6):
        talk.write(psn)
    talk.wait(5 * MS)
    for psn in (1, 2, 4, 6):  # 3 and 5 were last seen in the first round
        talk.write(psn)
    talk.ack(4, _SEQUENCE_NAK)
    for psn in (4, 5, 6):
        talk.exchange(psn)
    assert "reordering" not in talk.codes()


def test_reordering_elsewhere_in_the_read_does_not_explain_a_loss(talk):
    _read(talk, 0, 6)
    _responses(talk, 0, 2, 1, 3, 4, 5, last=5)
    _read(talk, 4, 2, va=4 * MTU)
    _responses(talk, 4, 5, first=4, last=5)
    talk.only("packet-loss")


@pytest.mark.parametrize("turns_up", [True, False])
def test_a_response_that_turns_up_after_it_was_asked_for_again(talk, turns_up):
    _read(talk, 0, 4)
    _responses(talk, 0, 2)
    _read(talk, 1, 3, va=MTU)
    _responses(talk, *[1] * turns_up, 3)
    _responses(talk, 1, 2, 3, first=1)
    talk.only("reordering" if turns_up else "packet-loss", "warning")


@pytest.mark.parametrize("turns_up", [True, False])
def test_responses_that_are_slower_than_the_timer(talk, turns_up):
    _read(talk, 0, 4)
    _responses(talk, 0, 1)
    talk.retry(lambda: _read(talk, 2, 2, va=2 * MTU), 1)
    talk.wait(20 * MS)
    _responses(talk, *[2, 3] * turns_up)
    _responses(talk, 2, 3, first=2)
    talk.only("needless-retry" if turns_up else "packet-loss")


@pytest.mark.parametrize("is_repeat", [False, True])
def test_a_read_request_that_shows_only_after_its_responses(talk, is_repeat):
    for psn in (0, 2, 4):
        if psn != 2 or is_repeat:
            _read(talk, psn, 2, va=psn * MTU)
    _responses(talk, 0, 1, last=1)
    _responses(talk, 2, 3, first=2)
    _read(talk, 2, 2, va=2 * MTU)
    _responses(talk, 4, 5, first=4, last=5)
    assert talk.codes() == {"packet-loss" if is_repeat else "reordering"}


@pytest.mark.parametrize("answered", [0, 1])
def test_reordered_reads_while_the_mtu_is_unknown(talk, answered):
    for psn in (0, 1, 3, 2):
        _read(talk, psn, 1, va=psn * MTU)
        if psn < answered:
            talk.answer("READ Response Only", psn, MTU)
    for psn in range(answered, 4):
        talk.answer("READ Response Only", psn, MTU)
    assert talk.codes() == {"reordering"}


@pytest.mark.parametrize("late", [[1], []])
def test_a_packet_that_turns_up_between_its_nak_and_the_rewind(talk, late):
    talk.write(0, 2, 3)
    talk.ack(1, _SEQUENCE_NAK)
    talk.write(*late, 1, 2, 3)
    talk.ack(3)
    talk.only("reordering" if late else "packet-loss", "warning")


@pytest.mark.parametrize("sign", ["ACK", "NAK", None])
def test_a_responder_that_gets_past_its_nak_before_the_rewind(talk, sign):
    talk.write(0, 1, 2, 3)
    talk.ack(1, _SEQUENCE_NAK)
    talk.wait(200 * US)
    if sign:
        talk.ack(*{"ACK": (1,), "NAK": (2, _SEQUENCE_NAK)}[sign])
    talk.write(*range(1 + (sign == "NAK"), 4))
    talk.ack(3)
    talk.only("reordering" if sign else "packet-loss", "warning")


@pytest.mark.parametrize("op", ["read", "fetch-add", ["write", "read"]], ids=str)
@pytest.mark.parametrize("carrier", ["rocev2", "ib"])
@pytest.mark.parametrize(("kind", "code"), [("reorder", "reordering"), ("drop", "packet-loss")])
def test_generated_responses(tmp_path, op, carrier, kind, code):
    fault = {"kind": kind, "on": "response", "packet": 4}
    made = scenario(fault, op=op, carrier=carrier, tables={"link": {"delay": "30us"}})
    findings = written(tmp_path, made).diagnose().findings
    assert [each.code for each in findings if each.severity != "note"] == [code]


def test_reordering_within_a_rewind(talk):
    talk.write(0, 2, 1, 3, 4, 5)
    talk.ack(1, _SEQUENCE_NAK)
    talk.write(1, 2, 4, 3, 5)
    talk.ack(3, _SEQUENCE_NAK)
    talk.write(3, 4, 5)
    talk.ack(5)
    assert (talk.only("reordering", "warning").count, talk.codes()) == (2, {"reordering"})


@pytest.mark.parametrize(("order", "code"), [((0, 1, 3, 2), "reordering"), ((0, 2, 1, 3), "packet-loss")])
def test_a_last_response_that_overtook_costs_a_timeout(talk, order, code):
    _read(talk, 0, 4)
    _responses(talk, *order)
    talk.retry(lambda: _read(talk, 3, 1, va=3 * MTU), 1)
    talk.answer("READ Response Only", 3, MTU)
    talk.only(code, "warning")
