"""The responder refused a request for now, with an RNR NAK that names a time to wait.

For a SEND, or a WRITE with Immediate, it had no receive posted. Other requests need no receive, and adapters
refuse them while they handle a page fault in on-demand paged (ODP) memory.
"""

from ibscope.analysis.diagnosis import timers
from ibscope.analysis.diagnosis.causes.response_lost import shows_lost_response
from ibscope.analysis.diagnosis.context import RuleContext
from ibscope.analysis.diagnosis.episodes.cause import (
    COMPELLING,
    PLAUSIBLE,
    PROBABLE,
    RULED_OUT,
    UNLIKELY,
    Cause,
    Fit,
    Group,
    StallCause,
    Statement,
    Verdict,
)
from ibscope.analysis.diagnosis.episodes.retries import Retry
from ibscope.analysis.diagnosis.episodes.stalls import Stall
from ibscope.analysis.diagnosis.findings import RNR_RETRY_EXCEEDED
from ibscope.analysis.tracking import constants as state
from ibscope.units import duration, several, times

RECEIVE_ADVICE = (
    "The application posts receives too late or too few: post them earlier, or deepen the receive queue. A"
    " shorter min_rnr_timer on the receiver makes each wait cheaper."
)
_PAGED_REQUEST = (
    "a request that needs no receive, as an adapter does during a page fault in on-demand paged memory"
)
_PAGING_ADVICE = (
    "Prefetch the region (ibv_advise_mr) or register it without IBV_ACCESS_ON_DEMAND, and check the"
    " responder for memory pressure. `rdma statistic show mr` counts its page faults."
)


class ReceiverNotReady(Cause):
    code = "rnr-stall"
    phrase = "the receiver was not ready"

    def fits(self, retry: Retry) -> Fit | None:
        if retry.trigger.kind != state.RNR_NAK:
            return None
        return Fit(is_proven=True, variant=(timers.rnr_wait(retry.trigger.syndrome), retry.needs_receive))

    def state(self, verdict: Verdict, context: RuleContext) -> Statement:
        receiver, (timer, needs_receive) = context.receiver(verdict.requester), verdict.variant
        naks = (
            f"{several(verdict.tally.count, 'RNR NAK')}, first for PSN {verdict.sample.psn}, each asking"
            f" for a wait of {duration(timer)}"
        )
        if needs_receive:
            return Statement(
                f"{receiver} had no receive posted: {naks}.", RECEIVE_ADVICE, {"timer_ns": timer}
            )
        return Statement(f"{receiver} put off {_PAGED_REQUEST}: {naks}.", _PAGING_ADVICE, {"timer_ns": timer})


def _sign_of_refusal(retry: Retry) -> str:
    """Whether a sequence NAK looks like the one that follows an RNR NAK.

    It does if the requester waits before it obeys: for long, or for as long as it is told to in the rounds
    that refuse the same request.
    """
    near = retry.episode.runs[
        max(retry.trigger.position - state.SLACK, 0) : retry.trigger.position + state.SLACK
    ]
    asked = [
        timers.rnr_wait(run.syndrome) for run in near if run.kind == state.RNR_NAK and run.psn == retry.psn
    ]
    if retry.rewind is None:
        return "sign" if asked else "no sign"
    shortest = min([*asked, state.SURE_TIMER_NS])
    return "sign" if retry.rewind.time - retry.trigger.time >= shortest else "no sign"


class RnrNakNotCaptured(Cause):
    """The capture missed an RNR NAK. Then the wait looks like a timeout, and a sequence NAK like a loss."""

    code = "rnr-stall"
    phrase = "the sender waited for an RNR NAK that the capture missed"
    check = "The sender's rnr_nak_retry_err counter counts those."
    is_counted = False

    def fits(self, retry: Retry) -> Fit | None:
        if retry.trigger.kind == state.RNR_NAK or (
            retry.unheeded_nak and retry.unheeded_nak.kind == state.RNR_NAK
        ):
            return None
        if retry.is_sequence_nak:
            return Fit(variant=_sign_of_refusal(retry))
        if retry.highest_answered >= retry.highest_sent > 0 or shows_lost_response(retry):
            return None
        if not any(run.has(state.TAKES_RECEIVE) for run in (*retry.requests, *retry.repeated)):
            return None
        return Fit(variant=retry.trigger.has(state.TAKES_RECEIVE))

    def weight(self, group: Group, context: RuleContext) -> float:
        serial, wait, variant = group.requester, group.sample.wait_ns, group.fits[self].variant
        round_trip = int(context.tracks["round_trip"][serial])
        seen = context.verdicts.proven_between_hosts(serial, ReceiverNotReady)
        has_drops = context.quality.drop_rate > 0
        if variant in ("sign", "no sign"):
            if seen and (has_drops or variant == "sign"):
                return PROBABLE
            # A sender that never goes back may have run out of RNR retries, as the others on its way did.
            return UNLIKELY if seen and group.is_final else RULED_OUT
        if has_drops and any(wait < 3 * each.sample.wait_ns for each, _ in seen):
            return COMPELLING
        if timers.fits(wait, round_trip, (fit.variant[0] for _, fit in seen)):
            return COMPELLING
        if timers.fits_ack_timeout(wait, round_trip) and not _is_below_announced_timeout(
            context, serial, wait
        ):
            return RULED_OUT
        # Where the capture missed retries as well, one wait spans several.
        if any(
            wait < 4 * max(each.sample.wait_ns, fit.variant[0] + state.SHORTEST_TIMER_NS)
            for each, fit in seen
        ):
            return COMPELLING
        is_doubtful = (
            timers.fits_rnr_timer_only(wait, round_trip)
            or (group.sample.is_before_capture and group.tally.count == 1)
            or (context.quality.drop_rate > 0 and _is_below_announced_timeout(context, serial, wait))
        )
        return 0.9 * PLAUSIBLE if is_doubtful and variant and wait >= state.SHORTEST_TIMER_NS else RULED_OUT

    def state(self, verdict: Verdict, context: RuleContext) -> Statement:
        return Statement(
            f"{context.sender(verdict.requester)} waited {times(verdict.tally.count)} for an RNR NAK that the"
            " capture lacks.",
            RECEIVE_ADVICE,
        )


def _is_below_announced_timeout(context: RuleContext, serial: int, wait: int) -> bool:
    """CM names only the listener's ACK timeout. The other end's may be a step away."""
    setup = context.tracker.manager.connection_of(serial)
    return bool(setup and setup.ack_timeout and 2 * wait < timers.ACK_TIMEOUT_UNIT_NS << setup.ack_timeout)


class NeverReady(StallCause):
    """The last thing on the connection is an RNR NAK, and no retry came though its wait is long over."""

    code = "rnr-stall"
    phrase = "the receiver never became ready"

    def weight(self, stall: Stall, context: RuleContext) -> float:
        return COMPELLING if stall.ends_with_rnr_nak else RULED_OUT

    def state(self, stall: Stall, context: RuleContext) -> Statement:
        timer = timers.rnr_wait(stall.last_nak.syndrome if stall.last_nak else 0)
        retries = (
            f"was sent again {times(stall.retries)}, {duration(timer)} apart, and then no more"
            if stall.retries
            else "was refused, and never sent again"
        )
        what = "never posted a receive" if stall.lacks_receive else f"kept putting off {_PAGED_REQUEST}"
        return Statement(
            f"{context.receiver(stall.requester)} {what}: PSN {stall.psn} {retries}.",
            RECEIVE_ADVICE if stall.lacks_receive else _PAGING_ADVICE,
            {"timer_ns": timer},
            RNR_RETRY_EXCEEDED,
        )


CAUSES = [ReceiverNotReady, RnrNakNotCaptured, NeverReady]
