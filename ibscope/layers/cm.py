"""Connection management messages. What is stacked on one is its private data."""

import socket
from collections.abc import Mapping
from typing import Any

from scapy.config import conf
from scapy.fields import IP6Field
from scapy.packet import Packet

from ibscope.layers.declaration import Gid, Header, Octets, Spec, Uint, View, When, declare, flag, reserved
from ibscope.wire import names

_DATA_SIZE = 232
_DEFAULT_SERVICE = 0x0106_0000 + 7471  # a port in the TCP port space
_IS_IP_SERVICE = When("service_id", [1], bits=40)


def _private(start: int, wireshark: str | None = "=", when: tuple[When, ...] = ()) -> View:
    spec = Spec("Private data", wireshark, type="bytes")
    return View("private", None, spec, 8 * start, 8 * (_DATA_SIZE - start), when, shown=True)


def _ids(local: str | None = ".localcommid", remote: str | None = ".remotecommid") -> list[Uint]:
    return [
        Uint("local_id", 32, "Local communication ID", hex=8, wireshark=local, alias="cm.local_id"),
        Uint("remote_id", 32, "Remote communication ID", hex=8, wireshark=remote, alias="cm.remote_id"),
    ]


def _small(name: str, bits: int, label: str, wireshark: str | None, default: int = 0, **spec: Any) -> Uint:
    """Returns a field that Wireshark prints as one hex byte."""
    return Uint(name, bits, label, default, hex=2, wireshark=wireshark and f".{wireshark}", **spec)


def _path(own: str, label: str, used: bool) -> list[Any]:
    def small(name: str, bits: int, words: str, wireshark: str, default: int = 0, **spec: Any) -> Uint:
        return _small(f"{own}_{name}", bits, f"{label} {words}", f"{own}_{wireshark}", default * used, **spec)

    return [
        Uint(f"{own}_local_lid", 16, f"{label} local LID", 0xFFFF * used, wireshark=f".{own}_locallid"),
        Uint(f"{own}_remote_lid", 16, f"{label} remote LID", 0xFFFF * used, wireshark=f".{own}_remotelid"),
        Gid(f"{own}_local_gid", f"{label} local GID", wireshark=None),
        Gid(f"{own}_remote_gid", f"{label} remote GID", wireshark=None),
        Uint(f"{own}_flow_label", 20, f"{label} flow label", hex=8, wireshark=f".{own}_flowlabel"),
        reserved(6, f"{own}_reserved0"),
        Uint(f"{own}_rate", 6, f"{label} rate", hex=8, enum=names.RATES, wireshark=f".{own}_pktrate"),
        small("traffic_class", 8, "traffic class", "tfcclass"),
        small("hop_limit", 8, "hop limit", "hoplim", 64),
        small("sl", 4, "service level", "sl"),
        small("subnet_local", 1, "path is in one subnet", "subnetlocal"),
        reserved(3, f"{own}_reserved1"),
        small("ack_timeout", 5, "ACK timeout (4.096 µs × 2^n)", "localacktout", 19),
        reserved(3, f"{own}_reserved2"),
    ]


def _service_views(wireshark: str | None) -> list[View]:
    space = Spec("Port space", wireshark, hex=2, enum=names.PORT_SPACES)
    port = Spec("Destination port", wireshark, hex=4, alias="cm.port")
    return [
        View(
            "serviceid.prefix", "service_id", Spec("Prefix", wireshark, type="bytes"), 0, 40, [_IS_IP_SERVICE]
        ),
        View("serviceid.protocol", "service_id", space, 40, 8, [_IS_IP_SERVICE], shown=True),
        View("serviceid.dport", "service_id", port, 48, 16, [_IS_IP_SERVICE], shown=True),
    ]


_OTHER_SERVICE = (When("service_id", [1], bits=40, negated=True),)


class _Request(Header):
    def guess_payload_class(self, payload: bytes) -> type[Packet]:
        return RDMACM if self.service_id >> 24 == 1 else conf.raw_layer


@declare(
    "CM_REQ",
    "cm.req",
    "infiniband.cm.req",
    views=[
        *_service_views("="),
        *(
            View(f"alt_{side}gid", f"alt_{side}_gid", Spec(f"Alternate {side} GID as bytes", type="bytes"))
            for side in ("local", "remote")
        ),
        _private(140, when=_OTHER_SERVICE),
    ],
)
class ConnectRequest(_Request):
    """A CM REQ. Its `starting_psn` is the PSN that the sender expects to receive."""

    name = "CM Connect Request (REQ)"
    fields_desc = [
        _ids("infiniband.cm.req")[0],
        reserved(8),
        Uint("vendor", 24, "Vendor ID", hex=6, wireshark=None),
        Uint("service_id", 64, "Service ID", _DEFAULT_SERVICE, hex=16, wireshark=".serviceid"),
        Uint("guid", 64, "Local CA GUID", hex=16, wireshark=".localcaguid"),
        reserved(32, "reserved1"),
        Uint("q_key", 32, "Local queue key", hex=8, wireshark=".localqkey"),
        Uint("qpn", 24, "Local QP", hex=6, wireshark=".localqpn", alias="cm.qp"),
        _small("responder_resources", 8, "Responder resources", "responderres", 1),
        Uint("eecn", 24, "Local EE context", hex=6, wireshark=".localeecn"),
        _small("initiator_depth", 8, "Initiator depth", "initdepth", 1),
        Uint("remote_eecn", 24, "Remote EE context", hex=6, wireshark=".remoteeecn"),
        _small("remote_cm_timeout", 5, "Remote CM timeout (4.096 µs × 2^n)", "remoteresptout", 20),
        _small("transport", 2, "Transport", "transpsvctype", enum=names.CM_TRANSPORTS),
        _small("flow_control", 1, "End-to-end flow control", "e2eflowctrl"),
        Uint("starting_psn", 24, "Starting PSN", hex=6, wireshark=".startpsn"),
        _small("local_cm_timeout", 5, "Local CM timeout (4.096 µs × 2^n)", "localresptout", 20),
        _small("retry_count", 3, "Retry count", "retrcount", 7),
        Uint("p_key", 16, "Partition key", 0xFFFF, hex=4, wireshark=".pkey"),
        _small("mtu", 4, "Path MTU", "pppmtu", 3, enum=names.MTUS),
        _small("rdc_exists", 1, "RDC exists", "rdcexist"),
        _small("rnr_retry_count", 3, "RNR retry count", "rnrretrcount", 7),
        _small("cm_retries", 4, "Most CM retries", "maxcmretr", 15),
        _small("srq", 1, "Shared receive queue", "srq"),
        _small("extended_transport", 3, "Extended transport", "ext_transport"),
        *_path("prim", "Primary", used=True),
        *_path("alt", "Alternate", used=False),
    ]


@declare("CM_MRA", "cm.mra", protocols=["cm.mra"], views=[_private(10)])
class MessageReceiptAck(Header):
    name = "CM Message Receipt Acknowledgement (MRA)"
    fields_desc = [
        *_ids(),
        Uint("message", 2, "Message received", enum=names.CM_ANSWERED),
        reserved(6),
        Uint("service_timeout", 5, "Service timeout (4.096 µs × 2^n)", 24),
        reserved(3, "reserved1"),
    ]


@declare("CM_REJ", "cm.rej", "infiniband.cm.rej", ["cm.rej"], [_private(84)])
class ConnectReject(Header):
    name = "CM Reject (REJ)"
    fields_desc = [
        *_ids(),
        _small("message", 2, "Message rejected", "msgrej", enum=names.CM_ANSWERED),
        reserved(6),
        _small("info_length", 7, "Length of the additional information", "rejinfolen"),
        reserved(1, "reserved1"),
        Uint("reason", 16, "Reason", 28, hex=4, enum=names.REJECT_REASONS),
        Octets("info", 72, "Additional information", wireshark=".ari"),
    ]


@declare("CM_REP", "cm.rep", "infiniband.cm.rep", views=[_private(36)])
class ConnectReply(Header):
    """A CM REP. Its `starting_psn` is the PSN that the sender expects to receive."""

    name = "CM Connect Reply (REP)"
    fields_desc = [
        *_ids("infiniband.cm.rep"),
        Uint("q_key", 32, "Local queue key", hex=8, wireshark=".localqkey"),
        Uint("qpn", 24, "Local QP", hex=6, wireshark=".localqpn", alias="cm.qp"),
        _small("vendor_high", 8, "Vendor ID, high byte", None),
        Uint("eecn", 24, "Local EE context", hex=6, wireshark=".localeecn"),
        _small("vendor_middle", 8, "Vendor ID, middle byte", None),
        Uint("starting_psn", 24, "Starting PSN", hex=6, wireshark=".startpsn"),
        _small("vendor_low", 8, "Vendor ID, low byte", None),
        _small("responder_resources", 8, "Responder resources", "respres", 1),
        _small("initiator_depth", 8, "Initiator depth", "initdepth", 1),
        _small("ack_delay", 5, "Target ACK delay (4.096 µs × 2^n)", "tgtackdelay", 15),
        _small(
            "failover", 2, "Failover", "failoveracc", enum={0: "Accepted", 1: "Not supported", 2: "Rejected"}
        ),
        _small("flow_control", 1, "End-to-end flow control", "e2eflowctrl"),
        _small("rnr_retry_count", 3, "RNR retry count", "rnrretrcount", 7),
        _small("srq", 1, "Shared receive queue", "srq"),
        reserved(4, wireshark="=", hex=2),
        Uint("guid", 64, "Local CA GUID", hex=16, wireshark=".localcaguid"),
    ]


@declare("CM_RTU", "cm.rtu", "infiniband.cm.rtu", ["cm.rtu"], [_private(8)])
class ReadyToUse(Header):
    name = "CM Ready To Use (RTU)"
    fields_desc = [*_ids()]


@declare("CM_DREQ", "cm.dreq", "infiniband.cm.dreq", ["cm.dreq"], [_private(12)])
class DisconnectRequest(Header):
    name = "CM Disconnect Request (DREQ)"
    fields_desc = [
        *_ids(),
        Uint(
            "remote_qpn", 24, "Remote QP", hex=6, wireshark="infiniband.cm.req.remoteqpneecn", alias="cm.qp"
        ),
        reserved(8),
    ]


@declare("CM_DREP", "cm.drep", "infiniband.cm.drsp", ["cm.drep"], [_private(8)])
class DisconnectReply(Header):
    name = "CM Disconnect Reply (DREP)"
    fields_desc = [*_ids()]


@declare(
    "CM_SIDR_REQ",
    "cm.sidr_req",
    protocols=["cm.sidr_req"],
    views=[*_service_views(None), _private(16, when=_OTHER_SERVICE)],
)
class SIDRRequest(_Request):
    name = "CM Service ID Resolution Request (SIDR REQ)"
    fields_desc = [
        Uint("request_id", 32, "Request ID", hex=8),
        Uint("p_key", 16, "Partition key", 0xFFFF, hex=4),
        reserved(16),
        Uint("service_id", 64, "Service ID", 0x0111_0000 + 7471, hex=16),
    ]


@declare("CM_SIDR_REP", "cm.sidr_rep", protocols=["cm.sidr_rep"], views=[_private(96)])
class SIDRReply(Header):
    name = "CM Service ID Resolution Reply (SIDR REP)"
    fields_desc = [
        Uint("request_id", 32, "Request ID", hex=8),
        Uint("status", 8, "Status", enum=names.SIDR_STATUSES),
        Uint("info_length", 8, "Length of the additional information"),
        Uint("vendor_high", 16, "Vendor ID, high bytes", hex=4),
        Uint("qpn", 24, "QP", hex=6, alias="cm.qp"),
        Uint("vendor_low", 8, "Vendor ID, low byte", hex=2),
        Uint("service_id", 64, "Service ID", 0x0111_0000 + 7471, hex=16),
        Uint("q_key", 32, "Queue key", hex=8),
        Octets("info", 72, "Additional information"),
    ]


@declare("CM_LAP", "cm.lap", protocols=["cm.lap"], views=[_private(64)])
class LoadAlternatePath(Header):
    name = "CM Load Alternate Path (LAP)"
    fields_desc = [
        *_ids(),
        reserved(32),
        Uint("remote_qpn", 24, "Remote QP", hex=6, alias="cm.qp"),
        Uint("remote_cm_timeout", 5, "Remote CM timeout (4.096 µs × 2^n)", 20),
        reserved(3, "reserved1"),
        reserved(32, "reserved2"),
        Uint("local_lid", 16, "Local LID"),
        Uint("remote_lid", 16, "Remote LID"),
        Gid("local_gid", "Local GID"),
        Gid("remote_gid", "Remote GID"),
        Uint("flow_label", 20, "Flow label", hex=5),
        reserved(4, "reserved3"),
        Uint("traffic_class", 8, "Traffic class"),
        Uint("hop_limit", 8, "Hop limit", 64),
        reserved(2, "reserved4"),
        Uint("rate", 6, "Rate", enum=names.RATES),
        Uint("sl", 4, "Service level"),
        flag("subnet_local", "Path is in one subnet"),
        reserved(3, "reserved5"),
        Uint("ack_timeout", 5, "ACK timeout (4.096 µs × 2^n)", 19),
        reserved(3, "reserved6"),
    ]


@declare("CM_APR", "cm.apr", protocols=["cm.apr"], views=[_private(84)])
class AlternatePathResponse(Header):
    name = "CM Alternate Path Response (APR)"
    fields_desc = [
        *_ids(),
        Uint("info_length", 8, "Length of the additional information"),
        Uint("status", 8, "Status", enum=names.APR_STATUSES),
        reserved(16),
        Octets("info", 72, "Additional information"),
    ]


class _Address(IP6Field):
    """Sixteen bytes that hold an IPv6 address, or an IPv4 one after zeros."""

    def h2i(self, pkt: Packet | None, x: Any) -> Any:
        return x if isinstance(x, str) and ":" not in x else super().h2i(pkt, x)

    def i2m(self, pkt: Packet | None, x: Any) -> bytes:
        return bytes(12) + socket.inet_aton(x) if ":" not in str(x) else super().i2m(pkt, x)

    def m2i(self, pkt: Packet | None, x: bytes) -> str:
        is_ipv4 = pkt is not None and pkt.ipv == 4 and not any(x[:12])
        return socket.inet_ntoa(x[12:]) if is_ipv4 else super().m2i(pkt, x)

    def i2repr(self, pkt: Packet | None, x: Any) -> str:
        return str(x)


def _address_views(field: str, name: str, label: str) -> list[View]:
    return [
        View(f"{name}4", field, Spec(label, type="ipv4"), 96, 32, [When("ipv", [4])], shown=True),
        View(f"{name}6", field, Spec(label, type="ipv6"), when=[When("ipv", [6])], shown=True),
    ]


@declare(
    "CM_IP",
    "cm.ip",
    "infiniband.cm.req.ip_cm",
    ["cm.ip", "infiniband.cm.req.ip_cm"],
    [
        *_address_views("src", "sip", "Source address"),
        *_address_views("dst", "dip", "Destination address"),
        View("private", None, Spec("Private data", type="bytes"), skip=8 * 36, shown=True),
    ],
)
class RDMACM(Header):
    """The header with which RDMA-CM opens the private data of a request to an IP port."""

    name = "RDMA-CM IP Header"
    fields_desc = [
        _small("majv", 4, "Major version", "majv"),
        _small("minv", 4, "Minor version", "minv"),
        Uint("ipv", 4, "IP version", None, hex=2),
        reserved(4, wireshark="=", hex=2),
        Uint("sport", 16, "Source port", 49152, hex=4),
        _Address("src", "192.0.2.1"),
        _Address("dst", "192.0.2.2"),
    ]

    def computed(self, payload: bytes) -> Mapping[str, int]:
        return {"ipv": 6 if ":" in str(self.src) else 4}


# In the order of their attribute numbers.
MESSAGES = (
    ConnectRequest,
    MessageReceiptAck,
    ConnectReject,
    ConnectReply,
    ReadyToUse,
    DisconnectRequest,
    DisconnectReply,
    SIDRRequest,
    SIDRReply,
    LoadAlternatePath,
    AlternatePathResponse,
)
