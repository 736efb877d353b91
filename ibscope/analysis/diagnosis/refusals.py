"""Requests that were refused, aloud or silently, and the transport rules that a packet broke."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ibscope.analysis.diagnosis import findings as f
from ibscope.analysis.diagnosis.causes import p_key
from ibscope.analysis.diagnosis.causes.fatal_nak_lost import FatalNakLost
from ibscope.analysis.diagnosis.context import RuleContext, at_frames, finding
from ibscope.analysis.diagnosis.findings import (
    ERROR,
    LIKELY,
    NOTE,
    POSSIBLE,
    WARNING,
    Finding,
    as_consequence,
)
from ibscope.analysis.diagnosis.timers import USUAL_RETRIES
from ibscope.analysis.tracking import constants as state
from ibscope.analysis.tracking.bootstraps import Offer
from ibscope.analysis.tracking.tallies import Tally, combined
from ibscope.units import times
from ibscope.wire import numbers as n
from ibscope.wire.opcodes import OPCODE_NAMES, OPCODES
from ibscope.wire.partitions import keys_match

_GENERAL_SERVICES_Q_KEY = 0x80010000
_Q_KEY_ADVICE = (
    "A receiver drops such datagrams silently, and counts them in its port's qkey_viol_cntr. Send with the"
    " Q_Key that the destination QP was given."
)
_INVALID = (
    "nak-invalid-request",
    "as invalid",
    f.INVALID_REQUEST,
    (
        "Check that the receive buffer is large enough, that the responder's QP allows this operation, that"
        " both ends have one path MTU, and that max_rd_atomic does not exceed the peer's max_dest_rd_atomic."
    ),
)
_INVALID_READ_ADVICE = (
    "Check that the responder's QP allows READs, and that max_rd_atomic does not exceed the peer's"
    " max_dest_rd_atomic."
)
_NAKS = {
    1: _INVALID,
    2: (
        "nak-remote-access",
        "for its memory access",
        f.REMOTE_ACCESS,
        (
            "On the responder, check that the R_Key belongs to a region that is still registered, in this"
            " QP's protection domain, covers the whole range, and allows this access."
        ),
    ),
    3: (
        "nak-remote-operation",
        "because of an error of its own",
        f.REMOTE_OPERATION,
        (
            "The cause is on the responder, often a receive buffer that is not registered. Its completions"
            " and kernel log have the details."
        ),
    ),
}


def _rule(first: Any) -> str:
    found, expected = first.length, first.extra
    name = OPCODE_NAMES.get
    return {
        state.UNOPENED: f"opcode order: {name(found)} follows {name(expected)}, with no First before it",
        state.UNFINISHED: f"opcode order: {name(found)} follows {name(expected)}, whose message has no Last",
        state.NOT_AN_MTU: f"path MTU: a First or Middle packet carries {found} bytes, which is no MTU",
        state.MTU_CHANGED: (
            f"path MTU: a First or Middle packet carries {found} bytes where the path MTU is {expected}"
        ),
        state.OVER_MTU: f"path MTU: a packet carries {found} bytes, more than the path MTU of {expected}",
        state.EMPTY_LAST: "payload length: a Last packet is empty",
        state.WRONG_LENGTH: f"RETH length: a WRITE carries {found} bytes, but its RETH says {expected}",
        state.WRONG_READ_LENGTH: (
            f"RETH length: a READ is answered with {found} bytes, but its RETH asked for {expected}"
        ),
        state.MISALIGNED: f"atomic alignment: address {first.address:#x} is not a multiple of 8",
        state.STRAY_PAYLOAD: f"payload length: {name(expected)} carries {found} bytes, and may carry none",
        state.WRONG_VERSION: "header version: the BTH's version is not 0",
    }.get(first.detail, "starting PSN")


def findings(case: RuleContext) -> Iterator[Finding]:
    for serial, by_syndrome in case.tallies.of(state.REFUSED).items():
        for syndrome, tally in by_syndrome.items():
            found = _refusal(case, serial, syndrome, tally)
            is_effect = found.code == "nak-invalid-request" and case.follows_reuse(serial, tally.first.psn)
            yield as_consequence(found, "psn-reuse") if is_effect else found
    yield from _violations(case)
    yield from _reuses(case)
    yield from _p_keys(case)
    yield from _q_keys(case)


def _refusal(case: RuleContext, serial: int, syndrome: int, tally: Tally) -> Finding:
    status: str | None
    code, why, status, advice = _NAKS.get(syndrome & 31, _INVALID)
    first = tally.first
    request, details = f"PSN {first.psn}, which the capture does not show,", {"psn": first.psn}
    if case.tracks["is_loose"][serial]:
        request = f"PSN {first.psn}"
    elif first.extra:
        opcode = OPCODES[first.extra - 1]
        request = f"PSN {first.psn}, of the {opcode.name} in frame {first.frame_1}"
        if {"RETH", "ATOMICETH"} & set(opcode.headers):
            request += f" (R_Key {first.key:#x}, address {first.address:#x}, length {first.length})"
            details |= {"r_key": first.key, "address": first.address, "length": first.length}
        if code == "nak-invalid-request" and opcode.verb == n.VERB_READ:
            advice = _INVALID_READ_ADVICE
    responder = case.receiver(serial) if first.frame_2 else case.sender(serial)
    summary = f"{responder} refused {request.removesuffix(',')}, {why}. That ends the connection."
    broken = combined(case.tallies.of(state.VIOLATION).get(serial, {}).values()).first
    if broken and code == "nak-invalid-request":
        summary += f" Frame {broken.frame_1} broke a rule, {_rule(broken)}."
    elif code == "nak-invalid-request" and first.extra and not OPCODES[first.extra - 1].ends_message:
        summary += f" It is a message of several packets, cut at {case.tracks['mtu'][serial]} bytes."
    elif code == "nak-remote-access" and "r_key" in details:
        summary += _against_offer(case, serial, first.key, first.address)
    is_unheeded = not first.frame_2 and any(
        each in case.verdicts.stalls for each in case.back(serial).serials[: state.SLACK].tolist()
    )
    if is_unheeded or case.verdicts.groups(serial, FatalNakLost):  # the requester never learns why
        retries = sum(group.tally.count for group, _ in case.verdicts.groups(serial, FatalNakLost))
        status = f.RETRY_EXCEEDED if retries <= USUAL_RETRIES else None  # or else it retries for ever
        summary += " The sender went on retrying, so its log shows a timeout instead."
    return finding(code, ERROR, case.flow(serial), tally, summary, advice, status=status, details=details)


def _against_offer(case: RuleContext, serial: int, key: int, address: int) -> str:
    """A sentence on the buffer that the responder's program announced for this QP, if there is one."""
    offer = case.once(_offers).get((serial, int(case.directions["qp"][serial])))
    if offer is None or offer.r_key is None or offer.address is None:
        return ""
    if offer.r_key != key:
        return f" Its {offer.program} had announced R_Key {offer.r_key:#x}."
    return (
        f" That is the key that its {offer.program} announced, at an offset of {address - offer.address:,}"
        " bytes from the buffer's start."
    )


def _offers(case: RuleContext) -> dict[tuple[int, int], Offer]:
    return {(serial, offer.qp): offer for offer, serial in case.tracker.bootstraps.directions.items()}


def _sends_single_responses(case: RuleContext, serial: int, short_reads: Tally) -> bool:
    """Whether a responder sends no First or Middle packet, and yet all the data that it was asked for."""
    size, asked, track = short_reads.first.length, short_reads.first.extra, case.tracks[serial]
    is_mtu = n.SMALLEST_MTU <= size < asked and size.bit_count() == 1
    return bool(is_mtu and not track["mtu"] and track["payload"] >= asked + (short_reads.count - 1) * size)


def _violations(case: RuleContext) -> Iterator[Finding]:
    advice = (
        "A conforming peer refuses this with an invalid-request NAK. The fault is in the sender's transport,"
        " or in the path MTU that its QP was given."
    )
    for serial, by_rule in case.tallies.of(state.VIOLATION).items():
        for rule, tally in by_rule.items():
            words = f"{case.sender(serial)} broke a rule {times(tally.count)}, first at PSN {tally.first.psn}"
            if rule == state.WRONG_READ_LENGTH and _sends_single_responses(case, serial, tally):
                yield finding(
                    "protocol-violation",
                    NOTE,
                    case.flow(serial),
                    tally,
                    f"{case.sender(serial)} answers a long READ with a series of Response Only packets, as an"
                    " adapter may under adaptive routing. Such READs are timed only to their first response.",
                    "Nothing is wrong if both adapters have out-of-order placement on.",
                    confidence=LIKELY,
                )
            elif rule != state.WRONG_START:  # initial_psn.py reports those
                found = finding(
                    "protocol-violation",
                    WARNING,
                    case.flow(serial),
                    tally,
                    f"{words}; {_rule(tally.first)}.",
                    advice,
                    status=f.INVALID_REQUEST,
                )
                is_effect = tally.count == 1 and any(
                    case.follows_reuse(each, tally.first.psn) for each in (serial, case.peers[serial])
                )
                yield as_consequence(found, "psn-reuse") if is_effect else found


def _reuses(case: RuleContext) -> Iterator[Finding]:
    for serial, by_kind in case.tallies.of(state.REUSED).items():
        tally = combined(by_kind.values())
        where = (
            "inside the range that an earlier READ takes"
            if tally.first.detail
            else "which an earlier request had"
        )
        refusal = case.tallies.of(state.REFUSED).get(serial, {}).get(n.SYNDROME_SEQUENCE + 1)
        status, outcome = None, ""
        if refusal and case.follows_reuse(serial, refusal.first.psn):
            status, outcome = (
                f.INVALID_REQUEST,
                " It refused the packet after that, which ends the connection.",
            )
        elif serial in case.verdicts.stalls and case.follows_reuse(serial, case.verdicts.stalls[serial].psn):
            status, outcome = f.RETRY_EXCEEDED, " The sender retries it to the end of the capture."
        # One READ cannot show whether its sender miscounts, or counts by a larger MTU than the responder's.
        if may_be_mtu := bool(tally.first.detail) and tally.count <= 1:
            outcome += " It may also be that the sender's path MTU is larger than the responder's."
        yield finding(
            "psn-reuse",
            ERROR,
            case.flow(serial),
            tally,
            f"{case.sender(serial)} sent a different request on PSN {tally.first.psn}, {where}. The responder"
            f" takes it for a duplicate and never executes it, even if it acknowledges it.{outcome}",
            "The sender must advance its PSN by one for each packet, and by one for each response that a READ"
            " will have.",
            count=max(tally.count, 1),
            status=status,
            confidence=LIKELY if may_be_mtu else f.CERTAIN,
        )


def _p_keys(case: RuleContext) -> Iterator[Finding]:
    keys = case.tracks["p_key"]
    theirs = keys[case.peers]
    is_known = (case.tracks["marking"] != 0) & (case.tracks["marking"][case.peers] != 0)
    suspects = is_known & (case.peers > np.arange(len(keys))) & ((keys != theirs) | (keys <= 0x8000))
    for serial in np.flatnonzero(suspects).tolist():
        ours, other = int(keys[serial]), int(theirs[serial])
        if not keys_match(ours, other) and not {serial, case.peers[serial]} & case.verdicts.stalls.keys():
            frames = at_frames(*case.directions["first_frame"][[serial, case.peers[serial]]])
            summary = (
                f"{case.sender(serial)} uses P_Key 0x{ours:04x} and {case.receiver(serial)} 0x{other:04x}:"
                f" {p_key.why_keys_differ(ours, other)}."
            )
            yield finding(
                "pkey-mismatch",
                WARNING,
                case.flow(serial),
                frames,
                summary,
                p_key.ADVICE,
                details={"p_keys": [ours, other]},
            )
    for serial, tally in case.tallies.totals(state.P_KEY_CHANGED).items():
        if (
            case.directions["source_qp"][serial] not in (0, 1) and serial not in case.verdicts.stalls
        ):  # QP1 serves every partition
            summary = (
                f"{case.sender(serial)} sent P_Key 0x{tally.first.key:04x} {times(tally.count)} on a QP that"
                f" began with 0x{tally.first.extra:04x}."
            )
            yield finding("pkey-mismatch", WARNING, case.flow(serial), tally, summary, p_key.ADVICE)


def _q_keys(case: RuleContext) -> Iterator[Finding]:
    directions = case.directions
    changes = case.tallies.totals(state.Q_KEY_CHANGED)
    by_destination: dict[tuple[int, ...], dict[int, int]] = {}
    for serial in np.flatnonzero(
        (directions["source_qp"] >= 0) & (directions["qp"] > 0) & (case.tracks["marking"] != 0)
    ).tolist():
        key, qp = int(case.tracks["q_key"][serial]), int(directions["qp"][serial])
        tally = at_frames(directions["first_frame"][serial], count=int(case.tracks["seen"][serial]))
        if qp == n.GENERAL_SERVICES_QP:
            if key == _GENERAL_SERVICES_Q_KEY and serial in changes:
                tally, key = changes[serial], changes[serial].first.key
            if key != _GENERAL_SERVICES_Q_KEY:
                summary = (
                    f"{case.sender(serial)} sends to QP1 with Q_Key 0x{key:08x}; it accepts only"
                    f" 0x{_GENERAL_SERVICES_Q_KEY:08x}."
                )
                yield finding("qkey-mismatch", ERROR, case.flow(serial), tally, summary, _Q_KEY_ADVICE)
        elif serial in changes:
            summary = (
                f"{case.sender(serial)} sends to QP 0x{qp:06x} with Q_Key 0x{key:08x} and with"
                f" 0x{changes[serial].first.key:08x}; a QP accepts only one."
            )
            yield finding(
                "qkey-mismatch",
                WARNING,
                case.flow(serial),
                changes[serial],
                summary,
                _Q_KEY_ADVICE,
                confidence=LIKELY,
            )
        else:
            destination = (
                *directions[["carrier", "destination_high", "destination_low"]][serial].tolist(),
                qp,
            )
            keys = by_destination.setdefault(destination, {})
            other_key, other = next(iter(keys.items()), (key, serial))
            keys.setdefault(key, serial)
            if other_key != key:
                tally.add([int(directions["first_frame"][other])], 0)
                summary = (
                    f"{case.sender(serial)} sends to QP 0x{qp:06x} with Q_Key 0x{key:08x}, and"
                    f" {case.sender(other)} with 0x{other_key:08x}; a QP accepts only one."
                )
                yield finding(
                    "qkey-mismatch",
                    WARNING,
                    case.flow(serial),
                    tally,
                    summary,
                    _Q_KEY_ADVICE,
                    confidence=POSSIBLE,
                )


def announced_q_key(case: RuleContext, serial: int, announced: int, frame: int) -> Finding:
    """For datagrams that do not use the key that a SIDR reply gave."""
    tally = at_frames(frame, case.directions["first_frame"][serial], count=int(case.tracks["seen"][serial]))
    summary = (
        f"{case.sender(serial)} sends to QP 0x{case.directions['qp'][serial]:06x} with Q_Key"
        f" 0x{case.tracks['q_key'][serial]:08x}, but the SIDR reply gave 0x{announced:08x}."
    )
    return finding("qkey-mismatch", ERROR, case.flow(serial), tally, summary, _Q_KEY_ADVICE)
