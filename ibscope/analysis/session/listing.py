"""The words of a few frames at a time, for the lines on a screen."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from ibscope.analysis.diagnosis.damage import bad_crcs
from ibscope.analysis.messages.signs import signs_of
from ibscope.analysis.session import running_columns
from ibscope.analysis.session.session import Session
from ibscope.capture import constants as record
from ibscope.decode import running, text
from ibscope.decode.batch import Batch
from ibscope.decode.field import Field
from ibscope.decode.summary import summarise
from ibscope.errors import IbscopeError

if TYPE_CHECKING:
    from ibscope.analysis.session.outcome import Outcome
    from ibscope.decode.filters import Filter

_CACHED_LINES = 2048
_PSN = re.compile(r"(?<= PSN=)\d+")


class Line(NamedTuple):
    number: int
    time: int = record.NO_TIME
    previous_time: int = record.NO_TIME
    origin: int = 0
    digits: int = 9  # of a second, that the capture has
    source: str = ""
    destination: str = ""
    protocol: str = ""
    length: int = 0
    info: str = ""
    signs: int = 0
    values: tuple[str, ...] = ()  # of the listing's fields
    rule: int | None = None  # the first of the listing's that matches
    is_lost: bool = False  # it can no longer be read


class Listing:
    def __init__(
        self,
        session: Session,
        fields: Sequence[Field] = (),
        rules: "Sequence[Filter]" = (),
        relative_psns: bool = False,
    ) -> None:
        self._session = session
        self._fields = fields
        self._rules = rules
        self._relative_psns = relative_psns
        needs = frozenset[str]().union(
            *(each.hindsight for each in fields), *(each.hindsight for each in rules)
        )
        self._needs_hindsight = bool(needs - running.NAMES)
        names = needs & running_columns.NAMES
        self._running = running_columns.RunningColumns(session.index, names) if names else None
        self._awaited: set[int] = set()  # the frames whose lines were made before `_running` reached them
        self._outcome: Outcome | None = None
        self._lines: dict[int, Line] = {}

    def forget_stale_lines(self) -> bool:
        """Return whether lines that were given out lack a value that is known by now, and must be redrawn."""
        if not (self._running and self._awaited and min(self._awaited) <= self._running.count):
            return False
        self._lines.clear()
        self._awaited.clear()
        return True

    def lines(self, numbers: Sequence[int]) -> list[Line]:
        outcome = self._session.outcome
        if (self._needs_hindsight and outcome is not self._outcome) or len(self._lines) > _CACHED_LINES:
            self._lines.clear()
        self._outcome = outcome
        missing = sorted(set(numbers) - self._lines.keys())
        try:
            for batch in self._session.index.frames(missing):
                self._lines |= {line.number: line for line in self._decoded(batch)}
        except IbscopeError as error:
            self._lines |= {
                each: Line(each, info=str(error), is_lost=True) for each in missing if each not in self._lines
            }
        return [self._with_hindsight(self._lines[number]) for number in numbers]

    def _with_hindsight(self, line: Line) -> Line:
        if not self._outcome or not len(entries := self._outcome.entry(line.number)):
            return line
        line = line._replace(signs=int(entries[0]["signs"]))
        if self._relative_psns and (psn := self._outcome.relative_psn(entries[0])) is not None:
            return line._replace(info=_PSN.sub(f"+{psn}", line.info, 1))
        return line

    def _decoded(self, batch: Batch) -> list[Line]:
        batch = self._outcome.labelled(batch) if self._outcome and self._needs_hindsight else batch
        if self._running:
            if batch.numbers[-1] > self._running.count:
                self._awaited.add(int(batch.numbers[-1]))
            else:
                batch = self._running.labelled(batch)
        known = batch.hindsight.keys()
        values: list[list[list[str]]] = [[[] for _ in self._fields] for _ in range(len(batch))]
        for column, field in enumerate(self._fields):
            if field.hindsight <= known:
                rows, raw = field.column(batch)
                for row, words in zip(rows.tolist(), text.texts(field, raw), strict=True):
                    values[row][column].append(words)
        masks = {at: rule.mask(batch) for at, rule in enumerate(self._rules) if rule.hindsight <= known}
        is_analysed = self._outcome and batch.numbers[-1] <= self._outcome.count
        signs = [0] * len(batch) if is_analysed else signs_of(batch, bad_crcs(batch)).tolist()
        table, summaries = batch.records.table, summarise(batch)
        digits = 9 if batch.records.has_nanoseconds else 6
        return [
            Line(
                int(batch.numbers[row]),
                int(batch.times[row]),
                int(batch.previous_times[row]),
                batch.records.place.origin_ns,
                digits,
                summaries.source[row],
                summaries.destination[row],
                summaries.protocol[row],
                int(table[row, record.LENGTH]),
                summaries.info[row],
                signs[row],
                tuple(map(",".join, values[row])),
                next((at for at, mask in masks.items() if mask[row]), None),
            )
            for row in range(len(batch))
        ]
