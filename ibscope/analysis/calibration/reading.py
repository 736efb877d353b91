"""Reads a capture as it is, and once more with a repair if that first pass shows the need."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import TypeVar

from ibscope.analysis.calibration.repair import Calibration
from ibscope.analysis.calibration.replay import Replay
from ibscope.analysis.calibration.watch import Watch
from ibscope.capture.reader import Records
from ibscope.decode.batch import Batch
from ibscope.decode.decode_as import PortRules
from ibscope.decode.switch_times import SwitchTimes

_Result = TypeVar("_Result")


@dataclass
class Reading:
    """The passes over one capture."""

    rules: PortRules
    as_filed: Callable[..., Iterator[Batch]]  # makes a pass in the file's order, over so many frames or all
    chunks: Callable[[], AbstractContextManager[Iterable[Records] | None]]  # None if they cannot be had again
    calibration: Calibration = field(default_factory=Calibration)
    _replay: Replay | None = None

    def calibrated(self, consume: Callable[[Iterator[Batch]], _Result]) -> _Result:
        """Return what `consume` makes of the packets in the wire's order. It may be called twice."""
        watch = Watch()
        result = consume(watch.over(map(SwitchTimes().apply, self.as_filed())))
        for _ in self.plan_repair(watch):
            pass
        if self.calibration.rows is None:
            return result
        del result  # to free its memory
        return consume(self.as_sent())

    def plan_repair(self, watch: Watch) -> Iterator[None]:
        """Set `calibration` from a first pass that `watch` has seen, pausing after each chunk."""
        self.calibration = watch.unrepaired()
        with self.chunks() if watch.needs_repair else nullcontext() as chunks:
            if chunks is not None:
                replay = Replay(self.rules)
                yield from replay.take(chunks)
                self.calibration = replay.calibration
                self._replay = None if replay.calibration.rows is None else replay

    def as_sent(self) -> Iterator[Batch]:
        """Make a pass in the wire's order, as far as that is known."""
        return (
            self._replay.batches(every_sample=True)
            if self._replay
            else map(SwitchTimes().apply, self.as_filed())
        )
