"""A whole measurement: its trials, searches and checks."""

import contextlib
import re
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field, replace

from ibscope import units
from ibscope.errors import IbscopeError, ScenarioError
from ibscope.traffic.generate.registry import load_scenario
from ibscope.traffic.measure import limits, switch_tests
from ibscope.traffic.measure.remote import Listener
from ibscope.traffic.measure.results import FAIL, INCONCLUSIVE, Check, Measurement, Trial
from ibscope.traffic.measure.search import Search
from ibscope.traffic.measure.tables import Load
from ibscope.traffic.measure.templates import is_pause
from ibscope.traffic.measure.tester import Tester, check_flows, ethernet_port
from ibscope.traffic.scenario import values
from ibscope.traffic.scenario.drafts import Draft
from ibscope.traffic.scenario.schema import Limits, Scenario

SETTLE_NS = 10**9
_SEARCH_TRIAL_NS = 2 * 10**9
_SWITCH_TEST_LOAD = Load(share_of_line=0.02)


def parse_load(text: str) -> Load:
    """Read a bit rate such as 10G, a share of the line such as 50%, or packets a second such as 1000pps."""
    if not (match := re.fullmatch(r"\s*(\d{1,12}\.?\d*|\.\d+) ?(%|pps)\s*", text, re.ASCII)):
        return Load(bits_per_second=units.parse_bit_rate(text))
    if not (amount := float(match[1])) or (match[2] == "%" and amount > 100):
        raise IbscopeError(f"{text[:40]!r} is out of range; use above 0, and at most 100%")
    return Load(share_of_line=amount / 100) if match[2] == "%" else Load(pps=amount)


def parse_frame_sizes(text: str) -> tuple[int, ...]:
    return tuple(map(values.integer(64, 65535), text.split(",")))


def parse_tests(text: str) -> tuple[str, ...]:
    names = values.several(values.choice(*switch_tests.TESTS, "all"))(text)
    return tuple(name for name in switch_tests.TESTS if name in names or "all" in names)


@dataclass(frozen=True)
class Order:
    """What to measure."""

    ports: Sequence[str]
    load: Load = field(default_factory=Load)
    frame_sizes: Sequence[int] = ()
    duration_ns: int | None = None  # of each trial
    search: bool = False
    tests: Sequence[str] = ()
    settle_ns: int = SETTLE_NS  # how long to wait for a missing packet


class Run:
    """A measurement in progress. Any thread may read `result` and `current`, and set `stop`."""

    def __init__(self, draft: Draft, order: Order, notice: Callable[[str], None] = lambda _: None) -> None:
        if order.tests and (order.search or order.duration_ns or order.frame_sizes[1:]):
            raise IbscopeError("the switch tests take one frame size, and neither a search nor a duration")
        if order.tests and len(order.ports) != 2:
            raise IbscopeError("the switch tests need both ports on this host")
        if order.search or order.duration_ns:
            (draft := draft.copy()).make_endless(even_with_count=order.search)
        self._scenario, self._order, self._notice = load_scenario(draft), order, notice
        scenario, link = self._scenario, draft.tables.get("link", {})
        is_endless = any(flow.is_endless and not is_pause(flow) for flow in scenario.flows)
        if is_endless and not (order.duration_ns or order.search or order.tests):
            raise ScenarioError("the scenario never ends; give a duration, or each flow a count")
        if max((high for _, high in scenario.limits.flow or ()), default=0) > len(scenario.flows):
            raise ScenarioError(
                f"[limits]: flow: there are only {units.several(len(scenario.flows), 'flow')}"
            )
        self._line_rate = scenario.link.speed if "speed" in link else None
        self.result = Measurement(scenario.link.speed)
        self.current: Trial | None = None  # the trial that is running
        self.stop = threading.Event()

    def steps(self) -> Generator[None, None, None]:
        """Do the work, and yield ten times a second."""
        scenario, order = self._scenario, self._order
        with Tester(order.ports, scenario, self._line_rate, order.settle_ns, self._notice) as tester:
            tester.stop, self.result = self.stop, Measurement(tester.line_rate)
            sizes: Sequence[int | None] = order.frame_sizes or [None]
            for each in order.frame_sizes:
                tester.prepare(scenario, each)  # A size that cannot be sent is refused before any is.
            if scenario.faults or any(flow.cm for flow in scenario.flows):
                self._notice("measure sends no faults and no CM; `ibscope impair` puts faults into the path")
            for size in sizes:
                if not self.stop.is_set():
                    work = self._test if order.tests else self._search if order.search else self._plain
                    yield from work(tester, size)
        if self.stop.is_set():
            self.cut_short("the measurement was interrupted")

    def progress(self) -> str:
        if not (trial := self.current):
            return ""
        sent = sum(flow.sent for flow in trial.flows if not flow.is_pause)
        received = sum(flow.received for flow in trial.flows)
        return f"trial {len(self.result.trials) + 1}: {sent:,} sent, {received:,} received"

    def cut_short(self, reason: str) -> None:
        """Record that some work was not done, so that the checks which did pass are not taken for all."""
        self.result = replace(self.result, interrupted=True)
        if self._order.tests or self._scenario.limits != Limits():
            self._judge(Check("complete", INCONCLUSIVE, reason))

    def listening(self, on_ready: Callable[[], None]) -> Iterator[None]:
        """Be the receiving end for a sender on another host, and yield often."""
        check_flows(self._scenario, has_two_hosts=True)
        with (
            ethernet_port(self._order.ports[0]) as port,
            contextlib.closing(
                Listener(port, self._scenario, port.speed or self.result.line_rate_bps)
            ) as listener,
        ):
            on_ready()
            for _ in listener.serve():
                self.result = listener.result
                if self.stop.is_set():
                    break
                yield
            self.result = listener.result

    def _judge(self, *checks: Check) -> None:
        self.result = replace(self.result, checks=(*self.result.checks, *checks))

    def _trial(
        self, tester: Tester, scenario: Scenario, size: int | None, load: Load, duration_ns: int | None
    ) -> Generator[None, None, Trial]:
        with contextlib.closing(tester.trial(scenario, size, load, duration_ns)) as progress:
            try:
                while True:
                    self.current = next(progress)
                    yield
            except StopIteration as end:
                trial: Trial = end.value
        self.result, self.current = replace(self.result, trials=(*self.result.trials, trial)), None
        return trial

    def _plain(self, tester: Tester, size: int | None) -> Iterator[None]:
        trial = yield from self._trial(
            tester, self._scenario, size, self._order.load, self._order.duration_ns
        )
        self._judge(*limits.checks(self._scenario.limits, trial))

    def _search(self, tester: Tester, size: int | None) -> Iterator[None]:
        search, duration = Search(), self._order.duration_ns or _SEARCH_TRIAL_NS
        load = Load(share_of_line=1) if self._order.load == Load() else self._order.load
        while True:
            trial = yield from self._trial(tester, self._scenario, size, load, duration)
            if self.stop.is_set():
                return
            if not (rate := search.next_rate(len(self.result.trials) - 1, trial)):
                break
            load = Load(bits_per_second=rate)
        found = search.result()
        self.result = replace(self.result, searches=(*self.result.searches, found))
        if found.trial is None:
            verdict = FAIL if found.limited_by == "loss" else INCONCLUSIVE
            self._judge(Check(f"search at {found.frame_size} bytes", verdict, "no rate was lossless"))
        else:
            best, is_the_devices = self.result.trials[found.trial], found.limited_by == "loss"
            self._judge(*limits.checks(self._scenario.limits, best, is_the_devices))

    def _test(self, tester: Tester, size: int | None) -> Iterator[None]:
        has_rate = self._order.load != Load() or self._scenario.flows[0].rate
        load, trials = self._order.load if has_rate else _SWITCH_TEST_LOAD, []
        for scenario in switch_tests.scenarios(self._scenario, tester.line_rate):
            trials.append((yield from self._trial(tester, scenario, size, load, switch_tests.TRIAL_NS)))
            if self.stop.is_set():
                return
        found = switch_tests.evidence(trials[0], trials[1], tester.tables, tester.origin_ns)
        self._judge(*(Check(name, *switch_tests.TESTS[name](found)) for name in self._order.tests))
        self._judge(*limits.checks(self._scenario.limits, trials[0]))
