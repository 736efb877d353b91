"""Connection set-up by CM: rejections, and requests or replies that go unanswered."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ibscope.analysis.diagnosis import refusals, roce_versions, undeliverable
from ibscope.analysis.diagnosis.causes.p_key import other_partition
from ibscope.analysis.diagnosis.context import RuleContext, finding, stated
from ibscope.analysis.diagnosis.findings import CERTAIN, ERROR, LIKELY, NOTE, WARNING, Finding
from ibscope.analysis.tracking import constants as state
from ibscope.analysis.tracking.tallies import Tallies, Tally
from ibscope.decode import constants as slot
from ibscope.decode import kinds
from ibscope.decode.batch import Batch
from ibscope.decode.headers import addresses, read_headers
from ibscope.units import duration, times
from ibscope.wire import names
from ibscope.wire import numbers as n

_TIMEOUT, _CONSUMER = 4, 28
_CROSSING_NS = 1_000_000_000  # within which two hosts that connect to each other do so at once
_REJECTED = "RDMA_CM_EVENT_REJECTED"
_UNREACHABLE = "RDMA_CM_EVENT_UNREACHABLE"
_ON_INFINIBAND = "LID, the route (ibtracert), the partition on both ports"
_ON_THE_WAY = {
    n.ROCE_V1: "VLAN (RoCE v1 crosses no router), filters for ethertype 0x8915, the RoCE version",
    **dict.fromkeys((n.ROCE_V2_IPV4, n.ROCE_V2_IPV6), "route, ACLs for UDP port 4791, the RoCE version"),
}
_ADVICE = {
    1: "The listener could not create a QP: check its limits and locked memory (ulimit -l).",
    3: "The listener is out of resources: check its QP limit, locked memory and listen backlog.",
    _TIMEOUT: (
        "That side gave up waiting. Check whether the other's application accepts connections promptly."
    ),
    8: "Nothing listens there. Start the service, or check the port and the address that it is bound to.",
    10: (
        "The listener still has a connection with this QP number from this host. Retry, or restart the side"
        " that did not notice the other go."
    ),
    12: (
        "The request names a GID that the listener does not have. Check the address, and on RoCE the VLAN and"
        " the version."
    ),
    26: "Give both ports the same MTU, or ask for a smaller path MTU.",
    27: "Lower the initiator depth, or raise the listener's responder resources.",
    _CONSUMER: "The application refused; its log and the REJ's private data say why.",
}


@dataclass(slots=True)
class _Waiting:
    """A message that awaits its answer. Its tally counts the repeats."""

    name: str
    serial: int
    service: str
    time: int
    tally: Tally = field(default_factory=Tally)
    gave_up: bool = False
    accepts: str = ""  # a REP: the service that its REQ named


def _service(service_id: int) -> str:
    return f" to port {service_id & 0xFFFF}" if service_id >> 24 == 1 else f" to service 0x{service_id:016x}"


def _retried(case: RuleContext, serial: int, tally: Tally, summary: str) -> Finding:
    advice = (
        "A management datagram was lost, or the peer was slow to answer. MADs may travel on another"
        " priority than the data; check drops there."
    )
    return finding("timeout-retry", WARNING, case.flow(serial), tally, summary, advice, confidence=LIKELY)


class Setups:
    def __init__(self) -> None:
        self._waiting: dict[tuple[bytes, bytes, int], _Waiting] = {}
        self._tallies = Tallies()
        self._q_keys: dict[tuple[int, int], tuple[int, int, int]] = {}
        self._last_rejection: tuple[Any, ...] = ()
        # The frame and time of the last of each, by client, listener and service. None is any service.
        self._established: dict[tuple[bytes, bytes, str | None], tuple[int, int]] = {}
        self._rejections: dict[tuple[int, int], dict[tuple[bytes, bytes, str], tuple[int, int]]] = {}

    def observe(self, batch: Batch, serials: Any) -> None:
        if kinds.MAD not in batch.kinds:
            return
        handlers: tuple[tuple[int, str, Callable[..., None]], ...] = (
            (kinds.CM_REQ, "local_id service_id", self._request),
            (kinds.CM_SIDR_REQ, "request_id service_id", self._lookup),
            (kinds.CM_REP, "local_id remote_id", self._reply),
            (kinds.CM_SIDR_REP, "request_id status qpn q_key", self._looked_up),
            (kinds.CM_REJ, "local_id remote_id reason", self._reject),
            (kinds.CM_MRA, "local_id remote_id", self._answer),
            (kinds.CM_RTU, "local_id remote_id", self._confirm),
            (kinds.CM_DREQ, "local_id remote_id", self._ready),
        )
        messages = []
        for kind, fields, handler in handlers:
            if kind in batch.kinds:
                found, values = read_headers(batch, kind, fields)
                rows = batch.spans[found, slot.ROW]
                columns = (
                    each.tolist() for each in (rows, serials[rows], batch.numbers[rows], batch.times[rows])
                )
                messages += [(each, handler) for each in zip(*columns, *values, strict=True)]
        for (row, *values), handler in sorted(messages, key=lambda message: message[0][0]):
            handler(addresses(batch, row), *values)

    def _sent(
        self, key: tuple[bytes, bytes, int], name: str, service: str, serial: int, frame: int, time: int
    ) -> None:
        waiting = self._waiting.get(key)
        if waiting is None or waiting.name != name:
            waiting = self._waiting[key] = _Waiting(name, serial, service, time)
            waiting.tally.add([frame], 0)
        elif time - waiting.time > state.MIRROR_BY_IP_ID_NS:
            waiting.tally.add([frame], 1, time - waiting.time)
            waiting.time = time

    def _answered(self, key: tuple[bytes, bytes, int]) -> _Waiting | None:
        waiting = self._waiting.pop(key, None)
        if waiting and waiting.tally.count:
            self._tallies.tally("retried", waiting.serial, None, waiting).add(
                waiting.tally.frames, waiting.tally.count, waiting.tally.stalled
            )
        return waiting

    def _request(
        self, ends: tuple[bytes, bytes], serial: int, frame: int, time: int, local_id: int, service: int
    ) -> None:
        self._sent((*ends, local_id), "REQ", _service(service), serial, frame, time)

    def _lookup(
        self, ends: tuple[bytes, bytes], serial: int, frame: int, time: int, request_id: int, service: int
    ) -> None:
        self._sent((*ends, request_id), "SIDR REQ", _service(service), serial, frame, time)

    def _answer(
        self, ends: tuple[bytes, bytes], serial: int, frame: int, time: int, local_id: int, remote_id: int
    ) -> None:
        self._answered((ends[1], ends[0], remote_id))

    def _reply(
        self, ends: tuple[bytes, bytes], serial: int, frame: int, time: int, local_id: int, remote_id: int
    ) -> None:
        asked = self._answered((ends[1], ends[0], remote_id))
        self._sent((*ends, local_id), "REP", "", serial, frame, time)
        if asked:
            self._waiting[*ends, local_id].accepts = asked.service

    def _confirm(
        self, ends: tuple[bytes, bytes], serial: int, frame: int, time: int, local_id: int, remote_id: int
    ) -> None:
        if reply := self._waiting.get((ends[1], ends[0], remote_id)):
            self._established[*ends, reply.accepts] = self._established[*ends, None] = frame, time
        self._ready(ends, serial, frame, time, local_id, remote_id)

    def _ready(
        self, ends: tuple[bytes, bytes], serial: int, frame: int, time: int, local_id: int, remote_id: int
    ) -> None:
        self._answered((ends[1], ends[0], remote_id))
        self._answered((*ends, local_id))  # its own was answered, even if the capture lacks that

    def _looked_up(
        self,
        ends: tuple[bytes, bytes],
        serial: int,
        frame: int,
        time: int,
        request_id: int,
        status: int,
        qp: int,
        key: int,
    ) -> None:
        asked = self._answered((ends[1], ends[0], request_id))
        if status:
            words = names.SIDR_STATUSES.get(status, f"status {status}")
            self._rejected(ends, serial, 8 if status == 1 else -status, words, asked, frame, time)
        known = self._q_keys.get((serial, qp))
        if not known or known[0] != key:  # a repeat must not hide the datagrams sent since the first
            # A skewed clock can show datagrams before the reply, but never before their own host's request.
            since = asked.tally.frames[0] if asked and not known else frame
            self._q_keys[serial, qp] = key, frame, since

    def _reject(
        self,
        ends: tuple[bytes, bytes],
        serial: int,
        frame: int,
        time: int,
        local_id: int,
        remote_id: int,
        reason: int,
    ) -> None:
        own = self._waiting.get((*ends, local_id))
        if reason == _TIMEOUT and own and own.tally.count:
            own.gave_up = True
            own.tally.add([frame], 0)
            return
        self._waiting.pop((*ends, local_id), None)
        words = f"reason {reason}: {names.REJECT_REASONS.get(reason, 'unknown')}"
        self._rejected(
            ends, serial, reason, words, self._answered((ends[1], ends[0], remote_id)), frame, time
        )

    def _rejected(
        self,
        ends: tuple[bytes, bytes],
        serial: int,
        reason: int,
        words: str,
        asked: _Waiting | None,
        frame: int,
        time: int,
    ) -> None:
        is_copy = (
            not asked
            and self._last_rejection[:2] == (serial, reason)
            and time - self._last_rejection[2] <= state.MIRROR_NS
        )
        self._last_rejection = serial, reason, time
        if not is_copy:
            tally = self._tallies.tally("rejected", serial, reason, (words, asked.service if asked else ""))
            tally.add([*(asked.tally.frames[:1] if asked else ()), frame])
            refused = ends[1], ends[0], asked.service if asked else ""
            self._rejections.setdefault((serial, reason), {})[refused] = frame, time

    def _why_harmless(self, serial: int, reason: int) -> str:
        """A sentence on the connection that took the place of each rejected one; empty if any has none."""
        words = ""
        for (client, listener, service), (frame, time) in self._rejections[serial, reason].items():
            crossing = self._established.get((listener, client, None))
            if service and self._established.get((client, listener, service), (0, 0))[0] > frame:
                words = "A later attempt succeeded."
            elif reason == _CONSUMER and crossing and crossing[1] >= time - _CROSSING_NS:
                words = "Its own connection to that host came up, as when both ends connect at once."
            else:
                return ""
        return words

    def findings(self, case: RuleContext, wrong_keys: set[int | None]) -> Iterator[Finding]:
        """`wrong_keys` are the flows with a wrong Q_Key, which explains their silence."""
        for serial, by_reason in self._tallies.of("rejected").items():
            for reason, tally in by_reason.items():
                words, service = tally.first
                summary = (
                    f"{case.sender(serial)} rejected a connection{service} {times(tally.count)}; {words}."
                )
                advice = _ADVICE.get(
                    reason, "Compare that parameter of the request with what the listener's port offers."
                )
                harmless = self._why_harmless(serial, reason)
                yield finding(
                    "cm-rejected",
                    NOTE if harmless else ERROR,
                    case.flow(serial),
                    tally,
                    f"{summary} {harmless}".rstrip(),
                    "Nothing needs doing unless the application complains." if harmless else advice,
                    status=_REJECTED,
                    details={"reason": reason} if reason > 0 else {},
                )
        for serial, tally in self._tallies.totals("retried").items():
            summary = (
                f"{case.sender(serial)} had to send a CM {tally.first.name}{tally.first.service} again"
                f" {times(tally.count)} before it was answered."
            )
            yield _retried(case, serial, tally, summary)
        for waiting in self._waiting.values():
            if waiting.tally.count and case.flow(waiting.serial) not in wrong_keys:
                yield self._unanswered(case, waiting)
        yield from self._wrong_q_keys(case)

    def _unanswered(self, case: RuleContext, waiting: _Waiting) -> Finding:
        serial, tally = waiting.serial, waiting.tally
        for code, words in (
            ("cm-unanswered", undeliverable.icmp_error(serial, case, tally.frames[0])),
            ("cm-unanswered", None if case.back(serial).last_frame else undeliverable.zero_mac(serial, case)),
            ("roce-version-mismatch", roce_versions.mismatch(serial, case)),
            ("pkey-mismatch", other_partition(serial, case)),
        ):
            if words:
                return stated(
                    code, ERROR, case.flow(serial), tally, words._replace(status=_UNREACHABLE), LIKELY
                )
        if tally.count == 1 and not waiting.gave_up and case.end_time - waiting.time < tally.stalled // 2:
            summary = (
                f"{case.sender(serial)} had to send a CM {waiting.name}{waiting.service} again after"
                f" {duration(tally.stalled)}. The capture ends before it shows whether that was answered."
            )
            return _retried(case, serial, tally, summary)
        return finding(
            "cm-unanswered",
            ERROR,
            case.flow(serial),
            tally,
            f"{case.sender(serial)} sent a CM {waiting.name}{waiting.service} again {times(tally.count)} in"
            f" {duration(tally.stalled)}, and {case.receiver(serial)} did not answer.",
            "A host with no listener would reject, so the packets or their answers are dropped. Check the"
            f" {_ON_THE_WAY.get(int(case.directions['carrier'][serial]), _ON_INFINIBAND)}, and that the"
            " peer's RDMA device is up.",
            status=_UNREACHABLE,
            confidence=CERTAIN if tally.count >= 3 else LIKELY,
        )

    def _wrong_q_keys(self, case: RuleContext) -> Iterator[Finding]:
        for (serial, qp), (key, frame, since) in self._q_keys.items():
            senders = case.back(serial).serials
            directions = case.directions[senders]
            is_wrong = (
                (directions["qp"] == qp)
                & (directions["source_qp"] >= 0)
                & (directions["first_frame"] > since)
            )
            for sender in senders[np.flatnonzero(is_wrong & (case.tracks["q_key"][senders] != key))].tolist():
                yield refusals.announced_q_key(case, sender, key, frame)
