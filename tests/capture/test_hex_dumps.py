"""Dumps come from the real programs where there is one."""

import base64
import gzip
import hashlib
from random import Random

import pytest

import ibscope
from ibscope.capture import blocks
from support import sample, tool
from support.craft import opened, pcap, route, saved, transport

_FRAME = bytes(route() / transport("RC WRITE Only", bytes(64) + b"0123 abcd beef cafe dead f00d 11", psn=7))
_NATIVE = bytes(route("ib") / transport("RC SEND Only", b"hello", psn=8))


def _frames(text):
    return [packet.data for packet in opened(text if isinstance(text, bytes) else text.encode())]


@pytest.mark.parametrize("name", ["rocev2", "rocev1", "iwarp"])
@pytest.mark.parametrize(
    "command",
    [
        "tcpdump -n -xx",
        "tcpdump -n -XX -e -vv",
        "tcpdump -n -tt -xx",
        "tshark -x",
        "tshark -x -P",
        "tshark -x -V",
    ],
)
def test_whole_captures_as_sniffers_dump_them(name, command):
    assert _frames(tool(*command.split(), "-r", sample(name))) == [
        each.data for each in ibscope.open(sample(name))
    ]


def test_tcpdumps_times_and_dumps_without_the_link_header():
    dumped = opened(tool("tcpdump", "-n", "-tt", "-x", "-r", sample("rocev2")).encode())
    expected = [(each.time_ns, each.data[14:], "good") for each in ibscope.open(sample("rocev2"))]
    assert [(each.time_ns, each.data, each["icrc.status"]) for each in dumped] == expected


@pytest.mark.parametrize("frame", [_FRAME, _NATIVE], ids=["ethernet", "infiniband"])
@pytest.mark.parametrize(
    "command",
    [
        "xxd",
        "xxd -p",
        "xxd -g1 -u",
        "xxd -g4 -c32",
        "xxd -i",
        "xxd -a",
        "hexdump -C",
        "od -Ax -tx1",
        "od -Ax -tx1z -v",
    ],
)
def test_one_packet_as_unix_tools_dump_it(tmp_path, frame, command):
    [packet] = opened(tool(*command.split(), saved(tmp_path, frame)).encode())
    assert (packet.data, packet["icrc.status"]) == (frame, "good")


@pytest.mark.parametrize(
    "line",
    [
        lambda frame: frame.hex(),
        lambda frame: frame.hex(" ").upper(),
        lambda frame: frame.hex(":"),
        lambda frame: f"[  1250 ns] tb.dut.tx: frame = 0x{frame.hex()}",
        lambda frame: f"UVM_INFO @ 40: rx {8 * len(frame)}'h{frame.hex()}",
        lambda frame: "{" + ", ".join(f"0x{byte:02x}" for byte in frame) + "};",
        lambda frame: "\n".join(frame[at : at + 8].hex() for at in range(0, len(frame), 8)) + "\n",
    ],
    ids=["stream", "spaces", "colons", "log", "verilog", "c", "bus words"],
)
def test_packets_as_simulators_print_them(line):
    frames = [_FRAME, _NATIVE, _FRAME]
    assert _frames("\n".join(map(line, frames))) == frames


def test_windows_text():
    assert _frames(f"{_FRAME.hex()}\r\n{_NATIVE.hex()}\r\n".encode("utf-16")) == [_FRAME, _NATIVE]


def test_a_missing_row_is_reported_after_the_packets_before_it():
    lines = tool("tcpdump", "-n", "-xx", "-r", sample("rocev2")).splitlines()
    del lines[30]
    capture = opened("\n".join(lines).encode(), strict=False)
    assert next(iter(list(capture))).summary.startswith("CM REQ")
    assert "line 31" in str(capture.damage)


def _times(text):
    return [packet.time_ns for packet in opened(text.encode())]


def _dump(folder, command, times):
    path = saved(folder, pcap([_FRAME] * len(times), times=times))
    return tool(*command.split(), "-r", path)


_MIDNIGHT = 1_700_006_400 * 10**9
_GAPS_US = {
    "irregular": [Random(number).randrange(1, 90) for number in range(30)],
    "steady": [7] * 30,
    "backing off": [1000 << number % 7 for number in range(30)],
    "out of order": [-3 if number == 20 else 10 for number in range(30)],
}


def _schedule(gaps):
    return [_MIDNIGHT + 1000 * (sum(gaps[:count]) - 100) for count in range(len(gaps) + 1)]


@pytest.mark.parametrize("gaps", _GAPS_US)
@pytest.mark.parametrize("option", ["", "-ttt", "-ttttt", "-# -ttt", "--nano -ttt", "-#"])
def test_tcpdumps_times_keep_their_gaps_across_midnight(tmp_path, monkeypatch, option, gaps):
    monkeypatch.setenv("TZ", "UTC")
    times = _schedule(_GAPS_US[gaps])
    read = _times(_dump(tmp_path, f"tcpdump -n -xx {option}", times))
    assert [each - read[0] for each in read] == [each - times[0] for each in times]


@pytest.mark.parametrize("option", ["-P", "-P -t d", "-P -t a"])
def test_tsharks_times_keep_their_gaps(tmp_path, option):
    times = _schedule(_GAPS_US["irregular"])
    read = _times(_dump(tmp_path, f"tshark -x {option}", times))
    assert [each - read[0] for each in read] == [each - times[0] for each in times]


@pytest.mark.parametrize(
    "command", ["tcpdump -n -xx -tt", "tcpdump -n -xx -tttt", "tshark -x -V", "tshark -x -P -t ad"]
)
def test_dated_times_are_exact_in_any_zone(tmp_path, new_york, command):
    times = _schedule([5, 200])
    assert _times(_dump(tmp_path, command, times)) == times


def test_relative_times_that_can_be_read_two_ways_are_refused(tmp_path):
    text = _dump(tmp_path, "tcpdump -n -xx -ttt", _schedule([5, 10, 20]))
    with pytest.raises(ibscope.CaptureError, match="-ttt or -ttttt"):
        _times(text)
    assert _frames("\n".join(line for line in text.splitlines() if "0x" in line)) == [_FRAME] * 4


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "".join(f"\x1b[32m{line}\x1b[0m\n" for line in text.splitlines()).encode(),
        lambda text: f"\x1b]0;root@host\x07$ tcpdump\n{text}".encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.replace(" ", "\xa0").encode(),
        lambda text: text.encode("utf-16-le"),
        lambda text: text.encode("utf-8-sig"),
        lambda text: f"{hashlib.sha256().hexdigest()}\n\n{text}".encode(),
    ],
    ids=["colours", "window title", "CR", "no-break spaces", "UTF-16", "BOM", "a hash"],
)
def test_a_dump_as_terminals_and_editors_save_it(tmp_path, change):
    times = _schedule([5, 200])
    packets = opened(change(_dump(tmp_path, "tcpdump -n -XX -tt", times)))
    assert [(each.time_ns, each.data) for each in packets] == [(each, _FRAME) for each in times]


@pytest.mark.parametrize(("carrier", "start"), [("ipv4", 0), ("ipv4", 14), ("ipv6", 14), ("ib", 0)])
def test_snapped_packets_are_still_a_dump(carrier, start):
    frame = bytes(route(carrier) / transport("RC SEND Only", bytes(200)))[start:80]
    assert _frames(frame.hex()) == [frame]


def test_text_in_a_line_of_hex_never_drops_its_packet_silently():
    assert _frames(f"{_FRAME.hex(' ')} added by hand\n{_FRAME.hex()} <- again") == [_FRAME] * 2
    with pytest.raises(ibscope.DamagedCaptureError, match=r"line 2: .* after 50 bytes"):
        _frames(f"{_FRAME.hex()}\n{_FRAME[:50].hex(' ')} oo {_FRAME[51:].hex(' ')}")


def test_frames_of_unknown_protocols_keep_their_places(tmp_path):
    frames = [bytes(12) + b"\x88\x09" + bytes(50), _FRAME] * 2
    assert _frames(tool("tcpdump", "-n", "-xx", "-r", saved(tmp_path, pcap(frames)))) == frames
    assert _frames("\n\n".join(frame.hex() for frame in frames)) == frames


def _whole_file(kind):
    return pcap([_FRAME] * 3) if kind == "pcap" else blocks.section_block() + _pcapng_packets()


def _pcapng_packets():
    return blocks.interface_block(1) + blocks.packet_block(_FRAME, len(_FRAME), 0, 0) * 3


@pytest.mark.parametrize("kind", ["pcap", "pcapng"])
@pytest.mark.parametrize("command", ["xxd", "xxd -p", "xxd -i", "hexdump", "hexdump -C", "od -x", "base64"])
def test_a_whole_file_as_text_is_refused_by_name(tmp_path, kind, command):
    text = tool(*command.split(), saved(tmp_path, _whole_file(kind)))
    with pytest.raises(
        ibscope.CaptureError, match="base64 -d" if command == "base64" else "whole capture file"
    ):
        next(iter(opened(text.encode())))


@pytest.mark.parametrize("code_page", ["latin-1", "cp437"])
def test_a_capture_that_powershell_redirected_is_refused_by_name(code_page):
    with pytest.raises(ibscope.CaptureError, match="PowerShell"):
        next(iter(opened(_whole_file("pcap").decode(code_page).encode("utf-16"))))


@pytest.mark.parametrize("first", ["pcap", "pcapng"])
@pytest.mark.parametrize("second", ["pcap", "big-endian", "pcapng"])
def test_files_joined_by_cat_gain_no_packet(first, second):
    following = pcap([_FRAME], order=">", nanoseconds=True) if second == "big-endian" else _whole_file(second)
    capture = opened(_whole_file(first) + following, strict=False)
    is_valid = first == second == "pcapng"
    assert [each.data for each in capture] == [_FRAME] * (6 if is_valid else 3)
    assert capture.damage is None if is_valid else "mergecap" in str(capture.damage)


@pytest.mark.parametrize(
    "line",
    [
        lambda random: random.randbytes(20).hex(),
        lambda random: random.randbytes(32).hex() + "\n",
        lambda random: f"sha256 = {random.randbytes(32).hex()}",
        lambda random: random.randbytes(6).hex(":"),
        lambda random: str(random.randrange(10**15, 10**16)),
        lambda random: f"2024-05-{random.randrange(10, 30)}",
        lambda random: base64.b64encode(random.choice([bytes(57), random.randbytes(57)])).decode(),
        lambda random: "0000: " + random.randbytes(16).hex(" "),
        lambda random: gzip.compress(random.randbytes(30), mtime=0).hex(),
    ],
    ids=["commits", "hashes", "labelled", "MACs", "numbers", "dates", "base64", "registers", "gzip"],
)
def test_text_that_is_no_dump_yields_no_packet(line):
    random = Random(1)
    with pytest.raises(ibscope.CaptureError, match="text file"):
        next(iter(opened("\n".join(line(random) for _ in range(1000)).encode())))
