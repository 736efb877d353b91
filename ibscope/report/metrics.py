"""Serves what `watch` has counted to Prometheus. No label holds anything from the wire."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ibscope import codes
from ibscope.analysis.diagnosis.findings import SEVERITIES
from ibscope.analysis.watching.keeper import Keeper
from ibscope.analysis.watching.watcher import Watcher
from ibscope.capture.live.stream import Live
from ibscope.errors import PortError


class Metrics(Collector):
    def __init__(self, watcher: Watcher, keeper: Keeper | None, live: Live | None) -> None:
        self._watcher, self._keeper, self._live = watcher, keeper, live

    def collect(self) -> Iterator[Metric]:
        watcher = self._watcher
        yield CounterMetricFamily("ibscope_packets", "Packets read.", watcher.packets)
        yield GaugeMetricFamily("ibscope_open_incidents", "Incidents not yet ended.", len(watcher.incidents))
        begun = CounterMetricFamily("ibscope_incidents", "Incidents begun.", labels=["code", "severity"])
        # Prometheus sees the first rise of a series only if it has seen the zero before it.
        zeros = {(code, severity): 0 for code in codes.TITLES for severity in SEVERITIES}
        for labels, count in sorted((zeros | dict(watcher.incidents.begun)).items()):
            begun.add_metric(labels, count)
        yield begun
        if self._keeper:
            kept = CounterMetricFamily("ibscope_kept_incidents", "Incidents to be saved.", labels=["outcome"])
            for outcome, count in self._keeper.outcomes.items():
                kept.add_metric([outcome], count)
            yield kept
        if self._live and (dropped := self._live.drops().buffer) is not None:
            yield CounterMetricFamily(
                "ibscope_missed_packets", "Packets that overflowed the buffer.", dropped
            )

    def serve(self, address: str, port: int) -> None:
        registry = CollectorRegistry()
        registry.register(self)
        try:
            start_http_server(port, address, registry)
        except OSError as error:
            raise PortError(f"{address} port {port}: cannot serve metrics: {error.strerror}") from None
