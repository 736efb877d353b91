"""Follows IPoIB's set-up and traffic, for its findings and its report."""

from collections.abc import Iterator

from ibscope.analysis.arrays import Integers
from ibscope.analysis.diagnosis.context import RuleContext
from ibscope.analysis.diagnosis.findings import Finding
from ibscope.analysis.diagnosis.observers import Observer
from ibscope.analysis.protocols.ipoib import rules
from ibscope.analysis.protocols.ipoib.control import Control
from ibscope.analysis.protocols.ipoib.packets import count_packets
from ibscope.analysis.protocols.ipoib.peers import Peers, peers_of
from ibscope.analysis.protocols.ipoib.report import ipoib_report
from ibscope.analysis.protocols.ipoib.subnet import Subnet
from ibscope.analysis.reports import Report
from ibscope.decode import constants as slot
from ibscope.decode import kinds
from ibscope.decode.batch import Batch


class Ipoib(Observer):
    def __init__(self, is_itemised: bool = False) -> None:
        super().__init__(is_itemised)
        self._subnet = Subnet()
        self._control = Control(self._subnet)
        self._peers: list[Peers] = []

    def wants(self, batch: Batch) -> bool:
        return kinds.IPOIB in batch.kinds or not self._control.kinds.isdisjoint(batch.kinds)

    def observe(self, batch: Batch, serials: Integers, damage: Integers) -> None:
        is_sound = (damage == 0) & (batch.facts[:, slot.PROBLEM] == 0)
        if not self._control.kinds.isdisjoint(batch.kinds):
            self._control.observe(batch, is_sound)
        if kinds.IPOIB in batch.kinds:
            count_packets(self._subnet, batch, is_sound)

    def findings(self, case: RuleContext) -> Iterator[Finding]:
        self._peers = peers_of(self._subnet)
        yield from rules.failed_joins(self._subnet)
        yield from rules.group_mtus(self._subnet)
        for peers in self._peers:
            yield from rules.peer_mtus(self._subnet, peers)

    def amend(self, findings: list[Finding]) -> list[Finding]:
        return rules.in_context(findings, self._subnet)

    def report(self, case: RuleContext) -> Report | None:
        return ipoib_report(self._subnet, self._peers) if self._subnet.interfaces else None


OBSERVERS = [Ipoib]
