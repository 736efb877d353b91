"""Runs the diagnosis on a case's capture, and keeps what it says about the target's own packets."""

import io

from ibscope.analysis.diagnosis.findings import NOTE
from ibscope.analysis.passes import Passes
from ibscope.traffic.conformance.verdicts import Result

# The cases provoke losses, NAKs and timeouts on purpose, so only these findings can accuse a target.
_OF_THE_SENDER = ("bad-icrc", "malformed", "protocol-violation", "psn-reuse", "mpa-bad-crc")


def findings(result: Result, own_mac: bytes) -> list[dict[str, object]]:
    """Return each finding's code, summary and frames. Frames from `own_mac` are the tester's."""
    if not result.frames:
        return []
    return [
        {"code": each.code, "summary": each.summary, "frames": list(each.frames)}
        for each in Passes(io.BytesIO(result.as_pcapng()), ()).diagnose().findings
        if each.code in _OF_THE_SENDER
        and each.severity != NOTE
        and each.frames
        and all(result.frames[number - 1][1][6:12] != own_mac for number in each.frames)
    ]
