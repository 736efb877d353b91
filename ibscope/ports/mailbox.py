"""Many frames to a system call. Compiled, the two functions come from mailbox.pxd."""

import socket
from errno import EAGAIN, EINTR, ENOBUFS

import cython

if not cython.compiled:
    from ibscope.ports.mailbox_calls import receive_many, send_many

_SLOT, _SLOTS = 10_240, 64  # a jumbo frame fits


class Mailbox:
    def __init__(self, sock: socket.socket) -> None:
        self._socket = sock
        self._room = bytearray(_SLOT * _SLOTS)

    def receive(self) -> list[bytes]:
        return receive_many(self._socket, self._room, _SLOT)

    def send(self, frames: list[bytes]) -> int:
        """Send the frames and return an errno, or 0. A frame that finds the queue full is dropped."""
        at = 0
        while at < len(frames):
            taken = send_many(self._socket, frames, at)
            if taken < 0 and -taken not in (EAGAIN, ENOBUFS, EINTR):
                return -taken
            at += max(taken, 1)
        return 0
