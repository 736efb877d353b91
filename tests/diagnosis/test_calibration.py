"""A capture's order and times are repaired, or said to be beyond repair."""

import csv
import io
import itertools
import random

import pytest

import ibscope
from ibscope import layers as ib
from ibscope import limits
from ibscope.analysis.diagnosis.verdict import verdict
from ibscope.analysis.passes import Passes
from ibscope.analysis.session.session import Session
from ibscope.capture.reader import Reader
from ibscope.capture.store import Store
from ibscope.decode.decode_as import PortRules
from ibscope.decode.decoder import Decoder
from ibscope.traffic.generate.generator import Generator
from support import ROOT, defects, run
from support.craft import pcap, route
from support.dialogue import Dialogue
from support.generating import BUILT_IN, scenario

SCENARIOS = [name for name, each in BUILT_IN.items() if not each.is_endless and name != "capture-damaged"]
PAIRS = list(itertools.combinations(defects.DEFECTS, 2))


def _alarms(diagnosis):
    return {(each.code, each.severity) for each in diagnosis.findings if each.severity != "note"}


def _diagnosis(path):
    return ibscope.open(path).diagnose()


def test_any_two_defects_leave_the_alarms_or_are_named(tmp_path, request):
    trials, inconclusive, wrong = [], [], []
    for name in SCENARIOS:
        Generator(BUILT_IN[name]).write(clean := tmp_path / f"{name}.pcapng")
        packets, expected = defects.load(clean), _diagnosis(clean)
        count = len(PAIRS) if request.config.getoption("--exhaustive") else 1
        for pair in random.Random(name).sample(PAIRS, count):
            trial, spoilt = " ".join([name, *(each.__name__ for each in pair)]), packets
            for defect in pair:
                spoilt = defect(spoilt, random.Random(trial + defect.__name__))
            got = _diagnosis(path := defects.save(spoilt, tmp_path / "spoilt.pcapng"))
            path.unlink()
            trials.append(trial)
            is_named = any("clock" in each.reason or "times" in each.reason for each in got.unjudged)
            if (_alarms(got), verdict(got)) == (_alarms(expected), verdict(expected)):
                continue
            # Where a fault is withheld, another that is sure, or one of its side effects, may still be said.
            effects = {each.code for each in expected.findings if each.caused_by}
            effects |= {code for code, severity in _alarms(expected) if severity == "error"}  # as a warning
            is_sound = all(code in effects for code, _ in _alarms(got) - _alarms(expected))
            if is_named and is_sound and verdict(got) != "healthy":
                inconclusive.append(trial)
            else:
                wrong.append(f"{trial}: {verdict(got)}, {sorted(_alarms(got) ^ _alarms(expected))}")
    timed, doubted = ([each for each in some if "untimed" not in each] for some in (trials, inconclusive))
    print(f"{len(inconclusive)} of {len(trials)} inconclusive; with times, {len(doubted)} of {len(timed)}")
    assert not wrong, "\n".join(wrong)
    assert len(doubted) < 0.1 * len(timed)


@pytest.fixture(scope="module")
def lossy(tmp_path_factory):
    path = tmp_path_factory.mktemp("calibration") / "clean.pcapng"
    Generator(scenario({"kind": "drop", "every": 37}, op="write", size=4096, count=20, qps=2)).write(path)
    assert _alarms(_diagnosis(path)) == {("packet-loss", "warning")}
    return path


def _spoilt(clean, tmp_path, defect, **options):
    packets = defect(defects.load(clean), random.Random(1), **options)
    return defects.save(packets, tmp_path / "spoilt.pcapng"), [each.number for each in packets]


@pytest.mark.parametrize(
    ("defect", "options", "note"),
    [
        (defects.batched, {}, "capture-order"),
        (defects.appended, {}, "capture-order"),
        (defects.misrotated, {}, "capture-order"),
        (defects.stepped_back, {}, "capture-clock"),
        (defects.skewed, {"by": -30_000}, "capture-clock"),
    ],
)
def test_a_repair_is_noted_and_cites_the_files_frames(lossy, tmp_path, defect, options, note):
    path, originals = _spoilt(lossy, tmp_path, defect, **options)
    findings = _diagnosis(path).findings
    assert [each.code for each in findings if each.severity == "note"] == [note]
    cited = {originals[frame - 1] for each in findings if each.code == "packet-loss" for frame in each.frames}
    assert cited == {frame for each in _diagnosis(lossy).findings for frame in each.frames}


def test_every_reader_gets_the_same_repair(lossy, tmp_path):
    path, originals = _spoilt(lossy, tmp_path, defects.batched)
    findings, flows = _diagnosis(path).findings, ibscope.open(lossy).flows()
    assert ibscope.open(path).flows() == flows
    assert _diagnosis(io.BytesIO(path.read_bytes())).findings == findings
    assert Passes(path, chunk_bytes=4096).diagnose().findings == findings

    outcome = Session(Store(path)).wait()
    assert outcome.diagnosis.findings == findings
    clean, labels = (
        [each["flow"] for each in ibscope.open(one).packets(fields=["flow"])] for one in (lossy, path)
    )
    assert labels == [clean[number - 1] for number in originals]
    assert labels == [outcome.flow_of(frame) for frame in range(1, len(labels) + 1)]

    def messages(capture):
        run("export", capture, "--table", "messages", "-w", table := capture.with_suffix(".csv"))
        rows = csv.DictReader(table.read_text().splitlines())
        return [(int(each["frame"]), int(each["answer_frame"]), each["latency_ns"]) for each in rows]

    assert [(originals[a - 1], originals[b - 1], ns) for a, b, ns in messages(path)] == messages(lossy)


def test_storage_commands_cite_the_files_frames(tmp_path):
    Generator(BUILT_IN["storage-error"]).write(clean := tmp_path / "clean.pcapng")
    path, originals = _spoilt(clean, tmp_path, defects.appended)
    expected, got = (Passes(each).diagnose(is_itemised=True).reports[0] for each in (clean, path))
    for key in ("frame", "completion_frame"):
        frames = [each[key] for each in got.data["each"]]
        assert [originals[frame - 1] for frame in frames] == [each[key] for each in expected.data["each"]]
    assert [int(row.cells[0]) for row in got.tables[-1].rows] == [each["frame"] for each in got.data["each"]]


@pytest.mark.parametrize("limit", ["REORDERED_PACKETS", "REORDERED_STREAM_BYTES"])
def test_disorder_beyond_a_limit_is_inconclusive(lossy, tmp_path, monkeypatch, limit):
    path, _ = _spoilt(lossy, tmp_path, defects.appended)
    monkeypatch.setattr(limits, limit, 100)
    got = _diagnosis(io.BytesIO(path.read_bytes()))
    assert (verdict(got), _alarms(got)) == ("inconclusive", set())
    assert "limited size" in got.unjudged[0].reason


@pytest.mark.parametrize(
    ("name", "codes"),
    [
        ("acks-30us-late.pcap", {"packet-loss", "capture-clock"}),
        ("black-hole-step-back.pcap", {"mtu-black-hole", "capture-clock"}),
        ("iwarp-gso-two-interfaces.pcap", {"capture-duplicate"}),
        ("routed-copy-100us.pcap", {"capture-duplicate"}),
    ],
)
def test_captures_from_another_simulation(name, codes):
    if not (path := ROOT.parent / "shared/cases/ordinary" / name).exists():
        pytest.skip("the shared cases are absent")
    assert {each.code for each in _diagnosis(path).findings} == codes


def test_one_early_ack_moves_nothing():
    talk = Dialogue("ipv4")
    talk.ack(0)
    talk.write(0)
    assert "capture-clock" not in talk.codes()


@pytest.mark.parametrize("header", ["", "892600010002", "d28b00010010" + "00" * 8, "d28b00010020" + "00" * 6])
def test_a_priority_is_read_behind_a_switchs_header(tmp_path, header):
    Generator(scenario(op="write", size=64, count=20)).write(clean := tmp_path / "clean.pcapng")

    def tagged(packet):
        added = bytes.fromhex(f"{header} 8100 {'6005' if packet.side else '0005'}")
        data = packet.data[:12] + added + packet.data[12:]
        return packet._replace(data=data, length=len(data))

    path = defects.save(map(tagged, defects.load(clean)), tmp_path / "tagged.pcapng")
    assert _alarms(_diagnosis(path)) == {("qos-mismatch", "warning")}


def test_real_adapters_that_answer_across_roce_versions_draw_one_warning():
    if not (path := ROOT.parent / "shared/cases/field/roce-connectx-v1-v2-first-20-frames.pcap").exists():
        pytest.skip("the shared cases are absent")
    found = [(each.code, each.severity) for each in _diagnosis(path).findings]
    assert found == [("roce-version-mismatch", "warning")]


@pytest.mark.parametrize("syndrome", [0x1F, 0x20, 0x60, 0x61])
def test_a_batch_says_whether_it_has_a_sequence_nak(syndrome):
    answer = route("ipv4") / ib.BTH(opcode=0x11) / ib.AETH(syndrome=syndrome)
    with Reader(io.BytesIO(pcap([answer]))) as reader:
        (batch,) = Decoder(PortRules()).batches(reader)
    assert batch.may_have_sequence_naks == (syndrome == 0x60)
