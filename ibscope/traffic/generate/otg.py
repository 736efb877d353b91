"""Writes a scenario as stateless flows of an Open Traffic Generator configuration."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from ipaddress import ip_address
from math import isclose
from typing import Any

import numpy as np

from ibscope.capture import constants as record
from ibscope.errors import ScenarioError
from ibscope.traffic.endpoints import packets
from ibscope.traffic.endpoints.routes import Route
from ibscope.traffic.generate.generator import Generator
from ibscope.traffic.scenario.plan import Connection
from ibscope.traffic.scenario.schema import Flow, Scenario, Sniffer
from ibscope.traffic.sending.pace import Pace
from ibscope.wire import inet, offsets
from ibscope.wire import numbers as n

PORTS = ("a", "b")
MOST_FLOWS = 4096
_MOST_FRAMES = 1 << 22  # So many are generated at most, to learn what the messages consist of.
_MOST_PACKETS = (1 << 32) - 1  # An OTG flow's count has 32 bits.
_SAMPLED_SIZES = 8
_FCS, _SHORTEST, _PREAMBLE_AND_GAP = 4, 64, 20


@dataclass
class _Stream:
    """Frames of one sender that have the same opcode and size. The first stands for them all."""

    connection: Connection
    role: int
    frame: bytes
    count: int = 0
    pps: float = 0

    @property
    def size(self) -> int:
        return max(len(self.frame) + _FCS, _SHORTEST)

    @property
    def side(self) -> int:
        return self.connection.sides[self.role]


def configuration(scenario: Scenario, pace: Pace, side: int | None) -> tuple[dict[str, Any], list[str]]:
    """Return the configuration, and a sentence for each thing that it cannot express."""
    obstacles = {number: _obstacle(flow) for number, flow in enumerate(scenario.flows, 1)}
    kept = {number: flow for number, flow in enumerate(scenario.flows, 1) if not obstacles[number]}
    if not kept:
        raise ScenarioError(f"OTG can express none of this scenario: {obstacles[1]}")
    sample = replace(scenario, flows=tuple(map(_sampled, kept.values())), faults=())
    streams = [each for each in _streams(sample) if side in (None, each.side)]
    if not streams:
        raise ScenarioError("that side sends only ACKs, which are not exported")
    _apply(pace, streams)
    numbers, names, flows = list(kept), Counter[str](), []
    for stream in streams:
        number = numbers[stream.connection.flow_index]
        names[name := f"flow{number}"] += 1
        flows.append(_flow(f"{name}-{names[name]}", stream, kept[number], pace))
    left_out = [f"flow {number}: {words}" for number, words in obstacles.items() if words]
    if not all(isclose(_whole(each.pps), each.pps, rel_tol=0.01) for each in streams):
        left_out.append("exact slow rates: each flow sends a whole number of packets a second, at least 1")
    return {"ports": [{"name": name} for name in PORTS], "flows": flows}, [
        *left_out,
        *_unexpressed(scenario, list(kept.values())),
    ]


def _obstacle(flow: Flow) -> str | None:
    if not flow.is_ethernet:
        return f"carrier {flow.carrier} is not Ethernet"
    if flow.carrier == "iwarp":
        return "iWARP needs TCP's state"
    return f"protocol {flow.protocol} is a dialogue" if flow.protocol else None


def _has_one_size(flow: Flow) -> bool:
    return flow.size == flow.size.fixed(flow.size.largest)


def _sampled(flow: Flow) -> Flow:
    """Return the flow with just enough messages to show each operation, and with nothing to wait for."""
    count = min(flow.count, len(flow.op) * (1 if _has_one_size(flow) else _SAMPLED_SIZES))
    return replace(flow, count=count, cm=False, receives=None, credits=False, obey_pause=False)


def _streams(sample: Scenario) -> list[_Stream]:
    generator, found, seen = Generator(sample), dict[tuple[int, ...], _Stream](), 0
    connections = generator.connections
    too_many = ScenarioError(
        f"the export takes {MOST_FLOWS:,} kinds of frame and {_MOST_FRAMES:,} frames in a round of messages"
        " at most; use fewer QPs or smaller messages"
    )
    if len(connections) > MOST_FLOWS:
        raise too_many
    bths = np.array([0 if each.flow.is_stream else Route(each.paths[0]).bth for each in connections])
    for data, table in generator.by_sender():
        senders, starts = table[:, record.INTERFACE], table[:, record.START]
        opcodes = np.frombuffer(data, np.uint8)[starts + bths[senders // 2]]
        kinds = np.stack([senders, opcodes, table[:, record.LENGTH]], axis=1)
        keys, firsts, counts = np.unique(kinds, axis=0, return_index=True, return_counts=True)
        for (sender, opcode, size), at, count in zip(keys.tolist(), starts[firsts], counts, strict=True):
            connection = connections[sender // 2]
            if connection.flow.is_stream or packets.shape_of(opcode).verb != n.VERB_ACKNOWLEDGE:
                stream = _Stream(connection, sender % 2, bytes(data[at : at + size]))
                found.setdefault((sender, opcode, size), stream).count += int(count)
        if len(found) > MOST_FLOWS or (seen := seen + len(table)) > _MOST_FRAMES:
            raise too_many
    streams, loads = [found[key] for key in sorted(found)], Counter[tuple[int, int]]()
    for each in streams:  # A rate counts the frames' bytes, and a share of the link also the gaps.
        size = len(each.frame) if each.connection.flow.rate else each.size + _PREAMBLE_AND_GAP
        loads[each.connection.index, each.role] += each.count * size
    for each in streams:
        connection, flow = each.connection, each.connection.flow
        busy_ps = max(loads[connection.index, role] for role in (0, 1)) * connection.byte_ps
        each.pps = each.count * 1e12 / max(busy_ps, 1000 * flow.interval * flow.count / flow.burst)
    return streams


def _apply(pace: Pace, streams: list[_Stream]) -> None:
    factor = pace.multiplier
    if pace.pps:
        factor = pace.pps / sum(each.pps for each in streams)
    elif pace.bits_per_second:
        factor = pace.bits_per_second / sum(8 * len(each.frame) * each.pps for each in streams)
    for each in streams:
        each.pps *= factor


def _whole(pps: float) -> int:
    """Round a rate down, so that the flows of a full link do not exceed it."""
    return max(int(round(pps, 6)), 1)


def _choice(name: str, value: object) -> dict[str, Any]:
    return {"choice": name, name: value}


def _header(name: str, **values: object) -> dict[str, Any]:
    return _choice(
        name,
        {key: each if isinstance(each, dict) else _choice("value", each) for key, each in values.items()},
    )


def _headers(stream: _Stream) -> Iterator[dict[str, Any]]:
    """Yield the frame's headers. Each field that the ICRC covers is fixed, so that it stays right."""
    frame, path = stream.frame, stream.connection.paths[stream.role]
    at = inet.after_ethernet(frame)

    def word(offset: int) -> int:
        return int.from_bytes(frame[offset : offset + 2])

    ethertype, macs = word(at - 2), {"dst": frame[:6].hex(":"), "src": frame[6:12].hex(":")}
    yield _header("ethernet", **macs, ether_type=word(offsets.ETHERNET_TYPE))
    if at > inet.ETHERNET_SIZE:
        tag = word(inet.ETHERNET_SIZE)
        yield _header("vlan", priority=tag >> 13, id=tag & 0xFFF)
    if ethertype in (n.ETHERTYPE_IPV4, n.ETHERTYPE_IPV6):
        ends = {"src": str(ip_address(path.source)), "dst": str(ip_address(path.destination))}
        if ethertype == n.ETHERTYPE_IPV4:
            tos, flags = frame[at + offsets.IPV4_TOS], word(at + offsets.IPV4_ID + 2)
            dscp = {"phb": _choice("value", tos >> 2), "ecn": _choice("value", tos & 3)}
            yield _header(
                "ipv4",
                **ends,
                priority=_choice("dscp", dscp),
                identification=word(at + offsets.IPV4_ID),
                dont_fragment=flags >> 14 & 1,
                time_to_live=path.ttl,
                protocol=n.IP_UDP,
            )
            at += inet.IPV4_SIZE
        else:
            first = int.from_bytes(frame[at : at + 4])
            yield _header(
                "ipv6",
                **ends,
                traffic_class=first >> 20 & 255,
                flow_label=first & 0xFFFFF,
                hop_limit=path.ttl,
                next_header=n.IP_UDP,
            )
            at += inet.IPV6_SIZE
        yield _header("udp", src_port=word(at), dst_port=word(at + 2), checksum=_choice("custom", 0))
        at += inet.UDP_SIZE
    yield _choice("custom", {"bytes": frame[at:].hex()})


def _flow(name: str, stream: _Stream, flow: Flow, pace: Pace) -> dict[str, Any]:
    delay = {"delay": _choice("nanoseconds", float(flow.start))}
    total, pps = max(round(stream.count * flow.count / stream.connection.flow.count), 1), stream.pps
    if pace.duration_ns and (flow.is_endless or total > pps * pace.duration_ns / 1e9):
        duration = _choice("fixed_seconds", {"seconds": pace.duration_ns / 1e9, **delay})
    elif flow.is_endless:
        duration = _choice("continuous", delay)
    elif total > _MOST_PACKETS:
        duration = _choice("fixed_seconds", {"seconds": total / pps, **delay})
    else:
        duration = _choice("fixed_packets", {"packets": total, **delay})
    is_forwarded = flow.op[0] not in ("pfc", "pause")
    return {
        "name": name,
        "tx_rx": _choice("port", {"tx_name": PORTS[stream.side], "rx_names": [PORTS[1 - stream.side]]}),
        "packet": list(_headers(stream)),
        "size": _choice("fixed", stream.size),
        "rate": _choice("pps", _whole(pps)),
        "duration": duration,
        "metrics": {"enable": is_forwarded, "loss": is_forwarded},
    }


def _unexpressed(scenario: Scenario, flows: list[Flow]) -> Iterator[str]:
    verbs = [flow for flow in flows if not flow.is_stream]
    kinds = ", ".join(dict.fromkeys(fault.kind for fault in scenario.faults))
    for applies, words in (
        (verbs, "PSNs and the order within a message: each kind of frame repeats unchanged"),
        (
            any(flow.transport in ("rc", "xrc") for flow in verbs),
            "ACKs, retries, credits and reactions to CNPs",
        ),
        (any(flow.cm for flow in verbs), "the set-up by CM"),
        (
            any(flow.burst > 1 or flow.interval for flow in verbs),
            "bursts: the frames go at their average rate",
        ),
        (not all(map(_has_one_size, verbs)), f"varied sizes beyond each operation's first {_SAMPLED_SIZES}"),
        (any(flow.pattern != "pair" for flow in flows), "a port for each host: they share ports a and b"),
        (kinds, f"the faults: {kinds}"),
        (scenario.capture != Sniffer(), "the faults of [capture]"),
        (not all(flow.dst_mac for flow in flows), "the next hop: MACs are made up unless dst_mac gives them"),
    ):
        if applies:
            yield words
