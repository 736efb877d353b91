"""SMC-R. Its handshake on TCP names the QPs whose SENDs then steer the link and the data's WRITEs."""

from ibscope.decode.dispatch.message import Message
from ibscope.decode.dispatch.protocol import TCP, Malformed, Protocol
from ibscope.decode.layouts import KINDS
from ibscope.wire import smc

_CLC, _LLC, _CDC = KINDS["SMC_CLC"], KINDS["SMC_LLC"], KINDS["SMC_CDC"]
_OFFERS = {smc.ACCEPT: KINDS["SMC_ACCEPT"], smc.CONFIRM: KINDS["SMC_CONFIRM"]}
_OTHERS = {smc.PROPOSAL: KINDS["SMC_PROPOSAL"], smc.DECLINE: KINDS["SMC_DECLINE"]}
_LINK_BODIES = {
    smc.CONFIRM_LINK: KINDS["SMC_CONFIRM_LINK"],
    smc.ADD_LINK: KINDS["SMC_ADD_LINK"],
    smc.DELETE_LINK: KINDS["SMC_DELETE_LINK"],
    smc.CONFIRM_KEY: KINDS["SMC_CONFIRM_KEY"],
}
_RESERVED_FROM = {smc.CDC: 26, smc.CONFIRM_LINK: 35, smc.TEST_LINK: 20}  # to the end, which is zeros
_REJECTED = 0x40


def _link_words(code: int, is_response: int, flags: int) -> str:
    code &= ~smc.VERSION_2
    answer = " Rejected" if code == smc.ADD_LINK and flags & _REJECTED else " Response" * is_response
    return smc.LLC_MESSAGES.get(code, f"LLC 0x{code:02x}") + answer


def _data_words(sequence: int, token: int, produced: int, consumed: int, *flags: int) -> str:
    states = (
        name for name, is_set in zip(("Blocked", "Done", "Closed", "Aborted"), flags, strict=True) if is_set
    )
    return " ".join([f"CDC Seq={sequence} Token=0x{token:x} Prod={produced} Cons={consumed}", *states])


class Link(Protocol):
    name = "smc-r"
    title = "SMC-R"
    openings = bytes(_RESERVED_FROM.keys())
    phrases = {
        _LLC: ("type response flags", _link_words),
        _CDC: ("seqno token producer consumer blocked done closed aborted", _data_words),
        KINDS["SMC_CONFIRM_LINK"]: ("link", "Link={}".format),
        KINDS["SMC_ADD_LINK"]: ("link qpn", "Link={} QP=0x{:06x}".format),
        KINDS["SMC_DELETE_LINK"]: ("reason", lambda reason: f"({smc.DELETIONS.get(reason) or hex(reason)})"),
        KINDS["SMC_CONFIRM_KEY"]: ("key", "RKey=0x{:x}".format),
    }

    def recognises(self, message: Message) -> bool:
        data = message.data
        return (
            message.size == len(data) == smc.MESSAGE_SIZE == data[1]
            and message.is_whole
            and data[0] in _RESERVED_FROM
            and not any(data[_RESERVED_FROM[data[0]] :])
            and any(data[4:8])
        )

    def dissect(self, message: Message) -> None:
        opening = message.peek(3)
        code, is_new = opening[0], opening[0] & 0xF0 == smc.VERSION_2
        message.take(_CDC if code == smc.CDC else _LLC)
        length = int.from_bytes(opening[1:]) if is_new else opening[1]
        if length < smc.MESSAGE_SIZE or (message.is_whole and length > message.size):
            raise Malformed
        if kind := _LINK_BODIES.get(code & ~smc.VERSION_2):
            body = message.read(kind)
            if kind == KINDS["SMC_ADD_LINK"] and body["qpn"]:
                message.announce(body["gid"], body["qpn"], self.name)


class Handshake(Protocol):
    name = "smc"
    title = "SMC"
    rides = TCP
    openings = smc.EYE_CATCHERS[0][:1]
    phrases = {
        _CLC: ("message", lambda code: smc.CLC_MESSAGES.get(code, "")),
        **dict.fromkeys(_OFFERS.values(), ("qpn psn key", "QP=0x{:06x} PSN={} RKey=0x{:x}".format)),
        KINDS["SMC_DECLINE"]: ("diagnosis", lambda code: f"({smc.DECLINES.get(code) or f'0x{code:08x}'})"),
    }

    def recognises(self, message: Message) -> bool:
        data = message.data
        return data.startswith(smc.EYE_CATCHERS) and len(data) >= 8 and data[4] in smc.CLC_MESSAGES

    def dissect(self, message: Message) -> None:
        if not self.recognises(message):  # after a Decline, the application has the connection
            return
        header = message.read(_CLC)
        if header["length"] > message.size:  # its rest is in the next segment
            return
        if header["message"] in _OTHERS:
            message.take(_OTHERS[header["message"]])
        elif header["type"] == smc.OVER_RDMA:
            offer = message.read(_OFFERS[header["message"]])
            message.announce(offer["gid"], offer["qpn"], Link.name)
        if message.at > header["length"]:
            raise Malformed


PROTOCOLS = [Link(), Handshake()]
