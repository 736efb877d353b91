"""mad-error, mad-unanswered and port-errors, each with what a healthy subnet does that looks like it."""

import pytest

import ibscope
from ibscope.errors import ScenarioError
from ibscope.layers import MAD
from ibscope.layers.notices import MADClassPortInfo, MADNotice
from ibscope.layers.performance import Perf, PerfPortCounters, PerfPortCountersExtended
from ibscope.layers.sa import SA, SAMCMemberRecord, SAPathRecord
from ibscope.layers.smp import SMP, SMPDirected, SMPNodeInfo, SMPPortInfo
from support import made, run
from support.generating import codes, scenario, written
from support.managing import SECOND, Wire, subnet_of

PATH, PORT = SA() / SAPathRecord(), SMP() / SMPPortInfo()
FAILED, SILENT, RISING = ([(code, "warning")] for code in ("mad-error", "mad-unanswered", "port-errors"))


@pytest.fixture
def wire(tmp_path):
    return Wire(tmp_path)


@pytest.mark.parametrize(
    ("body", "method", "status", "expected"),
    [
        (PATH, 1, 0x0100, FAILED),
        (PATH, 1, 0x0700, FAILED),
        (PATH, 1, 0x0300, []),
        (PATH, 1, 0x0001, []),
        (PORT, 2, 0x001C, FAILED),
        (SMP() / SMPPortInfo(portstate=3), 2, 0x001C, FAILED),
        (SMP() / SMPPortInfo(portstate=4), 2, 0x001C, [("mad-error", "note")]),
        (PORT, 1, 0x001C, []),
        (PORT, 2, 0x000C, []),
        (SMPDirected(path=[1]) / SMPPortInfo(), 2, 0x8000, []),
        (SMPDirected(path=[1]) / SMPPortInfo(), 2, 0x801C, FAILED),
        (Perf() / MADClassPortInfo(), 1, 0x0002, []),
        (SA() / SAMCMemberRecord(joinstate=1), 2, 0x0200, FAILED),
        (SA() / SAMCMemberRecord(joinstate=8), 2, 0x0200, [("mad-error", "note")]),
        (SA() / SAMCMemberRecord(joinstate=1), 2, 0x0600, [("mad-error", "note")]),
        (SA() / SAMCMemberRecord(joinstate=1), 0x15, 0x0200, [("mad-error", "note")]),
    ],
)
def test_statuses(wire, body, method, status, expected):
    wire.exchange(0, 1, body, method, status)
    assert wire.verdict() == expected


def test_a_failure_says_what_was_asked_and_counts_a_copy_once(wire):
    wire.exchange(0, 1, PATH, status=0x0500)
    wire.answer(0.101, 1, PATH, status=0x0500)
    [finding] = wire.findings()
    assert (finding.count, finding.frames) == (1, (1, 2))
    assert finding.details == {
        "class": "Subnet administration",
        "method": "Get",
        "attribute": "PathRecord",
        "status": "Invalid GID (0x0500)",
        "target": "LID 2",
    }


@pytest.mark.parametrize(("rmpp_type", "expected"), [("ACK", []), ("Abort", FAILED)])
def test_an_rmpp_ack_is_no_request_and_an_abort_is_a_failure(wire, rmpp_type, expected):
    for turn in range(4):
        header = SA(rmpp_version=1, rmpp_type=rmpp_type, rmpp_flags=1, rmpp_status=118, segment=1)
        wire.ask(turn * SECOND, 1, header, 0x12, attributeid=0x11)
    assert wire.verdict() == expected


@pytest.mark.parametrize(
    ("times", "expected"), [((0, 200, 400), SILENT), ((0, 200), []), ((0, 0.002, 0.004), []), ((0,), [])]
)
def test_retries_show_silence_even_in_a_one_way_capture(wire, times, expected):
    for time in times:
        wire.ask(time, 1, PATH)
    wire.ask(9 * SECOND, 2, PATH)
    assert wire.verdict() == expected


def test_a_retry_that_is_answered_is_only_counted(wire):
    wire.ask(0, 1, PATH), wire.ask(200, 1, PATH), wire.exchange(400, 1, PATH)
    assert wire.verdict() == []
    [requests] = subnet_of(wire.capture())["requests"]
    assert (requests["count"], requests["retries"], requests["answered"]) == (1, 2, 1)


@pytest.mark.parametrize(
    ("pattern", "gap", "expected"),
    [
        ("aa?????", SECOND, SILENT),
        ("???????", SECOND, []),  # one way
        ("a????aa", SECOND, []),  # the sniffer's drops
        ("aaaaa??", SECOND, []),
        ("aa?????", 1, []),  # a burst
        ("!a!a!?????", SECOND, []),  # requests are missing too
    ],
)
def test_polls_that_are_never_retried(wire, pattern, gap, expected):
    for turn, what in enumerate(pattern):
        {"a": wire.exchange, "?": wire.ask, "!": wire.answer}[what](
            turn * gap, turn, Perf() / PerfPortCounters()
        )
    wire.exchange(len(pattern) * gap + SECOND, 99, PATH)
    assert wire.verdict() == expected


@pytest.mark.parametrize(("state", "expected"), [("Initialize", SILENT), ("Down", []), (None, [])])
def test_a_probe_counts_only_beyond_a_port_that_is_up(wire, state, expected):
    wire.exchange(0, 1, SMPDirected(path=[1]) / SMPNodeInfo(nodetype=2, nodeguid=5))
    if state:
        wire.exchange(1, 2, SMPDirected(path=[1]) / SMPPortInfo(portstate=state), attributemodifier=3)
    for turn in range(1, 5):
        wire.ask(200 * turn, 3, SMPDirected(path=[1, 3]) / SMPNodeInfo())
    assert wire.verdict() == expected


def test_a_repeated_trap_is_no_unanswered_request(wire):
    for turn in range(4):
        wire.ask(turn * SECOND, 1, SMP() / MADNotice(trapnumberdeviceid=128), method=5)
    assert wire.verdict() == []


def test_two_hosts_may_use_one_transaction_id(wire):
    for turn in range(3):
        wire.ask(200 * turn, 1, PATH)
    wire.send(500, 2, 7, MAD(method=0x81, transactionid=1) / PATH)
    assert wire.verdict() == SILENT


@pytest.mark.parametrize(
    ("name", "readings", "expected"),
    [
        ("portrcverrors", (3, 4), RISING),
        ("portrcverrors", (900,), []),
        ("portrcverrors", (900, 900), []),
        ("portrcverrors", (900, 0, 0), []),
        ("portrcverrors", (900, 0, 2), RISING),
        ("portrcverrors", (0xFFFF,), [("port-errors", "note")]),
        ("symbolerrorcounter", (0, 2), [("port-errors", "note")]),
        ("symbolerrorcounter", (0, 200), RISING),
        *((name, (0, 500), []) for name in ("portxmitwait", "vl15dropped", "portrcvswitchrelayerrors")),
    ],
)
def test_counters(wire, name, readings, expected):
    for turn, count in enumerate(readings):
        wire.ask(turn * SECOND, turn, Perf() / PerfPortCounters(portselect=1))
        wire.answer(turn * SECOND + 1, turn, Perf() / PerfPortCounters(portselect=1, **{name: count}))
    assert wire.verdict() == expected


def test_different_ports_and_failed_reads_are_not_compared(wire):
    for turn, (peer, port, status) in enumerate(((2, 1, 0), (2, 2, 0), (3, 1, 0), (2, 1, 1))):
        wire.exchange(
            turn, turn, Perf() / PerfPortCounters(portselect=port, portrcverrors=turn), 1, status, peer
        )
    assert wire.verdict() == []


@pytest.mark.parametrize(("capabilities", "expected"), [(2, RISING), (0, [])])
def test_extended_error_counters_count_only_where_announced(wire, capabilities, expected):
    wire.exchange(0, 9, Perf() / MADClassPortInfo(capabilitymask2=capabilities))
    for turn in (1, 2):
        wire.exchange(turn, turn, Perf() / PerfPortCountersExtended(portxmitdiscards=turn))
    assert wire.verdict() == expected


@pytest.mark.parametrize("name", ["subnet", "sa", "counters", "congestion-control"])
def test_a_healthy_scenario_stays_so_one_way_or_with_holes(tmp_path, name):
    for kept in ("mad.method < 128", "mad.method > 128", "frame.number & 3", "frame.number & 5"):
        ibscope.write(tmp_path / "part.pcap", ibscope.open(made(name)).packets(f"mad and {kept}"))
        assert codes(ibscope.open(tmp_path / "part.pcap")) == set()


def test_the_generated_manager_recovers_from_loss_and_shows_a_slow_answer(tmp_path):
    faults = (
        {"kind": "drop", "on": "response", "packet": 3},
        {
            "kind": "slow-answer",
            "message": 3,
            "delay": "50ms",
        },
    )
    capture = written(tmp_path, scenario(*faults, protocol="sa"))
    subnet = subnet_of(capture)
    assert (codes(capture), len(subnet["nodes"])) == (set(), 3)
    assert [each["attribute"] for each in subnet["requests"] if each["latency_ns"]["max"] > 50e6] == [
        "PathRecord"
    ]


def test_scenario_mistakes_are_named(tmp_path):
    with pytest.raises(ScenarioError, match="needs LIDs"):
        scenario(protocol="subnet", src="192.0.2.1")
    with pytest.raises(ScenarioError, match="no counter 'Oops'"):
        written(tmp_path, scenario({"kind": "port-errors", "field": "Oops"}, protocol="counters"))


def test_the_report_lists_every_exchange():
    lines = run("report", made("mad-unanswered"), "-t", "subnet", "--each").stdout.splitlines()
    [silent] = [line for line in lines if line.endswith("no answer seen")]
    assert "Get(PathRecord)" in silent
