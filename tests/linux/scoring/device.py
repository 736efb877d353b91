"""rxe-peer as a device for the conformance suite, on a simulated clock."""

import contextlib
import json
import socket
import subprocess
import sys

from ibscope.simulation import SimulatedTarget
from scoring.simulator import BUILD, words

_PORT = {"address": "192.0.2.2", "mac": "02:00:c0:00:02:02", "peer_mac": "02:00:c0:00:02:01"}
_TIME_BYTES = 8


class SimulatedLinux:
    def __init__(self, **options):
        self._options, self._time, self._process = _PORT | options, 0, None
        self.restart()

    def restart(self, case=None):
        self.close()
        self._link, link = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._line, line = socket.socketpair()
        with link, line:
            ends = {"link": link.fileno(), "line": line.fileno()}
            self._process = subprocess.Popen(
                [BUILD / "rxe-peer", *words(self._options | ends)],
                stdout=subprocess.PIPE,
                pass_fds=ends.values(),
            )
        self.rkey = json.loads(self._process.stdout.readline())["rkey"]
        self._origin, self._is_ready = self._time, "program" not in self._options

    def now(self):
        return self._time

    def send(self, frame):
        self._link.send(frame)

    def receive(self, until):
        if not self._is_ready:  # It has no QP until the bootstrap is done.
            self._time = until
            return []
        self._link.send((until - self._origin).to_bytes(_TIME_BYTES, sys.byteorder))
        frames = []
        while len(message := self._link.recv(1 << 16)) > _TIME_BYTES:
            frames.append(message)
        self._time = self._origin + int.from_bytes(message, sys.byteorder)
        return frames

    def dial(self, port):
        self._is_ready = True
        return _Line(self._line)

    def close(self):
        if self._process:
            self._process.kill()
            self._process.communicate()
            self._link.close()
            self._line.close()


class _Line:
    def __init__(self, sock):
        self.send, self.close, self.receive = sock.sendall, sock.close, lambda until: sock.recv(1 << 16)


def verdicts(program, **options):
    """Return each case's verdict on Linux's `manual` or `pingpong` server."""
    is_manual = program == "manual"
    options |= {"peer": "192.0.2.1", "peer_qp": 17, "psn": 100} if is_manual else {"program": program}
    with contextlib.closing(SimulatedLinux(**options)) as linux:
        flow = {"src_qp": 17, "dst_qp": 16, "psn": 100, "rkey": linux.rkey, "address": 0x7F0000000000}
        target = SimulatedTarget(
            linux,
            program=program if is_manual else "ibv_rc_pingpong",
            settings=flow | {"op": ["write", "read", "send", "fetch-add"]} if is_manual else {},
            restart=linux.restart,
            dial=linux.dial,
            timeout_ns=10**9,
        )
        return {each.name: each.verdict for each in target.run_all()}
