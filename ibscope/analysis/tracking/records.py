"""The state of connection tracking. The build turns each class into a C struct; see tables.py.

Rows refer to one another by index. Row 0 of every table is unused, so 0 means none.
"""

from __future__ import annotations

from ibscope.analysis.tracking.tables import Record
from ibscope.native import Ints, Longs, WritableBytes, i32, i64, u16, u32, u64


class Direction(Record):
    """A connected packet names only its destination QP, so a direction is (source, destination, that QP)."""

    source_high: u64
    source_low: u64
    destination_high: u64
    destination_low: u64
    qp: i32
    source_qp: i32  # datagrams have one; else -1
    network: i64  # the VNI and VLANs that it was first seen in; see steps.network_of
    tenant: i64  # 0 for the first direction with these addresses and QPs; else its network plus 1
    carrier: u16
    hop_limit: u16  # of its first packet
    is_alias: u16  # in this network, the packets are those of the first direction, seen elsewhere
    retired: u16  # its QP number is in use again
    has_reads: u16
    paired_by: u16
    opcode: i32  # the first that names a transport; else -1
    requests: i32  # a Sequence
    responses: i32
    peer: i32  # the direction that answers it
    connection: i32  # what CM set up
    first_frame: i64  # 0 if CM announced it but no packet came
    route: u64  # a hash of the addresses, which is the same in RoCE v1 and v2
    route_back: u64
    source_mac: u64  # of its first packet; 0 if that had no Ethernet header
    destination_mac: u64


class Sequence(Record):
    """The PSNs of a direction's requests or responses, as numbers that do not wrap."""

    highest: i64
    reach: i64  # the highest that a READ's responses may take
    time: i64
    count: i64
    first: i64
    lowest: i64
    next_mark: i64
    next_attempt: i64  # the count at which to try pairing again
    awaited: i64  # the PSN that its last sequence NAK asked for
    stride: i32
    marks: u16  # how many samples of (frame, PSN) there are
    is_sound: u16  # its last packet had no bad CRC


class Handshake(Record):
    """What CM said of a connection. The active side sent the REQ, and the passive side the REP."""

    request_frame: i64
    network: i64  # of the REQ
    closing_frame: i64  # of its first DREQ
    closing_time: i64
    active_id: u32
    passive_id: u32
    active_qp: i32
    active_psn: i32  # the first that this side expects
    passive_psn: i32
    carrier: u16
    ack_timeout: u16  # its exponent
    is_closed_by_active: u16
    # The path that a REQ on InfiniBand names
    names_paths: u16
    active_lid: u16
    passive_lid: u16
    active_gid_high: u64
    active_gid_low: u64
    passive_gid_high: u64
    passive_gid_low: u64
    # The directions from the active side and back: between the MADs' addresses, the LIDs and the GIDs
    forward: i32  # 0 until the REP
    back: i32
    local_forward: i32
    local_back: i32
    global_forward: i32
    global_back: i32


class Step(Record):
    """What transport tracking needs of one packet."""

    frame: i64
    time: i64
    address: u64
    direction: i32
    psn: i32
    length: i32
    payload: i32
    dma_length: u32
    key: u32  # the R_Key or Q_Key; in a response, the AETH
    content: u32  # a hash of the payload's start
    hop: u32  # a hash of what a switch changes: MACs, VLAN and TTL
    opcode: u16
    flags: u16
    ip_id: u16
    p_key: u16
    port: u16
    marking: u16  # the traffic class, and above it the VLAN priority plus 1
    psn_top: u16  # on Omni-Path, the seven bits above `psn`


class Recent(Record):
    """A packet seen lately, in a small table where newer ones overwrite it."""

    key: i64
    time: i64
    frame: i64
    shape: u32  # a hash of its opcode, size and extension headers; the top bit is for a bad ICRC
    content: u32
    hop: u32
    ip_id: u16
    round: u16


class Window(Record):
    """Which PSNs were seen."""

    highest: i64  # 0 until the first
    lowest: i64
    first_hole: i32
    last_hole: i32
    holes: i32
    forgotten: i64  # holes below this PSN were dropped for lack of room
    whole_psn: u32  # on Omni-Path, the last in all its bits


class Hole(Record):
    """PSNs that were skipped. A window's holes ascend."""

    start: i64
    stop: i64
    frame: i64  # the one that showed the gap
    next: i32


class Message(Record):
    """A request that awaits its answer."""

    first: i64
    last: i64  # 0 until its last packet; a READ's is its first
    time: i64  # of its first packet; 0 if that was not seen
    last_time: i64
    frame: i64
    address: u64
    key: u32
    length: u32
    largest: i32  # frame
    next: i32
    opcode: u16
    whole: u16  # no packet of it is missing so far


class Track(Record):
    """A direction's totals, and its state as a requester. PSNs count from a turn up and do not wrap."""

    # Of the counted packets
    packets: i64
    bytes: i64
    payload: i64
    sends: i64
    writes: i64
    reads: i64
    atomics: i64
    repeats: i64
    naks: i64
    first_time: i64
    end_time: i64
    # Of all packets
    seen: i64
    sent_bytes: i64
    last_time: i64
    last_frame: i64
    last_key: i64
    cursor: i64  # the last PSN sent, new or repeated
    cursor_end: i64  # the last PSN that this request surely takes
    sent: i64  # the highest that a request had; responses can raise the window's above it
    acked: i64
    answered: i64  # the highest PSN of an ACK or a response; a NAK moves only `acked`
    answer_cursor: i64  # the PSN of the last of those
    round_trip: i64  # the shortest seen
    request_run: i32  # the runs that its next request and the next answer may continue; else 0
    answer_run: i32
    first_message: i32
    last_message: i32
    messages: i32
    mtu: i32
    largest_passed: i32
    last_opcode: i32  # at the highest PSN, plus 1
    last_response: i32  # likewise, for the READ responses that it sends
    q_key: u32
    last_ip_id: u16  # the newest IPv4 ID
    round: u16  # counts NAKs, so that a retransmission is not taken for a mirror's copy
    marking: u16
    p_key: u16
    port: u16
    mtu_shift: u16  # 1 on Omni-Path, whose largest MTU is twice as large
    least_mtu: u16  # how often the smallest MTU must be doubled to hold the responses so far
    is_loose: u16  # its PSNs are only counted
    has_moved_read: u16  # its newest READ came again on a lower PSN, in place of a request that never came
    read_spans: u16  # how many of its READs another request followed
    cursor_length: u32  # what its last request asks for, if that is a READ
    mtu_misfits: i64  # for each path MTU from 256 up, SPAN_BITS that count the spans which contradict it
    rising_ip_ids: i64  # packets whose IPv4 ID was a little above the one before
    first_psn: i64
    ect: i64
    marked: i64  # CE or FECN
    notifications: i64  # CNPs or BECNs
    copies: i64
    stray_naks: i64  # sent while its requester was not known
    gaps: i64
    missing: i64
    corrupt: i64
    untracked: i64  # damaged packets that were left out, and so may have left a gap
    refused_psn: i64  # of the last RNR NAK that it sent to an unknown requester, plus 1
    # The ACKs with which it began, as long as they all had one PSN and said that no message was complete
    idle_acks: i64
    idle_psn: i64
    idle_frame: i64  # the last
    # Of the READ responses that it sends
    response_first: i64
    largest_response: i64
    largest_response_frame: i64  # the first of about that size
    # Its last READ
    read_psn: i64
    read_length: i64  # 0 while only a damaged copy was seen
    read_end: u64
    read_frame: i64
    reread_psn: i64  # the highest whose response it has asked for again
    # The last gap that was acknowledged, in case it fills after all
    dropped_start: i64
    dropped_stop: i64
    # READ responses that are missing, until it is clear that they will not be asked for again
    missed_psn: i64
    missed_count: i64
    missed_frame: i64
    # End-to-end credits
    starved_time: i64
    starved_frame: i64
    granted_time: i64
    granted_frame: i64
    reused_psn: i64  # the last that two requests had


class Run(Record):
    """Packets in a row of one kind, each of which was the one expected after the one before it.

    A healthy connection has one run of requests and one of answers, however long it lasts.
    """

    last_psn: i64
    last_frame: i64
    last_time: i64
    bytes: i64
    packets: i32
    repeats: i32  # the packets that the capture had shown before
    largest: i32  # frame
    smallest: i32
    read_length: u32  # what its last packet asks for, if that is a READ
    kind: u16
    flags: u16
    # Of its first packet
    psn: i64
    frame: i64
    time: i64
    origin_frame: i64  # the last request before it with the same PSN, if that is remembered
    origin_time: i64
    size: i32
    extension: u32  # the length that a READ asks for, or the MSN of an answer
    opcode: u16  # for a NAK, of the message that it refuses
    syndrome: u16
    next: i32


class Episode(Record):
    """A requester's recent runs. From a NAK or a repeated request on, they are kept to be explained."""

    first_run: i32
    last_run: i32
    runs: i32
    trim_at: i32  # the number of runs at which the old ones are next dropped
    psn: i64  # of the last NAK or repeated request
    recovery_psn: i64  # the highest that had been sent by then; 0 while there is nothing to explain
    awaits_rewind: u16  # a NAK has passed, and no request has been sent again since
    has_timer: u16  # a request was sent again unasked, after a wait
    # Filled in when it is closed
    is_last: u16  # the capture ended before anything else happened
    requester: i32
    responder: i32
    shape: i64  # equal for episodes that have the same explanation; 0 if that cannot be promised
    first_psn: i64
    mtu: i64
    round_trip: i64
    psn_offset: i64  # on Omni-Path, what turns one of its PSNs into all 31 bits


class Rate(Record):
    """A sender's pace before and after CNPs. A mark is its packets, bytes and time so far."""

    older_packets: i64
    older_bytes: i64
    older_time: i64
    newer_packets: i64
    newer_bytes: i64
    newer_time: i64
    before_bytes: i64
    before_ns: i64
    quiet_packets: i64  # when the last CNP came
    quiet_time: i64
    start_packets: i64
    start_bytes: i64
    start_time: i64
    after_bytes: i64
    after_ns: i64
    calm_ns: i64  # without CNPs, before this burst
    cnps: i64
    first_frame: i64
    last_frame: i64


class Event(Record):
    """A fact for the rules. slots.py says what each kind puts in the last five fields."""

    kind: i32
    direction: i32
    count: i64
    stalled: i64
    bytes: i64
    frame_1: i64
    frame_2: i64
    frame_3: i64
    frame_4: i64
    psn: i64
    address: u64
    key: i64
    length: i64
    detail: i64
    extra: i64


class Context:
    """The tables of transport tracking, as its functions get them. There is only one, so it is no table."""

    tracks: WritableBytes
    windows: WritableBytes  # two for each direction: its requests, and its READ responses
    episodes: WritableBytes
    runs: WritableBytes  # row 0 keeps the free list in `next`, and the rows used in `packets`
    closed_episodes: WritableBytes
    closed_runs: WritableBytes
    closed_episode_count: i64 = 0
    closed_run_count: i64 = 0
    rates: WritableBytes
    holes: WritableBytes
    messages: WritableBytes
    recents: WritableBytes
    events: WritableBytes
    latencies: Longs
    latency_count: i64 = 0
    peers: Ints
    opcodes: Ints
    last_time: i64 = 0
    # Of the packet in hand: the earlier one with its PSN, if that is remembered
    origin_frame: i64 = 0
    origin_time: i64 = 0
    difference: i64 = 0  # SAME, PAYLOAD_DIFFERS, HEADERS_DIFFER or DAMAGE_DIFFERS
    ip_id_step: i64 = 0  # how far its IPv4 ID is above that of the packet before it; 0 if IDs do not count
    has_same_ip_id: i64 = 0


def context_at(storage: WritableBytes, index: int) -> Context:
    return Context()


for _record in Record.__subclasses__():
    if _record.__module__ == __name__:
        _record.lay_out()

direction_at = Direction.at
sequence_at = Sequence.at
handshake_at = Handshake.at
step_at = Step.at
recent_at = Recent.at
window_at = Window.at
hole_at = Hole.at
message_at = Message.at
track_at = Track.at
run_at = Run.at
episode_at = Episode.at
rate_at = Rate.at
event_at = Event.at
