"""Counts the IP that IPoIB carries, by LIDs and mode. Only a capture of the InfiniBand link shows those."""

import numpy as np

from ibscope.analysis.arrays import Integers
from ibscope.analysis.protocols.ipoib.subnet import Group, Packets, Subnet
from ibscope.decode import constants as slot
from ibscope.decode import gather, kinds, registry, text
from ibscope.decode.batch import Batch, Mask
from ibscope.decode.headers import addresses
from ibscope.wire import groups, mad, offsets
from ibscope.wire import numbers as n

_DISCOVERY = range(133, 138)  # ICMPv6 types; like ARP, they say nothing of the mode
_SGID_AT, _DGID_AT = n.LRH_SIZE + offsets.GRH_SGID, n.LRH_SIZE + offsets.GRH_DGID
_OPENING = 12  # bytes, up to the IP length


def count_packets(subnet: Subnet, batch: Batch, is_sound: Mask) -> None:
    def numbers(starts: Integers, offset: int, bits: int) -> Integers:
        return gather.numbers(batch.data, starts, offset, bits).astype(np.int64)

    counts = is_sound & (batch.facts[:, slot.LRH] > 0) & (batch.facts[:, slot.BTH] > 0)
    rows, types = registry.field("icmpv6.type").column(batch)
    counts[rows[np.isin(types, _DISCOVERY)]] = False
    spans = batch.spans[gather.find(batch.spans, kinds.IPOIB, _OPENING)]
    ethertypes = numbers(spans[:, slot.START], 0, 16)
    kept = counts[spans[:, slot.ROW]] & np.isin(ethertypes, (n.ETHERTYPE_IPV4, n.ETHERTYPE_IPV6))
    rows, starts = spans[kept, slot.ROW], spans[kept, slot.START]
    if not len(rows):
        return
    is_v4 = ethertypes[kept] == n.ETHERTYPE_IPV4
    sizes = np.where(is_v4, numbers(starts, 48, 16), numbers(starts, 64, 16) + 40) + groups.ENCAPSULATION_SIZE
    lrh, bth = batch.facts[rows, slot.LRH], batch.facts[rows, slot.BTH]
    sources, destinations = numbers(lrh + offsets.LRH_SLID, 0, 16), numbers(lrh + offsets.LRH_DLID, 0, 16)
    partitions = numbers(bth + offsets.BTH_P_KEY, 1, 15)
    is_connected = numbers(bth, 0, 3) != n.UD_SEND_ONLY >> 5
    is_multicast = (destinations >= mad.FIRST_MULTICAST_LID) & (
        batch.facts[rows, slot.CARRIER] == n.IB_GLOBAL
    )
    keys = sources << 32 | destinations << 16 | partitions << 1 | is_connected
    group_ends = np.zeros(len(rows), np.int64)  # groups can share a LID
    group_ends[is_multicast] = numbers(lrh[is_multicast] + _DGID_AT + 8, 0, 64)
    order = np.lexsort((rows, group_ends, keys))
    edges = np.flatnonzero((np.diff(keys[order]) != 0) | (np.diff(group_ends[order]) != 0)) + 1
    for members in sorted(np.split(order, edges), key=lambda each: rows[each[0]]):
        first, biggest = members[0], members[sizes[members].argmax()]
        source, partition, at = int(sources[first]), int(partitions[first]), int(lrh[first])
        if not is_multicast[first]:
            key = source, int(destinations[first]), partition, bool(is_connected[first])
            packets = subnet.entry(subnet.unicast, key, Packets)
        elif groups.group_of(mgid := bytes(batch.data[at + _DGID_AT : at + _DGID_AT + 16])):
            sender = bytes(batch.data[at + _SGID_AT : at + _DGID_AT]), partition
            packets = subnet.entry(subnet.multicast, (sender, mgid), Packets)
            packets.source_lid = source
            group = subnet.entry(subnet.groups, mgid, Group)
            group.mlid = group.mlid or int(destinations[first])
        else:
            continue
        if not packets.count:
            packets.first_frame = int(batch.numbers[rows[first]])
            if batch.facts[rows[first], slot.TOP] != kinds.IPOIB:  # or its addresses were not captured
                packets.source, packets.destination = map(text.address, addresses(batch, int(rows[first])))
        packets.count += len(members)
        packets.last_frame = int(batch.numbers[rows[members[-1]]])
        if sizes[biggest] > packets.largest:
            packets.largest, packets.largest_frame = int(sizes[biggest]), int(batch.numbers[rows[biggest]])
