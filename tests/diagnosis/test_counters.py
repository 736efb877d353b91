"""Dumps of counters: real ones, pairs with known causes, and counters that stick, wrap or fall."""

import io
import json
import os
import re
import shutil
import subprocess
import tomllib

import pytest

from ibscope.analysis.evidence import weighing
from ibscope.analysis.evidence.counters.dumps import judge, read_dump
from ibscope.analysis.evidence.counters.live import Monitor, activity
from ibscope.analysis.evidence.counters.verdicts import Verdicts
from ibscope.analysis.evidence.inputs import Evidence
from support import PUBLIC, run, wait_until
from support.fake_host import FakeHost
from support.piloting import browsing, synchronous

CASES = PUBLIC.parents[1] / "cases"
needs_cases = pytest.mark.skipif(not CASES.is_dir(), reason="the shared cases are absent")


def judged(*texts):
    findings, doubt = judge([read_dump("dump", text.splitlines()) for text in texts])
    return {each.code: each for each in findings}, not doubt


def counters(finding):
    return {each["port"]: each["counters"] for each in finding.details["ports"]}


def statistic(packets, **more):
    return f"link mlx5_0/1 rx_write_requests {packets} " + " ".join(f"{key} {more[key]}" for key in more)


def perfquery(packets, errors):
    return f"# Port counters: Lid 4 port 1\nSymbolErrorCounter:....{errors}\nPortRcvPkts:....{packets}"


def ethtool(packets, **more):
    return "NIC statistics:\n" + "".join(
        f"  {k}: {v}\n" for k, v in {"rx_packets_phy": packets, **more}.items()
    )


@needs_cases
@pytest.mark.parametrize("name", ["loss", "pfc", "link", "healthy-dcqcn"])
def test_a_pair_with_a_known_cause(name):
    files = [f"evidence/made/{name}.{when}.txt" for when in ("before", "after")]
    right = tomllib.loads((CASES / "expected.toml").read_text())["evidence"][" ".join(files)]
    verdict = json.loads(run("diagnose", *files, "--json", cwd=CASES).stdout)["verdict"]
    assert verdict == ("faulty" if right["alarm"] else "healthy")
    text = " ".join(run("diagnose", *files, "--all", cwd=CASES).stdout.split())
    assert [each for each in right["says"] if not re.search(each, text)] == []


@needs_cases
def test_every_line_of_every_real_dump_is_read_and_one_dump_is_only_history():
    paths = [each for each in (CASES / "evidence/public").iterdir() if each.suffix in (".txt", ".json")]
    assert len(paths) >= 27
    loud = {}
    for path in paths:
        dump = read_dump(path.name, path.read_text().splitlines())
        findings, doubt = judge([dump])
        assert (dump.unread, bool(doubt)) == (0, True), path.name
        loud.update((path.name, each.connection) for each in findings if each.severity != "note")
    assert loud == {
        "ibstat-polling.txt": "mlx5_11 port 1",
        "sonic-pfcwd-stats.txt": "Ethernet0:3 and 1 more port",
    }


@needs_cases
def test_no_log_is_taken_for_a_dump():
    logs = {path.name: path.read_text(errors="replace").splitlines() for path in CASES.rglob("*.log")}
    assert logs
    assert [name for name, lines in logs.items() if read_dump(name, lines)] == []


def test_old_errors_that_do_not_rise_are_healthy():
    assert judged(statistic(10, packet_seq_err=9), statistic(20, packet_seq_err=9)) == ({}, True)


def test_one_dump_is_history():
    found, is_conclusive = judged(statistic(10, packet_seq_err=9))
    assert (list(found), found["counter-history"].severity, is_conclusive) == (
        ["counter-history"],
        "note",
        False,
    )


def test_a_counter_that_wraps_has_risen():
    found, _ = judged(statistic(10, packet_seq_err=2**32 - 5), statistic(20, packet_seq_err=7))
    assert counters(found["packet-loss"]) == {"mlx5_0 port 1": {"packet_seq_err": 12}}


def test_a_gauge_may_fall():
    dumps = (ethtool(n, outbound_pci_stalled_wr=50 - n, rx_discards_phy=0) for n in (10, 20))
    assert judged(*dumps) == ({}, True)


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        (perfquery(10, 65535), perfquery(20, 65535), "stuck at its ceiling"),
        (statistic(9000, packet_seq_err=50), statistic(20, packet_seq_err=3), "were reset"),
        (statistic(9000, packet_seq_err=5), statistic(8900, packet_seq_err=30), "different ports"),
        (ethtool(1, rx_discards_phy=0), ethtool(2, rx_discards_phy="1.2E+05"), "not understood"),
        (ethtool(1, rx_discards_phy=0, rx_crc_errors_phy=0), ethtool(2, rx_discards_phy=0), "not every dump"),
        (
            ethtool(1, rx_discards_phy=0, new_errors=0),
            ethtool(2, rx_discards_phy=0, new_errors=4),
            "not know",
        ),
    ],
)
def test_what_cannot_be_compared_is_neither_a_fault_nor_healthy(before, after, words):
    found, is_conclusive = judged(before, after)
    assert ({each.severity for each in found.values()}, is_conclusive) == ({"note"}, False)
    assert words in (found.get("counter-doubt") or found["counter-other"]).summary


def test_the_same_dump_twice_proves_nothing():
    assert judged(perfquery(10, 0), perfquery(10, 0)) == ({}, False)


def test_dumps_in_reverse_order_or_in_one_file_give_the_same_rise():
    before, after = perfquery(1000, 2), perfquery(1010, 9)
    for dumps in ([after, before], [f"{before}\n{after}"]):
        assert counters(judged(*dumps)[0]["port-errors"]) == {"LID 4 port 1": {"SymbolErrorCounter": 7}}


def test_the_hosts_of_pdsh_are_kept_apart():
    def dump(errors):
        lines = zip(
            ethtool(5, rx_discards_phy=1).splitlines(),
            ethtool(7, rx_discards_phy=errors).splitlines(),
            strict=True,
        )
        return "".join(f"n1: {one}\nn2: {other}\n" for one, other in lines)

    assert counters(judged(dump(3), dump(8))[0]["packet-loss"]) == {
        "the interface of n2": {"rx_discards_phy": 5}
    }


def headline(*texts, compares=True):
    evidence = Evidence()
    for name, text in zip(("before.txt", "after.txt"), texts, strict=False):
        evidence.read(io.BytesIO(text.encode()), name)
    return weighing.alone(evidence, compares=compares).headline


@pytest.mark.parametrize(
    ("command", "port"), [("", "the interface in after.txt"), ("$ ethtool -S eth2\n", "eth2")]
)
def test_the_headline_names_ethtools_port(command, port):
    dumps = ethtool(5, rx_crc_errors_phy=0), ethtool(900, rx_crc_errors_phy=40)
    assert headline(*(command + each for each in dumps)) == f"A port counts errors on {port}."


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        (perfquery(5, 0), perfquery(5, 0), "no counter moved"),
        (perfquery(9000, 7), perfquery(5, 0), "were reset"),
        (perfquery(5, 65535), perfquery(900, 65535), "stuck at its ceiling"),
        (ethtool(5), ethtool(900), "no error counter to compare"),
    ],
)
def test_two_dumps_of_a_port_are_told_what_they_lack(before, after, words):
    assert words in headline(before, after)
    assert "only between two dumps" not in headline(before, after)
    assert "not compared" in headline(before, after, compares=False)
    assert "only between two dumps" in headline(after)


def test_a_few_pauses_are_no_stall():
    found, _ = judged(ethtool(0, tx_prio3_pause=0), ethtool(10**8, tx_prio3_pause=5000))
    assert {code: each.severity for code, each in found.items()} == {"congestion": "note"}


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("module_bad_shorted", "port-errors"),
        ("rx_jabbers_phy", "port-errors"),
        ("rx_fec_uncorrectable_blocks", "port-errors"),
        ("rx_oversize_pkts_phy", "packet-loss"),
        ("tx_rdma_retx_pkts", "packet-loss"),
    ],
)
def test_errors_whose_names_do_not_say_so(name, code):
    assert list(judged(ethtool(1, **{name: 0}), ethtool(900, **{name: 4}))[0]) == [code]


@pytest.mark.parametrize(
    ("rises", "is_healthy"),
    [
        ({"rx_prio3_pause": 10**6}, False),
        ({"rx_packets_phy": 10**8, "rx_pause_ctrl_phy": 10**6}, False),
        ({"rx_packets_phy": 10**8, "rx_pause_ctrl_phy": 5000}, True),
        ({"rx_packets_phy": 10**9, "rx_prio3_pause_duration": 5 * 10**7}, False),
        ({"req_cqe_error": 9, "req_cqe_flush_error": 8, "resp_cqe_flush_error": 5}, False),
        ({"req_cqe_error": 9, "req_cqe_flush_error": 9}, True),
        ({"PortXmitPkts": 7, "PortXmitWait": 10**9}, False),
        ({"PortXmitPkts": 10**8, "PortXmitWait": 10**9}, True),
        ({"PortRcvRemotePhysicalErrors": 3}, False),
        ({"mac_local_faults.nic": 3}, False),
    ],
)
def test_a_rise_that_may_be_a_fault_is_not_healthy(rises, is_healthy):
    verdicts = Verdicts()
    verdicts.take("port", [{"symbol_error": 0, **each} for each in (dict.fromkeys(rises, 0), rises)])
    assert {each.severity for each in verdicts.findings()} <= {"note"}
    assert (not verdicts.why_inconclusive(False)) == is_healthy


def test_interfaces_whose_titles_grep_removed_are_not_subtracted():
    dump = "eth0\nrx_discards_phy: 0\nrx_crc_errors_phy: 0\neth1\nrx_discards_phy: {}\nrx_crc_errors_phy: 0"
    assert list(judged(dump.format(500))[0]) == ["counter-history"]
    found, _ = judged(dump.format(500), dump.format(507))
    assert counters(found["packet-loss"]) == {"the interface #2 in dump": {"rx_discards_phy": 7}}


def test_a_host_that_pdsh_could_not_reach_forbids_a_healthy_verdict():
    dumps = (f"n1: {statistic(n, packet_seq_err=0)}\n" * 2 + "pdsh@n0: n2: ssh exited" for n in (1, 2))
    assert judged(*dumps)[1] is False


def test_a_port_that_goes_down_is_an_error():
    link = "link mlx5_0/1 state {} physical_state {}"
    found, _ = judged(link.format("ACTIVE", "LINK_UP"), link.format("DOWN", "DISABLED"))
    assert found["link-down"].severity == "error"


def test_what_perfquery_and_ibqueryerrors_print_on_a_simulated_subnet(lab, tmp_path):
    if not shutil.which("ibsim-run"):
        pytest.skip("ibsim is not installed")
    (tmp_path / "net").write_text('Switch\t2 "leaf"\n[1]\t"leaf"[2]\n[2]\t"leaf"[1]\n')
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "text": True, "bufsize": 1}
    # The simulator's sockets are private to the namespace, and its clients leave folders where they run.
    client = "env", "-C", tmp_path, "ibsim-run"

    def dumps(errors):
        print(f'PerformanceSet "leaf"[1] PortCounters.SymbolErrorCounter={errors}', file=simulator.stdin)
        query = *client, "perfquery", 1, 1
        wait_until(
            lambda: re.search(rf"SymbolErrorCounter:\.+{errors}\n", lab.a.run(*query, check=False).stdout)
        )
        commands = query, (*client, "ibqueryerrors", "--skip-sl", "--report-port", "--data")
        return [lab.a.run(*each, check=False).stdout for each in commands]

    with subprocess.Popen(lab.a.inside("ibsim", "-s", tmp_path / "net"), **options) as simulator:
        try:
            print('Baselid "leaf"[0] 1', file=simulator.stdin)
            before, after = dumps(0), dumps(120)
        finally:
            simulator.kill()
    for pair, port in zip(
        zip(before, after, strict=True), ("LID 1 port 1", "leaf (0x200000) port 1"), strict=True
    ):
        assert read_dump("dump", pair[1].splitlines()).unread == 0
        assert counters(judged(*pair)[0]["port-errors"]) == {port: {"SymbolErrorCounter": 120}}


def test_a_port_that_ibqueryerrors_left_out_had_no_errors():
    summary = "## Summary: 2 nodes checked, 0 bad nodes found"
    after = f'Errors for 0x20 "leaf"\n   GUID 0x20 port 3: [LinkDownedCounter == 2]\n{summary}'
    assert counters(judged(summary, after)[0]["port-errors"]) == {
        "leaf (0x20) port 3": {"LinkDownedCounter": 2}
    }
    assert judged(summary, summary) == ({}, True)
    assert "port-errors" not in judged(f"{summary}\n##  4 PMA query failures", after)[0]


@pytest.mark.parametrize(
    "damaged",
    [
        f"rx_errors: {'1' * 500_000}!",
        f"# Port counters: DR path slid 0{' ' * 500_000}!",
        f"## Summary: 2 nodes checked\n##  {'9' * 5000} PMA query failures",
    ],
    ids=["digits", "spaces", "more digits than Python converts"],
)
def test_an_overlong_line_is_left_unread(damaged, tmp_path):
    (path := tmp_path / "dump.txt").write_text(f"{perfquery(5, 0)}\n{damaged}")
    [dump] = json.loads(run("diagnose", path, "--json").stdout)["evidence"]["inputs"]
    assert (dump["kind"], dump["unread"]) == ("counters", 1)


def test_many_readings_with_new_counters_are_not_all_filled_in(monkeypatch):
    series = []
    monkeypatch.setattr(Verdicts, "take", lambda _, port, values: series.extend(values))
    judged("\n".join(f"GUID 0x20 port 3: [SymbolErrorCounter == 1] [Errors{n} == 1]" for n in range(500)))
    assert (len(series), max(map(len, series))) == (500, 101)


@pytest.fixture
def errors(tmp_path, monkeypatch):
    """The file of an adapter's error counter."""
    host = FakeHost(tmp_path)
    host.rdma("mlx5_0", "InfiniBand")
    monkeypatch.setenv("SYSFS_PATH", str(host.root))
    (folder := host.root / "class/infiniband/mlx5_0/ports/1/counters").mkdir()
    for name, text in {"port_rcv_data": "5", "symbol_error": "1", "link_downed": "N/A (no PMA)"}.items():
        (folder / name).write_text(f"{text}\n")
    return folder / "symbol_error"


def test_live_rates_count_words_of_four_bytes_and_leave_out_a_stuck_counter():
    stuck = {"port_xmit_data": 2**32 - 1}
    found = activity("mlx5_0", {"port_rcv_data": 0, **stuck}, {"port_rcv_data": 10**9, **stuck}, 2)
    assert (found.received_bps, found.sent_bps, found.is_faulty) == (16 * 10**9, None, False)


def test_ports_watch_says_what_rose(errors):
    monitor = Monitor()
    errors.write_text("")  # A rise must outlast a moment in which its counter cannot be read.
    monitor.sample()
    errors.write_text("4\n")
    assert [each.words for each in monitor.sample()] == ["symbol_error rose by 3 (damaged symbols)"]
    lines = run("ports", "--watch", "--interval", "10ms", "-c", 2).stdout.splitlines()
    assert [line[9:] for line in lines] == ["mlx5_0: 0 b/s in; no error counter rose"] * 2
    assert run("ports", "--watch", env=os.environ | {"SYSFS_PATH": str(errors.parent)}).returncode == 2


@pytest.mark.usefixtures("home")
@synchronous
async def test_the_ports_screen_shows_rising_errors(errors):
    async with browsing(None, (120, 40)) as terminal:
        await terminal.press("6")
        await terminal.shows("no error counter rose", "#hints")
        errors.write_text("4\n")
        await terminal.shows("symbol_error rose by 3", "#hints")
