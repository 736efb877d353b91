"""Legal habits of RDMA transports that turn one fault into several NAKs or rewinds.

A retry that shows one of them has no cause of its own. Its cost goes to the retry before it.
"""

from itertools import takewhile

from ibscope.analysis.diagnosis import timers
from ibscope.analysis.diagnosis.episodes.retries import Retry
from ibscope.analysis.tracking import constants as state
from ibscope.wire import numbers as n


def sequence_nak_after_rnr_nak(retry: Retry, previous: Retry) -> bool:
    """Linux answers the packets behind a refused one with a sequence NAK for the refused PSN."""
    return retry.is_sequence_nak and previous.trigger.kind == state.RNR_NAK and retry.psn == previous.psn


def nak_for_the_same_round(retry: Retry, previous: Retry) -> bool:
    """A responder may repeat its NAK, and it asks for what it discarded while a packet was late."""
    return (
        retry.is_sequence_nak
        and previous.is_sequence_nak
        and previous.psn <= retry.psn <= max(previous.highest_sent, previous.psn)
        and previous.is_too_soon_to_answer(retry.trigger)
        and (retry.psn == previous.psn or retry.has_passed or retry.rewind is not previous.rewind)
    )


def nak_for_what_overtook(retry: Retry, previous: Retry) -> bool:
    """Once a late request has arrived, the responder asks for the one that it discarded meanwhile."""
    episode = retry.episode
    return retry.is_sequence_nak and any(
        late.covers(previous.psn) and retry.psn == episode.end_of(late) + 1
        for late in episode.late[-state.SLACK :]
    )


def rewind_for_the_same_round(retry: Retry, previous: Retry) -> bool:
    """Answers to the failed round are still on their way, and each may send the requester back again."""
    if not retry.is_unasked or not previous.rewind or previous.trigger.kind == state.RNR_NAK:
        return False
    # A slow path delays these rewinds as it did the first, unless that one was a timer's.
    was_prompted = previous.nak is not None or previous.highest_answered > previous.psn
    slowest = (
        2 * previous.wait_ns if was_prompted and previous.wait_ns < timers.SHORTEST_ACK_TIMEOUT_NS else 0
    )
    is_quick = retry.trigger.time - previous.rewind.time < max(timers.SHORTEST_ACK_TIMEOUT_NS / 2, slowest)
    # An ACK for a repeated WRITE names the newest PSN, which seems to skip the READs that were asked again.
    has_old_acks = any(
        run.is_answer and run.opcode & 31 == n.OPERATION_ACKNOWLEDGE and run.psn > retry.psn
        for run in retry.before
    ) or any(run.kind == state.OLD_ACKS for run in retry.after[:8])
    is_lost_again = not has_old_acks and any(
        run.kind == state.OLD_RESPONSES and run.covers(retry.psn) for run in retry.before
    )
    follows_at_once = was_prompted and has_old_acks and retry.silence_ns < state.SHORTEST_TIMER_NS
    return (
        (is_quick or follows_at_once)
        and previous.psn <= retry.psn <= max(previous.highest_sent, previous.highest_answered)
        and not retry.trigger.has(state.FILLS)
        and (
            retry.psn == previous.psn
            or bool(previous.nak)
            or previous.has_spare_response
            or not is_lost_again
        )
    )


def rewind_amid_earlier_rounds(retry: Retry, previous: Retry) -> bool:
    """While responses to earlier rounds still arrive, any of them may have sent the requester back."""
    if not retry.is_unasked or not previous.rewind or retry.trigger.has(state.FILLS):
        return False
    if retry.trigger.time - previous.rewind.time >= timers.SHORTEST_ACK_TIMEOUT_NS / 2:
        return False
    later = takewhile(lambda run: not (run.has(state.GOES_BACK) and run.psn < retry.psn), retry.after)
    return any(
        run.kind == state.OLD_RESPONSES and run.psn < start
        for runs, start in ((retry.before, previous.rewind.psn), (later, retry.psn))
        for run in runs
    )


def rewind_for_what_overtook(retry: Retry, previous: Retry) -> bool:
    """Once a late response has arrived, the requester asks for the one that it discarded meanwhile."""
    return (
        retry.asks_for_response
        and previous.asks_for_response
        and retry.psn == previous.psn + 1
        and retry.trigger.time - previous.trigger.time < 2 * previous.wait_ns < timers.SHORTEST_ACK_TIMEOUT_NS
        and not any(run.repeats for run in previous.requests)
        and any(run.kind == state.OLD_RESPONSES and run.covers(previous.psn) for run in previous.before)
    )


def rewind_for_an_earlier_rnr_nak(retry: Retry, previous: Retry) -> bool:
    """Where rounds overlap, each RNR NAK starts a wait, and the last may end after the request was taken."""
    return (
        retry.is_unasked
        and previous.trigger.kind == state.RNR_NAK
        and retry.psn == previous.psn
        and retry.was_answered
        and retry.wait_ns < state.SHORTEST_TIMER_NS
    )


TRAITS = (
    sequence_nak_after_rnr_nak,
    nak_for_the_same_round,
    nak_for_what_overtook,
    rewind_for_the_same_round,
    rewind_amid_earlier_rounds,
    rewind_for_what_overtook,
    rewind_for_an_earlier_rnr_nak,
)


def is_aftermath(retry: Retry) -> bool:
    previous = retry.previous
    return previous is not None and any(trait(retry, previous) for trait in TRAITS)
