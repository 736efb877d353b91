"""SPDK's NVMe over RDMA, as the target and as the initiator."""

from collections.abc import Iterable, Sequence

from ibscope.analysis.evidence import statuses
from ibscope.analysis.evidence.records import Failure, Format, Line, Record, address, found, number


class Spdk(Format):
    NAME = "SPDK"
    CUES = ("*ERROR*", "*NOTICE*", "*WARNING*", "*DEBUG*")

    def __init__(self) -> None:
        self._waiting: list[Failure] = []  # for the line that names the target, which comes soon or never

    def read(self, line: Line) -> Sequence[Record] | None:
        text = line.text
        if name := found(r"but received RDMA_CM_EVENT_(\w+)", text):
            failure = statuses.cm_event(name, int(found(r"status = (-?\d{1,5})", text) or 0))
            if not failure:
                return None
            earlier, self._waiting = self._waiting, [failure._replace(origin=line)]
            return earlier
        if "in failed state" in text and self._waiting:
            failure, target = self._waiting.pop(), address(found(r"ctrlr (\S+) in failed state", text))
            is_near = failure.origin and line.number - failure.origin.number < 10
            return [failure._replace(peer_address=target) if is_near else failure]
        if found("(Error on CQ|WC error|CQ error on)", text):
            status = number(r"(?:status: \(|status |Response Index \d+ \()", text) or statuses.status_in(text)
            return statuses.completion(Failure(status, number("vendor_err[ =:]+", text)))
        if event := found("Async event: (.*)", text):
            return statuses.async_event(event)
        if "CQ transport error" in text:
            return [Failure(code="flushed", words="an NVMe queue lost its connection", is_aftermath=True)]
        if "RDMA connect error" in text and self._waiting:
            return []
        return [] if "*NOTICE*" in text and "rdma" in text.lower() else None

    def finish(self) -> Iterable[Failure]:
        return self._waiting


FORMATS = [Spdk]
