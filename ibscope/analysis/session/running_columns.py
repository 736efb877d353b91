"""Each frame's values of the fields that need every earlier frame, for columns and colours."""

import time
import weakref
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ibscope.analysis.session.jobs import WAIT_SECONDS, Job
from ibscope.capture.spool import Spool
from ibscope.decode import running
from ibscope.decode.batch import Batch
from ibscope.decode.index import CaptureIndex

_UDP_HEADERS = 3  # of one frame, whose streams are kept
_ROW = np.dtype([(running.TCP_ANALYSIS, "i4"), (running.UDP_STREAM, "i4", _UDP_HEADERS)])
NAMES = frozenset(_ROW.names or ())


def _fill(index: CaptureIndex, names: frozenset[str], spool: Spool) -> Iterator[None]:
    follow = running.follower(names)
    for batch in index.sweep():
        if batch is None:
            time.sleep(WAIT_SECONDS)
        else:
            rows, known = np.zeros(len(batch), _ROW), follow(batch).hindsight
            rows[running.TCP_ANALYSIS] = known.get(running.TCP_ANALYSIS, 0)
            if (streams := known.get(running.UDP_STREAM)) is not None:
                rows[running.UDP_STREAM][:, : streams.shape[1]] = streams[:, :_UDP_HEADERS]
            spool.append(rows.view(np.uint8).data)
        yield


class RunningColumns:
    """Follows the index in the background for as long as it is in use, and writes to a temporary file."""

    def __init__(self, index: CaptureIndex, names: frozenset[str]) -> None:
        self._names, self._spool = names, Spool()
        job: Job[None] = Job(_fill(index, names, self._spool), gives_way=True)
        weakref.finalize(self, job.cancel)

    @property
    def count(self) -> int:
        """How many frames have their values so far."""
        return self._spool.size // _ROW.itemsize

    def labelled(self, batch: Batch) -> Batch:
        """Return a batch of a few frames with the values added. None of them may lie beyond `count`."""
        size = _ROW.itemsize
        rows = np.frombuffer(
            b"".join(self._spool.read(size * (n - 1), size) for n in batch.numbers.tolist()), _ROW
        )
        return replace(batch, hindsight={**batch.hindsight, **{name: rows[name] for name in self._names}})
