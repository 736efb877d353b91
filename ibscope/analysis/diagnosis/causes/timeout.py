"""A loss that drew no NAK, so that the requester waited for its retry timer.

That happens when the last request before a pause is lost, or its ACK, or a NAK, or a retransmission.
"""

from ibscope.analysis.diagnosis import losses
from ibscope.analysis.diagnosis.causes.response_lost import shows_lost_response
from ibscope.analysis.diagnosis.context import RuleContext
from ibscope.analysis.diagnosis.episodes.cause import (
    Cause,
    Fit,
    Statement,
    Toward,
    Verdict,
)
from ibscope.analysis.diagnosis.episodes.retries import Retry
from ibscope.analysis.tracking import constants as state
from ibscope.units import duration, times

_SMALLEST_WINDOW = 128  # Linux stops, even in mid-message, with so many packets unacknowledged.
_STORIES = {
    "unheeded": "A NAK had passed the capture point, so either it or the first retry was lost.",
    "request": "The request was lost before the capture point, between {sender} and here.",
    "ack": "The ACK had passed the capture point, so it was lost between here and {sender}.",
    "silence": (
        "The request passed the capture point and no answer came back, so one of them was lost between here"
        " and {receiver}."
    ),
    "unknown": "The capture does not show on which side of the capture point a packet was lost.",
}


class Timeout(Cause):
    code = "timeout-retry"
    phrase = "a lost packet made the sender wait for its retry timer"
    check = "The sender's local_ack_timeout_err counter counts timeouts."
    is_loss = True

    def fits(self, retry: Retry) -> Fit | None:
        if not retry.is_unasked or retry.wait_ns < state.SHORTEST_TIMER_NS or shows_lost_response(retry):
            return None
        if retry.unheeded_nak:
            return Fit(variant="unheeded")
        if retry.highest_answered >= retry.highest_sent >= retry.psn and not retry.lacks_requests:
            return Fit(Toward.REQUESTER, variant="ack")
        may_be_window = not retry.has_gap and retry.highest_sent - retry.psn >= _SMALLEST_WINDOW
        if retry.lacks_requests and not may_be_window:
            return Fit(Toward.REQUESTER, variant="request")
        if retry.has_passed and not (retry.was_answered or retry.lacks_requests or retry.lacks_start):
            return Fit(Toward.RESPONDER, variant="silence")
        return Fit(variant="unknown")

    def state(self, verdict: Verdict, context: RuleContext) -> Statement:
        serial, sides, sample = verdict.requester, verdict.sides, verdict.sample
        sender, receiver = context.sender(serial), context.receiver(serial)
        is_placed = sides[Toward.REQUESTER] or sides[Toward.RESPONDER] or verdict.variant == "unheeded"
        story = _STORIES[verdict.variant if is_placed else "unknown"].format(sender=sender, receiver=receiver)
        side = "after" if verdict.variant == "ack" and is_placed else losses.side_word(sides)
        return Statement(
            f"{sender} timed out and sent again {times(verdict.tally.count)}, first PSN {sample.psn} after"
            f" {duration(sample.wait_ns)}. {story}",
            "A lost last packet or ACK draws no NAK, so each costs a whole timeout. Find the drop"
            f" {losses.where_to_look(sides)}; a shorter QP timeout only makes it cheaper.",
            {"side": side, "timeout_ns": sample.wait_ns},
        )


CAUSES = [Timeout]
