"""Keeps a folder with a capture of each case, all from one run."""

import os
from collections.abc import Iterator

from ibscope.capture.destination import Destination, destination
from ibscope.capture.kinds import CAPTURE
from ibscope.errors import IbscopeError
from ibscope.traffic.conformance import catalog
from ibscope.traffic.conformance.catalog import Case
from ibscope.traffic.conformance.target import Target
from ibscope.traffic.conformance.verdicts import Result


def earlier_run(folder: str, cases: list[Case], force: bool) -> list[Destination]:
    """Return the files that an earlier run left in the folder, which this run will remove."""

    chosen, found = {each.name for each in cases}, []
    for name in sorted(chosen | {each.name for each in catalog.cases((), ())}):
        if os.path.isfile(path := os.path.join(folder, f"{name}.pcapng")):
            if name not in chosen and not force:
                raise IbscopeError(
                    f"{path}: left by a run with other cases; choose another folder, or have --force remove"
                    " that run"
                )
            found.append(destination(path, CAPTURE, force=force))
    return found


def run_saving(
    target: Target, cases: list[Case], folder: str | None, earlier: list[Destination]
) -> Iterator[Result]:
    """Run the cases and yield their results, saving each one's packets if there is a folder."""
    try:
        if folder:
            os.makedirs(folder, exist_ok=True)
    except OSError as error:
        raise IbscopeError(f"{folder}: cannot make the folder: {error.strerror}") from None
    for result in target.run_all(cases):
        while earlier:  # Old captures go only once there is a result, so an unreachable target costs none.
            earlier.pop().remove()
        if folder and result.frames:
            result.save(os.path.join(folder, f"{result.name}.pcapng"))
        yield result
