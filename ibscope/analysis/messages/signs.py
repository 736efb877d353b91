"""What makes a frame stand out, as bits."""

from typing import Any

import numpy as np

from ibscope.analysis.arrays import Integers
from ibscope.analysis.tracking.delivery_contexts import trouble
from ibscope.decode import constants as slot
from ibscope.decode import gather, kinds, registry
from ibscope.decode.batch import Batch
from ibscope.decode.layouts import OPCODE_TABLE
from ibscope.wire import mad
from ibscope.wire import numbers as n

NAK = 1
DAMAGED = 2
REFUSAL = 4  # a CM or MPA rejection, or a Terminate
REPEAT = 8
COPY = 16  # a mirror's
MARKED = 32  # CE or FECN
CNP = 64
PAUSE = 128
SETUP = 256
OTHER = 512  # neither RDMA nor IPoIB
FROM_SECOND = 1024  # not from the end that opened its TCP connection; a directed SMP on its way back
UET = 2048

FAULT = NAK | DAMAGED | REFUSAL
CONGESTION = MARKED | CNP | PAUSE

VERBS = OPCODE_TABLE[:, slot.OPCODE_VERB].copy()
_BY_KIND = {
    **dict.fromkeys((kinds.MAD, kinds.MPA_REQUEST, kinds.MPA_REPLY), SETUP),
    **dict.fromkeys((kinds.CM_REJ, kinds.TERMINATE), REFUSAL),
    **dict.fromkeys((kinds.PAUSE, kinds.PFC), PAUSE),
    kinds.CNP: CNP,
}


def _where(batch: Batch, name: str, value: int) -> Integers:
    rows, values = registry.field(name).column(batch)
    return np.asarray(rows[values == value])


def _rows_with(batch: Batch, kind: int) -> Integers:
    return np.asarray(batch.spans[gather.find(batch.spans, kind, 0), slot.ROW])


def _returning(batch: Batch) -> Integers:
    """Return the rows of directed SMPs on their way back, which their permissive LIDs do not show."""
    rows = _where(batch, "mad.returning", 1)
    for name in ("lrh.slid", "lrh.dlid"):
        rows = np.intersect1d(rows, _where(batch, name, mad.PERMISSIVE_LID))
    return rows


def signs_of(batch: Batch, bad_crcs: Integers) -> Any:
    """Return each frame's signs, except InfiniBand and RoCE repeats and copies, which need tracking."""
    facts, signs = batch.facts, np.zeros(len(batch), np.uint16)
    signs[bad_crcs != 0] = DAMAGED
    if batch.problems:
        signs[(facts[:, slot.PROBLEM] > 0) & (facts[:, slot.PROBLEM] <= slot.LAST_MALFORMED)] = DAMAGED
    for kind in batch.kinds & _BY_KIND.keys():
        signs[_rows_with(batch, kind)] |= _BY_KIND[kind]
    rows, syndromes = registry.field("aeth.syndrome").column(batch)
    signs[rows[syndromes & 0x7F >= n.SYNDROME_RNR]] |= NAK
    signs[_where(batch, "ecn", n.ECN_CE)] |= MARKED
    signs[_where(batch, "bth.fecn", 1)] |= MARKED
    signs[_where(batch, "bth.becn", 1)] |= CNP
    if kinds.MAD in batch.kinds:
        signs[_returning(batch)] |= FROM_SECOND
    is_other = (facts[:, slot.BTH] | facts[:, slot.LRH]) == 0
    if batch.has_tcp:
        notes = facts[:, slot.TCP_NOTE]
        is_other &= notes & slot.IS_MPA == 0
        signs[notes & slot.REPEATED != 0] |= REPEAT
        signs[notes & slot.FROM_SECOND != 0] |= FROM_SECOND
        signs[_where(batch, "mpa.crc.status", slot.BAD)] |= DAMAGED
        signs[_where(batch, "mpa.reject", 1)] |= REFUSAL
    if kinds.UET in batch.kinds:
        is_again, is_trimmed, is_nack = trouble(batch)
        for chosen, bit in (
            (_rows_with(batch, kinds.UET), UET),
            (is_again, REPEAT),
            (is_nack, NAK),
            (is_trimmed, DAMAGED),
        ):
            signs[chosen] |= bit
        is_other &= signs & UET == 0
    if is_other.any():
        is_other[registry.field("ipoib").rows(batch)] = False
        signs[is_other] |= OTHER
    return signs
