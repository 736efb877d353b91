"""Time budgets as bars of characters, which differ in shape as well as in colour."""

from collections.abc import Iterator
from itertools import accumulate

from ibscope import units
from ibscope.analysis.performance.measurements import Budget
from ibscope.tui.widgets.canvas import Span

_LOOKS = {
    "sending": ("█", "setup"),
    "resending": ("R", "repeat"),
    "paused": ("▒", "error"),
    "rate_limited": ("░", "warning"),
    "waiting": ("-", "note"),
    "idle": ("·", "muted"),
}


def _name(part: str) -> str:
    return part.replace("_", "-")


LEGEND = "  ".join(f"{mark} {_name(part)}" for part, (mark, _) in _LOOKS.items())


def bar(budget: Budget, width: int) -> str:
    ends = [round(width * total / max(budget.span_ns, 1)) for total in accumulate(budget.parts.values())]
    sizes = zip(budget.parts, [0, *ends], ends, strict=False)
    return "".join(_LOOKS[part][0] * (end - start) for part, start, end in sizes)


def largest(budget: Budget) -> str:
    part, time = max(budget.parts.items(), key=lambda each: each[1])
    return f"{time / max(budget.span_ns, 1):4.0%} {_name(part)}"


def lines(budget: Budget, width: int) -> Iterator[Span]:
    """Yield a line with a bar for each part that took any time."""
    for part, time in budget.parts.items():
        if time:
            share, (mark, ink) = time / budget.span_ns, _LOOKS[part]
            amount = f"{_name(part):12} {share:4.0%} {units.duration(time):>8}"
            yield f"{amount} {mark * round(share * width)}", ink
