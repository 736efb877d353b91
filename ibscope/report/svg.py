"""The page's plots, as inline SVG. Their colours come from templates/page.css."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from markupsafe import Markup

from ibscope import units
from ibscope.report.axes import instant
from ibscope.report.pictures import Picture, Pictures, Point
from ibscope.report.templating import render
from ibscope.wire.psn import PSN_COUNT

_WIDTH, _HEIGHT = 900, 210
_LEFT, _RIGHT, _TOP, _BOTTOM = 84, 30, 12, 28
_RUNG = 30
_RAILS = 190, 860
_LONGEST_WORDS = 100
_KINDS = {"request": "request", "repeat": "repeated or late", "response": "ACK or response", "nak": "NAK"}


class Shape(NamedTuple):
    """One SVG element. `kind` is its CSS class."""

    tag: str
    kind: str
    attributes: dict[str, object]
    text: str = ""
    tooltip: str = ""


def shape(tag: str, kind: str, text: str = "", tooltip: str = "", **attributes: object) -> Shape:
    """Make a Shape with its coordinates rounded, and with hyphens for underscores in attribute names."""
    written = {
        name.replace("_", "-"): f"{value:.1f}" if isinstance(value, float) else value
        for name, value in attributes.items()
    }
    return Shape(tag, kind, written, text, tooltip)


def figure(title: str, height: int, shapes: Iterable[Shape]) -> Markup:
    return Markup(render("figure.svg", title=title, width=_WIDTH, height=height, shapes=shapes))


def label(x: float, y: float, words: str, anchor: str, kind: str, transform: str | None = None) -> Shape:
    return shape("text", kind, words, x=x, y=y, text_anchor=anchor, transform=transform)


def _line(x: float, y: float, to_x: float, to_y: float, kind: str) -> Shape:
    return shape("line", kind, x1=x, y1=y, x2=to_x, y2=to_y)


def _ticks(low: float, high: float) -> list[int]:
    magnitude = 10 ** math.floor(math.log10(max((high - low) / 5, 1)))
    step = next(magnitude * factor for factor in (1, 2, 5, 10) if magnitude * factor >= (high - low) / 5)
    return list(range(math.ceil(low / step) * step, int(high) + 1, step))


class _Axes:
    def __init__(self, span_ns: float, low: float, high: float, start_ns: int = 0) -> None:
        """Set the ranges. Times count from the capture's start, as everywhere on the page."""
        self._start = start_ns
        self._span, self._low, self._high = max(span_ns, 1), low, max(high, low + 1)

    def x(self, time: float) -> float:
        return _LEFT + min(max((time - self._start) / self._span, 0), 1) * (_WIDTH - _LEFT - _RIGHT)

    def y(self, value: float) -> float:
        return _HEIGHT - _BOTTOM - (value - self._low) / (self._high - self._low) * (_HEIGHT - _TOP - _BOTTOM)

    def grid(self, name: Callable[[int], str]) -> Iterator[Shape]:
        for value in _ticks(self._low, self._high):
            yield _line(_LEFT, self.y(value), _WIDTH - _RIGHT, self.y(value), "grid")
            yield label(_LEFT - 8, self.y(value) + 4, name(value), "end", "faint")
        end = self._start + self._span
        times = _ticks(self._start, end)
        for time in times:
            words = instant(time, end, times[1] - times[0] if times[1:] else 1) if time else "0"
            yield label(self.x(time), _HEIGHT - 8, words, "middle", "faint")


def throughput(pictures: Pictures) -> Markup:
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
    parts = [*axes.grid(units.rate), shape("polygon", "area", points=outline)]
    return figure(
        "Throughput over time",
        _HEIGHT,
        [*parts, *(_line(x, axes.y(0), x, axes.y(0) + 8, "mark") for x in marks)],
    )


def series(title: str, step_ns: int, values: dict[str, list[float]], name: Callable[[int], str]) -> Markup:
    """Plot lists of values at even steps of time, each under its CSS class."""
    axes = _Axes(step_ns * max(map(len, values.values())), 0, 1.05 * max(map(max, values.values())))
    parts = list(axes.grid(name))
    for kind, each in values.items():
        corners = ((axes.x((at + edge) * step_ns), axes.y(y)) for at, y in enumerate(each) for edge in (0, 1))
        outline = " ".join(f"{x:.1f},{y:.1f}" for x, y in corners)
        parts.append(shape("polyline", kind, points=outline, style="fill: none; stroke: var(--tone)"))
    return figure(title, _HEIGHT, parts)


def psns(points: list[Point], origin: int) -> Markup:
    start, values = min(point.time for point in points), [point.psn for point in points]
    axes = _Axes(
        max(point.time for point in points) - start, min(values) - 1, max(values) + 1, max(start - origin, 0)
    )
    dots = (
        shape(
            "circle",
            kind,
            tooltip=f"Frame {point.frame}",
            cx=axes.x(point.time - origin),
            cy=axes.y(point.psn),
            r=5 if kind == "nak" else 3,
        )
        for kind in _KINDS
        for point in points
        if point.kind == kind
    )
    return figure("PSN over time", _HEIGHT, [*axes.grid(lambda psn: str(psn % PSN_COUNT)), *dots])


def legend(points: list[Point]) -> dict[str, str]:
    """Return the CSS class and the meaning of each kind of point that is plotted."""
    present = {point.kind for point in points}
    return {kind: words for kind, words in _KINDS.items() if kind in present}


def ladder(picture: Picture, origin: int) -> Markup:
    rungs = sorted(picture.rungs.values())
    left, right = _RAILS
    parts = [
        label(left, 14, rungs[0].source, "middle", "host"),
        label(_WIDTH, 14, rungs[0].destination, "end", "host"),
    ]
    y = 24
    for rung, before in zip(rungs, [None, *rungs], strict=False):
        if before and (skipped := rung.position - before.position - 1):
            y += 22
            parts.append(
                label((left + right) / 2, y, f"⋯ {units.several(skipped, 'packet')} ⋯", "middle", "faint")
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
            shape("polygon", kind, points=f"{head},{y} {barb},{y - 4} {barb},{y + 4}"),
            label((left + right) / 2, y - 6, words, "middle", kind),
        ]
    return figure("Ladder diagram", y + 16, [*(_line(x, 22, x, y + 12, "rail") for x in _RAILS), *parts])
