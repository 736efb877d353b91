"""Packets arrived out of order, and the receiver took the gap for a loss.

Before the capture point, the late packet is seen to come. After it, the responder shows that the packet did
arrive, by getting past it before any retransmission could.
"""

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

    def state(self, verdict: Verdict, context: RuleContext) -> Statement:
        ends = context.sender(verdict.requester), context.receiver(verdict.requester)
        what, (sender, receiver) = ("Responses", ends[::-1]) if self.is_about_responses else ("Packets", ends)
        return Statement(
            f"{what} from {sender} overtook one another, and {receiver} took that for loss"
            f" {times(verdict.tally.count)}, first at PSN {verdict.sample.psn}.",
            IN_ORDER_ADVICE,
        )


class RequestsOvertaken(_Overtaken):
    def fits(self, retry: Retry) -> Fit | None:
        if retry.trigger.kind == state.RNR_NAK or retry.asks_for_response:
            return None
        # The responder discards what overtook a late request, so the PSN after the late one is missed too.
        is_late = any(
            run.psn <= retry.psn <= retry.episode.end_of(run) + (run.position < retry.trigger.position)
            and (
                run.position > retry.round_start
                if run.position < retry.trigger.position
                else not retry.has_passed
            )
            for run in retry.episode.late[-state.SLACK :]
        )
        if is_late:
            return Fit(Toward.REQUESTER, is_proven=True)
        if not retry.is_sequence_nak or not retry.has_passed:
            return None
        answer = retry.first_answer
        has_arrived = (
            answer is not None
            and retry.rewind is not None
            and retry.is_too_soon_to_answer(answer)
            and (
                answer.is_nak
                or (
                    retry.rewind.psn <= retry.psn
                    and (answer.packets == 1 or answer.position < retry.rewind.position)
                )
            )
        )
        return Fit(Toward.RESPONDER, is_proven=has_arrived)

    def weight(self, group: Group, context: RuleContext) -> float:
        if group.fits[self].is_proven:
            return COMPELLING
        proofs = context.verdicts.proven_between_hosts(group.requester, RequestsOvertaken)
        beyond = sum(proof.tally.count for proof, fit in proofs if fit.toward == Toward.RESPONDER)
        return RULED_OUT if not beyond else PROBABLE if 2 * beyond > group.tally.count else UNLIKELY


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
        comes_late = is_skipped and (
            retry.has_spare_response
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
    episode = retry.episode
    return not any(
        run.responds_to(response.psn)
        or (run.kind == state.OLD_REQUESTS and run.psn <= response.psn <= episode.end_of(run))
        for run in earlier
    )


CAUSES = [RequestsOvertaken, ResponsesOvertaken]
