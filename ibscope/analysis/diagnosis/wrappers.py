"""What the wrappers and the file itself say: closed tunnels, sFlow's rates, and who dropped packets."""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from ipaddress import ip_address
from typing import Any, NamedTuple

import numpy as np

from ibscope.analysis.diagnosis.context import at_frames, finding
from ibscope.analysis.diagnosis.findings import NOTE, WARNING, Finding, Unjudged
from ibscope.analysis.diagnosis.quality import DROP_ADVICE
from ibscope.analysis.tracking.tallies import Tally, combined
from ibscope.capture import constants as record
from ibscope.capture.formats import Drops
from ibscope.decode import constants as slot
from ibscope.decode import fragments, gather, kinds
from ibscope.decode.batch import Batch
from ibscope.decode.samples import datagrams
from ibscope.units import several
from ibscope.wire import numbers as n
from ibscope.wire import sflow
from ibscope.wire.opcodes import OPCODES

# For each header that a frame may end in: where its 16 bits name what follows, their mask, and their name.
_SUCCESSORS = {
    kinds.ETHERNET: (12, 0xFFFF, "ethertype {:#06x}"),
    kinds.VLAN: (2, 0xFFFF, "ethertype {:#06x}"),
    kinds.SERVICE_VLAN: (2, 0xFFFF, "ethertype {:#06x}"),
    kinds.COOKED: (14, 0xFFFF, "ethertype {:#06x}"),
    kinds.COOKED_2: (0, 0xFFFF, "ethertype {:#06x}"),
    kinds.GRE: (2, 0xFFFF, "GRE type {:#06x}"),
    kinds.GENEVE: (2, 0xFFFF, "Geneve type {:#06x}"),
    kinds.IPV4: (8, 0xFF, "IP protocol {}"),
    kinds.IPV6: (5, 0xFF, "IP protocol {}"),
    kinds.UDP: (2, 0xFFFF, "UDP port {}"),
}
_ENCRYPTED = {"ethertype 0x88e5": "MACsec", "IP protocol 50": "IPsec ESP"}
# An IPv4 or IPv6 header, and then UDP to port 4791
_ROCE = re.compile(rb"(\x45.{5}[\0\x40]\0.\x11.{12}|[\x60-\x6f].{5}\x11.{35})\x12\xb7", re.S)
_SEARCHED_FRAMES, _SEARCHED_BYTES = 8, 192  # of each wrapper in a batch
_MOST_KEPT, _MOST_NAMED = 1024, 3
_CLOSED_ADVICE = (
    "Capture where the packets are not wrapped, or have the switch mirror with ERSPAN. If a UDP port carries"
    " VXLAN, Geneve or sFlow, say so, as in --decode-as udp.port==N,vxlan."
)
_FRAGMENT_ADVICE = "Raise the MTU on the way to the collector, or have the switch truncate what it mirrors."
_DROP_ADVICE = {
    257: "Look for a routing loop, or a hop limit on the QP that is too low for the path.",
    258: "Find the ACL on that port that matches UDP port 4791.",
    259: "The queue overflowed. Check that PFC and ECN are on for RoCE's priority on that port.",
    260: "WRED dropped where it should mark. Enable ECN for RoCE's queue, and check that senders set ECT.",
    262: "Raise the port's MTU, or lower the QP's path MTU.",
}


class _Drop(NamedTuple):
    agent: bytes
    input: int
    output: int
    reason: int


def _listed(names: list[str]) -> str:
    rest = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {rest:,} more" if rest > 0 else "")


def _port(agent: bytes, index: int) -> str:
    return f"{ip_address(agent)} ifIndex {index}" if index else str(ip_address(agent))


class Wrappers:
    def __init__(self) -> None:
        self._file_drops: set[Drops] = set()
        self._closed: defaultdict[str, Tally] = defaultdict(Tally)
        self._with_roce: set[str] = set()
        self._begun = self._joined = 0  # fragmented packets
        self._bare: Counter[str] = Counter()
        self._tracked = 0  # packets of any connection
        self._samples = Tally()
        self._rates: set[int] = set()
        self._marked: Counter[tuple[bytes, int]] = Counter()
        self._dropped: defaultdict[_Drop, Tally] = defaultdict(Tally)

    @property
    def is_sampled(self) -> bool:
        """Whether most RDMA packets came by sFlow, which says that it left others out."""
        return bool(self._rates - {1}) and 2 * self._samples.count > self._tracked

    def observe(self, batch: Batch, serials: Any) -> None:
        self._file_drops.add(batch.records.place.format.drops)
        if kinds.SFLOW_SAMPLE in batch.kinds:
            self._sflow(batch)
        if kinds.IP_FRAGMENT in batch.kinds:
            self._begun += len(fragments.tunnel_fragments(batch.spans, fragments.FIRST))
        if self._begun:
            self._joined += int(np.count_nonzero(batch.records.table[:, record.ERF] == record.REASSEMBLED))
        if any(each.link == record.LINK_TRANSPORT for each in batch.records.interfaces):
            spans = batch.spans[batch.spans[:, slot.KIND] == kinds.BTH]
            is_bare = batch.records.table[spans[:, slot.ROW], record.LINK] == record.LINK_TRANSPORT
            opcodes = (OPCODES.get(batch.data[at]) for at in spans[is_bare, slot.START].tolist())
            self._bare.update(opcode.name if opcode else "of an unknown opcode" for opcode in opcodes)
        tracked = int(np.count_nonzero(serials))
        self._tracked += tracked
        if tracked < len(batch) and kinds.DATA in batch.kinds:
            is_other = (serials | batch.facts[:, slot.CARRIER] | batch.facts[:, slot.TCP_NOTE]) == 0
            if is_other.any():
                self._undecoded(batch, is_other)

    def _undecoded(self, batch: Batch, is_other: Any) -> None:
        spans = batch.spans
        last = np.flatnonzero((spans[1:, slot.KIND] == kinds.DATA) & is_other[spans[1:, slot.ROW]])
        last = last[np.isin(spans[last, slot.KIND], list(_SUCCESSORS))]
        for kind in np.unique(spans[last, slot.KIND]).tolist():
            at, mask, template = _SUCCESSORS[kind]
            found = last[spans[last, slot.KIND] == kind]
            numbers = gather.numbers(batch.data, spans[found, slot.START], 8 * at, 16) & np.uint64(mask)
            values, counts = np.unique(numbers, return_counts=True)
            for value in values[np.argsort(-counts)[:_SEARCHED_FRAMES]].tolist():
                name, rest = template.format(value), spans[found[numbers == value] + 1]
                if name not in self._with_roce and any(
                    _ROCE.search(batch.data, start, min(stop, start + _SEARCHED_BYTES))
                    for start, stop in rest[:_SEARCHED_FRAMES, slot.START : slot.STOP + 1].tolist()
                ):
                    self._with_roce.add(name)
                is_wrapper = (
                    name in self._with_roce or name in _ENCRYPTED or kind in (kinds.GRE, kinds.GENEVE)
                )
                if is_wrapper and (name in self._closed or len(self._closed) < _MOST_KEPT):
                    self._closed[name].add(
                        batch.numbers[rest[:_SEARCHED_FRAMES, slot.ROW]].tolist(), len(rest)
                    )

    def _sflow(self, batch: Batch) -> None:
        facts = batch.facts
        rdma = np.flatnonzero(facts[:, slot.BTH])
        rdma = rdma[np.argsort(facts[rdma, slot.ROUTE])]
        routes = facts[rdma, slot.ROUTE].tolist()
        for row, samples in datagrams(batch.data, batch.spans):
            frames = [int(batch.numbers[row])]
            for sample in samples:
                index = bisect_left(routes, sample.start)
                if index == len(routes) or routes[index] >= sample.start + sample.captured:
                    continue
                self._samples.add(frames, 1)
                if len(self._rates) < _MOST_KEPT:
                    self._rates.add(sample.rate)
                first, second = batch.data[routes[index] : routes[index] + 2]
                is_marked = (second if first >> 4 == 4 else second >> 4) & 3 == n.ECN_CE
                if is_marked and len(self._marked) < _MOST_KEPT:
                    self._marked[sample.agent, sample.output] += 1
                if sample.drop_reason is not None:
                    drop = _Drop(sample.agent, sample.input, sample.output, sample.drop_reason)
                    if drop in self._dropped or len(self._dropped) < _MOST_KEPT:
                        self._dropped[drop].add(frames, 1)

    def unjudged(self) -> Iterator[Unjudged]:
        for name in sorted(self._with_roce & set(self._closed)):
            reason = f"They are inside {name}, which ibscope does not open."
            yield Unjudged(reason, self._closed[name].count, _CLOSED_ADVICE)
        if self._begun > self._joined:
            yield Unjudged(
                "Some of their IP fragments are missing.", self._begun - self._joined, _FRAGMENT_ADVICE
            )
        if self._bare:
            yield Unjudged("They have no addresses.", self._bare.total(), "Dump whole frames.")

    def amend(self, found: list[Finding]) -> list[Finding]:
        """Returns the findings with ours, which replace those that could only guess at the same thing."""
        has_rdma = all(each.code != "capture-no-rdma" for each in found)
        ours = [*self._wrapped(has_rdma), *self._sampled(), *self.switch_drops()]
        replaced = {each.code for each in ours} | ({"capture-no-rdma"} if self._bare else set())
        if self.is_sampled:  # sFlow keeps only headers, whatever the snapshot, and may skip a direction
            replaced |= {"capture-truncated", "capture-one-way"}
        return [*self._sniffer_drops(), *(each for each in found if each.code not in replaced), *ours]

    def _wrapped(self, has_rdma: bool) -> Iterator[Finding]:
        closed = {
            name: tally for name, tally in self._closed.items() if not has_rdma or name in self._with_roce
        }
        sentences = [
            f"{several(tally.count, 'packet')} cannot be read beyond {name}"
            + (f" ({_ENCRYPTED[name]})" if name in _ENCRYPTED else "")
            + (", though RoCE shows inside." if name in self._with_roce else ", which may hide RDMA.")
            for name, tally in sorted(closed.items(), key=lambda each: -each[1].count)[:_MOST_NAMED]
        ]
        advice = [_CLOSED_ADVICE] if closed else []
        if (incomplete := self._begun - self._joined) > 0:
            sentences.append(
                f"{several(incomplete, 'tunnelled packet')} could not be joined from IP fragments."
            )
            advice.append(_FRAGMENT_ADVICE)
        if self._bare:
            held = _listed([f"{count:,} {name}" for name, count in self._bare.most_common()])
            sentences.append(
                f"The dump starts at the BTH ({held}), so it has no addresses, and no ICRC is checked."
            )
            advice.append("`ibscope read -V` shows the fields. For a diagnosis, dump whole frames.")
        if sentences:
            code, severity = (
                ("capture-wrapped", NOTE) if has_rdma or self._bare else ("capture-no-rdma", WARNING)
            )
            tally = combined(closed.values()) if closed else at_frames()
            yield finding(code, severity, None, tally, " ".join(sentences), " ".join(advice))

    def _sampled(self) -> Iterator[Finding]:
        if not self.is_sampled:
            return
        rates = [f"1 in {rate:,}" for rate in sorted(self._rates - {0})]
        summary = f"{several(self._samples.count, 'RDMA packet')} came by sFlow, "
        summary += f"sampled {_listed(rates)}." if rates else "in drop notifications."
        summary += " Retries, latency and rates cannot be judged from that."
        if self._marked:
            ports = [f"{_port(*port)} ({count:,})" for port, count in self._marked.most_common()]
            summary += f" Samples with a congestion mark left by {_listed(ports)}."
        advice = "To follow a connection packet by packet, mirror its port."
        details = {"sampling_rates": sorted(self._rates - {0})}
        yield finding("capture-sampled", NOTE, None, self._samples, summary, advice, details=details)

    def switch_drops(self) -> Iterator[Finding]:
        for drop, tally in self._dropped.items():
            reason = sflow.DROP_REASONS.get(drop.reason, f"reason {drop.reason}")
            ports = [
                f"{way} ifIndex {index}"
                for way, index in (("from", drop.input), ("to", drop.output))
                if index
            ]
            agent = str(ip_address(drop.agent))
            yield finding(
                "switch-drop",
                WARNING,
                None,
                tally,
                " ".join(
                    [
                        f"{agent} reports by sFlow that it dropped {several(tally.count, 'RDMA packet')}",
                        *ports,
                    ]
                )
                + f": {reason}.",
                _DROP_ADVICE.get(drop.reason, "Read that port's drop counters on the switch."),
                details={"agent": agent, "input": drop.input, "output": drop.output, "reason": drop.reason},
            )

    def _sniffer_drops(self) -> Iterator[Finding]:
        if count := sum(each.count for each in self._file_drops):
            summary = f"The file says that its sniffer dropped {several(count, 'packet')}."
            details = {"dropped_by_sniffer": count}
            yield finding(
                "capture-overrun", NOTE, None, at_frames(count=count), summary, DROP_ADVICE, details=details
            )
