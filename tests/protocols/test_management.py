"""The management classes, against tshark, libibmad, and what OpenSM and infiniband-diags said and sent."""

import json
import re
from pathlib import Path
from random import Random

import pytest

import ibscope
from ibscope.decode import registry
from ibscope.decode.protocols import management
from ibscope.layers import MAD
from ibscope.layers.congestion_control import CC, CCLog, CCSwitchSetting
from ibscope.layers.notices import MADNotice
from ibscope.layers.performance import Perf, PerfPortCounters
from ibscope.layers.sa import SA, SALinkRecord, SAPathRecord, SARecordID
from ibscope.layers.smp import SMP, SMPDirected, SMPNodeDescription, SMPNodeInfo, SMPPortInfo, SMPSMInfo
from ibscope.wire import mad
from support import ROOT, made, public, run, tool
from support.differential import compare, shared_names, unexcused
from support.managing import Wire, subnet_of
from support.tshark_faults import FAULTS, MANAGEMENT_FAULTS

RECORDED = ROOT / "tests/samples/subnet/subnet.pcap.gz"
SAID = dict(json.loads(RECORDED.with_name("tools.json").read_text()))  # of a repeated command, the last
_DATA_AT = {mad.SUBNET: 64, mad.SA: 56, mad.PERFORMANCE: 64, mad.CONGESTION: 64}


def with_data(group, attribute, data, at=None):
    header = MAD(mgmtclass=group, classversion=1, method=0x81, attributeid=attribute)
    return header / (bytes((at or _DATA_AT[group]) - 24) + data)[:232]


def agreed_with_tshark(path):
    equal, differences = compare(path, prefixes=["infiniband."])
    assert [
        (each.packet.number, *each[:3]) for each in unexcused(differences, FAULTS + MANAGEMENT_FAULTS)
    ] == []
    return equal


def test_the_real_capture_decodes_in_full_and_is_healthy():
    capture = ibscope.open(public("ib-erf"))
    assert {"infiniband.sminfo.actcount", "infiniband.pathrecord.dlid"} <= agreed_with_tshark(
        public("ib-erf")
    )
    assert not list(capture.packets("mad and not cm and not (sminfo or pathrecord)"))
    assert capture.diagnose().findings == []


def test_tshark_agrees_on_the_recording_the_scenarios_and_random_attributes(tmp_path):
    chance, wire = Random(1), Wire(tmp_path)
    for group in _DATA_AT:
        for attribute in mad.PARTS[group] if group != mad.CONGESTION else ():
            for _ in range(3):
                data = chance.randbytes(200)
                has_text = "SMP_NODE_DESCRIPTION" in mad.PARTS[group][attribute]
                wire.send(
                    0,
                    1,
                    2,
                    with_data(group, attribute, bytes(65 + each % 26 for each in data) if has_text else data),
                )
    wire.packets += [
        each for path in (RECORDED, *map(made, ("subnet", "sa", "counters"))) for each in ibscope.open(path)
    ]
    wire.capture()
    equal = agreed_with_tshark(tmp_path / "management.pcap")
    assert set(shared_names("infiniband.")) - set(shared_names()) - equal == set()


# What tshark lacks: by class, attribute and place in the MAD, our fields and libibmad's.
_BY_LIBIBMAD = {
    (1, 0x15, 64): (
        "portinfo. capabilitymask2=PORT_CAPMASK2 linkspeedextactive=PORT_LINK_SPEED_EXT_ACTIVE"
        " linkspeedextsupported=PORT_LINK_SPEED_EXT_SUPPORTED linkspeedextenabled=PORT_LINK_SPEED_EXT_ENABLED"
        " trapsuppression=PORT_MCAST_PKEY_SUPR_ENAB"
    ),
    (1, 0x12, 64): "switchinfo. multicastfdbtop=SW_MCAST_FDB_TOP",
    (3, 0x01, 56): "classportinfo. capabilitymask2=CPI_CAPMASK2 trapsl=CPI_TRAP_SL traphl=CPI_TRAP_HL",
    (4, 0x12, 64): "portcounters. counterselect2=PC_COUNTER_SELECT2 portxmitwait=PC_XMT_WAIT",
    (4, 0x1D, 64): (
        "portcounters_ext. symbolerrorcounter=PC_EXT_ERR_SYM linkdownedcounter=PC_EXT_LINK_DOWNED"
        " portxmitdiscards=PC_EXT_XMT_DISCARDS locallinkintegrityerrors=PC_EXT_ERR_LOCALINTEG"
        " vl15dropped=PC_EXT_VL15_DROPPED portxmitwait=PC_EXT_XMT_WAIT qp1dropped=PC_EXT_QP1_DROP"
    ),
    (0x21, 0x11, 64): "cc.info. CC_CONGESTION_INFO flags= table_blocks=_CONTROL_TABLE_CAP",
    (0x21, 0x12, 64): (
        "cc.keyinfo. CC_CONGESTION_KEY_INFO_CC_KEY key= protected=_PROTECT_BIT lease=_LEASE_PERIOD"
        " violations=_VIOLATIONS"
    ),
    (0x21, 0x14, 64): (
        "cc.switch. CC_SWITCH_CONGESTION_SETTING_ control_map=CONTROL_MAP threshold=THRESHOLD"
        " packet_size=PACKET_SIZE cs_threshold=CS_THRESHOLD cs_return_delay=CS_RETURN_DELAY"
        " marking_rate=MARKING_RATE"
    ),
    (0x21, 0x16, 64): "cc.ca. CC_CA_CONGESTION_SETTING_ port_control=PORT_CONTROL control_map=CONTROL_MAP",
    (0x21, 0x16, 68): (
        "cc.ca. CC_CA_CONGESTION_ENTRY_ timer=CCTI_TIMER increase=CCTI_INCREASE"
        " threshold=TRIGGER_THRESHOLD minimum=CCTI_MIN"
    ),
    (0x21, 0x17, 64): "cc.cct. limit=CC_CONGESTION_CONTROL_TABLE_CCTI_LIMIT",
    (0x21, 0x18, 64): "cc. timestamp=CC_TIMESTAMP",
    # With the log's type
    (
        0x21,
        0x13,
        32,
        1,
    ): "cc. CC_CONGESTION_LOG_SWITCH_ events=LOG_EVENTS_COUNTER log.timestamp=CURRENT_TIME_STAMP",
    (0x21, 0x13, 32, 2): (
        "cc. CC_CONGESTION_LOG_CA_ events=THRESHOLD_EVENT_COUNTER"
        " log.sls=THRESHOLD_CONGESTION_EVENT_MAP log.timestamp=CURRENT_TIMESTAMP"
    ),
    (
        0x21,
        0x13,
        72,
        1,
    ): "cc.event. CC_CONGESTION_LOG_ENTRY_SWITCH_ slid=SLID dlid=DLID sl=SL timestamp=TIMESTAMP",
    (0x21, 0x13, 44, 2): (
        "cc.event. CC_CONGESTION_LOG_ENTRY_CA_ local_qp=LOCAL_QP_CN_ENTRY sl=SL_CN_ENTRY"
        " remote_qp=REMOTE_QP_NUMBER_CN_ENTRY local_lid=LOCAL_LID_CN remote_lid=REMOTE_LID_CN_ENTRY"
        " timestamp=TIMESTAMP_CN_ENTRY"
    ),
}


def test_libibmad_reads_the_same_values(tmp_path):
    if not Path("/usr/include/infiniband/mad.h").exists():
        pytest.skip("libibmad-dev is not installed")
    chance, wire, wanted, statements = Random(2), Wire(tmp_path), [], []
    for (group, attribute, at, *log_type), text in _BY_LIBIBMAD.items():
        prefix, *words = text.split()
        common = "" if "=" in words[0] else words.pop(0)
        for _ in range(4):
            data = bytes(8) + bytes(log_type or [0]) + chance.randbytes(223)
            wire.send(0, 1, 2, with_data(group, attribute, data, 24))
            statements.append(f"data = (unsigned char[]){{{str(list(data[at - 24 :]))[1:-1]}}};")
            for ours, theirs in (word.split("=") for word in words):
                wanted.append((len(wire.packets) - 1, prefix + ours))
                width = "64" * (registry.field(prefix + ours).bits == 64)
                statements.append(
                    f'printf("%lu\\n", (long)mad_get_field{width}(data, 0, IB_{common}{theirs}_F));'
                )
    source = "#include <infiniband/mad.h>\nint main() { unsigned char *data;" + "\n".join(statements) + "}"
    tool("gcc", "-xc", "-", "-o", tmp_path / "read", "-libmad", input=source)
    packets = list(wire.capture())
    ours = [(name, int(packets[at].values(name)[0])) for at, name in wanted]
    assert ours == list(
        zip((name for _, name in wanted), map(int, tool(tmp_path / "read").split()), strict=True)
    )


def printed(command, name):
    return re.findall(rf"\b{name}:?\.+(.*)", SAID[command])


def last(text):
    return list(ibscope.open(RECORDED).packets(text))[-1]


def test_tables_are_as_the_tools_printed_them():
    def row(command, start):
        line = [each for each in SAID[command].splitlines() if each.startswith(start)][-1]
        return [int(each, 0) for each in re.findall(r"\w+", line.rpartition(":")[2])]

    routed = "mad.mgmtclass == 1 and "
    assert last(routed + "sltovl").values("sltovl.vl") == row("smpquery sl2vl 3", "ports")
    assert last(routed + "p_keytable").values("p_keytable.p_key") == [
        *filter(None, row("smpquery pkeys 3", " "))
    ]
    ports = re.findall(r"^0x\w+ (\d+)", SAID["ibroute -n 2"], re.MULTILINE)
    assert last(routed + "lft").values("lft.port") == [*map(int, ports)] != []
    lanes, weights = (row("smpquery vlarb 2 1", start) for start in ("VL", "WEIGHT"))
    arbitration = last(routed + "vlarbitration")
    assert arbitration.values("vlarbitration.weight") == [*filter(None, weights)]
    assert arbitration.values("vlarbitration.vl") == [
        lane for lane, weight in zip(lanes, weights, strict=True) if weight
    ]


def test_sa_tables_are_as_the_tools_printed_them():
    links = last("linkrecord")
    for name in ("FromLID", "FromPort", "ToPort", "ToLID"):
        assert links.values(f"linkrecord.{name.lower()}") == [*map(int, printed("saquery LR", name))] != []
    nodes = last("sa.segment == 3 and nodeinfo")  # the simulator gives saquery only a table's first segment
    columns = (nodes.values(name) for name in ("sa.lid", "nodeinfo.portguid", "nodedescription.nodestring"))
    listed = re.findall(r"^\w+ +(\d+) +\d+ (0x\w+) .*?'(.*?)'", SAID["ibnetdiscover -p"], re.MULTILINE)
    assert set(zip(*columns, strict=True)) == {(int(lid), int(guid, 16), name) for lid, guid, name in listed}


def test_the_sweep_yields_what_ibnetdiscover_found():
    subnet = subnet_of(ibscope.open(RECORDED))
    pattern = r"^\w+ +\d+ +(\d+) \w+ (\w+) (\w+) - \w+ +\d+ +(\d+) \w+ \( '(.*)' - '(.*)' \)"
    theirs = {
        frozenset(((near, int(port)), (far, int(far_port)))): (width, speed, "Active")
        for port, width, speed, far_port, near, far in re.findall(
            pattern, SAID["ibnetdiscover -p"], re.MULTILINE
        )
    }
    theirs[frozenset((("spine", 1), ("store HCA-2", 2)))] = (None, None, "Down")  # unplugged at the end
    ours = {
        frozenset((each[end]["name"], each[end]["port"]) for end in "ab"): (
            each["width"],
            each["speed"],
            each["state"],
        )
        for each in subnet["links"]
    }
    assert ours == theirs
    [manager] = subnet["managers"]
    assert f"sm lid {manager['lid']} sm guid {int(manager['guid'], 16):#x}" in SAID["sminfo"]
    assert all(each["count"] == each["answered"] for each in subnet["requests"])


def test_directed_routes_alone_yield_the_topology(tmp_path):
    ibscope.write(tmp_path / "sweep.pcap", ibscope.open(RECORDED).packets("smp.directed"))
    whole, swept = (subnet_of(ibscope.open(each)) for each in (RECORDED, tmp_path / "sweep.pcap"))
    assert swept["nodes"] == [each for each in whole["nodes"] if each["name"] != "admin HCA-1"]
    whole["links"][0]["b"] = None  # the SM's own adapter, which it asks without the wire
    assert [each | {"frames": 0} for each in swept["links"]] == [
        each | {"frames": 0} for each in whole["links"]
    ]
    assert [each["lid"] for each in swept["managers"]] == [1]


def test_only_the_counter_that_was_raised_is_a_finding():
    capture = ibscope.open(RECORDED)
    [finding] = capture.diagnose().findings
    assert (finding.code, finding.details["port"], finding.details["rises"]) == (
        "port-errors",
        4,
        {"SymbolErrorCounter": 900},
    )
    counters = subnet_of(capture)["counters"][1]["counters"]
    assert [str(counters["SymbolErrorCounter"])] == printed("perfquery 2 4", "SymbolErrorCounter")
    assert [str(counters["PortXmitData"])] == printed("perfquery -x 2 4", "PortXmitData")
    assert "PortXmitWait" not in counters  # the extended counters have junk there, which nothing announced


def test_flows_name_their_ends():
    assert "LID 2 (node02 HCA-1) QP" in run("flows", made("subnet")).stdout
    sweep, writes = json.loads(run("flows", "--json", made("subnet")).stdout)["flows"]
    assert (writes["a"]["name"], writes["a"]["guid"]) == ("node01 HCA-1", "0x0200000000000101")
    assert "name" not in sweep["a"]


def test_a_lid_that_changes_hands_gets_no_label_and_a_name_cannot_steer_the_terminal(tmp_path):
    wire = Wire(tmp_path)
    wire.exchange(0, 1, SMP() / SMPNodeInfo(nodetype=1, nodeguid=8, portguid=9))
    wire.exchange(1, 2, SMP() / SMPNodeDescription(nodestring=b"a\x1b[2J"))
    assert "(a\\x1b[2J)" in str(wire.capture().flows()[0].b)
    wire.exchange(2, 3, SMP() / SMPNodeInfo(nodetype=1, nodeguid=18, portguid=19))
    assert str(wire.capture().flows()[0].b).startswith("LID 2 QP")


def test_two_managers_routes_are_kept_apart(tmp_path):
    wire = Wire(tmp_path)
    for agent, path, guid in ((1, [1], 10), (2, [1], 20), (1, [1, 3], 30)):
        body = SMPDirected(path=path) / SMPNodeInfo(nodetype=2, nodeguid=guid, localportnum=7)
        wire.exchange(guid, agent << 32 | guid, body)
    [link] = [each for each in subnet_of(wire.capture())["links"] if each["b"]]
    assert [(int(link[end]["guid"], 16), link[end]["port"]) for end in "ab"] == [(10, 3), (30, 7)]


@pytest.mark.parametrize(
    ("stack", "words"),
    [
        (
            SMP() / SMPSMInfo(guid=5, smstate="standby"),
            "Subnet management GetResp(SMInfo) 0x0000000000000005 Standby",
        ),
        (SMPDirected(path=[1, 17]) / SMPPortInfo(portstate="down"), "GetResp(PortInfo) Down Route=0,1,17"),
        (SMP() / MADNotice(trapnumberdeviceid=257, issuerlid=3), "Bad P_Key (257) from LID 3"),
        (SA() / SAPathRecord(dlid=7), "administration GetResp(PathRecord) DLID=7"),
        (
            SA() / SARecordID(lid=3) / SMPNodeInfo() / SMPNodeDescription(nodestring=b"x"),
            '(NodeRecord) LID=3 "x"',
        ),
        (SA() / SARecordID(lid=3) / SMPSMInfo(), "(SMInfoRecord) LID=3"),
        (Perf() / PerfPortCounters(portselect=1, portrcverrors=4), "(PortCounters) Port=1 PortRcvErrors=4"),
        (CC() / CCSwitchSetting(threshold=15), "control GetResp(SwitchCongestionSetting) Threshold=15"),
        (CCLog(logtype="switch", events=2), "(CongestionLog) Events=2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_layers_stack_and_dissect(tmp_path, stack, words):
    wire = Wire(tmp_path)
    wire.answer(0, 1, stack)
    [packet] = wire.capture()
    assert words in packet.summary
    read = packet.scapy()
    assert read[MAD].payload.layers()[: len(stack.layers())] == stack.layers()
    assert bytes(read) == packet.data


def test_a_status_is_in_words():
    capture = ibscope.open(made("mad-error"))
    [failed] = capture.packets('mad.sa_status == "No resources"')
    assert "[No resources (0x0100)]" in failed.summary
    [refused] = ibscope.open(made("subnet")).packets("mad.common_status")
    assert "[Unsupported attribute (0x000c)]" in refused.summary


def test_omni_path_mads_are_left_alone(tmp_path):
    wire = Wire(tmp_path)
    wire.answer(0, 1, SMP() / SMPNodeInfo(nodeguid=1), baseversion=0x80, status=0x1C)
    [packet] = wire.capture()
    assert "smp" not in packet
    assert SMP not in packet.scapy()


def links_by_segment(tmp_path, order, last_length=100):
    """Of a table of 60 LinkRecords in 3 segments."""
    wire, table = Wire(tmp_path), b"".join(bytes(SALinkRecord(fromlid=lid)) + bytes(2) for lid in range(60))
    for number in order:
        flags, length = {1: (3, 540), 2: (1, 0), 3: (5, last_length)}[number]
        header = SA(
            rmpp_version=1, rmpp_type=1, rmpp_flags=flags, segment=number, length=length, attributeoffset=1
        )
        wire.answer(0, 1, header / table[200 * number - 200 :][:200], 0x92, attributeid=0x20)
    return [
        "malformed" if "malformed" in each else each.values("linkrecord.fromlid") for each in wire.capture()
    ]


def test_segments_are_put_together_once_and_never_across_a_gap(tmp_path, monkeypatch):
    whole = list(range(60))
    assert links_by_segment(tmp_path, [1, 1, 2, 2, 3, 3]) == [[], [], [], [], whole, []]
    assert links_by_segment(tmp_path, [1, 3, 2, 3]) == [[], [], [], whole]
    assert not any(links_by_segment(tmp_path, [2, 3]))
    assert links_by_segment(tmp_path, [1, 2, 3], last_length=9999) == [[], [], "malformed"]
    monkeypatch.setattr(management, "TABLE_BYTES", 400)
    assert not any(links_by_segment(tmp_path, [1, 2, 3]))
