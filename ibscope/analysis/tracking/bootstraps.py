"""Pairs and labels the QPs of programs that connect without CM, by what they tell each other."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ibscope.analysis.arrays import Integers
from ibscope.analysis.tracking import constants as state
from ibscope.analysis.tracking.carried_protocols import Carried
from ibscope.analysis.tracking.directions import DirectionTable
from ibscope.analysis.tracking.nccl import NcclConnections
from ibscope.decode import constants as slot
from ibscope.decode import packing
from ibscope.decode.batch import Batch
from ibscope.decode.headers import addresses
from ibscope.decode.layouts import KINDS
from ibscope.wire import dapl
from ibscope.wire import numbers as n
from ibscope.wire.psn import PSN_COUNT

MOST_OFFERS = 1 << 16

_PROGRAMS = {
    KINDS["PINGPONG"]: "pingpong",
    KINDS["PERFTEST"]: "perftest",
    KINDS["PERFTEST_LOCAL"]: "perftest",
    KINDS["DAPL_CM"]: "dapl",
}
_MAPPED_IPV4 = 0xFFFF << 32


class Offer(NamedTuple):
    """What a host says of one of its QPs."""

    program: str
    host: bytes  # the message's source
    qp: int
    psn: int | None  # the first that it will send
    lid: int
    gid: int
    r_key: int | None
    address: int | None


class Bootstraps:
    def __init__(self, table: DirectionTable, carried: Carried) -> None:
        self.frames: dict[Offer, int] = {}  # the first that has it
        self.directions: dict[Offer, int] = {}  # after `finish`, one that goes to its QP or comes from it
        self._table, self._carried = table, carried
        self._nccl = NcclConnections(table)
        self._exchanges: dict[int, dict[bytes, list[Offer]]] = {}  # by TCP stream, and by its sender

    def read(self, batch: Batch, serials: Integers) -> None:
        self._nccl.read(batch, serials)
        if batch.kinds.isdisjoint(_PROGRAMS):
            return
        spans = batch.spans[np.isin(batch.spans[:, slot.KIND], list(_PROGRAMS))]
        for kind, row, start, stop in spans[:, : slot.LIMIT].tolist():
            said = packing.unpack(kind, bytes(batch.data[start:stop]))
            if stop - start < packing.size(kind) or said.get("op", dapl.REQ) not in (dapl.REQ, dapl.REP):
                continue
            host, gid = addresses(batch, row)[0], int.from_bytes(said.get("gid", b""))
            place = said["lid"], gid, said.get("key"), said.get("address")
            offer = Offer(_PROGRAMS[kind], host, said["qpn"], said.get("psn"), *place)
            if offer not in self.frames and len(self.frames) < MOST_OFFERS:
                self.frames[offer] = int(batch.numbers[row])
                if offer.psn is not None:
                    tcp, stream = batch.facts[row, [slot.TCP, slot.TCP_STREAM]].tolist()
                    sender = host + batch.data[tcp : tcp + 2]
                    self._exchanges.setdefault(stream, {}).setdefault(sender, []).append(offer)

    def finish(self) -> None:
        labels = dict.fromkeys(self._nccl.found, "nccl")
        if self.frames:
            self._match()
            labels |= {serial: offer.program for offer, serial in self.directions.items()}
        for serial, program in labels.items():
            self._carried.by_direction.setdefault(serial, program)

    def _match(self) -> None:
        directions = self._table.directions[: self._table.count]
        is_offered = np.isin(directions["qp"], [offer.qp for offer in self.frames])
        to_qp: dict[int, list[int]] = defaultdict(list)
        for serial in np.flatnonzero(is_offered & (directions["connection"] == 0)).tolist():
            to_qp[int(directions["qp"][serial])].append(serial)
        for one, other in self._couples():
            self._couple(one, other, to_qp)
            self._couple(other, one, to_qp)
        for offer, frame in self.frames.items():
            later = (each for each in to_qp[offer.qp] if directions["first_frame"][each] > frame)
            serial = next((each for each in later if _reaches(directions[each], offer)), 0)
            if serial and (offer.psn is None or directions["source_qp"][serial] >= 0):  # no PSN to go by
                self.directions.setdefault(offer, serial)

    def _couples(self) -> Iterator[tuple[Offer, Offer]]:
        """Yield the two sides' offers in pairs, since both list their QPs in the same order."""
        for sides in self._exchanges.values():
            if len(sides) == 2:
                yield from zip(*sides.values(), strict=False)

    def _first_psn(self, serial: int) -> int | None:
        requests = self._table.directions["requests"][serial]
        return int(self._table.sequences["first"][requests]) % PSN_COUNT if requests else None

    def _couple(self, sender: Offer, receiver: Offer, to_qp: dict[int, list[int]]) -> None:
        """Pair the direction that goes to the receiver's offered QP, from the sender's offered PSN."""
        directions = self._table.directions
        match [each for each in to_qp[receiver.qp] if self._first_psn(each) == sender.psn]:
            case [forward]:
                self.directions[sender] = self.directions[receiver] = forward
            case _:
                return
        backs = [
            each
            for each in to_qp[sender.qp]
            if each != forward
            and directions["route"][each] == directions["route_back"][forward]
            and directions["first_frame"][each] > self.frames[sender]
            and self._first_psn(each) in (receiver.psn, None)
        ]
        if len(backs) == 1 and not directions["peer"][both := [forward, *backs]].any():
            directions["peer"][both] = both[::-1]
            directions["paired_by"][both] = state.BY_BOOTSTRAP


def _reaches(direction: np.void, offer: Offer) -> bool:
    address = int(direction["destination_high"]) << 64 | int(direction["destination_low"])
    if direction["carrier"] == n.IB_LOCAL:
        return address == offer.lid
    return address | _MAPPED_IPV4 * int(direction["carrier"] == n.ROCE_V2_IPV4) == offer.gid
