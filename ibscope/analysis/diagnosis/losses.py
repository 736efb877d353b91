"""The words that all findings about lost packets share: where they were lost, and what to check there."""

from collections.abc import Mapping

from ibscope.analysis.diagnosis.context import RuleContext
from ibscope.analysis.diagnosis.episodes.cause import Toward
from ibscope.wire import numbers as n

Sides = Mapping[Toward, int]


def _counts(sides: Sides, of_responses: bool) -> tuple[int, int]:
    """How many were lost before the capture point and after it, as the lost packets travel."""
    at_requester, at_responder = sides.get(Toward.REQUESTER, 0), sides.get(Toward.RESPONDER, 0)
    return (at_responder, at_requester) if of_responses else (at_requester, at_responder)


def side_word(sides: Sides, of_responses: bool = False) -> str:
    """The value of `details.side`."""
    before, after = _counts(sides, of_responses)
    return "both" if before and after else "before" if before else "after" if after else "unknown"


def place(context: RuleContext, serial: int, sides: Sides, of_responses: bool = False) -> str:
    sender, receiver = (context.sender(serial), context.receiver(serial))[:: -1 if of_responses else 1]
    before, after = _counts(sides, of_responses)
    if before and after:
        return (
            f"{before:,} went missing before the capture point (toward {sender}) and {after:,} after it"
            f" (toward {receiver})."
        )
    if before:
        return (
            f"The loss is before the capture point, between {sender} and here: the gap shows in the capture."
        )
    if after:
        return f"The loss is after the capture point, between here and {receiver}: the packet passed here."
    if context.quality.drop_rate:
        return "The sniffer drops packets too, so the capture cannot show on which side of the capture point."
    return "The capture does not show on which side of the capture point."


def where_to_look(sides: Sides) -> str:
    return (
        "on that side"
        if bool(sides.get(Toward.REQUESTER)) != bool(sides.get(Toward.RESPONDER))
        else "along the whole path"
    )


def advice(context: RuleContext, serial: int, sides: Sides) -> str:
    where, carrier = where_to_look(sides), context.directions["carrier"][serial]
    if carrier == n.OMNI_PATH:
        return (
            "Omni-Path links do not drop for lack of buffers, and repeat damaged flits themselves. Look"
            f" {where} for discards and links that went down (opareport -o errors)."
        )
    if carrier in (n.IB_LOCAL, n.IB_GLOBAL):
        return (
            f"InfiniBand links do not drop for lack of buffers. Look {where} for symbol errors,"
            " PortRcvErrors and PortXmitDiscards (ibqueryerrors)."
        )
    fabric = (
        "PFC is in use, so check its headroom and that this traffic is on a paused priority."
        if context.has_pfc
        else "The capture has no pause frames, so the fabric may be lossy; but mirrors often hide them."
    )
    if not context.tracks["ect"][serial]:
        fabric += " The packets are not ECN-capable, so a switch can only drop them."
    elif not context.tracks["marked"][serial]:
        fabric += " The packets are ECN-capable, but none was marked before the capture point."
    return f"Check the switch ports {where} for buffer discards and FCS errors. {fabric}"
