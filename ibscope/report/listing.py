"""Picks the form in which `read` prints packets."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

import numpy as np

from ibscope.decode import registry
from ibscope.decode.batch import Batch, Column
from ibscope.decode.field import Field
from ibscope.decode.strings import Piece, Strings, weave
from ibscope.decode.weaving import joined
from ibscope.errors import IbscopeError
from ibscope.report import packets, tables

_Pieces = Iterable[str | bytes | bytearray]
_TREES_AT_ONCE = 4096  # A tree's text is many times larger than its frame.
_SUMMARY_FIELDS = (
    "frame.number",
    "frame.time_relative",
    "summary.source",
    "summary.destination",
    "summary.protocol",
    "frame.len",
    "summary.info",
)

_LIST_COLUMNS = {"_ws.col.No.": "frame.number", "_ws.col.Length": "frame.len"}


def _field(name: str, time_style: str) -> Field:
    """Return a field, or one of tshark's columns that can only be printed."""

    def times(batch: Batch) -> Column:
        words = weave(len(batch), [packets.time_column(batch, time_style)]).tolist()
        return Column(np.arange(len(batch)), np.array(words, object))

    if name == "_ws.col.Time":
        return Field(name, "The packet list's time column", "text", compute=times)
    return registry.field(_LIST_COLUMNS.get(name, name))


class Listing:
    def __init__(
        self,
        format: str,
        names: Sequence[str],
        options: Sequence[str],
        tree: bool,
        dump: bool,
        time_style: str = "r",
        only: Sequence[str] = (),
    ) -> None:
        if format == "fields" and not names:
            raise IbscopeError("-T fields needs at least one -e FIELD; `ibscope fields` lists them")
        if format in ("text", "pdml", "psml") and names:
            raise IbscopeError("-e goes with -T fields, csv, json, jsonl or ek")
        if format != "text" and (tree or dump):
            raise IbscopeError("-V and -x go with -T text")
        self._format, self._tree, self._dump = format, tree, dump
        self._names = names or (_SUMMARY_FIELDS if format == "csv" else ())
        self._has_trees = tree or dump or (format in ("json", "jsonl", "ek", "pdml") and not names)
        self._style = tables.Style(header=format == "csv").with_options(options)
        self.fields = [_field(name, time_style) for name in self._names]
        self._time_style, self._only = time_style, only
        self.needs = [*self.fields, registry.field(packets.TIME_FIELDS.get(time_style, "frame.time_epoch"))]

    def render(self, batches: Iterable[Batch]) -> Iterator[_Pieces]:
        """Yield the text to print, a group of pieces at a time. Some pieces are UTF-8 bytes."""
        remaining = iter(batches)
        batches = chain(list(islice(remaining, 1)), remaining)  # an unusable file fails before any heading
        if self._has_trees:
            batches = chain.from_iterable(map(_portions, batches))
        if self._format == "json":
            yield from self._json_array(batches)
            return
        if self._format in ("pdml", "psml", "ek"):
            yield from self._dissections(batches)
            return
        if self._style.header and self._format in ("fields", "csv"):
            is_csv = self._format == "csv"
            yield [
                tables.csv_rows([self._names]) if is_csv else self._style.separator.join(self._names) + "\n"
            ]
        yield from (self._batch(batch) for batch in batches if len(batch))

    def _batch(self, batch: Batch) -> _Pieces:
        if self._format == "fields":
            return [tables.field_lines(batch, self.fields, self._style)]
        if self._format == "csv":
            return [tables.csv_lines(batch, self.fields, self._style)]
        if self._format == "jsonl":
            return [joined(len(batch), self._objects(batch), "\n").data]
        if self._tree or self._dump:
            return [packets.detailed(batch, self._tree, self._dump, self._time_style, self._only).data]
        return [packets.summary_lines(batch, self._time_style).data]

    def _dissections(self, batches: Iterable[Batch]) -> Iterator[_Pieces]:
        from ibscope.report import dissections

        if self._format == "ek":
            fields = dict(zip(self._names, self.fields, strict=True))
            yield from ([dissections.ek(batch, fields).data] for batch in filter(len, batches))
            return
        yield [dissections.opening(self._format)]
        for batch in filter(len, batches):
            if self._format == "pdml":
                yield [dissections.pdml(batch).data]
            else:
                times = weave(len(batch), [packets.time_column(batch, self._time_style)])
                yield dissections.psml(batch, times.tolist())
        yield [f"</{self._format}>\n"]

    def _objects(self, batch: Batch) -> Strings:
        from ibscope.report import objects

        if self._names:
            return objects.chosen_fields(batch, dict(zip(self._names, self.fields, strict=True)))
        return objects.whole_packets(batch)

    def _json_array(self, batches: Iterable[Batch]) -> Iterator[_Pieces]:
        opening = "[\n"
        for batch in filter(len, batches):
            objects = Piece(self._objects(batch), np.zeros(len(batch), np.int32), between=b",\n")
            yield [opening, weave(1, [objects]).data]
            opening = ",\n"
        yield ["[\n]\n" if opening == "[\n" else "\n]\n"]


def _portions(batch: Batch) -> Iterator[Batch]:
    for start in range(0, len(batch), _TREES_AT_ONCE):
        yield batch.take(np.arange(start, min(start + _TREES_AT_ONCE, len(batch))))
