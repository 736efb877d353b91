"""The part of an open capture that the display filter leaves to flows, hosts and graphs."""

from functools import cached_property

import numpy as np

from ibscope.analysis.diagnosis.survey import Survey
from ibscope.analysis.passes import compile_filter
from ibscope.analysis.session.jobs import Work
from ibscope.analysis.session.outcome import Outcome
from ibscope.analysis.session.selection import Search, complete
from ibscope.analysis.session.session import Session
from ibscope.analysis.tracking.flows import Flow
from ibscope.decode.batch import Mask


class Scope:
    """`table` and `performance` count only the matching packets once `total` has run."""

    def __init__(self, session: Session, outcome: Outcome, filter_text: str) -> None:
        self._session, self.outcome, self.filter_text = session, outcome, filter_text
        self.matches: Mask | None = None  # by frame number; None without a filter
        self.table, self.performance = outcome.table, outcome.diagnosis.performance

    @cached_property
    def flows(self) -> list[Flow]:
        if self.matches is None:
            return self.outcome.flows
        return [flow for flow in self.table.flows() if flow.packets]

    def match(self) -> Work[None]:
        if self.matches is not None or not (filter := compile_filter(self.filter_text)):
            return
        search, matches = Search(self._session, filter), np.zeros(self.outcome.count + 1, bool)
        try:
            yield from complete(search)
        finally:
            search.cancel()
        for frames in search.parts():
            matches[frames[frames < len(matches)]] = True
        self.matches = matches

    def total(self) -> Work[None]:
        """Go over the capture again. The other packets still pair the flows and explain the gaps."""
        yield from self.match()
        if self.matches is None or self.table is not self.outcome.table:
            return
        survey, calibration = Survey(self._session.link_speed), self.outcome.calibration
        for batch in self._session.as_sent(self.outcome):
            if batch is not None:
                survey.observe(batch, self.matches[calibration.renumbered(batch).numbers])
            yield None if batch is None else int(batch.numbers[-1]) / self.outcome.count
        diagnosis, self.table = survey.finish()
        self.performance = diagnosis.performance
