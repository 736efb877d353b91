"""What requests and responses both need to know of a PSN."""

from ibscope import limits
from ibscope.analysis.tracking import constants as state
from ibscope.analysis.tracking.records import (
    Context,
    Message,
    Recent,
    Track,
    Window,
    message_at,
    recent_at,
)
from ibscope.decode import constants as slot
from ibscope.native import Flag, i64, serial_distance
from ibscope.wire import numbers as n
from ibscope.wire.psn import PSN_COUNT


def unwrapped(window: Window, psn: i64) -> i64:
    return (
        window.highest + serial_distance(psn, window.highest, n.PSN_BITS)
        if window.highest
        else psn + PSN_COUNT
    )


def recent_packet(c: Context, direction: i64, role: i64, psn: i64) -> Recent:
    return recent_at(c.recents, (2 * direction + role) * 1597 + psn & state.RECENT_PACKETS - 1)


def fewest_bytes(track: Track) -> i64:
    """The path MTU, or the least that it can be."""
    return track.mtu or n.SMALLEST_MTU << track.least_mtu


def most_bytes(track: Track) -> i64:
    """The path MTU, or the most that it can be."""
    return track.mtu or n.LARGEST_MTU << track.mtu_shift


def through_read(track: Track, window: Window, value: i64) -> Flag:
    """The last READ's PSNs up to `value` are no gap. Without a known MTU, it may take the most it can."""
    if track.read_psn:
        last: i64 = track.read_psn + (track.read_length - 1) // fewest_bytes(track)
        window.highest = max(window.highest, min(value, last))
    return True


def is_between_requests(c: Context, requester: Track, value: i64) -> Flag:
    """Whether no request had this PSN. Until the MTU is known, a gap after a READ makes no hole."""
    message: Message = message_at(c.messages, requester.first_message)
    while requester.messages and message.next and message_at(c.messages, message.next).first <= value:
        message = message_at(c.messages, message.next)
    is_read: Flag = c.opcodes[message.opcode * slot.OPCODE_WIDTH + slot.OPCODE_VERB] == n.VERB_READ
    return requester.messages > 0 and is_read and message.first < value


def lacks_request(c: Context, requester: Track, window: Window, value: i64) -> Flag:
    """Whether the capture has later requests than this unanswered PSN, but none that surely takes it."""
    if not max(requester.acked, window.lowest) < value < requester.sent:
        return False
    is_complete: Flag = 0 < requester.messages < limits.PENDING_MESSAGES_UNPAIRED
    is_before_all: Flag = is_complete and message_at(c.messages, requester.first_message).first > value
    return is_before_all or is_between_requests(c, requester, value)
