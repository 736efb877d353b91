"""IP over InfiniBand, in datagram and connected mode alike."""

from typing import Any

from scapy.fields import IPField
from scapy.layers.inet6 import _ICMPv6NDGuessPayload
from scapy.packet import Packet

from ibscope.layers.declaration import Gid, Header, Octets, Spec, Uint, View, When, declare, reserved
from ibscope.wire import names
from ibscope.wire import numbers as n
from ibscope.wire.ipoib import opens_ipoib

_MODES = {0x00: "Datagram", 0x40: "UC", 0x80: "RC", 0xC0: "RC and UC"}
_BROADCAST = "ff12:401b:ffff::ffff:ffff"


def looks_like_ipoib(payload: bytes, whole: bool) -> bool:
    return opens_ipoib(payload, 0, len(payload), len(payload) if whole else 0)


def _address(name: str, label: str, qpn: int = 0, gid: str = "::") -> list[Any]:
    """Returns the fields of the 20-byte link address that IPoIB has in place of a MAC."""
    return [
        Uint(f"{name}_flags", 8, f"{label} connected modes", hex=2, enum=_MODES, wireshark=None),
        Uint(f"{name}_qpn", 24, f"{label} QP", qpn, hex=6, wireshark=None),
        Gid(f"{name}_gid", f"{label} GID", gid, wireshark=None),
    ]


@declare("IPOIB", "ipoib", "ipoib", ["ipoib"])
class IPoIB(Header):
    name = "IP over InfiniBand"
    fields_desc = [
        # Inside an InfiniBand packet, Wireshark takes this header for a raw one.
        Uint(
            "type", 16, "Type", n.ETHERTYPE_IPV4, hex=4, enum=names.ETHERTYPES, alias="infiniband.rwh.etype"
        ),
        reserved(16, wireshark="=", hex=4),
    ]


_HAS_GRH = [When("source", [6], bits=4)]


@declare(
    "IPOIB_CAPTURE",
    "ipoib",
    "ipoib",
    views=[
        View("daddr.qpn", "dst_qpn", Spec("Destination QP", hex=6)),
        View("dgid", "dst_gid", Spec("Destination GID", type="ipv6")),
        View("grh.sqpn", "source", Spec("Source QP", hex=6), 40, 24, _HAS_GRH, shown=True),
        View("grh.sgid", "source", Spec("Source GID", type="ipv6"), 64, 128, _HAS_GRH, shown=True),
    ],
)
class IPoIBCapture(Header):
    """The 40 bytes that some systems put before the IPoIB header in link type 242."""

    name = "IPoIB Capture Header"
    fields_desc = [
        Octets("source", 20, "Source, for multicast only", wireshark=None),
        *_address("dst", "Destination", 0xFFFFFF, _BROADCAST),
    ]

    @classmethod
    def dispatch_hook(cls, _pkt: bytes | None = None, *args: Any, **kwargs: Any) -> type[Packet]:
        return IPoIB if _pkt and looks_like_ipoib(_pkt, whole=False) else super().dispatch_hook(_pkt)


class _IPv4(IPField):
    __slots__ = ["spec"]

    def __init__(self, name: str, label: str, default: str, wireshark: str) -> None:
        super().__init__(name, default)
        self.spec = Spec(label, wireshark, type="ipv4")


@declare(
    "ARP_IPOIB",
    "arp",
    "arp",
    ["arp"],
    [
        View("src.hw", "src_flags", Spec("Sender hardware address", type="bytes"), bits=160),
        View("dst.hw", "dst_flags", Spec("Target hardware address", type="bytes"), bits=160),
    ],
)
class IPoIBARP(Header):
    name = "Address Resolution Protocol"
    fields_desc = [
        Uint("hwtype", 16, "Hardware type", n.ARP_INFINIBAND, wireshark=".hw.type"),
        Uint("ptype", 16, "Protocol type", n.ETHERTYPE_IPV4, hex=4, wireshark=".proto.type"),
        Uint("hwlen", 8, "Hardware size", 20, wireshark=".hw.size"),
        Uint("plen", 8, "Protocol size", 4, wireshark=".proto.size"),
        Uint("opcode", 16, "Opcode", 1, enum=names.ARP_OPERATIONS),
        *_address("src", "Sender", 2, "fe80::1"),
        _IPv4("psrc", "Sender IP address", "192.0.2.1", ".src.proto_ipv4"),
        *_address("dst", "Target"),
        _IPv4("pdst", "Target IP address", "192.0.2.2", ".dst.proto_ipv4"),
    ]


@declare(
    "ND_OPTION_IPOIB",
    "icmpv6.opt",
    "icmpv6.opt",
    views=[View("linkaddr", "link_flags", Spec("Link-layer address", type="bytes"), bits=160)],
)
class IPoIBLinkAddress(_ICMPv6NDGuessPayload, Header):
    """Neighbour discovery's source (type 1) or target (type 2) link-layer address option."""

    name = "IPoIB Link-Layer Address Option"
    fields_desc = [
        Uint("type", 8, "Type", 1, enum=names.ND_OPTIONS),
        Uint("length", 8, "Length in units of 8 bytes", 3),
        reserved(16, "link_reserved"),
        *_address("link", "Link", 2, "fe80::1"),
    ]


@declare("IPOIB_CM", "ipoib.cm", None, ["ipoib.cm"])
class IPoIBPrivateData(Header):
    """The private data of a REQ or REP in IPoIB's connected mode."""

    name = "IPoIB Connection Data"
    fields_desc = [
        reserved(8),
        Uint("qpn", 24, "Datagram QP", hex=6),
        Uint("receive_size", 32, "Largest message received, with IPoIB's 4 bytes", 65524),
    ]
