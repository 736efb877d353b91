"""The capture ends before any retry is answered, and has too few of them to show a stall."""

from ibscope.analysis.diagnosis.causes.timeout import Timeout
from ibscope.analysis.diagnosis.context import RuleContext
from ibscope.analysis.diagnosis.episodes.cause import RULED_OUT, UNLIKELY, Cause, Fit, Group, Toward, Verdict
from ibscope.analysis.diagnosis.episodes.retries import Retry


class RetryUnanswered(Cause):
    """It fits only beside a timeout, which it keeps from being certain."""

    code = "stopped-answering"
    phrase = "the receiver is down or discards the request, since the retry has no answer either"
    check = "A longer capture would show whether it recovers."

    def fits(self, retry: Retry) -> Fit | None:
        is_silence = (fit := Timeout().fits(retry)) and fit.toward == Toward.RESPONDER
        return Fit() if is_silence and retry.first_answer is None else None

    def weight(self, group: Group, context: RuleContext) -> float:
        return UNLIKELY if group.is_final else RULED_OUT

    def state(self, verdict: Verdict, context: RuleContext) -> None:
        return None


CAUSES = [RetryUnanswered]
