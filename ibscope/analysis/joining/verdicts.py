"""Findings from the legs, merged with those that each point reached alone."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from ibscope.analysis.arrays import Integers
from ibscope.analysis.diagnosis.findings import (
    CERTAIN,
    LIKELY,
    NOTE,
    POSSIBLE,
    WARNING,
    Finding,
    as_consequence,
    rank,
)
from ibscope.analysis.diagnosis.order_and_time import with_doubts
from ibscope.analysis.diagnosis.quality import DROP_ADVICE
from ibscope.analysis.joining import constants as col
from ibscope.analysis.joining.captures import Capture
from ibscope.analysis.joining.pairs import BY_ARGUMENTS
from ibscope.analysis.joining.paths import Paths
from ibscope.analysis.joining.routes import Routes
from ibscope.analysis.joining.segments import Balance, is_beyond_chance
from ibscope.analysis.joining.taps import halves
from ibscope.units import several

_LOSSES = ("packet-loss", "tcp-loss")
_RECOVERIES = ("packet-loss", "timeout-retry")
_TAKEN_FOR_LOSS = {"bad-icrc": 1, "reordering": 2}  # the NAKs that each event may draw
_TRUNCATED = ("capture-truncated", None)
_SILENCES = ("never-answered", "stopped-answering", "mtu-black-hole")
_MARKS = ("congestion", "ecn-without-cnp", "cnp-ignored")
_LOSS_ADVICE = (
    "Check the ports between these two points for discards and FCS or symbol errors, and any filter or"
    " policer there. A capture in the middle of this segment narrows it down."
)


class Verdicts:
    def __init__(self, captures: Sequence[Capture], paths: Paths, routes: Routes, balance: Balance) -> None:
        self._paths, self._routes, self._balance = paths, routes, balance
        self._names = [each.name for each in captures]
        self._captures = dict(zip(self._names, captures, strict=True))
        self._alone: dict[tuple[str, int | None], list[Finding]] = {}
        self._named_in_log: set[int] = set()
        self._witnesses: set[tuple[str, int | None, str | None]] = set()  # cause, flow and a point upstream
        by_rewinds = np.argsort(paths.rewinds, kind="stable")  # each flow's path that went back most
        self._troubled = dict(zip(paths.flow_of[by_rewinds].tolist(), by_rewinds.tolist(), strict=True))
        others = {one: other.name for pair in halves(captures) for one, other in (pair, pair[::-1])}
        for capture, ids in zip(captures, paths.flow_ids, strict=True):
            self._named_in_log |= set(ids[capture.diagnosis.log_flows or []].tolist())
            for each in capture.diagnosis.findings:
                flow = each.flow and int(ids[each.flow])
                found = replace(each, flow=flow, point=capture.name)
                found = _with_other_half(found, others[capture]) if capture in others else found
                self._alone.setdefault((each.code, flow), []).append(found)

    def findings(self) -> list[Finding]:
        losses = [*map(self._unless_damaged, self._losses()), *self._whole_losses()]
        self._blame_causes({each.flow for each in losses if not each.caused_by})
        found = [*losses, *self._remarks(), *self._drops(losses), *self._reorderings(), *self._marks()]
        found += self._losses_elsewhere(losses)
        for (code, flow), group in self._alone.items():
            if code == "capture-truncated":
                found.append(_at_all_points(group))
            elif code.startswith("capture-") or not flow:  # each is about its own point
                found += group
            else:
                worst = _from_one_point(min(group, key=rank))
                worst = self._with_segment(worst, group) if code == "bad-icrc" else worst
                more = self._reach_of_retries(flow) if code in _SILENCES else ""
                found.append(replace(worst, summary=worst.summary + more))
        return sorted(
            (
                replace(
                    each,
                    connection=self._routes.connection(each.flow or 0) or each.connection,
                    named_in_log=each.flow in self._named_in_log,
                )
                for each in map(self._unless_disordered, found)
            ),
            key=rank,
        )

    def _unless_disordered(self, found: Finding) -> Finding:
        """A finding on a segment is in doubt if the order of either capture could not be repaired."""
        for capture in map(self._captures.__getitem__, found.between or ()):
            [found] = with_doubts([found], capture.calibration, capture.sketch.packets, has_naks=True)
        return found

    def _unless_damaged(self, loss: Finding) -> Finding:
        """A packet whose PSN or QP number was damaged on a segment matches none that entered it."""
        arrival = loss.between and loss.between[1]
        damaged = [each for each in self._alone.get(("bad-icrc", loss.flow), ()) if each.point == arrival]
        is_explained = any(each.severity != NOTE and each.count >= loss.count for each in damaged)
        return as_consequence(loss, "bad-icrc") if is_explained else loss

    def _blame_causes(self, lossy: set[int | None]) -> None:
        """Mark recoveries as consequences of the damage or reordering that a later point saw."""
        for (cause, flow), group in list(self._alone.items()):
            seen = [each for each in group if each.severity != NOTE]
            if cause not in _TAKEN_FOR_LOSS or flow in lossy or not seen:
                continue
            most = _TAKEN_FOR_LOSS[cause] * max(each.count for each in seen)
            for code in _RECOVERIES:
                others = self._alone.get((code, flow), [])
                # A point that sees the cause would have blamed it, so its loss is another.
                if {each.point for each in others} & {each.point for each in seen}:
                    continue
                for at, each in enumerate(others):
                    if each.count <= most:
                        others[at] = as_consequence(each, cause)
                        if each.details.get("side") == "after":
                            self._witnesses.add((cause, flow, each.point))

    def _with_segment(self, damage: Finding, group: list[Finding]) -> Finding:
        """Add to a finding of damage the segment where it happened, if a neighbour saw the packets sound."""
        if damage.severity == NOTE or (path := self._troubled.get(damage.flow or 0)) is None:
            return damage
        order = [self._names[at] for at in self._paths.order[path, : self._paths.lengths[path]]]
        damaged = {each.point for each in group}
        edges = [pair for pair in pairwise(order) if (pair[0] in damaged) != (pair[1] in damaged)]
        if len(edges) != 1:
            return damage
        sound, first = sorted(edges[0], key=damaged.__contains__)
        is_witness = (damage.code, damage.flow, sound) in self._witnesses
        if not is_witness or any(each.point == sound for each in self._alone.get(_TRUNCATED, ())):
            return damage
        words = f"The packets were sound at {sound} and damaged at {first}."
        return replace(damage, summary=f"{words} {damage.summary}", between=(sound, first))

    def _reach_of_retries(self, flow: int) -> str:
        """Return a sentence that says how far along the points a flow's retries were seen."""
        if (path := self._troubled.get(flow)) is None:
            return ""
        order = self._paths.order[path, : self._paths.lengths[path]].tolist()
        reached = [place for place, point in enumerate(order) if self._paths.rewinds_at[path, point]]
        if not reached or len(order) == 1:
            return " No other point has these packets." * bool(reached)
        last, *beyond = (self._names[point] for point in order[reached[-1] :])
        if not beyond:
            return f" The retries did reach {last}, the last point."
        return (
            f" The retries passed {last}, and {beyond[0]} has none: they end there, or that capture had"
            " stopped."
        )

    def _by_flow(self, counts: Integers) -> Iterator[tuple[Any, int, dict[str, Any]]]:
        """Yield for each flow and segment its worst leg, the total, and the fields that say where it is."""
        paths, groups = self._paths, dict[tuple[int, int, int], list[int]]()
        rows = np.flatnonzero(counts)
        keys = (
            each.tolist()
            for each in (paths.flow_of[paths.leg_paths[rows]], paths.leg_from[rows], paths.leg_to[rows])
        )
        for leg, key in zip(rows.tolist(), zip(*keys, strict=True), strict=True):
            groups.setdefault(key, []).append(leg)
        for (flow, one, other), legs in groups.items():
            where = {
                "flow": flow,
                "point": self._names[one],
                "between": (self._names[one], self._names[other]),
            }
            yield max(legs, key=counts.__getitem__), int(counts[legs].sum()), where

    def _frames(self, point: str, *places: int) -> tuple[int, ...]:
        calibration = self._captures[point].calibration
        return tuple(sorted(calibration.frame(int(place)) for place in places if place))

    def _traffic(self, leg: int, count: int) -> str:
        return "{} from {} to {}".format(
            several(count, "packet"), *self._routes.hosts(self._paths.leg_paths[leg])
        )

    def _losses(self) -> Iterator[Finding]:
        paths, costed = self._paths, set()
        for leg, count, where in sorted(self._by_flow(self._balance.lost), key=lambda each: -each[1]):
            row, uncertain = paths.legs[leg].tolist(), int(self._balance.uncertain[leg])
            one, other = where["between"]
            proven = min(row[col.LOST], count)
            # What the first sniffer missed and was then lost is in no capture.
            is_partial = bool(self._balance.miss_rates[paths.leg_from[leg]])
            summary = (
                f"{'At least ' * is_partial}{self._traffic(leg, count)} passed {one} and never reached"
                f" {other}."
            )
            is_tcp = self._routes.ends[where["flow"]][0].port is not None
            if proven:
                which = "it" if count == 1 else "each" if proven == count else f"{proven:,} of them"
                first = "" if is_tcp else f", first PSN {row[col.FIRST_LOST] >> col.PSN_SHIFT}"
                summary += f" The connection went back for {which}{first}."
            is_trusted = bool(self._balance.completeness.is_trusted[leg])
            is_asserted = is_trusted and self._balance.completeness.is_asserted
            if is_trusted and not is_asserted:
                summary += " Both files say that their sniffers dropped nothing."
            if uncertain:
                summary += f" Another {uncertain:,} may be lost too, or only missed by the sniffer."
            if is_partial:
                summary += f" Any lost among those that {one} missed are not counted."
            evidence = paths.evidence(paths.leg_from[leg], paths.leg_to[leg], paths.leg_paths[leg : leg + 1])
            if evidence == BY_ARGUMENTS:
                summary += " The order of the two points is taken from the arguments."
            # What the flow's recovery cost goes with its worst segment.
            alone = [each for code in _LOSSES for each in self._alone.get((code, where["flow"]), ())]
            alone = [] if where["flow"] in costed else alone
            costed.add(where["flow"])
            frames = [frame for frame in row[col.EVIDENCE :] if frame] or [row[col.FIRST_OPEN]]
            is_certain = is_asserted or (proven and not self._balance.miss_rates[paths.leg_to[leg]])
            yield Finding(
                code="packet-loss",
                severity=WARNING,
                count=count,
                frames=self._frames(one, *frames),
                summary=summary,
                advice=_LOSS_ADVICE,
                confidence=CERTAIN if is_certain else LIKELY,
                stalled_ns=max((each.stalled_ns for each in alone), default=0),
                repeated_bytes=max((each.repeated_bytes for each in alone), default=0),
                details={"uncertain": uncertain, "toward": [self._routes.hosts(paths.leg_paths[leg])[1]]},
                unix_time=next((each.unix_time for each in alone if each.point == one), None),
                **where,
            )

    def _whole_losses(self) -> Iterator[Finding]:
        for path, (first, second), count in self._balance.completeness.lost_paths:
            one, other, (sender, receiver) = self._names[first], self._names[second], self._routes.hosts(path)
            yield Finding(
                code="packet-loss",
                severity=WARNING,
                flow=int(self._paths.flow_of[path]),
                count=count,
                frames=(),
                summary=(
                    f"{several(count, 'packet')} from {sender} to {receiver} passed {one}, and {other} has"
                    " none of them."
                ),
                advice=_LOSS_ADVICE,
                details={"uncertain": 0, "toward": [receiver]},
                point=one,
                between=(one, other),
            )

    def _losses_elsewhere(self, located: list[Finding]) -> Iterator[Finding]:
        """Yield the loss that single points saw, unless the segments account for it."""
        paths = self._paths
        explained, unseen = np.zeros((2, paths.flow_count + 1))
        flows, missing = paths.flow_of[paths.leg_paths], self._balance.lost + self._balance.uncertain
        np.add.at(explained, flows, missing)
        # A loss goes uncounted if either sniffer drops one of its rounds.
        rates = self._balance.miss_rates[paths.leg_from] + self._balance.miss_rates[paths.leg_to]
        np.add.at(unseen, flows, missing * rates)
        has_located = {each.flow for each in located}
        for code, flow in [key for key in self._alone if key[0] in _LOSSES and key[1] in self._troubled]:
            assert flow
            group, path = self._alone.pop((code, flow)), self._troubled[flow]
            excess = int(min(each.count for each in group) - explained[flow])
            if flow in has_located and not is_beyond_chance(excess, unseen[flow]):
                continue
            order = [self._names[at] for at in paths.order[path, : paths.lengths[path]]]
            outermost = [
                each
                for each in group
                if (each.point, each.details.get("side")) in ((order[0], "before"), (order[-1], "after"))
            ]
            worst = _from_one_point(min(outermost or group, key=rank))
            if flow in has_located:
                more = " The loss between the capture points accounts for only part of this."
                worst = replace(worst, summary=worst.summary + more, stalled_ns=0, repeated_bytes=0)
            elif len(order) > 1 and not explained[flow] and not worst.caused_by:
                more = f" No loss shows between {order[0]} and {order[-1]}, while both were capturing."
                worst = replace(worst, summary=worst.summary + more)
            yield worst

    def _drops(self, losses: list[Finding]) -> Iterator[Finding]:
        paths, missed = self._paths, self._balance.missed
        counts: dict[tuple[int | None, str | None], int] = {}
        for stop in np.flatnonzero(missed).tolist():
            key = int(paths.flow_of[paths.stop_paths[stop]]), self._names[paths.stops[stop, col.POINT]]
            counts[key] = counts.get(key, 0) + int(missed[stop])
        lossy = {each.flow for each in losses}
        sampled = {each.point for each in self._alone.get(("capture-sampled", None), ())}
        alone = {
            (each.flow, each.point): each
            for flow in [flow for code, flow in self._alone if code == "capture-drop"]
            for each in self._alone.pop(("capture-drop", flow))
        }
        trusted = self._balance.completeness.is_trusted
        for flow, point in zip(paths.flow_of[paths.leg_paths[trusted]], paths.leg_to[trusted], strict=True):
            alone.pop((int(flow), self._names[point]), None)
        for where, each in alone.items():  # alone, a point takes a gap that was never filled for its own drop
            if each.count > counts.get(where, 0) and (each.confidence == CERTAIN or each.flow not in lossy):
                counts.pop(where, None)
                yield each
        for (flow, point), count in counts.items():
            if point not in sampled:
                yield Finding(
                    code="capture-drop",
                    severity=NOTE,
                    flow=flow,
                    count=count,
                    frames=alone[flow, point].frames if (flow, point) in alone else (),
                    summary=(
                        f"{point} lacks {several(count, 'packet')} of this connection that passed it: a"
                        " later point saw them, or the connection went on without them being sent again."
                    ),
                    advice=DROP_ADVICE,
                    point=point,
                )

    def _remarks(self) -> Iterator[Finding]:
        legs = self._paths.legs
        for leg, count, where in self._by_flow(legs[:, col.REMARKED]):
            old, new = divmod(int(legs[leg, col.REMARKED + 2]), 1 << col.DSCP_SHIFT)
            yield Finding(
                code="qos-mismatch",
                severity=WARNING,
                count=count,
                frames=self._frames(where["point"], legs[leg, col.REMARKED + 1]),
                summary=f"The DSCP of {self._traffic(leg, count)} was rewritten, first from {old} to {new}.",
                advice=(
                    "Unless that is intended, make the ports on this segment trust DSCP. Beyond it the"
                    " traffic may be in a queue without PFC or ECN."
                ),
                details={"dscp_before": old, "dscp_after": new},
                **where,
            )

    def _reorderings(self) -> Iterator[Finding]:
        paths = self._paths
        for leg, count, where in self._by_flow(self._balance.reordered):
            summary = "{} changed places with another between {} and {}.".format(
                self._traffic(leg, count), *where["between"]
            )
            found = Finding(
                code="reordering",
                severity=NOTE,
                count=count,
                frames=self._frames(where["point"], paths.legs[leg, col.REORDERED + 1]),
                summary=summary,
                advice=(
                    "This is healthy under adaptive routing or packet spraying, if the receiver allows it."
                ),
                **where,
            )
            placed = self._placed("reordering", where["flow"], summary)
            yield replace(placed, between=found.between) if placed else found

    def _marks(self) -> Iterator[Finding]:
        """Yield the findings about ECN marks, each with the segment where the packets were marked."""
        by_count = sorted(self._by_flow(self._paths.legs[:, col.CE_MARKED]), key=lambda each: -each[1])
        for leg, count, where in by_count:
            words = "{} gained the mark between {} and {}.".format(
                self._traffic(leg, count), *where["between"]
            )
            for code in _MARKS:
                if placed := self._placed(code, where["flow"], words):
                    yield replace(placed, between=where["between"] if code == "congestion" else None)

    def _placed(self, code: str, flow: int, words: str) -> Finding | None:
        """Take a single point's finding, and return it led by `words` that say where it happened."""
        if not (group := self._alone.pop((code, flow), None)):
            return None
        worst = _from_one_point(min(group, key=rank))
        return replace(worst, summary=f"{words} {worst.summary}")


def _with_other_half(finding: Finding, other: str) -> Finding:
    """Reduce a finding of silence to a note, because another capture holds the other direction."""
    if finding.code not in (*_SILENCES, "cm-unanswered", "capture-one-way"):
        return finding
    return replace(
        finding,
        severity=NOTE,
        confidence=finding.confidence if finding.code == "capture-one-way" else POSSIBLE,
        summary=f"{finding.summary} But {other} has the other direction, and the two could not be merged.",
        advice="If they are one tap's files, shift one (editcap -t) and merge them (mergecap).",
    )


def _at_all_points(group: list[Finding]) -> Finding:
    """Merge the points' notes on cut packets into one, with the words of the most detailed."""
    first, *others = sorted(group, key=lambda each: -each.summary.count(". "))
    if not others:
        return first
    summary = (
        f"At {first.point}: {first.summary} Packets are also cut at {several(len(others), 'other point')}."
    )
    return replace(first, summary=summary, count=sum(each.count for each in group))


def _from_one_point(finding: Finding) -> Finding:
    return replace(finding, summary=f"At {finding.point}: {finding.summary}")
