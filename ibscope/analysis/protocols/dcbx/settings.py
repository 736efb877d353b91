"""One LLDP frame's DCBX settings, the same for the IEEE and the CEE form."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ibscope.decode import constants as slot
from ibscope.decode import kinds, packing, text
from ibscope.decode.batch import Batch
from ibscope.decode.field import text_of
from ibscope.decode.layouts import HEADERS
from ibscope.wire import lldp

_Headers = Mapping[str, list[dict[str, Any]]]


class Shares(NamedTuple):
    classes: tuple[int, ...]  # by priority
    bandwidth: tuple[int, ...]  # by class
    algorithms: tuple[int, ...]  # likewise; CEE has none


@dataclass(frozen=True)
class Settings:
    """A port's DCBX settings. What it does not advertise is None. Sets of priorities are bitmaps."""

    dialect: str
    pfc: int | None = None
    pfc_willing: bool = False
    ets: Shares | None = None
    ets_willing: bool = False
    recommendation: Shares | None = None
    applications: Mapping[lldp.Application, int] = field(default_factory=dict)
    applications_willing: bool = False
    errors: tuple[str, ...] = ()  # the features that CEE flags


class Advertisement(NamedTuple):
    row: int
    mac: int
    chassis: bytes
    port: bytes
    name: str
    settings: Settings


def _shares(header: Mapping[str, Any]) -> Shares:
    return Shares(
        *(
            tuple(header[f"{name}{at}"] for at in range(8) if f"{name}{at}" in header)
            for name in ("class", "bandwidth", "algorithm")
        )
    )


def _first(headers: _Headers, kind: str) -> Mapping[str, Any]:
    return next(iter(headers.get(kind, ())), {})


def _table(entries: Iterator[tuple[int, int, int]]) -> dict[lldp.Application, int]:
    table: dict[lldp.Application, int] = {}
    for selector, value, priorities in entries:
        if selector in lldp.SELECTORS and priorities:
            table[selector, value] = table.get((selector, value), 0) | priorities
    return table


def _ieee(headers: _Headers) -> Settings:
    pfc, ets, advice = (_first(headers, f"DCBX_{each}") for each in ("PFC", "ETS", "RECOMMENDATION"))
    entries = headers.get("DCBX_APPLICATION", ())
    return Settings(
        "IEEE",
        pfc.get("enable"),
        bool(pfc.get("willing")),
        _shares(ets) if ets else None,
        bool(ets.get("willing")),
        _shares(advice) if advice else None,
        _table((each["selector"], each["protocol"], 1 << each["priority"]) for each in entries),
        bool(pfc.get("willing", True)),  # the table has no such flag of its own
    )


def _cee(headers: _Headers) -> Settings:
    features = {name: _first(headers, f"CEE_{name.upper()}") for name in ("PFC", "groups", "applications")}
    pfc, groups, applications = features.values()
    entries = headers.get("CEE_APPLICATION", ()) if applications.get("enabled") else ()
    return Settings(
        "CEE",
        pfc["enable"] if pfc.get("enabled") else None,
        bool(pfc.get("willing")),
        _shares(groups) if groups.get("enabled") else None,
        bool(groups.get("willing")),
        None,
        _table(
            (lldp.FROM_CEE_SELECTOR.get(each["selector"], 0), each["protocol"], each["priorities"])
            for each in entries
        ),
        bool(applications.get("willing")),
        tuple(name for name, each in features.items() if each.get("error")),
    )


def _name(values: Mapping[str, bytes], mac: int) -> str:
    port = values.get("LLDP_PORT", b"")
    is_named = port and port[0] not in (lldp.PORT_MAC, lldp.PORT_ADDRESS)
    words = " ".join(
        filter(None, map(text_of, (values.get("LLDP_SYSTEM_NAME", b""), port[1:] if is_named else b"")))
    )
    return f"{words} ({text.mac(mac)})" if words else text.mac(mac)


def advertisements(batch: Batch) -> Iterator[Advertisement]:
    """Yield the batch's DCBX advertisements. A cut frame is skipped, since it may lack an entry."""
    facts = batch.facts
    rows = np.flatnonzero(
        (facts[:, slot.TOP] == kinds.LLDP)
        & (facts[:, slot.ETHERNET] > 0)
        & ((facts[:, slot.CUT] | facts[:, slot.PROBLEM]) == 0)
    )
    few = batch.take(rows)
    for at, row in enumerate(rows.tolist()):
        ethernet = int(facts[row, slot.ETHERNET])
        if batch.data[ethernet : ethernet + 6] != lldp.NEAREST_BRIDGE:
            continue
        headers: dict[str, list[dict[str, Any]]] = {}
        values: dict[str, bytes] = {}
        for kind, _, start, stop, *_ in few.spans_of(at):
            name, data = HEADERS[kind]["kind"], bytes(batch.data[start:stop])
            if name.startswith(("DCBX", "CEE")):
                headers.setdefault(name, []).append(packing.unpack(kind, data))
            values[name] = data[lldp.TLV_HEADER_SIZE :]
        if headers:
            mac = int.from_bytes(batch.data[ethernet + 6 : ethernet + 12])
            settings = _ieee(headers) if any(name.startswith("DCBX") for name in headers) else _cee(headers)
            chassis, port = values.get("LLDP_CHASSIS", b""), values.get("LLDP_PORT", b"")
            yield Advertisement(row, mac, chassis, port, _name(values, mac), settings)
