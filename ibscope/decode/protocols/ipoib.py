"""The set-up of IPoIB's connected mode. Its packets are known by their own header, without it."""

from ibscope.decode.dispatch.message import Message
from ibscope.decode.dispatch.protocol import Protocol, Setup
from ibscope.decode.layouts import KINDS
from ibscope.wire import groups

_PRIVATE = KINDS["IPOIB_CM"]


def _words(qp: int, receive_size: int) -> str:
    return f"[datagram QP 0x{qp:06x}, IP MTU {max(receive_size - groups.ENCAPSULATION_SIZE, 0)}]"


class Ipoib(Protocol):
    name = "ipoib"
    title = "IPoIB"
    phrases = {_PRIVATE: ("qpn receive_size", _words)}

    def accepts(self, setup: Setup) -> bool:
        return setup.service_id is not None and groups.is_connected_service(setup.service_id)

    def dissect_request(self, message: Message) -> None:
        message.take(_PRIVATE)

    dissect_reply = dissect_request


PROTOCOLS = [Ipoib()]
