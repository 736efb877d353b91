"""A stall is the end of a connection that made no progress: one request was retried, and nothing followed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ibscope.analysis.diagnosis import timers
from ibscope.analysis.diagnosis.episodes.retries import Retry
from ibscope.analysis.diagnosis.episodes.runs import Episode, Run
from ibscope.analysis.tracking import constants as state
from ibscope.analysis.tracking.tallies import Tally
from ibscope.wire.opcodes import READ_RESPONSE_CONTINUED


@dataclass(frozen=True, slots=True, kw_only=True)
class Stall:
    """What the capture shows of a stall. Sizes are those of whole frames."""

    requester: int
    psn: int  # as packets show it
    is_first_request: bool  # the capture has nothing of this requester from before it
    is_paired: bool  # the capture has a direction that answers it
    precedes_first_request: int  # by so many PSNs; only a NAK can name such a PSN
    begins_message: bool  # of the request that each round starts with
    needs_response: bool  # it is a READ or an atomic
    read_length: int
    takes_receive: bool
    retries: int
    timeouts: int  # the retries that no NAK asked for
    timeouts_since_nak: int
    first_wait_ns: int
    last_wait_ns: int
    first_retry_frame: int
    last_time: int
    cost: Tally
    last_nak: Run | None
    is_nak_obeyed: bool
    ends_with_rnr_nak: bool
    lacks_receive: bool  # an RNR NAK refused a request that may need one
    restarts: int  # how often it went back further than a loss required
    has_passed: bool  # the request passed the capture point at least once
    has_gaps: bool  # other requests are missing from its rounds
    is_answered: bool  # the answer passed the capture point in most rounds
    is_uncounted: bool  # the first answer to a later request has an MSN that leaves this one out
    size: int  # of the request, or of its response if that was seen
    largest_request: int
    smallest_request: int
    largest_delivered: int  # of the requests that the responder acknowledged
    largest_delivered_response: int  # of those before it, which the requester must have got
    largest_later_answer: int  # of those that skip it; 0 if there are none

    @property
    def backs_off(self) -> bool:
        return self.last_wait_ns > 3 * self.first_wait_ns > 0


def fruitless_retries(episode: Episode, retries: Sequence[Retry]) -> Sequence[Retry]:
    """The last retries of a connection, as far back as they are all for one request that never got
    through.
    """
    if not retries or not episode.is_last:
        return ()
    lowest, start = _goal(retries[-1]), len(retries) - 1
    is_same_round = start and (
        retries[-2].highest_sent == retries[-1].highest_sent or retries[-1].wait_ns >= state.LATENESS_NS
    )
    if is_same_round and retries[-2].in_a_row > 1 and retries[-1].psn <= retries[-2].highest_sent:
        lowest = min(lowest, _goal(retries[-2]))  # the capture may have missed the last round's first packet
    while start and (
        _goal(retries[start - 1]) >= lowest or not _got_through(retries[start - 1], retries[start])
    ):
        start -= 1
        lowest = min(lowest, _goal(retries[start]))
    while (
        start < len(retries) - 1
        and _goal(retries[start]) > lowest
        and retries[start].rewind is not None
        and retries[start].nak
    ):
        start += 1
    return () if _has_recovered(episode, retries[start:]) else retries[start:]


def _goal(retry: Retry) -> int:
    """The PSN from which the requester had to start again."""
    return min(retry.psn, retry.rewind.psn) if retry.rewind else retry.psn


def _got_through(retry: Retry, following: Retry) -> bool:
    """Whether the lower PSN of this retry was done with when the following one came."""
    if not retry.episode.responder:
        return following.highest_sent > retry.highest_sent
    return retry.was_answered or retry.first_answer is not None


def _has_recovered(episode: Episode, retries: Sequence[Retry]) -> bool:
    last = retries[-1]
    since_last = episode.runs[(last.rewind or last.trigger).position :]
    if not episode.responder:  # only new requests can show it, unless every round had some
        is_growing = len(retries) > 1 and last.highest_sent > retries[-2].highest_sent
        return not is_growing and any(run.kind == state.NEW_REQUESTS for run in since_last)
    worst = min(retries, key=lambda retry: retry.psn)
    answer = next(filter(worst.answers, since_last), None)
    if answer is None:
        return False
    if _restarts(retries) > 2:
        furthest = max(run.last_psn for run in since_last if run.is_answer or run.is_nak)
        if _abandons_responses(last):
            return furthest >= episode.end_of(last.trigger)
        return furthest > max(each.psn for each in retries)
    has_moved_on = any(run.kind == state.NEW_REQUESTS and run.last_frame > answer.frame for run in since_last)
    return has_moved_on or not _is_answered(retries)


def _is_answered(retries: Sequence[Retry]) -> bool:
    return 2 * sum(retry.was_answered for retry in retries) > len(retries)


def _abandons_responses(retry: Retry) -> bool:
    """Whether a whole READ was asked for again amid its responses, and not by the retry timer."""
    return (
        retry.asks_for_response
        and bool(retry.trigger.origin_frame)
        and retry.was_answered
        and retry.psn < retry.highest_answered < retry.episode.end_of(retry.trigger)
        and retry.silence_ns < timers.SHORTEST_ACK_TIMEOUT_NS / 2
        and not timers.fits_ack_timeout(retry.wait_ns, retry.episode.round_trip)
    )


def _restarts(retries: Sequence[Retry]) -> int:
    """Count the rewinds to before a NAK's PSN, if the NAKs show that the responder lost its place too.

    A lost response draws no NAK, so for a READ every retry must have abandoned the responses so far.
    """
    if all(map(_abandons_responses, retries)):
        return len(retries)
    naks = [
        each.psn
        for each in retries
        if each.is_sequence_nak
        and each.rewind
        and each.rewind.psn < each.psn
        and not each.rewind.needs_response
    ]
    return len(naks) if naks != sorted(set(naks)) else 0


def _cost(retries: Sequence[Retry], rewinds: list[Run]) -> Tally:
    naks = [each.trigger for each in retries if each.nak]
    cost = Tally(count=max(len(rewinds), 1), stalled=sum(each.stalled_ns for each in retries))
    frames = (retries[0].began.frame, *(run.frame for run in naks[:1] + rewinds[:1] + rewinds[-1:]))
    cost.add(frames, 0, size=sum(run.bytes for each in retries for run in each.repeated))
    return cost


def _is_timeout(retry: Retry) -> bool:
    return retry.is_unasked and state.SURE_TIMER_NS <= retry.wait_ns <= 4 * retry.silence_ns


def _largest_up_to(runs: Iterable[Run], psn: int) -> int:
    """The largest frame that is known to have this PSN or a lower one."""
    return max(
        (run.largest if run.last_psn <= psn else run.size for run in runs if run.psn <= psn), default=0
    )


def _size_of_response(runs: Sequence[Run], psn: int) -> int:
    """The size of the last response with this PSN, or 0 if the runs have none."""
    response = next((run for run in reversed(runs) if run.responds_to(psn)), None)
    return 0 if response is None else response.size if response.psn == psn else response.largest


def _is_uncounted(runs: Sequence[Run], psn: int) -> bool:
    later = next((run for run in runs if not run.is_request and run.psn > psn), None)
    if later is None or later.opcode & 31 in READ_RESPONSE_CONTINUED:  # Those carry no MSN.
        return False
    return later.extension <= (not later.is_nak)


def stall_of(episode: Episode, retries: Sequence[Retry]) -> Stall:
    first, worst = retries[0], min(retries, key=lambda retry: retry.psn)
    rewinds = list({each.rewind.position: each.rewind for each in retries if each.rewind}.values())
    waits = [each.wait_ns for each in retries if each.is_unasked] or [0]
    naks = [each for each in retries if each.nak]
    runs = episode.runs[first.round_start :]
    requests = [run for run in runs if run.is_request and run.last_psn >= worst.psn]
    rounds = [run for run in requests if run.psn >= worst.psn] or requests
    head = min(rewinds or requests or [first.trigger], key=lambda run: run.psn)
    needs_response = head.needs_response and head.psn == worst.psn
    is_seen = any(run.covers(worst.psn) for run in requests)
    acked = max((run.last_psn - run.is_nak for run in episode.runs if not run.is_request), default=0)
    skipping = [
        run for run in runs if run.is_answer and run.psn > worst.psn and run.frame > first.trigger.frame
    ]
    has_rnr_nak_open = any(each.trigger.kind == state.RNR_NAK and not each.rewind for each in retries[-2:])
    return Stall(
        requester=episode.requester,
        psn=episode.wire_psn(worst.psn),
        is_paired=episode.responder != 0,
        is_first_request=worst.psn <= episode.first_psn,
        precedes_first_request=max(episode.first_psn - worst.psn, 0) if worst.nak and not is_seen else 0,
        begins_message=head.has(state.BEGINS_MESSAGE),
        needs_response=needs_response,
        read_length=head.extension,
        takes_receive=head.has(state.TAKES_RECEIVE),
        retries=len(rewinds),
        timeouts=sum(map(_is_timeout, retries)),
        timeouts_since_nak=len(retries) - 1 - retries.index(naks[-1]) if naks else len(retries),
        first_wait_ns=waits[0],
        last_wait_ns=waits[-1],
        first_retry_frame=(rewinds[0] if rewinds else first.trigger).frame,
        last_time=retries[-1].trigger.time,
        cost=_cost(retries, rewinds),
        last_nak=next((each.nak for each in reversed(naks) if not _follows_rnr_nak(each)), None),
        is_nak_obeyed=any(each.rewind for each in naks),
        ends_with_rnr_nak=has_rnr_nak_open and not retries[-1].rewind,
        lacks_receive=any(each.trigger.kind == state.RNR_NAK and each.needs_receive for each in naks),
        restarts=_restarts(retries),
        has_passed=needs_response or is_seen,
        has_gaps=2 * sum(each.lacks_requests for each in retries) > len(retries),
        is_uncounted=_is_uncounted(runs, worst.psn),
        is_answered=_is_answered(retries),
        size=_size_of_response(runs if needs_response else (), worst.psn) or head.size,
        smallest_request=min((run.smallest for run in rounds), default=0),
        largest_request=max((run.largest for run in requests), default=0),
        largest_delivered=_largest_up_to((run for run in episode.runs if run.is_request), acked),
        largest_delivered_response=_largest_up_to(
            (run for run in episode.runs if run.is_answer), worst.psn - 1
        ),
        largest_later_answer=max((run.largest for run in skipping), default=0),
    )


def _follows_rnr_nak(retry: Retry) -> bool:
    return (
        retry.is_sequence_nak and retry.previous is not None and retry.previous.trigger.kind == state.RNR_NAK
    )
