"""Captures on an RDMA adapter, whose traffic the kernel never sees, through ibdump or tcpdump."""

import contextlib
import os
import select
import signal
import subprocess
import tempfile
import time

from ibscope.capture.live.stream import PATIENCE_MS, Live, Options
from ibscope.errors import PortError
from ibscope.ports.sysfs import RdmaPort

# ibdump says nothing until its first packet, so having lived this long has to count as listening.
START_SECONDS = 1
STOP_SECONDS = 5
_READ_BYTES = 1 << 20
_IBDUMP_MTU = 4096 - 22  # its buffers may hold only 4 KiB, and a longer frame ends it
_PROGRAMS = ("ibdump", "tcpdump")  # the one with the larger ring is tried first
_IBDUMP_RING, _TCPDUMP_RING = 4096, 128  # in packets; only ibdump's can be changed
_ENTRY_BYTES, _JUMBO_ENTRY_BYTES = 8 << 10, 16 << 10  # the most that ibdump sets aside for a packet
_LARGEST_RING, _LARGEST_MLX4_RING = 1 << 15, 1 << 13  # the ring is a receive queue, which the adapter limits


def _command(program: str, port: RdmaPort, options: Options, mtu: int) -> tuple[list[str], str]:
    """Return the sniffer's command line, and the size of its ring in words."""
    if program == "tcpdump":
        if options.buffer_bytes:
            raise PortError(f"tcpdump's ring is fixed at {_TCPDUMP_RING} packets, so it cannot take --buffer")
        name = port.device if port.number == 1 else f"{port.device}:{port.number}"
        command = ["tcpdump", "-i", name, "-s", str(options.snaplen), "-U", "-w", "-"]
        return command, f"{_TCPDUMP_RING} packets"
    is_jumbo = port.link_layer == "ethernet" and mtu > _IBDUMP_MTU
    # It has no snapshot length, so packets are cut as they are written.
    command = ["ibdump", "-d", port.device, "-i", str(port.number), "-w", "-", *["--jumbo-mtu"] * is_jumbo]
    if not options.buffer_bytes:
        return command, f"{_IBDUMP_RING:,} packets"
    fitting = options.buffer_bytes // (_JUMBO_ENTRY_BYTES if is_jumbo else _ENTRY_BYTES)
    largest = _LARGEST_MLX4_RING if (port.driver or port.device).startswith("mlx4") else _LARGEST_RING
    exponent = min(fitting, largest).bit_length() - 1
    limit = ", which is less than --buffer but the most that an adapter takes" * (fitting > largest)
    return [*command, "-b", str(exponent)], f"{1 << exponent:,} packets{limit}"


class SnifferCapture(Live):
    """Captures through ibdump or, if that ends with no output, tcpdump. Neither counts the drops."""

    def __init__(self, port: RdmaPort, options: Options, mtu: int) -> None:
        super().__init__(port.name, options)
        self._port, self._mtu = port, mtu
        self._untried = list(_PROGRAMS)
        self._reasons: list[str] = []
        self._cleanup = contextlib.ExitStack()
        try:
            self._start_next()
        except BaseException:
            self.close()
            raise

    def _start_next(self) -> None:
        link = "InfiniBand" if self._port.link_layer == "infiniband" else "Ethernet"
        while self._untried:
            self._cleanup.close()
            self._program = self._untried.pop(0)
            self._give_up: float | None = None
            try:
                command, ring = _command(self._program, self._port, self.options, self._mtu)
                self._start(command)
            except PortError as error:
                self._reasons.append(str(error))
            else:
                self.description = f"{link}, through {self._program}, with a ring of {ring}"
                return
        raise PortError("; ".join(self._reasons))

    def _start(self, command: list[str]) -> None:
        try:
            self._messages = self._cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            # In a group of its own, Ctrl-C reaches it once, from us.
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=self._messages,
                pipesize=_READ_BYTES,
                process_group=0,
            )
        except FileNotFoundError:
            raise PortError(f"{self._program} is not installed") from None
        except OSError as error:
            raise PortError(f"cannot run {self._program}: {error.strerror}") from None
        self._cleanup.callback(self._end)
        assert self._process.stdout
        self._pipe = self._cleanup.enter_context(self._process.stdout)
        if (first := self._read(START_SECONDS)) is None:
            raise PortError(self._complaint())
        self._began_ns = time.monotonic_ns()
        self._first, self._has_output = first, bool(first)

    def _read(self, seconds: float) -> bytes | None:
        if not select.select([self._pipe], [], [], seconds)[0]:
            return b""
        return os.read(self._pipe.fileno(), _READ_BYTES) or None

    def _interrupt(self) -> float:
        """Send SIGINT, so that ibdump can switch the sniffer off, and return the seconds left to wait."""
        if self._give_up is None:
            self._process.send_signal(signal.SIGINT)
            self._give_up = time.monotonic() + STOP_SECONDS
        return self._give_up - time.monotonic()

    def _receive(self, stopping: bool) -> bytes | None:
        overdue = stopping and self._interrupt() < 0
        if overdue:
            self._process.kill()
        more, self._first = self._first or self._read(PATIENCE_MS / 1000), b""
        self._has_output |= bool(more)
        if more is None and not stopping:
            if not self._has_output:
                return self._give_way()
            self.failure = f"{self.name}: {self._complaint()}"
        return None if overdue and not more else more

    def _give_way(self) -> bytes | None:
        self._reasons.append(self._complaint())
        try:
            self._start_next()
        except PortError as error:
            self.failure = f"{self.name}: cannot capture: {error}"
            return None
        self.on_notice(f"{self._reasons[0]}; listening again ({self.description})")
        return b""

    def _end(self) -> None:
        try:
            self._process.wait(max(self._interrupt(), 0))
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _complaint(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(START_SECONDS)
        self._messages.seek(0)
        lines = self._messages.read(1 << 16).decode(errors="replace").splitlines()
        # Both programs give the cause first, and its consequences after it.
        causes = (
            line.removeprefix("-E- ").removeprefix("tcpdump: ").strip()
            for line in lines
            if line.startswith(("-E- ", "tcpdump: ")) and "listening on" not in line
        )
        cause = next(causes, None) or next((line.strip() for line in reversed(lines) if line.strip()), "")
        if self._program == "tcpdump" and "No such device" in cause:
            return "tcpdump does not know the device, so its libpcap lacks RDMA support"
        if self.options.buffer_bytes and cause.startswith(("failed to create QP", "failed to create CQ")):
            cause += ", so try a smaller --buffer"
        return f"{self._program} ended: {cause[:200] or f'status {self._process.returncode}'}"

    def close(self) -> None:
        self._cleanup.close()
        super().close()
