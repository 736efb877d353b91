"""What the meter keeps for each direction and host. The build turns each class into a C struct."""

from __future__ import annotations

from ibscope.analysis.tracking.tables import Record
from ibscope.native import i32, i64, u16, u64


class Account(Record):
    """The gaps between a host's or a direction's packets, summed by their reason.

    A gap begins with the time that a packet takes on the wire, which depends on a link speed that is known
    only at the end. So each sum of gaps has the sum of their packets' bytes beside it.
    """

    packets: i64
    first_time: i64
    last_time: i64
    answer_time: i64  # of the last answer that it was waiting for
    pause_clock: i64  # how long its priority had been paused in all, at its last packet
    pending_bytes: i64  # sent since the current gap began
    new_bytes: i64
    repeated_bytes: i64
    paused_ns: i64
    limited_ns: i64
    limited_bytes: i64
    throttled_ns: i64  # rate-limited after a CNP
    throttled_bytes: i64
    waiting_ns: i64
    waiting_bytes: i64
    idle_ns: i64
    idle_bytes: i64


class Pace(Record):
    """What a direction was doing at its last packet, which tells the reason for the gap after it."""

    sender: i32  # rows of the hosts' tables
    receiver: i32
    psn: i32  # of its last request
    probe_psn: i32  # the request whose round trip is being timed
    is_mid_message: u16
    is_unanswered: u16
    is_starved: u16  # the last ACK granted no credits
    is_notified: u16  # a CNP came, and its rate has not recovered
    is_cut: u16
    is_probing: u16
    streak: i32  # packets in a row that were slow before a cut, or fast after it
    gap_ns: i64  # moving averages over the gaps in which it had data to send, times 8
    gap_bytes: i64
    last_gap_ns: i64
    probe_time: i64
    round_trips: i64
    round_trip_ns: i64


class Reaction(Record):
    """A direction's marks and CNPs, and how its rate answered them. Each `_ns` is a sum."""

    marks: i64
    cnps: i64
    mark_time: i64  # of the first mark since the last CNP, plus 1
    answered_marks: i64
    mark_to_cnp_ns: i64
    first_cnp_time: i64  # since it last recovered
    last_cnp_time: i64
    before_bps: i64
    lowest_bps: i64
    slow_time: i64  # before a cut, when the slow gaps began; after it, when the last one ended
    cuts: i64
    cnp_to_cut_ns: i64
    recoveries: i64
    recovery_ns: i64


class Load(Record):
    """The bytes that a host sends, or those that it receives, in bins of three widths."""

    bytes: i64
    bin_end: i64
    bytes_10us: i64
    bytes_100us: i64
    bytes_1ms: i64
    peak_10us: i64
    peak_100us: i64
    peak_1ms: i64
    peak_time: i64  # when the fullest 10 µs began


class Train(Record):
    """A few packets in a row from or to one host. The fastest trains show the link speed."""

    packets: i64
    bytes: i64
    first_bytes: i64
    start_time: i64
    last_bps: i64


class FanIn(Record):
    """Who sends to a host, in windows of packets. A window is full if several senders fill the link."""

    last_direction: i64  # in which this host last sent
    packets: i64
    bytes: i64
    senders: u64  # a bit for each, by its row modulo 64
    start_time: i64
    start_frame: i64
    shared_ns: i64  # in windows with several senders
    full_ns: i64
    full_bytes: i64
    full_windows: i64
    first_full_time: i64
    last_full_time: i64
    first_full_frame: i64


class PauseRun(Record):
    """One port's pauses at one link speed. In a run, each pause is renewed before it ends."""

    pauses: i64  # the frames that did not lift one
    last_time: i64
    last_frame: i64
    end: i64  # of the last pause
    earlier_ns: i64  # how long all before it lasted
    start: i64  # of the current run
    first_frame: i64
    frames: i64
    longest_ns: i64
    longest_frames: i64
    longest_first_frame: i64
    longest_last_frame: i64


for _record in Record.__subclasses__():
    if _record.__module__ == __name__:
        _record.lay_out()

account_at = Account.at
pace_at = Pace.at
reaction_at = Reaction.at
load_at = Load.at
train_at = Train.at
fanin_at = FanIn.at
pauserun_at = PauseRun.at
