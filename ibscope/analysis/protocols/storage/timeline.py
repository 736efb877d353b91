"""The hot loop that follows each storage command, and charges every pause in it to the fabric or the target.

The packet that ends a pause decides. The first packet of a transfer, and a completion, were waited for at
the target. The rest of a transfer, and anything sent again, was waited for on the fabric. So were the
round trip from the capture point to the target, and the time spent queued behind other transfers.
"""

from __future__ import annotations

from collections import deque
from typing import Any

import cython
import numpy as np

from ibscope.decode.layouts import OPCODE_TABLE

if not cython.compiled:
    from ibscope import limits
    from ibscope.analysis.protocols.storage import constants as event
    from ibscope.analysis.tracking import constants as state
    from ibscope.analysis.tracking.records import Step, step_at
    from ibscope.decode import constants as slot
    from ibscope.native import (
        Flag,
        Ints,
        Longs,
        WritableBytes,
        bytes_of,
        i64,
        ints_of,
        longs_of,
        u64,
    )
    from ibscope.wire import numbers as n
    from ibscope.wire.psn import psn_distance

# The columns of a closed command. `end` is the frame of its completion, or 0 if it has none.
COLUMNS = ("owner", "operation", "size", "status", "time", "total", "fabric", "start", "first", "last", "end")


@cython.final
@cython.cclass
class Command:
    """A storage command. `first` and `last` are the frames of its first and last transfer."""

    tag: i64
    operation: i64
    size: i64
    status: i64
    time: i64
    latest: i64  # the time of its last packet so far
    fabric: i64
    psn: i64  # of the command, and then of its completion
    own_psn: i64
    former_psn: i64
    start: i64
    first: i64
    last: i64
    end: i64
    is_forgotten: Flag
    is_inbound: Flag  # its last packet went toward the target
    buffers: list[Buffer] | None


@cython.final
@cython.cclass
class Buffer:
    command: Command
    key: i64
    address: u64
    length: i64


@cython.final
@cython.cclass
class Connection:
    """The open commands and the timing of one connection from an initiator to a target."""

    owner: i64
    commands: dict[int, Command]  # by tag. Finished ones stay a while, in case their completion is repeated
    finished: Any
    buffers: dict[int, list[Buffer]]  # by key
    sending: Command | None  # the rest of whose SEND is to come
    writing: Command | None
    reads: Any  # each with its first PSN
    sent_psn: i64
    sent_time: i64
    round_trip: i64
    # Of what the target sends
    last_time: i64
    busy_since: i64
    packet_gap: i64
    has_sent: Flag
    has_completed: Flag

    def __init__(self, owner: i64) -> None:
        self.owner = owner
        self.commands, self.buffers, self.sending, self.writing = {}, {}, None, None
        self.has_sent = self.has_completed = False
        self.finished, self.reads = deque(), deque(maxlen=limits.STORAGE_COMMANDS)
        self.sent_psn = -1
        self.sent_time = self.round_trip = self.last_time = self.busy_since = self.packet_gap = 0


@cython.final
@cython.cclass
class Timeline:
    connections: list[Connection | None]  # by the direction of their commands
    closed: bytearray  # rows of COLUMNS
    count: i64
    abandoned: i64  # commands that were dropped without a completion, and so never closed
    orphans: i64  # completions of no known command

    def __init__(self) -> None:
        self.connections = []
        self.abandoned = self.orphans = 0
        self.closed = bytearray(1024 * event.CLOSED_WIDTH * 8)
        self.count = 0

    def follow(self, steps: Any, peers: Any, said: Any) -> Any:
        """Follow the steps and the storage events `said`, both in frame order. Return closed commands."""
        self.connections += [None] * (len(peers) - len(self.connections))
        table: WritableBytes = bytes_of(steps.view(np.uint8))
        events: Longs = longs_of(said)
        peer_of: Ints = ints_of(peers)
        opcodes: Ints = ints_of(OPCODE_TABLE)
        end: i64 = len(said) * event.WIDTH
        at: i64 = 0
        index: i64
        for index in range(len(steps)):
            step: Step = step_at(table, index)
            while at < end and events[at + event.FRAME] < step.frame:
                at += event.WIDTH
            if step.flags & (state.IS_COPY | state.CORRUPT):
                continue
            opcode: i64 = step.opcode * slot.OPCODE_WIDTH
            verb: i64 = opcodes[opcode + slot.OPCODE_VERB]
            begins: Flag = opcodes[opcode + slot.OPCODE_BEGINS] != 0
            toward: Connection | None = self.connections[step.direction]
            back: Connection | None = self.connections[peer_of[step.direction]]
            if back is not None:
                _from_target(back, step, verb, begins)
            if toward is not None and verb == n.VERB_READ_RESPONSE:
                _read_response(toward, step)
            elif toward is not None and verb == n.VERB_SEND:
                _to_target(toward, step, begins)
            command: Command | None = None
            while at < end and events[at + event.FRAME] == step.frame and verb == n.VERB_SEND:
                if events[at + event.KIND] == event.COMMAND:
                    command = self._command(step, events, at)
                elif events[at + event.KIND] == event.COMPLETION:
                    if back is not None:
                        self._completion(back, step, events, at)
                    elif not step.flags & state.IS_REPEAT:
                        self.orphans += 1
                elif command is not None:
                    _offer(self.connections[step.direction], command, events, at)  # type: ignore[arg-type]
                at += event.WIDTH
        return self._take_closed()

    def finish(self) -> Any:
        connection: Connection | None
        for connection in self.connections:
            # If the target answers but none of it was understood, nothing is known to be open.
            if connection is not None and (connection.has_completed or not connection.has_sent):
                for command in list(connection.commands.values()):
                    self._close(connection, command)
            elif connection is not None:
                self.abandoned += len(connection.commands)
        return self._take_closed()

    def unmatched(self) -> tuple[int, int]:
        """Return how many commands were dropped without a completion, and how many completions had none."""
        return self.abandoned, self.orphans

    @cython.cfunc
    def _take_closed(self) -> Any:
        count: i64 = self.count
        self.count = 0
        return np.frombuffer(self.closed[: count * event.CLOSED_WIDTH * 8], np.int64).reshape(
            -1, len(COLUMNS)
        )

    @cython.cfunc
    def _command(self, step: Step, events: Longs, at: i64) -> Command | None:
        connection: Connection | None = self.connections[step.direction]
        if connection is None:
            connection = self.connections[step.direction] = Connection(step.direction)
        known: Command | None = connection.commands.get(events[at + event.TAG])
        if step.flags & state.IS_REPEAT:
            connection.sent_psn = -1
            # Its first sending may have been lost before the capture point.
            if known is not None and psn_distance(step.psn, known.own_psn) <= 0:
                if known.own_psn == step.psn and not (known.first or known.end):
                    _on_fabric(known, step.time)
                    connection.sending = known
                return None
        else:
            connection.sent_psn, connection.sent_time = step.psn, step.time
        if known is None and len(connection.commands) >= limits.STORAGE_COMMANDS:
            known = next(iter(connection.commands.values()))
        if known is not None:
            if known.end:
                self._close(connection, known)
            else:  # the capture missed its completion
                _forget(connection, known)
                self.abandoned += 1
        command: Command = Command()
        command.tag, command.operation = events[at + event.TAG], events[at + event.VALUE]
        command.size, command.psn, command.start = events[at + event.LENGTH], step.psn, step.frame
        command.time = command.latest = step.time
        command.status = command.fabric = command.first = command.last = command.end = 0
        command.own_psn, command.former_psn = step.psn, -1 if known is None else known.psn
        command.is_inbound, command.is_forgotten, command.buffers = True, False, None
        connection.commands[command.tag] = connection.sending = command
        return command

    @cython.cfunc
    def _completion(self, connection: Connection, step: Step, events: Longs, at: i64) -> None:
        command: Command | None = connection.commands.get(events[at + event.TAG])
        connection.has_completed = True
        if (command is None or command.end) and not step.flags & state.IS_REPEAT:
            self.orphans += 1
        if command is None:
            return
        if command.end:
            if command.psn == step.psn and step.flags & state.IS_REPEAT:
                _on_fabric(command, step.time)
            return
        if step.flags & state.IS_REPEAT and step.psn == command.former_psn:
            return  # it completes the last command with this tag
        _from_idle(connection, command, step)
        command.end, command.status, command.psn = step.frame, events[at + event.VALUE], step.psn
        _withdraw(connection, command)
        connection.finished.append(command)
        if len(connection.finished) > limits.STORAGE_FINISHED:
            oldest: Command = connection.finished.popleft()
            if not oldest.is_forgotten:
                self._close(connection, oldest)

    @cython.cfunc
    def _close(self, connection: Connection, command: Command) -> None:
        _forget(connection, command)
        at: i64 = self.count * event.CLOSED_WIDTH
        if 8 * at == len(self.closed):
            self.closed = self.closed * 2
        row: Longs = longs_of(self.closed if cython.compiled else memoryview(self.closed).cast("q"))
        row[at], row[at + 1], row[at + 2] = connection.owner, command.operation, command.size
        row[at + 3], row[at + 4], row[at + 5] = command.status, command.time, command.latest - command.time
        row[at + 6], row[at + 7], row[at + 8] = command.fabric, command.start, command.first
        row[at + 9], row[at + 10] = command.last, command.end
        self.count += 1


@cython.cfunc
def _offer(connection: Connection, command: Command, events: Longs, at: i64) -> None:
    buffer: Buffer = Buffer()
    buffer.command, buffer.key, buffer.length = command, events[at + event.VALUE], events[at + event.LENGTH]
    buffer.address = events[at + event.ADDRESS] & 0x7FFFFFFFFFFFFFFF
    if command.buffers is None:
        command.buffers = []
    command.buffers.append(buffer)
    connection.buffers.setdefault(buffer.key, []).append(buffer)


@cython.cfunc
def _withdraw(connection: Connection, command: Command) -> None:
    if command.buffers is None:
        return
    buffer: Buffer
    for buffer in command.buffers:
        others: list[Buffer] = connection.buffers.pop(buffer.key)
        if len(others) > 1:
            others.remove(buffer)
            connection.buffers[buffer.key] = others
    command.buffers = None


@cython.cfunc
def _forget(connection: Connection, command: Command) -> None:
    del connection.commands[command.tag]
    command.is_forgotten = True
    _withdraw(connection, command)


@cython.cfunc
def _owner(connection: Connection, step: Step) -> Command | None:
    """Return the command whose buffer the step's RETH names, or None."""
    offered: list[Buffer] | None = connection.buffers.get(step.key)
    if offered is not None and step.flags & state.HAS_HEADERS:
        address: u64 = step.address & 0x7FFFFFFFFFFFFFFF
        buffer: Buffer
        for buffer in offered:
            if buffer.address <= address < buffer.address + max(buffer.length, 1):
                return buffer.command
    return None


@cython.cfunc
def _on_fabric(command: Command, time: i64) -> None:
    if time > command.latest:
        command.fabric += time - command.latest
        command.latest = time


@cython.cfunc
def _from_idle(connection: Connection, command: Command, step: Step) -> None:
    """Split the pause before the target's next packet for a command between fabric and target."""
    if step.flags & state.IS_REPEAT:
        _on_fabric(command, step.time)
        return
    pause: i64 = max(step.time - command.latest, 0)
    queued: i64 = step.time - connection.busy_since
    command.fabric += min(pause, max(queued, 0) + connection.round_trip * command.is_inbound)
    command.latest += pause
    command.is_inbound = False


@cython.cfunc
def _from_target(connection: Connection, step: Step, verb: i64, begins: Flag) -> None:
    if verb == n.VERB_ACKNOWLEDGE:
        if step.psn == connection.sent_psn and step.key >> 29 == 0:
            waited: i64 = max(step.time - connection.sent_time, 1)
            connection.round_trip = min(connection.round_trip, waited) if connection.round_trip else waited
        return
    if verb > n.VERB_READ:
        return
    gap: i64 = step.time - connection.last_time
    if not step.flags & state.IS_REPEAT:  # the silence before a repeat is no rest
        if not begins:
            connection.packet_gap = min(gap, 2 * connection.packet_gap + 1) if connection.packet_gap else gap
        elif gap > 2 * connection.packet_gap:
            connection.busy_since = step.time
    connection.last_time = step.time
    if verb == n.VERB_SEND:
        connection.has_sent = True
        return
    command: Command | None = _owner(connection, step) if begins else connection.writing
    if verb == n.VERB_WRITE:
        connection.writing = command
    elif not step.flags & state.IS_REPEAT:
        connection.reads.append((step.psn, command))
    if command is None or command.end:
        return
    command.first, command.last = command.first or step.frame, step.frame
    if begins:
        _from_idle(connection, command, step)
    else:
        _on_fabric(command, step.time)


@cython.cfunc
def _to_target(connection: Connection, step: Step, begins: Flag) -> None:
    """Charge to the fabric the time that data inside a command's SEND takes, up to its last packet."""
    command: Command | None = connection.sending
    if begins:
        connection.sending = None
    elif command is not None and not (command.first or command.end):
        _on_fabric(command, step.time)


@cython.cfunc
def _read_response(connection: Connection, step: Step) -> None:
    reads = connection.reads
    while len(reads) > 1 and psn_distance(step.psn, reads[1][0]) >= 0:
        reads.popleft()
    command: Command | None = reads[0][1] if reads else None
    if command is None or command.end:
        return
    command.last, command.is_inbound = step.frame, True
    _on_fabric(command, step.time)
