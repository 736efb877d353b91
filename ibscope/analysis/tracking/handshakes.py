"""What connection set-up says about which two QPs belong together."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from ibscope.analysis.tracking.directions import DirectionTable
from ibscope.decode import constants as slot
from ibscope.decode import kinds
from ibscope.decode.batch import Batch
from ibscope.decode.headers import addresses, read_headers
from ibscope.wire import numbers as n

_Path = tuple[int, bytes, bytes]  # the carrier, the connecting side's address, the listener's
_Key = tuple[bytes, bytes, int, int | None]  # the same addresses, the connecting side's ID, and a network


@dataclass(eq=False, slots=True)
class Connection:
    request_frame: int
    paths: tuple[_Path, ...]
    active_id: int
    active_qp: int
    active_psn: int  # the first that the connecting side expects
    network: int  # of the REQ
    passive_id: int | None = None
    ack_timeout: int = 0  # its exponent
    directions: tuple[int, ...] = ()  # from the connecting side and back, for each path
    is_closed: bool = False
    # Of its first DREQ
    closing_frame: int = 0
    closing_time: int = 0
    is_closed_by_active: bool = False


@dataclass
class ConnectionManager:
    table: DirectionTable
    starting_psns: dict[int, int] = field(default_factory=dict)  # by direction
    setups: dict[int, Connection] = field(default_factory=dict)  # likewise
    _connections: dict[_Key, Connection] = field(default_factory=dict)
    _count: int = 0

    @property
    def open_count(self) -> int:
        return len(self._connections)

    def events(self, batch: Batch) -> list[tuple[int, Callable[[], None]]]:
        """Return, in order, each row that has a CM message, with a function to call on reaching it."""
        events: list[tuple[int, Callable[[], None]]] = []
        if kinds.MAD not in batch.kinds:
            return events
        handlers: tuple[tuple[int, str, Callable[..., None]], ...] = (
            (kinds.CM_REQ, "local_id qpn starting_psn", self._request),
            (
                kinds.CM_REQ,
                "local_id prim_ack_timeout prim_local_lid prim_remote_lid prim_local_gid prim_remote_gid",
                self._paths,
            ),
            (kinds.CM_REP, "local_id remote_id qpn starting_psn", self._reply),
            (kinds.CM_DREQ, "local_id remote_id", self._disconnect),
        )
        for kind, fields, handler in handlers:
            found, values = read_headers(batch, kind, fields)
            for row, *arguments in zip(batch.spans[found, slot.ROW].tolist(), *values, strict=True):
                events.append((row, partial(handler, batch, row, *arguments)))
        return sorted(events, key=lambda event: event[0])

    def _key(self, batch: Batch, row: int, active: bytes, passive: bytes, active_id: int) -> _Key:
        """Return a connection's key. It has a network only if the same ID was first used in another."""
        key = (active, passive, active_id, _network(batch, row))
        return key if key in self._connections else (active, passive, active_id, None)

    def _request(self, batch: Batch, row: int, local_id: int, qp: int, psn: int) -> None:
        source, destination = addresses(batch, row)
        key, network = self._key(batch, row, source, destination, local_id), _network(batch, row)
        known = self._connections.get(key)
        if known and known.network != network and (known.active_qp, known.active_psn) != (qp, psn):
            key, known = (source, destination, local_id, network), None
        if known is None or known.active_qp != qp:
            path = (int(batch.facts[row, slot.CARRIER]), source, destination)
            self._connections[key] = Connection(int(batch.numbers[row]), (path,), local_id, qp, psn, network)

    def _paths(self, batch: Batch, row: int, local_id: int, ack_timeout: int, *ends: int | bytes) -> None:
        """Note a REQ's ACK timeout and paths. On InfiniBand, data may use other addresses than the MADs."""
        connection = self._connections[self._key(batch, row, *addresses(batch, row), local_id)]
        connection.ack_timeout = ack_timeout
        if batch.facts[row, slot.LRH]:
            raw = [end.to_bytes(2) if isinstance(end, int) else end.ljust(16, b"\0") for end in ends]
            named = ((n.IB_LOCAL, raw[0], raw[1]), (n.IB_GLOBAL, raw[2], raw[3]))
            connection.paths = tuple(dict.fromkeys((connection.paths[0], *named)))

    def _reply(self, batch: Batch, row: int, local_id: int, remote_id: int, qp: int, psn: int) -> None:
        source, destination = addresses(batch, row)
        connection = self._connections.get(self._key(batch, row, destination, source, remote_id))
        if connection is not None and connection.passive_id is None:
            connection.passive_id = local_id
            self._count += 1
            since = connection.request_frame
            for carrier, active, passive in connection.paths:
                forward = self.table.announce(
                    carrier, connection.network, active, passive, qp, since, self._count
                )
                back = self.table.announce(
                    carrier, _network(batch, row), passive, active, connection.active_qp, since, self._count
                )
                self.table.pair(forward, back)
                self.starting_psns |= {forward: psn, back: connection.active_psn}
                self.setups |= {forward: connection, back: connection}
                connection.directions += (forward, back)

    def _disconnect(self, batch: Batch, row: int, local_id: int, remote_id: int) -> None:
        source, destination = addresses(batch, row)
        for key, other_id in (
            (self._key(batch, row, source, destination, local_id), remote_id),
            (self._key(batch, row, destination, source, remote_id), local_id),
        ):
            connection = self._connections.get(key)
            if connection is not None and connection.passive_id == other_id:
                del self._connections[key]
                connection.is_closed = True
                connection.closing_frame, connection.closing_time = (
                    int(batch.numbers[row]),
                    int(batch.times[row]),
                )
                connection.is_closed_by_active = key[:3] == (source, destination, local_id)
                for direction in connection.directions:
                    self.table.withdraw(direction)


def _network(batch: Batch, row: int) -> int:
    return int(batch.facts[row, slot.VNI]) << 24 | int(batch.facts[row, slot.VLAN])
