"""One end sends RoCE v1 and the other RoCE v2. Each GID index is of one version, and ignores the other."""

from ibscope.analysis.diagnosis import roce_versions
from ibscope.analysis.diagnosis.causes.no_answer import is_never_answered
from ibscope.analysis.diagnosis.context import RuleContext
from ibscope.analysis.diagnosis.episodes.cause import (
    COMPELLING,
    RULED_OUT,
    StallCause,
    Statement,
)
from ibscope.analysis.diagnosis.episodes.stalls import Stall


class OtherRoceVersion(StallCause):
    code = "roce-version-mismatch"
    phrase = "the ends use different versions of RoCE"

    def weight(self, stall: Stall, context: RuleContext) -> float:
        return 10 * COMPELLING if is_never_answered(stall) and self.state(stall, context) else RULED_OUT

    def state(self, stall: Stall, context: RuleContext) -> Statement | None:
        return roce_versions.mismatch(stall.requester, context)


CAUSES = [OtherRoceVersion]
