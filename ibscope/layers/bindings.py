"""Tells Scapy where our layers go. Ours are put first, so the order of imports changes nothing."""

from collections.abc import Callable
from typing import Any

from scapy.config import conf
from scapy.layers import inet6
from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import GRE, CookedLinux, Ether
from scapy.packet import Packet, bind_top_down

from ibscope.layers import cm, rdmap
from ibscope.layers.ipoib import IPoIB, IPoIBARP, IPoIBCapture, IPoIBLinkAddress
from ibscope.layers.link import ERF, GRH, LRH, RWH, FlowControl
from ibscope.layers.mad import MAD
from ibscope.layers.mpa import guess_mpa_class
from ibscope.layers.mrc import MrcBTH, looks_like_mrc
from ibscope.layers.omnipath import Opa9B, OpaCapture
from ibscope.layers.pause import PAUSE_DESTINATION, PFC, MacControlByOpcode, Pause
from ibscope.layers.transport import BTH
from ibscope.wire import iwarp
from ibscope.wire import numbers as n


def _dissect_as(lower: type[Packet], upper: type[Packet], **values: Any) -> None:
    lower.payload_guess = [(values, upper), *lower.payload_guess]


def _bind(
    lower: type[Packet], upper: type[Packet], defaults: dict[str, Any] | None = None, **values: Any
) -> None:
    _dissect_as(lower, upper, **values)
    bind_top_down(lower, upper, **values, **(defaults or {}))


def _bind_carriers() -> None:
    _bind(UDP, BTH, {"sport": 0xC000, "chksum": 0}, dport=n.PORT_ROCE)
    _bind(Ether, GRH, type=n.ETHERTYPE_ROCE)
    _bind(CookedLinux, GRH, proto=n.ETHERTYPE_ROCE)
    _bind(GRE, GRH, proto=n.ETHERTYPE_ROCE)
    _bind(GRH, BTH, nxthdr=n.IP_BTH)
    for next_header, layer in enumerate((RWH, IPv6, BTH, GRH)):
        _bind(LRH, layer, lnh=next_header)
    for erf_type, layer in ((2, Ether), (21, LRH), (25, FlowControl), (28, OpaCapture), (29, Opa9B)):
        _bind(ERF, layer, type=erf_type)
    for link_type, layer in ((197, ERF), (242, IPoIBCapture), (247, LRH)):
        conf.l2types.register(link_type, layer)
    conf.l2types.register_layer2num(242, IPoIB)

    _dissect_as(Ether, MacControlByOpcode, type=n.ETHERTYPE_MAC_CONTROL)
    for layer in (Pause, PFC):
        bind_top_down(Ether, layer, type=n.ETHERTYPE_MAC_CONTROL, dst=PAUSE_DESTINATION)


def _match_answers() -> None:
    """RoCE v2 answers go to port 4791 too, where Scapy expects the request's source port."""
    by_port: Callable[[UDP, Packet], Any] = UDP.answers

    def answers(self: UDP, other: Packet) -> Any:
        is_roce = isinstance(other, UDP) and isinstance(self.payload, BTH)
        return self.payload.answers(other.payload) if is_roce else by_port(self, other)

    UDP.answers = answers  # type: ignore[method-assign]


def _bind_mrc() -> None:
    """Binds MRC to UDP by the packet's shape, because the port alone does not identify it."""
    bind_top_down(UDP, MrcBTH, sport=0xC000, chksum=0, dport=n.PORT_MRC)
    by_port = UDP.guess_payload_class

    def guess_payload_class(self: UDP, payload: bytes) -> type[Packet]:
        return MrcBTH if looks_like_mrc(self, payload) else by_port(self, payload)

    UDP.guess_payload_class = guess_payload_class  # type: ignore[method-assign, assignment]


def _bind_ipoib() -> None:
    _bind(IPoIBCapture, IPoIB)
    for ethertype, layer in ((n.ETHERTYPE_IPV4, IP), (n.ETHERTYPE_IPV6, IPv6), (n.ETHERTYPE_ARP, IPoIBARP)):
        _bind(IPoIB, layer, type=ethertype)
        _bind(RWH, layer, etype=ethertype)
    _bind(CookedLinux, IPoIBARP, proto=n.ETHERTYPE_ARP, lladdrtype=n.ARP_INFINIBAND)

    def by_length(for_ethernet: Any) -> Callable[..., Packet]:
        return lambda option, **kwargs: (IPoIBLinkAddress if option[1] == 3 else for_ethernet)(
            option, **kwargs
        )

    options: dict[int, Any] = inet6.icmp6ndoptscls
    options.update({kind: by_length(options[kind]) for kind in (1, 2)})


def _bind_messages() -> None:
    for attribute, message in enumerate(cm.MESSAGES, start=n.CM_REQ):
        _bind(MAD, message, {"method": 3}, mgmtclass=n.CLASS_CM, attributeid=attribute)
    for opcode, described in reversed(iwarp.MESSAGES.items()):
        if described.header:
            bind_top_down(rdmap.DDPUntagged, rdmap.BODIES[described.header], opcode=opcode)

    # MPA has no port, and Scapy's bindings can only compare fields.
    by_port = TCP.guess_payload_class

    def guess_payload_class(self: TCP, payload: bytes) -> type[Packet]:
        return guess_mpa_class(payload) or by_port(self, payload)

    TCP.guess_payload_class = guess_payload_class  # type: ignore[method-assign, assignment]


def bind_all() -> None:
    _bind_carriers()
    _match_answers()
    _bind_mrc()
    _bind_ipoib()
    _bind_messages()
