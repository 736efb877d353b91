"""The state of the template loop. The build turns each class into a C struct; see tracking/tables.py."""

from __future__ import annotations

from ibscope.analysis.tracking.tables import Record
from ibscope.native import i64


class Template(Record):
    """The headers of one kind of frame, up to its payload."""

    start: i64  # The offset of its frame in the stock of bytes.
    size: i64
    verb: i64
    target: i64  # The offset of its RETH or AtomicETH, or 0.
    answer: i64  # The offset of its AETH, or 0.
    has_immediate: i64
    swaps: i64


class Cursor(Record):
    """One side of a connection. A responder's cursor walks the requests too, to know when to answer."""

    is_responder: i64
    sender: i64  # The value for the INTERFACE column.
    link: i64
    carrier: i64
    route: i64
    bth: i64
    trailer: i64
    requests: i64  # the first Template; each operation has one for each position
    responses: i64
    operations: i64
    sizes: i64  # in the stock of numbers, as draws.py wants them
    salt: i64
    payload: i64  # The offset of a full packet's payload in the stock of bytes.
    payload_crc: i64  # in the stock of numbers: how that payload changes a CRC

    count: i64
    mtu: i64
    is_reliable: i64
    ack_every: i64
    ack_stride: i64
    start: i64
    burst: i64
    interval: i64
    byte_ps: i64
    lag: i64  # from a request's departure to when this side's frame passes the capture point
    address: i64
    slot_size: i64
    memory_slots: i64

    message: i64  # Messages count from 1.
    first_psn: i64
    operation: i64  # its first Template, counted from `requests` or `responses`
    verb: i64
    size: i64
    packets: i64
    index: i64
    atomics: i64
    asks_ack: i64
    free_ps: i64
    request_time: i64
    read_bytes: i64
    identification: i64
    time: i64


Template.lay_out()
Cursor.lay_out()
template_at = Template.at
cursor_at = Cursor.at
