"""What the statuses of work completions, vendor codes and the events of verbs and RDMA-CM mean."""

import re
from typing import NamedTuple

from ibscope.analysis.evidence.records import Failure, LinkUp, Record
from ibscope.wire.names import REJECT_REASONS

FLUSH, RETRY_EXCEEDED = 5, 12
LOCAL = ("adapter-failed", "link-down", "local-error")  # Nothing on the wire would explain these.


class Status(NamedTuple):
    name: str  # after IBV_WC_
    words: str  # as libibverbs prints it
    meaning: str
    code: str = "local-error"
    syndrome: int | None = None  # in an mlx5 completion


STATUSES = {
    1: Status("LOC_LEN_ERR", "local length error", "a message did not fit its buffer", syndrome=0x01),
    2: Status("LOC_QP_OP_ERR", "local QP operation error", "the request does not suit its QP", syndrome=0x02),
    3: Status("LOC_EEC_OP_ERR", "local EE context operation error", "the request does not suit its context"),
    4: Status(
        "LOC_PROT_ERR", "local protection error", "the adapter could not use a local buffer", syndrome=0x04
    ),
    5: Status("WR_FLUSH_ERR", "work request flushed", "the QP had already failed or closed", "flushed", 0x05),
    6: Status("MW_BIND_ERR", "memory bind error", "memory could not be registered or bound", syndrome=0x06),
    7: Status(
        "BAD_RESP_ERR", "bad response error", "the answer had a wrong opcode", "protocol-violation", 0x10
    ),
    8: Status(
        "LOC_ACCESS_ERR", "local access error", "a peer's WRITE broke a local protection", syndrome=0x11
    ),
    9: Status(
        "REM_INV_REQ_ERR",
        "remote invalid request error",
        "the peer does not allow the operation, or its buffer is too small",
        "nak-invalid-request",
        0x12,
    ),
    10: Status(
        "REM_ACCESS_ERR",
        "remote access error",
        "the peer refused the key, the address range or the rights",
        "nak-remote-access",
        0x13,
    ),
    11: Status(
        "REM_OP_ERR",
        "remote operation error",
        "the peer could not carry it out",
        "nak-remote-operation",
        0x14,
    ),
    12: Status(
        "RETRY_EXC_ERR",
        "transport retry counter exceeded",
        "no acknowledgement came, however often the request was sent",
        "retry-exceeded",
        0x15,
    ),
    13: Status(
        "RNR_RETRY_EXC_ERR",
        "RNR retry counter exceeded",
        "the peer answered every try with receiver not ready",
        "rnr-stall",
        0x16,
    ),
    14: Status("LOC_RDD_VIOL_ERR", "local RDD violation error", "the QP is in another datagram domain"),
    15: Status(
        "REM_INV_RD_REQ_ERR", "remote invalid RD request", "the peer refused it", "nak-invalid-request"
    ),
    16: Status("REM_ABORT_ERR", "aborted error", "the peer aborted it", "nak-remote-operation", 0x22),
    17: Status("INV_EECN_ERR", "invalid EE context number", "the context does not exist"),
    18: Status("INV_EEC_STATE_ERR", "invalid EE context state", "the context was not ready"),
    19: Status("FATAL_ERR", "fatal error", "the adapter cannot go on", "adapter-failed"),
    20: Status("RESP_TIMEOUT_ERR", "response timeout error", "no response came", "retry-exceeded"),
    21: Status("GENERAL_ERR", "general error", "the adapter gives no reason"),
}
BY_SYNDROME = {each.syndrome: status for status, each in STATUSES.items() if each.syndrome}
_BY_WORDS = {each.words.lower(): status for status, each in STATUSES.items()} | {
    "wr flushed": 5,
    "memory management operation error": 6,
    "memory bind operation error": 6,
    "operation aborted": 16,
}
_WORDS = re.compile("|".join(_BY_WORDS))

# NVIDIA publishes no list. These are the codes that public reports show beside each status.
_VENDOR_CODES = {
    (4, 0x51): "a buffer that the adapter cannot reach, as when PCIe ACS blocks GPUDirect",
    (5, 0xF4): "a flush",
    (5, 0xF5): "a flush",
    (5, 0xF9): "a flush",
    (6, 0x78): "a failed memory registration",
    (9, 0x8A): "a NAK for an invalid request",
    (10, 0x88): "a NAK for remote access",
    (11, 0x89): "a NAK for a remote operation",
    (12, 0x81): "a transport timeout",
    (13, 0x87): "too many RNR NAKs",
}
# The first that matches counts.
_EVENTS = {
    "access violation|QP_ACCESS_ERR|QP access error": ("nak-remote-access", "refused a peer's memory access"),
    "invalid request|QP_REQ_ERR|QP request error": ("nak-invalid-request", "refused a peer's request"),
    "work queue catastrophic|QP_FATAL|QP fatal": ("local-error", "put a QP into the error state"),
    "SRQ catastrophic|SRQ_ERR": ("local-error", "reported a failed shared receive queue"),
    "CQ error|CQ_ERR": ("local-error", "reported an overrun or failed completion queue"),
    "local catastrophic|DEVICE_FATAL|device fatal": ("adapter-failed", "reported a fatal error"),
    "port error|PORT_ERR": ("link-down", "reported that its port went down"),
}
_HARMLESS_EVENTS = re.compile(
    "communication established|COMM_EST|last WQE|LAST_WQE|reregist|(GID|LID|key|SM|table)["
    " _]change|SRQ.limit",
    re.I,
)


def status_in(text: str) -> int | None:
    """Return the status whose words are in the text."""
    match = _WORDS.search(text.lower())
    return _BY_WORDS[match[0]] if match else None


def code_of(failure: Failure) -> str:
    return failure.code or STATUSES[failure.status or 0].code


def constant(status: int | None) -> str | None:
    """Return a status as a finding spells it."""
    return f"IBV_WC_{STATUSES[status].name} ({status})" if status else None


def in_words(failure: Failure) -> str:
    """Return what happened, as one or more sentences without the last full stop."""
    if not failure.status:
        return failure.words
    status = STATUSES[failure.status]
    parts = [f"status {failure.status}, {status.words}: {status.meaning}"]
    if failure.vendor:
        known = _VENDOR_CODES.get((failure.status, failure.vendor))
        meaning = f"is what a ConnectX gives for {known}" if known else "has no published meaning"
        parts.append(f"Vendor code {failure.vendor:#x} ({failure.vendor}) {meaning}")
    return ". ".join(parts + [failure.words[:1].upper() + failure.words[1:]] * bool(failure.words))


def completion(failure: Failure) -> list[Record] | None:
    """Return a failed completion as a format does. One whose status does not exist is not understood."""
    return [failure] if failure.status in STATUSES else None


def async_event(text: str, host: str = "", device: str = "", qp: int | None = None) -> list[Record] | None:
    """Return what an asynchronous event of verbs says, given its words or its name."""
    for pattern, (code, words) in _EVENTS.items():
        if re.search(pattern, text, re.I):
            return [Failure(code=code, words=f"the adapter {words}", host=host, device=device, qp=qp)]
    if re.search("port.active", text, re.I):
        return [LinkUp(host, device)]
    return [] if _HARMLESS_EVENTS.search(text) else None


def rejection(reason: int | None) -> Failure:
    """Return a rejected connection. A negative reason is an errno, which iWARP gives."""
    words = "the connection was rejected"
    if reason in REJECT_REASONS:
        words += f" with reason {reason}, {REJECT_REASONS[reason]}"
    if reason in (8, -111):
        words += ": nothing listens on that port of the target"
    elif reason == 28:
        words += ": the program that listens there refused it, and its own log should say why"
    return Failure(code="cm-rejected", words=words)


def cm_event(event: str, status: int | None = None) -> Failure | None:
    """Return the failure that an event of RDMA-CM stands for, given its name after RDMA_CM_EVENT_."""
    if event == "REJECTED":
        return rejection(status)
    if event in ("ADDR_ERROR", "ROUTE_ERROR"):
        return Failure(code="undeliverable", words="RDMA-CM found no route or neighbour for the address")
    if event in ("UNREACHABLE", "CONNECT_ERROR"):
        return Failure(code="cm-unanswered", words="the connection's set-up did not complete")
    if event == "DEVICE_REMOVAL":
        return Failure(code="adapter-failed", words="the adapter was removed, or its driver unloaded")
    return None


def failed_transition(text: str) -> Failure:
    """Return the failure of ibv_modify_qp, given a text with the errno's words."""
    if reason := re.search("Connection timed out|Network is unreachable|No route to host", text):
        words = f"ibv_modify_qp found no next hop for the remote GID ({reason[0]}), so no connection formed"
        return Failure(code="undeliverable", words=words)
    reason = re.search("Invalid argument|No such device|No data available|Cannot allocate memory", text)
    return Failure(
        code="local-error",
        words="ibv_modify_qp failed" + (f" ({reason[0]})" if reason else "") + ", so no connection formed",
        advice="Check that the GID index exists on that port, and that both ends use one link layer, one"
        " address family and an MTU that the port has.",
    )
