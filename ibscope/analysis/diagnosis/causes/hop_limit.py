"""The requests have a TTL of 1 and are bound for another network, so the first router drops them."""

from ibscope.analysis.diagnosis.causes.no_answer import is_never_answered
from ibscope.analysis.diagnosis.context import RuleContext
from ibscope.analysis.diagnosis.episodes.cause import PROBABLE, RULED_OUT, UNLIKELY, StallCause, Statement
from ibscope.analysis.diagnosis.episodes.stalls import Stall
from ibscope.analysis.diagnosis.findings import RETRY_EXCEEDED
from ibscope.wire import numbers as n


def _looks_routed(serial: int, context: RuleContext) -> bool:
    """A capture shows no netmask, so the usual /24 and /64 stand in for it."""
    direction = context.directions[serial]
    if direction["carrier"] == n.ROCE_V2_IPV4:
        return int(direction["source_low"]) >> 8 != int(direction["destination_low"]) >> 8
    return bool(direction["source_high"] != direction["destination_high"])


class HopLimit(StallCause):
    code = "never-answered"
    phrase = "a router drops them, as their TTL is only 1"
    check = "If a router is between the hosts, raise the QP's hop limit."

    def weight(self, stall: Stall, context: RuleContext) -> float:
        serial, hop_limit = stall.requester, context.hop_limit
        is_ip = context.directions["carrier"][serial] >= n.ROCE_V2_IPV4
        if not (is_ip and is_never_answered(stall)) or hop_limit(serial) > 1:
            return RULED_OUT
        alike = context.forth(serial).serials
        if any(hop_limit(each) <= 1 for each in alike[context.tracks["answered"][alike] > 0].tolist()):
            return RULED_OUT
        return PROBABLE if _looks_routed(serial, context) else UNLIKELY

    def state(self, stall: Stall, context: RuleContext) -> Statement:
        serial = stall.requester
        return Statement(
            f"{context.sender(serial)} goes unanswered, and its packets to {context.receiver(serial)} have a"
            f" TTL (hop limit) of {context.hop_limit(serial)}, with which they cross no router.",
            "Raise the hop limit in the QP's address (ah_attr.grh.hop_limit), to 64 for example.",
            status=RETRY_EXCEEDED,
        )


CAUSES = [HopLimit]
