"""RFC 2544's search for the highest rate at which a device loses nothing."""

import math

from ibscope.traffic.measure.results import Throughput, Trial

_RESOLUTION = 0.01
_CLOSE = 0.95
_MOST_TRIALS = 20
_FEWEST_PACKETS = 10


class Search:
    """Is told each trial's result, and says which rate to try next. The first trial sets the ceiling."""

    def __init__(self) -> None:
        self._low, self._high = 0.0, math.inf
        self._least_lossy = math.inf  # the lowest rate that was sent in a trial with loss
        self._limited_by = "ceiling"
        self._best: tuple[int, Trial] | None = None
        self._frame_size = self._trials = 0

    def next_rate(self, index: int, trial: Trial) -> float | None:
        """Return the next bit rate, or None at the end. `index` is the trial's place in the run."""
        self._frame_size, self._trials = trial.frame_size, self._trials + 1
        is_harmed = trial.lost or any(flow.corrupted for flow in trial.flows)
        if is_harmed or trial.unaccounted:
            # A tester that is held up sends less on average, but at the full rate in between.
            self._high = min(trial.offered_bps, 2 * trial.sent_bps or math.inf)
            self._least_lossy = min(self._least_lossy, trial.sent_bps)
            self._limited_by = "loss" if is_harmed else "tester"
        else:
            self._low = trial.offered_bps
            if not self._best or trial.sent_bps > self._best[1].sent_bps:
                self._best = index, trial
            if any(flow.paused_ns > _RESOLUTION * trial.duration_ns for flow in trial.flows):
                self._limited_by = "pauses"
            elif self._high == math.inf and not trial.rate_held:
                self._limited_by = "tester"
        if self._high == math.inf or self._trials == _MOST_TRIALS:
            return None
        if self._low:
            return math.sqrt(self._low * self._high) if self._high > self._low * (1 + _RESOLUTION) else None
        if sum(flow.sent for flow in trial.flows) < _FEWEST_PACKETS:
            return None
        # What got through is a good guess at the limit. If nothing did, an overload may have blocked it all.
        received = sum(flow.received_bps for flow in trial.flows)
        return min(0.9 * received, self._high / 2) or self._high / 100

    def result(self) -> Throughput:
        if not self._best:
            return Throughput(self._frame_size, 0, 0, 0, self._limited_by, None)
        index, trial = self._best
        # Lossless trials that fell short leave the rates between theirs and the lossy ones untried.
        is_loose = self._limited_by == "loss" and trial.sent_bps < _CLOSE * self._least_lossy
        limited_by = "tester" if is_loose else self._limited_by
        pps = sum(flow.sent_pps for flow in trial.flows if not flow.is_pause)
        return Throughput(self._frame_size, trial.sent_bps, pps, trial.share_of_line, limited_by, index)
