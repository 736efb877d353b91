"""The words about the logs and dumps of counters that a diagnosis read."""

from collections.abc import Iterator

from ibscope.analysis.diagnosis.findings import Consulted, EvidenceSummary
from ibscope.units import several

_NOUNS = {"log": "log", "counters": "dump"}


def title(inputs: list[Consulted]) -> str:
    first, *others = inputs
    return first.name + f" and {len(others):,} more" * bool(others)


def overview(evidence: EvidenceSummary) -> Iterator[str]:
    for kind, noun in _NOUNS.items():
        if inputs := [each for each in evidence.inputs if each.kind == kind]:
            formats = ", ".join(dict.fromkeys(name for each in inputs for name in each.formats))
            yield (
                f"In {several(len(inputs), noun)}{f' ({formats})' * bool(formats)},"
                f" {sum(each.understood for each in inputs):,} of"
                f" {several(sum(each.understood + each.unread for each in inputs), 'line')} could be"
                " understood."
            )
    if alarming := [each for each in evidence.inputs if each.alarming]:
        yield (
            f"Of the others, {sum(each.alarming for each in alarming):,} may tell of a failure, starting"
            f" at line {alarming[0].first_alarming:,} of {alarming[0].name}."
        )
    yield from (
        f"{each.name} was read only in part: {each.damage}." for each in evidence.inputs if each.damage
    )
    yield from evidence.remarks


def next_capture(evidence: EvidenceSummary | None) -> tuple[str, str] | None:
    """Return a sentence that introduces the capture command, and the command."""
    if not evidence or not evidence.capture_command:
        return None
    port = " `ibscope ports` lists the names for PORT." * (" PORT " in evidence.capture_command)
    return (
        f"To settle it, run this on {evidence.capture_on} until the fault comes again, and then give"
        f" `ibscope diagnose` the capture and the log.{port}",
        evidence.capture_command,
    )
