"""iSER: a header that offers memory, and then an iSCSI PDU."""

import numpy as np

from ibscope.decode import constants as slot
from ibscope.decode.batch import Batch
from ibscope.decode.dispatch.message import Message
from ibscope.decode.dispatch.protocol import Malformed, Setup
from ibscope.decode.headers import read_columns
from ibscope.decode.layouts import KINDS
from ibscope.decode.protocols.common import scsi as carried
from ibscope.decode.protocols.common.storage import Buffers, Commands, Completions, beneath, joined
from ibscope.wire import scsi

_HEADER, _COMMAND, _RESPONSE, _OTHER = (
    KINDS[name] for name in ("ISER", "ISCSI_COMMAND", "ISCSI_RESPONSE", "ISCSI_OTHER")
)
_HEADER_SIZE, _PDU_SIZE = 28, 48
_WRITE_VALID, _READ_VALID = 0x08, 0x04
_FINAL = 0x80
_WITH_KEYS = (scsi.ISCSI_LOGIN, scsi.ISCSI_LOGIN_RESPONSE, scsi.ISCSI_TEXT, scsi.ISCSI_TEXT_RESPONSE)
_LOGIN = 0x200  # an operation, beside SCSI's
_FIRST_LOGIN_FAILURE = 0x200  # those below redirect


def _login_words(status: int) -> str:
    return scsi.LOGIN_STATUSES.get(status) or f"Status 0x{status:04x}"


def _other_words(opcode: int, flags: int, tag: int, outcome: int) -> str:
    words = f"{scsi.ISCSI_OPCODES.get(opcode) or f'Opcode 0x{opcode:02x}'} ITT=0x{tag:x}"
    if opcode == scsi.ISCSI_TASK:
        return f"{words} {scsi.ISCSI_FUNCTIONS.get(flags & 0x7F, flags & 0x7F)}"
    return f"{words} {_login_words(outcome)}" if opcode == scsi.ISCSI_LOGIN_RESPONSE else words


def _response_words(tag: int, response: int, status: int) -> str:
    return f"Response ITT=0x{tag:x} {'Target failure' if response else carried.status_words(status)}"


class Iser(carried.Scsi):
    name = "iser"
    title = "iSER"
    phrases = {
        **carried.PHRASES,
        KINDS["ISER_HELLO"]: (
            "opcode rejected",
            lambda opcode, no: scsi.ISER_OPCODES[opcode] + " (rejected)" * no,
        ),
        KINDS["ISER_PRIVATE"]: ("", lambda: "iSER"),
        KINDS["ISCSI_KEY"]: ("keyvalue", lambda pair: pair[:240] * pair.startswith("TargetName=")),
        _COMMAND: ("tag lun", lambda tag, lun: f"Command ITT=0x{tag:x} {carried.lun_words(lun)}"),
        _RESPONSE: ("tag response status", _response_words),
        _OTHER: ("opcode options tag outcome", _other_words),
    }

    def accepts(self, setup: Setup) -> bool:
        return setup.port == scsi.ISER_PORT

    def dissect_request(self, message: Message) -> None:
        private = message.peek(4)
        if private[0] in (0x40, 0x80, 0xC0) and not any(private[1:]):  # zeros could be anyone's
            message.take(KINDS["ISER_PRIVATE"])

    dissect_reply = dissect_request

    def recognises(self, message: Message) -> bool:
        data = message.data
        valid = data[0] & (_WRITE_VALID | _READ_VALID)
        if (
            data[0] - valid != scsi.ISER_CONTROL << 4
            or any(data[1:4])
            or message.size < _HEADER_SIZE + _PDU_SIZE
        ):
            return False
        pdu = message.peek(20, _HEADER_SIZE)
        opcode, size = pdu[0] & 0xBF, _HEADER_SIZE + _PDU_SIZE + 4 * pdu[4] + int.from_bytes(pdu[5:8])
        if opcode == scsi.ISCSI_COMMAND:  # a key goes with the flag for its direction
            is_sound = not (
                (valid & _READ_VALID and not pdu[1] & 0x40) or (valid & _WRITE_VALID and not pdu[1] & 0x20)
            )
        else:
            is_sound = (
                opcode in scsi.ISCSI_OPCODES and not valid and bool(pdu[1] & _FINAL or opcode in _WITH_KEYS)
            )
        return (
            is_sound
            and bool(valid & _WRITE_VALID or not any(data[4:16]))
            and bool(valid & _READ_VALID or not any(data[16:28]))
            and (size <= message.size < size + 4 if message.is_whole else message.size < size + 4)
        )

    def dissect(self, message: Message) -> None:
        opening = message.peek(4)
        if opening[0] in (0x20, 0x30, 0x31) and message.size <= _HEADER_SIZE and not any(message.data[4:]):
            message.take(KINDS["ISER_HELLO"])
            return
        if opening[0] >> 4 != scsi.ISER_CONTROL or any(opening[1:]):
            raise Malformed
        message.take(_HEADER)
        opcode = message.peek(1)[0] & 0x3F
        pdu = message.read({scsi.ISCSI_COMMAND: _COMMAND, scsi.ISCSI_RESPONSE: _RESPONSE}.get(opcode, _OTHER))
        if opcode == scsi.ISCSI_COMMAND:
            message.take(carried.CDB)
        message.skip(4 * pdu["ahs_words"])
        start, size = message.at, pdu["data_length"]
        message.skip(size)
        message.at = start
        if opcode == scsi.ISCSI_RESPONSE and size >= 2:
            sense = int.from_bytes(message.peek(2))
            message.skip(2)
            carried.take_sense(message, sense)
        elif opcode in _WITH_KEYS:
            for pair in message.peek(size).split(b"\0"):
                if pair:
                    message.take(KINDS["ISCSI_KEY"], len(pair))
                message.at += 1

    def exchanges(self, batch: Batch) -> tuple[Commands, Buffers, Completions]:
        rows = batch.spans[:, slot.ROW]
        asks, (tags, sizes) = read_columns(batch, _COMMAND, "tag length")
        headers, places = read_columns(
            batch, _HEADER, "wsv write_stag write_base_offset rsv read_stag read_base_offset"
        )
        owners, (offering, lengths) = beneath(batch, headers, _COMMAND, "tag length")
        buffers = [
            Buffers(
                *(
                    each[valid[owners] != 0]
                    for each in (rows[headers[owners]], offering, keys[owners], addresses[owners], lengths)
                )
            )
            for valid, keys, addresses in (places[:3], places[3:])
        ]
        ends, (ended, failures, codes) = read_columns(batch, _RESPONSE, "tag response status")
        others, (kinds, other_tags, outcomes) = read_columns(batch, _OTHER, "opcode tag outcome")
        login, answer = kinds == scsi.ISCSI_LOGIN, kinds == scsi.ISCSI_LOGIN_RESPONSE
        nothing = np.zeros(login.sum(), np.uint64)
        return (
            joined(
                Commands(rows[asks], tags, carried.opcodes(batch, asks), sizes),
                Commands(rows[others[login]], other_tags[login], nothing + _LOGIN, nothing),
            ),
            joined(*buffers),
            joined(
                Completions(rows[ends], ended, carried.statuses(batch, ends, failures, codes)),
                Completions(rows[others[answer]], other_tags[answer], outcomes[answer]),
            ),
        )

    def operation_name(self, operation: int) -> str:
        return "Login" if operation == _LOGIN else super().operation_name(operation)

    def status_name(self, operation: int, status: int) -> str:
        return _login_words(status) if operation == _LOGIN else super().status_name(operation, status)

    def is_routine(self, operation: int, status: int) -> bool:
        return status < _FIRST_LOGIN_FAILURE if operation == _LOGIN else super().is_routine(operation, status)


PROTOCOLS = [Iser()]
