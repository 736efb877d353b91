"""A batch's bytes while they are being rewritten."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ibscope.decode import constants as slot
from ibscope.decode import gather, kinds
from ibscope.decode.batch import Batch
from ibscope.decode.layouts import HEADER_SIZES, OPCODE_TABLE, SIZES
from ibscope.traffic.rewrite import allowed, edits
from ibscope.traffic.rewrite.roles import PLACES, Changes, Role, offset
from ibscope.wire import numbers as n
from ibscope.wire import offsets

# What anonymising leaves of each header, before its addresses and keys are replaced. Of any other, nothing.
_KEPT_WHOLE = """FLOW_CONTROL LRH RWH GRH BTH RDETH DETH XRCETH RETH AETH FETH PAUSE PFC IPOIB ARP_IPOIB
    ND_OPTION_IPOIB MAD CM_REQ CM_MRA CM_REP CM_RTU CM_DREQ CM_DREP CM_SIDR_REQ CM_LAP MPA_REQUEST MPA_REPLY
    MPA_ENHANCED FPDU DDP_TAGGED DDP_UNTAGGED READ_REQUEST TERMINATE ERF
    MRC_BTH METH TSETH SETH NETH PETH ERTH EETH
    OPA_CAPTURE OPA_9B OPA_16B OPA_9B_BTH OPA_16B_BTH OPA_MANAGEMENT OPA_MAD"""
_KEPT_PARTS = {
    kinds.ETHERNET: 14,
    kinds.VLAN: 4,
    kinds.SERVICE_VLAN: 4,
    kinds.COOKED: 6,
    kinds.COOKED_2: 12,
    kinds.LOOPBACK: 4,
    kinds.ARP: 8,
    kinds.IPV4: 20,
    kinds.IPV6: 40,
    kinds.IPV6_EXTENSION: 4,
    kinds.ICMP: 4,
    kinds.ICMPV6: 4,
    kinds.ND_OPTION: 2,
    kinds.UDP: 8,
    kinds.TCP: 20,
    kinds.GRE: 16,
    kinds.ERSPAN_2: 8,
    kinds.ERSPAN_3: 12,
    kinds.VXLAN: 8,
    kinds.GENEVE: 8,
    kinds.MPLS: 4,
    kinds.VNTAG: 6,
    kinds.ARISTA: 14,
    kinds.SFLOW: 8,
    kinds.DCETH: 4,
    kinds.OPA_TAIL: 1,
    kinds.CM_REJ: offset(kinds.CM_REJ, "info"),
    kinds.CM_APR: offset(kinds.CM_APR, "info"),
    kinds.CM_SIDR_REP: offset(kinds.CM_SIDR_REP, "info"),
    kinds.ATOMIC_REQUEST: offset(kinds.ATOMIC_REQUEST, "stag"),
    kinds.ATOMIC_RESPONSE: offset(kinds.ATOMIC_RESPONSE, "original_value"),
}
_KEPT = np.zeros(kinds.COUNT, np.int32)
_KEPT[list(_KEPT_PARTS)] = list(_KEPT_PARTS.values())
for _kind in (getattr(kinds, name) for name in _KEPT_WHOLE.split()):
    _KEPT[_kind] = HEADER_SIZES[_kind]


class Draft:
    """A batch under edit. Edits read `old` and write `new`, which starts as mostly zeros if it `hides`."""

    def __init__(self, batch: Batch, changes: Changes, hides: bool) -> None:
        self.decoded = batch
        self.batch = batch = batch.without_upper_layers()
        self.changes = changes
        self.hides = hides
        self.old = batch.data
        self.new = edits.headers_only(self.old, batch.spans, _KEPT) if hides else bytearray(self.old)
        self._spans: dict[int, NDArray[np.int32]] = {}

    def spans(self, kind: int) -> NDArray[np.int32]:
        if kind not in self._spans:
            spans = self.decoded.spans
            is_present = kind in self.decoded.kinds
            self._spans[kind] = spans.take(gather.find(spans, kind, 0), axis=0) if is_present else spans[:0]
        return self._spans[kind]

    def headers(self, kind: int, end: int = slot.STOP) -> Iterator["Header"]:
        for row, start, stop in self.spans(kind)[:, [slot.ROW, slot.START, end]].tolist():
            yield Header(self, row, start, stop)

    def change_declared_fields(self) -> None:
        for role, change in self.changes.items():
            for kind, at in PLACES.get(role, ()):
                if kind in self.batch.kinds:
                    edits.substitute(self.old, self.new, *_bounds(self.spans(kind), at), role.size, change)

    def shift_psns(self, amount: int) -> None:
        spans = self.spans(kinds.BTH)
        verbs = OPCODE_TABLE[np.frombuffer(self.old, np.uint8)[spans[:, slot.START]], slot.OPCODE_VERB]
        edits.add_to_psns(self.new, *_bounds(spans[verbs != n.VERB_CNP], offsets.BTH_PSN), amount)


def _bounds(spans: NDArray[np.int32], at: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    return spans[:, slot.START].astype(np.int64) + at, spans[:, slot.STOP].astype(np.int64)


class Header:
    """One header of irregular layout. Offsets count from its start, and nothing reaches past its end."""

    __slots__ = ("draft", "row", "start", "stop")

    def __init__(self, draft: Draft, row: int, start: int, stop: int) -> None:
        self.draft, self.row, self.start, self.stop = draft, row, start, stop

    def __len__(self) -> int:
        return max(self.stop - self.start, 0)

    def part(self, at: int, size: int) -> "Header":
        return Header(self.draft, self.row, self.start + at, min(self.start + at + size, self.stop))

    def read(self, at: int, size: int) -> bytes:
        at += self.start
        return bytes(self.draft.old[at : min(at + size, self.stop)]).ljust(size, b"\0")

    def number(self, at: int, size: int = 1) -> int:
        return int.from_bytes(self.read(at, size))

    def write(self, at: int, value: bytes) -> None:
        value = value[: max(len(self) - at, 0)]
        self.draft.new[self.start + at : self.start + at + len(value)] = value

    def keep(self, at: int, size: int) -> None:
        if self.draft.hides:
            self.write(at, self.read(at, size))

    def edit(self, kind: int) -> None:
        """Edit the header as the allow-list prescribes for that kind."""
        draft = self.draft
        self.write(0, bytes(allowed.edited(kind, self.read(0, SIZES[kind]), draft.changes, draft.hides)))

    def changed(self, role: Role, value: bytes) -> bytes:
        change = self.draft.changes.get(role)
        return change(value) if change else value

    def change(self, role: Role, *offsets: int) -> None:
        for at in offsets:
            self.write(at, self.changed(role, self.read(at, role.size)))
