"""LLDP's basic TLVs. Each layer is a TLV's fixed part, and the rest of its value is its payload."""

from typing import Any

from ibscope.layers.declaration import Header, Spec, Uint, View, When, declare, size_of
from ibscope.wire import lldp


def opening(tlv: int, length: int | None = None) -> list[Any]:
    return [
        Uint("type", 7, "TLV type", tlv, wireshark="lldp.tlv.type"),
        Uint("length", 9, "TLV length", length, wireshark="lldp.tlv.len"),
    ]


def vendor_opening(oui: int, subtype: int, length: int | None = None) -> list[Any]:
    name = {lldp.IEEE_802_1: "ieee.802_1.subtype", lldp.CEE: "dcbx.proto"}
    return [
        *opening(lldp.VENDOR, length),
        Uint("oui", 24, "Organisation", oui, hex=6, wireshark=None),
        Uint("subtype", 8, "Subtype", subtype, hex=2, wireshark=f"lldp.{name[oui]}" if oui in name else None),
    ]


class LLDPVariable(Header):
    """A TLV of variable length.

    If `length` is left out, all that is stacked on it is its value, so several TLVs must be joined as bytes.
    """

    def computed(self, payload: bytes) -> dict[str, int]:
        return {"length": size_of(type(self)) - lldp.TLV_HEADER_SIZE + len(payload)}


def value(
    name: str, at: int, label: str, type: str, wireshark: str | None, *when: When, bits: int = 0
) -> View:
    """Returns a view from byte `at` of the TLV. Without `bits`, the view runs to the TLV's end."""
    return View(name, None, Spec(label, wireshark, type=type), 8 * at, bits or None, when, shown=True)


def _text(kind: str, name: str, label: str, wireshark: str) -> Any:
    return declare(kind, "lldp", views=[value(name, 2, label, "text", wireshark)])


@declare("LLDP_OTHER", "lldp", views=[value("value", 2, "Value", "bytes", None)])
class LLDPOther(LLDPVariable):
    name = "LLDP TLV"
    fields_desc = opening(9)


@declare("LLDP_END", "lldp")
class LLDPEnd(Header):
    name = "LLDP End"
    fields_desc = opening(lldp.END, 0)


def _identifier(mac: int, address: int, name_in_wireshark: str | None) -> list[View]:
    return [
        value("id.mac", 3, "MAC address", "mac", "=", When("subtype", [mac]), When("length", [7]), bits=48),
        value("id.ip4", 4, "Address", "ipv4", "=", When("subtype", [address]), When("length", [6]), bits=32),
        value(
            "id.ip6", 4, "Address", "ipv6", "=", When("subtype", [address]), When("length", [18]), bits=128
        ),
        value("name", 3, "Name", "text", name_in_wireshark, When("subtype", [mac, address], negated=True)),
    ]


@declare(
    "LLDP_CHASSIS",
    "lldp.chassis",
    "lldp.chassis",
    views=_identifier(lldp.CHASSIS_MAC, lldp.CHASSIS_ADDRESS, None),
)
class LLDPChassis(LLDPVariable):
    name = "LLDP Chassis ID"
    fields_desc = [
        *opening(lldp.CHASSIS),
        Uint("subtype", 8, "Subtype", lldp.CHASSIS_MAC, enum=lldp.CHASSIS_IDS),
    ]


@declare("LLDP_PORT", "lldp.port", "lldp.port", views=_identifier(lldp.PORT_MAC, lldp.PORT_ADDRESS, ".id"))
class LLDPPort(LLDPVariable):
    name = "LLDP Port ID"
    fields_desc = [*opening(lldp.PORT), Uint("subtype", 8, "Subtype", lldp.PORT_MAC, enum=lldp.PORT_IDS)]


@declare("LLDP_TTL", "lldp", "lldp")
class LLDPTimeToLive(Header):
    name = "LLDP Time To Live"
    fields_desc = [*opening(lldp.TTL, 2), Uint("time_to_live", 16, "Seconds", 120)]


@_text("LLDP_PORT_DESCRIPTION", "port.description", "Port description", "lldp.port.desc")
class LLDPPortDescription(LLDPVariable):
    name = "LLDP Port Description"
    fields_desc = opening(lldp.PORT_DESCRIPTION)


@_text("LLDP_SYSTEM_NAME", "system.name", "System name", "lldp.tlv.system.name")
class LLDPSystemName(LLDPVariable):
    name = "LLDP System Name"
    fields_desc = opening(lldp.SYSTEM_NAME)


@_text("LLDP_SYSTEM_DESCRIPTION", "system.description", "System description", "lldp.tlv.system.desc")
class LLDPSystemDescription(LLDPVariable):
    name = "LLDP System Description"
    fields_desc = opening(lldp.SYSTEM_DESCRIPTION)


_ROLES = {0x04: "Bridge", 0x10: "Router", 0x14: "Bridge and router", 0x80: "Station"}


@declare("LLDP_CAPABILITIES", "lldp", "lldp.tlv")
class LLDPCapabilities(Header):
    name = "LLDP System Capabilities"
    fields_desc = [
        *opening(lldp.CAPABILITIES, 4),
        Uint("capabilities", 16, "Capabilities", hex=4, enum=_ROLES, wireshark=".system_cap"),
        Uint("enabled_capabilities", 16, "Enabled", hex=4, enum=_ROLES, wireshark=".enable_system_cap"),
    ]


@declare(
    "LLDP_MANAGEMENT",
    "lldp.management",
    "lldp.mgn",
    views=[
        value("ip4", 4, "Address", "ipv4", ".addr.ip4", When("family", [1]), When("size", [5]), bits=32),
        value("ip6", 4, "Address", "ipv6", ".addr.ip6", When("family", [2]), When("size", [17]), bits=128),
        value("mac", 4, "Address", "mac", None, When("family", [6]), When("size", [7]), bits=48),
    ],
)
class LLDPManagement(LLDPVariable):
    name = "LLDP Management Address"
    fields_desc = [
        *opening(lldp.MANAGEMENT),
        Uint("size", 8, "Address size, plus 1", 5, wireshark=".address.len"),
        Uint("family", 8, "Family", 1, enum={1: "IPv4", 2: "IPv6", 6: "MAC"}, wireshark=".address.subtype"),
    ]


@declare("LLDP_VENDOR", "lldp", views=[value("value", 6, "Value", "bytes", None)])
class LLDPVendor(LLDPVariable):
    name = "LLDP Organisation's TLV"
    fields_desc = vendor_opening(0, 0)


@declare("LLDP_OTHER_802_1", "lldp", views=[value("value", 6, "Value", "bytes", None)])
class LLDPOther8021(LLDPVariable):
    name = "LLDP IEEE 802.1 TLV"
    fields_desc = vendor_opening(lldp.IEEE_802_1, 0)


@declare("LLDP_PORT_VLAN", "lldp", "lldp.ieee.802_1")
class LLDPPortVLAN(Header):
    name = "LLDP Port VLAN"
    fields_desc = [
        *vendor_opening(lldp.IEEE_802_1, lldp.PORT_VLAN, 6),
        Uint("port_vlan", 16, "VLAN", wireshark=".port_vlan.id"),
    ]


@declare("LLDP_PROTOCOL_VLAN", "lldp.protocol_vlan", "lldp.ieee.802_1")
class LLDPProtocolVLAN(Header):
    name = "LLDP Port and Protocol VLAN"
    fields_desc = [
        *vendor_opening(lldp.IEEE_802_1, lldp.PROTOCOL_VLAN, 7),
        Uint(
            "flags",
            8,
            "Flags",
            hex=2,
            enum={2: "Supported", 6: "Enabled"},
            wireshark=".port_and_vlan_id_flag",
        ),
        Uint("id", 16, "VLAN", wireshark=".port_proto_vlan.id"),
    ]


@declare("LLDP_VLAN_NAME", "lldp.vlan", "lldp.ieee.802_1.vlan", views=[value("name", 9, "Name", "text", "=")])
class LLDPVLANName(LLDPVariable):
    name = "LLDP VLAN Name"
    fields_desc = [
        *vendor_opening(lldp.IEEE_802_1, lldp.VLAN_NAME),
        Uint("id", 16, "VLAN"),
        Uint("name_len", 8, "Name length"),
    ]


@declare(
    "LLDP_PROTOCOL_IDENTITY",
    "lldp.protocol",
    "lldp.ieee.802_1.proto",
    views=[value("id", 7, "Identity", "bytes", "=")],
)
class LLDPProtocolIdentity(LLDPVariable):
    name = "LLDP Protocol Identity"
    fields_desc = [
        *vendor_opening(lldp.IEEE_802_1, lldp.PROTOCOL_IDENTITY),
        Uint("id_length", 8, "Identity length"),
    ]


@declare("LLDP_FRAME_SIZE", "lldp", "lldp.ieee.802_3")
class LLDPFrameSize(Header):
    name = "LLDP Maximum Frame Size"
    fields_desc = [
        *vendor_opening(lldp.IEEE_802_3, lldp.FRAME_SIZE, 6),
        Uint("max_frame_size", 16, "Bytes", 1518),
    ]
