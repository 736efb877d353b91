"""The requests go to a MAC that is not the receiving port's.

It is all zeros, or ARP or ND gave another for that address. A QP keeps the MAC that it was connected with.
"""

from ibscope.analysis.diagnosis import undeliverable
from ibscope.analysis.diagnosis.causes.no_answer import is_never_answered
from ibscope.analysis.diagnosis.context import RuleContext
from ibscope.analysis.diagnosis.episodes.cause import COMPELLING, PROBABLE, RULED_OUT, StallCause, Statement
from ibscope.analysis.diagnosis.episodes.stalls import Stall
from ibscope.analysis.diagnosis.findings import RETRY_EXCEEDED
from ibscope.decode import text
from ibscope.wire import numbers as n


def _is_mac_reached(stall: Stall, context: RuleContext) -> bool:
    """Whether requests to the same address and MAC were answered after the retries had begun."""
    serials, macs = context.forth(stall.requester).serials, context.directions["destination_mac"]
    peers = context.peers[serials[macs[serials] == macs[stall.requester]]]
    return bool((context.tracks["last_frame"][peers] > stall.first_retry_frame).any())


def _other_mac(stall: Stall, context: RuleContext) -> Statement | None:
    serial = stall.requester
    used, given = (
        int(context.directions["destination_mac"][serial]),
        context.surroundings.macs_of_receiver(serial, context),
    )
    others = sorted(given.keys() - {used}, key=given.__getitem__)
    # A MAC that had worked is in doubt only if the address has moved away from it since.
    if not (used and others) or not (is_never_answered(stall) or given[others[-1]] > given.get(used, 0)):
        return None
    protocol = "ARP" if context.directions["carrier"][serial] == n.ROCE_V2_IPV4 else "Neighbour discovery"
    return Statement(
        f"{context.sender(serial)} goes unanswered at the MAC {text.mac(used)}. {protocol}"
        f" {'also ' * (used in given)}gives {text.mac(others[-1])} for {context.receiver(serial)}.",
        "If one host has two ports in this subnet, let only the port with the address answer (arp_ignore=1,"
        " arp_announce=2), or give each its own subnet. Otherwise look for a duplicate address or a"
        " failover, and connect again.",
        {"macs": [text.mac(each) for each in (used, *others)]},
        frames=tuple(given[each] for each in (used, others[-1]) if each in given),
    )


class WrongMac(StallCause):
    code = "never-answered"
    phrase = "they go to the wrong MAC"
    check = "Compare their destination MAC with that of the receiver's RDMA port."

    def weight(self, stall: Stall, context: RuleContext) -> float:
        code = "never-answered" if is_never_answered(stall) else "stopped-answering"
        if code != self.code or not self.state(stall, context) or _is_mac_reached(stall, context):
            return RULED_OUT
        if stall.requester in context.quality.one_way:
            return RULED_OUT
        return (
            PROBABLE if _other_mac(stall, context) else COMPELLING if is_never_answered(stall) else RULED_OUT
        )

    def state(self, stall: Stall, context: RuleContext) -> Statement | None:
        words = undeliverable.zero_mac(stall.requester, context) or _other_mac(stall, context)
        return words and words._replace(status=RETRY_EXCEEDED)


class MovedMac(WrongMac):
    code = "stopped-answering"


CAUSES = [WrongMac, MovedMac]
