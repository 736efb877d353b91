"""An initiator and a target, for protocols whose commands offer memory for the target to fill or read."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ibscope.traffic.endpoints.verbs import Application, Region, Work
from ibscope.traffic.generate import workload
from ibscope.traffic.scenario import values
from ibscope.traffic.scenario.plan import Connection
from ibscope.traffic.scenario.protocol_generators import ProtocolGenerator
from ibscope.traffic.scenario.schema import Flow
from ibscope.traffic.scenario.triggers import Trigger

BLOCK = 512
_USUAL_DEPTH = 4


@dataclass(slots=True)
class Io:
    """One read or write command of a storage flow."""

    number: int  # Commands count from 1.
    slot: int  # A number below the flow's depth that no other open command has.
    is_write: bool
    size: int  # In bytes, and a whole number of blocks.
    offset: int  # in the device or the file
    key: int
    address: int
    turn: int  # How many commands have had this slot, including this one.
    status: int = 0  # set by an error-status fault, which also leaves the data unmoved
    inline: bytes | None = None  # the data, if it travels in the command
    delay: int = 0
    is_ignored: bool = False


class StorageGenerator(ProtocolGenerator):
    ops = ("read", "write")
    faults = ("error-status", "slow-answer", "no-answer")
    port = 0
    usual_error = 1  # the status of an error-status fault without a value
    status_bits = 32
    most_inline = 0  # The most bytes of a write that can travel in the command.
    invalidates = False  # the completion's SEND invalidates the command's key

    def defaults(self, flow: Flow) -> dict[str, Any]:
        return {"op": ("read", "write"), "cm": flow.carrier != "iwarp", "port": self.port}

    def objection(self, flow: Flow) -> tuple[str, str] | None:
        if flow.size.largest > 8 << 20:
            return "size", f"a {self.name} command moves at most 8 MiB here; lower it"
        return ("depth", "is at most 1,024 commands") if (flow.depth or 0) > 1024 else super().objection(flow)

    def opening(self, connection: Connection) -> Sequence[tuple[bytes, bytes]]:
        """Return the requests that come before the first command, each with its answer."""
        return ()

    def command(self, connection: Connection, io: Io) -> bytes:
        raise NotImplementedError

    def completion(self, connection: Connection, io: Io) -> bytes:
        raise NotImplementedError

    def interim(self, connection: Connection, io: Io) -> bytes | None:
        """Return what the target says at once when it is going to be slow, if anything."""
        return None

    def pieces(self, io: Io) -> Sequence[tuple[int, int]]:
        """Return the address and size of each RDMA transfer of a command."""
        return [(io.address, io.size)]

    def sends(self, message: bytes) -> Sequence[bytes]:
        """Split a message into the SENDs that carry it."""
        return [message]

    def applications(
        self, connection: Connection, triggers: Sequence[Trigger]
    ) -> tuple[Application, Application]:
        session = _Session(self, connection, triggers)
        return session.initiator, session.target


class _Session:
    """Runs both ends of a connection. SENDs arrive in order, so neither end needs to parse them."""

    def __init__(
        self, generator: StorageGenerator, connection: Connection, triggers: Sequence[Trigger]
    ) -> None:
        self._generator, self._connection, self._triggers = generator, connection, triggers
        self._flow = connection.flow
        self._data = workload.pattern(self._flow.payload, connection.seed)
        self.initiator = Application(on_received=self._on_answer)
        self.target = Application(on_received=self._on_request)
        self._opening = deque(generator.opening(connection))
        self._free = deque(range(self._flow.depth or _USUAL_DEPTH))
        self._sizes: Iterator[tuple[int, int]] = workload.sizes(connection)
        self._turns: Counter[int] = Counter()
        self._asked: deque[Io | None] = deque()  # One for each SEND; None until a command's last.
        self._answered: dict[bytes, deque[Io]] = {}
        self._open = self._offset = 0
        self._go_on(connection.data_start)

    def _send(self, application: Application, data: bytes, due: int, key: int | None = None) -> None:
        application.work.post(
            Work("send" if key is None else "send-inv", len(data), data, due, immediate=key or 0)
        )

    def _go_on(self, now: int) -> None:
        if self._opening:
            self._send(self.initiator, self._opening[0][0], now)
        while not self._opening and self._free and (following := next(self._sizes, None)):
            self._issue(*following, now)
        self.initiator.work.expects_more = bool(self._opening or self._open)

    def _issue(self, index: int, size: int, now: int) -> None:
        flow, slot, size = self._flow, self._free.popleft(), max(-(-size // BLOCK), 1) * BLOCK
        address = flow.address + slot * (workload.slot_size(flow) + BLOCK) & (1 << 64) - 1
        key = flow.rkey + (slot + 1 << 8) + index % 256 - flow.rkey % 256 & 0xFFFFFFFF
        is_write = flow.op[index % len(flow.op)] == "write"
        self._turns[slot] += 1
        io = Io(index + 1, slot, is_write, size, self._offset, key, address, self._turns[slot])
        due = max(now, workload.due_time(self._connection, index))
        self._commit_faults(io, due)
        if io.is_write and size <= self._generator.most_inline:
            io.inline = self._data[0:size]
        else:
            self.initiator.memory.regions[key] = Region(address, size, self._data)
        self._offset, self._open = self._offset + size, self._open + 1
        sends = self._generator.sends(self._generator.command(self._connection, io))
        self._asked += [*[None] * (len(sends) - 1), io]
        for data in sends:
            self._send(self.initiator, data, due)

    def _commit_faults(self, io: Io, due: int) -> None:
        for trigger in self._triggers:
            if trigger.fires_for_message(io.number, 1, 0, 1, due):
                trigger.count_hit()
                fault = trigger.fault
                if fault.kind == "error-status":
                    io.status = values.bits(32)(fault.value) if fault.value else self._generator.usual_error
                io.delay += fault.delay * (fault.kind == "slow-answer")
                io.is_ignored |= fault.kind == "no-answer"

    def _on_request(self, _: bytes, now: int) -> None:
        if self._opening:
            self._send(self.target, self._opening[0][1], now + self._flow.service_time)
            return
        io = self._asked.popleft()
        if io is None or io.is_ignored:
            return
        wait = self._flow.service_time + io.delay
        if io.delay and (interim := self._generator.interim(self._connection, io)):
            self._send(self.target, interim, now + self._flow.service_time)
        if io.status or io.inline is not None:
            self._complete(io, now + wait)
            return
        op, due = ("read", now) if io.is_write else ("write", now + wait)
        for address, size in self._generator.pieces(io):
            transfer = Work(op, size, self._data, due, io.is_write, address, io.key)
            self.target.work.post(transfer)
        if io.is_write:
            transfer.on_done = lambda done: self._complete(io, done + wait)
        else:
            self._complete(io, due)

    def _complete(self, io: Io, due: int) -> None:
        [data] = self._generator.sends(self._generator.completion(self._connection, io))
        self._answered.setdefault(data, deque()).append(io)
        self._send(
            self.target, data, due, io.key if self._generator.invalidates and io.inline is None else None
        )

    def _on_answer(self, data: bytes, now: int) -> None:
        if self._opening:
            self._opening.popleft()
        elif alike := self._answered.get(data):  # An answer that a fault has changed matches no command.
            io = alike.popleft()
            if not alike:
                del self._answered[data]
            self.initiator.memory.regions.pop(io.key, None)
            self._free.append(io.slot)
            self._open -= 1
        self._go_on(now)
