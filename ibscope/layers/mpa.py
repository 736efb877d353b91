"""MPA: the start-up frames of an iWARP connection, and the framing of DDP segments in the TCP stream."""

from collections.abc import Mapping
from typing import Any, Self

from scapy.config import conf
from scapy.fields import PacketListField
from scapy.packet import Packet

from ibscope.layers.declaration import (
    DECLARATIONS,
    Declaration,
    Header,
    Octets,
    Spec,
    Trailer,
    Uint,
    View,
    checksum_bytes,
    checksum_status,
    declare,
    declare_bytes,
    declare_checksum,
    flag,
    read_checksum,
    reserved,
)
from ibscope.layers.rdmap import DDPTagged, DDPUntagged
from ibscope.wire import iwarp
from ibscope.wire import numbers as n


def _startup_fields(key: bytes, wireshark: str) -> list[Any]:
    return [
        Octets("key", n.MPA_KEY_SIZE, "Key", key, wireshark=wireshark),
        flag("markers", "Wants markers", wireshark=".marker_flag"),
        flag("use_crc", "Wants CRCs", 1, wireshark=".crc_flag"),
        flag("reject", "Rejected", wireshark=".rej_flag"),
        flag("enhanced", "Enhanced set-up data follows", None, wireshark=None),
        reserved(4),
        Uint("revision", 8, "Revision", None, wireshark=".rev"),
        Uint("private_length", 16, "Private data length", None, wireshark=".pdlength"),
    ]


class _Startup(Header):
    """An MPA Request or Reply. What is stacked on it is private data; MPAEnhanced makes it revision 2."""

    def computed(self, payload: bytes) -> Mapping[str, int]:
        enhanced = isinstance(self.payload, MPAEnhanced)
        return {"enhanced": enhanced, "revision": 1 + enhanced, "private_length": len(payload)}

    def extract_padding(self, s: bytes) -> tuple[bytes, bytes]:
        return s[: self.private_length], s[self.private_length :]

    def guess_payload_class(self, payload: bytes) -> type[Packet]:
        return MPAEnhanced if self.enhanced and self.revision >= 2 else conf.raw_layer


_STARTUP_VIEWS = [
    View("res", "enhanced", Spec("Reserved in revision 1", hex=2), bits=5),
    View(
        "private",
        None,
        Spec("Private data", ".privatedata", type="bytes"),
        8 * n.MPA_STARTUP_SIZE,
        shown=True,
    ),
]


@declare("MPA_REQUEST", "mpa", "iwarp_mpa", ["mpa.req", "iwarp_mpa.req"], _STARTUP_VIEWS)
class MPARequest(_Startup):
    name = "MPA Request"
    fields_desc = _startup_fields(iwarp.REQUEST_KEY, ".key.req")


@declare("MPA_REPLY", "mpa", "iwarp_mpa", ["mpa.rep", "iwarp_mpa.rep"], _STARTUP_VIEWS)
class MPAReply(_Startup):
    name = "MPA Reply"
    fields_desc = _startup_fields(iwarp.REPLY_KEY, ".key.rep")


@declare("MPA_ENHANCED", "mpa")
class MPAEnhanced(Header):
    name = "MPA Enhanced Set-Up"
    fields_desc = [
        flag("peer_to_peer", "Peer to peer"),
        flag("ready_by_send", "Ready to receive by Send"),
        Uint("ird", 14, "Inbound read depth", 1),
        flag("ready_by_write", "Ready to receive by Write"),
        flag("ready_by_read", "Ready to receive by Read"),
        Uint("ord", 14, "Outbound read depth", 1),
    ]


@declare("FPDU", "mpa", "iwarp_mpa", ["mpa.fpdu", "iwarp_mpa.fpdu"])
class FPDU(Header):
    """One framed PDU.

    To build it with markers, give `stream_offset`, counted from the start-up frame's end.
    """

    name = "MPA Framed PDU"
    fields_desc = [
        Uint("length", 16, "ULPDU length", None, wireshark=".ulpdulength"),
        Trailer("pad"),
        Trailer("crc", 4),
        Trailer("stream_offset"),
    ]

    @classmethod
    def from_stream(cls, data: bytes, stream_offset: int) -> Self:
        """Dissect the FPDU that opens `data`, in a stream that has markers."""
        plain, _ = iwarp.split_markers(data, stream_offset)
        size = iwarp.fpdu_size(int.from_bytes(plain[:2]))
        fpdu = cls(plain[:size])
        fpdu.fields["stream_offset"] = stream_offset
        if isinstance(fpdu.crc, int):
            marked = data[: size + n.MARKER_SIZE * len(iwarp.marker_positions(size, stream_offset))]
            fpdu.fields["crc"] = read_checksum(marked[-4:], iwarp.mpa_crc(marked[:-4]))
        return fpdu

    @property
    def crc_status(self) -> str:
        """Returns the CRC's status. Zero is `unchecked`, because senders write that when CRCs are off."""
        return checksum_status(self.crc or None)

    def computed(self, payload: bytes) -> Mapping[str, int]:
        return {"length": len(payload)}

    def assemble(self, header: bytes, payload: bytes) -> bytes:
        body = header + payload + (bytes(-(2 + len(payload)) % 4) if self.pad is None else self.pad)
        if self.stream_offset is not None:
            body = iwarp.insert_markers(body + bytes(4), self.stream_offset)[:-4]
        return body + checksum_bytes(self.crc, 4, lambda: iwarp.mpa_crc(body))

    def extract_padding(self, s: bytes) -> tuple[bytes, bytes]:
        crc_at = iwarp.fpdu_size(self.length) - 6
        crc = s[crc_at : crc_at + 4]
        self.fields.update(pad=s[self.length : crc_at], crc=crc, stream_offset=None)
        if len(crc) == 4:
            self.fields["crc"] = read_checksum(crc, iwarp.mpa_crc(self.original[: 2 + crc_at]))
        return s[: self.length], s[crc_at + 4 :]

    def guess_payload_class(self, payload: bytes) -> type[Packet]:
        return DDPTagged if payload[0] & n.DDP_TAGGED else DDPUntagged


class FPDUs(Packet):
    """Several FPDUs in one TCP segment."""

    name = "MPA Framed PDUs"
    fields_desc = [PacketListField("fpdus", [], FPDU)]


def guess_mpa_class(segment: bytes) -> type[Packet] | None:
    """Returns the layer for a TCP payload that can be recognised as MPA without its stream, or None."""
    if startup := {iwarp.REQUEST_KEY: MPARequest, iwarp.REPLY_KEY: MPAReply}.get(segment[: n.MPA_KEY_SIZE]):
        return startup
    at = count = 0
    while at < len(segment):
        end = at + iwarp.fpdu_size(int.from_bytes(segment[at : at + 2]))
        if end > len(segment) or end - at < 20 or segment[at + 2] & 0x3F != 1 or segment[at + 3] >> 4 != 4:
            return None
        at, count = end, count + 1
    return (None, FPDU, FPDUs)[min(count, 2)]


declare_bytes("MPA_PAD", "Pad", "mpa.pad", "iwarp_mpa.pad")
declare_checksum("MPA_CRC", "MPA CRC", "mpa.crc", 32, None)
DECLARATIONS.append(
    Declaration(
        "MARKER",
        "MPA Marker",
        "mpa.marker",
        protocols=["mpa.marker", "iwarp_mpa.markers"],
        views=[
            View("reserved", None, Spec("Reserved", "iwarp_mpa.marker_res", hex=4), 0, 16, shown=True),
            View("pointer", None, Spec("FPDU pointer", "iwarp_mpa.marker_fpduptr"), 16, 16, shown=True),
        ],
    )
)
