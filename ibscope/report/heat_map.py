"""Draws the faults by sender and receiver. In a large fleet, neighbouring addresses share a cell."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from markupsafe import Markup

from ibscope.analysis.fleet.results import Pair
from ibscope.analysis.host_rings import named
from ibscope.report.fleet import fault_words
from ibscope.report.svg import Shape, figure, label, shape
from ibscope.units import several

MOST_CELLS = 64  # along a side
_SIDE = 700
_LARGEST_CELL = 34
_LABEL_PITCH = 16
_CHARACTER = 7.5


def hosts_per_cell(hosts: Sequence[str]) -> int:
    return math.ceil(len(hosts) / MOST_CELLS)


def heat_map(hosts: Sequence[str], pairs: Sequence[Pair], marked: Sequence[str]) -> Markup:
    """Draw the matrix. A cell shows the first of its `pairs`; the `marked` hosts are labelled first."""
    step = hosts_per_cell(hosts)
    places = {host: index // step for index, host in enumerate(hosts)}
    count = math.ceil(len(hosts) / step)
    margin = _CHARACTER * max(len(named(host)) for host in hosts) + 14
    size = min(_LARGEST_CELL, min(_SIDE, 890 - margin) / count)
    cells: dict[tuple[int, int], list[Pair]] = defaultdict(list)
    for pair in pairs:
        if pair.source in places and pair.destination in places:
            cells[places[pair.source], places[pair.destination]].append(pair)
    worst = max((inside[0].score for inside in cells.values() if inside[0].severity == "warning"), default=0)
    side = count * size
    parts = [shape("rect", "frame", x=margin, y=margin, width=side, height=side)]
    labels = {places[host]: host for host in reversed(marked) if host in places}
    for index in labels:
        at = margin + index * size
        across = f"M{margin} {at:.1f}h{side:.1f}v{size:.1f}H{margin}z"
        down = f"M{at:.1f} {margin}v{side:.1f}h{size:.1f}V{margin}z"
        parts.append(shape("path", "band", d=across + down))
    for (row, column), inside in cells.items():
        kind = inside[0].severity or "fine"
        shade = f"{0.25 + 0.75 * inside[0].score / max(worst, 1):.2f}" if kind == "warning" else None
        x, y = margin + column * size + 0.5, margin + row * size + 0.5
        parts.append(
            shape(
                "rect", kind, tooltip=_words(inside), x=x, y=y, width=size - 1, height=size - 1, opacity=shade
            )
        )
    parts += _labels(hosts[::step], labels, margin, size)
    return figure("Faults by sender and receiver", round(margin + side + 4), parts)


def _words(inside: list[Pair]) -> str:
    worst, faulty = inside[0], sum(bool(pair.faults) for pair in inside)
    words = f"{named(worst.source)} → {named(worst.destination)}: {fault_words(worst.faults) or 'no fault'}"
    return words + (
        f"; {faulty:,} of the {several(len(inside), 'pair')} here have faults" if inside[1:] else ""
    )


def _labels(firsts: Sequence[str], marked: dict[int, str], margin: float, size: float) -> Iterator[Shape]:
    """Yield as many host labels as fit, the marked ones first."""
    gap = math.ceil(_LABEL_PITCH / size)
    taken: list[int] = []
    for index in (*reversed(marked), *range(0, len(firsts), gap)):
        if all(abs(index - other) >= gap for other in taken):
            taken.append(index)
            words, kind = named(marked.get(index, firsts[index])), "evidence" if index in marked else "faint"
            middle = margin + (index + 0.5) * size + 4
            yield label(margin - 6, middle, words, "end", kind)
            yield label(6 - margin, middle, words, "start", kind, "rotate(-90)")
