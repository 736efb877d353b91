"""The two ends of a connection. They own no socket, clock or randomness: frames and a time go in, and
frames and the next deadline come out."""

from typing import NamedTuple, Protocol

NEVER = 1 << 62

# What a frame is for
DATA = 0
SETUP = 1
SIGNAL = 2


class Outgoing(NamedTuple):
    frame: bytes
    purpose: int = DATA
    sequence: int = 0  # its PSN or TCP sequence number
    message: int = 0  # Messages count from 1; 0 means that the frame belongs to none.
    is_repeat: bool = False


class Endpoint(Protocol):
    def deadline(self) -> int:
        """When to call `transmit` next, in nanoseconds, or NEVER. It may lie in the past."""

    def transmit(self, now: int) -> list[Outgoing]: ...

    def receive(self, frame: bytes, now: int) -> None: ...
