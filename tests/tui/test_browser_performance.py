"""Hosts, budgets and steps, and the screens that follow the display filter."""

import re

import pytest

import ibscope
from ibscope.analysis.passes import compile_filter
from ibscope.analysis.session.jobs import finished
from ibscope.analysis.session.selection import Search, complete
from ibscope.analysis.session.session import Session
from ibscope.capture.store import Store
from support import made, run
from support.piloting import browsing, synchronous

pytestmark = pytest.mark.usefixtures("home")


@pytest.mark.parametrize("code", ["slow-link", "straggler"])
@synchronous
async def test_hosts_opens_on_the_culprit_and_leads_to_its_flows(code):
    capture = ibscope.open(made(code))
    culprit = capture.diagnose().steps.culprits[0].address
    own = [flow for flow in capture.flows() if culprit in (flow.a.address, flow.b.address)]
    async with browsing(made(code), (80, 24)) as terminal:
        await terminal.press("8")
        await terminal.shows(f"{culprit}: where its", "#host")
        assert re.search(rf"^{culprit} .* {code} ", terminal.text("#hosts"), re.M)
        await terminal.shows("Ring of", "#steps")
        await terminal.press("F")
        await terminal.shows(f"{len(own)} of {len(capture.flows())} flows match")


@synchronous
async def test_flows_hosts_and_graphs_count_only_what_the_filter_leaves():
    capture = ibscope.open(made("incast"))
    sender = next(iter(capture))["ip.src"]
    wanted = f"ip.src == {sender} and payload.len > 0"
    (flow,) = capture.flows(wanted)
    async with browsing(made("incast"), (200, 50)) as terminal:
        await terminal.press("4", "m")
        await terminal.shows(f"{sender} ")
        whole = set(re.findall(r"\d+\.\d+\.\d+\.\d+", terminal.text()))
        await terminal.press("f")
        await terminal.enter(wanted)
        pair = {flow.a.address, flow.b.address}
        await terminal.until(lambda: set(re.findall(r"\d+\.\d+\.\d+\.\d+", terminal.text())) == pair)
        assert whole > pair
        await terminal.press("8")
        await terminal.shows("2 hosts")
        await terminal.press("3")
        await terminal.shows("1 of")
        assert terminal.app.view._table.flows == [flow]
        await terminal.press("escape")
        await terminal.until(lambda: terminal.app.view._table.count == len(capture.flows()))


@synchronous
async def test_zooming_in_keeps_a_burst_in_view():
    async with browsing(made("bursts"), (80, 24)) as terminal:
        await terminal.press("4", "t")
        await terminal.shows("in bins of")
        graph = terminal.app.view.graph
        graph.cursor = int((graph._data.frames == 0).argmax()) + 2
        for _ in range(5):
            before = graph.window
            await terminal.press("+")
            await terminal.until(lambda: graph.window != before)  # noqa: B023
            assert graph._data.throughput.any()


@synchronous
async def test_the_overview_marks_a_finding_where_its_evidence_is():
    async with browsing(made("packet-loss"), (200, 50)) as terminal:
        await terminal.press("1")
        await terminal.shows("▼ packet-loss")
        outcome, graph = terminal.app.session.outcome, terminal.app.view._throughput
        times = outcome.entry(outcome.diagnosis.findings[0].frames[0])["time"]
        assert graph.marks[int(graph.window.bins(times, graph.bins)[0])][0] == "▼"
        assert "sending" in terminal.text("#time")


@pytest.mark.parametrize("name", ["random-loss", "read-loss", "capture-duplicate"])
def test_repeats_and_latencies_filter_alike_in_the_ui_and_the_api(name):
    capture, session = ibscope.open(made(name)), Session(Store(made(name)))
    timed = [each for each in capture.messages() if each.latency_ns is not None]
    middle = sorted(each.latency_ns for each in timed)[len(timed) // 2]
    slow = f"message.latency >= {middle / 1e9:.9f}"
    found = {text: [each.number for each in capture.packets(text)] for text in ("repeat", slow)}
    assert found[slow] == sorted({each.frame for each in timed if each.latency_ns >= middle})
    assert len(found["repeat"]) == sum(flow.repeats for flow in capture.flows())
    for text, frames in found.items():
        finished(complete(search := Search(session, compile_filter(text))))
        assert [frame for part in search.parts() for frame in part] == frames
    session.close()


def test_the_api_gives_the_reports():
    capture = ibscope.open(made("slow-link"))
    steps, hosts = capture.report("steps").data, capture.report("hosts").data["hosts"]
    assert [each.address for each in hosts if each.accused] == [steps["culprits"][0].address]
    one = hosts[0].address
    assert [each["address"] for each in capture.report("time", f"ip.src == {one}").data["senders"]] == [one]
    assert capture.report("storage") is None
    with pytest.raises(ibscope.IbscopeError, match="no topic"):
        capture.report("speed")


def test_the_page_has_the_steps_and_every_budget(tmp_path):
    run("diagnose", made("slow-link"), "--html", tmp_path / "job.html")
    page, diagnosis = (tmp_path / "job.html").read_text("utf-8"), ibscope.open(made("slow-link")).diagnose()
    assert f"{diagnosis.steps.count} steps of" in page
    budgets = page.partition("Rate-limited")[2].partition("</table>")[0]
    assert re.findall(r"<tr><td>([\d.]+)<", budgets)[0] in {each.address for each in diagnosis.steps.hosts}
    assert budgets.count("<tr>") == len(diagnosis.performance.senders) == 4
