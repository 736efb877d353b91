"""A chunk of a capture after scanning: its bytes, where its headers are, and the facts of each frame."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ibscope.capture import constants as record
from ibscope.capture.reader import Records
from ibscope.decode import constants as slot
from ibscope.decode import gather
from ibscope.decode.kinds import COUNT, TCP

Indexes = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]
Numbers = NDArray[np.uint64]
Table = NDArray[np.int32]  # It holds spans or facts, in the columns that constants.py names.


class Column(NamedTuple):
    """A field's values in frame order. A frame's row appears once for each value it has, or not at all."""

    rows: Indexes
    values: NDArray[Any]

    def one_per_frame(self, last: bool = False) -> "Column":
        changes = self.rows[1:] != self.rows[:-1]
        if changes.all():
            return self
        kept = np.append(changes, True) if last else np.append(True, changes)
        return Column(self.rows[kept], self.values[kept])


@dataclass(frozen=True, eq=False)
class Batch:
    records: Records  # its data is followed by the PDUs that were reassembled
    spans: Table
    facts: Table
    numbers: NDArray[np.int64]
    previous_times: NDArray[np.int64]
    kinds: frozenset[int]  # no other kind of header is in it
    problems: int  # 0 if no frame has one
    # Fields that only analysis can give: a value for each frame, 0 for none. Findings have a bit each.
    hindsight: Mapping[str, NDArray[np.int64]] = field(default_factory=dict)
    may_have_sequence_naks: bool = True
    _cache: dict[object, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def data(self) -> bytearray:
        return self.records.data

    @property
    def times(self) -> NDArray[np.int64]:
        return self.records.table[:, record.TIME]

    @property
    def inner_lengths(self) -> NDArray[np.int64]:
        """Returns each frame's length on the wire, without a mirror's or tunnel's outer headers."""
        table = self.records.table
        wrapping = np.maximum(self.facts[:, slot.ETHERNET] - table[:, record.START], 0)
        lengths: NDArray[np.int64] = table[:, record.LENGTH] - wrapping
        return lengths

    @property
    def has_tcp(self) -> bool:
        return TCP in self.kinds

    @property
    def has_upper_layers(self) -> bool:
        return max(self.kinds, default=0) >= COUNT

    @property
    def upper_protocols(self) -> NDArray[np.int32]:
        numbers: NDArray[np.int32] = self.cached("upper", lambda batch: batch.facts[:, slot.UPPER].copy())
        return numbers

    def without_upper_layers(self) -> "Batch":
        if not self.has_upper_layers:
            return self
        lower = frozenset(kind for kind in self.kinds if kind < COUNT)
        return replace(self, spans=self.spans[self.spans[:, slot.KIND] < COUNT], kinds=lower, _cache={})

    def cached(self, key: object, compute: Callable[["Batch"], Any]) -> Any:
        if key not in self._cache:
            self._cache[key] = compute(self)
        return self._cache[key]

    def spans_of(self, row: int) -> list[list[int]]:
        """Returns one frame's spans, in the order of their bytes."""
        ordered, edges = self.cached("spans by frame", Batch._group_spans)
        spans: list[list[int]] = ordered[edges[row] : edges[row + 1]].tolist()
        return spans

    def _group_spans(self) -> tuple[NDArray[np.int32], Indexes]:
        ordered = self.spans[np.lexsort((self.spans[:, slot.START], self.spans[:, slot.ROW]))]
        return ordered, np.searchsorted(ordered[:, slot.ROW], np.arange(len(self) + 1))

    def take(self, rows: Indexes) -> "Batch":
        """Returns the batch of just these frames. `rows` must ascend."""
        if len(rows) == len(self):
            return self
        new_rows = np.full(len(self), -1, np.int32)
        new_rows[rows] = np.arange(len(rows))
        return Batch(
            replace(self.records, table=self.records.table[rows]),
            gather.spans_of_rows(self.spans if len(rows) else self.spans[:0], new_rows),
            self.facts[rows],
            self.numbers[rows],
            self.previous_times[rows],
            self.kinds,
            self.problems,
            {name: values[rows] for name, values in self.hindsight.items()},
        )
