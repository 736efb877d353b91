"""Walks the XDR of NFS calls and replies, as far as their layout is certain.

A layout is a sequence of steps: a number of bytes to pass, one of the words below, or a union, which is a
layout for each value of its discriminant.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from ibscope.decode.dispatch.message import Message
from ibscope.decode.layouts import KINDS
from ibscope.wire import nfs

_OPAQUE, _BITMAP, _HANDLE, _NAME = "opaque", "bitmap", "handle", "name"
_RANGE, _DATA, _WRITE = "range", "data", "write"
_STATEID, _CHANGE = 16, 20
_ATTRIBUTES = (_BITMAP, _OPAQUE)
_Layout = Sequence[Any]


def _table(numbers: Mapping[str, int], layouts: Mapping[str, _Layout]) -> dict[int, _Layout]:
    return {numbers[name]: layout for names, layout in layouts.items() for name in names.split()}


_V3_CALLS = _table(
    nfs.V3,
    {
        "GETATTR SETATTR ACCESS READLINK READDIR READDIRPLUS FSSTAT FSINFO PATHCONF": [_HANDLE],
        "LOOKUP CREATE MKDIR SYMLINK MKNOD REMOVE RMDIR": [_HANDLE, _NAME],
        "READ COMMIT": [_HANDLE, _RANGE],
        "WRITE": [_HANDLE, _RANGE, 4, _DATA],
        "RENAME": [_HANDLE, _NAME, _HANDLE, _NAME],
        "LINK": [_HANDLE, _HANDLE, _NAME],
    },
)
_CREATION = {0: [], 1: [{0: _ATTRIBUTES, 1: _ATTRIBUTES, 2: [8], 3: [8, *_ATTRIBUTES]}]}
_CLAIM = {0: [_NAME], 1: [4], 2: [_STATEID, _NAME], 3: [_NAME], 4: [], 5: [_STATEID], 6: []}
_FILE_TYPE = {2: [], 3: [8], 4: [8], 5: [_DATA], 6: [], 7: []}
_BARE = "LOOKUPP PUTPUBFH PUTROOTFH RESTOREFH SAVEFH"
_ARGUMENTS = _table(
    nfs.V4,
    {
        f"{_BARE} GETFH READLINK": [],
        "ACCESS OPENATTR RECLAIM_COMPLETE SECINFO_NO_NAME": [4],
        "DELEGPURGE DESTROY_CLIENTID RENEW": [8],
        "DELEGRETURN DESTROY_SESSION FREE_STATEID SETCLIENTID_CONFIRM": [16],
        "CLOSE OPEN_CONFIRM": [_STATEID + 4],
        "OPEN_DOWNGRADE SEEK": [_STATEID + 12],
        "ALLOCATE DEALLOCATE SEQUENCE": [32],
        "CLONE": [2 * _STATEID + 24],
        "COMMIT": [_RANGE],
        "CREATE": [_FILE_TYPE, _NAME, *_ATTRIBUTES],
        "GETATTR": [_BITMAP],
        "LINK LOOKUP REMOVE SECINFO": [_NAME],
        "NVERIFY VERIFY": _ATTRIBUTES,
        "OPEN": [20, _OPAQUE, _CREATION, _CLAIM],
        "PUTFH": [_HANDLE],
        "READ READ_PLUS": [_STATEID, _RANGE],
        "READDIR": [24, _BITMAP],
        "RENAME": [_NAME, _NAME],
        "SETATTR": [_STATEID, *_ATTRIBUTES],
        "WRITE": [_STATEID, _WRITE],
    },
)
_RESULTS = _table(
    nfs.V4,
    {
        f"{_BARE} ALLOCATE CLONE DEALLOCATE DELEGRETURN LOOKUP NVERIFY PUTFH RENEW VERIFY": [],
        "ACCESS COMMIT": [8],
        "CLOSE LOCK LOCKU OPEN_CONFIRM OPEN_DOWNGRADE WRITE": [16],
        "CREATE": [_CHANGE, _BITMAP],
        "GETATTR": _ATTRIBUTES,
        "GETFH": [_HANDLE],
        "LINK REMOVE": [_CHANGE],
        "OPEN": [_STATEID + _CHANGE + 4, _BITMAP, {0: []}],
        "READ": [4, _DATA],
        "RENAME": [2 * _CHANGE],
        "SEQUENCE": [36],
        "SETATTR": [_BITMAP],
    },
)


def word(message: Message) -> int:
    value = int.from_bytes(message.peek(4))
    message.at += 4
    return value


def padded(size: int) -> int:
    return size + -size % 4


class Walk:
    """Walks one message. `has_chunk` says that some of its data travels by READ or WRITE instead."""

    def __init__(self, message: Message, has_chunk: bool) -> None:
        self._message, self._has_chunk = message, has_chunk
        self._was_moved = False

    def call(self, version: int, procedure: int) -> None:
        message = self._message
        if version == 3:
            self._follow(_V3_CALLS.get(procedure))
            return
        self._follow([_OPAQUE])
        for _ in range(message.read(KINDS["NFS_COMPOUND"])["operations"]):
            if not self._follow(_ARGUMENTS.get(message.read(KINDS["NFS_OPERATION"])["opcode"])):
                break

    def reply(self, version: int) -> None:
        message = self._message
        message.take(KINDS["NFS_STATUS"])
        if version == 4:
            self._follow([_OPAQUE])
            for _ in range(word(message)):
                result = message.read(KINDS["NFS_RESULT"])
                if result["status"] or not self._follow(_RESULTS.get(result["opcode"])):
                    break

    def _follow(self, layout: _Layout | None) -> bool:
        """Walks a layout, and returns whether the position of the next item is known."""
        return layout is not None and all(map(self._step, layout))

    def _step(self, step: Any) -> bool:
        message = self._message
        if isinstance(step, int):
            message.skip(step)
        elif isinstance(step, dict):
            return self._follow(step.get(word(message)))
        elif step == _RANGE:
            message.take(KINDS["NFS_RANGE"])
        elif step == _WRITE:
            return self._data(message.read(KINDS["NFS_WRITE"])["count"])
        elif step == _DATA:
            return self._data(word(message))
        elif step == _HANDLE:
            size = int.from_bytes(message.peek(4))
            message.take(KINDS["NFS_HANDLE"], 4 + size)
            message.skip(-size % 4)
        elif step == _NAME:
            message.take(KINDS["NFS_NAME"], size := word(message))
            message.skip(-size % 4)
        else:
            message.skip(4 * word(message) if step == _BITMAP else padded(word(message)))
        return True

    def _data(self, size: int) -> bool:
        if not self._has_chunk:
            self._message.skip(padded(size))
            return True
        # Senders differ on whether a moved item's padding stays, and a second item may be here or there.
        is_first, self._was_moved = not self._was_moved, True
        return is_first and size % 4 == 0
