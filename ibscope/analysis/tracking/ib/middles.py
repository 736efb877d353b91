"""The shortcut for the commonest packet: the next Middle of a SEND or WRITE on an untroubled connection.

Such a packet is no copy, breaks no rule and logs no event. It only extends its message and its run.
"""

from ibscope.analysis.tracking import constants as state
from ibscope.analysis.tracking.ib.copies import key_of, note_ip_id, remember, shape_of
from ibscope.analysis.tracking.ib.episodes import extend
from ibscope.analysis.tracking.ib.psns import recent_packet
from ibscope.analysis.tracking.ib.runs import is_paused, takes_receive
from ibscope.analysis.tracking.records import (
    Context,
    Message,
    Recent,
    Run,
    Step,
    Track,
    Window,
    message_at,
    run_at,
    window_at,
)
from ibscope.native import Flag, i64
from ibscope.wire import numbers as n
from ibscope.wire.psn import PSN_MASK

_RC_SEND_MIDDLE = 0x01  # Each opcode follows that of its First.
_RC_WRITE_MIDDLE = 0x07


def track_middle(c: Context, step: Step, track: Track) -> Flag:
    """Track the packet if it is such a Middle, and return whether it is. If not, nothing has changed."""
    opcode: i64 = step.opcode
    if opcode != _RC_WRITE_MIDDLE and opcode != _RC_SEND_MIDDLE:
        return False
    window: Window = window_at(c.windows, 2 * step.direction)
    message: Message = message_at(c.messages, track.last_message)
    run: Run = run_at(c.runs, track.request_run)
    recent: Recent = recent_packet(c, step.direction, 0, step.psn)
    key: i64 = key_of(step, 0)
    psn: i64 = window.highest + 1
    if (
        step.flags != state.COUNTED | state.HAS_HEADERS
        or step.psn != psn & PSN_MASK
        or not window.highest == track.sent == track.cursor_end
        or not opcode <= track.last_opcode <= opcode + 1
        or not step.payload == track.mtu != 0
        or track.is_loose | track.cursor_length | track.read_psn | track.starved_frame
        or step.marking & 3 == n.ECN_CE
        or step.marking & ~3 | 1 != track.marking
        or step.p_key != track.p_key
        or recent.key == key
        or not track.messages
        or message.last
        or run.kind != state.NEW_REQUESTS
        or is_paused(c, step.direction, run, step)
    ):
        return False
    note_ip_id(c, step, track)
    remember(recent, step, track, key, shape_of(step))
    track.last_key, track.last_opcode = key, opcode + 1
    track.ect += step.marking & 3 != 0
    window.highest = track.cursor = track.cursor_end = track.sent = psn
    message.last_time, message.largest = step.time, max(message.largest, step.length)
    extend(run, step, psn)
    run.read_length = 0
    run.flags = run.flags & ~state.ENDS_MESSAGE | (state.TAKES_RECEIVE if takes_receive(opcode) else 0)
    return True
