"""Follows the packets that bring IPoIB up: joins, address resolution, path queries and CM."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ibscope.analysis.arrays import Integers
from ibscope.analysis.protocols.ipoib.subnet import MOST_ENTRIES, Group, Join, Key, PathQuery, Subnet
from ibscope.analysis.tracking.tables import keep_latest
from ibscope.decode import constants as slot
from ibscope.decode import kinds, packing, text
from ibscope.decode.batch import Batch, Mask
from ibscope.decode.field import slices
from ibscope.decode.headers import address_lists, read_columns
from ibscope.decode.layouts import KINDS, SIZES
from ibscope.native import be16
from ibscope.wire import groups, mad, names, offsets

ASKS, ANSWERS, REQUESTS, ACCEPTS, REJECTS, CONFIRMS, CLOSES = (
    "asks",
    "answers",
    "REQ",
    "REP",
    "REJ",
    "RTU",
    "DREQ",
)
_SA, _MEMBER, _PATH, _PRIVATE = (
    KINDS[each] for each in ("SA", "SA_MC_MEMBER_RECORD", "SA_PATH_RECORD", "IPOIB_CM")
)
OPENERS = frozenset((_MEMBER, _PATH, _PRIVATE, kinds.ARP_IPOIB, kinds.ND_OPTION_IPOIB))
SEQUELS = frozenset((kinds.CM_REJ, kinds.CM_RTU, kinds.CM_DREQ))
_CONTEXT = (kinds.LRH, kinds.GRH, kinds.BTH, kinds.MAD, kinds.CM_REQ, kinds.CM_REP, kinds.ICMPV6, _SA)
_CONNECTED_FLAGS = 0xC0
_SOLICITATION, _ADVERTISEMENT, _REDIRECT = 135, 136, 137
_EXACTLY, _JOIN_MTU = 2, 0x30
_PATH_ENDS, _PATH_NOT_IPOIB = 0x0C, 0x3_0003  # in the component mask: both GIDs; a service or an MTU
_RETRY_NS = 10_000_000  # anything sooner is a mirror's copy


class _Frame(NamedTuple):
    number: int
    time: int
    source_lid: int | None
    destination_lid: int | None
    partition: int
    addresses: tuple[bytes, bytes]
    headers: dict[int, bytes]

    def read(self, kind: int) -> packing.Fields:
        return packing.Fields(kind, self.headers[kind])


def _frames(batch: Batch, rows: Integers) -> Iterator[_Frame]:
    few = batch.take(rows)
    spans = few.spans[np.isin(few.spans[:, slot.KIND], [*OPENERS, *SEQUELS, *_CONTEXT])]
    spans = spans[spans[:, slot.STOP] - spans[:, slot.START] >= np.take(SIZES, spans[:, slot.KIND])]
    kind, row, start, stop = spans[np.argsort(-spans[:, slot.START]), : slot.STOP + 1].T
    by_frame: list[dict[int, bytes]] = [{} for _ in rows]
    for at, each, header in zip(
        row.tolist(), kind.tolist(), slices(batch, start, stop).tolist(), strict=True
    ):
        by_frame[at][each] = header  # The outermost of a kind comes last, and stays.
    ends = zip(*address_lists(batch, rows), strict=True)
    for number, time, addresses, headers in zip(
        few.numbers.tolist(), few.times.tolist(), ends, by_frame, strict=True
    ):
        lrh, bth = headers.get(kinds.LRH), headers.get(kinds.BTH)
        source, destination = (
            (be16(lrh, offsets.LRH_SLID), be16(lrh, offsets.LRH_DLID)) if lrh else (None, None)
        )
        partition = be16(bth, offsets.BTH_P_KEY) & 0x7FFF if bth else 0
        yield _Frame(number, time, source, destination, partition, addresses, headers)


def _having(batch: Batch, wanted: Iterable[int]) -> Mask:
    """The frames with a header of one of these kinds."""
    found = np.zeros(len(batch), bool)
    found[batch.spans[np.isin(batch.spans[:, slot.KIND], list(wanted)), slot.ROW]] = True
    return found


def _mtu(code: int) -> int | None:
    return 128 << code if code in names.MTUS else None


class Control:
    def __init__(self, subnet: Subnet) -> None:
        self._subnet = subnet
        # By LID and transaction
        self._questions: dict[tuple[int | None, int], Join | PathQuery] = OrderedDict()
        # A LID and a CM ID give the connection's two ends, that LID's first.
        self._connections: dict[tuple[int | None, int], tuple[Key, Key]] = OrderedDict()

    @property
    def kinds(self) -> frozenset[int]:
        return OPENERS | SEQUELS if self._connections else OPENERS

    def observe(self, batch: Batch, is_sound: Mask) -> None:
        handlers: dict[int, Callable[[_Frame], None]] = {
            _MEMBER: self._membership,
            _PATH: self._path,
            kinds.ARP_IPOIB: self._arp,
            kinds.ND_OPTION_IPOIB: self._discovery,
            _PRIVATE: self._connection,
            **dict.fromkeys(SEQUELS, self._sequel),
        }
        wanted = OPENERS | SEQUELS if _PRIVATE in batch.kinds else self.kinds
        is_wanted = _having(batch, wanted - {_PATH}) | self._path_messages(batch)
        is_roce = (batch.facts[:, slot.LRH] == 0) & _having(batch, [kinds.BTH])  # which has no IPoIB
        for frame in _frames(batch, np.flatnonzero(is_wanted & is_sound & ~is_roce)):
            for kind in frame.headers.keys() & handlers.keys():
                handlers[kind](frame)

    def _path_messages(self, batch: Batch) -> Mask:
        """The frames with a PathRecord that IPoIB asks for, or that may answer it."""
        is_ours, is_answer = np.zeros((2, len(batch)), bool)
        if _PATH not in batch.kinds:
            return is_ours
        found, [components] = read_columns(batch, _SA, "componentmask")
        is_ours[batch.spans[found, slot.ROW]] = components & (_PATH_ENDS | _PATH_NOT_IPOIB) == _PATH_ENDS
        found, [methods, transactions] = read_columns(batch, kinds.MAD, "method transactionid")
        rows = batch.spans[found, slot.ROW]
        is_ours[rows] &= methods == mad.GET
        # A join can be answered with a path, and is then forgotten.
        may_ask = is_ours[rows] | (methods == mad.SET)
        asked = np.array([transaction for _, transaction in self._questions], np.uint64)
        is_asked = np.isin(transactions, np.append(asked, transactions[may_ask]))
        is_answer[rows] = is_asked & (methods == mad.GET | mad.RESPONSE)
        return np.asarray((is_ours | is_answer) & _having(batch, [_PATH]))

    def _announced(self, frame: _Frame, flags: int, qp: int, gid: bytes, address: str) -> Key:
        interface = self._subnet.interface((gid, frame.partition), frame.source_lid)
        interface.qp, interface.offers_connected = qp, bool(flags & _CONNECTED_FLAGS)
        interface.last_sent = frame.number
        interface.add_address(address)
        return interface.key

    def _note_group(self, frame: _Frame) -> None:
        if kinds.GRH in frame.headers and groups.group_of(mgid := frame.headers[kinds.GRH][-16:]):
            group = self._subnet.entry(self._subnet.groups, mgid, Group)
            group.mlid = group.mlid or frame.destination_lid

    def _arp(self, frame: _Frame) -> None:
        arp = frame.read(kinds.ARP_IPOIB)
        own, other = text.ipv4(arp["psrc"]), text.ipv4(arp["pdst"])
        self._note_group(frame)
        sender = self._announced(frame, arp["src_flags"], arp["src_qpn"], arp["src_gid"], own)
        if own != other and arp["opcode"] == 1:
            self._subnet.step(sender, other, ASKS, frame.number, other)
        elif own != other and arp["opcode"] == 2 and arp["dst_gid"][0] not in (0, 0xFF):
            asker = self._subnet.interface((arp["dst_gid"], frame.partition))
            asker.add_address(other)
            self._subnet.step(sender, asker.key, ANSWERS, frame.number, own)

    def _discovery(self, frame: _Frame) -> None:
        message, option = frame.headers.get(kinds.ICMPV6, b""), frame.read(kinds.ND_OPTION_IPOIB)
        if not message or message[0] == _REDIRECT:  # which names a third host
            return
        target, (source, destination) = (
            text.ipv6(message[offsets.ICMPV6_TGT :][:16]),
            map(text.ipv6, frame.addresses),
        )
        self._note_group(frame)
        own = target if message[0] == _ADVERTISEMENT else source
        sender = self._announced(frame, option["link_flags"], option["link_qpn"], option["link_gid"], own)
        if message[0] == _SOLICITATION:
            self._subnet.step(sender, target, ASKS, frame.number, target)
        elif message[0] == _ADVERTISEMENT and not destination.startswith("ff"):
            self._subnet.step(sender, destination, ANSWERS, frame.number, target)

    def _connection(self, frame: _Frame) -> None:
        if kinds.CM_REQ in frame.headers:
            message, step = frame.read(kinds.CM_REQ), REQUESTS
            own, other = (
                (message[f"prim_{end}_gid"], message["p_key"] & 0x7FFF) for end in ("local", "remote")
            )
            self._subnet.interface(other, message["prim_remote_lid"]).qp = message["service_id"] & 0xFFFFFF
        elif kinds.CM_REP in frame.headers:
            message, step = frame.read(kinds.CM_REP), ACCEPTS
            if not (ends := self._connections.get((frame.destination_lid, message["remote_id"]))):
                return
            other, own = ends
        else:  # --decode-as can find it in MPA's start-up
            return
        keep_latest(self._connections, (frame.source_lid, message["local_id"]), (own, other), MOST_ENTRIES)
        private, interface = frame.read(_PRIVATE), self._subnet.interface(own, frame.source_lid)
        size = private["receive_size"]
        interface.has_resized |= interface.receive_size not in (None, size)
        interface.qp, interface.offers_connected = private["qpn"], True
        interface.receive_size, interface.receive_frame = size, frame.number
        self._subnet.step(own, other, step, frame.number, f"{max(size - groups.ENCAPSULATION_SIZE, 0):,}")

    def _sequel(self, frame: _Frame) -> None:
        [kind] = SEQUELS & frame.headers.keys()
        message = frame.read(kind)
        if ends := self._connections.get((frame.destination_lid, message["remote_id"])):
            reason = message["reason"] if kind == kinds.CM_REJ else None
            detail = "" if reason is None else names.REJECT_REASONS.get(reason, f"reason {reason}")
            step = {kinds.CM_REJ: REJECTS, kinds.CM_RTU: CONFIRMS, kinds.CM_DREQ: CLOSES}[kind]
            self._subnet.step(ends[1], ends[0], step, frame.number, detail)

    def _asked(self, frame: _Frame, header: packing.Fields, question: Join | PathQuery) -> None:
        keep_latest(self._questions, (frame.source_lid, header["transactionid"]), question, MOST_ENTRIES)
        question.requests.add([frame.number])

    def _membership(self, frame: _Frame) -> None:
        header, record, subnet = frame.read(kinds.MAD), frame.read(_MEMBER), self._subnet
        mgid, method = record["mgid"], header["method"]
        if method == mad.GET | mad.RESPONSE:
            join = self._questions.pop((frame.destination_lid, header["transactionid"]), None)
            if isinstance(join, Join):
                self._join_answered(join, header["status"], frame.number)
            if not header["status"] and groups.group_of(mgid):
                group, mtu = subnet.entry(subnet.groups, mgid, Group), _mtu(record["mtu"])
                group.has_resized |= group.mtu not in (None, mtu)
                group.mtu, group.mlid, group.q_key = mtu, record["mlid"], record["q_key"]
                group.rate, group.frame = record["rate"], frame.number
        elif method in (mad.SET, mad.DELETE) and groups.group_of(mgid):
            subnet.interface((record["portgid"], groups.partition_of(mgid)), frame.source_lid)
            subnet.entry(subnet.groups, mgid, Group)
            join = subnet.entry(subnet.joins, (record["portgid"], mgid), Join)
            if method == mad.DELETE:
                join.leaves.add([frame.number])
                join.tries, join.last_leave = 0, frame.number
                return
            self._asked(frame, header, join)
            is_exact = (
                frame.read(_SA)["componentmask"] & _JOIN_MTU == _JOIN_MTU
                and record["mtuselector"] == _EXACTLY
            )
            join.state, join.demanded_mtu = record["joinstate"], _mtu(record["mtu"]) if is_exact else None
            if not join.tries or frame.time - join.last_try_ns >= _RETRY_NS:
                join.tries, join.last_try_ns = join.tries + 1, frame.time
                join.last_failure = frame.number if join.is_unanswered else join.last_failure

    def _join_answered(self, join: Join, status: int, frame: int) -> None:
        if not status:
            join.grants.add([frame])
            join.tries, join.last_grant = 0, frame
        elif status & ~(mad.BUSY | mad.REDIRECT):  # those two only put it off
            join.refusals.add([frame])
            join.tries, join.status, join.last_failure = 0, status, frame

    def _path(self, frame: _Frame) -> None:
        header, record, subnet = frame.read(kinds.MAD), frame.read(_PATH), self._subnet
        if header["method"] == mad.GET:
            key = (record["sgid"], record["p_key"] & 0x7FFF), record["dgid"]
            self._asked(frame, header, subnet.entry(subnet.paths, key, PathQuery))
        elif header["method"] == mad.GET | mad.RESPONSE:
            query = self._questions.pop((frame.destination_lid, header["transactionid"]), None)
            if isinstance(query, PathQuery) and header["status"]:
                query.refusals.add([frame.number])
                query.status = header["status"]
            elif isinstance(query, PathQuery):
                query.answers.add([frame.number])
                query.mtu, query.lid, query.sl = _mtu(record["mtu"]), record["dlid"], record["sl"]
                query.frame = frame.number
