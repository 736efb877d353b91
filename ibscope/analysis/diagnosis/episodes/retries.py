"""Finds the retries in an episode, and answers the questions that causes ask about each."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

from ibscope.analysis.diagnosis import timers
from ibscope.analysis.diagnosis.episodes.runs import Episode, Moment, Run
from ibscope.analysis.tracking import constants as state
from ibscope.wire import numbers as n
from ibscope.wire.opcodes import OPCODES

_RUNS_IN_VIEW = 64  # before and after a retry, so that a long episode takes linear time


@dataclass(eq=False)
class Retry:
    """One time that a NAK asked the requester to go back to a PSN, or that it went back unasked.

    A round is all that the requester sends from one step back until the next. `rewind` is the first run of
    the round that this retry began, and is None if the capture shows none.
    """

    episode: Episode
    trigger: Run  # the NAK, or else the rewind
    round_start: int  # the position at which the round before it began
    previous: "Retry | None"
    rewind: Run | None = None
    repeated: list[Run] = field(default_factory=list)
    unheeded_nak: Run | None = None  # passed the capture point, but the requester waited for its timer
    in_a_row: int = 1  # how many retries in a row, before and after it too, were of its PSN

    @property
    def psn(self) -> int:
        return self.trigger.psn

    @property
    def nak(self) -> Run | None:
        return self.trigger if self.trigger.is_nak else None

    @property
    def is_sequence_nak(self) -> bool:
        return self.trigger.kind == state.SEQUENCE_NAK

    @property
    def is_unasked(self) -> bool:
        return not self.trigger.is_nak

    @property
    def asks_for_response(self) -> bool:
        """Whether the requester went back unasked to a READ or an atomic that the capture had shown."""
        return self.is_unasked and self.trigger.needs_response and not self.trigger.has(state.FILLS)

    @cached_property
    def before(self) -> Sequence[Run]:
        """The runs of the round that failed, up to the trigger."""
        position = self.trigger.position
        return self.episode.runs[max(self.round_start, position - 4 * _RUNS_IN_VIEW) : position]

    @cached_property
    def after(self) -> Sequence[Run]:
        return self.episode.runs[self.trigger.position + 1 : self.trigger.position + _RUNS_IN_VIEW]

    @cached_property
    def requests(self) -> list[Run]:
        """The requests of the round that failed."""
        return [run for run in self.before if run.is_request]

    @property
    def needs_receive(self) -> bool:
        """Whether the request that an RNR NAK refused may have needed a receive.

        That NAK's run has its message's first opcode.
        """
        first = OPCODES.get(self.trigger.opcode)
        if first is None or first.verb not in (n.VERB_WRITE, n.VERB_READ, n.VERB_ATOMIC):
            return True
        if first.ends_message:
            return "IMMDT" in first.headers
        # Only a WRITE's last packet can have Immediate data, and the capture may lack the refused packet.
        runs = [run for run in (*self.requests, *self.repeated) if run.covers(self.psn)]
        return not runs or any(run.has(state.TAKES_RECEIVE) for run in runs)

    @cached_property
    def has_passed(self) -> bool:
        """Whether the request passed the capture point the last time that it was sent."""
        if any(run.covers(self.psn) for run in self.requests):
            return True
        # Selective repeat and probes resend single packets, so an earlier round still stands for the others.
        is_due = self.previous is not None and self.previous.psn <= self.psn
        is_left_out = is_due and any(
            run.repeats and (run.psn > self.psn or run.packets > 1) for run in self.requests
        )
        return bool(self.trigger.origin_frame) and not is_left_out

    @property
    def may_be_left_out(self) -> bool:
        """Whether the failed round was a rewind to before this request, and the capture lacks it there."""
        previous = self.previous
        if previous is None or previous.rewind is None:
            return False
        is_due = min(previous.psn, previous.rewind.psn) < self.psn
        return is_due and not any(run.covers(self.psn) for run in self.requests)

    @property
    def lacks_start(self) -> bool:
        """Whether the failed round's start is missing, since no rewind goes further back than the last."""
        return bool(self.previous and self.previous.rewind and self.previous.rewind.psn > self.psn)

    @cached_property
    def run_after_gap(self) -> Run | None:
        """The requests that came where this one should have, if the capture shows that gap."""
        if self.has_passed or self.psn < self.episode.first_psn or self.asks_for_response:
            return None
        return next((run for run in self.requests if run.psn > self.psn), None)

    @cached_property
    def _outstanding(self) -> list[Run]:
        return sorted((run for run in self.requests if run.last_psn >= self.psn), key=lambda run: run.psn)

    @cached_property
    def has_gap(self) -> bool:
        """Whether the failed round has a gap at or after this PSN."""
        return bool(self.run_after_gap or self.trigger.has(state.FILLS)) or any(
            later.psn > self.episode.end_of(run) + 1 for run, later in pairwise(self._outstanding)
        )

    @cached_property
    def lacks_requests(self) -> bool:
        """Whether the failed round has such a gap, or stops in the middle of a message."""
        return self.has_gap or any(
            not last.has(state.ENDS_MESSAGE) and 2 * (self.trigger.time - last.last_time) > self.wait_ns
            for last in self._outstanding[-1:]
        )

    @cached_property
    def has_unreported_gap(self) -> bool:
        """Whether a recent round lacked this request, and no NAK has reported that since."""
        position, later = self.trigger.position, None
        for run in reversed(self.episode.runs[max(position - _RUNS_IN_VIEW, 0) : position]):
            if run.is_nak and run.psn >= self.psn:
                break
            if run.is_request:
                if later and self.episode.end_of(run) < self.psn < later.psn:
                    return True
                later = run
        return False

    @cached_property
    def highest_sent(self) -> int:
        return max((run.last_psn for run in self.requests), default=0)

    @cached_property
    def highest_answered(self) -> int:
        return max((run.last_psn for run in self.before if run.is_answer), default=0)

    def answers(self, run: Run) -> bool:
        """Whether this run would complete the request that was retried."""
        if self.is_unasked and self.trigger.needs_response:
            return run.responds_to(self.psn)
        return run.last_psn >= self.psn if run.is_answer else run.is_nak and run.psn > self.psn

    @cached_property
    def was_answered(self) -> bool:
        """Whether its answer had passed the capture point already.

        A response counts only if no response below it came again since, for then a new round had begun.
        """
        for run in reversed(self.before):
            if self.answers(run):
                return True
            if self.asks_for_response and run.kind == state.OLD_RESPONSES and run.last_psn < self.psn:
                return False
        return False

    @cached_property
    def first_answer(self) -> Run | None:
        """The first answer after the trigger."""
        return next(filter(self.answers, self.after), None)

    @cached_property
    def has_spare_response(self) -> bool:
        """Whether its response passes more often from here on than it is asked for."""
        asked = 1 + sum(run.has(state.GOES_BACK) and run.psn <= self.psn for run in self.after)
        return sum(run.responds_to(self.psn) for run in self.after) > asked

    def is_too_soon_to_answer(self, run: Run) -> bool:
        """Whether this answer or NAK left the responder before the rewind can have arrived there."""
        if not self.rewind or run.position < self.rewind.position:
            return True
        return run.time - self.rewind.time < self.episode.round_trip // 2

    @cached_property
    def began(self) -> Moment:
        """The first packet that shows the trouble. The connection makes no progress from then on."""
        if self.run_after_gap:
            return Moment(self.run_after_gap)
        if self.trigger.origin_frame:
            return Moment(self.trigger, "origin_")
        if self.nak or not self.before:
            return Moment(self.trigger)
        skipping = next((run for run in self.before if run.is_answer and run.psn > self.psn), None)
        return Moment(skipping) if skipping else Moment(max(self.before, key=_last_frame), "last_")

    @property
    def wait_ns(self) -> int:
        return max(self.rewind.time - self.began.time, 0) if self.rewind else 0

    @property
    def silence_ns(self) -> int:
        """How long the connection was silent in both directions before the trigger."""
        return self.trigger.time - max((run.last_time for run in self.before), default=self.trigger.time)

    @property
    def stalled_ns(self) -> int:
        """Its wait, without the part that an earlier retry has counted."""
        earlier = self.previous and self.previous.rewind
        return (
            max(min(self.wait_ns, self.rewind.time - earlier.time), 0)
            if self.rewind and earlier
            else self.wait_ns
        )


def _last_frame(run: Run) -> int:
    return run.last_frame


def retries_of(episode: Episode) -> list[Retry]:
    """Pair each NAK with the rewind that obeys it. Requests that only came late go to `episode.late`."""
    retries: list[Retry] = []
    waiting: list[Retry] = []  # NAKs that no rewind has followed yet
    current: Retry | None = None  # whose round is under way
    round_start = 0
    for run in episode.runs:
        previous = retries[-1] if retries else None
        if run.kind in (state.SEQUENCE_NAK, state.RNR_NAK):
            waiting.append(Retry(episode, run, round_start, previous))
            retries.append(waiting[-1])
        elif run.kind != state.OLD_REQUESTS:
            continue
        elif _is_late(episode, run, current, waiting, retries):
            episode.late.append(run)
        elif run.has(state.GOES_BACK):
            if waiting and _obeys(episode, run, waiting):
                current = waiting[0]
                for retry in waiting:
                    retry.rewind = run
            else:
                # A rewind that begins above the NAK's PSN has lost its start, unless answers have come since.
                is_open = waiting and (waiting[-1].psn >= run.psn or not _is_answered(waiting[-1], run))
                unheeded = waiting[-1].nak if is_open else None
                current = Retry(episode, run, round_start, previous, run, unheeded_nak=unheeded)
                retries.append(current)
            current.repeated.append(run)
            waiting, round_start = [], run.position
        elif current:
            current.repeated.append(run)
    _count_rows(retries)
    return retries


def _is_answered(retry: Retry, before: Run) -> bool:
    return retry.first_answer is not None and retry.first_answer.position < before.position


def _count_rows(retries: list[Retry]) -> None:
    for earlier, later in pairwise(retries):
        later.in_a_row += earlier.in_a_row * (later.psn == earlier.psn)
    for later, earlier in pairwise(reversed(retries)):
        if later.psn == earlier.psn:
            earlier.in_a_row = later.in_a_row


def _obeys(episode: Episode, rewind: Run, waiting: list[Retry]) -> bool:
    """Whether a rewind follows these NAKs soon enough to be their effect, and not the retry timer's."""
    wait = rewind.time - waiting[-1].trigger.time
    refusals = [each.trigger for each in waiting[-2:] if each.trigger.kind == state.RNR_NAK]
    if refusals:
        return wait < timers.longest_rnr_wait(refusals[-1].syndrome)
    recent = episode.runs[max(rewind.position - _RUNS_IN_VIEW, 0) : rewind.position]
    idle = rewind.time - max((run.last_time for run in recent if run.is_request), default=0)
    # Where the ends are slow, a wait of a few round trips fits some timer by chance.
    if min(wait, idle) < timers.SHORTEST_ACK_TIMEOUT_NS / 2 + 20 * episode.round_trip:
        return wait < state.LATENESS_NS
    waits = (wait, idle, rewind.time - waiting[-1].began.time)
    return wait < state.LATENESS_NS and not any(
        timers.fits_ack_timeout(each, episode.round_trip) for each in waits
    )


def _is_late(
    episode: Episode, run: Run, current: Retry | None, waiting: list[Retry], retries: list[Retry]
) -> bool:
    """Whether old requests are originals that others overtook, and not the start of a new round."""
    if run.has(state.OLDER_IP_ID) and (run.packets == 1 or not run.repeats):
        return True
    start = current.rewind.position if current and current.rewind else 0
    this_round = [
        each
        for each in episode.runs[max(start, run.position - _RUNS_IN_VIEW) : run.position]
        if each.is_request
    ]
    if not this_round or run.has(state.NEWER_IP_ID):
        return False
    if not run.has(state.GOES_BACK):
        return not run.repeats and this_round[-1] in episode.late[-1:]
    pause = run.time - this_round[-1].last_time
    if pause >= (timers.SHORTEST_ACK_TIMEOUT_NS if run.repeats else state.LATENESS_NS):
        return False
    if run.repeats and any(each.psn <= run.last_psn and run.psn <= each.last_psn for each in this_round):
        # An original may be so late that its retransmission passes first.
        is_awaited = any(
            each.psn == run.psn and (each.run_after_gap or (each.nak and each.psn < episode.first_psn))
            for each in retries[-4:]
        )
        return run.packets == 1 and is_awaited and not waiting
    if run.repeats and not (current and current.psn <= run.psn):
        return False
    if not waiting:
        return True
    following = episode.runs[run.position + 1 : run.position + _RUNS_IN_VIEW]
    again = next((each for each in following if each.has(state.GOES_BACK) and each.psn <= run.psn), None)
    return bool(
        again
        and _obeys(episode, again, waiting)
        and not any(
            each.is_nak and each.psn <= run.psn and each.position < again.position for each in following
        )
    )
