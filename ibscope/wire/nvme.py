"""NVMe's numbers and their names."""

PORT = 4420
FLUSH, WRITE, READ, FABRICS = 0x00, 0x01, 0x02, 0x7F
ASYNC_EVENT = 0x0C
KEEP_ALIVE = 0x18
PROPERTY_SET, CONNECT, PROPERTY_GET = 0, 1, 4
SGL_IN_CAPSULE, SGL_KEYED, SGL_KEYED_INVALIDATE = 0x01, 0x40, 0x4F
USES_SGL = 0x40

IO_COMMANDS = {
    FLUSH: "Flush",
    WRITE: "Write",
    READ: "Read",
    0x04: "Write Uncorrectable",
    0x05: "Compare",
    0x08: "Write Zeroes",
    0x09: "Dataset Management",
    0x0C: "Verify",
    0x0D: "Reservation Register",
    0x0E: "Reservation Report",
    0x11: "Reservation Acquire",
    0x15: "Reservation Release",
    0x19: "Copy",
    0x79: "Zone Management Send",
    0x7A: "Zone Management Receive",
    0x7D: "Zone Append",
}
ADMIN_COMMANDS = {
    0x02: "Get Log Page",
    0x06: "Identify",
    0x08: "Abort",
    0x09: "Set Features",
    0x0A: "Get Features",
    ASYNC_EVENT: "Asynchronous Event Request",
    0x0D: "Namespace Management",
    0x10: "Firmware Commit",
    0x11: "Firmware Image Download",
    0x14: "Device Self-test",
    0x15: "Namespace Attachment",
    KEEP_ALIVE: "Keep Alive",
    0x19: "Directive Send",
    0x1A: "Directive Receive",
    0x80: "Format NVM",
    0x81: "Security Send",
    0x82: "Security Receive",
    0x84: "Sanitize",
    0x86: "Get LBA Status",
}
FABRICS_COMMANDS = {
    PROPERTY_SET: "Property Set",
    CONNECT: "Connect",
    PROPERTY_GET: "Property Get",
    5: "Authentication Send",
    6: "Authentication Receive",
    8: "Disconnect",
}
PROPERTIES = {0x00: "CAP", 0x08: "VS", 0x14: "CC", 0x1C: "CSTS", 0x20: "NSSR", 0x68: "CRTO"}
SGL_TYPES = {
    0: "Data block",
    2: "Segment",
    3: "Last segment",
    4: "Keyed data block",
    5: "Transport data block",
}

# The status code type, above the status code
COMPARE_FAILURE, FUSED_FAILED = 0x285, 0x009
INVALID_OPCODE, INVALID_FIELD, INVALID_NAMESPACE, ABORT_REQUESTED, INVALID_LOG_PAGE = 1, 2, 0x0B, 7, 0x109
STATUSES = {
    0x000: "Success",
    INVALID_OPCODE: "Invalid command opcode",
    INVALID_FIELD: "Invalid field in command",
    0x003: "Command ID conflict",
    0x004: "Data transfer error",
    0x005: "Aborted by power loss",
    0x006: "Internal error",
    ABORT_REQUESTED: "Abort requested",
    0x008: "Aborted by queue deletion",
    FUSED_FAILED: "Aborted by a failed fused command",
    0x00A: "Aborted by a missing fused command",
    INVALID_NAMESPACE: "Invalid namespace or format",
    0x00C: "Command sequence error",
    0x00D: "Invalid SGL segment descriptor",
    0x00E: "Invalid number of SGL descriptors",
    0x00F: "Invalid data SGL length",
    0x010: "Invalid metadata SGL length",
    0x011: "Invalid SGL descriptor type",
    0x015: "Operation denied",
    0x016: "Invalid SGL offset",
    0x018: "Inconsistent host identifier format",
    0x019: "Keep-alive timer expired",
    0x01A: "Invalid keep-alive timeout",
    0x01D: "Sanitize in progress",
    0x020: "Namespace is write protected",
    0x021: "Command interrupted",
    0x022: "Transient transport error",
    0x080: "LBA out of range",
    0x081: "Capacity exceeded",
    0x082: "Namespace not ready",
    0x083: "Reservation conflict",
    0x084: "Format in progress",
    0x105: "Asynchronous event limit exceeded",
    INVALID_LOG_PAGE: "Invalid log page",
    0x280: "Write fault",
    0x281: "Unrecovered read error",
    0x282: "Guard check error",
    0x283: "Application tag check error",
    0x284: "Reference tag check error",
    COMPARE_FAILURE: "Compare failure",
    0x286: "Access denied",
    0x287: "Deallocated or unwritten block",
    0x300: "Internal path error",
    0x301: "Asymmetric access persistent loss",
    0x302: "Asymmetric access inaccessible",
    0x303: "Asymmetric access transition",
    0x360: "Controller pathing error",
    0x370: "Host pathing error",
    0x371: "Aborted by the host",
}
# From 0x180 the meaning depends on the command.
FABRICS_STATUSES = {
    0x180: "Incompatible format",
    0x181: "Controller busy",
    0x182: "Invalid connect parameters",
    0x183: "Restart discovery",
    0x184: "Invalid host",
    0x190: "Discovery restart",
    0x191: "Authentication required",
}
IO_STATUSES = {
    0x180: "Conflicting attributes",
    0x181: "Invalid protection information",
    0x182: "Write to a read-only range",
}
REJECTIONS = {
    1: "invalid private data length",
    2: "invalid record format",
    3: "invalid queue ID",
    4: "invalid host send queue size",
    5: "invalid host receive queue size",
    6: "no resources",
    7: "invalid IRD",
    8: "invalid ORD",
    9: "invalid controller ID",
}
