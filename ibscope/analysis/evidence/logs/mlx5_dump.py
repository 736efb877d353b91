"""mlx5's dump of an error completion, from libibverbs or the kernel. Its last 16 bytes tell the error."""

import re
from collections.abc import Sequence

from ibscope import limits
from ibscope.analysis.evidence import statuses
from ibscope.analysis.evidence.logs.kernel import host_of
from ibscope.analysis.evidence.records import Failure, Format, Line, Record, found

_ROW = re.compile(r"\b((?:[0-9a-f]{8} ){3}[0-9a-f]{8})\b|\b000000[0-3]0: ((?:[0-9a-f]{2} ){15}[0-9a-f]{2})\b")
_REQUESTER, _RESPONDER = 0xD, 0xE
_OPERATIONS = {
    0x08: "RDMA WRITE",
    0x09: "RDMA WRITE with immediate",
    0x0A: "SEND",
    0x0B: "SEND with immediate",
    0x10: "RDMA READ",
    0x11: "compare and swap",
    0x12: "fetch and add",
    0x25: "memory registration",
}


class Mlx5Dump(Format):
    NAME = "mlx5 error completions"
    CUES = ("got completion with error", "dump_cqe", "00000000 ", "0: 00 ", "00000030: ")

    def __init__(self) -> None:
        # The first lines of the dumps that have begun. Those of several processes may be mixed.
        self._begun: list[Failure] = []

    def read(self, line: Line) -> Sequence[Record] | None:
        text = line.text
        if "got completion with error" in text or "dump_cqe" in text:
            host = found(r"mlx5: (\w[\w.-]*): got completion", text) or host_of(text)
            begun = Failure(host=host, device=found(r"\b(\w+): ?dump_cqe", text), origin=line)
            self._begun = [*self._recent(line), begun]
            return []
        self._begun = self._recent(line)
        if not self._begun or not (match := _ROW.search(text)):
            return None
        row = bytes.fromhex(match[1] or match[2])
        status, side = statuses.BY_SYNDROME.get(row[7]), row[15] >> 4
        if side not in (_REQUESTER, _RESPONDER) or not status or (match[2] and "00000030: " not in text):
            return []
        is_mixed = len({each.host for each in self._begun}) > 1
        # Of mixed dumps, the one whose first line has the same prefix from a launcher is the right one.
        prefix = text[: match.start()]
        own = [each for each in self._begun if prefix and each.origin and each.origin.text.startswith(prefix)]
        self._begun.remove(begun := (own or self._begun)[0])
        failure = begun._replace(status=status, vendor=row[6])
        if own or not is_mixed:
            operation = _OPERATIONS.get(row[8], "") if side == _REQUESTER else "receive"
            return [failure._replace(qp=int.from_bytes(row[9:12]), operation=operation)]
        self._begun = [each._replace(host="") for each in self._begun]
        return [failure._replace(host="", qp=int.from_bytes(row[9:12]))]

    def _recent(self, line: Line) -> list[Failure]:
        oldest = line.number - limits.LOG_DUMP_LINES
        return [each for each in self._begun if each.origin and each.origin.number > oldest]


FORMATS = [Mlx5Dump]
