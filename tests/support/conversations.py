"""Captures of given bytes between two hosts, as SENDs, as TCP segments or as CM's private data."""

from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.l2 import Ether

import ibscope
from ibscope.layers import BTH, MAD, RETH, ConnectRequest
from ibscope.layers.transport import DETH

HOSTS = ("192.0.2.1", "192.0.2.2")


def _from(host):
    return Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02") / IP(src=HOSTS[host], dst=HOSTS[1 - host])


def send(data, host=0, qp=0x20, psn=0, opcode=4):
    return _from(host) / UDP() / BTH(opcode=opcode, destqp=qp, psn=psn) / data


def write(data, address, key, host=0, qp=0x20, psn=0, opcode=10):
    return send(RETH(va=address, r_key=key, dmalen=len(data)) / data, host, qp, psn, opcode)


def request(port, private):
    body = ConnectRequest(service_id=0x0106 << 16 | port, qpn=0x20)
    opening = bytes(MAD() / body)[:164] + b"\0\x40".ljust(36, b"\0")
    return send(DETH(q_key=0x80010000, srcqp=1) / (opening + private).ljust(256, b"\0"), qp=1, opcode=0x64)


def stream(*said, port=50000):
    """Each is a host and its segment."""
    sent = [1, 1]
    for host, data in said:
        ports = (port, 18515)[:: 1 - 2 * host]
        yield _from(host) / TCP(sport=ports[0], dport=ports[1], flags="PA", seq=sent[host]) / data
        sent[host] += len(data)


def opened(tmp_path, packets, **options):
    ibscope.write(tmp_path / "said.pcap", list(packets))
    return ibscope.open(tmp_path / "said.pcap", **options)


def protocols(capture):
    """Each frame's, or None."""
    return [next(iter(packet.values("upper")), None) for packet in capture]


def values(packet, prefix, expected):
    return {name: packet[f"{prefix}.{name}"] for name in expected}
