"""After each loss both ends start the message again from its first packet, and it never gets to the end.

This is go-back-0. With a message longer than the distance between two losses, it is a livelock.
"""

from ibscope.analysis.diagnosis import losses
from ibscope.analysis.diagnosis.context import RuleContext
from ibscope.analysis.diagnosis.episodes.cause import COMPELLING, RULED_OUT, StallCause, Statement
from ibscope.analysis.diagnosis.episodes.stalls import Stall


class GoBackZero(StallCause):
    code = "packet-loss"
    phrase = "each loss starts the message again"

    def weight(self, stall: Stall, context: RuleContext) -> float:
        return COMPELLING if stall.restarts > 2 else RULED_OUT

    def state(self, stall: Stall, context: RuleContext) -> Statement:
        serial = stall.requester
        how = "repeats its READ, going back" if stall.needs_response else "answers each NAK by going back"
        return Statement(
            f"{context.sender(serial)} {how} to the start of the message"
            f" (go-back-0), and lost a packet on each of {stall.restarts:,} attempts, so the message never"
            " completes.",
            "Have the NIC go on from the first missing packet (go-back-N), or send smaller messages."
            f" {losses.advice(context, serial, {})}",
        )


CAUSES = [GoBackZero]
