"""Programs with no header of their own: perftest, the pingpong programs and NCCL."""

import json
import re
import struct
from random import Random

import pytest

import ibscope
from ibscope.analysis.passes import Passes
from ibscope.capture.writer import open_writer
from support import every_public, made, public, run
from support.conversations import opened, protocols, send, stream, write

PROGRAMS = {"pingpong": "pingpong", "multipacket": "perftest", "atomic": "perftest", "nccl": "nccl"}
MAGIC = struct.pack("<Q", 0x564AB9F2FC4B9D6C)


def address(qp, psn):
    return b"0000:%06x:%06x:%032x\0" % (qp, psn, 0)


def labels(capture):
    return [flow.protocol for flow in capture.flows()]


@pytest.mark.parametrize("path", every_public())
def test_real_flows_get_their_program_and_no_other(path):
    expected = {name for word, name in PROGRAMS.items() if word in path.name}
    capture = ibscope.open(path, strict=False)
    found = set(labels(capture))
    assert found == expected if expected else found.isdisjoint({*PROGRAMS.values(), "dapl"})
    on_tcp = {name for each in capture.packets("upper and tcp and not mpa") for name in each.values("upper")}
    assert on_tcp == expected - {"nccl"}  # those captures have PyTorch's sockets, but not NCCL's


@pytest.mark.parametrize("name", ["write-multipacket", "read-multipacket", "atomic"])
def test_perftests_keys_are_those_that_its_requests_use(name):
    path = public(f"rocev2-rxe-{name}")
    client, server = json.loads(run("report", path, "--json").stdout)["bootstrap"]["offers"]
    first = next(ibscope.open(path).packets("bth"))
    used = [first[each] for each in ("bth.psn", "bth.destqp", "rkey", "va")]
    assert used == [client["psn"], server["qp"], server["r_key"], server["address"]]
    assert (server["gid"], server["flow"]) == ("::ffff:10.1.16.61", 1)
    assert len(list(ibscope.open(path).packets(f"perftest.key == {server['r_key']}"))) == 5


@pytest.mark.parametrize("name", ["nccl-ring-node0", "uc-pingpong"])
def test_the_size_of_a_chunk_changes_no_label(name):
    path = public(f"rocev2-rxe-{name}")
    assert Passes(path, chunk_bytes=700).diagnose() == Passes(path).diagnose()


def test_a_programs_name_fits_the_protocol_column():
    lines = run("read", made("perftest")).stdout.splitlines()
    assert any(" perftest " in line for line in lines)
    assert len({re.search(r"→ \S+ +\S+ +\d+ ", line).end() for line in lines}) == 1


def test_perftest_without_a_gid(tmp_path):
    keys = b"%04x:%04x:%06x:%06x:%08x:%016x:%08x\0" % (7, 16, 0x48, 99, 0xABC, 1 << 40, 5)
    [packet] = opened(tmp_path, stream((0, keys)))
    names = ("lid", "reads", "qpn", "psn", "key", "address", "srqn")
    assert [packet[f"perftest.{name}"] for name in names] == [7, 16, 0x48, 99, 0xABC, 1 << 40, 5]


@pytest.mark.parametrize(
    ("slip", "expected"), [(0, [("bootstrap", "pingpong")] * 2), (1, [(None, None)] * 4)]
)
def test_several_qps_are_paired_in_order_if_their_psns_agree(tmp_path, slip, expected):
    said = stream(
        (0, address(0x21, 100) + address(0x22, 200)), (1, address(0x31, 300)), (1, address(0x32, 400))
    )
    ways = [(0, 0x31, 100), (0, 0x32, 200), (1, 0x22, 400), (1, 0x21, 300)]
    data = [send(b"{{{{", host, qp, psn + slip, opcode=0x24) for host, qp, psn in ways]
    flows = opened(tmp_path, [*said, *data]).flows()
    assert [(flow.paired_by, flow.protocol) for flow in flows] == expected
    assert slip or [(flow.a.qp, flow.b.qp) for flow in flows] == [(0x21, 0x31), (0x22, 0x32)]


# ncclIbSendFifo, as its releases have had it: address, size, keys, requests, tag and index
FIFOS = {
    "one key": lambda at, key, index: struct.pack("<QiIIIQ", at, 4096, key, 1, 0, index),
    "two keys": lambda at, key, index: struct.pack("@QiIIIIQ24x", at, 4096, key, 0, 1, 0, index),
    "four keys": lambda at, key, index: struct.pack("<QQI12xIIQ16x", at, 4096, key, 1, 0, index),
    "eight keys": lambda at, key, index: struct.pack("<QQI28xIIQ", at, 4096, key, 1, 0, index),
}


@pytest.mark.parametrize("layout", FIFOS)
@pytest.mark.parametrize("slip", [None, "index", "slot", "key", "address", "writer"])
@pytest.mark.parametrize("snaplen", [65535, 128, 90])
def test_nccl_is_known_only_by_the_whole_exchange(tmp_path, layout, slip, snaplen):
    first, second = (FIFOS[layout](0x9000 * index, 77, index + (slip == "index") * index) for index in (1, 2))
    packets = [
        write(first, 0x1000, 5),
        write(second, 0x1000 + len(first) * (1 if slip == "slot" else 8), 5, psn=1),
        write(b"data", 0x12000 + (slip == "address"), 77 + (slip == "key"), slip != "writer", 0x30),
    ]
    frames = [bytes(each) for each in packets]
    records = (struct.pack("<4I", 1, 0, len(each[:snaplen]), len(each)) + each[:snaplen] for each in frames)
    header = struct.pack("<IHH4I", 0xA1B2C3D4, 2, 4, 0, 0, snaplen, 1)
    (tmp_path / "cut.pcap").write_bytes(header + b"".join(records))
    assert labels(ibscope.open(tmp_path / "cut.pcap")) == [None if slip or snaplen < 128 else "nccl"] * 2


@pytest.mark.parametrize("parts", [[MAGIC + b"\4\0\0\0"], [MAGIC, b"\4\0\0\0"]])
def test_only_the_greeting_of_an_nccl_socket_is_read(tmp_path, parts):
    capture = opened(tmp_path, stream(*((0, each) for each in [*parts, bytes(200)])))
    assert protocols(capture) == ["nccl"] * len(parts) + [None]
    assert [each.number for each in capture.packets("nccl.socket == 4")] == [len(parts)]


def test_meaningless_segments_get_no_protocol(tmp_path):
    chance = Random(1)
    alphabets = [range(256), [0, 0, 0, *range(10)], b"0123456789abcdef:\0"]
    with open_writer(tmp_path / "noise.pcap") as writer:
        for size in (4, 8, 12, 28, 52, 59, 68, 104, 108, 148, 152):
            [frame] = map(bytes, stream((0, bytes(size))))
            for port in range(1000 * size, 1000 * size + 900):  # it runs over into the address
                data = bytes(chance.choices(alphabets[port % 3], k=size))
                writer.add(frame[:33] + port.to_bytes(3) + frame[36:54] + data, 1, 0, 0)
    capture = ibscope.open(tmp_path / "noise.pcap")
    assert (len(list(capture.packets("tcp.len > 0"))), list(capture.packets("upper"))) == (9900, [])
