"""The page's plots, as inline SVG. Their colours come from page.css."""

import math
from collections.abc import Callable, Iterable, Iterator
from html import escape

from ibscope import units
from ibscope.report.axes import instant
from ibscope.report.pictures import Picture, Pictures, Point
from ibscope.terminal import printable

_WIDTH, _HEIGHT = 900, 210
_LEFT, _RIGHT, _TOP, _BOTTOM = 84, 30, 12, 28
_RUNG = 30
_RAILS = 190, 860
_LONGEST_WORDS = 100
_KINDS = {"request": "request", "repeat": "repeated or late", "response": "ACK or response", "nak": "NAK"}


def safe(text: object) -> str:
    return escape(printable(str(text)))


def figure(title: str, height: int, parts: Iterable[str]) -> str:
    return f'<svg viewBox="0 0 {_WIDTH} {height}" role="img" aria-label="{title}">{"".join(parts)}</svg>'


def label(x: float, y: float, words: object, anchor: str = "start", kind: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" class="{kind}">{safe(words)}</text>'


def _line(x: float, y: float, to_x: float, to_y: float, kind: str) -> str:
    return f'<line x1="{x:.1f}" y1="{y:.1f}" x2="{to_x:.1f}" y2="{to_y:.1f}" class="{kind}"/>'


def _ticks(low: float, high: float) -> list[int]:
    magnitude = 10 ** math.floor(math.log10(max((high - low) / 5, 1)))
    step = next(magnitude * factor for factor in (1, 2, 5, 10) if magnitude * factor >= (high - low) / 5)
    return list(range(math.ceil(low / step) * step, int(high) + 1, step))


class _Axes:
    def __init__(self, span_ns: float, low: float, high: float, start_ns: int = 0) -> None:
        """Times count from the capture's start, as everywhere on the page."""
        self._start = start_ns
        self._span, self._low, self._high = max(span_ns, 1), low, max(high, low + 1)

    def x(self, time: float) -> float:
        return _LEFT + min(max((time - self._start) / self._span, 0), 1) * (_WIDTH - _LEFT - _RIGHT)

    def y(self, value: float) -> float:
        return _HEIGHT - _BOTTOM - (value - self._low) / (self._high - self._low) * (_HEIGHT - _TOP - _BOTTOM)

    def grid(self, name: Callable[[int], str]) -> Iterator[str]:
        for value in _ticks(self._low, self._high):
            yield _line(_LEFT, self.y(value), _WIDTH - _RIGHT, self.y(value), "grid")
            yield label(_LEFT - 8, self.y(value) + 4, name(value), "end", "faint")
        end = self._start + self._span
        times = _ticks(self._start, end)
        for time in times:
            words = instant(time, end, times[1] - times[0] if times[1:] else 1) if time else "0"
            yield label(self.x(time), _HEIGHT - 8, words, "middle", "faint")


def throughput(pictures: Pictures) -> str:
    rates = (8e9 * pictures.buckets / pictures.bucket_ns).tolist()
    axes = _Axes(pictures.bucket_ns * len(rates), 0, 1.05 * max(rates))
    corners = [
        (axes.x((place + edge) * pictures.bucket_ns), axes.y(rate))
        for place, rate in enumerate(rates)
        for edge in (0, 1)
    ]
    outline = " ".join(
        f"{x:.1f},{y:.1f}" for x, y in [(_LEFT, axes.y(0)), *corners, (_WIDTH - _RIGHT, axes.y(0))]
    )
    marks = (axes.x(time - pictures.origin) for time in pictures.evidence_times.values())
    parts = [*axes.grid(units.rate), f'<polygon points="{outline}" class="area"/>']
    return figure(
        "Throughput over time",
        _HEIGHT,
        [*parts, *(_line(x, axes.y(0), x, axes.y(0) + 8, "mark") for x in marks)],
    )


def psns(points: list[Point], origin: int) -> str:
    start, values = min(point.time for point in points), [point.psn for point in points]
    axes = _Axes(
        max(point.time for point in points) - start, min(values) - 1, max(values) + 1, max(start - origin, 0)
    )
    dots = (
        f'<circle cx="{axes.x(point.time - origin):.1f}" cy="{axes.y(point.psn):.1f}"'
        f' r="{5 if kind == "nak" else 3}" class="{kind}"><title>Frame {point.frame}</title></circle>'
        for kind in _KINDS
        for point in points
        if point.kind == kind
    )
    return figure("PSN over time", _HEIGHT, [*axes.grid(lambda psn: str(psn % (1 << 24))), *dots])


def legend(points: list[Point]) -> str:
    present = {point.kind for point in points}
    return " ".join(
        f'<span class="key {kind}">{words}</span>' for kind, words in _KINDS.items() if kind in present
    )


def ladder(picture: Picture, origin: int) -> str:
    rungs = sorted(picture.rungs.values())
    left, right = _RAILS
    parts, y = (
        [
            label(left, 14, rungs[0].source, "middle", "host"),
            label(_WIDTH, 14, rungs[0].destination, "end", "host"),
        ],
        24,
    )
    for rung, before in zip(rungs, [None, *rungs], strict=False):
        if before and rung.position > before.position + 1:
            y += 22
            parts.append(
                label(
                    (left + right) / 2,
                    y,
                    f"⋯ {units.several(rung.position - before.position - 1, 'packet')} ⋯",
                    "middle",
                    "faint",
                )
            )
        y += _RUNG
        kind = "evidence" if rung.frame in picture.finding.frames else "rung"
        tail, head = _RAILS if rung.source == rungs[0].source else _RAILS[::-1]
        barb = head + (9 if head < tail else -9)
        words = rung.words if len(rung.words) <= _LONGEST_WORDS else rung.words[: _LONGEST_WORDS - 1] + "…"
        parts += [
            label(58, y + 4, f"#{rung.frame}", "end", kind),
            label(left - 12, y + 4, f"{max(rung.time - origin, 0) / 1e9:.6f} s", "end", "faint"),
            _line(tail, y, head, y, kind),
            f'<polygon points="{head},{y} {barb},{y - 4} {barb},{y + 4}" class="{kind}"/>',
            label((left + right) / 2, y - 6, words, "middle", kind),
        ]
    return figure("Ladder diagram", y + 16, [*(_line(x, 22, x, y + 12, "rail") for x in _RAILS), *parts])
