"""SMB Direct and SMB2."""

import json
import struct

import pytest

import ibscope
from ibscope.traffic.endpoints.verbs import Work
from support import made, public, run, tshark_fields
from support.craft import opened, pcap
from support.differential import compare
from support.generating import codes, scenario, written
from support.scripted import CLIENT, SERVER, only, storage, talk, words

CREATE, READ, WRITE, LOCK, CANCEL, ECHO, FIND, NOTIFY, BREAK = 5, 8, 9, 10, 12, 13, 14, 15, 18
PENDING, END_OF_FILE, DISK_FULL = 0x103, 0xC0000011, 0xC000007F


def test_the_real_capture_decodes_in_full():
    path = public("iwarp-smb-direct")
    capture = ibscope.open(path)
    assert [each.code for each in capture.diagnose().findings if each.severity != "note"] == []
    assert [each.number for each in capture.packets("smb_direct")] == [
        each.number for each in capture.packets("ddp.msn")
    ]
    asked, answered = (
        [
            number
            for each in capture.packets(f"smb2.flags.response == {side}")
            for number in each.values("smb2.msg_id")
        ]
        for side in (0, 1)
    )
    assert asked == answered == list(range(12))
    assert sum(each["count"] for each in storage(capture).values()) == 12
    # tshark skips frame 23's second fragment, and takes frame 28 for it. The answers show that it is wrong.
    equal, differences = compare(path, prefixes=["smb"])
    assert ({each.packet.number for each in differences}, len(equal) >= 26) == ({23, 28}, True)


def test_tshark_reads_the_same_values():
    equal, differences = compare(made("smb-direct"), prefixes=["smb"])
    assert ([each[:3] for each in differences], len(equal) >= 28) == ([], True)
    for name in ("read", "write"):
        rows = tshark_fields(
            made("smb-direct"), ["smb2.file_offset", f"smb2.{name}_length"], "-Y", f"smb2.{name}_length"
        )
        assert [tuple(map(int, row)) for row in rows] == [
            (each[f"smb2.{name}.offset"], each[f"smb2.{name}.length"])
            for each in ibscope.open(made("smb-direct")).packets(f"smb2.{name}.length")
        ]


def smb2(command, number, body=bytes(56), status=None, following=0):
    fields = b"\xfeSMB", 64, 1, status or 0, command, 1, status is not None, following, number
    return struct.pack("<4sHHIHHIIQ32x", *fields) + body


def direct(data, remaining=0):
    return struct.pack("<HH4xIII4x", 255, 1, remaining, 24, len(data)) + data


def fragments(side, data, size=1340):
    return [
        (side, direct(data[at : at + size], max(len(data) - at - size, 0)))
        for at in range(0, len(data), size)
    ]


def ask(command, number, body=bytes(56)):
    return CLIENT, direct(smb2(command, number, body))


def answer(command, number, status=0):
    return SERVER, direct(smb2(command, number, status=status))


def read(offset, flags=0, channel=0, info=(0, 0), buffers=b""):
    return struct.pack("<HBBIQ20xI4xHH", 49, 0, flags, 512, offset, channel, *info) + buffers


def test_what_healthy_servers_do_is_no_finding(tmp_path):
    capture = talk(
        tmp_path,
        *(ask(NOTIFY, 1), answer(NOTIFY, 1, PENDING)),
        *(ask(READ, 2, read(0)), answer(READ, 2, PENDING)),  # of a pipe
        *(
            ask(CREATE, 3),
            answer(CREATE, 3, PENDING),
            answer(BREAK, 2**64 - 1),
            30,
            answer(CREATE, 3, 0xC0000043),
        ),
        *(ask(LOCK, 4), answer(LOCK, 4, PENDING), 5, ask(CANCEL, 4), answer(LOCK, 4, 0xC0000120)),
        *(ask(READ, 5, read(512)), answer(READ, 5, END_OF_FILE)),
        *(ask(READ, 6, read(512, flags=2)), (SERVER, direct(b"\xfcSMB" + bytes(40)))),
        *((CLIENT, direct(b"\xfdSMB" + bytes(100))), 2, (CLIENT, struct.pack("<HH16x", 256, 256))),
    )
    assert codes(capture) == set()
    assert {name: each["count"] for name, each in storage(capture).items()} == {
        "Create": 1,
        "Lock": 1,
        "Read": 1,
    }
    assert words(capture, "smb_direct")[-3:] == ["Compressed SMB3", "Encrypted SMB3", "Credits=256"]


def test_an_interim_answer_does_not_end_a_command(tmp_path):
    capture = talk(tmp_path, ask(READ, 1, read(512)), answer(READ, 1, PENDING), 2, answer(READ, 1, DISK_FULL))
    assert only(capture, "storage-error").details["status"] == "STATUS_DISK_FULL"
    assert only(capture, "storage-slow").details["target_ns"] > 2e9


def test_a_compound_too_long_to_keep_is_neither_malformed_nor_hung(tmp_path):
    asked = smb2(FIND, 1, following=120) + smb2(ECHO, 2)
    answered = smb2(FIND, 1, bytes(70_000), 0, 70_064) + smb2(ECHO, 2, status=0)
    capture = talk(tmp_path, (CLIENT, direct(asked)), *fragments(SERVER, answered), 2, ask(ECHO, 3), mtu=2048)
    assert (codes(capture), words(capture, "smb2")[1]) == (set(), "Query Directory Response ID=1")


def test_each_command_of_a_compound_keeps_its_own_buffers(tmp_path):
    def one(number, **rest):
        return smb2(READ, number, read(0, 0, 1, (112, 16), struct.pack("<QII", 0, number, 512)), **rest)

    capture = talk(
        tmp_path,
        (CLIENT, direct(one(1, following=128) + one(2))),
        (SERVER, Work("write", 512, bytes(512), key=1)),
        answer(READ, 1),
        answer(READ, 2),
    )
    listed = json.loads(run("report", tmp_path / "made.pcapng", "--each", "--json").stdout)["storage"]["each"]
    assert [bool(each["transfer_frames"]) for each in listed] == [True, False]
    assert list(next(capture.packets("smb2")).values("smb2.buffer.key")) == [1, 2]


@pytest.mark.parametrize("where", ["before", "after"])
def test_fragments_that_are_lost_and_repeated_make_each_message_once(tmp_path, where):
    for packet in range(5, 14):
        drop = {"kind": "drop", "packet": packet, "where": where}
        capture = written(
            tmp_path, scenario(drop, protocol="smb-direct", op="write", size=3072, count=3, depth=1)
        )
        assert (storage(capture)["Write"]["count"], list(capture.packets("malformed"))) == (3, [])


@pytest.mark.parametrize(
    "lying",
    [
        [direct(smb2(ECHO, 1))[:-8]],
        [direct(smb2(ECHO, 1, following=4096))],
        [direct(smb2(ECHO, 1, following=8))],
        [direct(smb2(READ, 1, read(0, 0, 1, (112, 0xFFF0))))],
        [direct(smb2(CREATE, 1, bytes(44) + struct.pack("<HH8x", 120, 500)))],
        [data for _, data in fragments(CLIENT, smb2(ECHO, 1, following=4096), 100)],
    ],
    ids=["data", "next", "overlap", "descriptors", "name", "fragmented"],
)
def test_a_length_that_lies_costs_one_packet(tmp_path, lying):
    capture = talk(tmp_path, *[ask(ECHO, 0)] * 3, *((CLIENT, each) for each in lying), ask(ECHO, 2))
    *_, bad, after = capture.packets("smb_direct")
    assert [each.number for each in capture.packets("malformed")] == [bad.number]
    assert (bad["smb_direct.requested"], after["smb2.msg_id"]) == (255, 2)


@pytest.mark.parametrize(("snap", "places"), [(200, []), (256, ["fabric"])])
def test_a_write_whose_buffer_is_cut_off_is_not_the_servers_fault(tmp_path, snap, places):
    flow = {"protocol": "smb-direct", "op": "write", "size": 32768, "mtu": 4096, "count": 2, "depth": 1}
    packets = list(written(tmp_path, scenario(tables={"link": {"speed": "1M"}}, **flow)))
    times = [each.time_ns for each in packets]
    snapped = opened(pcap([each.data for each in packets], snap=snap, nanoseconds=True, times=times))
    slow = [each for each in snapped.diagnose().findings if each.code == "storage-slow"]
    assert [each.details["where"] for each in slow] == places
