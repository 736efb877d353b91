"""`ibscope test`, its API and its screen, against `serve` across a veth pair."""

import json
import shlex
import signal
import sys
from contextlib import nullcontext
from xml.etree import ElementTree

import pytest

import ibscope
from ibscope import conformance, extend, plugins
from ibscope.traffic.conformance import catalog
from support import ROOT, command
from support.mutants import BROKEN
from support.piloting import browsing, synchronous
from support.serving import B6, SPARE, B, Pair
from support.simulated_target import SimulatedTarget

CASES = [each.name for each in conformance.cases()]


@pytest.fixture
def pair(lab):
    return Pair(lab)


def documented(first_line):
    page = (ROOT / "docs/reference/conformance.md").read_text()
    return page[page.index(first_line) :].partition("```")[0]


def run_test(pair, *words, to=B, status=0):
    done = pair.a.ibscope("test", "-i", pair.a.port, "--target", to, *words)
    assert done.returncode == status, done.stdout + done.stderr
    return {each["name"]: each for each in json.loads(done.stdout)["cases"]} if "--json" in words else done


def passed(cases):
    return {name for name, each in cases.items() if each["verdict"] == "pass"}


def test_the_suite_passes_against_serve(pair, tmp_path):
    pair.serve()
    roce = run_test(pair, "--json", "--junit", tmp_path / "out.xml", "--captures", tmp_path)
    iwarp = run_test(pair, "--json", "--carrier", "iwarp", "--captures", tmp_path / "iwarp", to=B6)
    assert list(roce) == list(iwarp) == CASES
    # On a busy machine, a case that depends on time may decline to judge.
    assert set(CASES) - passed(roce) - passed(iwarp) <= {
        "read-reissued",
        "nak-resend",
        "rnr-wait",
        "ghost-ack",
    }
    assert len(ElementTree.parse(tmp_path / "out.xml").findall(".//testcase")) == len(CASES)
    for cases, name, code in (
        (roce, "bad-icrc", "bad-icrc"),
        (roce, "cm-no-listener", "cm-rejected"),
        (iwarp, "terminate-msn", "iwarp-terminate"),
    ):
        assert code in {each.code for each in ibscope.open(cases[name]["capture"]).diagnose().findings}


def test_a_server_that_takes_one_client_is_restarted(pair, tmp_path):
    words = ("serve", "-i", pair.b.port, "--program", "ib_write_bw", "-c", 1, "--duration", 30)
    lock, log, serve = tmp_path / "lock", tmp_path / "log", shlex.join(pair.b.inside(*command(*words)))
    restart = f"flock {lock} echo $IBSCOPE_CASE >> {log}; flock {lock} {serve} &"  # once the last has gone
    chosen = ("--program", "ib_write_bw", "--case", "bad-key-*", "--case", "gap-nak")
    cases = run_test(pair, "--json", *chosen, "--restart", restart, "--timeout", 6)
    pair.a.run("flock", lock, "true")
    assert passed(cases) == set(log.read_text().split()) == {"gap-nak", "bad-key-write"}
    assert cases["bad-key-read"]["reason"] == "needs memory to read, which ib_write_bw does not offer"


def test_a_failure_is_shown_with_its_rule_and_exits_with_1(pair):
    pair.serve("--set", "send_cnps=false")
    words = ("--case", "ce-cnp", "--set", f"src={SPARE}", "--timeout", 1)
    lines = [" ".join(line.split()) for line in run_test(pair, *words, status=1).stdout.splitlines()]
    assert lines[1].startswith("ce-cnp fail 8 CE marks got no CNP")
    assert lines[2].startswith("Rule: Requests that are marked CE")
    assert lines[-1] == "0 passed, 1 failed, 0 not applicable"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_still_reports_every_case(pair, tmp_path, number):
    pair.serve()
    restart = f'[ "$IBSCOPE_CASE" != {CASES[1]} ] || {{ kill -{number:d} $PPID; sleep 30; }}'
    words = ("--json", "--junit", tmp_path / "out.xml", "--restart", restart)
    cases = run_test(pair, *words, status=128 + number)
    assert (list(cases), passed(cases)) == (CASES, {CASES[0]})
    suite = ElementTree.parse(tmp_path / "out.xml").find("testsuite")
    assert [each.get("name") for each in suite] == CASES
    assert (suite.get("skipped"), [each.get("message") for each in suite.iter("skipped")]) == (
        str(len(CASES) - 1),
        ["not run: the test was interrupted"] * (len(CASES) - 1),
    )


def test_a_silent_target_fails_to_connect(pair):
    cases = run_test(pair, "--json", "--timeout", "100ms", status=1)
    reason = cases.pop("connect")["reason"]
    assert reason.startswith("no answer to CM's REQ in 100 ms")
    assert reason.endswith("--program")
    assert {each["verdict"] for each in cases.values()} == {"not-applicable"}
    absent = run_test(pair, "--json", "--case", "gap-nak", to=SPARE, status=1)
    assert "does not answer ARP" in absent["connect"]["reason"]
    done = run_test(pair, "--restart", "echo no such host >&2; exit 3", status=2)
    assert done.stderr == "ibscope: the restart command ended with status 3: no such host\n"


def test_the_documented_pytest_file_runs(pair, tmp_path):
    pair.serve()
    (path := tmp_path / "test_nic.py").write_text(documented("# test_nic.py").replace("eth1", pair.a.port))
    unwanted = ("-p", "no:cacheprovider", "-p", "no:rerunfailures")  # The second needs loopback to be up.
    words = ("-m", "pytest", "-q", *unwanted, "-k", "gap-nak or mpa-crc", "--rootdir", tmp_path)
    assert "1 passed, 1 skipped" in pair.a.run(sys.executable, *words, "-c", "/dev/null", path).stdout


def test_the_documented_case_loads_and_judges(tmp_path):
    (path := tmp_path / "mine.py").write_text(documented("# mine.py"))
    [case] = conformance.cases(["far-gap"], [path])
    assert SimulatedTarget().suite.run(case).verdict == "pass"
    assert SimulatedTarget(quirk=BROKEN["gap-nak"]()).suite.run(case).verdict == "fail"


def test_a_plug_in_adds_a_case_and_its_crash_is_no_verdict(monkeypatch):
    @conformance.case()
    def faulty(probe):
        return 1 / 0

    monkeypatch.setattr(catalog, "PLUGGED_IN", [])
    monkeypatch.setitem(plugins.ADDERS, catalog.Case, catalog.PLUGGED_IN.append)
    extend.register(faulty)
    with pytest.raises(ibscope.IbscopeError, match="the case faulty broke down: ZeroDivisionError"):
        SimulatedTarget().suite.run("faulty")


def test_the_manual_names_every_case():
    page = (ROOT / "docs/reference/conformance.md").read_text()
    assert [name for name in CASES if f"`{name}`" not in page] == []


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"program": "iperf"}, "there is no test for 'iperf'"),
        ({"program": "manual"}, "needs src_qp"),
        ({"program": "ib_write_bw", "carrier": "iwarp"}, "cannot run on iWARP"),
        ({"settings": {"psn": 1}}, "takes no 'psn'"),
        ({"settings": {"mtu": 1000}}, "mtu"),
        ({"timeout_ns": 1}, "from 10 ms"),
        ({}, "no-such-port"),
    ],
)
def test_bad_options_are_refused_before_anything_is_sent(options, words):
    with pytest.raises(ibscope.IbscopeError, match=words):
        conformance.Target("no-such-port", B, **options)


def test_bad_cases_are_refused(tmp_path):
    path = tmp_path / "mine.py"
    for text, words in (
        ("x = 1", "declares no case"),
        ("x = (", "cannot load its cases: SyntaxError"),
        ("from ibscope.conformance import case\n@case\ndef a(probe): pass", "with the parentheses"),
        ("from ibscope.conformance import case\n@case()\ndef connect(probe): pass", "two cases are named"),
    ):
        path.write_text(text)
        with pytest.raises(ibscope.IbscopeError, match=words):
            conformance.cases(files=[path])
    with pytest.raises(ibscope.IbscopeError, match="no case is named 'gap'"):
        conformance.cases(["gap"])


@synchronous
async def test_the_screen_runs_the_cases_and_opens_a_failure(monkeypatch, home, tmp_path):
    def target(*where, **options):
        asked.append((*where, options["program"]))
        suite = SimulatedTarget(options["program"], quirk=BROKEN["bad-pkey"]()).suite
        suite.warning = None
        return nullcontext(suite)

    asked = []
    monkeypatch.setattr("ibscope.tui.conformance.Target", target)
    async with browsing() as terminal:
        await terminal.press("D", "r")
        await terminal.enter("lo")
        await terminal.enter(B)
        await terminal.press("p")
        await terminal.enter("rping")
        await terminal.shows(f"Run every case against {B} on lo?")
        assert not asked
        await terminal.press("y")
        await terminal.shows("32 passed, 1 failed")
        await terminal.shows("A packet of another partition is dropped silently", "#case")
        assert asked == [("lo", B, "rping")]
        await terminal.press("s")
        await terminal.enter(str(tmp_path / "out.xml"))
        assert ElementTree.parse(tmp_path / "out.xml").find("testsuite").get("failures") == "1"
        await terminal.press("enter")
        await terminal.shows("case bad-pkey")
