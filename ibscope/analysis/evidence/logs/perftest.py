"""perftest: ib_write_bw and its relatives. The addresses come from the banner above the error."""

import ipaddress
import re
from collections.abc import Iterable, Sequence

from ibscope.analysis.evidence import statuses
from ibscope.analysis.evidence.records import Failure, Format, Line, Record, address, found, lid, number


def _gid(text: str) -> str:
    """perftest prints a GID's bytes in decimal."""
    values = [int(each) for each in re.findall(r"\d+", found(r"GID: ((?:\d{1,3}:){15}\d{1,3})", text))]
    return address(str(ipaddress.IPv6Address(bytes(values)))) if values and max(values) < 256 else ""


class Perftest(Format):
    NAME = "perftest"
    CUES = (
        "Dual-port ",
        "#bytes ",
        "address: LID ",
        "GID: ",
        "Failed status",
        "ccnt=",
        "Completion with error at",
    )

    def __init__(self) -> None:
        self._run = Failure()  # what the banner said
        self._is_remote = False
        self._table_line = 0  # of the heading above the results
        self._has_results = False
        self._waiting: list[Failure] = []

    def read(self, line: Line) -> Sequence[Record] | None:
        text, run = line.text, self._run
        if "Dual-port " in text:
            self._run = Failure(device=found(r"Device\s*: (\w+)", text))
            self._table_line = 0
        elif "#bytes " in text and "#iterations" in text:
            self._table_line = line.number
        elif end := found("(local|remote) address: LID ", text):
            self._is_remote, own = end == "remote", lid(number("LID ", text))
            qp = number("QPN ", text)
            # With several QPs the error does not say which pair failed, and 0 stands for that.
            if self._is_remote:
                self._run = run._replace(peer_address=own, peer_qp=qp if run.peer_qp is None else 0)
            else:
                self._run = run._replace(address=own, qp=qp if run.qp is None else 0)
        elif gid := _gid(text):
            if self._is_remote:
                self._run = run._replace(peer_address=run.peer_address or gid)
            else:
                self._run = run._replace(address=run.address or gid)
        elif "Failed status" in text:
            failure = run._replace(
                status=number(r"Failed status(?: |-[^(]{1,60}\()", text),
                vendor=number("syndrom ", text),
                qp=number("qp_num ", text) or run.qp or None,
                peer_qp=run.peer_qp or None,
                origin=line,
            )
            if not statuses.completion(failure):
                return None
            # With -a, each size has a row and counts its completions afresh.
            self._has_results = 0 < self._table_line < line.number - 2
            earlier, self._waiting = self._waiting, [failure]
            return earlier
        elif "ccnt=" in text and self._waiting:
            failure = self._waiting.pop()
            if (
                failure.status == statuses.RETRY_EXCEEDED
                and number("ccnt=", text) == 0
                and not self._has_results
            ):
                words = "no request had completed, though the set-up over TCP worked"
                return [failure._replace(code="never-answered", words=words)]
            return [failure]
        elif "Completion with error at" not in text:
            return None
        return []

    def finish(self) -> Iterable[Failure]:
        return self._waiting


FORMATS = [Perftest]
