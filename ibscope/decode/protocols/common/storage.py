"""What a storage protocol tells the analysis. Each column is an array or a list, with a value per row."""

from typing import Any, NamedTuple, TypeVar

import numpy as np

from ibscope.decode import constants as slot
from ibscope.decode.batch import Batch
from ibscope.decode.dispatch.protocol import Protocol
from ibscope.decode.headers import read_columns


class Commands(NamedTuple):
    rows: Any
    tags: Any  # what a completion names it by
    operations: Any  # below 2**24
    sizes: Any  # the bytes to read or write, or 0


class Buffers(NamedTuple):
    """Memory that a command offers to the target."""

    rows: Any
    tags: Any
    keys: Any
    addresses: Any
    lengths: Any


class Completions(NamedTuple):
    rows: Any
    tags: Any
    statuses: Any  # 0 for success, and where the status was not captured


_Table = TypeVar("_Table", Commands, Buffers, Completions)


class Storage(Protocol):
    """Operations that have one name are reported as one, so their numbers can carry flags."""

    def exchanges(self, batch: Batch) -> tuple[Commands, Buffers, Completions]:
        """Called for batches that have this protocol. Rows need not be in order."""
        raise NotImplementedError

    def operation_name(self, operation: int) -> str:
        raise NotImplementedError

    def status_name(self, operation: int, status: int) -> str:
        raise NotImplementedError

    def is_routine(self, operation: int, status: int) -> bool:
        """Whether healthy systems answer so, as when a name is looked up and not found."""
        return False

    def moves_data(self, operation: int) -> bool:
        """Reads and writes, which are expected to be quick."""
        return False

    def may_wait(self, operation: int) -> bool:
        """Whether it can stay open for long on a healthy system, or end in a way that cannot be seen."""
        return False


def beneath(batch: Batch, parents: Any, kind: int, names: str) -> tuple[Any, list[Any]]:
    """The headers of a kind that follow one of the spans `parents` in its message.

    Gives the position in `parents` of the nearest before each, and the named fields' columns.
    """
    found, columns = read_columns(batch, kind, names)
    owners = np.searchsorted(parents, found) - 1
    kept = np.flatnonzero(owners >= 0)
    child, parent, places = found[kept], parents[owners[kept]], batch.spans[:, slot.NOTE]
    kept = kept[child - parent == places[child] - places[parent]]
    return owners[kept], [each[kept] for each in columns]


def first_beneath(batch: Batch, parents: Any, kind: int, names: str, missing: int = 0) -> Any:
    """Likewise, but a value of each field for each parent: that of the first such header."""
    owners, columns = beneath(batch, parents, kind, names)
    values = np.full((len(columns), len(parents)), missing, np.uint64)
    owners, firsts = np.unique(owners, return_index=True)
    values[:, owners] = [each[firsts] for each in columns]
    return values


def offered(batch: Batch, commands: Any, tags: Any, *places: tuple[int, str]) -> Buffers:
    """Each place is a kind of header beneath the spans `commands`, with its key, address and length."""
    parts = [beneath(batch, commands, kind, names) for kind, names in places]
    owners, *columns = map(np.concatenate, zip(*((at, *each) for at, each in parts), strict=True))
    return Buffers(batch.spans[commands[owners], slot.ROW], tags[owners], *columns)


def joined(*parts: _Table) -> _Table:
    return type(parts[0])(*map(np.concatenate, zip(*parts, strict=True)))
