"""NVMe over Fabrics, and the timing of every protocol's storage commands."""

import json

import pytest

import ibscope
from support import made, run, tshark_fields
from support.craft import opened, pcap
from support.differential import compare
from support.generating import codes, scenario, written
from support.scripted import CLIENT, only, storage, talk

CARRIERS = ["rocev2", "ib", "iwarp"]


def nvme(tmp_path, *faults, tables=None, **flow):
    return written(tmp_path, scenario(*faults, tables=tables, **{"protocol": "nvme", "count": 40, **flow}))


@pytest.mark.parametrize("name", ["nvme", "storage-error"])
def test_tshark_reads_the_same_values(name):
    equal, differences = compare(made(name), prefixes=["nvme"])
    assert [each[:3] for each in differences if each.theirs] == []
    assert len(equal) >= 21
    blocks = tshark_fields(made(name), ["nvme.cmd.slba", "nvme.cmd.nlb"], "-Y", "nvme.cmd.slba")
    assert [(int(first, 0), int(count, 0)) for first, count in blocks] == [
        (each["nvme.cmd.slba"], each["nvme.cmd.blocks"] + 1)
        for each in ibscope.open(made(name)).packets("nvme.cmd.slba")
    ]


def test_tshark_ties_the_same_frames_together():
    listed = json.loads(run("report", made("nvme"), "--each", "--json").stdout)["storage"]["each"]
    ours = {each["completion_frame"]: each["frame"] for each in listed if each["command"] != "Connect"}
    rows = tshark_fields(made("nvme"), ["frame.number", "nvme.cmd_pkt"], "-Y", "nvme.cqe.cid && nvme.cmd_pkt")
    assert ours == {int(completion): int(command) for completion, command in rows}
    rows = tshark_fields(made("nvme"), ["frame.number", "nvme.fabrics.cmd_pkt"], "-Y", "infiniband.reth")
    transfers = {each["transfer_frames"][0]: each["frame"] for each in listed if each["transfer_frames"]}
    assert transfers == {int(transfer): int(command) for transfer, command in rows}


@pytest.mark.parametrize("carrier", CARRIERS)
@pytest.mark.parametrize("op", ["read", "write"])
def test_the_split_finds_the_targets_own_time(tmp_path, carrier, op):
    capture = nvme(tmp_path, carrier=carrier, op=op, size="64KiB", depth=1, service_time="300us")
    found = storage(capture)[op.title()]
    assert (found["count"], found["bytes"], found["errors"]) == (40, 40 << 16, 0)
    assert found["target_ns"]["p50"] == pytest.approx(300_000, abs=5000)
    assert found["fabric_ns"]["p50"] == pytest.approx(8 * 65536 / 10, rel=0.2)  # at 10 Gb/s
    assert codes(capture) == set()


def test_waiting_behind_other_transfers_is_the_fabrics_time(tmp_path):
    capture = nvme(tmp_path, op="read", size="256KiB", depth=32, count=64, mtu=4096, rate="100M")
    found = only(capture, "storage-slow")
    assert found.details["where"] == "fabric"
    assert storage(capture)["Read"]["target_ns"]["p90"] < 0.05 * storage(capture)["Read"]["latency_ns"]["p50"]


@pytest.mark.parametrize("carrier", CARRIERS)
def test_a_late_start_is_recognised_and_timed(tmp_path, carrier):
    whole = nvme(tmp_path, carrier=carrier, qps=3, size=[512, 8192, 8192], count=60)
    ibscope.write(tmp_path / "late.pcapng", whole.packets("frame.number > 120"))
    late = ibscope.open(tmp_path / "late.pcapng")
    assert [each.summary for each in late.packets("nvme")][12:] == [
        each.summary for each in whole.packets("nvme and frame.number > 120")
    ][12 - len(list(late.packets("nvme"))) :]
    assert {flow.protocol for flow in late.flows() if flow.transport == "rc"} == {"nvme"}
    assert sum(each["count"] for each in storage(late).values()) >= len(list(late.packets("nvme.cmd"))) - 12
    assert codes(late) == set()


@pytest.mark.parametrize("carrier", CARRIERS)
def test_a_failed_a_slow_and_an_ignored_command_are_each_named(tmp_path, carrier):
    failed = nvme(tmp_path, {"kind": "error-status", "message": "4,6", "value": "0x80"}, carrier=carrier)
    found = only(failed, "storage-error")
    assert (found.count, found.details["status"]) == (2, "LBA out of range (0x080)")
    assert {each.number for each in failed.packets("nvme.cqe.code != 0")} < set(found.frames)

    slow = nvme(tmp_path, {"kind": "slow-answer", "message": 7, "delay": "40ms"}, carrier=carrier)
    assert (codes(slow), only(slow, "storage-slow").details["where"]) == ({"storage-slow"}, "target")

    hung = nvme(tmp_path, {"kind": "no-answer", "message": 3}, carrier=carrier, interval="50ms")
    assert (codes(hung), only(hung, "storage-slow").details["where"]) == ({"storage-slow"}, "unfinished")


def test_near_misses_are_no_finding(tmp_path):
    assert codes(nvme(tmp_path, service_time="25ms")) == set()  # a disk that is always so
    assert codes(nvme(tmp_path, {"kind": "slow-answer", "message": 7, "delay": "15ms"})) == set()
    assert codes(nvme(tmp_path, {"kind": "no-answer", "message": 3}, interval="5ms")) == set()


@pytest.mark.parametrize("where", ["before", "after"])
@pytest.mark.parametrize("on", ["request", "response"])
def test_a_loss_is_not_laid_at_the_targets_door(tmp_path, on, where):
    for packet in range(1, 24):
        drop = {"kind": "drop", "on": on, "packet": packet, "where": where}
        findings = nvme(tmp_path, drop, size=6144, mtu=2048, depth=1, count=12).diagnose().findings
        blamed = [each for each in findings if "storage" in each.code and not each.caused_by]
        # A lone packet of the target's that is lost before the capture point leaves no trace at all.
        is_traceless = (on, where, len(findings)) == ("response", "before", 1)
        assert all(
            is_traceless and each.confidence == "possible" and "lost" in each.advice for each in blamed
        )


def test_a_completion_that_the_capture_missed_is_no_hung_command(tmp_path):
    whole = nvme(tmp_path, interval="50ms")
    for missing in [each.number for each in whole.packets("nvme.cqe")][::5]:
        ibscope.write(tmp_path / "gap.pcapng", whole.packets(f"frame.number != {missing}"))
        assert "storage-slow" not in codes(ibscope.open(tmp_path / "gap.pcapng"))


def test_the_report_says_when_it_has_nothing():
    done = run("report", made("write"), "-t", "storage")
    assert (done.returncode, done.stdout, "nothing on storage" in done.stderr) == (0, "", True)
    assert "nvme Read" in run("report", made("nvme"), "-t", "storage").stdout
    assert run("report", made("nvme"), "-t", "storrage").returncode == 2


# Each play, with the protocol that it is decoded as, and its usual error in words.
PLAYS = {
    "nfs3": ("rpcrdma", "NFSERR_IO"),
    "nfs4": ("rpcrdma", "NFSERR_IO"),
    "iser": ("iser", "Check Condition (Medium Error: unrecovered read error)"),
    "srp": ("srp", "Check Condition (Medium Error: unrecovered read error)"),
    "smb-direct": ("smb-direct", "STATUS_IO_DEVICE_ERROR"),
}


def transfers(capture):
    """The report's rows for reads and for writes."""
    rows = storage(capture)
    return [
        next(each for name, each in rows.items() if op in name.lower() and "Ready" not in name)
        for op in ("read", "write")
    ]


@pytest.mark.parametrize("carrier", CARRIERS)
@pytest.mark.parametrize("play", PLAYS)
def test_each_protocols_faults_are_found_with_and_without_the_set_up(tmp_path, play, carrier):
    faults = (
        {"kind": "error-status", "message": 21},
        {"kind": "slow-answer", "message": 24, "delay": "40ms"},
    )
    flow = {"protocol": play, "carrier": carrier, "size": [512, 2048, 8192], "service_time": "300us"}
    whole = nvme(tmp_path, *faults, **flow, count=30, depth=2)
    reads, writes = transfers(whole)
    assert (reads["count"], writes["count"], reads["bytes"] + writes["bytes"]) == (15, 15, 107_520)
    assert [each["target_ns"]["p50"] for each in (reads, writes)] == pytest.approx([300_000] * 2, abs=6000)
    ibscope.write(tmp_path / "late.pcapng", whole.packets("frame.number > 50"))
    for capture in (whole, ibscope.open(tmp_path / "late.pcapng")):
        failed, slow = capture.diagnose().findings
        assert (failed.code, failed.count, slow.code, slow.count) == ("storage-error", 1, "storage-slow", 1)
        assert (failed.details["protocol"], failed.details["status"]) == PLAYS[play]
        assert (slow.details["where"], "write" in slow.details["command"].lower()) == ("target", True)


@pytest.mark.parametrize("play", PLAYS)
def test_each_protocols_transfers_are_tied_and_its_hung_command_found(tmp_path, play):
    hung = {"kind": "no-answer", "message": 3}
    capture = nvme(tmp_path, hung, protocol=play, size=8192, count=8, interval="300ms")
    assert (codes(capture), only(capture, "storage-slow").details["where"]) == (
        {"storage-slow"},
        "unfinished",
    )
    [report] = (each for each in capture.diagnose().reports if each.topic == "storage")
    moved = [each["transfer_frames"] for each in report.data["slowest"] if each["bytes"]]
    assert (len(moved), all(moved)) == (7, True)


@pytest.mark.parametrize("carrier", ["rocev2", "iwarp"])
def test_data_in_the_command_is_the_fabrics_time(tmp_path, carrier):
    capture = nvme(tmp_path, carrier=carrier, op="write", size=4096, depth=1, count=4, rate="100M")
    assert (
        storage(capture)["Write"]["target_ns"]["p50"] < 0.3 * storage(capture)["Write"]["latency_ns"]["p50"]
    )


def test_a_command_that_is_first_seen_as_a_repeat_is_counted(tmp_path):
    drop = {"kind": "drop", "packet": 10, "where": "before"}
    assert storage(nvme(tmp_path, drop, op="read", size=512))["Read"]["count"] == 40


def test_a_segment_that_tcp_sends_again_is_not_the_targets_fault(tmp_path):
    for packet in range(3, 9):
        drop = {"kind": "drop", "packet": packet, "where": "after"}
        findings = nvme(tmp_path, drop, carrier="iwarp", op="read", size=512, depth=1).diagnose().findings
        [slow] = (each for each in findings if each.code == "storage-slow")
        assert (slow.caused_by, slow.details["where"]) == ("tcp-loss", "unknown")
        assert "inside the target" not in slow.summary


def test_a_brief_stall_of_the_fabric_does_not_excuse_a_slow_target(tmp_path):
    drop = {"kind": "drop", "packet": 10, "on": "response"}
    wait = {"kind": "slow-answer", "message": 20, "delay": "3s"}
    capture = nvme(tmp_path, drop, wait, carrier="iwarp", op="read", size=16384)
    assert codes(capture) == {"tcp-loss", "storage-slow"}
    slow = only(capture, "storage-slow")
    assert (slow.severity, slow.caused_by, slow.details["where"]) == ("warning", None, "target")


def test_answers_that_cannot_be_read_leave_no_command_hung(tmp_path):
    nvme(tmp_path, op="read", count=3, interval="1s", cm=False, src_qp=0x30, dst_qp=0x40)
    capture = ibscope.open(tmp_path / "made.pcapng", decode_as="qp==0x30,data")
    assert (len(list(capture.packets("nvme"))), codes(capture)) == (4, set())


@pytest.mark.parametrize(("carrier", "is_found"), [("rocev2", True), ("iwarp", False)])
def test_a_short_snapshot_can_hide_completions_only_on_iwarp(tmp_path, carrier, is_found):
    packets = list(
        nvme(tmp_path, {"kind": "no-answer", "message": 3}, carrier=carrier, count=6, interval="1s")
    )
    times = [each.time_ns for each in packets]
    snapped = opened(pcap([each.data for each in packets], snap=160, nanoseconds=True, times=times))
    assert ("storage-slow" in codes(snapped)) == is_found


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("rpcrdma", bytes.fromhex("00000007 00000001 00000020 00000004 00000002")),
        ("iser", b"\x20\xaa\0\x10"),
        ("srp", b"\x02" + bytes(47)),
        ("smb-direct", b"\1\0\1" + bytes(17)),
    ],
)
def test_a_message_too_plain_to_recognise_takes_decode_as(tmp_path, name, message):
    assert not list(talk(tmp_path, (CLIENT, message), port=7).packets("upper"))
    forced = ibscope.open(tmp_path / "made.pcapng", decode_as=f"cm.port==7,{name}")
    assert len(list(forced.packets(f"{name} and not malformed"))) == 1


@pytest.mark.parametrize("status", ["0x285", "0x009"])
def test_a_lost_compare_and_write_is_no_broken_storage(tmp_path, status):
    capture = nvme(tmp_path, {"kind": "error-status", "message": 4, "value": status}, count=6)
    assert (len(list(capture.packets("nvme.cqe.code != 0"))), codes(capture)) == (1, set())


@pytest.mark.parametrize("carrier", ["rocev2", "iwarp"])
def test_a_hole_in_the_capture_makes_no_slow_command(tmp_path, carrier):
    packets = list(nvme(tmp_path, carrier=carrier, op="read", size=2048, count=8, depth=1, interval="200ms"))
    severities, middle = set(), len(packets) // 2
    for start in range(middle, middle + 7):
        ibscope.write(tmp_path / "holed.pcapng", packets[:start] + packets[start + 6 :])
        findings = ibscope.open(tmp_path / "holed.pcapng").diagnose().findings
        severities |= {each.severity for each in findings if each.code == "storage-slow"}
    assert severities == {"note"}


@pytest.mark.parametrize(("missed", "slow"), [(15, "30"), (60, "2-20")])
def test_a_drop_elsewhere_or_among_many_slow_commands_excuses_none(tmp_path, missed, slow):
    wait = {"kind": "slow-answer", "message": slow, "delay": "300ms"}
    capture = nvme(tmp_path, wait, tables={"capture": {"miss": [missed]}}, op="read", size=2048, depth=1)
    found = {each.code: each.severity for each in capture.diagnose().findings}
    assert found == {"storage-slow": "warning", "capture-drop": "note"}
