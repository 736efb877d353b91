"""Packets arrived out of order, and the receiver took the gap for a loss.

Before the capture point, the late packet is seen to come. After it, the responder shows that the packet did
arrive, by getting past it before any retransmission could.
"""

from ibscope.analysis.diagnosis import timers
from ibscope.analysis.diagnosis.context import RuleContext
from ibscope.analysis.diagnosis.episodes.cause import (
    COMPELLING,
    PROBABLE,
    RULED_OUT,
    UNLIKELY,
    Cause,
    Fit,
    Group,
    Statement,
    Toward,
    Verdict,
)
from ibscope.analysis.diagnosis.episodes.retries import Retry
from ibscope.analysis.diagnosis.episodes.runs import Run
from ibscope.analysis.tracking import constants as state
from ibscope.units import times

IN_ORDER_ADVICE = (
    "This receiver needs packets in order. Stop per-packet spraying or adaptive routing for this traffic, or"
    " enable out-of-order placement on both NICs."
)


class _Overtaken(Cause):
    code = "reordering"
    phrase = "the packets were only overtaken beyond the capture point"
    check = "A capture at the receiver would show them arrive."
    needs_every_packet = True

    def state(self, verdict: Verdict, context: RuleContext) -> Statement:
        ends = context.sender(verdict.requester), context.receiver(verdict.requester)
        what, (sender, receiver) = ("Responses", ends[::-1]) if self.is_about_responses else ("Packets", ends)
        return Statement(
            f"{what} from {sender} overtook one another, and {receiver} took that for loss"
            f" {times(verdict.tally.count)}, first at PSN {verdict.sample.psn}.",
            IN_ORDER_ADVICE,
        )


def _came_late_for(late: Run, retry: Retry) -> bool:
    """Whether requests that passed the capture point out of order account for this retry."""
    last = retry.episode.end_of(late)
    if late.position > retry.trigger.position:
        return late.psn <= retry.psn <= last and not retry.has_passed
    # The responder discards what overtook a late request, so it misses the PSN after that one too.
    return late.psn <= retry.psn <= last + 1 and late.position > retry.round_start


def _arrived_after_all(retry: Retry) -> bool:
    """Whether the responder got past its NAK's PSN before the retransmission can have reached it."""
    answer, rewind = retry.first_answer, retry.rewind
    # If the request had been repeated already, the NAK may be for one copy and the answer for the other.
    if (
        answer is None
        or rewind is None
        or any(run.repeats and run.covers(retry.psn) for run in retry.requests)
    ):
        return False
    # A queue that drains also makes a NAK come early, but only a late packet makes it name the very next PSN.
    is_next = answer.psn == retry.psn + 1 or rewind.needs_response
    return answer.position < rewind.position or (
        answer.is_nak and is_next and retry.is_too_soon_to_answer(answer)
    )


class RequestsOvertaken(_Overtaken):
    def fits(self, retry: Retry) -> Fit | None:
        if retry.trigger.kind == state.RNR_NAK or retry.asks_for_response:
            return None
        if any(_came_late_for(late, retry) for late in retry.episode.late[-state.SLACK :]):
            return Fit(Toward.REQUESTER, is_proven=True)
        if retry.run_after_gap and any(
            run.psn == retry.psn and run.has(state.OLDER_IP_ID) and run.is_request and run is not retry.rewind
            for run in retry.after
        ):
            return Fit(Toward.REQUESTER, is_proven=True)  # the original came even after its retransmission
        if not retry.is_sequence_nak or not retry.has_passed:
            return None
        return Fit(Toward.RESPONDER, is_proven=_arrived_after_all(retry))

    def weight(self, group: Group, context: RuleContext) -> float:
        if group.fits[self].is_proven:
            return COMPELLING
        proofs = context.verdicts.proven_between_hosts(group.requester, RequestsOvertaken)
        beyond = sum(proof.tally.count for proof, fit in proofs if fit.toward == Toward.RESPONDER)
        return RULED_OUT if not beyond else PROBABLE if 2 * (beyond - 1) > group.tally.count else UNLIKELY


class ResponsesOvertaken(_Overtaken):
    is_about_responses = True

    def fits(self, retry: Retry) -> Fit | None:
        if not retry.asks_for_response:
            return None
        # The requester discards the response that overtook, and asks from the late one or the one after it.
        came_late = any(
            run.kind == state.OLD_RESPONSES
            and run.psn <= retry.psn <= run.last_psn + 1
            and _is_overtaken(run, retry)
            for run in retry.before
        )
        is_skipped = not retry.was_answered and retry.highest_answered > retry.psn
        # After an earlier rewind, a spare response may answer that round.
        is_first_retry = not any(run.repeats for run in retry.requests)
        comes_late = is_skipped and (
            (retry.has_spare_response and is_first_retry and retry.wait_ns < timers.SHORTEST_ACK_TIMEOUT_NS)
            or any(run.has(state.OLDER_IP_ID) and run.responds_to(retry.psn) for run in retry.after)
        )
        return Fit(Toward.RESPONDER, is_proven=True) if came_late or comes_late else None


def _is_overtaken(response: Run, retry: Retry) -> bool:
    """Whether a response that comes after later ones is the original, and not the answer to an earlier
    retry.
    """
    earlier = retry.episode.runs[max(response.position - state.SLACK, 0) : response.position]
    if response.has(state.OLDER_IP_ID):
        return True
    this_round = [run for run in retry.before if run.position < response.position]
    is_swapped = any(
        run.kind == state.OLD_RESPONSES and run.psn == response.last_psn + 1 and not run.has(state.FILLS)
        for run in this_round[-2:]
    )
    if is_swapped and response.packets == 1:
        return not any(
            run.responds_to(response.psn) and run.kind == state.OLD_RESPONSES for run in this_round
        )
    episode = retry.episode
    return not any(
        run.responds_to(response.psn)
        or (run.kind == state.OLD_REQUESTS and run.psn <= response.psn <= episode.end_of(run))
        for run in earlier
    )


CAUSES = [RequestsOvertaken, ResponsesOvertaken]
