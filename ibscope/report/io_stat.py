"""tshark's `-z io,stat`: frames, bytes and a field's figures in each interval of time."""

import re
from collections.abc import Iterator

import numpy as np

from ibscope.analysis.passes import compile_filter
from ibscope.capture.constants import LENGTH
from ibscope.decode import registry
from ibscope.decode.batch import Batch
from ibscope.decode.grouping import runs_in_time
from ibscope.errors import IbscopeError
from ibscope.report.packets import CLOCKS, clock_time
from ibscope.terminal import printable

_MILLION = 1_000_000
_MOST_ROWS = _MILLION
_ENDLESS_NS = (1 << 63) - 1
_CALCULATION = re.compile(r"(FRAMES|BYTES|COUNT|SUM|MIN|MAX|AVG|LOAD)(?:\(([^)]*)\)(.*))?")


def _seconds(nanoseconds: int) -> str:
    whole, fraction = divmod((abs(nanoseconds) + 500) // 1000, _MILLION)
    return f"{'-' * (nanoseconds < 0)}{whole}.{fraction:06}"


class _Series:
    """One numbered column of the table. `cells` holds a count and a figure for each interval."""

    def __init__(self, text: str) -> None:
        self.title = printable(text) or "Frames and bytes"
        match = _CALCULATION.fullmatch(text)
        self.function, name, wanted = match.groups("") if match else ("", "", text)
        self.filter = compile_filter(wanted)
        self.field = None if self.function in ("", "FRAMES", "BYTES") else registry.field(name)
        if self.function == "LOAD" or (
            self.field and self.function != "COUNT" and self.field.type not in ("uint", "time")
        ):
            raise IbscopeError(f"-z io,stat cannot work out {text}; print the field with -T fields instead")
        self.headings = [self.function] if self.function else ["Frames", "Bytes"]
        self._is_time = self.function != "COUNT" and bool(self.field and self.field.type == "time")
        self.cells: dict[int, tuple[int, int]] = {}

    def observe(self, batch: Batch, firsts: np.ndarray, intervals: np.ndarray) -> None:
        """The batch is in runs of frames, each with its first row and its interval."""
        rows, values = self.field.column(batch) if self.field else (None, batch.records.table[:, LENGTH])
        if self.filter:
            mask = self.filter.mask(batch)
            kept = np.flatnonzero(mask if rows is None else mask[rows])
            rows, values = kept if rows is None else rows[kept], values[kept]
        if self.function == "COUNT":
            values = np.zeros(len(values), np.int64)
        elif self.field and self.field.bits > 32:
            values = values.astype(object)  # Python's integers cannot overflow.
        starts = firsts if rows is None else np.searchsorted(rows, firsts.astype(rows.dtype))
        counts = np.diff(starts, append=len(values))
        used = np.flatnonzero(counts)
        operation, combine = {"MIN": (np.minimum, min), "MAX": (np.maximum, max)}.get(
            self.function, (np.add, sum)
        )
        figures = operation.reduceat(values, starts[used]).tolist()
        for key, count, figure in zip(intervals[used].tolist(), counts[used].tolist(), figures, strict=True):
            old = self.cells.get(key)
            self.cells[key] = (old[0] + count, combine((old[1], figure))) if old else (count, figure)

    def figures(self, interval: int) -> list[str]:
        count, figure = self.cells.get(interval, (0, 0))
        others = {"": [count, figure], "FRAMES": [count], "COUNT": [count], "AVG": [figure // (count or 1)]}
        return list(map(_seconds if self._is_time else str, others.get(self.function, [figure])))


class IoStat:
    """Times are in microseconds, as they are in tshark's table."""

    def __init__(self, arguments: str, time_style: str) -> None:
        interval, _, columns = arguments.partition(",")
        if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]{0,6})?|\.[0-9]{1,6}", interval):
            raise IbscopeError("-z io,stat needs an interval in seconds, to six decimals, as in io,stat,0.1")
        self._interval = round(float(interval) * _MILLION)
        self._decimals = len(interval.partition(".")[2])
        self._series = [_Series(each.strip()) for each in columns.split(",")]
        self._duration = self._origin_ns = 0
        self._clock = time_style if time_style in CLOCKS else None
        needs = (part for each in self._series for part in (each.filter, each.field) if part)
        self.hindsight = frozenset[str]().union(*(part.hindsight for part in needs))

    def observe(self, batch: Batch) -> None:
        records, interval_ns = batch.records, 1000 * self._interval or _ENDLESS_NS
        firsts, intervals, latest_ns = runs_in_time(records.table, records.place.origin_ns, interval_ns)
        self._origin_ns = max(records.place.origin_ns, 0)
        self._duration = max(self._duration, (latest_ns + 500) // 1000)
        if self._interval and self._duration // self._interval > _MOST_ROWS:
            raise IbscopeError(f"-z io,stat would print over {_MOST_ROWS:,} rows; choose a longer interval")
        for each in self._series:
            each.observe(batch, firsts, intervals)

    def _times(self) -> tuple[str, str, list[str]]:
        """Return the duration, the interval and each row's label, rounded as tshark rounds them."""
        duration, interval = self._duration, self._interval
        is_whole = not 0 < interval <= duration
        decimals = (1 if duration >= 10 * _MILLION else 3) if is_whole else self._decimals
        unit = 10 ** (6 - decimals)
        end = duration + unit // 2 if duration % unit > unit // 2 else duration
        width = len(str(end // _MILLION))

        def seconds(time: int) -> str:
            return f"{time // _MILLION:{width}}" + f".{time % _MILLION:06}"[: decimals + bool(decimals)]

        starts = [seconds(each) for each in ([0] if is_whole else range(0, duration + 1, interval))]
        stops = [*starts[1:], seconds(end) if decimals else "Dur"]
        labels = [f"{start} <> {stop}" for start, stop in zip(starts, stops, strict=True)]
        total = seconds(end) if decimals else f"{duration / _MILLION:.6f}"
        return total, seconds(end if is_whole else interval), labels

    def lines(self) -> Iterator[str]:
        duration, interval, labels = self._times()
        title = "Interval"
        if style := self._clock:
            title, origin = "Date and time" if "d" in style else "Time", self._origin_ns // 10**9
            labels = [
                clock_time(origin + row * self._interval // _MILLION, style) for row in range(len(labels))
            ]
        headings = [name for each in self._series for name in each.headings]
        rows = [[n for each in self._series for n in each.figures(row)] for row in range(len(labels))]
        widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]
        first = max(len(title), *map(len, labels))
        remaining = iter(widths)
        numbers = f"| {'':{first}} |" + "".join(
            f"{number:<{sum(next(remaining) + 3 for _ in each.headings) - 1}}|"
            for number, each in enumerate(self._series, 1)
        )
        heading, *body = (
            f"| {label:{first}} |" + "".join(f" {n:>{w}} |" for n, w in zip(row, widths, strict=True))
            for label, row in zip([title, *labels], [headings, *rows], strict=True)
        )
        top = ["IO Statistics", "", f"Duration: {duration} secs", f"Interval: {interval} secs", ""]
        top += [f"{'Col' * (n == 1):3}{n:2}: {each.title}" for n, each in enumerate(self._series, 1)]
        width = max(len(heading), *(len(line) + 4 for line in top))
        width += 3 * (0 < width - len(heading) < 3)
        yield from ("", "=" * width, *(f"| {line:{width - 3}}|" for line in top), f"|{'-' * (width - 2)}|")
        for line in (numbers, heading, f"|{'-' * (len(heading) - 2)}|", *body):
            yield line if len(line) == width else f"{line:{width - 1}}|"
        yield "=" * width
