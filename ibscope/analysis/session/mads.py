"""Which management datagram answers which, by class and transaction ID."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ibscope.analysis.session import signs as sign
from ibscope.analysis.session.jobs import Work
from ibscope.analysis.session.outcome import Outcome
from ibscope.decode import constants as slot
from ibscope.decode import kinds
from ibscope.decode.batch import Batch
from ibscope.decode.headers import addresses, read_headers
from ibscope.decode.index import CaptureIndex
from ibscope.wire import numbers as n

_REACH = 4096  # the most MADs that may lie between a request and its response
_DIRECTED_ROUTE = 0x81  # its LIDs need not say who sent it
_SEND, _TRAP_REPRESS, _IS_RESPONSE = 0x03, 0x07, 0x80
_CM_ASKS = {kinds.CM_REQ, kinds.CM_REP, kinds.CM_DREQ, kinds.CM_SIDR_REQ, kinds.CM_LAP}
_CM_ENDING = (kinds.CM_DREQ, kinds.CM_DREP)  # Linux gives them the set-up's ID again
_CM_ONLY_ASKS = _CM_ASKS - {kinds.CM_REP}


class Pairs(NamedTuple):
    """Frames by frame. A CM REP is in both."""

    answers: dict[int, int]
    questions: dict[int, int]


class _Mad(NamedTuple):
    frame: int
    transaction: tuple[int, int, bool]
    ends: tuple[bytes, bytes]
    asks: bool
    answers: bool


def _ends(batch: Batch, row: int) -> tuple[bytes, bytes]:
    """LIDs where there are any, since only one of the two may have a GRH."""
    if lrh := int(batch.facts[row, slot.LRH]):
        return bytes(batch.data[lrh + 6 : lrh + 8]), bytes(batch.data[lrh + 2 : lrh + 4])
    return addresses(batch, row)


def _mads(batch: Batch) -> Iterator[_Mad]:
    found, columns = read_headers(batch, kinds.MAD, "mgmtclass method transactionid")
    for row, kind, method, number in zip(batch.spans[found, slot.ROW].tolist(), *columns, strict=True):
        top = int(batch.facts[row, slot.TOP])
        if kind == n.CLASS_CM:
            asks, answers = top in _CM_ASKS, top not in _CM_ONLY_ASKS
        else:
            answers = bool(method & _IS_RESPONSE) or method == _TRAP_REPRESS
            asks = not answers and method != _SEND
        ends = (b"", b"") if kind == _DIRECTED_ROUTE else _ends(batch, row)
        yield _Mad(int(batch.numbers[row]), (kind, number, top in _CM_ENDING), ends, asks, answers)


def paired(outcome: Outcome, index: CaptureIndex, frames: Any) -> Work[Pairs]:
    """Of these MADs, whose frames ascend, and their neighbours. A response can be in another flow."""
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
        for mad in _mads(batch):
            if mad.answers and (tries := asked.get((mad.transaction, mad.ends[::-1]))):
                pairs.questions[mad.frame] = tries[-1]
                for each in tries:
                    pairs.answers.setdefault(each, mad.frame)
                del tries[:-1]
            if mad.asks:
                asked.setdefault((mad.transaction, mad.ends), []).append(mad.frame)
        yield int(np.searchsorted(near, batch.numbers[-1])) / len(near)
    return pairs
