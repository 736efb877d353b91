"""Fits one clock to another. No packet arrives before it was sent, and that bounds both offset and drift."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ibscope.analysis.arrays import Floats
from ibscope.decode.batch import Mask

MOST_DRIFT = 2e-3  # four times what NTP will correct
_MOST_SAMPLES = 4096
_CAUTION = 0.02  # against a drift that explains next to nothing
_STEPS = 40


class Fit(NamedTuple):
    """How two clocks relate: the second is `offset` ahead at the first's `origin`. None is no bound."""

    origin: int = 0
    offset: int = 0
    drift: float = 0
    error: int | None = 0
    drift_error: float | None = 0

    def ahead(self, time: Any) -> Any:
        return self.offset + np.int64((time - self.origin) * self.drift)

    def reversed(self) -> "Fit":
        drift = -self.drift / (1 + self.drift)
        return self._replace(origin=self.origin + self.offset, offset=-self.offset, drift=drift)

    def then(self, other: "Fit") -> "Fit":
        """Return the fit from this fit's first clock to the other fit's second clock."""
        origin = other.origin - int(self.offset + (other.origin - self.offset - self.origin) * self.drift)
        error = None if self.error is None or other.error is None else self.error + other.error
        is_bounded = self.drift_error is not None and other.drift_error is not None
        return Fit(
            origin,
            other.origin - origin + other.offset,
            self.drift + other.drift + self.drift * other.drift,
            error,
            (self.drift_error or 0) + (other.drift_error or 0) if is_bounded else None,
        )


def fit(times: Floats, gaps: Floats, is_onward: Mask, resolution: int) -> Fit:
    """Fit the second point's clock to the first's. `gaps` are its times less the first's `times`.

    The fit is a line through the middle of the widest empty band between the onward packets, which
    lie above it, and the returning ones. That assumes that the quickest packets take as long each
    way. With only one direction, the line runs along the quickest packets.
    """
    span = max(float(times.max()), 1)
    above, below = (
        _quickest(times[side], sign * gaps[side]) for side, sign in ((is_onward, 1), (~is_onward, -1))
    )
    if not len(above[0]) or not len(below[0]):
        sign, (at, values) = (1, above) if len(above[0]) else (-1, below)
        slope = _best(lambda s: (values - s * at).min() + s * at.mean() - _CAUTION * abs(s) * span)
        return Fit(0, sign * round((values - slope * at).min()), sign * slope, None, None)

    def edges(slope: float) -> tuple[float, float]:
        return float((above[1] - slope * above[0]).min()), -float((below[1] + slope * below[0]).min())

    def width(slope: float) -> float:
        top, bottom = edges(slope)
        return top - bottom + 2 * resolution

    for _ in range(4):  # a sample that pairs two different rounds can seem to arrive before it left
        drift = _best(lambda slope: width(slope) - _CAUTION * abs(slope) * span)
        if width(drift) >= 0 or min(len(above[0]), len(below[0])) < 16:
            break
        above, below = _without_lowest(*above, drift), _without_lowest(*below, -drift)
    top, bottom = edges(drift)
    offset = round((top + bottom) / 2)
    if width(drift) < 0:  # no line fits: a clock was stepped, or wanders
        return Fit(0, offset, drift, round(bottom - top) + resolution, None)
    extremes = [_furthest(width, drift, limit) for limit in (-MOST_DRIFT, MOST_DRIFT)]
    error = max(abs(edge - offset) for slope in (drift, *extremes) for edge in edges(slope))
    drift_error = max(abs(slope - drift) for slope in extremes)
    return Fit(
        0, offset, drift, round(error) + resolution, drift_error if drift_error < MOST_DRIFT / 2 else None
    )


def _quickest(times: Floats, values: Floats) -> tuple[Floats, Floats]:
    """Thin out too many samples, keeping the lowest value of each few neighbours in time."""
    if (group := len(times) // _MOST_SAMPLES) < 2:
        return times, values
    rows = np.argsort(times)[: len(times) // group * group].reshape(-1, group)
    chosen = rows[np.arange(len(rows)), values[rows].argmin(axis=1)]
    return times[chosen], values[chosen]


def _without_lowest(times: Floats, values: Floats, slope: float) -> tuple[Floats, Floats]:
    kept = np.argsort(values - slope * times)[1 + len(times) // 500 :]
    return times[kept], values[kept]


def _best(concave: Callable[[float], float]) -> float:
    low, high = -MOST_DRIFT, MOST_DRIFT
    for _ in range(_STEPS):
        middle, step = (low + high) / 2, (high - low) / 100
        low, high = (
            (middle - step, high) if concave(middle - step) < concave(middle + step) else (low, middle + step)
        )
    return 0 if concave(0) >= concave(low) else low


def _furthest(width: Callable[[float], float], inside: float, outside: float) -> float:
    for _ in range(_STEPS):
        middle = (inside + outside) / 2
        inside, outside = (middle, outside) if width(middle) >= 0 else (inside, middle)
    return inside


def chained(count: int, fits: Mapping[tuple[int, int], Fit]) -> list[tuple[int, Fit]]:
    """Return, for each point, the first point that common packets link it to, and the surest fit."""
    links = {**fits, **{(other, one): each.reversed() for (one, other), each in fits.items()}}
    known: dict[int, tuple[int, Fit]] = {}
    for root in range(count):
        known.setdefault(root, (root, Fit()))
        while reachable := [
            (other, each if one == root else known[one][1].then(each))
            for (one, other), each in links.items()
            if one in known and other not in known
        ]:
            point, best = min(reachable, key=lambda pair: (pair[1].error is None, pair[1].error or 0))
            known[point] = root, best
    return [known[point] for point in range(count)]
