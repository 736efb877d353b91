"""The few values of each packet that show where it belongs in time."""

from typing import Any

import numpy as np

from ibscope.analysis.arrays import Integers, RecordTable
from ibscope.capture import constants as record
from ibscope.decode import constants as slot
from ibscope.decode import gather, kinds, registry
from ibscope.decode.batch import Batch
from ibscope.decode.layouts import OPCODE_TABLE
from ibscope.wire import numbers as n
from ibscope.wire import offsets
from ibscope.wire.opcodes import READ_RESPONSE_CONTINUED

SIGHTING = np.dtype(
    [
        ("time", "i8"),
        ("lane", "i8"),  # the same for all that one host sends to another; the opposite lane is its negative
        ("stream", "u4"),  # the same for packets of a lane that are numbered together, seen at one point
        ("sequence", "u4"),  # the PSN in the top 24 bits, or TCP's sequence number
        ("asks", "u4"),  # the number by which an answer will name this packet
        ("answers", "u4"),  # the number of the packet that this one answers
        ("qp", "u4"),
        ("roles", "u1"),
    ]
)
# The bits of `roles`
NUMBERED, ASKS, ANSWERS, SEQUENCE_NAK, TCP, MANAGES, READS = 1, 2, 4, 8, 16, 32, 64

_MIXER = 0x2545F4914F6CDD1D
_CM_REQUESTS = (0x10, 0x15, 0x17)  # the attributes of REQ, DREQ and SIDR_REQ
_CM_ANSWERS = (0x13, 0x16, 0x18)  # those of REP, DREP and SIDR_REP
_CM_REJECT = 0x12


def mixed(*columns: Any) -> Integers:
    """Return a hash of each row of these columns."""
    result = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        result = (result ^ result >> 32 & 0xFFFFFFFF ^ column.astype(np.int64)) * _MIXER
    return result


def _field(batch: Batch, name: str, absent: int = 0) -> Integers:
    rows, values = registry.field(name).column(batch)
    column = np.full(len(batch), absent, np.int64)
    column[rows] = values
    return column


def _hosts(batch: Batch, end: int) -> Integers:
    hosts, sizes = np.zeros(len(batch), np.int64), batch.facts[:, slot.ADDRESS]
    for size in np.flatnonzero(np.bincount(sizes)[1:]) + 1:
        rows = np.flatnonzero((sizes == size) & (batch.facts[:, end] != 0))
        starts = batch.facts[rows, end]
        hosts[rows] = mixed(*(gather.numbers(batch.data, starts, 8 * at, 8) for at in range(size)))
    return hosts


def sightings_of(batch: Batch) -> RecordTable:
    seen = np.zeros(len(batch), SIGHTING)
    source, destination = _hosts(batch, slot.SOURCE), _hosts(batch, slot.DESTINATION)
    pair = mixed(np.minimum(source, destination), np.maximum(source, destination)) >> 2 & (1 << 61) - 1
    seen["time"], seen["lane"] = batch.times, np.where(source < destination, pair, -pair)
    _describe_transport(batch, seen)
    if kinds.MAD in batch.kinds:
        _describe_management(batch, seen)
    if batch.has_tcp:
        _describe_tcp(batch, seen)
    point = _field(batch, "ip.ttl"), batch.records.table[:, record.INTERFACE]
    seen["stream"] = mixed(seen["lane"], seen["qp"], seen["stream"], *point) >> 32
    return seen


def _describe_transport(batch: Batch, seen: RecordTable) -> None:
    rows = np.flatnonzero((batch.facts[:, slot.BTH] != 0) & (batch.facts[:, slot.PAYLOAD] != 0))
    starts = batch.facts[rows, slot.BTH]
    opcodes = gather.numbers(batch.data, starts, 0, 8).astype(np.int64)
    psns = gather.numbers(batch.data, starts, 8 * offsets.BTH_PSN, n.PSN_BITS)
    verbs, syndromes = OPCODE_TABLE[opcodes, slot.OPCODE_VERB], _field(batch, "aeth.syndrome")[rows]
    is_answer = (verbs == n.VERB_READ_RESPONSE) | (verbs == n.VERB_ACKNOWLEDGE)
    is_request = (verbs != n.VERB_UNKNOWN) & (verbs < n.VERB_READ_RESPONSE)
    is_nak = is_answer & (syndromes == n.SYNDROME_SEQUENCE)
    seen["qp"][rows] = _field(batch, "bth.destqp")[rows]
    seen["stream"][rows], seen["sequence"][rows] = is_answer, psns << np.uint64(8)
    seen["asks"][rows] = seen["answers"][rows] = psns
    # DC and RD number their packets by contexts that the QP does not show, so they are given no role.
    seen["roles"][rows] = (opcodes >> 5 != n.TRANSPORT_RD) * (
        READS * (opcodes & 31 == n.OPERATION_READ)
        | NUMBERED * (is_request | is_answer)
        | ASKS * (is_request & (OPCODE_TABLE[opcodes, slot.OPCODE_DATAGRAM] == 0))
        | ANSWERS * (is_answer & ~is_nak & ~np.isin(opcodes & 31, READ_RESPONSE_CONTINUED))
        | SEQUENCE_NAK * is_nak
    )


def _describe_management(batch: Batch, seen: RecordTable) -> None:
    rows, transactions = registry.field("mad.transactionid").column(batch)
    if len(rows):
        method, attribute, kind = (
            _field(batch, f"mad.{name}")[rows] for name in ("method", "attributeid", "mgmtclass")
        )
        is_cm = kind == n.CLASS_CM
        seen["asks"][rows] = seen["answers"][rows] = mixed(transactions, kind) >> 32 | 1 << 31
        seen["roles"][rows] = (
            NUMBERED
            | MANAGES
            | ASKS * np.where(is_cm, np.isin(attribute, _CM_REQUESTS), method < 0x80)
            | ANSWERS * np.where(is_cm, np.isin(attribute, (*_CM_ANSWERS, _CM_REJECT)), method >= 0x80)
        )


def _describe_tcp(batch: Batch, seen: RecordTable) -> None:
    rows = np.flatnonzero((batch.facts[:, slot.TCP] != 0) & (batch.facts[:, slot.BTH] == 0))
    starts = batch.facts[rows, slot.TCP]
    source, destination, sequence, acknowledged, has_ack, is_syn = (
        gather.numbers(batch.data, starts, at, bits).astype(np.int64)
        for at, bits in ((0, 16), (16, 16), (32, 32), (64, 32), (107, 1), (110, 1))
    )
    length = batch.facts[rows, slot.TCP_LENGTH] + is_syn
    seen["qp"][rows], seen["sequence"][rows] = source << 16 | destination, sequence
    seen["asks"][rows] = mixed(source, destination, sequence + length & 0xFFFFFFFF) >> 32
    seen["answers"][rows] = mixed(destination, source, acknowledged) >> 32
    seen["roles"][rows] = TCP | NUMBERED | ASKS * (length > 0) | ANSWERS * has_ack
