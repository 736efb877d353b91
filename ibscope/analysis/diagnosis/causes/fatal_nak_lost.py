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


class FatalNakLost(Cause):
    code = "timeout-retry"
    phrase = "the NAK that ended the connection was lost"
    is_loss = True

    def fits(self, retry: Retry) -> Fit | None:
        is_after_refusal = 0 < retry.episode.refused_frame < retry.trigger.frame
        if not is_after_refusal or not retry.is_unasked or retry.wait_ns < timers.SHORTEST_ACK_TIMEOUT_NS:
            return None
        return Fit(is_proven=True)

    def weight(self, group: Group, context: RuleContext) -> float:
        return COMPELLING

    def state(self, verdict: Verdict, context: RuleContext) -> Statement:
        sender = context.sender(verdict.requester)
        return Statement(
            f"{sender} sent again {times(verdict.tally.count)} after the NAK that ended the connection had"
            " passed the capture point. That NAK was lost, or came while an earlier answer was missing.",
            "Fix the refused request first. The sender's log shows a timeout, and not the real reason.",
            {"side": "unknown", "timeout_ns": verdict.sample.wait_ns},
        )


def final_status(context: RuleContext, serial: int, if_refused: str) -> str | None:
    """The status with which a requester's work request failed, if the capture shows that it did."""
    if context.verdicts.groups(serial, FatalNakLost) or serial in context.verdicts.stalls:
        return RETRY_EXCEEDED
    return if_refused if serial in context.tallies.of(state.REFUSED) else None


CAUSES = [FatalNakLost]
