"""What a connection's applications do: the messages posted, the memory offered, and their own mistakes."""

from __future__ import annotations

import random
from array import array
from collections.abc import Iterator, Sequence
from functools import lru_cache

import cython

from ibscope.traffic.endpoints import ipoib, packets
from ibscope.traffic.endpoints.requester import RECEIVED
from ibscope.traffic.endpoints.verbs import (
    PATTERN_SIZE,
    Application,
    Pattern,
    Receives,
    Region,
    WorkQueue,
)
from ibscope.traffic.generate.bulk.draws import size_of, size_table
from ibscope.traffic.scenario import values
from ibscope.traffic.scenario.plan import Connection
from ibscope.traffic.scenario.schema import ATOMICS, MEMORY_SLOTS, Flow
from ibscope.traffic.scenario.triggers import Trigger

if not cython.compiled:
    from ibscope.native import i64
    from ibscope.traffic.endpoints.verbs import Work

_PLAIN = frozenset({"write", "write-imm", "send", "send-imm", "read"})
_WORD = 0xFFFFFFFF
_FLUSH_GLOBALLY = 1


@lru_cache(64)
def pattern(payload: str, seed: int) -> Pattern:
    named = {
        "counter": bytes(range(256)),
        "zero": b"\0",
        "random": random.Random(seed).randbytes(PATTERN_SIZE),
    }
    return Pattern(named.get(payload.lower()) or payload.encode(errors="replace") or b"\0")


def slot_size(flow: Flow) -> int:
    return PATTERN_SIZE * packets.packet_count(flow.size.largest, PATTERN_SIZE)


def window_key(flow: Flow) -> int:
    """Return the key that a SEND with Invalidate names. The responder binds it again at once."""
    return flow.rkey + 0x100 & _WORD


def due_time(connection: Connection, index: int) -> int:
    if connection.posted:
        return connection.data_start + connection.posted[index // connection.flow.burst]
    return connection.data_start + index // connection.flow.burst * connection.flow.interval


def sizes(connection: Connection) -> Iterator[tuple[int, int]]:
    table = array("q", size_table(connection.flow.size.choices))
    return ((index, size_of(table, connection.salt, index)) for index in range(connection.flow.count))


def _verbs(connection: Connection) -> Iterator[Work]:
    flow, data, atomics = connection.flow, pattern(connection.flow.payload, connection.seed), 0
    must_hear = flow.credits or any(fault.kind == "psn-reuse" for _, fault in connection.faults)
    ack_every: i64 = 1 if must_hear else min(flow.ack_every, flow.depth or flow.ack_every)
    ops, start, is_timed, address, key = (
        flow.op,
        connection.data_start,
        flow.interval or connection.posted,
        flow.address,
        flow.rkey,
    )
    addresses = [address + index * slot_size(flow) for index in range(min(flow.count, MEMORY_SLOTS))]
    table, salt = array("q", size_table(flow.size.choices)), connection.salt
    only_size = flow.size.largest if flow.size.smallest == flow.size.largest else None
    count: i64 = flow.count
    index: i64
    for index in range(count):
        work: Work = Work(ops[index % len(ops)], only_size, data, start)  # type: ignore[arg-type]
        if only_size is None:
            work.size = size_of(table, salt, index)
        work.is_signalled = (index + 1) % ack_every == 0 or index + 1 == count
        if is_timed:
            work.due = due_time(connection, index)
            work.is_signalled = work.is_signalled or (index + 1) % flow.burst == 0
        work.address, work.key, work.immediate = (
            addresses[index % len(addresses)],
            key,
            index + 1 & 0xFFFFFFFF,
        )
        if work.op in _PLAIN:
            pass
        elif work.op in ATOMICS:  # each leaves the word one higher
            work.size, work.address = 8, address
            work.operand, work.compare = (atomics + 1, atomics) if work.op == "compare-swap" else (1, 0)
            atomics += 1
        elif work.op == "atomic-write":
            work.size = 8
        else:
            work.immediate = window_key(flow) if work.op == "send-inv" else _FLUSH_GLOBALLY
        yield work


def _with_mistakes(
    connection: Connection, triggers: Sequence[Trigger], responder: Application
) -> Iterator[Work]:
    flow, psn = connection.flow, connection.settings[0].psn
    for number, work in enumerate(_verbs(connection), 1):
        psns = 1 if work.op == "flush" else packets.packet_count(work.size, flow.mtu)
        for trigger in triggers:
            is_chosen = trigger.fires_for_message(
                number, 1 if work.op == "read" else psns, psn, psns, work.due
            )
            if is_chosen and _commit(trigger, work, number, responder):
                trigger.count_hit()
        psn += psns
        yield work


def _commit(trigger: Trigger, work: Work, number: int, responder: Application) -> bool:
    """Apply a fault to one work request or to its responder. Return False if it cannot apply."""
    fault = trigger.fault
    if fault.kind == "wrong-rkey" and work.op not in ("send", "send-imm"):
        work.key = work.key ^ 0xBAD0000 if fault.value is None else values.bits(32)(fault.value)
        work.immediate = work.key if work.op == "send-inv" else work.immediate
    elif fault.kind == "rnr" and work.op in RECEIVED:
        responder.unready[number] = fault.times
    elif fault.kind == "responder-error":
        responder.failing.add(number)
    elif fault.kind == "psn-reuse" and number > 1:
        work.reuses_psn = True
    else:
        return False
    return True


def applications(connection: Connection, triggers: Sequence[Trigger]) -> tuple[Application, Application]:
    """Return the requester's application and the responder's."""
    flow = connection.flow
    responder = Application(receives=Receives(flow.receives, flow.repost))
    regions = responder.memory.regions
    region = Region(flow.address, MEMORY_SLOTS * slot_size(flow), pattern(flow.payload, connection.seed))
    regions[flow.rkey] = regions[window_key(flow)] = region
    responder.on_invalidated = lambda key: regions.update({key: region})
    work = _with_mistakes(connection, triggers, responder) if triggers else _verbs(connection)
    return Application(WorkQueue(work)), responder


def ip_packets(connection: Connection) -> Iterator[tuple[int, bytes]]:
    """Yield the IP packets of an IPoIB flow, each with the time when it is due."""
    flow, data = connection.flow, pattern(connection.flow.payload, connection.seed)
    for index, size in sizes(connection):
        build = ipoib.echo_packet if flow.op == ("ping",) else ipoib.udp_packet
        yield due_time(connection, index), build(connection.ip, data[0:size], index + 1)


def ipoib_applications(connection: Connection) -> tuple[Application, Application]:
    messages = (
        (due, ipoib.encapsulated(connection.ip.ip_ethertype, packet))
        for due, packet in ip_packets(connection)
    )
    responder = Application(receives=Receives(connection.flow.receives, connection.flow.repost))

    def answer(message: bytes, now: int) -> None:
        reply = ipoib.echo_reply(connection.ip.reversed(), message)
        responder.work.post(Work("send", len(reply), reply, now))

    responder.on_received = answer if connection.flow.op == ("ping",) else None
    return Application(WorkQueue(Work("send", len(data), data, due) for due, data in messages)), responder
