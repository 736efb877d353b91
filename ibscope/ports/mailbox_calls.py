"""The interpreted side of mailbox.pxd."""

import socket
from contextlib import suppress


def receive_many(sock: socket.socket, room: bytearray, slot: int) -> list[bytes]:
    frames: list[bytes] = []
    with suppress(OSError):
        while len(frames) < len(room) // slot:
            frames.append(sock.recv(slot))
    return frames


def send_many(sock: socket.socket, frames: list[bytes], first: int) -> int:
    """Send frames from index `first` on. Return how many the kernel took, or a negated errno."""
    try:
        sock.send(frames[first])
    except OSError as error:
        return -(error.errno or 1)
    return 1
