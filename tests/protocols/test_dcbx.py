"""LLDP and DCBX. The frames here are packed from the standards' layouts, not by our layers."""

import struct

import pytest

import ibscope
from ibscope.errors import IbscopeError
from support import differential, every_public, made, public, run
from support.craft import opened, pcap, quick
from support.generating import codes, scenario, written

HOST, PEER, SWITCH, OTHER_SWITCH = 1, 2, 9, 10
UDP, PORT, DSCP = 3, 4, 5


def tlv(kind, value):
    return struct.pack(">H", kind << 9 | len(value)) + value


def ieee(subtype, value):
    return tlv(127, b"\x00\x80\xc2" + bytes([subtype]) + value)


def pfc(*priorities, willing=False):
    return ieee(11, bytes([willing << 7 | 8, sum(1 << each for each in priorities)]))


def ets(share, willing=False):
    return ieee(9, bytes([willing << 7, 0, 1, 0, 0, share, 100 - share, *bytes(6), 2, 2, *bytes(6)]))


def apps(*entries):
    return ieee(12, b"\0" + b"".join(struct.pack(">BH", at << 5 | by, value) for by, value, at in entries))


def cee(priority, flags=0x80, roce=3):
    entry = struct.pack(">HBHB", 4791, 1, 0x1B21, 1 << roce)
    nested = tlv(3, bytes([0, 0, flags, 0, 1 << priority, 8])) + tlv(4, bytes([0, 0, flags, 0]) + entry)
    return tlv(127, b"\x00\x1b\x21\x02" + tlv(1, bytes(10)) + nested)


def mac(host):
    return bytes([2, 0, 0, 0, 0, host])


def lldp(host, *tlvs, chassis=None, end=bytes(2)):
    opening = tlv(1, b"\4" + mac(chassis or host)) + tlv(2, b"\5eth%d" % host) + tlv(3, b"\0\x78")
    return bytes.fromhex("0180c200000e") + mac(host) + b"\x88\xcc" + opening + b"".join(tlvs) + end


def pause(host, priority, quanta=100):
    times = [quanta * (each == priority) for each in range(8)]
    return (
        bytes.fromhex("0180c2000001") + mac(host) + struct.pack(">11H", 0x8808, 0x101, 1 << priority, *times)
    )


def roce(dscp, pcp=None, source=HOST, destination=PEER, opcode="RC SEND Only", size=64):
    frame = quick(source, destination, opcode, 0x20, 1, size, tos=dscp << 2)
    return frame if pcp is None else frame[:12] + struct.pack(">HH", 0x8100, pcp << 13 | 5) + frame[12:]


def verdict(frames, **options):
    findings = opened(pcap(frames, **options)).diagnose().findings
    return [(each.severity, each.details["about"]) for each in findings if each.code == "dcbx-mismatch"]


def report(path):
    return next(each.data for each in ibscope.open(path).diagnose().reports if each.topic == "dcbx")


@pytest.mark.parametrize("path", [*every_public("lldp"), made("dcbx"), made("dcbx-cee")])
def test_tshark_agrees(path):
    equal, differences = differential.compare(path, prefixes=["lldp."])
    assert differences == []
    assert {"lldp.dcbx.feature.pfc.prio3", "lldp.dcbx.feature.pg.per1"} & equal
    assert codes(ibscope.open(path)) <= {"capture-no-rdma"}


def test_tshark_agrees_on_the_tlvs_that_those_lack(tmp_path):
    address = b"\5\1\xc0\0\2\1\2\0\0\0\1\0"
    more = tlv(7, b"\0\x14\0\4"), tlv(8, address), tlv(127, b"\x00\x12\x0f\4\x24\0"), cee(4, 0xE0)
    (tmp_path / "more.pcap").write_bytes(pcap([lldp(HOST, *more)]))
    equal, differences = differential.compare(tmp_path / "more.pcap", prefixes=["lldp."])
    assert differences == []
    ends = "tlv.system_cap mgn.addr.ip4 ieee.802_3.max_frame_size dcbx.feature.error dcbx.feature.app.sf"
    assert {f"lldp.{each}" for each in ends.split()} <= equal


def test_the_real_settings_are_reported():
    [port] = report(public("lldp-dcbx-app"))["ports"]
    assert (port["pfc"], port["applications"]) == ([4], {"Port 3260": [4]})
    one, other = report(public("lldp-dcbx-pfc"))["ports"]
    assert (one["pfc"], one["peer"]) == ([2, 4, 5], other["name"])
    _, changing = report(public("lldp-dcbx-ets"))["ports"]
    assert (changing["changes"], changing["frame"]) == (4, 56)
    assert changing["ets"][0] == {
        "class": 1,
        "priorities": [2, 3, 6],
        "bandwidth_percent": 50,
        "algorithm": "ETS",
    }
    assert "leaf0b PFC=4 [Port 3260: 4]" in run("read", public("lldp-dcbx-app")).stdout


def test_a_length_that_lies_costs_one_frame():
    lies = [ieee(11, b"\x08"), tlv(127, b"\0"), b"\x0a\xff" + bytes(9), tlv(127, b"\x00\x1b\x21\x02\x06\x20")]
    frames = [*(lldp(HOST, each) for each in lies), lldp(HOST, pfc(3), end=b"\xde\xad\xbe\xef")]
    assert [each.number for each in opened(pcap(frames)).packets("malformed")] == [1, 2, 3, 4]


ROCE_3, ROCE_4 = apps((UDP, 4791, 3)), apps((UDP, 4791, 4))
ENDS = {
    "pfc differs": ([pfc(3)], [pfc(4)], [("warning", "pfc")]),
    "pfc agrees": ([pfc(3, 4)], [pfc(3, 4)], []),
    "one is willing": ([pfc(3, willing=True)], [pfc(4)], []),
    "one says nothing of pfc": ([ets(50)], [pfc(4)], []),
    "cee differs": ([cee(3)], [cee(4)], [("warning", "pfc")]),
    "cee is willing": ([cee(3, 0xC0, roce=5)], [cee(4)], []),
    "cee is disabled": ([cee(3, 0)], [cee(4)], []),
    "roce differs": ([pfc(3, 4), ROCE_3], [pfc(3, 4), ROCE_4], [("warning", "applications")]),
    "only one names roce": ([pfc(3), ROCE_3], [pfc(3)], []),
    "ets differs": ([ets(50)], [ets(70)], [("note", "ets")]),
    "ets is willing": ([ets(50, willing=True)], [ets(70)], []),
}


@pytest.mark.parametrize("case", ENDS)
def test_two_ends(case):
    ours, theirs, expected = ENDS[case]
    assert verdict([lldp(HOST, *ours), lldp(SWITCH, *theirs)]) == expected


def test_ports_that_may_not_face_each_other_or_came_to_agree_are_not_compared():
    pair = [lldp(HOST, pfc(3)), lldp(SWITCH, pfc(4))]
    assert verdict([*pair, lldp(OTHER_SWITCH, pfc(5))]) == []
    assert verdict([lldp(OTHER_SWITCH, pfc(3), chassis=SWITCH), pair[1]]) == []
    assert verdict([*pair, lldp(HOST, pfc(4))]) == []
    assert verdict(pair, snap=len(pair[0]) - 1) == []


TABLE = apps((DSCP, 26, 3), (DSCP, 0, 0), (DSCP, 10, 1), (DSCP, 48, 6))
WARNED, NOTED = [("warning", "traffic")], [("note", "traffic")]
TRAFFIC = {
    "mapped to the lossless priority": ([pfc(3), TABLE], roce(26), []),
    "left on priority 0": ([pfc(3), TABLE], roce(0), WARNED),
    "put on a lossy priority": ([pfc(3), TABLE], roce(10), NOTED),
    "lossless is for iscsi": ([pfc(3), apps((DSCP, 0, 0), (PORT, 3260, 3))], roce(0), NOTED),
    "no pfc at all": ([pfc(), TABLE], roce(0), []),
    "untagged, and no table": ([pfc(3), ROCE_3], roce(0), []),
    "tagged wrongly": ([pfc(3), ROCE_3], roce(0, pcp=1), WARNED),
    "tagged wrongly, but the dscp may be trusted": ([pfc(3), ROCE_3], roce(26, pcp=0), []),
    "mapped wrongly, but the tag may be trusted": ([pfc(3), TABLE], roce(0, pcp=3), []),
    "on another lossless priority": ([pfc(3, 4), ROCE_3], roce(0, pcp=4), NOTED),
    "only a willing end is heard": ([cee(3, 0xC0)], roce(0, pcp=0), []),
    "a cnp": ([pfc(3), TABLE], roce(48, opcode=0x81, size=0), []),
}


@pytest.mark.parametrize("case", TRAFFIC)
def test_traffic(case):
    tlvs, packet, expected = TRAFFIC[case]
    assert verdict([packet, lldp(SWITCH, *tlvs)]) == expected


def test_traffic_of_other_links_or_earlier_settings_is_not_judged():
    switch, elsewhere = lldp(SWITCH, pfc(3), TABLE), roce(0, source=3, destination=4)
    assert verdict([switch, roce(0), elsewhere]) == []
    assert verdict([lldp(HOST, pfc(3), TABLE), roce(26), elsewhere]) == []
    assert verdict([lldp(HOST, pfc(3), TABLE), roce(0), elsewhere]) == WARNED
    assert verdict([lldp(SWITCH, pfc(0), TABLE), roce(0), switch]) == []
    assert verdict([lldp(SWITCH, pfc(0), TABLE), switch, roce(0)]) == WARNED


def test_pauses():
    switch = lldp(SWITCH, pfc(3))
    assert verdict([switch, pause(SWITCH, 4)]) == [("warning", "pauses")]
    assert verdict([switch, pause(SWITCH, 3), pause(SWITCH, 4, quanta=0), pause(OTHER_SWITCH, 4)]) == []
    assert verdict([pause(SWITCH, 4), switch]) == []
    assert verdict([switch, pause(SWITCH, 4), lldp(SWITCH, pfc(4))]) == []
    assert verdict([switch, lldp(HOST, cee(5, 0xC0)), pause(HOST, 3)]) == []


def test_one_cause_gives_one_warning():
    frames = [lldp(SWITCH, pfc(3), TABLE), roce(0), pause(SWITCH, 3)]
    found = {each.code: each for each in opened(pcap(frames)).diagnose().findings}
    assert (found["qos-mismatch"].severity, found["qos-mismatch"].caused_by) == ("note", "dcbx-mismatch")


def test_scenario_keys(tmp_path):
    written(tmp_path, scenario(protocol="dcbx", carrier="rocev1", priority=5, pfc=[2, 5], dst_pfc="none"))
    one, other = report(tmp_path / "made.pcapng")["ports"]
    assert (one["pfc"], other["pfc"], one["applications"]) == ([2, 5], [], {"Ethertype 0x8915": [5]})
    for wrong in ({"pfc": 3}, {"protocol": "dcbx", "pfc": 8}, {"protocol": "dcbx", "carrier": "ib"}):
        with pytest.raises(IbscopeError):
            scenario(**wrong)
