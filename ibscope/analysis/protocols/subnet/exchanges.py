"""Matches management requests to their answers."""

from collections import Counter, OrderedDict, deque
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import cython
import numpy as np

from ibscope.analysis.tracking.latencies import Latencies
from ibscope.analysis.tracking.subnet.datagrams import Address, Datagram
from ibscope.analysis.tracking.tallies import Tally
from ibscope.decode.packing import Fields
from ibscope.wire import mad

if not cython.compiled:
    from ibscope import limits
    from ibscope.native import Flag, i64

MOST_OPEN = 1 << 14
MOST_SUBJECTS = 1 << 12  # kinds of request, of failure and of silence, each
MOST_LISTED = 1 << 18
MOST_PAIRS = 1 << 18

_SOONEST_RETRY_NS = 1_000_000  # a copy that comes sooner is the mirror's
_ANSWERS_REMEMBERED = 32  # to know a second copy
_FEW_HEADERS = 4  # An answer with more is a table, which is too large to keep.
_UNASKING = (0x03, mad.TRAP_REPRESS)


class Kind(NamedTuple):
    group: int
    method: int
    attribute: int

    def words(self) -> dict[str, str]:
        return {
            "class": mad.class_name(self.group),
            "method": mad.method_name(self.method),
            "attribute": mad.attribute_name(self.group, self.attribute),
        }

    def __str__(self) -> str:
        return "{class} {method}({attribute})".format_map(self.words())


@cython.final
@cython.no_gc
@cython.cclass
class Exchange:
    request = cython.declare(object, visibility="readonly")  # a Datagram
    answer = cython.declare(object, visibility="readonly")  # likewise, or None
    serial = cython.declare(i64, visibility="readonly")  # the request's direction
    last_time = cython.declare(i64, visibility="readonly")
    frames = cython.declare(list, visibility="readonly")
    tries = cython.declare(i64, visibility="readonly")

    def __init__(self, request: Any, serial: i64, frames: list[int]) -> None:
        self.request, self.serial, self.last_time, self.frames = request, serial, request.time, frames
        self.tries, self.answer = 1, None

    @property
    def kind(self) -> Kind:
        return Kind(self.request.group, self.request.method, self.request.attribute)

    @property
    def pair(self) -> tuple[object, ...]:
        """A key for who asks whom, and in which management class."""
        asked = self.request
        if asked.group == mad.DIRECTED:
            return asked.group, asked.transaction >> 32, asked.route
        return asked.group, asked.source, asked.destination


@dataclass(slots=True)
class Totals:
    number: int  # its owner in `latencies`
    frame: int
    requests: int = 0
    retries: int = 0
    answered: int = 0
    statuses: Counter[int] = field(default_factory=Counter)


class Failure(NamedTuple):
    kind: Kind
    serial: int
    words: str
    is_routine: bool


@cython.final
@cython.cclass
class Exchanges:
    totals = cython.declare(dict, visibility="readonly")  # by Kind
    failures = cython.declare(dict, visibility="readonly")  # a Tally by Failure, whose `first` is an Exchange
    listed = cython.declare(list, visibility="readonly")
    latencies = cython.declare(object, visibility="readonly")
    last_answers = cython.declare(dict, visibility="readonly")  # frames, by pair
    unasked = cython.declare(i64, visibility="readonly")  # answers whose request was not captured
    _is_itemised: Flag
    _open: Any
    _answered: Any
    _given_up: list[Exchange]
    _measured: list[int]  # pairs of an owner in `latencies` and nanoseconds

    def __init__(self, is_itemised: bool) -> None:
        self.totals, self.failures, self.listed, self.last_answers = {}, {}, [], {}
        self.latencies, self.unasked = Latencies(), 0
        self._is_itemised = is_itemised
        self._open, self._answered = OrderedDict(), deque(maxlen=_ANSWERS_REMEMBERED)
        self._given_up, self._measured = [], []

    def observe(self, datagrams: list[Datagram], serials: list[int]) -> None:
        for each in datagrams:
            if each.group == mad.SA:
                if each.is_rmpp is None:
                    continue  # snapped, and it may be an ACK
                rmpp = each.first("SA") if each.is_rmpp else None
                if rmpp and not self._follow_transfer(each, rmpp, serials):
                    continue
            if each.is_response:
                self._answer(each, serials[each.row])
            elif each.method not in _UNASKING:
                self._ask(each, serials[each.row])
        if self._measured:
            self.latencies.add(*np.array(self._measured, np.int64).reshape(-1, 2).T)
            self._measured.clear()

    def unanswered(self) -> list[Exchange]:
        return [*self._given_up, *self._open.values()]

    def _follow_transfer(self, datagram: Datagram, rmpp: Fields, serials: list[int]) -> bool:
        """Note a failed RMPP transfer. Return whether this segment counts as the request or the answer."""
        if rmpp["rmpp_type"] in (mad.RMPP_STOP, mad.RMPP_ABORT):
            request = _as_request(datagram) if datagram.is_response else datagram
            exchange: Exchange = Exchange(request, serials[datagram.row], [])
            exchange.answer = datagram
            reason = mad.RMPP_STATUSES.get(rmpp["rmpp_status"], rmpp["rmpp_status"])
            self._fail(exchange, f"RMPP {mad.RMPP_TYPES[rmpp['rmpp_type']]}: {reason}", False)
        if rmpp["rmpp_type"] != mad.RMPP_DATA:
            return False
        return rmpp["segment"] == 1 or (datagram.is_response and _key(datagram) in self._open)

    @cython.cfunc
    def _ask(self, request: Datagram, serial: i64) -> cython.void:
        key = _key(request)
        earlier: Exchange | None = self._open.get(key)
        if earlier is not None and _question(earlier.request) == _question(request):
            if request.time - earlier.last_time >= _SOONEST_RETRY_NS:
                earlier.tries, earlier.last_time = earlier.tries + 1, request.time
                earlier.frames += [request.frame] * (len(earlier.frames) < limits.EVIDENCE_FRAMES)
                self._totals(earlier).retries += 1
            return
        exchange = self._open[key] = Exchange(request, serial, [request.frame])
        self._totals(exchange).requests += 1
        if self._is_itemised and len(self.listed) < MOST_LISTED:
            self.listed.append(exchange)
        if len(self._open) > MOST_OPEN:
            oldest: Exchange = self._open.popitem(last=False)[1]
            if oldest.tries > 1 and len(self._given_up) < MOST_SUBJECTS:
                self._given_up.append(oldest)

    @cython.cfunc
    def _answer(self, answer: Datagram, serial: i64) -> cython.void:
        key = _key(answer)
        exchange: Exchange | None = self._open.pop(key, None)
        if exchange is None and key in self._answered:
            return
        self._answered.append(key)
        if exchange is not None:
            totals = self._totals(exchange)
            totals.answered += 1
            if answer.status and len(totals.statuses) < MOST_SUBJECTS:
                totals.statuses[answer.status] += 1
            self._measured += totals.number, max(answer.time - exchange.request.time, 0)
        else:
            self.unasked += 1
            exchange = Exchange(_as_request(answer), serial, [])
        exchange.answer = answer._replace(headers=[]) if len(answer.headers) > _FEW_HEADERS else answer
        if len(self.last_answers) < MOST_PAIRS or exchange.pair in self.last_answers:
            self.last_answers[exchange.pair] = answer.frame
        if answer.status and not _is_no_failure(exchange.kind, answer.status):
            words = mad.status_name(answer.group, answer.status)
            self._fail(exchange, words, _is_routine(exchange, answer.status))

    @cython.cfunc
    def _totals(self, exchange: Exchange) -> Totals:
        request = exchange.request
        kind: Any = request.group, request.method, request.attribute  # quicker to make than its equal, a Kind
        totals: Totals | None = self.totals.get(kind)
        if totals is None:
            totals = Totals(len(self.totals), request.frame)
            if totals.number < MOST_SUBJECTS:
                self.totals[exchange.kind] = totals
        return totals

    def _fail(self, exchange: Exchange, words: str, is_routine: bool) -> None:
        assert exchange.answer
        failure = Failure(exchange.kind, exchange.serial, words, is_routine)
        if failure in self.failures or len(self.failures) < MOST_SUBJECTS:
            self.failures.setdefault(failure, Tally(exchange)).add(
                [*exchange.frames[-1:], exchange.answer.frame]
            )


@cython.cfunc
def _key(datagram: Datagram) -> tuple[int, int, Address]:
    asker = datagram.destination if datagram.is_response else datagram.source
    is_anonymous = datagram.group == mad.DIRECTED or datagram.method in (mad.TRAP, mad.TRAP_REPRESS)
    return datagram.group, datagram.transaction, 0 if is_anonymous else asker


@cython.cfunc
def _question(request: Datagram) -> tuple[object, ...]:
    return request.destination, request.method, request.attribute, request.modifier, request.route


def _as_request(answer: Datagram) -> Datagram:
    """Infer an uncaptured request from its answer. GetResp stays, as it answers Get and Set alike."""
    method = answer.method if answer.method == mad.GET | mad.RESPONSE else answer.method & ~mad.RESPONSE
    return answer._replace(
        source=answer.destination,
        destination=answer.source,
        method=method,
        is_response=bool(method & mad.RESPONSE),
    )


def _is_no_failure(kind: Kind, status: int) -> bool:
    """Return whether the status is a healthy node's way to say "not here", "not now" or "none"."""
    fault, own = status & mad.BAD_VALUE, status & 0xFF00
    if own:
        is_empty = own in (mad.NO_RECORDS, mad.TOO_MANY_RECORDS, mad.PRIORITY_SUGGESTED)
        return kind.group == mad.SA and is_empty
    return fault != mad.BAD_VALUE or (kind.method != mad.SET and kind.group != mad.SA)


def _is_routine(exchange: Exchange, status: int) -> bool:
    """Return whether this failure is usual on a healthy subnet.

    Hosts try groups that may not exist before they send to them, and leave groups that are gone.
    A manager activates both ends of a link, and the second may have gone active by itself.
    """
    group, method, attribute = exchange.kind
    if method == mad.SET and (port := exchange.request.first("SMP_PORT_INFO")):
        return bool(port["portstate"] == mad.PORT_ACTIVE)
    if (group, attribute) != (mad.SA, mad.MC_MEMBER_RECORD):
        return False
    member = exchange.request.first("SA_MC_MEMBER_RECORD")
    only_sends = bool(member and member["joinstate"] and not member["joinstate"] & 1)
    return method == mad.DELETE or only_sends or status == mad.TOO_FEW_COMPONENTS
