"""The fields that are not bits of a header."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ibscope.capture import constants as record
from ibscope.codes import NUMBERS
from ibscope.decode import constants as slot
from ibscope.decode import gather, header_fields, kinds
from ibscope.decode.batch import Batch, Column, Indexes, Numbers
from ibscope.decode.dispatch.catalog import protocols
from ibscope.decode.field import Field, objects, slices
from ibscope.decode.long_lids import long_lids
from ibscope.wire import names
from ibscope.wire import numbers as n
from ibscope.wire.groups import group_of

STATUSES = {slot.UNCHECKED: "unchecked", slot.GOOD: "good", slot.BAD: "bad"}
PROBLEMS = {
    slot.TOO_SHORT: "the packet is too short for its headers",
    slot.BAD_IP_HEADER: "the IP version or length is impossible",
    slot.BAD_TCP_HEADER: "the TCP header length is impossible",
    slot.LENGTHS_DISAGREE: "the length fields disagree",
    slot.BAD_PAD: "the pad count is larger than the payload",
    slot.BAD_FRAMING: "no FPDU starts where the last length led",
    slot.BAD_PRIVATE_LENGTH: "the MPA private data is longer than 512 bytes",
    slot.BAD_UPPER_LAYER: "a count, length or value in the upper-layer message is impossible",
    slot.DISSECTOR_FAILED: "the upper layer's dissector failed",
    slot.TOO_DEEP: "more headers than the limit allows",
    slot.REASSEMBLY_FULL: "the TCP reassembly buffers are full",
    slot.UNKNOWN_LINK: "the link type is unknown",
}
_CARRIERS = dict(enumerate(("ib", "rocev1", "rocev2", "iwarp", "opa"), start=1))
_CARRIER_CODES = np.array(
    [0, *(list(_CARRIERS.values()).index(name) + 1 for name in names.CARRIERS.values())]
)
_MULTICAST_GIDS = ("grh.dgid", "ipoib.dgid", "mcmemberrecord.mgid")
_Compute = Callable[[Batch], Column]
_PerFrame = Callable[[Batch], NDArray[Any]]


def _every(values: _PerFrame) -> _Compute:
    return lambda batch: Column(np.arange(len(batch)), values(batch).astype(np.uint64))


def _where(present: _PerFrame, values: _PerFrame, dtype: type = np.uint64) -> _Compute:
    def compute(batch: Batch) -> Column:
        rows = np.flatnonzero(present(batch))
        return Column(rows, values(batch)[rows].astype(dtype))

    return compute


def _fact(index: int) -> _PerFrame:
    return lambda batch: batch.facts[:, index]


def _record(index: int) -> _PerFrame:
    return lambda batch: batch.records.table[:, index]


def _unsigned(index: int) -> _PerFrame:
    return lambda batch: batch.facts[:, index].view(np.uint32)


def _time(values: _PerFrame) -> _Compute:
    return _where(lambda batch: batch.times != record.NO_TIME, values, np.int64)


def _delta(batch: Batch) -> NDArray[np.int64]:
    return np.where(batch.previous_times == record.NO_TIME, 0, batch.times - batch.previous_times)


def _bytes_at(start: _PerFrame, size: _PerFrame, present: _PerFrame) -> _Compute:
    def compute(batch: Batch) -> Column:
        rows = np.flatnonzero(present(batch))
        starts = start(batch)[rows]
        return Column(rows, slices(batch, starts, starts + size(batch)[rows]))

    return compute


def _texts(pairs: Callable[[Batch], list[tuple[int, str]]]) -> _Compute:
    def compute(batch: Batch) -> Column:
        found = pairs(batch)
        return Column(np.array([row for row, _ in found], np.int64), objects([text for _, text in found]))

    return compute


def _comments(batch: Batch) -> list[tuple[int, str]]:
    table = batch.records.table
    rows = np.flatnonzero(table[:, record.OPTIONS_END] > table[:, record.OPTIONS]).tolist()
    return [(row, text.decode(errors="replace")) for row in rows for text in batch.records.comments(row)]


def _interface_names(batch: Batch) -> list[tuple[int, str]]:
    if not any(interface.name for interface in batch.records.interfaces):
        return []
    named = (batch.records.interfaces[index].name for index in _record(record.INTERFACE)(batch).tolist())
    return [(row, name) for row, name in enumerate(named) if name]


def _is_malformed(batch: Batch) -> NDArray[np.bool_]:
    problems = batch.facts[:, slot.PROBLEM]
    return (problems > 0) & (problems <= slot.LAST_MALFORMED)


def _malformations(batch: Batch) -> list[tuple[int, str]]:
    rows = np.flatnonzero(_is_malformed(batch)).tolist()
    return [(row, PROBLEMS[int(batch.facts[row, slot.PROBLEM])]) for row in rows]


def _notes(
    kind: int,
    value: Callable[[Batch, Indexes], Numbers] | None = None,
    checked: bool | None = None,
    size: int = 0,
) -> _Compute:
    """Makes a column with a value for each span of one kind: its note, unless `value` reads another."""

    def compute(batch: Batch) -> Column:
        found = gather.find(batch.spans, kind, size)
        if checked is not None:
            found = found[(batch.spans[found, slot.NOTE] != slot.UNCHECKED) == checked]
        found = found[np.argsort(gather.cells(batch.spans, found, slot.ROW), kind="stable")]
        values = (
            value(batch, found) if value else gather.cells(batch.spans, found, slot.NOTE).astype(np.uint64)
        )
        return Column(gather.cells(batch.spans, found, slot.ROW), values)

    return compute


def _word(batch: Batch, found: Indexes) -> Numbers:
    return gather.numbers(batch.data, batch.spans[found, slot.START], 0, 32)


def _captured_size(batch: Batch, found: Indexes) -> Numbers:
    return np.asarray(batch.spans[found, slot.STOP] - batch.spans[found, slot.START], np.uint64)


def _carrier(batch: Batch) -> NDArray[Any]:
    codes = _CARRIER_CODES[batch.facts[:, slot.CARRIER]]
    codes[batch.facts[:, slot.LRH] != 0] = 1
    return np.where(batch.facts[:, slot.TCP_NOTE] & slot.IS_MPA, 4, codes)


def _payload_lengths(batch: Batch) -> Column:
    """Returns the length of the payload after each BTH's headers, and in each DDP segment."""
    rows = np.flatnonzero(batch.facts[:, slot.BTH])
    segments = _notes(kinds.DATA)(batch)
    in_iwarp = batch.facts[segments.rows, slot.TCP_NOTE] & slot.IS_MPA != 0
    all_rows = np.concatenate([rows, segments.rows[in_iwarp]])
    values = np.concatenate(
        [batch.facts[rows, slot.PAYLOAD_LENGTH].astype(np.uint64), segments.values[in_iwarp]]
    )
    order = np.argsort(all_rows, kind="stable")
    return Column(all_rows[order], values[order])


def _upper_protocols(batch: Batch) -> list[tuple[int, str]]:
    rows = np.flatnonzero(batch.facts[:, slot.UPPER])
    numbers = batch.facts[rows, slot.UPPER].tolist()
    return [(row, protocols()[number].name) for row, number in zip(rows.tolist(), numbers, strict=True)]


def _udp_payloads(batch: Batch) -> Column:
    spans = batch.spans[gather.find(batch.spans, kinds.UDP, 9)]
    return Column(spans[:, slot.ROW], slices(batch, spans[:, slot.STOP], spans[:, slot.LIMIT]))


def _ip_groups(batch: Batch) -> Column:
    """Returns the IP groups that the batch's multicast GIDs stand for."""
    columns = (header_fields.merged(name).column(batch) for name in _MULTICAST_GIDS)
    rows, gids = map(np.concatenate, zip(*columns, strict=True))
    chosen = np.flatnonzero(gids >= b"\xff")
    chosen = chosen[np.argsort(rows[chosen], kind="stable")]
    groups = objects(list(map(_group, gids[chosen].tolist())))
    is_ipoib = groups.astype(bool)
    return Column(rows[chosen][is_ipoib], groups[is_ipoib])


@lru_cache(1 << 12)
def _group(gid: bytes) -> str | None:
    return group_of(gid.ljust(16, b"\0"))  # NumPy drops trailing zeros.


def _primary_gid(side: str, as_ipv4: bool) -> _Compute:
    """Makes the column of a REQ's GID. Wireshark names it differently when IPv4 carries the REQ."""

    def compute(batch: Batch) -> Column:
        rows, gids = header_fields.merged(f"cm.req.prim_{side}_gid").column(batch)
        kept = (batch.facts[rows, slot.CARRIER] == n.ROCE_V2_IPV4) == as_ipv4
        return Column(rows[kept], gids[kept].view(">u4")[3::4].astype(np.uint64) if as_ipv4 else gids[kept])

    return compute


def _flow(batch: Batch) -> NDArray[np.int64]:
    return batch.hindsight["flow"]


def _known(name: str) -> _Compute:
    """Makes the column of a field that an earlier pass gave, where it is not negative."""

    def compute(batch: Batch) -> Column:
        rows = np.flatnonzero(batch.hindsight[name] >= 0)
        return Column(rows, batch.hindsight[name][rows])

    return compute


def _findings(batch: Batch) -> Column:
    rows = np.flatnonzero(batch.hindsight["finding"])
    bits = np.arange(len(NUMBERS) + 1, dtype=object)  # Python's integers hold any number of codes.
    places, numbers = np.nonzero(batch.hindsight["finding"][rows, None] >> bits & 1)
    return Column(rows[places], numbers.astype(np.uint64))


def _frame_fields() -> Iterator[Field]:
    yield Field(
        "frame",
        "The frame's bytes",
        "protocol",
        compute=_bytes_at(_record(record.START), _record(record.CAPTURED), lambda batch: batch.numbers),
    )
    yield Field("frame.number", "Frame number", bits=63, compute=_every(lambda batch: batch.numbers))
    yield Field("frame.len", "Length on the wire", bits=32, compute=_every(_record(record.LENGTH)))
    yield Field("frame.cap_len", "Captured length", bits=32, compute=_every(_record(record.CAPTURED)))
    yield Field("frame.time_epoch", "Seconds since 1970", "time", compute=_time(lambda batch: batch.times))
    yield Field("frame.time", "Local date and time", "date", compute=_time(lambda batch: batch.times))
    since_first = _time(lambda batch: batch.times - batch.records.place.origin_ns)
    yield Field("frame.time_relative", "Seconds since the first frame", "time", compute=since_first)
    yield Field("frame.time_delta", "Seconds since the previous frame", "time", compute=_time(_delta))
    yield Field(
        "frame.interface",
        "Interface, in its pcapng section",
        bits=32,
        compute=_every(_record(record.INTERFACE)),
    )
    yield Field("frame.interface_name", "Interface name", "text", compute=_texts(_interface_names))
    yield Field("frame.comment", "Comment", "text", compute=_texts(_comments))
    cuts = {slot.SNAPPED: "snapped", slot.TRUNCATED: "truncated"}
    cut = _where(_fact(slot.CUT), _fact(slot.CUT))
    yield Field("frame.cut", "Cut short", "status", enum=cuts, compute=cut)
    yield Field("malformed", "Why the packet is malformed", "text", compute=_texts(_malformations))


def _rdma_fields() -> Iterator[Field]:
    yield Field(
        "carrier",
        "What carries the RDMA packet",
        "status",
        enum=_CARRIERS,
        compute=_where(_carrier, _carrier),
    )
    yield Field(
        "flow",
        "The connection's id in `ibscope flows`",
        bits=32,
        compute=_where(_flow, _flow),
        hindsight=frozenset(["flow"]),
    )
    yield Field("upper", "The protocol above the transport", "text", compute=_texts(_upper_protocols))
    yield Field("ipoib.group", "The IP group that a multicast GID stands for", "text", compute=_ip_groups)
    codes = {number: code for code, number in NUMBERS.items()}
    label = "The code of a finding that has this frame as evidence"
    yield Field("finding", label, "status", enum=codes, compute=_findings, hindsight=frozenset(["finding"]))
    label, needs = "Present if the packet was sent before", frozenset(["repeat"])
    yield Field("repeat", label, bits=1, compute=_known("repeat"), hindsight=needs)
    label = "Seconds until the answer to the message that begins here"
    needs = frozenset(["flow", "message.latency"])
    yield Field("message.latency", label, "time", compute=_known("message.latency"), hindsight=needs)
    yield Field("payload.len", "RDMA payload on the wire, without the pad", bits=32, compute=_payload_lengths)
    icrc = _where(_fact(slot.BTH), lambda batch: gather.icrc_statuses(batch.data, batch.facts))
    yield Field("icrc.status", "Invariant CRC status", "status", enum=STATUSES, compute=icrc)
    vcrc = _where(_fact(slot.LRH), lambda batch: gather.vcrc_statuses(batch.data, batch.facts))
    yield Field("vcrc.status", "Variant CRC status", "status", enum=STATUSES, compute=vcrc)
    yield Field("mpa.crc.status", "MPA CRC status", "status", enum=STATUSES, compute=_notes(kinds.MPA_CRC))
    for name, label, checked in (
        ("crc", "MPA CRC, when CRCs are off", False),
        ("crc_check", "MPA CRC, when on", True),
    ):
        yield Field(f"iwarp_mpa.{name}", label, bits=32, hex=8, compute=_notes(kinds.MPA_CRC, _word, checked))
    for name, label, word in (("slid", "Source", 0), ("dlid", "Destination", 4)):
        lids = _notes(kinds.OPA_16B, partial(long_lids, word=word), size=n.OPA_16B_SIZE)
        yield Field(f"opa.16b.{name}", f"{label} LID", bits=24, compute=lids)
    for side in ("local", "remote"):
        name, label = f"infiniband.cm.req.prim_{side}gid", f"Primary {side} GID"
        yield Field(name, f"{label}, unless over IPv4", "ipv6", compute=_primary_gid(side, False))
        yield Field(f"{name}_ipv4", f"{label}, over IPv4", "ipv4", compute=_primary_gid(side, True))


def _ordinary_fields() -> Iterator[Field]:
    is_tcp = _fact(slot.TCP)
    yield Field("data.len", "Captured bytes of data", bits=32, compute=_notes(kinds.DATA, _captured_size))
    yield Field("udp.payload", "UDP payload", "bytes", compute=_udp_payloads)
    payload = _bytes_at(_fact(slot.TCP_DATA), _fact(slot.TCP_CAPTURED), _fact(slot.TCP_CAPTURED))
    yield Field("tcp.payload", "TCP payload", "bytes", compute=payload)
    for name, label, index in (
        ("stream", "Stream number", slot.TCP_STREAM),
        ("len", "Segment length", slot.TCP_LENGTH),
        ("seq", "Relative sequence number", slot.TCP_SEQUENCE),
        ("ack", "Relative acknowledgement number", slot.TCP_ACKNOWLEDGED),
    ):
        yield Field(f"tcp.{name}", label, bits=32, compute=_where(is_tcp, _unsigned(index)))


FRAME_FIELDS = {field.name: field for field in _frame_fields()}
PROTOCOL_FIELDS = {field.name: field for field in (*_rdma_fields(), *_ordinary_fields())}
