"""The settings that are compared: where each shows, and which findings it could explain."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple


class Trait(NamedTuple):
    """A setting to compare. Its values are those of `fields` in the group of packets named by `among`."""

    key: str
    label: str
    fields: str = ""
    among: str = "any"
    explains: str = ""  # the codes of findings; a rejection's has its reason after a colon
    note: str = ""
    is_harmless: bool = False
    reduce: Callable[[Any], Any] | None = None
    words: Mapping[int, str] | None = None


SILENCE = "never-answered cm-unanswered"
_LOSS = (
    "packet-loss timeout-retry tcp-loss qos-mismatch dcbx-mismatch pause-ignored pfc-storm global-pause"
    " congestion"
)
TOO_LARGE = "mtu-black-hole never-answered stopped-answering"
_SIZE = f"{TOO_LARGE} nak-invalid-request protocol-violation"
_MARKS = "congestion ecn-without-cnp cnp-ignored"
_MPA = "mpa-mismatch iwarp-terminate"
_CLASS = "Switches choose the queue by it, and usually only one queue is lossless."
_CARRIER = "The GID index chooses it, and both ends must agree."
_OWN_CHOICE = "Stacks differ in this, and a conforming peer accepts either."
_SET = {0: "clear", 1: "set"}


def _cm(key: str, label: str, explains: str, both: bool = False, field: str = "") -> list[Trait]:
    return [
        Trait(
            f"cm_{message}_{key}",
            f"CM {message.upper()} {label}",
            f"cm.{message}.{field or key}",
            explains=explains,
        )
        for message in ("req", "rep")[: 1 + both]
    ]


def _mpa(key: str, label: str, explains: str = _MPA) -> list[Trait]:
    return [
        Trait(f"mpa_{message}_{key}", f"MPA {message} {label}", f"mpa.{key}", f"mpa {message}", explains)
        for message in ("request", "reply")
    ]


def _harmless(key: str, label: str, fields: str = "", among: str = "data", **more: Any) -> Trait:
    return Trait(key, label, fields, among, is_harmless=True, **more)


# Within a rank, differences come in this order. Traits without fields are worked out from the flows.
TRAITS = [
    Trait("carrier", "Carrier", explains=f"{SILENCE} roce-version-mismatch", note=_CARRIER),
    Trait(
        "address_type",
        "GID type",
        explains=SILENCE,
        note="The GID index chooses it. Link-local addresses do not cross a router.",
    ),
    Trait(
        "p_key",
        "P_Key",
        "bth.p_key",
        "partitioned",
        f"{SILENCE} pkey-mismatch",
        "A port silently drops what is outside its partitions.",
    ),
    Trait("vlan", "VLAN", "vlan.id", "rdma", SILENCE),
    Trait(
        "mtu", "Path MTU", explains=_SIZE, note="Both ends must use the same, and every link must carry it."
    ),
    Trait(
        "multi_packet",
        "Messages of several packets",
        explains=_SIZE,
        note="Only these show whether the ends agree on the MTU.",
    ),
    Trait("dscp_requests", "DSCP of requests", "dscp", "requests", _LOSS, _CLASS),
    Trait("dscp_responses", "DSCP of responses", "dscp", "responses", _LOSS, _CLASS),
    Trait("dscp_cnps", "DSCP of CNPs", "dscp", "cnps", _MARKS),
    Trait("pcp_requests", "VLAN priority of requests", "vlan.priority", "requests", _LOSS, _CLASS),
    Trait("pcp_responses", "VLAN priority of responses", "vlan.priority", "responses", _LOSS, _CLASS),
    Trait("service_level", "Service level", "lrh.sl", "data", f"{_LOSS} credit-stall"),
    Trait(
        "traffic_class", "GRH traffic class", "grh.tclass", "data", _LOSS, reduce=lambda values: values & 0xFC
    ),
    Trait(
        "ecn",
        "ECN-capable",
        "ecn",
        "requests",
        f"{_LOSS} {_MARKS}",
        "Without it, a congested switch pauses or drops instead of marking.",
        reduce=lambda values: values != 0,
    ),
    *_cm("service", "service", "cm-rejected:8", field="service_id"),
    *_cm("transport", "transport", "cm-rejected:9"),
    *_cm("mtu", "path MTU", f"cm-rejected:26 {_SIZE}"),
    *_cm("p_key", "P_Key", f"{SILENCE} pkey-mismatch"),
    *_cm("ack_timeout", "ACK timeout", "needless-retry timeout-retry", field="prim_ack_timeout"),
    *_cm("retry_count", "retry count", "stopped-answering"),
    *_cm("rnr_retry_count", "RNR retry count", "rnr-stall", both=True),
    *_cm("responder_resources", "responder resources", "cm-rejected:27 nak-invalid-request", both=True),
    *_cm("initiator_depth", "initiator depth", "cm-rejected:27 nak-invalid-request", both=True),
    *_cm("flow_control", "flow control", "credit-stall rnr-stall", both=True),
    *_cm("srq", "shared receive queue", "rnr-stall", both=True),
    *_cm("traffic_class", "traffic class", f"cm-rejected:15 {_LOSS}", field="prim_traffic_class"),
    *_cm("sl", "service level", f"cm-rejected:14 {_LOSS}", field="prim_sl"),
    *_cm("rate", "rate", "cm-rejected:17", field="prim_rate"),
    *_cm("hop_limit", "hop limit", "cm-rejected:16 never-answered", field="prim_hop_limit"),
    *_cm("response_timeout", "response timeout", "cm-unanswered", field="remote_cm_timeout"),
    *_mpa("revision", "revision", f"{_MPA} mpa-rejected"),
    *_mpa("peer_to_peer", "peer-to-peer"),
    *_mpa("ready_by_send", "ready by Send"),
    *_mpa("ready_by_write", "ready by Write"),
    *_mpa("ready_by_read", "ready by Read"),
    *_mpa("markers", "markers", "mpa-rejected mpa-bad-crc malformed"),
    *_mpa("use_crc", "CRC", "mpa-bad-crc"),
    *_mpa("ird", "IRD"),
    *_mpa("ord", "ORD"),
    Trait("rnr_timer", "RNR timer", "aeth.syndrome.timer", explains="rnr-stall"),
    Trait("header_version", "BTH version", "bth.tver", explains=f"{SILENCE} protocol-violation"),
    Trait("transport", "Transport"),
    Trait("protocol", "Protocol"),
    Trait("operations", "Operations", explains="nak-invalid-request nak-remote-access rnr-stall"),
    Trait(
        "migreq",
        "MigReq bit",
        "bth.migreq",
        "connected",
        note="It is the state of path migration, and stacks differ in it.",
        words=_SET,
    ),
    Trait(
        "reserved_bits",
        "BTH reserved bits",
        "bth.reserved bth.reserved7",
        "data",
        note="Some adapters use them for their own extensions.",
        reduce=lambda values: values != 0,
    ),
    Trait(
        "credits",
        "ACKs count credits",
        "aeth.syndrome.credit_count",
        "data",
        "credit-stall",
        reduce=lambda values: values != 31,
    ),
    _harmless(
        "ack_request", "AckReq bit on last packets", "bth.ackreq", "ends", note=_OWN_CHOICE, words=_SET
    ),
    _harmless("solicited", "Solicited event bit", "bth.se", "ends", words=_SET),
    _harmless("dont_fragment", "Don't Fragment", "ip.flags.df"),
    _harmless(
        "udp_checksum", "UDP checksum", "udp.checksum", note=_OWN_CHOICE, reduce=lambda values: values != 0
    ),
    _harmless("ttl", "TTL", "ip.ttl ipv6.hlim grh.hoplmt", explains=SILENCE),
    _harmless("addresses", "Addresses"),
    _harmless("source_ports", "UDP source ports", "udp.srcport"),
    _harmless("qps", "QP numbers", "qp"),
    _harmless("psns", "First PSNs"),
    _harmless("q_keys", "Q_Keys", "deth.q_key", explains="qkey-mismatch"),
    _harmless("memory_keys", "Memory keys", "reth.r_key ddp.stag"),
]
