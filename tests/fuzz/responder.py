"""The target that damages a conversation between two software hosts, in memory.

An input is a byte that picks the conversation, and then edits. Each names a frame or a piece of a TCP
stream by its turn on the wire, in either direction, so a client's parsers get as much as a server's.
"""

import struct
from collections import defaultdict
from contextlib import suppress
from functools import partial
from itertools import count

from fuzz.target import Target, is_inert
from ibscope.traffic.endpoints.routes import Route
from support.peering import Bench

_EDIT = struct.Struct(">BBHB8s")  # the turn, what to do, where, how many of the bytes, and the bytes
_MOST_EDITS = 12
_MOST_STEPS, _MOST_TURNS = 300, 400  # an edit may rightly ask for gigabytes
_OVERWRITE, _ADD, _INSERT, _REMOVE, _CUT, _LOSE, _REPEAT, _RUNT, _ASK = range(9)
_EVERY_OP = ["write", "send", "read", "fetch-add", "compare-swap", "send-inv", "write-imm"]
_OWN = {"op": _EVERY_OP, "count": 7, "depth": 3}
_IWARP = {"carrier": "iwarp", "crc": False}
_CONVERSATIONS = (
    ("ibscope", _OWN),
    ("ibscope", _OWN | {"src": "2001:db8::1"}),
    ("ibscope", _OWN | {"carrier": "rocev1", "vlan": 5}),
    ("ibscope", _OWN | _IWARP),
    ("ibscope", _OWN | _IWARP | {"markers": True, "peer_to_peer": True}),
    ("ibscope", _OWN | _IWARP | {"mpa_revision": 1, "crc": True}),
    ("rping", {"op": "send"}),
    ("rping", {"op": "send"} | _IWARP),
    ("ibv_rc_pingpong", {"op": "send", "mtu": 1024, "size": 1100}),
    ("ib_write_bw", {"op": "write", "qps": 2}),
    ("ib_read_bw", {"op": "read"}),
    ("ib_send_bw", {"op": "send"}),
    ("ib_atomic_bw", {"op": "fetch-add"}),
)


def _question(path):
    """ARP or neighbour discovery, for the host at the start of this path."""
    head = b"\xff" * 6 + path.destination_mac
    if len(path.source) == 4:
        return (
            head
            + bytes.fromhex("0806 0001080006040001")
            + head[6:]
            + path.destination
            + bytes(6)
            + path.source
        )
    ip = bytes.fromhex("86dd 60000000 0018 3a ff") + path.destination + path.source
    return head + ip + b"\x87" + bytes(7) + path.source


def _changed(data, action, at, new):
    """What arrives instead of `data`."""
    at %= len(data)
    if action == _ADD:
        new = bytes([data[at] + new[0] & 0xFF])
    if action in (_OVERWRITE, _ADD):
        return [(data[:at] + new + data[at + len(new) :])[: len(data)]]
    return {
        _INSERT: [data[:at] + new + data[at:]],
        _REMOVE: [data[:at] + data[at + len(new) :]],
        _CUT: [data[:at]],
        _LOSE: [],
        _REPEAT: [data, data],
    }.get(action, [data[:at], data[at:]])


def _resealed(frame, route):
    """With lengths and checksums that let it in."""
    frame, start = bytearray(frame), route.start
    if len(frame) >= route.bth + 16:
        is_ipv4 = len(route.path.source) == 4
        at = start + (2 if is_ipv4 else 4)
        frame[at : at + 2] = (len(frame) - start - 40 * (not is_ipv4)).to_bytes(2)
        with suppress(ValueError):
            route.reseal(frame)
    return bytes(frame)


class _Meddled(Bench):
    def __init__(self, edits, **flow):
        serving = _IWARP | {"cm": False} if flow.get("carrier") == "iwarp" else {}
        super().__init__(serving=serving, **{"size": 300, "mtu": 256, "count": 2, **flow})
        self._edits, self._steps, self.turns = edits, count(), 0
        for host, path in zip(self.hosts, self.connections[0].paths, strict=True):
            host.node.receive = partial(self._receive, host.node.receive, Route(path))

    def _meddle(self, data, route=None):
        edits, self.turns = self._edits.get(self.turns, ()), self.turns + 1
        pieces = [data]
        for action, at, new in edits:
            if route and action == _ASK:
                pieces.insert(0, _question(route.path))
            elif pieces and pieces[0]:
                pieces[:1] = _changed(
                    pieces[0], action, at + (route.bth if route and action != _RUNT else 0), new
                )
        return pieces

    def _receive(self, receive, route, frame, now):
        for piece in self._meddle(frame, route):
            receive(piece if piece is frame else _resealed(piece, route), now)

    def _feed(self, talker, feed, data, now):
        for piece in self._meddle(data) if data else [data]:
            if (piece or not data) and not talker.is_over:
                feed(piece, now)

    def step(self):
        if not (steps := next(self._steps)):
            for talker in (talker for talk in self._talks for talker in talk):
                talker.feed = partial(self._feed, talker, talker.feed)
        return steps < _MOST_STEPS and self.turns < _MOST_TURNS and super().step() and self.now < 100e9

    def _converse(self, talker, other):
        if self.turns < _MOST_TURNS:
            super()._converse(talker, other)


def run(data):
    program, flow = _CONVERSATIONS[data[0] % len(_CONVERSATIONS) if data else 0]
    edits = defaultdict(list)
    for at in range(1, len(data) - _EDIT.size + 1, _EDIT.size):
        turn, action, where, size, new = _EDIT.unpack_from(data, at)
        edits[turn].append((action % 9, where, new[: 1 + size % 8]))
    bench = _Meddled(edits, **flow)
    result = bench.run(program)
    problems = [call.role.problem for calls in bench.ended for call in calls if call.role.problem]
    assert all(map(is_inert, problems)), "a problem has a control character"
    return result["messages"], bench.turns, problems


def seeds():
    return [bytes([number]) for number in range(len(_CONVERSATIONS))]


def mutate(data, random, scramble):
    edits = [data[at : at + _EDIT.size] for at in range(1, len(data), _EDIT.size)]
    at, dice = random.randrange(len(edits) + 1), random.random()
    if edits[at:] and dice < 0.4:
        edits[at] = scramble(edits[at], _EDIT.size).ljust(_EDIT.size, b"\0")
    elif edits[at:] and dice < 0.6:
        del edits[at]
    else:
        turn, where = (
            random.randrange(random.choice(ends)) for ends in ((4, 16, 48), (28, 60, 120, 240, 2400))
        )
        where &= random.choice((~0, ~3))
        action = random.choice((_OVERWRITE, _OVERWRITE, _ADD, random.randrange(9)))
        new = random.choice((bytes(8), b"\xff" * 8, bytes([random.randrange(32)]) * 8, random.randbytes(8)))
        edits.insert(at, _EDIT.pack(turn, action, where, random.choice((0, 1, 3, 7)), new))
    return (data[:1] or b"\0") + b"".join(edits[:_MOST_EDITS])


TARGETS = {"responder": Target(run, seeds, mutate, 1 + _MOST_EDITS * _EDIT.size)}
