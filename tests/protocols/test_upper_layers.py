"""What holds for every protocol above the transport."""

from random import Random

import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether

import ibscope
from ibscope.analysis.passes import Passes
from ibscope.capture import constants as record
from ibscope.capture.store import Store
from ibscope.capture.writer import open_writer
from ibscope.decode import constants as slot
from ibscope.decode import kinds
from ibscope.decode.decode_as import PortRules
from ibscope.decode.dispatch.catalog import protocols
from ibscope.decode.dispatch.protocol import SENDS
from ibscope.decode.index import CaptureIndex
from ibscope.layers import BTH
from ibscope.report.packets import detailed
from ibscope.traffic.generate.registry import protocol_generators
from support import every_public, made, run
from support.generating import BUILT_IN, WITH_PROTOCOL, codes, scenario, written

ON_SENDS = {each.name for each in protocols() if each.name and each.rides == SENDS}
WITH_UPPER_LAYER = [*WITH_PROTOCOL, "ipoib-bring-up", "ipoib-join-failed"]
_COLUMNS = [record.START, record.CAPTURED, record.LENGTH, record.TIME, record.LINK]
SIZES = [4, 8, 12, 16, 20, 24, 28, 32, 36, 44, 48, 52, 64, 76, 96, 128, 256, 1024]


def carried(capture):
    return {name for packet in capture.packets("upper") for name in packet.values("upper")}


def test_every_protocol_that_can_be_generated_has_a_built_in_scenario():
    assert {flow.protocol for each in BUILT_IN.values() for flow in each.flows} >= set(protocol_generators())


@pytest.mark.parametrize("path", every_public())
def test_no_real_capture_gets_a_wrong_protocol(path):
    capture = ibscope.open(path, strict=False)
    expected = (
        {"smb-direct"} if "smb-direct" in path.name else {"ipoib"} if "cm-ipoib" in path.name else set()
    )
    assert carried(capture) & ON_SENDS == expected & ON_SENDS
    assert not [each.number for each in capture.packets("upper and malformed")]


@pytest.mark.parametrize("content", ["random", "sparse", "zero", "counter"])
def test_meaningless_payloads_get_no_protocol(tmp_path, content):
    chance = Random(content)
    draw = {
        "random": chance.randbytes,
        "sparse": lambda size: bytes(chance.randrange(256) * (chance.random() < 0.4) for _ in range(size)),
        "zero": bytes,
        "counter": lambda size: bytes(at & 255 for at in range(size)),
    }[content]
    with open_writer(tmp_path / "noise.pcap") as writer:
        for size in SIZES:
            ether = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
            frame = bytes(ether / IP(src="192.0.2.1", dst="192.0.2.2") / UDP() / BTH(opcode=4) / bytes(size))
            for qp in range(2 + 1000 * size, 1002 + 1000 * size):
                writer.add(frame[:47] + qp.to_bytes(3) + frame[50:54] + draw(size) + frame[-4:], 1, 0, 0)
    assert carried(ibscope.open(tmp_path / "noise.pcap")) == set()


@pytest.mark.parametrize("port", [445, 3260, 4420, 5445, 18634, 20049])
@pytest.mark.parametrize("flow", [{"cm": True}, {"carrier": "iwarp"}], ids=["cm", "iwarp"])
def test_another_program_on_a_known_port_is_left_alone(tmp_path, port, flow):
    capture = written(
        tmp_path, scenario(**flow, port=port, op="send", size=SIZES, count=40, payload="random")
    )
    assert not list(capture.packets("upper and not mad"))
    assert codes(capture) == set()


@pytest.mark.parametrize("name", WITH_UPPER_LAYER)
def test_chunks_read_again_in_any_order_show_the_same(name):
    whole = Passes(made(name))
    expected = [line for batch in whole.batches() for line in detailed(batch, True, False).tolist()]
    index = CaptureIndex(Store(made(name), 700), PortRules())
    list(index.store.fill()), list(index.build())
    again = [
        detailed(index.scan(chunk), True, False).tolist() for chunk in reversed(range(index.chunk_count))
    ]
    assert "".join(line for lines in reversed(again) for line in lines) == "".join(expected)
    assert Passes(made(name), chunk_bytes=700).diagnose() == whole.diagnose()


def _spoilt(name, path, change):
    """Writes the scenario's capture with `change(frame, where its upper layer starts)` for each frame."""
    with open_writer(path) as writer:
        for batch in Passes(made(name)).batches():
            for row in range(len(batch)):
                first, size, length, time, link = batch.records.table[row, _COLUMNS].tolist()
                starts = [span[slot.START] - first for span in batch.spans_of(row) if span[0] >= kinds.COUNT]
                frame = bytearray(batch.records.packet(row))
                writer.add(change(frame, min([*starts, size])), link, time, length)
    return ibscope.open(path)


@pytest.mark.parametrize("name", WITH_UPPER_LAYER)
def test_wrong_bytes_and_short_snapshots_break_no_dissector(tmp_path, name):
    chance = Random(name)

    def garble(frame, start):
        for _ in range(chance.choice([0, 1, 1, 4]) if start < len(frame) else 0):
            at = chance.randrange(start, min(start + chance.choice([32, 256]), len(frame)))
            frame[at] = chance.choice([0, 1, 0x7F, 0xFF, chance.randrange(256)])
        return bytes(frame)

    def snap(frame, start):
        return bytes(frame[: start + chance.choice([1, 3, 9, 17, 30, 50, 70, 130, 9000, 9000])])

    for change in (garble, snap) * 4:
        capture = _spoilt(name, tmp_path / "spoilt.pcapng", change)
        for batch in Passes(tmp_path / "spoilt.pcapng").batches():
            assert "dissector failed" not in "".join(detailed(batch, True, False).tolist())
        found = codes(capture)
        assert change is garble or "malformed" not in found


def test_a_length_that_lies_costs_one_packet(tmp_path):
    packets = [each.scapy() for each in ibscope.open(made("nvme"))]
    number = next(
        ibscope.open(made("nvme")).packets("nvme.cmd.opcode == 1 and nvme.cmd.sgl_type == 0")
    ).number
    command = packets[number - 1].lastlayer()
    command.load = command.load[:32] + b"\xff\xff\xff" + command.load[35:]
    ibscope.write(tmp_path / "lying.pcap", packets)
    capture = ibscope.open(tmp_path / "lying.pcap")
    assert [each.number for each in capture.packets("malformed")] == [number]
    assert len(list(capture.packets("nvme"))) == len(list(ibscope.open(made("nvme")).packets("nvme")))
    assert codes(capture) == {"malformed"}


def test_decode_as_forces_a_protocol_and_forbids_one(tmp_path):
    written(tmp_path, scenario(op="send", size=16, count=3, dst_qp=0x20))
    assert carried(ibscope.open(tmp_path / "made.pcapng", decode_as="qp==0x20,nvme")) == {"nvme"}
    assert carried(ibscope.open(tmp_path / "made.pcapng", decode_as="qp==0x21-0x30,nvme")) == set()
    assert carried(ibscope.open(made("nvme"), decode_as="cm.port==4420,data")) == set()
    written(tmp_path, scenario(carrier="iwarp", op="send", size=16, count=3, port=99))
    assert carried(ibscope.open(tmp_path / "made.pcapng", decode_as="tcp.port==99,nvme")) == {"nvme"}
    refused = run("read", made("nvme"), "--decode-as", "qp==1,nvne")
    assert (refused.returncode, refused.stderr.count("\n"), "nvme" in refused.stderr) == (2, 1, True)


def test_read_and_write_payload_is_never_guessed_at():
    for name in WITH_PROTOCOL:
        assert not list(ibscope.open(made(name)).packets("upper and bth.opcode in {6..16}"))
