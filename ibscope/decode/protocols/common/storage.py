"""What a storage protocol tells the analysis. Each column is an array or a list, with a value per row."""

from typing import Any, NamedTuple, TypeVar

import numpy as np

from ibscope.decode import constants as slot
from ibscope.decode.batch import Batch, Indexes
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
    """A protocol of commands and completions, which the storage analysis can follow.

    Operations that have one name are reported as one, so their numbers can carry flags.
    """

    def exchanges(self, batch: Batch) -> tuple[Commands, Buffers, Completions]:
        """Returns the commands, buffers and completions of a batch that has this protocol, in any order."""
        raise NotImplementedError

    def operation_name(self, operation: int) -> str:
        raise NotImplementedError

    def status_name(self, operation: int, status: int) -> str:
        raise NotImplementedError

    def is_routine(self, operation: int, status: int) -> bool:
        """Returns whether healthy systems answer so, as when a name is looked up and not found."""
        return False

    def moves_data(self, operation: int) -> bool:
        """Returns whether the operation is a read or a write, which is expected to be quick."""
        return False

    def may_wait(self, operation: int) -> bool:
        """Returns whether the operation can stay open for long on a healthy system, or end unseen."""
        return False


def beneath(batch: Batch, parents: Indexes, kind: int, names: str) -> tuple[Indexes, list[Any]]:
    """Finds the headers of a kind that follow one of the spans `parents` in the same message.

    Returns the position in `parents` of the nearest span before each, and the named fields' columns.
    """
    found, columns = read_columns(batch, kind, names)
    owners = np.searchsorted(parents, found) - 1
    kept = np.flatnonzero(owners >= 0)
    child, parent, places = found[kept], parents[owners[kept]], batch.spans[:, slot.NOTE]
    kept = kept[child - parent == places[child] - places[parent]]
    return owners[kept], [each[kept] for each in columns]


def first_beneath(batch: Batch, parents: Indexes, kind: int, names: str, missing: int = 0) -> Any:
    """Returns, for each parent span, the named fields of the first header of `kind` that follows it."""
    owners, columns = beneath(batch, parents, kind, names)
    values = np.full((len(columns), len(parents)), missing, np.uint64)
    owners, firsts = np.unique(owners, return_index=True)
    values[:, owners] = [each[firsts] for each in columns]
    return values


def offered(batch: Batch, commands: Indexes, tags: Any, *places: tuple[int, str]) -> Buffers:
    """Returns the buffers that follow the spans `commands`.

    Each place is a kind of header, with the names of its key, address and length.
    """
    parts = [beneath(batch, commands, kind, names) for kind, names in places]
    owners, *columns = map(np.concatenate, zip(*((at, *each) for at, each in parts), strict=True))
    return Buffers(batch.spans[commands[owners], slot.ROW], tags[owners], *columns)


def joined(*parts: _Table) -> _Table:
    return type(parts[0])(*map(np.concatenate, zip(*parts, strict=True)))
