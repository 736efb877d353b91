"""Two ports that advertise their DCBX settings to each other."""

from collections.abc import Sequence
from typing import Any

from ibscope.decode import packing
from ibscope.decode.layouts import KINDS
from ibscope.traffic.generate.scheduled_frames import Script
from ibscope.traffic.scenario.plan import Connection
from ibscope.traffic.scenario.protocol_generators import ProtocolGenerator
from ibscope.traffic.scenario.schema import Flow
from ibscope.traffic.scenario.triggers import Trigger
from ibscope.wire import inet, lldp
from ibscope.wire import numbers as n
from ibscope.wire.inet import Path

_ROCE_PRIORITY = 3
_INTERVAL_NS = 30 * 10**9
_HOLD_SECONDS = 120
_ETS = 2


def _tlv(name: str, tlv: int, rest: bytes = b"", /, **fields: int) -> bytes:
    length = packing.size(KINDS[name]) - lldp.TLV_HEADER_SIZE + len(rest)
    return packing.pack(KINDS[name], type=tlv, length=length, **fields) + rest


def _ieee(name: str, subtype: int, rest: bytes = b"", /, **fields: int) -> bytes:
    return _tlv(name, lldp.VENDOR, rest, oui=lldp.IEEE_802_1, subtype=subtype, **fields)


def _shares(priority: int) -> dict[str, int]:
    """Return ETS settings that give RoCE a traffic class of its own and half of the link."""
    return {f"class{priority}": 1, "bandwidth0": 50, "bandwidth1": 50}


def _ieee_tlvs(flow: Flow, priority: int, pfc: int, willing: bool) -> bytes:
    shares = {**_shares(priority), "algorithm0": _ETS, "algorithm1": _ETS}
    applications = (
        [*lldp.ROCE_V1] if flow.carrier == "rocev1" else [lldp.ROCE_V2[0], (lldp.BY_DSCP, flow.dscp)]
    )
    entries = b"".join(
        packing.pack(KINDS["DCBX_APPLICATION"], priority=priority, selector=selector, protocol=value)
        for selector, value in applications
    )
    return (
        _ieee("DCBX_ETS", lldp.ETS, willing=willing, **shares)
        + (b"" if willing else _ieee("DCBX_RECOMMENDATION", lldp.ETS_RECOMMENDATION, **shares))
        + _ieee("DCBX_PFC", lldp.PFC, willing=willing, classes=8, enable=pfc)
        + _ieee("DCBX_APPLICATIONS", lldp.APPLICATIONS, entries)
    )


def _cee_tlv(flow: Flow, priority: int, pfc: int, willing: bool, has_heard: bool) -> bytes:
    is_v1, flags = flow.carrier == "rocev1", {"enabled": 1, "willing": willing}
    entry = packing.pack(
        KINDS["CEE_APPLICATION"],
        protocol=n.ETHERTYPE_ROCE if is_v1 else n.PORT_ROCE,
        selector=not is_v1,
        oui_low=lldp.CEE,
        priorities=1 << priority,
    )
    nested = (
        _tlv("CEE_CONTROL", lldp.CEE_CONTROL, seq=1, ack=has_heard)
        + _tlv("CEE_GROUPS", lldp.CEE_GROUPS, **flags, **_shares(priority), classes=8)
        + _tlv("CEE_PFC", lldp.CEE_PFC, **flags, enable=pfc, classes=8)
        + _tlv("CEE_APPLICATIONS", lldp.CEE_APPLICATIONS, entry, **flags)
    )
    return _tlv("CEE", lldp.VENDOR, nested, oui=lldp.CEE, subtype=lldp.CEE_1_01)


def _frame(flow: Flow, path: Path, role: int, has_heard: bool) -> bytes:
    priority = flow.priority or 0
    own = (priority,) if flow.pfc is None else flow.pfc
    sets = own, own if flow.dst_pfc is None else flow.dst_pfc
    willing = flow.willing == ("src", "dst")[role]
    if flow.dcbx == "cee":  # CEE goes on advertising the end's configured settings.
        settings = _cee_tlv(flow, priority, lldp.bitmap_of(sets[role]), willing, has_heard)
    else:
        settings = _ieee_tlvs(flow, priority, lldp.bitmap_of(sets[role ^ (willing and has_heard)]), willing)
    return (
        inet.ethernet(path._replace(destination_mac=lldp.NEAREST_BRIDGE, vlan=None), n.ETHERTYPE_LLDP)
        + _tlv("LLDP_CHASSIS", lldp.CHASSIS, path.source_mac, subtype=lldp.CHASSIS_MAC)
        + _tlv("LLDP_PORT", lldp.PORT, path.source_mac, subtype=lldp.PORT_MAC)
        + _tlv("LLDP_TTL", lldp.TTL, time_to_live=_HOLD_SECONDS)
        + _tlv("LLDP_SYSTEM_NAME", lldp.SYSTEM_NAME, (b"host-a", b"host-b")[role])
        + settings
        + _tlv("LLDP_END", lldp.END)
    )


class Dcbx(ProtocolGenerator):
    name = "dcbx"
    meaning = "LLDP with DCBX from both ends, count times; it advertises priority for RoCE and for dscp"
    carriers = ("rocev2", "rocev1")

    def defaults(self, flow: Flow) -> dict[str, Any]:
        return {"op": ("send",), "count": 2, "interval": _INTERVAL_NS, "priority": _ROCE_PRIORITY}

    def objection(self, flow: Flow) -> tuple[str, str] | None:
        for key, is_wrong in (("cm", flow.cm), ("qps", flow.qps > 1), ("pattern", flow.pattern != "pair")):
            if is_wrong:
                return key, "dcbx passes between the two ends of one link; remove it"
        return None if flow.interval else ("interval", 'must be above 0, like "30s"')

    def ends(self, connection: Connection, triggers: Sequence[Trigger]) -> list[tuple[Script, None]]:
        flow = connection.flow

        def script(role: int) -> Script:
            first, later = (_frame(flow, connection.paths[role], role, each) for each in (bool(role), True))
            start = connection.start + role * connection.delay
            return Script((start + at * flow.interval, later if at else first) for at in range(flow.count))

        return [(script(role), None) for role in (0, 1)]


GENERATORS = [Dcbx()]
