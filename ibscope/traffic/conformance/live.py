"""Carries a case's frames and TCP connections on a real port."""

import contextlib
import select
import socket
import time

from ibscope.errors import PortError
from ibscope.ports.packet_socket import PacketSocket
from ibscope.traffic.conformance.medium import MOST_FRAMES
from ibscope.traffic.conformance.verdicts import Unreachable
from ibscope.traffic.peer import neighbour_responder
from ibscope.traffic.peer.station import Address, Station
from ibscope.wire import inet, offsets
from ibscope.wire import numbers as n
from ibscope.wire.inet import as_gid

_LARGEST = 1 << 17
_LAST_WORDS_SECONDS = 0.05


def network_of(frame: bytes) -> tuple[int, bytes, bytes, bytes]:
    """Return an IP or RoCE v1 frame's protocol, both addresses as GIDs, and the start of its payload."""
    at = inet.after_ethernet(frame)
    ethertype, body = int.from_bytes(frame[at - 2 : at]), frame[at : at + 64].ljust(64, b"\0")
    if ethertype == n.ETHERTYPE_IPV4:
        return (
            body[offsets.IPV4_PROTO],
            as_gid(body[offsets.IPV4_SRC :][:4]),
            as_gid(body[offsets.IPV4_DST :][:4]),
            body[inet.IPV4_SIZE :],
        )
    if ethertype in (n.ETHERTYPE_IPV6, n.ETHERTYPE_ROCE):
        return (
            body[offsets.IPV6_NH],
            body[offsets.IPV6_SRC :][:16],
            body[offsets.IPV6_DST :][:16],
            body[inet.IPV6_SIZE :],
        )
    return 0, b"", b"", b""


class LiveMedium:
    def __init__(self, station: Station, source: Address, target: Address, vlan: int | None) -> None:
        self.frames: list[tuple[int, bytes]] = []
        self._station, self._source, self._target, self._vlan = station, source, target, vlan
        self._wire = station.loop.wire
        self._inward = as_gid(target.packed), as_gid(source.packed)
        self._borrowed = [source.packed] * (source not in station.owned)

    def now(self) -> int:
        return time.monotonic_ns()

    def record(self, frame: bytes) -> None:
        if len(self.frames) < MOST_FRAMES:
            self.frames.append((time.time_ns(), frame))

    def send(self, frame: bytes) -> None:
        assert self._wire
        self.record(frame)
        self._wire.send([frame])

    def receive(self, until: int) -> list[bytes]:
        wire, found = self._wire, []
        is_ready = select.select([wire] if wire else [], [], [], max(until - self.now(), 0) / 1e9)[0]
        for frame in wire.receive() if wire and is_ready else ():
            protocol, source, destination, _ = network_of(frame)
            if (source, destination) == self._inward and protocol in (n.IP_UDP, n.IP_BTH):
                self.record(frame)
                found.append(frame)
            elif wire and (
                reply := neighbour_responder.answer(frame, wire.port.mac, self._borrowed, self._vlan)
            ):
                wire.send([reply])
        return found

    def dial(self, port: int) -> "_Line":
        if self._borrowed:
            raise PortError(
                f"TCP is the kernel's, so {self._station.port.name} needs the address {self._source}"
            )
        with contextlib.ExitStack() as cleanup:
            try:
                tap = cleanup.enter_context(PacketSocket())
                tap.attach(self._station.port.name)
            except OSError as error:
                raise PortError(f"{self._station.port.name}: {error.strerror}") from None
            tap.setblocking(False)
            try:
                sock = self._station.connected_socket(self._source, self._target, port, "the test")
            except PortError as error:
                raise Unreachable(str(error)) from None
            cleanup.pop_all()
        return _Line(self, sock, tap, self._inward[0])


class _Line:
    """A TCP connection. The kernel makes its frames, so a second socket captures them from the port."""

    def __init__(self, medium: LiveMedium, sock: socket.socket, tap: socket.socket, target: bytes) -> None:
        self._medium, self._socket, self._tap, self._target = medium, sock, tap, target
        self._port = sock.getsockname()[1].to_bytes(2)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._record()

    def _record(self) -> None:
        with contextlib.suppress(OSError):
            for _ in range(MOST_FRAMES):
                protocol, source, destination, tcp = network_of(frame := self._tap.recv(_LARGEST))
                ends = (destination, tcp[:2]), (source, tcp[2:4])
                if protocol == n.IP_TCP and (self._target, self._port) in ends:
                    self._medium.record(frame)

    def send(self, data: bytes) -> None:
        with contextlib.suppress(OSError):  # `receive` will tell that it has closed
            self._socket.sendall(data)
        self._record()

    def receive(self, until: int) -> bytes | None:
        data = None
        if select.select([self._socket], [], [], max(until - self._medium.now(), 0) / 1e9)[0]:
            data = b""
            with contextlib.suppress(OSError):
                data = self._socket.recv(_LARGEST)
        self._record()
        return data

    def close(self) -> None:
        with self._socket, self._tap, contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)
            self.receive(self._medium.now() + int(_LAST_WORDS_SECONDS * 1e9))
