"""Tries every cause against each retry as episodes close, and counts alike retries together."""

import math
from bisect import bisect_left
from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ibscope import limits
from ibscope.analysis.diagnosis.episodes import traits
from ibscope.analysis.diagnosis.episodes.cause import Cause, Fit, Group, Sample, StallCause
from ibscope.analysis.diagnosis.episodes.retries import Retry, retries_of
from ibscope.analysis.diagnosis.episodes.runs import DamagedPacket, Episode, Run, wire_psn
from ibscope.analysis.diagnosis.episodes.stalls import Stall, fruitless_retries, stall_of
from ibscope.analysis.tracking import constants as state
from ibscope.analysis.tracking.tables import distinct
from ibscope.discovery import offered

Fits = tuple[tuple[Cause, Fit], ...]

_FOLDER = "ibscope.analysis.diagnosis.causes"
_EPISODE_FIELDS = ["requester", "responder", "is_last", "first_psn", "round_trip", "mtu", "psn_offset"]
_RUN_FIELDS = list(Run._fields[:-1])
_WAIT_STEP = math.log(1.03)  # waits that differ by more are counted apart, since other timers may fit them
_SHAPES_KEPT = 4096
_DAMAGED_KEPT = 100_000


@cache
def causes() -> list[Cause]:
    return [each() for each in offered(_FOLDER, "CAUSES") if issubclass(each, Cause)]


@cache
def stall_causes() -> list[StallCause]:
    return [each() for each in offered(_FOLDER, "CAUSES") if issubclass(each, StallCause)]


def fits_of(retry: Retry) -> Fits:
    """The causes that account for a retry. If packets prove any of them, only those remain."""
    fits = [(cause, fit) for cause in causes() if (fit := cause.fits(retry)) is not None]
    return tuple([each for each in fits if each[1].is_proven] or fits)


class Explainer:
    """Takes a tracker's events and closed episodes. `verdicts.Verdicts` weighs what it has gathered."""

    def __init__(self) -> None:
        self.groups: dict[tuple[Any, ...], Group] = {}
        self.stalls: dict[int, Stall] = {}
        self._damaged: list[DamagedPacket] = []
        self._shapes: dict[int, tuple[Retry, Fits] | None] = {}

    def __deepcopy__(self, memo: dict[int, Any]) -> "Explainer":
        """Causes are known by their identity, so a copy must share them."""
        copy = Explainer()
        copy.stalls, copy._damaged = dict(self.stalls), list(self._damaged)
        for key, group in self.groups.items():
            copy.groups[key] = Group(
                group.requester, group.fits, group.sample, group.is_final, group.tally.copy()
            )
        return copy

    def note_damage(self, events: NDArray[np.void]) -> None:
        damaged = events[events["kind"] == state.DAMAGED]
        self._damaged += map(DamagedPacket._make, damaged[["frame_1", "direction", "psn"]].tolist())
        if len(self._damaged) > 2 * _DAMAGED_KEPT:
            del self._damaged[:-_DAMAGED_KEPT]

    def explain(self, episodes: NDArray[np.void], runs: NDArray[np.void]) -> None:
        """Explain a table of episodes. Those of one shape share an explanation, so a million losses are
        cheap.
        """
        shapes = np.zeros(len(episodes), np.int64) if self._damaged else episodes["shape"]
        for row in np.flatnonzero(shapes == 0).tolist():
            self._explain(self._episode(episodes[row], runs))
        for shape in distinct(shapes[shapes != 0]).tolist():
            alike = episodes[shapes == shape]
            if shape not in self._shapes:
                if len(self._shapes) == _SHAPES_KEPT:
                    self._shapes.clear()
                found = [each for each in retries_of(self._episode(alike[0], runs)) if _is_new(each)]
                aftermaths = [traits.is_aftermath(each) for each in found]
                is_plain = found and found[0].rewind and not aftermaths[0] and all(aftermaths[1:])
                self._shapes[shape] = (found[0], fits_of(found[0])) if is_plain else None
            if model := self._shapes[shape]:
                self._explain_alike(*model, alike, runs)
            else:
                for each in alike:
                    self._explain(self._episode(each, runs))

    def _episode(self, row: np.void, runs: NDArray[np.void]) -> Episode:
        rows = runs[row["first_run"] : row["first_run"] + row["runs"]]
        own = [Run._make((*fields, position)) for position, fields in enumerate(rows[_RUN_FIELDS].tolist())]
        start, stop = (
            bisect_left(self._damaged, (frame,)) for frame in (own[0].frame - state.SLACK, own[-1].frame)
        )
        refused = next((run.frame for run in own if run.kind == state.FATAL_NAK), 0)
        return Episode(*row[_EPISODE_FIELDS].item(), own, self._damaged[start:stop], refused, [])  # type: ignore[call-arg]

    def _explain(self, episode: Episode) -> None:
        retries = retries_of(episode)
        if fruitless := fruitless_retries(episode, retries):
            self.stalls[episode.requester] = stall_of(episode, fruitless)
        final_from = len(retries) - len(fruitless)
        group: Group | None = None
        for index, retry in enumerate(retries):
            if not _is_new(retry):
                continue
            is_aftermath = traits.is_aftermath(retry) and not (group and _has_own_cause(retry, group))
            if not (is_aftermath and group):
                answer = retry.first_answer
                sample = Sample(
                    episode.wire_psn(retry.psn),
                    retry.wait_ns,
                    answer.time - retry.began.time if answer else 0,
                    retry.psn < episode.first_psn,
                )
                fits = fits_of(retry.previous if is_aftermath and retry.previous else retry)
                wait = retry.wait_ns if retry.is_unasked else 0
                group = self._group(episode.requester, fits, sample, index >= final_from, wait)
            frames = (retry.began.frame, retry.trigger.frame, retry.rewind.frame if retry.rewind else 0)
            repeated = sum(run.bytes for run in retry.repeated)
            group.tally.add(() if is_aftermath else frames, not is_aftermath, retry.stalled_ns, repeated)

    def _explain_alike(
        self, model: Retry, fits: Fits, episodes: NDArray[np.void], runs: NDArray[np.void]
    ) -> None:
        """Count episodes whose runs stand in the same places as those of the model's."""

        firsts = episodes["first_run"]

        def column(run: Run, name: str) -> NDArray[np.int64]:
            values: NDArray[np.int64] = runs[name][firsts + run.position]
            return values

        rewind, began = model.repeated[0], model.began
        waits = np.maximum(column(rewind, "time") - column(began.run, f"{began.prefix}time"), 0)
        columns: Iterable[NDArray[Any]] = (
            episodes["requester"],
            episodes["psn_offset"],
            column(model.trigger, "psn"),
            waits,
            np.sum([column(run, "bytes") for run in model.repeated], axis=0),
            column(began.run, f"{began.prefix}frame"),
            column(model.trigger, "frame"),
            column(rewind, "frame"),
        )
        groups: dict[int, Group] = {}
        is_before_capture = model.psn < model.episode.first_psn
        for requester, offset, psn, wait, size, *frames in zip(
            *(each.tolist() for each in columns), strict=True
        ):
            if requester not in groups:
                sample = Sample(wire_psn(psn, offset), wait, 0, is_before_capture)
                groups[requester] = group = self._group(requester, fits, sample, False, 0)
                if group.tally.frames and frames[0] < group.tally.frames[0]:
                    group.sample = sample
            tally = groups[requester].tally
            is_evidence = len(tally.frames) < limits.EVIDENCE_FRAMES or frames[0] < tally.frames[-1]
            if is_evidence:
                tally.frames = sorted({*tally.frames, *frames})[: limits.EVIDENCE_FRAMES]
            tally.add((), 1, wait, size)

    def _group(self, requester: int, fits: Fits, sample: Sample, is_final: bool, wait: int) -> Group:
        key = (requester, fits, is_final, int(math.log(wait) / _WAIT_STEP) if wait else 0)
        if key not in self.groups:
            self.groups[key] = Group(requester, dict(fits), sample, is_final)
        return self.groups[key]


def _has_own_cause(retry: Retry, previous: Group) -> bool:
    """Whether packets prove that something else went wrong during the recovery from the previous retry."""
    codes = {cause.code for cause in previous.fits if previous.fits[cause].is_proven}
    return retry.is_unasked and any(
        fit.is_proven and cause.code not in codes for cause, fit in fits_of(retry)
    )


def _is_new(retry: Retry) -> bool:
    """Whether it is this episode's own, and not background that an earlier one has counted."""
    return not retry.trigger.has(state.SETTLED)
