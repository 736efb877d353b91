"""Which management datagram answers which, by class and transaction ID."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ibscope.analysis.messages import signs as sign
from ibscope.analysis.session.jobs import Work
from ibscope.analysis.session.outcome import Outcome
from ibscope.decode import constants as slot
from ibscope.decode import kinds
from ibscope.decode.batch import Batch
from ibscope.decode.headers import addresses, read_headers
from ibscope.decode.index import CaptureIndex
from ibscope.wire import mad, offsets
from ibscope.wire import numbers as n

_REACH = 4096  # the most MADs that may lie between a request and its response
_SEND = 0x03  # the one method that expects no answer
_CM_ASKS = {kinds.CM_REQ, kinds.CM_REP, kinds.CM_DREQ, kinds.CM_SIDR_REQ, kinds.CM_LAP}
_CM_ENDING = (kinds.CM_DREQ, kinds.CM_DREP)  # Linux gives them the set-up's ID again
_CM_ONLY_ASKS = _CM_ASKS - {kinds.CM_REP}


class Pairs(NamedTuple):
    """Maps from a request's frame to its answer's, and back. A CM REP is both."""

    answers: dict[int, int]
    questions: dict[int, int]


class _Mad(NamedTuple):
    frame: int
    transaction: tuple[int, int, bool]
    ends: tuple[bytes, bytes]
    asks: bool
    answers: bool


def _ends(batch: Batch, row: int) -> tuple[bytes, bytes]:
    """Return a MAD's source and destination; LIDs if it has any, since only one way may have a GRH."""
    if lrh := int(batch.facts[row, slot.LRH]):
        source, destination = lrh + offsets.LRH_SLID, lrh + offsets.LRH_DLID
        return bytes(batch.data[source : source + 2]), bytes(batch.data[destination : destination + 2])
    return addresses(batch, row)


def _mads(batch: Batch) -> Iterator[_Mad]:
    found, columns = read_headers(batch, kinds.MAD, "mgmtclass method transactionid")
    for row, kind, method, number in zip(batch.spans[found, slot.ROW].tolist(), *columns, strict=True):
        top = int(batch.facts[row, slot.TOP])
        if kind == n.CLASS_CM:
            asks, answers = top in _CM_ASKS, top not in _CM_ONLY_ASKS
        else:
            answers = bool(method & mad.RESPONSE) or method == mad.TRAP_REPRESS
            asks = not answers and method != _SEND
        ends = (b"", b"") if kind == mad.DIRECTED else _ends(batch, row)  # such LIDs name no sender
        yield _Mad(int(batch.numbers[row]), (kind, number, top in _CM_ENDING), ends, asks, answers)


def paired(outcome: Outcome, index: CaptureIndex, frames: Any) -> Work[Pairs]:
    """Pair the MADs at and near these ascending frames with their answers, in whichever flow."""
    parts = [np.empty(0, np.int64)]
    for first, entries in outcome.ledger.blocks(outcome.count):
        is_mad = (entries["signs"] & (sign.SETUP | sign.COPY) == sign.SETUP) & (entries["owner"] > 0)
        parts.append(first + np.flatnonzero(is_mad))
        yield None
    every = np.concatenate(parts)
    places, positions = np.searchsorted(every, frames), np.arange(len(every))
    near = every[np.searchsorted(places, positions - _REACH) < np.searchsorted(places, positions + _REACH)]
    pairs, asked = Pairs({}, {}), dict[object, list[int]]()
    for batch in index.frames(near):
        for message in _mads(batch):
            if message.answers and (tries := asked.get((message.transaction, message.ends[::-1]))):
                pairs.questions[message.frame] = tries[-1]
                for each in tries:
                    pairs.answers.setdefault(each, message.frame)
                del tries[:-1]
            if message.asks:
                asked.setdefault((message.transaction, message.ends), []).append(message.frame)
        yield int(np.searchsorted(near, batch.numbers[-1])) / len(near)
    return pairs
