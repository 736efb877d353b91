"""Reports Ultra Ethernet's NACKs, retransmissions and trimming, and says that its delivery is not judged."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from ibscope.analysis.arrays import Integers
from ibscope.analysis.diagnosis.context import RuleContext, at_frames, finding
from ibscope.analysis.diagnosis.findings import NOTE, Finding, Unjudged
from ibscope.analysis.diagnosis.observers import Observer
from ibscope.analysis.reports import Report, Row, Table
from ibscope.analysis.tracking.delivery_contexts import End
from ibscope.decode import registry
from ibscope.decode.batch import Batch
from ibscope.decode.kinds import UET
from ibscope.units import several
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
_TROUBLE = {"nacks": "NACK", "retransmissions": "retransmission", "trimmed": "trimmed packet"}


class UltraEthernet(Observer):
    kinds = frozenset((UET,))

    def __init__(self, is_itemised: bool = False) -> None:
        super().__init__(is_itemised)
        self._packets = 0
        self._codes: Counter[int] = Counter()

    def observe(self, batch: Batch, serials: Integers, damage: Integers) -> None:
        self._packets += len(registry.field("uet").rows(batch))
        self._codes.update(registry.field("uet.pds.nack_code").column(batch).values.tolist())

    def findings(self, case: RuleContext) -> Iterator[Finding]:
        if self._packets:
            reason = "They are Ultra Ethernet, whose delivery ibscope counts but does not follow."
            advice = "`ibscope flows` gives each PDC's NACKs, retransmissions and trimmed packets."
            case.unjudged.append(Unjudged(reason, self._packets, advice, rules_out_healthy=True))
        tracked = case.tracker.contexts
        for flow, context in case.flows.contexts.items():
            counts = tracked.counts(context.sides)
            if total := sum(counts[name] for name in _TROUBLE):
                frames = (
                    tracked.first_trouble.get((side, name), 0) for side in context.sides for name in _TROUBLE
                )
                nacks, repeats, trimmed = (several(counts[name], word) for name, word in _TROUBLE.items())
                packets = several(counts["packets"], "packet")
                yield finding(
                    "uet-recovery",
                    NOTE,
                    flow,
                    at_frames(*frames, count=total),
                    f"The flow has {nacks}, {repeats} and {trimmed} among {packets}.",
                    "`ibscope report -t uet` lists the NACKs' codes. A switch trims when its queue is full.",
                    details={name: counts[name] for name in _TROUBLE},
                )

    def report(self, case: RuleContext) -> Report | None:
        tracked = case.tracker.contexts
        if not tracked.sides.count:
            return None
        directions: dict[tuple[End, str], list[int]] = defaultdict(list)
        for side in range(tracked.sides.count):
            sender, receiver = tracked.ends(side)
            directions[sender, receiver.address].append(side)
        flows, rows = [], []
        for ((source, pdc), destination), sides in list(directions.items())[:MOST_FLOWS]:
            counts = _reported(tracked.counts(sides))
            flows.append({"src": source, "dst": destination, "pdc": pdc, **counts})
            rows.append(Row([source, destination, "-" if pdc is None else str(pdc), *_cells(counts)]))
        totals = _reported(tracked.counts())
        rows.append(Row(["All", "", "", *_cells(totals)]))
        headings = ["Source", "Destination", "PDC", *_HEADINGS.values()]
        tables = [Table("Ultra Ethernet flows", headings, rows, range(2, len(headings)))]
        codes = {uet.NACK_CODES.get(code) or hex(code): count for code, count in self._codes.most_common()}
        if codes:
            rows = [Row([code, f"{count:,}"]) for code, count in codes.items()]
            tables.append(Table("NACKs", ["Code", "Packets"], rows, [1]))
        return Report("uet", {"totals": totals, "flows": flows, "nack_codes": codes}, tables)


def _reported(counts: Counter[str]) -> dict[str, int]:
    return {name: counts[name] for name in _HEADINGS}


def _cells(counts: dict[str, int]) -> list[str]:
    return [f"{count:,}" for count in counts.values()]


OBSERVERS = [UltraEthernet]
