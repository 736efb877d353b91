"""libfabric's verbs and EFA providers, and NCCL's plug-in that repeats their errors."""

import re
from collections.abc import Sequence

from ibscope.analysis.evidence import statuses
from ibscope.analysis.evidence.records import Failure, Format, Line, Record, address, found, number

_EFA_ADVICE = (
    "Check that the peer's process and instance are alive, and that the security group allows all traffic"
    " within itself. EFA's packets cannot be captured, so compare `rdma statistic show` before and after."
)
# EFA's own errors. The first that matches counts.
_EFA = {
    r"Unresponsive receiver \(connection previously": (
        "stopped-answering",
        "the receiver became unresponsive",
    ),
    "Unresponsive receiver": ("retry-exceeded", "the receiver was unresponsive"),
    "Unreachable remote": ("never-answered", "the receiver was unreachable"),
    "Destination resource not ready|Receiver not ready": ("rnr-stall", "the receiver had no buffer posted"),
    "Invalid destination QP|Destination QP|Invalid address handle on remote": (
        "nak-invalid-request",
        "the peer no longer knows the QP or the sender, as after its process ended",
    ),
    "RKEY (?:invalid|not registered)|Invalid RKEY": (
        "nak-remote-access",
        "the peer refused the key or range",
    ),
    "LKEY (?:invalid|not registered)|Invalid LKEY": ("local-error", "a local key or range was wrong"),
    "Flushed during": ("flushed", "work was flushed as its QP closed"),
}


class Libfabric(Format):
    NAME = "libfabric"
    CUES = ("libfabric:", "NET/OFI", "prov_err", "EFA addr")

    def read(self, line: Line) -> Sequence[Record] | None:
        text = line.text
        if re.search("<(?:info|debug|trace)>|NCCL INFO", text):
            return []
        host = found(r"My host id: (i-\w+)", text) or found(r"(?<![\w.-])(\w[\w.-]*):\d+:\d+ \[\d+\] ", text)
        for pattern, (code, words) in _EFA.items():
            if re.search(pattern, text, re.I):
                failure = Failure(
                    code=code,
                    words=words,
                    advice=_EFA_ADVICE * (code not in ("flushed", "local-error")),
                    host=host,
                    device="EFA",
                    address=address(found(r"My EFA addr: \w+://\[([0-9a-f:]+)", text)),
                    peer=found(r"Peer host id: (i-\w+)", text),
                    peer_address=address(found(r"Peer EFA addr: \w+://\[([0-9a-f:]+)", text)),
                )
                return [failure]
        if event := found(r"Received async event for (?:device |NIC )?(.*)", text):
            return statuses.async_event(event, host)
        status = statuses.status_in(text) if re.search("prov_err|complet|cq", text, re.I) else None
        return statuses.completion(Failure(status, number("vendor[ _]err(?:or)?[ =:]+", text), host=host))


FORMATS = [Libfabric]
