"""iSER (RFC 7145), and the iSCSI PDUs (RFC 7143) that it sends."""

from ibscope.layers.declaration import (
    Header,
    Octets,
    Spec,
    Uint,
    View,
    When,
    declare,
    declare_views,
    flag,
    reserved,
)
from ibscope.wire import scsi


def _opcode(default: int) -> Uint:
    return Uint("opcode", 4, "Opcode", default, hex=2, enum=scsi.ISER_OPCODES, wireshark=".flags.opcode")


@declare("ISER", "iser", "iser", ["iser"])
class ISERHeader(Header):
    name = "iSER"
    fields_desc = [
        _opcode(scsi.ISER_CONTROL),
        flag("wsv", "Write key is valid", wireshark=".flags.wsv"),
        flag("rsv", "Read key is valid", wireshark=".flags.rsv"),
        reserved(26),
        Uint("write_stag", 32, "Write key", hex=8),
        Uint("write_base_offset", 64, "Write address", hex=16),
        Uint("read_stag", 32, "Read key", hex=8),
        Uint("read_base_offset", 64, "Read address", hex=16),
    ]


@declare("ISER_HELLO", "iser", "iser", ["iser"])
class ISERHello(Header):
    name = "iSER Hello"
    fields_desc = [
        _opcode(scsi.ISER_HELLO),
        reserved(3),
        flag("rejected", "Rejected", wireshark=None),
        Uint("versions", 8, "Highest version, and lowest or chosen", 0xAA, hex=2, wireshark=None),
        Uint("depth", 16, "IRD, or in a reply ORD", wireshark=None),
    ]


@declare("ISER_PRIVATE", "iser.cm", None, ["iser"])
class ISERPrivateData(Header):
    name = "iSER Connection Data"
    fields_desc = [
        flag("no_zero_base", "No zero-based addresses", 1),
        flag("no_invalidate", "No remote invalidation"),
        reserved(30),
    ]


def _opening(opcode: int, *specific: Uint) -> list[Uint]:
    return [
        reserved(1),
        flag("immediate", "Immediate", wireshark=None),
        Uint("opcode", 6, "Opcode", opcode, hex=2, enum=scsi.ISCSI_OPCODES),
        Uint("options", 8, "Flags", 0x80, hex=2, wireshark=None),
        *specific,
        Uint("ahs_words", 8, "Additional header words", wireshark=None),
        Uint("data_length", 24, "Data length", wireshark=".datasegmentlength"),
        Uint("lun", 64, "LUN, or a login's session", hex=16, wireshark=None),
        Uint("tag", 32, "Task tag", hex=8, wireshark=".initiatortasktag"),
    ]


@declare("ISCSI_COMMAND", "iscsi", "iscsi", ["iscsi"])
class ISCSICommand(Header):
    """An iSCSI command PDU. The SCSI command block that follows completes its basic header."""

    name = "iSCSI Command"
    fields_desc = [
        *_opening(scsi.ISCSI_COMMAND, reserved(16, "reserved2")),
        Uint("length", 32, "Bytes to move", wireshark=".scsicommand.expecteddatatransferlength"),
        Uint("command_sn", 32, "CmdSN", wireshark=None),
        Uint("expected_status_sn", 32, "ExpStatSN", wireshark=None),
    ]


@declare("ISCSI_RESPONSE", "iscsi", "iscsi", ["iscsi"])
class ISCSIResponse(Header):
    name = "iSCSI Response"
    fields_desc = [
        *_opening(
            scsi.ISCSI_RESPONSE,
            Uint(
                "response",
                8,
                "Response",
                hex=2,
                enum={0: "Completed", 1: "Target failure"},
                wireshark=".scsiresponse.response",
            ),
            Uint("status", 8, "SCSI status", hex=2, enum=scsi.STATUSES, wireshark=".scsiresponse.status"),
        ),
        reserved(32, "reserved2"),
        Uint("status_sn", 32, "StatSN", wireshark=None),
        Uint("expected_command_sn", 32, "ExpCmdSN", wireshark=None),
        Uint("max_command_sn", 32, "MaxCmdSN", wireshark=None),
        Uint("expected_data_sn", 32, "ExpDataSN", wireshark=None),
        Uint("read_residual", 32, "Bidirectional read residual", wireshark=None),
        Uint("residual", 32, "Residual", wireshark=".scsiresponse.residualcount"),
    ]


def _part(name: str, of: str, skip: int, bits: int, opcode: int, spec: Spec) -> View:
    return View(name, of, spec, skip, bits, [When("opcode", [opcode])], shown=True)


_PARTS = [
    _part(
        "taskmanfun.function",
        "options",
        1,
        7,
        scsi.ISCSI_TASK,
        Spec("Function", hex=2, enum=scsi.ISCSI_FUNCTIONS),
    ),
    _part("taskmanfun.response", "detail", 0, 8, scsi.ISCSI_TASK_RESPONSE, Spec("Response", hex=2)),
    _part("reject.reason", "detail", 0, 8, scsi.ISCSI_REJECT, Spec("Reason", hex=2)),
    _part(
        "login.status",
        "outcome",
        0,
        16,
        scsi.ISCSI_LOGIN_RESPONSE,
        Spec("Login status", hex=4, enum=scsi.LOGIN_STATUSES),
    ),
]


@declare("ISCSI_OTHER", "iscsi", "iscsi", ["iscsi"], _PARTS)
class ISCSIOther(Header):
    name = "iSCSI"
    fields_desc = [
        *_opening(0, Uint("detail", 16, "Bytes 2 and 3", hex=4, wireshark=None)),
        Uint("other_tag", 32, "Transfer tag, or the task referred to", hex=8, wireshark=None),
        Uint("sn", 32, "CmdSN or StatSN", wireshark=None),
        Uint("expected_sn", 32, "ExpStatSN or ExpCmdSN", wireshark=None),
        Uint("max_command_sn", 32, "MaxCmdSN, from a target", wireshark=None),
        Uint("outcome", 16, "Bytes 36 and 37", hex=4, wireshark=None),
        Octets("rest", 10, "The rest", wireshark=None),
    ]


declare_views(
    "ISCSI_KEY",
    "iSCSI Key",
    "iscsi",
    [View("keyvalue", None, Spec("Key and value", type="text"), shown=True)],
    "iscsi",
)
