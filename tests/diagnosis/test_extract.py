import json
import stat

import pytest

import ibscope
from ibscope.analysis.extract import selection
from support import ROOT, run, tshark_fields

PCAPS = ROOT / "pcaps"
SAMPLES = sorted(PCAPS.glob("*.pcap"))
LINUX = sorted((ROOT.parent / "shared/cases/linux").glob("*.pcap*"))
ABSENT = pytest.param(None, marks=pytest.mark.skip(reason="../shared/cases/linux is absent"))


def kinds(path):
    diagnosis = ibscope.open(path).diagnose()
    found = {(each.code, each.severity, each.status, each.details.get("side")) for each in diagnosis.findings}
    return diagnosis.verdict, found


@pytest.fixture(scope="module")
def lossy(tmp_path_factory):
    """16 connections lose one packet in 500, and near the end one is refused."""
    path = tmp_path_factory.mktemp("lossy") / "job.pcap"
    shape = ["--qps", "16", "--size", "64KiB", "--count", "60", "--set", "cm=true"]
    faults = ["--fault", "drop probability=0.002", "--fault", "wrong-rkey qp=3 message=58"]
    assert run("generate", *shape, *faults, "-w", path).returncode == 0
    return path


@pytest.mark.parametrize("path", [*SAMPLES, *(LINUX or [ABSENT])], ids=lambda path: path and path.stem)
def test_an_extract_gives_the_same_findings_and_has_each_as_a_comment(path, tmp_path):
    out = tmp_path / "out.pcapng"
    extract = ibscope.open(path).extract(out)
    assert (extract.is_verified, kinds(out)) == (True, kinds(path))
    packets = list(ibscope.open(out, strict=False))
    for finding in ibscope.open(out).diagnose().findings:
        comments = packets[min(finding.frames, default=1) - 1].values("frame.comment")
        summary = "original file is damaged" if finding.code == "capture-damaged" else finding.summary
        assert any(finding.code in each and summary in each for each in comments)


def test_a_large_lossy_capture_gives_a_small_extract_whose_comments_wireshark_shows(lossy, tmp_path):
    out = tmp_path / "out.pcapng"
    done = run("diagnose", lossy, "--extract", out)
    assert (done.returncode, done.stdout) == (0, run("diagnose", lossy).stdout)
    assert "gives the same findings" in done.stderr
    assert kinds(out) == kinds(lossy)
    assert out.stat().st_size < lossy.stat().st_size / 30
    comments = [row[0] for row in tshark_fields(out, ["frame.comment"])]
    assert "packet-loss in 16 flows" in comments[0]
    refusal = ibscope.open(out).diagnose().findings[0]
    assert "ERROR nak-remote-access" in comments[refusal.frames[0] - 1]
    assert "Evidence for nak-remote-access" in comments[refusal.frames[-1] - 1]


def test_a_draft_that_gives_other_findings_is_widened(monkeypatch, tmp_path):
    monkeypatch.setattr(selection, "_REACHES", [(0, 0), *selection._REACHES])
    extract = ibscope.open(PCAPS / "packet-loss.pcap").extract(tmp_path / "out.pcapng")
    assert extract.packets > 1
    assert kinds(tmp_path / "out.pcapng") == kinds(PCAPS / "packet-loss.pcap")


def test_an_anonymized_extract_from_a_pipe_has_no_real_address_or_key(tmp_path):
    source, out, by_api = PCAPS / "nak-remote-access.pcap", tmp_path / "out.pcapng", tmp_path / "api.pcapng"
    done = run("diagnose", "-", "--anonymize", "--json", "--extract", out, stdin=source.read_bytes())
    with source.open("rb") as stream:
        ibscope.open(stream).extract(by_api, anonymize=True)
    for path in out, by_api:
        assert kinds(path) == kinds(source)
        for secret in b"192.0.2.1", bytes([192, 0, 2, 1]), b"bad1234", bytes.fromhex("0bad1234"):
            assert secret not in path.read_bytes()
    assert json.loads(done.stdout)["findings"][0]["connection"].encode() in out.read_bytes()


def test_an_extract_of_an_extract_does_not_repeat_the_comments(tmp_path):
    first, second = tmp_path / "first.pcapng", tmp_path / "second.pcapng"
    ibscope.open(PCAPS / "nak-remote-access.pcap").extract(first)
    ibscope.open(first).extract(second)
    assert second.read_bytes().count(b"ERROR nak-remote-access") == 1


def test_the_output_is_guarded_like_any_other(tmp_path):
    source, notes = tmp_path / "job.pcapng", tmp_path / "notes"
    source.write_bytes((PCAPS / "packet-loss.pcap").read_bytes())
    source.chmod(0o600)
    notes.write_text("mine")
    for words, complaint in (
        ([source], "overwrite the input"),
        ([tmp_path / "out.pcap"], "end it in .pcapng"),
        ([notes], "--force"),
        (["-"], "standard output"),
        ([tmp_path / "out.pcapng", PCAPS / "rocev2.pcap"], "one capture"),
    ):
        done = run("diagnose", source, "--extract", *words)
        assert (done.returncode, done.stdout, complaint in done.stderr) == (2, "", True)
    assert run("diagnose", source, "--extract", notes, "--force").returncode == 0
    assert stat.S_IMODE(notes.stat().st_mode) == 0o600
