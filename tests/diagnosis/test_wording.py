"""What `diagnose` says of captures that have very little in them."""

import subprocess
import sys

from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether
from scapy.utils import wrpcap

from ibscope.layers import AETH, BTH


def diagnosed(psns, path, acknowledged=()):
    """The words printed for SENDs with these PSNs, in a capture without times."""
    ether = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
    packets = [
        ether
        / IP(src="192.0.2.1", dst="192.0.2.2", id=at)
        / UDP(sport=50000, dport=4791)
        / BTH(opcode=4, destqp=17, psn=psn)
        / bytes(8)
        for at, psn in enumerate(psns, 1)
    ]
    back = Ether(src=ether.dst, dst=ether.src) / IP(src="192.0.2.2", dst="192.0.2.1")
    for psn in acknowledged:
        ack = back / UDP(sport=50000, dport=4791) / BTH(opcode=17, destqp=18, psn=psn) / AETH(msn=psn)
        packets.insert(psns.index(psn) + 1, ack)
    for packet in packets:
        packet.time = 0
    wrpcap(str(path), packets)
    command = [sys.executable, "-m", "ibscope", "diagnose", "--all", str(path)]
    return " ".join(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())


def test_one_packet_is_singular(tmp_path):
    assert "1 packet; 1 is RDMA" in diagnosed([1], tmp_path / "one.pcap")


def test_no_wait_is_given_where_there_are_no_times(tmp_path):
    text = diagnosed([*range(1, 9), *range(3, 12)], tmp_path / "untimed.pcap", acknowledged=[11, 2, 1])
    assert "went back once, first to PSN 3, and the capture has no NAK" in text
