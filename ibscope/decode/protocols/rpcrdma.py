"""RPC-over-RDMA version 1, with the RPC and NFS inside it."""

from typing import Any, NamedTuple

import numpy as np

from ibscope.decode import constants as slot
from ibscope.decode.batch import Batch
from ibscope.decode.dispatch.message import Message
from ibscope.decode.dispatch.protocol import Malformed, Setup
from ibscope.decode.headers import read_columns
from ibscope.decode.layouts import KINDS
from ibscope.decode.protocols.common.nfs import Walk, padded, word
from ibscope.decode.protocols.common.storage import (
    Buffers,
    Commands,
    Completions,
    Storage,
    beneath,
    first_beneath,
    offered,
)
from ibscope.wire import nfs

OPEN_CALLS = 4096  # between two hosts. A reply is decoded as NFS only if its call is remembered
ANSWERED_CALLS = 64  # kept in case the reply is sent again

_HEADER, _CALL, _READ = KINDS["RPCRDMA"], KINDS["RPC_CALL"], KINDS["RPCRDMA_READ"]
_SEGMENTS = (_READ, KINDS["RPCRDMA_WRITE"], KINDS["RPCRDMA_REPLY"])
_MAGIC = nfs.PRIVATE_MAGIC.to_bytes(4)
_GSS_PREFIXES = {1: 0, 2: 8}  # by service, the bytes before the arguments. Privacy hides them
_MOST_AUTH_BYTES = 400

# An operation is a v3 procedure or a COMPOUND's chief operation, above which stands the version.
_V3, _V4, _OTHER_PROGRAM, _LONG_CALL = 0x300, 0x400, 0x500, 0x501
_UNREAD_COMPOUND = _V4 + nfs.COMPOUND
_NAMES = {
    **{_V3 + code: f"NFSv3 {name}" for code, name in nfs.PROCEDURES.items()},
    **{_V4 + code: f"NFSv4 {name}" for code, name in {0: "NULL", 1: "COMPOUND", **nfs.OPERATIONS}.items()},
    _OTHER_PROGRAM: "other call",
    _LONG_CALL: "long call",
}


def _operations(names: str) -> set[int]:
    return {code for code, name in _NAMES.items() if name.split()[1] in names.split()}


_MOVING = _operations("READ READ_PLUS WRITE")
_WAITING = _operations("ALLOCATE CLONE COMMIT COMPOUND COPY DEALLOCATE WRITE_SAME") | {
    _OTHER_PROGRAM,
    _LONG_CALL,
}
_RANKS = np.full(256, 3)  # the first of the highest rank is what a COMPOUND is for
_RANKS[[nfs.V4[name] for name in ("ACCESS", "GETATTR", "GETFH")]] = 2
_RANKS[[nfs.V4[name] for name in ("PUTFH", "PUTPUBFH", "PUTROOTFH", "RESTOREFH", "SAVEFH")]] = 1
_RANKS[nfs.V4["SEQUENCE"]] = 0

# A status is NFS's, or else one of these above a lower layer's.
_UNACCEPTED, _DENIED, _TRANSPORT = (layer << 32 for layer in (1, 2, 3))
_STATUSES = {
    base + code: prefix + name
    for base, prefix, names in (
        (0, "NFSERR_", nfs.STATUSES),
        (_UNACCEPTED, "RPC ", nfs.ACCEPT_STATES),
        (_DENIED, "RPC ", nfs.REJECT_STATES),
        (_TRANSPORT, "RDMA_ERROR ", nfs.ERRORS),
    )
    for code, name in names.items()
} | {0: "OK"}
_FAULTS = {
    *(nfs.STATUS[name] for name in ("IO", "NXIO", "NODEV", "NOSPC", "DQUOT", "SERVERFAULT", "BADXDR")),
    _UNACCEPTED + nfs.GARBAGE_ARGS,
    _UNACCEPTED + nfs.SYSTEM_ERR,
    _TRANSPORT + nfs.ERR_CHUNK,
}


class _Chunks(NamedTuple):
    read: int  # segments
    written: int  # bytes in the write list
    reply: int  # segments


def _status_words(status: int) -> str:
    return _STATUSES.get(status) or f"Status {status & 0xFFFFFFFF}"


def _call_words(xid: int, program: int, version: int, procedure: int) -> str:
    if program == nfs.PROGRAM and version == 4 and procedure == nfs.COMPOUND:
        return f"Call XID=0x{xid:x}"
    known = program == nfs.PROGRAM and procedure < 0x100 and _NAMES.get(version << 8 | procedure)
    name = (
        "Callback" if program in nfs.TRANSIENT_PROGRAMS else nfs.PROGRAMS.get(program, f"Program {program}")
    )
    return f"Call XID=0x{xid:x} {known or f'{name} v{version} procedure {procedure}'}"


def _operation_words(opcode: int) -> str:
    return nfs.OPERATIONS.get(opcode) or f"Operation {opcode}"


def _is_listed(message: Message) -> bool:
    more = word(message)
    if more > 1:
        raise Malformed
    return bool(more)


def _chunk(message: Message, kind: int) -> list[int]:
    return [message.read(kind)["length"] for _ in range(word(message))]


def _chunk_lists(message: Message) -> _Chunks:
    read = written = 0
    while _is_listed(message):
        message.take(_READ)
        read += 1
    while _is_listed(message):
        written += sum(_chunk(message, _SEGMENTS[1]))
    return _Chunks(read, written, len(_chunk(message, _SEGMENTS[2])) if _is_listed(message) else 0)


def _authentication(message: Message) -> int | None:
    """Takes a credential, and returns the bytes it puts before the arguments, or None if they are hidden."""
    header = message.read(KINDS["RPC_AUTH"])
    if header["length"] > _MOST_AUTH_BYTES:
        raise Malformed
    body = message.peek(min(header["length"], 16)) if header["flavor"] == nfs.AUTH_GSS else None
    message.skip(padded(header["length"]))
    return 0 if body is None else _GSS_PREFIXES.get(int.from_bytes(body[12:]))


def _remember(calls: dict[Any, Any], key: Any, value: Any, most: int) -> None:
    calls[key] = value
    if len(calls) > most:
        del calls[next(iter(calls))]


class RpcOverRdma(Storage):
    name = "rpcrdma"
    title = "RPC"
    phrases = {
        _HEADER: ("type xid", lambda kind, xid: f"{nfs.TYPES.get(kind, kind)} XID=0x{xid:x}" * bool(kind)),
        KINDS["RPCRDMA_ERROR"]: ("error", lambda error: nfs.ERRORS.get(error, f"Error {error}")),
        KINDS["RPCRDMA_PRIVATE"]: ("version", "RPC-over-RDMA v{}".format),
        _CALL: ("xid program version procedure", _call_words),
        KINDS["RPC_REPLY"]: ("xid", "Reply XID=0x{:x}".format),
        KINDS["RPC_ACCEPTED"]: (
            "state_accept",
            lambda state: _status_words(_UNACCEPTED + state) * bool(state),
        ),
        KINDS["RPC_DENIED"]: ("state_reject", lambda state: _status_words(_DENIED + state)),
        KINDS["NFS_STATUS"]: ("status", _status_words),
        KINDS["NFS_COMPOUND"]: ("minorversion", "NFSv4.{}".format),
        KINDS["NFS_OPERATION"]: ("opcode", _operation_words),
        KINDS["NFS_RESULT"]: ("opcode", _operation_words),
        KINDS["NFS_RANGE"]: ("offset count", "Offset={} Count={}".format),
        KINDS["NFS_WRITE"]: ("offset count", "Offset={} Count={}".format),
        KINDS["NFS_NAME"]: ("file", '"{:.80}"'.format),
    }

    def accepts(self, setup: Setup) -> bool:
        return setup.port == nfs.PORT or setup.private.startswith(_MAGIC)

    def dissect_request(self, message: Message) -> None:
        if message.peek(4) == _MAGIC:
            message.take(KINDS["RPCRDMA_PRIVATE"])

    dissect_reply = dissect_request

    def recognises(self, message: Message) -> bool:
        if message.data[4:8] != b"\0\0\0\1":
            return False
        header = message.read(_HEADER)
        if header["type"] > nfs.NOMSG or not 0 < header["credits"] <= 0xFFFF:
            return False
        chunks = _chunk_lists(message)
        if header["type"] == nfs.NOMSG:
            return bool(chunks.read or chunks.reply) and message.is_whole and message.at == message.size
        xid, *rest = word(message), word(message), word(message)
        return xid == header["xid"] and rest in ([nfs.CALL, nfs.RPC_VERSION], [nfs.REPLY, 0])

    def dissect(self, message: Message) -> None:
        header = message.read(_HEADER)
        kind = header["type"]
        if header["version"] not in (1, 2) or (header["version"] == 1 and kind not in nfs.TYPES):
            raise Malformed
        if kind == nfs.ERROR:
            message.take(KINDS["RPCRDMA_ERROR"])
        if header["version"] != 1 or kind >= nfs.DONE:
            return
        message.skip(8 * (kind == nfs.MSGP))
        chunks = _chunk_lists(message)
        if kind == nfs.NOMSG:
            message.shared.get("open", {}).pop((message.destination, header["xid"]), None)
            return
        opening = message.peek(8)
        direction = int.from_bytes(opening[4:])
        if int.from_bytes(opening[:4]) != header["xid"] or direction > nfs.REPLY:
            raise Malformed
        if direction == nfs.CALL:
            self._call(message, bool(chunks.read), kind == nfs.MSGP)
        else:
            self._reply(message, bool(chunks.written))

    def _call(self, message: Message, has_chunk: bool, is_padded: bool) -> None:
        call = message.read(_CALL)
        prefix = _authentication(message)
        version, procedure = call["version"], call["procedure"]
        is_known = procedure == nfs.COMPOUND if version == 4 else version == 3 and procedure > 0
        if call["program"] != nfs.PROGRAM or not is_known or prefix is None:
            _authentication(message)
            return
        calls = message.shared.setdefault("open", {})
        _remember(calls, (message.source, call["xid"]), (version, prefix), OPEN_CALLS)
        _authentication(message)  # after the call is remembered, which a short snapshot would prevent
        message.skip(prefix)
        if not is_padded:
            Walk(message, has_chunk).call(version, procedure)

    def _reply(self, message: Message, has_chunk: bool) -> None:
        reply = message.read(KINDS["RPC_REPLY"])
        key, answered = (message.destination, reply["xid"]), message.shared.setdefault("answered", {})
        if call := message.shared.get("open", {}).pop(key, None):
            _remember(answered, key, call, ANSWERED_CALLS)
        if reply["state"]:
            message.take(KINDS["RPC_DENIED"])
            return
        _authentication(message)
        if not message.read(KINDS["RPC_ACCEPTED"])["state_accept"] and key in answered:
            version, prefix = answered[key]
            message.skip(prefix)
            Walk(message, has_chunk).reply(version)

    def exchanges(self, batch: Batch) -> tuple[Commands, Buffers, Completions]:
        found, (tags, kinds) = read_columns(batch, _HEADER, "xid type")
        rows = batch.spans[found, slot.ROW]
        operations, is_call, is_callback = _calls(batch, found)
        is_long = (kinds == nfs.NOMSG) & (first_beneath(batch, found, _READ, "position", 1)[0] == 0)
        operations[is_long] = _LONG_CALL
        sizes = sum(
            first_beneath(batch, found, KINDS[name], "count")[0] for name in ("NFS_RANGE", "NFS_WRITE")
        )
        sizes = np.where(np.isin(operations, list(_MOVING)), sizes, 0)
        asks = np.flatnonzero((is_call & ~is_callback) | is_long)
        # A message that is cut before its direction may be a reply. If not, it finds no call to complete.
        ends = np.flatnonzero(~is_call & ~is_long & (kinds != nfs.DONE))
        return (
            Commands(rows[asks], tags[asks], operations[asks], sizes[asks]),
            offered(batch, found[asks], tags[asks], *((kind, "handle offset length") for kind in _SEGMENTS)),
            Completions(rows[ends], tags[ends], _statuses(batch, found[ends])),
        )

    def operation_name(self, operation: int) -> str:
        return _NAMES.get(operation) or f"NFSv{operation >> 8} operation {operation & 0xFF}"

    def status_name(self, operation: int, status: int) -> str:
        return _status_words(status)

    def is_routine(self, operation: int, status: int) -> bool:
        return status not in _FAULTS or (status == nfs.STATUS["NXIO"] and operation == _V4 + nfs.V4["SEEK"])

    def moves_data(self, operation: int) -> bool:
        return operation in _MOVING

    def may_wait(self, operation: int) -> bool:
        return operation in _WAITING or operation not in _NAMES


def _calls(batch: Batch, found: Any) -> tuple[Any, Any, Any]:
    """Returns each message's operation, whether it is a call, and whether the server made that call."""
    marks, programs, versions, procedures = first_beneath(
        batch, found, _CALL, "rpc_version program version procedure"
    ).astype(np.int64)
    is_nfs = (programs == nfs.PROGRAM) & np.isin(versions, (3, 4)) & (procedures < 0x100)
    operations = np.where(is_nfs, versions << 8 | procedures, _OTHER_PROGRAM)
    owners, [codes] = beneath(batch, found, KINDS["NFS_OPERATION"], "opcode")
    codes = np.minimum(codes, 0xFF).astype(np.int64)
    order = np.lexsort((-_RANKS[codes], owners))
    compounds, firsts, seen = np.unique(owners[order], return_index=True, return_counts=True)
    chief = codes[order[firsts]]
    [counts] = first_beneath(batch, found[compounds], KINDS["NFS_COMPOUND"], "operations")
    is_sure = (_RANKS[chief] == _RANKS.max()) | (seen == counts)
    operations[compounds] = np.where(is_sure, _V4 + chief, _UNREAD_COMPOUND)
    is_callback = (programs >= nfs.TRANSIENT_PROGRAMS.start) & (programs < nfs.TRANSIENT_PROGRAMS.stop)
    return operations, marks != 0, is_callback


def _statuses(batch: Batch, found: Any) -> Any:
    statuses = np.zeros(len(found), np.uint64)
    for base, kind, name in (
        (_UNACCEPTED, "RPC_ACCEPTED", "state_accept"),
        (0, "NFS_STATUS", "status"),
        (_DENIED, "RPC_DENIED", "state_reject"),
        (_TRANSPORT, "RPCRDMA_ERROR", "error"),
    ):
        owners, [codes] = beneath(batch, found, KINDS[kind], name)
        statuses[owners] = codes + np.uint64(base)
    return np.where(statuses == _UNACCEPTED, 0, statuses)


PROTOCOLS = [RpcOverRdma()]
