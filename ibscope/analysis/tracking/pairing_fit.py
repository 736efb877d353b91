"""The hot loop that judges whether one direction's responses can answer another's requests.

A response cannot come before its request, nor name a PSN that was never sent.
"""

from typing import Any

import cython
import numpy as np

if not cython.compiled:
    from ibscope.analysis.tracking import constants as state
    from ibscope.analysis.tracking.records import Direction, Sequence, direction_at, sequence_at
    from ibscope.native import Flag, Ints, WritableBytes, bytes_of, i64, ints_of
    from ibscope.wire.psn import PSN_IN_FLIGHT, psn_distance


def fits(table: Any, requesters: Any, responders: Any) -> Any:
    """Grade how well each responder's PSNs fit its requester's. The grades are in constants.py."""
    grades = np.zeros(len(requesters), np.uint8)
    result: WritableBytes = bytes_of(grades)
    directions: WritableBytes = bytes_of(table.directions)
    sequences: WritableBytes = bytes_of(table.sequences)
    marks: Ints = ints_of(table.marks)
    asking: Ints = ints_of(requesters)
    answering: Ints = ints_of(responders)
    index: i64
    for index in range(len(grades)):
        one: Direction = direction_at(directions, asking[index])
        other: Direction = direction_at(directions, answering[index])
        # One QP may talk to itself; it needs no partner then.
        if (
            asking[index] != answering[index]
            and one.route == other.route_back
            and one.opcode >> 5 == other.opcode >> 5
            and one.source_qp < 0
        ):
            grade: i64 = _fit(one, other, sequences, marks, state.SLACK)
            if grade != state.IMPOSSIBLE and other.requests and one.responses:
                # Its first requests may have been lost before the tap, however many they were.
                back: i64 = _fit(
                    other, one, sequences, marks, PSN_IN_FLIGHT if grade == state.FITS else state.SLACK
                )
                grade = max(grade, back) if min(grade, back) == state.UNPROVEN else min(grade, back)
            result[index] = grade
    return grades


@cython.cfunc
@cython.exceptval(check=False)
def _fit(
    requester: Direction, responder: Direction, sequences: WritableBytes, marks: Ints, slack: i64
) -> i64:
    """Grade one pair. The answers may all be for PSNs up to `slack` before the first request seen."""
    requests: Sequence = sequence_at(sequences, requester.requests)
    responses: Sequence = sequence_at(sequences, responder.responses)
    shift: i64 = psn_distance(responses.first, requests.first)
    last_answered: i64 = responses.highest - responses.first + shift  # all count from the first request
    reach: i64 = requests.reach - requests.first
    if last_answered < requests.lowest - requests.first:  # it answers no request that the capture has
        if responses.awaited == responses.highest and last_answered >= -state.PSNS_LOST_AT_START:
            return state.NEARLY  # its NAK says that later ones arrived without them
        return state.UNPROVEN if last_answered >= -slack else state.IMPOSSIBLE
    # A sniffer that keeps one request in ten may miss ten times as many at the end.
    ahead: i64 = min(state.SLACK * (reach + 1) // max(requests.count, 1), slack)
    if last_answered > reach + max(ahead, state.SLACK) or shift > reach:
        return state.IMPOSSIBLE

    sent: i64 = requester.requests * 2 * state.MARKS
    following: i64 = sent
    end: i64 = sent + 2 * requests.marks
    early: Flag = last_answered > reach
    answered: i64 = responder.responses * 2 * state.MARKS
    at: i64
    for at in range(answered, answered + 2 * responses.marks, 2):
        while following < end and marks[following] < marks[at]:
            following += 2
        psn: i64 = marks[at + 1] + shift
        if not requester.has_reads and following > sent and marks[following - 1] > psn + PSN_IN_FLIGHT:
            return state.IMPOSSIBLE
        if following < end and marks[following + 1] <= psn:
            if psn - marks[following + 1] > state.SLACK:
                return state.IMPOSSIBLE
            early = True  # a tap's two ports can be this far out of step
    return state.NEARLY if early else state.FITS
