"""Runs the diagnosis on a case's capture, and keeps what it says about the target's own packets."""

import io

from ibscope.analysis.diagnosis.findings import NOTE, Finding
from ibscope.analysis.passes import Passes
from ibscope.traffic.conformance.verdicts import Result
from ibscope.traffic.peer.sessions import peer_name
from ibscope.wire.inet import Path

# The cases provoke losses, NAKs and timeouts on purpose, so only these findings can accuse a target.
_OF_THE_SENDER = ("bad-icrc", "malformed", "protocol-violation", "psn-reuse", "mpa-bad-crc")


def findings(result: Result, path: Path) -> list[dict[str, object]]:
    """Return each finding's code, summary and frames. `path` leads from the tester to the target."""
    if not result.frames:
        return []
    tester, target = peer_name(path.reversed()), peer_name(path)

    def is_the_targets(finding: Finding) -> bool:
        named = {word.strip(".,") for word in finding.summary.split()} & {tester, target}
        senders = {result.frames[number - 1][1][6:12] for number in finding.frames}
        return named == {target} or bool(senders and path.source_mac not in senders)

    return [
        {"code": each.code, "summary": each.summary, "frames": list(each.frames)}
        for each in Passes(io.BytesIO(result.as_pcapng()), ()).diagnose().findings
        if each.code in _OF_THE_SENDER and each.severity != NOTE and is_the_targets(each)
    ]
