"""One pass of analysis over an open capture, which gives its outcomes."""

from collections import Counter

from ibscope.analysis.calibration.repair import Calibration
from ibscope.analysis.diagnosis.survey import Survey
from ibscope.analysis.session.ledger import Ledger
from ibscope.analysis.session.mix import protocol_mix
from ibscope.analysis.session.outcome import Outcome
from ibscope.decode.batch import Batch


class Analysis:
    def __init__(self, link_speed: int | None) -> None:
        self._ledger = ledger = Ledger()
        self._mix = Counter[str]()
        # A survey's deep copy would copy the ledger behind a method, but leaves a function as it is.
        self._survey = Survey(link_speed, on_steps=lambda steps: ledger.mark(steps))

    def observe(self, batch: Batch) -> None:
        self._mix += protocol_mix(batch, self._ledger.add(batch, *self._survey.observe(batch)))

    def so_far(self, calibration: Calibration) -> Outcome:
        self._survey.calibration = calibration
        return Outcome(*self._survey.so_far(), self._ledger, self._mix.copy(), calibration, is_final=False)

    def finish(self, calibration: Calibration, damage: str) -> Outcome:
        self._survey.calibration = calibration
        diagnosis, flows = self._survey.finish(damage)
        ledger = self._ledger if calibration.rows is None else self._ledger.in_file_order(calibration.rows)
        return Outcome(diagnosis, flows, ledger, self._mix, calibration, is_final=True)
