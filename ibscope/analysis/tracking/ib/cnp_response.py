"""Whether a sender slows down after CNPs: its rate during each burst of them, against its rate before."""

import cython

from ibscope.analysis.tracking import constants as state
from ibscope.analysis.tracking.events import emit
from ibscope.analysis.tracking.records import Event, Rate, Step, Track
from ibscope.native import Flag, WritableBytes, i64

_BURST_GAP_NS = 1_000_000
_FEWEST_PACKETS = 8


def sample(rate: Rate, track: Track) -> Flag:
    """Call it at a sender's first packet, every RATE_PACKETS after, and at the end."""
    if rate.cnps and track.seen - rate.quiet_packets <= state.RATE_PACKETS:
        _measure(rate, track)
    if not rate.newer_packets:
        rate.quiet_time = track.last_time
    rate.older_packets, rate.older_bytes, rate.older_time = (
        rate.newer_packets,
        rate.newer_bytes,
        rate.newer_time,
    )
    rate.newer_packets, rate.newer_bytes, rate.newer_time = track.seen, track.sent_bytes, track.last_time
    if not rate.older_packets:
        rate.older_packets, rate.older_bytes, rate.older_time = track.seen, track.sent_bytes, track.last_time
    return True


def notified(events: WritableBytes, rate: Rate, track: Track, direction: i64, step: Step) -> Flag:
    """A CNP came for the sender whose track this is."""
    calm: i64 = step.time - rate.quiet_time
    if not rate.cnps or (calm > _BURST_GAP_NS and track.seen - rate.quiet_packets > 2 * state.RATE_PACKETS):
        judge(events, rate, direction)
        rate.cnps = rate.after_ns = rate.before_ns = 0
        if track.seen - rate.older_packets >= _FEWEST_PACKETS:
            rate.before_bytes, rate.before_ns = (
                track.sent_bytes - rate.older_bytes,
                track.last_time - rate.older_time,
            )
        rate.start_packets, rate.start_bytes, rate.start_time = track.seen, track.sent_bytes, track.last_time
        rate.calm_ns, rate.first_frame = calm, step.frame
    rate.cnps += 1
    rate.quiet_packets, rate.quiet_time, rate.last_frame = track.seen, step.time, step.frame
    return _measure(rate, track)


def judge(events: WritableBytes, rate: Rate, direction: i64) -> Flag:
    if not rate.cnps or rate.before_ns <= 0 or rate.after_ns <= 0:
        return False
    before: i64 = _bits_per_second(rate.before_bytes, rate.before_ns)
    after: i64 = _bits_per_second(rate.after_bytes, rate.after_ns)
    # A sender that CNPs were already holding back keeps its rate too, so it must have been free before.
    was_free: Flag = rate.cnps >= 3 and rate.calm_ns >= 2 * (rate.quiet_time - rate.start_time) // rate.cnps
    if 10 * after > 9 * before and not (was_free and 20 * after >= 19 * before):
        return False
    kind: i64 = state.NOT_SLOWED if 10 * after > 9 * before else state.SLOWED
    event: Event = emit(events, kind, direction, 0, rate.first_frame)
    event.frame_2, event.count, event.length, event.extra = rate.last_frame, rate.cnps, before, after
    return True


def _measure(rate: Rate, track: Track) -> Flag:
    if track.seen - rate.start_packets >= _FEWEST_PACKETS:
        rate.after_bytes, rate.after_ns = (
            track.sent_bytes - rate.start_bytes,
            track.last_time - rate.start_time,
        )
    return True


def _bits_per_second(size: i64, nanoseconds: i64) -> i64:
    return cython.cast(i64, min(8e9 * size / nanoseconds, 1e15))
