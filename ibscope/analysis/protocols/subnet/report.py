"""The subnet as the capture shows it."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ibscope import units
from ibscope.analysis.protocols.subnet.counters import Counters
from ibscope.analysis.protocols.subnet.exchanges import MOST_SUBJECTS, Exchange, Exchanges
from ibscope.analysis.protocols.subnet.rules import target_of
from ibscope.analysis.reports import Report, Row, Table
from ibscope.analysis.tracking.subnet.topology import End, Topology
from ibscope.wire import mad

_Item = dict[str, Any]
_SHARES = ("p50", "p90", "p99", "max")


def _guid(value: int) -> str:
    return f"0x{value:016x}"


def _managers(topology: Topology) -> Iterator[_Item]:
    for guid, manager in sorted(topology.managers.items(), key=lambda each: -each[1].state):
        yield {
            "guid": _guid(guid),
            "name": topology.name_of(guid),
            "lid": topology.lids.get(guid),
            "state": mad.SM_STATES.get(manager.state),
            "priority": manager.priority,
            "frames": [manager.frame],
        }
    if topology.manager_lid and all(each.state != mad.MASTER for each in topology.managers.values()):
        lid, frame = topology.manager_lid
        name, own = topology.label(lid)
        known = {"guid": own and _guid(own), "name": name, "lid": lid}
        yield known | {"state": mad.SM_STATES[mad.MASTER], "priority": None, "frames": [frame]}


def _nodes(topology: Topology) -> Iterator[_Item]:
    for guid, node in topology.nodes.items():
        yield {
            "guid": _guid(guid),
            "name": node.name,
            "type": mad.NODE_TYPES.get(node.type),
            "port_count": node.port_count,
            "ports": [
                {"port": port, "guid": _guid(own), "lid": topology.lids.get(own)}
                for port, own in sorted(node.port_guids.items())
            ],
            "frames": [node.frame],
        }


def _links(topology: Topology) -> Iterator[_Item]:
    def described(end: End) -> _Item:
        return {"guid": _guid(end.node), "name": topology.nodes[end.node].name, "port": end.port}

    def order(end: End) -> tuple[bool, str, int]:
        return topology.nodes[end.node].type != mad.SWITCH, topology.node_name(end.node), end.port

    links = [(sorted(ends, key=order), frame) for *ends, frame in topology.links()]
    linked = {end for ends, _ in links for end in ends}
    links += [([end], frame) for end, frame in topology.first_hops.items() if end not in linked]
    for ends, frame in sorted(links, key=lambda link: order(link[0][0])):
        latest = max((topology.readings[end] for end in ends if end in topology.readings), default=None)
        up = latest if latest and latest.state != mad.PORT_DOWN else None
        yield {
            "a": described(ends[0]),
            "b": described(ends[1]) if ends[1:] else None,
            "width": up and up.width,
            "speed": up and up.speed,
            "state": latest and mad.PORT_STATES.get(latest.state),
            "frames": sorted({frame, latest.frame if latest else frame}),
        }


def _counters(counters: Counters, topology: Topology) -> Iterator[_Item]:
    for (address, number), port in counters.ports.items():
        values: dict[str, int] = {}
        for series in port.series:  # the extended ones last, since they do not stop so soon
            values |= series.errors | {name: count for name, count in series.traffic.items() if count}
        yield {
            "lid": address,
            "name": topology.label(address).name,
            "port": number,
            "readings": sum(each.readings for each in port.series),
            "duration_ns": port.span_ns,
            "counters": values,
            "rises": dict(port.rises),
            "frames": sorted(each.frame for each in port.series),
        }


def _requests(exchanges: Exchanges) -> Iterator[_Item]:
    is_measured = any(totals.answered for totals in exchanges.totals.values())
    percentiles = exchanges.latencies.percentiles(np.arange(MOST_SUBJECTS + 1)) if is_measured else {}
    for kind, totals in sorted(exchanges.totals.items()):
        latency = percentiles.get(totals.number)
        yield kind.words() | {
            "count": totals.requests,
            "retries": totals.retries,
            "answered": totals.answered,
            "statuses": {mad.status_name(kind.group, each): count for each, count in totals.statuses.items()},
            "latency_ns": latency and dict(zip(_SHARES, latency, strict=True)),
            "frames": [totals.frame],
        }


def _exchange(exchange: Exchange, topology: Topology) -> _Item:
    request, answer = exchange.request, exchange.answer
    return exchange.kind.words() | {
        "frame": request.frame,
        "source": None if request.group == mad.DIRECTED else topology.named(request.source),
        "target": target_of(request, topology),
        "modifier": request.modifier,
        "tries": exchange.tries,
        "answer_frame": answer and answer.frame,
        "latency_ns": answer and answer.time - request.time,
        "status": answer and (mad.status_name(answer.group, answer.status) if answer.status else "ok"),
        "frames": exchange.frames + ([answer.frame] if answer else []),
    }


def _table(
    title: str,
    headings: str,
    items: list[_Item],
    cells: Callable[[_Item], Sequence[object]],
    right: Sequence[int],
) -> Table:
    rows = [
        Row(["-" if cell in (None, "") else str(cell) for cell in cells(each)], each["frames"])
        for each in items
    ]
    return Table(title, headings.split(", "), rows, right)


def _picked(names: str) -> Callable[[_Item], list[object]]:
    return lambda item: [item[name] for name in names.split()]


def _asked(item: _Item) -> str:
    return "{class} {method}({attribute})".format_map(item)


def _node_cells(node: _Item) -> Sequence[object]:
    lids = ", ".join(str(port["lid"]) for port in node["ports"] if port["lid"])
    return node["name"], node["type"], node["guid"], node["port_count"], lids


def _link_cells(link: _Item) -> Sequence[object]:
    far = link["b"] or {"name": "(the node that swept)", "port": None}
    ends = (cell for end in (link["a"], far) for cell in (end["name"] or end["guid"], end["port"]))
    return *ends, link["width"], link["speed"], link["state"]


def _counter_cells(port: _Item) -> Sequence[object]:
    values, rises = port["counters"], port["rises"]
    errors = (
        f"{name} {values.get(name, 0):,}" + (f" (+{rises[name]:,})" if name in rises else "")
        for name in mad.ERROR_COUNTERS
        if name in values or name in rises
    )
    return (
        port["lid"],
        port["name"],
        "all" if port["port"] == mad.ALL_PORTS else port["port"],
        port["readings"],
        *(units.size(4 * values.get(name, 0)) for name in ("PortXmitData", "PortRcvData")),
        f"{values.get('PortXmitWait', 0):,}",
        ", ".join(errors),
    )


def _request_cells(kind: _Item) -> Sequence[object]:
    return (
        _asked(kind),
        *(f"{kind[name]:,}" for name in ("count", "retries", "answered")),
        *(kind["latency_ns"] and units.duration(kind["latency_ns"][share]) for share in ("p50", "max")),
        ", ".join(f"{count:,} × {words}" for words, count in kind["statuses"].items()),
    )


def _exchange_cells(each: _Item) -> Sequence[object]:
    latency = each["answer_frame"] and units.duration(each["latency_ns"])
    ends = each["source"], each["target"]
    return (
        each["frame"],
        *ends,
        _asked(each),
        each["modifier"],
        each["tries"],
        each["answer_frame"],
        latency,
        each["status"] or "no answer seen",
    )


def subnet_report(
    topology: Topology, exchanges: Exchanges, counters: Counters, is_itemised: bool
) -> Report | None:
    managers, nodes, links = list(_managers(topology)), list(_nodes(topology)), list(_links(topology))
    ports, requests = list(_counters(counters, topology)), list(_requests(exchanges))
    listed = [_exchange(each, topology) for each in exchanges.listed]
    data = {"managers": managers, "nodes": nodes, "links": links, "counters": ports, "requests": requests}
    if not any(data.values()):
        return None
    tables = [
        _table(
            "Subnet managers",
            "Name, Port GUID, LID, State, Priority",
            managers,
            _picked("name guid lid state priority"),
            (2, 4),
        ),
        _table("Nodes", "Name, Type, Node GUID, Ports, LID", nodes, _node_cells, (3, 4)),
        _table("Links", "Node, Port, Peer, Port, Width, Speed, State", links, _link_cells, (1, 3)),
        _table(
            "Port counters, as last read (and their rise in the capture)",
            "LID, Name, Port, Readings, Sent, Received, XmitWait, Errors",
            ports,
            _counter_cells,
            (0, 2, 3, 4, 5, 6),
        ),
        _table(
            "Management requests",
            "Request, Count, Retries, Answered, p50, Max, Statuses",
            requests,
            _request_cells,
            range(1, 6),
        ),
        _table(
            "Every management request",
            "Frame, From, To, Request, Modifier, Tries, Answer, Latency, Status",
            listed,
            _exchange_cells,
            (0, 4, 5, 6, 7),
        ),
    ]
    return Report("subnet", data | ({"each": listed} if is_itemised else {}), tables)
