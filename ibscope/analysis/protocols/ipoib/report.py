"""Builds the `ipoib` topic of `ibscope report`. Its MTUs are IP's, without IPoIB's header."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from ibscope import units
from ibscope.analysis.protocols.ipoib.peers import Peers
from ibscope.analysis.protocols.ipoib.story import Step, join_steps, pair_steps
from ibscope.analysis.protocols.ipoib.subnet import Interface, Key, Subnet
from ibscope.analysis.reports import Report, Row, Table
from ibscope.decode import text
from ibscope.wire import groups, names

MOST_STORIES = 32  # as tables; the data has all
MOST_JOIN_STEPS = 16  # of each interface, in the story of a pair
_OFFERS = {True: "connected", False: "datagram", None: None}


def _ip_mtu(size: int | None) -> int | None:
    return max(size - groups.ENCAPSULATION_SIZE, 0) if size else None


def _cell(value: Any, style: str = "") -> str:
    return "-" if value is None else format(value, style)


def _in_order(steps: Iterable[Step]) -> list[dict[str, Any]]:
    return [
        {"kind": each.kind, "text": each.words, "count": each.repeats, "frames": each.frames}
        for each in sorted(steps)
    ]


def _groups(subnet: Subnet) -> Iterator[dict[str, Any]]:
    members = Counter(mgid for (_, mgid), join in subnet.joins.items() if join.last_grant > join.last_leave)
    packets: Counter[bytes] = Counter()
    for (_, mgid), each in subnet.multicast.items():
        packets[mgid] += each.count
    for mgid, group in sorted(
        subnet.groups.items(), key=lambda each: (not groups.is_broadcast(each[0]), each[0])
    ):
        yield {
            "group": groups.group_of(mgid),
            "mgid": text.ipv6(mgid),
            "mlid": group.mlid,
            "q_key": group.q_key,
            "mtu": _ip_mtu(group.mtu),
            "rate_bps": int(names.RATES_GBPS.get(group.rate or 0, 0) * 10**9) or None,
            "joined": members[mgid],
            "packets": packets[mgid],
            "frame": group.frame or None,
        }


def _interface(subnet: Subnet, interface: Interface, joins: list[Step]) -> dict[str, Any]:
    broadcast = subnet.broadcast(interface.key[1])
    return {
        "name": interface.name,
        "addresses": interface.addresses,
        "gid": interface.gid,
        "lid": interface.lid,
        "qp": interface.qp,
        "p_key": interface.key[1] | 0x8000 if interface.key[1] else None,
        "offers": _OFFERS[interface.offers_connected],
        "datagram_mtu": _ip_mtu(broadcast.mtu) if broadcast else None,
        "connected_mtu": _ip_mtu(interface.receive_size),
        "steps": _in_order(joins),
    }


def _peers(subnet: Subnet, peers: Peers, joins: dict[Key, list[Step]]) -> dict[str, Any]:
    own = [step for end in peers.ends for step in sorted(joins.get(end.key, ()))[:MOST_JOIN_STEPS]]
    return {
        **dict(zip("ab", peers.names, strict=True)),
        "resolved": len(peers.ends) == 2,
        "mode": peers.mode,
        "mtu": _ip_mtu(peers.mtu(subnet)),
        "fall_back": peers.fall_back,
        "packets": sum(each.count for _, _, each in peers.packets) if peers.a.key[1] else None,
        "steps": _in_order([*own, *pair_steps(peers)]),
    }


def _story(title: str, steps: list[dict[str, Any]]) -> Table:
    rows = [
        Row((str(each["frames"][0]), each["text"], f"{each['count']:,}"), each["frames"]) for each in steps
    ]
    return Table(f"Steps of {title}", ("Frame", "Step", "Times"), rows, (0, 2))


def _group_row(each: dict[str, Any]) -> Row:
    rate = each["rate_bps"] and units.rate(each["rate_bps"])
    numbers = _cell(each["mlid"], "#06x"), _cell(each["q_key"], "#x"), _cell(each["mtu"]), _cell(rate)
    cells = each["group"], each["mgid"], *numbers, f"{each['joined']:,}", f"{each['packets']:,}"
    return Row(cells, [each["frame"]] if each["frame"] else [])


def _interface_row(each: dict[str, Any]) -> Row:
    styles = {
        "gid": "",
        "lid": "",
        "qp": "#08x",
        "p_key": "#06x",
        "offers": "",
        "datagram_mtu": "",
        "connected_mtu": "",
    }
    return Row(
        (" ".join(each["addresses"][:2]) or "-", *(_cell(each[key], style) for key, style in styles.items()))
    )


def _peers_row(each: dict[str, Any]) -> Row:
    remark = f"Fell back: {each['fall_back']}" if each["fall_back"] else ""
    remark = remark if each["resolved"] else f"The link address of {each['b']} is not in the capture"
    cells = (
        each["a"],
        each["b"],
        each["mode"] or "unknown",
        _cell(each["mtu"]),
        _cell(each["packets"], ","),
        remark,
    )
    return Row(cells, [step["frames"][0] for step in each["steps"]])


def ipoib_report(subnet: Subnet, pairs: list[Peers]) -> Report:
    joins: dict[Key, list[Step]] = {}
    for (gid, mgid), join in subnet.joins.items():
        interface = subnet.interface((gid, groups.partition_of(mgid)))
        joins.setdefault(interface.key, []).extend(join_steps(interface, mgid, join))
    everyone = sorted(subnet.interfaces.items())
    interfaces = {key: _interface(subnet, each, joins.get(key, [])) for key, each in everyone}
    known_groups, peers = list(_groups(subnet)), [_peers(subnet, each, joins) for each in pairs]
    paired = {end.key for each in pairs for end in each.ends}
    stories = [
        (each["name"], each["steps"])
        for key, each in interfaces.items()
        if key not in paired and each["steps"]
    ]
    stories += [(f"{each['a']} ↔ {each['b']}", each["steps"]) for each in peers]
    more = f" (the steps of {MOST_STORIES} follow; --json has all)" * (len(stories) > MOST_STORIES)
    tables = [
        Table(
            "IPoIB groups",
            ("Group", "MGID", "MLID", "Q_Key", "IP MTU", "Rate", "Joined", "IP packets"),
            list(map(_group_row, known_groups)),
            (4, 6, 7),
        ),
        Table(
            "IPoIB interfaces" + " (too many to keep all)" * subnet.is_full,
            ("Address", "GID", "LID", "QP", "P_Key", "Offers", "Datagram MTU", "Connected MTU"),
            list(map(_interface_row, interfaces.values())),
            (2, 6, 7),
        ),
        Table(
            f"IPoIB peers{more}",
            ("A", "B", "Mode", "IP MTU", "IP packets", ""),
            list(map(_peers_row, peers)),
            (3, 4),
        ),
        *(_story(*each) for each in stories[:MOST_STORIES]),
    ]
    data = {
        "groups": known_groups,
        "interfaces": list(interfaces.values()),
        "peers": peers,
        "complete": not subnet.is_full,
    }
    return Report("ipoib", data, tables)
