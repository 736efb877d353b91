"""Retries go unanswered, and the capture shows no more particular reason for it."""

from ibscope.analysis.diagnosis import timers
from ibscope.analysis.diagnosis.context import RuleContext
from ibscope.analysis.diagnosis.episodes.cause import PLAUSIBLE, RULED_OUT, StallCause, Statement, Toward
from ibscope.analysis.diagnosis.episodes.stalls import Stall
from ibscope.analysis.diagnosis.findings import RETRY_EXCEEDED
from ibscope.units import duration, times


def _retries(stall: Stall, context: RuleContext) -> str:
    return (
        f"{context.sender(stall.requester)} sent PSN {stall.psn} again {times(stall.retries)} in"
        f" {duration(stall.cost.stalled)}"
    )


def _other_traffic(stall: Stall, context: RuleContext) -> str:
    last = context.back(stall.requester).last_frame
    if last > stall.first_retry_frame:
        return "It does send other RDMA packets to that address meanwhile."
    if last:
        return "Nothing else comes from it once the retries begin."
    return "The capture has no RDMA packet from it to that address."


def is_never_answered(stall: Stall) -> bool:
    is_from_the_start = stall.is_first_request or not stall.is_paired
    return is_from_the_start and not (stall.last_nak or stall.is_answered or stall.largest_later_answer)


class NeverAnswered(StallCause):
    code = "never-answered"
    phrase = "nothing from this sender reaches the QP"

    def weight(self, stall: Stall, context: RuleContext) -> float:
        return (
            PLAUSIBLE
            if is_never_answered(stall) and stall.requester not in context.quality.one_way
            else RULED_OUT
        )

    def state(self, stall: Stall, context: RuleContext) -> Statement:
        serial = stall.requester
        return Statement(
            f"{_retries(stall, context)}, and {context.receiver(serial)} answered nothing on this"
            f" connection in the capture. {_other_traffic(stall, context)}",
            _addressing_advice(serial, context),
            status=RETRY_EXCEEDED,
        )


def _addressing_advice(serial: int, context: RuleContext) -> str:
    receiver = context.receiver(serial)
    if context.back(serial).last_frame:
        return (
            f"The hosts reach each other, so check that QP 0x{context.directions['qp'][serial]:06x} exists"
            f" on {receiver}, is ready to receive, and was given this address and PSN."
        )
    advice = f"Capture at {receiver} to see whether the requests arrive"
    if context.is_infiniband(serial):
        return f"Check the LID, and the partition on both ports. {advice}."
    advice += "; ping proves little, since it may take another NIC, VLAN or priority."
    if any(address.startswith(("fe80:", "169.254.")) for address in (context.sender(serial), receiver)):
        return (
            "These addresses are link-local and do not cross a router: choose a GID index with a"
            f" routable address (NCCL_IB_GID_INDEX). {advice}"
        )
    return (
        "Check the GID index (RoCE version and address) on both ends, and the route between these two"
        f" NICs. {advice}"
    )


class StoppedAnswering(StallCause):
    code = "stopped-answering"
    phrase = "the receiver or the path to it went down at that moment"
    check = "If it did, small packets fail too."

    def weight(self, stall: Stall, context: RuleContext) -> float:
        if stall.requester in context.quality.one_way:
            # Without the answers, regular retries of a SEND may as well be RNR waits that ended well.
            is_timeout = not stall.takes_receive or stall.backs_off or stall.retries == timers.USUAL_RETRIES
            return PLAUSIBLE if is_timeout and stall.retries >= 3 else RULED_OUT
        is_silent = not (
            is_never_answered(stall) or stall.is_answered or stall.ends_with_rnr_nak or stall.restarts
        )
        return PLAUSIBLE if is_silent else RULED_OUT

    def state(self, stall: Stall, context: RuleContext) -> Statement:
        receiver = context.receiver(stall.requester)
        summary = (
            f"{receiver} had been answering, but then {_retries(stall, context)} with no answer."
            f" {_other_traffic(stall, context)}"
        )
        if stall.requester in context.quality.one_way:
            summary = (
                f"{_retries(stall, context)}, and then nothing more, as if {receiver} had stopped answering."
            )
        setup, frames = context.tracker.manager.connection_of(stall.requester), []
        if setup and setup.closing_frame and setup.is_closed_by_active != setup.is_from_active:
            summary += " It closed the connection with a CM DREQ."
            frames = [setup.closing_frame]
        return Statement(
            summary,
            f"Check whether the process on {receiver} exited or its QP failed, then its link, and pause"
            " counters on the path. Its log should have an earlier error.",
            status=RETRY_EXCEEDED,
            frames=tuple(frames),
        )


class LastRetryAnswered(StallCause):
    """In a capture of one direction, the last retry may have been answered after all."""

    code = "capture-one-way"
    phrase = "the last retry was answered, in the direction that the capture lacks"

    def weight(self, stall: Stall, context: RuleContext) -> float:
        return 0.9 * PLAUSIBLE if stall.requester in context.quality.one_way else RULED_OUT

    def state(self, stall: Stall, context: RuleContext) -> None:
        return None


class AnswersBlocked(StallCause):
    """Each retry is answered at the capture point, and the requester still sends the next."""

    code = "stopped-answering"
    phrase = "none of the answers reaches the sender, whatever their size"

    def weight(self, stall: Stall, context: RuleContext) -> float:
        return PLAUSIBLE if stall.is_answered and not stall.restarts else RULED_OUT

    def toward(self, stall: Stall) -> Toward:
        return Toward.REQUESTER

    def state(self, stall: Stall, context: RuleContext) -> Statement:
        serial = stall.requester
        return Statement(
            f"{_retries(stall, context)}. The answers from {context.receiver(serial)} pass the capture"
            " point, but do not reach it or it drops them.",
            f"Check the path from here to {context.sender(serial)}, and that the answers carry its QP"
            " number and address.",
            status=RETRY_EXCEEDED,
        )


CAUSES = [NeverAnswered, StoppedAnswering, LastRetryAnswered, AnswersBlocked]
