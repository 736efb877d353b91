"""MRC, and the transports that are only named. Packets are laid out here with struct, not with our layers."""

import struct
import zlib
from random import Random

import pytest

import ibscope
from ibscope.capture.writer import open_writer
from ibscope.errors import CaptureError
from support import every_public, made
from support.generating import codes, scenario, written
from support.rewriting import rewritten

HOSTS = bytes([192, 0, 2, 1]), bytes([192, 0, 2, 2])
RETH = struct.pack(">QII", 0x1122334455667788, 0x99AABBCC, 5)
SACK = struct.pack(">HhIHHIBBhQHHI", 0x42, -3, 0xC0DE, 0x11, 0x12, 700, 0, 8, 1, 0b110, 77, 2, 0x85000009)
NACK = struct.pack(">HBBIHHIBBH", 0, 2, 0, 0xC0DE, 0x11, 0x12, 700, 0x20, 0, 77)
PROBE = struct.pack(">IHHHHHH", 0, 31, 0, 0x11, 0x12, 77, 1)


def datagram(port, payload, udp_length=0, back=False):
    source, destination = HOSTS[::-1] if back else HOSTS
    ip = struct.pack(">BBHIBBH", 0x45, 0, 28 + len(payload), 0, 64, 17, 0) + source + destination
    return (
        bytes(12)
        + b"\x08\0"
        + ip
        + struct.pack(">4H", 0xC123, port, udp_length or 8 + len(payload), 0)
        + payload
    )


def mrc(port, opcode, body, qp=0x12, flags=0, second=0, **options):
    pad = -len(body) % 4
    bth = struct.pack(">BBHII", opcode, second | pad << 4, 0xFFFF, qp, flags << 24 | 700)
    frame = datagram(port, bth + body + bytes(pad + 4), **options)[:-4]
    masked = bytearray(frame[14:])
    for at in (1, 8, 10, 11, 26, 27, 32):
        masked[at] = 255
    return frame + zlib.crc32(b"\xff" * 8 + masked).to_bytes(4, "little")


def opened(tmp_path, frames, **options):
    with open_writer(tmp_path / "in.pcap") as writer:
        for index, frame in enumerate(frames):
            writer.add(frame, 1, 1000 * index)
    return ibscope.open(tmp_path / "in.pcap", **options)


def in_srv6(frame, keep=None):
    inner = frame[14:][:keep]
    return bytes(12) + b"\x86\xdd" + struct.pack(">IHBB", 6 << 28, len(inner), 4, 64) + bytes(32) + inner


@pytest.mark.parametrize("port", [4791, 4971])
def test_every_header_on_both_ports(tmp_path, port):
    write = mrc(port, 0xCB, struct.pack(">HHHH", 3, 4, 77, 0x8001) + RETH + b"IMM!hello", flags=0xB0)
    expected = [
        (
            write,
            {
                "mrc.meth.rqmsn": 3,
                "mrc.meth.msn": 4,
                "mrc.tseth.timestamp": 77,
                "rkey": 0x99AABBCC,
                "imm": 0x494D4D21,
                "data.data": b"hello",
                "mrc.retransmission": True,
                "psn": 700,
            },
        ),
        (mrc(port, 0xD1, b"\x1f\0\0\4", 0x11, back=True), {"aeth.msn": 4}),
        (
            mrc(port, 0xDC, SACK, 0x11, back=True),
            {
                "mrc.sack.mark": 2,
                "mrc.sack.answers_probe": True,
                "mrc.sack.bitmap": 6,
                "mrc.sack.out_of_order": 2,
                "mrc.sack.penalty": 5,
                "mrc.sack.received": 9,
            },
        ),
        (
            mrc(port, 0xDD, NACK, 0x11, back=True, udp_length=1068),
            {"mrc.nack.reason": 2, "mrc.nack.timestamp": 77},
        ),
        (mrc(port, 0xDE, PROBE), {"mrc.probe.probe_id": 31, "mrc.probe.dpdcid": 0x12}),
        (mrc(port, 0xD8, struct.pack(">IIIHH", 0, 0x81, 0, 77, 1), 2), {"mrc.request.ports": 0x81}),
        (
            mrc(port, 0xD9, b"\0\4" + bytes(26) + b"\0\x4d" + bytes(6), 2, back=True),
            {"mrc.response.operation": 1, "mrc.response.timestamp": 77},
        ),
        (in_srv6(write), {"mrc.meth.msn": 4}),
    ]
    capture = opened(tmp_path, [frame for frame, _ in expected])
    for packet, (frame, fields) in zip(capture, expected, strict=True):
        assert {name: packet[name] for name in fields} == fields
        assert (packet["summary.protocol"], packet["icrc.status"]) == ("MRC", "good")
        tree = packet.scapy()
        assert (bytes(tree), tree["MrcBTH"].icrc_status) == (frame, "good")
    assert [(flow.transport, flow.packets) for flow in capture.flows()] == [("mrc", 6), ("mrc", 2)]
    assert codes(capture) == set()


def test_trimming_is_no_fault_but_other_cuts_are_noted(tmp_path):
    whole = mrc(4791, 0xC7, bytes(4) + RETH[:12] + (4096).to_bytes(4) + bytes(1024))
    trimmed = datagram(4791, whole[42:58], udp_length=len(whole) - 34)
    capture = opened(tmp_path, [trimmed, in_srv6(whole, 44), whole])
    assert ["mrc.trimmed" in each for each in capture] == [True, True, False]
    assert (codes(capture), capture.flows()[0].payload_bytes) == (set(), 1024)
    assert codes(opened(tmp_path, [whole[:128]])) == {"capture-truncated"}
    assert "malformed" in codes(opened(tmp_path, [datagram(4791, b"\7" + whole[43:58], len(whole) - 34)]))


def test_other_vendors_opcodes_are_not_passed_off(tmp_path):
    chance = Random(1)
    frames = [
        mrc(port, opcode, chance.randbytes(size), second=0x40)
        for port in (4791, 4971)
        for opcode in range(0xC0, 0x100)
        for size in (0, 4, 8, 16, 20, 24, 28, 36, 64, 1024, 1032, 1048)
        if (port, opcode, size) != (4971, 0xD1, 4)
    ]
    frames += [mrc(4971, 4, b"data"), mrc(4792, 0xDC, SACK)]
    capture = opened(tmp_path, frames)
    assert not list(capture.packets("mrc"))
    assert not list(capture.packets("bth and udp.dstport != 4791"))
    forced = opened(tmp_path, [mrc(4792, 0xD1, bytes(4), second=0x40)], decode_as="udp.port==4792,mrc")
    assert "mrc" in next(iter(forced))


@pytest.mark.parametrize("path", every_public())
def test_no_real_capture_is_taken_for_another_fabric(path):
    assert not list(ibscope.open(path, strict=False).packets("mrc or opa or uet or psp or falcon"))


@pytest.mark.parametrize(
    "fault",
    [{"kind": "drop", "every": 7}, {"kind": "reorder", "every": 3, "by": 5}, {"kind": "ce", "every": 2}],
    ids=lambda fault: fault["kind"],
)
def test_what_mrc_repairs_itself_is_no_finding(tmp_path, fault):
    flow = {
        "protocol": "mrc",
        "qps": 8,
        "size": "4KiB",
        "count": 6,
        "port": 4791,
        "src": "2001:db8::1",
        "dst": "2001:db8::2",
    }
    capture = written(tmp_path, scenario(fault, **flow))
    assert codes(capture) == set()
    totals = [
        (each.transport, each.paired_by, each.messages.write, each.payload_bytes) for each in capture.flows()
    ]
    assert totals == [("mrc", "psn", 6, 6 * 4096)] * 8


def test_a_bad_icrc_and_a_refusal_are_still_findings(tmp_path):
    assert codes(written(tmp_path, scenario({"kind": "bad-icrc", "packet": 2}, protocol="mrc"))) == {
        "bad-icrc"
    }
    story = [mrc(4971, 0xCA, bytes(4) + RETH + b"hello"), mrc(4971, 0xD1, b"\x62\0\0\0", 0x11, back=True)]
    [finding] = opened(tmp_path, story).diagnose().findings
    assert (finding.code, finding.summary.startswith("192.0.2.2 refused PSN 700, ")) == (
        "nak-remote-access",
        True,
    )
    assert "does not show" not in finding.summary


def test_anonymising_hides_every_name_and_keeps_the_story(tmp_path):
    flow = {
        "protocol": "mrc",
        "size": "4KiB",
        "count": 3,
        "rkey": 0x5EC2E751,
    }
    before = written(tmp_path, scenario(**flow))
    after = ibscope.open(rewritten(tmp_path / "made.pcapng", tmp_path, "--anonymize --key k"))
    headers = [b"".join(each.data[:-4] for each in capture) for capture in (before, after)]
    for secret in (*HOSTS, bytes.fromhex("5ec2e751"), bytes(range(32, 48))):
        assert (secret in headers[0], secret in headers[1]) == (True, False), secret
    told = [
        [(each["opcode"], each["icrc.status"], "mrc.trimmed" in each) for each in capture]
        for capture in (before, after)
    ]
    assert told[0] == told[1]
    assert (len(after.flows()), codes(after)) == (1, set())
    with pytest.raises(CaptureError, match="MRC"):
        rewritten(made("mrc"), tmp_path, "--shift-psn 5")


def psp(next_header, clear_words, inner):
    return datagram(1000, bytes([next_header, 1, clear_words, 1]) + bytes(12) + inner + bytes(40))


@pytest.mark.parametrize(
    ("frame", "name", "words"),
    [
        (datagram(4793, b"\xff" * 56), "UDP", "Offloaded"),
        (psp(252, 1, b"\x10"), "Falcon", "1 packet of Falcon"),
        (psp(252, 0, b"\x10"), "PSP", "1 packet of PSP"),
        (psp(252, 1, b"\x45"), "PSP", "1 packet of PSP"),
        (psp(6, 1, b"\x10"), "PSP", "1 packet of PSP"),
        (datagram(1000, bytes(56)), "UDP", "Offloaded"),
    ],
)
def test_a_transport_that_is_only_named(tmp_path, frame, name, words):
    capture = opened(tmp_path, [frame])
    [packet], [finding] = capture.packets(name.lower()), capture.diagnose().findings
    assert (packet["summary.protocol"], finding.code) == (name, "capture-no-rdma")
    assert words in finding.summary
