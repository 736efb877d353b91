"""Cuts the messages from one host to another into steps, and measures the rate of sending."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ibscope.analysis.arrays import Floats, Integers

_SMALLEST_SHARE = 16  # a message this many times smaller than the usual one only signals
_FEWEST_PACKETS = 4  # that give a rate
_IDLE_PACKETS = 1.5  # a gap of this many packets' time is idleness


class Transfers(NamedTuple):
    """What a hop carried in each step."""

    starts: Integers
    ends: Integers
    psns: Integers
    payloads: Integers
    frames: Integers
    after_idle: NDArray[np.bool_]  # else it only waited for the step before it to be sent


def quantile(values: Any, share: float) -> int:
    """Return the value at this share of the sorted values, by nearest rank."""
    return int(np.sort(values)[max(int(np.ceil(share * len(values))) - 1, 0)])


def _in_order(messages: Any) -> Any:
    return messages.take(np.argsort(messages["start"], kind="stable"))


def bulk(messages: Any) -> Any:
    """Return the messages that carry a hop's data, in the order of their starts."""
    sizes = np.sort(messages["payload"])
    usual = sizes[np.searchsorted(np.cumsum(sizes), sizes.sum() / 2)]
    return _in_order(messages.compress(messages["payload"] * _SMALLEST_SHARE > usual))


def _gaps(messages: Any) -> Integers:
    """Return how long nothing was being sent before each message but the first. Overlaps are negative."""
    gaps: Integers = messages["start"][1:] - np.maximum.accumulate(messages["end"])[:-1]
    return gaps


def _stretches(messages: Any) -> tuple[Integers, Integers, Integers]:
    """Return the span, packets and bytes of each stretch in which some message was under way."""
    firsts = np.flatnonzero(np.append(True, _gaps(messages) > 0))
    spans = np.maximum.reduceat(messages["end"], firsts) - messages["start"][firsts]
    return spans, np.add.reduceat(messages["packets"], firsts), np.add.reduceat(messages["bytes"], firsts)


def _burst_starts(messages: Any) -> Integers:
    spans, packets, _ = _stretches(messages)
    gaps = _gaps(messages)
    packet_ns = quantile(spans / np.maximum(packets - 1, 1), 0.5)
    # A message of one packet has no span, so the shortest gaps stand in, if they make regular bursts.
    starts = np.flatnonzero(np.append(True, gaps > _IDLE_PACKETS * (packet_ns or quantile(gaps, 0.25))))
    if packet_ns or _usual_length(starts, len(messages)):
        return starts
    return np.flatnonzero(np.append(True, gaps > 0))


def _usual_length(starts: Integers, messages: int) -> int | None:
    counts = np.bincount(np.diff(starts, append=messages))
    usual = int(counts.argmax())
    return usual if counts[usual] >= 3 and 4 * usual * counts[usual] >= 3 * messages else None


def burst_length(messages: Any) -> int | None:
    """Return how many messages the sender posts together, if its bursts are regular enough to show it."""
    return _usual_length(_burst_starts(messages), len(messages))


def concurrency(messages: Any) -> int:
    """Return how many messages are usually under way together, each on its own QP."""
    middles = messages["start"] + (messages["end"] - messages["start"]) // 2
    under_way = np.searchsorted(messages["start"], middles, "right")
    return max(quantile(under_way - np.searchsorted(np.sort(messages["end"]), middles), 0.5), 1)


def transfers(messages: Any, per_step: int) -> Transfers:
    """Group the messages. Counting starts anew with each burst, so a missed message does no lasting harm."""
    bursts = _burst_starts(messages)
    places = np.arange(len(messages)) - np.repeat(bursts, np.diff(bursts, append=len(messages)))
    firsts = np.flatnonzero(places % per_step == 0)
    return Transfers(
        messages["start"][firsts],
        np.maximum.reduceat(messages["end"], firsts),
        np.minimum.reduceat(messages["psn"], firsts),
        np.add.reduceat(messages["payload"], firsts),
        messages["frame"][firsts],
        places[firsts] == 0,
    )


def rates(hops: list[Any]) -> Floats:
    """Return the bits per second of each stretch in which some message of these hops was under way."""
    spans, packets, sizes = _stretches(_in_order(np.concatenate(hops)))
    is_timed = (packets >= _FEWEST_PACKETS) & (spans > 0)
    # The span runs from one edge of the first packet to the same edge of the last.
    found: Floats = 8e9 * (sizes * (1 - 1 / packets))[is_timed] / spans[is_timed]
    return found
