"""The opcodes and coded values of Omni-Path and MRC."""

from ibscope.wire import numbers as n
from ibscope.wire.opcodes import OPCODE_NAMES, OPCODES

# PSM's versions give these numbers different meanings, so each is shown as a number.
_PSM = {value: f"PSM 0x{value:02x}" for value in range(n.OPA_PSM, n.OPA_TID_RDMA)}
_TID_RDMA = (
    *("WRITE Request", "WRITE Response", "WRITE Data", "WRITE Data Last"),
    *("READ Request", "READ Response", "RESYNC", "Acknowledge"),
)
OPA_OPCODE_NAMES = (
    OPCODE_NAMES | _PSM | {value: f"TID RDMA {name}" for value, name in enumerate(_TID_RDMA, n.OPA_TID_RDMA)}
)
OPA_NEXT_HEADERS = {
    n.OPA_L4_MANAGEMENT: "Management",
    n.OPA_L4_BTH: "BTH",
    n.OPA_L4_GRH: "GRH",
    0x78: "Ethernet",
}

# MRC numbers its WRITEs and its ACK as RC does, from 0xC0.
MRC_OPCODE_NAMES = {
    **{
        value: OPCODE_NAMES[value & 31].replace("RC", "MRC")
        for value in (*range(n.MRC_WRITE_FIRST, n.MRC_WRITE_ONLY_IMMEDIATE + 1), n.MRC_ACK)
    },
    n.MRC_ENDPOINT_REQUEST: "MRC Endpoint Request",
    n.MRC_ENDPOINT_RESPONSE: "MRC Endpoint Response",
    n.MRC_SACK: "MRC SACK",
    n.MRC_NACK: "MRC NACK",
    n.MRC_PROBE: "MRC Probe",
}
MRC_NACK_REASONS = {
    0x01: "Trimmed",
    0x02: "Trimmed at the last hop",
    0x06: "No bitmap",
    0x07: "No packet buffer",
    0x0A: "No resource",
    0x0B: "PSN outside the window",
    0x19: "Unexpected event",
}
MRC_PATH_MARKS = {0: "None", 1: "Skip the path once", 2: "Always skip the path"}
MRC_ENDPOINT_OPERATIONS = {0: "Port status", 1: "Path probe"}


def transport_name(opcode: int) -> str | None:
    """Return the name of a direction's transport, from the opcode that the tracker noted for it."""
    if opcode >= n.VENDOR_OPCODES:
        return "psm" if opcode == n.ANY_PSM else "mrc"
    return OPCODES[opcode].transport if opcode >= 0 else None
