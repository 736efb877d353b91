"""Gives each message of a batch to its connection's protocol.

A SEND is dissected at its first packet. Only if the headers run past that is it put together, and shown
at its last. A connection that no protocol claims within its first messages is not looked at again.
"""

from __future__ import annotations

from typing import Any

import cython
import numpy as np

from ibscope.decode import kinds
from ibscope.decode.decode_as import PortRules
from ibscope.decode.dispatch import catalog, setups
from ibscope.decode.dispatch.fast_path import Sieve, bearers_in_order
from ibscope.decode.dispatch.memory import Channel, Memory
from ibscope.decode.dispatch.message import Message
from ibscope.decode.dispatch.protocol import LLDP, MADS, SENDS, TCP, Cut, Malformed
from ibscope.decode.layouts import OPCODE_TABLE

if not cython.compiled:
    from ibscope import limits
    from ibscope.decode import constants as slot
    from ibscope.decode import kinds as kind
    from ibscope.native import Bytes, Flag, Ints, be16, be24, be32, bytes_of, i64, ints_of
    from ibscope.wire import numbers as n

_SETUP_KINDS = frozenset((kinds.CM_REQ, kinds.CM_REP, kinds.CM_REJ, kinds.MPA_REQUEST, kinds.MPA_REPLY))


@cython.final
@cython.cclass
class Stage:
    memory = cython.declare(object, visibility="readonly")
    problems = cython.declare(i64, visibility="readonly")
    rules: Any
    protocols: list[Any]
    riders: dict[str, list[int]]
    by_opening: dict[tuple[str, bytes], list[int]]
    sieve: Any
    takes_shortcuts: Flag
    nvme: i64
    opcodes: Ints
    holding: i64
    data: Bytes
    spans: Ints
    facts: Ints
    message: Any
    channel: Any
    number: i64
    row: i64
    fact: i64

    def __init__(self, rules: PortRules, keeps_journal: Flag, journal: bytes | None) -> None:
        self.memory = Memory(keeps_journal, journal)
        self.rules = rules
        self.protocols = catalog.protocols()
        self.riders = {each: [] for each in (SENDS, TCP, MADS, LLDP)}
        for number in range(1, len(self.protocols)):
            self.riders[self.protocols[number].rides].append(number)
        self.by_opening = {}
        self.takes_shortcuts = not keeps_journal and journal is None
        self.nvme = catalog.number_of("nvme")
        self.sieve = Sieve(self.nvme)
        self.opcodes = ints_of(OPCODE_TABLE)
        self.holding = bool(journal)

    def process(self, chunk: bytearray, spans: Any, facts: Any, is_in_order: Flag) -> tuple[Any, bytearray]:
        """The spans of the upper layers, and the bytes that are to follow the chunk's."""
        ordered = spans if is_in_order else bearers_in_order(spans, facts)
        self.message, self.problems = Message(self, len(chunk)), 0
        self.data = bytes_of(chunk)
        self.spans = ints_of(ordered)
        self.facts = ints_of(facts)
        self.sieve.start(chunk, ordered, facts)
        count: i64 = len(ordered)
        index: i64 = self.sieve.next(0, self.holding > 0)
        while index < count:
            self._handle(index * slot.SPAN_WIDTH)
            index = self.sieve.next(index + 1, self.holding > 0)
        message, self.message = self.message, None
        return np.concatenate([message.found(), self.sieve.found()]), message.arena

    @cython.cfunc
    def _handle(self, entry: i64) -> Flag:
        header: i64 = self.spans[entry + slot.KIND]
        start: i64 = self.spans[entry + slot.START]
        stop: i64 = self.spans[entry + slot.STOP]
        limit: i64 = self.spans[entry + slot.LIMIT]
        self.row = self.spans[entry + slot.ROW]
        self.fact = self.row * slot.FACT_WIDTH
        if kind.BTH <= header <= kind.OPA_16B_BTH:
            return self._send(start, limit)
        if header == kind.DDP_UNTAGGED:
            return self._segment(start, stop, limit)
        if header == kind.DATA:
            if start == self.facts[self.fact + slot.TCP_DATA] and self._find(
                b"T" + self.stream_key(False), 0
            ):
                self._begin(start, limit, self.spans[entry + slot.NOTE], True)
                self._deliver(TCP)
        elif header == kind.LLDP:
            self._lone(LLDP, start, limit, limit - start + slot.FAR * bool(self.facts[self.fact + slot.CUT]))
        elif header == kind.MAD:
            if stop - start >= n.MAD_HEADER_SIZE and self.data[start + 1] != n.CLASS_CM:
                self._lone(MADS, start, limit, self.facts[self.fact + slot.PAYLOAD_LENGTH])
        elif header in _SETUP_KINDS:
            setups.handle(self, header, start, bytes(self.data[start:limit]))
        return True

    @cython.cfunc
    def _begin(self, start: i64, limit: i64, size: i64, is_whole: Flag) -> Flag:
        self.message.begin(self.row, start, bytes(self.data[start : max(start, limit)]), size, is_whole)
        return True

    @cython.cfunc
    def _lone(self, rides: str, start: i64, limit: i64, size: i64) -> Flag:
        """A message that belongs to no connection."""
        self.channel = Channel()
        for number in self.riders[rides]:
            self._begin(start, limit, size, True)
            self.number = number
            if self._recognises():
                self._close(self._dissect(self.protocols[number].dissect))
                break
        return True

    # Channels

    @cython.cfunc
    def _find(self, key: bytes, forced: i64) -> Flag:
        """Makes it the current channel, unless it is ruled out."""
        channel = self.memory.channel(key)
        if channel is None:
            channel = Channel()
            self.memory.put(key, channel)
        if forced and not channel.is_forced:
            channel.protocol, channel.is_forced, channel.tries = max(forced, 0), True, 0
        if not channel.protocol and channel.tries <= 0:
            if not self.memory.is_replay:
                self.sieve.settle(0)
            return False
        self.channel = channel
        return True

    @cython.cfunc
    def _send(self, bth: i64, limit: i64) -> Flag:
        opcode: i64 = self.data[bth] * slot.OPCODE_WIDTH
        qp: i64 = be24(self.data, bth + 5)
        psn: i64 = be24(self.data, bth + 9)
        key: bytes = setups.qp_key(self.address(slot.DESTINATION), qp)
        forced: i64 = self.rules.for_qp(qp) if self.rules.qps else 0
        if self._find(key, forced):
            start: i64 = self.facts[self.fact + slot.PAYLOAD]
            size: i64 = self.facts[self.fact + slot.PAYLOAD_LENGTH]
            position: i64 = -1 if self.opcodes[opcode + slot.OPCODE_BEGINS] else psn
            following: i64 = -1 if self.opcodes[opcode + slot.OPCODE_ENDS] else psn + 1 & 0xFFFFFF
            self._part(start, min(limit, start + size), size, position, following)
            channel = self.channel
            is_steady: Flag = (
                channel.protocol == self.nvme and channel.trust >= slot.TRUSTED and not channel.failures
            )
            self.sieve.settle(channel.own.get("usual", -1) if self.takes_shortcuts and is_steady else -1)
        return True

    @cython.cfunc
    def _segment(self, header: i64, start: i64, limit: i64) -> Flag:
        tcp: i64 = self.facts[self.fact + slot.TCP]
        forced: i64 = 0
        if self.rules.services:
            forced = self.rules.for_port(be16(self.data, tcp + 2)) or self.rules.for_port(
                be16(self.data, tcp)
            )
        if self._find(b"W" + self.stream_key(False), forced):
            size: i64 = max(be16(self.data, header - 2) - n.DDP_UNTAGGED_SIZE, 0)
            offset: i64 = be32(self.data, header + 14)
            position: i64 = (be24(self.data, header + 11) << 33) + offset
            following: i64 = -1 if self.data[header] & n.DDP_LAST else position + size
            self._part(start, limit, size, position if offset else -1, following)
        return True

    @cython.cfunc
    def _part(self, start: i64, limit: i64, size: i64, position: i64, following: i64) -> Flag:
        """`position` is -1 for a message's first part, and `following` for its last."""
        may_go_on: Flag = following >= 0 and limit - start == size
        if position < 0:
            if size:
                self._begin(start, limit, size, following < 0)
                if self._deliver(SENDS) == slot.RAN_OUT and may_go_on:
                    self.message.undo()
                    self._hold(following, self.message.data)
            return True
        earlier: bytes | None = self.channel.held.pop(position, None)
        if earlier is not None:
            self.holding -= not self.memory.is_replay
            data: bytes = earlier + bytes(self.data[start:limit])
            if may_go_on and len(data) < limits.MESSAGE_BYTES:
                return self._hold(following, data)
            self.message.begin(self.row, self.message.stored(data), data, len(earlier) + size, following < 0)
            self._deliver(SENDS)
        return True

    @cython.cfunc
    def _hold(self, position: i64, data: bytes) -> Flag:
        held = self.channel.held
        before: i64 = len(held)
        held[position] = data
        if len(held) > limits.MESSAGES_HELD:
            del held[next(iter(held))]
        self.holding += len(held) - before
        return True

    # Protocols

    @cython.cfunc
    def _deliver(self, rides: str) -> i64:
        channel = self.channel
        self.number = channel.protocol
        if not self.number:
            channel.tries -= 1
            for number in self._candidates(rides, self.message.data[:1]):
                self.number = number
                if self._recognises():
                    channel.protocol = number
                    break
            else:
                return slot.SOUND
        outcome: i64 = self._dissect(self.protocols[self.number].dissect)
        if outcome == slot.SOUND and not self.message.taken and rides == TCP:  # the stream has moved on
            channel.protocol = channel.trust = 0
            return outcome
        if outcome < slot.BROKEN:
            if channel.trust < slot.TRUSTED:
                channel.trust += 1
            channel.failures = 0
            return self._close(outcome)
        channel.failures += 1
        self.message.undo()
        # One bad message says more about the guess than about the sender, unless the guess is well founded.
        is_sure: Flag = (
            channel.is_forced or channel.trust >= slot.TRUSTED or (channel.trust and self._recognises())
        )
        if is_sure or outcome == slot.FAILED:
            self._close(self._dissect(self.protocols[self.number].dissect))
        if not channel.is_forced and (not is_sure or channel.failures >= limits.PROTOCOL_FAILURES):
            channel.protocol = channel.trust = channel.failures = 0
            channel.own.clear()
        return outcome

    @cython.cfunc
    def _candidates(self, rides: str, first: bytes) -> Any:
        found = self.by_opening.get((rides, first))
        if found is None:
            found = self.by_opening[rides, first] = []
            for number in self.riders[rides]:
                if first in (self.protocols[number].openings or first):
                    found.append(number)
        return found

    @cython.cfunc
    def _recognises(self) -> Flag:
        try:
            return bool(self.protocols[self.number].recognises(self.message))
        except Exception:  # it read past the message's end
            return False
        finally:
            self.message.undo()

    @cython.cfunc
    def _dissect(self, method: Any) -> i64:
        try:
            method(self.message)
        except Cut:
            return slot.RAN_OUT
        except Malformed:
            return slot.BROKEN
        except Exception:  # a plug-in's mistake, or ours, must not cost the rest of the capture
            return slot.FAILED
        return slot.SOUND

    @cython.cfunc
    def _close(self, outcome: i64) -> i64:
        self.facts[self.fact + slot.UPPER] = self.number
        if outcome >= slot.BROKEN and not self.facts[self.fact + slot.PROBLEM]:
            problem: i64 = slot.BAD_UPPER_LAYER if outcome == slot.BROKEN else slot.DISSECTOR_FAILED
            self.facts[self.fact + slot.PROBLEM] = problem
            self.problems |= 1 << problem
        return outcome

    # For setups.py and Message

    def forced_for_port(self, port: int) -> int:
        return int(self.rules.for_port(port))

    def private_data(self, channel: Any, method: str, start: i64, data: bytes, size: i64) -> bool:
        """Whether the protocol found sound headers in it."""
        self.channel, self.number = channel, channel.protocol
        self.message.begin(self.row, start, data, size, True)
        if self._dissect(getattr(self.protocols[self.number], method)) >= slot.BROKEN:
            self.message.undo()
        if self.message.taken:
            self._close(slot.SOUND)
        return bool(self.message.taken)

    def renew(self, key: bytes, channel: Any) -> None:
        """A set-up gives it a new channel, or with None lets it start afresh."""
        if self.memory.reset(key):
            self.sieve.clear()
        if channel is not None:
            self.memory.put(key, channel)

    def address(self, end: i64) -> bytes:
        start: i64 = self.facts[self.fact + end]
        return bytes(self.data[start : start + self.facts[self.fact + slot.ADDRESS]])

    def stream_key(self, is_reversed: Flag) -> bytes:
        tcp: i64 = self.facts[self.fact + slot.TCP]
        source: bytes = self.address(slot.SOURCE) + bytes(self.data[tcp : tcp + 2])
        destination: bytes = self.address(slot.DESTINATION) + bytes(self.data[tcp + 2 : tcp + 4])
        return destination + source if is_reversed else source + destination

    def between_hosts(self, owner: Any) -> Any:
        source, destination = self.address(slot.SOURCE), self.address(slot.DESTINATION)
        return self.memory.shared((owner, min(source, destination), max(source, destination)))

    def shared(self) -> Any:
        return self.between_hosts(self.number)

    def own(self) -> Any:
        return self.channel.own

    def from_client(self) -> Any:
        return self.channel.from_client

    def announce(self, address: bytes, qp: int, name: str) -> None:
        self.renew(setups.qp_key(address, qp), Channel(catalog.number_of(name), trust=1))
