"""What the capture has shown of IPoIB so far. MTUs here are InfiniBand's, 4 bytes above IP's."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from ibscope.analysis.tracking.tallies import Tally
from ibscope.decode import text
from ibscope.wire import groups

MOST_ENTRIES = 1 << 14  # in each table
MOST_ADDRESSES = 8  # of an interface
_FEWEST_TRIES = 3

Key = tuple[bytes, int]  # a port's GID, or its LID if that is all that is known; and a partition, or 0
_K = TypeVar("_K")
_V = TypeVar("_V")


@dataclass(slots=True)
class Interface:
    key: Key
    lid: int | None = None
    qp: int | None = None
    addresses: list[str] = field(default_factory=list)
    offers_connected: bool | None = None
    receive_size: int | None = None
    receive_frame: int = 0
    has_resized: bool = False
    last_sent: int = 0

    @property
    def gid(self) -> str | None:
        return text.ipv6(self.key[0]) if len(self.key[0]) == 16 else None

    @property
    def name(self) -> str:
        return next(iter(self.addresses), None) or self.gid or f"LID {self.lid}"

    def add_address(self, address: str) -> None:
        if address not in (*self.addresses, "0.0.0.0", "::") and len(self.addresses) < MOST_ADDRESSES:
            self.addresses.append(address)


@dataclass(slots=True)
class Group:
    mtu: int | None = None
    mlid: int | None = None
    q_key: int | None = None
    rate: int | None = None
    frame: int = 0  # of the answer that gave these
    has_resized: bool = False


@dataclass(slots=True)
class Join:
    """One port's dealings with one group."""

    state: int = 0
    demanded_mtu: int | None = None
    requests: Tally = field(default_factory=Tally)
    grants: Tally = field(default_factory=Tally)
    refusals: Tally = field(default_factory=Tally)
    leaves: Tally = field(default_factory=Tally)
    status: int = 0  # of the last refusal
    last_grant: int = 0
    last_leave: int = 0
    last_failure: int = 0
    tries: int = 0  # since the last answer
    last_try_ns: int = 0

    @property
    def is_unanswered(self) -> bool:
        return self.tries >= _FEWEST_TRIES


@dataclass(slots=True)
class PathQuery:
    requests: Tally = field(default_factory=Tally)
    answers: Tally = field(default_factory=Tally)
    refusals: Tally = field(default_factory=Tally)
    status: int = 0
    mtu: int | None = None
    lid: int = 0
    sl: int = 0
    frame: int = 0  # of the last answer


@dataclass(slots=True)
class Packets:
    """The IP from one LID to another or to a group, in one mode. `largest` is with IPoIB's header."""

    first_frame: int = 0
    source_lid: int = 0  # for multicast
    source: str = ""  # of the first
    destination: str = ""
    last_frame: int = 0
    count: int = 0
    largest: int = 0
    largest_frame: int = 0


class Subnet:
    def __init__(self) -> None:
        self.interfaces: dict[Key, Interface] = {}
        self.groups: dict[bytes, Group] = {}
        self.joins: dict[tuple[bytes, bytes], Join] = {}  # by port GID and MGID
        self.paths: dict[tuple[Key, bytes], PathQuery] = {}
        # By sender, by whom it concerns (an interface, or just an IP address), by kind and by detail
        self.steps: dict[tuple[Key, Key | str, str, str], Tally] = {}
        self.unicast: dict[tuple[int, int, int, bool], Packets] = {}  # by LIDs, partition and connectedness
        self.multicast: dict[tuple[Key, bytes], Packets] = {}
        self.is_full = False

    def entry(self, table: dict[_K, _V], key: _K, make: Callable[[], _V]) -> _V:
        """Return the table's entry for a key, adding it if it is new. A full table does not keep it."""
        if key in table:
            return table[key]
        self.is_full |= len(table) >= MOST_ENTRIES
        return make() if len(table) >= MOST_ENTRIES else table.setdefault(key, make())

    def interface(self, key: Key, lid: int | None = None) -> Interface:
        interface = self.entry(self.interfaces, key, lambda: Interface(key))
        interface.lid = interface.lid if lid is None else lid
        return interface

    def step(self, sender: Key, other: Key | str, kind: str, frame: int, detail: str = "") -> None:
        self.entry(self.steps, (sender, other, kind, detail), Tally).add([frame])

    def broadcast(self, partition: int) -> Group | None:
        """Return the partition's broadcast group if its MTU is known and never changed, or else None."""
        group = self.groups.get(groups.mgid_of(groups.BROADCAST, partition))
        return group if group and group.mtu and not group.has_resized else None
