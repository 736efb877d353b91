"""InfiniBand's congestion control class: `MAD() / CC() / CCInfo()`."""

from ibscope.layers.declaration import Header, Octets, Spec, Uint, View, When, declare, flag, reserved
from ibscope.layers.mad import Part, bind_class, unused
from ibscope.wire import mad

_TIME = "Time, in 1.024 µs"


@declare("CC", "cc", None, ["cc"])
class CC(Part):
    name = "Congestion Control"
    fields_desc = [Uint("key", 64, "CC_Key", hex=16), *unused(32)]


@declare(
    "CC_LOG",
    "cc",
    None,
    ["cc", "cc.log"],
    [
        View("log.timestamp", None, Spec(_TIME), 96, 32, [When("logtype", [mad.SWITCH_LOG])], shown=True),
        View(
            "log.ports",
            None,
            Spec("Ports", type="bytes"),
            128,
            256,
            [When("logtype", [mad.SWITCH_LOG])],
            shown=True,
        ),
        View(
            "log.sls",
            None,
            Spec("Service levels", hex=4),
            96,
            16,
            [When("logtype", [mad.CA_LOG])],
            shown=True,
        ),
        View("log.timestamp", None, Spec(_TIME), 128, 32, [When("logtype", [mad.CA_LOG])], shown=True),
    ],
)
class CCLog(Part):
    """The congestion log. It takes the place of the CC header, whose reserved bytes it fills."""

    name = "CongestionLog"
    fields_desc = [
        Uint("key", 64, "CC_Key", hex=16),
        Uint("logtype", 8, "Log type", enum={mad.SWITCH_LOG: "Switch", mad.CA_LOG: "Channel adapter"}),
        Uint("logflags", 8, "Flags", hex=2),
        Uint("events", 16, "Events"),
    ]

    def implied(self, management_class: int) -> dict[str, int]:
        return {"attributeid": mad.CONGESTION_LOG}


bind_class(CC, mad.CONGESTION, 2)
bind_class(CCLog, mad.CONGESTION, 2)


@declare("CC_SWITCH_EVENT", "cc.event")
class CCSwitchEvent(Header):
    name = "Congestion Event"
    fields_desc = [
        Uint("slid", 16, "Source LID"),
        Uint("dlid", 16, "Destination LID"),
        Uint("sl", 4, "Service level"),
        reserved(28),
        Uint("timestamp", 32, _TIME),
    ]


@declare("CC_CA_EVENT", "cc.event")
class CCCAEvent(Header):
    name = "Congestion Event"
    fields_desc = [
        Uint("local_qp", 24, "Local QP", hex=6),
        Uint("sl", 4, "Service level"),
        Uint("service_type", 4, "Service type"),
        Uint("remote_qp", 24, "Remote QP", hex=6),
        reserved(8),
        Uint("local_lid", 16, "Local LID"),
        Uint("remote_lid", 16, "Remote LID"),
        Uint("timestamp", 32, _TIME),
    ]


@declare("CC_INFO", "cc.info", None, ["cc.info"])
class CCInfo(Part):
    name = "CongestionInfo"
    fields_desc = [
        Uint("flags", 16, "Flags", hex=4),
        Uint("table_blocks", 8, "Control table size, in 64 entries"),
    ]


@declare("CC_KEY_INFO", "cc.keyinfo", None, ["cc.keyinfo"])
class CCKeyInfo(Part):
    name = "CongestionKeyInfo"
    fields_desc = [
        Uint("key", 64, "CC_Key", hex=16),
        flag("protected", "Protected"),
        reserved(15),
        Uint("lease", 16, "Lease, s"),
        Uint("violations", 16, "Violations"),
    ]


@declare("CC_SWITCH_SETTING", "cc.switch", None, ["cc.switch"])
class CCSwitchSetting(Part):
    name = "SwitchCongestionSetting"
    fields_desc = [
        Uint("control_map", 32, "Fields that are valid", hex=8),
        Octets("victim_mask", 32, "Ports that mark as victims too"),
        Octets("credit_mask", 32, "Ports that apply credit starvation"),
        Uint("threshold", 4, "Threshold"),
        reserved(4),
        Uint("packet_size", 8, "Smallest packet to mark, in credits"),
        Uint("cs_threshold", 4, "Credit starvation threshold"),
        reserved(12, "reserved2"),
        Uint("cs_return_delay", 16, "Credit return delay", hex=4),
        Uint("marking_rate", 16, "Packets between marks"),
    ]


@declare("CC_PORT_SETTING", "cc.ports", None, ["cc.ports"])
class CCSwitchPortSetting(Part):
    name = "SwitchPortCongestionSetting"
    fields_desc = [Octets("table", 128, "Table, 4 bytes a port")]


def _for_each_level(name: str, label: str, skip: int, bits: int) -> list[View]:
    return [
        View(
            name,
            "table",
            Spec(f"SL {sl} {label}"),
            64 * sl + skip,
            bits,
            [When("table", [0], 64 * sl, 40, True)],
            True,
        )
        for sl in range(16)
    ]


@declare(
    "CC_CA_SETTING",
    "cc.ca",
    None,
    ["cc.ca"],
    [
        *_for_each_level("timer", "timer, in 1.024 µs", 0, 16),
        *_for_each_level("increase", "index increase", 16, 8),
        *_for_each_level("threshold", "log threshold", 24, 8),
        *_for_each_level("minimum", "lowest index", 32, 8),
    ],
)
class CCCASetting(Part):
    name = "CACongestionSetting"
    fields_desc = [
        Uint("port_control", 16, "Port control", hex=4),
        Uint("control_map", 16, "Service levels that are valid", hex=4),
        Octets("table", 128, "Table"),
    ]


@declare("CC_TABLE", "cc.cct", None, ["cc.cct"])
class CCControlTable(Part):
    name = "CongestionControlTable"
    fields_desc = [
        Uint("limit", 16, "Highest index"),
        reserved(16),
        Octets("table", 128, "Table, 2 bytes a delay"),
    ]


@declare("CC_TIMESTAMP", "cc")
class CCTimeStamp(Part):
    name = "TimeStamp"
    fields_desc = [Uint("timestamp", 32, _TIME)]
