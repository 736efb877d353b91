"""SMB Direct: each QP negotiates, looks for a file that is not there, opens one, and reads and writes it.

The session was set up before the capture, so the scenario holds no login.
"""

import struct
from collections.abc import Sequence
from typing import Any

from ibscope.decode.layouts import KINDS
from ibscope.decode.packing import pack, size
from ibscope.traffic.generate.storage import Io, StorageGenerator
from ibscope.traffic.scenario.plan import Connection
from ibscope.traffic.scenario.schema import Flow
from ibscope.wire import smb

_CREDITS = 255
_SEND_SIZE = 1364
_CREDIT_BYTES = 64 << 10
_OPENING_MESSAGES = 4
_SESSION, _TREE = 0x4000_0000_0001, 1
_FILE = struct.pack("<QQ", 1, 1)
_FAILED = struct.pack("<HHIB", 9, 0, 0, 0)


def _header(command: int, number: int, status: int | None = None, **fields: int) -> bytes:
    """Build an SMB2 header: that of a response if there is a status, or else of a request."""
    fields = {"charge": 1, "credits": 1, "owner": _TREE << 32, "session": _SESSION, "flags": 0} | fields
    if status is not None:
        fields |= {"nt_status": status, "flags": fields["flags"] | smb.IS_RESPONSE}
    kind = KINDS["SMB2_REQUEST" if status is None else "SMB2_RESPONSE"]
    return pack(kind, magic=smb.PLAIN, header_len=smb.HEADER_SIZE, cmd=command, msg_id=number, **fields)


def _compound(first: bytes, second: bytes) -> bytes:
    first += bytes(-len(first) % 8)
    return first[:20] + len(first).to_bytes(4, "little") + first[24:] + second


def _create(number: int, name: str) -> bytes:
    text = name.encode("utf-16-le")
    body = struct.pack("<H2xI16xIIIIIHH8x", 57, 2, 0x12019F, 0, 7, 1, 0x40, smb.HEADER_SIZE + 56, len(text))
    return _header(smb.CREATE, number) + body + text


def _opening() -> list[tuple[bytes, bytes]]:
    path, absent = r"\\server\share".encode("utf-16-le"), smb.STATUS["OBJECT_NAME_NOT_FOUND"]
    close = _header(smb.CLOSE, 2, flags=smb.IS_RELATED) + struct.pack("<H6x", 24) + b"\xff" * 16
    return [
        (
            _header(smb.TREE_CONNECT, 0, owner=0)
            + struct.pack("<4H", 9, 0, smb.HEADER_SIZE + 8, len(path))
            + path,
            _header(smb.TREE_CONNECT, 0, 0, credits=8192) + struct.pack("<HB9xI", 16, 1, 0x1F01FF),
        ),
        (
            _compound(_create(1, "data.lock"), close),
            _compound(
                _header(smb.CREATE, 1, absent) + _FAILED,
                _header(smb.CLOSE, 2, absent, flags=smb.IS_RELATED) + _FAILED,
            ),
        ),
        (_create(3, "data"), _header(smb.CREATE, 3, 0) + struct.pack("<H2xI48xI4x16s8x", 89, 1, 0x80, _FILE)),
    ]


def _io_header(io: Io, status: int | None = None, is_async: bool = False) -> bytes:
    """Build the SMB2 header of a read or write, which uses up a message ID for each 64 KiB."""
    number, charge = (
        _OPENING_MESSAGES + io.number - 1 + io.offset // _CREDIT_BYTES,
        -(-io.size // _CREDIT_BYTES),
    )
    fields = {"flags": smb.IS_ASYNC, "owner": io.number} if is_async else {}
    return _header(
        smb.WRITE if io.is_write else smb.READ, number, status, charge=charge, credits=charge, **fields
    )


class SmbDirect(StorageGenerator):
    name = "smb-direct"
    meaning = "SMB 3 over SMB Direct"
    usual_error = 0xC0000185
    most_inline = 4096
    invalidates = True

    def defaults(self, flow: Flow) -> dict[str, Any]:
        return super().defaults(flow) | {"port": smb.IWARP_PORT if flow.carrier == "iwarp" else smb.PORT}

    def sends(self, message: bytes) -> Sequence[bytes]:
        room = _SEND_SIZE - smb.DATA_OFFSET
        return [
            pack(
                KINDS["SMBD_DATA"],
                requested=_CREDITS,
                granted=1,
                remaining_length=max(len(message) - at - room, 0),
                data_offset=smb.DATA_OFFSET,
                data_length=min(len(message) - at, room),
            ).ljust(smb.DATA_OFFSET, b"\0")
            + message[at : at + room]
            for at in range(0, len(message), room)
        ]

    def opening(self, connection: Connection) -> Sequence[tuple[bytes, bytes]]:
        terms = {
            "min_version": smb.DIRECT_VERSION,
            "max_version": smb.DIRECT_VERSION,
            "requested": _CREDITS,
            "preferred_send_size": _SEND_SIZE,
            "max_receive_size": 8192,
            "max_fragmented_size": 1 << 20,
        }
        granted = {
            "negotiated_version": smb.DIRECT_VERSION,
            "granted": _CREDITS,
            "max_read_write_size": 8 << 20,
        }
        return [
            (pack(KINDS["SMBD_REQUEST"], **terms), pack(KINDS["SMBD_RESPONSE"], **terms, **granted)),
            *((self.sends(asked)[0], self.sends(answered)[0]) for asked, answered in _opening()),
        ]

    def command(self, connection: Connection, io: Io) -> bytes:
        kind = KINDS["SMB2_WRITE" if io.is_write else "SMB2_READ"]
        end = smb.HEADER_SIZE + size(kind)
        if io.inline is None:
            rest = pack(KINDS["SMB2_BUFFER"], address=io.address, key=io.key, length=io.size)
            fields = {"channel": smb.RDMA_INVALIDATE, "info_offset": end, "info_length": len(rest)}
            fields["remaining_bytes" if io.is_write else "length"] = io.size
        else:
            rest, fields = io.inline, {"data_offset": end, "length": io.size}
        return _io_header(io) + pack(kind, size=49, offset=io.offset, file=_FILE, **fields) + rest

    def interim(self, connection: Connection, io: Io) -> bytes:
        return self.sends(_io_header(io, smb.STATUS["PENDING"], True) + _FAILED)[0]

    def completion(self, connection: Connection, io: Io) -> bytes:
        counts = (io.size, 0) if io.is_write else (0, io.size)
        body = _FAILED if io.status else struct.pack("<H2xII4x", 17, *counts)
        return _io_header(io, io.status, bool(io.delay)) + body


GENERATORS = [SmbDirect()]
