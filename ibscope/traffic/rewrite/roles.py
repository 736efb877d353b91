"""What a field means to a rewrite, and where the declared headers have such fields."""

from collections.abc import Callable, Mapping
from enum import Enum

from ibscope.decode import kinds
from ibscope.decode.layouts import HEADERS


class Role(Enum):
    MAC = "MAC", 6
    IPV4 = "IPv4 address", 4
    GID = "GID or IPv6 address", 16
    PREFIX = "subnet prefix", 8
    GUID = "GUID", 8
    SERVICE = "service ID", 8
    LID = "LID", 2
    QP = "QP number", 3
    PSN = "PSN", 3
    P_KEY = "P_Key", 2
    Q_KEY = "Q_Key", 4
    R_KEY = "R_Key or STag", 4
    M_KEY = "M_Key or SM_Key", 8
    TARGET = "memory address, then its R_Key", 12
    TAGGED = "STag, then an offset in it", 12
    TOS = "DSCP and ECN", 1
    CLASS = "IP version, traffic class and four bits of flow label", 2

    def __init__(self, meaning: str, size: int) -> None:
        self.size = size


IPV4_MAPPED = bytes(10) + b"\xff\xff"  # opens the GID of an IPv4 address

Change = Callable[[bytes], bytes]
Changes = Mapping[Role, Change]

# By the layers' attribute names. A role that spans two fields is listed under the first.
_FIELDS = {
    Role.MAC: {kinds.ETHERNET: "dst src"},
    Role.IPV4: {kinds.IPV4: "src dst", kinds.ARP_IPOIB: "psrc pdst"},
    Role.GID: {
        kinds.IPV6: "src dst",
        kinds.GRH: "sgid dgid",
        kinds.ARP_IPOIB: "src_gid dst_gid",
        kinds.ND_OPTION_IPOIB: "link_gid",
        kinds.IPOIB_CAPTURE: "dst_gid",
        kinds.CM_REQ: "prim_local_gid prim_remote_gid alt_local_gid alt_remote_gid",
        kinds.CM_LAP: "local_gid remote_gid",
    },
    Role.GUID: {kinds.CM_REQ: "guid", kinds.CM_REP: "guid"},
    Role.SERVICE: {
        kinds.CM_REQ: "service_id",
        kinds.CM_SIDR_REQ: "service_id",
        kinds.CM_SIDR_REP: "service_id",
    },
    Role.LID: {
        kinds.LRH: "dlid slid",
        kinds.CM_REQ: "prim_local_lid prim_remote_lid alt_local_lid alt_remote_lid",
        kinds.CM_LAP: "local_lid remote_lid",
    },
    Role.QP: {
        kinds.BTH: "destqp",
        kinds.DETH: "srcqp",
        kinds.DCETH: "srcqp",
        kinds.ARP_IPOIB: "src_qpn dst_qpn",
        kinds.ND_OPTION_IPOIB: "link_qpn",
        kinds.IPOIB_CAPTURE: "dst_qpn",
        kinds.CM_REQ: "qpn",
        kinds.CM_REP: "qpn",
        kinds.CM_DREQ: "remote_qpn",
        kinds.CM_LAP: "remote_qpn",
        kinds.CM_SIDR_REP: "qpn",
    },
    Role.PSN: {kinds.CM_REQ: "starting_psn", kinds.CM_REP: "starting_psn"},  # the BTH's has its own loop
    Role.P_KEY: {
        kinds.BTH: "p_key",
        kinds.MRC_BTH: "p_key",
        kinds.CM_REQ: "p_key",
        kinds.CM_SIDR_REQ: "p_key",
    },
    Role.Q_KEY: {
        kinds.DETH: "q_key",
        kinds.CM_REQ: "q_key",
        kinds.CM_REP: "q_key",
        kinds.CM_SIDR_REP: "q_key",
    },
    Role.R_KEY: {kinds.IETH: "r_key", kinds.DDP_UNTAGGED: "invalidate"},
    Role.TARGET: {kinds.RETH: "va", kinds.ATOMICETH: "va"},
    Role.TAGGED: {
        kinds.DDP_TAGGED: "stag",
        kinds.READ_REQUEST: "sink_stag source_stag",
        kinds.ATOMIC_REQUEST: "stag",
    },
    Role.TOS: {kinds.IPV4: "dsfield", kinds.CM_REQ: "prim_traffic_class", kinds.CM_LAP: "traffic_class"},
    Role.CLASS: {kinds.IPV6: "version", kinds.GRH: "ipver"},
}


def offset(kind: int, name: str) -> int:
    """Return the byte at which a declared field starts."""
    bit: int = next(
        field["place"][0]
        for field in HEADERS[kind]["fields"]
        if "attribute" in field and name in (field["attribute"], field["name"].rpartition(".")[2])
    )
    return bit // 8


PLACES = {
    role: [(kind, offset(kind, name)) for kind, names in fields.items() for name in names.split()]
    for role, fields in _FIELDS.items()
}
