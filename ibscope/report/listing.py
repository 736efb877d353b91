"""Picks the form in which `read` prints packets."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from ibscope.decode import registry
from ibscope.decode.batch import Batch
from ibscope.decode.strings import weave
from ibscope.errors import IbscopeError
from ibscope.report import packets, tables

_SUMMARY_FIELDS = (
    "frame.number",
    "frame.time_relative",
    "summary.source",
    "summary.destination",
    "summary.protocol",
    "frame.len",
    "summary.info",
)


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
        self._style = tables.Style(header=format == "csv").with_options(options)
        self.fields = [registry.field(name) for name in self._names]
        self._time_style, self._only = time_style, only
        self.needs = [*self.fields, registry.field(packets.TIME_FIELDS.get(time_style, "frame.time_epoch"))]

    def render(self, batches: Iterable[Batch]) -> Iterator[Iterable[str | bytes | bytearray]]:
        """Yield the text to print, a group of pieces at a time. Some pieces are UTF-8 bytes."""
        remaining = iter(batches)
        batches = chain(list(islice(remaining, 1)), remaining)  # an unusable file fails before any heading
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

    def _batch(self, batch: Batch) -> Iterable[str | bytes | bytearray]:
        if self._format == "fields":
            return [tables.field_lines(batch, self.fields, self._style)]
        if self._format == "csv":
            return [tables.csv_lines(batch, self.fields, self._style)]
        if self._format == "jsonl":
            return (line + "\n" for line in self._objects(batch))
        if self._tree or self._dump:
            return packets.detailed(batch, self._tree, self._dump, self._time_style, self._only)
        return [packets.summary_lines(batch, self._time_style).data]

    def _dissections(self, batches: Iterable[Batch]) -> Iterator[Iterable[str]]:
        from ibscope.report import dissections

        if self._format == "ek":
            fields = dict(zip(self._names, self.fields, strict=True))
            yield from (dissections.ek(batch, fields) for batch in batches)
            return
        yield [dissections.opening(self._format)]
        for batch in filter(len, batches):
            if self._format == "pdml":
                yield dissections.pdml(batch)
            else:
                times = weave(len(batch), [packets.time_column(batch, self._time_style)])
                yield dissections.psml(batch, times.tolist())
        yield [f"</{self._format}>\n"]

    def _objects(self, batch: Batch) -> Iterator[str]:
        from ibscope.report import objects

        if self._names:
            return objects.chosen_fields(batch, dict(zip(self._names, self.fields, strict=True)))
        return objects.whole_packets(batch)

    def _json_array(self, batches: Iterable[Batch]) -> Iterator[Iterable[str]]:
        lines = (line for batch in batches for line in self._objects(batch))
        yield chain(
            ["["], ((",\n" if position else "\n") + line for position, line in enumerate(lines)), ["\n]\n"]
        )
