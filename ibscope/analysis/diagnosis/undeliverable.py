"""Packets that cannot arrive: an ICMP error says so, or their address is one that no port has.

A reliable connection stalls over these, and its causes use the words here. Datagrams just vanish.
"""

from collections.abc import Iterator

import numpy as np

from ibscope.analysis.diagnosis.context import RuleContext, at_frames, finding, stated
from ibscope.analysis.diagnosis.episodes.cause import Statement
from ibscope.analysis.diagnosis.findings import CERTAIN, ERROR, LIKELY, Finding, as_consequence
from ibscope.decode import text
from ibscope.decode.batch import Mask
from ibscope.units import several
from ibscope.wire import icmp
from ibscope.wire import numbers as n

_ICMP_ADVICE = {
    icmp.EXPIRED: (
        "If that is fewer than the routers on the path, raise the hop limit in the QP's address"
        " (ah_attr.grh.hop_limit). Otherwise look for a routing loop with traceroute."
    ),
    icmp.TOO_BIG: "Raise the MTU of that router's next link, or lower the QP's path MTU.",
    icmp.NO_PORT: (
        "Nothing takes UDP port 4791 there, or a firewall rejects it. Check that an RDMA device is up on the"
        " interface with that address, with RoCE v2 enabled (rdma link; show_gids)."
    ),
    icmp.NO_HOST: "The last router gets no answer to ARP or ND. Check the receiver's link, address and VLAN.",
    icmp.NO_ROUTE: "Check that router's route to the receiver, and the network of the GID index.",
    icmp.PROHIBITED: "Allow UDP port 4791 in that device's ACL or firewall.",
}


def icmp_error(serial: int, context: RuleContext, since_frame: int = 0) -> Statement | None:
    """The words for a direction whose packets drew an ICMP error after a frame."""
    bounced = context.surroundings.bounced(serial, context)
    if not bounced or bounced.last_frame < since_frame:
        return None
    error, more = bounced.error, ""
    if error.reason == icmp.EXPIRED:
        more = f" They pass here with a TTL (hop limit) of {context.hop_limit(serial)}."
    elif error.mtu:
        more = f" Its next link has an MTU of {error.mtu}."
    return Statement(
        f"{bounced.reporter} dropped packets from {context.sender(serial)} to {context.receiver(serial)}, and"
        f" said so in {several(bounced.tally.count, 'ICMP error')}: {error.reason}.{more}",
        _ICMP_ADVICE[error.reason],
        {"icmp": error.reason, "reporter": bounced.reporter},
        frames=tuple(bounced.tally.frames[:1]),
    )


def _has_no_mac(context: RuleContext) -> Mask:
    """Loopback and anonymised captures have zeros in both MACs, so those do not count."""
    directions = context.directions
    return np.asarray((directions["destination_mac"] == 0) & (directions["source_mac"] != 0))


def zero_mac(serial: int, context: RuleContext) -> Statement | None:
    if not context.once(_has_no_mac)[serial]:
        return None
    return Statement(
        f"{context.sender(serial)} sends to {context.receiver(serial)} with the destination MAC"
        f" {text.mac(0)}, which no port has.",
        "The sender's address handle was made without the peer's MAC. Check that the neighbour resolves (ip"
        " neigh) on the interface of the chosen GID index, and that the driver and rdma-core match.",
    )


def findings(context: RuleContext) -> Iterator[Finding]:
    """Unreliable traffic. CM's datagrams, which are repeated, are left to the rule for set-ups."""
    directions = context.directions
    is_suspect = context.once(_has_no_mac) | context.surroundings.has_icmp_errors
    is_unreliable = (directions["opcode"] >> 5 == n.TRANSPORT_UC) | (directions["source_qp"] >= 0)
    is_suspect &= is_unreliable & (directions["qp"] > 1)
    for serial in context.used[is_suspect[context.used]].tolist():
        first, flow = int(directions["first_frame"][serial]), context.flow(serial)
        if words := icmp_error(serial, context, first):
            yield stated("undeliverable", ERROR, flow, at_frames(first), words, CERTAIN)
        elif (words := zero_mac(serial, context)) and context.back(serial).last_frame < first:
            sent = at_frames(first, count=int(context.tracks["packets"][serial]))
            yield stated("undeliverable", ERROR, flow, sent, words, LIKELY)


def addressless_offers(context: RuleContext) -> Iterator[Finding]:
    """Programs that told their peer of a QP with neither a LID nor a GID, to which nothing was then sent."""
    offers = [
        (offer, frame)
        for offer, frame in context.tracker.bootstraps.frames.items()
        if offer.psn is not None and not (offer.lid or offer.gid)
    ]
    reached = set(context.directions["qp"][context.used].tolist()) if offers else set()
    for offer, frame in offers:
        if offer.qp not in reached:
            yield finding(
                "undeliverable",
                ERROR,
                None,
                at_frames(frame),
                f"{offer.program} on {text.address(offer.host)} gave its peer an all-zero GID and no LID, so"
                " nothing can be sent to its QP.",
                "Choose a GID index that has an address (show_gids; perftest -x, pingpong -g). In a"
                " container, the RDMA device's interface must be in its network namespace. On InfiniBand, a"
                " port has no LID until a subnet manager runs.",
                confidence=LIKELY,
            )


def before_no_rdma(found: list[Finding]) -> list[Finding]:
    """A program that had no address to send to explains a capture without RDMA."""
    if all(each.code != "undeliverable" for each in found):
        return found
    return [
        as_consequence(each, "undeliverable") if each.code == "capture-no-rdma" else each for each in found
    ]
