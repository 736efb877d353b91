"""What the graphs draw."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ibscope.analysis.arrays import Floats, Integers, RecordTable
from ibscope.analysis.messages import signs as sign
from ibscope.analysis.session.jobs import Work
from ibscope.analysis.session.ledger import taken
from ibscope.analysis.session.outcome import Outcome
from ibscope.analysis.session.trace import Trace
from ibscope.analysis.tracking.flows import FlowTable
from ibscope.decode.batch import Mask
from ibscope.wire import numbers as n

SIGNALS = {"CE": sign.MARKED, "CNP": sign.CNP, "Pause": sign.PAUSE, "NAK": sign.NAK, "Repeat": sign.REPEAT}
ACK, REQUEST, REPEAT, NAK = range(1, 5)  # kinds of point, the most telling last
_NONE = np.iinfo(np.int64).max


class Window(NamedTuple):
    start: int
    stop: int

    def bins(self, values: Integers, count: int) -> Integers:
        return np.minimum(
            ((values - self.start) * (count / (self.stop - self.start))).astype(np.int64), count - 1
        )

    def holds(self, values: Integers) -> Mask:
        return (values >= self.start) & (values < self.stop)

    def edge(self, at: float, count: int) -> int:
        return self.start + int((self.stop - self.start) * at / count)


@dataclass
class Timeline:
    """A graph's values for each bin of time. A frame is the bin's first of its kind, or 0."""

    window: Window
    throughput: Floats  # bits a second
    goodput: Floats
    frames: Integers
    signals: dict[str, Any]  # packets
    signal_frames: dict[str, Any]


def _within(
    outcome: Outcome, first: int, entries: RecordTable, window: Window, flow: int | None, only: Mask | None
) -> tuple[Integers, RecordTable]:
    """Return a window's frames and entries. Pauses are kept for any flow, since they hold up all."""
    wanted = window.holds(entries["time"]) | (window.start < 0)
    if only is not None:
        wanted &= only[first : first + len(entries)]
    if flow:
        wanted &= (outcome.flows_of(entries) == flow) | (entries["signs"] & sign.PAUSE != 0)
    rows = np.flatnonzero(wanted)
    return first + rows, entries if len(rows) == len(entries) else taken(entries, rows)


def timeline(
    outcome: Outcome, window: Window, count: int, flow: int | None = None, only: Mask | None = None
) -> Work[Timeline]:
    """Sum traffic into `count` bins. Throughput counts flows' bytes, and goodput new payload only."""
    sizes = np.zeros((2, count))
    signals = {name: np.zeros(count, np.int64) for name in SIGNALS}
    firsts = {name: np.full(count, _NONE) for name in (*SIGNALS, "")}
    for first, block in outcome.ledger.blocks(outcome.count):
        frames, entries = _within(outcome, first, block, window, flow, only)
        bins, signs = window.bins(entries["time"], count), entries["signs"]
        in_flow = outcome.flows_of(entries) != 0
        is_new = (signs & (sign.REPEAT | sign.COPY) == 0) | (entries["owner"] < 0)
        sizes[0] += np.bincount(bins, entries["length"] * in_flow, count)
        sizes[1] += np.bincount(bins, entries["payload"] * (in_flow & is_new), count)
        np.minimum.at(firsts[""], bins, frames)
        present = np.bitwise_or.reduce(signs)
        for name, bit in SIGNALS.items():
            if present & bit:
                rows = np.flatnonzero(signs & bit)
                signals[name] += np.bincount(bins[rows], minlength=count)
                np.minimum.at(firsts[name], bins[rows], frames[rows])
        yield first / outcome.count
    for each in firsts.values():
        each[each == _NONE] = 0
    throughput, goodput = sizes * 8e9 * count / (window.stop - window.start)
    return Timeline(window, throughput, goodput, firsts.pop(""), signals, firsts)


class Points(NamedTuple):
    times: Integers
    psns: Integers  # from the first; on TCP, bytes
    kinds: Integers
    frames: Integers


def psn_points(trace: Trace, of_b: bool) -> Points:
    """Return the points of a PSN plot for one end's requests and their responses."""
    entries = trace.entries
    positions: Integers
    psns: Integers
    if trace.is_tcp:
        positions, is_answer = np.arange(len(trace)), trace.from_b != of_b
        values = np.where(is_answer, entries["detail"], entries["psn"])
        psns = np.cumsum(np.diff(values, prepend=values[:1]).astype(np.int32), dtype=np.int64)
    else:
        positions = trace.dialogue(of_b)
        positions = (
            positions if len(positions) else np.flatnonzero(trace.is_datagram & (trace.from_b == of_b))
        )
        psns, is_answer = trace.psns[positions], trace.verbs[positions] == n.VERB_ACKNOWLEDGE
    signs = entries["signs"][positions]
    kinds = np.select(
        [signs & sign.NAK != 0, signs & sign.REPEAT != 0, is_answer], [NAK, REPEAT, ACK], REQUEST
    )
    return Points(entries["time"][positions], psns - psns.min(initial=_NONE), kinds, trace.frames[positions])


class Distribution(NamedTuple):
    edges: Floats  # nanoseconds, each a factor above the last
    counts: Any
    flows: Integers  # each bin's with the most messages
    whole: Window
    percentiles: tuple[int, ...]  # 50, 90, 99 and 100, of all


def latencies(
    table: FlowTable, window: Window | None, count: int, flow: int | None = None
) -> Distribution | None:
    parts = []
    for source, flow_of in ((table.tracker, table.of_direction), (table.tracker.iwarp, table.of_stream)):
        owners, values, counts = source.latencies.samples()
        parts.append(np.stack([flow_of[owners], np.maximum(values, 1), counts]))
    samples = np.concatenate(parts, axis=1)
    samples = samples[:, samples[0] == flow] if flow else samples
    if not samples.size:
        return None
    flows, values, counts = samples[:, np.argsort(samples[1])]
    ranks = np.ceil(counts.sum() * np.array([0.5, 0.9, 0.99, 1]))
    percentiles = tuple(values[np.searchsorted(np.cumsum(counts), ranks)].tolist())
    whole = Window(int(values[0] * 0.8) or 1, int(values[-1] * 1.25) + 2)
    window = window or whole
    edges = np.geomspace(*window, count + 1)
    inside = window.holds(values)
    bins = np.clip(np.searchsorted(edges, values[inside], "right") - 1, 0, count - 1)
    pairs, members = np.unique(bins << 32 | flows[inside], return_inverse=True)
    pairs = pairs[np.argsort(np.bincount(members, counts[inside]), kind="stable")]
    busiest = np.zeros(count, np.int64)
    busiest[pairs >> 32] = pairs & 0xFFFFFFFF
    return Distribution(edges, np.bincount(bins, counts[inside], count), busiest, whole, percentiles)


class Talk(NamedTuple):
    packets: int
    size: int
    trouble: int  # NAKs, repeats and damaged packets
    flows: list[int]


def who_talks(
    outcome: Outcome, window: Window, only: Mask | None = None
) -> Work[dict[tuple[str, str], Talk]]:
    """Return the traffic in a window for each sender and receiver."""
    totals = np.zeros((3, 2 * outcome.table.count + 2), np.int64)
    for first, block in outcome.ledger.blocks(outcome.count):
        entries = _within(outcome, first, block, window, None, only)[1]
        ends = 2 * outcome.flows_of(entries) + outcome.sides_of(entries)
        weights = None, entries["length"], entries["signs"] & (sign.FAULT | sign.REPEAT) != 0
        for total, weight in zip(totals, weights, strict=True):
            total += np.bincount(ends, weight, len(total)).astype(np.int64)
        yield first / outcome.count
    talks: dict[tuple[str, str], Talk] = {}
    active = np.flatnonzero(totals[0, 2:]) + 2
    identities = outcome.table.identities(active // 2)
    for end, identity, (packets, size, trouble) in zip(
        active.tolist(), identities, totals[:, active].T.tolist(), strict=True
    ):
        pair = identity["b" if end % 2 else "a"].address, identity["a" if end % 2 else "b"].address
        talk = talks.get(pair) or Talk(0, 0, 0, [])
        talk.flows.append(end // 2)
        talks[pair] = Talk(talk.packets + packets, talk.size + size, talk.trouble + trouble, talk.flows)
        yield None
    return talks
