"""Past a limit, one line comes quickly: every run here has a cap on its memory and CPU time."""

import gzip
import lzma
import resource
import struct
import zlib

import pytest

import ibscope
from ibscope import limits
from ibscope.capture.source import codec
from support import made, run
from support.craft import pcap, quick, saved

_FRAME = quick(1, 2, "RC SEND Only", 5, 0, 40)
_ONE = pcap([_FRAME])


def capped(*arguments, megabytes=1000, **options):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (megabytes << 20,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    return run(*arguments, preexec_fn=cap, **options)


def assert_refused(done, cause):
    assert (done.returncode, done.stderr.count("\n"), cause in done.stderr) == (2, 1, True), done.stderr


def _endless(head, filling):
    """16 GiB, as gzip members."""
    return gzip.compress(head) + gzip.compress(filling * ((16 << 20) // len(filling))) * 1024


def _xz_with_window(data, size):
    """Only the header names the window, so the compressor need not have it."""
    packed = bytearray(lzma.compress(data, preset=0))
    packed[16] = 2 * (size.bit_length() - 13)
    packed[20:24] = struct.pack("<I", zlib.crc32(packed[12:20]))
    return bytes(packed)


_FILES = {
    "lines that are nearly dumps": (lambda: (b"00 " * 21_000 + b"z\n") * 30, "text file"),
    "a row of endless halves": (
        lambda: b"0000 " + b"00 00 00 00 00 00 00 00  " * 50_000 + b"\n0001 00",
        "offset 0x1 where",
    ),
    "a bomb of zeros": (lambda: _endless(_ONE, b"\0"), "zeros stand"),
    "a bomb in a record": (
        lambda: _endless(_ONE + struct.pack("<4I", 1, 1, 1 << 31, 1 << 31), b"x"),
        "limit",
    ),
    "a bomb of one line": (lambda: _endless(b"0000 ", b"00 "), "limit"),
    "a bomb of text": (lambda: _endless(b"", b"no packet\n"), "text file"),
    "a huge xz window": (lambda: _xz_with_window(_ONE, 2 << 30), "not enough memory"),
}


def test_a_filter_whose_values_multiply():
    """ip.addr has two values in a frame, so this sum has 2**40."""
    done = capped("read", made("write"), "-Y", " + ".join(["ip.addr"] * 40) + " == 192.0.2.1")
    assert_refused(done, "pairs of values")


@pytest.mark.parametrize("case", _FILES)
def test_a_file_past_a_limit(case):
    make, cause = _FILES[case]
    assert_refused(capped("diagnose", "-", stdin=make()), cause)


def test_zstds_longest_window_is_read(tmp_path):
    zstd = codec("zstd")
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
    data = compressor.compress(_ONE) + compressor.flush()
    with pytest.raises(zstd.ZstdError):
        zstd.decompress(data)
    assert len(list(ibscope.open(saved(tmp_path, data)))) == 1


@pytest.mark.parametrize("opening", ["!", "not ("])
def test_a_filter_nested_too_deep(opening):
    text = opening * 20_000 + "bth" + ")" * opening.count("(") * 20_000
    assert_refused(capped("read", made("rocev2"), "-Y", text), "100")


def test_a_filter_too_long():
    with pytest.raises(ibscope.FilterError, match="262,144"):
        ibscope.open(made("rocev2")).packets("bth or " * 10**6 + "bth")


_SCENARIOS = {
    "a huge duration": ('[[flow]]\nstart = "' + "1" * 900_000 + 'z"', "start"),
    "a huge number": ("[[flow]]\ncount = [0x" + "f" * 5000 + "]", "1,024 bits"),
    "a huge dotted key": ("[[flow]]\ncount" + ".a" * 400_000 + " = 1", "nested too deeply"),
    "deep dotted keys": (
        "[[flow]]\ncount = " + ("{a" + ".a" * 90 + " = ") * 20 + "1" + "}" * 20,
        "nested too deeply",
    ),
    "bytes": ("[[flow]]\n" + "# more\n" * 10**6, "limit"),
    "connections": ("[[flow]]\nqps = 200000\n" * 100, "262,144"),
    "faults": ("[[flow]]\n" + '[[fault]]\nkind = "drop"\npacket = 1\n' * 2000, "1,024"),
    "nesting": ("[[flow]]\nsize = " + "[" * 100_000, "nest"),
}


@pytest.mark.parametrize("case", _SCENARIOS)
def test_a_scenario_past_a_limit(tmp_path, case):
    text, cause = _SCENARIOS[case]
    assert_refused(
        capped("generate", saved(tmp_path, text.encode(), "s.toml"), "-w", tmp_path / "out.pcap"), cause
    )
    assert [each.name for each in tmp_path.iterdir()] == ["s.toml"]


def _qps(count):
    """So many directions of a packet each."""
    header, record = _ONE[:24], _ONE[24:]
    return header + b"".join(record[:63] + qp.to_bytes(3) + record[66:] for qp in range(2, 2 + count))


def test_too_many_connections(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "CONNECTIONS", 50)
    assert len(ibscope.open(saved(tmp_path, _qps(100))).flows()) == 100
    with pytest.raises(ibscope.CaptureError, match="limit of 50 connections"):
        ibscope.open(saved(tmp_path, _qps(102))).diagnose()


@pytest.mark.skipif(ibscope.engine.name() == "python", reason="too slow interpreted")
def test_running_out_of_memory(tmp_path):
    assert_refused(capped("diagnose", saved(tmp_path, _qps(400_000)), megabytes=300), "not enough memory")
