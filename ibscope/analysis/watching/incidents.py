"""Decides which findings are news."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable

from ibscope import limits
from ibscope.analysis.diagnosis.findings import Finding

_PORT = re.compile(r" (QP|port) \S+$")


def hosts_of(finding: Finding) -> frozenset[str]:
    return frozenset(_PORT.sub("", end) for end in (finding.connection or "").split(" ↔ ") if end)


def incident_of(finding: Finding) -> Hashable:
    """Return what the findings of one incident share: a fault, and the hosts or the port that have it."""
    hosts = hosts_of(finding)
    place = (
        () if hosts else tuple(finding.details.get(key) for key in ("source", "agent", "output", "reason"))
    )
    return finding.code, finding.severity, hosts, place


class Incidents:
    def __init__(self) -> None:
        self.begun: Counter[tuple[str, str]] = Counter()  # by code and severity
        self._open: dict[Hashable, tuple[int, int]] = {}  # each one's count, and when that last changed
        self._unconfirmed: set[Hashable] = set()

    def __len__(self) -> int:
        return len(self._open)

    @property
    def has_unconfirmed(self) -> bool:
        return bool(self._unconfirmed)

    def update(self, findings: Iterable[Finding], now_ns: int, is_final: bool) -> list[Finding]:
        """Take all the present findings, worst first, and return one for each incident that begins.

        A finding must last for two updates, since the next packets may explain it differently.
        """
        groups: dict[Hashable, list[Finding]] = {}
        for finding in findings:
            groups.setdefault(incident_of(finding), []).append(finding)
        news, unconfirmed = [], set()
        for key, group in groups.items():
            count = sum(each.count for each in group)
            if key in self._open:
                if count != self._open[key][0]:
                    del self._open[key]  # so that the table stays in order of time
                    self._open[key] = count, now_ns
            elif is_final or key in self._unconfirmed:
                self._open[key] = count, now_ns
                self.begun[group[0].code, group[0].severity] += 1
                news.append(group[0])
            else:
                unconfirmed.add(key)
        self._unconfirmed = unconfirmed
        return news

    def close(self, quiet_since_ns: int) -> None:
        """End the incidents that have not recurred since then, and the stalest if there are too many."""
        recent = [each for each in self._open.items() if each[1][1] >= quiet_since_ns]
        self._open = dict(recent[-limits.WATCHED_INCIDENTS :])
