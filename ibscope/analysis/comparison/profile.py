"""One pass that reduces a capture to what can be compared."""

import ipaddress
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ibscope.analysis.arrays import Integers
from ibscope.analysis.comparison.traits import TRAITS
from ibscope.analysis.diagnosis.findings import Diagnosis
from ibscope.analysis.diagnosis.survey import Survey
from ibscope.analysis.passes import Passes
from ibscope.analysis.tracking.flows import Flow, FlowTable
from ibscope.decode import constants as slot
from ibscope.decode import kinds, registry
from ibscope.decode.batch import Batch, Mask
from ibscope.decode.layouts import OPCODE_TABLE
from ibscope.errors import IbscopeError
from ibscope.wire import numbers as n
from ibscope.wire import offsets
from ibscope.wire.psn import PSN_COUNT

MOST_VALUES = 64  # of a trait; the lowest are kept
_MANAGEMENT = (0, n.GENERAL_SERVICES_QP)
_FEWEST_PACKETS = 32  # for a rate


@dataclass(frozen=True)
class Profile:
    """What one capture shows for a comparison. A trait or measure that it does not show is absent."""

    name: str
    diagnosis: Diagnosis
    values: dict[str, set[Any]]
    measures: dict[str, int]
    mix: Counter[str]  # messages by operation
    largest_payload: int  # of one InfiniBand or RoCE packet

    def has(self, *codes: str) -> bool:
        return any(each.code in codes for each in self.diagnosis.findings)


def _surveyed(batches: Iterable[Batch]) -> "tuple[Survey, _Headers]":
    survey, headers = Survey(), _Headers()
    for batch in batches:
        headers.observe(batch, survey.observe(batch)[1])
    return survey, headers


def profile_of(passes: Passes) -> Profile:
    (survey, headers), calibration = passes.calibrated(_surveyed)
    survey.calibration = calibration
    damage = str(passes.damage or "").removeprefix(f"{passes.name}: ")
    diagnosis, table = survey.finish(damage[:1].upper() + damage[1:])
    if not diagnosis.rdma_packets:
        raise passes.damage or IbscopeError(
            f"{passes.name}: no RDMA packets to compare; `ibscope diagnose` says why"
        )
    flows = table.flows()
    working = [flow for flow in flows if flow.b.qp not in _MANAGEMENT]
    mix = Counter(
        {
            verb: sum(getattr(flow.messages, verb) for flow in working)
            for verb in ("send", "write", "read", "atomic")
        }
    )
    if any(flow.hidden_bytes for flow in flows):
        mix.clear()  # The snapshot hid some messages, so neither their mix nor their size is known.
    values = headers.values() | _of_flows(table, flows, working) | {"operations": set(+mix)}
    return Profile(
        passes.name,
        diagnosis,
        {key: set(sorted(found)[:MOST_VALUES]) for key, found in values.items() if found},
        _measures(table, working, mix.total()),
        +mix,
        headers.largest_payload,
    )


class _Headers:
    """The values of header fields. Those of damaged packets count only where no packet is sound."""

    def __init__(self) -> None:
        self.largest_payload = 0
        self._sound: dict[str, set[Any]] = defaultdict(set)
        self._damaged: dict[str, set[Any]] = defaultdict(set)
        self._has_sound = False

    def values(self) -> dict[str, set[Any]]:
        return self._sound if self._has_sound else self._damaged

    def observe(self, batch: Batch, damage: Integers) -> None:
        groups = _groups(batch)
        is_sound = (damage == 0) & (batch.facts[:, slot.PROBLEM] == 0)
        self._has_sound |= bool((is_sound & groups["rdma"]).any())
        is_used = is_sound if self._has_sound else ~is_sound
        found = self.values()
        groups = {name: mask & is_used for name, mask in groups.items()}
        for trait in TRAITS:
            for name in trait.fields.split() if groups[trait.among].any() else ():
                rows, values = registry.field(name).column(batch).one_per_frame(last=True)
                if name.startswith("vlan."):
                    rows, values = _innermost_tags(batch, rows, values)
                values = values[groups[trait.among][rows]]
                is_flag = registry.field(name).type == "bool" and not trait.words
                _add(
                    found[trait.key],
                    trait.reduce(values) if trait.reduce else values != 0 if is_flag else values,
                )
        payloads = batch.facts[:, slot.PAYLOAD_LENGTH]
        _add(found["mtu"], payloads[groups["full"]])
        _add(found["multi_packet"], groups["split"][groups["carrying"]])
        if True in found["multi_packet"]:
            found["multi_packet"].discard(False)
        self.largest_payload = max(self.largest_payload, int(payloads[groups["carrying"]].max(initial=0)))


def _add(known: set[Any], values: Any) -> None:
    if len(values):
        is_constant = values.min() == values.max()  # as most are, and sorting is slow
        known.update((values[:1] if is_constant else np.unique(values)[:MOST_VALUES]).tolist())
        known.difference_update(sorted(known)[MOST_VALUES:])


def _innermost_tags(batch: Batch, rows: Integers, values: Any) -> tuple[Any, Any]:
    """Keep only the VLAN tags of the traffic itself, without those of a mirror's tunnel."""
    at, data = batch.facts[rows, slot.ETHERNET] + offsets.ETHERNET_TYPE, np.frombuffer(batch.data, np.uint8)
    is_own = np.isin(data[at].astype(int) << 8 | data[at + 1], (n.ETHERTYPE_VLAN, n.ETHERTYPE_SERVICE_VLAN))
    return rows[is_own], values[is_own]


def _groups(batch: Batch) -> dict[str, Any]:
    """Return a mask for each group of packets that a trait can name in `among`."""

    def having(name: str) -> Mask:
        mask = np.zeros(len(batch), bool)
        mask[registry.field(name).rows(batch)] = True
        return mask

    rows, values = registry.field("bth.opcode").column(batch)
    opcodes = np.zeros((len(batch), OPCODE_TABLE.shape[1]), OPCODE_TABLE.dtype)
    opcodes[rows] = OPCODE_TABLE[values.astype(np.intp)]
    verbs, begins, ends = (opcodes[:, at] for at in (slot.OPCODE_VERB, slot.OPCODE_BEGINS, slot.OPCODE_ENDS))
    qps = np.full(len(batch), -1)
    rows, values = registry.field("qp").column(batch)
    qps[rows] = values
    is_iwarp = (batch.facts[:, slot.TCP_NOTE] & slot.IS_MPA != 0) & (batch.facts[:, slot.TCP_LENGTH] > 0)
    is_transport = (qps > n.GENERAL_SERVICES_QP) & (verbs != n.VERB_CNP) & (verbs != n.VERB_UNKNOWN)
    is_request = is_transport & (verbs < n.VERB_READ_RESPONSE)
    is_connected = is_transport & (opcodes[:, slot.OPCODE_DATAGRAM] == 0)
    is_carrying = is_connected & np.isin(verbs, (n.VERB_SEND, n.VERB_WRITE, n.VERB_READ_RESPONSE))
    is_cm = having("cm.req") if kinds.CM_REQ in batch.kinds else False
    return {
        "any": np.ones(len(batch), bool),
        "rdma": (qps >= 0) | is_iwarp,
        "data": is_transport | is_iwarp,
        "partitioned": is_transport | is_cm,  # other management packets use the default partition
        "connected": is_connected,
        "requests": is_request | is_iwarp,
        "responses": is_transport & ~is_request,
        "cnps": verbs == n.VERB_CNP,
        "ends": is_request & (ends != 0),
        "carrying": is_carrying,
        "full": is_carrying & (ends == 0),
        "split": (ends == 0) | (begins == 0),
        "mpa request": having("mpa.req"),
        "mpa reply": having("mpa.rep"),
    }


def _address_type(address: str) -> str:
    if address.isdigit():
        return "LID"
    parsed = ipaddress.ip_address(address)
    parsed = getattr(parsed, "ipv4_mapped", None) or parsed
    return f"IPv{parsed.version}" + " link-local" * parsed.is_link_local


def _of_flows(table: FlowTable, flows: list[Flow], working: list[Flow]) -> dict[str, set[Any]]:
    # A connection that was never set up has only its management packets to go by.
    chosen = working or flows
    senders = {flow.a.address for flow in chosen} | {
        flow.b.address for flow in chosen if flow.from_b or flow.b.port
    }
    ends = senders | {flow.b.address for flow in chosen}
    directions = table.directions[table.directions["requests"] != 0]
    return {
        "carrier": {flow.carrier for flow in chosen},
        "address_type": set(map(_address_type, senders)),
        "transport": {flow.transport for flow in working if flow.transport},
        "protocol": {flow.protocol for flow in working if flow.protocol},
        "addresses": ends,
        "psns": set((table.tracker.table.sequences["first"][directions["requests"]] % PSN_COUNT).tolist()),
    }


def _measures(table: FlowTable, working: list[Flow], messages: int) -> dict[str, int]:
    measures = {"connections": len(working)} if working else {}
    payload = sum(flow.payload_bytes for flow in working)
    if messages and payload:
        measures["message_bytes"] = round(payload / messages)
    rates = sorted(
        flow.goodput_bps for flow in working if flow.goodput_bps and flow.packets >= _FEWEST_PACKETS
    )
    if rates:
        measures["goodput_bps"] = rates[len(rates) // 2]
    samples = table.tracker.latencies.samples(), table.tracker.iwarp.latencies.samples()
    _, waits, counts = map(np.concatenate, zip(*samples, strict=True))
    order = np.argsort(waits)
    ranks = np.cumsum(counts[order])
    for name, share, fewest in (("latency_p50_ns", 0.5, 10), ("latency_p99_ns", 0.99, 100)):
        if counts.sum() >= fewest and waits.any():
            measures[name] = int(waits[order[np.searchsorted(ranks, share * ranks[-1])]])
    return measures
