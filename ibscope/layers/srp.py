"""The SCSI RDMA Protocol."""

from ibscope.layers.declaration import Header, Octets, Uint, declare, flag, reserved
from ibscope.wire import scsi


def _opcode(default: int) -> Uint:
    return Uint("opcode", 8, "Opcode", default, hex=2, enum=scsi.SRP_OPCODES)


def _tag() -> Uint:
    return Uint("tag", 64, "Tag", hex=16)


def _credits() -> Uint:
    return Uint("credits", 32, "Request limit delta")


def _formats() -> Uint:
    return Uint("formats", 16, "Descriptor formats", scsi.SRP_BUFFER_FORMATS, hex=4)


def _longest() -> Uint:
    return Uint("max_request", 32, "Longest request")


def _ports() -> list[Octets]:
    return [Octets("initiator", 16, "Initiator port"), Octets("target", 16, "Target port")]


@declare("SRP_LOGIN", "srp", None, ["srp", "srp.login"])
class SRPLogin(Header):
    name = "SRP Login"
    fields_desc = [
        _opcode(scsi.SRP_LOGIN),
        reserved(56),
        _tag(),
        _longest(),
        reserved(32, "reserved2"),
        _formats(),
        Uint("flags", 8, "Flags", hex=2),
        reserved(8, "reserved3"),
        Uint("immediate_offset", 16, "Offset of immediate data"),
        reserved(16, "reserved4"),
        *_ports(),
    ]


@declare("SRP_RDMA_LOGIN", "srp", None, ["srp", "srp.login"])
class SRPRDMALogin(Header):
    """Linux's shorter login, which fits RDMA-CM's private data."""

    name = "SRP Login over RDMA-CM"
    fields_desc = [
        _tag(),
        _formats(),
        Uint("flags", 8, "Flags", hex=2),
        _opcode(scsi.SRP_LOGIN),
        _longest(),
        *_ports(),
        Uint("immediate_offset", 16, "Offset of immediate data"),
    ]


@declare("SRP_LOGIN_RESPONSE", "srp", None, ["srp", "srp.login"])
class SRPLoginResponse(Header):
    name = "SRP Login Response"
    fields_desc = [
        _opcode(scsi.SRP_LOGIN_RESPONSE),
        reserved(24),
        _credits(),
        _tag(),
        _longest(),
        Uint("max_response", 32, "Longest response"),
        _formats(),
        Uint("flags", 8, "Flags", hex=2),
    ]


@declare("SRP_LOGIN_REJECTION", "srp", None, ["srp", "srp.login"])
class SRPLoginRejection(Header):
    name = "SRP Login Rejection"
    fields_desc = [
        _opcode(scsi.SRP_LOGIN_REJECTION),
        reserved(24),
        Uint("reason", 32, "Reason", hex=8, enum=scsi.SRP_REJECTIONS),
        _tag(),
        reserved(64, "reserved2"),
        _formats(),
    ]


@declare("SRP_COMMAND", "srp", None, ["srp"])
class SRPCommand(Header):
    """An SRP command. A SCSI command block follows, then the descriptors for data out and data in."""

    name = "SRP Command"
    fields_desc = [
        _opcode(scsi.SRP_COMMAND),
        Uint("notify", 8, "Solicited notification", hex=2),
        reserved(24),
        Uint("out_format", 4, "Data-out format", enum=scsi.SRP_FORMATS),
        Uint("in_format", 4, "Data-in format", enum=scsi.SRP_FORMATS),
        Uint("out_count", 8, "Data-out descriptors"),
        Uint("in_count", 8, "Data-in descriptors"),
        _tag(),
        reserved(32, "reserved2"),
        Uint("lun", 64, "LUN", hex=16),
        reserved(8, "reserved3"),
        Uint("attribute", 8, "Task attribute"),
        reserved(8, "reserved4"),
        Uint("cdb_words", 6, "Additional CDB words"),
        reserved(2, "reserved5"),
    ]


def _memory() -> list[Uint]:
    return [
        Uint("address", 64, "Address", hex=16),
        Uint("key", 32, "Key", hex=8),
        Uint("length", 32, "Length"),
    ]


@declare("SRP_BUFFER", "srp.buffer")
class SRPBuffer(Header):
    name = "SRP Memory Descriptor"
    fields_desc = [*_memory()]


@declare("SRP_TABLE", "srp.table")
class SRPIndirectTable(Header):
    name = "SRP Indirect Table"
    fields_desc = [*_memory(), Uint("total", 32, "Bytes in all its buffers")]


@declare("SRP_IMMEDIATE", "srp.immediate")
class SRPImmediate(Header):
    name = "SRP Immediate Data"
    fields_desc = [Uint("length", 32, "Length")]


@declare("SRP_RESPONSE", "srp", None, ["srp"])
class SRPResponse(Header):
    name = "SRP Response"
    fields_desc = [
        _opcode(scsi.SRP_RESPONSE),
        Uint("notify", 8, "Solicited notification", hex=2),
        reserved(16),
        _credits(),
        _tag(),
        reserved(18, "reserved2"),
        Uint("residuals", 4, "Data-in under and over, data-out under and over", hex=1),
        flag("has_sense", "Has sense data"),
        flag("has_response", "Has response data"),
        Uint("status", 8, "SCSI status", hex=2, enum=scsi.STATUSES),
        Uint("out_residual", 32, "Data-out residual"),
        Uint("in_residual", 32, "Data-in residual"),
        Uint("sense_length", 32, "Sense data length"),
        Uint("response_length", 32, "Response data length"),
    ]


@declare("SRP_RESPONSE_DATA", "srp")
class SRPResponseData(Header):
    name = "SRP Response Data"
    fields_desc = [reserved(24), Uint("response", 8, "Response code", hex=2)]


@declare("SRP_TASK", "srp", None, ["srp"])
class SRPTaskManagement(Header):
    name = "SRP Task Management"
    fields_desc = [
        _opcode(scsi.SRP_TASK),
        Uint("notify", 8, "Solicited notification", hex=2),
        reserved(48),
        _tag(),
        reserved(32, "reserved2"),
        Uint("lun", 64, "LUN", hex=16),
        reserved(16, "reserved3"),
        Uint("function", 8, "Function", 1, hex=2, enum=scsi.SRP_FUNCTIONS),
        reserved(8, "reserved4"),
        Uint("task", 64, "Tag of the task", hex=16),
    ]


@declare("SRP_OTHER", "srp", None, ["srp"])
class SRPOther(Header):
    name = "SRP"
    fields_desc = [
        _opcode(0x03),
        Uint("notify", 8, "Solicited notification", hex=2),
        reserved(16),
        Uint("value", 32, "Request limit delta, or a logout's reason"),
        _tag(),
    ]
