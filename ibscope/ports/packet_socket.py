"""Linux's packet sockets (see packet(7)), and the classic BPF programs that filter any socket."""

import ctypes
import socket
import struct
from collections.abc import Sequence

EVERY_PROTOCOL, NO_PROTOCOL = 3, 0
PROMISCUOUS, ALL_MULTICAST = 1, 2  # kinds of membership
RX_RING, AUXILIARY_DATA, VERSION, VNET_HEADER, IGNORE_OUTGOING = 5, 8, 10, 15, 23  # options
_SOL_PACKET, _ADD_MEMBERSHIP, _STATISTICS = 263, 1, 6
_SO_ATTACH_FILTER, _SO_SNDBUFFORCE, _SO_RCVBUFFORCE = 26, 32, 33
_BUFFER_BYTES = 16 << 20

# A BPF instruction is an opcode, how many instructions to skip if true and if false, and an operand.
Instruction = tuple[int, int, int, int]
LOAD_WORD, LOAD_HALF, LOAD_BYTE, AND, JUMP_IF_EQUAL, RETURN = 0x20, 0x28, 0x30, 0x54, 0x15, 0x06
PACKET_TYPE, VLAN_TAG, HAS_VLAN_TAG = 0xFFFFF004, 0xFFFFF02C, 0xFFFFF030  # the kernel's pseudo-offsets
DROP = (RETURN, 0, 0, 0)


def attach_filter(sock: socket.socket, program: Sequence[Instruction]) -> None:
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in program))
    described = struct.pack("HP", len(program), ctypes.addressof(code))
    sock.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, described)


class PacketSocket(socket.socket):
    """A packet socket that receives nothing until `attach`, so that no other port's frame slips in.

    A cooked socket gives packets without their link-layer header.
    """

    def __init__(self, cooked: bool = False) -> None:
        super().__init__(socket.AF_PACKET, socket.SOCK_DGRAM if cooked else socket.SOCK_RAW, NO_PROTOCOL)

    def attach(self, port: str, ethertype: int = EVERY_PROTOCOL) -> None:
        self.bind((port, ethertype))

    def set_option(self, option: int, value: int | bytes = 1) -> None:
        self.setsockopt(_SOL_PACKET, option, value)

    def join(self, port_index: int, membership: int) -> None:
        """Make the port accept more frames. The kernel undoes this when the socket closes."""
        self.set_option(_ADD_MEMBERSHIP, struct.pack("iHH8x", port_index, membership, 0))

    def attach_for_traffic(self, port: str, ethertype: int = EVERY_PROTOCOL) -> None:
        """Attach with large buffers, never block, and ignore the frames that this host sends."""
        self.set_option(IGNORE_OUTGOING)
        for forced, plain in ((_SO_RCVBUFFORCE, socket.SO_RCVBUF), (_SO_SNDBUFFORCE, socket.SO_SNDBUF)):
            try:
                self.setsockopt(socket.SOL_SOCKET, forced, _BUFFER_BYTES)
            except PermissionError:
                self.setsockopt(socket.SOL_SOCKET, plain, _BUFFER_BYTES)
        self.attach(port, ethertype)
        self.setblocking(False)

    def take_statistics(self) -> tuple[int, int]:
        """Return how many packets arrived since the last call, and how many of those were dropped."""
        return struct.unpack_from("II", self.getsockopt(_SOL_PACKET, _STATISTICS, 12))
