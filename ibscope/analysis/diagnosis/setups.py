"""Connection set-up by CM: rejections, and requests or replies that go unanswered."""

from collections.abc import Iterator

import numpy as np

from ibscope.analysis.diagnosis import refusals, roce_versions, undeliverable
from ibscope.analysis.diagnosis.causes.p_key import other_partition
from ibscope.analysis.diagnosis.context import RuleContext, finding, stated
from ibscope.analysis.diagnosis.findings import CERTAIN, ERROR, LIKELY, NOTE, WARNING, Finding, Unjudged
from ibscope.analysis.tracking.cm_waits import INVALID_SERVICE, TIMEOUT, Waiting, Waits
from ibscope.analysis.tracking.tallies import Tally
from ibscope.units import duration, times
from ibscope.wire import numbers as n

_CONSUMER = 28
_CROSSING_NS = 1_000_000_000  # within which two hosts that connect to each other do so at once
_LONG_WAIT_NS = 1_000_000_000  # for the answer to a request
_OPEN_REQUEST = Unjudged(
    "A CM request has waited a second or more, and the capture has neither its answer nor a retry.",
    1,
    "Capture both directions for longer. CM's timeout is usually several seconds.",
)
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
    TIMEOUT: (
        "That side gave up waiting. Check whether the other's application accepts connections promptly."
    ),
    INVALID_SERVICE: (
        "Nothing listens there. Start the service, or check the port and the address that it is bound to."
    ),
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


def _service(service_id: int | None) -> str:
    if service_id is None:
        return ""
    return f" to port {service_id & 0xFFFF}" if service_id >> 24 == 1 else f" to service 0x{service_id:016x}"


def _retried(case: RuleContext, serial: int, tally: Tally, summary: str) -> Finding:
    advice = (
        "A management datagram was lost, or the peer was slow to answer. MADs may travel on another"
        " priority than the data; check drops there."
    )
    return finding("timeout-retry", WARNING, case.flow(serial), tally, summary, advice, confidence=LIKELY)


def _why_harmless(waits: Waits, serial: int, reason: int) -> str:
    """A sentence on the connection that took the place of each rejected one; empty if any has none."""
    words = ""
    for (ends, back, service), (frame, time) in waits.rejections[serial, reason].items():
        crossing = waits.established.get((back, None))
        if service is not None and waits.established.get((ends, service), (0, 0))[0] > frame:
            words = "A later attempt succeeded."
        elif reason == _CONSUMER and crossing and crossing[1] >= time - _CROSSING_NS:
            words = "Its own connection to that host came up, as when both ends connect at once."
        else:
            return ""
    return words


def findings(case: RuleContext, waits: Waits, wrong_keys: set[int | None]) -> Iterator[Finding]:
    """`wrong_keys` are the flows with a wrong Q_Key, which explains their silence."""
    for serial, by_reason in waits.tallies.of("rejected").items():
        for reason, tally in by_reason.items():
            words, service = tally.first[0], _service(tally.first[1])
            summary = f"{case.sender(serial)} rejected a connection{service} {times(tally.count)}; {words}."
            advice = _ADVICE.get(
                reason, "Compare that parameter of the request with what the listener's port offers."
            )
            harmless = _why_harmless(waits, serial, reason)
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
    for serial, tally in waits.tallies.totals("retried").items():
        summary = (
            f"{case.sender(serial)} had to send a CM {tally.first.name}{_service(tally.first.service)} again"
            f" {times(tally.count)} before it was answered."
        )
        yield _retried(case, serial, tally, summary)
    for waiting in waits.waiting.values():
        if waiting.repeats and case.flow(waiting.serial) not in wrong_keys:
            yield _unanswered(case, waiting)
        elif (
            not waiting.repeats
            and waiting.service is not None
            and case.end_time - waiting.time >= _LONG_WAIT_NS
        ):
            case.unjudged.append(_OPEN_REQUEST)
    yield from _wrong_q_keys(case, waits)


def _unanswered(case: RuleContext, waiting: Waiting) -> Finding:
    serial, tally = waiting.serial, waiting.repeats
    for code, words in (
        ("cm-unanswered", undeliverable.icmp_error(serial, case, tally.frames[0])),
        ("cm-unanswered", None if case.back(serial).last_frame else undeliverable.zero_mac(serial, case)),
        ("roce-version-mismatch", roce_versions.mismatch(serial, case)),
        ("pkey-mismatch", other_partition(serial, case)),
    ):
        if words:
            return stated(code, ERROR, case.flow(serial), tally, words._replace(status=_UNREACHABLE), LIKELY)
    if tally.count == 1 and not waiting.gave_up and case.end_time - waiting.time < tally.stalled // 2:
        summary = (
            f"{case.sender(serial)} had to send a CM {waiting.name}{_service(waiting.service)} again after"
            f" {duration(tally.stalled)}. The capture ends before it shows whether that was answered."
        )
        return _retried(case, serial, tally, summary)
    return finding(
        "cm-unanswered",
        ERROR,
        case.flow(serial),
        tally,
        f"{case.sender(serial)} sent a CM {waiting.name}{_service(waiting.service)} again"
        f" {times(tally.count)} in {duration(tally.stalled)}, and {case.receiver(serial)} did not answer.",
        "A host with no listener would reject, so the packets or their answers are dropped. Check the"
        f" {_ON_THE_WAY.get(int(case.directions['carrier'][serial]), _ON_INFINIBAND)}, and that the"
        " peer's RDMA device is up.",
        status=_UNREACHABLE,
        confidence=CERTAIN if tally.count >= 3 else LIKELY,
    )


def _wrong_q_keys(case: RuleContext, waits: Waits) -> Iterator[Finding]:
    for (serial, qp), (key, frame, since) in waits.q_keys.items():
        senders = case.back(serial).serials
        directions = case.directions[senders]
        is_wrong = (
            (directions["qp"] == qp) & (directions["source_qp"] >= 0) & (directions["first_frame"] > since)
        )
        for sender in senders[np.flatnonzero(is_wrong & (case.tracks["q_key"][senders] != key))].tolist():
            yield refusals.announced_q_key(case, sender, key, frame)
