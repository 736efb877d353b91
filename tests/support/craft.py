"""Packets and files for tests. Files are packed here, not by the writer under test."""

import io
import struct

from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Ether

import ibscope
from ibscope.capture.reader import Reader
from ibscope.layers import BTH, GRH, LRH, MPAReply, MPARequest
from ibscope.layers.transport import EXTENSION_HEADERS
from ibscope.wire.checksums import icrc
from ibscope.wire.numbers import ROCE_V2_IPV4
from ibscope.wire.opcodes import OPCODES

CARRIERS = ("ipv4", "ipv6", "rocev1", "ib", "ib-global")
_OPCODE_VALUES = {opcode.name: value for value, opcode in OPCODES.items()}


def ether(source=1, destination=2):
    # With a MAC left out, Scapy would ask the network for it.
    return Ether(src=f"02:00:00:00:00:{source:02x}", dst=f"02:00:00:00:00:{destination:02x}")


def route(carrier="ipv4", source=1, destination=2):
    """The headers under a BTH, between two hosts known by number."""
    if carrier == "ipv4":
        return ether(source, destination) / IP(src=f"192.0.2.{source}", dst=f"192.0.2.{destination}") / UDP()
    gids = f"2001:db8::{source}", f"2001:db8::{destination}"
    if carrier == "ipv6":
        return ether(source, destination) / IPv6(src=gids[0], dst=gids[1]) / UDP()
    link = ether(source, destination) if carrier == "rocev1" else LRH(slid=source, dlid=destination)
    return link if carrier == "ib" else link / GRH(sgid=gids[0], dgid=gids[1])


def transport(opcode, payload=b"", **fields):
    """A BTH with the headers that its opcode calls for. Each field goes to the first header that has it."""
    packet = BTH(opcode=opcode)
    for name in OPCODES[packet.opcode].headers:
        packet /= EXTENSION_HEADERS[name]()
    for name, value in fields.items():
        packet.setfieldval(name, value)
    return packet / payload if payload else packet


def quick(source, destination, opcode, qp, psn, size=0, **fields):
    """A RoCE v2 frame without Scapy, for tests that need thousands. Hosts are numbers up to 254."""
    opcode = _OPCODE_VALUES.get(opcode, opcode)
    get = fields.get
    headers = {
        "RETH": struct.pack(">QII", get("va", 0), get("r_key", 0), get("dmalen", size)),
        "ATOMICETH": struct.pack(">QI16x", get("va", 0), get("r_key", 0)),
        "AETH": struct.pack(">I", get("syndrome", 0x1F) << 24 | get("msn", 0)),
        "DETH": struct.pack(">II", get("q_key", 0), get("srcqp", 2)),
    }
    sizes = {"ATOMICACKETH": 8, "CNP": 16}
    body = b"".join(headers.get(name) or bytes(sizes.get(name, 4)) for name in OPCODES[opcode].headers)
    body += b"\xee" * size + bytes(-size % 4)
    flags, psn = -size % 4 << 4, get("ackreq", 0) << 31 | psn % 2**24
    body = struct.pack(">BBHII", opcode, flags, get("p_key", 0xFFFF), qp, psn) + body
    hosts = 0xC0000200 + source, 0xC0000200 + destination
    ip = struct.pack(">BBHHHBBHII", 0x45, get("tos", 0), 32 + len(body), 0, 0x4000, 64, 17, 0, *hosts)
    packet = ip + struct.pack(">4H", get("sport", 49152), 4791, 12 + len(body), 0) + body
    macs = bytes([2, 0, 0, 0, 0, destination, 2, 0, 0, 0, 0, source, 8, 0])
    return macs + packet + icrc(packet, ROCE_V2_IPV4, 0, 28, len(packet)).to_bytes(4, "little")


def segment(data, sequence, flags="PA", reverse=False, ack=1, ports=(40000, 7471)):
    ends = (2, 1) if reverse else (1, 2)
    sport, dport = reversed(ports) if reverse else ports
    tcp = TCP(sport=sport, dport=dport, seq=sequence % 2**32, ack=ack % 2**32, flags=flags, chksum=0)
    return bytes(ether(*ends) / IP(src=f"192.0.2.{ends[0]}", dst=f"192.0.2.{ends[1]}") / tcp / bytes(data))


def conversation(fpdus, request=None, reply=None):
    """A TCP handshake, the MPA start-up, and then a segment from the client for each FPDU."""
    request, reply = bytes(request or MPARequest()), bytes(reply or MPAReply())
    frames = [segment(b"", 0, "S", ack=0), segment(b"", 0, "SA", reverse=True), segment(request, 1)]
    frames.append(segment(reply, 1, reverse=True, ack=1 + len(request)))
    sequence = 1 + len(request)
    for data in map(bytes, fpdus):
        frames.append(segment(data, sequence, ack=1 + len(reply)))
        sequence += len(data)
    return frames


def link_of(carrier):
    return 247 if carrier.startswith("ib") else 1


def pcap(packets, link=1, snap=None, order="<", nanoseconds=False, times=None):
    """Times are nanoseconds; by default the packets are 1 µs apart."""
    parts = [struct.pack(f"{order}IHHqII", 0xA1B23C4D if nanoseconds else 0xA1B2C3D4, 2, 4, 0, 65535, link)]
    for number, packet in enumerate(map(bytes, packets)):
        seconds, fraction = divmod(times[number] if times else 10**18 + 1000 * number, 10**9)
        fraction = fraction if nanoseconds else fraction // 1000
        parts += [
            struct.pack(f"{order}IIII", seconds, fraction, len(packet[:snap]), len(packet)),
            packet[:snap],
        ]
    return b"".join(parts)


def block(kind, body, order="<"):
    body += bytes(-len(body) % 4)
    size = struct.pack(f"{order}I", len(body) + 12)
    return struct.pack(f"{order}I", kind) + size + body + size


def option(code, value, order="<"):
    return struct.pack(f"{order}HH", code, len(value)) + value + bytes(-len(value) % 4)


def section(order="<"):
    return block(0x0A0D0D0A, struct.pack(f"{order}IHHq", 0x1A2B3C4D, 1, 0, -1), order)


def interface(link=1, options=b"", order="<"):
    return block(1, struct.pack(f"{order}HHI", link, 0, 0) + options, order)


def enhanced(packet, ticks=0, number=0, options=b"", order="<"):
    data = bytes(packet)
    head = struct.pack(f"{order}5I", number, ticks >> 32, ticks & 0xFFFFFFFF, len(data), len(data))
    return block(6, head + data + bytes(-len(data) % 4) + options, order)


def opened(data, **options):
    return ibscope.open(io.BytesIO(data), **options)


def decoded(packets, link=1, snap=None, **options):
    return list(opened(pcap(packets, link, snap), **options))


def saved(folder, data, name="test.pcap"):
    path = folder / name
    path.write_bytes(data)
    return path


def write_fpdu(size, last=True):
    """An FPDU of an RDMA Write, with a CRC field of zero."""
    return struct.pack(">HBBIQ", 14 + size, 0x81 | 0x40 * last, 0x40, 0x1234, 0) + bytes(size + 4)


def packets_of(path):
    with Reader(path) as reader:
        return [records.packet(row) for records in reader for row in range(len(records))]
