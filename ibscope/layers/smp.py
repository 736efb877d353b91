"""Subnet management: `MAD() / SMP() / SMPNodeInfo()`, or `SMPDirected(path=[1, 3])` in its place."""

from typing import Any

from scapy.packet import Packet

from ibscope.layers.declaration import (
    Octets,
    Spec,
    Text,
    Trailer,
    Uint,
    View,
    When,
    declare,
    declare_bytes,
    reserved,
)
from ibscope.layers.mad import MAD, Part, bind_class, entries, unused
from ibscope.wire import mad, names
from ibscope.wire import numbers as n

_PATH_BITS = 8 * mad.ROUTE_SIZE
_PATHS_AT = 8 * (mad.ROUTE_AT - n.MAD_HEADER_SIZE)


def _hex(name: str, bits: int, label: str, default: int = 0, **spec: Any) -> Uint:
    """Returns a field that is printed in whole bytes of hex, as Wireshark does."""
    return Uint(name, bits, label, default, hex=(bits + 7) // 8 * 2, **spec)


class _Ports(Trailer):
    def any2i(self, pkt: Packet | None, x: Any) -> Any:
        """Store a list of port numbers as bytes, since Scapy would make a packet of each number."""
        return x and bytes(x)


def _m_key() -> Uint:
    return _hex("mkey", 64, "M_Key", wireshark="infiniband.smplid.mkey")


@declare("SMP", "smp", None, ["smp"])
class SMP(Part):
    name = "Subnet Management"
    fields_desc = [_m_key(), *unused(32)]


@declare(
    "SMP_DIRECTED",
    "smp",
    "infiniband.smpdirected",
    ["smp", "smp.directed"],
    [
        View("initialpath", None, Spec("Initial path", type="bytes"), _PATHS_AT, _PATH_BITS),
        View("returnpath", None, Spec("Return path", type="bytes"), _PATHS_AT + _PATH_BITS, _PATH_BITS),
    ],
)
class SMPDirected(Part):
    """A directed-route SMP. `path` lists each node's exit port, and `return_path` its entry port."""

    name = "Directed Subnet Management"
    fields_desc = [
        _m_key(),
        _hex("drslid", 16, "Directed route's source LID", mad.PERMISSIVE_LID),
        _hex("drdlid", 16, "Directed route's destination LID", mad.PERMISSIVE_LID),
        *unused(28),
        _Ports("path"),
        _Ports("return_path"),
    ]

    def post_dissect(self, s: bytes) -> bytes:
        hops = self.underlayer.classspecific & 0xFF if isinstance(self.underlayer, MAD) else 0
        paths = s[mad.SMP_DATA_SIZE + 1 :]
        self.fields.update(path=paths[:hops], return_path=paths[mad.ROUTE_SIZE :][:hops])
        return s

    def implied(self, management_class: int) -> dict[str, int]:
        hops = len(self.path or ())
        return super().implied(management_class) | {"classspecific": bool(hops) << 8 | hops}

    def assemble(self, header: bytes, payload: bytes) -> bytes:
        data = bytearray(payload)
        for at, ports in enumerate((self.path, self.return_path)):
            if ports:
                start = mad.SMP_DATA_SIZE + at * mad.ROUTE_SIZE + 1
                data = data.ljust(start, b"\0")
                data[start : start + len(ports)] = ports
        return header + data


bind_class(SMP, mad.SUBNET, 1)
bind_class(SMPDirected, mad.DIRECTED, 1)
declare_bytes("SMP_ROUTE", "Directed route", "smp.route")


@declare("SMP_NODE_DESCRIPTION", "nodedescription", "infiniband.nodedescription", ["nodedescription"])
class SMPNodeDescription(Part):
    name = "NodeDescription"
    fields_desc = [Text("nodestring", 64, "Name")]


@declare("SMP_NODE_INFO", "nodeinfo", "infiniband.nodeinfo", ["nodeinfo"])
class SMPNodeInfo(Part):
    name = "NodeInfo"
    fields_desc = [
        _hex("baseversion", 8, "Base version", 1),
        _hex("classversion", 8, "Class version", 1),
        _hex("nodetype", 8, "Node type", enum=mad.NODE_TYPES),
        _hex("numports", 8, "Ports"),
        _hex("systemimageguid", 64, "System image GUID"),
        _hex("nodeguid", 64, "Node GUID"),
        _hex("portguid", 64, "Port GUID"),
        _hex("partitioncap", 16, "Partition table size"),
        _hex("deviceid", 16, "Device"),
        _hex("revision", 32, "Revision"),
        _hex("localportnum", 8, "Port that was asked through"),
        _hex("vendorid", 24, "Vendor"),
    ]


@declare("SMP_PORT_INFO", "portinfo", "infiniband.portinfo", ["portinfo"])
class SMPPortInfo(Part):
    name = "PortInfo"
    fields_desc = [
        _hex("m_key", 64, "M_Key"),
        _hex("gidprefix", 64, "GID prefix", wireshark=".guid"),
        _hex("lid", 16, "LID"),
        _hex("mastersmlid", 16, "Master SM's LID"),
        _hex("capabilitymask", 32, "Capabilities"),
        _hex("diagcode", 16, "Diagnostic code"),
        _hex("m_keyleaseperiod", 16, "M_Key lease, s"),
        _hex("localportnum", 8, "Port that was asked through"),
        _hex("linkwidthenabled", 8, "Widths enabled"),
        _hex("linkwidthsupported", 8, "Widths supported"),
        _hex("linkwidthactive", 8, "Width", enum=mad.WIDTHS),
        _hex("linkspeedsupported", 4, "Speeds supported"),
        _hex("portstate", 4, "State", enum=mad.PORT_STATES),
        _hex("portphysicalstate", 4, "Physical state", enum=mad.PHYSICAL_STATES),
        _hex("linkdowndefaultstate", 4, "Physical state when down"),
        _hex("m_keyprotectbits", 2, "M_Key protection"),
        reserved(3),
        _hex("lmc", 3, "LID mask count"),
        _hex("linkspeedactive", 4, "Speed, unless extended", enum=mad.SPEEDS),
        _hex("linkspeedenabled", 4, "Speeds enabled"),
        _hex("neighbormtu", 4, "Neighbour MTU", enum=names.MTUS),
        _hex("mastersmsl", 4, "Master SM's service level"),
        _hex("vlcap", 4, "Virtual lanes supported"),
        _hex("inittype", 4, "Initialisation type"),
        _hex("vlhighlimit", 8, "High-priority limit"),
        _hex("vlarbitrationhighcap", 8, "High-priority table size"),
        _hex("vlarbitrationlowcap", 8, "Low-priority table size"),
        _hex("inittypereply", 4, "Initialisation type reply"),
        _hex("mtucap", 4, "Largest MTU", enum=names.MTUS),
        _hex("vlstallcount", 3, "Stall count"),
        _hex("hoqlife", 5, "Head-of-queue lifetime (4.096 µs × 2^n)"),
        _hex("operationalvls", 4, "Virtual lanes in use"),
        _hex("partitionenforcementinbound", 1, "Enforces partitions inbound"),
        _hex("partitionenforcementoutbound", 1, "Enforces partitions outbound"),
        _hex("filterrawinbound", 1, "Filters raw packets inbound"),
        _hex("filterrawoutbound", 1, "Filters raw packets outbound"),
        _hex("m_keyviolations", 16, "M_Key violations"),
        _hex("p_keyviolations", 16, "P_Key violations"),
        _hex("q_keyviolations", 16, "Q_Key violations"),
        _hex("guidcap", 8, "GUID table size"),
        _hex("clientreregister", 1, "Clients are to register again"),
        _hex("trapsuppression", 2, "Multicast P_Key trap suppression", wireshark=None),
        _hex("subnettimeout", 5, "Subnet timeout (4.096 µs × 2^n)"),
        reserved(3, "reserved2"),
        _hex("resptimevalue", 5, "Response time (4.096 µs × 2^n)"),
        _hex("localphyerrors", 4, "Physical error threshold"),
        _hex("overrunerrors", 4, "Overrun threshold"),
        _hex("maxcredithint", 16, "Credit hint"),
        reserved(8, "reserved3"),
        _hex("linkroundtriplatency", 24, "Link round trip"),
        _hex("capabilitymask2", 16, "More capabilities", wireshark=None),
        _hex("linkspeedextactive", 4, "Extended speed", enum=mad.EXTENDED_SPEEDS, wireshark=None),
        _hex("linkspeedextsupported", 4, "Extended speeds supported", wireshark=None),
        reserved(3, "reserved4"),
        _hex("linkspeedextenabled", 5, "Extended speeds enabled", wireshark=None),
    ]


@declare("SMP_SWITCH_INFO", "switchinfo", "infiniband.switchinfo", ["switchinfo"])
class SMPSwitchInfo(Part):
    name = "SwitchInfo"
    fields_desc = [
        _hex("linearfdbcap", 16, "Linear table size"),
        _hex("randomfdbcap", 16, "Random table size"),
        _hex("multicastfdbcap", 16, "Multicast table size"),
        _hex("linearfdbtop", 16, "Highest LID"),
        _hex("defaultport", 8, "Default port"),
        _hex("defaultmulticastprimaryport", 8, "Default multicast port"),
        _hex("defaultmulticastnotprimaryport", 8, "Default port for multicast from that one"),
        _hex("lifetimevalue", 5, "Packet lifetime (4.096 µs × 2^n)"),
        _hex("portstatechange", 1, "A port changed state"),
        _hex("optimizedsltovlmappingprogramming", 2, "Optimised SL-to-VL programming"),
        _hex("lidsperport", 16, "LIDs per port"),
        _hex("partitionenforcementcap", 16, "Partition table size"),
        _hex("inboundenforcementcap", 1, "Can enforce partitions inbound"),
        _hex("outboundenforcementcap", 1, "Can enforce partitions outbound"),
        _hex("filterrawinboundcap", 1, "Can filter raw packets inbound"),
        _hex("filterrawoutboundcap", 1, "Can filter raw packets outbound"),
        _hex("enhancedportzero", 1, "Enhanced port 0"),
        reserved(11),
        _hex("multicastfdbtop", 16, "Highest multicast LID", wireshark=None),
    ]


@declare("SMP_SM_INFO", "sminfo", "infiniband.sminfo", ["sminfo"])
class SMPSMInfo(Part):
    name = "SMInfo"
    fields_desc = [
        _hex("guid", 64, "Port GUID"),
        _hex("sm_key", 64, "SM_Key"),
        _hex("actcount", 32, "Activity count"),
        _hex("priority", 4, "Priority"),
        _hex("smstate", 4, "State", enum=mad.SM_STATES),
    ]


def _table(size: int = mad.SMP_DATA_SIZE) -> list[Any]:
    return [Octets("table", size, "Table")]


@declare(
    "SMP_GUID_INFO",
    "guidinfo",
    None,
    ["guidinfo"],
    [*entries("guid", "GUID {}", range(0, 512, 64), 64, hex=16)],
)
class SMPGUIDInfo(Part):
    name = "GUIDInfo"
    fields_desc = _table()


@declare(
    "SMP_P_KEY_TABLE",
    "p_keytable",
    None,
    ["p_keytable"],
    [*entries("p_key", "P_Key {}", range(0, 512, 16), 16, hex=4)],
)
class SMPPKeyTable(Part):
    name = "P_KeyTable"
    fields_desc = _table()


@declare(
    "SMP_SL_TO_VL", "sltovl", None, ["sltovl"], [*entries("vl", "VL for SL {}", range(0, 64, 4), 4, None)]
)
class SMPSLtoVLTable(Part):
    name = "SLtoVLMappingTable"
    fields_desc = _table(8)


def _is_weighted(entry: int) -> When:
    return When("table", [0], 16 * entry + 8, 8, negated=True)


@declare(
    "SMP_VL_ARBITRATION",
    "vlarbitration",
    None,
    ["vlarbitration"],
    [
        View(
            name, "table", Spec(label.format(at), None), 16 * at + skip, bits, [_is_weighted(at)], shown=True
        )
        for at in range(32)
        for name, label, skip, bits in (("vl", "Entry {}, VL", 4, 4), ("weight", "Entry {}, weight", 8, 8))
    ],
)
class SMPVLArbitrationTable(Part):
    name = "VLArbitrationTable"
    fields_desc = _table()


@declare(
    "SMP_LINEAR_TABLE",
    "lft",
    None,
    ["lft"],
    [*entries("port", "Port for the block's LID {}", range(0, 512, 8), 8, 0xFF)],
)
class SMPLinearForwardingTable(Part):
    """One block of a switch's forwarding table. The attribute modifier counts blocks of 64 LIDs."""

    name = "LinearForwardingTable"
    fields_desc = _table()


@declare(
    "SMP_MULTICAST_TABLE",
    "mft",
    None,
    ["mft"],
    [*entries("portmask", "Ports for the block's LID {}", range(0, 512, 16), 16, hex=4)],
)
class SMPMulticastForwardingTable(Part):
    name = "MulticastForwardingTable"
    fields_desc = _table()
