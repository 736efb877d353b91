"""What some fields need to know of all earlier frames. It is worked out only when they are asked for."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ibscope.capture import constants as record
from ibscope.decode import kinds
from ibscope.decode.batch import Batch
from ibscope.decode.grouping import Directions, packets_with
from ibscope.decode.tcp_analysis import TcpAnalysis
from ibscope.errors import FilterError

UDP_STREAM, TCP_ANALYSIS, DISPLAYED = "udp.stream", "tcp.analysis.flags", "frame.time_delta_displayed"


class _UdpStreams:
    """Gives each frame a row with the stream of each of its UDP headers, plus 1, and then zeros."""

    def __init__(self) -> None:
        self._directions = Directions()
        self._streams: dict[frozenset[tuple[bytes, int]], int] = {}  # by their two ends
        self._by_direction = np.zeros(0, np.int64)

    def _stream(self, direction: int) -> int:
        ports = divmod(int(self._directions.labels[direction]), 1 << 16)
        ends = frozenset(zip(self._directions.addresses(direction), ports, strict=True))
        return self._streams.setdefault(ends, len(self._streams) + 1)

    def __call__(self, batch: Batch) -> NDArray[np.int64]:
        rows, *keys = packets_with(batch.data, batch.spans, kinds.UDP)
        directions = self._directions.number(batch.data, *keys)
        if new := range(len(self._by_direction), self._directions.count):
            self._by_direction = np.append(self._by_direction, list(map(self._stream, new)))
        depths = np.arange(len(rows)) - np.searchsorted(rows, rows)
        streams = np.zeros((len(batch), depths.max(initial=0) + 1), np.int64)
        streams[rows, depths] = self._by_direction[directions]
        return streams


_FOLLOWERS: dict[str, Callable[[], Callable[[Batch], NDArray[np.int64]]]] = {
    UDP_STREAM: _UdpStreams,
    TCP_ANALYSIS: TcpAnalysis,
    DISPLAYED: lambda: lambda batch: batch.previous_times,  # until `displayed` has seen what a filter left
}
NAMES = frozenset(_FOLLOWERS)


def follower(names: frozenset[str]) -> Callable[[Batch], Batch]:
    """Returns what adds those of `names` that are in NAMES to the `hindsight` of each batch in turn."""
    followers = {name: _FOLLOWERS[name]() for name in names & NAMES}

    def follow(batch: Batch) -> Batch:
        added = {name: values_of(batch) for name, values_of in followers.items()}
        return replace(batch, hindsight={**batch.hindsight, **added}) if added else batch

    return follow


def displayed(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Yields filtered batches in which `frame.time_delta_displayed` skips the frames that were left out."""
    last = record.NO_TIME
    for batch in batches:
        if DISPLAYED not in batch.hindsight:
            yield batch
            continue
        times = np.append(last, batch.times)
        last = int(times[-1])
        yield replace(batch, hindsight={**batch.hindsight, DISPLAYED: times[:-1]}, _cache={})


def known(batch: Batch, name: str) -> NDArray[np.int64]:
    if name not in batch.hindsight:
        subject = "`tcp.analysis` and `_ws.expert` need" if name == TCP_ANALYSIS else f"`{name}` needs"
        raise FilterError(f"{subject} every earlier frame; use `ibscope read`, with -w to keep the packets")
    return batch.hindsight[name]
