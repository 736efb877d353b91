"""Finds the PSNs and MSNs of a batch, and the checksums that cover them."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ibscope.decode import constants as slot
from ibscope.decode import gather, kinds
from ibscope.decode.batch import Batch, Indexes
from ibscope.decode.headers import read_columns
from ibscope.decode.layouts import OPCODE_TABLE
from ibscope.traffic.replay import constants
from ibscope.wire import numbers as n
from ibscope.wire import offsets

_STARTING_PSN_AT = {kinds.CM_REQ: offsets.CM_REQ_STARTING_PSN, kinds.CM_REP: offsets.CM_REP_STARTING_PSN}


def find_counters(batch: Batch, directions: NDArray[np.int32]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the counter table without its strides, and the frame of each of its rows."""
    facts, spans = batch.facts, batch.spans
    rows: Indexes = np.flatnonzero(facts[:, slot.BTH])
    verbs = OPCODE_TABLE[gather.numbers(batch.data, facts[rows, slot.BTH], 0, 8), slot.OPCODE_VERB]
    is_numbered = (verbs != n.VERB_UNKNOWN) & (verbs != n.VERB_CNP)
    rows, verbs = rows[is_numbered], verbs[is_numbered]
    roles = np.where(verbs >= n.VERB_READ_RESPONSE, constants.RESPONSE_PSN, constants.REQUEST_PSN)
    found: list[tuple[ArrayLike, ...]] = [
        (rows, facts[rows, slot.BTH] + offsets.BTH_PSN, roles, directions[rows])
    ]

    answers = spans[gather.find(spans, kinds.AETH, offsets.AETH_MSN + 3)]
    rows = answers[:, slot.ROW]
    found.append((rows, answers[:, slot.START] + offsets.AETH_MSN, constants.MSN, directions[rows]))

    for kind, offset in _STARTING_PSN_AT.items():
        if kind in batch.kinds:
            messages, (qps, psns) = read_columns(batch, kind, "qpn starting_psn")
            keys = qps.astype(np.int64) << n.PSN_BITS | psns.astype(np.int64)
            found.append(
                (
                    spans[messages, slot.ROW],
                    spans[messages, slot.START] + offset,
                    constants.STARTING_PSN,
                    keys,
                )
            )

    rows, *columns = (
        np.concatenate(each) for each in zip(*(np.broadcast_arrays(*part) for part in found), strict=True)
    )
    counters = np.zeros((len(rows), constants.WIDTH), np.int64)
    counters[:, constants.AT], counters[:, constants.ROLE], counters[:, constants.KEY] = columns
    counters[:, constants.ICRC] = facts[rows, slot.ICRC]
    counters[:, constants.CHECKSUM] = _checksums(batch)[rows]
    return counters, rows.astype(np.int64)


def _checksums(batch: Batch) -> NDArray[np.int64]:
    """Locate the innermost UDP checksum in use before each BTH. Once that is right, so is any tunnel's."""
    headers = batch.spans[gather.find(batch.spans, kinds.UDP, offsets.UDP_CHKSUM + 2)]
    rows, places = headers[:, slot.ROW], headers[:, slot.START] + offsets.UDP_CHKSUM
    in_use = (gather.numbers(batch.data, places, 0, 16) != 0) & (places < batch.facts[rows, slot.BTH])
    found = np.zeros(len(batch), np.int64)
    np.maximum.at(found, rows[in_use], places[in_use].astype(np.int64))
    return found


def moved(counters: NDArray[np.int64], shifts: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the counters of frames that were copied `shifts` bytes further on."""
    result = counters.copy()
    for column in (constants.AT, constants.ICRC, constants.CHECKSUM):
        result[:, column] += shifts * (counters[:, column] != 0)
    return result
