"""A storage flow's commands, each with its transfers and its completion."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from ibscope.analysis.diagnosis.survey import Survey
from ibscope.analysis.session.jobs import Work
from ibscope.analysis.session.outcome import Outcome
from ibscope.analysis.session.trace import Trace
from ibscope.decode.index import CaptureIndex


class Command(NamedTuple):
    """A command as the storage report has it. An unfinished one has no status and no times."""

    frame: int
    command: str
    bytes: int
    status: str | None
    latency_ns: int | None
    fabric_ns: int | None
    target_ns: int | None
    transfer_frames: Sequence[int] | None  # the first and the last
    completion_frame: int | None
    frames: Sequence[int]  # all of those


_LATEST: WeakKeyDictionary[Outcome, tuple[tuple[int, ...], list[Command]]] = WeakKeyDictionary()


def is_storage(trace: Trace) -> bool:
    from ibscope.decode.dispatch.catalog import number_of, protocols
    from ibscope.decode.protocols.common.storage import Storage

    name = trace.outcome.protocols.get(trace.flow)
    return name is not None and isinstance(protocols()[number_of(name)], Storage)


def commands_of(trace: Trace, index: CaptureIndex) -> Work[list[Command]]:
    """Return all the flow's storage commands in frame order, by surveying its frames again."""
    key = trace.flow, trace.earlier, len(trace)
    if (latest := _LATEST.get(trace.outcome)) and latest[0] == key:
        return latest[1]
    if not is_storage(trace):
        return []
    survey, done = Survey(is_itemised=True), 0
    for batch in index.frames(trace.frames):
        survey.observe(batch)
        done += len(batch)
        yield done / len(trace)
    listed = (each.data["each"] for each in survey.finish()[0].reports if each.topic == "storage")
    commands = [Command(*(each[name] for name in Command._fields)) for each in next(listed, ())]
    _LATEST[trace.outcome] = key, commands
    return commands


def examples(commands: Sequence[Command]) -> list[int]:
    """Return the frames of the first command of each kind and status, which show what the rest are like."""
    firsts = {(each.command, each.status): each for each in reversed(commands)}
    return [frame for each in firsts.values() for frame in each.frames]


def command_at(commands: Sequence[Command], frame: int) -> int | None:
    """Return the index of the command that this frame begins, completes or transfers for, or None."""
    at = bisect_left(commands, frame, key=lambda each: each.frame)
    earlier = range(min(at, len(commands) - 1), -1, -1)
    return next((each for each in earlier if frame in commands[each].frames), None)
