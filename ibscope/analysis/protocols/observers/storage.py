"""Feeds the storage protocols' commands to their timelines."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ibscope.analysis.arrays import Integers, RecordTable
from ibscope.analysis.diagnosis.context import RuleContext
from ibscope.analysis.diagnosis.findings import Finding
from ibscope.analysis.diagnosis.observers import Observer
from ibscope.analysis.protocols.storage import constants as event
from ibscope.analysis.protocols.storage import rules
from ibscope.analysis.protocols.storage.feed import IwarpSteps, said_in
from ibscope.analysis.protocols.storage.report import storage_report
from ibscope.analysis.protocols.storage.timeline import Timeline
from ibscope.analysis.protocols.storage.totals import Totals
from ibscope.analysis.reports import Report
from ibscope.decode import constants as slot
from ibscope.decode.batch import Batch


class StorageCommands(Observer):
    def __init__(self, is_itemised: bool = False) -> None:
        super().__init__(is_itemised)
        self._totals = Totals(is_itemised)
        self._transport, self._iwarp = Timeline(), Timeline()
        self._iwarp_steps = IwarpSteps()
        self._waiting: list[Any] = []  # until their steps have been followed

    def wants(self, batch: Batch) -> bool:
        return batch.has_upper_layers or (batch.has_tcp and bool(self._iwarp_steps.streams))

    def preview(self, batch: Batch) -> None:
        said = said_in(batch)
        rows = said[:, event.FRAME].copy()
        said[:, event.FRAME] = batch.numbers[rows]
        if batch.has_tcp:
            is_iwarp = batch.facts[rows, slot.BTH] == 0
            self._iwarp_steps.streams.update(batch.facts[rows[is_iwarp], slot.TCP_STREAM].tolist())
            if self._iwarp_steps.streams:
                steps = self._iwarp_steps.steps(batch)
                self._add_iwarp(self._iwarp.follow(steps, self._iwarp_steps.peers(), said[is_iwarp]))
            said = said[~is_iwarp]
        if len(said):
            self._waiting.append(said)

    def _add_iwarp(self, closed: Integers) -> None:
        closed[:, 0] *= -1
        self._totals.add(closed)

    def follow(self, steps: RecordTable, peers: Integers) -> None:
        if len(steps) and self._waiting:
            said = np.concatenate(self._waiting)
            due, later = np.split(said, [np.searchsorted(said[:, event.FRAME], steps["frame"][-1], "right")])
            self._waiting = [later]
            self._totals.add(self._transport.follow(steps, peers, due))

    def findings(self, case: RuleContext) -> Iterator[Finding]:
        self._totals.add(self._transport.finish())
        self._add_iwarp(self._iwarp.finish())
        yield from rules.errors(case, self._totals)
        yield from rules.slowness(case, self._totals)
        yield from rules.unanswered(case, self._totals, self._iwarp_steps.cut_streams)

    def amend(self, findings: list[Finding]) -> list[Finding]:
        return rules.in_context(findings)

    def report(self, case: RuleContext) -> Report | None:
        commands, completions = map(
            sum, zip(self._transport.unmatched(), self._iwarp.unmatched(), strict=True)
        )
        return storage_report(case, self._totals, (commands, completions), self.is_itemised)


OBSERVERS = [StorageCommands]
