"""Judges the capture itself, which decides what the other rules may conclude."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from ibscope.analysis.diagnosis import timers
from ibscope.analysis.diagnosis.context import RuleContext, at_frames, finding
from ibscope.analysis.diagnosis.episodes.stalls import Stall
from ibscope.analysis.diagnosis.findings import CERTAIN, LIKELY, NOTE, POSSIBLE, WARNING, Finding
from ibscope.analysis.tracking import constants as state
from ibscope.analysis.tracking.tallies import Tally, combined
from ibscope.decode import constants as slot
from ibscope.decode import kinds
from ibscope.decode.batch import Batch
from ibscope.units import several, size

DROP_ADVICE = (
    "Nothing is wrong with the network here. On a mirror port, shorten the snapshot, filter tighter, or give"
    " the port more bandwidth. On an adapter's own sniffer a shorter snapshot does not help: use ibdump, and"
    " enlarge its ring (ibdump -b)."
)
_SNAPSHOT_ADVICE = (
    "Storage protocols need about 512 bytes (-s 512). CRCs, payloads and merged iWARP segments need"
    " whole packets (-s 0)."
)
_UNDECODED = {
    kinds.UET: "Ultra Ethernet",
    kinds.FALCON: "Falcon",
    kinds.PSP: "PSP, which hides what it carries",
}
_FEWEST_GAPS = 5
_MANY_PACKETS = 64


def _may_be_rnr_waits(stall: Stall) -> bool:
    """Whether a request's retries may follow RNR NAKs in a direction that the capture lacks."""
    wait = stall.first_wait_ns
    is_rnr_timer = wait < timers.SHORTEST_ACK_TIMEOUT_NS or timers.fits_rnr_timer_only(wait, 0)
    return (
        stall.takes_receive and stall.retries != timers.USUAL_RETRIES and is_rnr_timer and not stall.backs_off
    )


class Quality:
    def __init__(self, case: RuleContext) -> None:
        self._case = case
        tracks = case.tracks
        gaps, self._missing = int(tracks["gaps"].sum()), int(np.maximum(tracks["missing"], 0).sum())
        self._seen = int(tracks["seen"][(case.directions["requests"] != 0) | (tracks["gaps"] != 0)].sum())
        self.is_sampled = gaps >= max(_FEWEST_GAPS, self._seen / 4) and 2 * self._missing >= self._seen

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
        yield from self._sampled() if self.is_sampled else self._drops()
        yield from self._copies()
        yield from self._hidden_fpdus()
        for serial in sorted(self.one_way):
            yield self._one_way(serial)

    def _sampled(self) -> Iterator[Finding]:
        case = self._case
        evidence = combined(
            [*case.tallies.totals(state.DROPPED).values(), *case.tallies.totals(state.GAP).values()]
        )
        share = (self._seen + self._missing) / self._seen
        naks = int(case.tracks["naks"].sum())
        yield finding(
            "capture-sampled",
            NOTE,
            None,
            at_frames(*evidence.frames, count=self._missing),
            f"PSNs jump everywhere and nothing is sent again: the capture has about 1 packet in {share:,.0f}."
            " Loss, retries and rates cannot be judged from it."
            + (f" It does hold {several(naks, 'NAK')}." if naks else ""),
            "Switch sampling off in the mirror session, and truncate instead if the collector cannot"
            " keep up.",
            confidence=LIKELY,
        )

    def _drops(self) -> Iterator[Finding]:
        case = self._case
        for serial, tally in case.tallies.totals(state.DROPPED).items():
            if tally.count > 0:
                summary = (
                    f"The capture lacks {several(tally.count, 'packet')} of this connection, first at PSN"
                    f" {tally.first.psn}. The connection went on without sending them again, so they did"
                    " arrive."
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
                    "Compare with a capture at the receiver, or with the messages that the application"
                    " received.",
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

    def _hidden_fpdus(self) -> Iterator[Finding]:
        """This is merged into the note that counts the cut packets, so it counts none itself."""
        table = self._case.tracker.streams
        hidden = table.hidden(table.iwarp())
        if hidden.any():
            yield finding(
                "capture-truncated",
                NOTE,
                None,
                Tally(),
                f"In {several(int(np.count_nonzero(hidden)), 'flow')}, {size(int(hidden.sum()))} of iWARP"
                " lost their headers, as happens when GRO or TSO merges segments. Those messages are neither"
                " counted nor checked.",
                _SNAPSHOT_ADVICE,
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
            "Mirror both directions. With ECMP or a bond, the other may take another link.",
            confidence=LIKELY,
        )


def truncated(tally: Tally) -> Finding:
    return finding(
        "capture-truncated",
        NOTE,
        None,
        tally,
        f"The capture cut {several(tally.count, 'RDMA packet')} short, first at {tally.first} bytes. Their"
        " CRCs are unchecked; the headers that fit were analysed.",
        _SNAPSHOT_ADVICE,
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
            f"None of the {several(packets, 'packet')} is RDMA that ibscope decodes. The capture holds"
            f" {held}.",
            "Such packets are named in the packet list (-Y 'uet or falcon or psp'), and nothing is judged"
            " about them. Use a tool made for that transport.",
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
