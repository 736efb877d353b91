"""Connections: the directions of a capture, paired, with their totals."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ibscope.analysis.arrays import Integers, RecordTable
from ibscope.analysis.tracking import constants as state
from ibscope.analysis.tracking.delivery_contexts import Context, Sides
from ibscope.analysis.tracking.tracker import Tracker
from ibscope.decode import constants as slot
from ibscope.decode import kinds, text
from ibscope.decode.batch import Batch, Mask
from ibscope.terminal import printable
from ibscope.wire import numbers as n
from ibscope.wire import uet
from ibscope.wire.fabrics import transport_name
from ibscope.wire.names import CARRIERS

_PAIRED_BY = {
    state.BY_CM: "cm",
    state.BY_PSN: "psn",
    state.BY_BOOTSTRAP: "bootstrap",
    state.BY_TIMING: "timing",
}
_TOTALS = ("packets", "bytes", "payload", "sends", "writes", "reads", "atomics", "repeats", "naks")


@dataclass(frozen=True, slots=True, kw_only=True)
class Endpoint:
    """One end of a flow. `address` is an IP address, a GID, or a LID in decimal.

    In place of a `qp`, iWARP has a `port` and Ultra Ethernet a `pdc`. `name` and `guid` are set if
    management datagrams gave them.
    """

    address: str
    qp: int | None = None
    port: int | None = None
    name: str | None = None
    guid: str | None = None
    pdc: int | None = None

    def __str__(self) -> str:
        address = f"LID {self.address}" if self.address.isdigit() else self.address
        if label := self.name or self.guid:
            address += f" ({printable(label)})"
        if self.port is not None:
            return f"{address} port {self.port}"
        return f"{address} QP {'?' if self.qp is None else f'0x{self.qp:06x}'}"


class UetEndpoint(Endpoint):
    __slots__ = ()

    def __str__(self) -> str:
        return self.address if self.pdc is None else f"{self.address} PDC {self.pdc}"


@dataclass(frozen=True, slots=True, kw_only=True)
class Messages:
    send: int
    write: int
    read: int
    atomic: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Latency:
    """Nanoseconds from a message's first packet to its answer, at the capture point."""

    p50: int
    p90: int
    p99: int
    max: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Marking:
    """How one end's packets are marked. `ect`, `ce` and `cnps` count packets, whatever the filter."""

    dscp: int | None
    pcp: int | None
    source_port: int | None
    ect: int
    ce: int
    cnps: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Flow:
    """A connection's two directions; `a` sent first. Repeats count once in `messages` and `payload_bytes`.

    `hidden_bytes` are those of iWARP FPDUs whose headers the snapshot cut off. They count as payload, and
    their messages are not counted.

    A flow that `is_pooled` is one direction of a connection that cannot be told from others between the
    same hosts. Its latency is that of them all. Only Ultra Ethernet flows count `trimmed` packets.
    """

    id: int
    carrier: str
    transport: str | None
    paired_by: str | None
    a: Endpoint
    b: Endpoint
    packets: int
    bytes: int
    payload_bytes: int
    messages: Messages
    duration_ns: int
    repeats: int
    naks: int
    latency_ns: Latency | None
    from_a: Marking | None
    from_b: Marking | None
    protocol: str | None = None
    hidden_bytes: int = 0
    is_pooled: bool = False
    trimmed: int = 0

    @property
    def throughput_bps(self) -> int | None:
        return round(8e9 * self.bytes / self.duration_ns) if self.duration_ns else None

    @property
    def goodput_bps(self) -> int | None:
        return round(8e9 * self.payload_bytes / self.duration_ns) if self.duration_ns else None


class FlowTable:
    """The flows of a finished tracker, numbered from 1 in the order of their first frames."""

    def __init__(self, tracker: Tracker) -> None:
        self.tracker = tracker
        self.directions = tracker.table.directions[: tracker.table.count]
        self._is_pooled = self.directions["paired_by"] == state.BY_POOL
        self._peers = np.where(self._is_pooled, 0, self.directions["peer"])
        used = np.flatnonzero(self.directions["first_frame"])
        used = used[np.argsort(self.directions["first_frame"][used])]
        _, firsts, members = np.unique(self._groups()[used], return_index=True, return_inverse=True)
        streams = tracker.streams.iwarp()
        stream_frames = np.array([tracker.streams.stream(each).first_frame for each in streams], np.int64)
        contexts = tracker.contexts.contexts()
        context_frames = np.array([each.first_frame for each in contexts], np.int64)
        frames = self.directions["first_frame"][used[firsts]], stream_frames, context_frames
        order = np.argsort(np.concatenate(frames))
        ids = np.argsort(order) + 1
        self.count = len(ids)
        # The last entry of each stays 0, for what came after the tracker's pass.
        self.of_direction = np.zeros(len(self.directions) + 1, np.int64)
        self.of_direction[used] = ids[members]
        self.of_stream = np.zeros(tracker.streams.count + 1, np.int64)
        self.of_stream[streams] = ids[len(firsts) : self.count - len(contexts)]
        self.contexts = dict(zip(ids[self.count - len(contexts) :].tolist(), contexts, strict=True))
        self.of_side = np.zeros(tracker.contexts.sides.count + 1, np.int64)
        for flow, context in self.contexts.items():
            self.of_side[context.sides] = flow
        # By flow id: its first direction, or else minus its TCP stream, or 0 for Ultra Ethernet.
        origins = np.concatenate([used[firsts], -streams, np.zeros_like(context_frames)])
        self._origins = np.concatenate([[0], origins[order]])

    def _groups(self) -> Any:
        """Return for each direction, a number that it shares with the others of its flow."""
        directions = self.directions
        serials = np.arange(len(directions))
        groups = np.where(self._peers, np.minimum(serials, self._peers), serials)
        groups = np.where(directions["connection"], -directions["connection"], groups)
        datagrams = np.flatnonzero(directions["source_qp"] >= 0)  # each names both of its ends
        known: dict[object, int] = {}
        names = ("route", "qp", "route_back", "source_qp", "tenant")
        columns = (directions[name][datagrams].tolist() for name in names)
        for serial, route, qp, back, source_qp, tenant in zip(datagrams.tolist(), *columns, strict=True):
            groups[serial] = known.setdefault((frozenset(((route, qp), (back, source_qp))), tenant), serial)
        return groups

    def flows(self) -> list[Flow]:
        """Return the flows that have at least one counted packet."""
        owners = self.of_direction[:-1]
        tracks = self.tracker.transport.tracks[: len(owners)]
        totals = np.zeros((len(_TOTALS), self.count + 1), np.int64)
        for total, name in zip(totals, _TOTALS, strict=True):
            np.add.at(total, owners, tracks[name])
        streams = self.tracker.streams.iwarp()
        totals[:7, self.of_stream[streams]] = self.tracker.streams.totals(streams).T
        totals[7, self.of_stream[streams]] = [self.tracker.iwarp.repeats(each) for each in streams.tolist()]
        hidden = np.zeros(self.count + 1, np.int64)
        hidden[self.of_stream[streams]] = self.tracker.streams.hidden(streams)
        ids = np.flatnonzero(totals[0])
        firsts = np.maximum(self._origins[ids], 0)
        latencies, pooled = self._latencies(), set(owners[self._is_pooled].tolist())
        protocols = self.tracker.carried.by_flow(self.of_direction, self.of_stream)
        flows = [
            Flow(
                **identity,
                packets=packets,
                bytes=size,
                payload_bytes=payload,
                messages=Messages(send=send, write=write, read=read, atomic=atomic),
                duration_ns=duration,
                repeats=repeats,
                naks=naks,
                latency_ns=latencies.get(identity["id"]),
                from_a=from_a,
                from_b=from_b,
                protocol=protocols.get(identity["id"]),
                hidden_bytes=int(hidden[identity["id"]]),
                is_pooled=identity["id"] in pooled,
            )
            for identity, (
                packets,
                size,
                payload,
                send,
                write,
                read,
                atomic,
                repeats,
                naks,
            ), duration, from_a, from_b in zip(
                self.identities(ids),
                totals[:, ids].T.tolist(),
                self._durations()[ids].tolist(),
                self._markings(firsts),
                self._markings(self._second_directions()[ids]),
                strict=True,
            )
        ]
        flows += (flow for each in self.contexts.items() if (flow := self._context_flow(*each)).packets)
        return sorted(flows, key=lambda flow: flow.id)

    def _context_identity(self, flow: int, context: Context) -> dict[str, Any]:
        counts = self.tracker.contexts.counts(context.sides)
        a, b = (UetEndpoint(address=end.address, pdc=end.pdc) for end in (context.a, context.b))
        return {
            "id": flow,
            "carrier": "uet",
            "transport": next((mode for mode in uet.MODES if counts[mode]), None),
            "paired_by": None if context.b.pdc is None else "pdc",
            "a": a,
            "b": b,
        }

    def _context_flow(self, flow: int, context: Context) -> Flow:
        counts = self.tracker.contexts.counts(context.sides)
        first, last = self.tracker.contexts.times(context.sides)
        return Flow(
            **self._context_identity(flow, context),
            packets=counts["packets"],
            bytes=counts["bytes"],
            payload_bytes=counts["payload"],
            messages=Messages(**{verb: counts[verb] for verb in uet.VERBS}),
            duration_ns=last - first,
            repeats=counts["retransmissions"],
            naks=counts["nacks"],
            trimmed=counts["trimmed"],
            latency_ns=None,
            from_a=None,
            from_b=None,
        )

    def from_b(self) -> Mask:
        """Return for each direction, whether it goes the other way than its flow's first."""
        owners = self.of_direction[:-1]
        firsts = np.maximum(self._origins, 0)[owners]
        is_back = (self.directions["route"] == self.directions["route_back"][firsts]) & (owners > 0)
        return np.asarray(is_back & (np.arange(len(owners)) != firsts))

    def _second_directions(self) -> Integers:
        """Return, by flow id, a direction that comes from the end b, or 0."""
        owners, serials = self.of_direction[:-1], np.flatnonzero(self.from_b())
        seconds = np.zeros(self.count + 1, np.int64)
        seconds[owners[serials]] = serials
        return seconds

    def _markings(self, serials: Integers) -> Iterator[Marking | None]:
        tracks = self.tracker.transport.tracks
        # Serial 0 means none; its row holds whatever key was last looked up.
        carriers = np.where(serials, self.directions["carrier"][serials], 0).tolist()
        columns = (
            tracks[name][serials].tolist() for name in ("marking", "port", "ect", "marked", "notifications")
        )
        for carrier, marking, port, ect, ce, cnps in zip(carriers, *columns, strict=True):
            yield (
                Marking(
                    dscp=dscp_of(marking) if marking and carrier > n.IB_LOCAL else None,
                    pcp=pcp_of(marking),
                    source_port=port if marking and carrier >= n.ROCE_V2_IPV4 else None,
                    ect=ect,
                    ce=ce,
                    cnps=cnps,
                )
                if carrier
                else None
            )

    def _durations(self) -> Integers:
        tracks = self.tracker.transport.tracks
        counted = np.flatnonzero(tracks["packets"])
        starts, ends = np.full(self.count + 1, np.iinfo(np.int64).max), np.zeros(self.count + 1, np.int64)
        np.minimum.at(starts, self.of_direction[counted], tracks["first_time"][counted])
        np.maximum.at(ends, self.of_direction[counted], tracks["end_time"][counted])
        streams = self.tracker.streams.iwarp()
        starts[self.of_stream[streams]], ends[self.of_stream[streams]] = self.tracker.streams.times(streams).T
        return np.asarray(np.maximum(ends - starts, 0))

    def _latencies(self) -> dict[int, Latency]:
        # The requesters of a pool share their latencies, under the flow of the first.
        pooled = np.flatnonzero(self._is_pooled & (self.directions["requests"] != 0))
        _, firsts, pools = np.unique(self.directions["route"][pooled], return_index=True, return_inverse=True)
        owners = self.of_direction.copy()
        owners[pooled] = owners[pooled[firsts[pools]]]
        found = self.tracker.latencies.percentiles(owners)
        shares = zip(self.of_direction[pooled].tolist(), owners[pooled].tolist(), strict=True)
        found |= {flow: found[owner] for flow, owner in shares if owner in found}
        found |= self.tracker.iwarp.latencies.percentiles(self.of_stream)
        return {
            flow: Latency(p50=p50, p90=p90, p99=p99, max=most)
            for flow, (p50, p90, p99, most) in found.items()
        }

    def identities(self, ids: Integers) -> Iterator[dict[str, Any]]:
        """Yield for each flow id the fields of a Flow that identify it."""
        origins = self._origins[ids]
        firsts = self.directions[np.maximum(origins, 0)]
        opcodes = np.full(self.count + 1, -1, np.int32)
        np.maximum.at(opcodes, self.of_direction[:-1], self.directions["opcode"])
        peers = self._peers[np.maximum(origins, 0)]
        senders = np.where(peers, self.directions["qp"][peers], firsts["source_qp"])
        columns = (ids, origins, opcodes[ids], firsts["carrier"], firsts["paired_by"], senders, firsts["qp"])
        for number, origin, opcode, carrier, paired_by, sender, qp, source, destination in zip(
            *(column.tolist() for column in columns),
            addresses(firsts, "source"),
            addresses(firsts, "destination"),
            strict=True,
        ):
            if number in self.contexts:
                yield self._context_identity(number, self.contexts[number])
            elif origin <= 0:
                stream = self.tracker.streams.stream(-origin)
                a = Endpoint(address=text.address(stream.source), port=stream.source_port)
                b = Endpoint(address=text.address(stream.destination), port=stream.destination_port)
                yield {
                    "id": number,
                    "carrier": "iwarp",
                    "transport": "rc",
                    "paired_by": "tcp",
                    "a": a,
                    "b": b,
                }
            else:
                is_dc = opcode >> 5 == n.TRANSPORT_RD and self.directions["source_qp"][origin] >= 0
                yield {
                    "id": number,
                    "carrier": CARRIERS[carrier],
                    "transport": "dc" if is_dc else transport_name(opcode),
                    "paired_by": _PAIRED_BY.get(paired_by),
                    "a": self._endpoint(source, sender if sender >= 0 else None, carrier),
                    "b": self._endpoint(destination, qp, carrier),
                }

    def _endpoint(self, address: str, qp: int | None, carrier: int) -> Endpoint:
        if not self.tracker.topology or carrier not in (n.IB_LOCAL, n.IB_GLOBAL):
            return Endpoint(address=address, qp=qp)
        name, guid = self.tracker.topology.label(int(address) if carrier == n.IB_LOCAL else address)
        return Endpoint(address=address, qp=qp, name=name, guid=f"0x{guid:016x}" if guid else None)

    def labeller(self) -> Callable[[Batch], NDArray[np.int64]]:
        """Return a function that gives each frame's flow, or 0, when it gets the same batches in order."""
        again, sides = Tracker(), Sides()

        def label(batch: Batch) -> NDArray[np.int64]:
            ids = self.of_direction[np.minimum(again.track(batch), len(self.of_direction) - 1)]
            in_stream = self.of_stream[np.minimum(batch.facts[:, slot.TCP_STREAM], len(self.of_stream) - 1)]
            in_stream[batch.facts[:, slot.TCP] == 0] = 0
            if kinds.UET in batch.kinds:
                ids = ids + self.of_side[np.minimum(sides.of(batch), len(self.of_side) - 1)]
            return np.where(in_stream, in_stream, ids)

        return label


def dscp_of(marking: int) -> int:
    return marking >> 2 & 63


def pcp_of(marking: int) -> int | None:
    return (marking >> 8) - 1 if marking >> 8 else None


def ends_of(directions: RecordTable) -> list[tuple[str, str]]:
    """Return each direction's sender and receiver, spelled alike for both RoCE versions."""
    sources, destinations = (
        [each.removeprefix("::ffff:") if "." in each else each for each in addresses(directions, end)]
        for end in ("source", "destination")
    )
    return list(zip(sources, destinations, strict=True))


def addresses(directions: RecordTable, end: str) -> Iterator[str]:
    """Yield each direction's address as text. `end` is `source` or `destination`."""
    columns = (directions[name].tolist() for name in ("carrier", f"{end}_high", f"{end}_low"))
    for carrier, high, low in zip(*columns, strict=True):
        if carrier == n.ROCE_V2_IPV4:
            yield text.ipv4(low)
        else:
            yield str(low) if carrier <= n.IB_LOCAL else text.ipv6((high << 64 | low).to_bytes(16))
