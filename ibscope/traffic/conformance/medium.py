"""What a case talks through: a real port, or a simulator with a clock of its own."""

from typing import Protocol

MOST_FRAMES = 20_000  # A case's capture keeps at most this many frames.


class Line(Protocol):
    """A TCP connection."""

    def send(self, data: bytes) -> None: ...

    def receive(self, until: int) -> bytes | None:
        """Return the next bytes: None if nothing came in time, and b"" once the peer has closed."""

    def close(self) -> None: ...


class Medium(Protocol):
    frames: list[tuple[int, bytes]]  # to and from the target, each with its time since the epoch

    def now(self) -> int: ...

    def send(self, frame: bytes) -> None: ...

    def receive(self, until: int) -> list[bytes]:
        """Return the target's RoCE frames as soon as there are any. It looks even if the time has passed."""

    def dial(self, port: int) -> Line:
        """Open a TCP connection to the target, or raise Unreachable."""
