"""Fits captured frames to the ports that will send them."""

import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ibscope.capture import constants as record
from ibscope.capture.frames import Frames, empty_table
from ibscope.decode import constants as slot
from ibscope.decode import gather, kinds
from ibscope.decode.batch import Batch
from ibscope.errors import CaptureError, PortError
from ibscope.traffic.replay import constants
from ibscope.traffic.replay.edits import copy_pieces
from ibscope.traffic.sending.port import Port
from ibscope.wire import numbers as n
from ibscope.wire import offsets
from ibscope.wire.inet import ETHERNET_SIZE

_FCS_SIZE = 4
_OMNI_PATH = frozenset((kinds.OPA_9B, kinds.OPA_16B))


class Piece(NamedTuple):
    frames: Frames
    rows: NDArray[np.int64]  # each frame's row in the batch
    shifts: NDArray[np.int64]  # how far its bytes moved


class _Parts(NamedTuple):
    """The range of each frame of a batch that is sent. A frame with nothing to send has size 0."""

    starts: NDArray[np.int64]
    sizes: NDArray[np.int64]
    lengths: NDArray[np.int64]  # on the wire
    is_bare: NDArray[np.bool_]  # an IP packet without its link header


@dataclass
class Framer:
    """Fits frames to their ports. The MACs are for the first port, and are swapped on a second one."""

    name: str
    ports: Sequence[Port | None]
    src_mac: bytes | None = None
    dst_mac: bytes | None = None
    pads: bool = False
    left: int | None = None  # how many more frames are wanted
    counts: Counter[str] = field(default_factory=Counter)  # of `frames`, `snapped` and `skipped`

    def __post_init__(self) -> None:
        self._used = list(dict.fromkeys(filter(None, self.ports)))
        self._is_ip = self._used[0].is_ipoib
        if self._used[-1].is_ipoib != self._is_ip:
            raise PortError("the two ports must both be Ethernet or both be IPoIB")
        if self._is_ip and (self.src_mac or self.dst_mac):
            raise PortError(f"{self._used[0].name} is an IPoIB port, which has no MAC addresses")

    def pieces(self, batch: Batch, sides: NDArray[np.int64]) -> Iterator[Piece]:
        parts = _parts(batch)
        is_wanted = np.array([port is not None for port in self.ports])[sides]
        self._refuse_other_links(batch, parts, is_wanted)
        rows = np.flatnonzero(is_wanted & (parts.sizes > 0))[: self.left]
        if self.left is not None:
            self.left -= len(rows)
            if len(rows) and not self.left:
                is_wanted[rows[-1] :] = False
        self.counts["frames"] += len(rows)
        self.counts["skipped"] += int(np.sum(is_wanted & (parts.sizes == 0)))
        self.counts["snapped"] += int(np.sum(parts.sizes[rows] < parts.lengths[rows]))
        headers = ETHERNET_SIZE * (parts.is_bare[rows] & (not self._is_ip))
        sizes = headers + (parts.lengths if self.pads else parts.sizes)[rows]
        # Padding can make a batch many times larger.
        cuts = np.flatnonzero(np.diff((np.cumsum(sizes) - 1) // (2 * constants.BATCH_BYTES))) + 1
        for start, stop in pairwise([0, *cuts.tolist(), len(rows)] if len(rows) else ()):
            yield self._piece(batch, parts, rows[start:stop], sides, headers[start:stop], sizes[start:stop])

    def _refuse_other_links(self, batch: Batch, parts: _Parts, is_wanted: NDArray[np.bool_]) -> None:
        port = self._used[0].name
        is_ethernet = (parts.sizes > 0) & ~parts.is_bare
        if batch.kinds & _OMNI_PATH and (is_wanted & (batch.facts[:, slot.CARRIER] == n.OMNI_PATH)).any():
            raise CaptureError(f"{self.name} holds Omni-Path packets, which cannot go out of {port}")
        if self._is_ip:
            if (is_wanted & is_ethernet).any():
                raise PortError(
                    f"{self.name} holds Ethernet frames, but {port} is an IPoIB port and carries only IP; "
                    "for RDMA traffic use generate --device"
                )
        elif (is_wanted & (batch.facts[:, slot.LRH] != 0)).any():
            raise CaptureError(
                f"{self.name} holds native InfiniBand, which cannot go out of {port}; "
                "convert it with: ibscope rewrite FILE --to rocev2 -w OUT"
            )
        elif (is_wanted & parts.is_bare).any() and not self.dst_mac:
            raise CaptureError(
                f"{self.name} has no Ethernet headers; give --dst-mac to send its IP packets, "
                "or add some with: ibscope rewrite FILE --unwrap -w OUT"
            )

    def _piece(
        self,
        batch: Batch,
        parts: _Parts,
        rows: NDArray[np.int64],
        sides: NDArray[np.int64],
        headers: NDArray[np.int64],
        sizes: NDArray[np.int64],
    ) -> Piece:
        table = empty_table(len(rows), record.LINK_RAW if self._is_ip else record.LINK_ETHERNET)
        starts = np.cumsum(sizes) - sizes
        table[:, record.START], table[:, record.INTERFACE] = starts, sides[rows]
        table[:, record.CAPTURED] = table[:, record.LENGTH] = sizes
        table[:, record.TIME] = batch.times[rows]
        data = bytearray(int(sizes.sum()))
        copy_pieces(data, starts + headers, batch.data, parts.starts[rows], parts.sizes[rows])
        for port in self._used:
            own = np.flatnonzero(np.array([each is port for each in self.ports])[sides[rows]])
            if self.src_mac or self.dst_mac:
                self._address(np.frombuffer(data, np.uint8), starts[own], headers[own] != 0, port)
            try:
                port.check_frames(data, table if len(own) == len(table) else table[own])
            except PortError as error:
                long = own[port.too_long(data, table[own])]
                where = f", frame {batch.numbers[rows[long[sizes[long].argmax()]]]}" if len(long) else ""
                raise PortError(f"{self.name}{where}: {error}") from None
        return Piece(Frames(data, table), rows, starts + headers - parts.starts[rows])

    def _address(
        self, octets: NDArray[np.uint8], starts: NDArray[np.int64], is_new: NDArray[np.bool_], port: Port
    ) -> None:
        def put(places: NDArray[np.int64], value: bytes | None) -> None:
            if value:
                octets[places[:, None] + np.arange(len(value))] = np.frombuffer(value, np.uint8)

        first = self._used[0]
        source, destination = (self.src_mac, self.dst_mac) if port is first else (self.dst_mac, self.src_mac)
        new = starts[is_new]
        is_ipv6 = octets[new + ETHERNET_SIZE] >> 4 == 6
        put(new, first.mac + port.mac)
        put(new[is_ipv6] + offsets.ETHERNET_TYPE, n.ETHERTYPE_IPV6.to_bytes(2))
        put(new[~is_ipv6] + offsets.ETHERNET_TYPE, n.ETHERTYPE_IPV4.to_bytes(2))
        put(starts[octets[starts] & 1 == 0], destination)  # Pauses and broadcasts keep their group MACs.
        put(starts + offsets.ETHERNET_SRC, source)


def _parts(batch: Batch) -> _Parts:
    table = batch.records.table
    starts, sizes = table[:, record.START].copy(), table[:, record.CAPTURED].copy()
    lengths = np.maximum(sizes, np.minimum(table[:, record.LENGTH], constants.BATCH_BYTES))
    # The second test is for ibdump --erf, which labels an Ethernet port's frames InfiniBand.
    is_ethernet = (table[:, record.LINK] == record.LINK_ETHERNET) | (batch.facts[:, slot.ETHERNET] == starts)
    is_ethernet &= sizes >= ETHERNET_SIZE
    in_erf = np.flatnonzero(is_ethernet & (table[:, record.ERF] >= 0))
    if _ends_with_fcs(batch, in_erf[(sizes == lengths)[in_erf]][:16]):
        lengths[in_erf] = np.maximum(lengths[in_erf] - _FCS_SIZE, ETHERNET_SIZE)
    sizes = np.minimum(sizes, lengths) * is_ethernet
    is_bare = np.zeros(len(batch), bool)
    if not is_ethernet.all():
        rows, places, declared = _outermost_ip(batch, ~is_ethernet)
        captured = starts[rows] + table[rows, record.CAPTURED] - places
        lengths[rows] = np.where(declared, declared, captured)
        starts[rows], sizes[rows], is_bare[rows] = places, np.minimum(captured, lengths[rows]), True
    return _Parts(starts, sizes, lengths, is_bare)


def _ends_with_fcs(batch: Batch, rows: NDArray[np.int64]) -> bool:
    """Return whether any of these frames ends in an FCS, which capture cards keep and ports add anew."""
    frames = map(batch.records.packet, rows.tolist())
    return any(
        zlib.crc32(frame[:-_FCS_SIZE]).to_bytes(_FCS_SIZE, "little") == frame[-_FCS_SIZE:] for frame in frames
    )


def _outermost_ip(
    batch: Batch, among: NDArray[np.bool_]
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
    """Return the rows, offsets and lengths of the outermost IP packets. Offload can leave a length of 0."""
    spans = batch.spans
    found = spans[np.sort(np.append(gather.find(spans, kinds.IPV4, 20), gather.find(spans, kinds.IPV6, 40)))]
    rows, firsts = np.unique(found[:, slot.ROW], return_index=True)
    places, is_ipv6 = found[firsts, slot.START].astype(np.int64), found[firsts, slot.KIND] == kinds.IPV6
    payloads = gather.numbers(batch.data, places, 32, 16)
    declared = np.where(
        is_ipv6, (payloads + 40) * (payloads != 0), gather.numbers(batch.data, places, 16, 16)
    )
    is_sound = gather.numbers(batch.data, places, 0, 4) == np.where(is_ipv6, 6, 4)
    kept = among[rows] & is_sound & ((declared == 0) | (declared >= 20))
    return rows[kept], places[kept], declared[kept].astype(np.int64)
