"""Counts Ultra Ethernet's packets, NACKs, retransmissions and trimming for each direction of each PDC."""

from collections import Counter

import numpy as np

from ibscope.analysis.arrays import Integers
from ibscope.analysis.diagnosis.context import RuleContext
from ibscope.analysis.diagnosis.observers import Observer
from ibscope.analysis.reports import Report, Row, Table
from ibscope.decode import constants as slot
from ibscope.decode import registry, text
from ibscope.decode.batch import Batch
from ibscope.decode.headers import addresses
from ibscope.decode.kinds import UET
from ibscope.wire import uet

MOST_FLOWS = 10_000
_HEADINGS = {
    "packets": "Packets",
    "bytes": "Bytes",
    "retransmissions": "Retransmitted",
    "trimmed": "Trimmed",
    "acks": "ACKs",
    "nacks": "NACKs",
    "crc_mismatches": "CRC wrong or absent",
}
_ACKS, _NACKS = (7, 8, 9), (10, 12)
_ANSWERS = (5, *_ACKS, *_NACKS)  # Their RETX flag echoes the request's.


def _per_frame(batch: Batch, name: str) -> Integers:
    """Returns the field's value in each frame, or -1."""
    rows, values = registry.field(name).column(batch)
    found = np.full(len(batch), -1, np.int64)
    found[rows] = values
    return found


class UltraEthernet(Observer):
    kinds = frozenset((UET,))

    def __init__(self, is_itemised: bool = False) -> None:
        super().__init__(is_itemised)
        self._flows: dict[tuple[bytes, bytes, int], Counter[str]] = {}
        self._totals: Counter[str] = Counter()
        self._codes: Counter[int] = Counter()

    def observe(self, batch: Batch, serials: Integers, damage: Integers) -> None:
        rows, types = registry.field("uet").rows(batch), _per_frame(batch, "uet.pds.type")
        columns = (
            np.ones(len(batch), np.int64),
            batch.inner_lengths,
            (_per_frame(batch, "uet.pds.retx") == 1) & ~np.isin(types, _ANSWERS),
            _per_frame(batch, "uet.trimmed") == 1,
            np.isin(types, _ACKS),
            np.isin(types, _NACKS),
            _per_frame(batch, "uet.crc.status") == slot.BAD,
        )
        counts = np.column_stack(columns)[rows]
        self._totals.update(dict(zip(_HEADINGS, counts.sum(0).tolist(), strict=True)))
        self._codes.update(registry.field("uet.pds.nack_code").column(batch).values.tolist())
        places: dict[tuple[bytes, bytes, int], list[int]] = {}
        contexts = _per_frame(batch, "uet.pds.spdcid")[rows].tolist()
        for place, (row, context) in enumerate(zip(rows.tolist(), contexts, strict=True)):
            places.setdefault((*addresses(batch, row), context), []).append(place)
        for key, own in places.items():
            if key in self._flows or len(self._flows) < MOST_FLOWS:
                sums = dict(zip(_HEADINGS, counts[own].sum(0).tolist(), strict=True))
                self._flows.setdefault(key, Counter()).update(sums)

    def report(self, case: RuleContext) -> Report | None:
        if not self._flows:
            return None
        flows, rows = [], []
        for (source, destination, context), counts in self._flows.items():
            ends = {"src": text.address(source), "dst": text.address(destination)}
            flows.append({**ends, "pdc": context if context >= 0 else None, **counts})
            rows.append(Row([*ends.values(), str(context) if context >= 0 else "-", *_cells(counts)]))
        rows.append(Row(["All", "", "", *_cells(self._totals)]))
        headings = ["Source", "Destination", "PDC", *_HEADINGS.values()]
        tables = [Table("Ultra Ethernet flows", headings, rows, range(2, len(headings)))]
        codes = {uet.NACK_CODES.get(code) or hex(code): count for code, count in self._codes.most_common()}
        if codes:
            tables.append(
                Table(
                    "NACKs",
                    ["Code", "Packets"],
                    [Row([code, f"{count:,}"]) for code, count in codes.items()],
                    [1],
                )
            )
        return Report("uet", {"totals": dict(self._totals), "flows": flows, "nack_codes": codes}, tables)


def _cells(counts: Counter[str]) -> list[str]:
    return [f"{counts[name]:,}" for name in _HEADINGS]


OBSERVERS = [UltraEthernet]
