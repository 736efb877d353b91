"""The words for coded values."""

from ibscope.wire import numbers as n

CARRIERS = {
    n.OMNI_PATH: "opa",
    n.IB_LOCAL: "ib",
    n.IB_GLOBAL: "ib",
    n.ROCE_V1: "rocev1",
    n.ROCE_V2_IPV4: "rocev2",
    n.ROCE_V2_IPV6: "rocev2",
}

ETHERTYPES = {
    n.ETHERTYPE_IPV4: "IPv4",
    n.ETHERTYPE_ARP: "ARP",
    n.ETHERTYPE_ERSPAN_3: "ERSPAN III",
    n.ETHERTYPE_BRIDGED: "Bridged Ethernet",
    n.ETHERTYPE_RARP: "RARP",
    n.ETHERTYPE_VLAN: "VLAN",
    n.ETHERTYPE_IPV6: "IPv6",
    n.ETHERTYPE_MAC_CONTROL: "MAC Control",
    n.ETHERTYPE_SERVICE_VLAN: "Service VLAN",
    n.ETHERTYPE_ERSPAN_2: "ERSPAN",
    n.ETHERTYPE_MPLS: "MPLS",
    n.ETHERTYPE_VNTAG: "VN-Tag",
    n.ETHERTYPE_NVIDIA_MIRROR: "NVIDIA mirror",
    n.ETHERTYPE_ARISTA: "Arista timestamp",
    n.ETHERTYPE_LLDP: "LLDP",
    n.ETHERTYPE_ROCE: "RoCE",
}

IP_PROTOCOLS = {
    n.IP_ICMP: "ICMP",
    2: "IGMP",
    n.IP_IPV4: "IPIP",
    n.IP_TCP: "TCP",
    n.IP_UDP: "UDP",
    n.IP_BTH: "BTH",
    n.IP_IPV6: "IPv6",
    n.IP_GRE: "GRE",
    50: "ESP",
    n.IP_ICMPV6: "ICMPv6",
    89: "OSPF",
    112: "VRRP",
    132: "SCTP",
}

ECN_CE = 3
ECN = {0: "Not-ECT", 1: "ECT(1)", 2: "ECT(0)", ECN_CE: "CE"}

ARP_OPERATIONS = {1: "Request", 2: "Reply", 3: "Reverse request", 4: "Reverse reply"}
ND_OPTIONS = {1: "Source link-layer address", 2: "Target link-layer address"}
ICMP_TYPES = {
    0: "Echo reply",
    3: "Destination unreachable",
    5: "Redirect",
    8: "Echo request",
    11: "Time exceeded",
}
ICMPV6_TYPES = {
    1: "Destination unreachable",
    2: "Packet too big",
    3: "Time exceeded",
    128: "Echo request",
    129: "Echo reply",
    130: "Multicast listener query",
    131: "Multicast listener report",
    133: "Router solicitation",
    134: "Router advertisement",
    135: "Neighbour solicitation",
    136: "Neighbour advertisement",
    143: "Multicast listener report v2",
}

LINK_NEXT_HEADERS = {n.LNH_RAW: "Raw", n.LNH_IPV6: "Raw IPv6", n.LNH_BTH: "BTH", n.LNH_GRH: "GRH"}

ACK, RNR_NAK, NAK = 0, 1, 3
SYNDROME_KINDS = {ACK: "ACK", RNR_NAK: "RNR NAK", 2: "Reserved", NAK: "NAK"}
NAK_CODES = {
    0: "PSN sequence error",
    1: "Invalid request",
    2: "Remote access error",
    3: "Remote operational error",
    4: "Invalid RD request",
}


def _doubling_in_two_steps(code: int) -> int:
    """Return an entry of 0, 1, 2, 3, 4, 6, 8, 12, 16, ..., the scale of credit counts and RNR timers."""
    return code if code < 2 else (2 + code % 2) << (code // 2 - 1)


CREDITS = {code: _doubling_in_two_steps(code) for code in range(31)}
RNR_TIMER_NS = {code: 10_000 * _doubling_in_two_steps(code or 32) for code in range(32)}
CREDIT_NAMES = {code: f"{count} credits" for code, count in CREDITS.items()} | {31: "no credit information"}
RNR_TIMER_NAMES = {code: f"{wait / 1e6:.2f} ms" for code, wait in RNR_TIMER_NS.items()}
SYNDROMES = (
    {code: f"ACK, {credit}" for code, credit in CREDIT_NAMES.items()}
    | {RNR_NAK << 5 | code: f"RNR NAK, wait {wait}" for code, wait in RNR_TIMER_NAMES.items()}
    | {NAK << 5 | code: f"NAK, {reason}" for code, reason in NAK_CODES.items()}
)

MTUS = {code: f"{128 << code} bytes" for code in range(1, 6)}
RATES_GBPS = dict(
    enumerate(
        (
            2.5,
            10,
            30,
            5,
            20,
            40,
            60,
            80,
            120,
            14,
            56,
            112,
            168,
            25,
            100,
            200,
            300,
            28,
            50,
            400,
            600,
            800,
            1200,
        ),
        start=2,
    )
)
RATES = {code: f"{rate} Gb/s" for code, rate in RATES_GBPS.items()}

MAD_CLASSES = {
    0x01: "Subnet management",
    0x03: "Subnet administration",
    0x04: "Performance management",
    0x05: "Baseboard management",
    0x06: "Device management",
    n.CLASS_CM: "CM",
    0x21: "Congestion control",
    0x81: "Directed subnet management",
}
MAD_METHODS = {
    0x01: "Get",
    0x02: "Set",
    0x03: "Send",
    0x05: "Trap",
    0x06: "Report",
    0x07: "TrapRepress",
    0x12: "GetTable",
    0x13: "GetTraceTable",
    0x14: "GetMulti",
    0x15: "Delete",
    0x81: "GetResp",
    0x86: "ReportResp",
    0x92: "GetTableResp",
    0x94: "GetMultiResp",
    0x95: "DeleteResp",
}
CM_MESSAGES = dict(
    enumerate(
        ("REQ", "MRA", "REJ", "REP", "RTU", "DREQ", "DREP", "SIDR REQ", "SIDR REP", "LAP", "APR"),
        start=n.CM_REQ,
    )
)
_COMMON_ATTRIBUTES = {0x01: "ClassPortInfo", 0x02: "Notice", 0x03: "InformInfo"}
_SUBNET_ATTRIBUTES = {
    0x02: "Notice",
    0x10: "NodeDescription",
    0x11: "NodeInfo",
    0x12: "SwitchInfo",
    0x14: "GUIDInfo",
    0x15: "PortInfo",
    0x16: "P_KeyTable",
    0x17: "SLtoVLMappingTable",
    0x18: "VLArbitrationTable",
    0x19: "LinearForwardingTable",
    0x1A: "RandomForwardingTable",
    0x1B: "MulticastForwardingTable",
    0x20: "SMInfo",
    0x30: "VendorDiag",
    0x31: "LedInfo",
    0xFF90: "MlnxExtPortInfo",
}
MAD_ATTRIBUTES = {
    0x01: _SUBNET_ATTRIBUTES,
    0x03: {
        **_COMMON_ATTRIBUTES,
        0x11: "NodeRecord",
        0x12: "PortInfoRecord",
        0x13: "SLtoVLMappingTableRecord",
        0x14: "SwitchInfoRecord",
        0x15: "LinearForwardingTableRecord",
        0x17: "MulticastForwardingTableRecord",
        0x18: "SMInfoRecord",
        0x20: "LinkRecord",
        0x30: "GUIDInfoRecord",
        0x31: "ServiceRecord",
        0x33: "P_KeyTableRecord",
        0x35: "PathRecord",
        0x36: "VLArbitrationTableRecord",
        0x38: "MCMemberRecord",
        0x39: "TraceRecord",
        0x3A: "MultiPathRecord",
        0x3B: "ServiceAssociationRecord",
        0xF3: "InformInfoRecord",
    },
    0x04: {
        **_COMMON_ATTRIBUTES,
        0x10: "PortSamplesControl",
        0x11: "PortSamplesResult",
        0x12: "PortCounters",
        0x1D: "PortCountersExtended",
        0x36: "PortXmitDataSL",
        0x37: "PortRcvDataSL",
    },
    n.CLASS_CM: CM_MESSAGES,
    0x21: {
        **_COMMON_ATTRIBUTES,
        0x11: "CongestionInfo",
        0x12: "CongestionKeyInfo",
        0x13: "CongestionLog",
        0x14: "SwitchCongestionSetting",
        0x15: "SwitchPortCongestionSetting",
        0x16: "CACongestionSetting",
        0x17: "CongestionControlTable",
        0x18: "TimeStamp",
    },
    0x81: _SUBNET_ATTRIBUTES,
}

CM_TRANSPORTS = {0: "RC", 1: "UC", 2: "RD"}
CM_ANSWERED = {0: "REQ", 1: "REP", 2: "Other"}
PORT_SPACES = {0x06: "TCP", 0x11: "UDP", 0x3F: "IB"}
_PATH_FAULTS = ("GID", "LID", "SL", "traffic class", "hop limit", "packet rate")
REJECT_REASONS = {
    1: "No QP available",
    2: "No EE context available",
    3: "No resources available",
    4: "Timeout",
    5: "Unsupported request",
    6: "Invalid communication ID",
    7: "Invalid communication instance",
    8: "Invalid service ID (no listener)",
    9: "Invalid transport type",
    10: "Stale connection",
    11: "RDC does not exist",
    **{12 + index: f"Invalid {fault}" for index, fault in enumerate(_PATH_FAULTS)},
    **{18 + index: f"Invalid alternate {fault}" for index, fault in enumerate(_PATH_FAULTS)},
    24: "Port and CM redirection",
    25: "Port redirection",
    26: "Invalid path MTU",
    27: "Insufficient responder resources",
    28: "Consumer reject (by the application)",
    29: "Invalid RNR retry count",
    30: "Duplicate local communication ID",
    31: "Unsupported class version",
    32: "Invalid flow label",
    33: "Invalid alternate flow label",
    35: "Vendor option not supported",
}
SIDR_STATUSES = dict(
    enumerate(
        (
            "Success",
            "Service ID not supported",
            "Rejected",
            "No QP available",
            "Redirected",
            "Unsupported version",
        )
    )
)
APR_STATUSES = dict(
    enumerate(
        (
            "Loaded",
            "Invalid communication ID",
            "Alternate paths not supported",
            "Rejected",
            "Redirected",
            "Same as the primary path",
            "QP mismatch",
            "Invalid LID",
            "Invalid GID",
            "Invalid flow label",
            "Invalid traffic class",
            "Invalid hop limit",
            "Invalid packet rate",
            "Invalid SL",
        )
    )
)

TERMINATE_LAYERS = {0: "RDMAP", 1: "DDP", 2: "MPA"}
# Keyed by layer and error type.
_TERMINATE_CODES = {
    0x00: {0x00: "RDMAP local catastrophic error"},
    0x01: {
        0x00: "RDMAP protection: invalid STag",
        0x01: "RDMAP protection: base or bounds violation",
        0x02: "RDMAP protection: access rights violation",
        0x03: "RDMAP protection: STag not associated with this stream",
        0x04: "RDMAP protection: tagged offset wraps",
        0x09: "RDMAP protection: STag cannot be invalidated",
        0xFF: "RDMAP protection: unspecified",
    },
    0x02: {
        0x05: "RDMAP operation: invalid version",
        0x06: "RDMAP operation: unexpected opcode",
        0x07: "RDMAP operation: catastrophic error on this stream",
        0x08: "RDMAP operation: global catastrophic error",
        0x09: "RDMAP operation: STag cannot be invalidated",
        0xFF: "RDMAP operation: unspecified",
    },
    0x10: {0x00: "DDP local catastrophic error"},
    0x11: {
        0x00: "DDP tagged: invalid STag",
        0x01: "DDP tagged: base or bounds violation",
        0x02: "DDP tagged: STag not associated with this stream",
        0x03: "DDP tagged: tagged offset wraps",
        0x04: "DDP tagged: invalid version",
    },
    0x12: {
        0x01: "DDP untagged: invalid queue number",
        0x02: "DDP untagged: no buffer available",
        0x03: "DDP untagged: MSN out of range",
        0x04: "DDP untagged: invalid message offset",
        0x05: "DDP untagged: message too long for the buffer",
        0x06: "DDP untagged: invalid version",
    },
    0x20: {
        0x01: "MPA: TCP connection lost",
        0x02: "MPA: CRC error",
        0x03: "MPA: marker and length disagree",
        0x04: "MPA: invalid start-up frame",
        0x05: "MPA: local catastrophic error",
        0x06: "MPA: insufficient IRD",
        0x07: "MPA: no matching ready-to-receive option",
    },
}
# Keyed by the Terminate header's first 16 bits.
TERMINATE_CAUSES = {
    group << 8 | code: words for group, codes in _TERMINATE_CODES.items() for code, words in codes.items()
}
