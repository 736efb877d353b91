"""A measurement as text, JSON and JUnit XML."""

from collections import Counter
from collections.abc import Iterator
from xml.etree import ElementTree

from ibscope import units
from ibscope.report.columns import aligned
from ibscope.report.documents import as_object, document
from ibscope.traffic.measure.results import (
    FAIL,
    INCONCLUSIVE,
    PASS,
    FlowResult,
    Measurement,
    Percentiles,
    Throughput,
    Trial,
)

HEADINGS = (
    "Flow",
    "Sent",
    "Received",
    "Lost",
    "Dup",
    "Reord",
    "Corrupt",
    "CE",
    "Remark",
    "Rate",
    "p50",
    "p99",
    "Max",
)
SEARCH_HEADINGS = ("Frame size", "Offered", "Sent", "Packets", "Lost", "Tester")
_LIMITED_BY = {
    "loss": "the device loses packets above that",
    "pauses": "the device pauses the sender above that",
    "tester": "the tester could not hold a higher rate, so the device may carry more",
    "ceiling": "no higher rate was tried",
}


def flow_cells(flow: FlowResult) -> list[str]:
    name = f"{flow.flow} {flow.description}"
    if flow.is_pause:
        return [name, f"{flow.sent:,}", *[""] * (len(HEADINGS) - 2)]
    counts = flow.sent, flow.received, flow.lost, flow.duplicated, flow.reordered, flow.corrupted, flow.ce
    cells = [f"{each:,}" for each in (*counts, flow.remarked)]
    cells[2] += "+?" * bool(flow.unaccounted)
    took = flow.latency_ns
    times = map(units.duration, (took.p50, took.p99, took.max)) if took else "---"
    return [name, *cells, units.rate(flow.received_bps), *times]


def latencies(took: Percentiles) -> str:
    return ", ".join(f"{name} {units.duration(value)}" for name, value in (as_object(took) or {}).items())


def trial_title(trial: Trial) -> str:
    return (
        f"Frames of {trial.frame_size:,} bytes, sent at {units.rate(trial.sent_bps)} "
        f"({100 * trial.share_of_line:.3g}% of the line) for {units.duration(trial.duration_ns)}"
    )


def remarks(trial: Trial) -> Iterator[str]:
    """Say what the tester itself did wrong, and how long it was paused."""
    if not trial.rate_held:
        yield f"The tester itself fell short of the {units.rate(trial.offered_bps)} that was asked for."
    if trial.tester_dropped:
        yield (
            f"The tester dropped {units.several(trial.tester_dropped, 'frame')} on receipt, so "
            f"{trial.unaccounted:,} missing packets are not counted as lost; lower the rate."
        )
    elif trial.unaccounted:
        yield f"The trial was interrupted with {units.several(trial.unaccounted, 'packet')} still to arrive."
    for flow in trial.flows:
        if flow.paused_ns:
            yield f"The device paused flow {flow.flow} for {units.duration(flow.paused_ns)}."


def search_cells(trial: Trial) -> list[str]:
    troubles = ["fell short"] * (not trial.rate_held) + [f"dropped {trial.tester_dropped:,}"] * bool(
        trial.tester_dropped
    )
    counts = sum(flow.sent for flow in trial.flows if not flow.is_pause), trial.lost
    rates = map(units.rate, (trial.offered_bps, trial.sent_bps))
    return [f"{trial.frame_size:,}", *rates, *(f"{each:,}" for each in counts), ", ".join(troubles)]


def throughput(found: Throughput) -> str:
    if found.trial is None:
        return f"Frames of {found.frame_size:,} bytes: no rate was lossless."
    return (
        f"Frames of {found.frame_size:,} bytes: lossless at {units.rate(found.lossless_bps)} "
        f"({found.lossless_pps:,.0f} packets/s, {100 * found.share_of_line:.3g}% of the line); "
        f"{_LIMITED_BY[found.limited_by]}."
    )


def detailed_trials(result: Measurement) -> list[Trial]:
    """Return the trials whose flows are shown: all of them, or the best of each search."""
    best = [result.trials[found.trial] for found in result.searches if found.trial is not None]
    return best if result.searches else list(result.trials)


def headline(result: Measurement) -> str:
    if result.checks:
        counts = Counter(check.verdict for check in result.checks)
        return f"{counts[PASS]} passed, {counts[FAIL]} failed, {counts[INCONCLUSIVE]} inconclusive"
    if result.searches:
        best = max(result.searches, key=lambda found: found.lossless_bps)
        return f"Lossless at {units.rate(best.lossless_bps)} with frames of {best.frame_size:,} bytes"
    flows = [flow for trial in result.trials for flow in trial.flows if not flow.is_pause]
    lost, sent = sum(flow.lost for flow in flows), sum(flow.sent for flow in flows)
    unaccounted = sum(flow.unaccounted for flow in flows)
    return f"{lost:,} of {units.several(sent, 'packet')} lost" + f", {unaccounted:,} unaccounted for" * bool(
        unaccounted
    )


def as_text(result: Measurement) -> Iterator[str]:
    if result.searches:
        yield from aligned([SEARCH_HEADINGS, *map(search_cells, result.trials)], range(5))
        yield "\n"
    for trial in detailed_trials(result):
        yield f"{trial_title(trial)}\n"
        yield from aligned([HEADINGS, *map(flow_cells, trial.flows)], range(1, len(HEADINGS)))
        yield from (f"{line}\n" for line in (*remarks(trial), ""))
    yield from (f"{throughput(found)}\n" for found in result.searches)
    if result.checks:
        yield from aligned([(check.verdict, check.name, check.reason) for check in result.checks])
    if result.checks or not result.searches:
        yield f"{headline(result)}\n"


def as_json(result: Measurement) -> str:
    return document({"verdict": result.verdict, "timestamps": "software", **(as_object(result) or {})}) + "\n"


def junit(result: Measurement) -> bytes:
    """Return a test case for each check. Without any, one skipped case holds the results."""
    counts, root = Counter(check.verdict for check in result.checks), ElementTree.Element("testsuites")
    cases = [(check.name, check.verdict, check.reason) for check in result.checks]
    suite = ElementTree.SubElement(
        root,
        "testsuite",
        name="ibscope measure",
        tests=str(len(cases) or 1),
        failures=str(counts[FAIL]),
        errors=str(counts[INCONCLUSIVE]),
        skipped=str(int(not cases)),
        time=f"{sum(trial.duration_ns for trial in result.trials) / 1e9:.3f}",
    )
    for name, verdict, reason in cases or [("limits", "", "the scenario has no [limits]")]:
        case = ElementTree.SubElement(suite, "testcase", classname="ibscope.measure", name=name)
        if verdict != PASS:
            ElementTree.SubElement(
                case, {FAIL: "failure", INCONCLUSIVE: "error"}.get(verdict, "skipped"), message=reason
            )
        ElementTree.SubElement(case, "system-out").text = reason
    ElementTree.SubElement(suite, "system-out").text = "".join(as_text(result))
    ElementTree.indent(root)
    xml: bytes = ElementTree.tostring(root, "utf-8", xml_declaration=True)
    return xml + b"\n"
