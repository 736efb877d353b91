"""Reads logs line by line, and counts their failures in bounded memory."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from ibscope import limits
from ibscope.analysis.diagnosis.findings import Consulted
from ibscope.analysis.diagnosis.logs import Mention, mention_in
from ibscope.analysis.evidence.records import Alias, Failure, Format, Line, LinkUp, Record
from ibscope.analysis.evidence.statuses import LOCAL, code_of
from ibscope.analysis.evidence.times import Time, time_of
from ibscope.discovery import offered

SOON_SECONDS = 300  # A failure that comes later is not put down to a link or an adapter.
_FORMATS: list[type[Format]] = offered("ibscope.analysis.evidence.logs", "FORMATS")
# A line that no format understands may still tell of a failure, if it has one of each of these.
_SUBJECTS = [
    "rdma",
    "mlx",
    "ibv_",
    "infiniband",
    "roce ",
    "qp",
    "cqe",
    "wqe",
    "gid",
    "lid=",
    "completion",
    "nccl warn",
    "ucx",
    "libfabric",
    "nvme",
]
_ALARM = re.compile(r"\bwarn|error|\berr\b|fail|exceeded|time[d ]*out|fatal|wqe\[|insufficient power")
_MOST_SPELLS = 16  # of one failure; the last one grows to hold any further ones
_BACKTRACE = re.compile(r"\.so[.\d]*\(")


def _lines_with(block: str, cues: Iterable[str]) -> set[int]:
    """Return the places of the lines that have any of the cues. That is much faster than trying each line."""
    places = set()
    for cue in cues:
        place = start = 0
        while (at := block.find(cue, start)) >= 0:
            place += block.count("\n", start, at)
            places.add(place)
            if (start := block.find("\n", at)) < 0:
                break
    return places


@dataclass(slots=True)
class Spell:
    """Repeats of a failure that came close together."""

    first: Time
    last: Time
    back_up: Time | None = None  # of a link, after its last fall


@dataclass(slots=True)
class Seen:
    """How often one failure was logged in one file, and where first."""

    failure: Failure
    file: str
    program: str
    line: int
    time: Time | None
    last_time: Time | None
    count: int = 0
    down_seconds: float | None = None  # the longest, of a link that came back
    spells: list[Spell] = field(default_factory=list)  # of a failure inside a host

    def note(self, time: Time) -> None:
        last = self.spells[-1] if self.spells else None
        if last and (len(self.spells) >= _MOST_SPELLS or 0 <= time.after(last.last) < SOON_SECONDS):
            last.last, last.back_up = time, None
        else:
            self.spells.append(Spell(time, time))


class Tally:
    def __init__(self) -> None:
        self.seen: dict[tuple[str, Failure], Seen] = {}
        self.hosts: dict[str, str] = {}  # by address; empty for an address that several hosts claim
        self.mentions: set[Mention] = set()  # of the error lines that were not understood
        self.is_full = False
        self._down: dict[tuple[str, str, str], Seen] = {}

    def read(self, name: str, blocks: Iterable[str]) -> Consulted:
        """Read a log, given as blocks of whole lines."""
        formats = [each() for each in _FORMATS]
        programs: dict[str, None] = {}
        lines = understood = alarming = first_alarming = start = 0
        for block in blocks:
            readers: dict[int, list[Format]] = defaultdict(list)
            for each in formats:
                for place in _lines_with(block, each.CUES):
                    readers[place].append(each)
            about_rdma = _lines_with(block.lower(), _SUBJECTS)
            texts = block.split("\n")
            lines += sum(map(bool, map(str.strip, texts)))
            for place in sorted({*readers, *about_rdma}):
                number = start + place + 1
                line, is_understood = Line(number, texts[place][: limits.LOG_LINE]), False
                for each in readers.get(place, ()):
                    if (records := each.read(line)) is not None:
                        is_understood, programs[each.NAME] = True, None
                        for record in records:
                            self._add(record, name, each.NAME, line)
                understood += is_understood
                if not is_understood and place in about_rdma and self._is_alarming(texts[place]):
                    alarming, first_alarming = alarming + 1, first_alarming or number
            start += len(texts)
        for each in formats:
            for failure in each.finish():
                self._add(failure, name, each.NAME, Line(start, ""))
        return Consulted(
            name, "log", list(programs), understood, lines - understood, alarming, first_alarming
        )

    def _is_alarming(self, text: str) -> bool:
        lowered = text.lower()
        if not _ALARM.search(lowered) or _BACKTRACE.search(lowered):
            return False
        if len(self.mentions) < limits.LOG_FAILURES and any(mention := mention_in(text[: limits.LOG_LINE])):
            self.mentions.add(mention)
        return True

    def _add(self, record: Record, file: str, program: str, line: Line) -> None:
        if isinstance(record, Alias):
            self._name(*record)
        elif isinstance(record, LinkUp):
            if down := self._down.pop((file, *record), None):
                now = time_of(line.text)
                seconds = now.after(down.last_time) if now and down.last_time else 0
                down.down_seconds = max(down.down_seconds or 0, seconds)
                if down.spells:
                    down.spells[-1].back_up = now
        else:
            self._count(record._replace(origin=None), file, program, record.origin or line)

    def _name(self, host: str, address: str) -> None:
        if address in self.hosts or len(self.hosts) < limits.LOG_FAILURES:
            self.hosts[address] = host * (self.hosts.get(address, host) == host)

    def _count(self, failure: Failure, file: str, program: str, line: Line) -> None:
        if failure.host and failure.address:
            self._name(failure.host, failure.address)
        # As the tally fills, new failures lose their QPs, and in the end their hosts.
        if (file, failure) not in self.seen and len(self.seen) >= limits.LOG_FAILURES // 4:
            failure = failure._replace(qp=None, peer_qp=None)
            if (file, failure) not in self.seen and len(self.seen) >= limits.LOG_FAILURES:
                self.is_full = True
                words = "" if failure.status else "a failure beyond those that are told apart"
                failure = Failure(
                    failure.status, None, failure.code, words, is_aftermath=failure.is_aftermath
                )
        time = time_of(line.text)
        if not (seen := self.seen.get((file, failure))):
            seen = self.seen[file, failure] = Seen(failure, file, program, line.number, time, time)
        seen.count += 1
        seen.last_time = time
        if time and code_of(failure) in LOCAL:
            seen.note(time)
        if failure.code == "link-down":
            self._down[file, failure.host, failure.device] = seen

    def is_still_down(self, seen: Seen) -> bool:
        return (seen.file, seen.failure.host, seen.failure.device) in self._down
