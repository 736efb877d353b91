"""Makes anonymized copies of captures under one mapping, for `diagnose --anonymize`."""

import contextlib
import os
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ibscope.analysis.passes import Passes
from ibscope.capture.destination import Destination
from ibscope.capture.source import Location
from ibscope.capture.writer import open_writer
from ibscope.errors import DamagedCaptureError, IbscopeError
from ibscope.traffic.rewrite.plan import Plan
from ibscope.traffic.rewrite.rewriter import Rewriter


class Copy(NamedTuple):
    path: str
    name: str  # The name to show in place of the original's.
    damage: DamagedCaptureError | None  # What was wrong with the original file, if anything.


def _neutral_names(locations: Sequence[str]) -> list[str]:
    """Make up a name for each file. Names that differ only in numbers, as rotated files do, still do."""
    if len(locations) == 1:
        return ["capture"]
    words = [re.split(r"(\d+)", each) for each in locations]
    stems = list(dict.fromkeys(tuple(each[::2]) for each in words))
    names = []
    for each in words:
        kin = [other[1::2] for other in words if other[::2] == each[::2]]
        columns = [list(dict.fromkeys(column)) for column in zip(*kin, strict=True)]
        numbers = [seen.index(own) + 1 for own, seen in zip(each[1::2], columns, strict=True) if seen[1:]]
        rounds, letter = divmod(stems.index(tuple(each[::2])), 26)
        names.append("-".join(["capture", chr(ord("a") + letter) * (rounds + 1), *map(str, numbers)]))
    return names


@contextlib.contextmanager
def anonymized(
    locations: Sequence[Location],
    decode_as: Sequence[str],
    watching: Callable[[Passes], contextlib.AbstractContextManager[None]],
    notice: Callable[[str], None],
) -> Iterator[list[Copy]]:
    """Yield the copies, which are in a private temporary folder that is removed afterwards."""
    paths = list(map(str, locations))
    if len({*map(os.path.realpath, paths)}) < len(paths):
        raise IbscopeError("a capture is named twice")
    rewriter, copies = Rewriter(Plan(anonymizes=True), decode_as), []
    with tempfile.TemporaryDirectory(prefix="ibscope-") as folder:
        for location, name in zip(locations, _neutral_names(paths), strict=True):
            passes, path = Passes(location, decode_as), os.path.join(folder, name)
            with watching(passes), open_writer(Destination(path, is_private=True)) as writer:
                for records in rewriter.run(passes):
                    writer.add_records(records)
                if passes.damage:
                    writer.break_off()  # so that the diagnosis says that the capture is incomplete
            copies.append(Copy(path, name, passes.damage))
            if locations[1:]:
                notice(f"{name} stands for {passes.name}")
        yield copies
