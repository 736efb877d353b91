import json

import pytest
from scapy.layers.l2 import Ether

import ibscope
from ibscope import layers as ib
from ibscope import limits
from ibscope.analysis.passes import Passes
from support import ROOT, made, run
from support.dialogue import MS, US, Dialogue

_ECT = 26 << 2 | 2
_SWITCH = "02:00:00:00:00:99"
_RUNS = ROOT.parent / "shared/cases/congestion"
_SIMULATED = [
    "1-healthy", "2-incast-dcqcn", "3-incast-pfc-victim", "4-incast-lossy",
    "5-ring-healthy", "6-ring-slow-link", "7-ring-late-host", "8-cnps-ignored",
]  # fmt: skip


def _simulated(name):
    if not _RUNS.exists():
        pytest.skip(f"the simulator's runs are not in {_RUNS}")
    return _RUNS / name


def _generated(tmp_path, scenario):
    (tmp_path / "job.toml").write_text("version = 1\n" + scenario)
    ibscope.generate(tmp_path / "job.toml", tmp_path / "job.pcap")
    return ibscope.open(tmp_path / "job.pcap").diagnose()


def _faults(diagnosis):
    return list(dict.fromkeys(each.code for each in diagnosis.findings if each.severity != "note"))


@pytest.mark.parametrize("name", _SIMULATED)
def test_each_part_of_a_tapped_senders_budget_is_the_simulators(name):
    truth = json.loads((_simulated(name) / "truth.json").read_text())
    senders = {file: tap for file, tap in truth["taps"].items() if tap["host"] in truth["senders"]}
    assert senders
    for file, tap in senders.items():
        performance = ibscope.open(_RUNS / name / f"{file}.xz").diagnose().performance
        [budget] = (each for each in performance.senders if each.address == tap["host"])
        sender = truth["senders"][tap["host"]]
        port = sender["port_time_ns"]
        others = ("sending_again", "paused", "rate_limited", "awaiting_ack", "nothing_posted")
        expected = [port["sending_new"] + port["sending_acks"], *map(port.get, others)]
        assert list(budget.parts.values()) == pytest.approx(expected, abs=0.01 * sender["span_ns"])
        assert sum(budget.parts.values()) == budget.span_ns
        assert performance.link_speed_bps == tap["link_gbps"] * 10**9


@pytest.mark.parametrize(
    ("tap", "first", "others", "words"),
    [
        ("2-incast-dcqcn/host1", "incast", {"congestion"}, "8 senders converge on 192.0.2.1,"),
        ("2-incast-dcqcn/host4", "congestion", set(), "toward 192.0.2.1 "),
        ("3-incast-pfc-victim/host1", "incast", set(), "8 senders converge on 192.0.2.1,"),
        (
            "3-incast-pfc-victim/host4",
            "pfc-stall",
            set(),
            "toward 192.0.2.1. The traffic to 192.0.2.10 is only",
        ),
        (
            "4-incast-lossy/host1",
            "incast",
            {"congestion", "packet-loss", "timeout-retry"},
            "toward 192.0.2.1.",
        ),
        ("4-incast-lossy/host5", "timeout-retry", {"congestion", "packet-loss"}, "here and 192.0.2.1."),
        ("8-cnps-ignored/host1", "incast", {"congestion"}, "may ignore CNPs"),
        ("8-cnps-ignored/host4", "cnp-ignored", {"pfc-stall"}, "Only the pauses slowed it"),
    ],
)
def test_the_simulators_causes_lead(tap, first, others, words):
    diagnosis = ibscope.open(_simulated(f"{tap}.pcap.xz")).diagnose()
    root = diagnosis.findings[0]
    assert (root.code, root.caused_by, set(_faults(diagnosis)) - {first}) == (first, None, others)
    assert words in f"{root.summary} {root.advice}"
    assert root.stalled_ns > diagnosis.duration_ns / 2
    if "ignored" in tap:
        assert not any("at work" in each.advice or "fell" in each.summary for each in diagnosis.findings)


@pytest.mark.parametrize("name", ["1-healthy", "5-ring-healthy"])
def test_the_simulators_healthy_runs_raise_no_alarm(name):
    assert {ibscope.open(each).diagnose().verdict for each in _simulated(name).glob("*.xz")} == {"healthy"}


def test_a_fleet_begins_with_the_incast():
    done = run("fleet", *_simulated("3-incast-pfc-victim").glob("*.xz"), "--workers", "1", "--no-cache")
    assert done.stdout.startswith("Incast: 8 senders converge on 192.0.2.1,")


def test_a_senders_pauses_confirm_the_incast_at_its_receiver():
    root, stall, *_ = ibscope.join(*sorted(_simulated("3-incast-pfc-victim").glob("*.xz"))).findings
    assert (root.code, root.confidence, stall.code, stall.caused_by) == (
        "incast",
        "likely",
        "pfc-stall",
        "incast",
    )


def test_an_incast_gives_the_time_that_its_link_needs():
    root = ibscope.open(_simulated("2-incast-dcqcn/host1.pcap.xz")).diagnose().findings[0]
    assert "needs 2.74 ms for their data, which took 3.38 ms" in root.summary


@pytest.mark.parametrize(
    ("tap", "start", "end", "faults"),
    [
        ("2-incast-dcqcn/host1", 1.45, 4, {"incast", "congestion"}),
        ("4-incast-lossy/host1", 0.71, 2.84, {"incast", "congestion", "packet-loss", "timeout-retry"}),
        ("6-ring-slow-link/host6", 0.48, 2, {"congestion"}),
        ("8-cnps-ignored/host4", 1.2, 3, {"cnp-ignored", "pfc-stall"}),
    ],
)
def test_a_part_of_a_run_has_the_same_causes(tmp_path, tap, start, end, faults):
    part = f"frame.time_relative > {start / 1000} and frame.time_relative < {end / 1000}"
    ibscope.write(tmp_path / "part.pcap", ibscope.open(_simulated(f"{tap}.pcap.xz")).packets(part))
    assert set(_faults(ibscope.open(tmp_path / "part.pcap").diagnose())) == faults


def test_bursts_of_a_microsecond_show_the_link_speed(tmp_path):
    scenario = '[link]\nspeed = "400G"\n[[flow]]\nmtu = 4096\nsize = "64KiB"\ncount = 4\ninterval = "20us"\n'
    assert _generated(tmp_path, scenario).performance.link_speed_bps == 400 * 10**9


def test_marks_on_acks_need_no_cnp(roce):
    for psn in range(8):
        roce.write(psn, tos=_ECT)
        roce.ack(psn, tos=_ECT | 1)
    assert "ecn-without-cnp" not in roce.codes()


def _budget(talk):
    budget = talk.diagnose(link_speed="100G").performance.senders[0]
    assert sum(budget.parts.values()) == budget.span_ns
    return budget


@pytest.mark.parametrize("part", ["idle", "waiting"])
def test_silence_is_waiting_until_the_ack_and_idle_after_it(part):
    talk = Dialogue()
    talk.write(0)
    talk.wait(MS * (part == "waiting"))
    talk.ack(0)
    talk.wait(MS * (part == "idle"))
    talk.exchange(1)
    assert _budget(talk).parts[part] == pytest.approx(MS, rel=0.02)


def test_a_timeout_is_waiting_and_its_repeat_is_resending():
    talk = Dialogue()
    talk.exchange(0)
    talk.write(1)
    talk.wait(MS)
    talk.exchange(1)
    budget = _budget(talk)
    assert budget.waiting_ns == pytest.approx(MS, rel=0.02)
    assert 2 * budget.resending_ns == pytest.approx(budget.sending_ns, rel=0.02)


@pytest.mark.parametrize(("priority", "idle", "paused"), [(3, 0, 200 * US), (4, 0, 0), (3, MS, 0)])
def test_a_pause_counts_only_if_it_held_data_of_its_priority_back(priority, idle, paused):
    talk = Dialogue()
    talk.defaults = {"tos": _ECT}
    talk.exchange(0)
    for quanta, wait in ((0xFFFF, 195 * US), (0, idle)):
        talk.add(Ether(src=_SWITCH) / ib.PFC(enable=1 << priority, **{f"quanta{priority}": quanta}))
        talk.wait(wait)
    talk.exchange(1)
    assert _budget(talk).paused_ns == paused


def test_the_size_of_blocks_and_chunks_changes_no_budget(monkeypatch):
    whole = Passes(made("pfc-stall")).diagnose(10**10).performance.senders
    monkeypatch.setattr(limits, "PAIRING_LOOKAHEAD", 7)
    [pieces] = Passes(made("pfc-stall"), chunk_bytes=3000).diagnose(10**10).performance.senders
    assert pieces.paused_ns == whole[0].paused_ns > whole[0].span_ns / 2


def test_the_delays_of_dcqcn():
    talk = Dialogue()
    talk.defaults, talk.gap = {"tos": _ECT}, 0

    def send(psns, gap, **fields):
        for psn in psns:
            talk.wait(gap)
            talk.write(psn, **fields)
        talk.ack(psns[-1])

    send(range(60), 10 * US)
    send([60], 10 * US, tos=_ECT | 1)
    talk.wait(3 * US)
    talk.answer("RoCE CNP", -talk.base, tos=48 << 2)
    send([61], 7 * US)
    send([62], 10 * US)
    send(range(63, 103), 20 * US)
    send(range(103, 160), 10 * US)
    [control] = talk.diagnose().performance.rate_control
    assert (control.cuts, control.mark_to_cnp_ns, control.cnp_to_cut_ns) == (1, 3 * US, 17 * US)
    assert control.lowest_bps == pytest.approx(control.before_bps / 2, rel=0.02)
    assert control.recovery_ns == pytest.approx(817 * US, abs=10 * US)
    assert control.rate_limited_ns == pytest.approx(400 * US, rel=0.1)


_INCAST = '[link]\nspeed = "400G"\n[capture]\nsnaplen = 128\n[[flow]]\nhosts = 4\nmtu = 4096\nsize = "1MiB"\n'
_CONVERGING = 'pattern = "incast"\nsrc = "10.0.0.11"\ndst = "10.0.0.1"\ncount = 2\n'


@pytest.mark.parametrize(
    ("more", "faults"),
    [
        (f'{_CONVERGING}ecn = "not-ect"', ["incast"]),
        (_CONVERGING, []),
        (f'{_CONVERGING}ecn = "not-ect"\nrate = "90G"', []),
        (f'{_CONVERGING}ecn = "not-ect"\nrate = "20G"', []),
        ('pattern = "all-to-all"\ncount = 2\necn = "not-ect"', []),
    ],
    ids=["a full link", "ECN would show a queue", "nearly full", "room to spare", "all to all"],
)
def test_senders_that_converge_without_any_signal(tmp_path, more, faults):
    assert _faults(_generated(tmp_path, f"{_INCAST}{more}\n")) == faults


def test_an_incast_explains_its_marks():
    root, *effects = ibscope.open(made("incast-congestion")).diagnose().findings
    assert (root.code, root.details["receiver"], len(root.details["senders"])) == ("incast", "192.0.2.1", 4)
    assert root.severity == "warning"
    assert {(each.code, each.caused_by) for each in effects} == {("congestion", "incast")}


def test_a_switchs_pause_is_ignored_though_cm_answers_go_the_other_way(tmp_path):
    scenario = (
        '[[flow]]\nsize = 512\ncm = true\ncount = 24\ninterval = "10us"\npriority = 3\nobey_pause = false\n'
        '[[flow]]\nop = "pfc"\nsrc = "192.0.2.99"\ndst = "192.0.2.1"\npriority = 3\n'
        'start = "60us"\ncount = 1\n'
    )
    assert _faults(_generated(tmp_path, scenario)) == ["pause-ignored"]


@pytest.mark.parametrize(
    ("ports", "faults"),
    [([1] * 12 + [2, 3, 4, 5], ["ecmp-imbalance"]), ([1, 2, 3, 4], []), ([1], ["low-entropy"])],
)
def test_qps_that_share_a_source_port(tmp_path, ports, faults):
    diagnosis = _generated(
        tmp_path, f"[[flow]]\nqps = 16\ncount = 2\nsrc_port = {[50000 + each for each in ports]}\n"
    )
    assert _faults(diagnosis) == faults
    assert diagnosis.performance.balance[0].ports[0].qps == 16 * ports.count(1) // len(ports)


def test_a_burst_shows_at_line_rate_though_the_mean_is_low(tmp_path):
    scenario = '[link]\nspeed = "100G"\n[[flow]]\nmtu = 4096\nsize = "512KiB"\ncount = 3\ninterval = "10ms"\n'
    peaks = _generated(tmp_path, scenario).performance.peaks[0]
    size = 8 * 128 * (4096 + 82)
    assert peaks.peak_10us_bps == pytest.approx(100e9, rel=0.04)
    assert (peaks.peak_100us_bps, peaks.peak_1ms_bps) == pytest.approx((size * 1e4, size * 1e3), rel=0.01)
    assert peaks.mean_bps == pytest.approx(3 * size / 0.02, rel=0.01)


def test_the_report_takes_a_link_speed_and_a_filter():
    done = run(
        "report", made("incast-congestion"), "--json", "--link-speed", "25G", "-Y", "ip.src == 192.0.2.12"
    )
    report = json.loads(done.stdout)
    [sender] = report["time"]["senders"]
    assert (sender.pop("address"), report["time"]["link_speed_bps"]) == ("192.0.2.12", 25 * 10**9)
    assert sender.pop("span_ns") == sum(sender.values()) > 0
    assert "Rate-limited" in run("report", made("congestion"), "-t", "time").stdout
    refused = run("report", made("iser"), "-t", "storage", "-Y", "psn > 0")
    assert (refused.returncode > 0, "-Y applies to time" in refused.stderr) == (True, True)


@pytest.mark.parametrize("name", ["all-to-all", "incast", "ecmp-imbalance"])
def test_a_report_is_the_same_on_every_run(name):
    """Tables are keyed by a hash that is secret, and new for each run."""
    reports = [ibscope.open(made(name)).diagnose().performance for _ in range(4)]
    assert len({repr((each.peaks, each.senders, each.balance)) for each in reports}) == 1
