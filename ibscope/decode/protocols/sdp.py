"""The Sockets Direct Protocol."""

import struct

from ibscope.decode.dispatch.message import Message
from ibscope.decode.dispatch.protocol import Malformed, Protocol, Setup
from ibscope.decode.layouts import KINDS
from ibscope.wire import sdp

_BSDH, _SOURCE, _SIZE = KINDS["SDP_BSDH"], KINDS["SDP_SOURCE"], KINDS["SDP_SIZE"]
_BASE = struct.Struct(">BB2xII4x")
_EXTENSIONS = {sdp.SOURCE_AVAILABLE: _SOURCE, sdp.READ_DONE: _SIZE, sdp.RESIZE: _SIZE, sdp.RESIZE_ACK: _SIZE}
_LONGEST_GUESSED = 1 << 20


def _words(mid: int, length: int, sequence: int, acknowledged: int, buffers: int) -> str:
    name = sdp.MESSAGES.get(mid) or f"Message 0x{mid:02x}"
    if mid in (sdp.HELLO, sdp.HELLO_ACK):
        return f"SDP {name} Bufs={buffers}"
    data = f" Bytes={max(length - _BASE.size, 0)}" * (mid == sdp.DATA)
    return f"{name}{data} MSeq={sequence} Ack={acknowledged} Bufs={buffers}"


def _fits(message: Message, length: int) -> bool:
    return length == message.size if message.is_whole else length > message.size


class Sdp(Protocol):
    name = "sdp"
    title = "SDP"
    openings = bytes(mid for mid in sdp.MESSAGES if mid >= sdp.DISCONNECT)
    phrases = {
        _BSDH: ("mid len mseq mseqack bufs", _words),
        _SOURCE: ("len key", "Bytes={} RKey=0x{:x}".format),
        _SIZE: ("size", "Bytes={}".format),
    }

    def accepts(self, setup: Setup) -> bool:
        hello = setup.private
        return (
            (setup.service_id or 0) >> 16 == sdp.SERVICE_SPACE
            and len(hello) >= 18
            and hello[0] == sdp.HELLO
            and hello[16] >> 4 in (1, 2)
            and hello[17] >> 4 in (4, 6)
        )

    def dissect_request(self, message: Message) -> None:
        self._greeting(message, sdp.HELLO, KINDS["SDP_HELLO"])

    def dissect_reply(self, message: Message) -> None:
        self._greeting(message, sdp.HELLO_ACK, KINDS["SDP_HELLO_ACK"])

    def _greeting(self, message: Message, mid: int, kind: int) -> None:
        opening = message.peek(_BASE.size + 1)
        if opening[0] == mid and opening[-1]:
            message.take(_BSDH)
            message.take(kind)

    def recognises(self, message: Message) -> bool:
        """Accepts a stream after two BSDHs with consecutive numbers, because one could be chance."""
        if len(message.data) < _BASE.size or message.data[1] > 7 or message.data[4]:
            return False
        mid, _, length, sequence = _BASE.unpack_from(message.data)
        if mid < sdp.DISCONNECT or mid not in sdp.MESSAGES or length > _LONGEST_GUESSED:
            return False
        if not _fits(message, length):
            return False
        before, message.own["sdp_sequence"] = message.own.get("sdp_sequence"), sequence
        return bool(before == sequence - 1 & 0xFFFFFFFF)

    def dissect(self, message: Message) -> None:
        mid, _, length, _ = _BASE.unpack_from(message.data, message.take(_BSDH))
        if not _fits(message, length):
            raise Malformed
        if mid in _EXTENSIONS:
            message.take(_EXTENSIONS[mid])


PROTOCOLS = [Sdp()]
