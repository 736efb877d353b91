"""Finds the PSNs and MSNs of a batch, and the checksums that cover them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ibscope.decode import constants as fact
from ibscope.decode import gather, kinds
from ibscope.decode.batch import Batch
from ibscope.decode.headers import read_columns
from ibscope.decode.layouts import OPCODE_TABLE
from ibscope.traffic.replay import constants as slot
from ibscope.wire import numbers as n

_PSN_AT, _MSN_AT, _CHECKSUM_AT = 9, 1, 6
_STARTING_PSN_AT = {kinds.CM_REQ: 44, kinds.CM_REP: 20}


def find_counters(batch: Batch, directions: NDArray[np.int32]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The counter table without its strides, and the frame of each of its rows."""
    facts, spans = batch.facts, batch.spans
    rows = np.flatnonzero(facts[:, fact.BTH])
    verbs = OPCODE_TABLE[gather.numbers(batch.data, facts[rows, fact.BTH], 0, 8), fact.OPCODE_VERB]
    is_numbered = (verbs != n.VERB_UNKNOWN) & (verbs != n.VERB_CNP)
    rows, verbs = rows[is_numbered], verbs[is_numbered]
    roles = np.where(verbs >= n.VERB_READ_RESPONSE, slot.RESPONSE_PSN, slot.REQUEST_PSN)
    found: list[tuple[Any, Any, Any, Any]] = [
        (rows, facts[rows, fact.BTH] + _PSN_AT, roles, directions[rows])
    ]

    answers = spans[gather.find(spans, kinds.AETH, _MSN_AT + 3)]
    rows = answers[:, fact.ROW]
    found.append((rows, answers[:, fact.START] + _MSN_AT, slot.MSN, directions[rows]))

    for kind, offset in _STARTING_PSN_AT.items():
        if kind in batch.kinds:
            messages, (qps, psns) = read_columns(batch, kind, "qpn starting_psn")
            keys = qps.astype(np.int64) << n.PSN_BITS | psns.astype(np.int64)
            found.append(
                (spans[messages, fact.ROW], spans[messages, fact.START] + offset, slot.STARTING_PSN, keys)
            )

    rows, *columns = (
        np.concatenate(each) for each in zip(*(np.broadcast_arrays(*part) for part in found), strict=True)
    )
    counters = np.zeros((len(rows), slot.WIDTH), np.int64)
    counters[:, slot.AT], counters[:, slot.ROLE], counters[:, slot.KEY] = columns
    counters[:, slot.ICRC] = facts[rows, fact.ICRC]
    counters[:, slot.CHECKSUM] = _checksums(batch)[rows]
    return counters, rows


def _checksums(batch: Batch) -> NDArray[np.int64]:
    """The innermost UDP checksum in use before each BTH. Once it is right, a tunnel's sum is unchanged."""
    headers = batch.spans[gather.find(batch.spans, kinds.UDP, _CHECKSUM_AT + 2)]
    rows, places = headers[:, fact.ROW], headers[:, fact.START] + _CHECKSUM_AT
    in_use = (gather.numbers(batch.data, places, 0, 16) != 0) & (places < batch.facts[rows, fact.BTH])
    found = np.zeros(len(batch), np.int64)
    np.maximum.at(found, rows[in_use], places[in_use].astype(np.int64))
    return found


def moved(counters: NDArray[np.int64], shifts: Any) -> NDArray[np.int64]:
    """The counters of frames that were copied so many bytes on."""
    result = counters.copy()
    for column in (slot.AT, slot.ICRC, slot.CHECKSUM):
        result[:, column] += shifts * (counters[:, column] != 0)
    return result
