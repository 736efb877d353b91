"""Edits the headers of upper protocols, by the allow-list, wherever the decoder found them."""

from contextlib import suppress
from typing import Any

import numpy as np

from ibscope.decode import constants as slot
from ibscope.decode import kinds, packing
from ibscope.decode.dispatch.protocol import Cut, Malformed
from ibscope.decode.headers import addresses
from ibscope.decode.layouts import KINDS, OPCODE_TABLE
from ibscope.decode.protocols.rpcrdma import RpcOverRdma
from ibscope.traffic.rewrite import allowed, frames
from ibscope.traffic.rewrite.draft import Draft, Header
from ibscope.traffic.rewrite.roles import Role
from ibscope.wire import bootstraps, nvme, scsi
from ibscope.wire import numbers as n

_EXTENTS = {opcode: places for opcodes, places in scsi.EXTENTS.items() for opcode in opcodes}
_TEXTS = (
    (bootstraps.PINGPONG, bootstraps.PINGPONG_SIZE, KINDS["PINGPONG"]),
    (bootstraps.PERFTEST, bootstraps.PERFTEST_SIZE, KINDS["PERFTEST"]),
    (bootstraps.PERFTEST, bootstraps.PERFTEST_LOCAL_SIZE, KINDS["PERFTEST_LOCAL"]),
)
_NVME_COMMANDS = [KINDS[f"NVME_{name}"] for name in ("IO", "ADMIN", "FABRICS")]
_COMPLETION_SIZE = packing.size(KINDS["NVME_COMPLETION"])
_MARK_AT = 4  # a completion is recognised only with a zero here
_DAPL_ADDRESSES = (64, 92, 120)  # the peer's and the alternates, each laid out as the sender's
_MOST_HOST_PAIRS = 1 << 14


class Payloads:
    def __init__(self) -> None:
        self._calls: dict[frozenset[bytes], dict[Any, Any]] = {}
        self._has_nvme = False

    def rewrite(self, draft: Draft) -> None:
        for kind in draft.decoded.kinds & allowed.PAYLOAD_KINDS:
            if draft.hides or allowed.is_changed(kind, draft.changes):
                for header in draft.headers(kind):
                    header.edit(kind)
        for header in draft.headers(KINDS["DAPL_CM"]):
            for at in _DAPL_ADDRESSES:
                for role, inside in ((Role.LID, 2), (Role.QP, 5), (Role.GID, 8)):
                    header.change(role, at + inside)
        if draft.batch.has_tcp:
            _offers(draft)
        if draft.hides:
            self._has_nvme |= not draft.decoded.kinds.isdisjoint(_NVME_COMMANDS)
            if self._has_nvme:
                _nvme(draft)
                _mark_strangers(draft)
            _scsi(draft)
            for message in draft.headers(KINDS["RPCRDMA"], slot.LIMIT):
                self._xdr(message)

    def _xdr(self, message: Header) -> None:
        """Keep the counts and lengths between XDR's headers, without which no reader finds the next."""
        hosts = addresses(message.draft.batch, message.row)
        walk = _Walk(message, *hosts, self._calls.setdefault(frozenset(hosts), {}))
        if len(self._calls) > _MOST_HOST_PAIRS:
            del self._calls[next(iter(self._calls))]
        with suppress(Cut, Malformed):
            RpcOverRdma().dissect(walk)  # type: ignore[arg-type]


class _Walk:
    """Stands in for a Message, and keeps the words that the dissector reads to find its way.

    In a broken message such a word could be anything, so there only small counts are kept.
    """

    def __init__(self, message: Header, source: bytes, destination: bytes, shared: dict[Any, Any]) -> None:
        self.source, self.destination, self.shared = source, destination, shared
        self.at = 0
        self._message = message
        self._is_sound = not message.draft.batch.facts[message.row, slot.PROBLEM]

    def skip(self, size: int) -> None:
        self.at += size
        if self.at > len(self._message):
            raise Cut

    def peek(self, size: int) -> bytes:
        if self.at + size > len(self._message):
            raise Cut
        value = self._message.read(self.at, size)
        if self._is_sound or int.from_bytes(value) <= len(self._message):
            self._message.keep(self.at, size)
        return value

    def take(self, kind: int, size: int = -1) -> int:
        start = self.at
        self.skip(packing.size(kind) if size < 0 else size)
        return start

    def read(self, kind: int) -> dict[str, Any]:
        return packing.unpack(kind, self._message.read(self.take(kind), packing.size(kind)))


def _nvme(draft: Draft) -> None:
    """Zero the address and key of each NVMe descriptor that is not keyed, and keep its 4-byte length."""
    for kind in _NVME_COMMANDS:
        for command in draft.headers(kind):
            if len(command) > 39 and command.number(39) >> 4 != nvme.SGL_KEYED >> 4:
                command.write(24, bytes(8) + command.read(32, 4) + bytes(3))


def _mark_strangers(draft: Draft) -> None:
    """Mark each 16-byte SEND that is no NVMe completion, since sixteen zeros would pass for one."""
    facts = draft.batch.facts
    is_unclaimed = facts[:, slot.UPPER] == 0
    rows = np.flatnonzero(is_unclaimed & (facts[:, slot.PAYLOAD_LENGTH] == _COMPLETION_SIZE))
    ends = frames.ends(draft.batch.records)
    for row, (bth, start) in zip(
        rows.tolist(), facts[rows][:, [slot.BTH, slot.PAYLOAD]].tolist(), strict=True
    ):
        if bth and start and OPCODE_TABLE[draft.old[bth], slot.OPCODE_VERB] == n.VERB_SEND:
            Header(draft, row, start, int(ends[row])).write(_MARK_AT, b"\xff")
    for ddp in draft.headers(kinds.DDP_UNTAGGED, slot.LIMIT):
        size = int.from_bytes(draft.old[ddp.start - 2 : ddp.start]) - n.DDP_UNTAGGED_SIZE
        if size == _COMPLETION_SIZE and is_unclaimed[ddp.row] and not ddp.number(6, 4):  # the SENDs' queue
            ddp.write(n.DDP_UNTAGGED_SIZE + _MARK_AT, b"\xff")


def _scsi(draft: Draft) -> None:
    for command in draft.headers(KINDS["SCSI_CDB"]):
        for at, size in _EXTENTS.get(command.number(0), ()):
            command.keep(at, size)
    for response in draft.headers(kind := KINDS["ISCSI_RESPONSE"], slot.LIMIT):
        fields = packing.unpack(kind, response.read(0, packing.size(kind)))
        if fields["data_length"] >= 2:
            response.keep(packing.size(kind) + 4 * fields["ahs_words"], 2)  # the length of the sense data


def _offers(draft: Draft) -> None:
    """Edits the text in which perftest and the pingpong examples name their QPs. Pairing relies on it."""
    facts = draft.batch.facts
    sizes = facts[:, slot.TCP_CAPTURED]
    for pattern, size, kind in _TEXTS:
        for row in np.flatnonzero((sizes > 0) & (sizes % size == 0)).tolist():
            start = int(facts[row, slot.TCP_DATA])
            for at in range(start, start + int(sizes[row]), size):
                if not (offer := pattern.fullmatch(draft.old, at, at + size)):
                    break
                fields = allowed.edited(kind, bootstraps.spelt(offer[1]), draft.changes, draft.hides)
                digits = iter(fields.hex().encode())
                draft.new[at : offer.end(1)] = bytes(
                    each if each == ord(":") else next(digits) for each in offer[1]
                )
