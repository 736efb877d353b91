"""Gives each message of a batch to its connection's protocol.

A SEND is dissected at its first packet. Only if the headers run past that is it put together, and shown
at its last. A connection that no protocol claims within its first messages is not looked at again.
"""

from __future__ import annotations

import os
import sys
import traceback
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import cython
import numpy as np

from ibscope.decode import kinds
from ibscope.decode.batch import Table
from ibscope.decode.dispatch import catalog, setups
from ibscope.decode.dispatch.fast_path import FastPath, bearers_in_order
from ibscope.decode.dispatch.memory import Channel, Memory
from ibscope.decode.dispatch.message import Message
from ibscope.decode.dispatch.protocol import LLDP, MADS, SENDS, TCP, Cut, Malformed
from ibscope.decode.layouts import OPCODE_TABLE
from ibscope.terminal import printable

if TYPE_CHECKING:
    from ibscope.decode.decode_as import PortRules

if not cython.compiled:
    from ibscope import limits
    from ibscope.decode import constants as slot
    from ibscope.decode import kinds as kind
    from ibscope.native import Bytes, Flag, Ints, be16, be24, be32, bytes_of, i64, ints_of
    from ibscope.wire import numbers as n
    from ibscope.wire import offsets
    from ibscope.wire.psn import PSN_MASK

DEBUG_VARIABLE = "IBSCOPE_DEBUG"
_SETUP_KINDS = frozenset((kinds.CM_REQ, kinds.CM_REP, kinds.CM_REJ, kinds.MPA_REQUEST, kinds.MPA_REPLY))


@cython.final
@cython.cclass
class Stage:
    memory = cython.declare(object, visibility="readonly")
    accepted = cython.declare(object, visibility="readonly")
    problems = cython.declare(i64, visibility="readonly")
    rules: PortRules
    protocols: list[Any]
    riders: dict[str, list[int]]
    by_opening: dict[tuple[str, bytes], list[int]]
    fast_path: FastPath
    takes_shortcuts: Flag
    shown_tracebacks: set[str]
    opcodes: Ints
    holding: i64
    data: Bytes
    spans: Ints
    facts: Ints
    message: Any
    channel: Channel
    number: i64
    row: i64
    fact: i64

    def __init__(self, rules: PortRules, keeps_journal: Flag, journal: bytes | None) -> None:
        self.memory = Memory(keeps_journal, journal)
        self.accepted = lru_cache(setups.accepted)  # A job's many set-ups are alike.
        self.rules = rules
        self.protocols = catalog.protocols()
        self.riders = {each: [] for each in (SENDS, TCP, MADS, LLDP)}
        for number in range(1, len(self.protocols)):
            self.riders[self.protocols[number].rides].append(number)
        self.by_opening = {}
        self.takes_shortcuts = not keeps_journal and journal is None
        self.shown_tracebacks = set()
        self.fast_path = FastPath()
        self.opcodes = ints_of(OPCODE_TABLE)
        self.holding = bool(journal)

    def process(
        self, chunk: bytearray, spans: Table, facts: Table, is_in_order: Flag
    ) -> tuple[Table, bytearray]:
        """Returns the spans of the upper layers, and the bytes that are to follow the chunk's."""
        ordered = spans if is_in_order else bearers_in_order(spans, facts)
        self.message, self.problems = Message(self, len(chunk)), 0
        self.data = bytes_of(chunk)
        self.spans = ints_of(ordered)
        self.facts = ints_of(facts)
        self.fast_path.start(chunk, ordered, facts)
        count: i64 = len(ordered)
        index: i64 = self.fast_path.next(0, self.holding > 0)
        while index < count:
            self._handle(index * slot.SPAN_WIDTH)
            index = self.fast_path.next(index + 1, self.holding > 0)
        message, self.message = self.message, None
        return np.concatenate([message.found(), self.fast_path.found()]), message.arena

    @cython.cfunc
    def _handle(self, entry: i64) -> cython.void:
        header: i64 = self.spans[entry + slot.KIND]
        start: i64 = self.spans[entry + slot.START]
        stop: i64 = self.spans[entry + slot.STOP]
        limit: i64 = self.spans[entry + slot.LIMIT]
        self.row = self.spans[entry + slot.ROW]
        self.fact = self.row * slot.FACT_WIDTH
        if kind.BTH <= header <= kind.OPA_16B_BTH:
            self._send(start, limit)
        elif header == kind.DDP_UNTAGGED:
            self._segment(start, stop, limit)
        elif header == kind.DATA:
            if start == self.facts[self.fact + slot.TCP_DATA] and self._find(
                b"T" + self.stream_key(False), 0
            ):
                self._begin(start, limit, self.spans[entry + slot.NOTE], True)
                self._deliver(TCP)
        elif header == kind.LLDP:
            self._lone(LLDP, start, limit, limit - start + slot.FAR * bool(self.facts[self.fact + slot.CUT]))
        elif header == kind.MAD:
            if stop - start >= n.MAD_HEADER_SIZE and self.data[start + offsets.MAD_MGMTCLASS] != n.CLASS_CM:
                self._lone(MADS, start, limit, self.facts[self.fact + slot.PAYLOAD_LENGTH])
        elif header in _SETUP_KINDS:
            setups.handle(self, header, start, bytes(self.data[start:limit]))

    @cython.cfunc
    def _begin(self, start: i64, limit: i64, size: i64, is_whole: Flag) -> cython.void:
        self.message.begin(self.row, start, bytes(self.data[start : max(start, limit)]), size, is_whole)

    @cython.cfunc
    def _lone(self, rides: str, start: i64, limit: i64, size: i64) -> cython.void:
        """Dissects a message that belongs to no connection."""
        self.channel = Channel()
        for number in self.riders[rides]:
            self._begin(start, limit, size, True)
            self.number = number
            if self._recognises():
                self._close(self._dissect(self.protocols[number].dissect))
                break

    # Channels

    @cython.cfunc
    def _find(self, key: bytes, forced: i64) -> Flag:
        """Makes the channel with this key the current one. Returns False if it is ruled out."""
        channel = self.memory.channel(key)
        if channel is None:
            channel = Channel()
            self.memory.put(key, channel)
        if forced and not channel.is_forced:
            channel.protocol, channel.is_forced, channel.tries = max(forced, 0), True, 0
        if not channel.protocol and channel.tries <= 0:
            if not self.memory.is_replay:
                self.fast_path.settle(0)
            return False
        self.channel = channel
        return True

    @cython.cfunc
    def _send(self, bth: i64, limit: i64) -> cython.void:
        opcode: i64 = self.data[bth] * slot.OPCODE_WIDTH
        qp: i64 = be24(self.data, bth + offsets.BTH_DESTQP)
        psn: i64 = be24(self.data, bth + offsets.BTH_PSN)
        key: bytes = setups.qp_key(self.address(slot.DESTINATION), qp)
        forced: i64 = self.rules.for_qp(qp) if self.rules.qps else 0
        if self._find(key, forced):
            start: i64 = self.facts[self.fact + slot.PAYLOAD]
            size: i64 = self.facts[self.fact + slot.PAYLOAD_LENGTH]
            position: i64 = -1 if self.opcodes[opcode + slot.OPCODE_BEGINS] else psn
            following: i64 = -1 if self.opcodes[opcode + slot.OPCODE_ENDS] else psn + 1 & PSN_MASK
            self._part(start, min(limit, start + size), size, position, following)
            channel = self.channel
            usual: i64 = -1
            if self.takes_shortcuts and channel.trust >= slot.TRUSTED and not channel.failures:
                shortcuts = self.protocols[channel.protocol].shortcuts
                if shortcuts and channel.own.get("usual") in shortcuts:
                    usual = channel.own["usual"]
            self.fast_path.settle(usual)

    @cython.cfunc
    def _segment(self, header: i64, start: i64, limit: i64) -> cython.void:
        tcp: i64 = self.facts[self.fact + slot.TCP]
        forced: i64 = 0
        if self.rules.services:
            forced = self.rules.for_port(be16(self.data, tcp + offsets.TCP_DPORT)) or self.rules.for_port(
                be16(self.data, tcp)
            )
        if self._find(b"W" + self.stream_key(False), forced):
            size: i64 = max(be16(self.data, header - 2) - n.DDP_UNTAGGED_SIZE, 0)
            offset: i64 = be32(self.data, header + 14)
            position: i64 = (be24(self.data, header + 11) << 33) + offset
            following: i64 = -1 if self.data[header] & n.DDP_LAST else position + size
            self._part(start, limit, size, position if offset else -1, following)

    @cython.cfunc
    def _part(self, start: i64, limit: i64, size: i64, position: i64, following: i64) -> cython.void:
        """Handles one packet of a SEND.

        `position` is -1 for the first, and `following` is -1 for the last.
        """
        may_go_on: Flag = following >= 0 and limit - start == size
        if position < 0:
            if size:
                self._begin(start, limit, size, following < 0)
                if self._deliver(SENDS) == slot.RAN_OUT and may_go_on:
                    self.message.undo()
                    self._hold(following, self.message.data)
            return
        earlier: bytes | None = self.channel.held.pop(position, None)
        if earlier is not None:
            self.holding -= not self.memory.is_replay
            data: bytes = earlier + bytes(self.data[start:limit])
            if may_go_on and len(data) < limits.MESSAGE_BYTES:
                self._hold(following, data)
                return
            self.message.begin(self.row, self.message.stored(data), data, len(earlier) + size, following < 0)
            self._deliver(SENDS)

    @cython.cfunc
    def _hold(self, position: i64, data: bytes) -> cython.void:
        held = self.channel.held
        before: i64 = len(held)
        held[position] = data
        if len(held) > limits.MESSAGES_HELD:
            del held[next(iter(held))]
        self.holding += len(held) - before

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
            channel.is_forced or channel.trust >= slot.TRUSTED or (channel.trust > 0 and self._recognises())
        )
        if is_sure or outcome == slot.FAILED:
            self._close(self._dissect(self.protocols[self.number].dissect))
        if not channel.is_forced and (not is_sure or channel.failures >= limits.PROTOCOL_FAILURES):
            channel.protocol = channel.trust = channel.failures = 0
            channel.own.clear()
        return outcome

    @cython.cfunc
    def _candidates(self, rides: str, first: bytes) -> list[int]:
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
        except (IndexError, Cut, Malformed):  # It read past the message's end.
            return False
        except Exception:
            self._show_traceback()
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
        except Exception:  # A plug-in's mistake, or ours, must not cost the rest of the capture.
            self._show_traceback()
            return slot.FAILED
        return slot.SOUND

    @cython.cfunc
    def _show_traceback(self) -> cython.void:
        """Prints the current exception if the debug variable is set. Each distinct one is printed once."""
        if os.environ.get(DEBUG_VARIABLE) and (text := traceback.format_exc()) not in self.shown_tracebacks:
            self.shown_tracebacks.add(text)
            heading = f"ibscope: the {self.protocols[self.number].name} dissector failed"
            print(heading, *map(printable, text.splitlines()), sep="\n", file=sys.stderr)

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

    def private_data(self, channel: Channel, method: str, start: i64, data: bytes, size: i64) -> bool:
        """Dissects a set-up's private data, and returns whether the protocol found sound headers in it."""
        self.channel, self.number = channel, channel.protocol
        self.message.begin(self.row, start, data, size, True)
        if self._dissect(getattr(self.protocols[self.number], method)) >= slot.BROKEN:
            self.message.undo()
        if self.message.taken:
            self._close(slot.SOUND)
        return bool(self.message.taken)

    def renew(self, key: bytes, channel: Channel | None) -> None:
        """Gives a key a new channel after a set-up. With None, the key's protocol will be guessed afresh."""
        if self.memory.reset(key):
            self.fast_path.clear()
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

    def between_hosts(self, owner: int | str) -> dict[Any, Any]:
        source, destination = self.address(slot.SOURCE), self.address(slot.DESTINATION)
        state: dict[Any, Any] = self.memory.shared((owner, *sorted((source, destination))))
        return state

    def shared(self) -> dict[Any, Any]:
        return self.between_hosts(self.number)

    def own(self) -> dict[Any, Any]:
        return self.channel.own

    def from_client(self) -> bool | None:
        return self.channel.from_client

    def announce(self, address: bytes, qp: int, name: str) -> None:
        self.renew(setups.qp_key(address, qp), Channel(catalog.number_of(name), trust=1))
