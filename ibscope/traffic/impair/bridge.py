"""Joins a middlebox to two real ports."""

import contextlib
import errno
import select
import socket
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ibscope.errors import IbscopeError, PortError
from ibscope.ports import netlink, packet_socket
from ibscope.traffic.endpoints import NEVER
from ibscope.traffic.impair import offloads
from ibscope.traffic.impair.middlebox import Middlebox
from ibscope.traffic.sending.port import Port

_LONGEST = 1 << 19  # Linux joins segments into packets of up to this size.
_BATCH = 64
_LONGEST_WAIT_NS = 100_000_000  # The loop wakes this often to notice a stop.
_ECHO_NS, _ECHOES = 200_000_000, 256


@dataclass
class Counts:
    """Counts a port's frames. The last three counts are losses in the bridge itself, not by a fault."""

    port: str
    received: int = 0
    sent: int = 0
    missed: int = 0  # they arrived faster than they were taken, or in a form that cannot be cut up
    unsent: int = 0  # Frames that found a queue full.
    too_long: int = 0  # Frames above the port's MTU.


class _Tap:
    def __init__(self, port: Port, cleanup: contextlib.ExitStack) -> None:
        self.port, self.counts, self.bytes = port, Counts(port.name), 0
        self._in = cleanup.enter_context(packet_socket.PacketSocket())
        self._in.set_option(packet_socket.AUXILIARY_DATA)
        self._in.set_option(packet_socket.VNET_HEADER)
        self._in.attach_for_traffic(port.name)
        self._in.join(port.index, packet_socket.PROMISCUOUS)
        self._out = cleanup.enter_context(packet_socket.PacketSocket())
        self._out.attach_for_traffic(port.name, packet_socket.NO_PROTOCOL)
        self._room = memoryview(bytearray(_LONGEST + offloads.NOTE.size))

    def fileno(self) -> int:
        return self._in.fileno()

    def receive(self) -> list[bytes]:
        frames: list[bytes] = []
        space = socket.CMSG_SPACE(offloads.AUXILIARY.size)
        for _ in range(_BATCH):
            try:
                size, [(_, _, auxiliary)], _, _ = self._in.recvmsg_into([self._room], space)
            except BlockingIOError:
                break
            except OSError as error:
                if error.errno != errno.EINVAL:  # EINVAL means that the kernel cannot describe the offloads.
                    raise self._failure(error) from None
                self.counts.missed += 1
                continue
            found = offloads.as_on_the_wire(bytes(self._room[:size]), auxiliary)
            self.counts.missed += not found
            frames += found
        self.counts.received += len(frames)
        return frames

    def send(self, frames: list[bytes]) -> None:
        for frame in frames:
            try:
                self.bytes += self._out.send(frame)
                self.counts.sent += 1
            except OSError as error:
                if error.errno not in (errno.EMSGSIZE, errno.EAGAIN, errno.ENOBUFS, errno.EINVAL):
                    raise self._failure(error) from None
                self.counts.too_long += error.errno == errno.EMSGSIZE
                self.counts.unsent += error.errno != errno.EMSGSIZE

    def count_misses(self) -> None:
        self.counts.missed += self._in.take_statistics()[1]

    def _failure(self, error: OSError) -> PortError:
        self.port.check_link()
        return PortError(f"{self.port.name}: {error.strerror}")


class Bridge:
    def __init__(self, taps: Sequence[_Tap], box: Middlebox) -> None:
        self._taps, self._box = taps, box
        self._origin = time.monotonic_ns()
        self._broadcasts: dict[bytes, tuple[int, int]] = {}  # Each frame's last side and time.

    def now(self) -> int:
        return time.monotonic_ns() - self._origin

    @property
    def received(self) -> int:
        return sum(tap.counts.received for tap in self._taps)

    @property
    def bytes_sent(self) -> int:
        return sum(tap.bytes for tap in self._taps)

    def turn(self, until: int = NEVER, most: int = NEVER) -> None:
        """Waits for whatever comes first, and passes it on, up to `most` frames received in all."""
        wait = min(max(min(self._box.deadline(), until) - self.now(), 0), _LONGEST_WAIT_NS)
        for tap in select.select(self._taps, [], [], wait / 1e9)[0]:
            frames, side, now = tap.receive(), self._taps.index(tap), self.now()
            if (excess := self.received - most) > 0:
                del frames[-excess:]
                tap.counts.received -= excess
            if frames:
                self._check_for_loop(frames, side, now)
                self._box.put(side, frames, now)
                self._send(now)
        self._send(self.now())

    def finish(self) -> list[Counts]:
        """Send the frames that are still held, and return each port's counts."""
        with contextlib.suppress(PortError):
            while (time := self._box.deadline()) < NEVER:
                self._send(time)
        for tap, overflow in zip(self._taps, self._box.overflow[::-1], strict=True):
            tap.count_misses()
            tap.counts.unsent += overflow
        return [tap.counts for tap in self._taps]

    def _send(self, now: int) -> None:
        for tap, frames in zip(self._taps[::-1], self._box.take(now), strict=True):
            tap.send(frames)

    def _check_for_loop(self, frames: list[bytes], side: int, now: int) -> None:
        """Raise PortError if a broadcast arrives on both ports, since it would then circle for ever."""
        for frame in frames:
            if frame[0] & 1:
                last_side, last_time = self._broadcasts.pop(frame, (side, 0))
                if last_side != side and now - last_time < _ECHO_NS:
                    names = " and ".join(tap.port.name for tap in self._taps)
                    raise PortError(
                        f"the same broadcast arrived on {names}, so they are on one network and forwarding"
                        " makes a loop; wire each to its own side"
                    )
                self._broadcasts[frame] = side, now
                if len(self._broadcasts) > _ECHOES:
                    del self._broadcasts[next(iter(self._broadcasts))]


@contextlib.contextmanager
def bridge(names: Sequence[str], box: Middlebox) -> Iterator[Bridge]:
    if len(set(names)) != 2 or len(names) != 2:
        raise IbscopeError("impair stands between two different ports; give each with its own -i")
    with contextlib.ExitStack() as cleanup:
        ports, taps = [cleanup.enter_context(Port(name)) for name in names], []
        for port in ports:
            if port.is_ipoib or port.is_loopback:
                raise PortError(f"{port.name} is not an Ethernet port, so no frames can be forwarded on it")
            if master := netlink.master(port.index):
                raise PortError(
                    f"{port.name} belongs to {socket.if_indextoname(master)}, which takes its frames too;"
                    f" free it with: ip link set {port.name} nomaster"
                )
        for port in ports:
            try:
                taps.append(_Tap(port, cleanup))
            except OSError as error:
                raise PortError(f"{port.name}: {error.strerror}") from None
        yield Bridge(taps, box)
