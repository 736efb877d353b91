"""The host's ports as a table or as JSON."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

from ibscope import units
from ibscope.capture.port_hints import capture_method, netdev_hints, rdma_hints
from ibscope.ports.sysfs import Netdev, Ports, RdmaPort
from ibscope.report.columns import aligned
from ibscope.report.documents import document
from ibscope.terminal import printable

if TYPE_CHECKING:
    from ibscope.analysis.evidence.counters.live import Activity

HEADINGS = ("Port", "Link layer", "State", "Rate", "LID", "MTU", "Interface", "Capture")
_LINK_LAYERS = {"ethernet": "Ethernet", "ipoib": "IPoIB", "loopback": "Loopback", "ip": "Raw IP"}
_PROTOCOLS = {"ib": "InfiniBand", "roce": "Ethernet, RoCE", "iwarp": "Ethernet, iWARP"}


def as_json(ports: Ports) -> Iterator[str]:
    rdma = [
        {"kind": "rdma", **asdict(port), "capture": capture_method(port), "hints": rdma_hints(port)}
        for port in ports.rdma
    ]
    netdevs = [
        {"kind": "netdev", **asdict(netdev), "capture": "socket", "hints": netdev_hints(netdev, ports)}
        for netdev in ports.netdevs
    ]
    yield document({"ports": rdma + netdevs}, indent=2) + "\n"


def rows(ports: Ports) -> list[tuple[str, ...]]:
    """Return each port's cells under HEADINGS, not yet escaped for a terminal."""
    return [*map(_rdma_row, ports.rdma), *(_netdev_row(netdev, ports) for netdev in ports.netdevs)]


def as_table(ports: Ports) -> Iterator[str]:
    yield from _table([HEADINGS, *rows(ports)])
    gids = [
        (
            port.name,
            str(gid.index),
            gid.gid,
            f"v{gid.roce_version}" if gid.roce_version else "",
            gid.netdev or "",
        )
        for port in ports.rdma
        for gid in port.gids
    ]
    if gids:
        yield "\n"
        yield from _table([("Port", "Index", "GID", "RoCE", "Interface"), *gids])
    hints = [f"{port.name}: {hint}" for port in ports.rdma for hint in rdma_hints(port)]
    hints += [f"{netdev.name}: {hint}" for netdev in ports.netdevs for hint in netdev_hints(netdev, ports)]
    if not ports.rdma:
        hints.append(
            "No RDMA device. If an adapter is fitted, load its driver, such as with `modprobe mlx5_ib`"
        )
    if hints:
        yield "\n"
        yield from (printable(hint) + "\n" for hint in hints)


def activity_in_words(activity: "Activity") -> str:
    rates = (("in", activity.received_bps), ("out", activity.sent_bps))
    return "; ".join([*(f"{units.rate(bps)} {way}" for way, bps in rates if bps is not None), activity.words])


def activity_lines(ports: Sequence["Activity"]) -> Iterator[str]:
    now = time.strftime("%H:%M:%S")
    return (printable(f"{now} {each.port}: {activity_in_words(each)}") + "\n" for each in ports)


def activity_json(ports: Sequence["Activity"]) -> Iterator[str]:
    yield document({"unix_time": round(time.time(), 3), "ports": list(map(asdict, ports))}) + "\n"


def _table(cells: Sequence[Sequence[str]]) -> Iterator[str]:
    return aligned([[printable(cell) or "-" for cell in row] for row in cells])


def _rdma_row(port: RdmaPort) -> tuple[str, ...]:
    down = port.state == "down"
    state = port.state.capitalize() + (
        f", {port.physical_state}" if down and port.physical_state != "unknown" else ""
    )
    # Without a link, the kernel still gives a rate and a LID, which mean nothing.
    rate = "" if down else _rate(port.link_speed_bps) + (f" ({port.lanes})" if port.lanes else "")
    lid = str(port.lid) if port.lid and port.lid != 0xFFFF and not down else ""
    method = capture_method(port)
    ways = {"socket": f"-i {port.name}", "mirror": "mirror its switch port"}
    capture = ways.get(method, f"-i {port.name} (runs {method})")
    link_layer = _PROTOCOLS.get(port.protocol, "Unknown") + " in software" * port.software
    return port.name, link_layer, state, rate, lid, "", " ".join(port.netdevs), capture


def _netdev_row(netdev: Netdev, ports: Ports) -> tuple[str, ...]:
    link_layer = _LINK_LAYERS.get(netdev.link_layer, "Other") + (
        f", {netdev.ipoib_mode}" if netdev.ipoib_mode else ""
    )
    state = netdev.state.replace("-", " ").capitalize()
    capture = f"-i {netdev.name}" + (" (misses RDMA)" if ports.offloading(netdev.name) else "")
    return (
        netdev.name,
        link_layer,
        state,
        _rate(netdev.link_speed_bps),
        "",
        str(netdev.mtu or ""),
        "",
        capture,
    )


def _rate(link_speed_bps: int | None) -> str:
    return units.rate(link_speed_bps) if link_speed_bps else ""
