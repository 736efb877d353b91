"""What to do about a port's state, and how to capture there."""

import shlex

from ibscope.ports.sysfs import Netdev, Ports, RdmaPort

_PHYSICAL_TROUBLE = {
    "polling": "Polling: no link, check the cable and whether the switch port is InfiniBand or Ethernet",
    "disabled": (
        "Disabled: the port is switched off or has no cable; check it, and `ibportstate` for enabling it"
    ),
    "sleep": "Sleep: the port waits for its peer to start the link; check the other end",
    "training": (
        "Training: the ends are agreeing on speed and width; if it lasts, check the cable and both speeds"
    ),
    "recovering": (
        "Recovering: the link is retraining after errors; if it recurs, reseat or replace the cable"
    ),
    "test": "Test: the port is in a physical test mode, and carries no traffic",
}


def state_hint(port: RdmaPort) -> str | None:
    if port.state == "active":
        return None
    if port.protocol != "ib":
        netdev = port.netdevs[0] if port.netdevs else "its interface"
        return (
            f"Down: no link, check that {netdev} is up, the cable, and whether the switch port is Ethernet or"
            " InfiniBand"
        )
    if port.state == "initializing":
        return "Initializing: no subnet manager; start opensm on one host, or enable the switch's"
    if port.state == "armed":
        return "Armed: the subnet manager has not activated the port; if it lasts, read the manager's log"
    return _PHYSICAL_TROUBLE.get(port.physical_state, "Down: no link, check the cable and the other end")


def rdma_hints(port: RdmaPort) -> list[str]:
    if hint := state_hint(port):
        return [hint]
    if port.protocol == "ib" and (port.lanes or "").startswith("1X"):
        return ["1X: the link runs on one lane; if it should have more, reseat or replace the cable"]
    if port.protocol == "roce" and not any(
        gid.roce_version == 2 and not gid.gid.startswith("fe80:") for gid in port.gids
    ):
        return ["No routable RoCE v2 GID: give its interface an IP address"]
    return []


def netdev_hints(netdev: Netdev, ports: Ports) -> list[str]:
    """Return advice for an interface that is down although its RDMA port is active."""
    if netdev.state == "up" or not any(
        netdev.name in port.netdevs and port.state == "active" for port in ports.rdma
    ):
        return []
    if netdev.state == "down":
        return [f"Down: bring it up with `ip link set {shlex.quote(netdev.name)} up`"]
    if netdev.link_layer == "ipoib":
        return [
            "No carrier: it has not joined the broadcast group; check the partition's P_Key, MTU and rate"
        ]
    return ["No carrier: check the cable and the other end"]


def capture_method(port: RdmaPort) -> str:
    """Return how to capture on the port: `socket`, `ibdump`, or `mirror` if it has no sniffer."""
    if port.software:
        return "socket"
    return "ibdump" if (port.driver or port.device).startswith("mlx") else "mirror"
