"""The list of flows, as a table and as JSON."""

from collections.abc import Iterator, Sequence
from typing import Any

from ibscope import units
from ibscope.analysis.tracking.flows import Endpoint, Flow, UetEndpoint
from ibscope.report.columns import aligned
from ibscope.report.documents import as_object, long_document

HEADINGS = (
    "Flow",
    "Carrier",
    "Type",
    "A",
    "B",
    "Paired by",
    "Packets",
    "Payload",
    "Goodput",
    "Latency p50",
    "p99",
    "Repeats",
    "NAKs",
    "Messages",
)


def _counts(flow: Flow) -> dict[str, int]:
    messages = flow.messages
    return {"send": messages.send, "write": messages.write, "read": messages.read, "atomic": messages.atomic}


def _endpoint_object(end: Endpoint) -> dict[str, Any]:
    described = {"address": end.address, "qp": end.qp} | ({} if end.port is None else {"port": end.port})
    described |= {"pdc": end.pdc} if isinstance(end, UetEndpoint) else {}
    return described | {"name": end.name, "guid": end.guid} if end.name or end.guid else described


def as_json(flows: Sequence[Flow]) -> Iterator[str]:
    return long_document({}, flows=map(_flow_object, flows))


def _flow_object(flow: Flow) -> dict[str, Any]:
    return {
        "id": flow.id,
        "carrier": flow.carrier,
        "transport": flow.transport,
        "protocol": flow.protocol,
        "paired_by": flow.paired_by,
        **({"pooled": True} if flow.is_pooled else {}),
        "a": _endpoint_object(flow.a),
        "b": _endpoint_object(flow.b),
        "packets": flow.packets,
        "bytes": flow.bytes,
        "payload_bytes": flow.payload_bytes,
        **({"hidden_bytes": flow.hidden_bytes} if flow.carrier == "iwarp" else {}),
        "messages": _counts(flow),
        "duration_ns": flow.duration_ns,
        "throughput_bps": flow.throughput_bps,
        "goodput_bps": flow.goodput_bps,
        "latency_ns": as_object(flow.latency_ns),
        "repeats": flow.repeats,
        "naks": flow.naks,
        **({"trimmed": flow.trimmed} if flow.carrier == "uet" else {}),
        "from_a": as_object(flow.from_a),
        "from_b": as_object(flow.from_b),
    }


def as_row(flow: Flow) -> tuple[str, ...]:
    bound = "≤" if flow.hidden_bytes else ""
    messages = ", ".join(f"{count:,} {verb}" for verb, count in _counts(flow).items() if count)
    if flow.hidden_bytes:
        messages = f"at least {messages}" if messages else "unknown"
    return (
        str(flow.id),
        flow.carrier,
        " ".join(filter(None, (flow.transport or "?", flow.protocol))),
        str(flow.a),
        str(flow.b),
        flow.paired_by or ("(pooled)" if flow.is_pooled else "-"),
        f"{flow.packets:,}",
        bound + units.size(flow.payload_bytes),
        "-" if flow.goodput_bps is None else bound + units.rate(flow.goodput_bps),
        *(map(units.elapsed, (latency.p50, latency.p99)) if (latency := flow.latency_ns) else "--"),
        f"{flow.repeats:,}",
        f"{flow.naks:,}",
        messages or "-",
    )


def trimmed(flow: Flow) -> str:
    return f"{flow.trimmed:,}" if flow.carrier == "uet" else "-"


def as_table(flows: Sequence[Flow]) -> Iterator[str]:
    rows = [HEADINGS, *map(as_row, flows)]
    if any(flow.carrier == "uet" for flow in flows):
        cells = "Trimmed", *map(trimmed, flows)
        rows = [(*row[:-1], cell, row[-1]) for row, cell in zip(rows, cells, strict=True)]
    yield from aligned(rows, right=(0, *range(6, len(rows[0]) - 1)))
    if any(flow.hidden_bytes for flow in flows):
        yield "≤: the snapshot cut off iWARP headers, which count as payload. Capture with -s 0.\n"
