"""The two ends are in different partitions. A receiver drops packets with a wrong P_Key, and sends no NAK."""

from ibscope.analysis.diagnosis.causes.no_answer import is_never_answered
from ibscope.analysis.diagnosis.context import RuleContext
from ibscope.analysis.diagnosis.episodes.cause import (
    COMPELLING,
    RULED_OUT,
    StallCause,
    Statement,
)
from ibscope.analysis.diagnosis.episodes.stalls import Stall
from ibscope.analysis.diagnosis.findings import RETRY_EXCEEDED
from ibscope.analysis.tracking import constants as state
from ibscope.analysis.tracking.tallies import combined
from ibscope.wire.partitions import keys_match

ADVICE = (
    "A receiver drops such packets silently. Compare /sys/class/infiniband/*/ports/*/pkeys on both ends with"
    " what the application uses: NCCL_IB_PKEY is an index into that table, and UCX_IB_PKEY a key's value."
)


def why_keys_differ(one: int, other: int) -> str:
    if (one ^ other) & 0x7FFF:
        return "those are different partitions"
    return (
        "both are limited members, which may not talk to each other"
        if one & 0x7FFF
        else "partition 0 is invalid"
    )


def other_partition(serial: int, context: RuleContext) -> Statement | None:
    """For a direction that goes unanswered: the words, if its receiver uses no P_Key that matches."""
    key, theirs = int(context.tracks["p_key"][serial]), context.back(serial).p_keys
    if any(keys_match(key, other) for other in theirs) or not (theirs or key & 0x7FFF == 0):
        return None
    other = min(theirs, default=key)
    seen = f", while {context.receiver(serial)} uses 0x{other:04x}" if theirs else ""
    return Statement(
        f"{context.sender(serial)} goes unanswered with P_Key 0x{key:04x}{seen}:"
        f" {why_keys_differ(key, other)}.",
        ADVICE,
        {"p_keys": [key, *sorted(theirs)]},
        RETRY_EXCEEDED,
    )


def _changed_key(stall: Stall, context: RuleContext) -> Statement | None:
    outcomes = {
        stall.requester: "goes unanswered since",
        int(context.peers[stall.requester]): "its answers are ignored since",
    }
    for sender, outcome in outcomes.items():
        changed = combined(context.tallies.of(state.P_KEY_CHANGED).get(sender, {}).values())
        if changed.count > 1:
            summary = (
                f"{context.sender(sender)} changed its P_Key from 0x{changed.first.extra:04x} to"
                f" 0x{changed.first.key:04x}, and {outcome}."
            )
            return Statement(summary, ADVICE, status=RETRY_EXCEEDED)
    return None


class WrongPartition(StallCause):
    code = "pkey-mismatch"
    phrase = "the ends are in different partitions"

    def weight(self, stall: Stall, context: RuleContext) -> float:
        return COMPELLING if self.state(stall, context) else RULED_OUT

    def state(self, stall: Stall, context: RuleContext) -> Statement | None:
        from_the_start = other_partition(stall.requester, context) if is_never_answered(stall) else None
        return from_the_start or _changed_key(stall, context)


CAUSES = [WrongPartition]
