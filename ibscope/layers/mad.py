"""The header that every management datagram shares, and what the classes' own layers build on."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from scapy.config import conf
from scapy.packet import Packet, bind_top_down

from ibscope.layers.declaration import DECLARATIONS, Header, Spec, Uint, View, When, declare, reserved
from ibscope.wire import mad, names
from ibscope.wire import numbers as n

_DIRECTED = [When("mgmtclass", [mad.DIRECTED])]
_COMMON_STATUS = Spec("Common status", None, hex=2, enum=mad.COMMON_STATUSES)
_SA_STATUS = Spec(
    "SA status", None, hex=2, enum={code >> 8: words for code, words in mad.SA_STATUSES.items()}
)
_HAS_SA_STATUS = [When("mgmtclass", [mad.SA]), When("status", [0], 0, 8, negated=True)]
_DIRECTION = Spec("Returning", None, type="bool")
_HOP_POINTER = Spec("Hop pointer", "infiniband.smpdirected.hoppointer", hex=2)
_HOP_COUNT = Spec("Hop count", "infiniband.smpdirected.hopcount", hex=2)
_CM_MESSAGE = Spec("CM message", None, hex=4, enum=names.CM_MESSAGES, alias="cm.message")


@declare(
    "MAD",
    "mad",
    "infiniband.mad",
    ["mad", "infiniband.mad"],
    [
        View("data", None, Spec("MAD data", type="bytes"), skip=8 * 24, bits=8 * (n.MAD_SIZE - 24)),
        View("cm_message", "attributeid", _CM_MESSAGE, when=[When("mgmtclass", [n.CLASS_CM])]),
        View(
            "common_status", "status", _COMMON_STATUS, 11, 5, [When("status", [0], 11, 5, True)], shown=True
        ),
        View("sa_status", "status", _SA_STATUS, 0, 8, _HAS_SA_STATUS, shown=True),
        View("returning", "status", _DIRECTION, 0, 1, _DIRECTED, shown=True),
        View("hoppointer", "classspecific", _HOP_POINTER, 0, 8, _DIRECTED, shown=True),
        View("hopcount", "classspecific", _HOP_COUNT, 8, 8, _DIRECTED, shown=True),
    ],
)
class MAD(Header):
    """The common MAD header.

    What is stacked on it sets its class and attribute, and is padded to 256 bytes.
    """

    name = "Management Datagram"
    fields_desc = [
        Uint("baseversion", 8, "Base version", 1, hex=2),
        Uint("mgmtclass", 8, "Management class", 3, hex=2, enum=names.MAD_CLASSES),
        Uint("classversion", 8, "Class version", 2, hex=2),
        Uint("method", 8, "Method", 1, hex=2, enum=names.MAD_METHODS),
        Uint("status", 16, "Status", hex=4),
        Uint("classspecific", 16, "Class specific", None, hex=4),
        Uint("transactionid", 64, "Transaction ID", hex=16),
        Uint("attributeid", 16, "Attribute", None, hex=4),
        reserved(16),
        Uint("attributemodifier", 32, "Attribute modifier", hex=8),
    ]

    def computed(self, payload: bytes) -> Mapping[str, int]:
        return self.payload.implied(self.mgmtclass) if isinstance(self.payload, Part) else {}

    def guess_payload_class(self, payload: bytes) -> type[Packet]:
        if self.baseversion != mad.BASE_VERSION or self.mgmtclass not in mad.CLASS_HEADERS:
            return super().guess_payload_class(payload)
        is_log = (self.mgmtclass, self.attributeid) == (mad.CONGESTION, mad.CONGESTION_LOG)
        return _layer("CC_LOG" if is_log else mad.CLASS_HEADERS[self.mgmtclass])

    def assemble(self, header: bytes, payload: bytes) -> bytes:
        was_read = bool(self.original)  # a snapped MAD must stay as short as it was
        return header + payload if was_read else (header + payload).ljust(n.MAD_SIZE, b"\0")


def _layer(kind: str) -> type[Packet]:
    return next(each.layer for each in DECLARATIONS if each.kind == kind and each.layer)


class Part(Header):
    """A class's own header, or an attribute or a piece of one. The MAD below says which comes next."""

    def guess_payload_class(self, payload: bytes) -> type[Packet]:
        below, depth = self.underlayer, 0
        while isinstance(below, Part):
            below, depth = below.underlayer, depth + 1
        parts = (
            mad.PARTS.get(below.mgmtclass, {}).get(below.attributeid, ()) if isinstance(below, MAD) else ()
        )
        return _layer(parts[depth]) if depth < len(parts) else conf.raw_layer

    def implied(self, management_class: int) -> dict[str, int]:
        """Returns the MAD's fields that follow from this header and what is stacked on it."""
        stacked = [type(each) for each in self.payload.iterpayloads()] if self.payload else []
        for attribute, parts in mad.PARTS.get(management_class, {}).items():
            if [*map(_layer, parts[:2])] == stacked[: len(parts[:2])]:
                return {"attributeid": attribute}
        return {}


def bind_class(layer: type[Part], management_class: int, version: int) -> None:
    bind_top_down(MAD, layer, mgmtclass=management_class, classversion=version)


def unused(size: int) -> list[Uint]:
    """Returns `size` reserved bytes as numeric fields, which the tree leaves out while they are zero."""
    return [reserved(8 * min(size - at, 8), f"reserved{at // 8 + 1}") for at in range(0, size, 8)]


def entries(
    name: str, label: str, places: Sequence[int], bits: int, empty: int | None = 0, **spec: Any
) -> Iterator[View]:
    """Yields the views that make one field of the used entries of a layer's `table`. `places` are in bits."""
    for index, place in enumerate(places):
        when = [] if empty is None else [When("table", [empty], place, bits, negated=True)]
        yield View(name, "table", Spec(label.format(index), None, **spec), place, bits, when, shown=True)
