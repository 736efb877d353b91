"""Runs the scanner, the reassembler and the upper layers over a capture's chunks."""

import pickle
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Protocol

import numpy as np

from ibscope.capture import constants as record
from ibscope.capture.reader import Records
from ibscope.decode import constants as slot
from ibscope.decode import gather, kinds, ultra_ethernet
from ibscope.decode.batch import Batch, Table
from ibscope.decode.decode_as import PortRules
from ibscope.decode.fragments import Defragmenter
from ibscope.decode.long_lids import with_long_lids
from ibscope.decode.nvme_data import NvmeData
from ibscope.decode.samples import with_every_sample
from ibscope.decode.scanner import Scanner
from ibscope.decode.tcp import Reassembler
from ibscope.errors import CaptureError, DamagedCaptureError

if TYPE_CHECKING:
    from ibscope.decode.dispatch.stage import Stage

_BEARERS = frozenset((kinds.MAD, kinds.LLDP, kinds.TCP))  # of upper layers, as SENDs are


def _stage(rules: PortRules, keeps_journal: bool, journal: bytes | None) -> "Stage":
    from ibscope.decode.dispatch.stage import Stage  # it imports every protocol

    return Stage(rules, keeps_journal, journal)


def _with(spans: Table, found: frozenset[int], more: Table) -> tuple[Table, frozenset[int]]:
    """Returns the spans and their kinds, with `more` added."""
    if not len(more):
        return spans, found
    return np.concatenate([spans, more]), found.union(
        np.flatnonzero(np.bincount(more[:, slot.KIND])).tolist()
    )


class Chunks(Protocol):
    name: str

    def __iter__(self) -> Iterator[Records]: ...


class Decoder:
    """Decodes chunks, which must come in order.

    With `keeps_journal`, `journal` holds the state from which a new Decoder can repeat the last chunk.
    """

    def __init__(
        self,
        rules: PortRules,
        keeps_journal: bool = False,
        journal: bytes | None = None,
        upper_layers: bool = True,
    ) -> None:
        self.journal = b""
        of_tcp, of_upper, of_fragments, of_nvme = pickle.loads(journal) if journal else (journal,) * 4
        self._keeps_journal = keeps_journal
        self._defragmenter = Defragmenter(rules.udp, of_fragments)
        self._new_stage = partial(_stage, rules, keeps_journal, of_upper) if upper_layers else None
        self._stage: Stage | None = None
        self._nvme_data = NvmeData(of_nvme)
        self._scanner = Scanner(rules.udp)
        self._reassembler = Reassembler(rules.tcp, keeps_journal)
        if of_tcp:
            self._reassembler.restore(of_tcp)

    def decode(self, records: Records, every_sample: bool = False) -> Batch:
        """With `every_sample`, an sFlow datagram has a row for each packet in it, and not just the first."""
        place = records.place
        numbers = np.arange(place.first_number, place.first_number + len(records))
        previous = gather.previous_times(records.table, place.previous_ns)
        spans, facts, present = self._scanner.scan(records.data, records.table)
        of_tcp = of_upper = of_fragments = b""
        if present[kinds.IP_FRAGMENT]:
            of_fragments = self._defragmenter.snapshot() if self._keeps_journal else b""
            records = self._defragmenter.join(records, spans)
            spans, facts, present = self._scanner.scan(records.data, records.table)
        if every_sample and present[kinds.SFLOW_SAMPLE]:
            records, former = with_every_sample(records, spans)
            numbers, previous = numbers[former], previous[former]
            spans, facts, present = self._scanner.scan(records.data, records.table)
        if present[kinds.IP_FRAGMENT]:
            self._defragmenter.mark(spans, numbers)
        problems = self._scanner.problems
        if present[kinds.OPA_16B]:
            records = with_long_lids(records, facts)
        if present[kinds.TCP]:
            output, of_tcp = self._reassembler.process(records.data, facts)
            spans = np.concatenate([spans, output.found()])
            present |= output.present
            problems |= bool(facts[:, slot.PROBLEM].any())
            if output.arena:
                records = replace(records, data=records.data + output.arena)
        found = frozenset(np.flatnonzero(present).tolist())
        if self._new_stage and (self._scanner.has_sends or found & _BEARERS):
            stage = self._stage = self._stage or self._new_stage()
            upper, arena = stage.process(records.data, spans, facts, kinds.TCP not in found)
            of_upper, problems = stage.memory.take_journal(), problems | stage.problems
            spans, found = _with(spans, found, upper)
            if arena:
                records = replace(records, data=records.data + arena)
        if self._new_stage and kinds.UET in found:
            spans, found = _with(spans, found, ultra_ethernet.headers(records.data, spans))
        of_nvme = self._nvme_data.snapshot() if self._keeps_journal else b""
        if self._nvme_data.wants(found):
            so_far = Batch(records, spans, facts, numbers, previous, found, problems)
            spans, found = _with(spans, found, self._nvme_data.headers(so_far))
        journals = of_tcp, of_upper, of_fragments, of_nvme
        self.journal = pickle.dumps(journals) if any(journals) else b""
        naks = self._scanner.has_sequence_naks
        return Batch(records, spans, facts, numbers, previous, found, problems, may_have_sequence_naks=naks)

    def batches(self, reader: Chunks, count: int | None = None) -> Iterator[Batch]:
        """Yields the first `count` frames, or all.

        Frames of an unknown link type raise an error at the end.
        """
        unknown_link, unknown_count = 0, 0
        for records in reader:
            if count is not None:
                records = replace(records, table=records.table[: count - records.place.first_number + 1])
            batch = self.decode(records, every_sample=not self._keeps_journal)
            if batch.problems >> slot.UNKNOWN_LINK & 1:
                unknown = np.flatnonzero(batch.facts[:, slot.PROBLEM] == slot.UNKNOWN_LINK)
                unknown_link = unknown_link or int(batch.records.table[unknown[0], record.LINK])
                unknown_count += len(unknown)
                if records.place.format.is_pcap and unknown_link < record.LINK_ERF_TYPE:
                    raise CaptureError(f"{reader.name}: {_unsupported(unknown_link)}")
            yield batch
            if count is not None and records.place.first_number + len(records) > count:
                break
        if unknown_count:
            frames = "1 frame was" if unknown_count == 1 else f"{unknown_count} frames were"
            raise DamagedCaptureError(f"{reader.name}: {_unsupported(unknown_link)}; {frames} not decoded")


def as_stored(batch: Batch) -> Batch:
    """Returns the batch of the file's own records: fragments stay apart, and an sFlow datagram is one row."""
    if (records := batch.records.as_stored()) is batch.records:
        return batch
    scanner, (numbers, rows) = Scanner(PortRules().udp), np.unique(batch.numbers, return_index=True)
    spans, facts, present = scanner.scan(records.data, records.table)
    found = frozenset(np.flatnonzero(present).tolist())
    hindsight = {name: values[rows] for name, values in batch.hindsight.items()}
    return Batch(
        records, spans, facts, numbers, batch.previous_times[rows], found, scanner.problems, hindsight
    )


def link_name(link: int) -> str:
    return f"ERF type {link - record.LINK_ERF_TYPE}" if link >= record.LINK_ERF_TYPE else f"link type {link}"


def _unsupported(link: int) -> str:
    return f"{link_name(link)} is not one that ibscope decodes"
