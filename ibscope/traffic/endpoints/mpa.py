"""MPA: the start-up frames, and then FPDUs with their markers and CRCs."""

from typing import NamedTuple

from ibscope.decode import kinds, packing
from ibscope.traffic.endpoints.settings import READS_AT_ONCE
from ibscope.wire import iwarp
from ibscope.wire import numbers as n


class Options(NamedTuple):
    """The options in an MPA request or reply frame."""

    revision: int = 2
    markers: bool = False
    crc: bool = True
    peer_to_peer: bool = False
    reject: bool = False
    private_data: bytes = b""
    ready_by_read: bool = False  # The ready signal is an RDMA Read, and not a Write.
    inbound_reads: int = READS_AT_ONCE
    outbound_reads: int = READS_AT_ONCE


class BadCrc(Exception):
    pass


def startup_frame(options: Options, is_reply: bool) -> bytes:
    is_enhanced, private = options.revision >= 2, b""
    if is_enhanced:
        ready = dict.fromkeys(
            ("peer_to_peer", "ready_by_read" if options.ready_by_read else "ready_by_write"),
            options.peer_to_peer,
        )
        private = packing.pack(
            kinds.MPA_ENHANCED, **ready, ird=options.inbound_reads, ord=options.outbound_reads
        )
    private += options.private_data
    header = packing.pack(
        kinds.MPA_REQUEST,
        key=int.from_bytes(iwarp.REPLY_KEY if is_reply else iwarp.REQUEST_KEY),
        markers=options.markers,
        use_crc=options.crc,
        reject=options.reject,
        enhanced=is_enhanced,
        revision=options.revision,
        private_length=len(private),
    )
    return header + private


class Framing:
    def __init__(self, own: Options) -> None:
        self.peer: Options | None = None
        self._own = own
        self._unread = b""
        self._read = self._written = 0  # Stream bytes since the start-up frames.

    @property
    def _has_crc(self) -> bool:
        return self._own.crc or bool(self.peer and self.peer.crc)

    def frame(self, ulpdu: bytes) -> bytes:
        fpdu = (len(ulpdu).to_bytes(2) + ulpdu).ljust(iwarp.fpdu_size(len(ulpdu)), b"\0")
        if self.peer and self.peer.markers:
            fpdu = iwarp.insert_markers(fpdu, self._written)
        self._written += len(fpdu)
        return fpdu[:-4] + iwarp.mpa_crc(fpdu[:-4]) if self._has_crc else fpdu

    def feed(self, data: bytes) -> None:
        self._unread += data
        end = n.MPA_STARTUP_SIZE + int.from_bytes(self._unread[18 : n.MPA_STARTUP_SIZE])
        if self.peer is None and len(self._unread) >= end:
            said = packing.unpack(kinds.MPA_REQUEST, self._unread)
            enhanced = packing.unpack(kinds.MPA_ENHANCED, self._unread[:end], n.MPA_STARTUP_SIZE)
            markers, crc, rejects = (bool(said[name]) for name in ("markers", "use_crc", "reject"))
            is_peer_to_peer = bool(said["enhanced"] & enhanced["peer_to_peer"])
            is_enhanced = said["enhanced"] and said["revision"] >= 2
            private = self._unread[n.MPA_STARTUP_SIZE + 4 * is_enhanced : end]
            self.peer = Options(said["revision"], markers, crc, is_peer_to_peer, rejects, private)
            if is_enhanced:
                self.peer = self.peer._replace(
                    ready_by_read=bool(enhanced["ready_by_read"] and not enhanced["ready_by_write"]),
                    inbound_reads=enhanced["ird"],
                    outbound_reads=enhanced["ord"],
                )
            self._unread = self._unread[end:]

    def next_ulpdu(self) -> bytes | None:
        markers = self._own.markers
        at = n.MARKER_SIZE * (markers and self._read % n.MARKER_INTERVAL == 0)
        length = int.from_bytes(self._unread[at : at + 2])
        size = iwarp.fpdu_size(length)
        size += n.MARKER_SIZE * len(iwarp.marker_positions(size, self._read)) * markers
        if self.peer is None or len(self._unread) < size:
            return None
        sent, self._unread = self._unread[:size], self._unread[size:]
        fpdu = iwarp.split_markers(sent, self._read)[0] if markers else sent
        self._read += size
        if self._has_crc and iwarp.mpa_crc(sent[:-4]) != sent[-4:]:
            raise BadCrc
        return fpdu[2 : 2 + length]
