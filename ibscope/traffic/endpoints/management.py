"""A manager that asks one thing at a time, with retries, and the agent that answers it."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count

from ibscope.decode import kinds
from ibscope.decode.layouts import KINDS
from ibscope.decode.packing import pack, unpack
from ibscope.traffic.endpoints import DATA, NEVER, SIGNAL, Outgoing
from ibscope.traffic.endpoints.cm import Q_KEY
from ibscope.traffic.endpoints.packets import Packet
from ibscope.traffic.endpoints.routes import Route
from ibscope.traffic.endpoints.settings import Settings
from ibscope.wire import mad, offsets
from ibscope.wire import numbers as n

_WINDOW = 64  # The RMPP window, in segments.
_NO_TIME = 0x1F
_MANAGEMENT_LANE = 0xF0
_TRANSACTION = slice(offsets.MAD_TRANSACTIONID, offsets.MAD_ATTRIBUTEID)
_SA = KINDS["SA"]


@dataclass(slots=True)
class Query:
    """A management request, and how the agent is to answer it."""

    group: int
    attribute: int
    answer: bytes = b""  # the attribute, or the records of a table
    method: int = mad.GET
    data: bytes = b""
    modifier: int = 0
    mask: int = 0  # The component mask of an SA request.
    stride: int = 0  # The size of each SA record, in bytes.
    path: Sequence[int] = ()  # A directed route: the ports out, and those back.
    return_path: Sequence[int] = ()
    status: int = 0
    pause: int = 0  # The wait before the query is sent.
    delay: int = 0
    is_ignored: bool = False


def _header(query: Query, transaction: int, method: int, status: int = 0) -> bytes:
    return pack(
        kinds.MAD,
        baseversion=mad.BASE_VERSION,
        mgmtclass=query.group,
        classversion=2 if query.group in (mad.SA, mad.CONGESTION) else 1,
        method=method,
        status=status,
        classspecific=1 << 8 | len(query.path) if query.path else 0,
        transactionid=transaction,
        attributeid=query.attribute,
        attributemodifier=query.modifier,
    )


def _body(query: Query, data: bytes, is_answer: bool) -> bytes:
    if query.group == mad.SA:
        return pack(_SA, attributeoffset=query.stride // 8 * is_answer, componentmask=query.mask) + data
    if (query.group, query.attribute) == (mad.CONGESTION, mad.CONGESTION_LOG):
        return data  # The data includes the class's header already.
    if query.group != mad.DIRECTED:
        return pack(KINDS[mad.CLASS_HEADERS[query.group]]) + data
    header = pack(KINDS["SMP_DIRECTED"], drslid=mad.PERMISSIVE_LID, drdlid=mad.PERMISSIVE_LID)
    paths = bytes((0, *query.path)).ljust(mad.ROUTE_SIZE, b"\0") + bytes((0, *query.return_path)) * is_answer
    return header + data.ljust(mad.SMP_DATA_SIZE, b"\0") + paths


def _answers(query: Query, transaction: int) -> list[bytes]:
    method = {mad.SET: mad.GET | mad.RESPONSE, mad.TRAP: mad.TRAP_REPRESS}.get(
        query.method, query.method | mad.RESPONSE
    )
    header = _header(query, transaction, method, query.status | mad.RETURNING * bool(query.path))
    if query.method != mad.GET_TABLE:
        return [header + _body(query, query.data if query.status else query.answer or query.data, True)]
    table = b"" if query.status else query.answer
    parts = [table[at : at + mad.SA_DATA_SIZE] for at in range(0, len(table) or 1, mad.SA_DATA_SIZE)]
    segments = []
    for number, part in enumerate(parts, 1):
        is_first, is_last = number == 1, number == len(parts)
        whole = len(table) + mad.SA_HEADER_SIZE * len(parts)
        flags = mad.RMPP_FIRST * is_first | mad.RMPP_LAST * is_last
        length = len(part) + mad.SA_HEADER_SIZE if is_last else whole * is_first
        segments.append(header + _rmpp(query, mad.RMPP_DATA, flags, number, length) + part)
    return segments


def _rmpp(query: Query, kind: int, flags: int, segment: int, length: int) -> bytes:
    return pack(
        _SA,
        rmpp_version=1,
        rmpp_type=kind,
        rmpp_time=_NO_TIME,
        rmpp_flags=flags | mad.RMPP_ACTIVE,
        segment=segment,
        length=length,
        attributeoffset=query.stride // 8,
        componentmask=query.mask,
    )


class _End:
    def __init__(self, route: Route, settings: Settings) -> None:
        self.route = route
        self._settings = settings
        self._psns = count()

    def _frame(self, datagram: bytes) -> bytes:
        is_smp = datagram[offsets.MAD_MGMTCLASS] in (mad.SUBNET, mad.DIRECTED)
        packet = Packet(n.UD_SEND_ONLY, next(self._psns), datagram.ljust(n.MAD_SIZE, b"\0"))
        if not is_smp:
            packet.qp, packet.source_qp, packet.q_key, packet.p_key = 1, 1, Q_KEY, self._settings.p_key
        frame = bytearray(self.route.wrap(packet))
        if is_smp:
            frame[0] |= _MANAGEMENT_LANE
            self.route.reseal(frame)
        return bytes(frame)

    def _datagram(self, frame: bytes) -> bytes:
        packet = self.route.unwrap(frame)
        return packet.payload if packet and len(packet.payload) == n.MAD_SIZE else b""


class Manager(_End):
    """Sends management queries. `query` is the one that awaits an answer, and `transaction` its ID."""

    def __init__(
        self, route: Route, settings: Settings, queries: Iterator[Query], start: int, agent: int
    ) -> None:
        super().__init__(route, settings)
        self.transaction = agent << 32
        self.query: Query | None = None
        self._queries = queries
        self._acks: list[bytes] = []
        self._timer = self._tries = self._segments = 0
        self._go_on(start)

    def _go_on(self, now: int) -> None:
        self.query = next(self._queries, None)
        self.transaction += 1
        self._timer, self._tries = now + self.query.pause if self.query else NEVER, 0

    def deadline(self) -> int:
        return 0 if self._acks else self._timer

    def transmit(self, now: int) -> list[Outgoing]:
        frames = [Outgoing(self._frame(each), SIGNAL) for each in self._acks]
        self._acks.clear()
        if self._timer <= now and self._tries > self._settings.retries:
            self._go_on(now)
        if self._timer <= now and (query := self.query):
            request = _header(query, self.transaction, query.method) + _body(query, query.data, False)
            number = self.transaction & 0xFFFFFFFF
            frames.append(Outgoing(self._frame(request), DATA, number, number, self._tries > 0))
            self._timer, self._tries, self._segments = now + self._settings.timeout_ns, self._tries + 1, 0
        return frames

    def receive(self, frame: bytes, now: int) -> None:
        answer, query = self._datagram(frame), self.query
        if not query or answer[_TRANSACTION] != self.transaction.to_bytes(8):
            return
        if query.method == mad.GET_TABLE:
            sa = unpack(_SA, answer, n.MAD_HEADER_SIZE)
            if sa["segment"] != self._segments + 1:
                return
            self._segments += 1
            is_last = sa["rmpp_flags"] & mad.RMPP_LAST
            if is_last or self._segments % _WINDOW == 1:
                ack = _rmpp(query, mad.RMPP_ACK, 0, self._segments, self._segments + _WINDOW)
                self._acks.append(_header(query, self.transaction, query.method) + ack)
            if not is_last:
                return
        self._go_on(now)


class Agent(_End):
    def __init__(self, route: Route, settings: Settings, manager: Manager, service_time: int) -> None:
        super().__init__(route, settings)
        self._manager = manager
        self._service_time = service_time
        self._due: list[tuple[int, int, bytes, bool]] = []
        self._order = count()
        self._last_asked = 0

    def deadline(self) -> int:
        return self._due[0][0] if self._due else NEVER

    def transmit(self, now: int) -> list[Outgoing]:
        _, _, answer, is_repeat = heapq.heappop(self._due)
        number = int.from_bytes(answer[_TRANSACTION]) & 0xFFFFFFFF
        return [Outgoing(self._frame(answer), DATA, number, number, is_repeat)]

    def receive(self, frame: bytes, now: int) -> None:
        request, query, transaction = self._datagram(frame), self._manager.query, self._manager.transaction
        if not query or query.is_ignored or request[_TRANSACTION] != transaction.to_bytes(8):
            return
        answers, is_repeat = _answers(query, transaction), False
        if query.method == mad.GET_TABLE and (sa := unpack(_SA, request, n.MAD_HEADER_SIZE))["rmpp_type"]:
            answers = answers[sa["segment"] : sa["length"]]
        else:
            answers, is_repeat, self._last_asked = answers[:1], transaction == self._last_asked, transaction
            now += self._service_time + query.delay
        for at, answer in enumerate(answers):
            heapq.heappush(self._due, (now + at * 1000, next(self._order), answer, is_repeat))
