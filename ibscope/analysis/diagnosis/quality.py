"""Judges the capture itself, which decides what the other rules may conclude."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from ibscope.analysis.diagnosis import timers
from ibscope.analysis.diagnosis.context import RuleContext, at_frames, finding
from ibscope.analysis.diagnosis.episodes.stalls import Stall
from ibscope.analysis.diagnosis.findings import CERTAIN, LIKELY, NOTE, POSSIBLE, WARNING, Finding, Unjudged
from ibscope.analysis.tracking import constants as state
from ibscope.analysis.tracking.tallies import combined
from ibscope.decode import constants as slot
from ibscope.decode import kinds, text
from ibscope.decode.batch import Batch
from ibscope.decode.layouts import OPCODE_TABLE
from ibscope.units import several

DROP_ADVICE = (
    "Nothing is wrong with the network here. On a mirror port, shorten the snapshot, filter tighter, or give"
    " the port more bandwidth. On an adapter's own sniffer a shorter snapshot does not help: use ibdump, and"
    " enlarge its ring (ibdump -b)."
)
_UNDECODED = {
    kinds.FALCON: "Falcon",
    kinds.PSP: "PSP, which hides what it carries",
}
_IS_UNKNOWN_OPCODE = OPCODE_TABLE.reshape(-1, slot.OPCODE_WIDTH)[:, slot.OPCODE_VERB] == 0
_FEWEST_GAPS = 5
_SEGMENTS_PER_GAP = 6  # as when a third of the packets are missed, and half of the rest are bare ACKs
_MANY_PACKETS = 64
_GAPS_DUE = 10  # a start without gaps is no chance if sampling would have left so many in it
BOTH_WAYS_ADVICE = "Mirror both directions. With ECMP or a bond, the other may take another link."
_OVERRUN_ADVICE = (
    "An adapter's own sniffer does this when its ring is full, and a shorter snapshot does not help. Use"
    " ibdump and enlarge its ring (ibdump -b), slow the traffic, or mirror the switch port."
)
_ONE_WAY = "The capture has only one direction of their connections, so refusals and silence do not show."
_UNPAIRED = "They were sent again, and the capture lacks the answers that would show why."
_SAMPLED = "The capture is sampled, so most losses and retries would not show."
_SAMPLING_ADVICE = (
    "Switch sampling off in the mirror session, and truncate instead if the collector cannot keep up."
)
_UC_ADVICE = "Compare with a capture at the receiver, or with the messages that the application received."


def _may_be_rnr_waits(stall: Stall) -> bool:
    """Whether a request's retries may follow RNR NAKs in a direction that the capture lacks."""
    wait = stall.first_wait_ns
    is_rnr_timer = wait < timers.SHORTEST_ACK_TIMEOUT_NS or timers.fits_rnr_timer_only(wait, 0)
    return (
        stall.takes_receive and stall.retries != timers.USUAL_RETRIES and is_rnr_timer and not stall.backs_off
    )


class Quality:
    def __init__(self, case: RuleContext, came_by_sflow: bool) -> None:
        self._case, self._came_by_sflow = case, came_by_sflow
        tracks = case.tracks
        gaps, self._missing = int(tracks["gaps"].sum()), int(np.maximum(tracks["missing"], 0).sum())
        self._seen = int(tracks["seen"][(case.directions["requests"] != 0) | (tracks["gaps"] != 0)].sum())
        has_many_gaps = gaps >= max(_FEWEST_GAPS, self._seen / 4) and 2 * self._missing >= self._seen
        self.is_sampled = came_by_sflow or has_many_gaps

    @cached_property
    def drop_rate(self) -> float:
        """The share of packets that the sniffer is known to have missed, though they arrived."""
        dropped = sum(max(tally.count, 0) for tally in self._case.tallies.totals(state.DROPPED).values())
        return dropped / (dropped + max(self._seen, 1))

    @cached_property
    def one_way(self) -> set[int]:
        """Reliable directions that went on as if answered, though nothing of their peer was captured."""
        case, found = self._case, set()
        tracks, directions = case.tracks, case.directions
        messages = tracks["sends"] + tracks["writes"] + tracks["reads"] + tracks["atomics"]
        has_gone_on = (messages >= 2) | (
            tracks["seen"] - tracks["repeats"] >= np.where(directions["requests"], 8, 2)
        )
        has_gone_on &= tracks["is_loose"] == 0
        for serial in np.flatnonzero(case.is_reliable & (case.peers == 0) & has_gone_on).tolist():
            stall, back = case.verdicts.stalls.get(serial), case.back(serial)
            if stall and stall.is_first_request and not _may_be_rnr_waits(stall):
                continue
            may_be_there = (
                back.has_stray_responses if directions["requests"][serial] else back.has_stray_requests
            )
            if not back.last_frame or (not may_be_there and tracks["seen"][serial] >= _MANY_PACKETS):
                found.add(serial)
        return found

    def findings(self) -> Iterator[Finding]:
        if not self._came_by_sflow:  # which states its own rate, and wrappers.py reports that
            yield from self._sampled() if self.is_sampled else self._drops()
        yield from self._copies()
        for serial in sorted(self.one_way):
            yield self._one_way(serial)
        yield from map(self._one_way_stream, self._case.tracker.streams.one_way().tolist())
        self._note_unjudged()

    def _note_unjudged(self) -> None:
        case = self._case

        def add(serials: Any, reason: str, advice: str) -> None:
            if packets := int((case.tracks["packets"] - case.tracks["notifications"])[serials].sum()):
                case.unjudged.append(Unjudged(reason, packets, advice))

        if self._came_by_sflow:
            case.unjudged.append(Unjudged(_SAMPLED, int(case.tracks["packets"].sum()), _SAMPLING_ADVICE))
        case.unjudged.extend(self._unjudged_streams())
        if self.is_sampled:
            return
        add(sorted(self.one_way), _ONE_WAY, BOTH_WAYS_ADVICE)
        unpaired = (
            each.requester
            for each in case.verdicts.of_retries
            if each.cause.code == "capture-one-way" and not case.peers[each.requester]
        )
        if repeats := int(case.tracks["repeats"][sorted(set(unpaired) - self.one_way)].sum()):
            case.unjudged.append(Unjudged(_UNPAIRED, repeats, BOTH_WAYS_ADVICE, rules_out_healthy=True))
        add(
            [serial for serial in case.tallies.of(state.GAP) if not case.is_reliable[serial]],
            "UC connections have gaps, which may be the network's losses or the sniffer's.",
            _UC_ADVICE,
        )

    def _unjudged_streams(self) -> Iterator[Unjudged]:
        """The iWARP connections that lack a direction, or so much data that a retransmission may look new."""
        streams, tallies = self._case.tracker.streams, self._case.tracker.iwarp.tallies
        if packets := int(streams.totals(streams.one_way())[:, 0].sum()):
            yield Unjudged(_ONE_WAY, packets, BOTH_WAYS_ADVICE)
        dropped = tallies.totals(state.DROPPED)
        gaps = np.array([each.count for each in dropped.values()], np.int64)
        seen = streams.totals(np.array(list(dropped), np.intp))[:, 0]
        is_sparse = gaps * _SEGMENTS_PER_GAP >= seen
        if gaps[is_sparse].sum() >= _FEWEST_GAPS:
            reason = "The capture lacks much of their TCP data, so most losses and retries would not show."
            yield Unjudged(reason, int(seen[is_sparse].sum()), _SAMPLING_ADVICE)

    def _starts_whole(self, first_gap: int) -> bool:
        """Whether the capture has a start without gaps, which is what a sniffer's ring holds before it
        fills.
        """
        case = self._case
        if case.windows["forgotten"].any():  # so the first gap may be earlier
            return False
        firsts = case.directions["first_frame"][case.directions["requests"] != 0]
        start, stop = int(firsts.min(initial=first_gap)), int(case.tracks["last_frame"].max())
        share = (first_gap - start) / max(stop - start, 1)
        # The first packet of a direction cannot show a gap.
        whole = share * self._seen - int(np.count_nonzero(firsts < first_gap))
        return whole * int(case.tracks["gaps"].sum()) >= _GAPS_DUE * self._seen

    def _sampled(self) -> Iterator[Finding]:
        case = self._case
        evidence = combined(
            [*case.tallies.totals(state.DROPPED).values(), *case.tallies.totals(state.GAP).values()]
        )
        first_gap = min(evidence.frames, default=0)
        held = f"the capture has about 1 packet in {(self._seen + self._missing) / self._seen:,.0f}."
        if self._starts_whole(first_gap):
            code, advice = "capture-drop", _OVERRUN_ADVICE
            summary = (
                f"The sniffer could not keep up. From frame {first_gap:,} on PSNs jump, and in all {held}"
            )
            reason = "The sniffer overran, so most losses and retries would not show."
        else:
            code, advice, summary = "capture-sampled", _SAMPLING_ADVICE, f"PSNs jump everywhere: {held}"
            reason = _SAMPLED
        case.unjudged.append(Unjudged(reason, int(case.tracks["packets"].sum()), advice))
        summary += (
            " A NAK in it still shows a fault, but the lack of one shows nothing, and rates are too low."
        )
        tally = at_frames(*evidence.frames, count=self._missing)
        yield finding(code, NOTE, None, tally, summary, advice, confidence=LIKELY)

    def _drops(self) -> Iterator[Finding]:
        case = self._case
        for serial, parts in case.tallies.of(state.DROPPED).items():
            tally = combined(parts.values())
            if tally.count > 0:
                # Detail 1 takes back packets that showed up after their answers. The first may be one.
                first = parts[0].first
                has_come = 1 in parts and parts[1].first.psn == first.psn
                tally.frames = tally.frames[has_come:] or tally.frames
                summary = (
                    f"The capture lacks {several(tally.count, 'packet')} of this connection"
                    + f", first at PSN {first.psn}" * (not has_come)
                    + ". The connection went on without sending them again, so they did arrive."
                )
                yield finding("capture-drop", NOTE, case.flow(serial), tally, summary, DROP_ADVICE)
        for serial, tally in case.tallies.totals(state.GAP).items():
            if serial in case.verdicts.stalls:
                continue
            gap = (
                f"The capture lacks {several(tally.count, 'packet')} from {case.sender(serial)}, first at PSN"
                f" {tally.first.psn}"
            )
            if case.is_reliable[serial]:
                yield finding(
                    "capture-drop",
                    NOTE,
                    case.flow(serial),
                    tally,
                    f"{gap}, and they are not sent again.",
                    DROP_ADVICE,
                    confidence=LIKELY,
                )
            else:
                yield finding(
                    "capture-drop",
                    NOTE,
                    case.flow(serial),
                    tally,
                    f"{gap}. UC has no ACKs, so the capture cannot tell its own drops from the network's.",
                    _UC_ADVICE,
                    confidence=POSSIBLE,
                )
        for stream, tally in case.tracker.iwarp.tallies.totals(state.DROPPED).items():
            summary = (
                f"The capture lacks TCP data in {several(tally.count, 'place')}. It was acknowledged, so it"
                " did arrive."
            )
            yield finding(
                "capture-drop", NOTE, int(case.flows.of_stream[stream]), tally, summary, DROP_ADVICE
            )

    def _copies(self) -> Iterator[Finding]:
        case = self._case
        copies = combined(
            tally
            for tallies in (case.tallies, case.tracker.iwarp.tallies)
            for tally in tallies.totals(state.COPIED).values()
        )
        is_sure = case.tracker.iwarp.tallies.of(state.COPIED) or any(
            0 in by_doubt or 2 * case.tracks["copies"][serial] > case.tracks["seen"][serial]
            for serial, by_doubt in case.tallies.of(state.COPIED).items()
        )
        if is_sure:
            count = (
                int(case.tracks["copies"].sum())
                + combined(case.tracker.iwarp.tallies.totals(state.COPIED).values()).count
            )
            yield finding(
                "capture-duplicate",
                NOTE,
                None,
                copies,
                f"{several(count, 'packet')} came again within microseconds, unasked: sooner than any retry"
                " timer. Those copies were left out of the analysis.",
                "The mirror probably copies both ingress and egress, or tcpdump ran on `any` and saw a bond"
                " and its port. Capture at one point.",
                count=count,
                confidence=CERTAIN if count > 1 else LIKELY,
            )

    def _one_way_stream(self, number: int) -> Finding:
        case = self._case
        stream = case.tracker.streams.stream(number)
        return finding(
            "capture-one-way",
            NOTE,
            int(case.flows.of_stream[number]),
            at_frames(stream.first_frame),
            f"{text.address(stream.source)} sends, but the capture has no segment of this connection from"
            f" {text.address(stream.destination)}. Rejections, Terminates and latency cannot be judged.",
            BOTH_WAYS_ADVICE,
            confidence=LIKELY,
        )

    def _one_way(self, serial: int) -> Finding:
        case = self._case
        repeats = int(case.tracks["repeats"][serial])
        return finding(
            "capture-one-way",
            NOTE,
            case.flow(serial),
            at_frames(case.directions["first_frame"][serial], case.tracks["last_frame"][serial]),
            f"{case.sender(serial)} sends on, but the capture has nothing of this connection from"
            f" {case.receiver(serial)}. Timeouts, RNR waits and latency cannot be judged."
            + (f" {several(repeats, 'packet')} did come again." if repeats else ""),
            BOTH_WAYS_ADVICE,
            confidence=LIKELY,
        )


def unknown_opcodes(steps: Any) -> int:
    """How many of the steps have an opcode that nothing follows. MRC's own are followed loosely."""
    is_unknown = _IS_UNKNOWN_OPCODE.take(steps["opcode"])
    if not is_unknown.any():
        return 0
    return int(
        np.count_nonzero(steps["flags"][is_unknown] & (state.LOOSE | state.CORRUPT | state.IS_COPY) == 0)
    )


def undecoded(batch: Batch) -> Counter[str]:
    """How many packets each transport has that is only named."""
    if batch.kinds.isdisjoint(_UNDECODED):
        return Counter()
    tops = batch.facts[:, slot.TOP]
    return +Counter({name: int(np.count_nonzero(tops == kind)) for kind, name in _UNDECODED.items()})


def no_rdma(packets: int, others: Counter[str]) -> Finding:
    if others:
        held = "; ".join(f"{several(count, 'packet')} of {name}" for name, count in others.most_common())
        return finding(
            "capture-no-rdma",
            WARNING,
            None,
            at_frames(),
            f"None of the {several(packets, 'packet')} is RDMA that ibscope judges. The capture holds"
            f" {held}.",
            "Such packets are named in the packet list (-Y 'falcon or psp'), and nothing is judged about"
            " them.",
        )
    return finding(
        "capture-no-rdma",
        WARNING,
        None,
        at_frames(),
        f"None of the {several(packets, 'packet')} is RDMA. Offloaded traffic bypasses the kernel's network"
        " device, and a switch's own ports show only what reaches its CPU.",
        "Capture on the RDMA device (tcpdump -i mlx5_0, or ibdump on InfiniBand), or mirror the switch port."
        " For RoCE on another UDP port, use --decode-as udp.port==N,roce.",
    )


def damaged(reason: str, packets: int) -> Finding:
    return finding(
        "capture-damaged",
        WARNING,
        None,
        at_frames(packets),
        f"{reason}. The findings cover what could be read.",
        "Copy the file again, and stop the sniffer with Ctrl-C rather than killing it, so that it writes its"
        " last packets.",
    )
