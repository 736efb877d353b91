"""A request was lost, and the responder said so with a sequence NAK when the next one arrived.

If the request passed the capture point, it was lost toward the responder. If the capture shows a gap in its
place, it was lost toward the requester.
"""

from ibscope.analysis.diagnosis import losses
from ibscope.analysis.diagnosis.context import RuleContext
from ibscope.analysis.diagnosis.episodes.cause import (
    PROBABLE,
    RULED_OUT,
    Cause,
    Fit,
    StallCause,
    Statement,
    Toward,
    Verdict,
)
from ibscope.analysis.diagnosis.episodes.retries import Retry
from ibscope.analysis.diagnosis.episodes.stalls import Stall
from ibscope.analysis.diagnosis.findings import RETRY_EXCEEDED
from ibscope.analysis.tracking import constants as state
from ibscope.units import times
from ibscope.wire.opcodes import OPCODES


def _starts_anew(retry: Retry) -> bool:
    """Whether the requester obeyed a NAK by going back past its PSN, to a message's First packet."""
    rewind = retry.rewind
    if rewind is None or (retry.previous and retry.previous.rewind is rewind):
        return False
    first = OPCODES.get(rewind.opcode)
    return bool(
        rewind.psn < retry.psn and rewind.has(state.BEGINS_MESSAGE) and first and not first.ends_message
    )


class RequestLost(Cause):
    code = "packet-loss"
    phrase = "the packets were lost"
    check = "Discard counters on the switches tell loss from reordering."
    is_loss = True

    def fits(self, retry: Retry) -> Fit | None:
        if not retry.is_sequence_nak:
            return None
        anew = _starts_anew(retry)
        # If rounds overlap, the NAK may be for an earlier one than that in which the request passed.
        if retry.has_passed and (retry.may_be_left_out or retry.has_unreported_gap):
            return Fit(variant=anew)
        if retry.has_passed:
            return Fit(Toward.RESPONDER, is_side_seen=True, variant=anew)
        return Fit(Toward.REQUESTER if retry.run_after_gap else Toward.UNKNOWN, variant=anew)

    def state(self, verdict: Verdict, context: RuleContext) -> Statement:
        serial, sides = verdict.requester, verdict.sides
        summary = (
            f"{context.receiver(serial)} reported a missing packet {times(verdict.tally.count)}, first PSN"
            f" {verdict.sample.psn}. {losses.place(context, serial, sides)}"
        )
        summary += "" if verdict.tally.bytes else " No retransmission follows in the capture."
        anew = sum(
            group.tally.count for group, fit in context.verdicts.groups(serial, RequestLost) if fit.variant
        )
        if 2 * anew > verdict.tally.count > 1:
            summary += (
                f" {context.sender(serial)} goes back to the start of the message (go-back-0), so a long"
                " one may never complete."
            )
        return Statement(summary, losses.advice(context, serial, sides), {"side": losses.side_word(sides)})


class LostEachTime(StallCause):
    """The same request is lost on every retry, while the responder shows that it is alive."""

    code = "packet-loss"
    phrase = "the path drops this one packet each time"

    def weight(self, stall: Stall, context: RuleContext) -> float:
        nak = stall.last_nak
        has_nak = nak is not None and nak.kind == state.SEQUENCE_NAK
        is_still_heard = (
            nak is not None and has_nak and nak.frame > stall.first_retry_frame
        ) or stall.largest_later_answer > 0
        never_came = has_nak and not stall.has_passed
        return PROBABLE if (is_still_heard or never_came) and not stall.is_answered else RULED_OUT

    def toward(self, stall: Stall) -> Toward:
        return Toward.RESPONDER if stall.has_passed else Toward.REQUESTER

    def state(self, stall: Stall, context: RuleContext) -> Statement:
        serial, sides = stall.requester, {self.toward(stall): 1}
        of_responses = stall.needs_response and not stall.last_nak
        return Statement(
            f"PSN {stall.psn} was lost again on each of {stall.retries:,} retries, though"
            f" {context.receiver(serial)} answers. {losses.place(context, serial, sides, of_responses)}",
            losses.advice(context, serial, sides),
            status=RETRY_EXCEEDED,
        )


CAUSES = [RequestLost, LostEachTime]
