"""Judges trials by the limits in a scenario."""

from collections.abc import Iterator

from ibscope import units
from ibscope.traffic.measure.results import FAIL, INCONCLUSIVE, PASS, Check, FlowResult, Trial
from ibscope.traffic.scenario.schema import Limits

_COUNTS = ("duplicated", "reordered", "corrupted", "ce", "remarked")
_LIGHT = 0.9


def checks(limits: Limits, trial: Trial, is_highest: bool = False) -> Iterator[Check]:
    """`is_highest` says that a search has shown the device to lose packets at any higher rate."""
    for flow in trial.flows:
        is_chosen = not limits.flow or any(low <= flow.flow <= high for low, high in limits.flow)
        if is_chosen and not flow.is_pause:
            for key, verdict, reason in _judged(limits, trial, flow, is_highest):
                yield Check(f"{key} of flow {flow.flow} at {trial.frame_size} bytes", verdict, reason)


def _judged(
    limits: Limits, trial: Trial, flow: FlowResult, is_highest: bool
) -> Iterator[tuple[str, str, str]]:
    """Yield each limit's key, verdict and reason. What the tester missed can neither pass nor fail one."""

    def verdict(is_broken: bool, is_doubtful: bool) -> str:
        return FAIL if is_broken else INCONCLUSIVE if is_doubtful or not flow.sent else PASS

    missed = f", and {flow.unaccounted:,} more are unaccounted for" * bool(flow.unaccounted)
    if limits.loss is not None:
        allowed = round(limits.loss * flow.sent, 6)
        # A device that lost nothing of a lighter load has not shown that it carries the one asked for.
        is_light = not trial.rate_held and flow.sent_bps < _LIGHT * flow.offered_bps
        light = f", but the tester sent only {units.rate(flow.sent_bps)} of {units.rate(flow.offered_bps)}"
        reason = f"{flow.lost:,} of {flow.sent:,} were lost{missed}{light * is_light}"
        is_doubtful = flow.lost + flow.unaccounted > allowed or (is_light and not is_highest)
        yield (
            "loss",
            verdict(flow.lost > allowed, is_doubtful),
            f"{reason}; the limit is {100 * limits.loss:g}%",
        )
    for key in _COUNTS:
        if (most := getattr(limits, key)) is not None:
            count = getattr(flow, key)
            reason = f"{count:,} of {flow.received:,} received{missed}; the limit is {most:,}"
            yield key, verdict(count > most, count + flow.unaccounted > most or not flow.received), reason
    for name in ("p50", "p99", "max"):
        if (most := getattr(limits, key := f"latency_{name}")) is not None:
            took = getattr(flow.latency_ns, name, 0)
            found = units.duration(took) if took else "no latency was measured"
            yield key, verdict(took > most, not took), f"{found}; the limit is {units.duration(most)}"
    if limits.rate is not None:
        is_short = flow.received_bps < limits.rate
        is_ours = bool(flow.unaccounted) or (
            flow.sent_bps < limits.rate and not (flow.paused_ns or is_highest)
        )
        rates = f"{units.rate(flow.received_bps)} arrived of {units.rate(flow.sent_bps)} sent{missed}"
        yield (
            "rate",
            verdict(is_short and not is_ours, is_short),
            f"{rates}; the least is {units.rate(limits.rate)}",
        )
