"""A capture gives the same flows and findings in whatever form it reaches its user.

Other programs make the forms, or this file does with `struct`; ibscope's own writer makes none.
"""

import gzip
import io
import json
import struct
import zlib
from dataclasses import asdict

import dpkt
import pytest

import ibscope
from support import every_public, made, public, run, tool

REAL = every_public("ib-", "ipoib", "iwarp", "roce", "lldp")
# The real captures are healthy, so it takes these to show that a fault is still found.
_CODES = """
bad-icrc capture-duplicate capture-truncated congestion dcbx-mismatch global-pause
mtu-black-hole packet-loss pause-ignored pfc-storm tcp-loss
"""
FAULTY = [pytest.param(made(code), id=code) for code in _CODES.split()]
# What a tag, an FCS or a cooked header does change.
SIZES = {"bytes", "repeated_bytes", "pcp", "before_bps", "after_bps", "failing_size", "largest_passed"}
WORDS = {"summary", "advice"}
ETHERNET, COOKED, COOKED_2 = 1, 113, 276
FCS_ANNOUNCED = 0x2400_0000


def results(source, without=()):
    def opened():
        return ibscope.open(io.BytesIO(source) if isinstance(source, bytes) else source, strict=False)

    flows, findings = map(asdict, opened().flows()), map(asdict, opened().diagnose().findings)
    return json.loads(
        json.dumps([*flows, *findings]),
        object_hook=lambda each: {key: value for key, value in each.items() if key not in without},
    )


def plain(path):
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def reframed(path, link, change):
    """A pcap of `change(frame, number)` for each Ethernet frame."""
    data = plain(path)
    order = "<" if data[3] == 0xA1 else ">"
    pieces, at = [data[:16], struct.pack(order + "II", 262144, link)], 24
    while at + 16 <= len(data):
        seconds, fraction, captured, length = struct.unpack_from(order + "4I", data, at)
        frame = change(data[at + 16 : at + 16 + captured].ljust(length, b"\0"), len(pieces) // 2)
        kept = frame if captured == length else frame[: captured + len(frame) - length]
        pieces += [struct.pack(order + "4I", seconds, fraction, len(kept), len(frame)), kept]
        at += 16 + captured
    return b"".join(pieces)


def with_fcs(frame, _=None):
    padded = frame.ljust(60, b"\0")
    return padded + zlib.crc32(padded).to_bytes(4, "little")


def mirrored(gre, number):
    """A switch gives its own DSCP, ECN and IP ID to what it mirrors."""
    ends = {"src": bytes((198, 51, 100, 1)), "dst": bytes((198, 51, 100, 2))}
    outer = dpkt.ip.IP(**ends, tos=0xC3, id=number, p=47, data=gre)
    return bytes.fromhex("020000000009 020000000008 0800") + bytes(outer)


def erspan_1(frame, number):
    return mirrored(struct.pack(">HH", 0, 0x88BE) + frame, number)


def erspan_2(frame, number):
    return mirrored(struct.pack(">HHIHHI", 0x1000, 0x88BE, number, 0x1000, 7, 0) + frame, number)


def erspan_3(frame, number):
    return mirrored(struct.pack(">HHIHHIHH", 0x1000, 0x22EB, number, 0x2000, 7, number, 0, 6) + frame, number)


def mirrored_with_fcs(frame, number):
    return with_fcs(erspan_2(with_fcs(frame), number))


def tagged(frame, _):
    return frame[:12] + struct.pack(">HH", 0x8100, 100) + frame[12:]


def cooked(frame, _):
    return struct.pack(">HHH8s", 3, 1, 6, frame[6:12]) + frame[12:]


def cooked_2(frame, _):
    return frame[12:14] + struct.pack(">HIHBB8s", 0, 2, 1, 3, 6, frame[6:12]) + frame[14:]


def on_ethernet(captures):
    return [each for each in captures if each.marks or plain(*each.values)[20] == ETHERNET]


@pytest.mark.parametrize("path", on_ethernet(REAL + FAULTY))
def test_a_mirrors_wrapping_changes_nothing(path):
    without = WORDS if "truncated" in path.name else ()  # they name the snapshot length
    expected = results(path, without)
    for wrap in (erspan_1, erspan_2, erspan_3):
        assert results(reframed(path, ETHERNET, wrap), without) == expected, wrap.__name__


@pytest.mark.parametrize("path", on_ethernet(REAL + FAULTY))
def test_a_tag_an_fcs_or_a_cooked_header_changes_only_sizes(path):
    forms = [(ETHERNET, tagged), (ETHERNET, with_fcs), (FCS_ANNOUNCED | ETHERNET, mirrored_with_fcs)]
    if path.stem not in ("dcbx-mismatch", "pause-ignored"):  # these need the destination MAC
        forms += [(COOKED, cooked), (COOKED_2, cooked_2)]
    # The time that congestion costs is measured against the time that the frames take on the wire.
    ignored = SIZES | WORDS | ({"stalled_ns"} if path.stem == "congestion" else set())
    expected = results(path, ignored)
    for link, change in forms:
        assert results(reframed(path, link, change), ignored) == expected, change.__name__


@pytest.mark.parametrize("path", REAL)
def test_wiresharks_conversions_change_nothing(path, tmp_path):
    expected, converted = results(path), tmp_path / "converted"
    for format in ("pcapng", "nsecpcap"):
        tool("editcap", "-F", format, path, converted)
        assert results(converted) == expected, format

    tool("editcap", "-c", 7, "-a", "1:a comment", path, tmp_path / "part.pcapng")
    parts = sorted(tmp_path.glob("part_*"))
    assert results(b"".join(part.read_bytes() for part in parts)) == expected, "a section for each part"
    tool("mergecap", "-a", "-I", "none", "-w", converted, *parts)
    assert results(converted) == expected, "an interface for each part"


def test_erf_with_metadata_and_extension_headers():
    """As a DAG card writes it: bare records, padded to 8 bytes."""

    def record(kind, time, body, length):
        body += bytes(-len(body) % 8)
        return struct.pack("<Q", time) + struct.pack(">BBHHH", kind, 4, 16 + len(body), 0, length) + body

    path = public("rocev2-rxe-rping")
    host_id, records = b"\x11" + bytes(7), []
    for time, frame in dpkt.pcap.Reader(io.BytesIO(plain(path))):
        stamp = round(time * 2**32)
        records += [] if records else [record(0x80 | 27, stamp, host_id + bytes(8), 8)]
        records.append(record(0x80 | 2, stamp, host_id + bytes(2) + with_fcs(frame), len(with_fcs(frame))))
    inexact = SIZES | {"duration_ns", "latency_ns"}  # dpkt's times are floats
    assert results(b"".join(records), inexact) == results(path, inexact)


def test_captures_merged_by_time_keep_their_flows(tmp_path):
    paths = [public(name) for name in ("ib-erf", "iwarp-write-crc", "rocev2-rxe-rping")]
    tool("mergecap", "-w", tmp_path / "merged", *paths)
    merged, apart = (
        results(tmp_path / "merged", {"id"}),
        [each for path in paths for each in results(path, {"id"})],
    )
    assert sorted(merged, key=str) == sorted(apart, key=str)


@pytest.mark.parametrize("path", REAL)
def test_compression_and_the_name_change_nothing(path, tmp_path):
    expected, data = results(path), plain(path)
    for program, name in (("gzip", "my job.pcap"), ("zstd", "données [1].cap.gz"), ("xz", "抓包 \udce9")):
        # In two members, as a parallel compressor leaves it.
        halves = data[: len(data) // 2], data[len(data) // 2 :]
        (tmp_path / name).write_bytes(
            b"".join(tool(program, "-1", input=half, text=False) for half in halves)
        )
        assert results(tmp_path / name) == expected, program


def test_the_commands_take_and_make_any_name(home, monkeypatch):
    monkeypatch.setenv("LC_ALL", "POSIX")
    name = "l'été [bold] \udce9"  # its last byte is Latin-1
    assert run("read", made("packet-loss"), "-w", f"{name}.PCAP").returncode == 0
    done = run("diagnose", f"{name}.PCAP", "--html", f"{name}.html")
    assert (done.returncode, "packet-loss" in done.stdout, "l'été [bold]" in done.stdout) == (0, True, True)
    assert "été [bold]" in (home / "work" / f"{name}.html").read_text("utf-8")
