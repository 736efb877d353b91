"""When each host of a ring posts its steps, if it must wait for the host before it."""

import random
from collections.abc import Sequence
from typing import TypeVar

from ibscope.traffic.scenario.schema import Flow

_Value = TypeVar("_Value")


def of_host(values: Sequence[_Value], place: int) -> _Value:
    """Return the value for the host at this place in the ring. The hosts take a short list in turn."""
    return values[place % len(values)]


def posting_times(flow: Flow, transfers_ns: Sequence[int], delay: int, seed: str) -> list[list[int]]:
    """Return each host's times, counted from the flow's start. `transfers_ns` is a step's time on each hop.

    A host computes a step once it has received the step before and has posted its own.
    """
    chance, hosts = random.Random(seed), range(len(transfers_ns))
    times: list[list[int]] = [[] for _ in hosts]
    ready, sent = [0] * len(hosts), [0] * len(hosts)
    for _ in range(-(-flow.count // flow.burst)):
        for host in hosts:
            times[host].append(ready[host] + of_host(flow.compute, host) + chance.randint(0, flow.jitter))
            sent[host] = max(sent[host], times[host][-1]) + transfers_ns[host]
        ready = [max(sent[host - 1] + delay, times[host][-1]) for host in hosts]
    return times
