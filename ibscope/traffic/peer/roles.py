"""What a program such as rping has to supply, to be either end of a connection."""

import random
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, TypeAlias

from ibscope.discovery import offered
from ibscope.errors import IbscopeError
from ibscope.traffic.endpoints.verbs import Application, Receives
from ibscope.traffic.peer.totals import Totals
from ibscope.traffic.scenario.plan import Connection
from ibscope.traffic.scenario.schema import Flow
from ibscope.traffic.scenario.triggers import Trigger

BY_CM, BY_TCP, BY_HAND = "cm", "tcp", "hand"  # on iWARP, MPA takes CM's place


class Refused(IbscopeError):
    """The peer asks for what cannot be given, or does not speak this program."""


class Buffer(NamedTuple):
    key: int
    address: int
    length: int

    def checked(self) -> "Buffer":
        """Validate a buffer that the peer names: each request within it must fit the wire's fields."""
        if self.key >> 32 or self.address + self.length > 1 << 64:
            raise Refused(
                f"the peer offers memory that cannot exist: {self.length:,} bytes at 0x{self.address:x}, key"
                f" 0x{self.key:x}"
            )
        return self


class Card(NamedTuple):
    """What the ends of a TCP bootstrap tell each other. The PSN is the first that its owner sends."""

    qp: int
    psn: int
    gid: bytes
    mtu: int
    reads: int = 16  # How many READs the QP's owner accepts at once.


class Hear(NamedTuple):
    size: int  # The bytes to wait for, or 0 for whatever comes next.


class Finish(NamedTuple):
    """Waits until the work of every QP is done, and the peer has then been silent for so long."""

    quiet_ns: int = 0


class Another(NamedTuple):
    """Adds a QP to the bootstrap. Its role and its card go to the end of `Role.companions`."""


# A bootstrap yields bytes to say, a Hear, the peer's Card to make the next QP ready, or one of the above.
# It gets an EOFError if the peer hangs up first.
Talk: TypeAlias = Generator[bytes | Hear | Card | Finish | Another, bytes, None]


@dataclass
class Job:
    """What the user asked of one connection."""

    connection: Connection
    chance: random.Random  # for keys and data
    mistakes: Sequence[Trigger] = ()  # the faults that happen in a host
    is_stopping: Callable[[], bool] = lambda: False  # Once this is true, no message is begun.
    room: Callable[[], int] = lambda: 1 << 28  # bytes that a server may set aside just now

    @property
    def flow(self) -> Flow:
        return self.connection.flow


class Role:
    """One end of one connection. It posts work and sets callbacks on `application`."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.application = Application(receives=Receives(job.flow.receives, job.flow.repost))
        self.totals = Totals()
        self.buffers: dict[str, Buffer] = {}  # what the peer offers, by right: write, read or atomic
        self.problem: str | None = None  # Setting this ends the connection.
        self.memory = 0  # The bytes that this role has set aside.
        self.expected_psn: int | None = None  # The first PSN that a server expects, if its client chose one.
        self.companions: list[tuple[Role, Card]] = []

    def set_aside(self, size: int) -> None:
        if size > (room := self.job.room()):
            raise Refused(f"it needs {size:,} bytes of memory, and {room:,} are left")
        self.memory = size

    def count_payload(self, data: bytes) -> None:
        self.totals.payload_bytes += len(data)

    def count_read(self, key: int, size: int) -> None:
        self.totals.payload_bytes += size

    def hear_request(self, private: bytes) -> None:
        """Give a server the private data of a CM or MPA request. It may raise Refused."""

    def private_data(self) -> bytes:
        return b""

    def converse(self, own: Card) -> Talk:
        raise NotImplementedError

    def begin(self, private: bytes, now: int) -> None:
        """The connection is up. A client by CM or MPA gets the reply's private data. It may raise Refused."""


class Program:
    name = ""
    meaning = ""
    client: Callable[[Job], Role]
    server: Callable[[Job], Role]
    connects = BY_CM
    port = 0
    ops: tuple[str, ...] = ()  # The operations that it is limited to, if any. The first is the default.
    defaults: Mapping[str, object] = {}  # its client's scenario keys, to suit a server without options
    shares_bootstrap = False  # one TCP connection introduces all of a flow's QPs

    def server_command(self, flow: Flow) -> str | None:
        """Return the command to run on the other host, to suit the flow."""
        return None

    def objection(self, flow: Flow) -> str | None:
        """Return why this program's client cannot do what the flow says, if it cannot."""
        return None


@cache
def programs() -> dict[str, Program]:
    return {each.name: each for each in offered("ibscope.traffic.peer.programs", "PROGRAMS")}


def program_named(name: str) -> Program:
    if name not in programs():
        raise IbscopeError(f"there is no program {name[:40]!r}; choose from {', '.join(programs())}")
    return programs()[name]
