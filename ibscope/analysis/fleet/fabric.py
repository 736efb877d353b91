"""Merges summaries into the paths between hosts, counting once what several captures saw."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from ibscope.analysis.diagnosis.findings import ERROR
from ibscope.analysis.fleet.overlap import Overlap
from ibscope.analysis.fleet.summary import Direction, Fault, Summary
from ibscope.analysis.host_rings import place
from ibscope.wire.psn import PSN_COUNT

LOSS, SILENCE = "loss", "silence"
# Two capture points can give one event different codes, so those count as one kind of fault.
KINDS = dict.fromkeys(("packet-loss", "timeout-retry", "tcp-loss"), LOSS) | dict.fromkeys(
    ("never-answered", "stopped-answering", "cm-unanswered"), SILENCE
)
_UNANSWERED = {"never-answered", "cm-unanswered", "pkey-mismatch", "roce-version-mismatch"}
_INTERRUPTED = {"stopped-answering", "mtu-black-hole"}


@dataclass(slots=True)
class Channel:
    """One direction of a connection, merged from all the captures that have it."""

    source_port: int | None
    packets: int
    payload: int
    asks: bool
    is_answered: bool
    faults: dict[str, int] = field(default_factory=dict)


@dataclass(slots=True)
class Path:
    """All the traffic and faults from one host to another."""

    channels: dict[int, Channel] = field(default_factory=dict)  # by QP
    packets: int = 0
    payload: int = 0
    answered: str | None = None
    faults: dict[str, int] = field(default_factory=dict)  # by kind
    directed: frozenset[str] = frozenset()  # the kinds that are known to have hit this way, not the way back
    errors: frozenset[str] = frozenset()
    is_judged: bool = False  # some capture of it could have shown loss
    is_iwarp: bool = False
    lean: int = 0
    timed: int = 0
    latency_ns: int = 0  # the median, where it was longest: nearest the sender


class Fabric:
    """The paths between all hosts, merged from the summaries. Their order does not matter."""

    def __init__(self, summaries: Mapping[str, Summary]) -> None:
        self.summaries = dict(sorted(summaries.items()))
        self.link_faults: dict[str, Counter[str]] = defaultdict(Counter)  # by host
        sightings: dict[tuple[str, str], dict[int, list[tuple[str, Direction]]]] = defaultdict(
            lambda: defaultdict(list)
        )
        faults: dict[tuple[str, str], list[tuple[str, Fault]]] = defaultdict(list)
        for name, summary in self.summaries.items():
            for direction in summary.directions:
                sightings[direction.sender, direction.receiver][direction.qp].append((name, direction))
            for fault in summary.faults:
                if fault.sender and fault.receiver and fault.sender != fault.receiver:
                    faults[fault.sender, fault.receiver].append((name, fault))
                elif fault.sender:
                    self.link_faults[fault.sender][KINDS.get(fault.code, fault.code)] += fault.events
        ends = sorted({*sightings, *faults}, key=lambda pair: (place(pair[0]), place(pair[1])))
        self.paths = {pair: _path(sightings.get(pair, {}), faults.get(pair, [])) for pair in ends}
        for pair, path in self.paths.items():
            names = (name for seen in sightings.get(pair, {}).values() for name, _ in seen)
            path.is_judged = bool(path.faults) or any(not summaries[name].is_sampled for name in names)
        self.hosts = sorted({host for pair in ends for host in pair}, key=place)


def _by_capture(sightings: list[tuple[str, Direction]]) -> dict[str, Direction]:
    """Merge the directions within each capture, which has several if a QP number was used again."""
    merged: dict[str, Direction] = {}
    for name, each in sightings:
        if known := merged.get(name):
            each = each._replace(
                first_psn=0,
                psns=each.turn,
                packets=known.packets + each.packets,
                payload=known.payload + each.payload,
            )
        merged[name] = each
    return merged


def _path(sightings: Mapping[int, list[tuple[str, Direction]]], faults: list[tuple[str, Fault]]) -> Path:
    path = Path()
    overlaps: dict[int, Overlap] = {}
    for qp, seen in sightings.items():
        views = _by_capture(seen)
        overlap = overlaps[qp] = Overlap(views)
        channel = path.channels[qp] = Channel(
            seen[0][1].source_port,
            overlap.once({name: each.packets for name, each in views.items()}),
            overlap.once({name: each.payload for name, each in views.items()}),
            any(each.asks for _, each in seen),
            any(each.is_answered for _, each in seen),
        )
        path.is_iwarp |= seen[0][1].turn != PSN_COUNT
        path.packets += channel.packets
        path.payload += channel.payload
        latency, timed = max(
            ((each.latency_ns, each.timed) for _, each in seen), key=lambda each: (each[1] > 1, each)
        )
        path.latency_ns = (path.latency_ns * path.timed + latency * timed) // max(path.timed + timed, 1)
        path.timed += timed
    if faults:
        _count_faults(path, overlaps, faults)
    path.answered = _answered(path, [fault for _, fault in faults if fault.severity == ERROR])
    return path


def _count_faults(path: Path, overlaps: Mapping[int, Overlap], faults: list[tuple[str, Fault]]) -> None:
    by_channel: dict[tuple[str, int], Counter[str]] = defaultdict(Counter)
    by_kind: dict[str, Counter[str]] = defaultdict(Counter)
    for name, fault in faults:
        kind = KINDS.get(fault.code, fault.code)
        by_kind[kind][name] += fault.events
        if fault.qp is not None and fault.qp in overlaps:
            by_channel[kind, fault.qp][name] += fault.events
        path.lean += fault.lean
        path.directed |= {kind} if fault.is_directed else set()
        path.errors |= {kind} if fault.severity == ERROR else set()
    placed: Counter[str] = Counter()
    for (kind, qp), counts in by_channel.items():
        if kind == LOSS:  # neither file alone shows a loss whose repair falls in the next
            counts.update(overlaps[qp].gaps_at_seams)
        events = overlaps[qp].once(counts)
        path.channels[qp].faults[kind] = events
        placed[kind] += events
    # What one capture could not place on a QP may be what another did place.
    path.faults = {kind: max(placed[kind], *counts.values(), 1) for kind, counts in sorted(by_kind.items())}


def _answered(path: Path, errors: list[Fault]) -> str | None:
    """Return whether the path is answered: yes, partly, no or None. Silence at the sender counts most."""
    silent = [fault for fault in errors if fault.code in _UNANSWERED]
    qps = {fault.qp for fault in silent}
    is_heard = any(channel.is_answered and qp not in qps for qp, channel in path.channels.items())
    if any(fault.code in _INTERRUPTED for fault in errors):
        return "partly"
    if silent:
        return "partly" if is_heard or not any(fault.is_directed for fault in silent) else "no"
    return "yes" if is_heard else None
