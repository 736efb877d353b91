"""RPC-over-RDMA and NFS."""

import re
import struct
from pathlib import Path

import pytest

import ibscope
from ibscope.wire import nfs
from support import made, tool
from support.differential import shared_names
from support.generating import codes
from support.scripted import CLIENT, SERVER, only, storage, talk, words


def theirs(path, names, shown):
    """tshark needs a second pass to put a write chunk back into its reply."""
    options = [word for name in names for word in ("-e", name)]
    lines = tool("tshark", "-2", "-r", path, "-Y", shown, "-T", "fields", *options).splitlines()
    return [
        [[int(each, 0) for each in cell.split(",") if each] for cell in line.split("\t")] for line in lines
    ]


def ours(capture, names, shown):
    return [[list(each.values(name)) for name in names] for each in capture.packets(shown)]


@pytest.mark.parametrize("name", ["nfs3", "nfs4"])
def test_tshark_reads_the_same_values(name):
    capture, path = ibscope.open(made(name)), made(name)
    transport, rest = shared_names("rpcordma."), shared_names("rpc.", "nfs.")
    assert ours(capture, transport, "rpcrdma.xid") == theirs(path, transport, "rpcordma.xid")
    # It shows a call that has a read chunk later, when the chunk has come.
    assert sorted(ours(capture, rest, "rpc")) == sorted(theirs(path, rest, "rpc"))
    assert theirs(path, ["frame.number"], "_ws.malformed") == []
    own = ["rpc.xid", "rpc.call.procedure", "nfs.io.offset", "nfs.io.count"]
    length = ["nfs.count3"] if name == "nfs3" else ["nfs.count4", "nfs.write.data_length"]
    rows = theirs(path, ["rpc.xid", "rpc.procedure", f"nfs.offset{name[-1]}", *length], "rpc.msgtyp == 0")
    assert sorted(ours(capture, own, "rpc.call")) == sorted(
        [*row[:3], [count for cell in row[3:] for count in cell]] for row in rows
    )


def test_the_names_are_wiresharks():
    rows = re.findall(r"^V\t(nfs\.\w+)\t(\w+)\t(\w+)$", tool("tshark", "-G", "values"), re.MULTILINE)
    known = {(field, int(number, 0)): name for field, number, name in rows}
    assert all(known["nfs.procedure_v3", number] == name for number, name in nfs.PROCEDURES.items())
    differing = {
        known["nfs.opcode", number]
        for number, name in nfs.OPERATIONS.items()
        if known["nfs.opcode", number] != name
    }
    assert differing <= {"GETDEVINFO", "GETDEVLIST", "WANT_DELEG"}  # which it shortens


def test_the_statuses_are_the_kernels():
    header = Path("/usr/include/linux/nfs.h")
    if not header.exists():
        pytest.skip("linux-libc-dev is not installed")
    known = dict(re.findall(r"NFSERR_(\w+) = (\d+)", header.read_text()))
    shared = known.keys() & nfs.STATUS.keys()
    assert len(shared) > 60
    assert {name: int(known[name]) for name in shared} == {name: nfs.STATUS[name] for name in shared}


def xdr(*items):
    """Numbers are words, text is counted and padded, and bytes stay as they are."""
    return b"".join(
        (
            struct.pack(">I", each)
            if isinstance(each, int)
            else xdr(len(each), each.encode(), bytes(-len(each) % 4))
            if isinstance(each, str)
            else each
        )
        for each in items
    )


def call(procedure, *arguments, xid=7, version=3, program=100003, credential=(0, 0), reads=()):
    return CLIENT, xdr(
        xid, 1, 32, 0, *reads, 0, 0, 0, xid, 0, 2, program, version, procedure, *credential, 0, 0, *arguments
    )


def reply(*results, xid=7, state=0):
    return SERVER, xdr(xid, 1, 32, 0, 0, 0, 0, xid, 1, 0, 0, 0, state, *results)


def compound(*operations, **options):
    items = [item for name, *rest in operations for item in (nfs.V4[name], *rest)]
    return call(1, "", 2, len(operations), *items, version=4, **options)


STATEID, CHANGE, HANDLE, RANGE = bytes(16), bytes(20), "handle", xdr(0, 0, 4)
SIZE = xdr(1, 0x10, 8, 0, 0)  # a bitmap, and that attribute
OWNER = xdr(0, 1, 0, 0, 1, "owner")
# An operation, its arguments and its results, by RFC 7530, 7862 and 8881.
OPERATIONS = [
    ("SEQUENCE", bytes(32), bytes(36)),
    ("PUTFH", HANDLE, b""),
    *((name, b"", b"") for name in ("PUTROOTFH", "PUTPUBFH", "SAVEFH", "RESTOREFH", "LOOKUPP")),
    ("ACCESS", 1, bytes(8)),
    ("CLOSE", bytes(20), STATEID),
    ("COMMIT", RANGE, bytes(8)),
    ("CREATE", xdr(2, "dir", SIZE), xdr(CHANGE, 1, 0x10)),
    ("CREATE", xdr(5, "there", "link", SIZE), xdr(CHANGE, 0)),
    ("CREATE", xdr(3, 8, 1, "sda", SIZE), xdr(CHANGE, 0)),
    ("DELEGRETURN", STATEID, b""),
    ("GETATTR", xdr(1, 0x10), SIZE),
    ("GETFH", b"", HANDLE),
    ("LINK", "a", CHANGE),
    ("REMOVE", "a", CHANGE),
    ("RENAME", xdr("a", "bb"), CHANGE * 2),
    ("RENEW", bytes(8), b""),
    ("VERIFY", SIZE, b""),
    ("SETATTR", STATEID + SIZE, xdr(1, 0x10)),
    *(
        ("OPEN", xdr(OWNER, *how), xdr(STATEID, CHANGE, 0, 1, 0x10, 0))
        for how in [
            (0, 4),
            (0, 1, 0),
            (0, 2, STATEID, "a"),
            (1, 1, SIZE, 0, "a"),
            (1, 2, 1, 2, 0, "a"),
            (1, 3, 1, 2, SIZE, 0, "a"),
        ]
    ),
    ("OPEN_CONFIRM", bytes(20), STATEID),
    ("OPEN_DOWNGRADE", bytes(28), STATEID),
    ("READ", STATEID + RANGE, xdr(1, "abc")),
    ("WRITE", xdr(STATEID, 0, 0, 2, "abcde"), bytes(16)),
    ("ALLOCATE", bytes(32), b""),
    ("CLONE", bytes(56), b""),
]
ARGUMENTS_ONLY = [
    ("READDIR", bytes(24), 1, 0x10),
    ("SEEK", bytes(28)),
    ("READ_PLUS", STATEID, RANGE),
    ("SECINFO", "a"),
    ("SETCLIENTID_CONFIRM", bytes(16)),
    ("DESTROY_CLIENTID", bytes(8)),
    *((name, STATEID) for name in ("DESTROY_SESSION", "FREE_STATEID")),
    *((name, 0) for name in ("OPENATTR", "RECLAIM_COMPLETE", "SECINFO_NO_NAME")),
    ("GETFH",),
]


def test_tshark_finds_the_same_operations_in_long_compounds(tmp_path):
    results = [item for name, _, result in OPERATIONS for item in (nfs.V4[name], 0, result)]
    steps = compound(*(each[:2] for each in OPERATIONS)), reply(0, "", len(OPERATIONS), *results)
    capture = talk(tmp_path, *steps, compound(*ARGUMENTS_ONLY, xid=8), mtu=4096)
    expected = [[[nfs.V4[name] for name, *_ in each]] for each in (OPERATIONS, OPERATIONS, ARGUMENTS_ONLY)]
    assert ours(capture, ["nfs.opcode"], "nfs") == expected
    assert theirs(tmp_path / "made.pcapng", ["nfs.opcode"], "nfs") == expected


def test_the_walk_goes_past_moved_data_and_stops_at_what_it_does_not_know(tmp_path):
    write, chunk = ("WRITE", STATEID, 0, 0, 2, 8192), (1, 100, 0xABC, 8192, 0, 0)
    capture = talk(
        tmp_path,
        compound(("PUTFH", HANDLE), write, ("GETATTR", 0), reads=chunk),
        compound(("PUTFH", HANDLE), ("LAYOUTGET", b"\xff" * 40), ("GETATTR", 0), xid=8),
    )
    assert words(capture, "nfs") == [
        "Call XID=0x7 NFSv4.2 PUTFH WRITE Offset=0 Count=8192 GETATTR",
        "Call XID=0x8 NFSv4.2 PUTFH LAYOUTGET",
    ]
    assert codes(capture) == set()


def test_kerberos_is_read_unless_it_encrypts(tmp_path):
    def signed(service, *arguments):
        return call(3, *arguments, xid=service, credential=(6, 24, 1, 0, 9, service, "ctx"))

    steps = (
        signed(2, 24, 9, HANDLE, "file"),
        reply(12, 9, 2, 0, xid=2),
        signed(3, b"\xff" * 40),
        reply(5, xid=3),
    )
    capture = talk(tmp_path, *steps)
    assert words(capture, "rpc") == [
        'Call XID=0x2 NFSv3 LOOKUP "file"',
        "Reply XID=0x2 NFSERR_NOENT",
        "Call XID=0x3 NFSv3 LOOKUP",
        "Reply XID=0x3",
    ]
    assert codes(capture) == set()


def test_what_healthy_servers_do_is_no_finding(tmp_path):
    read = compound(("PUTFH", HANDLE), ("READ", STATEID, RANGE))
    statuses = [nfs.STATUS[name] for name in ("DELAY", "GRACE", "STALE", "ACCESS", "OLD_STATEID", "NOTSUPP")]
    capture = talk(
        tmp_path,
        *(step for status in statuses for step in (read, reply(status, "", 1, 22, status))),
        *(compound(("SEEK", bytes(28))), reply(6, "", 1, 69, 6)),  # no data after that offset
        *(call(0, program=100227), reply(state=1)),
        *(call(21, HANDLE, RANGE), 4, reply(0)),
        *(call(17, HANDLE, xid=9), (SERVER, xdr(9, 1, 32, 1, 0, 0, 1, 1, 0xABC, 900, 0, 0))),  # a long reply
        *((CLIENT, xdr(10, 1, 32, 1, 1, 0, 0xABC, 2000, 0, 0, 0, 0, 0)), reply(0, xid=10)),  # a long call
        (SERVER, call(1, xid=11, version=1, program=0x40000000)[1]),
        3,
        (CLIENT, reply(5, xid=11)[1]),
    )
    assert codes(capture) == set()
    assert {name: each["count"] for name, each in storage(capture).items()} == {
        "NFSv4 READ": 6,
        **dict.fromkeys(["NFSv4 SEEK", "other call", "NFSv3 COMMIT", "NFSv3 READDIRPLUS", "long call"], 1),
    }


@pytest.mark.parametrize(
    ("answer", "status"),
    [
        (reply(28), "NFSERR_NOSPC"),
        (reply(state=4), "RPC GARBAGE_ARGS"),
        ((SERVER, xdr(7, 1, 32, 4, 2)), "RDMA_ERROR ERR_CHUNK"),
    ],
)
def test_failures_of_each_layer_are_named(tmp_path, answer, status):
    found = only(talk(tmp_path, call(8, HANDLE, "new"), answer, port=20049), "storage-error")
    assert found.details == {"protocol": "rpcrdma", "command": "NFSv3 CREATE", "status": status}


@pytest.mark.parametrize(
    "lying",
    [
        xdr(7, 1, 32, 0, 0, 1, 0xFFFFFFFF, bytes(64)),
        call(3, HANDLE, 0xFFFFFFFF, bytes(8))[1],
        call(1, HANDLE, credential=(1, 0xFFFFFF00))[1],
        call(1, "", 1, 0xFFFFFFFF, 10, 10, version=4)[1],
        compound(("GETATTR", 0x40000000, 0))[1],
        call(7, HANDLE, RANGE, 2, 4096, bytes(8))[1],
    ],
    ids=["segments", "name", "credential", "operations", "bitmap", "data"],
)
def test_a_count_that_lies_costs_one_packet(tmp_path, lying):
    capture = talk(tmp_path, *[call(0)] * 3, (CLIENT, lying), call(0))
    rest = list(capture.packets("upper"))[3:]
    assert ([each.number for each in capture.packets("malformed")], len(rest)) == ([rest[0].number], 2)
