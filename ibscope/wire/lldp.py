"""The numbers of LLDP (IEEE 802.1AB), and of DCBX in its IEEE 802.1Qaz and CEE 1.01 forms."""

from collections.abc import Iterable

from ibscope.wire import numbers as n

NEAREST_BRIDGE = bytes.fromhex("0180c200000e")  # the only address that DCBX goes to
TLV_HEADER_SIZE = 2

END, CHASSIS, PORT, TTL, PORT_DESCRIPTION, SYSTEM_NAME, SYSTEM_DESCRIPTION = range(7)
CAPABILITIES, MANAGEMENT, VENDOR = 7, 8, 127
CHASSIS_MAC, CHASSIS_ADDRESS, PORT_MAC, PORT_ADDRESS = 4, 5, 3, 4
CHASSIS_IDS = {
    1: "Chassis component",
    2: "Interface alias",
    3: "Port component",
    CHASSIS_MAC: "MAC address",
    CHASSIS_ADDRESS: "Network address",
    6: "Interface name",
    7: "Locally assigned",
}
PORT_IDS = {
    1: "Interface alias",
    2: "Port component",
    PORT_MAC: "MAC address",
    PORT_ADDRESS: "Network address",
    5: "Interface name",
    6: "Agent circuit ID",
    7: "Locally assigned",
}

IEEE_802_1, IEEE_802_3, CEE = 0x0080C2, 0x00120F, 0x001B21
PORT_VLAN, PROTOCOL_VLAN, VLAN_NAME, PROTOCOL_IDENTITY = 1, 2, 3, 4
ETS, ETS_RECOMMENDATION, PFC, APPLICATIONS = 9, 10, 11, 12
FRAME_SIZE = 4  # The subtype of 802.3's Maximum Frame Size TLV.
CEE_1_01 = 2
CEE_CONTROL, CEE_GROUPS, CEE_PFC, CEE_APPLICATIONS = 1, 2, 3, 4

ALGORITHMS = {0: "Strict priority", 1: "Credit-based shaper", 2: "ETS", 255: "Vendor's"}
BY_ETHERTYPE, BY_TCP_PORT, BY_UDP_PORT, BY_PORT, BY_DSCP = range(1, 6)
SELECTORS = {
    BY_ETHERTYPE: "Ethertype",
    BY_TCP_PORT: "TCP",
    BY_UDP_PORT: "UDP",
    BY_PORT: "Port",
    BY_DSCP: "DSCP",
}
FROM_CEE_SELECTOR = {0: BY_ETHERTYPE, 1: BY_PORT}

Application = tuple[int, int]  # an IEEE selector and its value
DEFAULT_APPLICATION = BY_ETHERTYPE, 0
ROCE_V1 = ((BY_ETHERTYPE, n.ETHERTYPE_ROCE),)
ROCE_V2 = ((BY_UDP_PORT, n.PORT_ROCE), (BY_PORT, n.PORT_ROCE))


def application_name(selector: int, value: int) -> str:
    if (selector, value) == DEFAULT_APPLICATION:
        return "Default"
    number = f"0x{value:04x}" if selector == BY_ETHERTYPE else value
    return f"{SELECTORS.get(selector, 'Protocol')} {number}"


def priorities_in(bitmap: int) -> list[int]:
    return [priority for priority in range(8) if bitmap >> priority & 1]


def bitmap_of(priorities: Iterable[int]) -> int:
    return sum(1 << priority for priority in set(priorities))


def listed(bitmap: int) -> str:
    return ",".join(map(str, priorities_in(bitmap))) or "none"
