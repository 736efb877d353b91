"""Plots, axes, durations and advice say only what the capture bears out."""

import re
from itertools import pairwise
from xml.etree import ElementTree

import numpy as np
import pytest

from ibscope.analysis.joining.join import Join
from ibscope.analysis.passes import Passes
from ibscope.analysis.session.series import Distribution, Window
from ibscope.report import svg, verdict
from ibscope.report.pictures import Pictures
from ibscope.traffic.generate.registry import load_scenario
from ibscope.traffic.peer.programs import perftest
from ibscope.traffic.scenario import loading
from ibscope.traffic.scenario.drafts import Draft
from ibscope.tui.app import Shell
from ibscope.tui.generator.form import fault_line
from ibscope.tui.graphs.latency import Latency
from ibscope.tui.path.segments import abbreviated
from support.generating import scenario, written
from support.peering import Bench
from support.piloting import Terminal, browsing, synchronous

SNAPPED = {"capture": {"snaplen": 128}}


def test_the_psn_plot_is_unbroken_wherever_batches_end_and_keeps_the_pages_time(tmp_path):
    faults = {"kind": "ce", "every": 3, "at": "500us"}, {"kind": "drop", "packet": 2500}
    capture = written(tmp_path, scenario(*faults, tables=SNAPPED, size="64KiB", count=50))
    drawn = []
    for chunk_bytes in (1 << 22, 1 << 17, 1 << 16):
        pictures = Pictures()
        Passes(tmp_path / "made.pcapng", chunk_bytes=chunk_bytes).diagnose(illustrate=pictures.draw)
        drawn.append({key: each.series() for key, each in pictures.of.items()})
    assert drawn[0] == drawn[1] == drawn[2]
    points = drawn[0]["packet-loss", 1]
    assert max(b.psn - a.psn for a, b in pairwise(each for each in points if each.kind == "request")) <= 2

    plot = ElementTree.fromstring(svg.psns(points, pictures.origin))
    ticks = [each for each in plot.iter("text") if each.get("text-anchor") == "middle"]
    scales = {"µs": 1e3, "ms": 1e6}
    times = [float(each.text.split()[0]) * scales[each.text.split()[1]] for each in ticks]
    assert len(set(times)) == len(times) > 1
    slope, offset = np.polyfit([float(each.get("x")) for each in ticks], times, 1)
    [nak] = (each for each in plot.iter("circle") if each.get("class") == "nak")
    [packet] = capture.packets("aeth.syndrome == 0x60")
    # Coordinates are written to a tenth of a pixel.
    drawn_at = slope * float(nak.get("cx")) + offset
    assert drawn_at == pytest.approx(packet["frame.time_relative"], abs=slope * 0.2)


@pytest.mark.parametrize("height", [3, 9, 17, 44])
@pytest.mark.parametrize("most", [1, 2, 4, 7, 1000])
def test_the_latency_axes_repeat_no_label(monkeypatch, height, most):
    monkeypatch.setattr(Latency, "rows", height)
    plot, counts = Latency(), np.arange(most + 1)
    plot.show(Distribution(np.geomspace(100_000, 100_100, most + 2), counts, counts, Window(1, 2), (1,) * 4))
    labels = {row: int(text.replace(",", "")) for row in range(height) if (text := plot.row_label(row))}
    assert list(labels.values()) == sorted(set(labels.values()))
    assert labels[height - 1] == most
    for row, count in labels.items():
        assert (plot.cell(count, row)[0] != " ", plot.cell(count, row + 1)[0]) == (True, " ")
    assert len({plot.edge_label(column) for column in range(most + 2)}) == most + 2


def test_flows_that_stall_together_cost_no_more_than_the_time_that_passed(tmp_path):
    diagnosis = written(tmp_path, scenario({"kind": "dead-peer", "at": "20us"}, qps=4, count=50)).diagnose()
    group = verdict.grouped(diagnosis.findings)[0]
    assert len(group.findings) == 4
    milliseconds = float(re.match(r"([\d.]+) ms stalled at worst", group.cost)[1])
    assert milliseconds == pytest.approx(diagnosis.duration_ns / 1e6, rel=0.01)


def test_a_storm_names_its_host_and_has_one_duration(tmp_path):
    hosts = {"src": "10.1.0.1", "dst": "10.1.0.11"}
    storms = [
        hosts | {"op": "pfc", "priority": each, "start": "1ms", "count": 40, "interval": "60us"}
        for each in (3, 4)
    ]
    made = load_scenario(Draft({"flow": [hosts, *storms], "link": {"speed": "400G"}}))
    diagnosis = written(tmp_path, made).diagnose(link_speed="400G")
    [storm] = (each for each in diagnosis.findings if each.code == "pfc-storm")
    assert "(which sends as 10.1.0.1)" in storm.summary
    assert set(re.findall(r"\d\.\d+ ms", storm.summary + verdict.Group([storm]).cost)) == {"2.42 ms"}
    assert re.fullmatch("[0-9a-f:]{17}", storm.details["source"])


@pytest.mark.parametrize("carrier", ["ib", "rocev1", "rocev2"])
def test_advice_fits_the_carrier(tmp_path, carrier):
    def advice(code, fault, **flow):
        findings = written(tmp_path, scenario(fault, carrier=carrier, **flow)).diagnose().findings
        return next(each.advice for each in findings if each.code == code)

    lost = {"kind": "drop", "where": "after", "times": "always"}
    unanswered = advice("cm-unanswered", lost | {"on": "setup"}, cm=True)
    assert ("4791" in unanswered, "RoCE" in unanswered) == (carrier == "rocev2", carrier != "ib")
    for words in (
        advice("never-answered", lost, size=64),
        advice("mtu-black-hole", {"kind": "mtu-limit", "mtu": 1500}, mtu=4096, size=[64, 8192]),
    ):
        assert ("ping" in words) == (carrier != "ib")


def test_the_p_key_advice_tells_an_index_from_a_value(talk):
    talk.answer("UD SEND Only", 0, 8, p_key=0x8002)
    talk.retry(lambda: talk.write(0, p_key=0x8001), 8)
    advice = talk.only("pkey-mismatch", "error").advice
    assert re.search(r"NCCL_IB_PKEY is an index.*UCX_IB_PKEY a key's value", advice)


def test_an_old_perftest_is_refused_in_terms_of_its_package(monkeypatch):
    def converse(*_):
        yield perftest.Hear(16)
        yield b"5.60".ljust(16, b"\0")
        yield perftest.Hear(4)

    monkeypatch.setattr(perftest.Server, "converse", converse)
    [problem] = Bench(op="write").run("ib_write_bw")["problems"]
    assert re.search(r"version 5\.60.*package 4\.4-0\.29", problem)


@pytest.mark.usefixtures("home")
@synchronous
async def test_the_generator_describes_its_faults():
    async with browsing(None) as terminal:
        await terminal.press("5", "a")
        await terminal.shows("Lets later packets overtake one")
        await terminal.enter("overtake")
        await terminal.shows("reorder", "#form")


def test_every_fault_has_a_description():
    kinds = loading.keys("fault")["kind"].metadata["read"].words
    assert len({fault_line(kind).removeprefix(kind).strip() for kind in kinds}) == len(kinds)


@pytest.mark.usefixtures("home")
@pytest.mark.parametrize("faults", [(), ({"kind": "drop", "packet": 3},)])
@synchronous
async def test_a_short_snapshot_earns_no_fault_sign(tmp_path, faults):
    written(tmp_path, scenario(*faults, tables=SNAPPED))
    async with browsing(tmp_path / "made.pcapng") as terminal:
        await terminal.press("2")
        await terminal.shows("RoCEv2")
        assert bool(re.search(r"^ *! +\d", terminal.text(), re.MULTILINE)) == bool(faults)


@pytest.mark.parametrize(
    "names",
    [["a" * 30 + "1" + "b" * 30, "a" * 30 + "2" + "b" * 30], ["a" * 40, "b" * 39 + "1", "b" * 39 + "2"]],
)
def test_shortened_names_stay_apart(names):
    short = abbreviated(names, 10)
    assert (len(set(short)), max(map(len, short))) == (len(names), 10)


@pytest.mark.usefixtures("home")
@pytest.mark.parametrize("width", [80, 120])
@synchronous
async def test_the_segments_fit_the_screen(tmp_path, width):
    files = [
        str(tmp_path / f"a-capture-from-the-ring-at-node{number}-of-the-second-rack.pcapng")
        for number in (1, 2)
    ]
    for path, where in zip(files, ("after", "before"), strict=True):
        written(tmp_path, scenario({"kind": "drop", "packet": 5, "where": where}))
        (tmp_path / "made.pcapng").rename(path)
    shell = Shell()
    shell.join = Join(files)
    async with shell.run_test(size=(width, 40)) as pilot:
        terminal = Terminal(pilot)
        await terminal.until(lambda: shell.session is not None)
        await terminal.shows("Matched", "#segments")
        heading, row, *_ = terminal.text("#segments").splitlines()
        assert re.search("node1.* → .*node2", row)
        assert heading.endswith("Order by") == (width == 120)
        assert shell.screen.query_one("#segments").max_scroll_x == 0
