import gc
import gzip
import json
import re
import shlex
import tomllib
import tracemalloc

import pytest

from ibscope import limits
from ibscope.analysis.evidence import weighing
from ibscope.analysis.evidence.inputs import Evidence
from ibscope.analysis.passes import compile_filter
from ibscope.cli.commands.capture import capture
from support import ROOT, made, run
from support.piloting import browsing, synchronous

CASES = ROOT.parent / "shared/cases"
SHARED = tomllib.loads((CASES / "expected.toml").read_text())["evidence"] if CASES.is_dir() else {}
ABSENT = [pytest.param(None, marks=pytest.mark.skip(reason="the shared cases are absent"))]
LOG_ROWS = [line for line in SHARED if ".log" in line] or ABSENT
WHOLE_LOGS = sorted(CASES.glob("evidence/*/*.log")) or ABSENT


def nccl(host, peer, status=12, vendor=129, stamp=""):
    return (
        f"{stamp}n{host}:7:9 [0] transport/net_ib.cc:1909 NCCL WARN NET/IB: Got completion from peer"
        f" 10.9.0.{peer}<4000> with status={status} opcode=0 len=0 vendor err {vendor} (Send) localGid"
        f" ::ffff:192.0.2.{host} remoteGids::ffff:192.0.2.{peer} hca mlx5_0\n"
    )


def dump(last, prefix=""):
    return f"{prefix}00000000 00000000 00000000 00000000\n" * 3 + f"{prefix}{last}\n"


@pytest.fixture
def judged(tmp_path):
    def judge(*texts):
        evidence = Evidence()
        for number, text in enumerate(texts):
            path = tmp_path / f"{number}.log"
            path.write_bytes(text.encode() if isinstance(text, str) else text)
            evidence.read(path)
        return weighing.alone(evidence)

    return judge


def printed(*arguments):
    done = run("diagnose", *arguments)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def loud(diagnosis):
    return [each.code for each in diagnosis.findings if each.severity != "note"]


@pytest.mark.parametrize("line", LOG_ROWS)
def test_the_shared_cases(line, monkeypatch):
    monkeypatch.chdir(CASES)
    right, arguments = SHARED[line], line.split()
    text = " ".join(printed(*arguments, "--all").split())
    for name in arguments:
        text = text.replace(name, "")
    assert [each for each in right.get("says", ()) if not re.search(each, text, re.I)] == []
    assert [each for each in right.get("never_says", ()) if re.search(each, text, re.I)] == []
    assert bool(re.search(r"(ERROR|WARNING) [a-z-]+: ", text)) == right.get("alarm", True)


CHANGES = {
    "gzip": lambda text: gzip.compress(text.encode()),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 with no mark": lambda text: text.encode("utf-16-le"),
    "colours": lambda text: re.sub(r"(\w+)", "\x1b[1;31m\\1\x1b[0m", text),
    "srun": lambda text: re.sub(r"(?m)^(?=.)", " 12: ", text),
    "mpirun": lambda text: re.sub(r"(?m)^(?=.)", "[1,3]<stderr>:", text),
    "Ray": lambda text: re.sub(r"(?m)^(?=.)", "(Worker pid=77, ip=10.0.0.7) ", text),
    "torchrun": lambda text: re.sub(r"(?m)^(?=.)", "[default0]:", text),
    "no last line end": str.rstrip,
}


@pytest.mark.parametrize("path", WHOLE_LOGS, ids=lambda path: path and path.name)
def test_encodings_colours_and_prefixes_change_nothing(path, judged):
    plain = judged(path.read_text())
    assert plain.evidence.inputs[0].understood
    for name, change in CHANGES.items():
        assert judged(change(path.read_text())) == plain, name


NCCL = "h1:7:9 [0] net_ib.cc:1 NCCL WARN NET/IB"
UCX = "[1700000000.123456] [h1:77   :0]"


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        (
            f"{NCCL} : Got completion with error 12, opcode 0, len 0, vendor err 129",
            "retry-exceeded",
            "0x81 (129)",
        ),
        (
            f"{NCCL}: Got completion from peer h2<4> with status=IBV_WC_REM_ACCESS_ERR(10)"
            " opcode=IBV_WC_SEND(0) vendor_err=136 qp_num=300  hca mlx5_2",
            "nak-remote-access",
            "on mlx5_2 of h1, toward h2, for QP 0x12c",
        ),
        (f"{NCCL} : Got completion with error 4, opcode 1, len 0, vendor err 81", "local-error", "0x51 (81)"),
        (f"{NCCL} : mlx5_1:1 Got async event : port error", "link-down", "mlx5_1 of h1"),
        (
            f"{NCCL} : mlx5_1:1 async fatal event on QP (0x5): local access violation",
            "nak-remote-access",
            "refused",
        ),
        (
            "h1:7:9 [0] NCCL WARN Call to ibv_reg_mr failed with error Bad address",
            "local-error",
            "(Bad address)",
        ),
        (
            "h1:7:9 [0] NCCL WARN Call to ibv_modify_qp failed with error Network is unreachable",
            "undeliverable",
            "hop",
        ),
        (
            f"{UCX} ib_mlx5_log.c:177  UCX  DIAG  Remote access on mlx5_0:1/RoCE (synd 0x13 vend 0x88"
            f" hw_synd 0/0)\n{UCX} ib_mlx5_log.c:177  UCX  DIAG  RC QP 0x1a wqe[0]: RDMA_READ s-- [rqpn"
            " 0x2b dlid=49152 sl=0 dgid=::ffff:192.0.2.9 sgid_index=3]",
            "nak-remote-access",
            "on mlx5_0 of h1, toward 192.0.2.9, for RDMA READ on QP 0x1a",
        ),
        (
            "[h1:7:0:7] ib_mlx5_log.c:1 Local length on mlx5_0:1/IB (synd 0x1 vend 0x68 hw_synd 0/0)",
            "local-error",
            "no published",
        ),
        (
            "[h1:7:0:7] rc_verbs_iface.c:128 send completion with error: RNR retry counter exceeded [qpn 0x9"
            " wrid 0x1 vendor_err 0x87]",
            "rnr-stall",
            "too many RNR NAKs",
        ),
        (
            "libfabric:ofi_rxm:cq:f():8<warn> fi_cq_readerr: err: 5, prov_err: remote access error (10)",
            "nak-remote-access",
            "status 10",
        ),
        (
            "h1:7:9 [0] NCCL WARN NET/OFI Request 0x1 completed with error. RC: 5. Error: 15 (Unreachable"
            " remote)",
            "never-answered",
            "unreachable",
        ),
        (
            "W0222 20:07:21.119717 2 worker_pool.cpp:399] Worker: Received context async event local"
            " catastrophic error for context erdma_0",
            "adapter-failed",
            "erdma_0",
        ),
        (
            "nvme_rdma.c: 9:f: *ERROR*: WC error, qid 1, qp state 1, request 0x2 type 1, status: (13): RNR",
            "rnr-stall",
            "status 13",
        ),
        (
            "nvme_rdma.c: 9:f: *ERROR*: Expected RDMA_CM_EVENT_ADDR_RESOLVED but received"
            " RDMA_CM_EVENT_ADDR_ERROR (1)",
            "undeliverable",
            "no route",
        ),
        (
            " Failed status-transport retry counter exceeded (12): wr_id 0 syndrom 0x81\nscnt=900, ccnt=800",
            "retry-exceeded",
            "0x81",
        ),
        (" Failed status 11: qp_num 40 wr_id 0 syndrom 0x89", "nak-remote-operation", "QP 0x28"),
        (
            "[ 9.000000] isert: isert_print_wc: send failure: local protection error (4) vend_err 51",
            "local-error",
            "0x51 (81)",
        ),
        (
            "Jul 14 02:11:40 st1 kernel: nvme nvme0: Connect rejected: status 8 (invalid service ID).",
            "cm-rejected",
            "on st1",
        ),
        (
            "[ 9.000000] nvmet_rdma: RDMA READ for CQE 0x1 failed with status WR flushed (5).",
            "flushed",
            "does not show",
        ),
        (
            "mlx5: h1: got completion with error:\n" + dump("00000000 00008a12 0a0002b7 0041e4d2"),
            "nak-invalid-request",
            "SEND on QP 0x2b7",
        ),
    ],
)
def test_each_programs_messages(judged, text, code, words):
    diagnosis = judged(text)
    assert loud(diagnosis) == [code]
    assert words in diagnosis.findings[0].summary


def test_the_suspect_is_the_host_in_common_and_flushes_do_not_vote(judged):
    flushes = "".join(nccl(host, 2, 5, 249) for host in range(4, 12))
    diagnosis = judged(flushes + nccl(1, 3) + nccl(2, 3) + nccl(3, 4))
    [error, note] = diagnosis.findings
    assert error.details["suspect"] == {"host": "n3", "address": "192.0.2.3", "device": "mlx5_0"}
    assert (error.details["line"], error.count, note.count, note.caused_by) == (9, 3, 8, "retry-exceeded")


@pytest.mark.parametrize("pairs", [[(1, 2)], [(1, 2), (2, 1)], [(1, 2), (3, 4)], [(1, 2), (2, 3), (3, 1)]])
def test_no_host_is_blamed_unless_it_stands_out(judged, pairs):
    assert judged("".join(nccl(*pair) for pair in pairs)).findings[0].details["suspect"] is None


def test_one_host_under_two_names_is_no_pattern(judged):
    repeated = "Last error:\nNET/IB : Got completion from peer 10.9.0.2<4000> with error 12, opcode 0\n"
    other_adapter = nccl(1, 2).replace("192.0.2.", "192.0.3.")
    for text in (nccl(1, 2) + repeated, nccl(1, 2) + nccl(2, 1) + other_adapter):
        assert judged(text).findings[0].details["suspect"] is None


def test_a_local_error_never_blames_the_peer(judged):
    assert judged(nccl(1, 3, 4, 81) + nccl(2, 3, 4, 81)).findings[0].details["suspect"] is None
    assert judged(nccl(1, 3, 4, 81)).findings[0].details["suspect"]["host"] == "n1"


def test_times_order_the_files_and_a_peers_own_error_explains_the_silence(judged):
    late, early = "[2026-05-06 09:12:44] ", "[2026-05-06 09:12:20] "
    assert loud(judged(nccl(1, 2, stamp=late), nccl(2, 1, 4, 81, early))) == ["local-error"]
    assert loud(judged(nccl(2, 1, 4, 81, late), nccl(1, 2, stamp=early))) == ["retry-exceeded", "local-error"]


@pytest.mark.parametrize(
    ("seconds", "codes"), [(1004, ["link-down"]), (9000, ["retry-exceeded", "link-down"])]
)
def test_a_link_explains_only_what_fails_soon_after(judged, seconds, codes):
    text = (
        "[ 1000.000000] mlx5_core 0000:3b:00.0 eth2: Link down\n"
        f"[ {seconds}.000000] nvme nvme1: SEND for CQE 0x1 failed with status transport retry counter"
        " exceeded (12)"
    )
    assert loud(judged(text)) == codes


ADAPTER = "mlx5_core 0000:3b:00.0"
FLAP = f"[ 1000.000000] {ADAPTER} eth2: Link down\n[ 1002.000000] {ADAPTER} eth2: Link up\n"


def unanswered(seconds):
    return (
        f"[ {seconds}.000000] nvme nvme1: SEND for CQE 0x1 failed with status transport retry counter"
        " exceeded (12)\n"
    )


def ucx(host, adapter, lid, seconds=0):
    return (
        f"[{1700000000 + seconds}.000000] [n{host}:7 :0] UCX  ERROR Error on mlx5_{adapter}:1 QP 0x1"
        f" wqe[0]: (synd 0x15 vend 0x81) [rqpn 0x2 rlid {lid}]\n"
    )


def port_error(adapter, stamp=""):
    return f"{stamp}n1:7:9 [0] NCCL WARN NET/IB : mlx5_{adapter}:1 Got async event : port error\n"


@pytest.mark.parametrize(
    ("text", "explains"),
    [
        (FLAP + unanswered(1010), True),
        (FLAP + unanswered(1280), False),
        (FLAP + unanswered(5000) + FLAP.replace("[ 100", "[ 900"), False),
        (FLAP + FLAP.replace("[ 100", "[ 900") + unanswered(9010), True),
        (f"[ 1000.000000] {ADAPTER} mlx5_0: Port: 1 Link DOWN\n" + unanswered(1010), True),
        (port_error(0) + nccl(1, 2), True),
        (port_error(7) + nccl(1, 2), False),
        (port_error(0, "[2025-05-06 09:12:20] ") + nccl(1, 2, stamp="[2026-05-06 09:12:44] "), False),
        (port_error(0, "[2026-02-28 23:59:58] ") + nccl(1, 2, stamp="[2026-03-01 00:00:04] "), True),
        (port_error(0, "Dec 31 23:59:58 ") + nccl(1, 2, stamp="[2027-01-01 00:00:04] "), True),
        (
            "[1700000000.000000] [n1:7 :a] UCX  WARN  IB Async event on mlx5_0: port error\n"
            + ucx(1, 0, 5, 9),
            True,
        ),
    ],
)
def test_a_link_explains_only_what_fails_on_its_port_while_it_is_down(judged, text, explains):
    assert loud(judged(text)) == (["link-down"] if explains else ["retry-exceeded", "link-down"])


@pytest.mark.parametrize(("day", "cause"), [(506, "link-down"), (509, None)])
def test_a_link_that_fell_days_before_does_not_explain_a_watchdog(judged, day, cause):
    watchdog = f"[rank3]:[E{day} 09:22:44.123456789 ProcessGroupNCCL.cpp:1] Watchdog caught collective"
    found = judged(port_error(0, "[2026-05-06 09:12:20] ") + watchdog).findings
    assert [each.caused_by for each in found if each.code == "flushed"] == [cause]


def test_ucxs_own_times_order_its_files(judged):
    assert judged(ucx(1, 0, 5, 80), ucx(2, 0, 5)).findings[0].details["log"].endswith("1.log")


def test_the_rails_of_one_peer_do_not_make_its_partner_the_suspect(judged):
    rails = ucx(1, 0, 5) + ucx(1, 1, 6)
    for text in (rails, rails + ucx(2, 0, 7)):
        assert judged(text).findings[0].details["suspect"] is None
    assert judged(ucx(1, 0, 5) + ucx(1, 0, 6)).findings[0].details["suspect"]["host"] == "n1"


SOCKETS = "n1:7:9 [0] NCCL INFO Using network Socket\n"
NODES = "n1:7:9 [0] NCCL INFO comm 0x1 rank 0 nRanks 8 nNodes {} localRanks 4\n"


@pytest.mark.parametrize(
    ("text", "codes", "alarming"),
    [
        (FLAP.replace("[ 100", "[   1"), [], 0),
        (f"[    9.000000] {ADAPTER}: Detected insufficient power on the PCIe slot (27W).", [], 1),
        (f"{UCX} ib_md.c:4 UCX  DEBUG ibv_reg_mr(address=0x7f, length=64) failed: Bad address", [], 0),
        ("n1:7:9 [0] NCCL WARN NET/OFI Fatal error in the topology file", [], 1),
        (SOCKETS + NODES.format(1), [], 0),
        (SOCKETS + NODES.format(2) + NODES.format(1), ["socket-fallback"], 0),
        pytest.param("x " * limits.LOG_LINE + nccl(1, 2), [], 1, id="overlong"),
    ],
)
def test_lines_that_prove_no_fault(judged, text, codes, alarming):
    diagnosis = judged(text)
    assert (loud(diagnosis), diagnosis.evidence.inputs[0].alarming) == (codes, alarming)


@pytest.mark.parametrize(
    ("rows", "code"), [("", "never-answered"), (" 512 5000 9.1 9.0\n", "retry-exceeded")]
)
def test_a_perftest_peer_that_answered_smaller_sizes_did_answer(judged, rows, code):
    failure = " Completion with error at client\n Failed status 12: wr_id 0 syndrom 0x81\nscnt=128, ccnt=0"
    assert loud(judged(f" #bytes     #iterations\n{rows}{failure}")) == [code]


def test_a_dump_and_its_programs_error_are_one_failure(judged):
    text = (
        "mlx5: n1: got completion with error:\n"
        + dump("00000000 00005104 080001a4 0000c1d2")
        + nccl(1, 2, 4, 81)
    )
    [finding] = judged(text).findings
    assert finding.count == 1
    assert "RDMA WRITE on QP 0x1a4" in finding.summary


def test_mixed_dumps_go_to_their_own_hosts(judged):
    text = "0: mlx5: a: got completion with error:\n1: mlx5: b: got completion with error:\n"
    text += dump("00000000 00008813 100002b7 0041e4d2", "1: ") + dump(
        "00000000 00005104 080001a4 0000c1d2", "0: "
    )
    assert {each.code: each.connection for each in judged(text).findings} == {
        "nak-remote-access": "b",
        "local-error": "a",
    }


@pytest.mark.parametrize("status", [10, 12])
def test_the_report_ends_with_a_command_that_capture_accepts(tmp_path, status):
    (log := tmp_path / "job.log").write_text(nccl(1, 2, status))
    words = shlex.split(printed(log).splitlines()[-1])
    options = capture.make_context("capture", words[2:]).params
    assert words[:4] == ["ibscope", "capture", "-i", "mlx5_0"]
    assert bool(compile_filter(options["display_filter"])) == (status == 10)


def test_beside_a_capture_a_finding_explains_the_status_or_none_does(tmp_path):
    log = tmp_path / "job.log"
    for text, remark, is_settled in (
        (nccl(1, 2, 10), "is explained by nak-remote-access", True),
        (nccl(1, 2, 12), "No finding in the packets explains the logged IBV_WC_RETRY_EXC_ERR (12)", False),
        (nccl(7, 8, 10), "No finding in the packets explains", False),
    ):
        log.write_text(text)
        evidence = json.loads(printed(made("nak-remote-access"), log, "--json"))["evidence"]
        assert remark in evidence["remarks"][0]
        assert (evidence["capture_command"] is None) == is_settled


def test_a_launchers_address_names_no_connection(tmp_path):
    (log := tmp_path / "job.log").write_text("192.0.2.1: train.py:12: RDMA FutureWarning: error ahead\n")
    assert json.loads(printed(made("nak-remote-access"), "--log", log, "--json"))["log_flows"] == []


def test_lines_that_are_not_understood_never_make_it_healthy(tmp_path, judged):
    assert judged("NCCL version 2.21.5\nstep 1\n").verdict == "inconclusive"
    healthy = tmp_path / "healthy.pcap"
    assert run("generate", "--count", 20, "-w", healthy).returncode == 0
    log = tmp_path / "job.log"
    for text, verdict in (("step 1\n", "healthy"), (nccl(1, 2, 99), "inconclusive"), (nccl(1, 2), "faulty")):
        log.write_text("NCCL version 2.21.5\n" + text)
        document = json.loads(printed(healthy, log, "--json"))
        assert document["verdict"] == verdict
        assert document["evidence"]["inputs"][0]["unread"] == (verdict != "faulty")


def test_a_pipe_may_hold_a_log_or_a_capture():
    assert "retry-exceeded" in run("diagnose", "-", stdin=nccl(1, 2).encode()).stdout
    assert "standard input: " in run("diagnose", "-", stdin=made("rnr-stall").read_bytes()).stdout


def test_other_text_and_a_log_that_is_cut_short_are_bad_input(tmp_path):
    (path := tmp_path / "notes.txt").write_text("Dear diary\n")
    done = run("diagnose", path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    path.write_bytes(gzip.compress(nccl(1, 2).encode() * 100)[:-8])
    done = run("diagnose", path)
    assert done.returncode == 2
    assert "cut short" in done.stderr
    assert "retry-exceeded" in done.stdout


def test_text_from_a_log_stays_text(tmp_path):
    log, page = tmp_path / "<b>\x1b]0;x\x07.log", tmp_path / "page.html"
    log.write_text(nccl(1, 2).replace("mlx5_0", "mlx5_0;$(id)<script>\x1b]0;x\x07"))
    text = printed(log, "--html", page)
    assert not re.search(r"\x1b|\x07|\$\(", text)
    assert not re.search("<b>|<script", page.read_text())
    assert "ibscope capture -i mlx5_0 " in page.read_text()


def test_a_long_word_does_not_stall_the_search_for_a_device(judged, monkeypatch):
    monkeypatch.setattr(limits, "LOG_LINE", 500_000)  # at which quadratic time is a hang
    assert loud(judged(f"WC error: 4 dump_cqe {'0' * limits.LOG_LINE}")) == ["local-error"]


def test_memory_does_not_grow_with_failures(judged, monkeypatch):
    monkeypatch.setattr(limits, "LOG_FAILURES", 100)
    lines = [
        f"error polling CQ from a{n} to: b{n} error polling LP CQ status number 12\n" for n in range(3000)
    ]
    Evidence().tally.read("job.log", lines[:1])  # imports the formats and compiles their patterns
    tracemalloc.start()
    evidence = Evidence()
    evidence.tally.read("job.log", lines)
    gc.collect()  # also empties the interpreter's lists of free objects, whose size varies
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 300_000
    diagnosis = weighing.alone(evidence)
    assert diagnosis.findings[0].count == 3000
    assert "counted without their hosts" in diagnosis.evidence.remarks[0]


def test_fleet_takes_logs_alone_and_beside_captures(tmp_path):
    for host in (1, 4):
        (tmp_path / f"{host}.log").write_text(nccl(host, 2, 10))
    (tmp_path / "other.log").write_text("step 1\n")
    alone = json.loads(run("fleet", tmp_path, "--no-cache", "--json").stdout)
    assert (alone["verdict"], alone["captures"]) == ("faulty", 0)
    assert alone["evidence"]["findings"][0]["details"]["suspect"]["address"] == "192.0.2.2"
    (tmp_path / "a.pcap").write_bytes(made("nak-remote-access").read_bytes())
    done = run(
        "fleet", tmp_path, "--no-cache", "--workers", 1, "--fail-on", "error", "--html", tmp_path / "f.html"
    )
    assert (done.returncode, done.stderr) == (1, "")
    assert "is explained by nak-remote-access" in " ".join(done.stdout.split())
    assert "is explained by nak-remote-access" in (tmp_path / "f.html").read_text()


@pytest.mark.usefixtures("home")
@synchronous
async def test_the_ui_opens_a_log_beside_the_capture(tmp_path):
    (log := tmp_path / "job.log").write_text(nccl(1, 2, 10))
    async with browsing(made("nak-remote-access")) as terminal:
        await terminal.press("o", "enter")
        await terminal.enter(str(log))
        await terminal.shows("is explained by nak-remote-access", "#evidence")
        await terminal.press("2", "9")
        await terminal.shows("In 1 log (NCCL)", "#evidence")


_NO_DEVICE = "NET/IB : No device found."


def _start_up(tmp_path, *messages, then=""):
    path = tmp_path / "job.log"
    path.write_text("".join(f"gpu-01:7:9 [0] NCCL INFO {each}\n" for each in messages) + then)
    return json.loads(run("diagnose", path, "--json").stdout)


@pytest.mark.parametrize(
    "messages", [[_NO_DEVICE], [_NO_DEVICE, "Using network Socket"], ["Using network Socket"]]
)
def test_a_fallback_to_sockets_is_named(tmp_path, messages):
    report = _start_up(tmp_path, *messages)
    assert report["headline"] == "NCCL fell back to TCP sockets on gpu-01."
    assert [(each["code"], each["severity"]) for each in report["findings"]] == [
        ("socket-fallback", "warning")
    ]
    assert report["evidence"]["capture_command"] is None


def test_the_headline_counts_the_hosts_that_fell_back(tmp_path):
    report = _start_up(tmp_path, _NO_DEVICE, then=f"gpu-02:7:9 [0] NCCL INFO {_NO_DEVICE}\n" * 8)
    assert report["headline"] == "NCCL fell back to TCP sockets on gpu-01 and 1 more host."


def test_a_plug_ins_network_is_no_fallback(tmp_path):
    assert _start_up(tmp_path, _NO_DEVICE, "Using network Libfabric")["findings"] == []


def test_a_fallback_to_sockets_does_not_explain_a_watchdog(tmp_path):
    report = _start_up(tmp_path, _NO_DEVICE, then="[Rank 0] Watchdog caught collective operation timeout\n")
    assert {each["code"]: each["caused_by"] for each in report["findings"]} == {
        "socket-fallback": None,
        "flushed": None,
    }


@pytest.mark.parametrize("option", [["--link-speed", "100G"], ["--complete"]])
def test_an_option_for_captures_is_refused_beside_a_log_alone(tmp_path, option):
    (log := tmp_path / "job.log").write_text(nccl(1, 2))
    done = run("diagnose", log, *option)
    assert (done.returncode, f"{option[0]} has no effect without a capture" in done.stderr) == (2, True)
