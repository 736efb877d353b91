"""MPA framing, and the table of RDMAP messages."""

from typing import NamedTuple

from fastcrc import crc32

from ibscope.wire import numbers as n

REQUEST_KEY = b"MPA ID Req Frame"
REPLY_KEY = b"MPA ID Rep Frame"


class Message(NamedTuple):
    name: str
    verb: int
    queue: int | None  # None for a tagged message
    header: str | None  # what follows the DDP header


MESSAGES = {
    n.RDMAP_WRITE: Message("Write", n.VERB_WRITE, None, None),
    n.RDMAP_READ_REQUEST: Message("Read Request", n.VERB_READ, 1, "READ_REQUEST"),
    n.RDMAP_READ_RESPONSE: Message("Read Response", n.VERB_READ_RESPONSE, None, None),
    n.RDMAP_SEND: Message("Send", n.VERB_SEND, 0, None),
    4: Message("Send with Invalidate", n.VERB_SEND, 0, None),
    5: Message("Send with SE", n.VERB_SEND, 0, None),
    6: Message("Send with SE and Invalidate", n.VERB_SEND, 0, None),
    n.RDMAP_TERMINATE: Message("Terminate", n.VERB_UNKNOWN, 2, "TERMINATE"),
    n.RDMAP_IMMEDIATE: Message("Immediate", n.VERB_OTHER_REQUEST, 0, "IMMEDIATE"),
    n.RDMAP_IMMEDIATE_SOLICITED: Message("Immediate with SE", n.VERB_OTHER_REQUEST, 0, "IMMEDIATE"),
    n.RDMAP_ATOMIC_REQUEST: Message("Atomic Request", n.VERB_ATOMIC, 1, "ATOMIC_REQUEST"),
    n.RDMAP_ATOMIC_RESPONSE: Message("Atomic Response", n.VERB_ACKNOWLEDGE, 3, "ATOMIC_RESPONSE"),
}
MESSAGE_NAMES = {opcode: message.name for opcode, message in MESSAGES.items()}
INVALIDATING = (4, 6)


def mpa_crc(covered: bytes | bytearray | memoryview) -> bytes:
    """Return the four CRC bytes, in wire order, of an FPDU's length, ULPDU, pad and markers."""
    return crc32.iscsi(covered).to_bytes(4, "little")


def fpdu_size(ulpdu_length: int) -> int:
    """Return the size of an FPDU's length field, ULPDU, pad and CRC, without markers."""
    return (ulpdu_length + 5) // 4 * 4 + 4


def marker_positions(size: int, stream_offset: int) -> range:
    """Where markers fall once an FPDU of `size` bytes is sent at `stream_offset`, from its first byte sent.

    A marker just before the FPDU belongs to it; one just after it belongs to the next.
    """
    first = -stream_offset % n.MARKER_INTERVAL
    between = n.MARKER_INTERVAL - n.MARKER_SIZE
    count = max(0, -((first - size) // between))
    return range(first, first + count * n.MARKER_INTERVAL, n.MARKER_INTERVAL)


def insert_markers(fpdu: bytes, stream_offset: int) -> bytes:
    positions = marker_positions(len(fpdu), stream_offset)
    length_field = n.MARKER_SIZE if 0 in positions else 0
    marked = bytearray(fpdu)
    for position in positions:
        marked[position:position] = (max(position - length_field, 0) & 0xFFFF).to_bytes(n.MARKER_SIZE)
    return bytes(marked)


def split_markers(marked: bytes | bytearray, stream_offset: int) -> tuple[bytes, bytes]:
    """Separate bytes sent at `stream_offset` into the FPDU's own and its markers'."""
    first = -stream_offset % n.MARKER_INTERVAL
    own, markers = [marked[:first]], []
    for at in range(first, len(marked), n.MARKER_INTERVAL):
        markers.append(marked[at : at + n.MARKER_SIZE])
        own.append(marked[at + n.MARKER_SIZE : at + n.MARKER_INTERVAL])
    return b"".join(own), b"".join(markers)
