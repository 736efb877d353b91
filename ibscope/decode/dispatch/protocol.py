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


class Shortcut(NamedTuple):
    """Describes the messages that consist of one fixed header, so that they need no call to `dissect`.

    A protocol opts a channel in by setting `message.own["usual"]` to the kind of that header.
    """

    is_alone: bool = False  # The header is the whole message.
    other_opening: int = -1  # A message that starts with this byte has to be dissected.
    data_flag_at: int = 0  # Data follows the header if the byte at this offset equals `data_flag`.
    data_flag: int = -1
    data_length_at: int = 0  # The data's length is the little-endian 32-bit number at this offset.


class Protocol:
    """The base class of dissectors.

    A dissector keeps its state only in `message.own` and `message.shared`, and may see a message twice.
    """

    name = ""  # in `flows` and --decode-as
    title = ""  # in the packet list
    rides = SENDS
    openings = b""  # if given, `recognises` is asked only about messages that start with one of these bytes
    phrases: Mapping[int, Phrase] = {}  # by kind of header; empty words are left out
    shortcuts: Mapping[int, Shortcut] = {}  # by kind of header

    def accepts(self, setup: Setup) -> bool:
        """Returns whether a connection with this set-up carries this protocol."""
        return False

    def recognises(self, message: "Message") -> bool:
        """Returns whether one of a connection's first messages can be nothing else.

        Random bytes must fail.
        """
        return False

    def dissect(self, message: "Message") -> None:
        """Takes the message's headers in turn, or raises Malformed.

        On TCP, taking none releases the stream.
        """

    def dissect_request(self, message: "Message") -> None:
        """Takes the headers in the private data of an accepted set-up's request."""

    def dissect_reply(self, message: "Message") -> None:
        pass

    def dissect_rejection(self, message: "Message") -> None:
        pass
