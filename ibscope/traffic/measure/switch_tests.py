"""The built-in tests of a lossless switch.

Two priorities cross the switch, once undisturbed and once while the receiving port pauses the first. The
pause also fills the first one's queue, which is the only load that a single sending port can put on it.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ibscope import units
from ibscope.errors import ScenarioError
from ibscope.traffic.measure import constants as c
from ibscope.traffic.measure.results import FAIL, INCONCLUSIVE, PASS, FlowResult, Trial
from ibscope.traffic.measure.tables import Tables
from ibscope.traffic.measure.templates import is_pause
from ibscope.traffic.scenario.schema import Flow, Scenario
from ibscope.traffic.scenario.values import ENDLESS

TRIAL_NS = 900_000_000
_PAUSE_START_NS = _PAUSE_NS = 300_000_000
_LONGEST_INTERVAL_NS = 5_000_000
_GRACE_NS = 2_000_000  # for the pause to take effect, and for what was already on its way
_FEWEST_PACKETS = 20
_OTHER_DSCPS = 10, 18


def _priority(flow: Flow) -> int:
    return flow.dscp >> 3 if flow.priority is None else flow.priority


def scenarios(scenario: Scenario, line_rate: int) -> tuple[Scenario, Scenario]:
    """Return the calm scenario and the paused one. The first flow is the lossless one."""
    flows = [
        replace(flow, count=ENDLESS, start=0, interval=0) for flow in scenario.flows if not is_pause(flow)
    ]
    first, paused = flows[0], _priority(flows[0])
    if len(flows) == 1:
        dscp = next(each for each in _OTHER_DSCPS if each >> 3 != paused)
        priority = None if first.priority is None else dscp >> 3
        flows.append(replace(first, dscp=dscp, priority=priority, dst_qp=None))
    if all(_priority(flow) == paused for flow in flows):
        raise ScenarioError(f"every flow has priority {paused}; the switch tests need a second priority")
    pause = Flow(src=first.dst, dst=first.src, op=("pfc",), priority=paused, start=_PAUSE_START_NS)
    interval = max(min(pause.pause_ns(line_rate) // 8, _LONGEST_INTERVAL_NS), 1000)
    pause = replace(pause, interval=interval, count=_PAUSE_NS // interval)
    return replace(scenario, flows=tuple(flows)), replace(scenario, flows=(*flows, pause))


class Evidence(NamedTuple):
    calm: Trial
    paused: Trial
    priorities: list[int]  # of the flows
    pause_ns: int  # for how long the pause was in force for certain
    arrived: list[int]  # of each flow, in that time
    due: list[float]  # what each flow offered in that time
    stretches: int  # into how many that time is split

    @property
    def is_enough(self) -> bool:
        return min(self.due) >= _FEWEST_PACKETS and not self.paused.tester_dropped

    @property
    def has_stopped(self) -> bool:
        return self.arrived[0] <= self.stretches  # A frame that has begun is finished.


def evidence(calm: Trial, paused: Trial, tables: Tables, origin_ns: int) -> Evidence:
    """Count arrivals only while the pause was in force, since a tester that is held up lets it lapse."""
    lane = tables.lanes[-1]
    times = tables.departures[lane[c.FIRST_STREAM] * tables.window :][: min(lane[c.SENT], tables.window)]
    # A frame leaves after its own time and before the next one's.
    lapses = np.flatnonzero(times[2:] - times[:-2] > tables.flows[-1].quanta * tables.quantum_ps // 1000) + 1
    spans = [
        range(
            -(-int(run[1] + _GRACE_NS - origin_ns) // paused.bin_ns),
            int(run[-1] - origin_ns) // paused.bin_ns,
        )
        for run in np.split(times, lapses)
        if len(run) > 2 and lane[c.SENT] <= tables.window
    ]
    spans, flows = [span for span in spans if span], paused.flows[:-1]
    pause_ns = paused.bin_ns * sum(map(len, spans))
    return Evidence(
        calm,
        paused,
        [path.priority for path in tables.paths[:-1]],
        pause_ns,
        [sum(sum(flow.timeline[span.start : span.stop]) for span in spans) for flow in flows],
        [pps * pause_ns / 1e9 for pps in tables.offered_pps[:-1]],
        len(spans),
    )


def _too_little(found: Evidence) -> tuple[str, str]:
    if found.paused.tester_dropped:
        return INCONCLUSIVE, f"the tester dropped {found.paused.tester_dropped:,} packets; lower the rate"
    return INCONCLUSIVE, (
        f"the tester kept the pause up for {units.duration(found.pause_ns)}, in which too few packets "
        "were due; raise the rate, or use an idle host"
    )


def _loss(flow: FlowResult) -> str:
    return f"lost {flow.lost:,} of {units.several(flow.sent, 'packet')}"


def _pause(found: Evidence) -> tuple[str, str]:
    flow, name = found.paused.flows[0], f"priority {found.priorities[0]}"
    span = units.duration(found.pause_ns)
    if not found.has_stopped:
        return FAIL, f"{name} did not stop: {found.arrived[0]:,} packets arrived in {span} of pause"
    if flow.lost:
        calm = found.calm.flows[0].lost
        return FAIL, f"{name} {_loss(flow)} when paused" + f", and {calm:,} when not" * bool(calm)
    if not found.is_enough:
        return _too_little(found)
    return PASS, f"{name} stopped for {span} and lost nothing"


def _isolation(found: Evidence) -> tuple[str, str]:
    others = [at for at, priority in enumerate(found.priorities) if priority != found.priorities[0]]
    when = f"while priority {found.priorities[0]} was paused"
    for at in others:
        name, flow = f"priority {found.priorities[at]}", found.paused.flows[at]
        if flow.lost:
            return FAIL, f"{name} {_loss(flow)} {when}, and {found.calm.flows[at].lost:,} when it was not"
        if found.is_enough and found.arrived[at] < found.due[at] / 2:
            if not flow.paused_ns and flow.sent_bps < 0.9 * flow.offered_bps:
                return INCONCLUSIVE, f"the tester could not keep up the rate of {name}; lower the rate"
            return FAIL, f"{name} delivered {found.arrived[at]:,} of {found.due[at]:,.0f} packets {when}"
    if not found.is_enough:
        return _too_little(found)
    return PASS, f"{sum(found.arrived[at] for at in others):,} packets of other priorities arrived {when}"


def _ecn(found: Evidence) -> tuple[str, str]:
    calm, loaded = found.calm.flows[0], found.paused.flows[0]
    if calm.ce > calm.received / 100:
        return FAIL, f"{calm.ce:,} of {calm.received:,} packets were marked CE with no queue"
    if loaded.ce > 2 * calm.ce:
        return PASS, f"{loaded.ce:,} packets were marked CE behind the pause, and {calm.ce:,} without it"
    if not found.is_enough:
        return _too_little(found)
    if not found.has_stopped or not loaded.received:
        return INCONCLUSIVE, "the pause held no packets back, so there was no queue to mark"
    queue = units.size(found.due[0] * (found.paused.frame_size - 4))
    return FAIL, f"marks did not begin although {queue} was offered to the paused queue"


def _dscp(found: Evidence) -> tuple[str, str]:
    for flow in (*found.calm.flows, *found.paused.flows):
        if flow.remarked:
            return (
                FAIL,
                f"{flow.remarked:,} of flow {flow.flow}'s {flow.received:,} packets changed DSCP or PCP",
            )
    if silent := [flow.flow for flow in found.calm.flows if flow.received == flow.corrupted]:
        return INCONCLUSIVE, f"no packet of flow {silent[0]} arrived intact"
    return PASS, "every packet kept its DSCP and PCP"


TESTS: dict[str, Callable[[Evidence], tuple[str, str]]] = {
    "pause": _pause,
    "isolation": _isolation,
    "ecn": _ecn,
    "dscp": _dscp,
}
