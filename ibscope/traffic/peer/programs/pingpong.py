"""ibv_rc_pingpong, of libibverbs.

It receives into the buffer that it sends from, so its server is an echo and the client can verify the data.
The ends tell each other neither the size, the count nor the MTU.
"""

from collections.abc import Generator

from ibscope.decode import packing
from ibscope.decode.layouts import KINDS
from ibscope.traffic.endpoints.verbs import Work
from ibscope.traffic.peer.load import LONGEST_SLICE
from ibscope.traffic.peer.roles import BY_TCP, Card, Finish, Hear, Program, Refused, Role, Talk
from ibscope.traffic.peer.rounds import Rounds
from ibscope.traffic.scenario.schema import Flow
from ibscope.wire import bootstraps

LARGEST = 1 << 22
QUIET_NS = 2 * 10**9  # This much silence is the only sign that a client has finished.
_MOST_HELD = 2 * LARGEST  # The most bytes of echoes that may be unacknowledged.
_OVERHEAD = 256


def _text(own: Card) -> bytes:
    return bootstraps.pingpong_text(own.qp, own.psn, own.gid)


def _hear_card(flow: Flow) -> Generator[Hear, bytes, Card]:
    text = yield Hear(5)
    if text.endswith(b":"):  # Reading on in perftest's shorter opening would deadlock.
        text += yield Hear(bootstraps.PINGPONG_SIZE - len(text))
    if not (match := bootstraps.PINGPONG.fullmatch(text)):
        raise Refused("it is not ibv_rc_pingpong")
    said = packing.unpack(KINDS["PINGPONG"], bootstraps.spelt(match[1]))
    return Card(said["qpn"], said["psn"], said["gid"], flow.mtu)


class Client(Rounds):
    def converse(self, own: Card) -> Talk:
        yield _text(own)
        card = yield from _hear_card(self.job.flow)
        yield bootstraps.DONE
        self.application.receive_size = LARGEST
        yield card
        yield Finish()

    def prepare(self, work: Work) -> None:
        starts = range(0, work.size, LONGEST_SLICE)
        self._sent = b"".join(work.data[at : min(at + LONGEST_SLICE, work.size)] for at in starts)

    def hear(self, data: bytes, now: int) -> None:
        if len(data) == len(self._sent):
            self.end_round(self._sent, data, now)
        else:
            self.problem = f"the server answered {len(self._sent):,} bytes with {len(data):,}"


class Server(Role):
    def converse(self, own: Card) -> Talk:
        card = yield from _hear_card(self.job.flow)
        self.set_aside(LARGEST + _MOST_HELD)
        self._held = 0
        self.application.receive_size, self.application.on_received = LARGEST, self._echo
        yield card
        yield _text(own)
        yield Hear(len(bootstraps.DONE))
        yield Finish(QUIET_NS)

    def _echo(self, data: bytes, now: int) -> None:
        def done(_: int) -> None:
            self._held -= len(data) + _OVERHEAD

        if self._held > _MOST_HELD:
            self.problem = "the client does not acknowledge its echoes"
            return
        self._held += len(data) + _OVERHEAD
        self.totals.payload_bytes += 2 * len(data)
        self.application.work.post(Work("send", len(data), data, now, on_done=done))


class Pingpong(Program):
    name = "ibv_rc_pingpong"
    client, server = Client, Server
    meaning = "libibverbs' SENDs back and forth, with the data verified"
    connects = BY_TCP
    port = bootstraps.PORT
    ops = ("send",)
    defaults = {"size": 4096, "count": 1000}

    def objection(self, flow: Flow) -> str | None:
        if flow.qps > 1:
            return "has one QP; leave out --qps"
        if flow.size != flow.size.fixed(flow.size.largest) or flow.size.largest > LARGEST:
            return "takes one size, of at most 4 MiB; give it with --size"
        return None

    def server_command(self, flow: Flow) -> str:
        count = (1 << 31) - 1 if flow.is_endless else flow.count
        # It listens on IPv4 only, so over IPv6 its bootstrap needs a relay.
        relay = f"socat TCP6-LISTEN:{self.port},ipv6only=1,reuseaddr TCP4:127.0.0.1:{self.port} & "
        return (
            relay * (":" in str(flow.dst))
            + f"ibv_rc_pingpong -g GID_INDEX -s {flow.size.largest} -m {flow.mtu} -n {count}"
        )


PROGRAMS = [Pingpong()]
