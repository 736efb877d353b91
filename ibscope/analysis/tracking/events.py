"""The log of facts that the hot loops write. Row 0's `count` is the number of rows used."""

from ibscope.analysis.tracking.records import Event, event_at
from ibscope.native import WritableBytes, i64
from ibscope.wire.psn import PSN_MASK


def emit(events: WritableBytes, kind: i64, direction: i64, psn: i64, frame: i64) -> Event:
    """Append an event, and return it for the caller to fill in. The table must be zeroed and have room."""
    event_at(events, 0).count += 1
    event: Event = event_at(events, event_at(events, 0).count)
    event.kind, event.direction, event.count = kind, direction, 1
    event.psn, event.frame_1 = psn & PSN_MASK, frame
    return event
