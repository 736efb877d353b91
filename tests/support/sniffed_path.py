"""A path of sniffers between two hosts that go back N, which knows what really happened on it.

It shares no code with the generator or the analysis but the ICRC.
"""

import heapq
import struct
from collections import Counter
from dataclasses import dataclass, field
from itertools import count
from random import Random

from ibscope.wire.checksums import icrc
from ibscope.wire.numbers import ROCE_V2_IPV4

START_NS = 1_700_000_000 * 10**9
_SPACING_NS, _TIMEOUT_NS, _WINDOW, _MESSAGE = 20_000, 2_000_000, 16, 4
_CALM_NS = 50_000  # a capture is known to run only from its first packet


@dataclass
class Sniffer:
    offset: int = 0
    ppm: float = 0
    drop: float = 0
    snap: int = 9999
    vlan: int = 0
    copies: int = 1
    during: tuple = (0, 1e18)  # nanoseconds from the start
    qps: tuple = range(99)
    records: list = field(default_factory=list)
    missed: int = 0


@dataclass
class Stretch:
    """Before, between or after the sniffers. All but `loss_back` happen toward the responder."""

    delay: int = 5000
    loss: float = 0
    loss_back: float = 0
    dies: float = 1e18
    ce: float = 0
    late: float = 0
    dscp: int = 0
    routed: bool = False


class SniffedPath:
    """`truth` counts by (what, stretch); stretch 1 lies between the first two sniffers."""

    def __init__(self, sniffers, stretches=None, seed=0, packets=400, qps=2, counts_ids=False):
        self.sniffers, self.truth = sniffers, Counter()
        self.stretches = [(stretches or {}).get(at, Stretch()) for at in range(len(sniffers) + 1)]
        self._chance, self._events, self._order = Random(seed), [], count()
        self._ids, self._packets = count(1, int(counts_ids)), packets
        self._next, self._acked, self._expected, self._tries, self._heard = ([0] * qps for _ in range(5))
        self._has_naked = [False] * qps
        for qp in range(qps):
            self._at(1000 * qp, self._tick, qp)
        while self._events:
            self.now, _, action, arguments = heapq.heappop(self._events)
            action(*arguments)

    def _at(self, time, action, *arguments):
        heapq.heappush(self._events, (time, next(self._order), action, arguments))

    def _tick(self, qp):
        if self._acked[qp] == self._packets or self._tries[qp] > 7:
            return
        if self.now - self._heard[qp] > _TIMEOUT_NS:
            self._next[qp], self._heard[qp] = self._acked[qp], self.now
            self._tries[qp] += 1
        if (number := self._next[qp]) < min(self._acked[qp] + _WINDOW, self._packets):
            self._next[qp] += 1
            self._send(qp, number, None)
        self._at(self.now + _SPACING_NS, self._tick, qp)

    def _send(self, qp, number, syndrome):
        packet = {"qp": qp, "number": number, "syndrome": syndrome, "id": next(self._ids) % 65536}
        self._cross(packet | {"ttl": 64, "tos": 26 << 2 | 2}, 0 if syndrome is None else len(self.sniffers))

    def _cross(self, packet, at):
        stretch, chance, is_onward = self.stretches[at], self._chance.random, packet["syndrome"] is None
        is_lost = chance() < (stretch.loss if is_onward else stretch.loss_back) or self.now > stretch.dies
        if is_lost and self.now > _CALM_NS:
            self.truth["lost" if is_onward else "lost back", at] += 1
            return
        delay = stretch.delay + self._chance.randrange(400)
        packet["ttl"] -= stretch.routed
        if is_onward and chance() < stretch.ce:
            self.truth["ce", at] += packet["tos"] & 3 != 3
            packet["tos"] |= 3
        if is_onward and stretch.dscp:
            self.truth["dscp", at] += 1
            packet["tos"] = stretch.dscp << 2 | packet["tos"] & 3
        if is_onward and chance() < stretch.late:
            self.truth["late", at] += 1
            delay += 300_000
        self._at(self.now + delay, self._reach, packet, at if is_onward else at - 1)

    def _reach(self, packet, point):
        if point == len(self.sniffers):
            self._respond(packet["qp"], packet["number"])
        elif point < 0:
            self._hear(packet["qp"], packet["number"], packet["syndrome"])
        else:
            self._sniff(packet, point)
            self._cross(packet, point + (packet["syndrome"] is None))

    def _respond(self, qp, number):
        if number > self._expected[qp]:
            if not self._has_naked[qp]:
                self._send(qp, self._expected[qp], 0x60)
            self._has_naked[qp] = True
            return
        if number == self._expected[qp]:
            self._expected[qp], self._has_naked[qp] = number + 1, False
        if number % _MESSAGE == _MESSAGE - 1:
            self._send(qp, self._expected[qp] - 1, 0x1F)

    def _hear(self, qp, number, syndrome):
        self._heard[qp], self._tries[qp] = self.now, 0
        self._acked[qp] = max(self._acked[qp], number + (syndrome != 0x60))
        self._next[qp] = self._acked[qp] if syndrome == 0x60 else max(self._next[qp], self._acked[qp])

    def _sniff(self, packet, point):
        sniffer = self.sniffers[point]
        if not sniffer.during[0] <= self.now < sniffer.during[1] or packet["qp"] not in sniffer.qps:
            return
        if self._chance.random() < sniffer.drop:
            sniffer.missed += 1
            return
        frame = _frame(packet, sniffer.vlan)
        for copy in range(sniffer.copies):
            time = START_NS + sniffer.offset + round(self.now * (1 + sniffer.ppm / 1e6)) + 100 * copy
            head = struct.pack("<4I", *divmod(time, 10**9), min(len(frame), sniffer.snap), len(frame))
            sniffer.records.append(head + frame[: sniffer.snap])

    def save(self, folder, each_file=None):
        """a.pcap, b.pcap and so on; or, rotated, a-0.pcap, a-1.pcap. Returns their names."""
        paths = []
        for name, sniffer in zip("abcdef", self.sniffers, strict=False):
            size = each_file or len(sniffer.records) or 1
            for part, first in enumerate(range(0, len(sniffer.records) or 1, size)):
                paths.append(folder / (f"{name}-{part}.pcap" if each_file else f"{name}.pcap"))
                header = struct.pack("<IHH4I", 0xA1B23C4D, 2, 4, 0, 0, 65535, 1)
                paths[-1].write_bytes(header + b"".join(sniffer.records[first : first + size]))
        return list(map(str, paths))


def _frame(packet, vlan):
    qp, number, syndrome = packet["qp"], packet["number"], packet["syndrome"]
    hosts = [bytes([192, 0, 2, 1]), bytes([192, 0, 2, 2])][:: 1 if syndrome is None else -1]
    psn, step = (0xFFFF80 + 100_000 * qp + number) % (1 << 24), number % _MESSAGE
    if syndrome is None:
        opcode, rest = (0, 1, 1, 2)[step], bytes(256)
    else:
        opcode, rest = 17, struct.pack(">I", syndrome << 24 | (number + 1) // _MESSAGE)
    target, asks = 0x10 + 2 * qp + (syndrome is not None), opcode == 2
    body = struct.pack(">BBHII", opcode, 0, 0xFFFF, target, asks << 31 | psn) + rest
    ip = struct.pack(
        ">BBHHHBBH", 0x45, packet["tos"], 32 + len(body), packet["id"], 0x4000, packet["ttl"], 17, 0
    )
    inner = ip + b"".join(hosts) + struct.pack(">4H", 0xC000 + qp, 4791, 12 + len(body), 0) + body
    inner += struct.pack("<I", icrc(inner, ROCE_V2_IPV4, 0, 28, len(inner)))
    macs = b"".join(bytes([2, 0, 0, 0, packet["ttl"], host[3]]) for host in reversed(hosts))
    return macs + (struct.pack(">HH", 0x8100, vlan) if vlan else b"") + b"\x08\x00" + inner
