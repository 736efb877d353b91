"""SMB Direct. An SMB2 message that comes in fragments is put together, and shown at the last."""

from typing import Any

import numpy as np

from ibscope import limits
from ibscope.decode import constants as slot
from ibscope.decode import packing
from ibscope.decode.batch import Batch
from ibscope.decode.dispatch.message import Message
from ibscope.decode.dispatch.protocol import Cut, Malformed, Setup
from ibscope.decode.headers import read_columns
from ibscope.decode.layouts import KINDS
from ibscope.decode.protocols.common.storage import Buffers, Commands, Completions, Storage, beneath, offered
from ibscope.wire import smb

_DATA, _REQUEST, _RESPONSE, _BUFFER = (
    KINDS[name] for name in ("SMBD_DATA", "SMB2_REQUEST", "SMB2_RESPONSE", "SMB2_BUFFER")
)
_TRANSFERS = {smb.READ: KINDS["SMB2_READ"], smb.WRITE: KINDS["SMB2_WRITE"]}
_OPAQUE = {smb.ENCRYPTED: KINDS["SMB2_ENCRYPTED"], smb.COMPRESSED: KINDS["SMB2_COMPRESSED"]}
_MAGICS = (smb.PLAIN, *_OPAQUE)
_NAME_PLACES = {smb.TREE_CONNECT: 4, smb.CREATE: 44}  # of its offset and length, in the request's body
_VERSIONS = smb.DIRECT_VERSION.to_bytes(2, "little") * 2
_DATA_SIZE, _NEGOTIATE_RESPONSE_SIZE = 20, 32
_MOST_DATA_OFFSET = 4096
_LEAST_FRAGMENTED_SIZE = 128 << 10

# All others can wait for a lock, another client's lease, a change or a domain controller.
_QUICK = (smb.READ, smb.WRITE, smb.ECHO, smb.QUERY_INFO)
_UNWATCHED = 1 << 16  # above a command that may be on a pipe, be compressed, or wait with its compound


def _name(command: int) -> str:
    return smb.COMMANDS.get(command) or f"Command {command}"


def _status_words(status: int) -> str:
    return f"STATUS_{smb.STATUSES[status]}" if status in smb.STATUSES else f"Status 0x{status:08x}"


def _data_words(remaining: int, length: int, granted: int) -> str:
    return f"Fragment ({remaining} to come)" if remaining else f"Credits={granted}" * (not length)


def _response_words(command: int, number: int, status: int) -> str:
    return f"{_name(command)} Response ID={number}" + f" {_status_words(status)}" * bool(status)


def _is_data(header: dict[str, int], message: Message) -> bool:
    offset, length = header["data_offset"], header["data_length"]
    if not length:
        return offset in (0, smb.DATA_OFFSET) and header["flags"] <= 1
    is_inside = not message.is_whole or offset + length <= message.size
    return is_inside and offset % 8 == 0 and smb.DATA_OFFSET <= offset <= _MOST_DATA_OFFSET


def _negotiation(message: Message) -> int | None:
    """Returns the kind of header if the message is a negotiation. A refusal has a status but no version."""
    data = message.data
    if not data.startswith(_VERSIONS) or not message.is_whole:
        return None
    if message.size >= _NEGOTIATE_RESPONSE_SIZE and (data[4:6] == _VERSIONS[:2] or data[15:16] == b"\xc0"):
        return KINDS["SMBD_RESPONSE"]
    is_request = packing.unpack(KINDS["SMBD_REQUEST"], data)["max_fragmented_size"] >= _LEAST_FRAGMENTED_SIZE
    return KINDS["SMBD_REQUEST"] if is_request and message.size < _NEGOTIATE_RESPONSE_SIZE else None


def _go_to(message: Message, at: int, size: int, end: int) -> None:
    """Moves forward to a part of a request, and raises Malformed if that lies outside the request."""
    if at < message.at or at + size > end:
        raise Malformed
    message.at = at


def _request_body(message: Message, command: int, start: int, end: int) -> None:
    if command in _TRANSFERS:
        body = message.read(_TRANSFERS[command])
        if body["channel"] in (smb.RDMA, smb.RDMA_INVALIDATE):
            _go_to(message, start + body["info_offset"], body["info_length"], end)
            for _ in range(body["info_length"] // packing.size(_BUFFER)):
                message.take(_BUFFER)
        elif command == smb.WRITE and not body["channel"] and body["length"]:
            _go_to(message, start + body["data_offset"], body["length"], end)
    elif command in _NAME_PLACES:
        size, offset = divmod(int.from_bytes(message.peek(4, _NAME_PLACES[command]), "little"), 1 << 16)
        if size:
            _go_to(message, start + offset, size, end)
            message.take(KINDS["SMB2_NAME"], size)


def _smb2(message: Message, end: int) -> None:
    """Takes the headers of an SMB2 compound, which ends at `end` whether or not that was captured."""
    if kind := _OPAQUE.get(message.peek(4)):
        message.take(kind)
        return
    while True:
        start, opening = message.at, message.peek(17)
        if not opening.startswith(smb.PLAIN):
            raise Malformed
        is_response = opening[16] & smb.IS_RESPONSE
        header = message.read(_RESPONSE if is_response else _REQUEST)
        following = header["chain_offset"]
        if following and not smb.HEADER_SIZE <= following <= end - start - smb.HEADER_SIZE:
            raise Malformed
        if not is_response:
            _request_body(message, header["cmd"], start, start + following if following else end)
        if not following:
            return
        message.at = start + following


class SmbDirect(Storage):
    name = "smb-direct"
    title = "SMB"
    phrases = {
        KINDS["SMBD_REQUEST"]: ("", lambda: "SMB Direct Negotiate"),
        KINDS["SMBD_RESPONSE"]: (
            "status",
            lambda status: "SMB Direct Negotiate Response" + f" {_status_words(status)}" * bool(status),
        ),
        _DATA: ("remaining_length data_length granted", _data_words),
        _REQUEST: ("cmd msg_id", lambda command, number: f"{_name(command)} ID={number}"),
        _RESPONSE: ("cmd msg_id nt_status", _response_words),
        _TRANSFERS[smb.READ]: ("offset length", "Offset={} Count={}".format),
        _TRANSFERS[smb.WRITE]: (
            "offset length channel remaining_bytes",
            lambda offset, length, channel, rest: f"Offset={offset} Count={rest if channel else length}",
        ),
        KINDS["SMB2_NAME"]: ("name", lambda name: f'"{name[:160].decode("utf-16-le", "replace")}"'),
        _OPAQUE[smb.ENCRYPTED]: ("", lambda: "Encrypted SMB3"),
        _OPAQUE[smb.COMPRESSED]: ("", lambda: "Compressed SMB3"),
    }

    def accepts(self, setup: Setup) -> bool:
        return setup.port in (smb.PORT, smb.IWARP_PORT)

    def recognises(self, message: Message) -> bool:
        if message.data[12:16] != b"\x18\0\0\0":
            return _negotiation(message) is not None and message.size in (
                _DATA_SIZE,
                _NEGOTIATE_RESPONSE_SIZE,
            )
        header = message.read(_DATA)
        length = header["data_length"]
        if not (header["requested"] and length) or header["flags"] > 1 or header["reserved"]:
            return False
        if message.is_whole and smb.DATA_OFFSET + length != message.size:
            return False
        # A capture can start in the midst of a long message, whose fragments are full and have no magic.
        is_fragment = 0 < header["remaining_length"] < 1 << 24 and message.size >= 1024 and length < 1 << 16
        return is_fragment or message.peek(4, 4) in _MAGICS

    def dissect(self, message: Message) -> None:
        header = packing.unpack(_DATA, message.data)
        if len(message.data) >= _DATA_SIZE and not _is_data(header, message):
            kind = _negotiation(message)
            message.take(kind or _DATA)
            if kind is None:
                raise Malformed
            return
        message.take(_DATA)
        if header["data_length"]:
            message.at = header["data_offset"]
            self._fragment(message, header["data_length"], header["remaining_length"])

    def _fragment(self, message: Message, length: int, remaining: int) -> None:
        """Collects a fragment.

        Fragments have no numbers, so their remaining lengths reveal repeats and gaps.
        """
        own, is_snapped = message.own, len(message.data) < message.size
        awaited, total, kept = own.get("begun", (0, 0, b""))
        if awaited != length + remaining:
            if message.peek(min(length, 4)) not in _MAGICS:
                return
            if not remaining or is_snapped:
                own.pop("begun", None)
                self._walk(message, message.at + length + remaining, bool(remaining))
                return
            awaited, total, kept = length + remaining, length + remaining, b""
        if len(kept) == total - awaited and len(kept) < limits.MESSAGE_BYTES:
            kept += message.data[message.at : message.at + length] if is_snapped else message.peek(length)
        if remaining:
            own["begun"] = remaining, total, kept
            return
        message.become(kept)
        self._walk(message, total, len(kept) < total)
        del own["begun"]

    def _walk(self, message: Message, end: int, is_partial: bool) -> None:
        try:
            _smb2(message, end)
        except (Malformed, Cut):
            if not is_partial:
                raise

    def exchanges(self, batch: Batch) -> tuple[Commands, Buffers, Completions]:
        rows = batch.spans[:, slot.ROW]
        asks, columns = read_columns(batch, _REQUEST, "cmd msg_id chain_offset")
        is_command = columns[0] != smb.CANCEL  # which has the ID of what it cancels, and gets no answer
        sizes, is_watched = _transfers(batch, asks, columns[0])
        is_chained = columns[2] != 0
        is_watched &= ~is_chained & ~np.concatenate([[False], is_chained])[:-1]
        operations = np.where(is_watched, columns[0], columns[0] + np.uint64(_UNWATCHED))
        ends, (ended, statuses) = read_columns(batch, _RESPONSE, "msg_id nt_status")
        is_final = statuses != smb.STATUS["PENDING"]
        return (
            Commands(*(each[is_command] for each in (rows[asks], columns[1], operations, sizes))),
            offered(batch, asks, columns[1], (_BUFFER, "key address length")),
            Completions(*(each[is_final] for each in (rows[ends], ended, statuses))),
        )

    def operation_name(self, operation: int) -> str:
        return _name(operation % _UNWATCHED)

    def status_name(self, operation: int, status: int) -> str:
        return _status_words(status)

    def is_routine(self, operation: int, status: int) -> bool:
        if status == smb.STATUS["IO_TIMEOUT"]:  # which is also how a wait for a pipe ends
            return not self.moves_data(operation)
        return status not in smb.FAULTS

    def moves_data(self, operation: int) -> bool:
        return operation in _TRANSFERS

    def may_wait(self, operation: int) -> bool:
        return operation not in _QUICK


def _transfers(batch: Batch, asks: Any, commands: Any) -> tuple[Any, Any]:
    """Returns each request's size, and whether a quick, unencrypted answer is to be expected."""
    sizes, is_watched = np.zeros(len(asks), np.uint64), ~np.isin(commands, list(_TRANSFERS))
    has_buffer = np.zeros(len(asks), bool)  # without it, its transfers would pass for the server's time
    has_buffer[beneath(batch, asks, _BUFFER, "key")[0]] = True
    for command, kind in _TRANSFERS.items():
        owners, (lengths, offsets, channels, rest, flags) = beneath(
            batch, asks, kind, "length offset channel remaining_bytes options"
        )
        sizes[owners] = np.where((channels != 0) & (command == smb.WRITE), rest, lengths)
        is_compressed = (flags & np.uint64(smb.WANTS_COMPRESSION) != 0) & (command == smb.READ)
        is_file = np.where(channels != 0, has_buffer[owners], offsets != 0)  # a pipe has neither
        is_watched[owners] = is_file & ~is_compressed
    return sizes, is_watched


PROTOCOLS = [SmbDirect()]
