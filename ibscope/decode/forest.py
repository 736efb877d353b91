"""The field trees of all the frames in a batch, as columns.

A tree has two levels. Its branches are the frame and each of its headers, and its leaves are their fields.
Branches are numbered through the batch, in the order in which they are printed.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ibscope.capture import constants as record
from ibscope.decode import constants as slot
from ibscope.decode import kinds, registry, text
from ibscope.decode.batch import Batch, Indexes, Mask, Table
from ibscope.decode.computed import PROBLEMS
from ibscope.decode.field import Field
from ibscope.decode.header_fields import header_entries
from ibscope.decode.labels import described
from ibscope.decode.layouts import HEADERS, SIZES
from ibscope.decode.strings import Piece, Strings, strings_of
from ibscope.decode.weaving import decimals, joined, runs, where

_FRAME = kinds.NONE  # the kind of a branch that stands for a whole frame
_COMPUTED_UNDER = {
    **dict.fromkeys(range(kinds.BTH, kinds.MRC_BTH + 1), ("payload.len", "icrc.status")),
    kinds.OPA_16B: ("opa.16b.slid", "opa.16b.dlid"),
    kinds.UET: ("uet.trimmed", "uet.crc.status"),
    kinds.TCP: ("tcp.stream", "tcp.seq", "tcp.ack", "tcp.len"),
}
_FRAME_FIELDS = (
    "frame.number",
    "frame.time_epoch",
    "frame.time_relative",
    "frame.time_delta",
    "frame.len",
    "frame.cap_len",
    "frame.cut",
    "frame.interface_name",
    "frame.comment",
    "carrier",
    "malformed",
)
_STATUS_OF = {kinds.ICRC: "icrc.status", kinds.VCRC: "vcrc.status", kinds.MPA_CRC: "mpa.crc.status"}
_NOT_DECODED = Field("", "Not decoded", "status", enum=PROBLEMS)  # With no name, it is only a line of text.


class Leaves(NamedTuple):
    """One field on many branches."""

    field: Field
    branches: Indexes  # ascending; a branch appears once for each value that it has
    values: NDArray[Any]
    is_title: bool = False  # The field is all that its header holds, so its line takes the header's place.
    remark: Piece | None = None  # what follows the value in a title

    def only(self, chosen: Mask) -> "Leaves":
        return self._replace(branches=self.branches[chosen], values=self.values[chosen])

    def labels(self) -> Strings:
        remarks = [self.remark] if self.remark else []
        return joined(len(self.values), f"{self.field.label}: ", described(self.field, self.values), *remarks)


class Forest:
    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self._spans = _branch_spans(batch)
        self.rows = self._spans[:, slot.ROW].copy()  # each branch's frame
        self._kinds = self._spans[:, slot.KIND].copy()
        self.roots = np.flatnonzero(self._kinds == _FRAME)  # each frame's first branch

    def __len__(self) -> int:
        return len(self._spans)

    @cached_property
    def leaves(self) -> list[Leaves]:
        """Returns every field's leaves. Those that share a branch are in the order of its lines."""
        found = list(self._frame_leaves())
        for kind in self._header_kinds:
            found += self._header_leaves(kind, np.flatnonzero(self._kinds == kind))
        return [each for each in found if len(each.branches)]

    @property
    def fields(self) -> list[Leaves]:
        """Returns the leaves that have a name and a value."""
        return [each for each in self.leaves if each.field.name]

    def titles(self) -> Strings:
        """Returns each branch's own line."""
        table, count = self.batch.records.table, len(self.batch)
        length, captured = decimals(table[:, record.LENGTH]), decimals(table[:, record.CAPTURED])
        number = decimals(self.batch.numbers)
        frames = joined(count, "Frame ", number, ": ", length, " bytes on the wire, ", captured, " captured")
        pieces, is_header = [Piece(frames, self.roots)], self._kinds != _FRAME
        for leaves in self.leaves:
            if leaves.is_title:
                pieces.append(Piece(leaves.labels(), leaves.branches))
                is_header[leaves.branches] = False
        titles = strings_of([HEADERS[kind]["title"] for kind in self._header_kinds])
        picks = np.searchsorted(self._header_kinds, self._kinds[is_header])
        is_cut = self._spans[:, slot.STOP] - self._spans[:, slot.START] < np.array(SIZES)[self._kinds]
        headers = Piece(titles, np.flatnonzero(is_header), picks)
        return joined(len(self), *pieces, headers, where(is_header & is_cut, " [cut short]"))

    def names(self) -> tuple[list[str], Indexes]:
        """Returns the filter names of the branches, which may be empty, and which of them each branch has."""
        names = ["", *(next(iter(HEADERS[kind]["protocols"]), "") for kind in self._header_kinds)]
        picks = np.searchsorted([_FRAME, *self._header_kinds], self._kinds)
        for leaves in self.leaves:
            if leaves.is_title:
                picks[leaves.branches] = len(names)
                names.append(leaves.field.name)
        return names, picks

    def by_frame(self, by_branch: Strings) -> Strings:
        """Joins the strings of each frame's branches."""
        return Strings(by_branch.data, by_branch.edges[np.append(self.roots, len(self))])

    @cached_property
    def sources(self) -> Indexes:
        """Returns 0 for each branch that lies in its frame's bytes, and 1 if in reassembled bytes."""
        starts = self._spans[:, slot.START]
        is_reassembled: Mask = starts >= self._spans[self.roots[self.rows], slot.STOP]
        is_reassembled &= self._kinds != _FRAME
        return is_reassembled.astype(int)

    @cached_property
    def source_bounds(self) -> tuple[Indexes, Indexes]:
        """Returns where the sources start and stop in the batch's data, by frame and then by source."""
        starts, stops = np.zeros((2, len(self.batch), 2), np.int64)
        starts[:, 0], stops[:, 0] = self._spans[self.roots, slot.START], self._spans[self.roots, slot.STOP]
        copied = self._spans[self.sources == 1]
        rows, firsts = np.unique(copied[:, slot.ROW], return_index=True)
        starts[rows, 1] = copied[firsts, slot.START]
        np.maximum.at(stops[:, 1], copied[:, slot.ROW], copied[:, slot.STOP])
        return starts, stops

    def extents(self) -> tuple[Indexes, Indexes]:
        """Returns where each branch starts and stops in its source."""
        starts, stops = (np.maximum(each, 0) for each in self._offsets)
        for leaves in self.leaves:
            if leaves.is_title:
                starts[leaves.branches], stops[leaves.branches] = self.extents_of(leaves)
        return starts, stops

    def extents_of(self, leaves: Leaves) -> tuple[Indexes, Indexes]:
        """Returns where each leaf starts and stops in its source. Both are 0 for a computed field."""
        if not leaves.field.places:
            return np.zeros(len(leaves.branches), np.int64), np.zeros(len(leaves.branches), np.int64)
        [place] = leaves.field.places
        starts, stops = (each[leaves.branches] for each in self._offsets)
        if place.bits:
            stops = starts + (place.offset + place.bits + 7) // 8
        return np.maximum(starts + place.offset // 8, 0), np.maximum(stops, 0)

    def bytes_of(self, leaves: Leaves) -> Strings:
        """Returns the bytes that each leaf has in its source."""
        source = self.rows[leaves.branches], self.sources[leaves.branches]
        origins, ends = (each[source] for each in self.source_bounds)
        starts, stops = self.extents_of(leaves)
        return joined(len(starts), runs(self.batch.data, origins + starts, np.minimum(origins + stops, ends)))

    @cached_property
    def _offsets(self) -> tuple[Indexes, Indexes]:
        origins = self.source_bounds[0][self.rows, self.sources]
        return self._spans[:, slot.START] - origins, self._spans[:, slot.STOP] - origins

    @cached_property
    def _header_kinds(self) -> list[int]:
        return [kind for kind in np.flatnonzero(np.bincount(self._kinds)).tolist() if kind != _FRAME]

    def _frame_leaves(self) -> Iterator[Leaves]:
        for field in map(registry.field, _FRAME_FIELDS):
            rows, values = field.column(self.batch)
            yield Leaves(field, self.roots[rows], values)
        problems = self.batch.facts[:, slot.PROBLEM]
        yield Leaves(_NOT_DECODED, self.roots, problems).only(problems > slot.LAST_MALFORMED)

    def _header_leaves(self, kind: int, branches: Indexes) -> list[Leaves]:
        headers = replace(self.batch, spans=self._spans[branches])
        found = []
        for field in (entry.field for entry in header_entries(kind) if entry.shown):
            [place] = field.places
            if len(having := field.find(headers, place)):
                leaves = Leaves(field, branches[having], field.values_at(headers, place, having))
                found.append(leaves.only(leaves.values.astype(bool)) if field.label == "Reserved" else leaves)
        if kinds.DATA <= kind < kinds.COUNT and found:
            counts = np.bincount(np.concatenate([each.branches for each in found]))
            alone = [each.only(counts[each.branches] == 1) for each in found]
            found = [each.only(counts[each.branches] > 1) for each in found]
            found += [titled for each in alone for titled in self._as_title(kind, each)]
        if kind == kinds.TCP:  # The computed fields are those of the innermost TCP header.
            branches = branches[
                headers.spans[:, slot.START] == self.batch.facts[self.rows[branches], slot.TCP]
            ]
        return found + [self._computed(name, branches) for name in _COMPUTED_UNDER.get(kind, ())]

    def _computed(self, name: str, branches: Indexes) -> Leaves:
        """Returns a leaf for each of the branches whose frame has the field, with the frame's first value."""
        field = registry.field(name)
        rows, values = field.column(self.batch)
        firsts, ends = (np.searchsorted(rows, self.rows[branches], side) for side in ("left", "right"))
        return Leaves(field, branches[firsts < ends], values[firsts[firsts < ends]])

    def _as_title(self, kind: int, leaves: Leaves) -> list[Leaves]:
        """Makes a title of a header's only field. A checksum's status is also a leaf, but for the ICRC's."""
        title, spans = leaves._replace(is_title=True), self._spans[leaves.branches]
        notes = spans[:, slot.NOTE]
        if kind == kinds.DATA:
            is_cut = notes > spans[:, slot.STOP] - spans[:, slot.START]
            remarks = joined(int(is_cut.sum()), " of ", decimals(notes[is_cut]), " on the wire")
            return [title._replace(remark=Piece(remarks, np.flatnonzero(is_cut)))]
        if kind not in _STATUS_OF:
            return [title]
        if kind == kinds.MPA_CRC:  # A frame can have several.
            status = Leaves(registry.field(_STATUS_OF[kind]), leaves.branches, notes)
        else:
            status = self._computed(_STATUS_OF[kind], leaves.branches)
        remarks = joined(len(status.values), " [", text.as_strings(status.field, status.values), "]")
        title = title._replace(remark=Piece(remarks, np.searchsorted(leaves.branches, status.branches)))
        return [title] if kind == kinds.ICRC else [title, status]


def _branch_spans(batch: Batch) -> Table:
    """Returns a span for each branch. A payload that an upper layer has taken apart has none."""
    spans, table = batch.spans, batch.records.table
    rows = spans[:, slot.ROW].astype(np.int64) << 32
    places = rows | spans[:, slot.START]
    if batch.has_upper_layers:
        upper = np.sort(places[spans[:, slot.KIND] >= kinds.COUNT])
        holds_one = np.searchsorted(upper, places) < np.searchsorted(upper, rows | spans[:, slot.STOP])
        shown = ~holds_one | (spans[:, slot.KIND] != kinds.DATA)
        spans, places = spans[shown], places[shown]
    frames = np.zeros((len(batch), slot.SPAN_WIDTH), np.int32)
    frames[:, slot.KIND], frames[:, slot.ROW] = _FRAME, np.arange(len(batch))
    frames[:, slot.START] = table[:, record.START]
    frames[:, slot.STOP] = table[:, record.START] + table[:, record.CAPTURED]
    order = np.argsort(np.concatenate([np.arange(len(batch), dtype=np.int64) << 32, places]), kind="stable")
    return np.concatenate([frames, spans]).take(order, axis=0)
