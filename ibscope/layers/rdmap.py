"""DDP segments and the RDMAP messages in them. The two protocols share their first header."""

from collections.abc import Mapping
from typing import Any

from scapy.config import conf
from scapy.packet import Packet

from ibscope.layers.declaration import Header, Spec, Uint, View, When, declare, flag, reserved
from ibscope.wire import iwarp, names
from ibscope.wire import numbers as n

_PROTOCOLS = ["ddp", "rdmap", "iwarp_ddp", "iwarp_rdma", "iwarp_ddp_rdmap"]


def _control(tagged: int, opcode: int) -> list[Any]:
    return [
        flag("tagged", "Tagged", tagged, wireshark=".tagged_flag"),
        flag("last", "Last segment", 1, wireshark=".last_flag"),
        reserved(4, wireshark=".rsvd", hex=2),
        Uint("version", 2, "DDP version", 1, wireshark=".dv"),
        Uint("rdmap_version", 2, "RDMAP version", 1, wireshark="iwarp_rdma.version"),
        reserved(2, "rdmap_reserved", "iwarp_rdma.rsv", hex=2),
        Uint(
            "opcode",
            4,
            "RDMAP opcode",
            opcode,
            hex=2,
            enum=iwarp.MESSAGE_NAMES,
            wireshark="iwarp_rdma.opcode",
            alias="rdmap.opcode",
        ),
    ]


@declare("DDP_TAGGED", "ddp", "iwarp_ddp", [*_PROTOCOLS, "iwarp_ddp.tagged"])
class DDPTagged(Header):
    """The header of an RDMA Write or Read Response."""

    name = "DDP Tagged Segment"
    fields_desc = [
        *_control(1, n.RDMAP_WRITE),
        Uint("stag", 32, "Steering tag", hex=8, alias="stag"),
        Uint("offset", 64, "Tagged offset", hex=16, wireshark=".tagged_offset"),
    ]


_INVALIDATES = When("opcode", iwarp.INVALIDATING)
_KEEPS = When("opcode", iwarp.INVALIDATING, negated=True)


@declare(
    "DDP_UNTAGGED",
    "ddp",
    "iwarp_ddp",
    [*_PROTOCOLS, "iwarp_ddp.untagged"],
    [
        View("rsvdulp", "rdmap_version", Spec("Reserved for the upper layer", type="bytes"), bits=40),
        View(
            "inval_stag",
            "invalidate",
            Spec("STag to invalidate", "iwarp_rdma.inval_stag"),
            when=[_INVALIDATES],
        ),
        View(
            "unused_stag", "invalidate", Spec("Reserved", "iwarp_rdma.reserved", type="bytes"), when=[_KEEPS]
        ),
    ],
)
class DDPUntagged(Header):
    """The header of an untagged message. By default, opcode and queue follow from what is stacked on it."""

    name = "DDP Untagged Segment"
    fields_desc = [
        *_control(0, n.RDMAP_SEND),
        Uint("invalidate", 32, "STag to invalidate", hex=8, wireshark=None),
        Uint("queue", 32, "Queue number", None, wireshark=".qn"),
        Uint("msn", 32, "Message sequence number", 1, alias="msn"),
        Uint("message_offset", 32, "Message offset", wireshark=".mo"),
    ]

    def computed(self, payload: bytes) -> Mapping[str, int]:
        message = iwarp.MESSAGES.get(self.opcode)
        return {"queue": (message and message.queue) or 0}

    def guess_payload_class(self, payload: bytes) -> type[Packet]:
        message = iwarp.MESSAGES.get(self.opcode)
        return (
            BODIES[message.header]
            if message and message.header and not self.message_offset
            else conf.raw_layer
        )


@declare("READ_REQUEST", "rdmap.read", "iwarp_rdma", ["rdmap.read", "iwarp_rdma.rr"])
class ReadRequest(Header):
    name = "RDMAP Read Request"
    fields_desc = [
        Uint("sink_stag", 32, "Sink STag", hex=8, wireshark=".sinkstag", alias="stag"),
        Uint("sink_offset", 64, "Sink tagged offset", hex=16, wireshark=".sinkto"),
        Uint("size", 32, "Size", wireshark=".rdmardsz"),
        Uint("source_stag", 32, "Source STag", hex=8, wireshark=".srcstag", alias="stag"),
        Uint("source_offset", 64, "Source tagged offset", hex=16, wireshark=".srcto"),
    ]


def _as_wireshark_files_it(name: str, of: str, label: str, *when: When) -> View:
    return View(name, of, Spec(label, f".term_{name}", hex=2), when=when)


_RDMAP, _DDP, _MPA = (When("layer", [layer]) for layer in range(3))


@declare(
    "TERMINATE",
    "rdmap.terminate",
    "iwarp_rdma",
    ["rdmap.terminate", "iwarp_rdma.terminate"],
    [
        View("cause", "layer", Spec("Cause", None, hex=4, enum=names.TERMINATE_CAUSES), bits=16, shown=True),
        _as_wireshark_files_it("etype_rdma", "type", "RDMAP error type", _RDMAP),
        _as_wireshark_files_it("etype_ddp", "type", "DDP error type", _DDP),
        _as_wireshark_files_it("etype_llp", "type", "MPA error type", _MPA),
        _as_wireshark_files_it(
            "errcode_rdma", "code", "RDMAP error code", _RDMAP, When("type", [0], negated=True)
        ),
        _as_wireshark_files_it(
            "errcode_ddp_tagged", "code", "DDP tagged error code", _DDP, When("type", [1])
        ),
        _as_wireshark_files_it(
            "errcode_ddp_untagged", "code", "DDP untagged error code", _DDP, When("type", [2])
        ),
        _as_wireshark_files_it("errcode", "code", "Error code", When("layer", [0, 1]), When("type", [0])),
        _as_wireshark_files_it("errcode_llp", "code", "MPA error code", _MPA),
        View(
            "segment_length",
            None,
            Spec("Offending segment's length", None),
            32,
            16,
            [When("has_length", [1])],
            True,
        ),
        View(
            "headers",
            None,
            Spec("Offending headers", None, type="bytes"),
            48,
            when=[When("has_ddp", [1])],
            shown=True,
        ),
    ],
)
class Terminate(Header):
    """A Terminate message. Its flags say if the offending segment's length and headers follow."""

    name = "RDMAP Terminate"
    fields_desc = [
        Uint("layer", 4, "Layer", hex=2, enum=names.TERMINATE_LAYERS, wireshark=".term_layer"),
        Uint("type", 4, "Error type", hex=2, wireshark=None),
        Uint("code", 8, "Error code", hex=2, wireshark=None),
        flag("has_length", "Segment length is valid", wireshark=".term_hdrct_m"),
        flag("has_ddp", "DDP header follows", wireshark=".hdrct_d"),
        flag("has_rdmap", "RDMAP header follows", wireshark=".hdrct_r"),
        reserved(13, wireshark=".term_rsvd", hex=4),
    ]

    def mysummary(self) -> str:
        cause = self.layer << 12 | self.type << 8 | self.code
        return f"Terminate ({names.TERMINATE_CAUSES.get(cause, hex(cause))})"


@declare("IMMEDIATE", "rdmap.immediate", protocols=["rdmap.immediate"])
class Immediate(Header):
    name = "RDMAP Immediate Data"
    fields_desc = [Uint("value", 64, "Immediate data", hex=16)]


def _operand(name: str, of: str, operation: int, hex: int = 0) -> View:
    return View(
        name, of, Spec(name.replace("_", " ").capitalize(), hex=hex), when=[When("operation", [operation])]
    )


@declare(
    "ATOMIC_REQUEST",
    "rdmap.atomic",
    "iwarp_rdma.atomic",
    ["rdmap.atomic"],
    [
        _operand("add_data", "data", 0),
        _operand("add_mask", "mask", 0, hex=16),
        _operand("swap_data", "data", 2),
        _operand("swap_mask", "mask", 2, hex=16),
    ],
)
class AtomicRequest(Header):
    name = "RDMAP Atomic Request"
    fields_desc = [
        reserved(28, wireshark="="),
        Uint("operation", 4, "Operation", enum={0: "FetchAdd", 2: "CmpSwap"}, wireshark=".opcode"),
        Uint("request_id", 32, "Request ID", wireshark=".request_identifier"),
        Uint("stag", 32, "Remote STag", wireshark=".remote_stag", alias="stag"),
        Uint("offset", 64, "Remote tagged offset", wireshark=".remote_tagged_offset"),
        Uint("data", 64, "Add or swap data", wireshark=None),
        Uint("mask", 64, "Add or swap mask", hex=16, wireshark=None),
        Uint("compare_data", 64, "Compare data"),
        Uint("compare_mask", 64, "Compare mask", 2**64 - 1, hex=16),
    ]


@declare("ATOMIC_RESPONSE", "rdmap.atomic_response", "iwarp_rdma.atomic", ["rdmap.atomic_response"])
class AtomicResponse(Header):
    name = "RDMAP Atomic Response"
    fields_desc = [
        Uint("request_id", 32, "Request ID", wireshark=".original_request_identifier"),
        Uint("original_value", 64, "Original remote data", wireshark=".original_remote_data_value"),
    ]


BODIES: dict[str, type[Packet]] = {
    "READ_REQUEST": ReadRequest,
    "TERMINATE": Terminate,
    "IMMEDIATE": Immediate,
    "ATOMIC_REQUEST": AtomicRequest,
    "ATOMIC_RESPONSE": AtomicResponse,
}
