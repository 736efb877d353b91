"""This host's RDMA ports and network interfaces, as sysfs describes them."""

import contextlib
import difflib
import ipaddress
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ibscope.errors import PortError

# Linux's hardware types.
HARDWARE_ETHERNET = 1
HARDWARE_INFINIBAND = 32
HARDWARE_LOOPBACK = 772
HARDWARE_RAW_IP = (519, 0xFFFE)
FLAG_UP = 0x1

_LINK_LAYERS = {HARDWARE_ETHERNET: "ethernet", HARDWARE_INFINIBAND: "ipoib", HARDWARE_LOOPBACK: "loopback"}
_LINK_LAYERS |= dict.fromkeys(HARDWARE_RAW_IP, "ip")
_STATES = {1: "down", 2: "initializing", 3: "armed", 4: "active", 5: "active"}
_PHYSICAL_STATES = {
    1: "sleep",
    2: "polling",
    3: "disabled",
    4: "training",
    5: "up",
    6: "recovering",
    7: "test",
}
_ROCE_VERSIONS = {"IB/RoCE v1": 1, "RoCE v2": 2}
_SOFTWARE_DEVICES = ("rxe", "Software iWARP stack")  # their node descriptions
_NODE_RNIC = 4


@dataclass(frozen=True)
class Gid:
    index: int
    gid: str
    roce_version: int | None
    ipv4: str | None
    netdev: str | None


@dataclass(frozen=True)
class Netdev:
    name: str
    link_layer: str  # ethernet, ipoib, loopback, ip or other
    state: str  # up, no-carrier or down
    link_speed_bps: int | None
    mtu: int | None
    address: str | None
    ipoib_mode: str | None  # datagram or connected
    p_key: int | None


@dataclass(frozen=True)
class RdmaPort:
    name: str  # what `capture -i` and `generate --device` take
    device: str
    number: int
    link_layer: str  # infiniband, ethernet or unknown
    protocol: str  # ib, roce, iwarp or unknown
    state: str
    physical_state: str
    link_speed_bps: int | None
    lanes: str | None  # such as 4X EDR
    lid: int | None
    sm_lid: int | None
    gids: tuple[Gid, ...]
    netdevs: tuple[str, ...]
    software: bool  # its traffic passes through its netdev
    driver: str | None
    model: str | None
    firmware: str | None
    node_guid: str | None


@dataclass(frozen=True)
class Ports:
    rdma: tuple[RdmaPort, ...]
    netdevs: tuple[Netdev, ...]

    def rdma_port(self, name: str) -> RdmaPort | None:
        """Find DEVICE or DEVICE:PORT. As in libpcap, a device alone means its first port."""
        return next(
            (port for port in self.rdma if name in (port.device, f"{port.device}:{port.number}")), None
        )

    def offloading(self, netdev: str) -> RdmaPort | None:
        """Return the adapter whose RDMA traffic bypasses this interface, if there is one."""
        return next((port for port in self.rdma if netdev in port.netdevs and not port.software), None)


def sysfs() -> Path:
    """Return the root of sysfs, which SYSFS_PATH overrides as it does for libibverbs."""
    return Path(os.environ.get("SYSFS_PATH") or "/sys")


def discover(root: Path | None = None) -> Ports:
    """List this host's ports. What cannot be read, as on a port that is down, is None or "unknown"."""
    classes = (root or sysfs()) / "class"
    netdevs = tuple(map(_netdev, _folders(classes / "net")))
    rdma = (port for device in _folders(classes / "infiniband") for port in _device_ports(device, netdevs))
    return Ports(tuple(rdma), netdevs)


def unknown_port(name: str, what: str, known: Sequence[str]) -> PortError:
    if close := difflib.get_close_matches(name, known, 1):
        return PortError(f"{name}: no such {what}; did you mean {close[0]}? `ibscope ports` lists them")
    return PortError(
        f"{name}: no such {what}; " + ("`ibscope ports` lists them" if known else "this host has none")
    )


def link_speed(netdev: str) -> int | None:
    """Return the interface's speed in bits a second, if it reports one."""
    return _netdev(sysfs() / "class/net" / netdev).link_speed_bps


def interface_drops(netdev: str) -> int:
    """Return how many frames the adapter itself had no room for since it came up."""
    counters = sysfs() / "class/net" / netdev / "statistics"
    return sum(_number(counters / name) or 0 for name in ("rx_missed_errors", "rx_fifo_errors"))


def _text(path: Path) -> str | None:
    try:
        return path.read_text(errors="replace").strip() or None
    except OSError:
        return None


def _number(path: Path) -> int | None:
    """Read a file's number, which may be followed by a name, as in `4: ACTIVE`."""
    try:
        return int((_text(path) or "").partition(":")[0], 0)
    except ValueError:
        return None


def _entries(folder: Path) -> list[Path]:
    """List a folder in natural order, with mlx5_2 before mlx5_10."""
    try:
        entries = list(folder.iterdir())
    except OSError:
        return []
    return sorted(entries, key=lambda path: re.sub("[0-9]+", lambda digits: digits[0].zfill(20), path.name))


def _folders(folder: Path) -> list[Path]:
    return [path for path in _entries(folder) if os.path.isdir(path)]  # class/net also holds bonding_masters


def _netdev(path: Path) -> Netdev:
    link_layer = _LINK_LAYERS.get(_number(path / "type") or 0, "other")
    state = "up" if _number(path / "carrier") else "no-carrier"
    megabits = _number(path / "speed") or 0
    ipoib = link_layer == "ipoib"
    return Netdev(
        name=path.name,
        link_layer=link_layer,
        state=state if (_number(path / "flags") or 0) & FLAG_UP else "down",
        link_speed_bps=megabits * 1_000_000 if megabits > 0 else None,
        mtu=_number(path / "mtu"),
        address=_text(path / "address"),
        ipoib_mode=(_text(path / "mode") or "datagram") if ipoib else None,
        p_key=_number(path / "pkey") if ipoib else None,
    )


def _device_ports(device: Path, netdevs: Sequence[Netdev]) -> Iterator[RdmaPort]:
    paths = [path for path in _folders(device / "ports") if path.name.isdecimal()]
    driver = device / "device/driver"
    for path in paths:
        number = int(path.name)
        link_layer = (_text(path / "link_layer") or "unknown").lower()
        protocol = {"infiniband": "ib", "ethernet": "roce"}.get(link_layer, "unknown")
        protocol = "iwarp" if _number(device / "node_type") == _NODE_RNIC else protocol
        rate = re.fullmatch(r"([0-9]{1,9}(?:\.5)?) Gb/sec \((.*)\)", _text(path / "rate") or "")
        gids = tuple(_gids(path, protocol))
        yield RdmaPort(
            name=device.name if len(paths) == 1 else f"{device.name}:{number}",
            device=device.name,
            number=number,
            link_layer=link_layer,
            protocol=protocol,
            state=_STATES.get(_number(path / "state") or 0, "unknown"),
            physical_state=_PHYSICAL_STATES.get(_number(path / "phys_state") or 0, "unknown"),
            link_speed_bps=round(float(rate[1]) * 1e9) if rate else None,
            lanes=rate[2] if rate and protocol == "ib" else None,
            lid=_number(path / "lid") if protocol == "ib" else None,
            sm_lid=_number(path / "sm_lid") if protocol == "ib" else None,
            gids=gids,
            netdevs=_netdevs_of(device, number, gids, netdevs),
            software=_text(device / "node_desc") in _SOFTWARE_DEVICES or bool(_text(device / "parent")),
            driver=os.path.basename(os.readlink(driver)) if os.path.islink(driver) else None,
            model=_text(device / "hca_type"),
            firmware=_text(device / "fw_ver"),
            node_guid=_text(device / "node_guid"),
        )


def _gids(port: Path, protocol: str) -> Iterator[Gid]:
    for path in _entries(port / "gids"):
        with contextlib.suppress(ValueError):
            gid, index = ipaddress.IPv6Address(_text(path) or ""), int(path.name)
            # An unused entry is all zeros, or only the subnet prefix. iWARP's is a MAC and then zeros.
            if any(gid.packed if protocol == "iwarp" else gid.packed[8:]):
                kind = _text(port / "gid_attrs/types" / path.name) if protocol == "roce" else None
                ipv4 = str(gid.ipv4_mapped) if gid.ipv4_mapped else None
                netdev = _text(port / "gid_attrs/ndevs" / path.name)
                yield Gid(
                    index,
                    f"::ffff:{ipv4}" if ipv4 else str(gid),
                    _ROCE_VERSIONS.get(kind or ""),
                    ipv4,
                    netdev,
                )


def _netdevs_of(device: Path, number: int, gids: Iterable[Gid], netdevs: Sequence[Netdev]) -> tuple[str, ...]:
    names = [_text(device / "parent"), *(gid.netdev for gid in gids)]
    # An IPoIB address ends in its port's GUID, which also finds the child interfaces of other partitions.
    guids = tuple(ipaddress.IPv6Address(gid.gid).packed[8:].hex(":") for gid in gids)
    names += [
        each.name for each in netdevs if each.link_layer == "ipoib" and (each.address or "").endswith(guids)
    ]
    if not any(names):  # a port that is down may have no GID
        siblings = _folders(device / "device/net")
        names = [path.name for path in siblings if (_number(path / "dev_port") or 0) == number - 1]
    return tuple(dict.fromkeys(filter(None, names)))
