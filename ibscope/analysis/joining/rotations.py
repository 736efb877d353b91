"""Tells which files one sniffer wrote in turn.

Time alone cannot: another point's clock may be hours ahead. But another point holds the same packets.
"""

import re
from collections.abc import Sequence
from itertools import permutations, takewhile

import numpy as np

from ibscope.analysis.joining import constants as col
from ibscope.analysis.joining.sketches import Sketch

_JITTER_NS = 1_000_000  # by which a sniffer's times may run backward


def series(names: Sequence[str], sketches: Sequence[Sketch]) -> list[list[int]]:
    """Group the files by point, each group in order of time, and the groups as first named."""
    words = [re.split(r"(\d+)", name) for name in names]
    stems = ["".join(each[::2]) for each in words]
    candidates = []
    for one, other in permutations([at for at, each in enumerate(sketches) if each.times], 2):
        (start, end), (next_start, _) = sketches[one].times[0], sketches[other].times[0]
        if next_start >= max(end - min(_JITTER_NS, (end - start) // 100), start + 1):
            pairs = zip(words[one], words[other], strict=False)
            alike = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
            candidates.append((-alike, next_start - end, one, other))
    chains = {at: [at] for at in range(len(names))}
    for _, gap, one, other in sorted(candidates):
        first, second = chains[one], chains[other]
        if first[-1] != one or second[0] != other:
            continue
        is_named_alike = stems[one] == stems[other]
        if _continues([sketches[at] for at in first], [sketches[at] for at in second], gap, is_named_alike):
            first += second
            chains |= dict.fromkeys(second, first)
    for at, each in enumerate(sketches):  # a sniffer that is stopped may leave an empty last file
        kin = [other for other, them in enumerate(sketches) if them.times and stems[other] == stems[at]]
        if not each.packets and len({chains[other][0] for other in kin}) == 1:
            chains[kin[0]].append(at)
            chains[at] = chains[kin[0]]
    return list({chain[0]: chain for chain in chains.values()}.values())


def _continues(earlier: list[Sketch], later: list[Sketch], gap: int, is_named_alike: bool) -> bool:
    one, other = earlier[-1], later[0]
    if one.link != other.link:
        return False
    is_seamless = gap <= 2 * max(one.pause, other.pause)
    ours, theirs = one.directions[one.used], other.directions[other.used]
    _, here, there = np.intersect1d(ours[:, col.NAME], theirs[:, col.NAME], return_indices=True)
    hops = [col.TTL, col.MACS]
    if len(here) and (ours[here][:, hops] != theirs[there][:, hops]).any(axis=1).mean() > 0.5:
        return False
    hosts = np.intersect1d(ours[:, col.SOURCE], theirs[:, col.SOURCE])
    is_related = len(hosts) > 0 or not len(ours) * len(theirs)
    if not (is_named_alike and (is_seamless or is_related)) and not (is_seamless and len(here)):
        return False
    # Retransmissions straddle the seam, so neighbours share some packets. Another point shares its news.
    most = 0.02 if not is_seamless else 0.9 if is_named_alike else 0.3
    return max(_shared(earlier, other), _shared(later, one)) <= most


def _shared(chain: list[Sketch], file: Sketch) -> float:
    """Return the greatest share of packets that the file has in common with one of the chain."""
    shares = [0.0]
    for each in (*chain[:-64][:64], *chain[-64:]):
        mask = each.mask | file.mask
        keys = [
            rows[(rows[:, col.KEY] & mask == 0) & (rows[:, col.ABOUT] & col.KIND <= col.RESPONSE), col.KEY]
            for rows in (each.samples, file.samples)
        ]
        if not len(keys[0]) * len(keys[1]):
            keys = [rows[rows[:, col.KEY] & mask == 0, col.KEY] for rows in (each.samples, file.samples)]
        ours, theirs = map(np.unique, keys)
        common = len(np.intersect1d(ours, theirs, assume_unique=True))
        shares.append(common / max(min(len(ours), len(theirs)), 8 if mask else 1))
    return max(shares)
