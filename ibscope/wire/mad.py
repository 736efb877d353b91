"""Numbers, names and rules of the management classes."""

from ibscope.wire import names

BASE_VERSION = 1
SUBNET, SA, PERFORMANCE, CONGESTION, DIRECTED = 0x01, 0x03, 0x04, 0x21, 0x81
GET, SET, TRAP, REPORT, TRAP_REPRESS, GET_TABLE, DELETE = 0x01, 0x02, 0x05, 0x06, 0x07, 0x12, 0x15
RESPONSE = 0x80

CLASS_PORT_INFO, NOTICE, INFORM_INFO = 0x01, 0x02, 0x03
NODE_DESCRIPTION, NODE_INFO, SWITCH_INFO, GUID_INFO, PORT_INFO = 0x10, 0x11, 0x12, 0x14, 0x15
P_KEY_TABLE, SL_TO_VL, VL_ARBITRATION, LINEAR_TABLE, MULTICAST_TABLE = 0x16, 0x17, 0x18, 0x19, 0x1B
SM_INFO = 0x20
NODE_RECORD, SERVICE_RECORD, PATH_RECORD, MC_MEMBER_RECORD = 0x11, 0x31, 0x35, 0x38
PORT_COUNTERS, PORT_COUNTERS_EXTENDED = 0x12, 0x1D
CONGESTION_INFO, CONGESTION_LOG, CA_SETTING, CONTROL_TABLE = 0x11, 0x13, 0x16, 0x17

PERMISSIVE_LID, FIRST_MULTICAST_LID, ALL_PORTS = 0xFFFF, 0xC000, 0xFF
RETURNING = 0x8000  # The direction bit in a directed SMP's status.
SMP_DATA_SIZE, ROUTE_AT, ROUTE_SIZE = 64, 128, 64
SA_DATA_AT, SA_DATA_SIZE, SA_HEADER_SIZE = 56, 200, 20  # RMPP counts that header in every segment

RMPP_DATA, RMPP_ACK, RMPP_STOP, RMPP_ABORT = 1, 2, 3, 4
RMPP_TYPES = {RMPP_DATA: "Data", RMPP_ACK: "ACK", RMPP_STOP: "Stop", RMPP_ABORT: "Abort"}
RMPP_ACTIVE, RMPP_FIRST, RMPP_LAST = 1, 2, 4
RMPP_STATUSES = {
    1: "Resources exhausted",
    118: "Total time too long",
    119: "Last flag and length disagree",
    120: "First flag and segment number disagree",
    121: "Bad type",
    122: "New window too small",
    123: "Segment number too big",
    124: "Illegal status",
    125: "Unsupported version",
    126: "Too many retries",
    127: "Unspecified",
}

SELECTORS = {0: "Greater than", 1: "Less than", 2: "Exactly", 3: "Best available"}
JOIN_STATES = {1: "Full member", 2: "Non-member", 4: "Send-only non-member", 8: "Send-only full member"}

SWITCH, PORT_DOWN, PORT_ACTIVE, MASTER = 2, 1, 4, 3
NODE_TYPES = {1: "Channel adapter", SWITCH: "Switch", 3: "Router"}
PORT_STATES = {0: "No change", PORT_DOWN: "Down", 2: "Initialize", 3: "Armed", PORT_ACTIVE: "Active"}
PHYSICAL_STATES = dict(
    enumerate(
        ("No change", "Sleep", "Polling", "Disabled", "Training", "LinkUp", "Error recovery", "Phy test")
    )
)
WIDTHS = {1: "1x", 2: "4x", 4: "8x", 8: "12x", 16: "2x"}
SPEEDS = {1: "SDR", 2: "DDR", 4: "QDR"}
EXTENDED_SPEEDS = {1: "FDR", 2: "EDR", 4: "HDR", 8: "NDR"}
SM_STATES = {0: "Not active", 1: "Discovering", 2: "Standby", MASTER: "Master"}
NOTICE_TYPES = {0: "Fatal", 1: "Urgent", 2: "Security", 3: "Subnet management", 4: "Informational"}
TRAPS = {
    64: "GID in service",
    65: "GID out of service",
    66: "Multicast group created",
    67: "Multicast group deleted",
    68: "Paths no longer valid",
    69: "Paths recomputed",
    128: "Link state changed",
    129: "Link integrity threshold reached",
    130: "Buffer overrun threshold reached",
    131: "Flow control watchdog expired",
    144: "Local changes",
    145: "System image GUID changed",
    256: "Bad M_Key",
    257: "Bad P_Key",
    258: "Bad Q_Key",
    259: "Bad P_Key at a switch port",
}
SWITCH_LOG, CA_LOG = 1, 2

# By the name that perfquery prints, each with its width in PortCounters. Its field is that in lower case.
ERROR_COUNTERS = {
    "SymbolErrorCounter": 16,
    "LinkErrorRecoveryCounter": 8,
    "LinkDownedCounter": 8,
    "PortRcvErrors": 16,
    "PortRcvRemotePhysicalErrors": 16,
    "PortRcvSwitchRelayErrors": 16,
    "PortXmitDiscards": 16,
    "PortXmitConstraintErrors": 8,
    "PortRcvConstraintErrors": 8,
    "LocalLinkIntegrityErrors": 4,
    "ExcessiveBufferOverrunErrors": 4,
    "VL15Dropped": 16,
}
HAS_WIDE_ERROR_COUNTERS = 2  # in ClassPortInfo's second capability mask
TRAFFIC_COUNTERS = ("PortXmitData", "PortRcvData", "PortXmitPkts", "PortRcvPkts")

# The kind of header that follows the common one, by class.
CLASS_HEADERS = {SUBNET: "SMP", DIRECTED: "SMP_DIRECTED", SA: "SA", PERFORMANCE: "PERF", CONGESTION: "CC"}
_SUBNET_PARTS = {
    NOTICE: "MAD_NOTICE",
    NODE_DESCRIPTION: "SMP_NODE_DESCRIPTION",
    NODE_INFO: "SMP_NODE_INFO",
    SWITCH_INFO: "SMP_SWITCH_INFO",
    GUID_INFO: "SMP_GUID_INFO",
    PORT_INFO: "SMP_PORT_INFO",
    P_KEY_TABLE: "SMP_P_KEY_TABLE",
    SL_TO_VL: "SMP_SL_TO_VL",
    VL_ARBITRATION: "SMP_VL_ARBITRATION",
    LINEAR_TABLE: "SMP_LINEAR_TABLE",
    MULTICAST_TABLE: "SMP_MULTICAST_TABLE",
    SM_INFO: "SMP_SM_INFO",
}
_PARTS = {
    SUBNET: _SUBNET_PARTS,
    DIRECTED: _SUBNET_PARTS,
    SA: {
        CLASS_PORT_INFO: "MAD_CLASS_PORT_INFO",
        NOTICE: "MAD_NOTICE SA_ISSUER",
        INFORM_INFO: "MAD_INFORM_INFO",
        NODE_RECORD: "SA_RECORD_ID SMP_NODE_INFO SMP_NODE_DESCRIPTION",
        0x12: "SA_PORT_RECORD_ID SMP_PORT_INFO",
        0x14: "SA_RECORD_ID SMP_SWITCH_INFO",
        0x18: "SA_RECORD_ID SMP_SM_INFO",
        0x20: "SA_LINK_RECORD",
        SERVICE_RECORD: "SA_SERVICE_RECORD",
        PATH_RECORD: "SA_PATH_RECORD",
        MC_MEMBER_RECORD: "SA_MC_MEMBER_RECORD",
    },
    PERFORMANCE: {
        CLASS_PORT_INFO: "MAD_CLASS_PORT_INFO",
        PORT_COUNTERS: "PERF_COUNTERS",
        PORT_COUNTERS_EXTENDED: "PERF_COUNTERS_EXTENDED",
    },
    CONGESTION: {
        CLASS_PORT_INFO: "MAD_CLASS_PORT_INFO",
        CONGESTION_INFO: "CC_INFO",
        0x12: "CC_KEY_INFO",
        0x14: "CC_SWITCH_SETTING",
        0x15: "CC_PORT_SETTING",
        CA_SETTING: "CC_CA_SETTING",
        CONTROL_TABLE: "CC_TABLE",
        0x18: "CC_TIMESTAMP",
    },
}
# The kinds of header that make up an attribute, by class and attribute.
PARTS = {group: {key: tuple(kinds.split()) for key, kinds in each.items()} for group, each in _PARTS.items()}

BUSY, REDIRECT, BAD_VERSION, BAD_METHOD, BAD_ATTRIBUTE, BAD_VALUE = 0x01, 0x02, 0x04, 0x08, 0x0C, 0x1C
NO_RESOURCES, NO_RECORDS, TOO_MANY_RECORDS, TOO_FEW_COMPONENTS = 0x100, 0x300, 0x400, 0x600
PRIORITY_SUGGESTED = 0x800
_FAULTS = {
    BAD_VERSION: "Unsupported class version",
    BAD_METHOD: "Unsupported method",
    BAD_ATTRIBUTE: "Unsupported attribute",
    BAD_VALUE: "Invalid field or modifier",
}
COMMON_STATUSES = {BUSY: "Busy", REDIRECT: "Redirect", **_FAULTS}
SA_STATUSES = {
    NO_RESOURCES: "No resources",
    0x200: "Invalid request",
    NO_RECORDS: "No records",
    TOO_MANY_RECORDS: "Too many records",
    0x500: "Invalid GID",
    TOO_FEW_COMPONENTS: "Insufficient components",
    0x700: "Request denied",
    PRIORITY_SUGGESTED: "Priority suggested",
}


def class_name(management_class: int) -> str:
    return names.MAD_CLASSES.get(management_class) or f"Class 0x{management_class:02x}"


def method_name(method: int) -> str:
    return names.MAD_METHODS.get(method) or f"Method 0x{method:02x}"


def attribute_name(management_class: int, attribute: int) -> str:
    return names.MAD_ATTRIBUTES.get(management_class, {}).get(attribute) or f"0x{attribute:04x}"


def status_of(management_class: int, word: int) -> int:
    """Return a MAD's status, leaving out the direction bit of a directed-route SMP."""
    return word & ~RETURNING if management_class == DIRECTED else word


def status_name(management_class: int, status: int) -> str:
    own = SA_STATUSES.get(status & 0xFF00) if management_class == SA else None
    words = [status & BUSY and "Busy", status & REDIRECT and "Redirect", _FAULTS.get(status & BAD_VALUE), own]
    return f"{', '.join(each for each in words if each) or 'Status'} (0x{status:04x})"


def speed_name(speed: int, extended: int) -> str | None:
    return EXTENDED_SPEEDS.get(extended) if extended else SPEEDS.get(speed)


def route_name(route: bytes) -> str:
    """Write a directed route as smpquery -D takes it. The route's first byte is not used."""
    return ",".join(map(str, (0, *route[1:])))
