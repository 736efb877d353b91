"""One line that names the cause, exit status 2, and the good packets still shown."""

import gzip
import json
import struct
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ibscope
from ibscope.analysis.passes import Passes
from ibscope.decode import registry
from ibscope.report.packets import detailed
from support import SAMPLES, corpus, craft, run
from support.craft import enhanced, interface, opened, pcap, quick, saved, section

_FRAME = quick(1, 2, "RC SEND Only", 5, 0, 40)
_THREE = pcap([_FRAME] * 3)
_NG = section() + interface() + enhanced(_FRAME) * 3

_CASES = {
    "empty": (b"", 0, "is empty"),
    "text": (b"Dear colleague,\nthe fabric is down.\n", 0, "text file"),
    "noise": (Random(1).randbytes(500), 0, "not a pcap"),
    "zip": (b"PK\3\4" + bytes(50), 0, "zip archive"),
    "cut header": (_THREE[:10], 0, "cut short"),
    "cut record": (pcap([_FRAME] * 4)[:-9], 3, f"cut short in a record (at byte {len(_THREE)}"),
    "4 GiB record": (_THREE + struct.pack("<4I", 1, 1, 2**32 - 1, 2**32 - 1) + _FRAME, 3, "4,294,967,295"),
    "zeros": (_THREE + bytes(4096), 3, "zeros"),
    "4 GiB block": (_NG + struct.pack("<3I", 6, 2**32 - 4, 0), 3, "4,294,967,292"),
    "a later pcapng": (_NG + section().replace(b"\x1a\x01\x00", b"\x1a\x02\x00") + _NG[28:], 3, "version 2"),
    "no such interface": (_NG + enhanced(_FRAME, number=4), 3, "interface 4"),
    "unknown link type": (pcap([_FRAME], link=147), 0, "link type 147"),
    "one unknown interface": (
        _NG + interface(147) + enhanced(_FRAME, number=1) + enhanced(_FRAME),
        5,
        "type 147",
    ),
    "cut gzip": (gzip.compress(_THREE)[:-6], 3, "gzip data is cut short"),
}


def _assert_one_line(done, cause):
    assert (done.returncode, done.stderr.count("\n"), cause in done.stderr) == (2, 1, True), done.stderr


@pytest.mark.parametrize("case", _CASES)
def test_a_bad_file(tmp_path, case):
    data, good, cause = _CASES[case]
    done = run("read", saved(tmp_path, data))
    _assert_one_line(done, cause)
    assert len(done.stdout.splitlines()) == good


@pytest.mark.parametrize("command", ["read", "flows", "view"])
def test_a_directory_and_a_missing_file(tmp_path, command):
    _assert_one_line(run(command, tmp_path), "is a directory")
    _assert_one_line(run(command, tmp_path / "gone.pcap"), "No such file")


def test_json_and_written_files_are_whole_up_to_the_damage(tmp_path):
    data = _CASES["cut record"][0]
    assert len(json.loads(run("read", "-", "-T", "json", stdin=data).stdout)) == 3
    flows = run("flows", "-", "--json", stdin=data)
    _assert_one_line(flows, "cut short")
    assert json.loads(flows.stdout)["flows"][0]["packets"] == 3
    _assert_one_line(run("read", "-", "-w", tmp_path / "out.pcap", stdin=data), "cut short")
    assert len(list(ibscope.open(tmp_path / "out.pcap"))) == 3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["read"], "name a capture"),
        (["raed"], "did you mean read?"),
        (["read", SAMPLES[0], "--bogus"], "--bogus"),
        (["read", SAMPLES[0], "-T", "fields"], "needs at least one -e"),
        (["read", SAMPLES[0], "-e", "bth.pns"], "did you mean bth.psn?"),
        (["read", SAMPLES[0], "--decode-as", "port=1"], "decode-as"),
        (["read", SAMPLES[0], "-w", SAMPLES[0]], "overwrite the input"),
        (["read", SAMPLES[0], "-w", "/nonexistent/out.pcap"], "cannot write"),
        (["generate", "write", "--rate", "10", "-w", "-"], "needs a unit; write it like 10G"),
        ([SAMPLES[0]], "needs a terminal"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_usage(arguments, cause):
    _assert_one_line(run(*arguments), cause)


@pytest.mark.parametrize(
    "line",
    [
        "capture -i no-such-port -w out.pcap --duration",
        "capture -i no-such-port -w out.pcap --count",
        "capture -i no-such-port -w out.pcap --files",
        "generate -w out.pcap --count",
        "generate -w out.pcap --qps",
        "generate -w out.pcap --duration",
        "generate -w out.pcap --limit",
        "replay in.pcap -i no-such-port --duration",
        "replay in.pcap -i no-such-port --pps",
        "serve -i no-such-port --duration",
        "serve -i no-such-port --count",
        "impair -i no-such-port -i nor-this --duration",
        "impair -i no-such-port -i nor-this --count",
        "test -i no-such-port --target 192.0.2.2 --timeout",
        "read in.pcap --count",
        "fleet . --no-cache --workers",
    ],
)
def test_a_duration_or_count_must_be_above_zero(home, line):
    for value in (0, -1):
        _assert_one_line(run(*line.split(), value), line.split()[-1])


def test_the_api_raises_after_the_good_packets_unless_told_not_to():
    data, numbers = _CASES["cut record"][0], []
    with pytest.raises(ibscope.DamagedCaptureError) as raised:
        numbers.extend(packet.number for packet in opened(data))
    assert (numbers, raised.value.offset) == ([1, 2, 3], len(_THREE))
    assert len(opened(data, strict=False).columns(["psn"])["psn"]) == 3


def test_endless_tunnels_stop_at_the_limit():
    frame = _FRAME[:12] + b"\x81\x00\x00\x01" * 5000 + _FRAME[12:]
    assert "limit" in craft.decoded([frame])[0].summary


def _mutated(data, random):
    data = bytearray(data)
    for _ in range(random.randint(1, 1 + len(data) // 40)):
        data[random.randrange(len(data))] = random.choice((0, 1, 0xFF, random.randrange(256)))
    return bytes(data[: random.randrange(len(data))] if random.random() < 0.2 else data)


def _use_everything(path):
    passes, frames = Passes(path), 0
    for batch in passes.batches(fields=list(map(registry.field, registry.names()))):
        for name in registry.names():
            rows = registry.field(name).column(batch).rows
            assert not len(rows) or 0 <= rows.min() <= rows.max() < len(batch)
        frames += len(detailed(batch, True, True).tolist())
    assert sum(flow.packets for flow in passes.flows()) <= 2 * frames
    return frames


@pytest.fixture(scope="module")
def healthy():
    random = Random(1)
    frames = [(1, bytes(each)) for each in (*corpus.ethernet_extras(random), *corpus.iwarp_stream(random))]
    for path in SAMPLES:
        frames += [(247 if "lrh" in each else 1, each.data) for each in ibscope.open(path)]
    return frames


@settings(max_examples=25)
@given(seed=st.integers(0, 2**32))
def test_corrupt_packets_never_crash_the_decoder(tmp_path_factory, healthy, seed):
    random = Random(seed)
    data = section() + interface(1) + interface(247)
    for link, frame in healthy:
        data += enhanced(_mutated(frame, random) if random.random() < 0.7 else frame, number=link // 247)
    assert _use_everything(saved(tmp_path_factory.getbasetemp(), data, "packets")) == len(healthy)


@settings(max_examples=60)
@given(
    seed=st.integers(0, 2**32),
    data=st.sampled_from([_THREE, _NG, SAMPLES[1].read_bytes(), _FRAME.hex(" ").encode()]),
)
def test_corrupt_files_give_packets_or_one_of_our_errors(tmp_path_factory, seed, data):
    path = saved(tmp_path_factory.getbasetemp(), _mutated(data, Random(seed)), "file")
    try:
        outcome = str(_use_everything(path))
    except ibscope.CaptureError as error:
        outcome = str(error)
    assert outcome.isdigit() or (outcome.startswith(str(path)) and "\n" not in outcome)
