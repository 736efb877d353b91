"""Every field compares, and reaches Python, as the kind of value that it is."""

import ipaddress
import re
from pathlib import Path

import pytest

import ibscope
from ibscope.decode import registry
from ibscope.layers import GRH, LRH, RETH
from support import SAMPLES, sample, tshark_fields, tshark_names
from support.craft import opened, pcap, route, saved, transport

_WIRESHARK_TYPES = {
    "uint": r"FT_U?INT\d+|FT_FRAMENUM",
    "bool": r"FT_BOOLEAN|FT_UINT\d+|FT_NONE",
    "ipv4": "FT_IPv4",
    "ipv6": "FT_IPv6",
    "mac": "FT_ETHER",
    "time": "FT_RELATIVE_TIME",
    "date": "FT_ABSOLUTE_TIME",
    "text": "FT_STRINGZ?",
    "bytes": "FT_BYTES",
    "protocol": "FT_PROTOCOL|FT_NONE|FT_BYTES",
}
_FRAME = bytes(route() / transport("RC SEND Only", b"Hello\n\xc0\x00\xff"))
_NOON = 1_720_108_800 * 10**9  # on 4 July 2024 in New York


def _numbers(capture, filter):
    return [packet.number for packet in capture.packets(filter)]


def test_every_field_that_wireshark_has_is_of_its_type():
    theirs = tshark_names()
    # Wireshark 4.2 made frame.time_epoch a date, and the columns fields. Its pcp is another protocol.
    shared = [
        name
        for name in registry.names()
        if name in theirs and not re.match(r"_ws\.|frame.time_ep|pcp$", name)
    ]
    types = {name: (registry.field(name).type, theirs[name]) for name in shared}
    wrong = {
        name: pair for name, pair in types.items() if not re.fullmatch(_WIRESHARK_TYPES[pair[0]], pair[1])
    }
    assert (wrong, len(shared) > 800) == ({}, True)


def _is_number_or_address(text):
    try:
        return bool(re.fullmatch(r"0x[0-9a-f]+|[\d.:-]+", text) or ipaddress.ip_address(text))
    except ValueError:
        return False


def test_no_text_field_holds_only_numbers_or_addresses():
    names = sorted({entry.field.name for entry in registry.entries() if entry.field.type == "text"})
    values = {name: set() for name in names}
    for path in SAMPLES:
        for name, column in ibscope.open(path, strict=False).columns(names, "frame.number < 60").items():
            values[name].update(column.compressed())
    suspect = {name for name, seen in values.items() if seen and all(map(_is_number_or_address, seen))}
    # The packet list's columns mix LIDs and addresses, and are text in Wireshark too.
    # The next test covers ipoib.group.
    suspect = {name for name in suspect if not name.endswith("host")}  # Wireshark's may hold names.
    assert suspect <= {"summary.source", "summary.destination", "ipoib.group"}


def test_an_ip_group_compares_as_an_address():
    capture = ibscope.open(Path(__file__).parents[2] / "pcaps" / "ipoib-bring-up.pcap")
    groups = {each.number: each["ipoib.group"] for each in capture.packets("ipoib.group")}
    for filter, start in [("== 224.0.0.0/4", "2[23]"), ("in {255.0.0.0/8}", "255")]:
        expected = [number for number, group in groups.items() if re.match(start, group)]
        assert _numbers(capture, f"ipoib.group {filter}") == expected != []


@pytest.mark.parametrize(
    ("group", "frames"),
    [("ffxx::1", [1]), ("ff02::1", [1]), ("ff05:0::1", [1]), ("ff00::/8", [1]), ("ff02::2", [])],
)
def test_an_ipv6_group_matches_in_any_scope(group, frames):
    packet = LRH() / GRH(dgid="ff12:601b:ffff::1") / transport("UD SEND Only", b"data")
    assert _numbers(opened(pcap([packet], link=247)), f"ipoib.group == {group}") == frames


@pytest.fixture
def around_noon(tmp_path, new_york):
    seconds = [-(10**8), -86400, -14400, -3600, -60, 0, 0.25, 0.5, 1, 60, 3600, 14400, 86400]
    times = [_NOON + int(each * 10**9) for each in seconds]
    return saved(tmp_path, pcap([_FRAME] * len(times), nanoseconds=True, times=times))


@pytest.mark.parametrize(
    "filter",
    [
        'frame.time >= "2024-07-04 12:00:00"',
        'frame.time == "2024-07-04T12:00:00.25"',
        'frame.time < "Jul  4, 2024 12:00:00.250000001"',
        'frame.time > "jul 4, 2024 16:00:00 UTC"',
        'frame.time <= "2024-07-04 16:00:00 UTC"',
        'frame.time != "2024-07-04T16:00:00Z"',
        'frame.time > "2024-07-04T18:00:00.3+02:00"',
        'frame.time > "2024-07-04 12:01"',
        'frame.time < "2024-07-04 12"',
        'frame.time > "2024-07-04"',
        'frame.time in {"2024-07-04 11:59:00" .. "2024-07-04 12:00:01"}',
    ],
)
def test_times_compare_as_in_tshark(around_noon, filter):
    theirs = [int(number) for [number] in tshark_fields(around_noon, ["frame.number"], "-Y", filter)]
    assert _numbers(ibscope.open(around_noon), filter) == theirs
    assert 0 < len(theirs) < 13


def test_a_printed_time_finds_its_frame_even_in_the_hour_that_comes_twice(new_york):
    times = [(1_730_611_800 + 3600 * hours) * 10**9 + 7 for hours in (0, 1)]
    data = pcap([_FRAME] * 2, nanoseconds=True, times=times)
    printed = [packet["frame.time"] for packet in opened(data)]
    assert printed == [f"Nov  3, 2024 01:30:00.000000007 {zone}" for zone in ("EDT", "EST")]
    assert [_numbers(opened(data), f'frame.time == "{each}"') for each in printed] == [[1], [2]]


@pytest.mark.parametrize(
    "filter",
    [
        'frame.time > "yesterday"',
        'frame.time > "2024-02-30"',
        'frame.time > "2024-07-04 12:00:00 XYZ"',
        'frame.time > "01/02/2024"',
        "frame.time > 1700000000",
        'frame.time contains "2024"',
        "frame.time > frame.time_delta",
        "ip.src > eth.src",
    ],
)
def test_values_of_another_type_are_refused(filter):
    with pytest.raises(ibscope.FilterError):
        _numbers(opened(pcap([_FRAME])), filter)


@pytest.mark.parametrize(
    ("filter", "matches"),
    [
        ('frame matches "hELLO"', True),
        ('frame matches "(?-i)hELLO"', False),
        (r'frame matches "o\n\xc0\x00\xff"', True),
        (r'frame matches "o\n\xe0"', False),  # Only ASCII letters have a case.
        (r'frame matches "o\n[\xe0-\xe1]"', False),
        (r'frame matches "o\n.{2}\xff"', True),
        ('summary.info matches "^rc send"', True),
        ('frame matches "(.*)*x{9}"', False),
        ('frame matches "(?s).*.*.*.*.*.*.*secret"', False),
    ],
)
def test_matches_searches_bytes_without_backtracking(filter, matches):
    assert bool(_numbers(opened(pcap([_FRAME + bytes(4000)])), filter)) == matches


@pytest.mark.parametrize("pattern", ["a(?=b)", "(?<!a)b", r"(a)\1", "a++", "a{1001}"])
def test_a_pattern_that_needs_backtracking_is_refused_in_one_line(pattern, capfd):
    with pytest.raises(ibscope.FilterError, match="RE2's syntax has no"):
        _numbers(opened(pcap([_FRAME])), f'frame matches "{pattern}"')
    assert capfd.readouterr().err == ""


def test_a_data_frame_keeps_64_bits_beside_missing_values():
    pandas = pytest.importorskip("pandas")
    write = route() / transport("RC WRITE Only", b"data")
    write[RETH].va = 0xFFFF_8880_1234_5679
    data = pcap([write, _FRAME], nanoseconds=True, times=[_NOON + 1, _NOON + 2])
    table = opened(data).dataframe(["reth.va", "frame.time", "frame.time_epoch"])
    assert table["reth.va"].tolist() == [0xFFFF_8880_1234_5679, pandas.NA]
    assert table["frame.time_epoch"].tolist() == [_NOON + 1, _NOON + 2]
    assert table["frame.time"][0] == pandas.Timestamp("2024-07-04 16:00:00.000000001Z")


@pytest.mark.parametrize("filter", [None, "frame.number == 0"])
def test_a_data_frame_has_the_values_of_every_field(filter):
    pandas = pytest.importorskip("pandas")
    names = sorted({entry.field.name for entry in registry.entries()} - {"frame.time"})
    capture = ibscope.open(sample("rocev2"))
    table, packets = (
        capture.dataframe(names, filter),
        list(capture.packets(filter, fields=names)),
    )
    for name in names:
        values = [None if value is pandas.NA else value for value in table[name].tolist()]
        assert values == [packet.get(name) for packet in packets], name
