"""Takes one host's part in a real capture: hears what the other sent, and must say what this one did.

Frames are read here by their offsets, so that our decoder has no say.
"""

import gzip
import struct
import zlib
from collections import defaultdict, deque
from typing import NamedTuple

import dpkt

from support import public

BTH, MAD, CM = 42, 62, 86  # in a frame of RoCE v2 over IPv4
REQ, REP, RTU, DREQ, DREP = 0x10, 0x13, 0x14, 0x15, 0x16

# Every bit of a frame is compared, but for these: an offset, a mask, and why the sender is free to choose.
FREE = [
    (18, "ffff", "the IP ID is any number"),
    (24, "ffff", "the IP checksum follows from it, and is checked apart"),
    (34, "3fff", "the UDP source port only spreads flows over paths"),
    (BTH + 1, "40", "MigReq is 1 from adapters and from us, and 0 from rxe, which has no path migration"),
]
FREE_WITHOUT_ACKS = [(BTH + 8, "80", "AckReq means nothing on UC and UD")]
FREE_IN_CM = {
    None: [(BTH + 9, "ffffff", "QP 1 counts all its host's datagrams, and nobody checks")],
    REQ: [
        (MAD + 8, "ff" * 8, "whoever asks picks the transaction ID; the answers must echo it"),
        (CM + 16, "ff" * 8, "the adapter's GUID"),
        (CM + 35, "ff000000ff", "how many READs it offers and wants; the REP must stay within them"),
        (CM + 43, "f8000000f8", "CM's timeouts"),
        (CM + 51, "f0", "CM's retries"),
        (CM + 88, "fffff03f", "the flow label and the rate, which RoCE does not use"),
        (CM + 95, "f8", "the ACK timeout"),
        (CM + 142, "ffff", "the client's own port"),
    ],
    REP: [(CM + 28, "ff" * 8, "the adapter's GUID")],
    DREQ: [(MAD + 8, "ff" * 8, "the transaction ID")],
}


class Sent(NamedTuple):
    side: int  # 0 is whoever spoke first
    frame: bytes
    segment: dpkt.tcp.TCP | None

    def number(self, at, size):
        return int.from_bytes(self.frame[at : at + size])

    @property
    def opcode(self):
        return None if self.segment else self.frame[BTH]

    @property
    def qp(self):
        return self.number(BTH + 5, 3)

    @property
    def psn(self):
        return self.number(BTH + 9, 3)

    @property
    def cm(self):
        return self.number(MAD + 16, 2) if self.opcode == 0x64 and self.qp == 1 else None

    @property
    def is_response(self):
        return self.opcode in range(0x0D, 0x13)

    @property
    def is_request(self):
        return not (self.segment or self.cm or self.is_response)

    @property
    def payload(self):
        headers = {0x06: 16, 0x0A: 16, 0x0C: 16, 0x0D: 4, 0x0F: 4, 0x10: 4, 0x14: 28, 0x64: 8}
        return self.frame[BTH + 12 + headers.get(self.opcode, 0) : -4 - (self.frame[BTH + 1] >> 4 & 3)]


def recording(name):
    """Its RoCE packets and TCP segments."""
    path, found, first = public(name), [], None
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
        for _, frame in dpkt.pcap.Reader(file):
            if isinstance(ip := dpkt.ethernet.Ethernet(frame).data, dpkt.ip.IP):
                first = first or ip.src
                found.append(Sent(int(ip.src != first), frame, ip.data if ip.p == 6 else None))
    return found


def _compared(sent, also_free):
    frame = bytearray(sent.frame[:-4])
    free = FREE + FREE_WITHOUT_ACKS * (sent.opcode >= 0x20) + also_free(sent)
    free += FREE_IN_CM[None] + FREE_IN_CM.get(sent.cm, []) if sent.cm else []
    for at, mask, _ in free:
        for offset, bits in enumerate(bytes.fromhex(mask), at):
            frame[offset] &= ~bits
    return frame


def _is_sealed(frame):
    covered = bytearray(frame[14:-4])
    for at in (1, 8, 10, 11, 26, 27, 32):
        covered[at] = 0xFF
    icrc = struct.pack("<I", zlib.crc32(b"\xff" * 8 + covered))
    return frame[-4:] == icrc and dpkt.in_cksum(frame[14:34]) == 0


class Lines:
    """Ours, until the recording comes to them. Requests, responses and CM keep no order among each other."""

    def __init__(self, also_free=lambda sent: []):
        self.matched = 0
        self._also_free = also_free
        self._queues = defaultdict(deque)

    def _queue(self, sent):
        return self._queues[sent.cm, sent.is_response]

    def add(self, frames):
        for frame in frames:
            assert _is_sealed(frame)
            self._queue(sent := Sent(0, frame, None)).append(sent)

    def expect(self, recorded):
        assert self._queue(recorded), f"we did not send opcode {recorded.opcode:#x}, PSN {recorded.psn}"
        ours, theirs = (
            _compared(each, self._also_free) for each in (self._queue(recorded).popleft(), recorded)
        )
        pairs = enumerate(zip(ours, theirs, strict=False))
        assert ({at: pair for at, pair in pairs if pair[0] != pair[1]}, len(ours)) == ({}, len(theirs))
        self.matched += 1

    @property
    def left_over(self):
        return [sent for queue in self._queues.values() for sent in queue]
