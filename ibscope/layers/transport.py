"""The Base Transport Header, its extension headers, and the ICRC that closes every packet."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

from scapy.config import conf
from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import IPv6
from scapy.packet import Packet
from scapy.volatile import VolatileValue

from ibscope.layers.declaration import (
    Header,
    Octets,
    Spec,
    Trailer,
    Uint,
    View,
    When,
    checksum_bytes,
    checksum_status,
    declare,
    declare_bytes,
    declare_checksum,
    flag,
    read_checksum,
    reserved,
    size_of,
)
from ibscope.layers.ipoib import IPoIB, looks_like_ipoib
from ibscope.layers.link import GRH, LRH
from ibscope.layers.mad import MAD
from ibscope.wire import names
from ibscope.wire import numbers as n
from ibscope.wire.checksums import icrc
from ibscope.wire.opcodes import OPCODE_NAMES, OPCODES
from ibscope.wire.psn import psn_distance

_GENERAL_SERVICES_Q_KEY = 0x80010000
_IN_SCAPY_CONTRIB = {
    "dqpn": "destqp",
    "pkey": "p_key",
    "solicited": "se",
    "padcount": "padcnt",
    "version": "tver",
    "resv6": "reserved",
    "resv7": "reserved7",
}


def like_bth(name: str, bits: int, label: str, default: int | None = 0, alias: str = "", **spec: Any) -> Uint:
    """Returns a field of another fabric's BTH that filters can also reach by the plain BTH's name."""
    return Uint(name, bits, label, default, alias=f"bth.{name} {alias}", **spec)


class TransportHeader(Header):
    """The BTH or an extension header: the opcode says what follows."""

    also_fuzzed: ClassVar[tuple[str, ...]] = ()  # Scapy's fuzz() would skip these, since they are computed.

    def _is_fuzzed(self) -> bool:
        return any(isinstance(each, VolatileValue) for each in self.default_fields.values())

    def __iter__(self) -> Iterator[Packet]:
        if self._is_fuzzed():
            for name in self.also_fuzzed:
                if self.default_fields.get(name, 0) is None:
                    self.default_fields[name] = self.get_field(name).randval()
        return super().__iter__()

    def guess_payload_class(self, payload: bytes) -> type[Packet]:
        bth, position = self, 0
        while not isinstance(bth, BTH):
            if not isinstance(bth.underlayer, TransportHeader):
                return conf.raw_layer
            bth, position = bth.underlayer, position + 1
        headers = bth.extension_headers()
        is_dc = (
            payload[:1] > b"\0" if self is bth else isinstance(bth.payload, DCETH) or isinstance(self, DCETH)
        )
        if is_dc and RDETH in headers:
            headers = [DCETH, *(each for each in headers if each not in (RDETH, DETH))]
        if position < len(headers):
            return headers[position]
        if (opcode := OPCODES.get(bth.opcode)) is None:
            return conf.raw_layer
        if bth.opcode == n.UD_SEND_ONLY and n.GENERAL_SERVICES_QP in (max(bth.destqp, 1), self.srcqp):
            return bth.management_layer(payload)
        opens_send = opcode.verb == n.VERB_SEND and opcode.begins_message
        whole = opcode.ends_message and bth.icrc != b""
        return IPoIB if opens_send and looks_like_ipoib(payload, whole) else conf.raw_layer

    def _following(self) -> Iterator[Packet]:
        layer = self.payload
        while isinstance(layer, TransportHeader):
            yield layer
            layer = layer.payload

    def _data_size(self, payload: bytes) -> int:
        return len(payload) - sum(size_of(type(layer)) for layer in self._following())

    def _management_qp(self) -> int | None:
        mad = self.getlayer(MAD)
        return None if mad is None else int(mad.mgmtclass & 0x7F != 1)


@declare("BTH", "bth", "infiniband.bth", ["bth", "infiniband.bth"])
class BTH(TransportHeader):
    """The Base Transport Header. By default, it is a single-packet message of the headers stacked on it."""

    name = "Base Transport Header"
    also_fuzzed = ("opcode", "destqp", "becn")
    fields_desc = [
        Uint("opcode", 8, "Opcode", None, enum=OPCODE_NAMES, alias="opcode"),
        flag("se", "Solicited event"),
        flag("migreq", "Migration state", wireshark=".m"),
        Uint("padcnt", 2, "Pad count", None),
        Uint("tver", 4, "Header version"),
        Uint("p_key", 16, "Partition key", 0xFFFF, alias="pkey"),
        flag("fecn", "FECN", wireshark=None),
        flag("becn", "BECN", None, wireshark=None),
        reserved(6),
        Uint("destqp", 24, "Destination QP", None, hex=6, alias="qp"),
        flag("ackreq", "Acknowledge request", wireshark=".a"),
        reserved(7, "reserved7", "="),
        Uint("psn", 24, "Packet sequence number", alias="psn"),
        Trailer("pad"),
        Trailer("icrc", n.ICRC_SIZE),
    ]

    def __init__(self, *args: Any, **fields: Any) -> None:
        if foreign := sorted(fields.keys() & _IN_SCAPY_CONTRIB):
            raise AttributeError(
                f"{foreign[0]} is scapy.contrib.roce's name; write {_IN_SCAPY_CONTRIB[foreign[0]]}"
            )
        super().__init__(*args, **fields)

    def hashret(self) -> bytes:
        return b""  # An answer goes to another QP, and may have another PSN.

    def answers(self, other: Packet) -> bool:
        """Whether this is an ACK, NAK or response to the request, or a MAD of the same transaction."""
        if not isinstance(other, BTH):
            return False
        if (mine := self.getlayer(MAD)) and (theirs := other.getlayer(MAD)):
            is_same = mine.transactionid == theirs.transactionid
            return bool(is_same and (mine.method, mine.attributeid) != (theirs.method, theirs.attributeid))
        if not self._is_response() or other._is_response():
            return False
        aeth = self.getlayer(AETH)
        is_behind = (
            aeth is not None and aeth.syndrome == n.SYNDROME_SEQUENCE
        )  # It names the PSN that was due.
        return bool(self.psn == other.psn or (is_behind and psn_distance(self.psn, other.psn) < 0))

    def _is_response(self) -> bool:
        if self.opcode is None:
            return bool(self.haslayer(AETH))
        return self.opcode in OPCODES and OPCODES[self.opcode].verb in (
            n.VERB_READ_RESPONSE,
            n.VERB_ACKNOWLEDGE,
        )

    def show2(self, *args: Any, **options: Any) -> Any:
        """Show the packet as built. With nothing below it to compute an ICRC from, it shows one of zero."""
        if self._route()[1] or self.icrc is not None:
            return super().show2(*args, **options)
        (alone := self.copy()).icrc = 0
        return alone.show2(*args, **options)

    @property
    def icrc_status(self) -> str:
        return checksum_status(self.icrc)

    def extension_headers(self) -> Sequence[type[Packet]]:
        opcode = OPCODES.get(self.opcode)
        return [EXTENSION_HEADERS[name] for name in opcode.headers] if opcode else []

    def management_layer(self, payload: bytes) -> type[Packet]:
        return MAD

    def computed(self, payload: bytes) -> Mapping[str, int]:
        management_qp = self._management_qp()
        opcode = self._implied_opcode(payload) if self.opcode is None else self.opcode
        return {
            "opcode": opcode,
            "padcnt": len(self._pad(payload)),
            "becn": opcode in OPCODES and OPCODES[opcode].verb == n.VERB_CNP,
            "destqp": 2 if management_qp is None else management_qp,
        }

    def _implied_opcode(self, payload: bytes) -> int:
        headers = tuple(type(layer).__name__.upper() for layer in self._following())
        if headers == ("CNP",):
            return 0x81 if isinstance(self.underlayer, UDP) else 0x80
        fitting = {
            value: opcode
            for value, opcode in OPCODES.items()
            if opcode.headers == headers and opcode.begins_message and opcode.ends_message
        }
        if not fitting:
            raise ValueError(f"no opcode is followed by {', '.join(headers)}; set one yourself")
        has_data = self._data_size(payload) > 0
        return min(fitting, key=lambda value: (fitting[value].carries_payload != has_data, value))

    def _pad(self, payload: bytes) -> bytes:
        if self.pad is not None:
            return bytes(self.pad)
        return bytes(self._usual_pad(payload) if self.padcnt is None else self.padcnt)

    def _usual_pad(self, payload: bytes) -> int:
        return -len(payload) % 4

    def assemble(self, header: bytes, payload: bytes) -> bytes:
        body = header + payload + self._pad(payload)
        return body + checksum_bytes(self.icrc, n.ICRC_SIZE, lambda: self._icrc_to_build(body))

    def _route(self) -> tuple[int, list[Packet]]:
        """Returns the carrier, and the headers below that the ICRC covers, innermost first."""
        below = self.underlayer
        if isinstance(below, LRH):
            return n.IB_LOCAL, [below]
        if isinstance(below, GRH):
            return n.ROCE_V1, [below]
        route: list[Packet] = []
        while below is not None and (route or isinstance(below, UDP)):
            route.append(below)
            if isinstance(below, IP | IPv6):
                return (n.ROCE_V2_IPV4 if isinstance(below, IP) else n.ROCE_V2_IPV6), route
            below = below.underlayer
        return 0, []

    def _icrc_to_build(self, body: bytes) -> bytes:
        carrier, route = self._route()
        if not route:
            raise ValueError("an ICRC needs LRH, GRH or IP/UDP under the BTH; or give icrc a value")
        # The headers below are not built yet, so they are built here around a stand-in of the same size.
        stack: Packet = conf.raw_layer(body + bytes(n.ICRC_SIZE))
        for layer in route:
            stack = layer.clone_with(stack, **layer.fields)
        built = bytes(stack)
        bth = n.LRH_SIZE if carrier == n.IB_LOCAL else len(built) - len(body) - n.ICRC_SIZE
        return icrc(built, carrier, 0, bth, bth + len(body)).to_bytes(n.ICRC_SIZE, "little")

    def _length(self, s: bytes) -> int:
        """Returns the length on the wire of what follows this header, with the ICRC."""
        _, route = self._route()
        return _claimed_length(route[0]) - n.BTH_SIZE if route else len(s)

    def post_dissect(self, s: bytes) -> bytes:
        (carrier, route), length = self._route(), self._length(s)
        icrc_at = length - n.ICRC_SIZE
        if icrc_at < 0:
            return s
        pad_at = max(icrc_at - self.padcnt, 0)
        self.fields["pad"], self.fields["icrc"] = s[pad_at:icrc_at], s[icrc_at:]
        if len(s) == length and route:
            covered = b"".join(layer.self_build() for layer in reversed(route)) + self.original
            right = icrc(covered, carrier, 0, len(covered) - len(self.original), len(covered) - n.ICRC_SIZE)
            self.fields["icrc"] = read_checksum(s[icrc_at:], right.to_bytes(n.ICRC_SIZE, "little"))
        return s[:pad_at]

    def mysummary(self) -> tuple[str, list[type[Packet]]]:  # type: ignore[override]
        return self.sprintf("%opcode% QP=%destqp% PSN=%psn%"), [IP, IPv6, LRH, GRH]


def _claimed_length(below: Packet) -> int:
    if isinstance(below, LRH):
        return int(4 * below.pktlen - n.LRH_SIZE)
    return int(below.paylen if isinstance(below, GRH) else below.len - 8)


@declare("RDETH", "rdeth", "infiniband.rdeth", ["rdeth", "infiniband.rdeth"])
class RDETH(TransportHeader):
    name = "Reliable Datagram Extended Transport Header"
    fields_desc = [reserved(8), Uint("eecnxt", 24, "End-to-end context")]


@declare("DETH", "deth", "infiniband.deth", ["deth", "infiniband.deth"])
class DETH(TransportHeader):
    name = "Datagram Extended Transport Header"
    also_fuzzed = ("q_key", "srcqp")
    fields_desc = [
        Uint("q_key", 32, "Queue key", None, hex=16, alias="qkey"),
        reserved(8),
        Uint("srcqp", 24, "Source QP", None, hex=8),
    ]

    def computed(self, payload: bytes) -> Mapping[str, int]:
        management_qp = self._management_qp()
        return {
            "q_key": _GENERAL_SERVICES_Q_KEY if management_qp else 0,
            "srcqp": 2 if management_qp is None else management_qp,
        }


@declare("XRCETH", "xrceth", protocols=["xrceth"])
class XRCETH(TransportHeader):
    name = "XRC Extended Transport Header"
    fields_desc = [reserved(8), Uint("srq", 24, "Shared receive queue", hex=6)]


@declare("DCETH", "dceth", protocols=["dceth", "dc"])
class DCETH(TransportHeader):
    """The header of ConnectX's Dynamically Connected transport, whose layout is not published.

    DC uses RD's opcodes, with this in place of the RDETH and DETH. Its first byte is not zero, as an
    RDETH's is.
    """

    name = "Dynamically Connected Extended Transport Header"
    fields_desc = [
        Uint("control", 8, "Control", 0x11, hex=2),
        Uint("srcqp", 24, "Source QP", hex=6),
        Octets("opaque", 16, "Not decoded"),
    ]


@declare("RETH", "reth", "infiniband.reth", ["reth", "infiniband.reth"])
class RETH(TransportHeader):
    name = "RDMA Extended Transport Header"
    also_fuzzed = ("dmalen",)
    fields_desc = [
        Uint("va", 64, "Virtual address", hex=16, alias="va"),
        Uint("r_key", 32, "Remote key", hex=8, alias="rkey"),
        Uint("dmalen", 32, "DMA length", None),
    ]

    def computed(self, payload: bytes) -> Mapping[str, int]:
        return {"dmalen": self._data_size(payload)}


@declare("ATOMICETH", "atomiceth", "infiniband.atomiceth", ["atomiceth", "infiniband.atomiceth"])
class AtomicETH(TransportHeader):
    name = "Atomic Extended Transport Header"
    fields_desc = [
        Uint("va", 64, "Virtual address", hex=16, wireshark="infiniband.reth.va", alias="va"),
        Uint("r_key", 32, "Remote key", hex=8, wireshark="infiniband.reth.r_key", alias="rkey"),
        Uint("swapdt", 64, "Swap or add data"),
        Uint("cmpdt", 64, "Compare data"),
    ]


def _syndrome_value(name: str, label: str, kind: int, enum: Mapping[int, str] | None) -> View:
    when = [When("syndrome", [kind], skip=1, bits=2)]
    return View(f"syndrome.{name}", "syndrome", Spec(label, enum=enum), skip=3, bits=5, when=when)


@declare(
    "AETH",
    "aeth",
    "infiniband.aeth",
    ["aeth", "infiniband.aeth"],
    [
        View("syndrome.reserved", "syndrome", Spec("Reserved"), bits=1),
        View("syndrome.opcode", "syndrome", Spec("Kind", enum=names.SYNDROME_KINDS, alias="aeth.kind"), 1, 2),
        _syndrome_value("credit_count", "Credit code", names.ACK, names.CREDIT_NAMES),
        _syndrome_value("timer", "RNR timer", names.RNR_NAK, names.RNR_TIMER_NAMES),
        _syndrome_value("reserved_value", "Reserved", 2, None),
        _syndrome_value("error_code", "NAK code", names.NAK, names.NAK_CODES),
    ],
)
class AETH(TransportHeader):
    name = "ACK Extended Transport Header"
    fields_desc = [
        Uint("syndrome", 8, "Syndrome", 0x1F, enum=names.SYNDROMES),
        Uint("msn", 24, "Message sequence number", alias="msn"),
    ]


@declare(
    "ATOMICACKETH", "atomicacketh", "infiniband.atomicacketh", ["atomicacketh", "infiniband.atomicacketh"]
)
class AtomicAckETH(TransportHeader):
    name = "Atomic ACK Extended Transport Header"
    fields_desc = [Uint("origremdt", 64, "Original remote data")]


def _as_bytes(of: str, label: str, wireshark: str) -> list[View]:
    """Wireshark gives the header and its one field the same name, and so prints the value twice."""
    return [View(name, of, Spec(label, wireshark, type="bytes")) for name in ("", "bytes")]


@declare("IMMDT", "immdt", "infiniband", views=_as_bytes("value", "Immediate data", ".immdt"))
class ImmDt(TransportHeader):
    name = "Immediate Data"
    fields_desc = [Uint("value", 32, "Immediate data", hex=8, wireshark=None, alias="imm")]


@declare("IETH", "ieth", "infiniband", views=_as_bytes("r_key", "Key to invalidate", ".ieth"))
class IETH(TransportHeader):
    name = "Invalidate Extended Transport Header"
    fields_desc = [Uint("r_key", 32, "Key to invalidate", hex=8, wireshark=None, alias="rkey")]


@declare("FETH", "feth", protocols=["feth"])
class FETH(TransportHeader):
    name = "Flush Extended Transport Header"
    fields_desc = [
        reserved(26),
        Uint("selectivity", 2, "Selectivity", enum={0: "Range", 1: "Whole region"}),
        Uint("placement", 4, "Placement", 1, enum={1: "Global", 2: "Persistent", 3: "Global and persistent"}),
    ]


@declare("CNP", "cnp", protocols=["cnp"])
class CNP(TransportHeader):
    name = "Congestion Notification Packet"
    fields_desc = [Octets("reserved", 16, "Reserved")]


EXTENSION_HEADERS: dict[str, type[Packet]] = {
    layer.__name__.upper(): layer
    for layer in (RDETH, DETH, XRCETH, RETH, AtomicETH, AETH, AtomicAckETH, ImmDt, IETH, FETH, CNP)
}

declare_bytes("PAD", "Pad", "bth.pad")
declare_checksum("ICRC", "Invariant CRC", "icrc", 32, "infiniband.invariant.crc")
