"""Runs the steps of a join, from the files to one diagnosis."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields, replace
from itertools import combinations
from typing import Any

import numpy as np

from ibscope.analysis.arrays import Integers
from ibscope.analysis.diagnosis import bottlenecks, stragglers
from ibscope.analysis.diagnosis.findings import Diagnosis, Finding, Unjudged, rank
from ibscope.analysis.diagnosis.verdict import is_blind, summed
from ibscope.analysis.evidence.inputs import Evidence, mentions_in
from ibscope.analysis.joining import constants as col
from ibscope.analysis.joining import rotations, taps
from ibscope.analysis.joining.captures import Capture
from ibscope.analysis.joining.clocks import MOST_DRIFT
from ibscope.analysis.joining.completeness import Completeness
from ibscope.analysis.joining.matching import Matcher
from ibscope.analysis.joining.pairs import Samples, compare
from ibscope.analysis.joining.paths import Paths
from ibscope.analysis.joining.results import Clock, JoinedDiagnosis, Point
from ibscope.analysis.joining.routes import Routes
from ibscope.analysis.joining.segments import Balance
from ibscope.analysis.joining.timing import Timing
from ibscope.analysis.joining.verdicts import Verdicts
from ibscope.analysis.performance.collectives.comparison import collectives
from ibscope.analysis.performance.collectives.results import CODES, Steps
from ibscope.analysis.session.jobs import Work
from ibscope.capture.reader import Reader
from ibscope.capture.rotation import File
from ibscope.capture.source import Location
from ibscope.decode.decode_as import parse_rules
from ibscope.errors import CaptureError, DamagedCaptureError, IbscopeError

_FEW_FILES = 4  # so many are probably a point each, and are studied without a glance first
_READING_SHARE = 0.8


class Join:
    """Joins several captures into one diagnosis. After `run`, `captures` has one for each point."""

    def __init__(
        self, locations: Sequence[Location], decode_as: Iterable[str] = (), is_complete: bool = False
    ) -> None:
        """`is_complete` says that all the traffic passes every point, and that no sniffer missed any."""
        self._is_complete = is_complete
        self.decode_as = tuple(decode_as)
        self._rules = parse_rules(self.decode_as)
        if not locations:
            raise IbscopeError("name a capture file")
        _refuse_repeats(locations)
        self.files = [File(each) for each in locations]
        for file in self.files:
            Reader(file.location, name=file.name).close()  # so that an unusable file fails before the work
        self.captures: list[Capture] = []

    @property
    def damage(self) -> DamagedCaptureError | None:
        return next((each.damage for each in self.captures if each.damage), None)

    def run(
        self, link_speed: int | None = None, log: str | os.PathLike[str] | Evidence | None = None
    ) -> Work[JoinedDiagnosis]:
        mentions = mentions_in(log)
        yield from _share(self._read(link_speed, mentions), 0, _READING_SHARE)
        yield from _share(self._merge_taps(link_speed, mentions), _READING_SHARE, 0)
        captures = self.captures
        _name_points(captures)
        samples = [Samples(each) for each in captures]
        found = {(a, b): compare(samples[a], samples[b]) for a, b in combinations(range(len(captures)), 2)}
        self._pairs = {points: pair for points, pair in found.items() if pair}
        self.timing = Timing([each.sketch for each in captures], self._pairs)
        self.paths = self.new_paths()
        matcher = yield from _share(self.match(self.paths), _READING_SHARE, 1 - _READING_SHARE)
        self.routes = Routes(captures, self.paths)
        self.balance = Balance(
            self.paths, len(captures), Completeness(captures, self.paths, self.timing, self._is_complete)
        )
        self.diagnosis = JoinedDiagnosis(
            **self._totals(),
            points=self._points(),
            segments=self.balance.segments([each.name for each in captures], matcher.delays),
            routes=self.routes.listed(),
            ring=self.routes.ring(),
        )
        return self.diagnosis

    def _read(self, link_speed: int | None, log: Any) -> Work[None]:
        singles = [Capture([file], self._rules) for file in self.files]
        is_few = len(singles) <= _FEW_FILES
        first_share = 0.9 if is_few else 0.5
        for done, each in enumerate(singles):
            work = each.study(link_speed, log) if is_few else each.glance()
            yield from _share(work, first_share * done / len(singles), first_share / len(singles))
        groups = rotations.series([each.name for each in singles], [each.sketch for each in singles])
        if len(groups) > col.MOST_POINTS:
            raise IbscopeError(
                f"these files are from {len(groups)} points, and diagnose joins {col.MOST_POINTS} at most;"
                " `ibscope fleet` takes any number"
            )
        self.captures = [
            (
                singles[group[0]]
                if is_few and len(group) == 1
                else Capture([self.files[at] for at in group], self._rules)
            )
            for group in groups
        ]
        share = (1 - first_share) / len(groups)
        for done, each in enumerate(self.captures):
            if each not in singles:
                yield from _share(
                    each.study(link_speed, log, len(groups) == 1), first_share + done * share, share
                )

    def _merge_taps(self, link_speed: int | None, log: Any) -> Work[None]:
        for one, other in taps.taps(self.captures):
            try:
                whole = Capture([(yield from taps.merge(one, other))], self._rules)
            except CaptureError:  # there is no room for the copy, so they stay two points
                continue
            whole.given, whole.damage = one.given + other.given, one.damage or other.damage
            yield from whole.study(link_speed, log, len(self.captures) == 2)
            self.captures = [whole if each is one else each for each in self.captures if each is not other]

    def new_paths(self) -> Paths:
        return Paths(self.captures, self.timing.roots, self._pairs)

    def match(self, paths: Paths, lines: Integers | None = None, since: int = -(1 << 62)) -> Work[Matcher]:
        """Match the points' sightings, filling in the paths' legs, and `lines` for the traced paths."""
        is_needed = bool(self._pairs) or lines is not None
        lines = np.zeros((1, col.LINE_WIDTH), np.int64) if lines is None else lines
        matcher, taken = Matcher(paths, self.timing, lines, since), [0] * len(self.captures)
        total = sum(each.sketch.sightings for each in self.captures)
        while is_needed and (point := matcher.run()) >= 0:
            block = matcher.blocks[point]
            count = self.captures[point].read_sightings(taken[point], block)
            if self.timing.roots[point] != point:
                block[:count, col.TIME] = self.timing.common(point, block[:count, col.TIME])
            matcher.give(point, count)
            taken[point] += count
            yield sum(taken) / max(total, 1)
        return matcher

    def _totals(self) -> dict[str, Any]:
        alone = [each.diagnosis for each in self.captures]
        totals = {field.name: getattr(alone[0], field.name) for field in fields(Diagnosis)}
        if len(alone) == 1:
            return totals
        for name in ("packets", "rdma_packets", "ipoib_packets", "ect", "ce", "cnps"):
            totals[name] = sum(getattr(each, name) for each in alone)
        totals["duration_ns"] = max(each.duration_ns for each in alone)
        if totals["log_flows"] is not None:
            named = (
                ids[each.log_flows].tolist() for each, ids in zip(alone, self.paths.flow_ids, strict=True)
            )
            totals["log_flows"] = sorted(set().union(*named))
        paused = next((each for each in alone if each.pauses), alone[0])
        timed = collectives(each.timings for each in self.captures)
        found = Verdicts(self.captures, self.paths, self.routes, self.balance).findings()
        found = [*(each for each in found if each.code not in CODES), *self._stragglers(timed)]
        return totals | {
            "findings": sorted(bottlenecks.behind_slow_links(found), key=rank),
            "steps": timed[0] if timed else None,
            "other_steps": timed[1:],
            "flows": self.paths.flow_count,
            "pauses": [pause for each in alone for pause in each.pauses],
            "link_speed_bps": paused.link_speed_bps,
            "link_speed_assumed": paused.link_speed_assumed,
            "reports": [],
            "unjudged": summed(
                [*self._unjudged(), *self.balance.completeness.unjudged(self.balance.uncertain)]
            ),
        }

    def _stragglers(self, timed: list[Steps]) -> Iterator[Finding]:
        """Judge a collective from all the points. The one that shows most of the host gives the frames."""
        for steps in timed:
            for culprit in steps.culprits:
                point = max(
                    self.captures,
                    key=lambda each: sum(
                        host.payload for host in each.timings.hosts if host.address == culprit.address
                    ),
                )
                for each in stragglers.findings([replace(steps, culprits=[culprit])], point.timings):
                    frames = tuple(sorted(map(point.calibration.frame, each.frames)))
                    yield replace(each, point=point.name, frames=frames)

    def _unjudged(self) -> list[Unjudged]:
        """What the points could not judge. That hides nothing if another point could judge every flow."""
        alone = [each.diagnosis for each in self.captures]
        is_covered = any(each.flows >= self.paths.flow_count and not is_blind(each) for each in alone)
        return summed(
            replace(each, may_hide_fault=False) if is_covered and is_blind(diagnosis) else each
            for diagnosis in alone
            for each in diagnosis.unjudged
        )

    def _points(self) -> list[Point]:
        missed = np.bincount(self.paths.stops[:, col.POINT], self.balance.missed, len(self.captures))
        return [
            Point(
                name=each.name,
                files=tuple(each.given),
                packets=each.sketch.packets,
                missed=int(missed[point]),
                clock=self._clock(point),
            )
            for point, each in enumerate(self.captures)
        ]

    def _clock(self, point: int) -> Clock | None:
        root, fit = self.timing.roots[point], self.timing.clocks[point]
        if root == point:
            return None
        bound = fit.drift_error if (fit.drift_error or 0) < MOST_DRIFT / 2 else None
        return Clock(
            against=self.captures[root].name,
            offset_ns=fit.offset,
            offset_error_ns=fit.error,
            drift_ppm=None if bound is None else round(1e6 * fit.drift, 3),
            drift_error_ppm=None if bound is None else round(1e6 * bound + 0.0005, 3),
        )


def _share(work: Work[Any], start: float, size: float) -> Work[Any]:
    """Run the work, and report its progress as the part of a whole from `start` to `start + size`."""
    try:
        while True:
            yield start + size * (next(work) or 0)
    except StopIteration as end:
        return end.value
    finally:
        work.close()


def _refuse_repeats(locations: Sequence[Location]) -> None:
    known: set[object] = set()
    for each in locations:
        name = os.path.realpath(each) if isinstance(each, str | os.PathLike) else each
        if name in known:
            raise IbscopeError(f"{each}: is named twice")
        known.add(name)


def _name_points(captures: Sequence[Capture]) -> None:
    """Name each point after its first file. Streams that share a name are numbered."""
    names = [each.files[0].name for each in captures]
    for place, (each, name) in enumerate(zip(captures, names, strict=True), 1):
        each.name = name if names.count(name) == 1 else f"{name} {place}"
