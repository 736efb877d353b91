"""Frames inside mirrors, tunnels, tags, IP fragments and sFlow."""

import struct
from ipaddress import ip_address

from scapy.layers.inet import IP, UDP, fragment
from scapy.layers.inet6 import IPv6, IPv6ExtHdrFragment, fragment6
from scapy.layers.l2 import GRE, Ether

MACS = bytes.fromhex("02aabbccdd01 02aabbccdd02")
LINK = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
OUTER = LINK / IP(src="198.51.100.1", dst="198.51.100.2")
OUTER_6 = LINK / IPv6(src="2001:db8::1", dst="2001:db8::2")
AGENT = ip_address("203.0.113.77").packed
ERSPAN = bytes.fromhex("1000000100000000")


def write(psn, size=64, tos=2):
    transport = struct.pack(">BxHIIQII", 0x0A, 0xFFFF, 0x12, psn, 0, 0, size) + bytes(size + 4)
    packet = IP(src="10.77.88.1", dst="10.77.88.2", tos=tos) / UDP(sport=50000, dport=4791, chksum=0)
    return MACS + b"\x08\x00" + bytes(packet / transport)


def over_udp(port, payload):
    return bytes(OUTER / UDP(sport=50000, dport=port) / payload)


def tagged(tag):
    return lambda frame: frame[:12] + bytes.fromhex(tag) + frame[12:]


def words(*values):
    return struct.pack(f">{len(values)}I", *values)


def sample(frame, kind=1, reason=259):
    head = frame[:128] + bytes(-len(frame[:128]) % 4)
    raw = words(1, 16 + len(head), 1, len(frame) + 4, 4, len(frame[:128])) + head
    fixed = {1: (1, 7, 512, 0, 0, 7, 9), 3: (1, 0, 7, 512, 0, 0, 0, 7, 0, 9), 5: (1, 0, 7, 0, 7, 9, reason)}
    body = words(*fixed[kind], 2) + words(1002, 16, 1) + AGENT + words(24, 24) + raw
    return words(kind, len(body)) + body


def sflow(*samples):
    return over_udp(6343, words(5, 1) + AGENT + words(0, 1, 1, len(samples)) + b"".join(samples))


WRAPPERS = {
    "nvidia": lambda frame: bytes(OUTER / GRE(proto=0x8949) / (AGENT * 5 + bytes(2) + frame)),
    "nvidia-bare": lambda frame: bytes(OUTER / GRE(proto=0x8949) / frame),
    "arista": tagged("d28b 0001 0010 6553f100 000007d0"),
    "arista-48": tagged("d28b 0001 0020 f100 000007d0"),
    "vntag": tagged("8926 80050007"),
    "geneve": lambda frame: over_udp(6081, bytes.fromhex("02006558 00000500 01020301") + AGENT + frame),
    "vxlan": lambda frame: over_udp(8472, bytes.fromhex("08000000 00000500") + frame),
    "mpls": lambda frame: frame[:12] + bytes.fromhex("8847 00064040 00065b3f") + frame[14:],
    "pseudowire": lambda frame: bytes(LINK)[:12] + bytes.fromhex("8847 00064140 00000000") + frame,
    "sflow": lambda frame: sflow(words(2, 4, 0), sample(frame)),
}


def fragmented(frame, number, outer=OUTER):
    gre = GRE(proto=0x88BE, seqnum_present=1) / (ERSPAN + frame)
    if IP in outer:
        packet = outer / gre
        packet[IP].id = number
        return [bytes(each) for each in fragment(packet, 1400)]
    return [
        bytes(each) for each in fragment6(outer / IPv6ExtHdrFragment(id=number, nh=47) / bytes(gre), 1400)
    ]


def erspan_3(frame, ticks, granularity):
    header = struct.pack(">IIHH", 0x20000001, ticks % (1 << 32), 0, granularity << 1)
    return bytes(OUTER / GRE(proto=0x22EB, seqnum_present=1) / (header + frame))
