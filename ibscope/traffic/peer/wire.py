"""A port that is open for RoCE both ways."""

import contextlib
import errno
import os
import socket
from collections.abc import Callable
from typing import Self

from ibscope.errors import PortError
from ibscope.ports import packet_socket, sysfs
from ibscope.ports.mailbox import Mailbox
from ibscope.ports.packet_socket import AND, DROP, JUMP_IF_EQUAL, LOAD_BYTE, LOAD_HALF, LOAD_WORD, RETURN
from ibscope.traffic.sending.port import Port
from ibscope.wire import numbers as n
from ibscope.wire import offsets
from ibscope.wire.inet import ETHERNET_SIZE, IPV4_SIZE, IPV6_SIZE

# Classic BPF: pauses, RoCE v1, ARP, UDP to 4791 and ICMPv6, unless the frame is for another host's MAC.
_OURS = (
    (LOAD_WORD, 0, 0, packet_socket.PACKET_TYPE),
    (JUMP_IF_EQUAL, 16, 0, socket.PACKET_OTHERHOST),
    (LOAD_HALF, 0, 0, offsets.ETHERNET_TYPE),
    (JUMP_IF_EQUAL, 13, 0, n.ETHERTYPE_MAC_CONTROL),
    (JUMP_IF_EQUAL, 12, 0, n.ETHERTYPE_ROCE),
    (JUMP_IF_EQUAL, 11, 0, n.ETHERTYPE_ARP),
    (JUMP_IF_EQUAL, 0, 4, n.ETHERTYPE_IPV4),
    (LOAD_BYTE, 0, 0, ETHERNET_SIZE + offsets.IPV4_PROTO),
    (JUMP_IF_EQUAL, 0, 9, n.IP_UDP),
    (LOAD_HALF, 0, 0, ETHERNET_SIZE + IPV4_SIZE + offsets.UDP_DPORT),
    (JUMP_IF_EQUAL, 6, 7, n.PORT_ROCE),
    (JUMP_IF_EQUAL, 0, 6, n.ETHERTYPE_IPV6),
    (LOAD_BYTE, 0, 0, ETHERNET_SIZE + offsets.IPV6_NH),
    (JUMP_IF_EQUAL, 3, 0, n.IP_ICMPV6),
    (JUMP_IF_EQUAL, 0, 3, n.IP_UDP),
    (LOAD_HALF, 0, 0, ETHERNET_SIZE + IPV6_SIZE + offsets.UDP_DPORT),
    (JUMP_IF_EQUAL, 0, 1, n.PORT_ROCE),
    (RETURN, 0, 0, 0xFFFF),
    DROP,
)


def rival(name: str) -> str | None:
    """Say what else takes the port's RoCE packets and how to switch it off, or return None."""
    for each in sysfs.discover().rdma:
        if name in each.netdevs and each.protocol == "roce":
            if each.software:
                return (
                    f"Soft-RoCE's {each.device} answers on {name}; remove it with: rdma link delete"
                    f" {each.device}"
                )
            return (
                f"{each.device} takes the RoCE packets of {name} before any socket sees them; switch that off"
                " with: devlink dev param set pci/ADDRESS name enable_roce value false cmode driverinit, and"
                " devlink dev reload pci/ADDRESS; or unload the adapter's RDMA driver, such as mlx5_ib or"
                " irdma"
            )
    return None


class Wire:
    """Sends and receives RoCE frames on a port. `on_frame` gets every frame that comes or goes."""

    def __init__(self, port: Port, hears_multicast: bool = False) -> None:
        if port.is_ipoib:
            raise PortError(f"{port.name} is not an Ethernet port, so it carries no RoCE")
        self.port = port
        self.on_frame: Callable[[bytes], None] | None = None
        with contextlib.ExitStack() as cleanup:
            try:
                self._socket = cleanup.enter_context(packet_socket.PacketSocket())
                packet_socket.attach_filter(self._socket, _OURS)
                self._socket.attach_for_traffic(port.name)
                if hears_multicast:
                    self._socket.join(port.index, packet_socket.ALL_MULTICAST)
                self._silence_the_kernel(cleanup)
            except OSError as error:
                raise PortError(f"{port.name}: {error.strerror}") from None
            self._cleanup = cleanup.pop_all()
        self._mailbox = Mailbox(self._socket)

    def _silence_the_kernel(self, cleanup: contextlib.ExitStack) -> None:
        """Bind UDP port 4791, or the kernel would answer every RoCE packet with an ICMP error."""
        for family in (socket.AF_INET, socket.AF_INET6):
            try:
                sink = cleanup.enter_context(socket.socket(family, socket.SOCK_DGRAM))
            except OSError:  # a kernel without IPv6
                continue
            packet_socket.attach_filter(sink, [DROP])
            sink.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
            sink.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, os.fsencode(self.port.name))
            if family == socket.AF_INET6:
                sink.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
            try:
                sink.bind(("", n.PORT_ROCE))
            except OSError as error:
                if error.errno != errno.EADDRINUSE:  # whoever has it keeps the kernel quiet as well
                    raise

    def keep_to_vlan(self, vlan: int | None) -> None:
        """Receive only this VLAN. The kernel strips tags, so only a socket filter can tell them apart."""
        on_vlan = (
            (LOAD_HALF, 0, 0, offsets.ETHERNET_TYPE),
            (JUMP_IF_EQUAL, 6, 0, n.ETHERTYPE_MAC_CONTROL),  # Pauses have no tag.
            (LOAD_WORD, 0, 0, packet_socket.HAS_VLAN_TAG),
            (JUMP_IF_EQUAL, 2, 0, 0),
            (LOAD_WORD, 0, 0, packet_socket.VLAN_TAG),
            (AND, 0, 0, 0xFFF),  # Keep only the VLAN ID.
            (JUMP_IF_EQUAL, 1, 0, vlan or 0),
            DROP,
        )
        packet_socket.attach_filter(self._socket, on_vlan + _OURS)

    def fileno(self) -> int:
        return self._socket.fileno()

    def receive(self) -> list[bytes]:
        frames = self._mailbox.receive()
        self._record(frames)
        return frames

    def send(self, frames: list[bytes]) -> None:
        """Send the frames. What a full queue refuses is lost, as on any link."""
        self._record(frames)
        if error := self._mailbox.send(frames):
            self.port.check_link()
            self.port.check_frame(max(map(len, frames)))
            raise PortError(f"{self.port.name}: {os.strerror(error)}")

    def _record(self, frames: list[bytes]) -> None:
        if self.on_frame:
            for frame in frames:
                self.on_frame(frame)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()
