"""Subnet management and administration, performance management and congestion control."""

from ibscope.decode import packing
from ibscope.decode.dispatch.message import Message
from ibscope.decode.dispatch.protocol import MADS, Malformed, Protocol
from ibscope.decode.layouts import KINDS, SIZES
from ibscope.decode.protocols.common.management_phrases import PHRASES
from ibscope.wire import mad
from ibscope.wire import numbers as n

TABLE_BYTES = 256 << 10  # of one RMPP transfer
TABLES_AT_ONCE = 8  # between two hosts

_PARTS = {
    (group, attribute): tuple(KINDS[name] for name in parts)
    for group, attributes in mad.PARTS.items()
    for attribute, parts in attributes.items()
}
_BYTES, _SA = KINDS["MAD_ATTRIBUTE"], KINDS["SA"]
_RMPP_FLAGS_AT = packing.place_of(_SA, "rmpp_flags").start
# What lies before a log's events, their kind and their number
_LOGS = {mad.SWITCH_LOG: (36, KINDS["CC_SWITCH_EVENT"], 15), mad.CA_LOG: (8, KINDS["CC_CA_EVENT"], 13)}


class Management(Protocol):
    name = "management"
    title = "MAD"
    rides = MADS
    phrases = PHRASES

    def recognises(self, message: Message) -> bool:
        return message.data[0] == mad.BASE_VERSION and message.data[1] in mad.CLASS_HEADERS

    def dissect(self, message: Message) -> None:
        header = message.peek(n.MAD_HEADER_SIZE)
        group, attribute = header[1], header[16] << 8 | header[17]
        parts = _PARTS.get((group, attribute), ())
        message.skip(n.MAD_HEADER_SIZE)
        if group == mad.CONGESTION and attribute == mad.CONGESTION_LOG:
            _log(message)
        elif group == mad.SA:
            _administration(message, header, parts)
        else:
            message.take(KINDS[mad.CLASS_HEADERS[group]])
            is_smp = group in (mad.SUBNET, mad.DIRECTED)
            if is_smp and header[3] == mad.GET and attribute != mad.SM_INFO:
                parts = ()  # the data means nothing, and tools leave old answers in it
            _attribute(message, parts, mad.SMP_DATA_SIZE if is_smp else n.MAD_SIZE - message.at)
            if group == mad.DIRECTED:
                _route(message, hops=header[7])


def _attribute(message: Message, parts: tuple[int, ...], room: int) -> None:
    for kind in parts:
        message.take(kind)
    if not parts:
        message.take(_BYTES, room)


def _route(message: Message, hops: int) -> None:
    if hops >= mad.ROUTE_SIZE:
        raise Malformed
    message.at = mad.ROUTE_AT
    message.peek(hops + 1)  # part of a route would name another node
    message.take(KINDS["SMP_ROUTE"], hops + 1)


def _log(message: Message) -> None:
    before, kind, count = _LOGS.get(message.read(KINDS["CC_LOG"])["logtype"], (0, 0, 0))
    message.skip(before)
    for _ in range(count):
        if any(message.peek(SIZES[kind])):
            message.take(kind)
        else:
            message.skip(SIZES[kind])


def _administration(message: Message, header: bytes, parts: tuple[int, ...]) -> None:
    at = message.take(_SA)
    if not message.data[at + _RMPP_FLAGS_AT] & mad.RMPP_ACTIVE:
        _attribute(message, parts, mad.SA_DATA_SIZE)
        return
    sa = packing.Fields(_SA, message.data[at : message.at])
    if sa["rmpp_type"] != mad.RMPP_DATA:
        return
    is_last = sa["rmpp_flags"] & mad.RMPP_LAST
    size = sa["length"] - mad.SA_HEADER_SIZE if is_last else mad.SA_DATA_SIZE
    if is_last and not sa["length"]:  # a sender need not state it, and then where the records end is unknown
        message.take(_BYTES, mad.SA_DATA_SIZE)
        return
    if not 0 <= size <= mad.SA_DATA_SIZE:
        raise Malformed
    if not (is_last and sa["segment"] == 1):
        table = _collect(message, message.source + header[8:16], sa["segment"], size, is_last)
        if table is None:
            message.take(_BYTES, size)
            return
        message.become(table)
        size = len(table)
    _records(message, parts, size, 8 * sa["attributeoffset"])


def _collect(message: Message, transfer: bytes, segment: int, size: int, is_last: bool) -> bytes | None:
    """Stores an RMPP segment, and returns the table once it is whole. A segment out of turn is dropped."""
    if message.at + size > len(message.data):
        return None
    tables: dict[bytes, list[bytes]] = message.shared
    if segment == 1:
        tables.setdefault(transfer, [])
        if len(tables) > TABLES_AT_ONCE:
            del tables[next(iter(tables))]
    segments = tables.get(transfer)
    if segments is None or segment != len(segments) + 1:
        return None
    segments.append(message.peek(size))
    if is_last or segment * mad.SA_DATA_SIZE >= TABLE_BYTES:
        del tables[transfer]
    return b"".join(segments) if is_last else None


def _records(message: Message, parts: tuple[int, ...], size: int, stride: int) -> None:
    needed = sum(SIZES[kind] for kind in parts)
    if not parts or stride < needed:  # as from an SA that predates the record's last fields
        message.take(_BYTES, size)
        return
    for start in range(message.at, message.at + size - needed + 1, stride):
        message.at = start
        _attribute(message, parts, 0)


PROTOCOLS = [Management()]
