"""What iSER and SRP share: SCSI's commands, statuses and sense data, and which of them are faults."""

from typing import Any

import numpy as np

from ibscope.decode.batch import Batch
from ibscope.decode.dispatch.message import Message
from ibscope.decode.dispatch.protocol import Phrase
from ibscope.decode.layouts import KINDS, SIZES
from ibscope.decode.protocols.common.storage import Storage, first_beneath
from ibscope.wire import scsi

CDB = KINDS["SCSI_CDB"]
_FIXED, _DESCRIPTOR = KINDS["SCSI_SENSE"], KINDS["SCSI_DESCRIPTOR_SENSE"]
_SENSE_FORMATS = {0x70: _FIXED, 0x71: _FIXED, 0x72: _DESCRIPTOR, 0x73: _DESCRIPTOR}
_EXTENTS = {opcode: places for opcodes, places in scsi.EXTENTS.items() for opcode in opcodes}
_UNCAPTURED = 0x100  # in place of an opcode
# All others may format, copy, flush or wind a tape.
_QUICK = {*_EXTENTS, scsi.TEST_UNIT_READY, scsi.INQUIRY, 0x1A, 0x25, 0x5A, 0x89, 0xA0}
_WRITES = (scsi.WRITE_10, scsi.WRITE_12, scsi.WRITE_16)
_BECOMING_READY, _INVALID_OPCODE, _NO_MEDIUM = 0x04, 0x20, 0x3A


def lun_words(lun: int) -> str:
    return f"LUN={lun >> 48 & 0x3FFF}" if lun & (1 << 48) - 1 == 0 else f"LUN=0x{lun:016x}"


def status_words(status: int) -> str:
    return scsi.STATUSES.get(status) or f"Status 0x{status:02x}"


def _command_name(opcode: int) -> str:
    return scsi.COMMANDS.get(opcode) or ("SCSI" if opcode == _UNCAPTURED else f"Opcode 0x{opcode:02x}")


def _command_words(opcode: int, cdb: bytes) -> str:
    extent = [
        int.from_bytes(cdb[at : at + size]) for at, size in _EXTENTS.get(opcode, ()) if at + size <= len(cdb)
    ]
    return _command_name(opcode) + (" LBA={} Blocks={}".format(*extent) if len(extent) == 2 else "")


def _sense_words(key: int, code: int) -> str:
    detail = scsi.SENSE_CODES.get(code) or f"ASC 0x{code >> 8:02x}, ASCQ 0x{code & 0xFF:02x}"
    return f"({scsi.SENSE_KEYS.get(key) or f'Sense key {key}'}: {detail})"


PHRASES: dict[int, Phrase] = {
    CDB: ("opcode cdb", _command_words),
    _FIXED: ("key code", _sense_words),
    _DESCRIPTOR: ("key code", _sense_words),
}


def take_sense(message: Message, size: int) -> None:
    kind = _SENSE_FORMATS.get(message.peek(1)[0] & 0x7F) if size else None
    if kind and size >= SIZES[kind]:
        message.take(kind, size)
    else:
        message.skip(size)


def opcodes(batch: Batch, commands: Any) -> Any:
    return first_beneath(batch, commands, CDB, "opcode", _UNCAPTURED)[0]


def statuses(batch: Batch, responses: Any, failures: Any, codes: Any) -> Any:
    """Packs, from the top bits down, the transport's failure, SCSI's status, and the sense key and code."""
    fixed, described = (first_beneath(batch, responses, kind, "key code") for kind in (_FIXED, _DESCRIPTOR))
    keys, details = fixed | described
    sensed = np.where(codes == scsi.CHECK_CONDITION, keys << np.uint64(16) | details, 0)
    return np.where(failures != 0, failures << np.uint64(32), codes << np.uint64(24) | sensed)


class Scsi(Storage):
    def operation_name(self, operation: int) -> str:
        return _command_name(operation)

    def status_name(self, operation: int, status: int) -> str:
        if status >> 32:
            return f"Target failure (response 0x{status >> 32:02x})"
        sense = f" {_sense_words(status >> 16 & 0xF, status & 0xFFFF)}" * bool(status & 0xFFFFF)
        return status_words(status >> 24) + sense

    def is_routine(self, operation: int, status: int) -> bool:
        key, code = status >> 16 & 0xF, status >> 8 & 0xFF
        if status >> 32 or key in (scsi.MEDIUM_ERROR, scsi.HARDWARE_ERROR):
            return False
        if status >> 24 == scsi.RESERVATION_CONFLICT:  # cluster nodes probe disks that another holds
            return operation not in _WRITES
        # Other commands are refused all day, by devices that lack them and on paths that stand by.
        return not self.moves_data(operation) or not (
            key in (scsi.DATA_PROTECT, scsi.ABORTED_COMMAND)
            or (key == scsi.NOT_READY and code not in (_BECOMING_READY, _NO_MEDIUM))
            or (key == scsi.ILLEGAL_REQUEST and code != _INVALID_OPCODE)
        )

    def moves_data(self, operation: int) -> bool:
        return operation in _EXTENTS

    def may_wait(self, operation: int) -> bool:
        return operation not in _QUICK
