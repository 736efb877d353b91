"""What sniffers, mirrors and careless merging do to a capture, without removing any packet."""

import struct
from typing import NamedTuple

from ibscope.analysis.passes import Passes
from ibscope.capture import constants as record
from ibscope.capture.reader import Reader
from ibscope.capture.writer import open_writer
from ibscope.decode import constants as slot


class Packet(NamedTuple):
    data: bytes
    link: int
    time: int
    length: int
    side: int  # which of two queues or taps saw it; a host's packets all have the same
    number: int  # in the clean capture


def load(path):
    """Return a capture's packets, with the hosts dealt to the two sides in turn."""
    sources = [
        bytes(batch.data[start : start + size])
        for batch in Passes(path).batches()
        for start, size in batch.facts[:, [slot.SOURCE, slot.ADDRESS]].tolist()
    ]
    sides = {source: at % 2 for at, source in enumerate(dict.fromkeys(sources))}
    with Reader(path) as reader:
        rows = [
            (each.packet(row), *each.table[row, [record.LINK, record.TIME, record.LENGTH]].tolist())
            for each in reader
            for row in range(len(each))
        ]
    return [
        Packet(*row, sides[source], at + 1)
        for at, (row, source) in enumerate(zip(rows, sources, strict=True))
    ]


def save(packets, path):
    with open_writer(path) as writer:
        for each in packets:
            writer.add(each.data, each.link, each.time, each.length)
    return path


def by_time(packets):
    return sorted(packets, key=lambda each: each.time)


def _grown(packet, data):
    return packet._replace(data=data, length=packet.length + len(data) - len(packet.data))


def mirrored(packets, chance):
    return [copy for each in packets for copy in (each, each)]


def routed(packets, chance):
    """Each IPv4 packet of RoCE or iWARP is seen again a while later, behind a router."""
    delay, copies = chance.choice([2_000, 100_000]), []
    for each in packets:
        data = bytearray(each.data)
        at = 18 if data[12:14] == b"\x81\x00" else 14
        if each.link == record.LINK_ETHERNET and data[at - 2 : at] == b"\x08\x00" and data[at + 9] in (6, 17):
            data[:12], data[at + 8] = bytes.fromhex("02aa00000001 02aa00000002"), data[at + 8] - 1
            checksum = int.from_bytes(data[at + 10 : at + 12]) + 0x100
            data[at + 10 : at + 12] = (checksum % 0xFFFF).to_bytes(2)
            copies.append(each._replace(data=bytes(data), time=each.time + delay))
    return by_time(packets + copies)


def wrapped(packets, chance):
    """Ethernet frames come through VXLAN on Linux's port or Geneve, or get a VN-Tag."""
    port, header = chance.choice([(8472, "0800000000000700"), (6081, "0000655800000700"), (None, "")])

    def wrap(frame, length):
        if not port:
            return frame[:12] + bytes.fromhex("892600010002") + frame[12:]
        ip = struct.pack("!BxH4xBB2x4B4B", 0x45, length + 36, 64, 17, 198, 51, 100, 1, 198, 51, 100, 2)
        udp = struct.pack("!HHH2x", 50000, port, length + 16)
        return bytes.fromhex("02bb00000001 02bb00000002 0800") + ip + udp + bytes.fromhex(header) + frame

    return [
        _grown(each, wrap(each.data, each.length)) if each.link == record.LINK_ETHERNET else each
        for each in packets
    ]


def skewed(packets, chance, by=None):
    """One side's clock is off, and the two sides are merged by time."""
    by = by or chance.choice([-30_000, -5_000, 5_000, 30_000])
    return by_time([each._replace(time=each.time + by * each.side) for each in packets])


def stepped_back(packets, chance):
    at, by = chance.randrange(1, max(len(packets), 2)), chance.choice([10**9, 3600 * 10**9])
    return packets[:at] + [each._replace(time=each.time - by) for each in packets[at:]]


def batched(packets, chance):
    size = chance.choice([8, 64])
    return [each for _, each in sorted(enumerate(packets), key=lambda pair: (pair[0] // size, pair[1].side))]


def appended(packets, chance):
    return sorted(packets, key=lambda each: each.side, reverse=chance.random() < 0.5)


def misrotated(packets, chance):
    """The capture was written as four files, which were appended in another order."""
    size = -(-len(packets) // 4)
    files = [packets[at : at + size] for at in range(0, len(packets), size)]
    chance.shuffle(files)
    return [each for file in files for each in file]


def untimed(packets, chance):
    return [each._replace(time=0) for each in packets]


# In the order in which they happen to a packet
DEFECTS = [routed, mirrored, wrapped, skewed, stepped_back, batched, appended, misrotated, untimed]
