"""Tells a new survey which connections had been answering, since it may see only their retries."""

from collections.abc import Iterable
from dataclasses import replace

from ibscope.analysis.diagnosis.findings import LIKELY, Finding
from ibscope.analysis.tracking.flows import Flow


class Handover:
    def __init__(self) -> None:
        self._answered: set[tuple[str, str]] = set()  # a sender's address, and the QP that it sends to

    def take(self, flows: Iterable[Flow]) -> None:
        """Learn from a survey that is over, and forget the connections that it did not meet."""
        self._answered = {
            key
            for each in flows
            for key in ((each.a.address, str(each.b)), (each.b.address, str(each.a)))
            if each.latency_ns or key in self._answered
        }

    def corrected(self, finding: Finding) -> Finding:
        sender, _, receiver = (finding.connection or "").partition(" ↔ ")
        if finding.code != "never-answered" or (sender.partition(" ")[0], receiver) not in self._answered:
            return finding
        return replace(
            finding,
            code="stopped-answering",
            confidence=LIKELY,
            summary=f"{receiver} had been answering, but {finding.count:,} or more retries had no answer.",
            advice="Check whether the receiving process exited or its QP failed, then its link, the path MTU"
            " and pause counters on the path.",
        )
