"""A measurement as one HTML page that loads nothing and runs nothing."""

from collections.abc import Callable, Iterator, Sequence

from markupsafe import Markup

from ibscope import units
from ibscope.report import measurement as words
from ibscope.report.svg import Shape, figure, label, series, shape
from ibscope.report.templating import render
from ibscope.traffic.measure.results import Measurement, Trial

_TONES = ("note", "response", "warning", "error")  # The page has so many colours, so as many flows are drawn.
_BINS_PER_POINT = 16
_BAR, _BAR_LEFT, _BAR_LENGTH = 22, 190, 580


def _bars(title: str, bars: Sequence[tuple[str, float, str]], text: Callable[[float], str]) -> Markup:
    """Draw a bar for each name, value and CSS class."""
    longest = max(value for _, value, _ in bars) or 1
    parts: list[Shape] = []
    for place, (name, value, kind) in enumerate(bars):
        top, length = _BAR * place, _BAR_LENGTH * value / longest
        parts.append(label(_BAR_LEFT - 8, top + 15, name, "end", "faint"))
        parts.append(shape("rect", kind, x=_BAR_LEFT, y=top + 4, width=length, height=_BAR - 8))
        parts.append(label(_BAR_LEFT + length + 8, top + 15, text(value), "start", "faint"))
    return figure(title, _BAR * len(bars), parts)


def _trial_plots(trial: Trial) -> Iterator[tuple[str, dict[str, str], Markup]]:
    """Yield each plot's caption, legend and picture."""
    drawn = dict(zip(_TONES, (flow for flow in trial.flows if any(flow.timeline)), strict=False))
    legend, step = {tone: f"flow {flow.flow}" for tone, flow in drawn.items()}, trial.bin_ns * _BINS_PER_POINT
    rates = {
        tone: [
            1e9 * sum(flow.timeline[at : at + _BINS_PER_POINT]) / step
            for at in range(0, len(flow.timeline), _BINS_PER_POINT)
        ]
        for tone, flow in drawn.items()
    }
    if rates:
        yield (title := "Packets received a second"), legend, series(title, step, rates, "{:,}".format)
    latencies = [
        (f"flow {flow.flow}, {name}", getattr(flow.latency_ns, name), tone)
        for tone, flow in drawn.items()
        for name in ("min", "p50", "p90", "p99", "max")
        if flow.latency_ns
    ]
    if latencies:
        yield "Latency", {}, _bars("Latency", latencies, units.duration)


def _overall_plots(result: Measurement) -> Iterator[tuple[str, dict[str, str], Markup]]:
    if result.searches:
        found = [(f"{each.frame_size:,} bytes", each.lossless_bps, "response") for each in result.searches]
        yield (title := "The highest lossless rate"), {}, _bars(title, found, units.rate)
    if result.trials[1:]:
        rates = [
            (
                f"{number}: {trial.frame_size:,} bytes",
                trial.sent_bps,
                "error" if trial.lost else "warning" if trial.unaccounted else "response",
            )
            for number, trial in enumerate(result.trials, 1)
        ]
        legend = {"response": "no loss", "error": "loss", "warning": "packets unaccounted for"}
        yield (title := "The rate sent in each trial"), legend, _bars(title, rates, units.rate)


def page(result: Measurement, name: str) -> str:
    trials = [
        (
            words.trial_title(trial),
            list(map(words.flow_cells, trial.flows)),
            words.remarks(trial),
            _trial_plots(trial),
        )
        for trial in words.detailed_trials(result)
    ]
    return render(
        "measurement.html",
        name=name,
        headline=words.headline(result),
        overview=f"The line's rate is {units.rate(result.line_rate_bps)}.",
        checks=[(check.verdict, check.name, check.reason) for check in result.checks],
        searches=list(map(words.throughput, result.searches)),
        search_headings=words.SEARCH_HEADINGS,
        search_rows=list(map(words.search_cells, result.trials)),
        plots=_overall_plots(result),
        headings=words.HEADINGS,
        trials=trials,
    )
