"""Compares each answer between two hosts with each requester that it might be for."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ibscope.analysis.arrays import Integers, RecordTable
from ibscope.decode import constants as slot
from ibscope.decode.batch import Mask
from ibscope.decode.layouts import OPCODE_TABLE
from ibscope.wire import numbers as n
from ibscope.wire.psn import PSN_COUNT

_REWIND_SLACK = 3  # packets at the start of a rewind that a sniffer may have dropped


class Comparison(NamedTuple):
    """One value for each answer. Stacked, the arrays have a row for each requester."""

    is_covered: Mask  # the PSN is among those that the requester sent
    is_beyond: Mask  # it is above them all
    frame: Integers  # of the last request with that PSN before the answer; else 0
    delay: NDArray[np.float64]  # since that request, or since its neighbours if the capture lacks it
    is_early: Mask  # the request came only after the answer
    is_sent_again: Mask  # the request came both before and after it
    is_heeded: Mask  # the answer is a NAK, and the requester next went back to its PSN
    miscounts: Mask  # the MSN rose by another number than that of the messages sent


def is_nak(answers: RecordTable) -> Mask:
    return np.asarray(answers["key"] >> 24 & 0x7F >= n.SYNDROME_RNR)


def _distances(psns: Integers, origin: int) -> Integers:
    return (psns.astype(np.int64) - origin + PSN_COUNT // 2) % PSN_COUNT - PSN_COUNT // 2


def compare(requests: RecordTable, answers: RecordTable, previous: Integers) -> Comparison:
    """Compare one requester's steps with the answers. `previous` indexes each responder's answer before."""
    origin, start = int(requests["psn"][0]), requests["time"][0]
    sent, named = _distances(requests["psn"], origin), _distances(answers["psn"], origin)
    frames, times, naks = requests["frame"], requests["time"] - start, is_nak(answers)
    psns, firsts = np.unique(sent, return_index=True)
    below = np.maximum(np.searchsorted(psns, named - naks, "right") - 1, 0)
    is_covered = (psns[0] <= named) & (named <= psns[-1])

    # Sorted by PSN and then by frame, the request that an answer is for lies just before the answer's place.
    order = np.argsort(sent, kind="stable")
    keys = sent[order] * (len(sent) + 1) + order
    places = np.searchsorted(keys, named * (len(sent) + 1) + np.searchsorted(frames, answers["frame"]))
    before, after = order[np.maximum(places - 1, 0)], order[np.minimum(places, len(sent) - 1)]
    is_seen = (places > 0) & (sent[before] == named) & ~naks
    sent_at = np.where(is_seen, times[before], np.interp(named, psns, times[firsts]))

    rewinds = np.flatnonzero(np.diff(sent) <= 0) + 1
    went_to = np.append(sent[rewinds], PSN_COUNT)[np.searchsorted(frames[rewinds], answers["frame"])]

    ends = np.cumsum(OPCODE_TABLE[requests["opcode"][firsts], slot.OPCODE_ENDS])[below]
    msns = answers["key"].astype(np.int64)
    completed = (msns - msns[previous]) % PSN_COUNT
    is_plain = is_seen & (answers["opcode"] & 31 == n.OPERATION_ACKNOWLEDGE)
    is_whole = is_plain & is_plain[previous] & (below - below[previous] == named - named[previous])
    return Comparison(
        is_covered=is_covered,
        is_beyond=named > psns[-1],
        frame=np.where(is_seen, frames[before], 0),
        delay=answers["time"] - start - sent_at,
        is_early=is_covered & ~naks & (frames[firsts[below]] > answers["frame"]),
        is_sent_again=is_seen & (places < len(sent)) & (sent[after] == named),
        is_heeded=naks & (np.abs(went_to - named) <= _REWIND_SLACK),
        miscounts=is_whole
        & (named > named[previous])
        & (completed > 0)
        & (completed != ends - ends[previous]),
    )
