"""A fleet's captures, one for each host and each by its own clock, packed without the generator."""

import ipaddress
import random
import struct
from collections import defaultdict

from ibscope.wire.checksums import icrc
from ibscope.wire.numbers import ROCE_V2_IPV4

US, MS = 1000, 1_000_000
_WRITE_ONLY, _ACKNOWLEDGE, _ACK, _SEQUENCE_NAK = 0x0A, 0x11, 0x1F, 0x60
_ONE_WAY = 4 * US


def address(host):
    """Hosts are numbers, 250 to a subnet."""
    return f"10.0.{host // 250}.{host % 250 + 1}"


def _frame(source, destination, port, opcode, qp, psn, rest):
    body = struct.pack(">BBHII", opcode, 0, 0xFFFF, qp, psn % 2**24) + rest
    ends = (ipaddress.ip_address(address(host)).packed for host in (source, destination))
    packet = struct.pack(">BBHHHBBH4s4s", 0x45, 0, 32 + len(body), 0, 0x4000, 64, 17, 0, *ends)
    packet += struct.pack(">4H", port, 4791, 12 + len(body), 0) + body
    macs = struct.pack(">HIHIH", 0x200, destination, 0x200, source, 0x800)
    return macs + packet + icrc(packet, ROCE_V2_IPV4, 0, 28, len(packet)).to_bytes(4, "little")


class Simulation:
    def __init__(self, seed=0):
        self.chance = random.Random(seed)
        self.seen = defaultdict(list)  # by host: times and frames
        self._qp = 0x10

    def connect(self, source, destination, count=4, lost=(), is_dead=False, port=None, times=None, delay=0):
        """One-packet WRITEs, of which those numbered in `lost` go missing once. The last cannot."""
        self._qp += 2
        qp, first = self._qp, self.chance.randrange(2**24)
        port = port or self.chance.randrange(49152, 65536)

        def carry(ends, time, frame, arrives=True):
            self.seen[ends[0]].append((time, frame))
            if arrives:
                self.seen[ends[1]].append((time + _ONE_WAY + delay, frame))

        def write(time, number, arrives=True):
            rest = struct.pack(">QII", 64 * number, 7, 64) + bytes(64)
            frame = _frame(source, destination, port, _WRITE_ONLY, qp, first + number, rest)
            carry((source, destination), time, frame, arrives)

        def answer(time, number, syndrome=_ACK):
            rest = struct.pack(">I", syndrome << 24 | number + (syndrome == _ACK))
            frame = _frame(destination, source, port, _ACKNOWLEDGE, qp + 1, first + number, rest)
            carry((destination, source), time + _ONE_WAY + delay + US, frame)

        if is_dead:
            for attempt in range(8):
                write(67 * MS * attempt, 0, arrives=False)
            return
        numbers = iter(range(count))
        for number in numbers:
            time = times[number] if times else (100 * US + 3 * delay) * number
            if number in lost:
                write(time, number, arrives=False)
                write(time + US, number + 1)
                answer(time + US, number, _SEQUENCE_NAK)
                write(time + 60 * US, number)
                time, number = time + 61 * US, next(numbers)
            write(time, number)
            answer(time, number)

    def ring(self, hosts, steps=16, holds=None):
        """Each host sends again once it has the last step's data, and has worked on it for its hold."""
        ready, times = dict.fromkeys(hosts, 0), defaultdict(list)
        for _ in range(steps):
            for host in hosts:
                times[host].append(
                    ready[host] + (holds or {}).get(host, 0) + self.chance.randrange(20 * US, 60 * US)
                )
            for before, host in zip([hosts[-1], *hosts], hosts, strict=False):
                ready[host] = max(times[before][-1] + _ONE_WAY, times[host][-1])
        for before, host in zip([hosts[-1], *hosts], hosts, strict=False):
            self.connect(before, host, steps, times=times[before])

    def capture(self, host):
        start = 1_700_000_000 * 10**9 + self.chance.randrange(3600 * 10**9)
        records = (
            struct.pack("<4I", *divmod(start + time, 10**9), len(frame), len(frame)) + frame
            for time, frame in sorted(self.seen[host], key=lambda each: each[0])
        )
        return struct.pack("<IHHiIII", 0xA1B23C4D, 2, 4, 0, 0, 65535, 1) + b"".join(records)

    def write(self, folder):
        folder.mkdir(exist_ok=True)
        for host in self.seen:
            (folder / f"host{host:04}.pcap").write_bytes(self.capture(host))
        return folder


def mesh(hosts, bad=None, reach=3, seed=0):
    """Each host sends to the next few. What goes to the bad one loses a packet."""
    simulation = Simulation(seed)
    for source in range(hosts):
        for step in range(1, reach + 1):
            destination = (source + step) % hosts
            simulation.connect(source, destination, lost=[1] * (destination == bad))
    return simulation
