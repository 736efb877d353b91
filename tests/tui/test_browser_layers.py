"""The layers above the transport in the TUI: reports, storage commands and MADs."""

from dataclasses import replace
from pathlib import Path

import pytest

import ibscope
from ibscope.analysis.passes import Passes
from ibscope.analysis.reports import Report, Row, Table
from ibscope.analysis.session.commands import Command, commands_of
from ibscope.analysis.session.exchanges import counterpart, messages_of
from ibscope.analysis.session.jobs import finished
from ibscope.analysis.session.ladder import Ladder
from ibscope.analysis.session.session import Session
from ibscope.analysis.session.trace import traced
from ibscope.capture.store import Store
from support import made, public, run, tshark_fields
from support.piloting import browsing, synchronous

pytestmark = pytest.mark.usefixtures("home")


def traces(path, **options):
    session = Session(Store(path, **options))
    outcome = session.wait()
    return session, [finished(traced(outcome, flow.id)) for flow in outcome.flows]


@pytest.mark.parametrize("name", ["nvme", "nvme-iwarp", "storage-error", "nfs4", "iser", "srp", "smb-direct"])
def test_a_flows_commands_are_those_of_the_whole_captures_report(name):
    [report] = [
        each for each in Passes(made(name)).diagnose(is_itemised=True).reports if each.topic == "storage"
    ]
    session, flows = traces(made(name), chunk_bytes=4096)
    assert session.index.chunk_count > 1
    listed = [command for trace in flows for command in finished(commands_of(trace, session.index))]
    assert listed
    listed.sort(key=lambda each: each.frame)
    assert listed == [Command(*map(each.get, Command._fields)) for each in report.data["each"]]


@pytest.mark.parametrize("name", ["storage-slow", "storage-error", "random-loss"])
def test_a_ladder_never_folds_evidence_away(name):
    _, flows = traces(made(name))
    ladder = Ladder(trace := next(each for each in flows if each.evidence()))
    assert len(ladder) < len(trace)
    assert {len(ladder.positions(ladder.line_of(frame))) for frame in trace.evidence()} == {1}


@pytest.mark.parametrize("name", ["ib-erf", "rocev2-rxe-rping", "rocev2-rxe-perftest-rdmacm"])
def test_a_real_mad_leads_to_the_other_of_its_transaction(name):
    path, transactions = public(name), {}
    for frame, number, attribute in tshark_fields(
        path,
        ["frame.number", "infiniband.mad.transactionid", "infiniband.mad.attributeid"],
        "-Y",
        "infiniband.mad",
    ):
        transactions.setdefault((number, attribute in ("0x0015", "0x0016")), []).append(int(frame))
    session, flows = traces(path)
    messages = {each.frame: each for trace in flows for each in finished(messages_of(trace, session.index))}
    assert any(len(frames) > 1 for frames in transactions.values())
    for frames in transactions.values():
        assert {messages[frame].name for frame in frames} == {"MAD"}
        assert [messages[frame].answer for frame in frames] == [*frames[1:], None]
        for frame, other in zip(frames, [frames[1] if frames[1:] else None, *frames], strict=False):
            trace = next(each for each in flows if each.flow == session.outcome.flow_of(frame))
            assert finished(counterpart(trace, session.index, frame)) == other


@pytest.mark.parametrize("name", ["subnet", "mad-error", "mad-unanswered"])
def test_a_mads_answer_is_that_of_the_subnet_report(name):
    [report] = [
        each for each in Passes(made(name)).diagnose(is_itemised=True).reports if each.topic == "subnet"
    ]
    session, flows = traces(made(name))
    answers = {
        each.frame: each.answer for trace in flows for each in finished(messages_of(trace, session.index))
    }
    requests = report.data["each"]
    assert requests
    assert [answers[each["frame"]] for each in requests] == [each["answer_frame"] for each in requests]


def test_connections_that_are_set_up_together_keep_their_own_answers():
    Path("many.toml").write_text("version = 1\n[[flow]]\nqps = 4\ncount = 1\ncm = true\n")
    run("generate", "many.toml", "-w", "many.pcap")
    names = ["frame.number", "infiniband.cm.req", "infiniband.cm.rep.remotecommid"]
    rows = tshark_fields("many.pcap", names, "-Y", "infiniband.cm.req or infiniband.cm.rep")
    assert [bool(local) for _, local, _ in rows[:2]] == [True, True]
    session, [management, *_] = traces("many.pcap")
    for frame, local, _ in (row for row in rows if row[1]):
        assert [str(finished(counterpart(management, session.index, int(frame)))), "", local] in rows


def test_a_real_tcp_handshake_goes_both_ways_in_the_ladder():
    _, [trace] = traces(path := public("iwarp-write-crc"))
    ports = [port for [port] in tshark_fields(path, ["tcp.srcport"])]
    assert trace.from_b.tolist() == [port != ports[0] for port in ports]


@synchronous
async def test_from_a_report_to_the_slowest_command_its_transfers_and_its_completion():
    first, last = ibscope.open(made("storage-slow")).diagnose().findings[0].frames
    async with browsing(made("storage-slow"), (80, 24)) as terminal:
        await terminal.press("7")
        assert "Target p50" not in terminal.text("#rows")
        await terminal.press("enter", "right", "right")
        await terminal.shows("Target p50", "#rows")
        await terminal.press("enter")
        await terminal.shows("names no packet", "#message")
        await terminal.press("]", "enter")
        await terminal.shows("4 of 70 packets", "#status")
        assert terminal.app.frame == first
        await terminal.press("a")
        assert terminal.app.frame == last
        await terminal.press("a", "L")
        await terminal.shows(f"{first} Read 2,048 300 ms 3.74 µs 300 ms 65–66 {last} ok", "#commands")
        ladder, visited = terminal.app.view.query_one("#ladder"), []
        for key in "tttagS":
            await terminal.press(key)
            visited.append(ladder.frame)
        assert visited == [65, 66, last, first, 1, first]
        await terminal.press("c")
        await terminal.shows("Read CID=2", "#messages")
        await terminal.press("c", "enter")
        assert terminal.app.filter_text == f"frame.number in {{{first}, 65, 66, {last}}}"


@synchronous
async def test_any_topics_long_table_is_searched_and_none_is_said_so():
    rows = [Row((f"[b]port {number}", "\x1b[2J"), (number % 26 + 1,)) for number in range(50_000)]
    tables = [Table("Empty", ["A"], []), Table("Ports", ["Name", "Note", "Count"], rows, [2])]
    async with browsing(made("packet-loss"), (80, 24)) as terminal:
        await terminal.press("7", "enter", "/")
        await terminal.shows("Nothing to report", "#titles")
        outcome = terminal.app.session.outcome
        diagnosis = replace(outcome.diagnosis, reports=[Report("other", {}, tables)])
        terminal.app.session.outcome = replace(outcome, diagnosis=diagnosis)
        await terminal.shows("other Ports (50,000)", "#titles")
        await terminal.press("enter", "G")
        await terminal.shows(r"[b]port 49999 \x1b[2J", "#rows")
        await terminal.filter("PORT 31415")
        await terminal.shows("1 of 50,000 rows", "#status")
        await terminal.press("enter")
        assert (terminal.app.view_name, terminal.app.frame) == ("packets", 31415 % 26 + 1)


@synchronous
async def test_the_overview_and_the_flows_know_the_protocol():
    flow = next(each for each in ibscope.open(made("nvme-iwarp")).flows() if each.protocol == "nvme")
    count = len(tshark_fields(made("nvme-iwarp"), ["frame.number"]))
    async with browsing(made("nvme-iwarp"), (80, 24)) as terminal:
        await terminal.press("1")
        await terminal.shows(f"nvme flows {flow.packets / count:.1%}", "#mix")
        await terminal.press("3")
        await terminal.filter("nvme")
        await terminal.shows("1 of 1 flow match", "#status")
        await terminal.press("enter")
        await terminal.shows("Read CID=1 NSID=1 LBA=0 Blocks=10 · Send MSN=2", "#ladder")


@synchronous
async def test_decode_as_offers_both_of_a_flows_qps():
    async with browsing(made("nvme"), filter="frame.number == 4") as terminal:
        await terminal.press("d")
        await terminal.until(lambda: hasattr(terminal.app.focused, "value"))
        offer = terminal.app.focused.value
        assert offer == "qp==0x12,nvme qp==0x11,nvme"
        await terminal.enter(offer.replace("nvme", "data"))
        await terminal.analysed()
        await terminal.press("7")
        await terminal.shows("Nothing to report", "#titles")


@synchronous
async def test_a_narrow_screen_keeps_an_ends_lid_before_its_label():
    async with browsing(made("mad-error"), (80, 24)) as terminal:
        await terminal.press("3")
        await terminal.shows("LID 2 QP 0x000001 LID 1 QP 0x000001")
        await terminal.press("enter")
        await terminal.shows("LID 2 QP 0x000001 LID 1 QP 0x000001", "#ladder")


def test_a_directed_response_goes_back_on_the_ladder():
    path = public("ib-erf")
    responses = {each.number for each in ibscope.open(path).packets("mad.method == 0x81")}
    trace = traces(path)[1][0]
    assert (
        trace.from_b.tolist() == [frame in responses for frame in trace.frames.tolist()] == [False, True] * 3
    )


@synchronous
async def test_a_packets_worst_finding_comes_first():
    async with browsing(made("ipoib-join-failed"), filter="frame.number == 2") as terminal:
        await terminal.shows("Error: An IPoIB multicast join failed; this packet is evidence ▸ Note:")
