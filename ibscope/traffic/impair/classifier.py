"""Sorts passing frames into streams, numbers the connections, and finds which stream answers which."""

import zlib
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from ibscope.decode import kinds, packing
from ibscope.native import be24
from ibscope.traffic.endpoints import DATA, SETUP, SIGNAL, Outgoing
from ibscope.traffic.endpoints.packets import shape_of
from ibscope.traffic.generate.link import ANY_PURPOSE, Lane
from ibscope.traffic.impair.choosing import Filters, WireTrigger
from ibscope.traffic.impair.corruption import Spoiler
from ibscope.traffic.impair.faults import ANY, REFUSALS, WireFault
from ibscope.traffic.impair.forgery import Forger, Refuser
from ibscope.traffic.peer.frame_classifier import FrameClassifier
from ibscope.traffic.peer.live_faults import without_delay
from ibscope.traffic.scenario.plan import Planner
from ibscope.traffic.scenario.schema import Flow, Scenario
from ibscope.traffic.scenario.triggers import Trigger, overlaps
from ibscope.wire import iwarp, offsets
from ibscope.wire import numbers as n
from ibscope.wire.inet import Layout, tcp_data
from ibscope.wire.psn import PSN_COUNT, PSN_IN_FLIGHT, psn_distance

MOST_STREAMS = 4096  # Beyond this, the stream that has been silent longest is forgotten.
ASKING, ANSWERING, OTHER = range(3)
_CM = "cm"
_WATCHED = {
    "request": (ASKING, DATA),
    "response": (ANSWERING, DATA),
    "setup": (ASKING, SETUP),
    "setup-reply": (ANSWERING, SETUP),
}
_CM_ANSWERS = (kinds.CM_MRA, kinds.CM_REJ, kinds.CM_REP, kinds.CM_DREP)
_TCP_FLAGS_AT = 13
_T = TypeVar("_T")


@dataclass(eq=False, slots=True)
class Stream:
    """A QP's requests or its responses, one direction of CM or iWARP, or all other frames on a port."""

    side: int  # the port that it arrives on
    role: int
    number: int  # Its connection's number, from 1, or 0 if that is not known.
    lane: Lane | None
    notifiers: list[Trigger]  # The triggers that forge CNPs.
    refuser: Refuser | None
    classifier: FrameClassifier = field(default_factory=FrameClassifier)
    partner: "Stream | None" = None
    qp: int = 0  # The destination QP.
    sender_qp: int | None = None
    forger: Forger | None = None
    last_psn: int = 0
    reach: int = PSN_IN_FLIGHT  # how far ahead of `last_psn` the connection's next PSN can be

    def is_near(self, psn: int) -> bool:
        """Return whether the PSN fits this connection. A farther one begins another on the same QP."""
        return -PSN_IN_FLIGHT < psn_distance(psn, self.last_psn) < self.reach

    def describe(self, frame: bytes, layout: Layout) -> Outgoing:
        if self.role == OTHER:
            return Outgoing(frame, SIGNAL)
        if layout.bth:
            return self.classifier.roce(frame, layout.bth)
        return self.classifier.iwarp(frame, layout, self.role == ANSWERING)


class Streams:
    def __init__(self, faults: Sequence[WireFault], seed: int, hits: Counter[int], filters: Filters) -> None:
        self.connections = 0
        self._faults, self._seed, self._hits, self._filters = faults, seed, hits, filters
        [template] = Planner(Scenario(flows=(Flow(),))).connections()
        self._link, self._spoiler = without_delay(template), Spoiler()
        self._streams: dict[Hashable, Stream] = {}
        self._introduced: dict[Hashable, int] = {}  # The QP and connection numbers learnt from CM.
        self._setups = 0

    def sort(self, side: int, frame: bytes, layout: Layout, now: int) -> Stream:
        found = None
        if layout.bth:
            verb = shape_of(frame[layout.bth]).verb
            qp, psn = be24(frame, layout.bth + offsets.BTH_DESTQP), be24(frame, layout.bth + offsets.BTH_PSN)
            if verb in (n.VERB_UNKNOWN, n.VERB_CNP):
                pass
            elif qp == n.GENERAL_SERVICES_QP:
                found = self._management(side, frame, layout, now)
            elif verb >= n.VERB_READ_RESPONSE:
                found = self._responses(side, layout, qp, psn, now)
            else:
                found = self._requests(side, layout, qp, psn, now)
                found.last_psn, found.reach = psn, PSN_COUNT if verb == n.VERB_READ else PSN_IN_FLIGHT
        elif layout.protocol == n.IP_TCP:
            found = self._iwarp(side, frame, layout, now)
        return found or self._known(side) or self._begin(side, side, OTHER, 0, now)

    def _known(self, key: Hashable) -> Stream | None:
        if stream := self._streams.pop(key, None):
            self._streams[key] = stream
        return stream

    def _requests(self, side: int, layout: Layout, qp: int, psn: int, now: int) -> Stream:
        stream = self._known(key := (ASKING, layout.source, layout.destination, qp))
        if stream and stream.is_near(psn):
            return stream
        if stream and stream.partner:
            stream.partner.partner = None
        self.connections += 1
        stream = self._begin(key, side, ASKING, self.connections, now)
        stream.qp, stream.sender_qp = qp, self._introduced.get(key[1:])
        return stream

    def _responses(self, side: int, layout: Layout, qp: int, psn: int, now: int) -> Stream:
        stream = self._known(key := (ANSWERING, layout.source, layout.destination, qp))
        if stream and stream.partner and stream.partner.is_near(psn):
            return stream
        hosts = (ASKING, layout.destination, layout.source)
        if (theirs := self._introduced.get(key[1:])) is not None:
            keys: list[Hashable] = [(*hosts, theirs)]
        else:
            keys = [each for each in self._streams if isinstance(each, tuple) and each[:3] == hosts]
        asking = [self._streams[each] for each in keys if each in self._streams]
        asking = [each for each in asking if not each.partner and each.is_near(psn)]
        if len(asking) != 1:
            return stream or self._begin(key, side, ANSWERING, 0, now)
        [partner] = asking
        stream = self._begin(key, side, ANSWERING, partner.number, now)
        stream.partner, stream.sender_qp, partner.partner, partner.sender_qp = partner, partner.qp, stream, qp
        return stream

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
        """Return the stream of a TCP segment, if its connection has sent an MPA request."""
        at = layout.transport
        ends = (layout.source, frame[at : at + 2]), (layout.destination, frame[at + 2 : at + 4])
        if frame[at + _TCP_FLAGS_AT] & n.TCP_SYN:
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
    """Return whether a fault applies to a stream.

    As in a scenario, a packet or message number without a QP or a filter means the first connection.
    """
    if (role == OTHER and not fault.filter) or ((is_tcp or role == OTHER) and (fault.psn or fault.message)):
        return False
    is_first_only = (fault.packet or fault.message) and not fault.filter
    return overlaps(fault.qp, number, number) if fault.qp else number == 1 or not is_first_only


def _remember(table: dict[Hashable, _T], key: Hashable, value: _T) -> None:
    table.pop(key, None)
    table[key] = value
    if len(table) > MOST_STREAMS:
        del table[next(iter(table))]
