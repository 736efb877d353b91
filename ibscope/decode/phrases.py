"""What each header adds to a packet's one-line summary: the fields it reads, and the words for them."""

from collections.abc import Callable

from ibscope.decode import kinds
from ibscope.decode.dispatch.protocol import Phrase
from ibscope.decode.strings import strings_of
from ibscope.decode.text import ipv4, ipv6, mac
from ibscope.wire import fabrics, icmp, iwarp, mad, names
from ibscope.wire import numbers as n
from ibscope.wire.opcodes import OPCODE_NAMES

_SYNDROMES = [names.SYNDROMES.get(value, f"Syndrome=0x{value:02x}") for value in range(256)]
_SYNDROMES[0x1F] = "ACK"
_TCP_FLAGS = ("FIN", "SYN", "RST", "PSH", "ACK", "URG", "ECE", "CWR")
TCP_FLAGS = [
    ", ".join(name for bit, name in enumerate(_TCP_FLAGS) if flags >> bit & 1) for flags in range(256)
]


def _mad(management_class: int, method: int, status: int, attribute: int) -> str:
    what = mad.attribute_name(management_class, attribute)
    if management_class == n.CLASS_CM:
        return f"CM {what}"
    words = f"{mad.class_name(management_class)} {mad.method_name(method)}({what})"
    status = mad.status_of(management_class, status)
    return f"{words} [{mad.status_name(management_class, status)}]" if status else words


def _service(service_id: int) -> str:
    if service_id >> 24 == 1:
        return f"port {service_id & 0xFFFF}"
    return "IPoIB" if service_id >> 24 in (0x10 << 32, 0x01 << 32) else f"Service=0x{service_id:016x}"


def _startup(name: str) -> Phrase:
    def words(markers: int, crc: int, reject: int, revision: int, private_length: int) -> str:
        flags = ", ".join(
            word for word, on in (("Rejected", reject), ("CRC", crc), ("Markers", markers)) if on
        )
        return f"MPA {name} Rev={revision} Private={private_length}" + (f" [{flags}]" if flags else "")

    return "markers use_crc reject revision private_length", words


def _message(opcode: int, last: int) -> str:
    return iwarp.MESSAGE_NAMES.get(opcode, f"Unknown RDMAP opcode {opcode}") + (
        "" if last else " (more follows)"
    )


def _arp(opcode: int, sender: int, target: int, address: str) -> str:
    if opcode == 1:
        return f"Who has {ipv4(target)}? Tell {ipv4(sender)}"
    return (
        f"{ipv4(sender)} is at {address}"
        if opcode == 2
        else names.ARP_OPERATIONS.get(opcode, f"Opcode {opcode}")
    )


def _pfc(enable: int, *quanta: int) -> str:
    times = [
        f"{priority}: {time or 'resume'}" for priority, time in enumerate(quanta) if enable >> priority & 1
    ]
    return f"PFC quanta by priority {', '.join(times)}" if times else "PFC for no priority"


def _named(table: dict[int, str], noun: str) -> Callable[[int], str]:
    return lambda value: table.get(value, f"{noun} {value}")


def _icmp(types: dict[int, str], protocol: str, is_ipv6: bool) -> Phrase:
    def words(kind: int, code: int) -> str:
        name, reason = types.get(kind, f"{protocol} type {kind}"), icmp.reason_of(kind, code, is_ipv6)
        return f"{name} ({reason})" if reason and reason != name.lower() else name

    return "type code", words


def _format(fields: str, template: str) -> Phrase:
    return fields, template.format


# Shown for frames that end in the transport layer. A field is printed in decimal, in hex of at least so
# many digits, or by its name in NAMED.
TRANSPORT = {
    **dict.fromkeys(range(kinds.BTH, kinds.MRC_BTH + 1), "{opcode} QP={destqp:6} PSN={psn}"),
    kinds.METH: " MSN={msn}",
    kinds.RDETH: " EEC={eecnxt}",
    kinds.DETH: " SrcQP={srcqp:6} Q_Key={q_key:8}",
    kinds.DCETH: " SrcQP={srcqp:6}",
    kinds.XRCETH: " SRQ={srq:6}",
    kinds.RETH: " VA={va:1} R_Key={r_key:1} DMALen={dmalen}",
    kinds.ATOMICETH: " VA={va:1} R_Key={r_key:1} Data={swapdt} Compare={cmpdt}",
    kinds.AETH: " [{syndrome}] MSN={msn}",
    kinds.ATOMICACKETH: " Original={origremdt}",
    kinds.IMMDT: " Imm={value:8}",
    kinds.IETH: " Invalidate={r_key:1}",
    kinds.OPA_TID: " VerbsQP={verbs_qp:6}",
    kinds.OPA_MAD: " MAD Class={mgmtclass:2} Method={method:2} Attribute={attributeid:4}",
    kinds.SETH: " Bitmap={bitmap:1} OutOfOrder={out_of_order}",
    kinds.NETH: " Reason={reason}",
    kinds.PETH: " Probe={probe_id}",
    kinds.ERTH: " Operation={operation}",
    kinds.EETH: " Operation={operation}",
}
NAMED = {
    (kinds.AETH, "syndrome"): strings_of(_SYNDROMES),
    **{
        place: strings_of([table.get(value, f"Unknown {place[1]} 0x{value:02x}") for value in range(256)])
        for place, table in (
            ((kinds.BTH, "opcode"), OPCODE_NAMES),
            ((kinds.OPA_9B_BTH, "opcode"), fabrics.OPA_OPCODE_NAMES),
            ((kinds.OPA_16B_BTH, "opcode"), fabrics.OPA_OPCODE_NAMES),
            ((kinds.MRC_BTH, "opcode"), fabrics.MRC_OPCODE_NAMES),
            ((kinds.NETH, "reason"), fabrics.MRC_NACK_REASONS),
            ((kinds.ERTH, "operation"), fabrics.MRC_ENDPOINT_OPERATIONS),
            ((kinds.EETH, "operation"), fabrics.MRC_ENDPOINT_OPERATIONS),
        )
    },
}
DC_OPCODES = strings_of([OPCODE_NAMES.get(value, "").replace("RD ", "DC ") for value in range(256)])

_IDS = _format("local_id remote_id", "ID=0x{:08x} Peer=0x{:08x}")

# Shown wherever they are. Each iWARP PDU opens with a separator, since a frame can hold several.
OTHERS: dict[int, Phrase] = {
    kinds.MAD: ("mgmtclass method status attributeid", _mad),
    kinds.CM_REQ: (
        "service_id qpn starting_psn mtu",
        lambda service, qp, psn, mtu: (
            f"{_service(service)} QP=0x{qp:06x} PSN={psn} MTU={128 << mtu if mtu in names.MTUS else '?'}"
        ),
    ),
    kinds.CM_REP: _format("qpn starting_psn", "QP=0x{:06x} PSN={}"),
    kinds.CM_REJ: (
        "reason",
        lambda reason: f"Reason={reason}: {names.REJECT_REASONS.get(reason, 'unknown')}",
    ),
    kinds.CM_DREQ: _format("remote_qpn", "QP=0x{:06x}"),
    kinds.CM_SIDR_REQ: ("service_id", _service),
    kinds.CM_SIDR_REP: ("status", _named(names.SIDR_STATUSES, "Status")),
    kinds.CM_APR: ("status", _named(names.APR_STATUSES, "Status")),
    **dict.fromkeys((kinds.CM_MRA, kinds.CM_RTU, kinds.CM_DREP, kinds.CM_LAP), _IDS),
    kinds.FLOW_CONTROL: _format("vl fctbs fccl", "Flow control VL={} Sent={} Limit={}"),
    kinds.MPA_REQUEST: _startup("Request"),
    kinds.MPA_REPLY: _startup("Reply"),
    kinds.MPA_ENHANCED: _format("ird ord", "IRD={} ORD={}"),
    kinds.DDP_TAGGED: (
        "opcode last stag offset",
        lambda opcode, last, stag, offset: f"| {_message(opcode, last)} STag=0x{stag:x} TO=0x{offset:x}",
    ),
    kinds.DDP_UNTAGGED: (
        "opcode last msn",
        lambda opcode, last, msn: f"| {_message(opcode, last)} MSN={msn}",
    ),
    kinds.READ_REQUEST: _format("source_stag source_offset size", "STag=0x{:x} TO=0x{:x} Size={}"),
    kinds.TERMINATE: (
        "cause",
        lambda cause: f"[{names.TERMINATE_CAUSES.get(cause, f'Cause 0x{cause:04x}')}]",
    ),
    kinds.IMMEDIATE: _format("value", "Imm=0x{:016x}"),
    kinds.ATOMIC_REQUEST: _format("stag offset", "STag=0x{:x} TO=0x{:x}"),
    kinds.ATOMIC_RESPONSE: _format("original_value", "Original={}"),
    kinds.PAUSE: ("quanta", lambda quanta: f"Pause for {quanta} quanta" if quanta else "Pause ends"),
    kinds.PFC: ("enable " + " ".join(f"quanta{priority}" for priority in range(8)), _pfc),
    kinds.ARP: (
        "opcode src.proto_ipv4 dst.proto_ipv4 src.hw_mac",
        lambda opcode, sender, target, address: _arp(opcode, sender, target, mac(address)),
    ),
    kinds.ARP_IPOIB: (
        "opcode psrc pdst src_qpn src_gid",
        lambda opcode, sender, target, qp, gid: _arp(opcode, sender, target, f"QP 0x{qp:06x} on {ipv6(gid)}"),
    ),
    kinds.ICMP: _icmp(names.ICMP_TYPES, "ICMP", is_ipv6=False),
    kinds.ICMPV6: _icmp(names.ICMPV6_TYPES, "ICMPv6", is_ipv6=True),
}
