"""The fields that are read straight from a header, made from the table that the layers generate."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from ibscope.decode import kinds
from ibscope.decode.field import Condition, Field, Place
from ibscope.decode.layouts import HEADERS

_LONG_PREFIX = "infiniband."
_MPA = (kinds.MPA_REQUEST, kinds.MPA_REPLY, kinds.FPDU)
_OPA = (kinds.OPA_9B, kinds.OPA_16B)
_SIZES = {kinds.MAD: 256, kinds.CM_IP: 92}  # Wireshark counts these with what follows them.
# Each of these protocol names matches any of several headers.
_FAMILIES = {
    "infiniband": ("InfiniBand transport, on any carrier", (kinds.LRH, kinds.GRH, kinds.BTH)),
    "cm": ("Any CM message", tuple(range(kinds.CM_REQ, kinds.CM_APR + 1))),
    "iwarp": ("Any iWARP PDU", _MPA),
    "iwarp_mpa": ("Any MPA frame", _MPA),
    "mpa": ("Any MPA frame", _MPA),
    "rdma": (
        "InfiniBand, RoCE, iWARP, Omni-Path or MRC",
        (kinds.LRH, kinds.BTH, *_MPA, *_OPA, kinds.MRC_BTH),
    ),
    "opa": ("Omni-Path", (kinds.OPA_CAPTURE, *_OPA)),
    "cm.req": ("CM Connect Request (REQ)", (kinds.CM_REQ,)),
    "cm.rep": ("CM Connect Reply (REP)", (kinds.CM_REP,)),
}


class Entry(NamedTuple):
    """A field of one header, under its own name and the others that reach it."""

    field: Field
    wireshark: str | None = None
    aliases: tuple[str, ...] = ()
    shown: bool = False
    attribute: str | None = None


@cache
def header_entries(kind: int) -> list[Entry]:
    return [_entry(kind, described) for described in HEADERS[kind]["fields"]]


def _entry(kind: int, described: Mapping[str, Any]) -> Entry:
    when = [Condition(*condition) for condition in described.get("when", ())]
    offset, bits = described["place"]
    scale, little = described.get("scale", 1), described.get("little", ())
    field = Field(
        described["name"],
        described["label"],
        described["type"],
        (little[1] if little else bits) + (scale - 1).bit_length(),
        described.get("hex", 0),
        {int(value): words for value, words in described.get("enum", {}).items()} or None,
        [Place(kind, offset, bits, when, scale, little)],
    )
    aliases = tuple(described.get("aliases", ()))
    return Entry(
        field, described.get("wireshark"), aliases, described.get("shown", False), described.get("attribute")
    )


@cache
def protocol_fields() -> dict[str, Field]:
    """Returns the fields, such as `udp`, that stand for a whole header."""
    members: dict[str, list[int]] = {}
    for kind, header in HEADERS.items():
        for name in header["protocols"]:
            members.setdefault(name, []).append(kind)
    described = {
        name: (HEADERS[found[0]]["title"], tuple(found)) for name, found in members.items()
    } | _FAMILIES
    return {
        name: Field(
            name,
            label,
            "protocol",
            8 * (_SIZES.get(found[0]) or HEADERS[found[0]]["size"]),
            places=[Place(kind) for kind in found],
        )
        for name, (label, found) in described.items()
    }


@cache
def _index() -> dict[str, list[tuple[int, int]]]:
    """Maps each name to the header kind and position of every entry that has that name."""
    own: dict[str, list[tuple[int, int]]] = {}
    short: dict[str, list[tuple[int, int]]] = {}
    for kind, header in HEADERS.items():
        for position, described in enumerate(header["fields"]):
            wireshark = described.get("wireshark")
            for name in {described["name"], wireshark, *described.get("aliases", ())} - {None}:
                own.setdefault(name, []).append((kind, position))
            if wireshark and wireshark.startswith(_LONG_PREFIX):
                short.setdefault(wireshark.removeprefix(_LONG_PREFIX), []).append((kind, position))
    return {name: found for name, found in short.items() if name not in _FAMILIES} | own


def names() -> set[str]:
    return {*_index(), *protocol_fields()}


def forget_names() -> None:
    """Clears the caches of names. Call it after adding a header."""
    for each in (protocol_fields, _index, merged):
        each.cache_clear()


def find(name: str) -> Field | None:
    return merged(name) if name in _index() else protocol_fields().get(name)


@cache
def merged(name: str) -> Field:
    """Returns one field that reads every header field of this name. The name must exist."""
    parts = [header_entries(kind)[position].field for kind, position in _index()[name]]
    places = [place for part in parts for place in part.places]
    return replace(parts[0], name=name, places=places, bits=max(part.bits for part in parts))
