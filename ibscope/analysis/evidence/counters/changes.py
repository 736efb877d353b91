"""Works out by how much a port's counters rose between two readings."""

from collections.abc import Mapping
from typing import NamedTuple

from ibscope.analysis.evidence.counters.meanings import GAUGE, PLAIN, meaning

Values = Mapping[str, int | str | None]
_WRAP = 1 << 32


class Change(NamedTuple):
    rises: dict[str, int]  # of every counter that both readings have, even if by nothing
    fallen: list[str]
    is_reversed: bool = False  # The readings came in the wrong order, and `rises` has them put right.


def is_stuck(name: str, value: object) -> bool:
    return bool(bits := meaning(name).ceiling_bits) and value == (1 << bits) - 1


def change(before: Values, after: Values, may_reverse: bool = False) -> Change:
    pairs = {
        name: (old, new)
        for name, new in after.items()
        if isinstance(old := before.get(name), int)
        and isinstance(new, int)
        and meaning(name).kind not in (GAUGE, "")
    }
    rises = {name: new - old for name, (old, new) in pairs.items()}
    for name, (old, new) in pairs.items():
        if not meaning(name).ceiling_bits and _WRAP * 3 // 4 < old < _WRAP and new < _WRAP // 4:
            rises[name] += _WRAP
    fallen = [name for name, rise in rises.items() if rise < 0]
    # After a reset, the count of traffic would hardly be close to what it was.
    is_near = any(0 < old < 1.1 * new for name, (old, new) in pairs.items() if meaning(name).kind in PLAIN)
    if fallen and may_reverse and is_near and max(rises.values()) <= 0:
        return Change({name: -rise for name, rise in rises.items()}, [], True)
    return Change(rises, fallen)
