"""Management datagrams, crafted with the layers."""

import ibscope
from ibscope.layers import BTH, DETH, LRH, MAD

SECOND = 1000


class Wire:
    """Times are in milliseconds."""

    def __init__(self, folder):
        self._path = folder / "management.pcap"
        self.packets = []

    def send(self, time, source, destination, datagram):
        packet = LRH(slid=source, dlid=destination) / BTH(psn=len(self.packets)) / DETH() / datagram
        packet.time = 1 + time / 1000
        self.packets.append(packet)

    def ask(self, time, transaction, body, method=1, to=2, **fields):
        self.send(time, 1, to, MAD(method=method, transactionid=transaction, **fields) / body)

    def answer(self, time, transaction, body, method=0x81, by=2, **fields):
        self.send(time, by, 1, MAD(method=method, transactionid=transaction, **fields) / body)

    def exchange(self, time, transaction, body, method=1, status=0, peer=2, **fields):
        self.ask(time, transaction, body, method, peer, **fields)
        self.answer(
            time + 0.1,
            transaction,
            body,
            0x81 if method == 2 else method | 0x80,
            peer,
            status=status,
            **fields,
        )

    def capture(self):
        ibscope.write(self._path, self.packets)
        return ibscope.open(self._path)

    def findings(self):
        return [each for each in self.capture().diagnose().findings if not each.code.startswith("capture-")]

    def verdict(self):
        return [(each.code, each.severity) for each in self.findings()]


def subnet_of(capture):
    return next(each.data for each in capture.diagnose().reports if each.topic == "subnet")
