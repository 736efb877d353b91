"""Which timer a retry waited for. If the capture missed an RNR NAK, its wait looks like a timeout."""

from collections import defaultdict
from collections.abc import Iterable

from ibscope.analysis.diagnosis.context import RuleContext
from ibscope.analysis.tracking import constants as state
from ibscope.analysis.tracking.tallies import Tally
from ibscope.wire import names
from ibscope.wire.opcodes import OPCODES

USUAL_RETRIES = 7
_ACK_TIMEOUT_UNIT_NS = 4096
_SHORTEST_ACK_TIMEOUT = 8  # 1.05 ms; the round trip blurs shorter ones
_REACTION_NS = 20_000
_MISSED_IN_A_ROW = 4


def rnr_wait(syndrome: int) -> int:
    return names.RNR_TIMER_NS[syndrome & 31]


def _fits(case: RuleContext, serial: int, wait: int, timers: Iterable[int]) -> bool:
    """Whether the wait is one of these and the way there and back."""
    slack = _REACTION_NS + 2 * int(case.tracks["round_trip"][serial])
    return any(timer <= wait <= timer + timer // 100 + slack for timer in timers)


def _fits_rnr_timer(case: RuleContext, serial: int, wait: int) -> bool:
    """The two kinds of timer have no value in common."""
    return _fits(case, serial, wait, names.RNR_TIMER_NS.values()) and not _fits_ack_timeout(
        case, serial, wait
    )


def may_be_rnr_retries(case: RuleContext, serial: int, stuck: Tally) -> bool:
    """For a first request that is retried, where the capture may lack the other direction."""
    opcode, wait = OPCODES.get(int(case.directions["opcode"][serial])), stuck.first.key
    if not opcode or "SEND" not in opcode.name or stuck.first.extra == USUAL_RETRIES:
        return False
    return wait < _ACK_TIMEOUT_UNIT_NS << _SHORTEST_ACK_TIMEOUT or _fits_rnr_timer(case, serial, wait)


def _fits_ack_timeout(case: RuleContext, serial: int, wait: int) -> bool:
    timeouts = (_ACK_TIMEOUT_UNIT_NS << exponent for exponent in range(_SHORTEST_ACK_TIMEOUT, 32))
    return _fits(case, serial, wait, timeouts) and not _is_before_announced(case, serial, wait)


def _is_before_announced(case: RuleContext, serial: int, wait: int) -> bool:
    """CM names only the listener's ACK timeout. The other end's may be a step away."""
    setup = case.tracker.manager.setups.get(serial)
    return bool(setup and setup.ack_timeout and 2 * wait < _ACK_TIMEOUT_UNIT_NS << setup.ack_timeout)


class Timeouts:
    """Sorts each requester's timeouts.

    `sure` has them by side. `doubtful` ones may be RNR waits, and `unheard` ones are. `amid_rnr` is the time
    that sure ones took within RNR episodes.
    """

    def __init__(self, case: RuleContext) -> None:
        self._case = case
        self.sure: dict[tuple[int, int], list[Tally]] = defaultdict(list)
        self.doubtful: dict[int, list[Tally]] = defaultdict(list)
        self.unheard: dict[int, list[Tally]] = defaultdict(list)
        self.amid_rnr: dict[int, int] = defaultdict(int)
        self._own: dict[int, set[int]] = {}
        self._by_host: dict[str, set[int]] = defaultdict(set)
        for serial, by_syndrome in case.tallies.of(state.RNR).items():
            self._own[serial] = set(map(rnr_wait, by_syndrome))
            self._by_host[case.receiver(serial)] |= self._own[serial]
        self._missed = case.tallies.totals(state.DROPPED)
        for serial, by_detail in case.tallies.of(state.TIMEOUT).items():
            for detail, tally in by_detail.items():
                self._sort(serial, detail, tally)

    def _sort(self, serial: int, detail: int, tally: Tally) -> None:
        is_amid, wait = detail & state.AMID_RNR, tally.first.key
        may_be_rnr = detail >> state.WAIT_SHIFT
        if is_amid and serial in self._case.stuck:  # they are the retries of that error
            return
        if may_be_rnr and self._is_known_wait(serial, wait):
            self.unheard[serial] += [] if is_amid else [tally]
        elif may_be_rnr and serial not in self._own and self._is_doubtful(serial, tally):
            self.doubtful[serial].append(tally)
        else:
            self.sure[serial, detail & (state.SIDE | state.AFTER_NAK)].append(tally)
            self.amid_rnr[serial] += tally.stalled if is_amid else 0

    def _is_known_wait(self, serial: int, wait: int) -> bool:
        """As long as its receiver's NAKs ask for, or a few times that where retries were missed too."""
        case = self._case
        timers = self._own.get(serial) or self._by_host.get(case.receiver(serial), set())
        if _fits(case, serial, wait, timers):
            return True
        most = _MISSED_IN_A_ROW if serial in self._own else 2
        slack = state.SHORTEST_TIMER_NS + 2 * int(case.tracks["round_trip"][serial])
        is_near = any(timer <= wait < most * (timer + slack) for timer in timers)
        return is_near and not _fits_ack_timeout(case, serial, wait)

    def _is_doubtful(self, serial: int, tally: Tally) -> bool:
        case, wait = self._case, tally.first.key
        if _fits_ack_timeout(case, serial, wait):
            return False
        if tally.first.extra == tally.count == 1 and case.precedes_capture(serial, tally.first.psn):
            return True
        drops = serial in self._missed and self._missed[serial].count > 0
        return _fits_rnr_timer(case, serial, wait) or (drops and _is_before_announced(case, serial, wait))
