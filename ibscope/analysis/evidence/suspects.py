"""The host or adapter that failures have in common."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ibscope.analysis.evidence.tally import Seen, Tally
from ibscope.units import several

_LEAST_SHARE = 0.6  # of the pairs that failed


class End(NamedTuple):
    host: str  # its name, or else an address; empty if the log has neither
    address: str = ""
    device: str = ""

    def __str__(self) -> str:
        host, address = (f"LID {each}" if each.isdigit() else each for each in self[:2])
        named = host + f" ({address})" * (address not in ("", host))
        return f"{self.device} of {named}" if self.device and named else self.device or named


_LEVELS: dict[str, Callable[[End], object]] = {
    "hosts": lambda end: end.host,
    "adapters": lambda end: (end.host, end.address or end.device),
}


class Ends:
    """Names the two ends of each failure, so that one host has one name in all the logs."""

    def __init__(self, tally: Tally) -> None:
        self._hosts = dict(tally.hosts)
        for _, each in tally.seen:  # A peer that is known by one of its adapters is the same on the others.
            if each.peer and (host := tally.hosts.get(each.peer_address)):
                self._hosts.setdefault(each.peer, host)
        self._has_several_files = len({file for file, _ in tally.seen}) > 1

    def near(self, seen: Seen) -> End:
        failure = seen.failure
        host = failure.host or self._hosts.get(failure.address)
        unnamed = f"the host of {seen.file}" * self._has_several_files
        return End(host or failure.address or unnamed, failure.address, failure.device)

    def far(self, seen: Seen) -> End:
        failure = seen.failure
        host = self._hosts.get(failure.peer) or self._hosts.get(failure.peer_address)
        return End(host or failure.peer or failure.peer_address, failure.peer_address, failure.peer_device)


def _shared(ends: Sequence[End]) -> End:
    """Return one host's ends as one, with the address and the device only if they all agree."""
    addresses, devices = ({each[part] for each in ends} - {""} for part in (1, 2))
    is_one = len(addresses) < 2 and len(devices) < 2
    return End(ends[0].host, *(min(each, default="") * is_one for each in (addresses, devices)))


def _hub(pairs: Sequence[tuple[End, End]], key: Callable[[End], object]) -> tuple[End, int, int] | None:
    """Return the one end that is in most pairs, how many have it, and how many there are."""
    partners = defaultdict(set)
    for near, far in pairs:
        partners[key(near)].add(key(far))
        partners[key(far)].add(key(near))
    total = len({frozenset(map(key, pair)) for pair in pairs})
    best, *others = sorted(partners, key=lambda each: -len(partners[each]))
    count = len(partners[best])
    if count < max(2, _LEAST_SHARE * total) or (others and len(partners[others[0]]) == count):
        return None
    return _shared([end for pair in pairs for end in pair if key(end) == best]), count, total


def _has_two_peers(host: str, pairs: Sequence[tuple[End, End]]) -> bool:
    """Peers that are known only by address, each through another adapter, may be the rails of one host."""
    peers = defaultdict(set)
    for pair in pairs:
        for own, peer in (pair, pair[::-1]):
            if own.host == host:
                peers[own.device if peer.host == peer.address else None].add(peer.host)
    return any(len(each) > 1 for each in peers.values())


def in_common(failures: Sequence[Seen], ends: Ends, are_local: bool = False) -> tuple[End | None, str]:
    """Return the end to look at, if the failures single one out, and a sentence about it."""
    # PyTorch repeats NCCL's last error without its host, which must not count as a further one.
    named = {each.file for each in failures if each.failure.host}
    failures = [each for each in failures if each.failure.host or each.file not in named]
    pairs = [(ends.near(each), far) for each in failures if (far := ends.far(each)).host]
    if are_local or not pairs:
        nears = list(dict.fromkeys(ends.near(each)._replace(address="") for each in failures))
        hosts = {each.host for each in nears}
        if len(hosts) == 1:
            devices = sorted({each.device for each in nears} - {""})
            return _shared(nears), f"They are on {_some(devices)}." * bool(devices[1:])
        return None, f"They were logged on {len(hosts):,} hosts: {_some(sorted(hosts - {''}))}."
    for noun, key in _LEVELS.items():
        if hub := _hub(pairs, key):
            end, count, total = hub
            if noun == "hosts" and not _has_two_peers(end.host, pairs):
                continue
            share = f"{count:,} of the {total:,}"
            name = str(end) or "this host"
            words = f"They have {name} in common: it is in {share} pairs of {noun} that failed."
            if all(near.host == end.host for near, _ in pairs):
                return end, f"{words} No other host logged them, so check that its peers' logs are here too."
            return end, words
    if (total := len({frozenset((near.host, far.host)) for near, far in pairs})) > 1:
        noun = "adapters" if any(far.host == far.address for _, far in pairs) else "hosts"
        return None, f"They are between {several(total, 'pair')} of {noun}, and no one host stands out."
    return None, ""


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + ", …" * bool(names[5:])
