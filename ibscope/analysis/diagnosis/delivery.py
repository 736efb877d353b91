"""Findings about delivery that need no episode: NAKs without their requests, late packets, and credits."""

from collections.abc import Iterator

from ibscope.analysis.diagnosis import losses, timers
from ibscope.analysis.diagnosis.causes.receiver_not_ready import RECEIVE_ADVICE
from ibscope.analysis.diagnosis.context import RuleContext, finding
from ibscope.analysis.diagnosis.findings import LIKELY, NOTE, WARNING, Finding
from ibscope.analysis.tracking import constants as state
from ibscope.units import duration, several, times


def findings(context: RuleContext) -> Iterator[Finding]:
    yield from _unpaired_naks(context)
    yield from _credit_stalls(context)
    if not context.quality.is_sampled:
        yield from _late_packets(context)


def _unpaired_naks(context: RuleContext) -> Iterator[Finding]:
    """A NAK proves a loss or a refusal, even where the capture does not show whose request it answers."""
    stalled = {
        context.unpaired_responder(serial, context.tallies.of(state.LOSS))
        for serial in context.verdicts.of_stalls
    }
    for serial, tally in context.tallies.totals(state.LOSS).items():
        if serial not in stalled:
            yield finding(
                "packet-loss",
                WARNING,
                context.flow(serial),
                tally,
                f"{context.sender(serial)} sent {several(tally.count, 'sequence NAK')}, first for PSN"
                f" {tally.first.psn}. The capture does not show which requests they answer, nor where those"
                " were lost.",
                losses.advice(context, serial, {}),
                details={"side": "unknown", "toward": []},
            )
    for serial, tally in context.tallies.totals(state.RNR).items():
        wait = timers.rnr_wait(tally.first.detail)
        summary = (
            f"{context.sender(serial)} had no receive posted: {several(tally.count, 'RNR NAK')}, first for"
            f" PSN {tally.first.psn}, each asking for a wait of {duration(wait)}."
        )
        yield finding(
            "rnr-stall",
            WARNING,
            context.flow(serial),
            tally,
            summary,
            RECEIVE_ADVICE,
            details={"timer_ns": wait},
        )


def _late_packets(context: RuleContext) -> Iterator[Finding]:
    for serial, by_wait in context.tallies.of(state.LATE).items():
        if tally := by_wait.get(1):
            yield finding(
                "timeout-retry",
                WARNING,
                context.flow(serial),
                tally,
                f"A missing READ response from {context.sender(serial)}, PSN {tally.first.psn}, came only"
                f" after {duration(tally.first.stalled)}. The capture lacks the request that asked for it"
                " again.",
                losses.advice(context, serial, {}),
                confidence=LIKELY,
                details={"side": "unknown", "toward": [], "timeout_ns": tally.first.stalled},
            )
        has_retries = any(map(context.verdicts.has_retries, (serial, int(context.peers[serial]))))
        if (tally := by_wait.get(0)) and not has_retries:
            yield finding(
                "reordering",
                NOTE,
                context.flow(serial),
                tally,
                f"{several(tally.count, 'packet')} from {context.sender(serial)} came late, first PSN"
                f" {tally.first.psn}, and nothing was sent again for it.",
                "This is healthy under adaptive routing or packet spraying, where the receiver places"
                " data out of order.",
            )


def _credit_stalls(context: RuleContext) -> Iterator[Finding]:
    for serial, tally in context.tallies.totals(state.CREDIT_STALL).items():
        yield finding(
            "credit-stall",
            WARNING,
            context.flow(serial),
            tally,
            f"{context.receiver(serial)} advertised no receive credits, and {context.sender(serial)} went"
            f" on only once it granted more: {times(tally.count)}, first before PSN {tally.first.psn}.",
            "Each credit is a posted receive. Have the application post them earlier, or more of them.",
            confidence=LIKELY,
        )
