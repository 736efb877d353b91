"""The requester's retry timer is shorter than the round trip, so it repeats requests that were never lost.

Near the requester the capture proves it: the answer to the first copy turns up after the retry. Near the
responder every copy is answered, which lost ACKs would show too; there it is taken as the cause only if it
happens more regularly than loss would.
"""

from ibscope.analysis.diagnosis import timers
from ibscope.analysis.diagnosis.context import RuleContext
from ibscope.analysis.diagnosis.episodes.cause import (
    COMPELLING,
    LOSSY_SNIFFER,
    PROBABLE,
    RULED_OUT,
    UNLIKELY,
    Cause,
    Fit,
    Group,
    Statement,
    Verdict,
)
from ibscope.analysis.diagnosis.episodes.retries import Retry
from ibscope.analysis.tracking import constants as state
from ibscope.units import duration, times

_UNLUCKY_ROW = 3  # lost answers in a row, which chance rarely gives
_GAP = -1  # the variant for a retry that a missing packet explains, unless only the sniffer missed it


def _first_copy_is_answered(retry: Retry) -> bool:
    """Whether an answer after the retry must belong to an earlier copy of the request."""
    answer = retry.first_answer
    is_refused = any(run.kind == state.RNR_NAK for run in (*retry.before, *retry.after))
    if answer is None or retry.was_answered or is_refused:
        return False
    rewinds = [run for run in (retry.trigger, *retry.after) if run.has(state.GOES_BACK)]
    last_copy = [run for run in rewinds if run.position < answer.position][-1]
    # After a wait of many round trips the queues are empty, and the copy's own answer comes sooner than ever.
    is_too_soon = retry.is_too_soon_to_answer(answer) and retry.wait_ns < 4 * retry.episode.round_trip
    if answer.psn >= retry.psn and (is_too_soon or answer.time - last_copy.time > retry.wait_ns):
        return True
    if retry.trigger.needs_response:
        return retry.has_spare_response
    # The copies are acknowledged too, as far apart as they were sent, though nothing has asked again since.
    return any(
        echo.kind == state.OLD_ACKS
        and echo.psn >= retry.psn
        and 2 * (echo.time - answer.time) > retry.wait_ns
        and not any(answer.position < run.position < echo.position and run.psn <= echo.psn for run in rewinds)
        for echo in retry.after
    )


def _has_spare_ack(retry: Retry) -> bool:
    """Whether a lone request is sent anew several times, and the first copy too is acknowledged only then.

    That proves even a very short timer, since neither a NAK nor a mirror brings it about.
    """
    rewinds = [run for run in retry.after if run.has(state.GOES_BACK)]
    acks = sum(run.packets for run in retry.after if run.is_answer and run.psn == run.last_psn == retry.psn)
    return (
        not (retry.trigger.needs_response or retry.was_answered)
        and retry.highest_sent == retry.psn
        and retry.in_a_row >= _UNLUCKY_ROW
        and any(run.has(state.NEWER_IP_ID) for run in rewinds)
        and acks > retry.in_a_row
    )


class TimerTooShort(Cause):
    code = "needless-retry"
    phrase = "the answer only came too late for the sender's timer"
    check = "If a longer QP timeout ends the retries, no packet was lost."
    needs_every_packet = True

    def fits(self, retry: Retry) -> Fit | None:
        if not retry.is_unasked or retry.unheeded_nak:
            return None
        is_skipped = retry.asks_for_response and not retry.was_answered and retry.highest_answered > retry.psn
        if retry.trigger.has(state.FILLS) or is_skipped:
            return Fit(variant=_GAP)
        # An answer that the capture lacks, too, makes a requester ask for a READ again within microseconds.
        shortest = state.SURE_TIMER_NS if retry.asks_for_response else state.SHORTEST_TIMER_NS
        if _first_copy_is_answered(retry) if retry.wait_ns >= shortest else _has_spare_ack(retry):
            return Fit(is_proven=True)
        return Fit(variant=min(retry.in_a_row, _UNLUCKY_ROW) if retry.was_answered else 0)

    def weight(self, group: Group, context: RuleContext) -> float:
        serial, fit, wait = group.requester, group.fits[self], group.sample.wait_ns
        if fit.variant == _GAP and context.quality.drop_rate <= LOSSY_SNIFFER:
            return RULED_OUT
        proofs = context.verdicts.proven_between_hosts(serial, TimerTooShort)
        if fit.is_proven or any(wait < 3 * proof.sample.answer_ns for proof, _ in proofs):
            return COMPELLING
        if (
            fit.variant == _GAP
            or wait < 0.9 * timers.SHORTEST_ACK_TIMEOUT_NS
            or (not fit.variant and wait >= state.LATENESS_NS)
        ):
            return RULED_OUT
        groups = context.verdicts.groups(serial, TimerTooShort)
        answered = sum(each.tally.count for each, its in groups if (its.variant or 0) > 0)
        naks = int(context.tracks["naks"][context.peers[serial]])
        in_a_row = any(its.variant == _UNLUCKY_ROW for _, its in groups)
        if not fit.variant:  # the answer had not come yet, but other retries may show that it is only slow
            return PROBABLE if in_a_row and naks < answered else RULED_OUT
        # A timer that is too short repeats most messages, and loss only a few.
        is_common = 4 * answered >= context.messages(serial)
        is_regular = in_a_row or (answered >= 2 and is_common and wait < state.LATENESS_NS)
        return (
            PROBABLE
            if is_regular
            and naks < answered
            and (wait < state.LATENESS_NS or 2 * answered > context.messages(serial))
            else UNLIKELY
        )

    def state(self, verdict: Verdict, context: RuleContext) -> Statement:
        serial, sample = verdict.requester, verdict.sample
        groups = context.verdicts.groups(serial, TimerTooShort)
        answer_ns = next((group.sample.answer_ns for group, fit in groups if fit.is_proven), None)
        longest = max((group.sample.wait_ns for group, fit in groups if fit.variant != _GAP), default=0)
        backoff = f", backing off to {duration(longest)}" if longest > 2.5 * sample.wait_ns else ""
        why = (
            f"but the answer takes about {duration(answer_ns)}. Nothing was lost; it"
            if answer_ns
            else "though every copy is acknowledged here. It"
        )
        return Statement(
            f"{context.sender(serial)} sends again after {duration(sample.wait_ns)}{backoff}, {why} did so"
            f" {times(verdict.tally.count)}, first PSN {sample.psn}.",
            "Raise the QP's timeout (NCCL_IB_TIMEOUT, UCX_RC_TIMEOUT). If that changes nothing, the NIC's"
            " adaptive retransmission is overriding it.",
            {"timeout_ns": sample.wait_ns, "round_trip_ns": answer_ns},
        )


CAUSES = [TimerTooShort]
