"""Our endpoints in the place of either host of a real capture.

They are given what that host's owner chose: addresses, QP numbers, first PSNs, CM's ID, keys, and the data.
All else must come out as recorded, bit for bit, but for what understudy.py and the tests here name as free.
"""

import random
import re
import struct
from collections import Counter
from dataclasses import replace
from ipaddress import ip_address

import pytest

from ibscope.traffic.endpoints import cm, rdmap
from ibscope.traffic.endpoints.pacer import Pacer
from ibscope.traffic.endpoints.queue_pair import QueuePair
from ibscope.traffic.endpoints.routes import Route
from ibscope.traffic.endpoints.verbs import Application, Region, Work
from ibscope.traffic.peer.host import Host
from ibscope.traffic.peer.live_faults import Faults
from ibscope.traffic.peer.node import Node
from ibscope.traffic.peer.roles import Job, Refused, Role, program_named
from ibscope.traffic.peer.sessions import CLIENT, SERVER
from ibscope.traffic.peer.tcp_sessions import IwarpSession
from ibscope.traffic.scenario.plan import Planner
from ibscope.wire.iwarp import mpa_crc
from support.generating import scenario
from support.recorded_peer import BTH, CM, DREQ, REP, REQ, Lines, recording

both_sides = pytest.mark.parametrize("side", [CLIENT, SERVER], ids=["client", "server"])
NOW = 1


def planned(frames, **flow):
    frame = frames[0].frame
    hosts = {"src": str(ip_address(frame[26:30])), "dst": str(ip_address(frame[30:34]))}
    macs = {"src_mac": frame[6:12].hex(":"), "dst_mac": frame[:6].hex(":")}
    return Planner(scenario(**hosts, **macs, dscp=0, ecn="not-ect", **flow)).connections()[0]


def chosen_numbers(frames, side, monkeypatch):
    """By CM a host picks the PSN that it expects; without, the one that it sends."""
    for sent in frames:
        if sent.cm == (REQ, REP)[side]:
            qp, psn = (sent.number(CM + at, 3) for at in ((32, 44), (12, 20))[side])
            monkeypatch.setattr(cm, "ID_BASE", sent.number(CM, 4) - qp)
            return {"qp": qp, "expected_psn": psn}
    roce = [each for each in frames if not each.segment]
    psns = [next((each.psn for each in roce if each.side == by and each.is_request), 0) for by in (0, 1)]
    qps = [next(each.qp for each in roce if each.side != to) for to in (0, 1)]
    return {"qp": qps[side], "peer_qp": qps[1 - side], "psn": psns[side], "expected_psn": psns[1 - side]}


# The transport alone, under an application that posts what the recorded one did


def recorded_work(requests):
    """The message that the first of these begins."""
    first, operation = requests[0], requests[0].opcode & 0x1F
    address, key, length = struct.unpack_from(">QII", first.frame.ljust(80), BTH + 12)
    if operation == 0x0C:
        return Work("read", length, address=address, key=key)
    if operation == 0x14:
        return Work("fetch-add", 8, address=address, key=key, operand=first.number(BTH + 24, 8))
    count = next(index for index, each in enumerate(requests, 1) if each.opcode & 0x1F in (2, 4, 8, 10))
    data = b"".join(each.payload for each in requests[:count])
    return Work("send" if operation < 6 else "write", len(data), data, address=address, key=key)


def recorded_memory(request, responses):
    """What the request will find, by the recorded answer to it."""
    work = recorded_work([request]) if request.opcode in (0x0C, 0x14) else None
    address, key, length = struct.unpack_from(">QII", request.frame, BTH + 12)
    answers = (
        [each for each in responses if 0 <= each.psn - request.psn < -(-work.size // 1024)] if work else []
    )
    if request.opcode == 0x14:
        content = answers[0].frame[BTH + 16 : BTH + 24][::-1]
    else:
        content = b"".join(each.payload for each in answers) or bytes(length)
    return {key: Region(address, len(content), bytearray(content))}


def one_connection(frames, index):
    request, reply = ([each for each in frames if each.cm == kind][index] for kind in (REQ, REP))
    ids, qps = (
        (request.number(CM, 4), reply.number(CM, 4)),
        (
            reply.number(CM + 12, 3),
            request.number(CM + 32, 3),
        ),
    )
    return [each for each in frames if (each.number(CM, 4) in ids if each.cm else each.qp == qps[each.side])]


@both_sides
@pytest.mark.parametrize(
    ("name", "index"),
    [
        *[(name, None) for name in ("rc-pingpong", "uc-pingpong", "ud-pingpong", "read", "write", "atomic")],
        ("rping", 0),
        ("perftest-rdmacm", 0),
        ("perftest-rdmacm", 1),  # both ends disconnect at once
    ],
)
def test_the_transport_answers_as_rxe_did(name, index, side, monkeypatch):
    frames = [each for each in recording(f"rocev2-rxe-{name}") if not each.segment]
    frames = frames if index is None else one_connection(frames, index)
    connection = planned(frames, transport=name[:2] if "pingpong" in name else "rc", qkey=0x11111111)
    path, application, manager = connection.paths[side], Application(), None
    settings = replace(connection.settings[side], ack_delay=15, **chosen_numbers(frames, side, monkeypatch))
    if index is not None:
        service = cm.ip_service(path, frames[0].number(CM + 14, 2), False)
        service = service if side == CLIENT else cm.Service(service.id)
        manager = cm.ConnectionManager(Route(path), settings, service, None if side else NOW)
    application.work.expects_more = True
    end, lines = QueuePair(Route(path), settings, application, Pacer(0), manager), Lines()
    own = [each for each in frames if each.side == side]
    for at, sent in enumerate(frames):
        if sent.side != side:
            if sent.opcode in (0x06, 0x0A, 0x0C, 0x14):
                application.memory.regions = recorded_memory(sent, [each for each in own if each.is_response])
            end.receive(sent.frame, NOW)
        elif sent.cm == DREQ:
            manager.disconnect(NOW)
        elif sent.is_request and sent.opcode & 0x1F not in (1, 2, 7, 8):
            application.work.post(
                recorded_work([each for each in frames[at:] if each in own and each.is_request])
            )
        lines.add(out.frame for out in end.transmit(NOW))
        if sent.side == side:
            lines.expect(sent)
    application.work.expects_more = False
    assert (lines.matched, lines.left_over, end.requester.is_done) == (len(own), [], True)


# The whole peer, as each program

PROGRAMS = {
    "rping": ("rping", {"op": "send", "size": 64, "count": 5}),
    "rc-pingpong": ("ibv_rc_pingpong", {"op": "send", "size": 1024, "count": 5, "payload": "{"}),
    "write": ("ib_write_bw", {"op": "write", "size": 3000, "count": 5}),
    "read": ("ib_read_bw", {"op": "read", "size": 3000, "count": 5}),
    "atomic": ("ib_atomic_bw", {"op": "fetch-add", "count": 5}),
}
KEYS = re.compile(rb"\w{4}:\w{4}:(?P<qp>\w{6}):(?P<psn>\w{6}):(?P<rkey>\w{8}):(?P<address>\w{16}):")


def free_in_perftest(sent):
    if sent.opcode == 0x14:
        return [(BTH + 18, "0fff", "any word of the server's page will do")]
    if sent.opcode == 0x12:
        return [(BTH + 16, "ff" * 8, "the memory starts out random")]
    return [(len(sent.frame) - 4 - len(sent.payload), "ff" * len(sent.payload), "the data is random")] * (
        sent.opcode != 0x11
    )


def fixed_part(said):
    """Of one thing said over TCP. Free are perftest's version, its report, and the READs that it offers."""
    if len(said) in (8, 16):
        return len(said)
    return said[:5] + said[9:] if KEYS.match(said) else said


@both_sides
@pytest.mark.parametrize("name", PROGRAMS)
def test_each_program_does_as_the_real_one_did(name, side, monkeypatch):
    frames, program = recording(f"rocev2-rxe-{name}"), program_named(PROGRAMS[name][0])
    own = [each for each in frames if each.side == side]
    numbers, memory = chosen_numbers(frames, side, monkeypatch), {}
    if keys := KEYS.search(b"".join(each.segment.data for each in own if each.segment)):
        memory = {key: int(keys[key], 16) for key in ("rkey", "address")}
        numbers["psn"] = int(keys["psn"], 16)
    connection = planned(frames, **PROGRAMS[name][1], **memory)
    path, calls, talker = connection.paths[side], [], None
    host = Host(Node(path.source_mac, [path.source]), 1500, random.Random(0))
    usual, host.on_open = host._settings, calls.append
    monkeypatch.setattr(host, "_settings", lambda *given: replace(usual(*given), **numbers))
    if name != "rping":
        talker = host.bootstrap(program, side, connection, NOW)
    elif side == SERVER:
        host.listen({program.port: program}, connection, ())
    else:
        role = host.connect(program, connection, program.port, NOW).role
        role.source, role.sink = [
            struct.unpack(">QI", each.payload[:12]) for each in own if each.opcode == 4
        ][:2]
    lines = Lines(free_in_perftest) if keys else Lines()
    for sent in frames:
        if talker:
            talker.advance(NOW)
        lines.add(host.node.transmit(NOW))
        said = sent.segment.data if sent.segment else None
        if sent.side == side and said:
            ours, talker.unsent[: len(said)] = bytes(talker.unsent[: len(said)]), b""
            assert fixed_part(ours) == fixed_part(said)
        elif sent.side == side and not sent.segment:
            lines.expect(sent)
        elif sent.side != side and not sent.segment:
            host.node.receive(sent.frame, NOW)
        elif sent.side != side and (said or sent.segment.flags & 1):
            talker.feed(said, NOW)
    lines.add(host.node.transmit(NOW))
    if talker:
        talker.advance(NOW + 3 * 10**9)
        assert (talker.unsent, talker.is_over) == (b"", True)
    [role] = [call.role for call in calls]
    assert (lines.matched, lines.left_over, role.problem) == (sum(not each.segment for each in own), [], None)
    if side == CLIENT:
        assert (role.totals.messages, role.totals.verified) == (5, None if keys else True)


# iWARP. The kernel's TCP carries ours, so the byte streams are compared, with CRCs and markers.

# Windows' capture lacks one segment: by its length and place, the answer to the empty Read before it.
MISSED = bytes.fromhex("000e c142 00000001 0000000000000001")


def stream_units(frames):
    """Each start-up frame and FPDU as its last byte arrived: the side, its bytes, and its ULPDU."""
    streams, firsts, taken, markers = [b"", b""], {}, [0, 0], [False, False]
    for side, _, segment in (each for each in frames if each.segment and each.segment.data):
        offset = segment.seq - firsts.setdefault(side, segment.seq)
        if offset > len(streams[side]):
            streams[side] += MISSED + mpa_crc(MISSED)
        streams[side] += segment.data[len(streams[side]) - offset :]
        while rest := streams[side][taken[side] :]:
            if not taken[side]:
                size, ulpdu, markers[1 - side] = 20 + int.from_bytes(rest[18:20]), None, rest[16] >= 0x80
            else:
                at, markers[side] = 4 * markers[side], False  # no stream here reaches a second one
                length = int.from_bytes(rest[at : at + 2])
                size, ulpdu = at + (length + 5 & ~3) + 4, rest[at + 2 : at + 2 + length]
            if size > len(rest):
                break
            taken[side] += size
            yield side, rest[:size], ulpdu


class Scripted(Role):
    def __init__(self, job, startup):
        super().__init__(job)
        self._startup = startup
        self.application.work.expects_more = True

    def hear_request(self, private):
        if self._startup[16] & 0x20:
            raise Refused("as recorded")

    def private_data(self):
        return self._startup[20:]


@both_sides
@pytest.mark.parametrize(
    "name",
    ["mpa-connect-crc", "mpa-connect-reject", "send-crc", "write-crc", "read-write-long", "smb-direct"],
)
def test_iwarp_says_what_the_real_host_did(name, side, monkeypatch):
    frames = recording(f"iwarp-{name}")
    # From frame 39 on, the long one breaks the RFCs: little-endian Reads, and one MSN for all queues.
    units = list(stream_units(frames[:38] if "long" in name else frames))
    startup = next(data for by, data, _ in units if by == side)
    flags = {"markers": bool(startup[16] & 0x80), "crc": bool(startup[16] & 0x40), "mpa_revision": 1}
    connection = planned(frames, carrier="iwarp", mtu=4096, **flags)
    role = Scripted(Job(connection, random.Random(0)), startup)
    session, application = (
        IwarpSession(role, side, "it", Faults(connection, Counter()), NOW),
        role.application,
    )
    for by, data, ulpdu in units:
        opcode = ulpdu[1] & 15 if ulpdu else None
        if opcode == 0:
            key, address = struct.unpack_from(">IQ", ulpdu, 2)
            application.memory.regions[key] = Region(address, len(ulpdu) - 14, bytearray(len(ulpdu) - 14))
            work = Work("write", len(ulpdu) - 14, ulpdu[14:], address=address, key=key)
        elif opcode == 1:
            sink_key, sink_address, size, key, address = struct.unpack_from(">IQIIQ", ulpdu, 18)
            monkeypatch.setattr(rdmap, "SINK_KEY", sink_key)
            monkeypatch.setattr(rdmap, "SINK_ADDRESS", sink_address)
            work = Work("read", size, address=address, key=key)
        else:
            work = Work("send", len(ulpdu) - 18, ulpdu[18:]) if opcode == 3 else None
        if by != side:
            session.feed(data, NOW)
        elif work:
            application.work.post(work)
        session.advance(NOW)
        if by == side:
            data = data[:18] + bytes(2) if not ulpdu and data[16] & 0x20 else data  # we reject without a word
            ours, session.unsent[: len(data)] = bytes(session.unsent[: len(data)]), b""
            assert ours.hex() == data.hex()
    assert (session.unsent, "reject" in (role.problem or "")) == (b"", "reject" in name)
    assert session.is_connected == ("reject" not in name)
