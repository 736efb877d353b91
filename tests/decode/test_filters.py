from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ibscope
from ibscope import limits
from support import corpus, run, sample, tshark_fields
from support.craft import pcap, saved

_SAME_AS_TSHARK = [
    "infiniband.bth.opcode == 10",
    "infiniband.bth.opcode in {0x0a, 13..16, 100} && !vlan",
    "infiniband.bth.psn >= 0x800000 and infiniband.bth.destqp lt 0x800000",
    "infiniband.bth.psn & 0x3",
    "infiniband.bth.psn & 0x3 == 2",
    "infiniband.bth.a == 1 or infiniband.bth.se == 0 and infiniband.aeth",
    "not (ip.ttl == 64 and udp) || arp",
    "ip.addr == 198.51.100.0/24",
    "ip.addr != 198.51.100.1",
    "ip.dst === 192.0.2.2",
    "ip.dst !== 192.0.2.2",
    "all ip.src > 192.0.2.0",
    "ip.src#2 == 192.0.2.1",
    "ip.addr#2",
    "ip.addr#1 == 198.51.100.1",
    'ip.host#2 contains "192."',
    "udp.dstport#2 == 4791 and not udp.port#3",
    "frame.len - 100 > 0",
    "frame.len - 100 < 10",
    "infiniband[0] == 04",
    "ipv6.src == fe80::/64",
    "eth.dst == 02:00:00:00:00:09",
    "eth.src[5] == 08",
    "eth.dst[0:3] == 02:00:00 && frame[12-13] == 81:00",
    "frame[-1] > 80",
    "frame contains ee:ee:ee:ee",
    'frame contains "hello"',
    'frame matches "HEL+O"',
    "udp.srcport > udp.dstport and udp.length < ip.ttl",
    "frame.len > 100 + 20",
    "count(ip.src) == 2",
    "frame.time_relative > 0.00005",
    "infiniband.bth.opcode not in {4, 10} && infiniband.reth.dmalen",
    "infiniband.cm.req.serviceid.dport == 7471",
    "vlan.priority == 3 && vlan.id in {1..10}",
]


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    random = Random(5)
    # tshark misreads RD and knows no XRC, FLUSH or ATOMIC WRITE.
    packets = [
        corpus.with_opcode(opcode, "ipv4", random) for opcode in (*range(0x15), *range(0x20, 0x2C), 0x64)
    ]
    packets += [*corpus.every_cm_message("ipv4", random), *corpus.ethernet_extras(random)]
    return saved(tmp_path_factory.mktemp("mixed"), pcap(packets))


def _numbers(path, filter):
    return [packet.number for packet in ibscope.open(path).packets(filter)]


@pytest.mark.parametrize("filter", _SAME_AS_TSHARK)
def test_a_filter_picks_the_frames_that_tshark_picks(mixed, filter):
    theirs = [int(number) for [number] in tshark_fields(mixed, ["frame.number"], "-Y", filter)]
    assert _numbers(mixed, filter) == theirs
    assert 0 < len(theirs) < len(_numbers(mixed, None))


@pytest.mark.parametrize(
    ("filter", "frames"),
    [
        ("qp == 0x12 and psn in {101..103}", [6, 7, 8]),
        ('opcode == "RC WRITE First"', [6]),
        ('opcode == "Reliable Connection (RC) - RDMA WRITE First"', [6]),
        ("bth.opcode == write", [6, 7, 8]),
        ("opcode in {fetchadd, read_request}", [10, 14]),
        ("aeth.kind == ack and payload.len > 0", [11, 13]),
        ("cm.message == dreq", [16]),
        ("icrc.status == good and flow == 1", [1, 2, 3, 16, 17]),
        ('icrc.status == "bad"', []),
        ("cm.req.prim_local_gid == 192.0.2.0/24", [1]),
        ("cm.req xor frame.number <= 2", [2]),
        ("107 == psn", [14, 15]),
    ],
)
def test_short_names_and_names_as_values(filter, frames):
    assert _numbers(sample("rocev2"), filter) == frames


@pytest.mark.parametrize(
    ("filter", "position", "hint"),
    [
        ("bth.pns == 5", 0, "did you mean bth.psn?"),
        ("qp == 1 and infiniband.bth.destq", 12, "did you mean infiniband.bth.destqp?"),
        ("qp = 17", 3, "use =="),
        ("qp == ", 5, "a field or value"),
        ("(qp == 1", 8, ")"),
        ("qp == 1 adn psn == 2", 8, "`and`"),
        ("opcode == wirte_only", 10, "WRITE Only"),
        ("qp == 0x1000000", 6, "too large"),
        ("ip.src == 192.0.2", 10, "not an address"),
        ("psn in {9..1}", 8, "ends before"),
        ('frame matches "("', 14, "regular expression"),
        ("psn contains 5", 0, "is a number"),
        ("icrc.status == broken", 15, '"good"'),
    ],
)
def test_a_mistake_gets_its_position_and_a_suggestion(filter, position, hint):
    with pytest.raises(ibscope.FilterError) as raised:
        _numbers(sample("rocev2"), filter)
    assert (raised.value.position, hint in raised.value.reason) == (position, True), raised.value


def test_a_mistake_that_quotes_a_control_character_stays_one_line():
    with pytest.raises(ibscope.FilterError) as raised:
        _numbers(sample("rocev2"), r"bth.se == '\n'")
    assert raised.value.reason.startswith(r"\n is too large")
    assert str(ibscope.CaptureError("a\nb\x1b.pcap")) == r"a\nb\x1b.pcap"


def test_the_command_names_the_column_in_one_line():
    done = run("read", sample("rocev2"), "-Y", "qp == 1 and pns")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert "column 13" in done.stderr


@pytest.mark.parametrize(
    "filter", ["not " * 5000 + "qp", "qp" + "[0]" * 500, "x" * (limits.FILTER_CHARACTERS + 1)]
)
def test_a_filter_past_a_limit_is_refused(filter):
    with pytest.raises(ibscope.FilterError, match="limit"):
        _numbers(sample("rocev2"), filter)


def test_long_flat_filters_work():
    assert _numbers(sample("rocev2"), " or ".join(f"psn == {psn}" for psn in range(107, 2000))) == [14, 15]


_WORDS = (
    "qp psn ip.src eth.src gid frame data.data frame.time_delta summary.info icrc.status bth flow == != > <="
    " in not and or xor contains matches & + - * / % ( ) { } , .. [0] [1:2] #1 len count all 0 17 -1 1.5"
    " \"a\" 192.0.2.1 fe80::1 aa:bb good write 'a' 99999999999999999999"
)


@settings(max_examples=500)
@given(st.lists(st.sampled_from(_WORDS.split()), min_size=1, max_size=6))
def test_any_filter_is_either_refused_with_a_position_or_applies(words):
    text = " ".join(words)
    try:
        outcome = _numbers(sample("rocev2"), text)
    except ibscope.FilterError as error:
        outcome = error.position
    assert outcome in range(len(text) + 1) if isinstance(outcome, int) else set(outcome) <= set(range(1, 18))
