"""The fields such as `flow` and `finding`, which a first pass works out for a second."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ibscope.analysis.calibration.reading import Reading
from ibscope.analysis.tracking.flows import FlowTable
from ibscope.analysis.tracking.tracker import Tracker
from ibscope.codes import NUMBERS
from ibscope.decode.batch import Batch, Mask

if TYPE_CHECKING:
    from ibscope.analysis.diagnosis.findings import Finding
    from ibscope.analysis.diagnosis.survey import Survey


def tracked(batches: Iterable[Batch], counted: Callable[[Batch], Mask | None] | None = None) -> FlowTable:
    tracker = Tracker()
    for batch in batches:
        tracker.track(batch, counted(batch) if counted else None)
    tracker.finish()
    return FlowTable(tracker)


def surveyed(reading: Reading, link_speed: int | None = None, is_itemised: bool = False) -> "Survey":
    """Return a survey that has seen the whole capture in the wire's order, and is ready to finish."""
    from ibscope.analysis.diagnosis.survey import Survey

    def consume(batches: Iterable[Batch]) -> Survey:
        survey = Survey(link_speed, is_itemised=is_itemised)
        for batch in batches:
            survey.observe(batch)
        return survey

    survey = reading.calibrated(consume)
    survey.calibration = reading.calibration
    return survey


def first_pass(names: frozenset[str], reading: Reading) -> "tuple[FlowTable | None, list[Finding] | None]":
    """Return the flows and the findings, as far as the named fields need them."""
    if "finding" not in names:
        return reading.calibrated(tracked), None
    diagnosis, flows = surveyed(reading).finish()
    return flows if "flow" in names else None, diagnosis.findings


def with_frame_values(
    names: frozenset[str], reading: Reading, flows: FlowTable | None, is_as_sent: bool
) -> Callable[[Batch], Batch]:
    """Return what adds `repeat` and `message.latency` to a batch. Each that is named costs a pass."""
    known, calibration = {}, reading.calibration
    if names & {"repeat", "message.latency"}:
        from ibscope.analysis.messages import frame_values

        if "repeat" in names:
            known["repeat"] = frame_values.repeats(reading.as_sent(), calibration)
        if "message.latency" in names:
            known["message.latency"] = frame_values.latencies(labelled_as_sent(reading, flows), calibration)

    def extended(batch: Batch) -> Batch:
        if not known:
            return batch
        numbers = (calibration.renumbered(batch) if is_as_sent else batch).numbers
        added = {name: values.at(numbers) for name, values in known.items()}
        return replace(batch, hindsight={**batch.hindsight, **added}, _cache={})

    return extended


def labelled_as_sent(
    reading: Reading, flows: FlowTable | None, findings: "Iterable[Finding] | None" = None
) -> Iterator[Batch]:
    """Yield the batches of a second pass in the wire's order, with the fields."""
    flow_of = flows.labeller() if flows else None
    return labelled(reading.as_sent(), flow_of, findings, reading.calibration.renumbered)


def labelled_as_filed(
    reading: Reading,
    flows: FlowTable | None,
    findings: "Iterable[Finding] | None" = None,
    count: int | None = None,
) -> Iterator[Batch]:
    """Yield the file's first `count` frames or all, with the fields."""
    rows = reading.calibration.rows
    if flows is None or rows is None:
        return labelled(reading.as_filed(count), flows.labeller() if flows else None, findings)
    by_row, flow_of = np.zeros(len(rows), np.int64), flows.labeller()
    for batch in reading.as_sent():
        by_row[rows[batch.numbers - 1]] = flow_of(batch)
    return labelled(reading.as_filed(count), lambda batch: by_row[batch.numbers - 1], findings)


def labelled(
    batches: Iterable[Batch],
    flow_of: Callable[[Batch], NDArray[np.int64]] | None,
    findings: "Iterable[Finding] | None" = None,
    renumbered: Callable[[Batch], Batch] = lambda batch: batch,
) -> Iterator[Batch]:
    codes: defaultdict[int, int] = defaultdict(int, {0: 0})  # by frame, a bit for each
    for finding in findings or ():
        for frame in finding.frames:
            codes[frame] |= 1 << NUMBERS[finding.code]
    frames = np.array(sorted(codes), np.int64)
    bits = np.array([codes[frame] for frame in frames.tolist()], object)  # There may be more than 63 codes.
    for batch in batches:
        known = {"flow": flow_of(batch)} if flow_of else {}
        if findings is not None:
            numbers = renumbered(batch).numbers
            nearest = np.searchsorted(frames, numbers, "right") - 1
            known["finding"] = bits[nearest * (frames[nearest] == numbers)]
        yield replace(batch, hindsight=known, _cache={})
