"""LLDP, and the DCBX in it."""

from ibscope.decode import packing
from ibscope.decode.dispatch.message import Message
from ibscope.decode.dispatch.protocol import LLDP, Malformed, Protocol
from ibscope.decode.layouts import KINDS
from ibscope.wire import lldp

_BASIC = {
    lldp.CHASSIS: "LLDP_CHASSIS",
    lldp.PORT: "LLDP_PORT",
    lldp.TTL: "LLDP_TTL",
    lldp.PORT_DESCRIPTION: "LLDP_PORT_DESCRIPTION",
    lldp.SYSTEM_NAME: "LLDP_SYSTEM_NAME",
    lldp.SYSTEM_DESCRIPTION: "LLDP_SYSTEM_DESCRIPTION",
    lldp.CAPABILITIES: "LLDP_CAPABILITIES",
    lldp.MANAGEMENT: "LLDP_MANAGEMENT",
}
_ORGANISATIONS = {
    (lldp.IEEE_802_1, lldp.PORT_VLAN): "LLDP_PORT_VLAN",
    (lldp.IEEE_802_1, lldp.PROTOCOL_VLAN): "LLDP_PROTOCOL_VLAN",
    (lldp.IEEE_802_1, lldp.VLAN_NAME): "LLDP_VLAN_NAME",
    (lldp.IEEE_802_1, lldp.PROTOCOL_IDENTITY): "LLDP_PROTOCOL_IDENTITY",
    (lldp.IEEE_802_1, lldp.ETS): "DCBX_ETS",
    (lldp.IEEE_802_1, lldp.ETS_RECOMMENDATION): "DCBX_RECOMMENDATION",
    (lldp.IEEE_802_1, lldp.PFC): "DCBX_PFC",
    (lldp.IEEE_802_1, lldp.APPLICATIONS): "DCBX_APPLICATIONS",
    (lldp.IEEE_802_3, lldp.FRAME_SIZE): "LLDP_FRAME_SIZE",
    (lldp.CEE, lldp.CEE_1_01): "CEE",
}
_NESTED = {
    lldp.CEE_CONTROL: "CEE_CONTROL",
    lldp.CEE_GROUPS: "CEE_GROUPS",
    lldp.CEE_PFC: "CEE_PFC",
    lldp.CEE_APPLICATIONS: "CEE_APPLICATIONS",
}
_ENTRIES = {"DCBX_APPLICATIONS": KINDS["DCBX_APPLICATION"], "CEE_APPLICATIONS": KINDS["CEE_APPLICATION"]}
_FCS_SIZE = 4
_VENDOR_SIZE = packing.size(KINDS["LLDP_VENDOR"])


def _next_tlv(message: Message) -> tuple[int, int]:
    """Returns the next TLV's type, and its size with its header."""
    tlv, length = divmod(int.from_bytes(message.peek(lldp.TLV_HEADER_SIZE)), 512)
    return tlv, lldp.TLV_HEADER_SIZE + length


def _name(message: Message, tlv: int, size: int) -> str:
    if tlv != lldp.VENDOR:
        return _BASIC.get(tlv, "LLDP_OTHER")
    if size < _VENDOR_SIZE:
        raise Malformed
    oui, subtype = divmod(int.from_bytes(message.peek(4, lldp.TLV_HEADER_SIZE)), 256)
    return _ORGANISATIONS.get((oui, subtype), "LLDP_OTHER_802_1" if oui == lldp.IEEE_802_1 else "LLDP_VENDOR")


def _take(message: Message, name: str, size: int) -> None:
    """Takes a TLV, which may be longer than its known fields if it is of a later version."""
    kind, end = KINDS[name], message.at + size
    if size < packing.size(kind) or end > message.size:
        raise Malformed
    message.take(kind, -1 if name in (*_ENTRIES, "CEE") else size)
    if name in _ENTRIES:
        for _ in range((end - message.at) // packing.size(_ENTRIES[name])):
            message.take(_ENTRIES[name])
    while name == "CEE" and message.at + lldp.TLV_HEADER_SIZE <= end:
        tlv, inner = _next_tlv(message)
        if not tlv:
            break
        if message.at + inner > end:
            raise Malformed
        _take(message, _NESTED.get(tlv, "CEE_OTHER"), inner)
    message.at = end


def _willing(is_willing: int) -> str:
    return " (willing)" * is_willing


def _cee_words(words: str, is_enabled: int, is_willing: int, has_error: int) -> str:
    return words + " (disabled)" * (not is_enabled) + _willing(is_willing) + " (error)" * has_error


def _cee_application(selector: int, value: int, priorities: int) -> str:
    return (
        f"[{lldp.application_name(lldp.FROM_CEE_SELECTOR.get(selector, 0), value)}:"
        f" {lldp.listed(priorities)}]"
    )


class Lldp(Protocol):
    name = "lldp"
    title = "LLDP"
    rides = LLDP
    phrases = {
        KINDS["LLDP_TTL"]: ("time_to_live", lambda seconds: "" if seconds else "(shutting down)"),
        KINDS["DCBX_PFC"]: (
            "enable willing",
            lambda enable, willing: f"PFC={lldp.listed(enable)}{_willing(willing)}",
        ),
        KINDS["DCBX_ETS"]: ("willing", lambda willing: f"ETS{_willing(willing)}"),
        KINDS["DCBX_APPLICATION"]: (
            "selector protocol priority",
            lambda selector, value, priority: f"[{lldp.application_name(selector, value)}: {priority}]",
        ),
        KINDS["CEE"]: ("", lambda: "CEE"),
        KINDS["CEE_PFC"]: (
            "enable enabled willing error",
            lambda enable, *flags: _cee_words(f"PFC={lldp.listed(enable)}", *flags),
        ),
        KINDS["CEE_GROUPS"]: ("enabled willing error", lambda *flags: _cee_words("Groups", *flags)),
        KINDS["CEE_APPLICATION"]: ("selector protocol priorities", _cee_application),
    }

    def recognises(self, message: Message) -> bool:
        return True  # its ethertype has said so

    def dissect(self, message: Message) -> None:
        while message.at + lldp.TLV_HEADER_SIZE <= message.size:  # the End TLV is optional
            tlv, size = _next_tlv(message)
            if tlv == lldp.END:
                message.take(KINDS["LLDP_END"])
                return
            if message.size - message.at == _FCS_SIZE < size:
                return
            _take(message, _name(message, tlv, size), size)


PROTOCOLS = [Lldp()]
