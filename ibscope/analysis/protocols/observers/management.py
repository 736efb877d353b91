"""Feeds management datagrams to the matching of requests, and to the port counters."""

from collections.abc import Iterator

from ibscope.analysis.arrays import Integers
from ibscope.analysis.diagnosis.context import RuleContext
from ibscope.analysis.diagnosis.findings import Finding
from ibscope.analysis.diagnosis.observers import Observer
from ibscope.analysis.protocols.subnet import rules
from ibscope.analysis.protocols.subnet.counters import Counters
from ibscope.analysis.protocols.subnet.exchanges import Exchanges
from ibscope.analysis.protocols.subnet.report import subnet_report
from ibscope.analysis.reports import Report
from ibscope.analysis.tracking.subnet.datagrams import datagrams
from ibscope.decode.batch import Batch
from ibscope.decode.kinds import MAD
from ibscope.wire import mad


class Management(Observer):
    kinds = frozenset((MAD,))

    def __init__(self, is_itemised: bool = False) -> None:
        super().__init__(is_itemised)
        self._exchanges = Exchanges(is_itemised)
        self._counters = Counters()

    def observe(self, batch: Batch, serials: Integers, damage: Integers) -> None:
        if batch.has_upper_layers and (found := datagrams(batch, damage)):
            directions = serials.tolist()
            self._exchanges.observe(found, directions)
            for each in found:
                if each.group == mad.PERFORMANCE and each.is_response and not each.status:
                    self._counters.observe(each, directions[each.row])

    def findings(self, case: RuleContext) -> Iterator[Finding]:
        if topology := case.tracker.topology:
            yield from rules.errors(case, self._exchanges, topology)
            yield from rules.silences(case, self._exchanges, topology)
            yield from rules.port_errors(case, self._counters, topology)

    def report(self, case: RuleContext) -> Report | None:
        if not (topology := case.tracker.topology):
            return None
        return subnet_report(topology, self._exchanges, self._counters, self.is_itemised)


OBSERVERS = [Management]
