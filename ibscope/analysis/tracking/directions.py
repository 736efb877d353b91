"""The hot loop that sorts InfiniBand and RoCE packets into directions, and samples their PSNs for pairing."""

import os
from typing import Any

import cython
import numpy as np

from ibscope.analysis.tracking import records
from ibscope.analysis.tracking.tables import new_table, resized
from ibscope.decode.layouts import OPCODE_TABLE

if not cython.compiled:
    from ibscope.analysis.tracking import constants as state
    from ibscope.analysis.tracking.ib.other_fabrics import amend, naming_opcode
    from ibscope.analysis.tracking.records import (
        Direction,
        Sequence,
        Step,
        direction_at,
        sequence_at,
        step_at,
    )
    from ibscope.analysis.tracking.steps import describe, network_of
    from ibscope.capture import constants as record
    from ibscope.decode import constants as slot
    from ibscope.native import (
        Bytes,
        Flag,
        Ints,
        Longs,
        WritableBytes,
        be16,
        be24,
        be32,
        be64,
        bytes_of,
        i64,
        ints_of,
        longs_of,
        prefetch,
        u64,
    )
    from ibscope.wire import numbers as n
    from ibscope.wire import offsets
    from ibscope.wire.psn import PSN_COUNT, PSN_IN_FLIGHT, unwrap_psn

_ALL_BITS = cython.declare(u64, 0xFFFFFFFFFFFFFFFF)


@cython.final
@cython.cclass
class DirectionTable:
    """An open-addressed hash table. Row 0 of `directions` holds the key that is being looked up."""

    directions = cython.declare(object, visibility="readonly")
    sequences = cython.declare(object, visibility="readonly")
    marks = cython.declare(object, visibility="readonly")
    count = cython.declare(i64, visibility="readonly")
    step_count = cython.declare(i64, visibility="readonly")
    sequence_count: i64
    steps: Any
    buckets: Any
    direction_rows: WritableBytes
    sequence_rows: WritableBytes
    step_rows: WritableBytes
    mark_rows: Ints
    bucket_rows: Ints
    bucket_mask: i64
    capacity: i64
    opcodes: Ints
    multiplier: u64

    def __init__(self, steps_per_block: int) -> None:
        self.directions, self.sequences = new_table(records.Direction), new_table(records.Sequence)
        self.marks = np.zeros((1, 2 * state.MARKS), np.int32)
        self.steps = new_table(records.Step, steps_per_block)
        self.step_rows = bytes_of(self.steps)
        self.count = self.sequence_count = 1
        self.step_count = self.capacity = 0
        self.multiplier = int.from_bytes(os.urandom(8)) | 1  # so that no capture can aim at one bucket
        self.opcodes = ints_of(OPCODE_TABLE)
        self._make_room()

    def __deepcopy__(self, memo: Any) -> Any:
        copy: DirectionTable = DirectionTable(1)
        copy.take_steps(resized(self.steps, self.step_count, len(self.steps)))
        copy.count, copy.sequence_count, copy.step_count = self.count, self.sequence_count, self.step_count
        copy.directions, copy.sequences, copy.marks = self.directions, self.sequences, self.marks
        copy.multiplier = self.multiplier
        copy._move_to(self.capacity)
        return copy

    def announce(
        self,
        carrier: i64,
        network: i64,
        source: bytes,
        destination: bytes,
        qp: i64,
        since: i64,
        connection: i64,
    ) -> i64:
        """Return the direction that CM began to set up at frame `since`, retiring any earlier namesake."""
        self._make_room()
        both = source + destination
        _set_key(
            direction_at(self.direction_rows, 0), bytes_of(both), len(source), 0, len(source), carrier, qp, -1
        )
        key: Direction = direction_at(self.direction_rows, 0)
        key.network = network
        if len(source) == slot.LONG_LID:
            key.source_low, key.destination_low = int.from_bytes(source), int.from_bytes(destination)
        serial: i64 = self._find()
        if direction_at(self.direction_rows, serial).network != network:
            key.tenant = network + 1
            serial = self._find()
            direction_at(self.direction_rows, serial).is_alias = False
        if 0 < direction_at(self.direction_rows, serial).first_frame <= since or (
            direction_at(self.direction_rows, serial).connection
        ):
            direction_at(self.direction_rows, serial).retired = True
            serial = self._find()
        direction_at(self.direction_rows, serial).connection = connection
        return serial

    def pair(self, one: i64, other: i64) -> None:
        first: Direction = direction_at(self.direction_rows, one)
        second: Direction = direction_at(self.direction_rows, other)
        first.peer, second.peer = other, one
        first.paired_by = second.paired_by = state.BY_CM

    def withdraw(self, serial: i64) -> None:
        """Retire a direction that was never used when its connection ends, so later packets get a new one."""
        direction: Direction = direction_at(self.direction_rows, serial)
        if not direction.first_frame:
            direction.retired = True

    def sorted_steps(self) -> Any:
        return self.steps[: self.step_count]

    def take_steps(self, spare: Any) -> Any:
        """Return the steps so far. Further ones go to `spare`, a table of the same size."""
        taken, self.steps = self.steps[: self.step_count], spare
        self.step_rows, self.step_count = bytes_of(spare), 0
        return taken

    def sort(self, batch: Any, flags: Any, serials: Any, row: i64, stop: i64) -> i64:
        """Sort rows into directions until `stop` or a full table, and return the next row to read.

        `flags` holds each frame's first bits of Step.flags.
        """
        self._make_room()
        data: Bytes = bytes_of(batch.data)
        facts: Ints = ints_of(batch.facts)
        table: Longs = longs_of(batch.records.table)
        frames: Longs = longs_of(batch.numbers)
        given: Bytes = bytes_of(flags)
        result: Ints = ints_of(serials)
        block: i64 = len(self.steps)
        step_size: i64 = self.steps.itemsize
        with cython.nogil:
            while row < stop and self.step_count < block and self.count < self.capacity:
                soon: i64 = min(row + record.PREFETCH_ROWS, stop - 1) * slot.FACT_WIDTH
                prefetch(data, facts[soon + slot.ROUTE] - 8)
                prefetch(data, facts[soon + slot.PAYLOAD] + 15)
                prefetch(self.step_rows, (self.step_count + record.PREFETCH_ROWS) * step_size)
                if facts[row * slot.FACT_WIDTH + slot.BTH]:
                    step: Step = step_at(self.step_rows, self.step_count)
                    self.step_count += 1
                    step.frame, step.flags = frames[row], given[row]
                    describe(step, data, table, facts, row, self.opcodes)
                    self._packet(step, data, facts, row * slot.FACT_WIDTH)
                    if not facts[row * slot.FACT_WIDTH + slot.ETHERNET]:
                        self._cooked_source(step, data, table, row)
                    result[row] = step.direction
                row += 1
        return row

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _cooked_source(self, step: Step, data: Bytes, table: Longs, row: i64) -> cython.void:
        """Take a new direction's source MAC from Linux's cooked header, which has no destination."""
        direction: Direction = direction_at(self.direction_rows, step.direction)
        link: i64 = table[row * record.WIDTH + record.LINK]
        if direction.first_frame == step.frame and link in (record.LINK_COOKED, record.LINK_COOKED_2):
            at: i64 = table[row * record.WIDTH + record.START] + (6 if link == record.LINK_COOKED else 12)
            if data[at - 1] == slot.MAC:  # the address's length
                direction.source_mac = be64(data, at) >> 16

    @cython.cfunc
    def _make_room(self) -> None:
        """Grow the tables if they have no room for one more direction and its two sequences."""
        if self.count >= self.capacity:
            self._move_to(max(4 * self.capacity, 256))

    @cython.cfunc
    def _move_to(self, capacity: i64) -> None:
        """Copy the directions into new tables of this capacity."""
        self.capacity = capacity
        self.directions = resized(self.directions, self.count, self.capacity)
        self.sequences = resized(self.sequences, self.sequence_count, 2 * self.capacity)
        self.marks = resized(self.marks, self.sequence_count, 2 * self.capacity)
        # Enough that few keys collide, as long as they stay in the cache.
        self.bucket_mask = max(2 * self.capacity, min(16 * self.capacity, 1 << 15)) - 1
        self.buckets = np.zeros(self.bucket_mask + 1, np.int32)
        self.direction_rows, self.sequence_rows = bytes_of(self.directions), bytes_of(self.sequences)
        self.mark_rows, self.bucket_rows = ints_of(self.marks), ints_of(self.buckets)
        serial: i64
        for serial in range(1, self.count):  # a retired one gives way to its successor
            self.bucket_rows[self._bucket(direction_at(self.direction_rows, serial))] = serial

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _bucket(self, key: Direction) -> i64:
        """Return the bucket that holds this key, or else the free one where it belongs."""
        qps: u64 = key.source_qp + 1
        route: u64 = self._route(
            key.carrier, key.source_high, key.source_low, key.destination_high, key.destination_low
        )
        if key.tenant:
            route = _mixed(route ^ key.tenant, self.multiplier)
        bucket: i64 = _mixed(route ^ qps << 24 ^ key.qp, self.multiplier) >> 32 & self.bucket_mask
        while self.bucket_rows[bucket]:
            other: Direction = direction_at(self.direction_rows, self.bucket_rows[bucket])
            if other.qp == key.qp and other.source_qp == key.source_qp and _same_route(other, key):
                break
            bucket = bucket + 1 & self.bucket_mask
        return bucket

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _find(self) -> i64:
        """Return the direction of the key in row 0, adding it if there is none."""
        key: Direction = direction_at(self.direction_rows, 0)
        bucket: i64 = self._bucket(key)
        serial: i64 = self.bucket_rows[bucket]
        if serial and not direction_at(self.direction_rows, serial).retired:
            return serial
        return self._add(key, bucket)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _add(self, key: Direction, bucket: i64) -> i64:
        self.bucket_rows[bucket] = self.count
        added: Direction = direction_at(self.direction_rows, self.count)
        added.source_high, added.source_low = key.source_high, key.source_low
        added.destination_high, added.destination_low = key.destination_high, key.destination_low
        added.carrier, added.qp, added.source_qp, added.opcode = key.carrier, key.qp, key.source_qp, -1
        added.network, added.tenant = key.network, key.tenant
        added.route = self._route(
            key.carrier, key.source_high, key.source_low, key.destination_high, key.destination_low
        )
        added.route_back = self._route(
            key.carrier, key.destination_high, key.destination_low, key.source_high, key.source_low
        )
        self.count += 1
        return self.count - 1

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _route(
        self, carrier: u64, source_high: u64, source: u64, destination_high: u64, destination: u64
    ) -> u64:
        if carrier == n.ROCE_V1 or carrier == n.ROCE_V2_IPV6:
            carrier = n.ROCE_V2_IPV6
            if not (source_high or destination_high) and source >> 32 == destination >> 32 == 0xFFFF:
                # These GIDs stand for IPv4 addresses.
                carrier = n.ROCE_V2_IPV4
                source, destination = source ^ source >> 32 << 32, destination ^ destination >> 32 << 32
        if source_high or destination_high:
            carrier = _mixed(
                _mixed(carrier ^ source_high, self.multiplier) ^ destination_high, self.multiplier
            )
        return _mixed(
            _mixed(carrier << 56 & _ALL_BITS ^ carrier ^ source, self.multiplier) ^ destination,
            self.multiplier,
        )

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _packet(self, step: Step, data: Bytes, facts: Ints, fact: i64) -> cython.void:
        bth: i64 = facts[fact + slot.BTH]
        payload: i64 = facts[fact + slot.PAYLOAD]
        verb: i64 = self.opcodes[step.opcode * slot.OPCODE_WIDTH + slot.OPCODE_VERB]
        is_datagram: i64 = self.opcodes[step.opcode * slot.OPCODE_WIDTH + slot.OPCODE_DATAGRAM]
        carrier: i64 = facts[fact + slot.CARRIER]
        size: i64 = (
            slot.LID if carrier <= n.IB_LOCAL else slot.IPV4 if carrier == n.ROCE_V2_IPV4 else slot.IPV6
        )
        source: i64 = facts[fact + slot.ROUTE] + (
            offsets.LRH_SLID
            if size == slot.LID
            else offsets.IPV4_SRC
            if size == slot.IPV4
            else offsets.IPV6_SRC
        )
        destination: i64 = source + (offsets.LRH_DLID - offsets.LRH_SLID if size == slot.LID else size)
        source_qp: i64 = be24(data, bth + n.BTH_SIZE + offsets.DETH_SRCQP) if is_datagram and payload else -1
        key: Direction = direction_at(self.direction_rows, 0)
        _set_key(
            key, data, size, source, destination, carrier, be24(data, bth + offsets.BTH_DESTQP), source_qp
        )
        if verb == n.VERB_UNKNOWN or carrier == n.OMNI_PATH:
            verb = amend(key, step, data, facts, fact, verb)
        elif step.opcode >> 5 == n.TRANSPORT_RD and payload and data[bth + n.BTH_SIZE]:
            # This is DC, whose packets name both ends, and whose rules of delivery are not published.
            key.source_qp = be24(data, bth + n.BTH_SIZE + 1)
            step.flags |= state.LOOSE
        key.network = network_of(facts, fact)
        step.direction = self._find()
        direction: Direction = direction_at(self.direction_rows, step.direction)
        if direction.network != key.network:
            step.direction = self._find_tenant(step, verb, _hop_limit(data, facts, fact))
            direction = direction_at(self.direction_rows, step.direction)

        if verb != n.VERB_UNKNOWN and verb != n.VERB_CNP:
            if not is_datagram:
                index: i64 = direction.responses if verb >= n.VERB_READ_RESPONSE else direction.requests
                sequence: Sequence = sequence_at(self.sequence_rows, index)
                if index and sequence.is_sound and step.flags & (state.CORRUPT | state.BAD_VCRC):
                    sequence.is_sound = False  # The PSN may be what was damaged, unless every CRC is bad.
                else:
                    if index and _starts_over(direction, sequence, step):
                        direction.retired = True
                        key.network, key.tenant = direction.network, direction.tenant
                        step.direction = self._find()
                        direction = direction_at(self.direction_rows, step.direction)
                    self._follow(direction, step, verb)
            if direction.opcode < 0:
                direction.opcode = step.opcode
        elif direction.opcode < 0:
            direction.opcode = naming_opcode(step)
        if not direction.first_frame:
            direction.first_frame, direction.hop_limit = step.frame, _hop_limit(data, facts, fact)
            ethernet: i64 = facts[fact + slot.ETHERNET]
            if ethernet:
                direction.source_mac = be64(data, ethernet + offsets.ETHERNET_SRC) >> 16
                direction.destination_mac = be64(data, ethernet + offsets.ETHERNET_DST) >> 16

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _find_tenant(self, step: Step, verb: i64, hop_limit: i64) -> i64:
        """Return the direction of a packet whose addresses and QPs were first seen in another network.

        It is the same one if the PSNs are near, and a router or a tunnel lies between the two networks.
        """
        key: Direction = direction_at(self.direction_rows, 0)
        first: Direction = direction_at(self.direction_rows, step.direction)
        key.tenant = key.network + 1
        serial: i64 = self._find()
        own: Direction = direction_at(self.direction_rows, serial)
        if not (own.first_frame or own.connection or own.is_alias):
            own.is_alias = _tagging(first.network) != _tagging(key.network) or (
                first.first_frame != 0 and first.hop_limit != hop_limit
            )
            index: i64 = first.responses if verb >= n.VERB_READ_RESPONSE else first.requests
            if index and verb != n.VERB_UNKNOWN and verb != n.VERB_CNP:
                sequence: Sequence = sequence_at(self.sequence_rows, index)
                value: i64 = unwrap_psn(step.psn, sequence.highest)
                if not sequence.lowest - PSN_IN_FLIGHT <= value <= sequence.reach + PSN_IN_FLIGHT:
                    own.is_alias = False
                elif value == sequence.highest + 1 and sequence.count >= state.SLACK:
                    own.is_alias = True  # it has moved to another link
        return step.direction if own.is_alias else serial

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _follow(self, direction: Direction, step: Step, verb: i64) -> cython.void:
        index: i64 = direction.responses if verb >= n.VERB_READ_RESPONSE else direction.requests
        sequence: Sequence = sequence_at(self.sequence_rows, index or self.sequence_count)
        if not index:
            index = self.sequence_count
            self.sequence_count += 1
            if verb >= n.VERB_READ_RESPONSE:
                direction.responses = index
            else:
                direction.requests = index
            sequence.first = step.psn + PSN_COUNT  # a whole turn up, so that earlier PSNs stay positive
            sequence.highest = sequence.reach = sequence.first - 1
            sequence.lowest = sequence.first
            sequence.stride = 1
        value: i64 = unwrap_psn(step.psn, sequence.highest)
        sequence.time, sequence.is_sound = step.time, not step.flags & (state.CORRUPT | state.BAD_VCRC)
        sequence.count += 1
        sequence.lowest = min(sequence.lowest, value)
        if value > sequence.highest:
            sequence.highest = value
            sequence.reach = max(sequence.reach, value)
            if value >= sequence.next_mark and not direction.peer:
                self._mark(sequence, index * 2 * state.MARKS, step.frame)
        if verb == n.VERB_ACKNOWLEDGE and step.key >> 24 & 0x7F == n.SYNDROME_SEQUENCE:
            sequence.awaited = value
        if verb == n.VERB_READ:
            direction.has_reads = True
            if step.flags & state.HAS_HEADERS and step.dma_length:
                sequence.reach = max(sequence.reach, value + (step.dma_length - 1) // n.SMALLEST_MTU)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _mark(self, sequence: Sequence, base: i64, frame: i64) -> cython.void:
        """Sample the PSN for pairing at a multiple of `stride`, so that both ends' samples coincide."""
        marks: Ints = self.mark_rows
        if max(frame, sequence.highest - sequence.first) >> 30:
            return
        marks[base + 2 * sequence.marks] = frame
        marks[base + 2 * sequence.marks + 1] = sequence.highest - sequence.first
        sequence.marks += 1
        at: i64
        while sequence.marks == state.MARKS:
            sequence.stride *= 2
            kept: i64 = base + 2 * state.FIRST_MARKS
            for at in range(base + 2 * state.FIRST_MARKS, base + 2 * state.MARKS, 2):
                last: i64 = (sequence.first + marks[kept - 1]) // sequence.stride
                if (sequence.first + marks[at + 1]) // sequence.stride != last:
                    marks[kept], marks[kept + 1] = marks[at], marks[at + 1]
                    kept += 2
            sequence.marks = (kept - base) // 2
        sequence.next_mark = (sequence.highest | sequence.stride - 1) + 1


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _set_key(
    key: Direction,
    data: Bytes,
    size: i64,
    source: i64,
    destination: i64,
    carrier: i64,
    qp: i64,
    source_qp: i64,
) -> cython.void:
    key.carrier, key.qp, key.source_qp, key.tenant = carrier, qp, source_qp, 0
    if size == slot.IPV6:
        key.source_high, key.source_low = be64(data, source), be64(data, source + 8)
        key.destination_high, key.destination_low = be64(data, destination), be64(data, destination + 8)
    else:
        key.source_high = key.destination_high = 0
        key.source_low = be32(data, source) if size == slot.IPV4 else be16(data, source)
        key.destination_low = be32(data, destination) if size == slot.IPV4 else be16(data, destination)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _same_route(one: Direction, other: Direction) -> Flag:
    return (
        one.source_low == other.source_low
        and one.destination_low == other.destination_low
        and one.source_high == other.source_high
        and one.destination_high == other.destination_high
        and one.carrier == other.carrier
        and one.tenant == other.tenant
    )


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _hop_limit(data: Bytes, facts: Ints, fact: i64) -> i64:
    carrier: i64 = facts[fact + slot.CARRIER]
    if carrier <= n.IB_LOCAL:
        return 0
    return data[
        facts[fact + slot.ROUTE] + (offsets.IPV4_TTL if carrier == n.ROCE_V2_IPV4 else offsets.IPV6_HLIM)
    ]


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _tagging(network: i64) -> i64:
    """Return a bit for each of the VNI, the outer VLAN and the inner VLAN that a network has."""
    return (4 if network >> 24 else 0) | (2 if network >> 12 & 0xFFF else 0) | (1 if network & 0xFFF else 0)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _mixed(value: u64, multiplier: u64) -> u64:
    return (value ^ value >> 29) * multiplier & _ALL_BITS


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _starts_over(direction: Direction, sequence: Sequence, step: Step) -> Flag:
    """Return whether the PSN is too far from the last for one connection: the QP number is in use again."""
    value: i64 = unwrap_psn(step.psn, sequence.highest)
    if sequence.highest - PSN_IN_FLIGHT <= value <= sequence.reach + PSN_IN_FLIGHT:
        return False
    if step.time - sequence.time >= state.LONG_SILENCE_NS:
        return not direction.has_reads or not sequence.first <= value <= sequence.highest
    # Without a silence, a burst that the sniffer missed or a long READ explains more.
    if direction.connection:
        return False
    behind: Flag = value < (sequence.first if direction.has_reads else sequence.highest) - PSN_IN_FLIGHT
    return behind or value > sequence.reach + 16 * PSN_IN_FLIGHT
