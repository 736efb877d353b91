"""The responder answers later requests, but never the connection's first READ or atomic.

It expects a starting PSN a little above the requester's. So it takes the first requests for duplicates, and
has no response stored for them.
"""

from ibscope.analysis.diagnosis.context import RuleContext
from ibscope.analysis.diagnosis.episodes.cause import (
    PROBABLE,
    RULED_OUT,
    StallCause,
    Statement,
)
from ibscope.analysis.diagnosis.episodes.stalls import Stall
from ibscope.analysis.diagnosis.findings import RETRY_EXCEEDED

STARTING_PSN_ADVICE = (
    "One side's sq_psn must be the other's rq_psn. CM's starting PSN is the one that its sender expects to"
    " receive."
)


class FirstRequestIgnored(StallCause):
    code = "protocol-violation"
    phrase = "the ends disagree on the starting PSN"

    def weight(self, stall: Stall, context: RuleContext) -> float:
        is_skipped = stall.is_first_request and stall.needs_response and not stall.is_answered
        return 3 * PROBABLE if is_skipped and stall.is_uncounted else RULED_OUT

    def state(self, stall: Stall, context: RuleContext) -> Statement:
        serial = stall.requester
        return Statement(
            f"The ends disagree on the starting PSN: {context.receiver(serial)} answers later requests,"
            f" but ignores PSN {stall.psn}, with which {context.sender(serial)} began, and does not count"
            " it as a message.",
            STARTING_PSN_ADVICE,
            status=RETRY_EXCEEDED,
        )


CAUSES = [FirstRequestIgnored]
