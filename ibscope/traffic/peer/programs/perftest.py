"""perftest's bandwidth tests, without --rdma_cm.

Over TCP, the client says each thing and the server answers in kind: the version, two buffer sizes, the MTU,
and each QP's keys. Then the keys are said again as a barrier. The data is random, and cannot be verified.
"""

import re
import struct
from collections.abc import Generator

from ibscope.decode import packing
from ibscope.decode.layouts import KINDS
from ibscope.traffic.endpoints.verbs import Region
from ibscope.traffic.peer.load import Load, Noise, right_of
from ibscope.traffic.peer.roles import (
    BY_TCP,
    Another,
    Buffer,
    Card,
    Finish,
    Hear,
    Job,
    Program,
    Refused,
    Role,
    Talk,
)
from ibscope.traffic.scenario.schema import Flow
from ibscope.wire import bootstraps

# From 6.28 on, perftest compares its options with the peer's, unless that says it is older.
_VERSION = b"6.20".ljust(16, b"\0")
OLDEST = 5.70  # This is the oldest version that perftest itself still talks to.
_PAGE, _CACHE_LINE = 4096, 64
_USUAL_SIZE = 65536
_SERVED_BYTES, _ATOMIC_BYTES = 1 << 31, 1 << 20  # Only the memory for atomics is really allocated.
_REPORT = struct.Struct(">QQddd")  # size, messages, peak and mean MiB/s, and millions of messages a second
_VALUE_SIZE = 8
_OPENING = re.compile(rb"[0-9a-f]{4}:")


def _check_version(said: bytes) -> None:
    if not (match := re.fullmatch(rb"(\d+\.\d+)[ -~]*\0*", said)):
        raise Refused("it is not perftest, or it was given --dont_xchg_versions")
    if float(match[1]) < OLDEST:
        raise Refused(
            f"its perftest says version {match[1].decode()}, and {OLDEST:.2f} or later is needed, as in"
            " package 4.4-0.29 and all later ones"
        )


def _mtu_text(mtu: int) -> bytes:
    return b"%d\0" % (mtu.bit_length() - 8)


def _agreed_mtu(own: int, said: bytes) -> int:
    if not b"1" <= said[:1] <= b"5":
        raise Refused("it names no MTU, as perftest would")
    return min(own, 128 << int(said[:1]))


def _hear_keys(mtu: int, text: bytes = b"") -> Generator[Hear, bytes, tuple[Card, int, int]]:
    """Parse the peer's bootstrap text into its card, key and address."""
    text += yield Hear(bootstraps.PERFTEST_LOCAL_SIZE - len(text))
    if bootstraps.PERFTEST.fullmatch(text):
        raise Refused("it names no GID; give it one with -x")
    text += yield Hear(bootstraps.PERFTEST_SIZE - len(text))
    if not (match := bootstraps.PERFTEST.fullmatch(text)):
        raise Refused("it sent no keys where perftest would")
    said = packing.unpack(KINDS["PERFTEST"], bootstraps.spelt(match[1]))
    card = Card(said["qpn"], said["psn"], said["gid"], mtu, said["reads"])
    return card, said["key"], said["address"]


def _keys(own: Card, flow: Flow, reads: int) -> bytes:
    return bootstraps.perftest_text(own.qp, own.psn, own.gid, flow.rkey, flow.address, reads)


class Client(Load):
    def __init__(self, job: Job, right: str | None) -> None:
        super().__init__(job)
        self._right = right

    def converse(self, own: Card) -> Talk:
        flow = self.job.flow
        yield _VERSION
        _check_version((yield Hear(len(_VERSION))))
        for size in (_PAGE, _CACHE_LINE):
            yield size.to_bytes(4)
            yield Hear(4)
        yield _mtu_text(own.mtu)
        mtu = _agreed_mtu(own.mtu, (yield Hear(2)))
        for _ in range(flow.qps - 1):
            yield Another()
        members, cards = [(self, own), *self.companions], []
        texts = [
            _keys(card, flow, own.reads if self._right in ("read", "atomic") else 1) for _, card in members
        ]
        for (role, _), text in zip(members, texts, strict=True):
            yield text
            card, key, address = yield from _hear_keys(mtu)
            cards.append(card)
            if self._right:  # the server does not say how much it has, so trust that its -s is our size
                role.buffers = {self._right: Buffer(key, address, max(flow.size.largest, _PAGE)).checked()}
        # The server makes its QPs ready, and for SENDs also posts its receives.
        yield from self._meet([*texts, *texts[:1] * (1 if self._right else 2)])
        yield from cards
        yield Finish()
        yield from self._meet(texts[:1])
        if self._right:
            report = self._report([role for role, _ in members])
            for at in range(0, len(report), _VALUE_SIZE):
                yield report[at : at + _VALUE_SIZE]
                yield Hear(_VALUE_SIZE)
            yield from self._meet(texts[:1])

    def _meet(self, texts: list[bytes]) -> Talk:
        for text in texts:
            yield text
            yield from _hear_keys(0)

    def _report(self, roles: list[Role]) -> bytes:
        """Build the results that the server prints. The peak is 0, as in perftest when it measures none."""
        totals = [role.totals for role in roles if role.totals.messages]
        messages, size = sum(each.messages for each in totals), sum(each.payload_bytes for each in totals)
        if not messages:
            return bytes(_REPORT.size)
        seconds = (
            max(max(each.last_time for each in totals) - min(each.first_time for each in totals), 1) / 1e9
        )
        return _REPORT.pack(size // messages, messages, 0, size / seconds / 2**20, messages / seconds / 1e6)


class Server(Role):
    """A perftest server that answers whatever comes, so it need not know the client's size, count or QPs."""

    def __init__(self, job: Job, right: str | None) -> None:
        super().__init__(job)
        self._right = right
        self.application.on_payload, self.application.on_read = self.count_payload, self.count_read

    def begin(self, private: bytes, now: int) -> None:
        flow, rights = self.job.flow, frozenset([self._right or ""])
        region = Region(flow.address, _SERVED_BYTES, Noise(0), rights)
        if self._right == "atomic":
            self.set_aside(_ATOMIC_BYTES)
            region = Region(flow.address, _ATOMIC_BYTES, bytearray(_ATOMIC_BYTES), rights)
        self.application.memory.regions[flow.rkey] = region

    def converse(self, own: Card) -> Talk:
        _check_version((yield Hear(len(_VERSION))))
        yield _VERSION
        for _ in (_PAGE, _CACHE_LINE):
            yield (yield Hear(4))
        mtu = _agreed_mtu(own.mtu, (yield Hear(2)))
        yield _mtu_text(own.mtu)
        answers: dict[int, bytes] = {}  # by the client's QP
        meetings = 0
        try:
            while (opening := (yield Hear(len(bootstraps.DONE)))) != bootstraps.DONE:
                if not _OPENING.match(opening):  # This is a figure of the client's report, and no new QP.
                    yield Hear(_VALUE_SIZE - len(opening))
                    yield bytes(_VALUE_SIZE)
                    continue
                card, _, _ = yield from _hear_keys(mtu, opening)
                if card.qp not in answers:
                    if answers:
                        yield Another()
                        own = self.companions[-1][1]
                    answers[card.qp] = _keys(own, self.job.flow, min(own.reads, card.reads))
                    yield card
                meetings += 1
                yield answers[card.qp]
        except EOFError:
            if meetings < 2 * len(answers) + 3:
                raise


class Perftest(Program):
    connects = BY_TCP
    port = bootstraps.PORT
    shares_bootstrap = True

    def __init__(self, verb: str, *ops: str) -> None:
        self.name, self.ops, self._right = f"ib_{verb}_bw", ops, right_of(ops[0])
        self.client = lambda job: Client(job, self._right)
        self.server = lambda job: Server(job, self._right)
        self.meaning = f"perftest's bandwidth of {' or '.join(ops)}"
        self.defaults = {"count": 1000} | ({} if verb == "atomic" else {"size": _USUAL_SIZE})

    def server_command(self, flow: Flow) -> str:
        size = f" -s {flow.size.largest}" * (self._right != "atomic")
        count = f" -n {flow.count}" * (self._right is None and not flow.is_endless)
        more = f" -q {flow.qps}" * (flow.qps > 1) + " --ipv6-addr" * (":" in str(flow.dst))
        # We do not speak out-of-order placement. The flag against it has had two names, and none before 2025.
        in_order = f"$({self.name} -h | grep -Eom1 -e '--no_enhanced_reorder|--no_ddp')"
        return f"{self.name} -x GID_INDEX{size}{count}{more} {in_order}"


PROGRAMS = [
    Perftest("write", "write"),
    Perftest("read", "read"),
    Perftest("send", "send"),
    Perftest("atomic", "fetch-add", "compare-swap"),
]
