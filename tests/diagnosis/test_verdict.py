"""The verdict, the headline, and what a capture could not show."""

import json
import re
from random import Random

import pytest

import ibscope
from ibscope.traffic.generate.generator import Generator
from support import defects, made, run
from support.craft import opened, packets_of, pcap, saved
from support.dialogue import MS, Dialogue
from support.generating import scenario


def _healthy(count=20, carrier="ipv4"):
    talk = Dialogue(carrier)
    talk.exchange(*range(count))
    return talk


def _lossy(carrier="ipv4", passes=True):
    talk = _healthy(20, carrier)
    talk.write(*[20] * passes, 21)
    talk.ack(20, 0x60)
    talk.write(20, 21)
    talk.ack(21)
    return talk


def _sampled(whole=0):
    talk = _healthy(whole)
    talk.exchange(*range(whole, whole + 1000, 10))
    return talk


def _one_way():
    talk = Dialogue()
    talk.write(*range(20))
    return talk


def _unreliable(*psns):
    talk = Dialogue()
    for psn in psns:
        talk.ask("UC SEND Only", psn, 64)
    return talk


def _unknown_opcodes():
    talk = _healthy()
    talk.frames = [frame[:42] + b"\xf0" + frame[43:] for frame in talk.frames]
    return talk


def test_the_headline_gives_the_cause_its_side_the_time_and_the_cost():
    talk = _healthy()
    talk.wait(61_000 * MS)
    talk.write(20, 21)
    talk.ack(20, 0x60)
    talk.write(20, 21)
    talk.ack(21)
    diagnosis = talk.diagnose()
    assert (diagnosis.verdict, diagnosis.findings[0].unix_time) == ("faulty", 10**9 + 61)
    assert re.fullmatch(
        r"Packets were lost.* between the capture point and 192\.0\.2\.2, on 192\.0\.2\.1 QP .*,"
        r" first at 01:47:41 UTC: .* stalled, .* sent again\.",
        diagnosis.headline,
    )


def test_a_capture_without_a_date_has_no_time_of_day():
    talk = _lossy()
    talk.times = [time - 10**18 for time in talk.times]
    assert "UTC" not in talk.diagnose().headline


def test_the_headline_names_no_side_that_its_flows_disagree_on():
    talk = _lossy()
    talk.qps, talk.base = (0x21, 0x22), 9000
    talk.exchange(0)
    talk.write(2)
    talk.ack(1, 0x60)
    talk.write(1, 2)
    talk.ack(2)
    assert "capture point" not in talk.diagnose().headline


def test_a_port_that_pauses_is_named_by_its_host():
    talk = _healthy()
    pause = bytes.fromhex("0180c2000001") + talk.frames[1][6:12] + bytes.fromhex("88080001ffff") + bytes(42)
    talk.add(pause)
    diagnosis = talk.diagnose()
    assert [each.sends_as for each in diagnosis.pauses] == ["192.0.2.2"]
    assert [each.details["sends_as"] for each in diagnosis.findings] == ["192.0.2.2"]


@pytest.mark.parametrize(
    ("talk", "snap", "reason"),
    [
        (_sampled(), None, "sampled"),
        (_sampled(whole=100), None, "overran"),
        (_one_way(), None, "one direction"),
        (_unreliable(0, 1, 2, 4, 5), None, "UC"),
        (_unknown_opcodes(), 58, "opcodes"),
        (_lossy(), 56, "cuts their ACKs"),
        (_lossy(), 50, "snapshot ends"),
    ],
)
def test_what_could_hide_a_fault_is_inconclusive(talk, snap, reason):
    diagnosis = opened(talk.data(snap=snap)).diagnose()
    assert diagnosis.verdict == "inconclusive"
    [unjudged] = diagnosis.unjudged
    assert reason in unjudged.reason
    assert unjudged.packets == diagnosis.packets
    assert diagnosis.headline.startswith("Inconclusive")
    assert {each.severity for each in diagnosis.findings} <= {"note"}


@pytest.mark.parametrize(("talk", "snap"), [(_healthy(), 58), (_unreliable(0, 1, 2), None)])
def test_a_snapshot_that_keeps_the_acks_and_an_unreliable_transport_are_healthy(talk, snap):
    diagnosis = opened(talk.data(snap=snap)).diagnose()
    assert (diagnosis.verdict, diagnosis.headline) == ("healthy", "No fault found.")


def _part_of(path, tmp_path, keeps=lambda packet: True, snap=None):
    packets = [each._replace(data=each.data[:snap]) for each in defects.load(path) if keeps(each)]
    return ibscope.open(defects.save(packets, tmp_path / "part.pcapng")).diagnose()


@pytest.mark.parametrize(
    "name",
    ["cm-rejected", "cm-unanswered", "mad-error", "mad-unanswered", "port-errors", "ipoib-join-failed"],
)
def test_no_snapshot_turns_a_refusal_or_silence_healthy(tmp_path, name):
    for snap in (*range(54, 128, 2), 128, 192, 256):
        assert _part_of(made(name), tmp_path, snap=snap).verdict != "healthy", snap
    assert name in {each.code for each in _part_of(made(name), tmp_path, snap=384).findings}


def test_iwarp_that_is_cut_before_its_headers_is_not_taken_for_other_traffic(tmp_path):
    diagnosis = _part_of(made("iwarp-terminate"), tmp_path, snap=64)
    assert (diagnosis.verdict, [each.code for each in diagnosis.findings]) == (
        "inconclusive",
        ["capture-truncated"],
    )


@pytest.mark.parametrize("name", ["iwarp-terminate", "mpa-rejected", "tcp-loss", "mad-error", "port-errors"])
def test_the_requests_alone_are_inconclusive(tmp_path, name):
    asker = defects.load(made(name))[0].side
    assert _part_of(made(name), tmp_path, lambda packet: packet.side == asker).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("share", "verdict"), [(0.98, "healthy"), (0.5, "inconclusive"), (0.1, "inconclusive")]
)
def test_iwarp_that_lacks_many_segments_is_inconclusive(tmp_path, share, verdict):
    whole, chance = tmp_path / "whole.pcap", Random(1)
    Generator(scenario(carrier="iwarp", op=["write", "read"], size=20_000, count=60)).write(whole)
    assert _part_of(whole, tmp_path, lambda packet: chance.random() < share).verdict == verdict


def test_unknown_opcodes_are_counted_on_a_connection_that_began_with_known_ones():
    talk = _unknown_opcodes()
    talk.frames[:4] = _healthy().frames[:4]
    diagnosis = opened(talk.data(snap=58)).diagnose()
    assert (diagnosis.verdict, [each.packets for each in diagnosis.unjudged]) == ("inconclusive", [36])


def test_a_nak_is_a_loss_in_a_sampled_capture():
    talk = _sampled()
    talk.ack(1500, 0x60)
    assert talk.faults() == ["packet-loss"]


def test_a_sniffer_that_overruns_is_not_told_to_stop_sampling():
    [note] = _sampled(whole=100).diagnose().findings
    assert (note.code, "ibdump -b" in note.advice) == ("capture-drop", True)


@pytest.mark.parametrize(("carrier", "snap"), [("ipv4", 50), ("ipv4", 56), ("ipv6", 64), ("ipv6", 76)])
def test_the_recommended_snapshot_is_enough(carrier, snap):
    talk = _lossy(carrier)
    [unjudged] = opened(talk.data(snap=snap)).diagnose().unjudged
    enough = int(re.search(r"-s (\d+)", unjudged.advice)[1])
    assert opened(talk.data(snap=enough)).diagnose().findings[0].code == "packet-loss"


def _with_one_source_port(talk):
    talk.frames = [frame[:34] + (4791).to_bytes(2) + frame[36:] for frame in talk.frames]
    return talk


def test_a_mirror_that_rewrites_source_ports_gives_a_note_and_hides_no_loss():
    talk = _lossy()
    for number in range(16):
        talk.qps, talk.base = (0x100 + number, 0x200 + number), 5000 * (number + 1)
        talk.defaults = {"sport": 50000 + number}
        talk.exchange(0, 1)
    findings = _with_one_source_port(talk).diagnose().findings
    assert [(each.code, each.severity) for each in findings] == [
        ("packet-loss", "warning"),
        ("bad-icrc", "note"),
    ]
    assert _with_one_source_port(_one_way()).faults() == []


def test_a_rewritten_source_port_that_the_receiver_drops_is_an_error():
    talk = Dialogue()
    talk.write(0)
    talk.retry(lambda: talk.write(0))
    _with_one_source_port(talk).only("bad-icrc", "error")


def test_a_sniffer_that_copies_packets_before_their_icrc_is_filled_in_gives_a_note():
    talk = _healthy()
    talk.frames[::2] = [frame[:-4] + bytes(4) for frame in talk.frames[::2]]
    talk.only("bad-icrc", "note")


def test_every_output_begins_with_the_verdict_and_fail_on_exits_with_2(tmp_path):
    path = saved(tmp_path, _sampled().data())
    document = json.loads(run("diagnose", path, "--json").stdout)
    assert (document["verdict"], document["unjudged"][0]["packets"]) == ("inconclusive", 200)
    done = run("diagnose", path, "--fail-on", "error", "--html", tmp_path / "page.html")
    assert done.returncode == 2
    assert " ".join(done.stdout.split()).startswith(document["headline"])
    page = (tmp_path / "page.html").read_text()
    assert f"<h1>{document['headline']}</h1>" in page
    assert all("Switch sampling off" in text and "No fault" not in text for text in (page, done.stdout))


def test_a_fleet_with_an_unjudged_capture_is_inconclusive(tmp_path):
    done = run("fleet", saved(tmp_path, _lossy().data(snap=56)), "--no-cache", "--fail-on=error", "--json")
    document = json.loads(done.stdout)
    assert (done.returncode, document["verdict"]) == (2, "inconclusive")
    assert [each["kind"] for each in document["problems"]] == ["inconclusive"]


def test_a_point_that_sees_everything_makes_up_for_one_that_does_not(tmp_path):
    def verdict(*snaps):
        paths = [saved(tmp_path, _healthy().data(snap=snap), f"{at}.pcap") for at, snap in enumerate(snaps)]
        return ibscope.join(*paths).verdict

    assert (verdict(None, 56), verdict(56, 57)) == ("healthy", "inconclusive")


def test_a_joined_loss_is_toward_the_receiver(tmp_path):
    paths = [saved(tmp_path, _lossy(passes=passes).data(), f"{passes}.pcap") for passes in (True, False)]
    [loss] = [each for each in ibscope.join(*paths).findings if each.between]
    assert (loss.code, loss.details["toward"]) == ("packet-loss", ["192.0.2.2"])


def test_an_iwarp_loss_says_toward_which_end():
    [loss] = ibscope.open(made("tcp-loss")).diagnose().findings
    assert loss.details["toward"] == [{"before": "192.0.2.1", "after": "192.0.2.2"}[loss.details["side"]]]


def test_a_storage_report_counts_the_commands_that_it_could_not_time():
    def report(frames):
        [found] = opened(pcap(frames)).diagnose().reports
        return found.data

    frames = packets_of(made("iser"))
    whole = ibscope.open(made("iser")).diagnose().reports[0].data
    assert whole["untimed"] == {"without_completion": 0, "without_command": 0}
    command = max(whole["slowest"], key=lambda each: each["frame"])
    for key, frame in (("without_completion", "completion_frame"), ("without_command", "frame")):
        untimed = report(frames[: command[frame] - 1] + frames[command[frame] :])["untimed"]
        assert untimed == whole["untimed"] | {key: 1}
