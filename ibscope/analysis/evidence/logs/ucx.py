"""UCX. It prints a failed mlx5 completion on two lines, which other processes' lines may separate."""

from collections.abc import Iterable, Sequence

from ibscope import limits
from ibscope.analysis.evidence import statuses
from ibscope.analysis.evidence.records import Failure, Format, Line, Record, address, found, lid, number


def _with_request(failure: Failure, text: str) -> Failure:
    return failure._replace(
        qp=number(r"\bQP ", text),
        operation=found(r"wqe\[\d+\]:? ([A-Z][A-Z_]{2,20})", text).replace("_", " "),
        peer_qp=number(r"\brqpn ", text),
        peer_address=lid(number(r"\b[rd]lid[ =]", text)) or address(found(r"\bdgid[ =]([0-9a-f:.]+)", text)),
    )


class Ucx(Format):
    NAME = "UCX"
    CUES = ("(synd 0x", " wqe[", " syndrome 0x", "completion with error: ", "UCX  ", "IB Async event")

    def __init__(self) -> None:
        self._waiting: dict[str, Failure] = {}  # by process

    def read(self, line: Line) -> Sequence[Record] | None:
        text = line.text
        process = found(r"\[(\w[\w.-]*:\d+) *(?::\w+){0,2} *\]", text)
        host, device = process.partition(":")[0], found(r" on (\w+)(?::\d+|: |/| failed)", text)
        if (syndrome := number(r"(?:\(synd|, syndrome|: syndrome) ", text)) is not None:
            if syndrome not in statuses.BY_SYNDROME:
                return None
            failure = Failure(
                statuses.BY_SYNDROME[syndrome],
                number(r"\bvend ", text),
                host=host,
                device=device,
                origin=line,
            )
            if " wqe[" in text or len(self._waiting) >= limits.LOG_FAILURES:
                return [_with_request(failure, text)]
            earlier, self._waiting[process] = self._waiting.get(process), failure
            return [earlier] if earlier else []
        if " wqe[" in text and process in self._waiting:
            return [_with_request(self._waiting.pop(process), text)]
        if words := found("(?:[Ss]end|[Rr]eceive) completion.{0,20} with error: (.*)", text):
            vendor, qp = number("vendor_err ", text), number(r"\bqpn ", text)
            return statuses.completion(Failure(statuses.status_in(words), vendor, host=host, qp=qp))
        if event := found(r"IB Async event on \w+: (.*)", text):
            return statuses.async_event(event, host, device, number("QPN? ", event))
        if found("UCX  +(DEBUG|TRACE)", text):  # UCX tries calls that may fail, to see what works.
            return []
        if "ibv_create_ah(" in text and ("timed out" in text or "No route" in text or "unreachable" in text):
            words = "ibv_create_ah found no next hop for the remote GID"
            return [_with_request(Failure(code="undeliverable", words=words, host=host, device=device), text)]
        if "ibv_reg_mr(" in text and "failed" in text:
            advice = (
                "Check `ulimit -l` inside the job, and for GPU memory that nvidia-peermem or DMA-BUF works."
            )
            return [Failure(code="local-error", words="ibv_reg_mr failed", advice=advice, host=host)]
        if "UD endpoint" in text and "timeout" in text:
            return [Failure(code="retry-exceeded", words="a UD endpoint got no acknowledgement", host=host)]
        return [] if found("UCX  +(INFO)", text) else None

    def finish(self) -> Iterable[Failure]:
        return self._waiting.values()


FORMATS = [Ucx]
