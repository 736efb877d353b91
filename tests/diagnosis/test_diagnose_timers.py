"""Timeouts and RNR waits, where the capture lacks a NAK or has both on one PSN."""

import pytest

from support.dialogue import MS, US, faults
from support.generating import codes, scenario, written

_RNR_NAK, _RNR_WAIT, _ACK_TIMEOUT = 0x20 | 14, 1280 * US, 4096 << 14


def _send(talk, psn):
    return talk.ask("SEND Only", psn, 64)


def _sent_twice(talk, psn, wait, nak=None):
    _send(talk, psn)
    if nak:
        talk.ack(psn, nak)
    talk.wait(wait)
    _send(talk, psn)
    talk.ack(psn)


def _by_code(talk):
    return {each.code: each for each in faults(talk.diagnose().findings)}


@pytest.mark.parametrize(
    ("wait", "severity"),
    [(_RNR_WAIT, "note"), (655_360 * US, "note"), (_ACK_TIMEOUT, "warning"), (50 * MS, "warning")],
)
def test_a_wait_that_only_an_rnr_timer_has(talk, wait, severity):
    talk.exchange(0)
    _sent_twice(talk, 1, wait)
    talk.only("timeout-retry", severity)


def test_a_write_never_waits_for_a_receive(talk):
    talk.exchange(0)
    talk.write(1)
    talk.wait(_RNR_WAIT)
    talk.exchange(1)
    talk.only("timeout-retry", "warning")


def test_a_missed_nak_and_a_real_timeout_are_told_apart(talk):
    _sent_twice(talk, 0, _RNR_WAIT, _RNR_NAK)
    _sent_twice(talk, 1, _RNR_WAIT)
    _sent_twice(talk, 2, _ACK_TIMEOUT)
    found = _by_code(talk)
    assert (found["timeout-retry"].count, found["timeout-retry"].stalled_ns // MS) == (1, 67)
    assert (found["rnr-stall"].count, found["rnr-stall"].stalled_ns // _RNR_WAIT) == (1, 2)


@pytest.mark.parametrize(
    ("wait", "is_timeout"), [(_ACK_TIMEOUT, True), (61_440 * US, False), (64 * MS, False)]
)
def test_an_ack_timeout_that_is_just_above_the_rnr_timer(talk, wait, is_timeout):
    _sent_twice(talk, 0, 61_440 * US, 0x20 | 25)
    _sent_twice(talk, 1, wait)
    assert ("timeout-retry" in talk.codes()) == is_timeout


@pytest.mark.parametrize(("misses_more", "severity"), [(True, "note"), (False, "warning")])
def test_a_wait_below_the_timeout_that_cm_announced(tmp_path, misses_more, severity):
    fault = {"kind": "drop", "packet": 10, "where": "after"}
    announced = {
        "kind": "override",
        "on": "setup",
        "packet": 1,
        "field": "cm.req.prim_ack_timeout",
        "value": 14,
    }
    tables = {"capture": {"miss": [6]}} if misses_more else {}
    made = scenario(fault, announced, op="send", size=64, cm=True, timeout="3ms", tables=tables)
    found = {each.code: each for each in written(tmp_path, made).diagnose().findings}
    assert found["timeout-retry"].severity == severity


@pytest.mark.parametrize("wait", [_ACK_TIMEOUT, _RNR_WAIT])
def test_a_timeout_between_two_rnr_naks(talk, wait):
    for _ in range(3):
        _send(talk, 0)
        talk.ack(0, _RNR_NAK)
        talk.wait(_RNR_WAIT)
        _send(talk, 0)
        talk.wait(wait)
    _send(talk, 0)
    talk.ack(0, _RNR_NAK)
    found = _by_code(talk)
    if wait == _RNR_WAIT:  # the capture missed every other NAK
        assert (list(found), found["rnr-stall"].severity) == (["rnr-stall"], "warning")
    else:
        assert (found["timeout-retry"].count, found["timeout-retry"].stalled_ns // _ACK_TIMEOUT) == (3, 3)
        assert (found["rnr-stall"].severity, found["rnr-stall"].stalled_ns // _RNR_WAIT) == ("warning", 3)


@pytest.mark.parametrize(("wait", "is_timeout"), [(_ACK_TIMEOUT, True), (10 * MS, False)])
def test_an_rnr_nak_that_passed_but_was_lost(talk, wait, is_timeout):
    _sent_twice(talk, 0, wait, _RNR_NAK)
    assert set(_by_code(talk)) == {"rnr-stall", *["timeout-retry"] * is_timeout}


def test_a_peer_that_dies_after_an_rnr_nak_is_one_error(talk):
    _send(talk, 0)
    talk.ack(0, _RNR_NAK)
    talk.retry(lambda: _send(talk, 0), 1, _RNR_WAIT)
    talk.retry(lambda: _send(talk, 0))
    talk.only("stopped-answering", "error")


@pytest.mark.parametrize(
    ("fault", "code"),
    [({"kind": "rnr", "times": 3}, "capture-one-way"), ({"kind": "dead-peer"}, "never-answered")],
)
def test_a_first_send_that_is_retried_in_a_one_way_capture(tmp_path, fault, code):
    made = scenario(fault | {"message": 1}, op="send", size=64, count=2, tables={"capture": {"side": "a"}})
    assert codes(written(tmp_path, made)) == {code}


@pytest.mark.parametrize("later", [0, _ACK_TIMEOUT])
def test_an_rnr_retry_whose_first_packet_the_capture_missed(talk, later):
    _send(talk, 0)
    talk.ack(0, _RNR_NAK)
    talk.write(1)
    talk.wait(_RNR_WAIT)
    talk.ack(0)
    talk.wait(later)
    talk.exchange(1)
    assert set(_by_code(talk)) == {"rnr-stall", *["timeout-retry"] * bool(later)}


@pytest.mark.parametrize("has_rnr", [True, False])
def test_a_gap_that_a_quick_rewind_fills_among_rnr_waits(talk, has_rnr):
    if has_rnr:
        _sent_twice(talk, 0, 60 * US, 0x21)
    else:
        talk.exchange(0)
    _send(talk, 2)
    talk.wait(60 * US)
    for psn in (1, 2):
        _send(talk, psn)
    talk.ack(2)
    talk.only("rnr-stall" if has_rnr else "packet-loss")
