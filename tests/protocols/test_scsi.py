"""SCSI over iSER and SRP."""

import struct

import pytest

import ibscope
from ibscope.layers.srp import SRPLoginRejection
from support import made, tshark_fields
from support.differential import compare
from support.generating import codes
from support.scripted import CLIENT, SERVER, only, storage, talk, words

# Printed once by a C program that filled in the structs of Linux 6.1's include/scsi/srp.h.
_HEX = {
    "login": (
        "0000000000000000112233445566778800002044000000000006810000500000696e69746961746f722d706f72742d31"
        "7468652d7461726765742d706f727432"
    ),
    "rdma_login": (
        "11223344556677880006810000002044696e69746961746f722d706f72742d317468652d7461726765742d706f727432"
        "0050000000000000"
    ),
    "accept": (
        "c00000000000008011223344556677880000204400000400000680000000000000000000000000000000000000000000"
        "00000000"
    ),
    "reject": "c200000000010006112233445566778800000000000000000006000000000000",
    "direct": (
        "020000000001000011223344556677880000000000030000000000000001000028000000123400000800000000000000"
        "000000000000700000000abc00001000"
    ),
    "indirect": (
        "02000000002002001122334455667788000000000000000000000000000000008a000000000100000000000000030000"
        "000000000000900000000def0000002000000600000000000000a0000000000100000200000000000000b00000000002"
        "00000400"
    ),
    "immediate": (
        "02000000003000001122334455667788000000000000000000000000000000002a000000000900000100000000000000"
        "00000200"
    ),
    "response": "c10000000000000211223344556677880000220200000005000010000000000800000000",
    "task": (
        "0100000000000000112233445566778800000000000300000000000000000800000000000000004d0000000000000000"
    ),
    "credit": "81000000000000091122334455667788",
}
SRP = {name: bytes.fromhex(text) for name, text in _HEX.items()}
TAG = 0x1122334455667788
READ, WRITE, TEST_UNIT_READY, SYNCHRONIZE_CACHE, REPORT_OPCODES = 0x28, 0x2A, 0x00, 0x35, 0xA3


def values(packet, names):
    return [packet[f"srp.{name}"] for name in names.split()]


@pytest.mark.parametrize(("login", "flow"), [("login", {"service": 0x2C903}), ("rdma_login", {"port": 7})])
def test_both_of_the_kernels_logins(tmp_path, login, flow):
    capture = talk(tmp_path, (SERVER, SRP["credit"]), private=(SRP[login], SRP["accept"]), **flow)
    request, reply, credit = capture.packets("srp")
    assert values(request, "tag max_request formats flags immediate_offset initiator target") == [
        *(TAG, 8260, 6, 0x81, 80),
        *(b"initiator-port-1", b"the-target-port2"),
    ]
    assert values(reply, "tag credits max_request max_response formats flags") == [
        TAG,
        128,
        8260,
        1024,
        6,
        0x80,
    ]
    assert values(credit, "opcode tag value") == [0x81, TAG, 9]
    rejection = SRPLoginRejection(SRP["reject"])
    assert (rejection.reason, rejection.tag, rejection.formats) == (0x10006, TAG, 6)


def test_the_kernels_commands_and_responses_without_a_login(tmp_path):
    failed = (SERVER, SRP["response"] + bytes([0x72, 3, 0x11, 0, 0, 0, 0, 0]))
    commands = SRP["direct"], SRP["indirect"], SRP["immediate"].ljust(80 + 512, b"\0")
    capture = talk(
        tmp_path, *(step for each in commands for step in ((CLIENT, each), failed)), (CLIENT, SRP["task"])
    )
    direct, response, indirect, _, immediate, _, task = capture.packets("srp")
    assert values(direct, "tag lun attribute buffer.address buffer.key buffer.length") == [
        TAG,
        3 << 48,
        1,
        0x7000,
        0xABC,
        4096,
    ]
    assert values(indirect, "table.address table.key table.length table.total") == [0x9000, 0xDEF, 32, 1536]
    assert [list(indirect.values(f"srp.buffer.{name}")) for name in ("address", "key", "length")] == [
        [0xA000, 0xB000],
        [1, 2],
        [512, 1024],
    ]
    assert [(each["scsi.lba"], each["scsi.blocks"]) for each in (direct, indirect, immediate)] == [
        (0x1234, 8),
        (1 << 32, 3),
        (9, 1),
    ]
    assert values(response, "tag credits residuals out_residual in_residual") == [TAG, 2, 8, 5, 4096]
    assert values(task, "lun function task") == [3 << 48, 8, 77]
    assert {name: (each["bytes"], each["errors"]) for name, each in storage(capture).items()} == {
        "Read(10)": (4096, 1),
        "Write(16)": (1536, 1),
        "Write(10)": (512, 1),
    }


def test_tshark_reads_the_same_iser():
    equal, differences = compare(made("iser"), prefixes=["iser", "iscsi", "scsi"])
    assert ([each[:3] for each in differences], len(equal) >= 19) == ([], True)
    names = ["scsi_sbc.rdwr10.lba", "scsi_sbc.rdwr10.xferlen"]
    assert [tuple(map(int, row)) for row in tshark_fields(made("iser"), names, "-Y", names[0])] == [
        (each["scsi.lba"], each["scsi.blocks"]) for each in ibscope.open(made("iser")).packets("scsi.lba")
    ]


def pdu(opcode, tag=1, third=0, fourth=0, rest=b"", data=b"", flags=0x80):
    header = struct.pack(">4BI8xI28s", opcode, flags, third, fourth, len(data), tag, rest)
    return b"\x10" + bytes(27) + header + data


def command(opcode, tag=1):
    return CLIENT, pdu(0x01, tag, rest=bytes(12) + bytes([opcode]))


def response(status=0, sense=None, failure=0):
    data = b"" if sense is None else struct.pack(">HBxB4xB4xH4x", 18, 0x70, sense >> 16, 10, sense & 0xFFFF)
    return SERVER, pdu(0x21, 1, failure, status, data=data)


def test_what_healthy_disks_answer_is_no_finding(tmp_path):
    answers = [
        (READ, response(2, 0x062900)),  # a unit attention
        (READ, response(2, 0x011800)),  # a recovered error
        (READ, response(2, 0x02040B)),  # a standby path
        (WRITE, response(0x28)),
        (WRITE, response(0x08)),
        (READ, response(0x18)),
        (TEST_UNIT_READY, response(2, 0x023A00)),
        (REPORT_OPCODES, response(2, 0x052400)),
        (0x89, response(2, 0x0E1D00)),  # a lock that another host holds
    ]
    steps = [step for opcode, answer in answers for step in (command(opcode), answer)]
    pings = [(SERVER, pdu(0x20, 0xFFFFFFFF)), (CLIENT, pdu(0x00, 0xFFFFFFFF))]
    capture = talk(tmp_path, *steps, command(SYNCHRONIZE_CACHE), 5, response(), *pings, port=3260)
    assert (codes(capture), sum(each["count"] for each in storage(capture).values())) == (set(), 10)


@pytest.mark.parametrize(
    ("asked", "answer", "status"),
    [
        (
            command(READ),
            response(2, 0x052100),
            "Check Condition (Illegal Request: logical block address out of range)",
        ),
        (command(WRITE), response(2, 0x072707), "Check Condition (Data Protect: space allocation failed)"),
        (command(WRITE), response(0x18), "Reservation Conflict"),
        (
            command(SYNCHRONIZE_CACHE),
            response(2, 0x04EE01),
            "Check Condition (Hardware Error: ASC 0xee, ASCQ 0x01)",
        ),
        (command(READ), response(failure=1), "Target failure (response 0x01)"),
        ((CLIENT, pdu(0x43)), (SERVER, pdu(0x23, rest=bytes(16) + b"\2\1")), "Authentication failure"),
    ],
)
def test_real_failures_are_named(tmp_path, asked, answer, status):
    assert only(talk(tmp_path, asked, answer), "storage-error").details["status"] == status


def test_isers_hello_and_task_management(tmp_path):
    steps = (
        (CLIENT, b"\x20\xaa\0\x10" + bytes(24)),
        (SERVER, b"\x31\xaa\0\0" + bytes(24)),
        (CLIENT, pdu(0x42, flags=0x85)),
    )
    capture = talk(tmp_path, *steps, port=3260)
    assert words(capture, "iser") == [
        "Hello",
        "Hello Reply (rejected)",
        "Task Management ITT=0x1 Logical Unit Reset",
    ]


def lie(message, at, value):
    return message[:at] + value + message[at + len(value) :]


@pytest.mark.parametrize(
    ("sound", "lying"),
    [
        (SRP["indirect"], lie(SRP["indirect"], 6, b"\xff")),
        (SRP["direct"], lie(SRP["direct"], 31, b"\xfc")),
        (SRP["direct"], SRP["immediate"]),
        (SRP["direct"], SRP["response"]),
        (command(READ)[1], lie(command(READ)[1], 33, b"\xff\xff\xff")),
        (command(READ)[1], lie(response(2, 0)[1], 76, b"\xff\xff")),
    ],
    ids=["descriptors", "cdb", "immediate", "srp-sense", "data", "iser-sense"],
)
def test_a_count_that_lies_costs_one_packet(tmp_path, sound, lying):
    capture = talk(tmp_path, *((CLIENT, each) for each in [*[sound] * 3, lying, sound]))
    rest = list(capture.packets("upper"))[3:]
    assert ([each.number for each in capture.packets("malformed")], len(rest)) == ([rest[0].number], 2)
