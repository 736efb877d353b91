"""Captures on a network interface, through a packet socket's ring."""

import contextlib
import ctypes
import fcntl
import mmap
import os
import select
import shlex
import socket
import struct
import threading
import time

from ibscope.capture import blocks, ports
from ibscope.capture import constants as slot
from ibscope.capture.live import constants as ring
from ibscope.capture.live.ring import Unloader
from ibscope.capture.live.stream import BUFFER_BYTES, PATIENCE_MS, Drops, Live, Options
from ibscope.errors import PortError

_BLOCK_BYTES = 1 << 20  # each costs a round of Python calls
_SMALL_BLOCK_BYTES = 256 << 10  # for a buffer that would have few blocks
_READ_BYTES = 1 << 20  # writes of twice this were measured to stall longer in the page cache
_LAST_BLOCK_SECONDS = 1

_SOL_PACKET = 263
_ADD_MEMBERSHIP, _RX_RING, _STATISTICS, _VERSION = 1, 5, 6, 10
_TPACKET_V3 = 2
_PROMISCUOUS = 1
_ATTACH_FILTER = 26
_EVERY_PROTOCOL = 3
_GET_FLAGS, _GET_HARDWARE = 0x8913, 0x8927
_FLAG_RUNNING = 0x40
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_PACKET_TYPE = 0xFFFFF004  # where a socket filter finds it

_LINKS = dict.fromkeys((ports.HARDWARE_ETHERNET, ports.HARDWARE_LOOPBACK), slot.LINK_ETHERNET)
_LINKS |= dict.fromkeys(ports.HARDWARE_RAW_IP, slot.LINK_RAW)
_LINK_NAMES = {slot.LINK_ETHERNET: "Ethernet", slot.LINK_RAW: "raw IP", slot.LINK_COOKED: "Linux cooked"}


def _ask(name: str, request: int) -> int:
    """Not from sysfs, which may be that of another network namespace."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
        answer = fcntl.ioctl(probe, request, struct.pack("16s24x", os.fsencode(name)))
    return int(struct.unpack_from("H", answer, 16)[0])


class InterfaceCapture(Live):
    def __init__(self, name: str, options: Options) -> None:
        super().__init__(name, options)
        self._cleanup = contextlib.ExitStack()
        self._counting = threading.Lock()
        self._accepted = self._dropped = self._missed = self._block = 0
        self._listening = False
        self._give_up: float | None = None
        try:
            self._open()
        except OSError as error:
            self.close()
            if isinstance(error, PermissionError):
                raise PortError(f"{name}: capturing needs root or CAP_NET_RAW; run it with sudo") from None
            raise PortError(f"{name}: cannot capture: {error.strerror or error}") from None

    def _open(self) -> None:
        name, options = self.name, self.options
        self._index = socket.if_nametoindex(name)
        flags, hardware = _ask(name, _GET_FLAGS), _ask(name, _GET_HARDWARE)
        if not flags & ports.FLAG_UP:
            raise PortError(f"{name}: the port is down; bring it up with: ip link set {shlex.quote(name)} up")
        link = _LINKS.get(hardware, slot.LINK_COOKED)
        self.description = "IPoIB" if hardware == ports.HARDWARE_INFINIBAND else _LINK_NAMES[link]
        self.description += "" if flags & _FLAG_RUNNING else ", no carrier yet"

        # With no protocol it receives nothing until it is bound, so no other interface's packet slips in.
        kind = socket.SOCK_RAW if link == slot.LINK_ETHERNET else socket.SOCK_DGRAM
        self._socket = self._cleanup.enter_context(socket.socket(socket.AF_PACKET, kind, 0))
        buffer_bytes = options.buffer_bytes or BUFFER_BYTES
        size = _BLOCK_BYTES if buffer_bytes >= 32 * _BLOCK_BYTES else _SMALL_BLOCK_BYTES
        self._block_bytes, self._blocks = size, max(buffer_bytes // size, 2)
        self._socket.setsockopt(_SOL_PACKET, _VERSION, _TPACKET_V3)
        shape = struct.pack("7I", size, self._blocks, size, self._blocks, PATIENCE_MS, 0, 0)
        self._socket.setsockopt(_SOL_PACKET, _RX_RING, shape)
        self._ring = self._cleanup.enter_context(mmap.mmap(self._socket.fileno(), self._blocks * size))
        self._records = bytearray(_READ_BYTES)
        self._unloader = Unloader(self._records, link, options.snaplen)
        self._poll = select.poll()
        self._poll.register(self._socket, select.POLLIN)

        direction = options.direction
        if hardware == ports.HARDWARE_LOOPBACK and direction == "inout":
            direction = "in"  # it shows each packet leaving and again arriving
        self._keep(
            incoming=options.snaplen * (direction != "out"), outgoing=options.snaplen * (direction != "in")
        )
        if options.promiscuous:  # the kernel undoes it when the socket closes, however we end
            self._socket.setsockopt(
                _SOL_PACKET, _ADD_MEMBERSHIP, struct.pack("iHH8x", self._index, _PROMISCUOUS, 0)
            )
        self._missed_before = ports.interface_drops(name)
        self._socket.bind((name, _EVERY_PROTOCOL))
        self._listening = True
        self._began_ns = time.monotonic_ns()
        self._pending = memoryview(blocks.pcap_header(link, nanoseconds=True))

    def _keep(self, incoming: int, outgoing: int) -> None:
        """Has the kernel copy only so many bytes of each packet; 0 ignores it."""
        steps = (
            (_LOAD, 0, 0, _PACKET_TYPE),
            (_JUMP_IF_EQUAL, 0, 1, socket.PACKET_OUTGOING),
            (_RETURN, 0, 0, outgoing),
            (_RETURN, 0, 0, incoming),
        )
        program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
        self._socket.setsockopt(
            socket.SOL_SOCKET, _ATTACH_FILTER, struct.pack("HP", len(steps), ctypes.addressof(program))
        )

    def drops(self) -> Drops:
        with self._counting:
            if self._listening:
                # Reading resets the kernel's counters.
                seen, dropped, _ = struct.unpack("3I", self._socket.getsockopt(_SOL_PACKET, _STATISTICS, 12))
                self._accepted += (seen - dropped) & 0xFFFFFFFF
                self._dropped += dropped
                self._missed = max(self._missed, ports.interface_drops(self.name) - self._missed_before)
            return Drops(self._dropped, self._missed)

    def _receive(self, stopping: bool) -> bytes | memoryview | None:
        if stopping and self._give_up is None:
            self._keep(0, 0)
            self._give_up = time.monotonic() + _LAST_BLOCK_SECONDS
        if filled := self._unload():
            return memoryview(self._records)[:filled]
        if self._give_up is not None:
            # The kernel hands over a partly filled block only when its timer runs out.
            self.drops()
            if self._unloader.packets >= self._accepted or time.monotonic() > self._give_up:
                return None
        if not any(events & select.POLLIN for _, events in self._poll.poll(PATIENCE_MS)):
            self._check_port()
        return b""

    def _unload(self) -> int:
        filled = 0
        for _ in range(_READ_BYTES // self._block_bytes):
            block = self._block * self._block_bytes
            if not struct.unpack_from("I", self._ring, block + ring.BLOCK_STATUS)[0] & ring.STATUS_USER:
                break
            filled = self._unloader.unload(self._ring, block, self._block_bytes, filled)
            with memoryview(self._ring) as memory:  # in one store: the kernel may refill it at once
                memory.cast("I")[(block + ring.BLOCK_STATUS) // 4] = 0
            self._block = (self._block + 1) % self._blocks
        return filled

    def _check_port(self) -> None:
        """A port that goes down may come back, and the kernel then resumes. One that is removed cannot."""
        self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)  # clears it, so that poll waits again
        if not self._socket.getsockname()[0]:
            self.failure = f"{self.name}: the port was removed during the capture"
            self.stop()

    def close(self) -> None:
        self.drops()
        with self._counting:
            self._listening = False
            self._cleanup.close()
        super().close()
