"""UCX. Its one-byte header on RC cannot be recognised without the set-up; a request on UD can."""

from ibscope.decode import packing
from ibscope.decode.dispatch.message import Message
from ibscope.decode.dispatch.protocol import Protocol, Setup
from ibscope.decode.layouts import KINDS
from ibscope.wire import ucx

_RC, _MLX5, _UD, _CONNECT, _CONNECTED, _SOCKADDR = (
    KINDS[f"UCX_{name}"] for name in ("RC", "MLX5", "UD", "CONNECT", "CONNECTED", "SOCKADDR")
)
_HEADERS = {
    am_id: [KINDS[f"UCX_{name}"] for name in names.split()]
    for am_ids, names in (
        ([ucx.WIREUP], "WIREUP"),
        ([ucx.EAGER], "TAG"),
        ([3], "TAG FIRST"),
        ([4, 12], "MIDDLE"),
        ([6], "TAG REQUEST"),
        ([7], "TAG FIRST REQUEST"),
        ([8, ucx.SEND_DONE, 16], "REPLY"),
        ([ucx.READY_TO_SEND], "TAG REQUEST SOURCE"),
        ([11], "SINK"),
        ([23, 24, 26], "ACTIVE"),
    )
    for am_id in am_ids
}
_MATCHING_AT = 40
# What follows the endpoint in connection data, without and with the handling of a peer's failure.
_VERSION_1, _VERSION_2 = (b"\0\2\0", b"\1\2\0"), (0x20, 0x21)
_REQUEST_OPENING = ucx.NO_ENDPOINT.to_bytes(3) + bytes([ucx.IS_CONTROL])
_UD_SIZE = packing.size(_UD)


def _name(am_id: int) -> str:
    return ucx.MESSAGES.get(am_id) or f"Message {am_id}"


def _reliable_words(credits: int, am_id: int) -> str:
    return "Credit Grant" if credits == ucx.PURE_GRANT else _name(am_id)


def _datagram_words(kind: int, is_message: int, psn: int, acknowledged: int) -> str:
    names = {ucx.IS_NAK: "Nak", ucx.IS_PUT: "Put", ucx.IS_CONTROL: "Connect", 0: "Ack"}
    return f"{_name(kind) if is_message else names.get(kind << 3, 'Control')} Seq={psn} Ack={acknowledged}"


def _reply_words(request: int, status: int) -> str:
    return f"Req=0x{request:x}" + f" Status={(status ^ 128) - 128}" * bool(status)


def _take_message(message: Message, am_id: int) -> None:
    kinds = _HEADERS.get(am_id, [])
    if am_id == ucx.READY_TO_SEND and any(message.peek(1, _MATCHING_AT)):
        kinds = [KINDS["UCX_ACTIVE"], *kinds[1:]]
    for kind in kinds:
        message.take(kind)


class Reliable(Protocol):
    name = "ucx"
    title = "UCX"
    phrases = {
        **dict.fromkeys((_RC, _MLX5), ("credits am_id", _reliable_words)),
        _SOCKADDR: ("endpoint", "UCX endpoint 0x{:x}".format),
        KINDS["UCX_WIREUP"]: ("type", lambda code: ucx.WIREUPS.get(code, "")),
        KINDS["UCX_TAG"]: ("tag", "Tag=0x{:x}".format),
        KINDS["UCX_FIRST"]: ("size", "Bytes={}".format),
        KINDS["UCX_MIDDLE"]: ("offset", "Offset={}".format),
        KINDS["UCX_REQUEST"]: ("request", "Req=0x{:x}".format),
        KINDS["UCX_SOURCE"]: ("size", "Bytes={}".format),
        KINDS["UCX_SINK"]: ("request size", "Req=0x{:x} Bytes={}".format),
        KINDS["UCX_REPLY"]: ("request status", _reply_words),
        KINDS["UCX_ACTIVE"]: ("handler", "Handler={}".format),
    }

    def accepts(self, setup: Setup) -> bool:
        """Accepts a set-up on any port if its length, status, endpoint, version and padding all fit UCX."""
        private = setup.private
        if setup.port is None or len(private) < 11:
            return False
        end = 2 + private[0]
        if end > len(private) or any(private[end:]) or private[1] or not any(private[2:10]):
            return False
        if private[10] in _VERSION_2:
            # The worker's address, if there is one, has its own version in the low half of its first byte.
            return end == 11 or (end > 14 and private[11] & 0xF <= 1 and any(private[11:end]))
        return private[10:13] in _VERSION_1 and end > 16 and any(private[13:end])

    def dissect_request(self, message: Message) -> None:
        if message.peek(1)[0] > 8:
            message.take(_SOCKADDR)

    def dissect_reply(self, message: Message) -> None:
        self.dissect_request(message)

    def dissect(self, message: Message) -> None:
        header = message.read(_RC if any(message.peek(1)) else _MLX5)  # no message has the ID 0
        if header["credits"] != ucx.PURE_GRANT:
            _take_message(message, header["am_id"])


class Datagrams(Protocol):
    name = "ucx-ud"
    title = "UCX"
    openings = _REQUEST_OPENING[:1]
    phrases = {
        _UD: ("kind is_message psn ack_psn", _datagram_words),
        _CONNECT: ("host pid", "Request from {}:{}".format),
        _CONNECTED: ("host pid", "Reply from {}:{}".format),
    }

    def recognises(self, message: Message) -> bool:
        data = message.data
        return (
            data.startswith(_REQUEST_OPENING)
            and len(data) > _UD_SIZE + packing.size(_CONNECT)
            and data[_UD_SIZE] == ucx.CONNECT_REQUEST
            and packing.unpack(_CONNECT, data, _UD_SIZE)["pid"] in range(1, 1 << 22)
        )

    def dissect(self, message: Message) -> None:
        header = message.read(_UD)
        if header["is_message"]:
            _take_message(message, header["kind"])
        elif header["kind"] << 3 == ucx.IS_CONTROL:
            if message.peek(1)[0] == ucx.CONNECT_REQUEST:
                message.announce(message.source, message.read(_CONNECT)["qpn"], self.name)
            else:
                message.take(_CONNECTED)


PROTOCOLS = [Reliable(), Datagrams()]
