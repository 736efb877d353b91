"""The reason for a retry is a packet that the capture does not have, or the retry is only a copy."""

from ibscope.analysis.diagnosis import losses, timers
from ibscope.analysis.diagnosis.context import RuleContext
from ibscope.analysis.diagnosis.episodes.cause import (
    COMPELLING,
    LOSSY_SNIFFER,
    PLAUSIBLE,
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
from ibscope.analysis.tracking import constants as state
from ibscope.units import duration, times


class NakNotCaptured(Cause):
    """The requester went back too soon for a timer, so it must have had a sequence NAK."""

    code = "packet-loss"
    phrase = "the capture missed a NAK"
    check = "The sender's packet_seq_err counter counts the NAKs that it got."
    is_loss = True

    def fits(self, retry: Retry) -> Fit | None:
        if not retry.is_unasked or retry.wait_ns >= state.LATENESS_NS or retry.unheeded_nak:
            return None
        if retry.asks_for_response and retry.highest_answered >= retry.psn:
            return None
        is_sudden = retry.wait_ns < state.SHORTEST_TIMER_NS or (
            retry.highest_sent > retry.psn
            and not retry.was_answered
            and retry.silence_ns < timers.SHORTEST_ACK_TIMEOUT_NS / 2
        )
        if not is_sudden and not (
            retry.run_after_gap and not timers.fits_ack_timeout(retry.wait_ns, retry.episode.round_trip)
        ):
            return None
        return Fit(
            Toward.REQUESTER if retry.run_after_gap else Toward.UNKNOWN,
            variant=(bool(retry.run_after_gap), is_sudden),
        )

    def weight(self, group: Group, context: RuleContext) -> float:
        wait, (fills_gap, is_sudden) = group.sample.wait_ns, group.fits[self].variant
        if context.quality.drop_rate > LOSSY_SNIFFER:
            return PROBABLE
        if not is_sudden:  # the connection had fallen silent, as it does before a timeout
            return UNLIKELY
        return PROBABLE if fills_gap or wait >= state.SHORTEST_TIMER_NS else PLAUSIBLE

    def state(self, verdict: Verdict, context: RuleContext) -> Statement:
        serial, sides, sample = verdict.requester, verdict.sides, verdict.sample
        sender, count = context.sender(serial), times(verdict.tally.count)
        wait = f" after only {duration(sample.wait_ns)}, too soon for a timer" if sample.wait_ns > 0 else ""
        what = (
            f"{sender} went back to fill a gap {count}, first at PSN {sample.psn}; the capture lacks the NAK."
            f" {losses.place(context, serial, sides)}"
            if verdict.variant[0]
            else f"{sender} went back {count}, first to PSN {sample.psn}{wait}, and the capture has no NAK."
        )
        return Statement(what, losses.advice(context, serial, sides), {"side": losses.side_word(sides)})


class MirrorCopy(Cause):
    """The same packets came again at once, with nothing in them to say that they were sent twice."""

    code = "capture-duplicate"
    phrase = "a mirror showed these packets twice"

    def fits(self, retry: Retry) -> Fit | None:
        is_alike = (
            retry.is_unasked and retry.trigger.origin_frame and not retry.trigger.has(state.NEWER_IP_ID)
        )
        return (
            Fit()
            if is_alike and retry.wait_ns < state.SHORTEST_TIMER_NS and not retry.asks_for_response
            else None
        )

    def weight(self, group: Group, context: RuleContext) -> float:
        return COMPELLING if context.tracks["copies"][group.requester] else PLAUSIBLE

    def state(self, verdict: Verdict, context: RuleContext) -> None:
        return None


class DuplicatedOnTheWay(Cause):
    """One answered READ or atomic came again at once, without the later requests that a rewind would repeat.

    If nothing later was answered either, then nothing can have told the requester of a loss.
    """

    code = "capture-duplicate"
    phrase = "the network or a mirror duplicated the request"

    def fits(self, retry: Retry) -> Fit | None:
        is_unprompted = retry.highest_answered == retry.highest_sent == retry.psn
        is_alone = sum(run.packets for run in retry.repeated) == 1 and (
            retry.highest_sent > retry.psn or is_unprompted
        )
        is_alike = retry.trigger.origin_frame and not retry.trigger.has(state.NEWER_IP_ID)
        is_quick = retry.wait_ns < state.SHORTEST_TIMER_NS
        fits = retry.asks_for_response and is_alone and is_alike and is_quick
        return Fit(variant=is_unprompted) if fits else None

    def weight(self, group: Group, context: RuleContext) -> float:
        if group.fits[self].variant:
            return PROBABLE
        return 0.9 * PLAUSIBLE  # an adapter with selective repeat asks for a lost response in the same way

    def state(self, verdict: Verdict, context: RuleContext) -> None:
        return None


class AnswersNotCaptured(Cause):
    """The capture lacks the connection's other direction, or began too late to show what asked for the retry.

    Only a gap that the requester goes back to fill still shows a loss.
    """

    code = "capture-one-way"
    phrase = "the reason is in packets that the capture does not have"

    def fits(self, retry: Retry) -> Fit | None:
        if not retry.is_unasked:
            return None
        is_too_early = (
            retry.psn < retry.episode.first_psn
            and retry.previous is None
            and retry.wait_ns < state.LATENESS_NS
        )
        return Fit(is_proven=is_too_early, variant=retry.run_after_gap is not None)

    def weight(self, group: Group, context: RuleContext) -> float:
        serial, fit = group.requester, group.fits[self]
        is_blind = (
            not context.peers[serial]
            and not fit.variant
            and (serial in context.quality.one_way or bool(context.back(serial).last_frame))
        )
        return (
            10 * COMPELLING
            if fit.is_proven or is_blind or context.may_have_unseen_naks(serial)
            else RULED_OUT
        )

    def state(self, verdict: Verdict, context: RuleContext) -> None:
        return None


CAUSES = [NakNotCaptured, MirrorCopy, DuplicatedOnTheWay, AnswersNotCaptured]
