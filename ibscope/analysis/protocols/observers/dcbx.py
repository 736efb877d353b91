"""Keeps each port's latest DCBX settings, and the pauses that it has sent under them."""

from collections.abc import Iterator

import numpy as np

from ibscope import limits
from ibscope.analysis.arrays import Integers
from ibscope.analysis.diagnosis.context import RuleContext
from ibscope.analysis.diagnosis.findings import WARNING, Finding
from ibscope.analysis.diagnosis.observers import Observer
from ibscope.analysis.protocols.dcbx import rules
from ibscope.analysis.protocols.dcbx.links import Link, Port, Traffic, links_of, traffic_on
from ibscope.analysis.protocols.dcbx.report import dcbx_report
from ibscope.analysis.protocols.dcbx.settings import advertisements
from ibscope.analysis.reports import Report
from ibscope.analysis.tracking.tallies import Tally
from ibscope.capture import constants as record
from ibscope.decode import constants as slot
from ibscope.decode import gather, kinds
from ibscope.decode.batch import Batch
from ibscope.decode.headers import read_columns

MOST_PORTS = 1024
_QUANTA = " ".join(f"quanta{priority}" for priority in range(8))


class Dcbx(Observer):
    def __init__(self, is_itemised: bool = False) -> None:
        super().__init__(is_itemised)
        self._ports: dict[tuple[int, bytes, bytes], Port] = {}
        self._interfaces = 0
        self._links: list[Link] = []
        self._traffic: list[Traffic] = []
        self._explained: set[int | None] = set()

    def wants(self, batch: Batch) -> bool:
        return bool(self._ports) or kinds.LLDP in batch.kinds

    def observe(self, batch: Batch, serials: Integers, damage: Integers) -> None:
        self._interfaces = max(self._interfaces, len(batch.records.interfaces))
        if kinds.LLDP in batch.kinds:
            self._hear(batch)
        if kinds.PFC in batch.kinds:
            self._count_pauses(batch)

    def _hear(self, batch: Batch) -> None:
        for row, mac, chassis, port_id, name, settings in advertisements(batch):
            key, frame = (mac, chassis, port_id), int(batch.numbers[row])
            if key not in self._ports and len(self._ports) < MOST_PORTS:
                interface = int(batch.records.table[row, record.INTERFACE])
                self._ports[key] = Port(mac, chassis, name, interface, settings, frame)
            if port := self._ports.get(key):
                if settings != port.settings:
                    port.settings, port.since, port.pauses = settings, frame, {}
                    port.changes += 1
                port.last_frame = frame
                port.advertisements += 1

    def _count_pauses(self, batch: Batch) -> None:
        found, (enabled, *quanta) = read_columns(
            batch, kinds.PFC, f"enable {_QUANTA}", batch.facts[:, slot.ETHERNET] > 0
        )
        rows = batch.spans[found, slot.ROW]
        macs, frames = (
            gather.numbers(batch.data, batch.facts[rows, slot.ETHERNET], 48, 48),
            batch.numbers[rows],
        )
        senders = set(np.unique(macs).tolist())
        for port in (each for each in self._ports.values() if each.mac in senders):
            is_own = (macs == port.mac) & (frames > port.since)
            for priority, times in enumerate(quanta):
                if len(chosen := frames[is_own & (enabled & np.uint64(1 << priority) != 0) & (times > 0)]):
                    port.pauses.setdefault(priority, Tally()).add(
                        chosen[: limits.EVIDENCE_FRAMES].tolist(), len(chosen)
                    )

    def findings(self, case: RuleContext) -> Iterator[Finding]:
        self._links = links_of(self._ports.values())
        macs = [port.mac for port in self._ports.values()]
        for link in self._links:
            yield from rules.between_ends(link)
            # A switch may use one MAC on all its ports, and then a pause does not say whose it is.
            if all(macs.count(port.mac) == 1 for port in link.ports):
                yield from rules.stray_pauses(link)
        self._traffic = list(traffic_on(case, self._links, self._interfaces == 1)) if self._links else []
        for traffic in self._traffic:
            for found in rules.misplaced(case, traffic):
                if found.severity == WARNING:
                    self._explained.update(map(case.flow, traffic.serials.tolist()))
                yield found

    def amend(self, findings: list[Finding]) -> list[Finding]:
        return rules.in_context(findings, self._explained)

    def report(self, case: RuleContext) -> Report | None:
        return dcbx_report(case, self._links, self._traffic) if self._links else None


OBSERVERS = [Dcbx]
