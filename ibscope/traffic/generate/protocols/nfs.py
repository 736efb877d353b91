"""NFS over RPC-over-RDMA: each QP looks for a file that is not there, finds one, and reads and writes it."""

import struct
from collections.abc import Sequence

from ibscope.decode.layouts import KINDS
from ibscope.decode.packing import pack
from ibscope.traffic.generate.storage import Io, StorageGenerator
from ibscope.traffic.scenario.plan import Connection
from ibscope.wire import nfs

_CREDITS = 1024
_OPENING_CALLS = 3
_FILE_SYNC = 2
_NO_AUTHENTICATION = bytes(8)
_STATEID = struct.pack(">I12s", 1, b"open-state")
_VERIFIER = b"boottime"
_NOENT = nfs.STATUS["NOENT"]


def _words(*values: int) -> bytes:
    return struct.pack(f">{len(values)}I", *values)


def _opaque(data: bytes) -> bytes:
    return _words(len(data)) + data + bytes(-len(data) % 4)


_ROOT, _FILE = _opaque(b"root-directory\0\1"), _opaque(b"the-data-file\0\0\2")
_CREDENTIAL = _words(nfs.AUTH_SYS) + _opaque(_words(0) + _opaque(b"client") + _words(1000, 1000, 0))


def _xid(connection: Connection, number: int) -> int:
    return (connection.index + 1) * 0x9E370000 + number & 0xFFFFFFFF


def _segment(io: Io, length: int) -> bytes:
    return pack(KINDS["RPCRDMA_WRITE"], handle=io.key, length=length, offset=io.address)


def _transport(xid: int, read: bytes = b"", write: bytes = b"") -> bytes:
    lists = (_words(1) + read if read else b"") + _words(0) + (_words(1, 1) + write if write else b"")
    return pack(KINDS["RPCRDMA"], xid=xid, version=1, credits=_CREDITS) + lists + _words(0, 0)


def _data(io: Io) -> bytes:
    return _words(io.size) + (io.inline or b"")


class _Nfs(StorageGenerator):
    port = nfs.PORT
    usual_error = nfs.STATUS["IO"]
    most_inline = 2048
    invalidates = True
    version = 0

    def exchanges(self, connection: Connection) -> Sequence[tuple[int, bytes, bytes]]:
        """Return the calls that follow NULL, each as a procedure, its arguments and its results."""
        raise NotImplementedError

    def arguments(self, connection: Connection, io: Io) -> tuple[int, bytes]:
        """Return a command's procedure and its arguments, which end with any inline data."""
        raise NotImplementedError

    def results(self, connection: Connection, io: Io) -> bytes:
        raise NotImplementedError

    def private_data(self, connection: Connection) -> tuple[bytes, bytes]:
        sizes = {"send_size": 3, "receive_size": 3}
        data = pack(KINDS["RPCRDMA_PRIVATE"], magic=nfs.PRIVATE_MAGIC, version=1, invalidate=1, **sizes)
        return data, data

    def _call(self, xid: int, procedure: int, arguments: bytes) -> bytes:
        header = _words(xid, nfs.CALL, nfs.RPC_VERSION, nfs.PROGRAM, self.version, procedure)
        return header + _CREDENTIAL + _NO_AUTHENTICATION + arguments

    def _reply(self, xid: int, results: bytes) -> bytes:
        return _words(xid, nfs.REPLY, 0) + _NO_AUTHENTICATION + _words(0) + results

    def opening(self, connection: Connection) -> Sequence[tuple[bytes, bytes]]:
        exchanges = [(0, b"", b""), *self.exchanges(connection)]
        return [
            (
                _transport(xid) + self._call(xid, procedure, asked),
                _transport(xid) + self._reply(xid, answered),
            )
            for xid, (procedure, asked, answered) in enumerate(exchanges, _xid(connection, 1))
        ]

    def command(self, connection: Connection, io: Io) -> bytes:
        xid = _xid(connection, _OPENING_CALLS + io.number)
        procedure, arguments = self.arguments(connection, io)
        call = self._call(xid, procedure, arguments)
        if not io.is_write:
            return _transport(xid, write=_segment(io, io.size)) + call
        chunk = _words(len(call)) + _segment(io, io.size) if io.inline is None else b""
        return _transport(xid, read=chunk) + call

    def completion(self, connection: Connection, io: Io) -> bytes:
        xid = _xid(connection, _OPENING_CALLS + io.number)
        chunk = b"" if io.is_write else _segment(io, 0 if io.status else io.size)
        return _transport(xid, write=chunk) + self._reply(xid, self.results(connection, io))


class Nfs3(_Nfs):
    name = "nfs3"
    meaning = "NFS version 3 over RPC-over-RDMA"
    version = 3

    def exchanges(self, connection: Connection) -> Sequence[tuple[int, bytes, bytes]]:
        return [
            (nfs.V3["LOOKUP"], _ROOT + _opaque(b"data.lock"), _words(_NOENT, 0)),
            (nfs.V3["LOOKUP"], _ROOT + _opaque(b"data"), _words(0) + _FILE + _words(0, 0)),
        ]

    def arguments(self, connection: Connection, io: Io) -> tuple[int, bytes]:
        extent = _FILE + pack(KINDS["NFS_RANGE"], offset=io.offset, count=io.size)
        if io.is_write:
            return nfs.V3["WRITE"], extent + _words(_FILE_SYNC) + _data(io)
        return nfs.V3["READ"], extent

    def results(self, connection: Connection, io: Io) -> bytes:
        head = _words(io.status, 0) + _words(0) * io.is_write  # The zeros say that no attributes follow.
        if io.status:
            return head
        return head + (
            _words(io.size, _FILE_SYNC) + _VERIFIER if io.is_write else _words(io.size, 0, io.size)
        )


class Nfs4(_Nfs):
    """Each QP uses a session that was made before the capture."""

    name = "nfs4"
    meaning = "NFS version 4.1 over RPC-over-RDMA"
    version = 4

    def _compound(
        self, connection: Connection, slot: int, turn: int, status: int, *operations: tuple[str, bytes, bytes]
    ) -> tuple[bytes, bytes]:
        """Build a COMPOUND call and its reply from operations, the last of which gets the status."""
        sequence = struct.pack(">8sQIII", b"session", connection.index, turn, slot, _CREDITS - 1)
        listed = [("SEQUENCE", sequence + _words(0), sequence + _words(_CREDITS - 1, 0)), *operations]
        asked = [_words(nfs.V4[name]) + arguments for name, arguments, _ in listed]
        answered = [_words(nfs.V4[name], 0) + results for name, _, results in listed]
        if status:
            answered[-1] = _words(nfs.V4[listed[-1][0]], status)
        return _words(0, 1, len(listed)) + b"".join(asked), _words(status, 0, len(listed)) + b"".join(
            answered
        )

    def exchanges(self, connection: Connection) -> Sequence[tuple[int, bytes, bytes]]:
        root = ("PUTFH", _ROOT, b"")
        owner = _words(0, 3, 0, 0, 1) + _opaque(b"owner")  # for reading and writing
        opening = ("OPEN", owner + _words(0, 0) + _opaque(b"data"), _STATEID + bytes(20) + _words(0, 0, 0))
        return [
            (
                nfs.COMPOUND,
                *self._compound(connection, 0, 1, _NOENT, root, ("LOOKUP", _opaque(b"data.lock"), b"")),
            ),
            (nfs.COMPOUND, *self._compound(connection, 0, 2, 0, root, opening, ("GETFH", b"", _FILE))),
        ]

    def _transfer(self, connection: Connection, io: Io) -> tuple[bytes, bytes]:
        start = _STATEID + io.offset.to_bytes(8)
        operation = (
            ("WRITE", start + _words(_FILE_SYNC) + _data(io), _words(io.size, _FILE_SYNC) + _VERIFIER)
            if io.is_write
            else ("READ", start + _words(io.size), _words(0, io.size))
        )
        turn = io.turn + (_OPENING_CALLS - 1) * (io.slot == 0) & 0xFFFFFFFF
        return self._compound(connection, io.slot, turn, io.status, ("PUTFH", _FILE, b""), operation)

    def arguments(self, connection: Connection, io: Io) -> tuple[int, bytes]:
        return nfs.COMPOUND, self._transfer(connection, io)[0]

    def results(self, connection: Connection, io: Io) -> bytes:
        return self._transfer(connection, io)[1]


GENERATORS = [Nfs3(), Nfs4()]
