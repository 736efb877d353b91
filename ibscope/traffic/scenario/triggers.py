"""Which flows, connections, packets and messages a fault hits."""

from __future__ import annotations

import random
from collections import Counter

import cython

from ibscope.traffic.endpoints import NEVER, Outgoing
from ibscope.traffic.scenario.schema import PROTOCOL_FAULTS, VERB_FAULTS, Fault, Flow
from ibscope.traffic.scenario.values import Ranges

if not cython.compiled:
    from ibscope.native import Flag, i64
    from ibscope.wire.psn import PSN_MASK

_ON_ANY_FRAME = ("drop", "duplicate", "reorder", "delay", "corrupt", "mtu-limit", "override")
_OF_JOINS = ("error-status", "no-answer")
_KEYED = {"write", "write-imm", "read", "fetch-add", "compare-swap", "flush", "atomic-write", "send-inv"}
_RECEIVED = {"send", "send-imm", "send-inv", "write-imm"}


def overlaps(ranges: Ranges, low: i64, high: i64) -> Flag:
    first: i64
    last: i64
    for first, last in ranges:  # noqa: SIM110 (a generator is ten times slower)
        if first <= high and low <= last:
            return True
    return False


def targets(fault: Fault, flow: int, connection: int) -> bool:
    """Say whether a fault applies to a connection.

    By default one that names a position applies to the first connection of the first flow, and any other to
    all.
    """
    default = ((1, 1),) if fault.is_positional else None
    return all(
        ranges is None or overlaps(ranges, number, number)
        for ranges, number in ((fault.flow or default, flow), (fault.qp or default, connection))
    )


def unfit(fault: Fault, flow: Flow) -> str | None:
    """Return what the flow lacks for this fault to apply, or None if it lacks nothing."""
    kind, is_iwarp = fault.kind, flow.carrier == "iwarp"
    has_verbs = flow.carrier != "ipoib" and not flow.is_stream and not flow.protocol
    own_faults = _OF_JOINS if flow.join else flow.generator.faults if flow.generator else ()
    needs = (
        (flow.is_background and flow.op != ("cnp",) and kind not in _ON_ANY_FRAME, "RDMA packets"),
        (kind in VERB_FAULTS and not has_verbs, "verbs, such as op = write, and no protocol"),
        (kind in PROTOCOL_FAULTS and kind not in own_faults, "a protocol that has it, such as nvme"),
        (kind == "bad-vcrc" and flow.is_ethernet, "native InfiniBand"),
        (
            is_iwarp and (kind in ("wrong-pkey", "wrong-qkey", "psn-reuse") or bool(fault.psn)),
            "InfiniBand or RoCE",
        ),
        (is_iwarp and kind == "bad-icrc" and not flow.crc, "crc = true"),
        (kind == "psn-reuse" and flow.transport not in ("rc", "xrc"), "transport = rc or xrc"),
        (
            kind == "wrong-qkey" and fault.on in ("request", "response") and flow.transport != "ud",
            "transport = ud, or on = setup",
        ),
        (kind == "wrong-rkey" and not _KEYED & set(flow.op), "an op with a key, such as write"),
        (kind == "rnr" and not _RECEIVED & set(flow.op), "an op that takes a receive buffer, such as send"),
        (kind == "cm-reject" and not (flow.cm or is_iwarp), "cm = true"),
        (fault.on.startswith("setup") and not (flow.cm or flow.carrier in ("iwarp", "ipoib")), "cm = true"),
        (kind == "ce" and flow.is_ethernet and not flow.ecn, "ecn = ect0"),
    )
    return next((words for is_lacking, words in needs if is_lacking), None)


class Trigger:
    """Decides when one fault strikes on one connection. `hits` counts the strikes of every fault."""

    def __init__(self, fault: Fault, index: int, salt: int, hits: Counter[int]) -> None:
        self.fault = fault
        self._index = index
        self._hits = hits
        self._packets, self._psns, self._messages = fault.packet or (), fault.psn or (), fault.message or ()
        self._every = fault.every or 0
        self._is_selective = fault.is_positional or bool(fault.every)
        self._at, self._until = fault.at, NEVER if fault.until is None else fault.until
        self._probability = fault.probability or 0.0
        self._draw = random.Random(salt << 16 | index).random if fault.probability is not None else None
        self._seen = 0
        self._repeats_left: dict[int, int] = {}

    def fires(self, out: Outgoing, now: int) -> bool:
        """Say whether the fault strikes this frame. It must be called for each frame in turn."""
        return self.fires_for_frame(out.sequence, out.message, out.is_repeat, now)

    def fires_for_frame(self, sequence: i64, message: i64, is_repeat: Flag, now: i64) -> Flag:
        self._seen += not is_repeat
        if not self._is_selective:
            return self._happens(now)
        if is_repeat:
            if left := self._repeats_left.pop(sequence, 0):
                self._repeats_left[sequence] = left - 1
            return left > 0
        if not (self._chooses(self._seen, 1, sequence, 1, message, self._seen) and self._happens(now)):
            return False
        if self.fault.times > 1:
            self._repeats_left[sequence] = self.fault.times - 1
        return True

    def fires_for_message(self, number: int, packets: int, psn: int, psns: int, due: int) -> bool:
        """Say whether the fault strikes this message. It must be called for each message in turn."""
        self._seen += packets
        first = self._seen - packets + 1
        is_chosen = self._chooses(first, packets, psn & PSN_MASK, psns, number, number)
        return is_chosen and self._happens(min(due, NEVER))

    def _chooses(self, packet: i64, packets: i64, psn: i64, psns: i64, message: i64, ordinal: i64) -> Flag:
        wrapped: i64 = psn - PSN_MASK - 1
        return (
            (not self._packets or overlaps(self._packets, packet, packet + packets - 1))
            and (
                not self._psns
                or overlaps(self._psns, psn, psn + psns - 1)
                or overlaps(self._psns, wrapped, wrapped + psns - 1)
            )
            and (not self._messages or overlaps(self._messages, message, message))
            and (not self._every or ordinal % self._every == 0)
        )

    def _happens(self, now: i64) -> Flag:
        return self._at <= now <= self._until and (self._draw is None or self._draw() < self._probability)

    def count_hit(self) -> None:
        self._hits[self._index] += 1
