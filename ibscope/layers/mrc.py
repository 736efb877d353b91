"""Multipath Reliable Connection (OCP MRC 1.0), and the transports on UDP that are only named."""

from collections.abc import Sequence
from typing import Any

from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import IPv6
from scapy.packet import Packet

from ibscope.layers.declaration import (
    DECLARATIONS,
    Declaration,
    Spec,
    Trailer,
    Uint,
    View,
    declare,
    flag,
    reserved,
)
from ibscope.layers.transport import AETH, BTH, RETH, ImmDt, TransportHeader, like_bth
from ibscope.wire import fabrics
from ibscope.wire import numbers as n
from ibscope.wire.mrc import opens_mrc


def looks_like_mrc(udp: UDP, payload: bytes) -> bool:
    if udp.dport not in (n.PORT_ROCE, n.PORT_MRC) or udp.len is None:
        return False
    below, length = udp.underlayer, len(payload)
    if isinstance(below, IP | IPv6):  # a short snapshot does not change its length
        length = (below.plen if isinstance(below, IPv6) else below.len - 4 * below.ihl) - 8
    return bool(opens_mrc(payload, 0, len(payload), length, udp.len - 8 > length, udp.dport == n.PORT_MRC))


@declare("MRC_BTH", "mrc", protocols=["mrc", "bth"])
class MrcBTH(BTH):
    name = "MRC Base Transport Header"
    fields_desc = [
        like_bth("opcode", 8, "Opcode", n.MRC_WRITE_ONLY, "opcode", enum=fabrics.MRC_OPCODE_NAMES),
        like_bth("se", 1, "Solicited event", type="bool"),
        like_bth("migreq", 1, "Migration state", type="bool"),
        like_bth("padcnt", 2, "Pad count", None),
        like_bth("tver", 4, "Header version"),
        like_bth("p_key", 16, "Partition key", 0xFFFF, "pkey"),
        reserved(8),
        like_bth("destqp", 24, "Destination QP", None, "qp", hex=6),
        like_bth("ackreq", 1, "Acknowledge request", type="bool"),
        reserved(1, "reserved1"),
        flag("retransmission", "Retransmission"),
        flag("has_timestamp", "Timestamp follows"),
        reserved(4, "reserved4"),
        like_bth("psn", 24, "Packet sequence number", 0, "psn"),
        Trailer("pad"),
        Trailer("icrc", n.ICRC_SIZE),
    ]

    def extension_headers(self) -> Sequence[type[Packet]]:
        if not n.MRC_WRITE_FIRST <= self.opcode <= n.MRC_WRITE_ONLY_IMMEDIATE:
            return [_CONTROL[self.opcode]] if self.opcode in _CONTROL else []
        has_immediate = self.opcode in (n.MRC_WRITE_LAST_IMMEDIATE, n.MRC_WRITE_ONLY_IMMEDIATE)
        return [MrcMETH, *[MrcTSETH] * self.has_timestamp, RETH, *[ImmDt] * has_immediate]

    def _length(self, s: bytes) -> int:
        """Returns the length after this header. A NACK's UDP length is that of the trimmed packet."""
        return min(super()._length(s), 20 + n.ICRC_SIZE) if self.opcode == n.MRC_NACK else super()._length(s)


def _timestamp() -> list[Any]:
    return [
        Uint("timestamp", 16, "Timestamp"),
        Uint("resolution", 1, "Timestamp resolution"),
        reserved(11, "reserved11"),
        Uint("format", 4, "Timestamp format", 1),
    ]


def _contexts() -> list[Any]:
    return [Uint("spdcid", 16, "Source context", hex=4), Uint("dpdcid", 16, "Destination context", hex=4)]


@declare("METH", "mrc.meth", protocols=["mrc.meth"])
class MrcMETH(TransportHeader):
    name = "MRC Message Header"
    fields_desc = [
        Uint("rqmsn", 16, "Receive queue message number"),
        Uint("msn", 16, "Message sequence number"),
    ]


@declare("TSETH", "mrc.tseth", protocols=["mrc.tseth"])
class MrcTSETH(TransportHeader):
    name = "MRC Timestamp Header"
    fields_desc = _timestamp()


@declare("SETH", "mrc.sack", protocols=["mrc.sack"])
class MrcSETH(TransportHeader):
    name = "MRC Selective ACK"
    fields_desc = [
        reserved(9),
        Uint("mark", 2, "Path mark", enum=fabrics.MRC_PATH_MARKS),
        reserved(3, "reserved3"),
        flag("answers_probe", "Answers a probe"),
        reserved(1, "reserved1"),
        Uint("ack_offset", 16, "Acknowledged PSN's offset (signed), or probe ID"),
        Uint("entropy", 32, "Entropy of the path", hex=8),
        *_contexts(),
        reserved(8, "reserved8"),
        Uint("cumulative_psn", 24, "Cumulative PSN"),
        Uint("cc_type", 4, "Congestion state type"),
        Uint("cc_flags", 4, "Congestion flags"),
        Uint("range", 8, "Largest PSN range"),
        Uint("bitmap_offset", 16, "Bitmap's offset (signed)"),
        Uint("bitmap", 64, "Bitmap", hex=16),
        Uint("timestamp", 16, "Timestamp"),
        reserved(1, "reserved_state"),
        Uint("out_of_order", 15, "Packets out of order"),
        flag("restores_window", "Restore the window"),
        Uint("penalty", 7, "Window penalty"),
        Uint("received", 24, "Received, in units of 256 bytes"),
    ]


@declare("NETH", "mrc.nack", protocols=["mrc.nack"])
class MrcNETH(TransportHeader):
    name = "MRC Negative ACK"
    fields_desc = [
        reserved(16),
        Uint("reason", 8, "Reason", 1, enum=fabrics.MRC_NACK_REASONS),
        Uint("vendor", 8, "Vendor information", hex=2),
        Uint("entropy", 32, "Entropy of the path", hex=8),
        *_contexts(),
        reserved(8, "reserved8"),
        Uint("psn", 24, "PSN"),
        Uint("cc_type", 4, "Congestion state type", 2),
        Uint("cc_flags", 4, "Congestion flags"),
        reserved(8, "reserved_state"),
        Uint("timestamp", 16, "Timestamp"),
    ]


@declare("PETH", "mrc.probe", protocols=["mrc.probe"])
class MrcPETH(TransportHeader):
    name = "MRC Probe"
    fields_desc = [
        reserved(24),
        Uint("vendor", 8, "Vendor information", hex=2),
        Uint("probe_id", 16, "Probe ID"),
        reserved(16, "reserved16"),
        *_contexts(),
        *_timestamp(),
    ]


@declare("ERTH", "mrc.request", protocols=["mrc.request"])
class MrcERTH(TransportHeader):
    name = "MRC Endpoint Request"
    fields_desc = [
        reserved(14),
        Uint("operation", 2, "Operation", enum=fabrics.MRC_ENDPOINT_OPERATIONS),
        reserved(8, "reserved8"),
        Uint("vendor", 8, "Vendor information", hex=2),
        Uint("ports", 32, "Port status mask", hex=8),
        reserved(32, "reserved32"),
        *_timestamp(),
    ]


@declare("EETH", "mrc.response", protocols=["mrc.response"])
class MrcEETH(TransportHeader):
    name = "MRC Endpoint Response"
    fields_desc = [
        reserved(12),
        Uint("operation", 2, "Operation", enum=fabrics.MRC_ENDPOINT_OPERATIONS),
        reserved(18, "reserved18"),
        *(reserved(64, f"reserved_{at}") for at in (4, 12, 20)),
        Uint("timestamp", 16, "Timestamp"),
        reserved(48, "reserved48"),
    ]


_CONTROL: dict[int, type[Packet]] = {
    n.MRC_ACK: AETH,
    n.MRC_SACK: MrcSETH,
    n.MRC_NACK: MrcNETH,
    n.MRC_PROBE: MrcPETH,
    n.MRC_ENDPOINT_REQUEST: MrcERTH,
    n.MRC_ENDPOINT_RESPONSE: MrcEETH,
}

DECLARATIONS.append(
    Declaration("MRC_TRIMMED", "Trimmed by a switch", "mrc.trimmed", protocols=["mrc.trimmed"])
)
for _kind, _title in (
    ("UET", "Ultra Ethernet Transport"),
    ("PSP", "PSP (encrypted)"),
    ("FALCON", "Falcon (not decoded)"),
):
    _bytes = View("bytes", None, Spec("Bytes", None, type="bytes"), shown=True)
    DECLARATIONS.append(Declaration(_kind, _title, _kind.lower(), protocols=[_kind.lower()], views=[_bytes]))
