"""An iWARP byte stream of known messages, which a test cuts into TCP segments."""

from itertools import accumulate, pairwise

from ibscope import layers as ib
from support.craft import conversation, segment

FIRST_SEQUENCE = 21  # its sequence number


class Stream:
    """Thirty messages, known by their MSN or tagged offset, which count from 1."""

    def __init__(self, random, crc=1, markers=0):
        self.opening = conversation([], ib.MPARequest(use_crc=crc), ib.MPAReply(use_crc=crc, markers=markers))
        self.payloads = [random.randbytes(random.choice((1, 8, 70, 600, 1300))) for _ in range(30)]
        self.data, self.edges = b"", [0]
        for number, payload in enumerate(self.payloads, 1):
            ddp = ib.DDPUntagged(msn=number) if number % 3 else ib.DDPTagged(stag=0x77, offset=number)
            fpdu = ib.FPDU(crc=None if crc else 0, stream_offset=len(self.data) if markers else None)
            self.data += bytes(fpdu / ddp / payload)
            self.edges.append(len(self.data))

    def cuts(self, random):
        steps = (random.choice((1, 3, 17, 100, 536, 1460, 4000)) for _ in self.data)
        return list(pairwise([0, *(at for at in accumulate(steps) if at < len(self.data)), len(self.data)]))

    def frames(self, cuts):
        return [segment(self.data[start:stop], FIRST_SEQUENCE + start) for start, stop in cuts]

    def check(self, packets):
        """The messages found, once it is sure that each is whole and is one that was sent."""
        found = []
        for packet in packets:
            assert "malformed" not in packet
            assert "bad" not in packet.values("mpa.crc.status")
            numbers = packet.values("ddp.msn") + packet.values("ddp.offset")
            if numbers and "frame.cut" not in packet:
                assert sorted(packet.values("data.data")) == sorted(
                    self.payloads[each - 1] for each in numbers
                )
            found += numbers
        assert len(found) == len(set(found))
        return sorted(found)
