"""The receiver dropped a packet whose CRC was bad, and the capture has that packet.

The `bad-icrc` or `bad-vcrc` finding reports it, with the cost of these retries.
"""

from bisect import bisect_left

from ibscope.analysis.diagnosis.context import RuleContext
from ibscope.analysis.diagnosis.episodes.cause import (
    COMPELLING,
    RULED_OUT,
    Cause,
    Fit,
    Group,
    StallCause,
    Verdict,
)
from ibscope.analysis.diagnosis.episodes.retries import Retry
from ibscope.analysis.diagnosis.episodes.stalls import Stall
from ibscope.analysis.tracking import constants as state
from ibscope.wire.psn import PSN_COUNT


class Damaged(Cause):
    code = "bad-icrc"
    phrase = "the receiver dropped a damaged packet"

    def fits(self, retry: Retry) -> Fit | None:
        episode, trigger = retry.episode, retry.trigger
        if not episode.damaged or trigger.kind == state.RNR_NAK:
            return None
        since = min((run.frame for run in retry.before if run.last_psn >= retry.psn - 1), default=0)
        is_first = retry.is_sequence_nak and retry.psn < episode.first_psn  # so no gap can show
        furthest = max([retry.psn, *map(episode.end_of, retry.requests)])
        is_missing = retry.lacks_requests or not (
            retry.nak or (retry.was_answered and retry.highest_answered >= furthest)
        )
        for packet in episode.damaged[max(bisect_left(episode.damaged, (trigger.frame,)) - state.SLACK, 0) :]:
            if packet.frame > trigger.frame:
                break
            # One changed bit leaves either the connection or the PSN as it was sent.
            is_ours = packet.direction == episode.requester or (
                packet.direction == episode.responder and not retry.nak
            )
            if is_first and (packet.psn ^ retry.psn % PSN_COUNT).bit_count() <= 1:
                return Fit(is_proven=True, variant=packet.direction)
            ahead = (packet.psn - retry.psn) % PSN_COUNT
            has_its_psn = ahead == 0 or (not retry.nak and ahead <= furthest - retry.psn)
            if (has_its_psn or (is_ours and is_missing)) and (
                packet.frame >= since or (not retry.round_start and has_its_psn)
            ):
                return Fit(is_proven=True, variant=packet.direction)
        return None

    def weight(self, group: Group, context: RuleContext) -> float:
        return COMPELLING

    def state(self, verdict: Verdict, context: RuleContext) -> None:
        return None


class AlwaysDamaged(StallCause):
    """Every retry, or every answer to one, has a bad CRC."""

    code = "bad-icrc"
    phrase = "the packets are dropped for their bad CRCs"

    def weight(self, stall: Stall, context: RuleContext) -> float:
        ends = [stall.requester, context.peers[stall.requester]]
        return (
            10 * COMPELLING if context.tracks["corrupt"][ends].max() >= max(stall.retries, 2) else RULED_OUT
        )

    def state(self, stall: Stall, context: RuleContext) -> None:
        return None


CAUSES = [Damaged, AlwaysDamaged]
