"""Addresses in headers that have no fixed layout: capture headers, sFlow, ARP, ND, LLDP and Terminate."""

import numpy as np

from ibscope.decode import constants as slot
from ibscope.decode import kinds
from ibscope.decode.layouts import HEADER_SIZES
from ibscope.traffic.rewrite.draft import Draft, Header
from ibscope.traffic.rewrite.roles import Role, offset
from ibscope.wire import inet, offsets, sflow
from ibscope.wire import numbers as n

_IPOIB_ADDRESS_SIZE = 20  # a cooked header has its first 8 bytes, with the QP number

_ICMP_WITHOUT_ADDRESS = (0, 3, 8, 11)  # Echoes, unreachable and time exceeded have no address in word two.
_ROUTER_ADVERTISEMENT = 134
_ND_LINK_ADDRESSES, _ND_PREFIX, _ND_MTU = (1, 2), 3, 5
_LLDP_CHASSIS, _LLDP_PORT, _LLDP_TTL, _LLDP_CAPABILITIES, _LLDP_MANAGEMENT, _LLDP_VENDOR = 1, 2, 3, 7, 8, 127
_LLDP_MACS = ((_LLDP_CHASSIS, 4), (_LLDP_PORT, 3))
_DCBX = tuple(
    map(bytes.fromhex, ["0080c208", "0080c209", "0080c20a", "0080c20b", "0080c20c", "001b2101", "001b2102"])
)


def rewrite_ordinary(draft: Draft) -> None:
    if Role.IPV4 in draft.changes:
        _group_macs(draft)
    for kind, handler in _HANDLERS.items():
        for header in draft.headers(kind):
            handler(header)
    for header in draft.headers(kinds.SFLOW, slot.LIMIT):
        _sflow(header)
    if draft.hides:
        spans = draft.spans(kinds.ERF)
        for row, start, stop in spans[spans[:, slot.NOTE] > HEADER_SIZES[kinds.ERF] + 2, 1:4].tolist():
            header = Header(draft, row, start, stop)
            for at in range(HEADER_SIZES[kinds.ERF], len(header) - 7, 8):
                header.keep(at, 1)  # an extension header's type, which chains them


def _group_macs(draft: Draft) -> None:
    """Make each IP multicast group's MAC end as the group's new address does."""
    facts = draft.batch.facts
    is_group = np.frombuffer(draft.old, np.uint8).take(facts[:, slot.ETHERNET], mode="clip") & 1
    rows = np.flatnonzero(is_group & (facts[:, slot.ETHERNET] > 0))
    for ethernet, at, size in facts[rows][:, [slot.ETHERNET, slot.DESTINATION, slot.ADDRESS]].tolist():
        old, new = (_mac_of(bytes(data[at : at + size])) for data in (draft.old, draft.new))
        if old and new and old != new and draft.old[ethernet : ethernet + 6] == old:
            draft.new[ethernet : ethernet + 6] = new


def _mac_of(group: bytes) -> bytes | None:
    is_ipv4_group = len(group) == Role.IPV4.size and group[0] >> 4 == 0xE
    return (
        inet.group_mac(group) if is_ipv4_group or (len(group) == Role.GID.size and group[0] == 0xFF) else None
    )


def _cooked(header: Header) -> None:
    header.keep(14, 2)
    if header.number(4, 2) == Role.MAC.size:
        header.change(Role.MAC, 6)
    elif header.number(4, 2) == _IPOIB_ADDRESS_SIZE:
        header.change(Role.QP, 7)


def _cooked_2(header: Header) -> None:
    if header.number(11) == Role.MAC.size:
        header.change(Role.MAC, 12)
    elif header.number(11) == _IPOIB_ADDRESS_SIZE:
        header.change(Role.QP, 13)


def _ipoib_capture(header: Header) -> None:
    header.keep(20, 1)
    header.change(Role.QP, 21)
    if header.number(0) >> 4 == 6:  # If this is no GRH, its first half is stale memory.
        header.keep(0, 4)
        header.change(Role.QP, 5)


def _sflow(header: Header) -> None:
    """Change the agent, and keep what frames the samples. Their packets are edited as rows of their own."""
    data, start = header.draft.old, header.start
    if len(header) < 8:
        return
    size = sflow.header_size(data, start)
    header.change(Role.IPV4 if header.number(7) == 1 else Role.GID, 8)
    header.keep(size - 16, 16)
    for kind, at, stop in sflow.entries(data, start + size, header.stop):
        fixed = sflow.fixed_size(kind)
        header.keep(at - start, min(fixed or 8, stop - at))
        for record, head, limit in sflow.entries(data, at + fixed, stop) if fixed else ():
            header.keep(head - start, min(24 if record == n.SFLOW_RAW_HEADER else 8, limit - head))


def _geneve(header: Header) -> None:
    """Keep each option's class, type and length. Its value may be an address."""
    at = 8
    while at < len(header):
        header.keep(at, 4)
        at += 4 + 4 * (header.number(at + 3) & 31)


def _arp(header: Header) -> None:
    hardware, protocol = header.read(offsets.ARP_HWLEN, 2)
    for at in (offsets.ARP_HWSRC, offsets.ARP_HWSRC + hardware + protocol):
        if hardware == Role.MAC.size:
            header.change(Role.MAC, at)
        if protocol == Role.IPV4.size:
            header.change(Role.IPV4, at + hardware)


def _icmp(header: Header) -> None:
    if header.number(0) in _ICMP_WITHOUT_ADDRESS:
        header.keep(4, 4)


def _icmpv6(header: Header) -> None:
    message = header.number(0)
    header.keep(4, 12 if message == _ROUTER_ADVERTISEMENT else 4)
    if message >= inet.ND_SOLICITATION:
        header.change(Role.GID, 8, 24)
    if message == inet.ND_SOLICITATION:
        _follow_target(header)


def _follow_target(header: Header) -> None:
    """Make a solicitation's group address and MAC end as its new target does."""
    draft, target = header.draft, header.read(offsets.ICMPV6_TGT, 16)
    destination, ethernet = draft.batch.facts[header.row, [slot.DESTINATION, slot.ETHERNET]].tolist()
    ending = header.changed(Role.GID, target)[13:]
    if draft.old[destination : destination + 16] == inet.solicited_node_group(target):
        draft.new[destination + 13 : destination + 16] = ending
        if ethernet and draft.old[ethernet : ethernet + 6] == b"\x33\x33\xff" + target[13:]:
            draft.new[ethernet + 3 : ethernet + 6] = ending


def _nd_option(header: Header) -> None:
    option, words = header.read(0, 2)
    if option in _ND_LINK_ADDRESSES and words == 1:
        header.change(Role.MAC, 2)
    elif option == _ND_PREFIX:
        header.keep(2, 10)
        header.change(Role.PREFIX, 16)
    elif option == _ND_MTU:
        header.keep(4, 4)


def _lldp(header: Header) -> None:
    at = 0
    while at < len(header) and (opening := header.number(at, 2)):
        kind, value = opening >> 9, header.part(at + 2, opening & 0x1FF)
        header.keep(at, 2)
        if kind in (_LLDP_CHASSIS, _LLDP_PORT):
            value.keep(0, 1)
            if (kind, value.number(0)) in _LLDP_MACS:
                value.change(Role.MAC, 1)
        elif kind in (_LLDP_TTL, _LLDP_CAPABILITIES):
            value.keep(0, 4)
        elif kind == _LLDP_MANAGEMENT:
            value.keep(0, 2)
            if role := {5: Role.IPV4, 7: Role.MAC, 17: Role.GID}.get(value.number(0)):
                value.change(role, 2)
        elif kind == _LLDP_VENDOR:
            value.keep(0, len(value) if value.read(0, 4) in _DCBX else 4)
        at += 2 + (opening & 0x1FF)


def _terminate(header: Header) -> None:
    """Edit an iWARP Terminate, which may quote the length and headers of the segment that caused it."""
    if not header.number(2) & 0x40:
        return
    header.keep(4, 4)
    if header.number(6) & n.DDP_TAGGED:
        header.change(Role.TAGGED, 8)
        return
    header.change(Role.R_KEY, 8)
    header.keep(12, 12)
    if header.number(2) & 0x20 and header.number(7) & 15 == n.RDMAP_READ_REQUEST:
        header.change(Role.TAGGED, 24, 40)
        header.keep(36, 4)


def _tid_rdma(header: Header) -> None:
    header.change(Role.QP, offset(kinds.OPA_TID, "verbs_qp"))


_HANDLERS = {
    kinds.OPA_TID: _tid_rdma,
    kinds.COOKED: _cooked,
    kinds.COOKED_2: _cooked_2,
    kinds.IPOIB_CAPTURE: _ipoib_capture,
    kinds.GENEVE: _geneve,
    kinds.ARP: _arp,
    kinds.ICMP: _icmp,
    kinds.ICMPV6: _icmpv6,
    kinds.ND_OPTION: _nd_option,
    kinds.LLDP: _lldp,
    kinds.TERMINATE: _terminate,
}
