"""What a case talks through: a real port, or a test's stand-in with a clock of its own."""

from typing import Protocol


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
