"""Two ends that disagree on the first PSN. It looks like loss, silence or success, and is none of them.

A responder that expects a lower PSN asks for one that the requester never had. One that expects a higher PSN
takes every request for a duplicate: it acknowledges some other PSN, and executes nothing.
"""

from collections.abc import Iterator

import numpy as np

from ibscope.analysis.diagnosis.causes.fatal_nak_lost import final_status
from ibscope.analysis.diagnosis.causes.first_request_ignored import STARTING_PSN_ADVICE
from ibscope.analysis.diagnosis.consequences import Root
from ibscope.analysis.diagnosis.context import RuleContext, at_frames, finding
from ibscope.analysis.diagnosis.findings import CERTAIN, ERROR, INVALID_REQUEST, LIKELY, RETRY_EXCEEDED
from ibscope.analysis.tracking import constants as state
from ibscope.units import several
from ibscope.wire.psn import PSN_COUNT, PSN_IN_FLIGHT


def roots(context: RuleContext) -> Iterator[Root]:
    yield from _expects_lower(context)
    yield from _expects_higher(context)


def _first_psn(context: RuleContext, serial: int) -> int:
    return int(context.tracks["first_psn"][serial]) % PSN_COUNT


def _was_sent(context: RuleContext, responder: int, psn: int) -> bool:
    """Whether any requester to this responder's host got as far as the PSN that an unpaired NAK names."""
    tracks = context.tracks[context.back(responder).serials[: state.SLACK]]
    is_within = (psn - tracks["first_psn"]) % PSN_COUNT <= tracks["sent"] - tracks["first_psn"] + 1
    return bool((is_within & (tracks["first_psn"] != 0)).any())


def _expects_lower(context: RuleContext) -> Iterator[Root]:
    """The requester retries its first request by the timer, and ignores the NAK for an earlier one."""
    strays = context.tallies.totals(state.LOSS) if context.verdicts.stalls else {}
    naks = {
        serial: each.first
        for serial, each in strays.items()
        if not _was_sent(context, serial, each.first.psn)
    }
    for serial, rules in context.tallies.of(state.VIOLATION).items():
        if state.WRONG_START in rules:
            naks[serial] = rules[state.WRONG_START].first
            if context.peers[serial] not in context.verdicts.stalls:
                yield _wrong_start(context, int(context.peers[serial]), serial, naks[serial].psn)
    for serial, stall in context.verdicts.stalls.items():
        if not stall.is_first_request or stall.is_nak_obeyed or not stall.begins_message:
            continue
        if stall.precedes_first_request:
            yield _wrong_start(context, serial, int(context.peers[serial]), stall.psn)
        elif not stall.last_nak and (responder := context.unpaired_responder(serial, naks)):
            is_near = (stall.psn - naks[responder].psn) % PSN_COUNT < PSN_IN_FLIGHT
            if not (is_near and stall.first_wait_ns < stall.last_wait_ns / 4):  # or else it obeyed the NAK
                yield _wrong_start(context, serial, responder, naks.pop(responder).psn)


def _wrong_start(context: RuleContext, serial: int, responder: int, expected: int) -> Root:
    setup = context.tracker.manager.connection_of(serial)
    is_announced = setup is not None and setup.starting_psn == expected
    found = finding(
        "protocol-violation",
        ERROR,
        context.flow(serial),
        at_frames(*context.directions["first_frame"][[serial, responder]]),
        f"The ends disagree on the starting PSN: {context.sender(responder)} expects PSN"
        f" {expected}{', as CM announced' * is_announced}, but {context.sender(serial)} began at"
        f" {_first_psn(context, serial)}.",
        STARTING_PSN_ADVICE,
        status=RETRY_EXCEEDED,
        confidence=CERTAIN if is_announced else LIKELY,
        details={"cause": "initial_psn"},
    )
    return Root(found, {context.flow(serial), context.flow(responder)})


def _requester(context: RuleContext, responder: int) -> int:
    """The likeliest requester for unpaired ACKs. Its peer has their QP if the responder caught up later."""
    directions, peers = context.directions, context.peers
    serials = context.back(responder).serials[: state.SLACK]
    serials = serials[
        (directions["requests"][serials] != 0)
        & (directions["first_frame"][serials] < context.tracks["idle_frame"][responder])
    ]
    same_qp = serials[
        (peers[serials] != 0) & (directions["qp"][peers[serials]] == directions["qp"][responder])
    ]
    return int(next(iter((*same_qp, *serials[peers[serials] == 0])), 0))


def _expects_higher(context: RuleContext) -> Iterator[Root]:
    """The responder's first ACKs all name one PSN that was never sent, and say that no message is
    complete.
    """
    tracks = context.tracks
    idle = np.flatnonzero(tracks["idle_acks"] >= 2).tolist()
    pairs = {responder: int(context.peers[responder]) or _requester(context, responder) for responder in idle}
    for responder, serial in pairs.items():
        psn, first = int(tracks["idle_psn"][responder]), _first_psn(context, serial)
        sent = int(tracks["sent"][serial] - tracks["first_psn"][serial])
        is_foreign = (
            not tracks["first_psn"][serial] or (psn - first + state.SLACK) % PSN_COUNT > sent + state.SLACK
        )
        # An ACK for a PSN that was sent later is wrong too, if the READs before that PSN get no response.
        stall = context.verdicts.stalls.get(serial)
        is_unread = stall is not None and stall.is_first_request and stall.needs_response
        sightings = 1 + tracks["copies"][serial] / max(tracks["seen"][serial], 1)  # of each packet
        is_ahead = is_unread or (
            psn != first
            and tracks["idle_acks"][responder] > sightings * (2 + 2 * tracks["repeats"][serial])
            and (psn - first) % PSN_COUNT <= sent
        )
        if not tracks["first_psn"][serial] or not (is_foreign or is_ahead):
            continue
        if (
            stall and stall.is_first_request and not is_unread
        ):  # the requester ignores these ACKs, as it should
            yield _wrong_start(context, serial, responder, (psn + 1) % PSN_COUNT)
            continue
        found = finding(
            "protocol-violation",
            ERROR,
            context.flow(serial),
            at_frames(
                *context.directions["first_frame"][[serial, responder]], tracks["idle_frame"][responder]
            ),
            f"The ends disagree on the starting PSN: {context.sender(serial)} began at {first}, but"
            f" {context.sender(responder)} answers with"
            f" {several(int(tracks['idle_acks'][responder]), 'ACK')} for PSN {psn} and counts no message."
            " It takes the requests for duplicates, and does not execute them.",
            STARTING_PSN_ADVICE,
            status=final_status(context, serial, INVALID_REQUEST),
            confidence=LIKELY,
            details={"cause": "initial_psn"},
        )
        yield Root(found, {context.flow(serial), context.flow(responder)})
