"""Subnet administration: `MAD() / SA() / SAPathRecord()`."""

from typing import Any

from scapy.config import conf
from scapy.packet import Packet

from ibscope.layers.declaration import Gid, Octets, Spec, Text, Uint, View, When, declare, reserved
from ibscope.layers.mad import Part, bind_class
from ibscope.wire import mad, names

_RMPP = "infiniband.rmpp"


def _rmpp_word(name: str, of: str, label: str, types: list[int]) -> View:
    return View(name, of, Spec(label, f"{_RMPP}.{name}", hex=8), when=[When("rmpp_type", types)])


@declare(
    "SA",
    "sa",
    "infiniband.sa",
    ["sa"],
    [
        _rmpp_word("segmentnumber", "segment", "Segment", [mad.RMPP_DATA, mad.RMPP_ACK]),
        _rmpp_word("payloadlength", "length", "Payload length", [mad.RMPP_DATA]),
        _rmpp_word("newwindowlast", "length", "End of the new window", [mad.RMPP_ACK]),
    ],
)
class SA(Part):
    """The SA header, with the RMPP header that is present even when RMPP is not in use."""

    name = "Subnet Administration"
    fields_desc = [
        Uint("rmpp_version", 8, "RMPP version", hex=2, wireshark=f"{_RMPP}.rmppversion"),
        Uint("rmpp_type", 8, "RMPP type", hex=2, enum=mad.RMPP_TYPES, wireshark=f"{_RMPP}.rmpptype"),
        Uint("rmpp_time", 5, "RMPP response time (4.096 µs × 2^n)", wireshark=None),
        Uint("rmpp_flags", 3, "RMPP flags (1 active, 2 first, 4 last)", hex=2, wireshark=None),
        Uint("rmpp_status", 8, "RMPP status", hex=2, enum=mad.RMPP_STATUSES, wireshark=f"{_RMPP}.rmppstatus"),
        Uint("segment", 32, "Segment", wireshark=None),
        Uint("length", 32, "Payload length, or end of the new window", wireshark=None),
        Uint("smkey", 64, "SM_Key", hex=16),
        Uint("attributeoffset", 16, "Record size, in 8 bytes", hex=4),
        reserved(16),
        Uint("componentmask", 64, "Component mask", hex=16),
    ]

    def guess_payload_class(self, payload: bytes) -> type[Packet]:
        """Returns the layer of a table's first record, if the table fits in one segment."""
        is_whole = self.rmpp_type == mad.RMPP_DATA and self.segment == 1 and self.rmpp_flags & mad.RMPP_LAST
        if self.rmpp_flags & mad.RMPP_ACTIVE and not (is_whole and self.length > mad.SA_HEADER_SIZE):
            return conf.raw_layer
        return super().guess_payload_class(payload)


bind_class(SA, mad.SA, 2)


def _selected(name: str, label: str, **spec: Any) -> list[Uint]:
    return [
        Uint(f"{name}selector", 2, f"{label.partition(' (')[0]} selector", hex=2, enum=mad.SELECTORS),
        Uint(name, 6, label, hex=2, **spec),
    ]


def _rate_and_lifetime() -> list[Uint]:
    return [
        *_selected("rate", "Rate", enum=names.RATES),
        *_selected("packetlifetime", "Packet lifetime (4.096 µs × 2^n)"),
    ]


@declare("SA_PATH_RECORD", "pathrecord", "infiniband.pathrecord", ["pathrecord"])
class SAPathRecord(Part):
    name = "PathRecord"
    fields_desc = [
        Uint("service_id", 64, "Service ID", hex=16, wireshark=None),
        Gid("dgid", "Destination GID"),
        Gid("sgid", "Source GID"),
        Uint("dlid", 16, "Destination LID", hex=4),
        Uint("slid", 16, "Source LID", hex=4),
        Uint("rawtraffic", 1, "Raw traffic", hex=2),
        reserved(3),
        Uint("flowlabel", 20, "Flow label", hex=6),
        Uint("hoplimit", 8, "Hop limit", hex=2),
        Uint("tclass", 8, "Traffic class", hex=2),
        Uint("reversible", 1, "Reversible", hex=2),
        Uint("numbpath", 7, "Paths wanted", hex=2),
        Uint("p_key", 16, "Partition key", hex=4),
        Uint("qos_class", 12, "QoS class", wireshark=None),
        Uint("sl", 4, "Service level", hex=4),
        *_selected("mtu", "MTU", enum=names.MTUS),
        *_rate_and_lifetime(),
        Uint("preference", 8, "Preference", hex=2),
        reserved(48, "reserved2"),
    ]


@declare("SA_MC_MEMBER_RECORD", "mcmemberrecord", "infiniband.mcmemberrecord", ["mcmemberrecord"])
class SAMCMemberRecord(Part):
    name = "MCMemberRecord"
    fields_desc = [
        Gid("mgid", "Multicast GID"),
        Gid("portgid", "Port GID"),
        Uint("q_key", 32, "Queue key", hex=8),
        Uint("mlid", 16, "Multicast LID", hex=4),
        *_selected("mtu", "MTU", enum=names.MTUS),
        Uint("tclass", 8, "Traffic class", hex=2),
        Uint("p_key", 16, "Partition key", hex=4),
        *_rate_and_lifetime(),
        Uint("sl", 4, "Service level", hex=2),
        Uint("flowlabel", 20, "Flow label", hex=6),
        Uint("hoplimit", 8, "Hop limit", hex=2),
        Uint("scope", 4, "Scope", hex=2),
        Uint("joinstate", 4, "Join state", hex=2, enum=mad.JOIN_STATES),
        Uint("proxyjoin", 1, "Proxy join", hex=2),
        reserved(23),
    ]


@declare("SA_SERVICE_RECORD", "servicerecord", None, ["servicerecord"])
class SAServiceRecord(Part):
    name = "ServiceRecord"
    fields_desc = [
        Uint("id", 64, "Service ID", hex=16, wireshark="infiniband.linkrecord.serviceid"),
        Gid("gid", "Service GID", wireshark="infiniband.linkrecord.servicegid"),
        Uint("p_key", 16, "Partition key", hex=4, wireshark="infiniband.linkrecord.servicep_key"),
        reserved(16),
        Uint("lease", 32, "Lease, s", hex=8, wireshark="infiniband.linkrecord.servicelease"),
        Octets("key", 16, "Service key"),
        Text("service_name", 64, "Service name"),
        Octets("data", 64, "Service data"),
    ]


@declare("SA_LINK_RECORD", "linkrecord", "infiniband.linkrecord", ["linkrecord"])
class SALinkRecord(Part):
    name = "LinkRecord"
    fields_desc = [
        Uint("fromlid", 16, "From LID", hex=4),
        Uint("fromport", 8, "From port", hex=2),
        Uint("toport", 8, "To port", hex=2),
        Uint("tolid", 16, "To LID", hex=4),
    ]


@declare("SA_RECORD_ID", "sa", "infiniband.sa")
class SARecordID(Part):
    """The start of a NodeRecord, SwitchInfoRecord or SMInfoRecord. The SMP attributes are stacked on it."""

    name = "Record ID"
    fields_desc = [Uint("lid", 16, "LID", hex=4), reserved(16)]


@declare("SA_PORT_RECORD_ID", "sa", "infiniband.sa")
class SAPortRecordID(Part):
    """The start of a PortInfoRecord."""

    name = "Port Record ID"
    fields_desc = [
        Uint("endportlid", 16, "LID", hex=4),
        Uint("portnum", 8, "Port", hex=2),
        Uint("options", 8, "Options", hex=2, wireshark=None),
    ]


@declare("SA_ISSUER", "notice")
class SANoticeIssuer(Part):
    """The issuer, which follows a Notice in the classes that have more room than an SMP."""

    name = "Notice Issuer"
    fields_desc = [Gid("issuergid", "Issuer GID")]
