"""Counts a trial's arrivals on a port of this host, and turns the counts into results."""

import threading
import time
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ibscope.capture.live.interface import InterfaceCapture
from ibscope.capture.live.stream import Options
from ibscope.errors import PortError
from ibscope.traffic.measure import constants as c
from ibscope.traffic.measure.counter import Counter
from ibscope.traffic.measure.results import FlowResult, Percentiles, Trial
from ibscope.traffic.measure.tables import WIRE_OVERHEAD, Tables
from ibscope.traffic.measure.templates import FCS_SIZE, is_pause

_READ_BYTES = 1 << 20  # The capture gives at most this much at a time, so every read has whole records.
_PCAP_HEADER_SIZE = 24
_TOLERANCE, _SLACK_NS = 0.01, 200_000


class Arrivals(NamedTuple):
    counts: NDArray[np.int64]
    dropped: int  # by the tester
    counter: Counter | None = None  # It has the latencies and the timeline, unless it is on another host.


class Receiver:
    def __init__(self, port: str, tables: Tables, is_local: bool = True) -> None:
        self._capture = InterfaceCapture(port, Options(direction="in"))
        self._capture.read(_PCAP_HEADER_SIZE)
        # A thread can be held up between two readings of the clocks, so the largest difference is the best.
        offset = max(time.time_ns() - time.monotonic_ns() for _ in range(8))
        self._counter = Counter(tables, is_local, time.monotonic_ns(), offset)
        self._thread = threading.Thread(target=self._count, daemon=True)
        self._thread.start()

    def _count(self) -> None:
        records = bytearray(_READ_BYTES)
        while size := self._capture.readinto(memoryview(records)):
            self._counter.count(records, size)

    def arrivals(self) -> Arrivals:
        if self._capture.failure:
            raise PortError(self._capture.failure)
        dropped = sum(each or 0 for each in self._capture.drops())
        return Arrivals(self._counter.counts.copy(), dropped, self._counter)

    def close(self) -> None:
        """Count what has already arrived, and stop."""
        self._capture.stop()
        self._thread.join()
        self._capture.close()


def _percentiles(buckets: NDArray[np.int64], fastest: int, slowest: int) -> Percentiles | None:
    below = np.cumsum(buckets)
    if not below[-1]:
        return None

    def at(share: float) -> int:
        bucket = int(np.searchsorted(below, share * below[-1]))
        shift = max(bucket // c.STEPS - 1, 0)
        return min(max((bucket - shift * c.STEPS << shift) + (1 << shift) // 2, fastest), slowest)

    return Percentiles(fastest, at(0.5), at(0.9), at(0.99), slowest)


def _description(tables: Tables, index: int) -> str:
    flow = tables.flows[index]
    if is_pause(flow):
        return "pause" if flow.op == ("pause",) else f"pfc {','.join(map(str, flow.paused_priorities))}"
    return f"{flow.transport} {','.join(flow.op)}, priority {tables.paths[index].priority}"


def _per_second(packets: int, first_ns: int, last_ns: int) -> float:
    return (packets - 1) * 1e9 / (last_ns - first_ns) if last_ns > first_ns else 0


def _flow_result(tables: Tables, index: int, arrivals: Arrivals, bins: int, is_final: bool) -> FlowResult:
    lane, counts, counter = tables.lanes[index].tolist(), arrivals.counts[index].tolist(), arrivals.counter
    sent, arrived = lane[c.SENT], counts[c.INTACT] + counts[c.CORRUPTED]
    missing = 0 if lane[c.IS_PAUSE] else max(sent - arrived, 0)
    lost = max(missing - arrivals.dropped, 0) * is_final
    sent_pps = _per_second(sent, lane[c.FIRST_NS], lane[c.LAST_NS])
    # Timed over the sending at least, so that a flow which is cut off does not seem fast.
    span = max(counts[c.LAST_ARRIVAL] - counts[c.FIRST_ARRIVAL], lane[c.LAST_NS] - lane[c.FIRST_NS])
    return FlowResult(
        flow=index + 1,
        description=_description(tables, index),
        is_pause=bool(lane[c.IS_PAUSE]),
        sent=sent,
        received=min(arrived, sent),
        lost=lost,
        unaccounted=missing - lost,
        duplicated=counts[c.DUPLICATED],
        reordered=counts[c.REORDERED],
        corrupted=counts[c.CORRUPTED],
        ce=counts[c.CE],
        remarked=counts[c.REMARKED],
        offered_bps=round(8 * tables.offered_pps[index] * tables.mean_sizes[index]),
        sent_bps=round(8 * sent_pps * lane[c.OCTETS] / max(sent, 1)),
        received_bps=round(8 * _per_second(arrived, 0, span) * counts[c.RECEIVED_OCTETS] / max(arrived, 1)),
        sent_pps=round(sent_pps, 1),
        paused_ns=lane[c.PAUSED_NS],
        latency_ns=counter and _percentiles(counter.latencies[index], counts[c.FASTEST], counts[c.SLOWEST]),
        timeline=tuple(counter.timeline[index, :bins].tolist()) if counter else (),
    )


def trial_of(tables: Tables, arrivals: Arrivals, line_rate: int, overrun_ns: int, is_final: bool) -> Trial:
    """Return the results so far. Until they are final, no packet counts as lost."""
    counter = arrivals.counter
    bins = int(np.flatnonzero(counter.timeline.any(axis=0)).max(initial=-1)) + 1 if counter else 0
    flows = tuple(_flow_result(tables, at, arrivals, bins, is_final) for at in range(len(tables.lanes)))
    data = [flow for flow in flows if not flow.is_pause]
    begun = tables.lanes[tables.lanes[:, c.SENT] > 0]
    duration = int(begun[:, c.LAST_NS].max() - begun[:, c.FIRST_NS].min()) if len(begun) else 0
    return Trial(
        frame_size=round(np.average(tables.mean_sizes, weights=tables.offered_pps)) + FCS_SIZE,
        offered_bps=sum(flow.offered_bps for flow in data),
        sent_bps=sum(flow.sent_bps for flow in data),
        share_of_line=round(
            sum(each.sent_bps + 8 * WIRE_OVERHEAD * each.sent_pps for each in data) / line_rate, 6
        ),
        duration_ns=duration,
        rate_held=overrun_ns <= max(_TOLERANCE * duration, _SLACK_NS),
        tester_dropped=arrivals.dropped,
        bin_ns=counter.bin_ns if counter else 0,
        flows=flows,
    )
