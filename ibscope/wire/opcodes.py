"""The one table of BTH opcodes: what each does, and the extension headers that follow it, in order."""

from typing import NamedTuple

from ibscope.wire import numbers as n


class Opcode(NamedTuple):
    name: str
    transport: str | None
    verb: int
    headers: tuple[str, ...]
    carries_payload: bool
    begins_message: bool
    ends_message: bool


READ_RESPONSE_CONTINUED = (0x0E, 0x0F)  # the operations READ Response Middle and Last

_OPERATIONS = {
    0x00: ("SEND First", n.VERB_SEND, ""),
    0x01: ("SEND Middle", n.VERB_SEND, ""),
    0x02: ("SEND Last", n.VERB_SEND, ""),
    0x03: ("SEND Last with Immediate", n.VERB_SEND, "IMMDT"),
    0x04: ("SEND Only", n.VERB_SEND, ""),
    0x05: ("SEND Only with Immediate", n.VERB_SEND, "IMMDT"),
    0x06: ("WRITE First", n.VERB_WRITE, "RETH"),
    0x07: ("WRITE Middle", n.VERB_WRITE, ""),
    0x08: ("WRITE Last", n.VERB_WRITE, ""),
    0x09: ("WRITE Last with Immediate", n.VERB_WRITE, "IMMDT"),
    0x0A: ("WRITE Only", n.VERB_WRITE, "RETH"),
    0x0B: ("WRITE Only with Immediate", n.VERB_WRITE, "RETH IMMDT"),
    0x0C: ("READ Request", n.VERB_READ, "RETH"),
    0x0D: ("READ Response First", n.VERB_READ_RESPONSE, "AETH"),
    0x0E: ("READ Response Middle", n.VERB_READ_RESPONSE, ""),
    0x0F: ("READ Response Last", n.VERB_READ_RESPONSE, "AETH"),
    0x10: ("READ Response Only", n.VERB_READ_RESPONSE, "AETH"),
    0x11: ("Acknowledge", n.VERB_ACKNOWLEDGE, "AETH"),
    0x12: ("Atomic Acknowledge", n.VERB_ACKNOWLEDGE, "AETH ATOMICACKETH"),
    0x13: ("CmpSwap", n.VERB_ATOMIC, "ATOMICETH"),
    0x14: ("FetchAdd", n.VERB_ATOMIC, "ATOMICETH"),
    0x15: ("RESYNC", n.VERB_OTHER_REQUEST, ""),
    0x16: ("SEND Last with Invalidate", n.VERB_SEND, "IETH"),
    0x17: ("SEND Only with Invalidate", n.VERB_SEND, "IETH"),
    0x1C: ("FLUSH", n.VERB_OTHER_REQUEST, "FETH RETH"),
    0x1D: ("ATOMIC WRITE", n.VERB_WRITE, "RETH"),
}

# Base, operations, headers that requests prepend, headers that responses prepend.
_TRANSPORTS = {
    "rc": (0x00, [*range(0x15), 0x16, 0x17, 0x1C, 0x1D], "", ""),
    "uc": (0x20, [*range(0x0C)], "", ""),
    "rd": (0x40, [*range(0x16)], "RDETH DETH", "RDETH"),
    "ud": (0x60, [0x04, 0x05], "DETH", ""),
    "xrc": (0xA0, [*range(0x15), 0x16, 0x17], "XRCETH", ""),
}


def _compose() -> dict[int, Opcode]:
    table = {}
    for transport, (base, operations, before_request, before_response) in _TRANSPORTS.items():
        for operation in operations:
            name, verb, headers = _OPERATIONS[operation]
            prefix = before_response if verb in (n.VERB_READ_RESPONSE, n.VERB_ACKNOWLEDGE) else before_request
            table[base + operation] = Opcode(
                name=f"{transport.upper()} {name}",
                transport=transport,
                verb=verb,
                headers=tuple(f"{prefix} {headers}".split()),
                carries_payload=verb in (n.VERB_SEND, n.VERB_WRITE, n.VERB_READ_RESPONSE),
                begins_message="Middle" not in name and "Last" not in name,
                ends_message="Middle" not in name and "First" not in name,
            )
    table[0x80] = Opcode("IB CNP", None, n.VERB_CNP, ("CNP",), False, False, False)
    table[0x81] = Opcode("RoCE CNP", None, n.VERB_CNP, ("CNP",), False, False, False)
    return dict(sorted(table.items()))


OPCODES = _compose()
OPCODE_NAMES = {value: opcode.name for value, opcode in OPCODES.items()}
