"""Trouble that the connection recovered from: loss, timeouts, reordering and waits."""

from collections.abc import Iterator, Mapping

from ibscope.analysis.diagnosis.context import RuleContext, finding
from ibscope.analysis.diagnosis.findings import CERTAIN, LIKELY, NOTE, POSSIBLE, WARNING, Finding
from ibscope.analysis.diagnosis.quality import Quality
from ibscope.analysis.diagnosis.timers import Timeouts, rnr_wait
from ibscope.analysis.tracking import constants as state
from ibscope.analysis.tracking.tallies import Tally, combined
from ibscope.units import duration, several, times
from ibscope.wire import numbers as n

RNR_ADVICE = (
    "The application posts receives too late or too few: post them earlier, or deepen the receive queue. A"
    " shorter min_rnr_timer on the receiver makes each wait cheaper."
)
IN_ORDER_ADVICE = (
    "This receiver needs packets in order. Stop per-packet spraying or adaptive routing for this traffic, or"
    " enable out-of-order placement on both NICs."
)
_SIDES = {
    state.BEFORE: "before",
    state.AFTER: "after",
    state.ACK_LOST: "after",
    state.UNKNOWN_SIDE: "unknown",
    state.STRAY: "unknown",
}


def findings(case: RuleContext, quality: Quality, has_pfc: bool) -> Iterator[Finding]:
    timeouts = Timeouts(case)
    yield from _waits(case, timeouts)
    if quality.is_sampled:
        return
    yield from _losses(case, has_pfc)
    yield from _reordering(case)

    def can_judge(serial: int) -> bool:
        """Without the responses, a rewind may as well follow a NAK of either kind."""
        return serial not in quality.one_way and not case.may_have_unseen_naks(serial)

    for (serial, side), tallies in timeouts.sure.items():
        if can_judge(serial):
            yield _timeout(case, serial, side, combined(tallies))
    sure = {serial for serial, _ in timeouts.sure}
    for serial, tallies in timeouts.doubtful.items():
        if can_judge(serial) and serial not in sure:
            yield _doubtful_timeout(case, serial, combined(tallies))
    losses = [case.tallies.totals(kind) for kind in (state.LOSS, state.READ_LOSS)]
    for serial, tally in case.tallies.totals(state.NEEDLESS).items():
        if can_judge(serial):
            is_lossy = sum(each[serial].count for each in losses if serial in each) > tally.count
            yield (_timeout_amid_loss if is_lossy else _needless)(case, serial, tally)
    for serial, by_side in case.tallies.of(state.SILENT_REWIND).items():
        for side, tally in by_side.items():
            if tally.count == 1 and case.precedes_capture(serial, tally.first.psn):
                continue  # so did the NAK, which may have been of any kind
            if serial in case.tallies.of(state.RNR):
                continue  # the NAK that the capture missed is likely one more of those
            if side == state.BEFORE and not case.may_have_unseen_naks(serial):
                summary = (
                    f"{case.sender(serial)} went back to fill a gap {times(tally.count)}, first at PSN"
                    f" {tally.first.psn}; the capture lacks the NAK. {place(case, serial, {side: tally})}"
                )
                yield finding(
                    "packet-loss",
                    WARNING,
                    case.flow(serial),
                    tally,
                    summary,
                    loss_advice(case, serial, has_pfc),
                    confidence=LIKELY,
                    details=_details({side: tally}),
                )
            elif can_judge(serial) and not case.tracks["copies"][serial]:
                summary = (
                    f"{case.sender(serial)} went back to PSN {tally.first.psn} after only"
                    f" {duration(tally.first.key)}, too soon for a timer, and the capture has no NAK."
                )
                advice = (
                    "Either the capture missed a NAK, or a mirror showed these packets twice. The sender's"
                    " packet_seq_err counter tells which."
                )
                yield finding(
                    "packet-loss",
                    NOTE,
                    case.flow(serial),
                    tally,
                    summary,
                    advice,
                    confidence=POSSIBLE,
                )


def place(case: RuleContext, serial: int, by_side: Mapping[int, Tally], of_responses: bool = False) -> str:
    sender, receiver = (case.sender(serial), case.receiver(serial))[:: -1 if of_responses else 1]
    before, after = (by_side[side].count if side in by_side else 0 for side in (state.BEFORE, state.AFTER))
    if before and after:
        return (
            f"{before:,} went missing before the capture point (toward {sender}) and {after:,} after it"
            f" (toward {receiver})."
        )
    if before:
        return (
            f"The loss is before the capture point, between {sender} and here: the gap shows in the capture."
        )
    if after:
        return f"The loss is after the capture point, between here and {receiver}: the packet passed here."
    return "The capture does not show on which side of the capture point."


def _details(by_side: Mapping[int, Tally]) -> dict[str, object]:
    sides = {_SIDES[side] for side in by_side} - {"unknown"}
    return {"side": "both" if len(sides) > 1 else next(iter(sides), "unknown")}


def loss_advice(case: RuleContext, serial: int, has_pfc: bool) -> str:
    if case.directions["carrier"][serial] == n.OMNI_PATH:
        return (
            "Omni-Path links do not drop for lack of buffers, and repeat damaged flits themselves. Look on"
            " that side for discards and links that went down (opareport -o errors)."
        )
    if case.directions["carrier"][serial] in (n.IB_LOCAL, n.IB_GLOBAL):
        return (
            "InfiniBand links do not drop for lack of buffers. Look on that side for symbol errors,"
            " PortRcvErrors and PortXmitDiscards (ibqueryerrors)."
        )
    fabric = (
        "PFC is in use, so check its headroom and that this traffic is on a paused priority."
        if has_pfc
        else "The capture has no pause frames, so the fabric may be lossy; but mirrors often hide them."
    )
    if not case.tracks["ect"][serial]:
        fabric += " The packets are not ECN-capable, so a switch can only drop them."
    elif not case.tracks["marked"][serial]:
        fabric += " The packets are ECN-capable, but none was marked before the capture point."
    return f"Check the switch ports on that side for buffer discards and FCS errors. {fabric}"


def _losses(case: RuleContext, has_pfc: bool) -> Iterator[Finding]:
    fatal = {case.responder(serial) for serial in case.stuck_on_strays}  # silence.py reports those
    for serial, by_side in case.tallies.of(state.LOSS).items():
        if serial in fatal:
            continue
        total = combined(by_side.values())
        if set(by_side) != {state.STRAY}:
            summary = (
                f"{case.receiver(serial)} reported a missing packet {times(total.count)}, first PSN"
                f" {total.first.psn}. {place(case, serial, by_side)}"
            )
            summary += "" if total.bytes else " No retransmission follows in the capture."
        else:
            summary = (
                f"{case.sender(serial)} sent {several(total.count, 'sequence NAK')}, first for PSN"
                f" {total.first.psn}. The capture does not show which requests they answer, nor where those"
                " were lost."
            )
        yield finding(
            "packet-loss",
            WARNING,
            case.flow(serial),
            total,
            summary,
            loss_advice(case, serial, has_pfc),
            details=_details(by_side),
        )
    for serial, by_side in case.tallies.of(state.READ_LOSS).items():
        total, stuck = combined(by_side.values()), case.stuck.get(serial)
        is_near = stuck and (total.first.psn - stuck.first.psn) % state.TURN <= state.SLACK
        if stuck and is_near and case.follows_reuse(serial, stuck.first.psn):
            continue  # nothing behind that request can complete either
        summary = (
            f"Responses to a READ or atomic were lost: {case.sender(serial)} asked again"
            f" {times(total.count)}, first from PSN {total.first.psn}. {place(case, serial, by_side, True)}"
        )
        yield finding(
            "packet-loss",
            WARNING,
            case.flow(serial),
            total,
            summary,
            loss_advice(case, serial, has_pfc),
            confidence=CERTAIN if state.BEFORE in by_side else LIKELY,
            details=_details(by_side),
        )


def _timeout(case: RuleContext, serial: int, side: int, tally: Tally) -> Finding:
    sender, receiver = case.sender(serial), case.receiver(serial)
    what = {
        state.ACK_LOST: (
            f"The ACK had passed the capture point, so it was lost between here and {sender}, or came too"
            " late."
        ),
        state.BEFORE: f"The request was lost before the capture point, between {sender} and here.",
        state.BEFORE | state.AFTER_NAK: (
            "An RNR NAK had asked for a far shorter wait, so it or the retry was lost between here and"
            f" {sender}."
        ),
    }.get(
        side,
        "The request passed the capture point and no answer came back, so one of them was lost between here"
        f" and {receiver}.",
    )
    return finding(
        "timeout-retry",
        WARNING,
        case.flow(serial),
        tally,
        f"{sender} timed out and sent again {times(tally.count)}, first PSN {tally.first.psn} after"
        f" {duration(tally.first.key)}. {what}",
        "A lost last packet or ACK draws no NAK, so each costs a whole timeout. Find the drop on that side; a"
        " shorter QP timeout only makes it cheaper.",
        confidence=LIKELY,
        details={
            "side": "before" if side & state.SIDE == state.BEFORE else "after",
            "timeout_ns": tally.first.key,
        },
    )


def _doubtful_timeout(case: RuleContext, serial: int, tally: Tally) -> Finding:
    return finding(
        "timeout-retry",
        NOTE,
        case.flow(serial),
        tally,
        f"{case.sender(serial)} sent again {times(tally.count)}, first PSN {tally.first.psn} after"
        f" {duration(tally.first.key)}. That may be a timeout, or the wait for an RNR NAK that the capture"
        " missed.",
        "The sender's counters tell which: local_ack_timeout_err, or rnr_nak_retry_err.",
        confidence=POSSIBLE,
        details={"side": "unknown", "timeout_ns": tally.first.key},
    )


def _timeout_amid_loss(case: RuleContext, serial: int, tally: Tally) -> Finding:
    """Two answers lost in a row look like a timer that is too short, and here they are the likelier."""
    return finding(
        "timeout-retry",
        WARNING,
        case.flow(serial),
        tally,
        f"{case.sender(serial)} sent again {times(tally.count)}, first PSN {tally.first.psn} after"
        f" {duration(tally.first.key)}. The answers were lost, as other packets of this connection were, or"
        " came too late.",
        "Find the loss first. If these retries outlast it, raise the QP's timeout.",
        confidence=LIKELY,
        details={"side": "unknown", "timeout_ns": tally.first.key},
    )


def _needless(case: RuleContext, serial: int, tally: Tally) -> Finding:
    first = tally.first
    why = (
        f"but the answer takes about {duration(first.detail)}"
        if first.detail
        else "though every copy is acknowledged here"
    )
    backoff = f", backing off to {duration(first.address)}" if first.address > 1.5 * first.key else ""
    return finding(
        "needless-retry",
        WARNING,
        case.flow(serial),
        tally,
        f"{case.sender(serial)} sends again after {duration(first.key)}{backoff}, {why}. Nothing was lost; it"
        f" did so {times(tally.count)}, first PSN {first.psn}.",
        "Raise the QP's timeout (NCCL_IB_TIMEOUT, UCX_RC_TIMEOUT). If that changes nothing, the NIC's"
        " adaptive retransmission is overriding it.",
        confidence=LIKELY,
        details={"timeout_ns": first.key, "round_trip_ns": first.detail or None},
    )


def _reordering(case: RuleContext) -> Iterator[Finding]:
    costly = case.tallies.of(state.LATE_NAK)
    for serial, tally in case.tallies.totals(state.LATE).items():
        if state.OF_RESPONSES in costly.get(case.peers[serial], ()):
            continue
        summary = (
            f"{several(tally.count, 'packet')} from {case.sender(serial)} came late, first PSN"
            f" {tally.first.psn}, and nothing was sent again for it."
        )
        yield finding(
            "reordering",
            NOTE,
            case.flow(serial),
            tally,
            summary,
            "This is healthy under adaptive routing or packet spraying, where the receiver places data out of"
            " order.",
        )
    for serial, by_side in costly.items():
        ends = case.sender(serial), case.receiver(serial)
        of_requests = combined(each for side, each in by_side.items() if side != state.OF_RESPONSES)
        for what, (sender, receiver), tally in (
            ("Packets", ends, of_requests),
            ("Responses", ends[::-1], by_side.get(state.OF_RESPONSES, Tally())),
        ):
            if tally.count:
                yield finding(
                    "reordering",
                    WARNING,
                    case.flow(serial),
                    tally,
                    f"{what} from {sender} overtook one another, and {receiver} took that for loss"
                    f" {times(tally.count)}, first at PSN {tally.first.psn}.",
                    IN_ORDER_ADVICE,
                    confidence=LIKELY,
                )


def _waits(case: RuleContext, timeouts: Timeouts) -> Iterator[Finding]:
    for serial, tally in case.tallies.totals(state.RNR).items():
        is_requester = tally.first.frame_2 > 0
        receiver, wait = (
            case.receiver(serial) if is_requester else case.sender(serial),
            rnr_wait(tally.first.detail),
        )
        summary = (
            f"{receiver} had no receive posted: {several(tally.count, 'RNR NAK')}, first for PSN"
            f" {tally.first.psn}, each asking for a wait of {duration(wait)}."
        )
        if (unheard := combined(timeouts.unheard.get(serial, ()))).count:
            summary += (
                f" {case.sender(serial)} waited as long {times(unheard.count)} more; the capture lacks the"
                " NAK."
            )
        tally.add(unheard.frames, 0, unheard.stalled - timeouts.amid_rnr.get(serial, 0), unheard.bytes)
        yield finding(
            "rnr-stall", WARNING, case.flow(serial), tally, summary, RNR_ADVICE, details={"timer_ns": wait}
        )
    for serial, tally in case.tallies.totals(state.CREDIT_STALL).items():
        yield finding(
            "credit-stall",
            WARNING,
            case.flow(serial),
            tally,
            f"{case.receiver(serial)} advertised no receive credits, and {case.sender(serial)} went on only"
            f" once it granted more: {times(tally.count)}, first before PSN {tally.first.psn}.",
            "Each credit is a posted receive. Have the application post them earlier, or more of them.",
            confidence=LIKELY,
        )
