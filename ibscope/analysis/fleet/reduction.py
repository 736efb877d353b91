"""Diagnoses one capture and keeps only what can be compared with others."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from ibscope import plugins
from ibscope.analysis.diagnosis.episodes.cause import Toward, Verdict
from ibscope.analysis.diagnosis.episodes.verdicts import Verdicts
from ibscope.analysis.diagnosis.findings import NOTE, Finding
from ibscope.analysis.diagnosis.survey import Survey
from ibscope.analysis.diagnosis.verdict import is_blind
from ibscope.analysis.fleet.inputs import Input, Outcome, opened
from ibscope.analysis.fleet.summary import Direction, Fault, Summary
from ibscope.analysis.passes import Passes
from ibscope.analysis.performance.collectives.results import CODES
from ibscope.analysis.tracking import constants as state
from ibscope.analysis.tracking.flows import FlowTable, ends_of
from ibscope.analysis.tracking.tallies import Tallies
from ibscope.decode.batch import Batch
from ibscope.errors import IbscopeError
from ibscope.wire import numbers as n
from ibscope.wire.psn import PSN_COUNT

# The events behind each code that no episode explains. Their owners say on which direction it was.
_EVENTS = {
    "packet-loss": (state.LOSS,),
    "rnr-stall": (state.RNR,),
    "credit-stall": (state.CREDIT_STALL,),
    "bad-icrc": (state.BAD_ICRC,),
    "congestion": (state.MARKED, state.NOTIFIED),
    "ecn-without-cnp": (state.MARKED,),
    "cnp-ignored": (state.NOT_SLOWED,),
    **dict.fromkeys(("nak-invalid-request", "nak-remote-access", "nak-remote-operation"), (state.REFUSED,)),
}
_STALLS = ("never-answered", "stopped-answering", "mtu-black-hole")
_TCP_TURN = 1 << 32
_NAKS = (state.LOSS, state.RNR, state.REFUSED)
_AT_SENDER = (state.BAD_ICRC, state.NOT_SLOWED)


def reduce(capture: Input, decode_as: Sequence[str] = ()) -> Outcome:
    """A worker's whole job. It raises nothing, since one file must not end the run."""
    try:
        plugins.load()
        with opened(capture) as location:
            passes = Passes(location, decode_as)
            passes.name = capture.name
            return Outcome(summary=_summarise(passes).encoded())
    except IbscopeError as error:
        return Outcome(failure=str(error).removeprefix(f"{capture.name}: "))
    except Exception as error:
        return Outcome(failure=f"{type(error).__name__}: {error}")


def _is_group(address: str) -> bool:
    """A multicast address is no host."""
    if address.isdigit():
        return 0xC000 <= int(address) <= 0xFFFF
    if ":" in address:
        return address.startswith("ff") and address.index(":") == 4
    return 224 <= int(address.partition(".")[0]) < 240


def _surveyed(batches: Iterator[Batch]) -> Survey:
    survey = Survey(is_one_of_many=True)
    for batch in batches:
        survey.observe(batch)
    return survey


def _summarise(passes: Passes) -> Summary:
    survey, calibration = passes.calibrated(_surveyed)
    survey.calibration = calibration
    diagnosis, flows = survey.finish()
    reading = _Reading(flows, survey.tallies, survey.verdicts)
    # The whole fleet's timings name the culprits of a collective better than one capture's do.
    left_out = ("capture-no-rdma", *CODES)
    serious = (each for each in diagnosis.findings if each.severity != NOTE and each.code not in left_out)
    is_sampled = survey.is_sampled or any(each.code == "capture-sampled" for each in diagnosis.findings)
    return Summary(
        diagnosis.packets,
        diagnosis.rdma_packets,
        str(passes.damage).removeprefix(f"{passes.name}: ") if passes.damage else None,
        reading.directions,
        [fault for finding in serious for fault in reading.faults(finding)],
        survey.timings,
        is_sampled,
        diagnosis.unjudged[0].reason if diagnosis.unjudged and is_blind(diagnosis) else None,
    )


class _Reading:
    """A finished survey in the terms of a summary."""

    def __init__(self, flows: FlowTable, tallies: Tallies, verdicts: Verdicts) -> None:
        self._flows, self._tallies, self._verdicts = flows, tallies, verdicts
        self._retries: dict[int, list[Verdict]] = defaultdict(list)
        for verdict in verdicts.of_retries:
            self._retries[verdict.requester].append(verdict)
        rows = flows.directions
        self._ends = ends_of(rows)
        self._serials: dict[int, list[int]] = defaultdict(list)  # by flow, the first to send first
        used = np.flatnonzero(rows["first_frame"])
        used = used[np.argsort(rows["first_frame"][used])]
        for serial, flow in zip(used.tolist(), flows.of_direction[used].tolist(), strict=True):
            self._serials[flow].append(serial)
        self._streams = dict(self._iwarp())
        sent = (each for both in self._streams.values() for each in both if each.packets)
        self.directions = [*self._connected(used), *sent]
        self.directions = [each for each in self.directions if not _is_group(each.receiver)]
        pairs = {frozenset(each[:2]) for each in self.directions}
        shared = frozenset.intersection(*pairs) if pairs else frozenset()
        self._host = next(iter(shared)) if len(shared) == 1 else None

    def _connected(self, used: Any) -> Iterator[Direction]:
        tracker, rows = self._flows.tracker, self._flows.directions
        tracks, latencies = (
            tracker.transport.tracks[used],
            tracker.latencies.percentiles(np.arange(len(rows))),
        )
        owners, _, counts = tracker.latencies.samples()
        timed = np.bincount(owners, counts, len(rows))
        # Answers that could not be paired still show that the other host answers.
        answering = rows["route_back"][(rows["responses"] != 0) & (rows["peer"] == 0)]
        rows = rows[used]
        is_answered = (tracks["acked"] != 0) | (rows["peer"] == 0) & np.isin(rows["route"], answering)
        is_answered |= self._flows.directions["responses"][rows["peer"]] != 0
        sequences = tracker.table.sequences[np.where(rows["requests"], rows["requests"], rows["responses"])]
        is_numbered = sequences["count"] != 0
        columns = (
            used,
            rows["qp"],
            np.where(rows["carrier"] >= n.ROCE_V2_IPV4, tracks["port"].astype(int), -1),
            sequences["lowest"] % PSN_COUNT,
            np.where(is_numbered, sequences["highest"] - sequences["lowest"] + 1, PSN_COUNT),
            np.maximum(tracks["seen"] - tracks["repeats"], 1),
            tracks["payload"],
            (rows["requests"] != 0) | (rows["source_qp"] >= 0),
            is_answered & (rows["requests"] != 0),
            tracks["first_time"],
            tracks["end_time"],
        )
        for serial, qp, port, *rest, first, last in zip(
            *(column.tolist() for column in columns), strict=True
        ):
            median = latencies.get(serial, [0])[0]
            named = *self._ends[serial], qp, None if port < 0 else port
            yield Direction._make((*named, *rest, int(timed[serial]), median, first, last, PSN_COUNT, 0))

    def _iwarp(self) -> Iterator[tuple[int, list[Direction]]]:
        """Each flow's two directions. That from the higher port, which is usually the client's, is first."""
        table = self._flows.tracker.streams
        streams = table.iwarp()
        if not len(streams):
            return
        identities = self._flows.identities(self._flows.of_stream[streams])
        for number, flow, times in zip(
            streams.tolist(), identities, table.times(streams).tolist(), strict=True
        ):
            ends = [(flow[end].port, flow[end].address) for end in "ab"]
            client, server = sorted(
                zip(ends, table.sendings(number), self._open_gaps(number), strict=True), reverse=True
            )
            both: list[Direction] = []
            for ((port, sender), sent, gaps), ((peer_port, receiver), *_) in (
                (client, server),
                (server, client),
            ):
                asks = not both or sent.payload > 0
                named = sender, receiver, port << 16 | peer_port, None
                counts = sent.start % _TCP_TURN, sent.progress, sent.packets, max(sent.payload, 0)
                both.append(Direction._make((*named, *counts, asks, asks, 0, 0, *times, _TCP_TURN, gaps)))
            yield flow["id"], both

    def _open_gaps(self, stream: int) -> list[int]:
        tracker = self._flows.tracker.iwarp
        if any(stream in tracker.tallies.of(kind) for kind in (state.DROPPED, state.LATE, state.LATE_NAK)):
            return [0, 0]
        return [side.segments.open_gaps() for side in tracker.sides(stream)]

    def faults(self, finding: Finding) -> Iterator[Fault]:
        fault = partial(Fault, finding.code, finding.severity, summary=finding.summary)
        serials = self._serials.get(finding.flow or 0)
        if both := self._streams.get(finding.flow or 0):
            # It is data that TCP loses and reorders.
            is_of_data = finding.code in ("tcp-loss", "reordering")
            stream = max(both, key=lambda each: each.payload) if is_of_data else both[0]
            events = 1 if finding.code in _STALLS else finding.count  # not each retry
            yield fault(stream.sender, stream.receiver, stream.qp, False, 0, events)
        elif not serials or any(map(_is_group, self._ends[serials[0]])):
            yield fault(self._host, self._host, None, False, 0, finding.count)
        elif shares := list(self._shares(finding, serials)):
            yield from (fault(*share) for share in shares)
        else:
            sender, receiver = self._ends[serials[0]]
            is_directed = finding.code.endswith("unanswered") and len(serials) == 1
            if not is_directed:  # the same way round in every capture
                sender, receiver = sorted((sender, receiver))
            events = 1 if finding.code == "cm-unanswered" else finding.count  # not each of its retries
            yield fault(sender, receiver, None, is_directed, int(is_directed), events)

    def _shares(self, finding: Finding, serials: list[int]) -> Iterator[tuple[Any, ...]]:
        """The fields of a Fault from `sender` to `events`."""
        for serial in serials:
            yield from self._event_shares(finding, serial)
            if finding.code != "bad-icrc":  # that one counts the damaged packets, and not their retries
                yield from self._retry_shares(finding, serial)

    def _share(
        self, serial: int, is_reversed: bool, is_directed: bool, lean: int, events: int
    ) -> tuple[Any, ...]:
        rows = self._flows.directions
        owner = rows["peer"][serial] if is_reversed else serial
        ends = self._ends[serial][:: -1 if is_reversed else 1]
        return *ends, int(rows["qp"][owner]) if owner else None, is_directed, lean, events

    def _event_shares(self, finding: Finding, serial: int) -> Iterator[tuple[Any, ...]]:
        for kind in _EVENTS.get(finding.code, ()):
            for tally in self._tallies.of(kind).get(serial, {}).values():
                # A CNP travels against the data, and so does a NAK whose requester is unknown.
                is_stray = kind in _NAKS and (kind != state.REFUSED or not tally.first.frame_2)
                lean = -1 if kind in _AT_SENDER else 1
                yield self._share(serial, is_stray or kind == state.NOTIFIED, True, lean, tally.count)

    def _retry_shares(self, finding: Finding, serial: int) -> Iterator[tuple[Any, ...]]:
        causes, _ = self._verdicts.of_stalls.get(serial, ([], ""))
        if causes and causes[0].code == finding.code:
            yield self._share(serial, False, True, 1, 1)
        for verdict in self._retries.get(serial, ()):
            if verdict.cause.code == finding.code and verdict.tally.count:
                is_reversed = verdict.cause.is_about_responses
                upstream = Toward.RESPONDER if is_reversed else Toward.REQUESTER
                for toward, count in verdict.sides.items():
                    is_before = verdict.cause.is_loss and toward == upstream
                    # A timeout does not show whether the request or its answer was lost, unless a gap does.
                    is_directed = finding.code != "timeout-retry" or (
                        is_before and verdict.variant == "request"
                    )
                    yield self._share(serial, is_reversed, is_directed, -1 if is_before else 1, count)
