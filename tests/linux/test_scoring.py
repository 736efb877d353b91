"""The scorer tells a wrong diagnosis from a right one, and rxe-sim's ground truth is what it claims."""

from collections import Counter
from dataclasses import replace

import pytest
import score
from scoring import generated, linux
from scoring.effects import effects_of
from scoring.judging import NOTHING, RIGHT, Case, Expectation, judge
from scoring.simulator import BUILD, NOT_BUILT, simulate

from ibscope.analysis.diagnosis.findings import Finding

needs_build = pytest.mark.skipif(not (BUILD / "rxe-sim").exists(), reason=NOT_BUILT)


def found(code, **more):
    return Finding(code=code, severity="warning", flow=1, count=1, frames=(), summary="", advice="", **more)


def loss(toward):
    return found("packet-loss", details={"toward": [toward]})


LOST_ON_HALF_B = Case("m", "", 0, [], [Expectation({"packet-loss"})], set(), set(), {"b"})


@pytest.mark.parametrize(
    ("findings", "verdict", "is_certain"),
    [
        ([loss("192.0.2.2")], "right", False),
        ([found("packet-loss", between=("run-m.pcap", "run-b.pcap"))], "right", False),
        ([], "missed", False),
        ([replace(loss("192.0.2.2"), severity="note")], "missed", False),
        ([found("reordering")], "wrong-code", True),
        ([found("reordering", confidence="likely")], "wrong-code", False),
        ([loss("192.0.2.2"), found("rnr-stall")], "extra", True),
        ([loss("192.0.2.1")], "wrong-side", True),
        ([found("packet-loss", between=("run-a.pcap", "run-m.pcap"))], "wrong-side", True),
        ([found("packet-loss", status="IBV_WC_RETRY_EXC_ERR (12)")], "wrong-status", True),
    ],
)
def test_verdicts(findings, verdict, is_certain):
    judgement = judge(replace(LOST_ON_HALF_B, findings=findings))
    assert (judgement.verdict, judgement.is_certain_and_wrong) == (verdict, is_certain)


def test_each_of_two_faults_must_be_named_unless_the_tap_cannot_show_it():
    def verdict(second):
        both = [*LOST_ON_HALF_B.expectations, second]
        return judge(replace(LOST_ON_HALF_B, findings=[loss("192.0.2.2")], expectations=both)).verdict

    assert verdict(Expectation({"rnr-stall"})) == "missed"
    assert verdict(Expectation({"rnr-stall"}, excused={NOTHING})) == "unknowable"


@pytest.mark.parametrize(
    ("counts", "broken"),
    [
        ({"right": 81, "unknowable": 18, "missed": 1}, 0),
        ({"right": 80, "unknowable": 20}, 1),
        ({"right": 98, "missed": 2}, 1),
        ({"right": 99, "extra": 1, score.CERTAIN_AND_WRONG: 1}, 1),
        ({"right": 99, "false-alarm": 1, score.HEALTHY_ALARM: 1}, 1),
    ],
)
def test_limits(counts, broken):
    assert len(score.broken_limits(score.MODES["one"], Counter(counts))) == broken


def verdicts_on_silence(cases):
    return [judge(replace(case, findings=[])).verdict for case in cases]


@needs_build
def test_a_loss_is_wrong_on_the_other_half(tmp_path):
    cases = list(linux.at_each_tap(["drop-request"], {"fault": "drop", "nth": 6, "half": "b"}, tmp_path))
    assert [judge(case).verdict for case in cases] == ["right"] * 3
    assert judge(replace(cases[1], halves={"a"})).verdict == "wrong-side"
    assert verdicts_on_silence(cases) == ["missed"] * 3


@needs_build
@pytest.mark.parametrize(("depth", "verdict"), [(1, "unknowable"), (2, "missed")])
def test_only_a_lone_read_hides_a_path_mtu_mismatch(tmp_path, depth, verdict):
    options = {"op": "read", "depth": depth, "size": 8192, "mtu": 4096, "mtu_b": 1024, "retry_cnt": 6}
    assert verdicts_on_silence(linux.at_each_tap(["mtu-mismatch"], options, tmp_path)) == [verdict] * 3


@needs_build
@pytest.mark.parametrize(("second_packet", "retries"), [(150, [1, 1]), (7, [1, 0])])
def test_a_retry_belongs_to_the_fault_that_hit_first(second_packet, retries):
    options = {
        "taps": "",
        "fault": "drop",
        "nth": 6,
        "fault2": "corrupt",
        "half2": "b",
        "nth2": second_packet,
    }
    faults = effects_of(["drop-request", "corrupt"], options, simulate(options))
    assert [len(fault.hits) for fault in faults] == [1, 1]
    assert [len(fault.retries) for fault in faults] == retries


@needs_build
def test_sniffers_drop_each_on_its_own_and_leave_the_traffic_alone(tmp_path):
    options = {"out": tmp_path / "run", "messages": 400, "fault": "drop", "nth": 1500}
    whole, thinned = simulate(options), simulate(options | {"miss": 0.1})
    assert (thinned["a"], thinned["b"]) == (whole["a"], whole["b"])
    before, after = whole["events"][-1]["frames"], thinned["events"][-1]["frames"]
    assert all(0.87 < after[tap] / before[tap] < 0.93 for tap in "amb")
    assert len({before[tap] - after[tap] for tap in "amb"}) > 1


@pytest.mark.parametrize("kind", ["iwarp:drop-request", "uc:corrupt", "ib:rnr"])
def test_silence_misses_a_generated_fault(tmp_path, kind):
    cases = [case for seed in (1, 2, 3) for case in generated.one_fault(kind, seed, tmp_path)]
    assert "missed" in verdicts_on_silence(cases)


@needs_build
@pytest.mark.parametrize(
    ("kind", "seed"),
    [
        *(("random-loss", seed) for seed in (2004, 2042, 7036)),  # rounds of READs and atomics overlap
        *(("corrupt", seed) for seed in (2071, 2137)),
        ("drop-response", 7036),
        *(("mtu-mismatch", seed) for seed in (2178, 2193, 7016)),  # READs take the wrong number of PSNs
    ],
)
def test_hard_runs_are_diagnosed_rightly(tmp_path, kind, seed):
    assert [judge(case).verdict for case in linux.one_fault(kind, seed, tmp_path)] == [RIGHT] * 3
