"""The nodes, ports and links that answers describe. Requests prove nothing, so they are not read."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from ipaddress import IPv6Address
from typing import Any, NamedTuple, TypeVar

from ibscope.analysis.arrays import Integers
from ibscope.analysis.tracking.subnet.datagrams import Address, Datagram, datagrams, named
from ibscope.decode.batch import Batch
from ibscope.decode.field import text_of
from ibscope.decode.packing import Fields
from ibscope.wire import mad

MOST_KNOWN = 1 << 18  # nodes, ports, routes and GUIDs, each

_ATTRIBUTES = named("SMP_NODE_INFO", "SMP_NODE_DESCRIPTION", "SMP_PORT_INFO", "SMP_SM_INFO")
_RECORDS = _ATTRIBUTES | named("SA_RECORD_ID", "SA_PORT_RECORD_ID", "SA_LINK_RECORD", "SA_PATH_RECORD")
_Value = TypeVar("_Value")


class End(NamedTuple):
    node: int  # its GUID
    port: int


class Reading(NamedTuple):
    """What one PortInfo answer said of a port."""

    frame: int
    state: int
    width: str | None
    speed: str | None


@dataclass(slots=True)
class Node:
    type: int
    port_count: int
    frame: int
    name: str | None = None
    port_guids: dict[int, int] = field(default_factory=dict)  # a switch has one, for port 0


class Manager(NamedTuple):
    frame: int
    state: int
    priority: int


class Label(NamedTuple):
    name: str | None = None
    guid: int | None = None


def remember(known: dict[Any, _Value], key: object, value: _Value) -> _Value:
    if key not in known and len(known) >= MOST_KNOWN:
        return value
    known[key] = value
    return value


class Topology:
    def __init__(self) -> None:
        self.nodes: dict[int, Node] = {}
        self.readings: dict[End, Reading] = {}
        self.managers: dict[int, Manager] = {}  # by port GUID
        self.lids: dict[int, int] = {}  # the lowest, by port GUID
        self.manager_lid: tuple[int, int] | None = None  # as a port last gave it, and the frame
        # What a node asks itself is not on the wire, so a sweep shows only the far end of its first link.
        self.first_hops: dict[End, int] = {}
        self._links: dict[End, tuple[End, int]] = {}  # with the frame that showed it
        self._link_records: dict[tuple[int, int], tuple[int, int, int]] = {}
        self._owners: dict[int, End] = {}  # by port GUID
        self._guids: dict[int, int] = {}  # by LID
        self._moved: set[int] = set()  # LIDs that named more than one port
        self._names: dict[int, str] = {}  # by LID
        self._routes: dict[tuple[int, bytes], End] = {}  # where each ends

    def observe(self, batch: Batch, damage: Integers | None = None) -> None:
        for each in datagrams(batch, damage):
            if each.method & mad.RESPONSE and not each.status:
                if each.group == mad.SA:
                    self._read_records(each)
                elif each.group in (mad.SUBNET, mad.DIRECTED):
                    self._read_smp(each)

    def _read_smp(self, answer: Datagram) -> None:
        lid = answer.source if answer.group == mad.SUBNET and isinstance(answer.source, int) else 0
        route = _route_of(answer)
        for kind, fields in answer.each(_ATTRIBUTES):
            end = self._routes.get(route) if route else self._end_at(lid)
            end = self._learn(kind, fields, answer.frame, lid, end, answer.modifier & 0xFF)
            if kind == "SMP_NODE_INFO" and route and end:
                remember(self._routes, route, end)
                if exit := self.last_exit(answer):
                    self._connect(exit, end, answer.frame)
                elif len(route[1]) == 2:
                    remember(self.first_hops, end, answer.frame)

    def _read_records(self, answer: Datagram) -> None:
        lid = port = 0
        for kind, fields in answer.each(_RECORDS):
            if kind == "SA_PATH_RECORD":
                self._read_path(fields)
            elif kind == "SA_RECORD_ID":
                lid, port = fields["lid"], 0
            elif kind == "SA_PORT_RECORD_ID":
                lid, port = fields["endportlid"], fields["portnum"]
            elif kind == "SA_LINK_RECORD":
                far = fields["tolid"], fields["toport"], answer.frame
                remember(self._link_records, (fields["fromlid"], fields["fromport"]), far)
            else:
                self._learn(kind, fields, answer.frame, lid, self._end_at(lid), port)

    def _read_path(self, fields: Fields) -> None:
        lids = fields["slid"], fields["dlid"]
        if lids[0] in self._guids and lids[1] in self._guids:
            return
        gids = fields["sgid"], fields["dgid"]
        if gids[0][:8] == gids[1][:8]:  # or else one LID is a router's
            for lid, gid in zip(lids, gids, strict=True):
                self._assign(lid, int.from_bytes(gid[8:]), is_sure=False)

    def _learn(
        self, kind: str, fields: Fields, frame: int, lid: int, end: End | None, port: int
    ) -> End | None:
        """Record an attribute from the port at `lid` or `end`. Return where the request entered the node."""
        if kind == "SMP_NODE_INFO":
            return self._read_node(fields, frame, lid)
        if kind == "SMP_SM_INFO" and fields["guid"]:
            remember(self.managers, fields["guid"], Manager(frame, fields["smstate"], fields["priority"]))
            self._assign(lid, fields["guid"])
        elif kind == "SMP_NODE_DESCRIPTION" and (name := text_of(fields["nodestring"]).strip()):
            if lid:
                self._names[lid] = name
            if end:
                self.nodes[end.node].name = name
        elif kind == "SMP_PORT_INFO" and end:
            self._read_port(fields, frame, end.node, port)
        return end

    def _read_node(self, fields: Fields, frame: int, lid: int) -> End | None:
        guid, port = fields["nodeguid"], fields["localportnum"]
        if guid and guid not in self.nodes:
            remember(self.nodes, guid, Node(fields["nodetype"], fields["numports"], frame))
        if not (node := self.nodes.get(guid)):
            return None
        own = 0 if node.type == mad.SWITCH else port
        node.port_guids[own] = fields["portguid"]
        remember(self._owners, fields["portguid"], End(guid, own))
        self._assign(lid, fields["portguid"])
        node.name = node.name or self._names.get(lid)
        return End(guid, port)

    def _read_port(self, fields: Fields, frame: int, guid: int, port: int) -> None:
        node = self.nodes[guid]
        if node.type != mad.SWITCH:
            port = port or fields["localportnum"]
        speed = mad.speed_name(fields["linkspeedactive"], fields["linkspeedextactive"])
        reading = Reading(frame, fields["portstate"], mad.WIDTHS.get(fields["linkwidthactive"]), speed)
        remember(self.readings, End(guid, port), reading)
        if port in node.port_guids and fields["lid"]:
            if fields["mastersmlid"]:
                self.manager_lid = fields["mastersmlid"], frame
            for lid in reversed(range(fields["lid"], fields["lid"] + (1 << fields["lmc"]))):
                self._assign(lid, node.port_guids[port])

    def _assign(self, lid: int, guid: int, is_sure: bool = True) -> None:
        """Record a LID's port GUID. An unsure one may be an alias, and never displaces a known one."""
        if not (guid and 0 < lid < mad.FIRST_MULTICAST_LID) or (lid in self._guids and not is_sure):
            return
        if self._guids.get(lid, guid) != guid and self._guids[lid] in self._owners:
            self._moved.add(lid)
            self._names.pop(lid, None)
        self._guids[lid] = guid
        if is_sure or guid not in self.lids:
            remember(self.lids, guid, lid)

    def _connect(self, one: End, other: End, frame: int) -> None:
        remember(self._links, one, (other, frame))
        remember(self._links, other, (one, frame))

    def _end_at(self, lid: int) -> End | None:
        return self._owners.get(self._guids.get(lid, 0))

    def reached_by(self, datagram: Datagram) -> End | None:
        """Return the port at which a datagram's directed route ends, if it is known."""
        route = _route_of(datagram)
        return route and self._routes.get(route)

    def last_exit(self, datagram: Datagram) -> End | None:
        """Return the port by which a datagram's directed route leaves the last node but one."""
        route = _route_of(datagram)
        before = route and self._routes.get((route[0], route[1][:-1]))
        return End(before.node, route[1][-1]) if route and before else None

    def links(self) -> Iterator[tuple[End, End, int]]:
        """Yield each link once, with a frame that shows it. A moved cable is where it was last seen."""
        links: dict[End, tuple[End, int]] = {}
        for (lid, port), (far_lid, far_port, frame) in self._link_records.items():
            if (near := self._end_at(lid)) and (far := self._end_at(far_lid)):
                one, other = End(near.node, port), End(far.node, far_port)
                links |= {one: (other, frame), other: (one, frame)}
        links |= {end: link for end, link in self._links.items() if link[1] > links.get(end, (end, 0))[1]}
        for one, (other, frame) in links.items():
            if one < other and links.get(other, (one,))[0] == one:
                yield one, other, frame

    def name_of(self, port_guid: int) -> str | None:
        end = self._owners.get(port_guid)
        return self.nodes[end.node].name if end else None

    def label(self, address: Address) -> Label:
        """Return the name and port GUID behind a LID, or behind a GID given as text."""
        if isinstance(address, str):
            guid = int(IPv6Address(address)) & (1 << 64) - 1 if ":" in address else 0
            return Label(self.name_of(guid), guid) if guid in self._owners else Label()
        if address in self._moved:
            return Label()
        found = self._guids.get(address)
        return Label(self.name_of(found or 0) or self._names.get(address), found)

    def named(self, address: Address) -> str:
        name = self.label(address).name
        return (f"LID {address}" if isinstance(address, int) else address) + f" ({name})" * bool(name)

    def node_name(self, guid: int) -> str:
        return self.nodes[guid].name or f"0x{guid:016x}"


def _route_of(datagram: Datagram) -> tuple[int, bytes] | None:
    """Return a directed route with its asker, whom only the transaction ID's top half identifies."""
    header = datagram.first("SMP_DIRECTED")
    if not (header and datagram.route and header["drslid"] == header["drdlid"] == mad.PERMISSIVE_LID):
        return None
    return datagram.transaction >> 32, datagram.route
