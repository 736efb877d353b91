"""Runs a plan's stages over a capture: unwrap, convert, edit, anonymise, repair checksums, readdress."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ibscope.analysis.passes import Passes
from ibscope.capture import constants as record
from ibscope.capture.formats import Interface
from ibscope.capture.reader import Records
from ibscope.decode import fragments, kinds
from ibscope.decode.batch import Batch
from ibscope.decode.decode_as import parse_rules
from ibscope.decode.decoder import Decoder
from ibscope.decode.field import Field
from ibscope.traffic.rewrite import fabrics, ultra_ethernet
from ibscope.traffic.rewrite.carriers import Converter
from ibscope.traffic.rewrite.checksum_repair import Sealer
from ibscope.traffic.rewrite.copies import Copies
from ibscope.traffic.rewrite.derived import with_derived
from ibscope.traffic.rewrite.draft import Draft
from ibscope.traffic.rewrite.ethernet import readdress
from ibscope.traffic.rewrite.fpdu_rewriter import Streams
from ibscope.traffic.rewrite.management import Management
from ibscope.traffic.rewrite.ordinary import rewrite_ordinary
from ibscope.traffic.rewrite.payloads import Payloads
from ibscope.traffic.rewrite.plan import Plan, shifting
from ibscope.traffic.rewrite.pseudonyms import Pseudonyms
from ibscope.traffic.rewrite.quotes import rewrite_quotes
from ibscope.traffic.rewrite.roles import Change, Role
from ibscope.traffic.rewrite.unwrapping import unwrap
from ibscope.wire import numbers as n

if TYPE_CHECKING:
    from ibscope.decode.filters import Filter


class Rewriter:
    def __init__(self, plan: Plan, decode_as: Iterable[str] = ()) -> None:
        self.left_out: Counter[str] = Counter()  # How many packets were left out, by reason.
        self.ethernet_frames = 0
        self._plan = plan
        self._rules = parse_rules(decode_as)
        self._changes = with_derived(plan.changes)
        if plan.psn_shift:
            self._changes[Role.PSN] = shifting(plan.psn_shift)
        if plan.anonymizes:
            for role, hide in Pseudonyms(plan.key).changes().items():
                self._changes[role] = _chained(self._changes[role], hide) if role in self._changes else hide
        self._interface_names: dict[str | None, str | None] = {None: None}

    def run(self, passes: Passes, filter: "Filter | None" = None) -> Iterator[Records]:
        """Rewrite the capture. The filter sees the packets as they were before any change."""
        plan = self._plan
        reframes = plan.unwraps or plan.to is not None
        masks: deque[NDArray[np.bool_]] = deque()
        if filter and (self._changes or plan.fixes) and not reframes:
            # An FPDU or sFlow datagram must be seen whole to be rewritten, so the filter applies last.
            batches = _noting(
                passes.batches(None, [Field("", "", hindsight=filter.hindsight)]), filter, masks
            )
        else:
            batches = (batch for batch in passes.batches(filter) if len(batch))
        if reframes:
            batches = (batch.take(np.flatnonzero(self._unfragmented(batch))) for batch in batches)
            batches = map(Batch.without_upper_layers, (batch for batch in batches if len(batch)))
        if reframes or self._changes or plan.fixes:
            batches = (fabrics.admitted(batch, plan) for batch in batches)
        if reframes or plan.changes_tags:
            batches = map(_with_erf_times, batches)
        if reframes:
            batches = self._reframed(batches)
        if not (self._changes or plan.fixes or plan.changes_ethernet):
            yield from (batch.records for batch in batches)
            return
        for draft in self._drafts(batches):
            kept = self._unfragmented(draft.batch) & (masks.popleft() if masks else True)
            # An sFlow datagram holds its further samples, and stays if one of them does.
            frames = np.cumsum(is_frame := draft.batch.records.table[:, record.ERF] != record.SAMPLE)
            yield self._finished(draft, kept if is_frame.all() else is_frame & np.isin(frames, frames[kept]))

    def _unfragmented(self, batch: Batch) -> NDArray[np.bool_]:
        """Return which rows are not fragments of a tunnel's packet, whose addresses could not be edited."""
        kept = np.ones(len(batch), bool)
        if kinds.IP_FRAGMENT in batch.kinds:
            kept[fragments.tunnel_fragments(batch.spans, fragments.FIRST, fragments.LATER)] = False
            self.left_out["that are IP fragments; each complete set is written as one packet"] += int(
                np.sum(~kept)
            )
        return kept

    def _reframed(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        to, edits = self._plan.to, bool(self._changes)
        decoder = Decoder(self._rules, upper_layers=edits and not to)
        converter = Converter(to, Decoder(self._rules, upper_layers=edits), self.left_out) if to else None
        for batch in batches:
            records = unwrap(batch, converter is not None, self.left_out)
            if not len(records):
                continue
            # Without a converter's decoder after it, this one must see every TCP segment.
            plain = batch if records is batch.records and converter else decoder.decode(records)
            if (converted := converter.convert(plain) if converter else plain) is not None:
                yield converted

    def _drafts(self, batches: Iterable[Batch]) -> Iterator[Draft]:
        plan, drafts = self._plan, self._edited(batches)
        if self._changes:
            drafts = _through(Copies(), drafts)
        return _through(Streams(plan.fixes), drafts) if plan.anonymizes or plan.fixes else drafts

    def _edited(self, batches: Iterable[Batch]) -> Iterator[Draft]:
        plan, management, payloads = self._plan, Management(), Payloads()
        for batch in batches:
            draft = Draft(batch, self._changes, plan.anonymizes)
            if self._changes:
                draft.change_declared_fields()
                rewrite_ordinary(draft)
                rewrite_quotes(draft)
                management.rewrite(draft)
                payloads.rewrite(draft)
            if plan.psn_shift:
                draft.shift_psns(plan.psn_shift % (1 << n.PSN_BITS))
            yield draft

    def _finished(self, draft: Draft, kept: NDArray[np.bool_]) -> Records:
        plan = self._plan
        ultra_ethernet.finish(draft, plan.fixes)
        with_fcs = Sealer(draft.batch, draft.new, plan.fixes, plan.anonymizes).seal()[kept]
        table = draft.batch.records.table[kept]
        table[:, record.ERF] = np.maximum(table[:, record.ERF], -1)  # a reassembled packet is written whole
        records = replace(draft.batch.records, data=draft.new, table=table)
        if plan.anonymizes:
            table[:, record.OPTIONS_END] = table[:, record.OPTIONS]
            records = replace(records, table=table, interfaces=tuple(map(self._renamed, records.interfaces)))
        if plan.changes_ethernet:
            self.ethernet_frames += int(
                np.count_nonzero(records.table[:, record.LINK] == record.LINK_ETHERNET)
            )
            records = readdress(records, with_fcs, plan)
        return records

    def _renamed(self, interface: Interface) -> Interface:
        """Hide the interface's name: the first one seen becomes port0, the next port1, and so on."""
        names = self._interface_names
        return interface._replace(name=names.setdefault(interface.name, f"port{len(names)}"))


def _through(stage: Copies | Streams, drafts: Iterable[Draft]) -> Iterator[Draft]:
    for draft in drafts:
        yield from stage.add(draft)
    yield from stage.finish()


def _chained(first: Change, second: Change) -> Change:
    return lambda value: second(first(value))


def _with_erf_times(batch: Batch) -> Batch:
    """Give the records the times in their ERF headers, which are finer than the pcap file's own."""
    interfaces = tuple(
        each._replace(ticks_per_second=10**9) if each.link == record.LINK_ERF else each
        for each in batch.records.interfaces
    )
    return replace(batch, records=replace(batch.records, interfaces=interfaces))


def _noting(batches: Iterable[Batch], filter: "Filter", masks: deque[NDArray[np.bool_]]) -> Iterator[Batch]:
    for batch in batches:
        masks.append(filter.mask(batch))
        yield batch
