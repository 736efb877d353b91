"""The responder refused a request for good, but the requester went on retrying.

The NAK was lost, or the requester discarded it because an earlier answer was missing. The responder's QP
is in the error state from then on, so no retry is answered.
"""

from ibscope.analysis.diagnosis import timers
from ibscope.analysis.diagnosis.context import RuleContext
from ibscope.analysis.diagnosis.episodes.cause import (
    COMPELLING,
    Cause,
    Fit,
    Group,
    Statement,
    Verdict,
)
from ibscope.analysis.diagnosis.episodes.retries import Retry
from ibscope.analysis.diagnosis.findings import RETRY_EXCEEDED
from ibscope.analysis.tracking import constants as state
from ibscope.units import times


def _awaits_earlier_response(retry: Retry) -> bool:
    """Whether the requester had asked again for this response before its timer first ran out."""
    earlier = retry
    for _ in range(timers.USUAL_RETRIES):
        if earlier.previous is None or earlier.wait_ns < timers.SHORTEST_ACK_TIMEOUT_NS:
            break
        earlier = earlier.previous
    was_prompt = earlier.asks_for_response and earlier.wait_ns < timers.SHORTEST_ACK_TIMEOUT_NS
    return was_prompt and retry.asks_for_response and earlier.psn <= retry.psn <= earlier.highest_answered


class FatalNakLost(Cause):
    code = "timeout-retry"
    phrase = "the NAK that ended the connection was lost"
    is_loss = True

    def fits(self, retry: Retry) -> Fit | None:
        is_after_refusal = 0 < retry.episode.refused_frame < retry.trigger.frame
        if not is_after_refusal or not retry.is_unasked or retry.wait_ns < timers.SHORTEST_ACK_TIMEOUT_NS:
            return None
        return Fit(is_proven=True, variant=_awaits_earlier_response(retry))

    def weight(self, group: Group, context: RuleContext) -> float:
        return COMPELLING

    def state(self, verdict: Verdict, context: RuleContext) -> Statement | None:
        if verdict.variant:  # Nothing more was lost. That response and the refusal have their own findings.
            return None
        sender = context.sender(verdict.requester)
        return Statement(
            f"{sender} sent again {times(verdict.tally.count)} after the NAK that ended the connection had"
            " passed the capture point. That NAK was lost, or came while an earlier answer was missing.",
            "Fix the refused request first.",
            {"side": "unknown", "timeout_ns": verdict.sample.wait_ns},
        )


def final_status(context: RuleContext, serial: int, if_refused: str) -> str | None:
    """The status with which a requester's work request failed, if the capture shows that it did."""
    if context.verdicts.groups(serial, FatalNakLost) or serial in context.verdicts.stalls:
        return RETRY_EXCEEDED
    return if_refused if serial in context.tallies.of(state.REFUSED) else None


CAUSES = [FatalNakLost]
