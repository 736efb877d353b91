"""NVMe over Fabrics. `own["usual"]` is the kind of header that a queue carries; see Shortcut."""

from typing import Any

import numpy as np

from ibscope.decode import constants as slot
from ibscope.decode.batch import Batch
from ibscope.decode.dispatch.message import Message
from ibscope.decode.dispatch.protocol import Malformed, Setup, Shortcut
from ibscope.decode.headers import read_columns
from ibscope.decode.layouts import KINDS
from ibscope.decode.protocols.common.storage import Buffers, Commands, Completions, Storage
from ibscope.wire import nvme

_IO, _ADMIN, _FABRICS, _COMPLETION = (
    KINDS[f"NVME_{name}"] for name in ("IO", "ADMIN", "FABRICS", "COMPLETION")
)
_COMMAND_SIZE, _COMPLETION_SIZE, _PRIVATE_SIZE = 64, 16, 32
_SGL_LENGTH_AT, _SGL_TYPE_AT = 32, 39
_PLAIN_COMMAND = Shortcut(False, nvme.FABRICS, _SGL_TYPE_AT, nvme.SGL_IN_CAPSULE, _SGL_LENGTH_AT)
# An operation is an opcode, or a fabrics command's type, above which stands its command set.
_SETS = {_IO: 0, _ADMIN: 0x100, _FABRICS: 0x200}
_NAMES = {
    _SETS[kind] + code: name
    for kind, names in (
        (_IO, nvme.IO_COMMANDS),
        (_ADMIN, nvme.ADMIN_COMMANDS),
        (_FABRICS, nvme.FABRICS_COMMANDS),
    )
    for code, name in names.items()
}
# What a host hears when it probes for what a controller lacks.
_PROBED = (nvme.INVALID_OPCODE, nvme.INVALID_FIELD, nvme.INVALID_NAMESPACE, nvme.INVALID_LOG_PAGE)


def _name(operation: int) -> str:
    return _NAMES.get(operation) or f"Opcode 0x{operation & 0xFF:02x}"


def _io_words(opcode: int, cid: int, nsid: int, first: int, blocks: int) -> str:
    has_blocks = opcode in (nvme.READ, nvme.WRITE, 0x04, 0x05, 0x08, 0x0C)
    return f"{_name(opcode)} CID={cid} NSID={nsid}" + f" LBA={first} Blocks={blocks + 1}" * has_blocks


def _fabrics_words(fctype: int, cid: int, dword10: int, dword11: int) -> str:
    words = f"{_name(_SETS[_FABRICS] + fctype)} CID={cid}"
    if fctype in (nvme.PROPERTY_GET, nvme.PROPERTY_SET):
        return f"{words} {nvme.PROPERTIES.get(dword11) or hex(dword11)}"
    return words + f" Queue={dword10 >> 16}" * (fctype == nvme.CONNECT)


def _completion_words(cid: int, code: int) -> str:
    return f"Completion CID={cid} {nvme.STATUSES.get(code) or f'Status=0x{code:03x}'}"


def _guessed_kind(command: bytes, own: dict[str, int]) -> int:
    """Tells an admin command from an I/O command when the set-up was not seen. A sure guess is kept."""
    opcode, nsid = command[0], int.from_bytes(command[4:8], "little")
    if opcode not in nvme.IO_COMMANDS or (nsid in (0, 0xFFFFFFFF) and opcode != nvme.FLUSH):
        return own.setdefault("usual", _ADMIN) if opcode in nvme.ADMIN_COMMANDS else _IO
    length, dwords = int.from_bytes(command[32:35], "little"), int.from_bytes(command[42:44], "little") + 1
    if opcode == nvme.READ and length == 4 * dwords:  # so is Get Log Page, for a namespace
        return _ADMIN if length < 512 else _IO
    return own.setdefault("usual", _IO) if opcode in (nvme.READ, nvme.WRITE) else _IO


class Nvme(Storage):
    name = "nvme"
    title = "NVMe"
    shortcuts = {_IO: _PLAIN_COMMAND, _ADMIN: _PLAIN_COMMAND, _COMPLETION: Shortcut(is_alone=True)}
    phrases = {
        _IO: ("opcode cid nsid slba blocks", _io_words),
        _ADMIN: ("opcode cid", lambda opcode, cid: f"{_name(_SETS[_ADMIN] + opcode)} CID={cid}"),
        _FABRICS: ("fctype cid dword10 dword11", _fabrics_words),
        _COMPLETION: ("cid code", _completion_words),
        KINDS["NVME_CONNECT_DATA"]: ("subnqn", str),
        KINDS["NVME_CONTROLLER"]: ("cntlid", "Identify data Controller={}".format),
        KINDS["NVME_NAMESPACE"]: ("nsze", "Identify data Blocks={}".format),
        KINDS["NVME_DISCOVERY"]: ("numrec", "Discovery log Entries={}".format),
        KINDS["NVME_DISCOVERY_ENTRY"]: (
            "subnqn traddr trsvcid",
            lambda *parts: " ".join(map(str.strip, parts)),
        ),
        KINDS["NVME_REQUEST"]: ("qid", "NVMe queue {}".format),
        KINDS["NVME_REJECTION"]: ("status", lambda status: f"(NVMe: {nvme.REJECTIONS.get(status, status)})"),
    }

    def accepts(self, setup: Setup) -> bool:
        private = setup.private
        return (
            setup.port == nvme.PORT
            and len(private) >= 8
            and private[:2] == b"\0\0"
            and any(private[4:6])
            and not any(private[10:_PRIVATE_SIZE])
        )

    def dissect_request(self, message: Message) -> None:
        request = message.read(KINDS["NVME_REQUEST"])
        if not request["recfmt"] and request["hrqsize"]:
            message.own["usual"] = _IO if request["qid"] else _ADMIN

    def dissect_reply(self, message: Message) -> None:
        message.take(KINDS["NVME_REPLY"])

    def dissect_rejection(self, message: Message) -> None:
        if message.peek(4)[2] in nvme.REJECTIONS:
            message.take(KINDS["NVME_REJECTION"])

    def recognises(self, message: Message) -> bool:
        data = message.data
        if message.size == _COMPLETION_SIZE:  # too plain to be known but between an initiator and its target
            is_plain = not any(data[4:8]) and data[9] < 16 and data[11] < 16 and data[15] & 0x08 == 0
            return is_plain and message.destination in message.shared
        if message.size < _COMMAND_SIZE or data[1] & 0xFC != nvme.USES_SGL or any(data[8:24]):
            return False
        opcode, length = data[0], int.from_bytes(data[32:35], "little")
        is_known = (
            data[4] in nvme.FABRICS_COMMANDS
            if opcode == nvme.FABRICS
            else opcode in _NAMES or 0x100 + opcode in _NAMES
        )
        if data[_SGL_TYPE_AT] == nvme.SGL_IN_CAPSULE:
            fits = not any(data[24:32]) and (not message.is_whole or message.size == _COMMAND_SIZE + length)
        else:
            is_keyed = data[_SGL_TYPE_AT] in (nvme.SGL_KEYED, nvme.SGL_KEYED_INVALIDATE)
            fits = is_keyed and message.size == _COMMAND_SIZE
        return is_known and fits

    def dissect(self, message: Message) -> None:
        data, own = message.data, message.own
        if message.size == _COMPLETION_SIZE and message.is_whole:
            message.take(_COMPLETION)
            if "is_known" not in own:
                own.setdefault("usual", _COMPLETION)
            return
        if own.get("usual") == _COMPLETION:
            raise Malformed
        if len(data) <= _SGL_TYPE_AT:
            message.take(_FABRICS if data[:1] == b"\x7f" else own.get("usual", _IO))
        if "is_known" not in own:
            own["is_known"] = message.shared[message.source] = True
        if data[0] == nvme.FABRICS:
            self._fabrics(message)
        else:
            message.take(own.get("usual") or _guessed_kind(data, own))
        if data[_SGL_TYPE_AT] == nvme.SGL_IN_CAPSULE:
            message.skip(int.from_bytes(data[32:36], "little") - (message.at - _COMMAND_SIZE))

    def _fabrics(self, message: Message) -> None:
        command = message.read(_FABRICS)
        if command["fctype"] == nvme.CONNECT:
            message.own["usual"] = _IO if command["dword10"] >> 16 else _ADMIN
            if message.data[_SGL_TYPE_AT] == nvme.SGL_IN_CAPSULE and command["length"]:
                message.take(KINDS["NVME_CONNECT_DATA"])
        elif command["fctype"] in (nvme.PROPERTY_GET, nvme.PROPERTY_SET):
            message.own["usual"] = _ADMIN

    def exchanges(self, batch: Batch) -> tuple[Commands, Buffers, Completions]:
        parts: list[Any] = []
        for kind, base in _SETS.items():
            if kind == _IO or kind in batch.kinds:
                code = "fctype" if kind == _FABRICS else "opcode"
                found, (codes, *rest) = read_columns(batch, kind, f"{code} cid sgl_type key address length")
                parts.append((batch.spans[found, slot.ROW], codes + np.uint64(base), *rest))
        rows, operations, tags, types, keys, addresses, lengths = map(
            np.concatenate, zip(*parts, strict=True)
        )
        keyed = np.flatnonzero((types == nvme.SGL_KEYED >> 4) & (lengths > 0))
        found, completions = read_columns(batch, _COMPLETION, "cid code")
        return (
            Commands(rows, tags, operations, lengths),
            Buffers(*(each[keyed] for each in (rows, tags, keys, addresses, lengths))),
            Completions(batch.spans[found, slot.ROW], *completions),
        )

    def operation_name(self, operation: int) -> str:
        return _name(operation)

    def status_name(self, operation: int, status: int) -> str:
        own = (
            nvme.FABRICS_STATUSES
            if operation >= _SETS[_FABRICS]
            else nvme.IO_STATUSES
            if operation < 0x100
            else {}
        )
        return f"{own.get(status) or nvme.STATUSES.get(status, 'Status')} (0x{status:03x})"

    def is_routine(self, operation: int, status: int) -> bool:
        if status in (nvme.COMPARE_FAILURE, nvme.FUSED_FAILED):  # how a host hears that a lock is taken
            return True
        if operation == _SETS[_ADMIN] + nvme.KEEP_ALIVE:  # the host goes on to lose its connection
            return False
        return self.may_wait(operation) or (operation >> 8 == 1 and status in _PROBED)

    def moves_data(self, operation: int) -> bool:
        return operation in (nvme.READ, nvme.WRITE)

    def may_wait(self, operation: int) -> bool:
        return operation == _SETS[_ADMIN] + nvme.ASYNC_EVENT


PROTOCOLS = [Nvme()]
