"""A device test's results as text, JSON and JUnit XML."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any
from xml.etree import ElementTree

from ibscope import units
from ibscope.report.documents import document
from ibscope.terminal import printable
from ibscope.traffic.conformance.catalog import Case
from ibscope.traffic.conformance.verdicts import FAIL, NOT_APPLICABLE, PASS, Result

_COLOURS = {PASS: 32, FAIL: 31, NOT_APPLICABLE: 2}


def _value(name: str, value: object) -> str:
    if isinstance(value, list | tuple):
        return " / ".join(_value(name, each) for each in value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    return units.duration(value) if name.endswith("_ns") and isinstance(value, int | float) else str(value)


def measured(result: Result) -> list[str]:
    return [
        f"{name.removesuffix('_ns').replace('_', ' ')}: {_value(name, value)}"
        for name, value in result.measured.items()
    ]


def details(result: Result) -> str:
    return printable(result.reason or ", ".join(measured(result)))


def diagnosis(result: Result) -> list[str]:
    return [f"{each['code']}: {each['summary']}" for each in result.findings]


def needs(case: Case) -> str:
    return ", ".join(need.value for need in case.needs)


def heading(width: int) -> str:
    return f"{'Case':{width}}  {'Verdict':{len(NOT_APPLICABLE)}}  Measured, or why not\n"


def lines(result: Result, width: int, is_coloured: bool = False) -> str:
    """Return a case's result as text. A failure is followed by its rule and its capture."""
    verdict = result.verdict.ljust(len(NOT_APPLICABLE) * bool(details(result)))
    verdict = f"\x1b[{_COLOURS[result.verdict]}m{verdict}\x1b[0m" if is_coloured else verdict
    notes = {"Rule": result.rule, "Measured": ", ".join(measured(result)), "Capture": result.capture}
    rows = [*notes.items(), *(("Diagnosis", each) for each in diagnosis(result))]
    below = [f"{'':{width}}  {name}: {printable(text)}\n" for name, text in rows if text]
    first = f"{result.name:{width}}  {verdict}  {details(result)}".rstrip() + "\n"
    return first + "".join(below if result.verdict == FAIL else ())


def tally(results: Sequence[Result]) -> str:
    counts = Counter(each.verdict for each in results)
    return f"{counts[PASS]} passed, {counts[FAIL]} failed, {counts[NOT_APPLICABLE]} not applicable"


def listing(cases: Sequence[Case]) -> Iterator[str]:
    width = max(len(each.name) for each in cases)
    for case in cases:
        yield f"{case.name:{width}}  {printable(case.rule)}\n"
        yield f"{'':{width}}  Needs {needs(case)}.\n" * bool(case.needs)


def case_object(case: Case) -> dict[str, Any]:
    return {"name": case.name, "rule": case.rule, "needs": [need.value for need in case.needs]}


def as_json(results: Sequence[Result]) -> str:
    keys = ("name", "verdict", "rule", "needs", "reason", "measured", "duration_ns", "capture", "findings")
    cases = [{key: getattr(result, key) for key in keys} for result in results]
    return document({"cases": cases}) + "\n"


def junit(results: Sequence[Result], target: str) -> bytes:
    def add(parent: ElementTree.Element, tag: str, text: str = "", **values: object) -> ElementTree.Element:
        safe = {name: printable(str(value)) for name, value in values.items()}
        element = ElementTree.SubElement(parent, tag, safe)
        element.text = "\n".join(map(printable, text.splitlines())) or None
        return element

    def seconds(*some: Result) -> str:
        return f"{sum(each.duration_ns for each in some) / 1e9:.3f}"

    root, counts = ElementTree.Element("testsuites"), Counter(each.verdict for each in results)
    totals = {"tests": len(results), "failures": counts[FAIL], "errors": 0, "skipped": counts[NOT_APPLICABLE]}
    suite = add(root, "testsuite", "", name=f"ibscope test {target}", time=seconds(*results), **totals)
    for result in results:
        element = add(
            suite, "testcase", classname="ibscope.conformance", name=result.name, time=seconds(result)
        )
        if result.verdict != PASS:
            add(
                element,
                "failure" if result.verdict == FAIL else "skipped",
                result.rule,
                message=result.reason,
            )
        attachment = [f"[[ATTACHMENT|{result.capture}]]"] * bool(result.capture)
        add(
            element,
            "system-out",
            "\n".join([result.rule, *measured(result), *diagnosis(result), *attachment]),
        )
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, "utf-8", xml_declaration=True)
    return document + b"\n"
