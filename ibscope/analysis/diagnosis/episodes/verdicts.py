"""Weighs the causes that fit each connection's retries, and turns the likeliest into findings."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING, Any, TypeVar

from ibscope.analysis.diagnosis import timers
from ibscope.analysis.diagnosis.episodes.cause import (
    LOSSY_SNIFFER,
    PROVEN,
    Cause,
    Explanation,
    Fit,
    Group,
    StallCause,
    Statement,
    Toward,
    Verdict,
)
from ibscope.analysis.diagnosis.episodes.explainer import Explainer, stall_causes
from ibscope.analysis.diagnosis.episodes.stalls import Stall
from ibscope.analysis.diagnosis.findings import (
    CERTAIN,
    ERROR,
    LIKELY,
    NOTE,
    POSSIBLE,
    WARNING,
    Finding,
    as_consequence,
    merged_finding,
)
from ibscope.analysis.tracking import constants as state
from ibscope.analysis.tracking.tallies import Tally
from ibscope.units import duration, times

if TYPE_CHECKING:
    from ibscope.analysis.diagnosis.context import RuleContext

_Kind = TypeVar("_Kind", bound=Explanation)
_CONFIDENCES = (POSSIBLE, LIKELY, CERTAIN)
_CHANCE_TO_BE_WRONG = 0.01  # above which a side that rests on missing packets is not named
_LONGEST_ROUND_TRIP_NS = 50_000_000


class Unexplained(Cause):
    """Stands in where no cause fits, so that a retry never goes unreported."""

    code = "packet-loss"

    def state(self, verdict: Verdict, context: "RuleContext") -> Statement:
        return Statement(
            f"{context.sender(verdict.requester)} went back {times(verdict.tally.count)}, first to PSN"
            f" {verdict.sample.psn} after {duration(verdict.sample.wait_ns)}, and the capture does not"
            " show why.",
            "The sender's counters tell whether it had a reason: packet_seq_err, implied_nak_seq_err and"
            " local_ack_timeout_err.",
        )


_UNEXPLAINED = Unexplained()


def _requester_and_code(verdict: Verdict) -> tuple[int, str]:
    return verdict.requester, verdict.cause.code


def _weighed(weights: Mapping[_Kind, float]) -> tuple[list[_Kind], str]:
    """The causes that remain, likeliest first, and the confidence in the first."""
    remaining = sorted(
        (cause for cause, weight in weights.items() if weight), key=lambda cause: -weights[cause]
    )
    if len(remaining) == 1 or PROVEN in weights.values():
        return remaining[:1], CERTAIN
    return remaining, LIKELY if remaining and 3 * weights[remaining[0]] >= 2 * sum(
        weights.values()
    ) else POSSIBLE


class Verdicts:
    """Why each requester retried. Everything is worked out when it is first asked for."""

    def __init__(self, explainer: Explainer, context: "RuleContext") -> None:
        self._context = context
        self._candidate_stalls = explainer.stalls
        self._groups: dict[int, list[Group]] = defaultdict(list)
        for group in sorted(explainer.groups.values(), key=lambda group: group.tally.frames[:1]):
            self._groups[group.requester].append(group)

    def has_retries(self, requester: int) -> bool:
        return requester in self._groups

    def groups(self, requester: int, kind: type[Cause]) -> list[tuple[Group, Fit]]:
        """A requester's groups that a cause fits, whether or not it is the likeliest."""
        groups = self._groups.get(requester, ())
        return [
            (group, fit) for group in groups for cause, fit in group.fits.items() if isinstance(cause, kind)
        ]

    def proven_between_hosts(self, requester: int, kind: type[Cause]) -> Sequence[tuple[Group, Fit]]:
        """Some of the groups in which packets prove a cause, on any connection that takes the same way."""
        return self._proven.get((int(self._context.directions["route"][requester]), kind), ())

    @cached_property
    def _proven(self) -> Mapping[tuple[int, type[Cause]], list[tuple[Group, Fit]]]:
        found: dict[tuple[int, type[Cause]], list[tuple[Group, Fit]]] = defaultdict(list)
        for requester, groups in self._groups.items():
            route = int(self._context.directions["route"][requester])
            for group in groups:
                for cause, fit in group.fits.items():
                    if fit.is_proven and len(found[route, type(cause)]) < state.SLACK:
                        found[route, type(cause)].append((group, fit))
        return found

    @cached_property
    def stalls(self) -> Mapping[int, Stall]:
        """The requesters that gave up, or were about to when the capture ended."""
        context = self._context
        refused = {context.flow(serial) for serial in context.tallies.of(state.REFUSED)}
        return {
            serial: stall
            for serial, stall in self._candidate_stalls.items()
            if context.flow(serial) not in refused and self._is_hopeless(stall)
        }

    def _is_hopeless(self, stall: Stall) -> bool:
        context, serial = self._context, stall.requester
        if stall.ends_with_rnr_nak and stall.last_nak:
            return context.end_time - stall.last_time > timers.longest_rnr_wait(stall.last_nak.syndrome)
        if not context.peers[serial] and 2 * context.back(serial).stray_naks >= stall.retries + 2:
            return False  # NAKs that could not be paired may have asked for these retries
        earlier = [group.sample for group in self._groups[serial] if not group.is_final]
        slowest = max(
            [
                int(context.tracks["round_trip"][serial]),
                *(
                    each.answer_ns
                    for each in earlier
                    if 2 * each.wait_ns < each.answer_ns < _LONGEST_ROUND_TRIP_NS
                ),
            ]
        )
        if stall.cost.stalled < 3 * slowest:
            return False  # the answer may still be on its way
        if stall.is_answered and not stall.restarts:
            is_spent = stall.retries >= timers.USUAL_RETRIES
            if is_spent and not (earlier or stall.is_first_request):
                return True  # a timer that is too short would have repeated the earlier requests too
            spans = 1 if is_spent else 2
            return stall.retries >= 3 and stall.cost.stalled >= spans * _LONGEST_ROUND_TRIP_NS
        if stall.last_nak and stall.last_nak.kind == state.RNR_NAK:
            return stall.timeouts_since_nak >= 2
        return stall.timeouts >= 2 or stall.restarts > 2 or stall.retries >= timers.USUAL_RETRIES

    @cached_property
    def of_stalls(self) -> Mapping[int, tuple[list[StallCause], str]]:
        """For each stall that anything accounts for, the causes that remain and the confidence in the
        first.
        """
        weighed = {
            serial: _weighed({cause: cause.weight(stall, self._context) for cause in stall_causes()})
            for serial, stall in self.stalls.items()
        }
        return {serial: each for serial, each in weighed.items() if each[0]}

    @cached_property
    def of_retries(self) -> list[Verdict]:
        return [verdict for requester in self._groups for verdict in self._verdicts(requester)]

    def _verdicts(self, requester: int) -> Iterator[Verdict]:
        context = self._context
        stall = self.stalls[requester] if requester in self.of_stalls else None
        verdicts: dict[Cause, Verdict] = {}
        unseen: dict[Cause, Counter[Toward]] = defaultdict(Counter)
        for group in self._groups[requester]:
            is_part = stall is not None and (group.is_final or group.sample.psn == stall.psn)
            if is_part or (stall and context.follows_reuse(requester, group.sample.psn)):
                continue
            remaining, confidence = _weighed({cause: cause.weight(group, context) for cause in group.fits})
            cause, *others = remaining or [_UNEXPLAINED]
            fit = group.fits.get(cause, Fit())
            is_shown = fit.is_proven and not cause.needs_every_packet
            if confidence == CERTAIN and not is_shown and context.quality.drop_rate > LOSSY_SNIFFER:
                confidence = LIKELY  # the capture may lack the packet that would have shown another cause
            verdict = verdicts.get(cause)
            if verdict is None:
                verdict = verdicts[cause] = Verdict(
                    requester, cause, group.sample, fit.variant, confidence, others=[*others]
                )
            elif _CONFIDENCES.index(confidence) > _CONFIDENCES.index(verdict.confidence):
                verdict.confidence, verdict.others = confidence, [*others]
            verdict.tally.add(group.tally.frames, group.tally.count, group.tally.stalled, group.tally.bytes)
            (verdict.sides if fit.is_side_seen else unseen[cause])[fit.toward] += group.tally.count
        for cause, verdict in verdicts.items():
            for toward, count in unseen[cause].items():
                is_chance = _may_be_chance(count, verdict.tally.count, context.quality.drop_rate)
                verdict.sides[Toward.UNKNOWN if is_chance else toward] += count
            yield verdict

    def findings(self) -> Iterator[Finding]:
        context = self._context
        for _, alike in groupby(sorted(self.of_retries, key=_requester_and_code), _requester_and_code):
            # One requester waits for one thing at a time, so the stalls of its causes add up.
            verdicts = list(alike)
            if parts := [found for each in verdicts if (found := self._recovered(each, len(verdicts) == 1))]:
                yield merged_finding(parts, sum(each.stalled_ns for each in parts))
        for serial, (remaining, confidence) in self.of_stalls.items():
            stall = self.stalls[serial]
            if statement := remaining[0].state(stall, context):
                # A timer that backs off gives up after a total time, whatever the number of retries.
                is_waiting = stall.backs_off and context.end_time - stall.last_time < 2 * stall.last_wait_ns
                if confidence == CERTAIN and (is_waiting or stall.retries < timers.USUAL_RETRIES):
                    confidence = LIKELY  # a later retry may have got through
                side = remaining[0].toward(stall)
                found = self._finding(
                    serial, remaining, statement, ERROR, confidence, stall.cost, [side] if side else None
                )
                yield (
                    as_consequence(found, "psn-reuse") if context.follows_reuse(serial, stall.psn) else found
                )

    def _recovered(self, verdict: Verdict, is_alone: bool) -> Finding | None:
        cause, tally = verdict.cause, verdict.tally.copy()
        if not (statement := cause.state(verdict, self._context)):
            return None
        tally.count *= cause.is_counted or is_alone
        sides = [side for side, count in verdict.sides.items() if count] if cause.is_loss else None
        severity = NOTE if verdict.confidence == POSSIBLE else WARNING
        return self._finding(
            verdict.requester, [cause, *verdict.others], statement, severity, verdict.confidence, tally, sides
        )

    def _finding(
        self,
        serial: int,
        causes: Sequence[Explanation],
        statement: Statement,
        severity: str,
        confidence: str,
        tally: Tally,
        sides: list[Toward] | None,
    ) -> Finding:
        context, (cause, *others) = self._context, causes
        details: dict[str, Any] = {"cause": cause.name, **(statement.details or {})}
        summary, advice = statement.summary, statement.advice
        if sides is not None:
            ends = {Toward.REQUESTER: context.sender(serial), Toward.RESPONDER: context.receiver(serial)}
            details["toward"] = [address for side, address in ends.items() if side in sides]
        if others:
            details["other_causes"] = list(dict.fromkeys(each.name for each in others))
            summary += f" It may also be that {', or that '.join(each.phrase for each in others[:2])}."
            advice = " ".join(dict.fromkeys([advice, *(each.check for each in others[:2] if each.check)]))
        return Finding(
            code=cause.code,
            severity=severity,
            flow=context.flow(serial),
            count=tally.count,
            frames=tuple(sorted({*tally.frames, *statement.frames})),
            summary=summary,
            advice=advice,
            confidence=confidence,
            status=statement.status,
            stalled_ns=tally.stalled,
            repeated_bytes=tally.bytes,
            details=details,
        )


def _may_be_chance(count: int, total: int, drop_rate: float) -> bool:
    """Whether the sniffer's own drops could well have made `count` of `total` retries point to one side."""
    expected = total * drop_rate
    if not expected or count <= expected:
        return bool(expected)
    # Chernoff's bound for large counts; the exact first term of the binomial tail for small ones.
    if total > state.SLACK:
        return count - expected + count * math.log(expected / count) > math.log(_CHANCE_TO_BE_WRONG)
    return math.comb(total, count) * drop_rate**count > _CHANCE_TO_BE_WRONG
