"""Makes the frames of the wire from what the kernel hands over, so no port's offloads need to be off.

Linux takes off the outer VLAN tag, joins segments (GRO), and on a virtual port leaves both cutting up
and checksums to a device that never comes.
"""

import struct

from ibscope.native import be16, be32
from ibscope.wire import inet, offsets
from ibscope.wire import numbers as n
from ibscope.wire.inet import Layout, layout_of, repair_ip, repair_transport, tcp_data

# struct virtio_net_hdr: flags, the kind of segments, their size, and where a checksum starts and goes.
NOTE = struct.Struct("=BBxxHHH")
# struct tpacket_auxdata: the status, and the tag's value and type.
AUXILIARY = struct.Struct("=I12xHH")
_NEEDS_CHECKSUM, _HAS_TAG, _HAS_TAG_TYPE = 1, 0x10, 0x40
_CWR, _FIN_AND_PSH = 0x80, 0x09
_GRE_HAS_CHECKSUM = 0x80
_TUNNELS = (n.IP_UDP, n.IP_GRE, n.IP_IPV4, n.IP_IPV6)


def as_on_the_wire(data: bytes, auxiliary: bytes) -> list[bytes]:
    """Return the wire's frames for a packet from the kernel, whose `data` begins with a NOTE.

    Joined segments that follow IP options or extension headers give no frames.
    """
    flags, is_joined, size, start, offset = NOTE.unpack_from(data)
    frames = [data[NOTE.size :]]
    if is_joined and size:
        frames = _segments(frames[0], size, start if flags & _NEEDS_CHECKSUM else None)
    elif flags & _NEEDS_CHECKSUM:  # the field holds the pseudo-header's sum
        frame, at = frames[0], start + offset
        frames = [frame[:at] + (inet.checksum(frame[start:]) or 0xFFFF).to_bytes(2) + frame[at + 2 :]]
    status, value, kind = AUXILIARY.unpack(auxiliary)
    if status & _HAS_TAG:
        tag = struct.pack(">HH", kind if status & _HAS_TAG_TYPE else n.ETHERTYPE_VLAN, value)
        frames = [frame[:12] + tag + frame[12:] for frame in frames]
    return frames


def _segments(frame: bytes, size: int, checksum_start: int | None) -> list[bytes]:
    layout = layout_of(frame)
    if checksum_start and checksum_start > layout.transport and _carried(frame, layout) in _TUNNELS:
        return _tunnelled_segments(frame, layout, size, checksum_start)
    if not layout.protocol or checksum_start not in (None, layout.transport):
        return []
    transport, is_tcp = layout.transport, layout.protocol == n.IP_TCP
    data = tcp_data(frame, layout) if is_tcp else transport + inet.UDP_SIZE
    segments = []
    for index, start in enumerate(range(data, layout.end, size)):
        segment = bytearray(frame[:data] + frame[start : min(start + size, layout.end)])
        if is_tcp:
            sequence = be32(frame, transport + offsets.TCP_SEQ) + start - data
            struct.pack_into(">I", segment, transport + offsets.TCP_SEQ, sequence & 0xFFFFFFFF)
            segment[transport + 13] &= ~(_CWR * bool(index) | _FIN_AND_PSH * (start + size < layout.end))
        segments.append(_sealed(segment, layout, index))
    return segments


def _carried(frame: bytes | bytearray, layout: Layout) -> int | None:
    """Return the protocol that directly follows an IP header without options."""
    if len(layout.source) == 4:
        return frame[layout.ip + offsets.IPV4_PROTO] if frame[layout.ip] == inet.PLAIN_IPV4 else None
    return frame[layout.ip + offsets.IPV6_NH] if layout.ip else None


def _tunnelled_segments(frame: bytes, outer: Layout, size: int, transport: int) -> list[bytes]:
    """Cuts up the inner packet, whose TCP or UDP header is at `transport`, and wraps each piece again."""
    for version, ethertype, ip in (
        (4, n.ETHERTYPE_IPV4, transport - inet.IPV4_SIZE),
        (6, n.ETHERTYPE_IPV6, transport - inet.IPV6_SIZE),
    ):
        inner = ethertype.to_bytes(inet.ETHERNET_SIZE) + frame[ip:]
        if outer.transport <= ip < len(frame) and frame[ip] >> 4 == version:
            layout = layout_of(inner)
            if layout.protocol and layout.end == len(inner):
                return [
                    _sealed(bytearray(frame[:ip] + piece[layout.ip :]), outer, index)
                    for index, piece in enumerate(_segments(inner, size, None))
                ]
    return []


def _sealed(segment: bytearray, layout: Layout, index: int) -> bytes:
    """Gives a segment its own lengths, IP ID and checksums."""
    ip, transport, is_ipv4 = layout.ip, layout.transport, len(layout.source) == 4
    if is_ipv4:
        identification = be16(segment, ip + offsets.IPV4_ID) + index & 0xFFFF
        struct.pack_into(">HH", segment, ip + offsets.IPV4_LEN, len(segment) - ip, identification)
    else:
        struct.pack_into(">H", segment, ip + offsets.IPV6_PLEN, len(segment) - transport)
    if layout.protocol == n.IP_UDP:
        struct.pack_into(">H", segment, transport + offsets.UDP_LEN, len(segment) - transport)
    elif _carried(segment, layout) == n.IP_GRE and segment[transport] & _GRE_HAS_CHECKSUM:
        struct.pack_into(">H", segment, transport + 4, 0)
        struct.pack_into(">H", segment, transport + 4, inet.checksum(segment[transport:]))
    repair_ip(segment, layout)
    repair_transport(segment, layout._replace(end=len(segment)))
    return bytes(segment)
