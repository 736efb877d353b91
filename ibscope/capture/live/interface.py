"""Captures on a network interface, through a packet socket's ring."""

import contextlib
import mmap
import select
import shlex
import socket
import struct
import threading
import time

from ibscope.capture import blocks
from ibscope.capture import constants as record
from ibscope.capture.live import constants as ring
from ibscope.capture.live.ring import Unloader
from ibscope.capture.live.stream import BUFFER_BYTES, PATIENCE_MS, Drops, Live, Options
from ibscope.errors import PortError
from ibscope.ports import libpcap, netdev, packet_socket, sysfs
from ibscope.ports.packet_socket import JUMP_IF_EQUAL, LOAD_WORD, PACKET_TYPE, RETURN, PacketSocket

_BLOCK_BYTES = 1 << 20  # each costs a round of Python calls
_SMALL_BLOCK_BYTES = 256 << 10  # for a buffer that would have few blocks
_READ_BYTES = 1 << 20  # writes of twice this were measured to stall longer in the page cache
_LAST_BLOCK_SECONDS = 1
_TPACKET_V3 = 2

_LINKS = dict.fromkeys((sysfs.HARDWARE_ETHERNET, sysfs.HARDWARE_LOOPBACK), record.LINK_ETHERNET)
_LINKS |= dict.fromkeys(sysfs.HARDWARE_RAW_IP, record.LINK_RAW)
_LINK_NAMES = {
    record.LINK_ETHERNET: "Ethernet",
    record.LINK_RAW: "raw IP",
    record.LINK_COOKED: "Linux cooked",
}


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
        flags, (hardware, _) = netdev.flags(name), netdev.hardware(name)
        if not flags & sysfs.FLAG_UP:
            raise PortError(f"{name}: the port is down; bring it up with: ip link set {shlex.quote(name)} up")
        link = _LINKS.get(hardware, record.LINK_COOKED)
        self.description = "IPoIB" if hardware == sysfs.HARDWARE_INFINIBAND else _LINK_NAMES[link]
        self.description += "" if flags & netdev.FLAG_RUNNING else ", no carrier yet"

        self._socket = self._cleanup.enter_context(PacketSocket(cooked=link != record.LINK_ETHERNET))
        buffer_bytes = options.buffer_bytes or BUFFER_BYTES
        size = _BLOCK_BYTES if buffer_bytes >= 32 * _BLOCK_BYTES else _SMALL_BLOCK_BYTES
        self._block_bytes, self._blocks = size, max(buffer_bytes // size, 2)
        self._socket.set_option(packet_socket.VERSION, _TPACKET_V3)
        shape = struct.pack("7I", size, self._blocks, size, self._blocks, PATIENCE_MS, 0, 0)
        self._socket.set_option(packet_socket.RX_RING, shape)
        self._ring = self._cleanup.enter_context(mmap.mmap(self._socket.fileno(), self._blocks * size))
        self._records = bytearray(_READ_BYTES)
        self._unloader = Unloader(self._records, link, options.snaplen)
        self._poll = select.poll()
        self._poll.register(self._socket, select.POLLIN)

        self._program = [(RETURN, 0, 0, options.snaplen)]
        if options.capture_filter:
            port = name if link == record.LINK_ETHERNET else None
            self._program = libpcap.compile_filter(options.capture_filter, port, options.snaplen)
        direction = options.direction
        if hardware == sysfs.HARDWARE_LOOPBACK and direction == "inout":
            direction = "in"  # it shows each packet leaving and again arriving
        self._keep(incoming=direction != "out", outgoing=direction != "in")
        if options.promiscuous:
            self._socket.join(self._index, packet_socket.PROMISCUOUS)
        self._missed_before = sysfs.interface_drops(name)
        self._socket.attach(name)
        self._listening = True
        self._began_ns = time.monotonic_ns()
        self._pending = memoryview(blocks.pcap_header(link, nanoseconds=True))

    def _keep(self, incoming: bool, outgoing: bool) -> None:
        """Have the kernel drop the packets of unwanted directions, and run the filter on the others."""
        steps = (
            (LOAD_WORD, 0, 0, PACKET_TYPE),
            (JUMP_IF_EQUAL, int(outgoing), int(incoming), socket.PACKET_OUTGOING),
            packet_socket.DROP,
            *self._program,
        )
        packet_socket.attach_filter(self._socket, steps)

    def drops(self) -> Drops:
        with self._counting:
            if self._listening:
                seen, dropped = self._socket.take_statistics()
                self._accepted += (seen - dropped) & 0xFFFFFFFF
                self._dropped += dropped
                self._missed = max(self._missed, sysfs.interface_drops(self.name) - self._missed_before)
            return Drops(self._dropped, self._missed)

    def _receive(self, stopping: bool) -> bytes | memoryview | None:
        if stopping and self._give_up is None:
            self._keep(incoming=False, outgoing=False)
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
        """End the capture if the port was removed. One that is only down may come back."""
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
