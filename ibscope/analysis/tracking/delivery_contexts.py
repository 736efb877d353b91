"""Sorts Ultra Ethernet packets into their packet delivery contexts (PDCs), and counts each one's packets.

A side is the packets that one end sends with the same two PDC IDs. Until it is answered, an initiator sends
SYN in place of its peer's ID, so those packets are a side of their own for each starting PSN.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from ibscope.analysis.arrays import Integers
from ibscope.decode import constants as slot
from ibscope.decode import registry, text, ultra_ethernet
from ibscope.decode.batch import Batch, Mask
from ibscope.decode.grouping import Directions, Traffic
from ibscope.wire import uet

COUNTS = (
    *("bytes", "retransmissions", "trimmed", "acks", "nacks", "crc_mismatches", "payload"),
    *uet.VERBS,
    *uet.MODES,
)
# A side's label has its form from bit 48 up, and its own ID from bit 32. Below is the peer's ID or a PSN.
_PAIRED, _OPENING, _RUDI, _UUD, _UNREADABLE = range(5)
_FORM_SHIFT, _ID_SHIFT, _ID_MASK, _PSN_MASK = 48, 32, 0xFFFF, 0xFFFFFFFF
_ALL = slice(None)
_TROUBLE = ("retransmissions", "trimmed", "nacks")


class End(NamedTuple):
    address: str
    pdc: int | None


class Context(NamedTuple):
    """A PDC, or the packets without one between two hosts. `a` sent first."""

    a: End
    b: End
    sides: list[int]
    first_frame: int


def _per_frame(batch: Batch, name: str) -> Integers:
    """Return the field's value in each frame, or -1."""
    rows, values = registry.field(name).column(batch)
    found = np.full(len(batch), -1, np.int64)
    found[rows] = values
    return found


def _labels(batch: Batch) -> Integers:
    types, own, peer, psn, offset = (
        _per_frame(batch, f"uet.pds.{name}") for name in ("type", "spdcid", "dpdcid", "psn", "psn_offset")
    )
    is_rudi = np.isin(types, uet.MODES["rudi"]) | (_per_frame(batch, "uet.pds.nt") == 1)
    return np.select(
        [is_rudi, np.isin(types, uet.MODES["uud"]), offset >= 0, peer >= 0],
        [
            _RUDI << _FORM_SHIFT,
            _UUD << _FORM_SHIFT,
            _OPENING << _FORM_SHIFT | own << _ID_SHIFT | psn - offset & _PSN_MASK,
            _PAIRED << _FORM_SHIFT | own << _ID_SHIFT | peer,
        ],
        _UNREADABLE << _FORM_SHIFT,
    )


def trouble(batch: Batch) -> tuple[Mask, Mask, Mask]:
    """Return which frames are retransmissions, which were trimmed, and which are NACKs."""
    types = _per_frame(batch, "uet.pds.type")
    is_again = (_per_frame(batch, "uet.pds.retx") == 1) & ~np.isin(types, uet.ANSWERS)
    return is_again, _per_frame(batch, "uet.trimmed") == 1, np.isin(types, uet.NACKS)


def _counts(batch: Batch) -> dict[str, Integers | Mask]:
    """Return what each frame adds to each of COUNTS. Only a first sending adds payload or a message."""
    types, opcodes = _per_frame(batch, "uet.pds.type"), _per_frame(batch, "uet.ses.opcode")
    counts: dict[str, Integers | Mask] = dict(zip(_TROUBLE, trouble(batch), strict=True))
    is_new = ~counts["retransmissions"]
    ends = is_new & np.any([_per_frame(batch, f"uet.ses.{form}.eom") == 1 for form in uet.REQUEST_FORMS], 0)
    counts |= {verb: ends & np.isin(opcodes, numbers) for verb, numbers in uet.VERBS.items()}
    counts |= {mode: np.isin(types, numbers) for mode, numbers in uet.MODES.items()}
    return counts | {
        "bytes": batch.inner_lengths,
        "acks": np.isin(types, uet.ACKS),
        "crc_mismatches": _per_frame(batch, "uet.crc.status") == slot.BAD,
        "payload": ultra_ethernet.payload_sizes(batch) * is_new,
    }


class Sides(Directions):
    def of(self, batch: Batch) -> Integers:
        """Return each frame's side, or -1. Batches must come in order."""
        rows, sides = registry.field("uet").rows(batch), np.full(len(batch), -1, np.int64)
        starts, sizes = batch.facts[rows, slot.SOURCE], batch.facts[rows, slot.ADDRESS]
        sides[rows] = self.number(batch.data, starts, sizes, _labels(batch)[rows])
        return sides


class DeliveryContexts:
    def __init__(self) -> None:
        self.sides = Sides()
        self._seen, self._counted = Traffic(), Traffic()
        self._counts = np.zeros((0, len(COUNTS)), np.int64)
        self.first_trouble: dict[tuple[int, str], int] = {}  # a frame, by side and kind of trouble

    def track(self, batch: Batch, selected: Mask) -> None:
        """All packets make up the contexts, and the `selected` are counted."""
        sides, records = self.sides.of(batch), batch.records
        rows = np.flatnonzero(sides >= 0)
        self._seen.add(sides[rows], rows, batch.numbers, records.table, records.place.origin_ns)
        rows = rows[selected[rows]]
        self._counted.add(sides[rows], rows, batch.numbers, records.table, records.place.origin_ns)
        if self.sides.count > len(self._counts):
            self._counts = np.pad(self._counts, ((0, 2 * self.sides.count - len(self._counts)), (0, 0)))
        for name, values in _counts(batch).items():
            adding = rows[values[rows] != 0]
            np.add.at(self._counts[:, COUNTS.index(name)], sides[adding], values[adding].astype(np.int64))
            if name in _TROUBLE:
                troubled, firsts = np.unique(sides[adding], return_index=True)
                for side, frame in zip(
                    troubled.tolist(), batch.numbers[adding[firsts]].tolist(), strict=True
                ):
                    self.first_trouble.setdefault((side, name), frame)

    def counts(self, sides: list[int] | slice = _ALL) -> Counter[str]:
        """Return the sum of these sides' packets, and of each of COUNTS."""
        packets = int(self._counted.totals(self.sides.count).frames[sides].sum())
        return Counter(packets=packets, **dict(zip(COUNTS, self._counts[sides].sum(0).tolist(), strict=True)))

    def times(self, sides: list[int]) -> tuple[int, int]:
        """Return when these sides' first and last counted packets came, since the capture's start."""
        totals = self._counted.totals(self.sides.count)
        used = [side for side in sides if totals.frames[side]]
        return (int(totals.first_time[used].min()), int(totals.last_time[used].max())) if used else (0, 0)

    def ends(self, side: int) -> tuple[End, End]:
        """Return a side's sender and receiver."""
        source, destination = map(text.address, self.sides.addresses(side))
        label = int(self.sides.labels[side])
        form = label >> _FORM_SHIFT
        return (
            End(source, label >> _ID_SHIFT & _ID_MASK if form in (_PAIRED, _OPENING) else None),
            End(destination, label & _ID_MASK if form == _PAIRED else None),
        )

    def contexts(self) -> list[Context]:
        """Return the contexts in the order of their first frames."""
        forms = (self.sides.labels >> _FORM_SHIFT).tolist()
        ends = [self.ends(side) for side in range(self.sides.count)]
        paired: dict[tuple[End, str], list[int]] = defaultdict(list)  # by one end and its peer's address
        for side, (sender, receiver) in enumerate(ends):
            if forms[side] == _PAIRED:
                paired[sender, receiver.address].append(side)
                paired[receiver, sender.address].append(side)
        first_frames = self._seen.totals(self.sides.count).first_frame.tolist()
        found: dict[object, Context] = {}
        for side, (sender, receiver) in enumerate(ends):
            form = forms[side]
            if form == _OPENING and (known := paired.get((sender, receiver.address))):
                # IDs are used again, so the answer is the next side to appear, or else the last before.
                one, other = ends[known[min(bisect_left(known, side), len(known) - 1)]]
                form, receiver = _PAIRED, other if one == sender else one
            new = Context(sender, receiver, [], first_frames[side])
            found.setdefault((form, frozenset((sender, receiver))), new).sides.append(side)
        return list(found.values())
