"""The fields `flow` and `finding`, which a first pass works out for a second."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ibscope.analysis.tracking.flows import FlowTable
from ibscope.analysis.tracking.tracker import Tracker
from ibscope.codes import NUMBERS
from ibscope.decode.batch import Batch

if TYPE_CHECKING:
    from ibscope.analysis.diagnosis.findings import Finding


def with_hindsight(
    names: frozenset[str], read: Callable[[], Iterable[Batch]], read_again: Callable[[], Iterable[Batch]]
) -> Iterator[Batch]:
    """Work out the named fields in a first pass, and yield the batches of a second that carry them."""
    if "finding" in names:
        from ibscope.analysis.diagnosis.survey import Survey

        survey = Survey()
        for batch in read():
            survey.observe(batch)
        diagnosis, flows = survey.finish()
        yield from labelled(read_again(), flows if "flow" in names else None, diagnosis.findings)
    else:
        tracker = Tracker()
        for batch in read():
            tracker.track(batch)
        tracker.finish()
        yield from labelled(read_again(), FlowTable(tracker))


def labelled(
    batches: Iterable[Batch], flows: FlowTable | None, findings: "Iterable[Finding] | None" = None
) -> Iterator[Batch]:
    flow_of = flows.labeller() if flows else None
    evidence = sorted(
        {(frame, NUMBERS[finding.code]) for finding in findings or () for frame in finding.frames}
    )
    frames, codes = np.array(evidence, np.int64).reshape(-1, 2).T
    for batch in batches:
        known = {"flow": flow_of(batch)} if flow_of else {}
        if findings is not None:
            start, stop = np.searchsorted(frames, (batch.numbers[0], batch.numbers[-1] + 1))
            known["finding"] = np.zeros(len(batch), np.int64)
            np.bitwise_or.at(known["finding"], frames[start:stop] - batch.numbers[0], 1 << codes[start:stop])
        yield replace(batch, hindsight=known, _cache={})
