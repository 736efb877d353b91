"""The SCSI RDMA Protocol. It has no port of its own, so it is recognised by its login."""

import numpy as np

from ibscope.decode import constants as slot
from ibscope.decode import packing
from ibscope.decode.batch import Batch
from ibscope.decode.dispatch.message import Message
from ibscope.decode.dispatch.protocol import Malformed, Setup
from ibscope.decode.headers import read_columns
from ibscope.decode.layouts import KINDS
from ibscope.decode.protocols.common import scsi as carried
from ibscope.decode.protocols.common.storage import Buffers, Commands, Completions, first_beneath, offered
from ibscope.wire import scsi

_LOGIN, _RDMA_LOGIN, _COMMAND, _BUFFER, _TABLE, _IMMEDIATE, _RESPONSE = (
    KINDS[f"SRP_{name}"]
    for name in ("LOGIN", "RDMA_LOGIN", "COMMAND", "BUFFER", "TABLE", "IMMEDIATE", "RESPONSE")
)
_REQUEST_SIZES = range(64, 1 << 20)
_MOST_IMMEDIATE_OFFSET = 512


def _is_clear(fields: dict[str, int]) -> bool:
    return not any(value for name, value in fields.items() if name.startswith("reserved"))


def _is_login(kind: int, private: bytes) -> bool:
    login = packing.unpack(kind, private)
    return (
        len(private) >= packing.size(kind)
        and login["opcode"] == scsi.SRP_LOGIN
        and _is_clear(login)
        and login["formats"] in (2, 4, scsi.SRP_BUFFER_FORMATS)
        and not login["flags"] & 0x0C
        and login["max_request"] in _REQUEST_SIZES
        and any(login["initiator"])
        and any(login["target"])
    )


def _descriptors(message: Message, command: dict[str, int]) -> int:
    """Takes a command's buffer descriptors, and returns the size of its immediate data."""
    immediate = 0
    for side in ("out", "in"):
        form = command[f"{side}_format"]
        if form == scsi.SRP_DIRECT:
            message.take(_BUFFER)
        elif form == scsi.SRP_INDIRECT:
            message.take(_TABLE)
            for _ in range(command[f"{side}_count"]):
                message.take(_BUFFER)
        elif form == scsi.SRP_IMMEDIATE and side == "out":
            immediate = message.read(_IMMEDIATE)["length"]
        elif form:
            raise Malformed
    return immediate


def _other_words(opcode: int, tag: int) -> str:
    return f"{scsi.SRP_OPCODES[opcode]} Tag=0x{tag:x}"


class Srp(carried.Scsi):
    name = "srp"
    title = "SRP"
    phrases = {
        **carried.PHRASES,
        _LOGIN: ("", lambda: "SRP Login"),
        _RDMA_LOGIN: ("", lambda: "SRP Login"),
        KINDS["SRP_LOGIN_RESPONSE"]: ("credits", "SRP Login Response Credits={}".format),
        KINDS["SRP_LOGIN_REJECTION"]: (
            "reason",
            lambda reason: f"(SRP: {scsi.SRP_REJECTIONS.get(reason) or hex(reason)})",
        ),
        _COMMAND: ("tag lun", lambda tag, lun: f"Command Tag=0x{tag:x} {carried.lun_words(lun)}"),
        _RESPONSE: (
            "tag status",
            lambda tag, status: f"Response Tag=0x{tag:x} {carried.status_words(status)}",
        ),
        KINDS["SRP_RESPONSE_DATA"]: ("response", lambda code: f"(response code {code})" * bool(code)),
        KINDS["SRP_TASK"]: (
            "tag function",
            lambda tag, code: f"{_other_words(scsi.SRP_TASK, tag)} {scsi.SRP_FUNCTIONS.get(code, code)}",
        ),
        KINDS["SRP_OTHER"]: ("opcode tag", _other_words),
    }

    def accepts(self, setup: Setup) -> bool:
        # The first byte of the formats, and the opcode: most set-ups end here, unread.
        kind, zeros = (
            (_LOGIN, setup.private[:25:24]) if setup.port is None else (_RDMA_LOGIN, setup.private[8:12:3])
        )
        return zeros == b"\0\0" and any(setup.private) and _is_login(kind, setup.private)

    def dissect_request(self, message: Message) -> None:
        for kind in (_LOGIN, _RDMA_LOGIN):
            if _is_login(kind, message.data):
                message.take(kind)
                break

    def dissect_reply(self, message: Message) -> None:
        if message.peek(1)[0] == scsi.SRP_LOGIN_RESPONSE:
            message.take(KINDS["SRP_LOGIN_RESPONSE"])

    def dissect_rejection(self, message: Message) -> None:
        if message.peek(1)[0] == scsi.SRP_LOGIN_REJECTION:
            message.take(KINDS["SRP_LOGIN_REJECTION"])

    def recognises(self, message: Message) -> bool:
        opcode = message.data[0]
        if opcode not in (scsi.SRP_COMMAND, scsi.SRP_RESPONSE):
            return False
        fields = message.read(_RESPONSE if opcode == scsi.SRP_RESPONSE else _COMMAND)
        if fields["notify"] > 7 or not _is_clear(fields):
            return False
        if opcode == scsi.SRP_RESPONSE:
            size = message.at + fields["sense_length"] + fields["response_length"]
            return (
                0 < fields["credits"] <= 0xFFFF and fields["status"] in scsi.STATUSES and size == message.size
            )
        # Without data, a command is nearly all zeros.
        operation = message.read(carried.CDB)["opcode"]
        if not (operation and operation in scsi.COMMANDS and (fields["out_format"] or fields["in_format"])):
            return False
        message.skip(4 * fields["cdb_words"])
        immediate = _descriptors(message, fields)
        if not message.is_whole:
            return immediate > 0 or fields["out_count"] + fields["in_count"] > 1
        return 0 <= message.size - message.at - immediate <= _MOST_IMMEDIATE_OFFSET * bool(immediate)

    def dissect(self, message: Message) -> None:
        opcode = message.peek(1)[0]
        if opcode == scsi.SRP_COMMAND:
            command = message.read(_COMMAND)
            message.take(carried.CDB)
            message.skip(4 * command["cdb_words"])
            message.skip(_descriptors(message, command))
        elif opcode == scsi.SRP_RESPONSE:
            response = message.read(_RESPONSE)
            if response["has_response"]:
                message.take(KINDS["SRP_RESPONSE_DATA"], max(response["response_length"], 4))
            if response["has_sense"]:
                carried.take_sense(message, response["sense_length"])
        elif opcode in scsi.SRP_OPCODES and opcode != scsi.SRP_LOGIN:
            message.take(KINDS["SRP_TASK" if opcode == scsi.SRP_TASK else "SRP_OTHER"])
        else:
            raise Malformed

    def exchanges(self, batch: Batch) -> tuple[Commands, Buffers, Completions]:
        rows = batch.spans[:, slot.ROW]
        asks, [tags] = read_columns(batch, _COMMAND, "tag")
        total, direct, immediate = (
            first_beneath(batch, asks, kind, name)[0]
            for kind, name in ((_TABLE, "total"), (_BUFFER, "length"), (_IMMEDIATE, "length"))
        )
        ends, (ended, codes) = read_columns(batch, _RESPONSE, "tag status")
        [failures] = first_beneath(batch, ends, KINDS["SRP_RESPONSE_DATA"], "response")
        return (
            Commands(
                rows[asks], tags, carried.opcodes(batch, asks), np.where(total, total, direct + immediate)
            ),
            offered(batch, asks, tags, (_BUFFER, "key address length"), (_TABLE, "key address length")),
            Completions(rows[ends], ended, carried.statuses(batch, ends, failures, codes)),
        )


PROTOCOLS = [Srp()]
