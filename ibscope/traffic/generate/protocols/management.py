"""Management of a small subnet: the flow's two hosts on a switch, whose other ports are down."""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

from ibscope.decode.layouts import KINDS
from ibscope.decode.packing import pack
from ibscope.errors import ScenarioError
from ibscope.traffic.endpoints import Endpoint
from ibscope.traffic.endpoints.management import Agent, Manager, Query
from ibscope.traffic.endpoints.routes import Route
from ibscope.traffic.generate.subnet import SWITCH_PORTS, Node, Subnet
from ibscope.traffic.scenario import values
from ibscope.traffic.scenario.plan import Connection
from ibscope.traffic.scenario.protocol_generators import ProtocolGenerator
from ibscope.traffic.scenario.schema import Flow
from ibscope.traffic.scenario.triggers import Trigger
from ibscope.wire import mad
from ibscope.wire.inet import Path

_EXACTLY, _MTU_4096, _RATE_100G, _LIFETIME = 2, 5, 16, 18
_BROADCAST = bytes.fromhex("ff12401bffff000000000000ffffffff")
_COUNTERS = {name.lower(): bits for name, bits in mad.ERROR_COUNTERS.items()}


def _part(kind: str, **fields: int | bytes) -> bytes:
    return pack(KINDS[kind], **fields)


class _Management(ProtocolGenerator):
    """A flow of management queries. `count` is the number of rounds, and `message` counts requests."""

    carriers = ("ib",)
    faults: Sequence[str] = ("error-status", "slow-answer", "no-answer")
    usual_error = mad.BAD_VALUE

    def defaults(self, flow: Flow) -> dict[str, Any]:
        return {
            "carrier": "ib",
            "op": ("send",),
            "count": 1,
            "interval": 10**9,
            "timeout": 200_000_000,
            "retries": 3,
        }

    def objection(self, flow: Flow) -> tuple[str, str] | None:
        given = [
            (key, each) for key in ("src", "dst") if (each := getattr(flow, key)) is not getattr(Flow(), key)
        ]
        given += [] if isinstance(flow.hosts, int) else [("hosts", each) for each in flow.hosts]
        for key, address in given:
            if not isinstance(address, int):
                return key, f"{self.name} needs LIDs, like 1"
        unused = (key for key in ("cm", "grh") if getattr(flow, key))
        return next(((key, f"{self.name} has no use for it; remove it") for key in unused), None)

    def round(self, subnet: Subnet, number: int) -> Iterator[Query]:
        raise NotImplementedError

    def ends(self, connection: Connection, triggers: Sequence[Trigger]) -> Sequence[tuple[Endpoint, Route]]:
        forth, back = map(self.route, connection.paths)
        asker = connection.index + 1
        manager = Manager(
            forth, connection.settings[0], self._queries(connection, triggers), connection.start, asker
        )
        agent = Agent(back, connection.settings[1], manager, connection.flow.service_time)
        return (manager, forth), (agent, back)

    def route(self, path: Path) -> Route:
        return Route(path)

    def _queries(self, connection: Connection, triggers: Sequence[Trigger]) -> Iterator[Query]:
        flow, path, numbers = connection.flow, connection.paths[0], count(1)
        subnet = Subnet(path.source_lid, path.destination_lid)
        for turn in range(flow.count):
            for at, query in enumerate(self.round(subnet, turn)):
                query.pause, number = flow.interval * bool(turn and not at), next(numbers)
                for trigger in triggers:
                    if trigger.fires_for_message(number, 1, 0, 1, connection.start + turn * flow.interval):
                        trigger.count_hit()
                        self._commit(trigger, query, subnet)
                yield self.completed(query, subnet)

    def _commit(self, trigger: Trigger, query: Query, subnet: Subnet) -> None:
        fault = trigger.fault
        value = values.bits(32)(fault.value) if fault.value else 0
        query.delay += fault.delay * (fault.kind == "slow-answer")
        query.is_ignored |= fault.kind == "no-answer"
        if fault.kind == "error-status":
            query.status = value or self.usual_error
        elif fault.kind == "port-errors":
            name = (fault.field or "PortRcvErrors").lower().rpartition(".")[2]
            if name not in _COUNTERS:
                raise ScenarioError(
                    f"port-errors: there is no counter {fault.field!r}; choose from"
                    f" {', '.join(mad.ERROR_COUNTERS)}"
                )
            subnet.errors[name] += value or 10

    def completed(self, query: Query, subnet: Subnet) -> Query:
        """Return the query with its final answer, after the faults have been applied."""
        return query


class Sweep(_Management):
    name = "subnet"
    meaning = "A subnet manager at src sweeps a switch and dst, by directed route"
    status_bits = 15  # The top bit is the direction.

    def route(self, path: Path) -> Route:
        return Route(path._replace(source_lid=mad.PERMISSIVE_LID, destination_lid=mad.PERMISSIVE_LID))

    def round(self, subnet: Subnet, number: int) -> Iterator[Query]:
        # It probes every port that is up, so it finds its own adapter too.
        for node, path, back in (
            (subnet.switch, [1], [1]),
            (subnet.near, [1, 1], [1, 1]),
            (subnet.far, [1, 2], [1, 1]),
        ):
            for query in (*self._discovery(subnet, node), *(() if number else self._settings(subnet, node))):
                query.path, query.return_path = path, back
                yield query

    def _discovery(self, subnet: Subnet, node: Node) -> Iterator[Query]:
        yield Query(mad.DIRECTED, mad.NODE_INFO, node.info())
        yield Query(mad.DIRECTED, mad.NODE_DESCRIPTION, node.name)
        if node.is_switch:
            yield Query(mad.DIRECTED, mad.SWITCH_INFO, subnet.switch_info())
        for port in range(SWITCH_PORTS + 1) if node.is_switch else [1]:
            yield Query(mad.DIRECTED, mad.PORT_INFO, node.port_info(port, subnet.near.lid), modifier=port)
        if node is subnet.near:
            manager = _part("SMP_SM_INFO", guid=node.port_guid, priority=1, smstate=mad.MASTER)
            yield Query(mad.DIRECTED, mad.SM_INFO, manager)
        elif not node.is_switch:
            yield Query(mad.DIRECTED, mad.GUID_INFO, node.port_guid.to_bytes(8))
            yield Query(mad.DIRECTED, 0xFF90, status=mad.BAD_ATTRIBUTE)  # another vendor's attribute

    def _settings(self, subnet: Subnet, node: Node) -> Iterator[Query]:
        tables = [(mad.P_KEY_TABLE, b"\xff\xff", 0)]
        if node.is_switch:
            tables += [(mad.LINEAR_TABLE, table, block) for block, table in subnet.forwarding().items()]
            tables += [(mad.MULTICAST_TABLE, (0b110).to_bytes(2), 0)]
            tables += [(mad.SL_TO_VL, bytes.fromhex("0123012301230123"), 0x0102)]
            tables += [(mad.VL_ARBITRATION, bytes((0, 64, 1, 32, 2, 16, 3, 16)), 0x10002)]
        for attribute, table, modifier in tables:
            yield Query(mad.DIRECTED, attribute, method=mad.SET, data=table, modifier=modifier)


class Administration(_Management):
    name = "sa"
    meaning = "Queries from src to the subnet administrator at dst"
    usual_error = mad.NO_RESOURCES

    def round(self, subnet: Subnet, number: int) -> Iterator[Query]:
        near, far = subnet.near, subnet.far
        exact = dict.fromkeys(("mtuselector", "rateselector", "packetlifetimeselector"), _EXACTLY)
        link = {"mtu": _MTU_4096, "rate": _RATE_100G, "packetlifetime": _LIFETIME, "p_key": 0xFFFF, **exact}
        yield Query(
            mad.SA,
            mad.CLASS_PORT_INFO,
            _part("MAD_CLASS_PORT_INFO", baseversion=1, classversion=2, resptimevalue=16),
        )

        nodes = (
            _part("SA_RECORD_ID", lid=each.lid) + each.info() + each.name
            for each in (near, far, subnet.switch)
        )
        yield Query(
            mad.SA,
            mad.NODE_RECORD,
            b"".join(each.ljust(112, b"\0") for each in nodes),
            mad.GET_TABLE,
            stride=112,
        )

        ends: dict[str, int | bytes] = {"dgid": far.gid, "sgid": near.gid, "reversible": 1}
        path = _part("SA_PATH_RECORD", **ends, **link, dlid=far.lid, slid=near.lid)
        by_gids = 0x180C  # The mask selects both GIDs, Reversible and NumbPath.
        yield Query(
            mad.SA,
            mad.PATH_RECORD,
            path,
            data=_part("SA_PATH_RECORD", **ends, numbpath=1),
            mask=by_gids,
            stride=64,
        )

        group = _part(
            "SA_MC_MEMBER_RECORD", mgid=_BROADCAST, q_key=0xB1B, mlid=mad.FIRST_MULTICAST_LID, scope=2, **link
        )
        yield Query(mad.SA, mad.MC_MEMBER_RECORD, group + bytes(4), mad.GET_TABLE, stride=56)

        service = _part(
            "SA_SERVICE_RECORD",
            id=0x1000_0000_0000_0A11,
            gid=near.gid,
            p_key=0xFFFF,
            lease=0xFFFFFFFF,
            service_name=b"example",
        )
        yield Query(
            mad.SA, mad.SERVICE_RECORD, data=service, mask=1, status=mad.NO_RECORDS * (not number), stride=176
        )
        yield Query(mad.SA, mad.SERVICE_RECORD, method=mad.SET, data=service, mask=0x57, stride=176)

        wanted = {
            "lidrangebegin": 0xFFFF,
            "type": 0xFFFF,
            "trapnumberdeviceid": 65,
            "producertypevendorid": 4,
        }
        yield Query(
            mad.SA,
            mad.INFORM_INFO,
            method=mad.SET,
            data=_part("MAD_INFORM_INFO", isgeneric=1, subscribe=1, qpn=1, **wanted),
            stride=40,
        )


class Performance(_Management):
    name = "counters"
    meaning = "src reads the port counters of dst, once in each interval"
    faults = (*_Management.faults, "port-errors")

    def defaults(self, flow: Flow) -> dict[str, Any]:
        return super().defaults(flow) | {"count": 3}

    def round(self, subnet: Subnet, number: int) -> Iterator[Query]:
        if not number:
            subnet.errors.update(linkdownedcounter=2, symbolerrorcounter=17)  # from long ago
            agent = _part("MAD_CLASS_PORT_INFO", baseversion=1, classversion=1, capabilitymask=0x1200)
            yield Query(mad.PERFORMANCE, mad.CLASS_PORT_INFO, agent)
        subnet.packets += 250_000
        for attribute in (mad.PORT_COUNTERS, mad.PORT_COUNTERS_EXTENDED):
            yield Query(mad.PERFORMANCE, attribute, data=_part("PERF_COUNTERS", portselect=1))

    def completed(self, query: Query, subnet: Subnet) -> Query:
        traffic = {
            name.lower(): subnet.packets * (1030 if name.endswith("Data") else 1)
            for name in mad.TRAFFIC_COUNTERS
        }
        if query.attribute == mad.PORT_COUNTERS:
            counts = {
                name: min(total, (1 << _COUNTERS.get(name, 32)) - 1)
                for name, total in {**subnet.errors, **traffic}.items()
            }
            query.answer = _part("PERF_COUNTERS", portselect=1, **counts)
        elif query.attribute == mad.PORT_COUNTERS_EXTENDED:
            unicast = dict.fromkeys(("portunicastxmitpkts", "portunicastrcvpkts"), subnet.packets)
            query.answer = _part("PERF_COUNTERS_EXTENDED", portselect=1, **traffic, **unicast)
        return query


class CongestionControl(_Management):
    name = "congestion-control"
    meaning = "src sets up InfiniBand congestion control on the adapter dst, and reads its log"

    def round(self, subnet: Subnet, number: int) -> Iterator[Query]:
        yield Query(mad.CONGESTION, mad.CONGESTION_INFO, _part("CC_INFO", table_blocks=2))
        setting = _part("CC_CA_SETTING", control_map=1, table=bytes((0, 150, 1, 2, 0)))
        yield Query(mad.CONGESTION, mad.CA_SETTING, method=mad.SET, data=setting)
        delays = _part("CC_TABLE", limit=63, table=b"".join((8 * at).to_bytes(2) for at in range(64)))
        yield Query(mad.CONGESTION, mad.CONTROL_TABLE, method=mad.SET, data=delays)
        lids = {"local_lid": subnet.far.lid, "remote_lid": subnet.near.lid}
        event = _part("CC_CA_EVENT", local_qp=0x48, remote_qp=0x49, timestamp=900, **lids)
        log = _part("CC_LOG", logtype=mad.CA_LOG, events=1) + b"\0\1\0\0" + (1000).to_bytes(4)
        yield Query(mad.CONGESTION, mad.CONGESTION_LOG, log + event)


GENERATORS = [Sweep(), Administration(), Performance(), CongestionControl()]
