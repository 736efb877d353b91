"""What connection set-up says about which two QPs belong together."""

from typing import Any, NamedTuple

import cython
import numpy as np

from ibscope.analysis.tracking import records
from ibscope.analysis.tracking.tables import new_table, with_rows
from ibscope.decode import gather, kinds

if not cython.compiled:
    from ibscope.analysis.tracking.records import Handshake, handshake_at
    from ibscope.analysis.tracking.steps import network_of
    from ibscope.decode import constants as slot
    from ibscope.decode import kinds as kind
    from ibscope.native import Bytes, Flag, Ints, be16, be24, be32, be64, bytes_of, i64, ints_of, joined_bytes
    from ibscope.wire import numbers as n
    from ibscope.wire import offsets


class Connection(NamedTuple):
    """What CM said of a connection, as seen from one of its directions."""

    is_from_active: bool  # the direction comes from the connecting side
    starting_psn: int  # of that direction
    request_frame: int
    active_id: int
    passive_id: int
    ack_timeout: int  # its exponent
    # Of its first DREQ
    closing_frame: int  # 0 while it is open
    closing_time: int
    is_closed_by_active: bool


@cython.final
@cython.cclass
class ConnectionManager:
    """Reads REQ, REP and DREQ. A direction's `connection` is its row in `handshakes`."""

    spare_directions = cython.declare(i64, visibility="readonly")  # those of paths other than the MADs' own
    table: Any
    handshakes: Any
    count: i64
    # The rows of open connections, by the connecting side's address, the listener's, and the former's ID.
    # The key is paired with a network only if the same ID was first used in another.
    open: dict[Any, int]

    def __init__(self, table: Any) -> None:
        self.table = table
        self.handshakes, self.count = new_table(records.Handshake), 1
        self.open, self.spare_directions = {}, 0

    @property
    def open_count(self) -> int:
        return len(self.open)

    def connection_of(self, serial: int) -> Connection | None:
        row: i64 = self.table.directions["connection"][serial]
        if not row:
            return None
        setup: Handshake = handshake_at(bytes_of(self.handshakes), row)
        is_from_active = serial in (setup.forward, setup.local_forward, setup.global_forward)
        return Connection(
            is_from_active,
            setup.passive_psn if is_from_active else setup.active_psn,
            setup.request_frame,
            setup.active_id,
            setup.passive_id,
            setup.ack_timeout,
            setup.closing_frame,
            setup.closing_time,
            bool(setup.is_closed_by_active),
        )

    def observe(self, batch: Any, sort_until: Any) -> None:
        """Read a batch's CM messages. Before one changes any direction, `sort_until` gets its row."""
        if kinds.MAD not in batch.kinds:
            return
        requests = gather.find(batch.spans, kind.CM_REQ, offsets.CM_REQ_STARTING_PSN + 3)
        replies = gather.find(batch.spans, kind.CM_REP, offsets.CM_REP_STARTING_PSN + 3)
        disconnects = gather.find(batch.spans, kind.CM_DREQ, offsets.CM_DREQ_REMOTE_QPN)
        messages = batch.spans[np.concatenate([requests, replies, disconnects])]
        messages = messages[np.argsort(messages[:, slot.ROW], kind="stable")]
        self.handshakes = with_rows(self.handshakes, self.count, self.count + len(requests))
        data: Bytes = bytes_of(batch.data)
        spans: Ints = ints_of(messages)
        facts: Ints = ints_of(batch.facts)
        frames: list[int] = batch.numbers[messages[:, slot.ROW]].tolist()
        index: i64
        for index in range(len(messages)):
            span: i64 = index * slot.SPAN_WIDTH
            row: i64 = spans[span + slot.ROW]
            at: i64 = spans[span + slot.START]
            fact: i64 = row * slot.FACT_WIDTH
            if spans[span + slot.KIND] == kind.CM_REQ:
                self._request(data, at, spans[span + slot.LIMIT], facts, fact, frames[index])
                continue
            sort_until(row)
            if spans[span + slot.KIND] == kind.CM_REP:
                self._reply(data, at, facts, fact)
            else:
                self._disconnect(data, at, facts, fact, frames[index], batch.times[row])

    @cython.cfunc
    def _key(self, ends: bytes, network: i64) -> Any:
        return (ends, network) if (ends, network) in self.open else ends

    @cython.cfunc
    def _request(self, data: Bytes, at: i64, limit: i64, facts: Ints, fact: i64, frame: i64) -> cython.void:
        qp: i64 = be24(data, at + offsets.CM_REQ_QPN)
        psn: i64 = be24(data, at + offsets.CM_REQ_STARTING_PSN)
        network: i64 = network_of(facts, fact)
        ends: bytes = _ends(data, facts, fact, True, at + offsets.CM_REQ_LOCAL_ID)
        key = self._key(ends, network)
        row: i64 = self.open.get(key, 0)
        setup: Handshake = handshake_at(bytes_of(self.handshakes), row)
        if row and setup.network != network and (setup.active_qp != qp or setup.active_psn != psn):
            key, row = (ends, network), 0
        if not row or setup.active_qp != qp:
            if not row or setup.forward:  # An unanswered request gives up its row.
                self.open[key] = self.count
                setup = handshake_at(bytes_of(self.handshakes), self.count)
                self.count += 1
            setup.request_frame, setup.network, setup.carrier = frame, network, facts[fact + slot.CARRIER]
            setup.active_id, setup.active_qp, setup.active_psn = be32(data, at), qp, psn
            setup.ack_timeout = setup.names_paths = 0
        if at + offsets.CM_REQ_PRIM_ACK_TIMEOUT < limit:
            setup.ack_timeout = data[at + offsets.CM_REQ_PRIM_ACK_TIMEOUT] >> 3
            if facts[fact + slot.LRH]:
                _note_paths(setup, data, at)

    @cython.cfunc
    def _reply(self, data: Bytes, at: i64, facts: Ints, fact: i64) -> cython.void:
        network: i64 = network_of(facts, fact)
        ends: bytes = _ends(data, facts, fact, False, at + offsets.CM_REP_REMOTE_ID)
        row: i64 = self.open.get(self._key(ends, network), 0)
        setup: Handshake = handshake_at(bytes_of(self.handshakes), row)
        if not row or setup.forward:
            return
        setup.passive_id = be32(data, at + offsets.CM_REP_LOCAL_ID)
        setup.passive_psn = be24(data, at + offsets.CM_REP_STARTING_PSN)
        qp: i64 = be24(data, at + offsets.CM_REP_QPN)
        size: i64 = facts[fact + slot.ADDRESS]
        own = setup.carrier, ends[:size], ends[size : 2 * size]
        setup.forward, setup.back = self._announce(setup, row, own, qp, network)
        if not setup.names_paths:
            return
        local = n.IB_LOCAL, _octets(setup.active_lid, 2), _octets(setup.passive_lid, 2)
        if local != own:
            setup.local_forward, setup.local_back = self._announce(setup, row, local, qp, network)
        routed = (
            n.IB_GLOBAL,
            _octets(setup.active_gid_high, 8) + _octets(setup.active_gid_low, 8),
            _octets(setup.passive_gid_high, 8) + _octets(setup.passive_gid_low, 8),
        )
        if routed != own:
            setup.global_forward, setup.global_back = self._announce(setup, row, routed, qp, network)
        self.spare_directions += 2 * (local != own) + 2 * (routed != own)

    @cython.cfunc
    def _announce(self, setup: Handshake, row: i64, path: Any, qp: i64, network: i64) -> Any:
        """Return the two directions of a path, which is a carrier, the active address and the passive one."""
        carrier, active, passive = path
        since = setup.request_frame
        forward = self.table.announce(carrier, setup.network, active, passive, qp, since, row)
        back = self.table.announce(carrier, network, passive, active, setup.active_qp, since, row)
        self.table.pair(forward, back)
        return forward, back

    @cython.cfunc
    def _disconnect(self, data: Bytes, at: i64, facts: Ints, fact: i64, frame: i64, time: i64) -> cython.void:
        own: bytes = _ends(data, facts, fact, True, at)
        remote_at: i64 = at + offsets.CM_REP_REMOTE_ID  # Every answer begins with the same two IDs.
        other: bytes = _ends(data, facts, fact, False, remote_at)
        network: i64 = network_of(facts, fact)
        for ends, key, passive_id in (
            (own, self._key(own, network), be32(data, remote_at)),
            (other, self._key(other, network), be32(data, at)),
        ):
            setup: Handshake = handshake_at(bytes_of(self.handshakes), self.open.get(key, 0))
            if setup.forward and setup.passive_id == passive_id:
                del self.open[key]
                setup.closing_frame, setup.closing_time, setup.is_closed_by_active = frame, time, ends == own
                for serial in (
                    *(setup.forward, setup.local_forward, setup.global_forward),
                    *(setup.back, setup.local_back, setup.global_back),
                ):
                    if serial:
                        self.table.withdraw(serial)


@cython.cfunc
def _ends(data: Bytes, facts: Ints, fact: i64, is_from_active: Flag, id_at: i64) -> bytes:
    """Return the connecting side's address, the listener's, and the ID at `id_at`, joined."""
    size: i64 = facts[fact + slot.ADDRESS]
    active: i64 = facts[fact + (slot.SOURCE if is_from_active else slot.DESTINATION)]
    passive: i64 = facts[fact + (slot.DESTINATION if is_from_active else slot.SOURCE)]
    return joined_bytes(data, active, size, passive, size) + bytes(data[id_at : id_at + 4])


@cython.cfunc
def _note_paths(setup: Handshake, data: Bytes, at: i64) -> cython.void:
    """On InfiniBand, the data may use other addresses than the MADs."""
    setup.names_paths = True
    setup.active_lid = be16(data, at + offsets.CM_REQ_PRIM_LOCAL_LID)
    setup.passive_lid = be16(data, at + offsets.CM_REQ_PRIM_REMOTE_LID)
    setup.active_gid_high = be64(data, at + offsets.CM_REQ_PRIM_LOCAL_GID)
    setup.active_gid_low = be64(data, at + offsets.CM_REQ_PRIM_LOCAL_GID + 8)
    setup.passive_gid_high = be64(data, at + offsets.CM_REQ_PRIM_REMOTE_GID)
    setup.passive_gid_low = be64(data, at + offsets.CM_REQ_PRIM_REMOTE_GID + 8)


@cython.cfunc
def _octets(number: Any, size: i64) -> bytes:
    return bytes(number.to_bytes(size))
