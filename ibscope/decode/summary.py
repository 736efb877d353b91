"""The packet list's columns, for a whole batch at once."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ibscope.capture import constants as record
from ibscope.decode import constants as slot
from ibscope.decode import gather, header_fields, kinds, other_traffic, phrases, text, ultra_ethernet
from ibscope.decode.batch import Batch, Indexes, Mask
from ibscope.decode.computed import FRAME_FIELDS, PROBLEMS, PROTOCOL_FIELDS
from ibscope.decode.decoder import link_name
from ibscope.decode.dispatch.wording import titles, upper_phrases
from ibscope.decode.field import Field, objects
from ibscope.decode.headers import read_columns, read_headers
from ibscope.decode.layouts import HEADERS, KINDS
from ibscope.decode.strings import Piece, numerals, strings_of, weave
from ibscope.terminal import printable
from ibscope.wire import names
from ibscope.wire import numbers as n

_PROTOCOLS = {
    **dict.fromkeys((kinds.ETHERNET, kinds.VLAN, kinds.SERVICE_VLAN), "Ethernet"),
    **dict.fromkeys((kinds.COOKED, kinds.COOKED_2), "SLL"),
    **dict.fromkeys((kinds.IPOIB, kinds.IPOIB_CAPTURE), "IPoIB"),
    **dict.fromkeys((kinds.ARP, kinds.ARP_IPOIB), "ARP"),
    **dict.fromkeys((kinds.ICMPV6, kinds.ND_OPTION, kinds.ND_OPTION_IPOIB), "ICMPv6"),
    **dict.fromkeys((kinds.IPV6, kinds.IPV6_EXTENSION), "IPv6"),
    **dict.fromkeys((kinds.ERSPAN_2, kinds.ERSPAN_3), "ERSPAN"),
    **dict.fromkeys((kinds.LRH, kinds.RWH, kinds.GRH, kinds.FLOW_CONTROL), "IB"),
    **dict.fromkeys(range(kinds.CM_REQ, kinds.CM_APR + 1), "CM"),
    **dict.fromkeys((*range(kinds.OPA_CAPTURE, kinds.OPA_MANAGEMENT + 1), kinds.OPA_MAD), "OPA"),
    **dict.fromkeys((kinds.OPA_9B_BTH, kinds.OPA_16B_BTH), "OPA"),
    **dict.fromkeys((kinds.SFLOW, kinds.SFLOW_SAMPLE), "sFlow"),
    kinds.GENEVE: "Geneve",
    kinds.VNTAG: "VN-Tag",
    kinds.ARISTA: "Arista",
    kinds.NVIDIA_MIRROR: "GRE",
    kinds.MRC_BTH: "MRC",
    kinds.FALCON: "Falcon",
    kinds.NONE: "Unknown",
    kinds.IPV4: "IPv4",
    kinds.PAUSE: "Pause",
}
_BY_TOP = objects([_PROTOCOLS.get(kind) or HEADERS[kind]["kind"] for kind in range(kinds.COUNT)])
_BY_CARRIER = ["BTH", "OPA", "IB", "IB", "RoCEv1", "RoCEv2", "RoCEv2"]
_PROBLEMS = strings_of(
    [
        f" [{'malformed' if code <= slot.LAST_MALFORMED else 'not decoded'}: {words}]"
        for code, words in sorted(PROBLEMS.items())
    ]
)
_BROADCAST = "255.255.255.255"
_TEMPLATE_PART = re.compile(r"([^{]*)\{(\w+):?(\d*)\}")
# The field that names what follows a header, for frames decoded no further.
_SUCCESSORS = {
    kinds.ETHERNET: "eth.type",
    kinds.VLAN: "vlan.etype",
    kinds.COOKED: "sll.etype",
    kinds.COOKED_2: "sll.etype",
    kinds.IPOIB: "ipoib.type",
    kinds.GRE: "gre.proto",
    kinds.IPV4: "ip.proto",
    kinds.IPV6: "ipv6.nxt",
}


class Summaries(NamedTuple):
    source: list[str]
    destination: list[str]
    protocol: list[str]
    info: list[str]


def _field(name: str) -> Field:
    field = FRAME_FIELDS.get(name) or PROTOCOL_FIELDS.get(name) or header_fields.find(name)
    assert field is not None
    return field


def summarise(batch: Batch) -> Summaries:
    def as_lists(batch: Batch) -> Summaries:
        *singles, info = summary_pieces(batch)
        return Summaries(*(weave(len(batch), pieces).tolist() for pieces in (*zip(singles), info)))

    summaries: Summaries = batch.cached(Summaries, as_lists)
    return summaries


def summary_pieces(batch: Batch) -> tuple[Piece, Piece, Piece, list[Piece]]:
    """Returns the columns as pieces for printing in bulk, so that plain packets need no Python string."""
    top, carriers = batch.facts[:, slot.TOP], batch.facts[:, slot.CARRIER]
    has_bth = (batch.facts[:, slot.BTH] != 0) | (batch.records.table[:, record.LINK] == record.LINK_TRANSPORT)
    in_transport = (top >= kinds.BTH) & (top <= kinds.CNP) & has_bth
    info = list(_transport_phrases(batch, in_transport))
    protocols, picks = [*_BY_CARRIER], carriers.copy()
    if kinds.MRC_BTH in batch.kinds:
        picks[_field("mrc").rows(batch)] = len(protocols)
        protocols.append("MRC")
    if len(rows := np.flatnonzero(~in_transport)):
        named, words = _describe(batch.take(rows))
        picks[rows] = len(protocols) + np.arange(len(rows))
        protocols += named.tolist()
        info.append(Piece(strings_of(words), rows))
    if len(rows := np.flatnonzero(batch.facts[:, slot.UPPER])):
        before, after = upper_phrases(batch)
        info = [before, *info, after]
        rows = rows[(top[rows] < kinds.CM_REQ) | (top[rows] > kinds.CM_APR)]
        picks[rows] = len(protocols) + batch.facts[rows, slot.UPPER]
        protocols += titles()
    protocol = Piece(strings_of(protocols), picks=picks)
    return (
        _addresses(batch, slot.SOURCE),
        _addresses(batch, slot.DESTINATION),
        protocol,
        [*info, *_remarks(batch)],
    )


def _transport_phrases(batch: Batch, in_transport: Mask) -> Iterator[Piece]:
    for kind, template in phrases.TRANSPORT.items():
        if kind in batch.kinds:
            parts = _TEMPLATE_PART.findall(template)
            found, columns = read_columns(batch, kind, " ".join(name for _, name, _ in parts), in_transport)
            rows = batch.spans[found, slot.ROW]
            for (before, name, digits), values in zip(parts, columns, strict=True):
                if (kind, name) == (kinds.BTH, "opcode") and kinds.DCETH in batch.kinds:
                    is_dc = np.isin(rows, _field("dceth").rows(batch))
                    yield Piece(phrases.DC_OPCODES, rows[is_dc], values[is_dc])
                    yield Piece(phrases.NAMED[kind, name], rows[~is_dc], values[~is_dc])
                elif (kind, name) in phrases.NAMED:
                    yield Piece(phrases.NAMED[kind, name], rows, values, before.encode())
                else:
                    style = slot.HEX if digits else slot.DECIMAL
                    yield Piece(numerals(values, style, int(digits or 0)), rows, before=before.encode())
    rows = np.flatnonzero(in_transport & (batch.facts[:, slot.PAYLOAD_LENGTH] > 0))
    yield Piece(numerals(batch.facts[rows, slot.PAYLOAD_LENGTH], slot.DECIMAL), rows, before=b" Len=")


def _describe(batch: Batch) -> tuple[NDArray[np.object_], list[str]]:
    """Returns the protocol and the summary of frames that do not end in the transport layer."""
    top = batch.facts[:, slot.TOP]
    protocol, info = _BY_TOP[top], [""] * len(batch)
    _append(info, *_header_phrases(batch))
    if batch.has_tcp:
        _describe_tcp(batch, protocol, info)
    if (top == kinds.UDP).any():
        _describe_udp(batch, protocol, info)
    if kinds.UET in batch.kinds:
        for rows, words in ultra_ethernet.phrases(batch):
            _append(info, rows, words)
    if not all(info):
        _describe_the_rest(batch, info)
    return protocol, info


def _append(info: list[str], rows: Indexes, words: Iterable[str]) -> None:
    for row, more in zip(rows.tolist(), words, strict=False):
        info[row] = f"{info[row]} {more}" if info[row] else more


def _address(value: bytes) -> str:
    return f"LID {text.address(value)}" if len(value) <= slot.LONG_LID else text.address(value)


def _addresses(batch: Batch, end: int) -> Piece:
    sizes, starts = batch.facts[:, slot.ADDRESS], batch.facts[:, end]
    if (sizes == slot.IPV4).all():
        return Piece(numerals(gather.numbers(batch.data, starts, 0, 32), slot.DOTTED))
    words, picks = [""], np.zeros(len(batch), np.int32)
    for size in (slot.IPV4, slot.IPV6, slot.LID, slot.LONG_LID, slot.MAC):
        if len(rows := np.flatnonzero((sizes == size) & (starts > 0))):
            distinct, positions = np.unique(
                gather.octets(batch.data, starts[rows], size), return_inverse=True
            )
            picks[rows] = len(words) + positions
            words += [_address(value.ljust(size, b"\0")) for value in distinct.tolist()]
    return Piece(strings_of(words), picks=picks)


def _header_phrases(batch: Batch) -> tuple[Indexes, Iterable[str]]:
    # These can repeat and interleave within a frame, so they are put in the order found.
    spans: list[Indexes] = [np.empty(0, np.int64)]
    said: list[str] = []
    for kind, (fields, words) in phrases.OTHERS.items():
        if kind in batch.kinds:
            found, values = read_headers(batch, kind, fields)
            spans.append(found)
            said += map(words, *values)
    if kinds.FPDU in batch.kinds:
        in_iwarp = batch.facts[:, slot.TCP_NOTE] & slot.IS_MPA != 0
        spans.append(read_headers(batch, kinds.DATA, "", in_iwarp)[0])
        said += map("Len={}".format, batch.spans[spans[-1], slot.NOTE].tolist())
    found = np.concatenate(spans)
    order = np.argsort(found)
    return batch.spans[found[order], slot.ROW], objects(said)[order].tolist()


def _innermost(batch: Batch, kind: int, fields: str) -> dict[int, tuple[Any, ...]]:
    """Maps each frame that ends in this kind of header to that header's span and fields."""
    found, values = read_headers(batch, kind, fields, batch.facts[:, slot.TOP] == kind)
    return dict(
        zip(batch.spans[found, slot.ROW].tolist(), zip(found.tolist(), *values, strict=True), strict=True)
    )


def _describe_tcp(batch: Batch, protocol: NDArray[np.object_], info: list[str]) -> None:
    headers = _innermost(batch, kinds.TCP, "srcport dstport flags")
    rows = np.flatnonzero(batch.facts[:, slot.TCP])
    columns = [slot.TCP_LENGTH, slot.TCP_SEQUENCE, slot.TCP_ACKNOWLEDGED, slot.TCP_NOTE]
    numbers = batch.facts[rows][:, columns].view(np.uint32).T.tolist() if len(rows) else [[]] * 4
    for row, length, sequence, acknowledged, note in zip(rows.tolist(), *numbers, strict=True):
        _, source, destination, flags = headers[row]
        if info[row]:
            protocol[row] = "iWARP"
            words = info[row].removeprefix("| ")
        else:
            if not note & slot.IS_MPA:
                protocol[row] = other_traffic.discovery_name(source, destination) or protocol[row]
            ack = f" Ack={acknowledged}" if flags & n.TCP_ACK else ""
            words = f"[{phrases.TCP_FLAGS[flags & 0xFF]}] Seq={sequence}{ack} Len={length}"
            if length and note & slot.IS_MPA:
                words += " [repeated]" if note & slot.REPEATED else " [part of an MPA frame]"
        info[row] = f"{source} → {destination} {words}" + (
            " [after a TCP gap]" if note & slot.AFTER_HOLE else ""
        )


def _describe_udp(batch: Batch, protocol: NDArray[np.object_], info: list[str]) -> None:
    for row, (span, source, destination, length) in _innermost(
        batch, kinds.UDP, "srcport dstport length"
    ).items():
        info[row] = f"{source} → {destination} Len={max(length - 8, 0)}"
        protocol[row] = other_traffic.discovery_name(source, destination) or protocol[row]
        if source in other_traffic.UDP_PORTS or destination in other_traffic.UDP_PORTS:
            payload = bytes(batch.data[batch.spans[span, slot.STOP] : batch.spans[span, slot.LIMIT]])
            if described := other_traffic.describe_udp((source, destination), payload):
                protocol[row], info[row] = described[0], printable(described[1])


def _describe_the_rest(batch: Batch, info: list[str]) -> None:
    for kind, name in _SUCCESSORS.items():
        if kind in batch.kinds:
            field = _field(name)
            rows, values = field.column(batch)
            for row, value in dict(zip(rows.tolist(), values.tolist(), strict=True)).items():
                if not info[row] and batch.facts[row, slot.TOP] == kind:
                    info[row] = (
                        f"{field.label} {(field.enum or {}).get(value) or text.formatter(field)(value)}"
                    )
    for row in (row for row, words in enumerate(info) if not words):
        top = int(batch.facts[row, slot.TOP])
        if top == kinds.LLDP:
            _, _, start, stop, *_ = next(span for span in batch.spans_of(row) if span[slot.KIND] == top)
            info[row] = printable(other_traffic.describe_lldp(bytes(batch.data[start:stop])))
        else:
            info[row] = (
                HEADERS[top]["title"] if top else link_name(int(batch.records.table[row, record.LINK]))
            )
            info[row] += " [snapped]" if batch.facts[row, slot.CUT] == slot.SNAPPED else ""


def _remarks(batch: Batch) -> Iterator[Piece]:
    if KINDS["SA_MC_MEMBER_RECORD"] in batch.kinds:  # elsewhere the destination is the IP group already
        rows, groups = _field("ipoib.group").column(batch).one_per_frame()
        is_record = batch.facts[rows, slot.TOP] == kinds.MAD
        said = ["IPoIB broadcast" if each == _BROADCAST else f"IP group {each}" for each in groups[is_record]]
        yield Piece(strings_of([f" [{each}]" for each in said]), rows[is_record])
    for name, value, words in (
        ("ecn", names.ECN_CE, " [CE]"),
        ("bth.fecn", 1, " [FECN]"),
        ("icrc.status", slot.BAD, " [bad ICRC]"),
        ("vcrc.status", slot.BAD, " [bad VCRC]"),
        ("mpa.crc.status", slot.BAD, " [bad MPA CRC]"),
        ("frame.cut", slot.TRUNCATED, " [shorter than its length field]"),
    ):
        rows, values = _field(name).column(batch)
        if len(rows := rows[values == value]):
            rows = np.unique(rows)
            yield Piece(strings_of([words]), rows, np.zeros(len(rows), np.int32))
    if kinds.MRC_TRIMMED in batch.kinds:
        rows = _field("mrc.trimmed").rows(batch)
        yield Piece(strings_of([" [trimmed]"]), rows, np.zeros(len(rows), np.int32))
    if len(rows := np.flatnonzero(batch.facts[:, slot.PROBLEM])):
        yield Piece(_PROBLEMS, rows, batch.facts[rows, slot.PROBLEM] - 1)
