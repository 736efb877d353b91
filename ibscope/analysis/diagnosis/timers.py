"""The timers of the InfiniBand transport, and whether a wait fits one of them."""

from collections.abc import Iterable

from ibscope.analysis.tracking import constants as state
from ibscope.wire import names

USUAL_RETRIES = 7
ACK_TIMEOUT_UNIT_NS = 4096
SHORTEST_ACK_TIMEOUT_NS = ACK_TIMEOUT_UNIT_NS << 8  # 1.05 ms; the round trip blurs shorter ones
_ACK_TIMEOUTS_NS = [ACK_TIMEOUT_UNIT_NS << exponent for exponent in range(8, 32)]
_REACTION_NS = 20_000


def rnr_wait(syndrome: int) -> int:
    """The wait that an RNR NAK asks for, in nanoseconds."""
    return names.RNR_TIMER_NS[syndrome & 31]


def longest_rnr_wait(syndrome: int) -> int:
    """The longest that a requester takes to obey an RNR NAK. Software rounds its timers up to whole ticks."""
    return 2 * rnr_wait(syndrome) + state.LATENESS_NS


def fits(wait: int, round_trip: int, timers: Iterable[int]) -> bool:
    """Whether a wait is one of these timers, plus the way to the requester and back."""
    return any(timer <= wait <= timer + timer // 100 + _REACTION_NS + 2 * round_trip for timer in timers)


def fits_ack_timeout(wait: int, round_trip: int) -> bool:
    return fits(wait, round_trip, _ACK_TIMEOUTS_NS)


def fits_rnr_timer_only(wait: int, round_trip: int) -> bool:
    """The two kinds of timer have no value in common, so an exact wait tells them apart."""
    return fits(wait, round_trip, names.RNR_TIMER_NS.values()) and not fits_ack_timeout(wait, round_trip)
