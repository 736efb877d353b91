"""Ethernet flow control: global pause and priority flow control."""

from collections.abc import Mapping
from typing import Any

from scapy.config import conf
from scapy.packet import Packet

from ibscope.layers.declaration import Header, Spec, Uint, View, declare
from ibscope.wire import numbers as n

PAUSE_DESTINATION = "01:80:c2:00:00:01"
_PRIORITIES = range(8)
_SHORTEST_ETHERNET_PAYLOAD = 46


def _opcode(default: int) -> Uint:
    enum = {n.PAUSE_OPCODE: "Pause", n.PFC_OPCODE: "PFC"}
    return Uint("opcode", 16, "Opcode", default, hex=4, enum=enum, wireshark="macc.opcode")


class _MacControl(Header):
    def assemble(self, header: bytes, payload: bytes) -> bytes:
        return (
            header + payload if self.original else (header + payload).ljust(_SHORTEST_ETHERNET_PAYLOAD, b"\0")
        )


@declare("PAUSE", "pause", "macc", ["pause", "macc"])
class Pause(_MacControl):
    """A global pause frame. A quantum is 512 bit times, and 0 quanta resume the traffic."""

    name = "Ethernet Pause"
    fields_desc = [
        _opcode(n.PAUSE_OPCODE),
        Uint("quanta", 16, "Pause quanta", 0xFFFF, wireshark=".pause_time"),
    ]


@declare(
    "PFC",
    "pfc",
    "macc.cbfc",
    ["pfc", "macc"],
    [
        View(
            f"enable{priority}",
            "enable",
            Spec(f"Priority {priority}", f".enbv.c{priority}", type="bool"),
            15 - priority,
            1,
        )
        for priority in _PRIORITIES
    ],
)
class PFC(_MacControl):
    """A priority flow control frame. By default, `enable` names the priorities whose quanta were given."""

    name = "Priority Flow Control"
    fields_desc = [
        _opcode(n.PFC_OPCODE),
        Uint("enable", 16, "Priorities addressed", None, hex=4, wireshark=".enbv"),
        *(
            Uint(
                f"quanta{priority}",
                16,
                f"Priority {priority} quanta",
                None,
                wireshark=f".pause_time.c{priority}",
            )
            for priority in _PRIORITIES
        ),
    ]

    def computed(self, payload: bytes) -> Mapping[str, int]:
        given = [priority for priority in _PRIORITIES if self.getfieldval(f"quanta{priority}") is not None]
        return {"enable": sum(1 << priority for priority in given)}


class MacControlByOpcode(Packet):
    @classmethod
    def dispatch_hook(cls, _pkt: bytes = b"", *args: Any, **kwargs: Any) -> type[Packet]:
        layer = {n.PAUSE_OPCODE: Pause, n.PFC_OPCODE: PFC}.get(int.from_bytes(_pkt[:2]))
        return layer.dispatch_hook(_pkt) if layer else conf.raw_layer
