"""Finds rings of hosts, as collectives make them, in who sends how much to whom."""

from collections import Counter
from collections.abc import Iterator, Mapping


def cycles(sizes: Mapping[tuple[str, str], float]) -> Iterator[list[str]]:
    """Yield rings in which each host sends mostly to the next. `sizes` is by sender and receiver."""
    sent: Counter[str] = Counter()
    for (sender, _), size in sizes.items():
        sent[sender] += int(size)
    successors = {
        sender: receiver
        for (sender, receiver), size in sizes.items()
        if 2 * size > sent[sender] and size > 2 * sizes.get((receiver, sender), 0)
    }
    for host in list(successors):
        walk = []
        while host in successors:
            walk.append(host)
            host = successors.pop(host)
        if host in walk:
            yield walk[walk.index(host) :]
