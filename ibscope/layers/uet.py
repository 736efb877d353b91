"""Ultra Ethernet Transport over UDP. A PDS header comes first, and its `nh` names the SES header after it."""

from itertools import pairwise
from typing import Any

from scapy.config import conf
from scapy.fields import BitField
from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import IPv6
from scapy.packet import Packet, bind_top_down

from ibscope.layers.declaration import (
    DECLARATIONS,
    Header,
    Octets,
    Spec,
    Uint,
    View,
    When,
    declare,
    flag,
    reserved,
)
from ibscope.wire import uet
from ibscope.wire.numbers import PORT_UET

_PDS, _SES = ["uet.pds"], ["uet.ses"]


class _Part(Header):
    """A header whose successor follows from the PDS header's type and next header."""

    def guess_payload_class(self, payload: bytes) -> type[Packet]:
        first: Packet = self
        while isinstance(first.underlayer, _Part):
            first = first.underlayer
        if "nh" not in first.fieldtype:
            return conf.raw_layer
        names = [*uet.PDS_HEADERS.get(first.type, ()), uet.SES_HEADERS.get(first.nh, "")]
        if first.nh in uet.SES_REQUESTS and self.fields.get("opcode") in uet.ATOMIC_OPCODES:
            names.append("UET_ATOMIC")
        layers: list[type[Packet]] = [_LAYERS[name] for name in names if name]
        return dict(pairwise(layers)).get(type(self), conf.raw_layer)


def _prologue(default: int) -> list[Uint]:
    return [
        Uint("type", 5, "Type", default, enum=uet.TYPES),
        Uint("nh", 4, "Next header", enum=uet.NEXT_HEADERS),
    ]


def _flag(name: str, label: str) -> Uint:
    return flag(name, label, alias=f"uet.pds.flags.{name}")


def _contexts() -> list[Uint]:
    return [Uint("spdcid", 16, "Source PDC"), Uint("dpdcid", 16, "Destination PDC")]


def _sequenced(second: Uint) -> list[BitField]:
    return [
        _flag("retx", "Retransmitted"),
        _flag("ar", "ACK requested"),
        _flag("syn", "New PDC"),
        reserved(2, "reserved2"),
        second,
        Uint("psn", 32, "PSN"),
        Uint("spdcid", 16, "Source PDC"),
        BitField("dpdcid", 0, 16),  # With SYN it holds the PSN offset, so the views below name it.
    ]


_BY_SYN = [
    View("dpdcid", "dpdcid", Spec("Destination PDC"), when=[When("syn", [0])], shown=True),
    View("psn_offset", "dpdcid", Spec("PSN offset"), 4, 12, [When("syn", [1])], shown=True),
]


@declare("UET_REQUEST", "uet.pds", None, _PDS, _BY_SYN)
class PDSRequest(_Part):
    name = "UET PDS Request"
    fields_desc = [*_prologue(2), reserved(2), *_sequenced(Uint("clear_psn_offset", 16, "Clear PSN offset"))]


@declare("UET_REQUEST_CC", "uet.pds.cc_state")
class PDSRequestCC(_Part):
    name = "UET PDS Request Congestion State"
    fields_desc = [
        Uint("ccc_id", 8, "Congestion control context"),
        Uint("credit_target", 24, "Credit target", hex=6),
    ]


@declare("UET_CONTROL", "uet.pds", None, _PDS, _BY_SYN)
class PDSControl(_Part):
    name = "UET PDS Control"
    fields_desc = [
        Uint("type", 5, "Type", uet.CONTROL, enum=uet.TYPES),
        Uint("ctl_type", 4, "Control type", enum=uet.CONTROLS),
        reserved(1),
        _flag("isrod", "Ordered delivery"),
        *_sequenced(Uint("ctrl_probe_opaque", 16, "Probe's opaque value", hex=4)),
        Uint("ctrl_payload", 32, "Payload", hex=8),
    ]


def _answering(default: int) -> list[Uint]:
    return [
        *_prologue(default),
        reserved(1),
        _flag("m", "The request was ECN-marked"),
        _flag("retx", "Retransmitted"),
    ]


@declare("UET_ACK", "uet.pds", None, _PDS)
class PDSAck(_Part):
    name = "UET PDS ACK"
    fields_desc = [
        *_answering(7),
        _flag("p", "Answers a probe"),
        Uint("req", 2, "Request", enum={0: "NONE", 1: "CLEAR", 2: "CLOSE"}, alias="uet.pds.flags.req"),
        reserved(1, "reserved2"),
        Uint("ack_psn_offset", 16, "ACK PSN offset"),
        Uint("cack_psn", 32, "Cumulative ACK PSN"),
        *_contexts(),
    ]


def _selective() -> list[Uint]:
    return [
        Uint("cc_type", 4, "Congestion control type"),
        Uint("cc_flags", 4, "Congestion control flags", hex=1),
        Uint("mpr", 8, "Maximum PSN range"),
        Uint("sack_offset", 16, "SACK offset"),
        Uint("sack_bitmap", 64, "SACK bitmap", hex=16),
    ]


@declare("UET_ACK_CC", "uet.pds.ack")
class PDSAckCC(_Part):
    name = "UET PDS ACK Congestion State"
    fields_desc = [*_selective(), Octets("cc_state", 8, "State")]


@declare("UET_ACK_CCX", "uet.pds.ack")
class PDSAckCCX(_Part):
    name = "UET PDS ACK Extended Congestion State"
    fields_desc = [*_selective(), Octets("ccx_state", 16, "State")]


@declare("UET_NACK", "uet.pds", None, [*_PDS, "uet.pds.nack"])
class PDSNack(_Part):
    name = "UET PDS NACK"
    fields_desc = [
        *_answering(10),
        _flag("nt", "Of a RUDI request"),
        reserved(3, "reserved2"),
        Uint("nack_code", 8, "NACK code", 1, enum=uet.NACK_CODES, alias="uet.pds.nack.code"),
        Uint("vendor_code", 8, "Vendor code", alias="uet.pds.nack.vendor_code"),
        Uint("nack_psn", 32, "NACK PSN", alias="uet.pds.nack.psn"),
        *_contexts(),
        Uint("nack_payload", 32, "Payload", hex=8),
    ]


@declare("UET_NACK_CCX", "uet.pds.nack")
class PDSNackCCX(_Part):
    name = "UET PDS NACK Extended Congestion State"
    fields_desc = [Octets("ccx_state", 16, "Type and state")]


@declare("UET_RUDI", "uet.pds", None, _PDS)
class PDSRudi(_Part):
    name = "UET PDS RUDI"
    fields_desc = [
        *_answering(4),
        reserved(20, "reserved2"),
        Uint("pkt_id", 32, "Packet ID", alias="uet.pds.rudi.pkt_id"),
    ]


@declare("UET_UUD", "uet.pds", None, _PDS)
class PDSUud(_Part):
    name = "UET PDS UUD"
    fields_desc = [*_prologue(6), reserved(23)]


def _request(form: str, *middle: Uint) -> list[Uint]:
    """Returns the opening of every request. Wireshark puts the short forms' first flags under `flags`."""

    def named(name: str, label: str) -> Uint:
        return flag(name, label, alias=None if form == "std" else f"uet.ses.{form}.flags.{name}")

    return [
        reserved(2),
        Uint("opcode", 6, "Opcode", 1, enum=uet.OPCODES, alias="uet.ses.opcode"),
        Uint("ver", 2, "Version"),
        named("dc", "Delivery complete"),
        named("ie", "Initiator error"),
        named("rel", "Relative addressing"),
        named("hd", "Header data"),
        flag("eom", "End of message", 1),
        flag("som", "Start of message", 1),
        *middle,
        Uint("index_generation", 8, "Resource index generation"),
        Uint("job_id", 24, "Job", alias="uet.ses.job_id"),
        reserved(4, "reserved2"),
        Uint("pidonfep", 12, "Process on the endpoint"),
        reserved(4, "reserved3"),
        Uint("resource_index", 12, "Resource index"),
        Uint("buffer_offset", 64, "Buffer offset"),
    ]


def _short_request(form: str) -> list[Uint]:
    return _request(form, reserved(2, "reserved4"), Uint("req_length", 14, "Request length"))


def _matching() -> list[Uint]:
    return [
        Uint("initiator", 32, "Initiator", hex=8),
        Uint("mem_key_match_bits", 64, "Memory key or match bits", hex=16),
    ]


_LATER = [When("som", [0])]


@declare(
    "UET_STANDARD",
    "uet.ses.std",
    None,
    _SES,
    [
        View("payload_length", "header_data", Spec("Payload length"), 18, 14, _LATER, shown=True),
        View("message_offset", "header_data", Spec("Message offset"), 32, 32, _LATER, shown=True),
    ],
)
class SESRequest(_Part):
    name = "UET SES Request"
    fields_desc = [
        *_request("std", Uint("message_id", 16, "Message ID")),
        *_matching(),
        Uint("header_data", 64, "Header data", hex=16),
        Uint("request_length", 32, "Request length"),
    ]


@declare("UET_MEDIUM", "uet.ses.med_req", None, _SES)
class SESMediumRequest(_Part):
    name = "UET SES Medium Request"
    fields_desc = [*_short_request("med_req"), *_matching()]


@declare("UET_SMALL", "uet.ses.small_req", None, _SES)
class SESSmallRequest(_Part):
    name = "UET SES Small Request"
    fields_desc = [*_short_request("small_req")]


@declare("UET_ATOMIC", "uet.ses.atomic_op_ext_hdr")
class SESAtomic(_Part):
    name = "UET SES Atomic Extension"
    fields_desc = [
        Uint("atomic_opcode", 8, "Atomic opcode"),
        Uint("atomic_data_type", 8, "Data type"),
        Uint("sem_ctl", 8, "Semantic control"),
        reserved(8),
    ]


def _response(default: int, *middle: Uint) -> list[Uint]:
    return [
        Uint("list", 2, "List", enum={0: "EXPECTED", 1: "OVERFLOW"}),
        Uint("opcode", 6, "Opcode", default, enum=uet.RESPONSES),
        Uint("ver", 2, "Version"),
        Uint("return_code", 6, "Return code", 1, enum=uet.RETURN_CODES),
        *middle,
        Uint("job_id", 24, "Job", alias="uet.ses.job_id"),
    ]


def _payload_length() -> list[Uint]:
    return [reserved(2, "reserved2"), Uint("payload_length", 14, "Payload length")]


@declare("UET_RESPONSE", "uet.ses.rsp", None, _SES)
class SESResponse(_Part):
    name = "UET SES Response"
    fields_desc = [
        *_response(
            1,
            Uint("message_id", 16, "Message ID"),
            Uint("resource_index_gen", 8, "Resource index generation"),
        ),
        Uint("mod_length", 32, "Modified length"),
    ]


@declare("UET_RESPONSE_DATA", "uet.ses.rsp", None, _SES)
class SESDataResponse(_Part):
    name = "UET SES Response with Data"
    fields_desc = [
        *_response(2, Uint("message_id", 16, "Message ID"), reserved(8)),
        Uint("read_req_message_id", 16, "The READ's message ID"),
        *_payload_length(),
        Uint("mod_length", 32, "Modified length"),
        Uint("message_offset", 32, "Message offset"),
    ]


@declare("UET_RESPONSE_SMALL", "uet.ses.rsp", None, _SES)
class SESSmallDataResponse(_Part):
    name = "UET SES Small Response with Data"
    fields_desc = [
        *_response(2, *_payload_length(), reserved(8)),
        Uint("request_psn", 32, "The request's PSN"),
    ]


_LAYERS: dict[str, Any] = {each.kind: each.layer for each in DECLARATIONS if each.kind.startswith("UET_")}


class _ByType(Packet):
    @classmethod
    def dispatch_hook(cls, _pkt: bytes = b"", *args: Any, **kwargs: Any) -> type[Packet]:
        names = uet.PDS_HEADERS.get(_pkt[0] >> 3) if _pkt else None
        layer: type[Packet] = _LAYERS[names[0]].dispatch_hook(_pkt) if names else conf.raw_layer
        return layer


def with_crc(packet: Packet) -> Packet:
    """Returns a copy of the packet with its CRC appended. Its IP and UDP lengths must be unset."""
    sealed = packet / conf.raw_layer(bytes(uet.CRC_SIZE))
    ip = [each for each in sealed.iterpayloads() if isinstance(each, IP | IPv6)][-1]
    sealed.lastlayer().load = uet.crc(bytes(ip)[12 if isinstance(ip, IP) else 8 : -uet.CRC_SIZE])
    return sealed


UDP.payload_guess = [({"dport": PORT_UET}, _ByType), *UDP.payload_guess]
for _names in uet.PDS_HEADERS.values():
    bind_top_down(UDP, _LAYERS[_names[0]], sport=0xC000, dport=PORT_UET, chksum=0)
for _next, _name in uet.SES_HEADERS.items():
    for _layer in (PDSRequest, PDSAck, PDSNack, PDSRudi, PDSUud):
        bind_top_down(_layer, _LAYERS[_name], nh=_next)
