"""Which flows, connections, packets and messages a fault hits."""

import random
from collections import Counter

from ibscope.traffic.endpoints import Outgoing
from ibscope.traffic.scenario.schema import PROTOCOL_FAULTS, VERB_FAULTS, Fault, Flow
from ibscope.traffic.scenario.values import Ranges
from ibscope.wire.psn import PSN_MASK

_ON_ANY_FRAME = ("drop", "duplicate", "reorder", "delay", "corrupt", "mtu-limit", "override")
_OF_JOINS = ("error-status", "no-answer")
_KEYED = {"write", "write-imm", "read", "fetch-add", "compare-swap", "flush", "atomic-write", "send-inv"}
_RECEIVED = {"send", "send-imm", "send-inv", "write-imm"}


def overlaps(ranges: Ranges, low: int, high: int) -> bool:
    return any(first <= high and low <= last for first, last in ranges)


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
        self._chance = random.Random(salt << 16 | index) if fault.probability is not None else None
        self._seen = 0
        self._repeats_left: dict[int, int] = {}

    def fires(self, out: Outgoing, now: int) -> bool:
        """Say whether the fault strikes this frame. It must be called for each frame in turn."""
        fault = self.fault
        self._seen += not out.is_repeat
        if not (fault.is_positional or fault.every):
            return self._happens(now)
        if out.is_repeat:
            if left := self._repeats_left.pop(out.sequence, 0):
                self._repeats_left[out.sequence] = left - 1
            return left > 0
        if not (
            self._chooses(self._seen, 1, out.sequence, 1, out.message, self._seen) and self._happens(now)
        ):
            return False
        if fault.times > 1:
            self._repeats_left[out.sequence] = fault.times - 1
        return True

    def fires_for_message(self, number: int, packets: int, psn: int, psns: int, due: int) -> bool:
        """Say whether the fault strikes this message. It must be called for each message in turn."""
        self._seen += packets
        first = self._seen - packets + 1
        return self._chooses(first, packets, psn & PSN_MASK, psns, number, number) and self._happens(due)

    def _chooses(self, packet: int, packets: int, psn: int, psns: int, message: int, ordinal: int) -> bool:
        fault, wrapped = self.fault, psn - PSN_MASK - 1
        return (
            (not fault.packet or overlaps(fault.packet, packet, packet + packets - 1))
            and (not fault.psn or any(overlaps(fault.psn, low, low + psns - 1) for low in (psn, wrapped)))
            and (not fault.message or overlaps(fault.message, message, message))
            and (not fault.every or ordinal % fault.every == 0)
        )

    def _happens(self, now: int) -> bool:
        fault = self.fault
        if now < fault.at or (fault.until is not None and now > fault.until):
            return False
        return not self._chance or self._chance.random() < (fault.probability or 0)

    def count_hit(self) -> None:
        self._hits[self._index] += 1
