"""The export for Open Traffic Generators, judged by the snappi package and by rebuilding its frames."""

import json

import pytest
import snappi
from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Dot1Q, Ether

from ibscope import ScenarioError
from ibscope.layers import BTH
from ibscope.traffic.generate.otg import configuration
from ibscope.traffic.generate.registry import load_scenario
from ibscope.traffic.scenario import library
from ibscope.traffic.sending.pace import Pace
from support import run


def loaded(text):
    config = snappi.Config().deserialize(text)
    config.serialize()  # This validates it.
    return config


def built(flow):
    """The frame that a generator would make of the headers."""
    frame = None
    for each in flow.packet:
        match each.parent.choice:
            case "ethernet":
                frame = Ether(dst=each.dst.value, src=each.src.value, type=each.ether_type.value)
            case "vlan":
                frame /= Dot1Q(prio=each.priority.value, vlan=each.id.value)
            case "ipv4":
                dscp = each.priority.dscp
                frame /= IP(
                    src=each.src.value,
                    dst=each.dst.value,
                    tos=dscp.phb.value << 2 | dscp.ecn.value,
                    id=each.identification.value,
                    flags=2 * each.dont_fragment.value,
                )
            case "ipv6":
                frame /= IPv6(src=each.src.value, dst=each.dst.value, fl=each.flow_label.value)
            case "udp":
                frame /= UDP(sport=each.src_port.value, dport=each.dst_port.value, chksum=0)
            case "custom":
                frame /= bytes.fromhex(each.bytes)
    return Ether(bytes(frame))


@pytest.mark.parametrize("name", library.names())
def test_snappi_takes_every_scenario_that_can_be_exported(name):
    scenario = load_scenario(library.built_in(name))
    if all(not flow.is_ethernet or flow.carrier == "iwarp" or flow.protocol for flow in scenario.flows):
        with pytest.raises(ScenarioError, match="none of this scenario"):
            configuration(scenario, Pace(), None)
        return
    made, unexpressed = configuration(scenario, Pace(), None)
    flows = list(loaded(json.dumps(made)).flows)
    assert len({flow.name for flow in flows}) == len(flows) > 0
    for flow in flows[:8]:
        assert max(len(frame := built(flow)) + 4, 64) == flow.size.fixed
        assert UDP not in frame or frame[BTH].icrc_status == "good"
    assert all(fault.kind in " ".join(unexpressed) for fault in scenario.faults)


def test_counts_and_rates_are_the_scenarios(home):
    done = run(
        "generate", "--op", "write", "--size", 5000, "--count", 1000, "--rate", "10G", "--otg", "x.json"
    )
    assert "not expressed: PSNs" in done.stderr
    flows = list(loaded((home / "work/x.json").read_text()).flows)
    assert {built(each)[BTH].opcode: each.duration.fixed_packets.packets for each in flows} == {
        6: 1000,
        7: 3000,
        8: 1000,
    }
    assert sum(8 * (each.size.fixed - 4) * each.rate.pps for each in flows) == pytest.approx(10e9, rel=1e-4)


@pytest.mark.parametrize(
    ("pps", "written", "is_said"), [(0.1, 1, True), (2.5, 2, True), (3, 3, False), (1000.5, 1000, False)]
)
def test_a_rate_that_rounding_changes_is_named(pps, written, is_said):
    scenario = load_scenario(library.find({"flow": [{"op": "write", "size": 64}]}))
    made, unexpressed = configuration(scenario, Pace(pps=pps), None)
    assert [each["rate"]["pps"] for each in made["flows"]] == [written]
    assert any("slow rates" in each for each in unexpressed) == is_said


def test_a_full_link_leaves_room_for_the_gaps_and_reads_come_from_b():
    scenario = load_scenario(
        library.find({"link": {"speed": "100G"}, "flow": [{"op": "read", "count": "endless"}]})
    )
    flows = list(loaded(json.dumps(configuration(scenario, Pace(), 1)[0])).flows)
    assert {(each.tx_rx.port.tx_name, each.duration.choice) for each in flows} == {("b", "continuous")}
    assert sum(8 * (each.size.fixed + 20) * each.rate.pps for each in flows) == pytest.approx(100e9, rel=1e-4)
