"""The logs and dumps of counters among a fleet's files, and which of its faults explain them."""

from collections.abc import Sequence
from dataclasses import replace

from ibscope.analysis.diagnosis.findings import ERROR, Finding
from ibscope.analysis.diagnosis.verdict import FAULTY, INCONCLUSIVE
from ibscope.analysis.evidence import weighing
from ibscope.analysis.evidence.failures import SILENCE
from ibscope.analysis.evidence.inputs import Evidence, may_be_log
from ibscope.analysis.fleet.fabric import KINDS
from ibscope.analysis.fleet.inputs import Input
from ibscope.analysis.fleet.results import Fleet

# A fleet's summaries keep no statuses. These codes, too, leave a request without an answer.
_UNANSWERED = (*SILENCE, "mtu-black-hole", "pkey-mismatch", "roce-version-mismatch")


def without_logs(files: Sequence[Input], paths: Sequence[str]) -> tuple[list[Input], Evidence | None]:
    """Read the local logs and dumps, and return the other files. Beside a known one, any text is a log."""
    evidence = Evidence()
    texts = {
        each.name for each in files if not each.failure and each.location[0] == "/" and may_be_log(each.name)
    }
    is_known = [evidence.read(each.name) for each in files if each.name in texts]
    captures = [each for each in files if each.name in paths or not each.name.lower().endswith(".log")]
    if any(is_known):
        return [each for each in captures if each.name not in texts], evidence
    return captures or [Input(paths[0], paths[0], failure="no capture file is there")], None


def with_logs(fleet: Fleet, evidence: Evidence) -> Fleet:
    errors = [each.code for each in fleet.findings if each.severity == ERROR]

    def explain(logged: Finding) -> tuple[str, str, bool] | None:
        named = set(logged.details["addresses"])
        codes = (
            _UNANSWERED if logged.code in SILENCE else errors if logged.code == "flushed" else [logged.code]
        )
        for pair in fleet.pairs:
            ends = {pair.source, pair.destination}
            if pair.severity == ERROR and (ends <= named or named <= ends):
                for code in errors:
                    if code in codes and KINDS.get(code, code) in pair.faults:
                        # Several codes may be of the kind that the pair has.
                        return (
                            KINDS.get(code, code),
                            f" from {pair.source} to {pair.destination}",
                            bool(named),
                        )
        return None

    found = weighing.alone(evidence, explain if fleet.captures else None, compares=False)
    verdict = FAULTY if FAULTY in (fleet.verdict, found.verdict) else fleet.verdict
    is_doubted = verdict != FAULTY and found.evidence and found.evidence.doubt
    return replace(fleet, verdict=INCONCLUSIVE if is_doubted else verdict, evidence=found)
