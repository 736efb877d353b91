"""A batch's management datagrams, one at a time."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from ibscope.analysis.arrays import Integers
from ibscope.decode import constants as slot
from ibscope.decode import kinds, packing, text
from ibscope.decode.batch import Batch
from ibscope.decode.headers import addresses, read_headers
from ibscope.decode.layouts import HEADERS, KINDS, SIZES
from ibscope.native import be16
from ibscope.wire import mad, offsets

_FIELDS = "baseversion mgmtclass method status transactionid attributeid attributemodifier"
_ROUTE = KINDS["SMP_ROUTE"]

Address = int | str  # a LID, or where there is none an IP address or GID


class Datagram(NamedTuple):
    row: int
    frame: int
    time: int
    source: Address
    destination: Address
    group: int  # its management class
    method: int
    status: int
    transaction: int
    attribute: int
    modifier: int
    route: bytes | None  # of a directed SMP, from the sender of the request
    headers: list[tuple[str, bytes]]  # those captured whole after the common one, by kind

    @property
    def is_response(self) -> bool:
        return bool(self.method & mad.RESPONSE) or self.method == mad.TRAP_REPRESS

    def first(self, kind: str) -> dict[str, Any] | None:
        return next((fields for _, fields in self.each(kind)), None)

    def each(self, *wanted: str) -> Iterator[tuple[str, dict[str, Any]]]:
        return ((kind, packing.unpack(KINDS[kind], data)) for kind, data in self.headers if kind in wanted)


def datagrams(batch: Batch, damage: Integers | None = None) -> list[Datagram]:
    """Return the batch's MADs of decoded classes, without the malformed and those that `damage` flags."""
    every: list[Datagram] = batch.cached(Datagram, lambda batch: list(_read(batch)))
    return every if damage is None or not damage.any() else [each for each in every if not damage[each.row]]


def _read(batch: Batch) -> Iterator[Datagram]:
    is_sound = (batch.facts[:, slot.UPPER] != 0) & (batch.facts[:, slot.PROBLEM] == 0)
    found, columns = read_headers(batch, kinds.MAD, _FIELDS, is_sound)
    rows = batch.spans[found, slot.ROW]
    places = (each.tolist() for each in (rows, batch.numbers[rows], batch.times[rows]))
    for row, frame, time, version, group, method, status, *rest in zip(*places, *columns, strict=True):
        if version != mad.BASE_VERSION or group not in mad.CLASS_HEADERS:
            continue
        lids, route, headers = None, None, []
        for kind, _, start, stop, *_ in batch.spans_of(row):
            if kind == kinds.LRH:
                lids = be16(batch.data, start + offsets.LRH_SLID), be16(batch.data, start + offsets.LRH_DLID)
            elif kind == _ROUTE:
                route = b"\0" + batch.data[start + 1 : stop]
            elif kind >= kinds.COUNT and stop - start == SIZES[kind]:
                headers.append((HEADERS[kind]["kind"], bytes(batch.data[start:stop])))
        source, destination = lids or map(text.address, addresses(batch, row))
        status = mad.status_of(group, status)
        transaction, attribute, modifier = rest
        yield Datagram(
            row,
            frame,
            time,
            source,
            destination,
            group,
            method,
            status,
            transaction,
            attribute,
            modifier,
            route,
            headers,
        )
