"""A transport packet, from its BTH to its pad, as values and as bytes."""

from __future__ import annotations

import cython

from ibscope.wire.opcodes import OPCODES, Opcode

if not cython.compiled:
    from ibscope.native import (
        Bytes,
        Flag,
        WritableBytes,
        be16,
        be24,
        be32,
        be64,
        bytes_of,
        copy_bytes,
        i64,
        u64,
    )
    from ibscope.wire import numbers as n
    from ibscope.wire import offsets
    from ibscope.wire.psn import PSN_MASK

BASES = {"rc": 0x00, "uc": 0x20, "ud": 0x60, "xrc": 0xA0}
FIRST, MIDDLE, LAST, ONLY = range(4)
# Each operation's opcodes, by a packet's position in its message.
OPERATIONS = {
    "send": (0x00, 0x01, 0x02, 0x04),
    "send-imm": (0x00, 0x01, 0x03, 0x05),
    "send-inv": (0x00, 0x01, 0x16, 0x17),
    "write": (0x06, 0x07, 0x08, 0x0A),
    "write-imm": (0x06, 0x07, 0x09, 0x0B),
    "read": (0x0C,) * 4,
    "compare-swap": (0x13,) * 4,
    "fetch-add": (0x14,) * 4,
    "flush": (0x1C,) * 4,
    "atomic-write": (n.ATOMIC_WRITE,) * 4,
}
READ_RESPONSES = (0x0D, 0x0E, 0x0F, 0x10)
ACKNOWLEDGE, ATOMIC_ACKNOWLEDGE = 0x11, 0x12
IB_CNP, ROCE_CNP = 0x80, 0x81
FECN, BECN = 0x80, 0x40
SRQ = 1  # the shared receive queue that XRC requests name

_MIGRATED = cython.declare(i64, 0x40)  # as adapters send it
_SIZES = {"DETH": 8, "RETH": 16, "ATOMICETH": 28, "ATOMICACKETH": 8, "CNP": 16}  # the others have 4 bytes


class Shape:
    """Describes an opcode, with each extension header's offset from the BTH, or 0 if it is absent."""

    def __init__(self, opcode: Opcode) -> None:
        places, self.size = {}, n.BTH_SIZE
        for header in opcode.headers:
            places[header] = self.size
            self.size += _SIZES.get(header, 4)
        self.verb = opcode.verb
        self.is_known = opcode.verb != n.VERB_UNKNOWN
        self.carries_payload = opcode.carries_payload
        self.begins_message = opcode.begins_message
        self.ends_message = opcode.ends_message
        self.deth = places.get("DETH", 0)
        self.xrceth = places.get("XRCETH", 0)
        self.reth = places.get("RETH", 0)
        self.atomiceth = places.get("ATOMICETH", 0)
        self.aeth = places.get("AETH", 0)
        self.atomicacketh = places.get("ATOMICACKETH", 0)
        self.immdt = places.get("IMMDT", 0)
        self.ieth = places.get("IETH", 0)
        self.immediate = self.immdt or self.ieth or places.get("FETH", 0)


_UNKNOWN = Opcode("", None, n.VERB_UNKNOWN, (), False, False, False)
_SHAPES = [Shape(OPCODES.get(value, _UNKNOWN)) for value in range(256)]


def shape_of(opcode: i64) -> Shape:
    return _SHAPES[opcode]


class Packet:
    def __init__(
        self,
        opcode: i64,
        psn: i64,
        payload: bytes | bytearray = b"",
        asks_ack: Flag = False,
        qp: i64 = 0,
        p_key: i64 = 0xFFFF,
        congestion: i64 = 0,
        address: u64 = 0,
        key: i64 = 0,
        length: i64 = 0,
        immediate: i64 = 0,
        operand: u64 = 0,
        compare: u64 = 0,
        answer: i64 = 0,
        q_key: i64 = 0,
        source_qp: i64 = 0,
        srq: i64 = 0,
        message: i64 = 0,
        is_repeat: Flag = False,
    ) -> None:
        self.opcode = opcode
        self.psn = psn
        self.payload = payload if type(payload) is bytes else bytes(payload)
        self.asks_ack = asks_ack
        self.qp = qp
        self.p_key = p_key
        self.congestion = congestion  # FECN and BECN
        self.address = address
        self.key = key
        self.length = length
        self.immediate = immediate  # or the key to invalidate, or a FLUSH's type
        self.operand = operand  # what to add or swap in; in the answer, what was there
        self.compare = compare
        self.answer = answer  # the syndrome above the MSN
        self.q_key = q_key
        self.source_qp = source_qp
        self.srq = srq
        # Not on the wire
        self.message = message
        self.is_repeat = is_repeat


def position(index: i64, count: i64) -> i64:
    return ONLY if count == 1 else FIRST if index == 0 else LAST if index == count - 1 else MIDDLE


def packet_count(size: i64, mtu: i64) -> i64:
    return max(1, (size + mtu - 1) // mtu)


def transport_size(opcode: i64, payload: i64) -> i64:
    return shape_of(opcode).size + (payload + 3 & ~3)


def encode(packet: Packet) -> bytes:
    return bytes(framed(packet, b"", 0))


def framed(packet: Packet, head: bytes, trailer: i64) -> bytearray:
    """Return the packet's bytes, preceded by `head` and followed by `trailer` zeros."""
    bth: i64 = len(head)
    size: i64 = len(packet.payload)
    frame = bytearray(bth + transport_size(packet.opcode, size) + trailer)
    data: WritableBytes = bytes_of(frame)
    copy_bytes(data, 0, head, 0, bth)
    copy_bytes(data, put_headers(data, bth, packet, size), packet.payload, 0, size)
    return frame


def put_headers(data: WritableBytes, bth: i64, packet: Packet, size: i64) -> i64:
    """Write the packet's headers for a payload of `size` bytes, and return where that payload starts."""
    shape: Shape = shape_of(packet.opcode)
    _put32(data, bth, packet.opcode << 24 | (_MIGRATED | (-size & 3) << 4) << 16 | packet.p_key)
    _put32(data, bth + offsets.BTH_FECN, packet.congestion << 24 | packet.qp)
    _put32(data, bth + offsets.BTH_ACKREQ, packet.psn & PSN_MASK)
    data[bth + offsets.BTH_ACKREQ] = 0x80 if packet.asks_ack else 0
    if shape.deth:
        _put32(data, bth + shape.deth, packet.q_key)
        _put32(data, bth + shape.deth + 4, packet.source_qp)
    if shape.xrceth:
        _put32(data, bth + shape.xrceth, packet.srq)
    if shape.reth:
        _put64(data, bth + shape.reth, packet.address)
        _put32(data, bth + shape.reth + offsets.RETH_R_KEY, packet.key)
        _put32(data, bth + shape.reth + offsets.RETH_DMALEN, packet.length)
    if shape.atomiceth:
        _put64(data, bth + shape.atomiceth, packet.address)
        _put32(data, bth + shape.atomiceth + offsets.ATOMICETH_R_KEY, packet.key)
        _put64(data, bth + shape.atomiceth + offsets.ATOMICETH_SWAPDT, packet.operand)
        _put64(data, bth + shape.atomiceth + offsets.ATOMICETH_CMPDT, packet.compare)
    if shape.aeth:
        _put32(data, bth + shape.aeth, packet.answer)
    if shape.atomicacketh:
        _put64(data, bth + shape.atomicacketh, packet.operand)
    if shape.immediate:
        _put32(data, bth + shape.immediate, packet.immediate)
    return bth + shape.size


def decode(transport: bytes | bytearray) -> Packet | None:
    return within(bytes(transport), 0, len(transport))


def within(frame: bytes, bth: i64, end: i64) -> Packet | None:
    """Decode frame[bth:end], or return None if an adapter would drop it silently.

    An unknown opcode keeps all its bytes as the payload.
    """
    if not 0 <= bth <= end - n.BTH_SIZE or end > len(frame):
        return None
    data: Bytes = frame
    shape: Shape = shape_of(data[bth])
    stop: i64 = end - (data[bth + offsets.BTH_PADCNT] >> 4 & 3)
    if data[bth + offsets.BTH_PADCNT] & 15 or bth + shape.size > stop:
        return None
    packet: Packet = Packet(data[bth], be24(data, bth + offsets.BTH_PSN), frame[bth + shape.size : stop])
    packet.p_key, packet.qp = be16(data, bth + offsets.BTH_P_KEY), be24(data, bth + offsets.BTH_DESTQP)
    packet.congestion, packet.asks_ack = data[bth + offsets.BTH_FECN], data[bth + offsets.BTH_ACKREQ] >= 0x80
    if shape.deth:
        packet.q_key, packet.source_qp = be32(data, bth + shape.deth), be32(data, bth + shape.deth + 4)
    if shape.xrceth:
        packet.srq = be32(data, bth + shape.xrceth)
    if shape.reth:
        packet.address, packet.key = (
            be64(data, bth + shape.reth),
            be32(data, bth + shape.reth + offsets.RETH_R_KEY),
        )
        packet.length = be32(data, bth + shape.reth + offsets.RETH_DMALEN)
    if shape.atomiceth:
        at: i64 = bth + shape.atomiceth
        packet.address, packet.key = be64(data, at), be32(data, at + offsets.ATOMICETH_R_KEY)
        packet.operand, packet.compare = (
            be64(data, at + offsets.ATOMICETH_SWAPDT),
            be64(data, at + offsets.ATOMICETH_CMPDT),
        )
    if shape.aeth:
        packet.answer = be32(data, bth + shape.aeth)
    if shape.atomicacketh:
        packet.operand = be64(data, bth + shape.atomicacketh)
    if shape.immediate:
        packet.immediate = be32(data, bth + shape.immediate)
    return packet


@cython.cfunc
@cython.exceptval(check=False)
def _put32(data: WritableBytes, at: i64, value: u64) -> cython.void:
    data[at], data[at + 1] = value >> 24 & 255, value >> 16 & 255
    data[at + 2], data[at + 3] = value >> 8 & 255, value & 255


@cython.cfunc
@cython.exceptval(check=False)
def _put64(data: WritableBytes, at: i64, value: u64) -> cython.void:
    _put32(data, at, value >> 32)
    _put32(data, at + 4, value)
