"""Orders and names hosts, and finds the rings that collectives make in who sends how much to whom."""

import ipaddress
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import lru_cache


@lru_cache(1 << 17)
def place(address: str) -> tuple[int, int]:
    """Return a key that sorts LIDs and IP addresses by number."""
    if address.isdigit():
        return 0, int(address)
    parsed = ipaddress.ip_address(address)
    return parsed.version, int(parsed)


def named(address: str) -> str:
    return f"LID {address}" if address.isdigit() else address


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
