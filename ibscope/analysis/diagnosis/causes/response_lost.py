"""A response to a READ or an atomic was lost. There is no NAK for that; the requester asks again.

If the response passed the capture point, it was lost toward the requester. If the capture shows only the
responses around it, it was lost toward the responder.
"""

from ibscope.analysis.diagnosis import losses
from ibscope.analysis.diagnosis.context import RuleContext
from ibscope.analysis.diagnosis.episodes.cause import Cause, Fit, Statement, Toward, Verdict
from ibscope.analysis.diagnosis.episodes.retries import Retry
from ibscope.analysis.tracking import constants as state
from ibscope.units import duration, times


def shows_lost_response(retry: Retry) -> bool:
    """Whether the responder is known to have executed the request that is asked for again."""
    if not retry.asks_for_response:
        return False
    is_from_middle = not retry.trigger.origin_frame and retry.highest_answered == retry.psn - 1
    return retry.highest_answered >= retry.psn or is_from_middle


class ResponseLost(Cause):
    code = "packet-loss"
    phrase = "responses were lost"
    check = "Discard counters on the switches tell whether anything was."
    is_about_responses = is_loss = True

    def fits(self, retry: Retry) -> Fit | None:
        if not shows_lost_response(retry):
            return None
        previous = retry.previous
        if retry.trigger.origin_frame and retry.may_be_left_out:  # then it was the request that got lost
            return Fit()
        if previous and previous.rewind:
            # A requester that is going back discards responses, so one that passed need not have been lost.
            is_recovering = retry.psn != previous.psn and retry.psn <= max(
                previous.highest_sent, previous.highest_answered
            )
            if retry.lacks_start or (
                is_recovering and retry.was_answered and retry.wait_ns < state.LATENESS_NS
            ):
                return Fit()
        return Fit(Toward.REQUESTER if retry.was_answered else Toward.RESPONDER)

    def state(self, verdict: Verdict, context: RuleContext) -> Statement:
        serial, sides, wait = verdict.requester, verdict.sides, verdict.sample.wait_ns
        timeout = f", after a timeout of {duration(wait)}" if wait >= state.LATENESS_NS else ""
        return Statement(
            f"Responses to a READ or atomic were lost: {context.sender(serial)} asked again"
            f" {times(verdict.tally.count)}, first from PSN {verdict.sample.psn}{timeout}."
            f" {losses.place(context, serial, sides, True)}",
            losses.advice(context, serial, sides),
            {"side": losses.side_word(sides, True)},
        )


CAUSES = [ResponseLost]
