"""What one survey leaves to the next, which sees only the end of a fault that spans the change."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace

from ibscope.analysis.diagnosis.findings import LIKELY, SEVERITIES, Finding
from ibscope.analysis.tracking.flows import Flow
from ibscope.analysis.watching.incidents import hosts_of


class Legacy:
    def __init__(self) -> None:
        self._next_frame = 0  # the first that the earlier survey did not see
        self._explained: dict[Hashable, set[tuple[str, str]]] = {}  # codes and severities, by hosts
        self._answered: set[tuple[str, str]] = set()  # a sender's address, and the QP that it sends to

    def take(self, found: Iterable[Finding], flows: Iterable[Flow], next_frame: int) -> None:
        """Learn from a survey that is over, and forget the connections that it did not meet."""
        self._next_frame, self._explained = next_frame, defaultdict(set)
        for each in found:
            if each.connection and (each.status or each.repeated_bytes) and not each.caused_by:
                self._explained[hosts_of(each)].add((each.code, each.severity))
        self._answered = {
            key
            for each in flows
            for key in ((each.a.address, str(each.b)), (each.b.address, str(each.a)))
            if each.latency_ns or key in self._answered
        }

    def applied(self, found: Iterable[Finding]) -> Iterator[Finding]:
        """Correct the findings that come of a survey's late start."""
        return (self._corrected(each) for each in found if not self._is_retold(each))

    def _is_retold(self, finding: Finding) -> bool:
        """Return whether it is another account of retries whose beginning the earlier survey explained."""
        earlier = self._explained.get(hosts_of(finding), ())
        return (
            bool(finding.status or finding.repeated_bytes)
            and min(finding.frames, default=self._next_frame) < self._next_frame
            and (finding.code, finding.severity) not in earlier
            and any(SEVERITIES.index(each) <= SEVERITIES.index(finding.severity) for _, each in earlier)
        )

    def _corrected(self, finding: Finding) -> Finding:
        sender, _, receiver = (finding.connection or "").partition(" ↔ ")
        if finding.code != "never-answered" or (sender.partition(" ")[0], receiver) not in self._answered:
            return finding
        return replace(
            finding,
            code="stopped-answering",
            confidence=LIKELY,
            summary=f"{receiver} had been answering, but then {finding.count:,} or more retries had no answer.",
            advice="Check whether the receiving process exited or its QP failed, then its link, the path MTU"
            " and pause counters on the path.",
        )
