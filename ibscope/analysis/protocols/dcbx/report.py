"""Builds the `dcbx` topic of `ibscope report`."""

from collections.abc import Iterator, Sequence
from typing import Any

from ibscope.analysis.diagnosis.context import RuleContext
from ibscope.analysis.protocols.dcbx.links import Link, Port, Traffic
from ibscope.analysis.protocols.dcbx.settings import Shares
from ibscope.analysis.reports import Report, Row, Table
from ibscope.decode import text
from ibscope.wire import lldp

_ANSWERS = {True: "yes", False: "no", None: "unknown"}


def _classes(shares: Shares | None) -> list[dict[str, Any]] | None:
    """Describe each ETS class. One above 7 has no share: it is CEE's strict group, or reserved."""
    return shares and [
        {
            "class": each,
            "priorities": [priority for priority, own in enumerate(shares.classes) if own == each],
            "bandwidth_percent": shares.bandwidth[each] if each < len(shares.bandwidth) else None,
            "algorithm": (
                lldp.ALGORITHMS.get(shares.algorithms[each]) if each < len(shares.algorithms) else None
            ),
        }
        for each in sorted(set(shares.classes))
    ]


def _port(port: Port, link: Link) -> dict[str, Any]:
    settings = port.settings
    return {
        "name": port.name,
        "mac": text.mac(port.mac),
        "peer": next((each.name for each in link.ports if each is not port), None),
        "dialect": settings.dialect,
        "pfc": None if settings.pfc is None else lldp.priorities_in(settings.pfc),
        "pfc_willing": settings.pfc_willing,
        "ets": _classes(settings.ets),
        "ets_willing": settings.ets_willing,
        "ets_recommendation": _classes(settings.recommendation),
        "applications": {
            lldp.application_name(*key): lldp.priorities_in(each)
            for key, each in settings.applications.items()
        },
        "errors": list(settings.errors),
        "advertisements": port.advertisements,
        "changes": port.changes,
        "frame": port.since,
    }


def _traffic(case: RuleContext, traffic: Traffic) -> dict[str, Any]:
    lossless, has_pfc = traffic.link.lossless, None
    ends = [port.settings for port in traffic.link.ports if not port.settings.pfc_willing]
    if lossless == 0 or (lossless and traffic.shown and not traffic.possible & lossless):
        has_pfc = False
    elif lossless and traffic.shown and not traffic.shown & ~lossless:
        has_pfc = all(each.pfc is None or not traffic.shown & ~each.pfc for each in ends)
    return {
        "ports": [port.name for port in traffic.link.ports],
        "pcp": traffic.pcp,
        "dscp": traffic.dscp,
        "priorities": lldp.priorities_in(traffic.shown),
        "lossless": has_pfc,
        "qps": len(traffic.serials),
        "frame": int(case.directions["first_frame"][traffic.serials].min()),
    }


def _listed(numbers: Sequence[int], otherwise: str = "none") -> str:
    return ",".join(map(str, numbers)) or otherwise


def _port_row(port: dict[str, Any]) -> Row:
    cells = (
        port["name"],
        port["dialect"] + "".join(f", {each} error" for each in port["errors"]),
        "-" if port["pfc"] is None else _listed(port["pfc"]),
        ", ".join(each.upper() for each in ("pfc", "ets") if port[f"{each}_willing"]) or "no",
        *(f"{port[each]:,}" for each in ("advertisements", "changes")),
        str(port["frame"]),
    )
    return Row(cells, [port["frame"]])


def _class_rows(port: dict[str, Any]) -> Iterator[Row]:
    for key, use in (("ets", "own"), ("ets_recommendation", "recommended")):
        for each in port[key] or ():
            share = "-" if each["bandwidth_percent"] is None else f"{each['bandwidth_percent']}%"
            cells = port["name"], use, str(each["class"]), _listed(each["priorities"]), share
            yield Row((*cells, each["algorithm"] or "-"), [port["frame"]])


def _application_rows(port: Port) -> Iterator[Row]:
    for priority in range(8):
        keys = sorted(key for key, each in port.settings.applications.items() if each >> priority & 1)
        dscps = [value for selector, value in keys if selector == lldp.BY_DSCP]
        words = [lldp.application_name(*key) for key in keys if key[0] != lldp.BY_DSCP]
        if words := words + [f"DSCP {_listed(dscps)}"] * bool(dscps):
            yield Row((port.name, str(priority), "; ".join(words)), [port.since])


def dcbx_report(case: RuleContext, links: list[Link], traffic: list[Traffic]) -> Report:
    ports = [_port(port, link) for link in links for port in link.ports]
    passing = [_traffic(case, each) for each in traffic]
    traffic_rows = [
        Row(
            (
                " ↔ ".join(each["ports"]),
                source.marking,
                _listed(each["priorities"], "unknown"),
                _ANSWERS[each["lossless"]],
                f"{each['qps']:,}",
            ),
            [each["frame"]],
        )
        for source, each in zip(traffic, passing, strict=True)
    ]
    tables = [
        Table(
            "DCBX ports, as last advertised",
            ("Port", "Form", "PFC on", "Willing", "Frames", "Changes", "Since frame"),
            list(map(_port_row, ports)),
            (4, 5, 6),
        ),
        Table(
            "Bandwidth (ETS)",
            ("Port", "Table", "Class", "Priorities", "Share", "Algorithm"),
            [row for port in ports for row in _class_rows(port)],
            (2, 4),
        ),
        Table(
            "Application priorities",
            ("Port", "Priority", "For"),
            [row for link in links for port in link.ports for row in _application_rows(port)],
            (1,),
        ),
        Table("RoCE on these links", ("Link", "Marking", "Priority", "PFC", "QPs"), traffic_rows, (4,)),
    ]
    return Report("dcbx", {"ports": ports, "traffic": passing}, tables)
