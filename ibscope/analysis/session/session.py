"""Three jobs follow one another through a capture: one reads it, one indexes it, and one analyses it."""

import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from ibscope.analysis.session.jobs import WAIT_SECONDS, Job
from ibscope.capture.live.growing import GrowingFile
from ibscope.capture.source import Location
from ibscope.capture.store import Store
from ibscope.decode.batch import Batch
from ibscope.decode.decode_as import parse_rules
from ibscope.decode.index import CaptureIndex
from ibscope.errors import IbscopeError, PortError

if TYPE_CHECKING:
    from ibscope.analysis.session.outcome import Outcome

_FIRST_VERDICT_SECONDS, _VERDICT_SECONDS = 0.2, 1.0
_VERDICT_SHARE = 0.1  # of the time, that may go to verdicts on an unfinished capture
_CLOSING_SECONDS = 3


class Session:
    """An open capture. Its `outcome` is replaced as the analysis goes on, and never changed in place."""

    def __init__(self, store: Store, decode_as: Iterable[str] = (), link_speed: int | None = None) -> None:
        self.link_speed = link_speed
        self.inputs: list[Location] = [store.path] if store.path else []  # what is saved must spare them
        self.store = store
        self.name = store.name
        self.outcome: Outcome | None = None
        self.analysed = 0
        self.decode_as = tuple(decode_as)
        self.index = CaptureIndex(store, parse_rules(self.decode_as))
        self.is_stopped = False
        self.saved_count = 0  # the most packets that were saved in one file
        # A port must be read at its own pace.
        self._reading: Job[None] = Job(store.fill(), gives_way=store.live is None)
        self._indexing: Job[None] = Job(self.index.build(), gives_way=True)
        self._analysing: Job[None] = Job(self._analyse(), gives_way=True)

    def decoded_as(self, rules: Iterable[str]) -> "Session":
        """Return a session that replaces this one, with the same capture under other decode-as rules."""
        successor = Session.__new__(Session)
        successor.__dict__ |= self.__dict__
        successor.decode_as, successor.outcome, successor.analysed = tuple(rules), None, 0
        successor.index = CaptureIndex(self.store, parse_rules(successor.decode_as))
        self._indexing.cancel()
        self._analysing.cancel()
        successor._indexing = Job(successor.index.build(), gives_way=True)
        successor._analysing = Job(successor._analyse(), gives_way=True)
        return successor

    @property
    def count(self) -> int:
        return self.index.count

    @property
    def is_open_ended(self) -> bool:
        """Whether nothing says how much is still to come."""
        return not self.store.is_complete and (self.store.live is not None or self.store.path is None)

    @property
    def has_unsaved_packets(self) -> bool:
        """Whether closing the session would lose packets that no file holds."""
        return self.store.is_only_copy and self.store.count > self.saved_count

    @property
    def is_analysed(self) -> bool:
        return self._analysing.is_done

    @property
    def damage(self) -> IbscopeError | None:
        """Why the capture could not be read to its end."""
        live = self.store.live
        if live and live.failure:
            return PortError(live.failure)
        is_mid_record = isinstance(live, GrowingFile) and self.is_stopped
        return self._indexing.error or (None if is_mid_record else self._reading.error)

    @property
    def error(self) -> IbscopeError | None:
        return self.damage or self._analysing.error

    def stop(self) -> None:
        """Stop taking in packets. Those that have come are still analysed."""
        self.is_stopped = True
        if self.store.live:
            self.store.live.stop()
        else:
            self._reading.cancel()
            self.store.is_complete = True  # its thread may be waiting on a pipe

    def close(self) -> None:
        self.stop()
        for job in (self._reading, self._indexing, self._analysing):
            job.cancel()
        if self.store.live:  # it may have a sniffer's process to end
            self._reading.wait(_CLOSING_SECONDS)

    def wait(self) -> "Outcome":
        self._analysing.wait()
        if not self.outcome:
            raise self.error or IbscopeError("the session was closed")
        return self.outcome

    def as_sent(self, outcome: "Outcome") -> Iterator[Batch | None]:
        """Yield an outcome's packets again, as its analysis saw them. None is a moment to cancel at."""
        from ibscope.analysis.calibration.replay import Replay
        from ibscope.decode.switch_times import SwitchTimes

        if outcome.calibration.rows is not None:
            replay = Replay(parse_rules(self.decode_as))
            yield from replay.take(map(self.store.read, range(self.index.chunk_count)))
            yield from replay.batches()
        elif outcome.count:
            clocks = SwitchTimes()
            for batch in self.index.sweep():
                yield None if batch is None else clocks.apply(batch)
                if batch is not None and batch.numbers[-1] >= outcome.count:
                    return

    def _analyse(self) -> Iterator[None]:
        while not self.index.count and not self.index.is_complete:  # the first packets go before the imports
            time.sleep(WAIT_SECONDS)
            yield
        yield
        from ibscope.analysis.calibration.replay import Replay
        from ibscope.analysis.calibration.watch import Watch
        from ibscope.analysis.session.analysis import Analysis
        from ibscope.decode.switch_times import SwitchTimes

        analysis, watch, clocks = Analysis(self.link_speed), Watch(), SwitchTimes()
        due = time.monotonic() + _FIRST_VERDICT_SECONDS
        for batch in self.index.sweep():
            if batch is None:
                time.sleep(WAIT_SECONDS)
            else:
                watch.observe(timed := clocks.apply(batch))
                analysis.observe(timed)
                self.analysed = watch.packets
            if (began := time.monotonic()) > due and self.analysed > (
                self.outcome.count if self.outcome else 0
            ):
                self.outcome = analysis.so_far(watch.unrepaired())
                due = began + max(_VERDICT_SECONDS, (time.monotonic() - began) / _VERDICT_SHARE)
            yield
        self._indexing.wait()
        if not self.is_stopped and not self._indexing.error:
            self._reading.wait()
        calibration = watch.unrepaired()
        if watch.needs_repair:
            replay = Replay(parse_rules(self.decode_as))
            yield from replay.take(map(self.store.read, range(self.index.chunk_count)))
            if (calibration := replay.calibration).rows is not None:
                analysis = Analysis(self.link_speed)
                for batch in replay.batches():
                    analysis.observe(batch)
                    yield
        damage = "" if self.store.live else str(self.damage or "").removeprefix(f"{self.name}: ")
        self.outcome = analysis.finish(calibration, damage[:1].upper() + damage[1:])
