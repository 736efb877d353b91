"""The Direct Access File System: its request and response headers."""

from ibscope.decode import packing
from ibscope.decode.dispatch.message import Message
from ibscope.decode.dispatch.protocol import Malformed, Protocol
from ibscope.decode.layouts import KINDS
from ibscope.wire import dafs

_REQUESTS = {b"DAFS": KINDS["DAFS_REQUEST"], b"SFAD": KINDS["DAFS_REQUEST_LITTLE"]}
_RESPONSES = {b"DAFR": KINDS["DAFS_RESPONSE"], b"RFAD": KINDS["DAFS_RESPONSE_LITTLE"]}
_BY_MAGIC = _REQUESTS | _RESPONSES


def _request_words(procedure: int, stream: int, sequence: int) -> str:
    return f"{dafs.PROCEDURES.get(procedure) or f'Procedure {procedure}'} Stream={stream} Seq={sequence}"


def _response_words(status: int, stream: int, sequence: int) -> str:
    return f"Response Stream={stream} Seq={sequence} {dafs.STATUSES.get(status) or f'Status={status}'}"


def _fits(message: Message, length: int) -> bool:
    """Returns whether `length` matches the message, whose padding to 8 bytes it may leave out."""
    least = max(dafs.HEADER_SIZE, message.size - 7)
    return least <= length and (length <= message.size or not message.is_whole)


class Dafs(Protocol):
    name = "dafs"
    title = "DAFS"
    openings = bytes(magic[0] for magic in _BY_MAGIC)
    phrases = {
        **dict.fromkeys(_REQUESTS.values(), ("procedure stream sequence", _request_words)),
        **dict.fromkeys(_RESPONSES.values(), ("status stream sequence", _response_words)),
    }

    def recognises(self, message: Message) -> bool:
        kind = _BY_MAGIC.get(message.data[:4])
        if kind is None:
            return False
        header = packing.unpack(kind, message.data)
        return header["version"] < 1 << 24 and _fits(message, header["length"])

    def dissect(self, message: Message) -> None:
        kind = _BY_MAGIC.get(message.peek(4))
        if kind is None or not _fits(message, message.read(kind)["length"]):
            raise Malformed


PROTOCOLS = [Dafs()]
