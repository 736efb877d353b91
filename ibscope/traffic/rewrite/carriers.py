"""Moves RDMA packets between native InfiniBand, RoCE v1 and RoCE v2. They must be unwrapped already."""

from collections import Counter
from dataclasses import dataclass, fields, replace

import numpy as np
from numpy.typing import NDArray

from ibscope.capture import constants as record
from ibscope.decode import constants as slot
from ibscope.decode import kinds
from ibscope.decode.batch import Batch
from ibscope.decode.decoder import Decoder
from ibscope.errors import CaptureError
from ibscope.traffic.endpoints.packets import FECN, IB_CNP, ROCE_CNP
from ibscope.traffic.rewrite import checksum_repair, frames
from ibscope.traffic.rewrite.roles import IPV4_MAPPED, offset
from ibscope.wire import numbers as n
from ibscope.wire import offsets
from ibscope.wire.inet import UDP_SIZE

_CARRIERS = {
    "ib": (n.IB_LOCAL, n.IB_GLOBAL),
    "rocev1": (n.ROCE_V1,),
    "rocev2": (n.ROCE_V2_IPV4, n.ROCE_V2_IPV6),
}
_HOSTS, _GROUPS = (198, 18), (239, 192)  # the networks that LIDs move into; the first is set aside for tests
_FIRST_GROUP_LID, _PERMISSIVE_LID = 0xC000, 0xFFFF
_HOPS = 64
_LONGEST = {"ib": 4 * 0x7FF - n.LRH_SIZE - n.GRH_SIZE, "rocev1": 0xFFFF, "rocev2": 0xFFFF - 28}
_PATHS = {
    kind: [
        (
            offset(kind, f"{path}local_lid"),
            offset(kind, f"{path}hop_limit"),
            offset(kind, f"{path}subnet_local"),
        )
        for path in paths
    ]
    for kind, paths in ((kinds.CM_REQ, ("prim_", "alt_")), (kinds.CM_LAP, ("",)))
}


@dataclass
class _Packets:
    """The facts that every carrier has about a packet, with a row for each packet."""

    rows: NDArray[np.int64]
    bth: NDArray[np.int64]
    size: NDArray[np.int64]  # from the BTH through the ICRC
    source: NDArray[np.uint8]  # The source GIDs, one in each row.
    destination: NDArray[np.uint8]
    traffic_class: NDArray[np.int64]
    flow: NDArray[np.int64]
    hops: NDArray[np.int64]
    is_renamed: NDArray[np.bool_]  # its GIDs were made from LIDs

    def take(self, chosen: NDArray[np.bool_]) -> "_Packets":
        return _Packets(*(getattr(self, each.name)[chosen] for each in fields(self)))

    def __len__(self) -> int:
        return len(self.rows)


class Converter:
    def __init__(self, target: str, decoder: Decoder, left_out: Counter[str]) -> None:
        self._target = target
        self._decoder = decoder
        self._left_out = left_out
        self._lids: dict[bytes, int] = {}
        self._next_lids = [1, _FIRST_GROUP_LID]

    def convert(self, batch: Batch) -> Batch | None:
        """Return the batch on the target carrier, or None if no frame is left."""
        kept, packets = self._choose(batch)
        if not kept.any():
            return None
        errors = checksum_repair.icrc_errors(batch)[packets.rows]
        records = replace(batch.records, data=bytearray(batch.data))
        self._adjust_transport(records.data, batch, packets)
        self._adjust_paths(records.data, batch, packets)
        # An ICRC that the snapshot cut cannot be carried over, so its first bytes go too.
        end = packets.bth + packets.size
        is_whole = end <= frames.ends(records)[packets.rows]
        stop = np.where(is_whole, end, np.minimum(frames.ends(records)[packets.rows], end - n.ICRC_SIZE))
        if self._target == "ib":
            heads, sizes = self._native_heads(batch, packets), None
            link, vcrc = record.LINK_INFINIBAND, n.VCRC_SIZE
        else:
            (heads, sizes), link, vcrc = self._roce_heads(batch, packets), record.LINK_ETHERNET, 0
        missing = end - stop + vcrc * ~is_whole
        records = frames.rebuilt(
            records, packets.rows, heads, (packets.bth, stop), missing, link, sizes, vcrc * is_whole
        )
        converted = self._decoder.decode(replace(records, table=records.table[kept]))
        checksum_repair.stamp(converted, np.cumsum(kept)[packets.rows] - 1, errors)
        return converted

    def _choose(self, batch: Batch) -> tuple[NDArray[np.bool_], _Packets]:
        """Return which frames stay, and the packets among them that change carrier."""
        facts, links = batch.facts, batch.records.table[:, record.LINK]
        carrier, is_native = facts[:, slot.CARRIER], links != record.LINK_ETHERNET
        kept = np.ones(len(batch), bool)

        def leave_out(reason: str, rows: NDArray[np.int64] | NDArray[np.bool_]) -> None:
            self._left_out[reason] += int(kept[rows].sum())
            kept[rows] = False

        if self._target == "ib":
            leave_out("not RoCE", ~is_native & (carrier == 0))
        else:
            leave_out("link-level", is_native & (carrier == 0))
        changes = (carrier != 0) & ~np.isin(carrier, _CARRIERS[self._target])
        leave_out("cut short before the BTH's end", changes & (facts[:, slot.BTH] == 0))
        packets = _read(batch, np.flatnonzero(changes & kept))
        if self._target != "ib":
            is_for_qp_0 = frames.numbers(batch.data, packets.bth + offsets.BTH_DESTQP, 3) == 0
            leave_out("subnet management (QP0)", packets.rows[is_native[packets.rows] & is_for_qp_0])
        fits = (packets.size >= n.BTH_SIZE + n.ICRC_SIZE) & (packets.size <= _LONGEST[self._target])
        leave_out("of an impossible length", packets.rows[~fits])
        return kept, packets.take(kept[packets.rows])

    def _adjust_transport(self, data: bytearray, batch: Batch, packets: _Packets) -> None:
        """Translate the CNP opcode and the congestion mark, which differ between carriers."""
        cells = np.frombuffer(data, np.uint8)
        is_cnp = np.isin(cells[packets.bth], (IB_CNP, ROCE_CNP))
        cells[packets.bth[is_cnp]] = ROCE_CNP if self._target == "rocev2" else IB_CNP
        marks = packets.bth + offsets.BTH_FECN
        if self._target == "ib":
            cells[marks[packets.traffic_class & 3 == n.ECN_CE]] |= FECN
            packets.traffic_class &= ~3
        else:
            is_marked = (batch.facts[packets.rows, slot.LRH] != 0) & (cells[marks] & FECN != 0)
            cells[marks[is_marked]] ^= FECN
            packets.traffic_class[is_marked] |= n.ECN_CE

    def _adjust_paths(self, data: bytearray, batch: Batch, packets: _Packets) -> None:
        """Rewrite the addresses inside CM messages, since a receiver checks them against its own."""
        if kinds.MAD not in batch.kinds:
            return
        indexes = np.full(len(batch), -1)
        indexes[packets.rows] = np.arange(len(packets))
        spans = batch.spans[np.isin(batch.spans[:, slot.KIND], (kinds.CM_REQ, kinds.CM_LAP, kinds.CM_IP))]
        for kind, row, start, stop, _, _ in spans[indexes[spans[:, slot.ROW]] >= 0].tolist():
            index = indexes[row]
            source, destination = packets.source[index].tobytes(), packets.destination[index].tobytes()
            message = data[start:stop].ljust(n.MAD_SIZE, b"\0")
            if kind == kinds.CM_IP:
                if packets.is_renamed[index] and message[1] >> 4 in (4, 6):
                    message[1], message[4:36] = 4 << 4, bytes(12) + source[12:] + bytes(12) + destination[12:]
            elif self._target == "ib" or batch.facts[row, slot.LRH]:
                for path in _PATHS[kind]:
                    self._adjust_path(
                        message, path, source + destination if packets.is_renamed[index] else None
                    )
            data[start:stop] = message[: stop - start]

    def _adjust_path(self, message: bytearray, path: tuple[int, int, int], gids: bytes | None) -> None:
        """Rewrite one CM path, which opens with two LIDs and two GIDs."""
        at, hops, subnet_local = path
        if not any(message[at : at + 36]):
            return
        lids = [_PERMISSIVE_LID] * 2
        if self._target == "ib":
            lids = [self._lid(bytes(message[gid : gid + 16])) for gid in (at + 4, at + 20)]
        elif gids:
            message[at + 4 : at + 36], message[hops] = gids, _HOPS
            message[subnet_local] &= ~0x08
        message[at : at + 4] = lids[0].to_bytes(2) + lids[1].to_bytes(2)

    def _lid(self, gid: bytes) -> int:
        """Return the GID's LID. LIDs are given out in order of appearance, as a subnet manager would."""
        if gid not in self._lids:
            is_group = gid[0] == 0xFF or (gid.startswith(IPV4_MAPPED) and gid[12] >> 4 == 0xE)
            if self._next_lids[is_group] == (_PERMISSIVE_LID if is_group else _FIRST_GROUP_LID):
                raise CaptureError(
                    "the capture has more addresses than InfiniBand has LIDs; choose some with -Y"
                )
            self._lids[gid] = self._next_lids[is_group]
            self._next_lids[is_group] += 1
        return self._lids[gid]

    def _native_heads(self, batch: Batch, packets: _Packets) -> NDArray[np.uint8]:
        """Build an LRH and a GRH for each packet. The GRH carries the packet's original addresses."""
        gids = np.concatenate([packets.source, packets.destination], axis=1).view("V16").ravel().tolist()
        lids = np.array([self._lids.get(gid) or self._lid(gid) for gid in gids], np.int64)
        start = batch.records.table[packets.rows, record.START]
        is_tagged = batch.facts[packets.rows, slot.ROUTE] > start + 14
        level = np.where(is_tagged, frames.numbers(batch.data, start + 14, 1), packets.traffic_class) >> 5
        words = (n.LRH_SIZE + n.GRH_SIZE + packets.size + 3) // 4
        lrh = (level << 4 | n.LNH_GRH, 2), (lids[1::2], 2), (words, 2), (lids[::2], 2)
        return frames.columns(len(packets), *lrh, _grh(packets, packets.size, n.IP_BTH))

    def _roce_heads(self, batch: Batch, packets: _Packets) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        count, start = len(packets), batch.records.table[packets.rows, record.START]
        is_native = batch.facts[packets.rows, slot.LRH] != 0
        # MACs and VLAN tags stay as they are.
        link_sizes = np.where(is_native, 12, _ethertype_places(batch)[packets.rows] - start)
        links = frames.octets(batch.data, start, int(link_sizes.max(initial=12)))
        links[is_native, :6] = _macs(packets.destination[is_native])
        links[is_native, 6:12] = _macs(packets.source[is_native])
        if self._target == "rocev1":
            routes = frames.columns(
                count, n.ETHERTYPE_ROCE.to_bytes(2), _grh(packets, packets.size, n.IP_BTH)
            )
            route_sizes = np.full(count, routes.shape[1])
        else:
            routes, route_sizes = _udp_routes(batch, packets)
        heads = frames.columns(count, links, routes)
        for size in np.unique(link_sizes[link_sizes < links.shape[1]]).tolist():
            heads[link_sizes == size, size : size + routes.shape[1]] = routes[link_sizes == size]
        return heads, link_sizes + route_sizes


def _ethertype_places(batch: Batch) -> NDArray[np.int64]:
    """Return the offset of the ethertype that follows each frame's tags."""
    places = batch.records.table[:, record.START] + 12
    tags = batch.spans[np.isin(batch.spans[:, slot.KIND], (kinds.VLAN, kinds.SERVICE_VLAN))]
    tags = tags[tags[:, slot.START] < batch.facts[tags[:, slot.ROW], slot.ROUTE]]
    return places + 4 * np.bincount(tags[:, slot.ROW], minlength=len(batch))


def _read(batch: Batch, rows: NDArray[np.int64]) -> _Packets:
    data = batch.data
    carrier, route, bth, lrh = batch.facts[rows][:, [slot.CARRIER, slot.ROUTE, slot.BTH, slot.LRH]].T.astype(
        np.int64
    )
    opening = frames.numbers(data, route, 4)
    packets = _Packets(
        rows,
        bth,
        np.where(
            carrier == n.ROCE_V1,
            frames.numbers(data, route + offsets.GRH_PAYLEN, 2),
            frames.numbers(data, bth - UDP_SIZE + offsets.UDP_LEN, 2) - UDP_SIZE,
        ),
        frames.octets(data, route + offsets.GRH_SGID, 16),
        frames.octets(data, route + offsets.GRH_DGID, 16),
        opening >> 20 & 255,
        opening & 0xFFFFF,
        frames.numbers(data, route + offsets.GRH_HOPLMT, 1),
        np.zeros(len(rows), bool),
    )
    if len(ipv4 := np.flatnonzero(carrier == n.ROCE_V2_IPV4)):
        at = route[ipv4]
        packets.source[ipv4] = frames.columns(
            len(at), IPV4_MAPPED, frames.octets(data, at + offsets.IPV4_SRC, 4)
        )
        packets.destination[ipv4] = frames.columns(
            len(at), IPV4_MAPPED, frames.octets(data, at + offsets.IPV4_DST, 4)
        )
        packets.traffic_class[ipv4], packets.flow[ipv4] = opening[ipv4] >> 16 & 255, 0
        packets.hops[ipv4] = frames.numbers(data, at + offsets.IPV4_TTL, 1)
    if (is_native := lrh != 0).any():
        packets.size[is_native] = (
            lrh + 4 * (frames.numbers(data, lrh + offsets.LRH_PKTLEN, 2) & 0x7FF) - bth
        )[is_native]
        is_local = carrier == n.IB_LOCAL
        packets.traffic_class[is_local], packets.flow[is_local] = (opening[is_local] >> 20 & 7) << 5, 0
        # A port is known by its LID, which all its packets have, unless its GID is an IP address anyway.
        has_ip = ~is_local & (_is_mapped(packets.source) | (packets.source[:, 0] >> 5 == 1))
        renamed = packets.is_renamed = is_native & ~has_ip
        packets.hops[renamed] = _HOPS
        packets.source[renamed] = _gids_for(frames.numbers(data, lrh[renamed] + offsets.LRH_SLID, 2))
        packets.destination[renamed] = _gids_for(frames.numbers(data, lrh[renamed] + offsets.LRH_DLID, 2))
    return packets


def _gids_for(lids: NDArray[np.int64]) -> NDArray[np.uint8]:
    networks = np.where(((lids >= _FIRST_GROUP_LID) & (lids < _PERMISSIVE_LID))[:, None], _GROUPS, _HOSTS)
    return frames.columns(len(lids), IPV4_MAPPED, networks.astype(np.uint8), (lids, 2))


def _is_mapped(gids: NDArray[np.uint8]) -> NDArray[np.bool_]:
    return np.asarray((gids[:, :12] == np.frombuffer(IPV4_MAPPED, np.uint8)).all(axis=1))


def _macs(gids: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return frames.derived_macs(gids[:, 12:], _is_mapped(gids) & (gids[:, 12] >> 4 == 0xE), gids[:, 0] == 0xFF)


def _grh(packets: _Packets, length: NDArray[np.int64], protocol: int) -> NDArray[np.uint8]:
    """Build each packet's GRH or IPv6 header, which have the same layout."""
    opening = 6 << 28 | packets.traffic_class << 20 | packets.flow
    fixed = (opening, 4), (length, 2), bytes([protocol]), (packets.hops, 1)
    return frames.columns(len(packets), *fixed, packets.source, packets.destination)


def _udp_routes(batch: Batch, packets: _Packets) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Build each packet's ethertype, IP and UDP headers, with their size. IPv4 is used if both GIDs allow."""
    count = len(packets)
    qps = frames.numbers(batch.data, packets.bth + offsets.BTH_DESTQP, 3)
    # As Linux does it: from the flow label, or failing that from a QP.
    spread = np.where(packets.flow, packets.flow ^ packets.flow >> 14, qps * 0x61C88647 >> 18) & 0x3FFF
    udp = frames.columns(
        count, (0xC000 | spread, 2), n.PORT_ROCE.to_bytes(2), (packets.size + UDP_SIZE, 2), bytes(2)
    )
    routes = frames.columns(
        count, n.ETHERTYPE_IPV6.to_bytes(2), _grh(packets, packets.size + UDP_SIZE, n.IP_UDP), udp
    )
    over_ipv4 = _is_mapped(packets.source) & _is_mapped(packets.destination)
    ipv4 = frames.columns(
        count,
        *(b"\x45", (packets.traffic_class, 1), (packets.size + 28, 2), b"\0\0\x40\0"),
        *((packets.hops, 1), bytes([n.IP_UDP, 0, 0]), packets.source[:, 12:], packets.destination[:, 12:]),
    )
    ipv4.view(">u2")[:, 5] = -ipv4.view(">u2").sum(axis=1, dtype=np.int64) % 0xFFFF
    short = frames.columns(count, n.ETHERTYPE_IPV4.to_bytes(2), ipv4, udp)
    routes[over_ipv4, : short.shape[1]] = short[over_ipv4]
    sizes = np.full(count, routes.shape[1], np.int64)
    sizes[over_ipv4] = short.shape[1]
    return routes, sizes
