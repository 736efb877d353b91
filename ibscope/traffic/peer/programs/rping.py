"""rping, of librdmacm.

The client names a buffer of text, which the server READs. It then names another, into which the server WRITEs
the text back. The server follows each with a SEND that says to go on.
"""

import struct
from itertools import cycle, islice

from ibscope.traffic.endpoints.verbs import Region, Work
from ibscope.traffic.peer.roles import Buffer, Job, Program, Refused, Role
from ibscope.traffic.peer.rounds import Rounds
from ibscope.traffic.scenario.schema import Flow

LARGEST = 0xFFFF  # rping's own limit
_ADVERT = struct.Struct(">QII")  # address, key and size
_LETTERS = bytes(range(ord("A"), ord("z") + 1))
_USUAL_SIZE = 64


def _text(number: int, size: int) -> bytes:
    """Return a ping's text. Only its last byte is zero, since the server returns it as a C string."""
    first = number % len(_LETTERS)
    letters = bytes(islice(cycle(_LETTERS), first, first + size))
    return (b"rdma-ping-%d: " % number + letters)[: size - 1] + b"\0"


class Client(Rounds):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        flow = job.flow
        self.source, self.sink = (flow.address, flow.rkey), (flow.address ^ 1 << 20, flow.rkey ^ 0x100)
        self.application.receive_size = _ADVERT.size
        self._sent = b""
        self._returned: bytearray | None = None

    def _offer(self, place: tuple[int, int], content: bytes | bytearray, right: str) -> bytes:
        address, key = place
        self.application.memory.regions[key] = Region(address, len(content), content, frozenset([right]))
        return _ADVERT.pack(address, key, len(content))

    def prepare(self, work: Work) -> None:
        self._sent, self._returned = _text(self.totals.messages, max(work.size, 1)), None
        work.data, work.size = self._offer(self.source, self._sent, "read"), _ADVERT.size

    def hear(self, data: bytes, now: int) -> None:
        if self._returned is None:
            self._returned = bytearray(len(self._sent))
            advert = self._offer(self.sink, self._returned, "write")
            self.application.work.post(Work("send", len(advert), advert, now))
        else:
            self.end_round(self._sent, bytes(self._returned), now)


class Server(Role):
    def hear_request(self, private: bytes) -> None:
        self.set_aside(2 * LARGEST)
        application = self.application
        application.receive_size, application.on_received = _ADVERT.size, self._on_advert
        application.work.on_fetched = lambda work, offset, data: self._take(data)
        self._text: bytearray | None = None
        self._is_busy = False  # True from a client's advert until the server tells it to go on.

    def _on_advert(self, data: bytes, now: int) -> None:
        if len(data) != _ADVERT.size or self._is_busy:
            self.problem = "the client does not behave as rping does"
            return
        address, key, size = _ADVERT.unpack(data)
        try:
            Buffer(key, address, size).checked()
        except Refused as refusal:
            self.problem = str(refusal)
            return
        self._is_busy = True
        if size > LARGEST:
            self.problem = f"the client offers {size:,} bytes, and rping takes at most {LARGEST:,}"
        elif self._text is None:
            self._text = bytearray()
            self._post(Work("read", size, address=address, key=key, on_done=self._go_on))
        else:
            text, self._text = bytes(self._text.partition(b"\0")[0] + b"\0")[:size], None
            self.count_payload(text)
            self.totals.messages += 1
            self._post(Work("write", len(text), text, address=address, key=key, on_done=self._go_on))

    def _take(self, data: bytes) -> None:
        if self._text is not None and len(self._text) + len(data) <= LARGEST:
            self._text += data
            self.count_payload(data)

    def _go_on(self, now: int) -> None:
        self._is_busy = False
        self._post(Work("send", _ADVERT.size, bytes(_ADVERT.size)))

    def _post(self, work: Work) -> None:
        self.application.work.post(work)


class Rping(Program):
    name = "rping"
    client, server = Client, Server
    meaning = "librdmacm's ping by SEND, READ and WRITE, with the data verified"
    port = 7174
    ops = ("send",)
    defaults = {"size": _USUAL_SIZE}

    def objection(self, flow: Flow) -> str | None:
        return f"takes at most {LARGEST:,} bytes; lower --size" if flow.size.largest > LARGEST else None

    def server_command(self, flow: Flow) -> str:
        size = f" -S {flow.size.largest}" * (flow.size.largest > _USUAL_SIZE)
        return "rping -s" + " -a ::0" * (":" in str(flow.dst)) + " -P" * (flow.qps > 1) + size


PROGRAMS = [Rping()]
