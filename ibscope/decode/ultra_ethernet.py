"""Finds the PDS and SES headers in the Ultra Ethernet packets that the scanner has marked."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ibscope.decode import constants as slot
from ibscope.decode import gather, kinds
from ibscope.decode.batch import Batch, Column, Indexes, Table
from ibscope.decode.computed import STATUSES
from ibscope.decode.field import Field
from ibscope.decode.headers import read_headers
from ibscope.decode.layouts import KINDS, SIZES
from ibscope.wire import uet


def headers(data: bytearray, spans: Table) -> Table:
    """Returns a span for each header of which something was captured."""
    packets = spans[gather.find(spans, kinds.UET, 2)]
    starts, limits = packets[:, slot.START].copy(), packets[:, slot.LIMIT]
    types, following = gather.numbers(data, starts, 0, 5), gather.numbers(data, starts, 5, 4)
    following[(types == uet.CONTROL) | ~np.isin(types, list(uet.PDS_HEADERS))] = 0
    found = [packets[:0]]

    def take(name: str, rows: Indexes) -> None:
        rows = rows[starts[rows] < limits[rows]]
        part = packets[rows]
        part[:, slot.KIND], part[:, slot.START], part[:, slot.NOTE] = KINDS[name], starts[rows], 1
        starts[rows] += SIZES[KINDS[name]]
        part[:, slot.STOP] = np.minimum(starts[rows], limits[rows])
        found.append(part)

    for number, names in uet.PDS_HEADERS.items():
        for name in names:
            take(name, np.flatnonzero(types == number))
    requests = np.flatnonzero(np.isin(following, uet.SES_REQUESTS) & (starts < limits))
    atomics = requests[np.isin(gather.numbers(data, starts[requests], 2, 6), uet.ATOMIC_OPCODES)]
    for number, name in uet.SES_HEADERS.items():
        take(name, np.flatnonzero(following == number))
    take("UET_ATOMIC", atomics)
    return np.concatenate(found)


def _ends(batch: Batch) -> tuple[Table, Indexes, Indexes]:
    """Returns the packets' spans, and where each ends according to its IP and UDP lengths."""
    packets = batch.spans[gather.find(batch.spans, kinds.UET, 0)]
    facts = batch.facts[packets[:, slot.ROW]]
    is_ipv4, sources = facts[:, slot.ADDRESS] == slot.IPV4, facts[:, slot.SOURCE]
    lengths = gather.numbers(batch.data, sources - np.where(is_ipv4, 10, 4).astype(np.int32), 0, 16)
    udp = packets[:, slot.START] - 8
    by_udp = udp + gather.numbers(batch.data, udp, 32, 16).astype(np.int64)
    return packets, sources + np.where(is_ipv4, -12, 32) + lengths.astype(np.int64), by_udp


def _trimmed(batch: Batch) -> Column:
    """A switch that trims a packet shortens its IP length, and leaves its UDP length as it was."""
    packets, by_ip, by_udp = _ends(batch)
    rows = packets[by_udp > by_ip, slot.ROW]
    return Column(rows, np.ones(len(rows), np.uint64))


def payload_sizes(batch: Batch) -> Indexes:
    """Returns the bytes that each frame had, when it was sent, between its SES headers and its CRC."""
    packets, _, by_udp = _ends(batch)
    sizes = np.zeros(len(batch), np.int64)
    sizes[packets[:, slot.ROW]] = by_udp - packets[:, slot.START] - uet.CRC_SIZE
    has_ses = np.zeros(len(batch), bool)
    for name, kind in KINDS.items():
        if name.startswith("UET_") and kind in batch.kinds:
            rows = batch.spans[gather.find(batch.spans, kind, 0), slot.ROW]
            sizes[rows] -= SIZES[kind]
            has_ses[rows] |= name in uet.SES_HEADERS.values()
    return np.maximum(sizes, 0) * has_ses


def crc_places(batch: Batch) -> Iterator[tuple[int, int, int]]:
    """Returns each packet whose CRC was captured: its row, where the cover starts, and where the CRC lies."""
    packets, _, ends = _ends(batch)
    is_clear = gather.numbers(batch.data, packets[:, slot.START].copy(), 0, 5) > 1  # TSS has no CRC.
    places = ends - uet.CRC_SIZE
    whole = is_clear & (ends <= packets[:, slot.LIMIT]) & (places > packets[:, slot.START])
    rows = packets[whole, slot.ROW]
    return zip(rows.tolist(), batch.facts[rows, slot.SOURCE].tolist(), places[whole].tolist(), strict=True)


def has_good_crc(data: bytearray, start: int, at: int) -> bool:
    return uet.crc(data[start:at]) == data[at : at + uet.CRC_SIZE]


def _crc_statuses(batch: Batch) -> Column:
    statuses = np.full(len(batch), slot.UNCHECKED, np.uint64)
    for row, start, at in crc_places(batch):
        statuses[row] = slot.GOOD if has_good_crc(batch.data, start, at) else slot.BAD
    rows = batch.spans[gather.find(batch.spans, kinds.UET, 0), slot.ROW]
    return Column(rows, statuses[rows])


TRIMMED = Field("uet.trimmed", "A switch trimmed this Ultra Ethernet packet", "bool", compute=_trimmed)
CRC_STATUS = Field(
    "uet.crc.status", "Ultra Ethernet CRC status", "status", enum=STATUSES, compute=_crc_statuses
)


def _named(names: dict[int, str], number: int) -> str:
    return names.get(number) or hex(number)


def _sequenced(type: int, psn: int, context: int, retx: int, syn: int) -> str:
    return f"{uet.TYPES[type]} PDC={context} PSN={psn}" + " [SYN]" * syn + " [retransmitted]" * retx


def _request(opcode: int, job: int, length: int) -> str:
    return f"{_named(uet.OPCODES, opcode)} Job={job} Length={length}"


def _response(opcode: int, code: int, job: int) -> str:
    return f"{_named(uet.RESPONSES, opcode)} {_named(uet.RETURN_CODES, code)} Job={job}"


# These are in the order of the headers in a packet.
_PHRASES: dict[str, tuple[str, Callable[..., str]]] = {
    "UET_REQUEST": ("type psn spdcid retx syn", _sequenced),
    "UET_CONTROL": (
        "ctl_type psn spdcid",
        lambda type, psn, pdc: f"{_named(uet.CONTROLS, type)} PDC={pdc} PSN={psn}",
    ),
    "UET_ACK": (
        "type spdcid cack_psn m",
        lambda type, pdc, psn, m: f"{uet.TYPES[type]} PDC={pdc} CACK={psn}" + " [ECN]" * m,
    ),
    "UET_NACK": (
        "nack_code spdcid nack_psn",
        lambda code, pdc, psn: f"NACK {_named(uet.NACK_CODES, code)} PDC={pdc} PSN={psn}",
    ),
    "UET_RUDI": (
        "type pkt_id retx",
        lambda type, id, retx: f"{uet.TYPES[type]} ID={id}" + " [retransmitted]" * retx,
    ),
    "UET_UUD": ("type", uet.TYPES.__getitem__),
    "UET_STANDARD": ("opcode job_id request_length", _request),
    **dict.fromkeys(("UET_MEDIUM", "UET_SMALL"), ("opcode job_id req_length", _request)),
    **dict.fromkeys(
        ("UET_RESPONSE", "UET_RESPONSE_DATA", "UET_RESPONSE_SMALL"), ("opcode return_code job_id", _response)
    ),
}


def phrases(batch: Batch) -> Iterator[tuple[Indexes, Any]]:
    """Yields rows, and the words to add to each one's summary."""
    for name, (fields, words) in _PHRASES.items():
        found, values = read_headers(batch, KINDS[name], fields)
        yield batch.spans[found, slot.ROW], map(words, *values)
    rows = TRIMMED.rows(batch)
    yield rows, ["[trimmed]"] * len(rows)
