"""Sorts passing frames into streams, numbers the connections, and finds which stream answers which."""

import zlib
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from ibscope.decode import kinds, packing
from ibscope.native import serial_distance
from ibscope.traffic.endpoints import DATA, SETUP, SIGNAL, Outgoing
from ibscope.traffic.endpoints.packets import shape_of
from ibscope.traffic.generate.link import ANY_PURPOSE, Lane
from ibscope.traffic.impair.choosing import Filters, WireTrigger
from ibscope.traffic.impair.corruption import Spoiler
from ibscope.traffic.impair.faults import ANY, REFUSALS, WireFault
from ibscope.traffic.impair.forgery import Forger, Refuser
from ibscope.traffic.impair.layout import Layout, tcp_data
from ibscope.traffic.peer.live_faults import Watcher
from ibscope.traffic.scenario.plan import Planner
from ibscope.traffic.scenario.schema import Flow, Scenario
from ibscope.traffic.scenario.triggers import Trigger, overlaps
from ibscope.wire import iwarp
from ibscope.wire import numbers as n

MOST_STREAMS = 4096  # the one that has been silent longest is forgotten
ASKING, ANSWERING, OTHER = range(3)
_CM = "cm"
_WATCHED = {
    "request": (ASKING, DATA),
    "response": (ANSWERING, DATA),
    "setup": (ASKING, SETUP),
    "setup-reply": (ANSWERING, SETUP),
}
_PATIENCE_NS = 1_000_000  # for each packet that is to overtake a reordered one
_IN_FLIGHT = 1 << 16  # PSNs; a request farther from the last begins a new connection on the same QP
_CM_ANSWERS = (kinds.CM_MRA, kinds.CM_REJ, kinds.CM_REP, kinds.CM_DREP)
_SYN = 0x02
_T = TypeVar("_T")


@dataclass(eq=False, slots=True)
class Stream:
    """A QP's requests or its responses, one direction of CM or of iWARP's TCP, or all else on a port."""

    side: int  # the port that it arrives on
    role: int
    number: int  # of its connection, from 1; 0 if that is not known
    lane: Lane | None
    notifiers: list[Trigger]  # of CNPs
    refuser: Refuser | None
    watcher: Watcher = field(default_factory=Watcher)
    partner: "Stream | None" = None
    qp: int = 0  # its receiver's
    sender_qp: int | None = None
    forger: Forger | None = None
    last: int | None = None  # the PSN, or the highest TCP sequence number
    reach: int = _IN_FLIGHT


class Streams:
    def __init__(self, faults: Sequence[WireFault], seed: int, hits: Counter[int], filters: Filters) -> None:
        self.connections = 0
        self._faults, self._seed, self._hits, self._filters = faults, seed, hits, filters
        [template] = Planner(Scenario(flows=(Flow(),))).connections()
        self._link, self._spoiler = replace(template, delay=0, frame_ns=_PATIENCE_NS // 2), Spoiler()
        self._streams: dict[Hashable, Stream] = {}
        self._introduced: dict[Hashable, int] = {}  # by CM: the QP that asks, or that sends to a QP
        self._setups = 0

    def sort(self, side: int, frame: bytes, layout: Layout, now: int) -> Stream:
        found = None
        if layout.bth:
            verb, qp = (
                shape_of(frame[layout.bth]).verb,
                int.from_bytes(frame[layout.bth + 5 : layout.bth + 8]),
            )
            psn = int.from_bytes(frame[layout.bth + 9 : layout.bth + 12])
            if verb in (n.VERB_UNKNOWN, n.VERB_CNP):
                pass
            elif qp == n.GENERAL_SERVICES_QP:
                found = self._management(side, frame, layout, now)
            elif verb >= n.VERB_READ_RESPONSE:
                found = self._responses(side, layout, qp, psn, now)
            else:
                found = self._requests(side, layout, qp, psn, now)
                found.last, found.reach = psn, 1 << n.PSN_BITS if verb == n.VERB_READ else _IN_FLIGHT
        elif layout.protocol == n.IP_TCP:
            found = self._iwarp(side, frame, layout, now)
        return found or self._known(side) or self._begin(side, side, OTHER, 0, now)

    def _known(self, key: Hashable) -> Stream | None:
        if stream := self._streams.pop(key, None):
            self._streams[key] = stream
        return stream

    def _requests(self, side: int, layout: Layout, qp: int, psn: int, now: int) -> Stream:
        stream = self._known(key := (ASKING, layout.source, layout.destination, qp))
        if stream and -_IN_FLIGHT < serial_distance(psn, stream.last or 0, n.PSN_BITS) < stream.reach:
            return stream
        if stream and stream.partner:
            stream.partner.partner = None
        self.connections += 1
        stream = self._begin(key, side, ASKING, self.connections, now)
        stream.qp, stream.sender_qp = qp, self._introduced.get(key[1:])
        return stream

    def _responses(self, side: int, layout: Layout, qp: int, psn: int, now: int) -> Stream:
        stream = self._known(key := (ANSWERING, layout.source, layout.destination, qp))
        if stream and stream.partner and self._is_answer(psn, stream.partner):
            return stream
        hosts = (ASKING, layout.destination, layout.source)
        if (theirs := self._introduced.get(key[1:])) is not None:
            keys: list[Hashable] = [(*hosts, theirs)]
        else:
            keys = [each for each in self._streams if isinstance(each, tuple) and each[:3] == hosts]
        asking = [self._streams[each] for each in keys if each in self._streams]
        asking = [each for each in asking if not each.partner and self._is_answer(psn, each)]
        if len(asking) != 1:
            return stream or self._begin(key, side, ANSWERING, 0, now)
        [partner] = asking
        stream = self._begin(key, side, ANSWERING, partner.number, now)
        stream.partner, stream.sender_qp, partner.partner, partner.sender_qp = partner, partner.qp, stream, qp
        return stream

    @staticmethod
    def _is_answer(psn: int, asking: Stream) -> bool:
        return -_IN_FLIGHT < serial_distance(psn, asking.last or 0, n.PSN_BITS) < asking.reach

    def _management(self, side: int, frame: bytes, layout: Layout, now: int) -> Stream | None:
        mad = frame[layout.bth + shape_of(frame[layout.bth]).size : layout.end]
        if len(mad) < n.MAD_SIZE:
            return None
        header = packing.unpack(kinds.MAD, mad)
        kind = kinds.CM_REQ + header["attributeid"] - n.CM_REQ
        if header["mgmtclass"] != n.CLASS_CM or not kinds.CM_REQ <= kind <= kinds.CM_DREP:
            return None
        said, hosts = packing.unpack(kind, mad, n.MAD_HEADER_SIZE), (layout.source, layout.destination)
        asker = (_CM, *hosts[::-1], said.get("remote_id"))
        role = ANSWERING if kind in _CM_ANSWERS else ASKING
        stream = self._known(key := (_CM, *hosts, said["local_id"], role))
        if stream:
            return stream
        number = self._introduced.get((*asker, "number"), 0)
        if kind == kinds.CM_REQ:
            number = self._setups = self._setups + 1
            _remember(self._introduced, (*key[:4], "qp"), said["qpn"])
        elif kind == kinds.CM_REP and (qp := self._introduced.get((*asker, "qp"))) is not None:
            for towards, other in (((*hosts, qp), said["qpn"]), ((*hosts[::-1], said["qpn"]), qp)):
                _remember(self._introduced, towards, other)
                for old in (ASKING, ANSWERING):
                    self._streams.pop((old, *towards), None)
        _remember(self._introduced, (*key[:4], "number"), number)
        return self._begin(key, side, role, number, now)

    def _iwarp(self, side: int, frame: bytes, layout: Layout, now: int) -> Stream | None:
        """TCP is taken for iWARP from its MPA request on."""
        at = layout.transport
        ends = (layout.source, frame[at : at + 2]), (layout.destination, frame[at + 2 : at + 4])
        if frame[at + 13] & _SYN:
            self._streams.pop(ends, None)
        stream = self._known(ends)
        if not stream and frame.startswith(iwarp.REQUEST_KEY, tcp_data(frame, layout)):
            self.connections += 1
            stream = self._begin(ends, side, ASKING, self.connections, now, is_tcp=True)
            stream.partner = self._begin(ends[::-1], 1 - side, ANSWERING, self.connections, now, is_tcp=True)
            stream.partner.partner = stream
        return stream

    def _begin(
        self, key: Hashable, side: int, role: int, number: int, now: int, is_tcp: bool = False
    ) -> Stream:
        salt = zlib.crc32(repr((self._seed, number, role, side)).encode())
        on_link: list[tuple[int, Trigger]] = []
        notifiers: list[Trigger] = []
        refusals: list[Trigger] = []
        for index, fault in enumerate(self._faults):
            watched, purpose = (role, ANY_PURPOSE) if fault.on == ANY else _WATCHED[fault.on]
            if watched != role or not _is_meant(fault, role, number, is_tcp):
                continue
            until = None if fault.until is None else fault.until + now
            timed = replace(fault, at=fault.at + now, until=until)
            trigger = WireTrigger(timed, index, salt, self._hits, self._filters)
            if fault.kind == "cnp":
                notifiers.append(trigger)
            elif fault.kind in REFUSALS:
                refusals.append(trigger)
            else:
                on_link.append((purpose, trigger))
        lane = Lane(self._link, on_link, self._spoiler) if on_link else None
        stream = Stream(side, role, number, lane, notifiers, Refuser(refusals) if refusals else None)
        _remember(self._streams, key, stream)
        return stream


def _is_meant(fault: WireFault, role: int, number: int, is_tcp: bool) -> bool:
    """As in a scenario, a count means the first connection. A PSN or a filter says enough by itself."""
    if (role == OTHER and not fault.filter) or ((is_tcp or role == OTHER) and (fault.psn or fault.message)):
        return False
    is_first_only = (fault.packet or fault.message) and not fault.filter
    return overlaps(fault.qp, number, number) if fault.qp else number == 1 or not is_first_only


def _remember(table: dict[Hashable, _T], key: Hashable, value: _T) -> None:
    table.pop(key, None)
    table[key] = value
    if len(table) > MOST_STREAMS:
        del table[next(iter(table))]


def described(stream: Stream, frame: bytes, layout: Layout) -> Outgoing:
    if stream.role == OTHER:
        return Outgoing(frame, SIGNAL)
    if layout.bth:
        return stream.watcher.described(frame, layout.bth)
    data, sequence = (
        tcp_data(frame, layout),
        int.from_bytes(frame[layout.transport + 4 : layout.transport + 8]),
    )
    if data == layout.end:
        return Outgoing(frame, DATA if stream.role == ANSWERING else SIGNAL, sequence)
    is_repeat = stream.last is not None and serial_distance(sequence, stream.last, 32) < 0
    stream.last = stream.last if is_repeat else sequence + layout.end - data
    is_startup = frame.startswith((iwarp.REQUEST_KEY, iwarp.REPLY_KEY), data)
    return Outgoing(frame, SETUP if is_startup else DATA, sequence, 0, is_repeat)
