"""The conformance suite in memory: it passes a sound server, and each case catches its own fault."""

import random
from functools import cache
from xml.etree import ElementTree

import pytest

import ibscope
from ibscope import conformance
from ibscope.conformance import Need
from ibscope.report import conformance as report
from ibscope.traffic.conformance.needs import PROGRAMS
from ibscope.traffic.endpoints import packets
from support import tshark_fields
from support.mutants import BROKEN, LAWFUL, MS, Device, drop, misreports, outward
from support.simulated_target import SimulatedTarget

CASES = {each.name: each for each in conformance.cases()}


def setting(case):
    return "rping" if Need.READS in case.needs else "ibscope", (
        "iwarp" if Need.IWARP in case.needs else "rocev2"
    )


def having(verdict, results):
    return {each.name: each.reason for each in results if each.verdict == verdict}


@cache
def sound(program, carrier):
    return list(SimulatedTarget(program, carrier).suite.run_all())


@pytest.mark.parametrize(
    ("program", "carrier"),
    [
        *((each, "rocev2") for each in PROGRAMS),
        ("ibscope", "rocev1"),
        ("ibscope", "iwarp"),
        ("rping", "iwarp"),
    ],
)
def test_a_sound_server_fails_nothing(program, carrier):
    results = sound(program, carrier)
    assert [each.name for each in results] == list(CASES)
    assert not having("fail", results)
    assert len(having("pass", results)) >= 13
    assert all(having("not-applicable", results).values())


@pytest.mark.parametrize("name", CASES)
def test_a_case_passes_a_sound_server_and_fails_one_that_breaks_its_rule(name):
    program, carrier = setting(CASES[name])
    assert name in having("pass", sound(program, carrier))
    [result] = SimulatedTarget(program, carrier, BROKEN[name]()).suite.run_all([CASES[name]])
    assert (result.name, result.verdict) == (name, "fail")
    assert result.reason
    assert result.rule.endswith(".")


@pytest.mark.parametrize("program", ["rping", "ibv_rc_pingpong"])
@pytest.mark.parametrize(
    "name", ["gap-nak", "bad-icrc", "requester-segments", "rnr-wait", "fatal-nak-honoured"]
)
def test_faults_show_through_stock_servers_too(name, program):
    short_middle = outward(lambda d, p: p.opcode in (1, 7), lambda d, p: setattr(p, "payload", p.payload[4:]))
    quirk = short_middle if name == "requester-segments" else BROKEN[name]
    assert SimulatedTarget(program, quirk=quirk()).suite.run(name).verdict == "fail"


def test_a_terminate_with_its_nibbles_swapped_is_named_as_that():
    result = SimulatedTarget("ibscope", "iwarp", misreports(0x1201, instead=0x2101)()).suite.run(
        "terminate-queue"
    )
    assert result.verdict == "fail"
    assert 'invalid queue number" with layer and type swapped' in result.reason


def run_lawful(how, case):
    """As if it were a stock server, which may lack what is optional."""
    rig = SimulatedTarget(quirk=LAWFUL[how]())
    rig.suite.is_strict = False
    return rig.suite.run(case)


@pytest.mark.parametrize("how", LAWFUL)
def test_a_lawful_oddity_fails_nothing(how):
    results = [run_lawful(how, each) for each in CASES.values() if setting(each) == ("ibscope", "rocev2")]
    assert not having("fail", results)
    assert set(having("not-applicable", results)) == ({"ce-cnp", "bad-opcode"} if "Linux" in how else set())


@pytest.mark.parametrize(
    ("how", "name", "key", "value"),
    [
        ("keeps early requests", "gap-filled", "early_requests", "kept"),
        ("coalesces ACKs", "gap-filled", "early_requests", "dropped"),
        ("acknowledges unasked", "ack-covers-burst", "acks", 8),
        ("repeats selectively", "nak-resend", "recovery", "selective repeat"),
        ("goes back to the start", "nak-resend", "recovery", "go-back-0"),
        ("backs off", "nak-resend", "recovery", "go-back-N"),
        ("backs off", "timeout-backoff", "backs_off", True),
        ("has a long least timeout", "timeout-backoff", "backs_off", False),
    ],
)
def test_an_oddity_is_measured(how, name, key, value):
    assert run_lawful(how, name).measured[key] == value


@pytest.mark.parametrize("program", ["ibscope", "rping", "ibv_rc_pingpong"])
@pytest.mark.parametrize("longest_ms", [30, 150, 600])
def test_a_busy_tester_blames_no_device(program, longest_ms):
    chance = random.Random(longest_ms)
    rig = SimulatedTarget(program, stall=lambda: chance.randrange(longest_ms * MS) * (chance.random() < 0.3))
    assert not having("fail", rig.suite.run_all())


@pytest.mark.parametrize("is_strict", [False, True])
def test_lacking_an_option_fails_only_a_strict_run(is_strict):
    quirk = outward(lambda d, p: p.opcode == packets.ROCE_CNP, drop)()
    result = SimulatedTarget("ib_write_bw", quirk=quirk, strict=is_strict).suite.run("ce-cnp")
    assert result.verdict == ("fail" if is_strict else "not-applicable")
    assert "no CNP" in result.reason


@pytest.mark.parametrize(
    ("program", "carrier"),
    [("ibscope", "rocev2"), ("ib_write_bw", "rocev2"), ("manual", "rocev2"), ("rping", "iwarp")],
)
@pytest.mark.parametrize("patterns", [[], ["bad-icrc", "mpa-crc"]])
def test_a_silent_target_fails_only_connect_and_soon(program, carrier, patterns):
    rig = SimulatedTarget(program, carrier, Device(on_in=drop, bytes_in=lambda d, data: b""), restart=None)
    results = list(rig.suite.run_all(conformance.cases(patterns)))
    assert list(having("fail", results)) == ["connect"]
    assert not having("pass", results)
    assert rig.time < 3e9


def test_a_server_that_has_gone_is_not_blamed_for_the_next_rule():
    rig = SimulatedTarget(restart=None)
    results = rig.suite.run_all(conformance.cases(["gap-*"]))
    assert next(results).verdict == "pass"
    rig.host.node.on_request = lambda request, now: 8
    lost, *rest = results
    assert (lost.name, lost.verdict) == ("reconnect", "fail")
    assert "after gap-nak" in lost.reason
    assert "--restart" in lost.reason
    assert list(having("not-applicable", rest)) == ["gap-one-nak", "gap-filled", "gap-again"]
    with pytest.raises(conformance.Unreachable, match="reason 8"):
        rig.suite.run("gap-nak")


def test_a_restarted_server_is_given_time_and_only_for_cases_that_run():
    def restart(name):
        names.append(name)
        rig.restart()
        listen, rig.host.node.on_request = rig.host.node.on_request, lambda request, now: 8
        rig.later(3000 * MS, lambda: setattr(rig.host.node, "on_request", listen))

    names, rig = [], SimulatedTarget("rping", restart=restart)
    results = list(rig.suite.run_all(conformance.cases(["gap-nak", "fetch-add", "bad-icrc"])))
    assert names == list(having("pass", results)) == ["gap-nak", "bad-icrc"]


def test_a_case_has_its_own_capture(tmp_path):
    results = {
        each.name: each
        for each in SimulatedTarget().suite.run_all(conformance.cases(["gap-nak", "bad-key-write"]))
    }
    for name, code, syndrome in (("gap-nak", None, "96"), ("bad-key-write", "nak-remote-access", "98")):
        results[name].save(path := tmp_path / f"{name}.pcapng")
        assert {each for [each] in tshark_fields(path, ["infiniband.aeth.syndrome"])} == {"", "31", syndrome}
        assert not code or code in {each.code for each in ibscope.open(path).diagnose().findings}


def test_junit_keeps_text_as_text():
    results = list(
        SimulatedTarget(quirk=BROKEN["gap-nak"]()).suite.run_all(
            conformance.cases(["connect", "gap-nak", "mpa-crc"])
        )
    )
    results[1].reason += "<\x1b\0&\uffff"
    [suite] = ElementTree.fromstring(report.junit(results, "192.0.2.2"))
    assert [suite.get(key) for key in ("tests", "failures", "skipped")] == ["3", "1", "1"]
    assert [each[0].tag for each in suite] == ["system-out", "failure", "skipped"]
    assert suite[1][0].get("message").endswith("<\\x1b\\x00&\\uffff")
