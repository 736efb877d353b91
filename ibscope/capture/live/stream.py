"""What every live source is: a pcap byte stream that any thread can stop."""

import io
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

SNAPLEN = 262144
BUFFER_BYTES = 128 << 20  # outlasts a disk that stalls for a tenth of a second at 10 Gb/s
PATIENCE_MS = 50  # the longest that a packet, or a request to stop, goes unnoticed


@dataclass(frozen=True)
class Options:
    snaplen: int = SNAPLEN
    duration_ns: int | None = None
    promiscuous: bool = True
    direction: str = "inout"  # or in, or out
    buffer_bytes: int | None = None  # None leaves it to the kind of port
    capture_filter: str | None = None  # in tcpdump's syntax


class Drops(NamedTuple):
    """How many packets the buffer and the interface dropped. A count is None where nothing keeps it."""

    buffer: int | None = None
    interface: int | None = None


class Live(io.RawIOBase):
    """A live capture as a pcap stream for a Reader. Only the thread that reads may close it.

    The stream ends after `stop`, after the duration, or when the port fails; `failure` then says why.
    """

    is_live = True  # so a Source hands on what has come, without waiting for a whole chunk

    def __init__(self, name: str, options: Options) -> None:
        self.name = name
        self.options = options
        self.description = ""
        self.failure: str | None = None
        self.on_notice: Callable[[str], None] = lambda _: None
        self.on_waiting: Callable[[], None] = lambda: None  # called on the reading thread before each wait
        self._began_ns = time.monotonic_ns()
        self._stopped_ns: int | None = None
        self._pending = memoryview(b"")

    def stop(self) -> None:
        """End the stream after what has already arrived. A signal handler may call this."""
        self._stopped_ns = self._stopped_ns or time.monotonic_ns()

    @property
    def elapsed_ns(self) -> int:
        return (self._stopped_ns or time.monotonic_ns()) - self._began_ns

    def drops(self) -> Drops:
        """Return the drops so far. Any thread may ask, even after the stream is closed."""
        return Drops()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._pending:
            if self.options.duration_ns is not None and self.elapsed_ns >= self.options.duration_ns:
                self.stop()
            if self._stopped_ns is None:
                self.on_waiting()
            if (more := self._receive(stopping=self._stopped_ns is not None)) is None:
                self.stop()
                return 0
            self._pending = memoryview(more)
        count = min(len(buffer), len(self._pending))
        buffer[:count], self._pending = self._pending[:count], self._pending[count:]
        return count

    def _receive(self, stopping: bool) -> bytes | memoryview | None:
        """Return the next bytes, no bytes if PATIENCE_MS passed without any, or None at the end."""
        raise NotImplementedError
