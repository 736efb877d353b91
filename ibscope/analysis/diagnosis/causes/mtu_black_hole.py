"""A link on the path drops frames above some size, so a large packet never arrives while small ones do.

Ahead of that link, the capture shows a packet larger than any that was delivered. Behind it, the capture
shows only the small packets around a large one that never comes.
"""

from ibscope.analysis.diagnosis.context import RuleContext
from ibscope.analysis.diagnosis.episodes.cause import (
    COMPELLING,
    PLAUSIBLE,
    PROBABLE,
    RULED_OUT,
    UNLIKELY,
    StallCause,
    Statement,
    Toward,
)
from ibscope.analysis.diagnosis.episodes.stalls import Stall
from ibscope.analysis.diagnosis.findings import RETRY_EXCEEDED
from ibscope.analysis.tracking import constants as state
from ibscope.units import times
from ibscope.wire import numbers as n

SMALLEST_BLACK_HOLE = 1024  # links with a smaller MTU are too rare to blame
_STANDARD_FRAME = 1518


def _largest_delivered(stall: Stall, context: RuleContext) -> int:
    """The largest frame known to have crossed the whole path. A link has one MTU for both directions."""
    forth, back = context.forth(stall.requester), context.back(stall.requester)
    responses = back.largest_response if not (stall.needs_response and stall.is_answered) else 0
    if stall.needs_response and stall.is_answered:
        responses = stall.largest_delivered_response
    return max(stall.largest_delivered, forth.largest_passed, back.largest_passed, responses)


def _never_reaches_the_tap(stall: Stall) -> bool:
    """Whether the large packet is dropped before the capture point, so that its size is unknown."""
    return not stall.has_passed or (stall.needs_response and not stall.is_answered)


def _missing_size(stall: Stall, context: RuleContext) -> int:
    """The most that a packet which never reaches the capture point may have had."""
    mtu = int(context.tracks["mtu"][stall.requester]) or n.LARGEST_MTU
    return (min(mtu, stall.read_length) if stall.needs_response else mtu) + 4 * state.HEADER_SLACK


def _small_packets_pass(stall: Stall) -> bool:
    """Whether packets behind the failing one still cross the path, and draw NAKs or come as answers."""
    has_nak = stall.last_nak is not None and stall.last_nak.kind == state.SEQUENCE_NAK
    return has_nak or stall.largest_later_answer > 0


def _weight_of_missing_packet(stall: Stall, context: RuleContext) -> float:
    seen = max(_largest_delivered(stall, context), stall.largest_request, stall.largest_later_answer)
    missing = _missing_size(stall, context)
    if seen > _STANDARD_FRAME or missing < max(seen + 4 * state.HEADER_SLACK, SMALLEST_BLACK_HOLE):
        return RULED_OUT  # frames as large as the missing one do get here
    if stall.is_first_request and stall.needs_response and stall.is_uncounted:
        return PLAUSIBLE  # the responder may never have executed this READ
    if _small_packets_pass(stall) or stall.has_gaps:
        return COMPELLING
    return UNLIKELY if missing > _STANDARD_FRAME else RULED_OUT


def _weight_of_large_packet(stall: Stall, context: RuleContext) -> float:
    delivered = _largest_delivered(stall, context)
    if stall.size < max(SMALLEST_BLACK_HOLE, delivered + state.HEADER_SLACK):
        return RULED_OUT  # frames as large as this one do arrive
    if _small_packets_pass(stall):
        return COMPELLING
    if not stall.needs_response and stall.smallest_request <= delivered and not context.quality.drop_rate:
        return UNLIKELY  # a small packet behind the large one should have drawn a NAK
    if not delivered <= _STANDARD_FRAME < stall.size:  # the usual mistake is one link without jumbo frames
        return UNLIKELY if delivered else RULED_OUT
    return PROBABLE if delivered or stall.is_answered else UNLIKELY


class MtuBlackHole(StallCause):
    code = "mtu-black-hole"
    phrase = "a link drops frames of this size"
    check = "If small messages get through and large ones do not, compare the links' MTUs."

    def weight(self, stall: Stall, context: RuleContext) -> float:
        if stall.restarts or stall.ends_with_rnr_nak or (stall.is_answered and not stall.needs_response):
            return RULED_OUT
        weigh = _weight_of_missing_packet if _never_reaches_the_tap(stall) else _weight_of_large_packet
        return weigh(stall, context)

    def toward(self, stall: Stall) -> Toward:
        is_upstream = _never_reaches_the_tap(stall)
        return Toward.REQUESTER if is_upstream != stall.needs_response else Toward.RESPONDER

    def state(self, stall: Stall, context: RuleContext) -> Statement:
        serial, delivered = stall.requester, _largest_delivered(stall, context)
        sender, receiver = (context.sender(serial), context.receiver(serial))[
            :: -1 if stall.needs_response else 1
        ]
        probe = (
            "`ibtracert` lists the hops, and `smpquery portinfo` gives each port's NeighborMTU."
            if context.is_infiniband(serial)
            else "`ping -M do -s SIZE` finds the hop."
        )
        if _never_reaches_the_tap(stall):
            seen = max(delivered, stall.largest_request, stall.largest_later_answer)
            return Statement(
                f"PSN {stall.psn} from {sender} never reaches the capture point, though the small packets"
                f" behind it come again {times(stall.retries)}. The largest frame that passed has {seen}"
                " bytes.",
                f"Raise the MTU of every link before the capture point, or lower the QP's path MTU. {probe}",
                {"largest_passed": seen, "failing_size": None},
                RETRY_EXCEEDED,
            )
        smaller = (
            f" The largest that was acknowledged has {delivered} bytes."
            if delivered
            else " The smaller ones behind them arrive, and draw NAKs." * bool(stall.last_nak)
        )
        return Statement(
            f"Frames of {stall.size} bytes from {sender} to {receiver} never arrive: PSN {stall.psn} was sent"
            f" again {times(stall.retries)}.{smaller}",
            f"Raise the MTU of every link beyond the capture point to carry {stall.size}-byte frames, or"
            f" lower the QP's path MTU. {probe}",
            {"largest_passed": delivered or None, "failing_size": stall.size},
            RETRY_EXCEEDED,
        )


CAUSES = [MtuBlackHole]
