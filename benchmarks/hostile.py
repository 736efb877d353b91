"""Measures `diagnose` on floods and hostile input: python benchmarks/hostile.py [--scale 0.1] [SHAPE...]

docs/reference/performance.md holds the results.
"""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from itertools import count, islice
from random import Random
from typing import NamedTuple

from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.l2 import Ether
from scapy.packet import Packet

from harness import IBSCOPE, Cost, measure, row, table
from ibscope import layers as ib
from ibscope.capture import blocks
from ibscope.capture.constants import LINK_ETHERNET, LINK_INFINIBAND
from ibscope.layers.sa import SA, SAPathRecord
from ibscope.wire import offsets

_PACKETS = 1_000_000
_SPACING_NS = 50_000
_SOURCE, _SEQUENCE, _QP, _PSN, _MAD, _CM = 27, 38, 47, 51, 62, 86  # places in a frame
_Frame = tuple[bytes, int]  # what is captured, and the length on the wire


def _hosts(is_reversed: bool = False) -> Packet:
    ends = (2, 1) if is_reversed else (1, 2)
    macs = [f"02:00:00:00:00:0{end}" for end in ends]
    return Ether(src=macs[0], dst=macs[1]) / IP(src=f"10.0.0.{ends[0]}", dst=f"10.0.0.{ends[1]}")


class _Template:
    """A frame to patch. `cut` bytes are left out at its end, so that its CRC need not be made anew."""

    def __init__(self, packet: Packet, cut: int = 0) -> None:
        self._length = len(bytes(packet))
        self._data = bytearray(bytes(packet)[: self._length - cut])

    def made(self, *changes: tuple[int, int, int]) -> _Frame:
        """Each change is a place, a size and a value."""
        for at, size, value in changes:
            self._data[at : at + size] = (value % (1 << 8 * size)).to_bytes(size)
        return bytes(self._data), self._length


def _roce(opcode: str, body: Packet | bytes, is_reversed: bool = False, cut: int = 4) -> _Template:
    return _Template(_hosts(is_reversed) / UDP(sport=0xC000) / ib.BTH(opcode=opcode, destqp=9) / body, cut)


def _write(cut: int = 4) -> _Template:
    return _roce("RC WRITE Only", ib.RETH(dmalen=8) / bytes(8), cut=cut)


def _answer(syndrome: int) -> _Template:
    return _roce("RC Acknowledge", ib.AETH(syndrome=syndrome), True)


def _qps() -> Iterator[_Frame]:
    write, ack, random = _write(), _answer(0x1F), Random(1)
    for qp in count(2):
        psn = random.getrandbits(24)
        yield from (each.made((_QP, 3, qp), (_PSN, 3, psn)) for each in (write, ack))


def _hosts_unanswered() -> Iterator[_Frame]:
    write = _write()
    for packet in count():
        yield write.made((_SOURCE, 3, 3 + packet // 2), (_PSN, 3, 7))


def _naks() -> Iterator[_Frame]:
    write, nak = _write(), _answer(0x60)
    for psn in count():
        yield from (write.made((_PSN, 3, psn)), write.made((_PSN, 3, psn + 1)), nak.made((_PSN, 3, psn + 1)))
        yield nak.made((_PSN, 3, psn + 1))


def _psns() -> Iterator[_Frame]:
    write, ack, random = _write(), _answer(0x1F), Random(1)
    while True:
        yield from (each.made((_PSN, 3, random.getrandbits(24))) for each in (write, ack))


def _icrcs() -> Iterator[_Frame]:
    write = _write(0)
    return (write.made((_PSN, 3, psn)) for psn in count(1))


def _mad(body: Packet, is_reversed: bool = False) -> _Template:
    return _Template(
        _hosts(is_reversed) / UDP() / ib.BTH(opcode="UD SEND Only", destqp=1) / ib.DETH() / body, 4
    )


def _requests(body: Packet) -> Iterator[_Frame]:
    mad = _mad(body)
    return (mad.made((_PSN, 3, each), (_MAD + 8, 8, each), (_CM, 4, each)) for each in count(1))


def _setups() -> Iterator[_Frame]:
    request, ready = _mad(ib.MAD() / ib.ConnectRequest()), _mad(ib.MAD() / ib.ReadyToUse())
    reply = _mad(ib.MAD() / ib.ConnectReply(), True)
    for each in count(2):
        ids = (_MAD + 8, 8, each), (_CM, 4, each)
        yield request.made((_PSN, 3, 2 * each), *ids, (_CM + offsets.CM_REQ_QPN, 3, each))
        yield reply.made((_PSN, 3, each), *ids, (_CM + 4, 4, each), (_CM + offsets.CM_REP_QPN, 3, each))
        yield ready.made((_PSN, 3, 2 * each + 1), *ids, (_CM + 4, 4, each))


def _paths() -> Iterator[_Frame]:
    """On InfiniBand, RDMA-CM on each of 1,000 hosts asks for paths to the others."""

    def message(method: int) -> _Template:
        query = ib.MAD(method=method) / SA(componentmask=0x1_180F) / SAPathRecord()
        return _Template(
            ib.LRH(slid=1, dlid=1) / ib.BTH(opcode="UD SEND Only", destqp=1) / ib.DETH() / query, 6
        )

    query, answer, mad, record = message(0x01), message(0x81), 28, 84
    for each in count():
        asker, other = 2 + each % 1000, 2 + each // 1000 % 1000
        both = (17, 3, each), (mad + 8, 8, each), (record + 16, 8, other), (record + 32, 8, asker)
        yield query.made(*both, (offsets.LRH_SLID, 2, asker))
        yield answer.made(
            *both, (offsets.LRH_DLID, 2, asker), (record + 40, 2, other), (record + 42, 2, asker)
        )


def _pauses() -> Iterator[_Frame]:
    pause = _Template(Ether(src="02:00:00:00:00:01", dst="01:80:c2:00:00:01", type=0x8808) / bytes(46))
    return (pause.made((8, 4, each), (14, 4, 0x01010008), (24, 2, 0xFFFF)) for each in count())


def _segment(body: Packet | bytes, flags: str = "PA", is_reversed: bool = False) -> _Template:
    ports = (4420, 40000) if is_reversed else (40000, 4420)
    return _Template(_hosts(is_reversed) / TCP(sport=ports[0], dport=ports[1], flags=flags, ack=21) / body)


def _holes(step: int) -> Iterator[_Frame]:
    fpdu = bytes(ib.FPDU() / ib.DDPTagged(stag=1) / bytes(100))
    yield _segment(bytes(ib.MPARequest())).made((_SEQUENCE, 4, 1))
    yield _segment(bytes(ib.MPAReply()), is_reversed=True).made((_SEQUENCE, 4, 1))
    segment = _segment(fpdu)
    yield from (segment.made((_SEQUENCE, 4, 21 + each * len(fpdu))) for each in count(1, step))


def _streams(body: bytes) -> Iterator[_Frame]:
    syn, data = _segment(b"", "S"), _segment(body)
    for each in count(3):
        yield from (syn.made((_SOURCE, 3, each)), data.made((_SOURCE, 3, each), (_SEQUENCE, 4, 1)))


class Shape(NamedTuple):
    title: str
    frames: Callable[[], Iterator[_Frame]]
    link: int = LINK_ETHERNET


_SA_QUERY = bytes.fromhex("01030201") + bytes(12) + b"\0\x35" + bytes(238)
SHAPES = {
    "qps": Shape("A new RoCE connection every two packets", _qps),
    "iwarp": Shape("A new iWARP connection every two packets", lambda: _streams(bytes(ib.MPARequest()))),
    "hosts": Shape("A new, unanswered host every two packets", _hosts_unanswered),
    "naks": Shape("A NAK for every request", _naks),
    "psns": Shape("Random PSNs", _psns),
    "icrcs": Shape("Every ICRC bad", _icrcs),
    "cm": Shape("Unanswered CM requests", lambda: _requests(ib.MAD() / ib.ConnectRequest())),
    "setups": Shape("CM requests, replies and confirmations", _setups),
    "mads": Shape("Unanswered SA queries", lambda: _requests(_SA_QUERY)),
    "paths": Shape("Answered SA queries on InfiniBand", _paths, link=LINK_INFINIBAND),
    "pauses": Shape("Each PFC frame from a new port", _pauses),
    "hole": Shape("A TCP hole that never fills", lambda: _holes(1)),
    "holes": Shape("A TCP hole before every segment", lambda: _holes(2)),
    "tcp": Shape("A new TCP connection every two packets", lambda: _streams(b"GET / HTTP/1.1\r\n\r\n....")),
}


def records(shape: Shape, packets: int) -> Iterator[bytes]:
    """Yields the parts of a pcap file."""
    yield blocks.pcap_header(shape.link, True)
    for number, frame in enumerate(islice(shape.frames(), packets)):
        yield blocks.pcap_record(*frame, 10**18 + _SPACING_NS * number, True)


def _cost(shape: Shape, packets: int) -> Cost:
    with tempfile.NamedTemporaryFile(prefix="ibscope-benchmark-") as file:
        file.writelines(records(shape, packets))
        file.flush()
        return measure([*IBSCOPE, "diagnose", file.name])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", metavar="SHAPE", help=f"any of {', '.join(SHAPES)}; default all")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the packet counts")
    arguments = parser.parse_args()
    if unknown := set(arguments.shapes) - set(SHAPES):
        parser.error(f"there is no shape {unknown.pop()}")
    table("hostile: `diagnose`", "Shape", "Packets", "Seconds", "CPU seconds", "CPU µs a packet", "Peak MB")
    for shape in map(SHAPES.__getitem__, arguments.shapes or SHAPES):
        packets = max(int(_PACKETS * arguments.scale), 1)
        seconds, cpu, megabytes = _cost(shape, packets)
        costs = (f"{each:.1f}" for each in (seconds, cpu, 1e6 * cpu / packets))
        row(shape.title, f"{packets:,}", *costs, f"{megabytes:,.0f}")


if __name__ == "__main__":
    main()
