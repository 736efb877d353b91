"""Reliable Datagram Sockets, from version 3.1, where the header comes before the data."""

from ibscope.decode import packing
from ibscope.decode.dispatch.message import Message
from ibscope.decode.dispatch.protocol import Malformed, Protocol, Setup
from ibscope.decode.layouts import KINDS
from ibscope.wire import rds

_HEADER, _CONNECT, _CONNECT6 = KINDS["RDS"], KINDS["RDS_CONNECT"], KINDS["RDS_CONNECT6"]
_LENGTH, _PADDING, _CHECKSUM = (
    packing.place_of(_HEADER, each) for each in ("length", "reserved2", "checksum")
)


def _words(source: int, port: int, sequence: int, ack: int, length: int, is_map: int, is_repeat: int) -> str:
    if is_map:
        return "Congestion map"
    if not (source or port or length):
        return f"Ack={ack}"
    name = "Message" if source and port else "Ping" if source else "Pong"
    return f"{name} {source} → {port} Seq={sequence} Ack={ack} Bytes={length}" + " (again)" * is_repeat


def _connection_kind(private: bytes) -> int | None:
    for kind in (_CONNECT6, _CONNECT):
        said = packing.unpack(kind, private)
        if said["major"] in rds.MAJOR_VERSIONS and said["minor"] < 16 and said["minors"] >> said["minor"] & 1:
            return None if said["reserved"] else kind
    return None


class Rds(Protocol):
    name = "rds"
    title = "RDS"
    openings = b"\0"  # a sequence number counts from 1
    phrases = {
        _HEADER: ("sport dport sequence ack length congestion_map retransmitted", _words),
        **dict.fromkeys((_CONNECT, _CONNECT6), ("major minor", "RDS {}.{}".format)),
    }

    def accepts(self, setup: Setup) -> bool:
        return setup.port in (rds.PORT, rds.IPV6_PORT) and _connection_kind(setup.private) is not None

    def dissect_request(self, message: Message) -> None:
        if kind := _connection_kind(message.data):
            message.take(kind)

    def dissect_reply(self, message: Message) -> None:
        self.dissect_request(message)

    def recognises(self, message: Message) -> bool:
        header = message.data[: rds.HEADER_SIZE]
        if len(header) < rds.HEADER_SIZE or any(header[_PADDING]) or rds.checksum(header):
            return False
        length, carried = int.from_bytes(header[_LENGTH]), message.size - rds.HEADER_SIZE
        is_fragment = carried > 0 and carried % rds.FRAGMENT_SIZE in (0, length % rds.FRAGMENT_SIZE)
        fits = carried == length or (carried < length and (is_fragment or not message.is_whole))
        return fits and any(header[_CHECKSUM]) and header[24] < 8

    def dissect(self, message: Message) -> None:
        message.take(_HEADER)
        header = message.data[: rds.HEADER_SIZE]
        if any(header[_CHECKSUM]) and rds.checksum(header):  # the receiver would drop the connection
            raise Malformed


PROTOCOLS = [Rds()]
