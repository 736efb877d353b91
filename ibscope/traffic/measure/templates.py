"""The frames that a flow repeats. Only the PSN and the ICRC differ from one round to the next."""

import math
import zlib
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ibscope.errors import ScenarioError
from ibscope.traffic.endpoints import packets
from ibscope.traffic.endpoints.routes import Route
from ibscope.traffic.generate import workload
from ibscope.traffic.scenario.plan import Connection, Planner
from ibscope.traffic.scenario.schema import Flow, Scenario
from ibscope.traffic.scenario.values import Sizes
from ibscope.wire import numbers as n
from ibscope.wire import offsets

OPS = ("write", "write-imm", "send", "send-imm")
FCS_SIZE = 4
_DRAWS = 64  # Sizes from a range, or with weights, repeat after this many messages.
_LONGEST_ROUND = 1 << 21
_LARGEST_PAYLOAD = 4096


class Shape(NamedTuple):
    opcode: int
    payload: int
    message_size: int  # 0 except in a message's first packet
    is_last: bool


class Round(NamedTuple):
    """The messages that each QP of a flow repeats."""

    shapes: list[Shape]
    cycle: list[int]  # for each packet, its place among the shapes
    ends: list[int]  # for each message, how many packets are sent by its end

    def packets_in(self, messages: int) -> int:
        rounds, rest = divmod(messages, len(self.ends))
        return rounds * len(self.cycle) + (rest and self.ends[rest - 1])


def is_pause(flow: Flow) -> bool:
    return flow.op[0] in ("pfc", "pause")


def round_of(connection: Connection) -> Round:
    flow, choices = connection.flow, connection.flow.size.choices
    is_drawn = any(low != high or weight for low, high, weight in choices)
    messages = math.lcm(len(flow.op), _DRAWS if is_drawn else len(choices))
    places: dict[Shape, int] = {}
    cycle: list[int] = []
    ends = []
    for index, size in islice(workload.sizes(connection), messages):
        count, opcodes = (
            packets.packet_count(size, flow.mtu),
            packets.OPERATIONS[flow.op[index % len(flow.op)]],
        )
        if len(cycle) + count > _LONGEST_ROUND:
            raise ScenarioError(f"flow {connection.flow_index + 1}: use fewer or smaller message sizes")
        for at, times in ((0, 1), (1, count - 2), (count - 1, count > 1)):
            if times > 0:
                opcode = packets.BASES[flow.transport] + opcodes[packets.position(at, count)]
                shape = Shape(opcode, min(size - at * flow.mtu, flow.mtu), size * (at == 0), at == count - 1)
                cycle += [places.setdefault(shape, len(places))] * times
        ends.append(len(cycle))
    return Round(list(places), cycle, ends)


def frame_of(connection: Connection, route: Route, shape: Shape) -> bytes:
    flow, settings = connection.flow, connection.settings[0]
    packet = packets.Packet(
        shape.opcode,
        0,
        workload.pattern(flow.payload, connection.seed)[0 : shape.payload],
        shape.is_last and flow.transport in ("rc", "xrc"),
        settings.peer_qp,
        flow.pkey,
        address=flow.address,
        key=flow.rkey,
        length=shape.message_size,
        q_key=flow.qkey,
        source_qp=settings.qp,
    )
    return route.wrap(packet)


@lru_cache(256)
def icrc_changes(transport_size: int) -> NDArray[np.int64]:
    """Return what each value of each byte of the PSN changes in the ICRC. A CRC is linear, so they add."""
    changes = np.zeros((3, 256), np.int64)
    for index in range(3):
        zeros = bytes(transport_size - offsets.BTH_PSN - index - 1)
        for bit in range(8):
            change = zlib.crc32(bytes([1 << bit]) + zeros) ^ zlib.crc32(b"\0" + zeros)
            changes[index, 1 << bit : 2 << bit] = changes[index, : 1 << bit] ^ change
    return changes.reshape(-1)


def with_frame_size(scenario: Scenario, frame_size: int) -> Scenario:
    """Return the scenario with messages of one packet, as large as fits a frame of this size with its FCS.

    A WRITE becomes a SEND where the frame has no room for the RETH.
    """
    flows = list(scenario.flows)
    for index, connection in {each.flow_index: each for each in Planner(scenario).connections()}.items():
        if is_pause(flow := flows[index]):
            continue
        route = Route(connection.paths[0])
        for op in (flow.op[0], "send"):
            opcode = packets.BASES[flow.transport] + packets.OPERATIONS[op][packets.ONLY]
            if (headers := route.frame_size(opcode, 0) + FCS_SIZE) <= frame_size:
                break
        smallest, largest = max(headers, 64), headers + _LARGEST_PAYLOAD + 3
        if not smallest <= frame_size <= largest:
            raise ScenarioError(
                f"flow {index + 1} cannot have frames of {frame_size:,} bytes; use {smallest} to {largest:,}"
            )
        payload = (frame_size - headers) // n.ICRC_SIZE * n.ICRC_SIZE
        flows[index] = replace(flow, op=(op,), size=Sizes.fixed(payload), mtu=_LARGEST_PAYLOAD)
    return replace(scenario, flows=tuple(flows))
