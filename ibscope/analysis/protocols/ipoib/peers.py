"""Sorts what was seen by pair of interfaces, and says in which mode and with which MTU each pair talks."""

from dataclasses import dataclass, field

from ibscope.analysis.protocols.ipoib import control
from ibscope.analysis.protocols.ipoib.subnet import Interface, Key, Packets, PathQuery, Subnet
from ibscope.analysis.tracking.tallies import Tally

CONNECTED, DATAGRAM, MIXED = "connected", "datagram", "mixed"


@dataclass(slots=True)
class Peers:
    """Two interfaces that talk. `b` is only an IP address if its owner was never heard.

    Each entry of the lists starts with its sender.
    """

    a: Interface
    b: Interface | str
    steps: list[tuple[Interface, str, str, Tally]] = field(default_factory=list)
    paths: list[tuple[Interface, PathQuery]] = field(default_factory=list)
    packets: list[tuple[Interface, bool, Packets]] = field(default_factory=list)

    @property
    def ends(self) -> list[Interface]:
        return [self.a] if isinstance(self.b, str) else [self.a, self.b]

    @property
    def names(self) -> tuple[str, str]:
        return self.a.name, self.b if isinstance(self.b, str) else self.b.name

    def other(self, end: Interface) -> Interface:
        return self.ends[-1] if end is self.a else self.a

    @property
    def first_frame(self) -> int:
        stepped = [tally.frames[0] for *_, tally in self.steps]
        return min(stepped + [packets.first_frame for *_, packets in self.packets])

    @property
    def mode(self) -> str | None:
        """The IPoIB mode that the two used, or else the only mode that is open to them."""
        used = {is_connected for _, is_connected, _ in self.packets}
        if used:
            return MIXED if len(used) == 2 else CONNECTED if True in used else DATAGRAM
        if any(kind == control.ACCEPTS for _, kind, _, _ in self.steps):
            return CONNECTED
        offers = [each.offers_connected for each in self.ends]
        return DATAGRAM if len(offers) == 2 and False in offers else None

    @property
    def fall_back(self) -> str | None:
        """Why an end that offers connected mode sends datagrams."""
        offers = {each.offers_connected: each for each in self.ends}
        if self.mode not in (DATAGRAM, MIXED) or True not in offers:
            return None
        if False in offers:
            return f"{offers[False].name} offers only datagram mode"
        rejections = (
            f"{end.name} rejected the connection" for end, kind, _, _ in self.steps if kind == control.REJECTS
        )
        return next(rejections, None)

    def mtu(self, subnet: Subnet) -> int | None:
        """Return the largest message that can pass. An interface may be set lower."""
        if self.mode == CONNECTED:
            sizes = [each.receive_size for each in self.ends if each.receive_size]
            return min(sizes) if len(sizes) == 2 else None
        group = subnet.broadcast(self.a.key[1])
        if not (self.mode and group and group.mtu):
            return None
        return min([group.mtu, *(query.mtu for _, query in self.paths if query.mtu)])


class _Directory:
    def __init__(self, subnet: Subnet) -> None:
        self._subnet = subnet
        for (key, _), packets in subnet.multicast.items():
            sender = subnet.interface(key)
            sender.lid = sender.lid or packets.source_lid
        everyone = subnet.interfaces.values()
        self._by_lid = {(each.lid, each.key[1]): each for each in everyone}
        self._by_address = {(address, each.key[1]): each for each in everyone for address in each.addresses}

    def find(self, other: Key | str, partition: int) -> Interface | str:
        if isinstance(other, str):
            return self._by_address.get((other, partition), other)
        return self._subnet.interface(other)

    def at(self, lid: int, partition: int, address: str) -> Interface:
        interface = self._by_lid.get((lid, partition)) or self._subnet.interface(
            (lid.to_bytes(2), partition), lid
        )
        return self.named(interface, address)

    def named(self, interface: Interface, address: str) -> Interface:
        """Give the interface a packet's address if it has none; that may be of a host behind it."""
        if address and not interface.addresses:
            interface.add_address(address)
            self._by_address.setdefault((address, interface.key[1]), interface)
        return interface


def peers_of(subnet: Subnet) -> list[Peers]:
    """Return the pairs of interfaces, and complete the interfaces from the packets that they sent."""
    directory = _Directory(subnet)
    found: dict[frozenset[Key | str], Peers] = {}

    def between(one: Interface, other: Interface | str) -> Peers:
        return found.setdefault(
            frozenset((one.key, other if isinstance(other, str) else other.key)), Peers(one, other)
        )

    sent = []
    for (source, destination, partition, is_connected), packets in subnet.unicast.items():
        sender = directory.at(source, partition, packets.source)
        sent.append(
            (sender, directory.at(destination, partition, packets.destination), is_connected, packets)
        )
        sender.last_sent = max(sender.last_sent, packets.last_frame)
    for (key, _), packets in subnet.multicast.items():
        sender = directory.named(subnet.interface(key), packets.source)
        sender.last_sent = max(sender.last_sent, packets.last_frame)
    for (key, other, kind, detail), tally in subnet.steps.items():
        sender = subnet.interface(key)
        between(sender, directory.find(other, key[1])).steps.append((sender, kind, detail, tally))
    for sender, receiver, is_connected, packets in sent:
        between(sender, receiver).packets.append((sender, is_connected, packets))
    for (key, gid), query in subnet.paths.items():  # those between other ports are not IPoIB's
        if peers := found.get(frozenset((key, (gid, key[1])))):
            peers.paths.append((subnet.interface(key), query))
    return sorted(found.values(), key=lambda each: each.first_frame)
