"""Addresses and keys in RDMA-CM's header and in the bodies of management datagrams."""

from ibscope.decode import constants as slot
from ibscope.decode import kinds, packing
from ibscope.decode.headers import addresses
from ibscope.decode.layouts import KINDS
from ibscope.traffic.rewrite import allowed
from ibscope.traffic.rewrite.draft import Draft, Header
from ibscope.traffic.rewrite.roles import Role
from ibscope.wire import mad, offsets
from ibscope.wire import numbers as n

# A notice's details by offset: a role, or a count of bytes that identify nobody.
_Details = dict[int, Role | int]

_BAD_KEY: _Details = {2: Role.LID, 4: Role.LID, 10: 1, 11: Role.QP, 15: Role.QP, 18: Role.GID, 34: Role.GID}
_TRAPS: dict[int, _Details] = {
    **{trap: {6: Role.GID} for trap in range(64, 68)},
    128: {0: Role.LID},
    **{trap: {2: Role.LID, 4: 1} for trap in range(129, 132)},
    144: {2: Role.LID, 4: 8},
    145: {2: Role.LID, 6: Role.GUID},
    256: {2: Role.LID, 4: Role.LID, 6: 8, 14: Role.M_KEY},
    257: _BAD_KEY | {8: Role.P_KEY},
    258: _BAD_KEY | {6: Role.Q_KEY},
    259: {
        0: 2,
        2: Role.LID,
        4: Role.LID,
        6: Role.P_KEY,
        8: 1,
        9: Role.QP,
        13: Role.QP,
        16: Role.GID,
        32: Role.GID,
        48: Role.LID,
        50: 1,
    },
}
_DETAILS_AT = 10
# Records that the decoder does not take apart: the LID, the block's number, and then a table.
_TABLE_RECORDS = {0x30: "SMP_GUID_INFO", 0x33: "SMP_P_KEY_TABLE"}
_TABLE_AT = 8
_DATA_AT, _RECORDS_AT, _RETURN_ROUTE_AT = 64, 56, 192
_HOP_COUNT_AT, _RMPP_FLAGS_AT, _SEGMENT_AT, _STRIDE_AT = 7, 26, 28, 44
_MOST_TRANSFERS = 64

_Parts = list[tuple[int, int]]  # each header's offset and kind


class Management:
    def __init__(self) -> None:
        self._segments: dict[bytes, tuple[int, Header]] = {}  # the latest of each RMPP transfer

    def rewrite(self, draft: Draft) -> None:
        for header in draft.headers(kinds.MAD, slot.LIMIT):
            self._body(header)
        for header in draft.headers(kinds.CM_IP):
            version = header.number(offsets.CM_IP_IPV) >> 4
            if version in (4, 6):
                header.keep(0, 4)
                header.change(*((Role.IPV4, 16, 32) if version == 4 else (Role.GID, 4, 20)))

    def _body(self, header: Header) -> None:
        group, attribute = header.number(offsets.MAD_MGMTCLASS), header.number(offsets.MAD_ATTRIBUTEID, 2)
        if group not in mad.CLASS_HEADERS:
            return
        header.part(n.MAD_HEADER_SIZE, n.MAD_SIZE).edit(KINDS[mad.CLASS_HEADERS[group]])
        parts = _parts(group, attribute)
        data = header.part(_RECORDS_AT if group == mad.SA else _DATA_AT, n.MAD_SIZE)
        stride = 8 * header.number(_STRIDE_AT, 2)
        if (
            group == mad.SA
            and header.number(_RMPP_FLAGS_AT) & mad.RMPP_ACTIVE
            and parts
            and stride > parts[-1][0]
        ):
            self._table(header, parts, stride)
            return
        for at, kind in parts:
            data.part(at, n.MAD_SIZE).edit(kind)
        if parts and attribute == mad.NOTICE and data.number(0) & 0x80:
            for at, part in _TRAPS.get(data.number(4, 2), {}).items():
                if isinstance(part, Role):
                    data.change(part, _DETAILS_AT + at)
                else:
                    data.keep(_DETAILS_AT + at, part)
        if group == mad.DIRECTED:
            for route in (mad.ROUTE_AT, _RETURN_ROUTE_AT):
                header.keep(route, min(header.number(_HOP_COUNT_AT) + 1, mad.ROUTE_SIZE))

    def _table(self, header: Header, parts: _Parts, stride: int) -> None:
        """Edit a table, whose records run on from one RMPP segment into the next, even within a field."""
        draft, size = header.draft, mad.SA_DATA_SIZE
        data, segment = header.part(_RECORDS_AT, size), max(header.number(_SEGMENT_AT, 4), 1)
        transfer = addresses(draft.batch, header.row)[0] + header.read(offsets.MAD_TRANSACTIONID, 8)
        number, earlier = self._segments.pop(transfer, (0, data))
        if number != segment - 1 or not number:
            earlier = data.part(0, 0)
        if not header.number(_RMPP_FLAGS_AT) & mad.RMPP_LAST:
            self._segments[transfer] = segment, data
            if len(self._segments) > _MOST_TRANSFERS:
                del self._segments[next(iter(self._segments))]
        old = earlier.read(0, size) + data.read(0, size)
        for start in range(size - (segment - 1) * size % stride, 2 * size, stride):
            for at, kind in ((start + at, kind) for at, kind in parts if 0 <= start + at < 2 * size):
                new = bytes(allowed.edited(kind, old[at:], draft.changes, draft.hides))
                earlier.write(at, new)
                data.write(max(at - size, 0), new[max(size - at, 0) :])


def _parts(group: int, attribute: int) -> _Parts:
    if group == mad.SA and attribute in _TABLE_RECORDS:
        return [(0, KINDS["SA_PORT_RECORD_ID"]), (_TABLE_AT, KINDS[_TABLE_RECORDS[attribute]])]
    parts, at = [], 0
    for name in mad.PARTS[group].get(attribute, ()):
        parts.append((at, KINDS[name]))
        at += packing.size(KINDS[name])
    return parts
