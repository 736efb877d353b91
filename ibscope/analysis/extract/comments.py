"""Words an extract's packet comments."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from ibscope.analysis.diagnosis.findings import Diagnosis, Finding
from ibscope.analysis.diagnosis.verdict import cost
from ibscope.codes import TITLES
from ibscope.terminal import printable
from ibscope.units import several

PREFIX = b"ibscope: "
_MOST_CHARACTERS = 4000


def _totals(whole: Diagnosis) -> Iterator[str]:
    kinds: defaultdict[tuple[str, str], list[Finding]] = defaultdict(list)
    for finding in whole.findings:
        kinds[finding.severity, finding.code].append(finding)
    for (severity, code), findings in kinds.items():
        flows = f" in {several(len(findings), 'flow')}" if findings[0].flow else ""
        spent = f" ({words})" if (words := cost(findings)) else ""
        yield f"The whole capture has the {severity} {code}{flows}{spent}."


def _in_full(finding: Finding) -> str:
    parts = (
        f"{finding.severity.upper()} {finding.code} ({finding.confidence}): {TITLES[finding.code]}.",
        finding.connection and f"{finding.connection}.",
        finding.summary,
        finding.status and f"Status: {finding.status}.",
        finding.caused_by and f"It follows from {finding.caused_by}.",
        f"Next: {finding.advice}",
    )
    return " ".join(filter(None, parts))


def comments(whole: Diagnosis, extract: Diagnosis, options: str) -> dict[int, list[bytes]]:
    """Return the comments of each frame. The findings are the extract's, so their frame numbers fit it."""
    texts: defaultdict[int, list[str]] = defaultdict(list)
    opening = f"This extract has {extract.packets:,} of a capture's {several(whole.packets, 'packet')}."
    texts[1] += [f"{whole.headline} {opening}", *_totals(whole)]
    if options:
        texts[1].append(f"Diagnose it with {options}.")
    for finding in extract.findings:
        first, *others = sorted({max(frame, 1) for frame in finding.frames}) or [1]
        if finding.code == "capture-damaged":  # Its byte offset would move with these very comments.
            texts[first].append(_in_full(replace(finding, summary="The original file is damaged.")))
        else:
            texts[first].append(_in_full(finding))
        for frame in others:
            texts[frame].append(f"Evidence for {finding.code}, which frame {first} explains.")
    return {
        frame: [PREFIX + printable(text)[:_MOST_CHARACTERS].encode(errors="replace") for text in each]
        for frame, each in texts.items()
    }
