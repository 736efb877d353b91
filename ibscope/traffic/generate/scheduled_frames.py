"""Frames that are sent on a schedule whatever comes back: CNPs, pauses, ARP and bare IP."""

import struct
from collections.abc import Iterable, Iterator
from itertools import repeat

from ibscope.traffic.endpoints import NEVER, Outgoing
from ibscope.traffic.endpoints.pacer import Pacer
from ibscope.traffic.endpoints.queue_pair import cnp_frame
from ibscope.traffic.endpoints.routes import Route
from ibscope.traffic.generate import workload
from ibscope.traffic.scenario.plan import Connection
from ibscope.traffic.scenario.schema import Flow
from ibscope.wire import inet
from ibscope.wire import numbers as n
from ibscope.wire.inet import Path

_MAC_CONTROL = bytes.fromhex("0180c2000001")


class Script:
    """An endpoint that only sends."""

    def __init__(self, frames: Iterable[tuple[int, bytes]] = ()) -> None:
        self._frames = iter(frames)
        self._count = 0
        self._time, self._frame = next(self._frames, (NEVER, b""))

    def deadline(self) -> int:
        return self._time

    def transmit(self, now: int) -> list[Outgoing]:
        self._count += 1
        out = Outgoing(self._frame, sequence=self._count, message=self._count)
        self._time, self._frame = next(self._frames, (NEVER, b""))
        return [out]

    def receive(self, frame: bytes, now: int) -> None:
        pass


def pause_frame(flow: Flow, path: Path) -> bytes:
    body = struct.pack(">HH", n.PAUSE_OPCODE, flow.quanta)
    if flow.op == ("pfc",):
        paused = set(flow.paused_priorities)
        times = [flow.quanta * (priority in paused) for priority in range(8)]
        body = struct.pack(">10H", n.PFC_OPCODE, sum(1 << priority for priority in paused), *times)
    header = inet.ethernet(path._replace(destination_mac=_MAC_CONTROL, vlan=None), n.ETHERTYPE_MAC_CONTROL)
    return (header + body).ljust(inet.SHORTEST_FRAME, b"\0")


def stream_ends(connection: Connection) -> tuple[Script, Script]:
    flow, (forth, back), settings = connection.flow, connection.paths, connection.settings[0]

    def timed(frames: Iterator[bytes], lag: int = 0) -> Script:
        times = (connection.start + lag + index // flow.burst * flow.interval for index in range(flow.count))
        return Script(zip(times, frames, strict=False))

    if flow.op == ("arp",):
        return timed(repeat(inet.resolution_frame(forth))), timed(
            repeat(inet.resolution_frame(back, back.destination_mac)), connection.delay
        )
    if flow.op == ("cnp",):
        route = Route(forth)
        return timed(cnp_frame(route, settings.peer_qp, settings.p_key) for _ in repeat(None)), Script()
    return timed(repeat(pause_frame(flow, forth))), Script()


def bare_ip_ends(connection: Connection) -> tuple[Script, Script]:
    """Return endpoints that send only IP packets, for an IPoIB port whose kernel adds the rest."""

    def paced() -> Iterator[tuple[int, bytes]]:
        pacer = Pacer(connection.byte_ps)
        for due, packet in workload.ip_packets(connection):
            time = pacer.earliest(due)
            pacer.charge(len(packet), time)
            yield time, packet

    return Script(paced()), Script()
