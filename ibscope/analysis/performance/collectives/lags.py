"""Measures how long after receiving a step a host sends the next."""

from typing import NamedTuple

import numpy as np

from ibscope.analysis.arrays import Integers
from ibscope.analysis.performance.collectives.hops import Transfers, quantile

_FEWEST_LAGS = 2
_QUARTILES = (0.25, 0.5, 0.75)


class Lags(NamedTuple):
    quartiles_ns: list[int]
    idle_ns: int  # the median part of them in which the host had also finished sending the step before
    is_self_paced: bool  # its sends follow its own last one about as closely as they follow its receipts


def _scatter(values: Integers) -> float:
    return float(np.abs(values - quantile(values, 0.5)).mean())


def _measured(receipts: Integers, sent: Transfers, steps: Integers) -> Lags | None:
    """`receipts` has the time of the receipt that each of these steps waited for."""
    receipts, steps = receipts[steps > 0], steps[steps > 0]
    if len(steps) < _FEWEST_LAGS:
        return None
    waits, gaps = sent.starts[steps] - receipts, sent.starts[steps] - sent.ends[steps - 1]
    lags = np.maximum(waits, 0) * sent.after_idle[steps]
    return Lags(
        [quantile(lags, share) for share in _QUARTILES],
        quantile(np.clip(gaps, 0, lags), 0.5),
        _scatter(waits) > _scatter(gaps) / 2 + quantile(np.diff(sent.starts), 0.5) / 200,
    )


def since_latest(received: list[Transfers], sent: list[Transfers]) -> Lags | None:
    """Count from the host's latest receipt, for the peer that it keeps waiting longest."""
    if not received:
        return None
    receipts = np.sort(np.concatenate([each.ends for each in received]))
    # A host that forwards as the data arrives begins a little before a receipt is complete.
    nearly = np.sort(np.concatenate([each.ends - (each.ends - each.starts) // 4 for each in received]))
    found = []
    for each in sent:
        counts = np.searchsorted(nearly, each.starts, "right")
        steps = np.flatnonzero(np.diff(counts, prepend=0))  # those before which something new had come
        if 2 * len(steps) >= len(counts):
            found.append(_measured(receipts[counts[steps] - 1], each, steps))
    return max(filter(None, found), key=lambda lags: lags.quartiles_ns[1], default=None)


def since_step_before(received: Transfers, sent: Transfers) -> tuple[Lags | None, bool]:
    """Count from the receipt of the step before, which shows a backlog too.

    Steps are matched by their PSNs, as NCCL starts all at 0, or else by counting. The flag is for PSNs.
    """
    _, ins, outs = np.intersect1d(received.psns, sent.psns, return_indices=True)
    is_by_psn = 4 * len(ins) >= 3 * min(len(received.psns), len(sent.psns))
    if not is_by_psn:
        ins = outs = np.arange(len(sent.psns) if len(sent.psns) == len(received.psns) else 0)
    ins, outs = ins[ins > 0] - 1, outs[ins > 0]
    if 2 * np.count_nonzero(sent.starts[outs] < received.starts[ins]) > len(outs):
        return None, False  # a host that runs ahead of its data does not wait for it
    return _measured(received.ends[ins], sent, outs), is_by_psn
