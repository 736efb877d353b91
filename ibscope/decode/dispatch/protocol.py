"""What a protocol above the transport has to supply."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from ibscope.decode.dispatch.message import Message

# What its messages are
SENDS = "sends"  # over InfiniBand, RoCE or iWARP, reassembled if need be
TCP = "tcp"  # the segments of a stream that is not iWARP
MADS = "mads"  # every MAD but CM's, from its first byte
LLDP = "lldp"

Phrase = tuple[str, Callable[..., str]]  # the last parts of fields' names, and the words for their values


class Malformed(Exception):
    """The message breaks the protocol's rules."""


class Cut(Exception):
    """The rest of the message was not captured, or is still to come."""


class Setup(NamedTuple):
    """What a CM REQ or an MPA Request asks for."""

    port: int | None  # RDMA-CM's, or TCP's
    service_id: int | None  # None on iWARP
    private: bytes  # the application's part, as far as captured; CM fills it up with zeros


class Protocol:
    """It keeps no state but in `message.own` and `message.shared`, and must bear seeing a message twice."""

    name = ""  # in `flows` and --decode-as
    title = ""  # in the packet list
    rides = SENDS
    openings = b""  # if given, `recognises` is asked only about messages that start with one of these bytes
    phrases: Mapping[int, Phrase] = {}  # by kind of header; empty words are left out

    def accepts(self, setup: Setup) -> bool:
        """Whether a connection that is set up so carries this protocol."""
        return False

    def recognises(self, message: "Message") -> bool:
        """Whether one of a connection's first messages can be nothing else. Random bytes must never pass."""
        return False

    def dissect(self, message: "Message") -> None:
        """Takes the message's headers in turn. It may raise Malformed. On TCP, taking none lets go."""

    def dissect_request(self, message: "Message") -> None:
        """Likewise the private data of an accepted set-up."""

    def dissect_reply(self, message: "Message") -> None:
        pass

    def dissect_rejection(self, message: "Message") -> None:
        pass
