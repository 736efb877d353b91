"""Runs the observers of analysis/protocols/observers/, from the first batch that could interest one."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, ClassVar, TypeVar

from ibscope.analysis.diagnosis.context import RuleContext
from ibscope.analysis.diagnosis.findings import Finding
from ibscope.analysis.reports import Report
from ibscope.decode import kinds
from ibscope.decode.batch import Batch
from ibscope.discovery import offered

_BEARERS = frozenset((kinds.MAD, kinds.IPOIB, kinds.LLDP, kinds.ARP_IPOIB, kinds.ND_OPTION_IPOIB, kinds.UET))


class Observer:
    """Its state must be bounded, and fit for `copy.deepcopy`: a verdict so far finishes a copy."""

    kinds: ClassVar[frozenset[int]] = frozenset()  # it gets the batches that have one of these headers

    def __init__(self, is_itemised: bool = False) -> None:
        self.is_itemised = is_itemised  # its report is to list every exchange

    def wants(self, batch: Batch) -> bool:
        return not self.kinds.isdisjoint(batch.kinds)

    def preview(self, batch: Batch) -> None:
        """Before any of its steps is followed."""

    def observe(self, batch: Batch, serials: Any, damage: Any) -> None:
        """For each frame: its direction or 0, and flags that are not 0 if a CRC is bad."""

    def follow(self, steps: Any, peers: Any) -> None:
        """Gets each block of steps, once its repeats are marked and its directions paired."""

    def findings(self, case: RuleContext) -> Iterable[Finding]:
        return ()

    def amend(self, findings: list[Finding]) -> list[Finding]:
        """Gets everyone's findings, to make consequences of those that its own explain."""
        return findings

    def report(self, case: RuleContext) -> Report | None:
        """Called after `findings`."""
        return None


_Kind = TypeVar("_Kind", bound=Observer)
PLUGGED_IN: list[type[Observer]] = []


@cache
def _built_in() -> list[type[Observer]]:
    return offered("ibscope.analysis.protocols.observers", "OBSERVERS")


class Observers:
    def __init__(self, is_itemised: bool = False) -> None:
        self._is_itemised = is_itemised
        self._all = [each(is_itemised) for each in PLUGGED_IN]
        self._has_built_in = False

    def __iter__(self) -> Iterator[Observer]:
        return iter(self._all)

    def of(self, kind: type[_Kind]) -> _Kind:
        """For one observer's rules to ask another."""
        return next(each for each in self._all if isinstance(each, kind))

    def preview(self, batch: Batch) -> None:
        if not self._has_built_in and (batch.has_upper_layers or batch.kinds & _BEARERS):
            self._has_built_in = True
            self._all[:0] = [each(self._is_itemised) for each in _built_in()]
        for observer in self._all:
            if observer.wants(batch):
                observer.preview(batch)

    def observe(self, batch: Batch, serials: Any, damage: Any) -> None:
        for observer in self._all:
            if observer.wants(batch):
                observer.observe(batch, serials, damage)
