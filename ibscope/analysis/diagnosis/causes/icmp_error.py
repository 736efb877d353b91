"""A router, a firewall or the receiver drops the requests, and says why in ICMP errors."""

from ibscope.analysis.diagnosis import undeliverable
from ibscope.analysis.diagnosis.causes.no_answer import is_never_answered
from ibscope.analysis.diagnosis.context import RuleContext
from ibscope.analysis.diagnosis.episodes.cause import PROVEN, RULED_OUT, StallCause, Statement
from ibscope.analysis.diagnosis.episodes.stalls import Stall
from ibscope.analysis.diagnosis.findings import RETRY_EXCEEDED
from ibscope.wire import icmp


class Bounced(StallCause):
    code = "never-answered"
    phrase = "the device that sends ICMP errors drops them"

    def weight(self, stall: Stall, context: RuleContext) -> float:
        words = self.state(stall, context)
        if not words or not words.details:
            return RULED_OUT
        code = "never-answered" if is_never_answered(stall) else "stopped-answering"
        if words.details["icmp"] == icmp.TOO_BIG:
            code = "mtu-black-hole"
        return PROVEN if code == self.code else RULED_OUT

    def state(self, stall: Stall, context: RuleContext) -> Statement | None:
        # Routers limit the rate of their errors, so only the first copy of the request may have drawn one.
        words = undeliverable.icmp_error(stall.requester, context, min(stall.cost.frames, default=0))
        return words and words._replace(status=RETRY_EXCEEDED)


class BouncedLater(Bounced):
    code = "stopped-answering"


class BouncedForSize(Bounced):
    code = "mtu-black-hole"


CAUSES = [Bounced, BouncedLater, BouncedForSize]
