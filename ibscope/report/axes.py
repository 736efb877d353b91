"""Labels for the time axes of plots."""

import math

_UNITS = (1e9, "s"), (1e6, "ms"), (1e3, "µs"), (1, "ns")


def instant(time: float, end: float, step: float) -> str:
    """Format a time in the unit that suits the axis's end, with digits enough to show one `step`."""
    scale, unit = next((each for each in _UNITS if end >= each[0]), _UNITS[-1])
    return f"{time / scale:.{max(math.ceil(math.log10(scale / step)), 0)}f} {unit}"
