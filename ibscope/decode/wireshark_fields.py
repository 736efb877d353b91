"""The fields that Wireshark works out rather than reads, and what to use for those that ibscope lacks."""

from collections.abc import Iterator
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ibscope.capture import constants as record
from ibscope.decode import constants as slot
from ibscope.decode import header_fields, kinds, running, text
from ibscope.decode.batch import Batch, Column, Indexes
from ibscope.decode.computed import FRAME_FIELDS, PROTOCOL_FIELDS
from ibscope.decode.dispatch.catalog import protocols
from ibscope.decode.field import Field, objects
from ibscope.decode.tcp_analysis import Flag
from ibscope.wire import numbers as n

COMMENT, CHAT, NOTE, WARNING, ERROR = 0x100000, 0x200000, 0x400000, 0x600000, 0x800000
SEVERITIES = {COMMENT: "Comment", CHAT: "Chat", NOTE: "Note", WARNING: "Warning", ERROR: "Error"}
_CHECKSUM, _SEQUENCE, _MALFORMED, _COMMENTS = 0x1000000, 0x2000000, 0x7000000, 0xB000000
GROUPS = {_CHECKSUM: "Checksum", _SEQUENCE: "Sequence", _MALFORMED: "Malformed", _COMMENTS: "Comment"}
_TCP_REMARKS = {
    Flag.FAST_RETRANSMISSION: (NOTE, "This frame is a (suspected) fast retransmission"),
    Flag.SPURIOUS_RETRANSMISSION: (NOTE, "This frame is a (suspected) spurious retransmission"),
    Flag.RETRANSMISSION: (NOTE, "This frame is a (suspected) retransmission"),
    Flag.OUT_OF_ORDER: (WARNING, "This frame is a (suspected) out-of-order segment"),
    Flag.LOST_SEGMENT: (WARNING, "Previous segment(s) not captured (common at capture start)"),
    Flag.ACK_LOST_SEGMENT: (WARNING, "ACKed segment that wasn't captured (common at capture start)"),
    Flag.WINDOW_UPDATE: (CHAT, "TCP window update"),
    Flag.WINDOW_FULL: (WARNING, "TCP window specified by the receiver is now completely full"),
    Flag.KEEP_ALIVE: (NOTE, "TCP keep-alive segment"),
    Flag.KEEP_ALIVE_ACK: (NOTE, "ACK to a TCP keep-alive segment"),
    Flag.DUPLICATE_ACK: (NOTE, "Duplicate ACK"),
    Flag.ZERO_WINDOW_PROBE: (NOTE, "TCP Zero Window Probe"),
    Flag.ZERO_WINDOW: (WARNING, "TCP Zero Window segment"),
    Flag.ZERO_WINDOW_PROBE_ACK: (NOTE, "ACK to a TCP Zero Window Probe"),
}
# Each remark is for the segments whose flags, under the mask, have the value.
_TCP_MILESTONES = (
    (n.TCP_SYN | n.TCP_ACK, n.TCP_SYN, CHAT, "Connection establish request (SYN)"),
    (n.TCP_SYN | n.TCP_ACK, n.TCP_SYN | n.TCP_ACK, CHAT, "Connection establish acknowledge (SYN+ACK)"),
    (n.TCP_FIN, n.TCP_FIN, CHAT, "Connection finish (FIN)"),
    (n.TCP_RST, n.TCP_RST, WARNING, "Connection reset (RST)"),
)
_LAYERS = {
    kinds.ERF: "erf",
    kinds.ETHERNET: "eth:ethertype",
    kinds.VLAN: "vlan:ethertype",
    kinds.SERVICE_VLAN: "ieee8021ad:ethertype",
    kinds.VNTAG: "vntag:ethertype",
    kinds.LOOPBACK: "null",
    kinds.IPV4: "ip",
    kinds.FLOW_CONTROL: "infiniband_link",
    kinds.MRC_BTH: "mrc",
    **dict.fromkeys((kinds.COOKED, kinds.COOKED_2), "sll:ethertype"),
    **dict.fromkeys((kinds.PAUSE, kinds.PFC), "macc"),
    **dict.fromkeys((kinds.ARP, kinds.ARP_IPOIB), "arp"),
    **dict.fromkeys((kinds.ERSPAN_1, kinds.ERSPAN_2, kinds.ERSPAN_3), "erspan"),
    **dict.fromkeys((kinds.OPA_9B, kinds.OPA_16B), "opa"),
    **dict.fromkeys((kinds.LRH, kinds.GRH, kinds.BTH), "infiniband"),
    **dict.fromkeys((kinds.MPA_REQUEST, kinds.MPA_REPLY, kinds.FPDU), "iwarp_mpa"),
    **dict.fromkeys((kinds.DDP_TAGGED, kinds.DDP_UNTAGGED), "iwarp_ddp_rdmap"),
    kinds.IPOIB_CAPTURE: "ipoib",
    kinds.IPOIB: "ethertype",
    **{
        getattr(kinds, name.upper()): name
        for name in (
            "lldp",
            "ipv6",
            "icmp",
            "icmpv6",
            "udp",
            "tcp",
            "gre",
            "vxlan",
            "geneve",
            "mpls",
            "sflow",
            "uet",
            "psp",
            "falcon",
            "data",
        )
    },
}
_UPPER_LAYERS = {
    "nvme": "nvme-rdma",
    "rpcrdma": "rpcordma",
    "smb-direct": "smb_direct",
    "sdp": "infiniband_sdp",
}
_UPPER_LAYERS |= dict.fromkeys(("lldp", "management"), "")  # The headers beneath have named these.
_TSHARK = "save the packets with `ibscope read -Y FILTER -w OUT`, and open those in Wireshark"
# What to use for a name that is, or starts with, one of these. The first that fits counts.
_INSTEAD = {
    "tcp.analysis.ack_rtt tcp.analysis.initial_rtt tcp.analysis.rto"
    " tcp.time_delta tcp.time_relative udp.time_delta udp.time_relative": (
        "use frame.time_delta_displayed with a filter on the stream, or `ibscope flows` for latency"
    ),
    "tcp.analysis.bytes_in_flight tcp.window_size tcp.window_size_scalefactor": (
        "use tcp.window_size_value, tcp.analysis.window_full or tcp.analysis.zero_window"
    ),
    "tcp.analysis": "use tcp.analysis.flags, or one that `ibscope fields tcp.analysis` lists",
    "tcp.completeness tcp.connection": "use tcp.flags.syn, tcp.flags.fin or tcp.flags.reset",
    "tcp.flags.str": "use tcp.flags",
    "tcp.options": "use a slice of the header, as in tcp[20:4]",
    "ip.checksum.status udp.checksum.status tcp.checksum.status": (
        "only RDMA's checksums are verified, as in icrc.status"
    ),
    "eth.src.oui eth.dst.oui eth.addr.oui": "use a slice, as in eth.src[0:3]",
    "eth.dst.ig eth.ig": "use eth.dst[0] & 1",
    "eth.src.lg eth.dst.lg eth.lg eth.src.ig": "mask the first byte, as in eth.src[0] & 2",
    "eth.padding": "use frame.len, or a slice, as in frame[54:]",
    "frame.encap_type": "use frame.protocols",
    "tcp.nxtseq": "use tcp.seq + tcp.len",
    "_ws.col.Time _ws.col.cls_time": "use frame.time_relative, or -e _ws.col.Time",
    "_ws.col.No _ws.col.number": "use frame.number",
    "_ws.col.Length _ws.col.packet_length": "use frame.len",
    "_ws.col.def_src": "use _ws.col.Source",
    "_ws.col.def_dst": "use _ws.col.Destination",
    "_ws.short": "use frame.cut",
    "frame.time_utc": "use frame.time with TZ=UTC, or frame.time_epoch",
    "frame.interface_id": "use frame.interface",
    "frame.marked frame.ignored frame.coloring_rule": "use frame.number in {1, 5..9}",
    "eth.src_resolved eth.dst_resolved eth.addr_resolved": "names are not resolved, so use eth.addr",
    "ip.geoip": "use ip.addr with a prefix, as in ip.addr == 192.0.2.0/24",
    "dns": f"use udp.port == 53, or {_TSHARK}",
    "dhcp bootp": f"use udp.port == 67, or {_TSHARK}",
    "http http2 tls ssl ssh bgp ntp ptp stp lacp quic snmp smb2 nvme-tcp iscsi": (
        f"use its port or ethertype, or {_TSHARK}"
    ),
}


def instead(name: str) -> str | None:
    """Returns what to use for a field of Wireshark's that ibscope lacks, if it is a known one."""
    for starts, advice in _INSTEAD.items():
        if any(f"{name}.".lower().startswith(f"{start}.".lower()) for start in starts.split()):
            return advice
    return None


def _chain(found: list[int], upper: int) -> str:
    names = [_LAYERS[kind] for kind in found]
    if (name := protocols()[upper].name) not in ("", "ipoib"):
        names = [each for each in (*names, _UPPER_LAYERS.get(name, name)) if each not in ("", "data")]
    # An LRH, a GRH and a BTH are one protocol, but IP in IP is two.
    return ":".join(name for name, run in groupby(names) for _ in (run if name != "infiniband" else [name]))


def _protocols(batch: Batch) -> Column:
    spans = batch.spans[np.isin(batch.spans[:, slot.KIND], list(_LAYERS))]
    spans = spans[np.argsort(spans[:, slot.ROW], kind="stable")]
    found = spans[:, slot.KIND].astype(np.uint8).tobytes()
    edges = np.searchsorted(spans[:, slot.ROW], np.arange(len(batch) + 1)).tolist()
    keys = list(
        zip(map(found.__getitem__, map(slice, edges, edges[1:])), batch.upper_protocols.tolist(), strict=True)
    )
    chains = {key: _chain(list(key[0]), key[1]) for key in set(keys)}
    return Column(np.arange(len(batch)), objects([chains[key] for key in keys]))


def _hosts(name: str, batch: Batch) -> Column:
    field = header_fields.merged(name)
    rows, values = field.column(batch)
    return Column(rows, objects(text.texts(field, values)))


def _delta_displayed(batch: Batch) -> Column:
    previous = running.known(batch, running.DISPLAYED)
    rows = np.flatnonzero(batch.times != record.NO_TIME)
    return Column(rows, np.where(previous == record.NO_TIME, 0, batch.times - previous)[rows])


def _udp_streams(batch: Batch) -> Column:
    streams = running.known(batch, running.UDP_STREAM)
    return Column(np.nonzero(streams)[0], (streams[streams > 0] - 1).astype(np.uint64))


def _flagged(flags: int, batch: Batch) -> Column:
    rows = np.flatnonzero(running.known(batch, running.TCP_ANALYSIS) & flags)
    return Column(rows, np.ones(len(rows), np.uint64))


class Remark(NamedTuple):
    """One item of expert information."""

    row: int
    severity: int
    group: int
    protocol: str
    message: str

    @property
    def label(self) -> str:
        return f"Expert Info ({SEVERITIES[self.severity]}/{GROUPS[self.group]}): {self.message}"


def _remarks(batch: Batch) -> Iterator[Remark]:
    def at(rows: Indexes, severity: int, group: int, protocol: str, message: str) -> Iterator[Remark]:
        return (Remark(row, severity, group, protocol, message) for row in rows.tolist())

    rows, comments = FRAME_FIELDS["frame.comment"].column(batch)
    for row, comment in zip(rows.tolist(), comments.tolist(), strict=True):
        yield Remark(row, COMMENT, _COMMENTS, "Pkt_Comment", comment)
    rows, bits = header_fields.merged("tcp.flags").column(batch)
    for mask, value, severity, message in _TCP_MILESTONES:
        yield from at(rows[bits & np.uint64(mask) == value], severity, _SEQUENCE, "TCP", message)
    for flag, (severity, message) in _TCP_REMARKS.items():
        yield from at(_flagged(flag.value, batch).rows, severity, _SEQUENCE, "TCP", message)
    for name, protocol, checksum in (
        ("icrc", "InfiniBand", "ICRC"),
        ("vcrc", "InfiniBand", "VCRC"),
        ("mpa.crc", "IWARP_MPA", "MPA CRC"),
    ):
        rows, statuses = PROTOCOL_FIELDS[f"{name}.status"].column(batch)
        yield from at(rows[statuses == slot.BAD], ERROR, _CHECKSUM, protocol, f"Bad {checksum}")
    rows, reasons = FRAME_FIELDS["malformed"].column(batch)
    for row, reason in zip(rows.tolist(), reasons.tolist(), strict=True):
        yield Remark(row, ERROR, _MALFORMED, "Frame", f"Malformed packet: {reason}")


def remarks(batch: Batch) -> list[Remark]:
    """Returns the expert information in frame order. The batch must be ready to give `_ws.expert`."""
    found: list[Remark] = batch.cached(
        Remark, lambda batch: sorted(_remarks(batch), key=lambda each: each.row)
    )
    return found


def _expert(part: str, dtype: type, batch: Batch) -> Column:
    found = remarks(batch)
    return Column(
        np.array([each.row for each in found], np.int64),
        np.array([getattr(each, part) for each in found], dtype),
    )


def _fields() -> Iterator[Field]:
    yield Field(
        "frame.protocols", "The protocols in the frame, with colons between", "text", compute=_protocols
    )
    for name, label, type, compute in (
        (running.DISPLAYED, "Seconds since the previous frame that matched", "time", _delta_displayed),
        (running.UDP_STREAM, "Stream number", "uint", _udp_streams),
    ):
        yield Field(name, label, type, compute=compute, hindsight=frozenset([name]))
    for ip in ("ip", "ipv6"):
        for name, address, label in (
            ("host", "addr", "Either"),
            ("src_host", "src", "Source"),
            ("dst_host", "dst", "Destination"),
        ):
            yield Field(
                f"{ip}.{name}",
                f"{label} address, as text",
                "text",
                compute=partial(_hosts, f"{ip}.{address}"),
            )
    analysed = partial(Field, hindsight=frozenset([running.TCP_ANALYSIS]))
    yield analysed("tcp.analysis.flags", "Any of TCP's analysis flags", "bool", compute=partial(_flagged, -1))
    for flag, (_, label) in _TCP_REMARKS.items():
        yield analysed(
            f"tcp.analysis.{flag.name}".lower(), label, "bool", compute=partial(_flagged, flag.value)
        )
    yield analysed("_ws.expert", "Expert information", "text", compute=partial(_expert, "label", object))
    yield analysed(
        "_ws.expert.message", "Expert message", "text", compute=partial(_expert, "message", object)
    )
    for part, names in (("severity", SEVERITIES), ("group", GROUPS)):
        yield analysed(
            f"_ws.expert.{part}",
            f"Expert {part}",
            bits=32,
            enum=names,
            compute=partial(_expert, part, np.uint64),
        )


FIELDS = list(_fields())
