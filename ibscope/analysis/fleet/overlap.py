"""Counts once what several captures saw of one direction."""

from collections.abc import Mapping
from dataclasses import dataclass

from ibscope.analysis.fleet.summary import Direction

_GAP_SHARE = 256  # between rotated files, at most one part in so many of the sequence numbers is missing
_JITTER_NS = 1_000_000  # by which a sniffer's times may run backward


@dataclass(slots=True)
class _Series:
    """Rotated captures, each of which continues the direction where the one before left it."""

    names: list[str]
    first_psn: int
    psns: int
    last: Direction

    def gap_to(self, later: Direction) -> int | None:
        """Return how many PSNs lie before `later` (negative for repeats), or None if it is no sequel."""
        last, half = self.last, self.last.turn // 2
        gap = (later.first_psn - last.first_psn - last.psns + half) % last.turn - half
        jitter = min(_JITTER_NS, (last.last_time - last.first_time) // 100)
        is_later = later.first_time >= max(last.last_time - jitter, last.first_time + 1)
        is_near = -min(last.psns, later.psns) < 2 * gap and abs(gap) <= last.turn // _GAP_SHARE
        return gap if is_later and is_near else None

    def spans(self) -> list[tuple[int, int]]:
        turn = self.last.turn
        stop = self.first_psn + min(max(self.psns, 1), turn)
        return [(self.first_psn, min(stop, turn))] + [(0, stop - turn)] * (stop > turn)


class Overlap:
    """Combines several captures of a direction: rotated files add up, and two ends count once."""

    def __init__(self, views: Mapping[str, Direction]) -> None:
        """Chain the captures into series. `views` has the direction as each capture saw it."""
        self._series: list[_Series] = []
        self.gaps_at_seams: dict[str, int] = {}  # by capture: the open gaps that it leaves to the next
        for name, view in sorted(views.items(), key=lambda each: each[1].first_time):
            fits = [(each, gap) for each in self._series if (gap := each.gap_to(view)) is not None]
            if fits:
                series, gap = min(fits, key=lambda fit: (abs(fit[1]), -fit[0].last.last_time))
                if series.last.open_gaps:
                    self.gaps_at_seams[series.names[-1]] = series.last.open_gaps
                series.names.append(name)
                series.psns, series.last = series.psns + gap + view.psns, view
            else:
                self._series.append(_Series([name], view.first_psn, view.psns, view))

    def once(self, amounts: Mapping[str, int]) -> int:
        """Sum the captures' amounts, counting each series only for the PSNs that no other covered."""
        sums = [(sum(amounts.get(name, 0) for name in each.names), each) for each in self._series]
        (total, largest), *others = sorted(sums, key=lambda each: each[0], reverse=True)
        covered = largest.spans() if others else []
        for amount, series in others:
            new = spans = series.spans()
            for low, high in covered:
                new = [
                    (a, b)
                    for start, stop in new
                    for a, b in ((start, min(stop, low)), (max(start, high), stop))
                    if a < b
                ]
            covered += new
            total += amount * sum(b - a for a, b in new) // sum(b - a for a, b in spans)
        return max(total, *amounts.values())
