"""What a capture shows of one topic, whether or not anything went wrong."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

MEASURED = ("time", "congestion", "bursts")
TOPICS = ("steps", "hosts", *MEASURED, "storage", "subnet", "ipoib", "dcbx", "bootstrap", "uet")


class Row(NamedTuple):
    cells: Sequence[str]
    frames: Sequence[int] = ()  # that show it


class Table(NamedTuple):
    title: str
    headings: Sequence[str]
    rows: Sequence[Row]
    right: Sequence[int] = ()  # the columns of numbers


@dataclass(frozen=True, slots=True)
class Report:
    """One topic's report. `data` is what `ibscope report --json` prints, and `tables` is for people."""

    topic: str
    data: Mapping[str, Any]
    tables: Sequence[Table]
