"""uDAPL's connection messages: the UCM provider sends them by UD, and the socket provider over TCP."""

from ibscope.decode import packing
from ibscope.decode.dispatch.message import Message
from ibscope.decode.dispatch.protocol import TCP, Protocol
from ibscope.decode.layouts import KINDS
from ibscope.wire import dapl

_CM, _SIGNAL = KINDS["DAPL_CM"], KINDS["DAPL_SIGNAL"]
_SIZE = packing.size(_CM)
_SIGNALS = {bytes([0, version, 0, dapl.RTU]) for version in dapl.VERSIONS} | {dapl.HANG_UP.to_bytes(4)}


def _name(op: int) -> str:
    return dapl.OPERATIONS.get(op) or f"Operation {op}"


def _words(op: int, qp: int) -> str:
    return _name(op) + f" QP=0x{qp:06x}" * (op in (dapl.REQ, dapl.REP))


class Ucm(Protocol):
    name = "dapl"
    title = "uDAPL"
    openings = b"\0"
    phrases = {_CM: ("op qpn", _words), _SIGNAL: ("op", _name)}

    def recognises(self, message: Message) -> bool:
        if not _SIZE <= message.size <= _SIZE + dapl.MOST_PRIVATE or message.data[0]:
            return False
        said = packing.unpack(_CM, message.data)
        return (
            said["version"] in dapl.VERSIONS
            and said["op"] in dapl.OPERATIONS
            and said["qp_type"] in dapl.QP_TYPES
            and said["qpn"] < 1 << 24
            and said["private_length"] == message.size - _SIZE
        )

    def dissect(self, message: Message) -> None:
        said = message.read(_CM)
        if message.size > _SIZE:  # later messages keep the length, but not the data
            message.take(KINDS["DAPL_PRIVATE"], said["private_length"])


class SocketCm(Ucm):
    name = "dapl-socket"
    rides = TCP

    def dissect(self, message: Message) -> None:
        if self.recognises(message):
            super().dissect(message)
        while message.data[message.at : message.at + 4] in _SIGNALS:
            message.take(_SIGNAL)


PROTOCOLS = [Ucm(), SocketCm()]
