"""Converts between a capture's frames and Scapy's packets."""

from decimal import Decimal

from scapy.config import conf
from scapy.layers.inet import IP
from scapy.layers.inet6 import IPv6
from scapy.packet import Packet
from scapy.utils import EDecimal

from ibscope.errors import CaptureError
from ibscope.layers.link import FlowControl
from ibscope.layers.omnipath import Opa9B, OpaCapture

_RAW_IP = 101
# These have no pcap link type, so the capture engine names them by their ERF type.
_IN_ERF: dict[int, type[Packet]] = {0x10000 + 25: FlowControl, 0x10000 + 28: OpaCapture, 0x10000 + 29: Opa9B}


def dissect(data: bytes, link: int, time_ns: int | None, length: int) -> Packet:
    layer = _IN_ERF.get(link) or conf.l2types.num2layer.get(link, conf.raw_layer)
    try:
        packet: Packet = layer(data)
    except Exception:  # Scapy's own layers raise on a frame shorter than their header
        packet = conf.raw_layer(data)
    packet.time = EDecimal(Decimal(time_ns or 0).scaleb(-9))
    packet.wirelen = length if length > len(data) else None
    return packet


def link_type(packet: Packet) -> int:
    if isinstance(packet, IP | IPv6):
        return _RAW_IP
    for link, layer in _IN_ERF.items():
        if isinstance(packet, layer):
            return link
    if type(packet) not in conf.l2types.layer2num:
        raise CaptureError(f"a frame cannot start with {type(packet).__name__}; stack it on Ether, IP or LRH")
    return conf.l2types.layer2num[type(packet)]


def time_ns(packet: Packet) -> int:
    return round(Decimal(str(packet.time)).scaleb(9))
