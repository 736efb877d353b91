"""Omni-Path's 9B and 16B packets, and the header that its capture driver puts before them."""

from collections.abc import Mapping, Sequence
from typing import Any

from scapy.config import conf
from scapy.packet import Packet

from ibscope.layers.declaration import (
    Header,
    Octets,
    Spec,
    Trailer,
    Uint,
    View,
    When,
    checksum_bytes,
    declare,
    declare_bytes,
    flag,
    little,
    reserved,
)
from ibscope.layers.link import GRH
from ibscope.layers.mad import MAD
from ibscope.layers.transport import BTH, TransportHeader, like_bth
from ibscope.wire import fabrics, names
from ibscope.wire import numbers as n

_OUTBOUND, _INBOUND = 0, 1
_CLOSING_16B = n.ICRC_SIZE + 1


def _part(
    name: str, of: str, label: str, skip: int, bits: int, when: Sequence[When] = (), **spec: Any
) -> View:
    return View(name, of, Spec(label, type="bool" if bits == 1 else "uint", **spec), skip, bits, when, True)


_SENT, _RECEIVED = [When("direction", [_OUTBOUND])], [When("direction", [_INBOUND])]
_RECEIVE_ERRORS = {
    "icrcerr": ("ICRC", 63),
    "lenerr": ("Length", 60),
    "tiderr": ("TID", 59),
    "dcerr": ("Link", 55),
}


@declare(
    "OPA_CAPTURE",
    "opa.snc",
    "opa.snc",
    ["opa.snc"],
    [
        _part("pbc.pbcpacketbypass", "control", "Bypass packet", 28, 1, _SENT),
        _part("pbc.pbcvl", "control", "Virtual lane", 12, 4, _SENT),
        *(
            _part(f"rhf.{name}", "control", f"{what} error", bit, 1, _RECEIVED)
            for name, (what, bit) in _RECEIVE_ERRORS.items()
        ),
        _part(
            "rhf.rcvtype",
            "control",
            "Receive type",
            12,
            3,
            _RECEIVED,
            enum=dict(enumerate(("Expected", "Eager", "IB", "Error", "Bypass"))),
        ),
    ],
)
class OpaCapture(Header):
    name = "Omni-Path Snoop and Capture"
    fields_desc = [
        Uint("portnumber", 8, "Port", 1, hex=2),
        Uint("direction", 8, "Direction", hex=2, enum={_OUTBOUND: "Outbound", _INBOUND: "Inbound"}),
        reserved(48),
        little("control", 64, "Send control or receive flags", None, hex=16, wireshark=None),
    ]

    def computed(self, payload: bytes) -> Mapping[str, int]:
        is_bypass = isinstance(self.payload, Opa16B)
        if self.direction == _INBOUND:
            return {"control": (4 if is_bypass else 2) << 12 | len(payload) // 4}
        return {"control": is_bypass << 28 | len(payload) // 4 + 1 + is_bypass}

    def guess_payload_class(self, payload: bytes) -> type[Packet]:
        bypasses = {_OUTBOUND: self.control >> 28 & 1, _INBOUND: self.control >> 12 & 7 == 4}
        if not bypasses.get(self.direction or 0):
            return Opa9B
        return Opa16B if len(payload) >= 8 and payload[7] >> 5 & 3 == n.OPA_L2_16B else conf.raw_layer


class _Link(Header):
    def packet_size(self) -> int:
        """Returns the bytes from the end of this header to the end of the ICRC."""
        raise NotImplementedError


@declare("OPA_9B", "opa.9b", "opa.9b", ["opa.9b"])
class Opa9B(_Link):
    name = "Omni-Path 9B Header"
    fields_desc = [
        Uint("sc", 4, "Service channel"),
        Uint("linkversion", 4, "Link version"),
        Uint("sl", 4, "Service level", alias="sl"),
        reserved(2),
        Uint("lnh", 2, "Next header", None, enum=names.LINK_NEXT_HEADERS),
        Uint("dlid", 16, "Destination LID", 2, hex=4, alias="dlid lid"),
        reserved(4, "reserved4"),
        Uint("length", 12, "Packet length in words", None, wireshark="opa.length"),
        Uint("slid", 16, "Source LID", 1, hex=4, alias="slid lid"),
    ]

    def computed(self, payload: bytes) -> Mapping[str, int]:
        lnh = n.LNH_GRH if isinstance(self.payload, GRH) else n.LNH_BTH
        return {"lnh": lnh, "length": (n.LRH_SIZE + len(payload) + 3) // 4}

    def packet_size(self) -> int:
        return max(4 * int(self.length) - n.LRH_SIZE, 0)

    def extract_padding(self, s: bytes) -> tuple[bytes, bytes]:
        return s[: self.packet_size()], s[self.packet_size() :]

    def guess_payload_class(self, payload: bytes) -> type[Packet]:
        following: dict[int, type[Packet]] = {n.LNH_BTH: Opa9BBTH, n.LNH_GRH: OpaGRH}
        return following.get(self.lnh, conf.raw_layer)


@declare(
    "OPA_16B",
    "opa.16b",
    protocols=["opa.16b"],
    views=[
        _part("length", "source_word", "Packet length in flits", 20, 11),
        _part("becn", "source_word", "BECN", 31, 1, alias="bth.becn"),
        _part("sc", "destination_word", "Service channel", 20, 5),
        _part("rc", "destination_word", "Routing control", 25, 3),
        _part("fecn", "destination_word", "FECN", 28, 1, alias="bth.fecn"),
    ],
)
class Opa16B(_Link):
    """The 16B header. Its words are little-endian and split each LID, so `between` builds one from LIDs."""

    name = "Omni-Path 16B Header"
    fields_desc = [
        little("source_word", 32, "Source word", 1, hex=8),
        little("destination_word", 32, "Destination word", n.OPA_L2_16B << 29 | 2, hex=8),
        Uint("l4", 8, "Next header", None, hex=2, enum=fabrics.OPA_NEXT_HEADERS),
        Uint("dlid_top", 4, "Destination LID, top bits"),
        Uint("slid_top", 4, "Source LID, top bits"),
        little("p_key", 16, "Partition key", 0xFFFF, alias="pkey bth.p_key"),
        little("entropy", 16, "Entropy"),
        Uint("age", 8, "Age"),
        reserved(8),
        Trailer("tail"),
    ]

    @classmethod
    def between(cls, slid: int, dlid: int, **fields: Any) -> "Opa16B":
        fields |= {"source_word": slid & 0xFFFFF, "destination_word": n.OPA_L2_16B << 29 | dlid & 0xFFFFF}
        return cls(slid_top=slid >> 20, dlid_top=dlid >> 20, **fields)

    def computed(self, payload: bytes) -> Mapping[str, int]:
        if isinstance(self.payload, OpaManagement):
            return {"l4": n.OPA_L4_MANAGEMENT}
        return {"l4": n.OPA_L4_GRH if isinstance(self.payload, GRH) else n.OPA_L4_BTH}

    def assemble(self, header: bytes, payload: bytes) -> bytes:
        """Joins the header, the payload and the tail, and fills in a length that was left 0."""
        word = int.from_bytes(header[:4], "little")
        if not word >> 20 & 0x7FF and not self.original:
            word |= (n.OPA_16B_SIZE + len(payload) + 8) // 8 << 20
        tail = bytes(1) if self.tail is None else bytes(self.tail)
        return word.to_bytes(4, "little") + header[4:] + payload + tail

    def packet_size(self) -> int:
        return max(8 * (int(self.source_word) >> 20 & 0x7FF) - n.OPA_16B_SIZE - 1, 0)

    def extract_padding(self, s: bytes) -> tuple[bytes, bytes]:
        size = self.packet_size()
        self.fields["tail"] = s[size : size + 1]
        return s[:size], s[size + 1 :]

    def guess_payload_class(self, payload: bytes) -> type[Packet]:
        following: dict[int, type[Packet]] = {
            n.OPA_L4_BTH: Opa16BBTH,
            n.OPA_L4_GRH: OpaGRH,
            n.OPA_L4_MANAGEMENT: OpaManagement,
        }
        return following.get(self.l4, conf.raw_layer)


class OpaGRH(GRH):
    def extract_padding(self, s: bytes) -> tuple[bytes, bytes]:
        return s, b""

    def guess_payload_class(self, payload: bytes) -> type[Packet]:
        return Opa16BBTH if isinstance(self.underlayer, Opa16B) else Opa9BBTH


class _OpaBTH(BTH):
    """Omni-Path's BTH. No public source says what its ICRC covers, so an omitted ICRC is built as zeros."""

    def _icrc_to_build(self, body: bytes) -> bytes:
        return bytes(n.ICRC_SIZE)

    def _route(self) -> tuple[int, list[Packet]]:
        return n.OMNI_PATH, []

    def _length(self, s: bytes) -> int:
        has_grh = isinstance(self.underlayer, GRH)
        link = self.underlayer.underlayer if self.underlayer and has_grh else self.underlayer
        return link.packet_size() - n.GRH_SIZE * has_grh - n.BTH_SIZE if isinstance(link, _Link) else len(s)

    def extension_headers(self) -> Sequence[type[Packet]]:
        is_tid = n.OPA_TID_RDMA <= self.opcode <= n.OPA_LAST_TID_RDMA
        return [OpaTidRdma] if is_tid else super().extension_headers()

    def management_layer(self, payload: bytes) -> type[Packet]:
        return MAD if payload[:1] == b"\1" else OpaMAD


def _opcode() -> Uint:
    return like_bth("opcode", 8, "Opcode", None, "opcode", hex=2, enum=fabrics.OPA_OPCODE_NAMES)


def _ending() -> list[Any]:
    return [
        like_bth("destqp", 24, "Destination QP", None, "qp", hex=6),
        like_bth("ackreq", 1, "Acknowledge request", type="bool", wireshark=".a"),
        like_bth("psn", 31, "Packet sequence number", 0, "psn"),
        Trailer("pad"),
        Trailer("icrc", n.ICRC_SIZE),
    ]


@declare("OPA_9B_BTH", "opa.bth", "opa.bth", ["opa.bth", "bth"])
class Opa9BBTH(_OpaBTH):
    name = "Omni-Path Base Transport Header"
    fields_desc = [
        _opcode(),
        like_bth("se", 1, "Solicited event", type="bool"),
        like_bth("migreq", 1, "Migration state", type="bool", wireshark=".m"),
        like_bth("padcnt", 2, "Pad count", None),
        like_bth("tver", 4, "Header version"),
        like_bth("p_key", 16, "Partition key", 0xFFFF, "pkey", hex=4),
        like_bth("fecn", 1, "FECN", type="bool", wireshark=".fcn"),
        like_bth("becn", 1, "BECN", None, type="bool", wireshark=".bcn"),
        reserved(5),
        flag("negotiates", "Negotiates features", wireshark=None),
        *_ending(),
    ]


@declare("OPA_16B_BTH", "opa.16b.bth", protocols=["opa.16b.bth", "bth"])
class Opa16BBTH(_OpaBTH):
    """The BTH of a 16B packet, whose partition key and congestion bits are in the 16B header."""

    name = "Omni-Path 16B Base Transport Header"
    fields_desc = [
        _opcode(),
        like_bth("se", 1, "Solicited event", type="bool"),
        like_bth("padcnt", 3, "Pad count", None),
        like_bth("tver", 4, "Header version"),
        reserved(16),
        like_bth("migreq", 1, "Migration state", type="bool"),
        reserved(6, "reserved6"),
        flag("negotiates", "Negotiates features"),
        *_ending(),
    ]

    def _usual_pad(self, payload: bytes) -> int:
        return -(n.BTH_SIZE + len(payload) + _CLOSING_16B) % 8


@declare("OPA_TID", "opa.tid", protocols=["opa.tid"])
class OpaTidRdma(TransportHeader):
    name = "Omni-Path TID RDMA Header"
    fields_desc = [
        little("placement", 32, "KDETH placement", hex=8),
        little("j_key", 16, "Job key", hex=4),
        little("hcrc", 16, "Header CRC", hex=4),
        Octets("operands", 24, "Operands"),
        reserved(8),
        Uint("verbs_qp", 24, "Verbs QP", hex=6),
    ]


@declare("OPA_MANAGEMENT", "opa.16b.management", protocols=["opa.16b.management"])
class OpaManagement(Header):
    """The header that a 16B MAD has in place of a BTH and a DETH."""

    name = "Omni-Path Management Header"
    fields_desc = [
        reserved(8),
        Uint("destqp", 24, "Destination QP", hex=6),
        reserved(8, "reserved8"),
        Uint("srcqp", 24, "Source QP", hex=6),
        Trailer("closing"),  # the pad and the ICRC
    ]

    def assemble(self, header: bytes, payload: bytes) -> bytes:
        size = n.OPA_MANAGEMENT_PAD + n.ICRC_SIZE
        return header + payload + checksum_bytes(self.closing, size, lambda: bytes(size))

    def post_dissect(self, s: bytes) -> bytes:
        length = self.underlayer.packet_size() - 8 if isinstance(self.underlayer, _Link) else len(s)
        end = max(length - n.OPA_MANAGEMENT_PAD - n.ICRC_SIZE, 0)
        self.fields["closing"] = s[end:]
        return s[:end]

    def guess_payload_class(self, payload: bytes) -> type[Packet]:
        return OpaMAD


@declare("OPA_MAD", "opa.mad", protocols=["opa.mad"])
class OpaMAD(Header):
    name = "Omni-Path Management Datagram"
    fields_desc = [
        Uint("baseversion", 8, "Base version", 0x80, hex=2),
        Uint("mgmtclass", 8, "Management class", 1, hex=2),
        Uint("classversion", 8, "Class version", 0x80, hex=2),
        Uint("method", 8, "Method", 1, hex=2),
        Uint("status", 16, "Status", hex=4),
        Uint("classspecific", 16, "Class specific", hex=4),
        Uint("transactionid", 64, "Transaction ID", hex=16),
        Uint("attributeid", 16, "Attribute", hex=4),
        reserved(16),
        Uint("attributemodifier", 32, "Attribute modifier", hex=8),
    ]


declare_bytes("OPA_TAIL", "Tail byte", "opa.16b.tail")
