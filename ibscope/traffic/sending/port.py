"""A network port that is open for sending."""

import os
import socket
import sys
from contextlib import ExitStack
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ibscope.capture import constants as record
from ibscope.errors import PortError
from ibscope.ports import netdev, netlink, sysfs
from ibscope.ports.packet_socket import NO_PROTOCOL, PacketSocket
from ibscope.traffic.sending import neighbours
from ibscope.wire import numbers as n
from ibscope.wire.inet import ETHERNET_SIZE, IPV4_SIZE, IPV6_SIZE, VLAN_SIZE

_IP_RECVERR, _IPV6_RECVERR = 11, 25


class Port:
    """A port that is open for sending. IPoIB and tun ports take bare IP packets, and others Ethernet."""

    def __init__(self, name: str, needs_carrier: bool = True) -> None:
        """A server can wait without a carrier, as on a tap device that no simulator has opened yet."""
        self._needs_carrier = needs_carrier
        if sys.platform != "linux":
            raise PortError("sending on a port needs Linux")
        self.name = name
        self.index = _index_of(name)
        with ExitStack() as cleanup:
            try:
                # The queueing layer is not bypassed, or tcpdump would not see our frames.
                sender = cleanup.enter_context(PacketSocket())
                hardware, self.mac = netdev.hardware(name)
                self.mtu = netdev.mtu(name)
                self.is_ipoib: bool = hardware in (sysfs.HARDWARE_INFINIBAND, *sysfs.HARDWARE_RAW_IP)
                self.is_loopback: bool = hardware == sysfs.HARDWARE_LOOPBACK
                if not (self.is_ipoib or self.is_loopback or hardware == sysfs.HARDWARE_ETHERNET):
                    raise PortError(
                        f"{name} is neither an Ethernet nor an IPoIB port (hardware type {hardware})"
                    )
                self.check_link()
                if self.is_ipoib:
                    self.mac = bytes(6)
                    self.descriptors = self._ip_sockets(cleanup)
                else:
                    sender.attach(name, NO_PROTOCOL)
                    self.descriptors = (sender.fileno(), -1)
            except PermissionError:
                raise PortError(f"{name}: sending needs root or CAP_NET_RAW; run it with sudo") from None
            except OSError as error:
                raise PortError(f"{name}: {error.strerror}") from None
            self._cleanup = cleanup.pop_all()

    def _ip_sockets(self, cleanup: ExitStack) -> tuple[int, int]:
        """Open raw IP sockets, so that the kernel finds each neighbour and its InfiniBand path."""
        ipv4 = cleanup.enter_context(socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_RAW))
        ipv4.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, os.fsencode(self.name))
        ipv4.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
        ipv4.setsockopt(socket.IPPROTO_IP, _IP_RECVERR, 1)  # Otherwise a full queue drops packets silently.
        try:
            ipv6 = cleanup.enter_context(socket.socket(socket.AF_INET6, socket.SOCK_RAW, socket.IPPROTO_RAW))
        except OSError:  # a kernel without IPv6
            return ipv4.fileno(), -1
        ipv6.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, os.fsencode(self.name))
        ipv6.setsockopt(socket.IPPROTO_IPV6, _IPV6_RECVERR, 1)
        return ipv4.fileno(), ipv6.fileno()

    @property
    def ipv4_address(self) -> IPv4Address | None:
        return netdev.ipv4_address(self.name)

    @property
    def speed(self) -> int | None:
        return sysfs.link_speed(self.name)

    def check_link(self) -> None:
        """Raise PortError unless the port is up with a carrier. Otherwise frames could vanish silently."""
        try:
            flags = netdev.flags(self.name)
        except OSError:
            raise PortError(f"{self.name} is gone") from None
        if not flags & sysfs.FLAG_UP:
            raise PortError(f"{self.name} is down; bring it up with: ip link set {self.name} up")
        if self._needs_carrier and not netlink.has_carrier(self.index):
            also = ", and that a subnet manager runs" if self.is_ipoib else ""
            raise PortError(f"{self.name} has no carrier; check the cable and the far port{also}")

    def largest_frame(self, tagged: bool = False) -> int:
        """Return the largest frame size. Linux allows one outer 802.1Q tag beyond the MTU."""
        return self.mtu if self.is_ipoib else self.mtu + ETHERNET_SIZE + VLAN_SIZE * tagged

    def check_frame(self, size: int, tagged: bool = False) -> None:
        if (excess := size - self.largest_frame(tagged)) > 0:
            raise PortError(
                f"a frame of {size:,} bytes is above the MTU of {self.name} ({self.mtu}); "
                f"raise it with: ip link set {self.name} mtu {self.mtu + excess}"
            )

    def too_long(self, data: bytearray, table: NDArray[np.int64]) -> NDArray[np.intp]:
        """Return the rows of the frames that are above the MTU."""
        rows = np.flatnonzero(table[:, record.CAPTURED] > self.largest_frame())
        fits_with_tag = table[rows, record.CAPTURED] <= self.largest_frame(True)
        return np.compress(~(fits_with_tag & _are_tagged(data, table[rows, record.START])), rows)

    def check_frames(self, data: bytearray, table: NDArray[np.int64]) -> None:
        """Raises PortError unless every frame can leave by this port."""
        if not len(table):
            return
        starts, sizes = table[:, record.START], table[:, record.CAPTURED]
        if starts.min() < 0 or (starts + sizes).max() > len(data):
            raise ValueError("a frame lies outside its batch")
        if (table[:, record.LINK] != (record.LINK_RAW if self.is_ipoib else record.LINK_ETHERNET)).any():
            raise PortError(
                f"{self.name} is an IPoIB port and carries only IP; for RDMA traffic use generate --device"
                if self.is_ipoib
                else f"{self.name} is an Ethernet port, and these are not Ethernet frames"
            )
        if sizes.min() < (IPV4_SIZE if self.is_ipoib else ETHERNET_SIZE):
            raise PortError(f"{self.name}: a frame of {sizes.min()} bytes is too short to send")
        if self.is_ipoib and (sizes[np.frombuffer(data, np.uint8)[starts] >> 4 == 6] < IPV6_SIZE).any():
            raise PortError(f"{self.name}: a packet is shorter than its IPv6 header")
        if len(rows := self.too_long(data, table)):
            longest = rows[sizes[rows].argmax()]
            self.check_frame(int(sizes[longest]), bool(_are_tagged(data, starts[[longest]])[0]))

    def close(self) -> None:
        self._cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _are_tagged(data: bytearray, starts: NDArray[np.int64]) -> NDArray[np.bool_]:
    octets = np.frombuffer(data, np.uint8)
    return np.asarray(octets[starts + 12].astype(np.int64) << 8 | octets[starts + 13] == n.ETHERTYPE_VLAN)


def _index_of(name: str) -> int:
    indexes = {known: index for index, known in socket.if_nameindex()}
    if name in indexes:
        return indexes[name]
    if rdma := sysfs.discover().rdma_port(name):
        instead = f", or -i {rdma.netdevs[0]}" if rdma.netdevs else ""
        raise PortError(
            f"{name} is an RDMA device, not a network port; use generate --device {rdma.name}{instead}"
        )
    raise sysfs.unknown_port(name[:40], "port", list(indexes))


def next_hop(port: Port, address: str | IPv4Address | IPv6Address, vlan: int | None = None) -> bytes:
    """Return the MAC address that frames for `address` go to from this port. `vlan` tags any ARP or ND."""
    target = ip_address(address)
    if isinstance(target, IPv6Address) and target.ipv4_mapped:
        target = target.ipv4_mapped
    try:
        return neighbours.resolve(port, target, vlan)
    except OSError as error:
        raise PortError(
            f"{port.name}: cannot find the next hop to {target} ({error.strerror}); give its MAC with"
            " --dst-mac"
        ) from None
