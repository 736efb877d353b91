"""The public API for plug-ins; see docs/reference/plugins.md."""

import re
from collections.abc import Iterator
from typing import Any, ClassVar, cast

import numpy as np

from ibscope import codes
from ibscope.analysis.diagnosis import observers
from ibscope.analysis.diagnosis.context import RuleContext, finding
from ibscope.analysis.diagnosis.findings import SEVERITIES, WARNING, Finding
from ibscope.analysis.tracking.tallies import Tallies
from ibscope.api import Packet
from ibscope.decode import constants as slot
from ibscope.decode import header_fields, layouts, registry
from ibscope.decode.batch import Batch
from ibscope.decode.dispatch import catalog
from ibscope.decode.dispatch.message import Message
from ibscope.decode.dispatch.protocol import Malformed, Protocol, Setup
from ibscope.decode.filters import Filter
from ibscope.errors import IbscopeError
from ibscope.layers import table
from ibscope.layers.declaration import Declaration, Header, Octets, Text, Uint, flag, little
from ibscope.plugins import ADDERS, register

__all__ = [
    "Check",
    "Header",
    "Malformed",
    "Message",
    "Octets",
    "Protocol",
    "Setup",
    "Text",
    "Uint",
    "declare",
    "flag",
    "little",
    "register",
]

_NAME = re.compile(r"[a-z][a-z0-9_-]*(\.[a-z0-9_]+)*")


def declare(layer: type[Header], name: str) -> int:
    """Makes the layer's fields filterable as `name.field`. Returns the kind that `Message.take` wants."""
    if not _NAME.fullmatch(name) or registry.find(name):
        raise IbscopeError(f"{name!r} cannot name a header: it is taken, or is not like myproto.request")
    protocols = list(dict.fromkeys((name.partition(".")[0], name)))
    declared = Declaration(
        name, layer._name or name, name, layer, protocols=protocols, module=layer.__module__
    )
    kind = layouts.add_header(table.describe(declared))
    header_fields.forget_names()
    return kind


class Check:
    """A finding of your own. One is made for each capture, and gets the packets that match `filter`."""

    code: ClassVar[str]
    title: ClassVar[str]
    filter: ClassVar[str]
    advice: ClassVar[str] = ""
    severity: ClassVar[str] = WARNING

    def judge(self, packet: Packet) -> str | None:
        """Returns a sentence on what is wrong with the packet, or None. A flow's first is the summary."""
        raise NotImplementedError


class _Checking(observers.Observer):
    check: ClassVar[type[Check]]
    filter: ClassVar[list[Filter]]  # compiled at first use, when every plug-in's fields are there

    def __init__(self, is_itemised: bool = False) -> None:
        super().__init__(is_itemised)
        self._check, self._tallies = self.check(), Tallies()
        if not self.filter:
            self.filter.append(Filter(self.check.filter))
        if self.filter[0].hindsight:
            raise IbscopeError(f"the check {self.check.code} cannot filter by flow or finding")

    def wants(self, batch: Batch) -> bool:
        return True

    def observe(self, batch: Batch, serials: Any, damage: Any) -> None:
        for row in np.flatnonzero(self.filter[0].mask(batch)).tolist():
            packet = Packet(batch, row)
            try:
                words = self._check.judge(packet)
            except Exception as error:
                raise IbscopeError(
                    f"the check {self.check.code} failed on frame {packet.number}: {error!r}"
                ) from None
            if words:
                is_iwarp = batch.facts[row, slot.TCP_NOTE] & slot.IS_MPA
                owner = -1 - int(batch.facts[row, slot.TCP_STREAM]) if is_iwarp else int(serials[row])
                self._tallies.tally(None, owner, first=str(words)).add((packet.number,))

    def findings(self, case: RuleContext) -> Iterator[Finding]:
        for owner, tally in self._tallies.totals(None).items():
            flow = case.flow(owner) if owner >= 0 else int(case.flows.of_stream[-1 - owner]) or None
            yield finding(self.check.code, self.check.severity, flow, tally, tally.first, self.check.advice)


def _add_protocol(protocol: type[Protocol]) -> None:
    if not _NAME.fullmatch(protocol.name) or catalog.number_of(protocol.name):
        raise IbscopeError(f"{protocol.name!r} cannot name a protocol: it is taken, or is not like myproto")
    catalog.protocols().append(protocol())


def _add_check(check: type[Check]) -> None:
    if not _NAME.fullmatch(check.code) or check.code in codes.TITLES:
        raise IbscopeError(f"{check.code!r} cannot be a finding's code: it is taken, or is not like my-code")
    if check.severity not in SEVERITIES:
        raise IbscopeError(f"a severity is one of {', '.join(SEVERITIES)}; not {check.severity!r}")
    codes.TITLES[check.code] = check.title
    codes.NUMBERS[check.code] = len(codes.TITLES)
    cast(dict[int, str], registry.field("finding").enum)[len(codes.TITLES)] = check.code
    observers.PLUGGED_IN.append(type(check.__name__, (_Checking,), {"check": check, "filter": []}))


ADDERS[Protocol] = _add_protocol
ADDERS[Check] = _add_check
