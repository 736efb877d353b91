"""Writes a connection's story a packet at a time, on any carrier, to be diagnosed."""

from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import IPv6

import ibscope
from ibscope import layers as ib
from support.craft import link_of, opened, pcap, quick, route, transport

US, MS = 1000, 1_000_000
MTU = 1024


class Dialogue:
    """Host 1's QP 0x11 asks and host 2's 0x12 answers. PSNs are relative. Methods return their frame."""

    def __init__(self, carrier="ipv4", base=100):
        self.carrier, self.base = carrier, base
        self.frames, self.times = [], []
        self.now = 10**18
        self.gap = 5 * US
        self.qps = 0x11, 0x12
        self.defaults = {}

    def wait(self, nanoseconds):
        self.now += nanoseconds

    def add(self, packet):
        self.now += self.gap
        self.frames.append(bytes(packet))
        self.times.append(self.now)
        return len(self.frames)

    def build(self, side, opcode, psn, size=0, **fields):
        hosts, qp, psn = (1 + side, 2 - side), self.qps[1 - side], (self.base + psn) % 2**24
        opcode = opcode if opcode.split()[0] in ("UC", "UD", "XRC", "RoCE", "IB") else f"RC {opcode}"
        fields = self.defaults | fields
        if self.carrier == "ipv4" and fields.keys() <= _QUICK:
            return quick(*hosts, opcode, qp, psn, size, **fields)
        below = route(self.carrier, *hosts)
        for layer, name, given in (
            (IP, "tos", "tos"),
            (IPv6, "tc", "tos"),
            (ib.GRH, "tclass", "tos"),
            (UDP, "sport", "sport"),
        ):
            if layer in below and given in fields:
                below[layer].setfieldval(name, fields[given])
        fields = {name: value for name, value in fields.items() if name not in ("tos", "sport")}
        return below / transport(opcode, b"\xee" * size, destqp=qp, psn=psn, **fields)

    def ask(self, opcode, psn, size=0, **fields):
        return self.add(self.build(0, opcode, psn, size, **fields))

    def answer(self, opcode, psn, size=0, **fields):
        return self.add(self.build(1, opcode, psn, size, **fields))

    def write(self, *psns, size=MTU, **fields):
        """A one-packet WRITE on each PSN. Returns the first's frame."""
        frames = [
            self.ask("WRITE Only", psn, size, **{"va": abs(psn) * MTU, "r_key": 7} | fields) for psn in psns
        ]
        return frames[0]

    def ack(self, psn, syndrome=0x1F, **fields):
        return self.answer("Acknowledge", psn, syndrome=syndrome, **fields)

    def exchange(self, *psns, size=MTU):
        for psn in psns:
            self.write(psn, size=size)
            self.ack(psn)

    def retry(self, send, times=7, after=67 * MS):
        frames = []
        for _ in range(times):
            self.wait(after)
            frames.append(send())
        return frames

    def manage(self, side, message, **fields):
        psn = len(self.frames)
        return self.add(
            route(self.carrier, 1 + side, 2 - side) / ib.BTH(psn=psn) / ib.DETH(**fields) / ib.MAD() / message
        )

    def data(self, **options):
        return pcap(self.frames, link_of(self.carrier), nanoseconds=True, times=self.times, **options)

    def diagnose(self, **options):
        return opened(self.data()).diagnose(**options)

    def only(self, code, severity=None, **options) -> ibscope.Finding:
        """The one error or warning there is, or the note of this code if there is none."""
        findings = self.diagnose(**options).findings
        serious = faults(findings) or [each for each in findings if each.code == code]
        assert [each.code for each in serious] == [code], findings
        assert severity in (None, serious[0].severity)
        return serious[0]

    def codes(self, **options):
        return {finding.code for finding in self.diagnose(**options).findings}

    def faults(self, **options):
        return [finding.code for finding in faults(self.diagnose(**options).findings)]


_QUICK = {"va", "r_key", "dmalen", "syndrome", "msn", "q_key", "srcqp", "ackreq", "p_key", "tos", "sport"}


def faults(findings):
    return [finding for finding in findings if finding.severity != "note"]
