"""Finds the data of NVMe's Connect, Identify and discovery log in the RDMA WRITEs and READs that move it."""

import pickle
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ibscope.decode import constants as slot
from ibscope.decode import gather, kinds
from ibscope.decode.batch import Batch, Table
from ibscope.decode.dispatch.catalog import number_of
from ibscope.decode.headers import addresses, read_columns, read_headers
from ibscope.decode.layouts import KINDS, SIZES
from ibscope.wire import nvme
from ibscope.wire.psn import PSN_MASK

_IO, _ADMIN, _FABRICS = (KINDS[f"NVME_{name}"] for name in ("IO", "ADMIN", "FABRICS"))
_CONNECT, _CONTROLLER, _NAMESPACE, _LOG, _ENTRY = (
    KINDS[f"NVME_{name}"]
    for name in ("CONNECT_DATA", "CONTROLLER", "NAMESPACE", "DISCOVERY", "DISCOVERY_ENTRY")
)
_IDENTIFY, _GET_LOG_PAGE, _DISCOVERY_LOG = 0x06, 0x02, 0x70
_IDENTIFIED = {0: _NAMESPACE, 1: _CONTROLLER}  # by the command's CNS
_BLOCK = 1024  # The discovery log's header and each of its entries have this size.
_WRITES, _READ_REQUEST, _READ_RESPONSES = range(0x06, 0x0C), 0x0C, range(0x0D, 0x11)
_MOST_AWAITED = 256
_MOST_PACKETS = 1024  # of one transfer that are looked at


class _Buffer(NamedTuple):
    kind: int
    length: int
    offset: int = 0  # of its first byte in the log


class _Transfer(NamedTuple):
    buffer: _Buffer
    qp: int | None  # A READ request does not name the QP that its responses go to.
    after: int  # No frame before this one belongs to it.
    done: int = 0


def _commands(batch: Batch) -> Iterator[tuple[int, int, int, _Buffer]]:
    """Yields the row, key, address and buffer of each command whose data has a known layout."""
    keyed = nvme.SGL_KEYED >> 4
    found, columns = read_headers(batch, _FABRICS, "fctype sgl_type key address length")
    for row, fctype, sgl, key, address, length in zip(
        batch.spans[found, slot.ROW].tolist(), *columns, strict=True
    ):
        if (fctype, sgl) == (nvme.CONNECT, keyed):
            yield row, key, address, _Buffer(_CONNECT, length)
    found, columns = read_headers(batch, _ADMIN, "opcode sgl_type key address length dword10 dword12")
    for row, opcode, sgl, key, address, length, dword10, offset in zip(
        batch.spans[found, slot.ROW].tolist(), *columns, strict=True
    ):
        if (opcode, sgl) == (_IDENTIFY, keyed) and dword10 & 0xFF in _IDENTIFIED:
            yield row, key, address, _Buffer(_IDENTIFIED[dword10 & 0xFF], length)
        elif (opcode, sgl, dword10 & 0xFF) == (_GET_LOG_PAGE, keyed, _DISCOVERY_LOG):
            yield row, key, address, _Buffer(_LOG, length, offset)


def _structures(buffer: _Buffer, done: int, size: int) -> list[tuple[int, int]]:
    """Returns the kind and the offset of each structure that starts in a packet of the transfer."""
    if buffer.kind != _LOG:
        return [] if done else [(buffer.kind, 0)]
    first = buffer.offset + done
    return [(_ENTRY if first + at else _LOG, at) for at in range(-first % _BLOCK, size, _BLOCK)]


class NvmeData:
    """Remembers the buffers that commands offer, until a transfer begins. Batches must come in order."""

    def __init__(self, snapshot: bytes | None = None) -> None:
        self._buffers: dict[tuple[bytes, int, int], _Buffer] = {}  # by host, key and address
        self._transfers: dict[tuple[bytes, bytes, int], _Transfer] = {}  # by the next packet's ends and PSN
        if snapshot:
            self._buffers, self._transfers = pickle.loads(snapshot)

    def snapshot(self) -> bytes:
        return pickle.dumps((self._buffers, self._transfers)) if self._buffers or self._transfers else b""

    def wants(self, found: frozenset[int]) -> bool:
        return kinds.BTH in found and bool(self._buffers or self._transfers or found & {_ADMIN, _FABRICS})

    def headers(self, batch: Batch) -> Table:
        """Returns the spans of the data, and marks their frames as NVMe's."""
        self._begin_transfers(batch)
        spans = list(self._follow_transfers(batch)) if self._transfers else []
        self._buffers = dict(list(self._buffers.items())[-_MOST_AWAITED:])
        self._transfers = dict(list(self._transfers.items())[-_MOST_AWAITED:])
        found = np.array(spans, np.int32).reshape(-1, slot.SPAN_WIDTH)
        batch.facts[found[:, slot.ROW], slot.UPPER] = number_of("nvme")
        return found

    def _begin_transfers(self, batch: Batch) -> None:
        offers = {row: (key, address, buffer) for row, key, address, buffer in _commands(batch)}
        keys = [*(key for _, key, _ in self._buffers), *(key for key, _, _ in offers.values())]
        if not keys:
            return
        # Another command that names the same buffer ends the wait for it.
        events = []
        for kind in batch.kinds & {_IO, _ADMIN, _FABRICS, kinds.RETH}:
            found, (key, address) = read_columns(
                batch, kind, "r_key va" if kind == kinds.RETH else "key address"
            )
            chosen = np.isin(key, keys)
            rows = batch.spans[found[chosen], slot.ROW].tolist()
            events += [
                (*each, kind)
                for each in zip(rows, key[chosen].tolist(), address[chosen].tolist(), strict=True)
            ]
        for row, key, address, kind in sorted(events):
            source, destination = addresses(batch, row)
            buffer = self._buffers.pop((destination if kind == kinds.RETH else source, key, address), None)
            if row in offers:
                self._buffers[source, key, address] = offers[row][2]
            elif buffer and kind == kinds.RETH:
                opcode, qp, psn = _bth(batch, row)
                frame = int(batch.numbers[row])
                if opcode == _READ_REQUEST and buffer.kind == _CONNECT:
                    self._transfers[destination, source, psn] = _Transfer(buffer, None, frame)
                elif opcode in _WRITES and buffer.kind != _CONNECT:
                    self._transfers[source, destination, psn] = _Transfer(buffer, qp, frame)

    def _follow_transfers(self, batch: Batch) -> Iterator[tuple[int, ...]]:
        found = gather.find(batch.spans, kinds.BTH, SIZES[kinds.BTH])
        psns = gather.numbers(batch.data, batch.spans[found, slot.START], 72, 24)
        awaited = [
            (psn + step) & PSN_MASK
            for (_, _, psn), transfer in self._transfers.items()
            for step in range(min(transfer.buffer.length // 256 + 1, _MOST_PACKETS))
        ]
        for row, limit in batch.spans[found[np.isin(psns, awaited)]][:, [slot.ROW, slot.LIMIT]].tolist():
            ends, (opcode, qp, psn) = addresses(batch, row), _bth(batch, row)
            transfer = self._transfers.get((*ends, psn))
            if not transfer or batch.numbers[row] < transfer.after or transfer.qp not in (None, qp):
                continue
            if opcode not in (_READ_RESPONSES if transfer.qp is None else _WRITES):
                continue
            del self._transfers[*ends, psn]
            start, size = batch.facts[row, [slot.PAYLOAD, slot.PAYLOAD_LENGTH]].tolist()
            if size > transfer.buffer.length - transfer.done:
                continue
            limit = min(limit, start + size)
            for kind, at in _structures(transfer.buffer, transfer.done, size):
                if 0 < start + at < limit:
                    yield kind, row, start + at, min(start + at + SIZES[kind], limit), limit, 1
            if transfer.buffer.kind == _LOG and transfer.done + size < transfer.buffer.length:
                self._transfers[*ends, psn + 1 & PSN_MASK] = transfer._replace(done=transfer.done + size)


def _bth(batch: Batch, row: int) -> tuple[int, int, int]:
    """Returns a frame's opcode, destination QP and PSN."""
    start = int(batch.facts[row, slot.BTH])
    header = batch.data[start : start + SIZES[kinds.BTH]]
    return header[0], int.from_bytes(header[5:8]), int.from_bytes(header[9:12])
