"""The tables that `export` writes: their columns, and their rows a chunk at a time."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from ibscope.analysis.passes import Passes
from ibscope.capture import constants as record
from ibscope.decode import registry, text
from ibscope.decode.field import Field
from ibscope.errors import IbscopeError

if TYPE_CHECKING:
    from ibscope.decode.filters import Filter

Type = Literal["int", "uint64", "bool", "text", "bytes", "time", "ints"]
_ROWS = 8192


class Table(NamedTuple):
    """A table to export. A chunk has for each column a masked array, or a list with None for gaps."""

    columns: Mapping[str, Type]
    chunks: Iterator[Sequence[Any]]


_PACKET_FIELDS = {
    "frame": "frame.number",
    "time_ns": "frame.time_epoch",
    "length": "frame.len",
    "captured": "frame.cap_len",
    "source": "summary.source",
    "destination": "summary.destination",
    "protocol": "summary.protocol",
    "flow": "flow",
    "carrier": "carrier",
    "opcode": "bth.opcode",
    "qp": "qp",
    "psn": "psn",
    "p_key": "bth.p_key",
    "payload_bytes": "payload.len",
    "syndrome": "aeth.syndrome",
    "rdmap_opcode": "ddp.opcode",
    "dscp": "dscp",
    "ecn": "ecn",
    "icrc": "icrc.status",
    "info": "summary.info",
}


def _type(field: Field) -> Type:
    if field.type == "uint":
        return "uint64" if field.bits == 64 else "int"
    types: dict[str, Type] = {"time": "int", "bool": "bool", "bytes": "bytes", "protocol": "bytes"}
    return types.get(field.type, "text")


def _named(names: Sequence[str]) -> dict[str, Field]:
    """Return the fields under column names without dots, which SQL takes for a table's name."""
    fields: dict[str, Field] = {}
    for name in names:
        field = registry.field(name)
        column = name.replace(".", "_") + "_ns" * (field.type == "time")
        if fields.setdefault(column, field) is not field:
            raise IbscopeError(f"-e {name}: another field already makes the column {column}")
    return fields


def packets(passes: Passes, filter: "Filter | None", names: Sequence[str]) -> Table:
    fields = _named(names) or {column: registry.field(name) for column, name in _PACKET_FIELDS.items()}
    columns = {column: _type(field) for column, field in fields.items()}
    if not names:
        fields["time"], columns["time"] = fields["time_ns"], "time"
    batches = passes.batches(filter, list(fields.values()))
    return Table(
        columns, ([text.masked(each, batch) for each in fields.values()] for batch in batches if len(batch))
    )


class _Column(NamedTuple):
    type: Type
    read: Callable[[Any], Any]


def _attributes(type: Type, paths: str) -> dict[str, _Column]:
    """Columns that are named after the attributes that they hold, as the JSON keys are."""

    def reader(path: list[str]) -> Callable[[Any], Any]:
        return lambda row: reduce(lambda value, name: value and getattr(value, name), path, row)

    return {path.replace(".", "_"): _Column(type, reader(path.split("."))) for path in paths.split()}


def _table(columns: Mapping[str, _Column], rows: Iterable[Any]) -> Table:
    def chunks() -> Iterator[list[Any]]:
        remaining = iter(rows)
        while some := list(islice(remaining, _ROWS)):
            yield [list(map(column.read, some)) for column in columns.values()]

    return Table({name: column.type for name, column in columns.items()}, chunks())


def messages(passes: Passes, filter: "Filter | None" = None) -> Table:
    from ibscope.analysis.messages.stream import messages_in

    def time(row: Any) -> Any:
        return None if row.message.time == record.NO_TIME else row.message.time

    columns = {
        "frame": _Column("int", lambda row: passes.calibration.frame(row.message.frame)),
        "time_ns": _Column("int", time),
        "flow": _Column("int", lambda row: row.flow),
        "source": _Column("text", lambda row: row.source),
        "destination": _Column("text", lambda row: row.destination),
        "operation": _Column("text", lambda row: row.message.name),
        "bytes": _Column("int", lambda row: row.message.size),
        "sequence": _Column("int", lambda row: row.message.sequence),
        "whole": _Column("bool", lambda row: row.message.is_whole),
        "answer_frame": _Column(
            "int", lambda row: row.message.answer and passes.calibration.frame(row.message.answer)
        ),
        "latency_ns": _Column("int", lambda row: None if time(row) is None else row.message.latency_ns),
        "refusal": _Column("text", lambda row: row.message.refusal or None),
        "time": _Column("time", time),
    }
    hindsight = frozenset({"flow"}).union(filter.hindsight if filter else ())
    matching = (lambda batch: filter.mask(passes.calibration.renumbered(batch))) if filter else None
    found = messages_in(passes.as_sent(hindsight), matching)
    return _table(columns, (row for rows in found for row in rows))


def flows(passes: Passes, filter: "Filter | None") -> Table:
    columns = _attributes("int", "id") | _attributes("text", "carrier transport protocol paired_by")
    for end in "ab":
        columns |= _attributes("text", f"{end}.address") | _attributes("int", f"{end}.qp {end}.port")
        columns |= _attributes("text", f"{end}.name {end}.guid")
    columns |= _attributes(
        "int",
        "packets bytes payload_bytes messages.send messages.write messages.read messages.atomic duration_ns"
        " throughput_bps goodput_bps repeats naks",
    )
    for name, column in _attributes(
        "int", "latency_ns.p50 latency_ns.p90 latency_ns.p99 latency_ns.max"
    ).items():
        columns[name.replace("_ns", "") + "_ns"] = column
    for end in "ab":
        marks = (f"from_{end}.{name}" for name in ("dscp", "pcp", "source_port", "ect", "ce", "cnps"))
        columns |= _attributes("int", " ".join(marks))
    return _table(columns | _attributes("int", "hidden_bytes a.pdc b.pdc trimmed"), passes.flows(filter))


def findings(passes: Passes, link_speed: int | None) -> Table:
    columns = {
        **_attributes("text", "code severity confidence"),
        **_attributes("int", "flow count stalled_ns repeated_bytes"),
        **_attributes("ints", "frames"),
        **_attributes("text", "connection status caused_by summary advice"),
        "details": _Column("text", lambda row: json.dumps(row.details)),
    }
    return _table(columns, passes.diagnose(link_speed).findings)
