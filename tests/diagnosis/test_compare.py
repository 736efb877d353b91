import json

import pytest

import ibscope
from ibscope.analysis.comparison.traits import TRAITS
from ibscope.codes import TITLES
from ibscope.decode import registry
from ibscope.traffic.generate.generator import Generator
from support import every_public, made, public, run
from support.craft import opened, pcap
from support.dialogue import Dialogue
from support.generating import scenario


@pytest.fixture
def compared(tmp_path):
    def compare(good, bad):
        for name, each in (("good.pcap", good), ("bad.pcap", bad)):
            Generator(each).write(tmp_path / name)
        return ibscope.open(tmp_path / "good.pcap").compare(ibscope.open(tmp_path / "bad.pcap"))

    return compare


def _telling(comparison):
    return {
        each.key: (each.rank, each.good, each.bad)
        for each in comparison.differences
        if each.rank != "harmless"
    }


def test_traits_name_real_fields_and_findings():
    assert len({trait.key for trait in TRAITS} | set(TITLES)) == len(TRAITS) + len(TITLES)
    for trait in TRAITS:
        assert {each.partition(":")[0] for each in trait.explains.split()} <= set(TITLES)
        assert all(map(registry.field, trait.fields.split()))


def test_numbers_that_change_with_every_run_are_no_cause(compared):
    other = {"src": "192.0.2.7", "dst": "192.0.2.8", "src_qp": 90, "rkey": 5, "address": 4096, "count": 14}
    comparison = compared(scenario(cm=True), scenario(cm=True, tables={"seed": 9}, **other))
    assert _telling(comparison) == {}
    assert {"addresses", "qps", "psns", "memory_keys"} <= {each.key for each in comparison.differences}


def test_a_larger_mtu_is_the_likely_cause_of_a_black_hole(compared):
    limit, flow = {"kind": "mtu-limit", "mtu": 1500, "where": "after"}, {"size": [64, 8192], "dscp": 26}
    comparison = compared(
        scenario(limit, **flow), scenario(limit, **flow | {"mtu": 4096, "dscp": 8, "src_qp": 9})
    )
    first = comparison.differences[0]
    assert (first.key, first.rank, first.good, first.bad) == ("mtu", "likely", (1024,), (4096,))
    assert first.explains == ("mtu-black-hole",)
    assert _telling(comparison)["dscp_requests"][0] == "possible"
    assert comparison.differences[-1].rank == "harmless"


def test_the_size_at_which_a_write_begins_to_fail(compared):
    refusal = {"kind": "override", "field": "reth.dmalen", "value": "9", "packet": 1, "times": "always"}
    first = compared(scenario(size=1024), scenario(refusal, size=1025)).differences[0]
    assert (first.key, first.rank, first.good_text) == ("multi_packet", "likely", "no, up to 1024 bytes")


@pytest.mark.parametrize(
    ("good", "bad", "key", "values"),
    [
        ({}, {"reply_dscp": 0}, "dscp_responses", (26, 0)),
        ({}, {"ecn": "not-ect"}, "ecn", (True, False)),
        ({}, {"pkey": 0x8001}, "p_key", (0xFFFF, 0x8001)),
        ({}, {"carrier": "rocev1"}, "carrier", ("rocev2", "rocev1")),
        ({}, {"src": "fe80::1", "dst": "fe80::2"}, "address_type", ("IPv4", "IPv6 link-local")),
        ({}, {"op": "read"}, "operations", ("write", "read")),
        ({}, {"size": 4096, "mtu": 4096}, "mtu", (1024, 4096)),
        ({"vlan": 5, "priority": 3}, {"priority": 0}, "pcp_requests", (3, 0)),
        ({"carrier": "ib", "priority": 1}, {"priority": 2}, "service_level", (1, 2)),
        ({"cm": True}, {"retries": 2}, "cm_req_retry_count", (7, 2)),
        ({"carrier": "iwarp"}, {"crc": False}, "mpa_request_use_crc", (True, False)),
    ],
)
def test_one_changed_setting(compared, good, bad, key, values):
    assert _telling(compared(scenario(**good), scenario(**good | bad)))[key][1:] == (values[:1], values[1:])


def test_a_link_local_gid_explains_silence(compared):
    dead = scenario({"kind": "dead-peer", "message": 1}, src="fe80::1", dst="fe80::2", size=64)
    found = _telling(compared(scenario(size=64), dead))
    assert [(key, each[0]) for key, each in found.items()] == [
        ("address_type", "likely"),
        ("never-answered", "effect"),
    ]


@pytest.mark.parametrize(("reason", "likely"), [(8, ["cm_req_service"]), (26, ["cm_req_mtu"]), (28, [])])
def test_a_rejection_points_only_to_what_its_reason_names(compared, reason, likely):
    rejected = scenario({"kind": "cm-reject", "reason": reason}, cm=True, port=99, mtu=4096)
    found = _telling(compared(scenario(cm=True), rejected))
    assert [key for key, each in found.items() if each[0] == "likely"] == likely


def test_latency_and_the_mix_of_operations(compared):
    slow = scenario(
        op=["write", "read", "read", "read"], count=20, size=64, tables={"link": {"delay": "90us"}}
    )
    found = _telling(compared(scenario(op=["write", "write", "write", "read"], count=20, size=64), slow))
    assert found["operation_mix"][1:] == ((("read", 25), ("write", 75)), (("read", 75), ("write", 25)))
    assert found["latency_p50_ns"][2][0] >= 90_000


@pytest.mark.parametrize(
    "flaw",
    [{"side": "a"}, {"side": "b"}, {"snaplen": 96}, {"sample": 4}, {"duplicate": True}, {"miss": [1, 2, 3]}],
)
def test_a_flaw_of_one_capture_is_no_difference(compared, flaw):
    flow = {"cm": True, "op": ["write", "read"], "count": 30, "reply_dscp": 26}
    pair = scenario(**flow), scenario(tables={"capture": flaw}, **flow)
    assert _telling(compared(*pair)) == _telling(compared(*pair[::-1])) == {}


def test_what_only_one_capture_has_is_listed_as_not_compared(compared):
    comparison = compared(scenario(cm=True, vlan=5), scenario())
    assert _telling(comparison) == {}
    assert {"cm_req_mtu", "vlan"} <= set(comparison.not_compared)


def test_a_damaged_header_is_no_setting():
    talks = Dialogue(), Dialogue()
    for talk in talks:
        talk.exchange(0, 1, 2)
    frame = bytearray(talks[1].frames[2])
    frame[44] ^= 0x40  # in the P_Key
    talks[1].frames[2] = bytes(frame)
    assert list(_telling(opened(talks[0].data()).compare(opened(talks[1].data())))) == ["bad-icrc"]


@pytest.mark.parametrize("path", every_public("rocev2-rxe-r", "ib-", "iwarp-smb"))
def test_a_real_capture_does_not_differ_from_itself(path):
    assert ibscope.open(path).compare(ibscope.open(path)).differences == []


def test_two_hosts_of_one_real_job_have_the_same_settings():
    one, other = (ibscope.open(public(f"rocev2-rxe-nccl-ring-node{number}")) for number in (0, 1))
    assert {each[0] for each in _telling(one.compare(other)).values()} <= {"effect"}


def test_software_against_hardware_roce():
    found = _telling(
        ibscope.open(public("rocev2-rxe-write")).compare(ibscope.open(public("rocev1-mellanox")))
    )
    assert (found["carrier"][1:], found["migreq"][0]) == ((("rocev2",), ("rocev1",)), "possible")


def test_the_command(tmp_path):
    good, bad = made("rocev2"), made("packet-loss")
    done = run("compare", good, "-", "--json", stdin=bad.read_bytes())
    assert "packet-loss" in [each["key"] for each in json.loads(done.stdout)["differences"]]
    Generator(scenario(src_qp=90)).write(tmp_path / "good.pcap")
    text = run("compare", tmp_path / "good.pcap", bad).stdout
    assert text.index("Packets were lost") < text.index("Harmless")
    (tmp_path / "empty.pcap").write_bytes(pcap([]))
    done = run("compare", good, tmp_path / "empty.pcap")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)


@pytest.mark.parametrize(
    ("good", "bad", "key", "rank"),
    [
        ({}, {"ttl": 1}, "ttl", "likely"),
        ({}, {"ttl": 32}, "ttl", "harmless"),
        ({"ttl": 1}, {"ttl": 2}, "ttl", "harmless"),
        ({"mtu": 1024}, {"mtu": 2048}, "mtu", "likely"),
        ({"mtu": 2048}, {"mtu": 1024}, "mtu", "possible"),
    ],
)
def test_a_change_explains_silence_only_if_it_went_the_harmful_way(compared, good, bad, key, rank):
    comparison = compared(scenario(size=8192, **good), scenario({"kind": "dead-peer"}, size=8192, **bad))
    assert {each.key: each.rank for each in comparison.differences}[key] == rank


def test_a_p_key_is_shown_as_the_subnet_manager_writes_it(compared):
    first = compared(scenario(), scenario(pkey=0x8001)).differences[0]
    assert (first.good_text, first.bad_text) == ("0xffff", "0x8001")
