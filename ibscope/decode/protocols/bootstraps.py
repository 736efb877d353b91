"""What perftest, the ibv_*_pingpong programs and NCCL say over TCP before they use RDMA."""

from ibscope.decode.dispatch.message import Message
from ibscope.decode.dispatch.protocol import TCP, Cut, Protocol
from ibscope.decode.layouts import KINDS
from ibscope.wire import bootstraps, nccl

_SIZES = {
    bootstraps.PERFTEST_LOCAL_SIZE: KINDS["PERFTEST_LOCAL"],
    bootstraps.PERFTEST_SIZE: KINDS["PERFTEST"],
}
_DIGITS = b"0123456789abcdef"


def _perftest_words(qp: int, psn: int, key: int, address: int) -> str:
    return f"Keys QP=0x{qp:06x} PSN={psn} RKey=0x{key:x} VA=0x{address:x}"


class Pingpong(Protocol):
    name = title = "pingpong"
    rides = TCP
    openings = _DIGITS
    phrases = {
        KINDS["PINGPONG"]: ("qpn psn", "Address QP=0x{:06x} PSN={}".format),
        KINDS["PINGPONG_TEXT"]: ("text", lambda text: "Done" * (text == "done")),
    }

    def recognises(self, message: Message) -> bool:
        return message.size >= bootstraps.PINGPONG_SIZE and bool(bootstraps.PINGPONG.match(message.data))

    def dissect(self, message: Message) -> None:
        texts = bootstraps.PINGPONG.findall(message.data)  # ibv_srq_pingpong has several
        if texts or message.data == bootstraps.DONE:
            message.take(KINDS["PINGPONG_TEXT"], len(message.data))
        if texts:
            message.become(b"".join(map(bootstraps.spelt, texts)))
        for _ in texts:
            message.take(KINDS["PINGPONG"])


class Perftest(Protocol):
    """perftest's exchange of keys. The version and parameters before it are too plain to recognise."""

    name = title = "perftest"
    rides = TCP
    openings = _DIGITS
    phrases = dict.fromkeys(_SIZES.values(), ("qpn psn key address", _perftest_words))

    def recognises(self, message: Message) -> bool:
        return message.size in _SIZES and bool(bootstraps.PERFTEST.fullmatch(message.data))

    def dissect(self, message: Message) -> None:
        if keys := bootstraps.PERFTEST.fullmatch(message.data):
            message.take(KINDS["PERFTEST_TEXT"], len(keys[0]))
            message.become(bootstraps.spelt(keys[1]))
            message.take(_SIZES[len(keys[0])])
        elif message.size <= 8:
            message.take(KINDS["PERFTEST_VALUE"], message.size)
        elif len(message.data) < message.size:
            raise Cut


class Nccl(Protocol):
    """NCCL's greeting. What follows it changes with each release, and is not dissected."""

    name = "nccl"
    title = "NCCL"
    rides = TCP
    openings = nccl.MAGIC[:1]
    phrases = {
        KINDS["NCCL_MAGIC"]: ("", lambda: "Greeting"),
        KINDS["NCCL_SOCKET"]: ("socket", lambda purpose: nccl.SOCKETS.get(purpose, f"Type={purpose}")),
    }

    def recognises(self, message: Message) -> bool:
        return bool(message.data.startswith(nccl.MAGIC))

    def dissect(self, message: Message) -> None:
        if self.recognises(message):
            message.take(KINDS["NCCL_MAGIC"])
            message.own["awaits_type"] = True
        if message.size >= message.at + 4 and message.own.pop("awaits_type", False):
            message.take(KINDS["NCCL_SOCKET"])


PROTOCOLS = [Pingpong(), Perftest(), Nccl()]
