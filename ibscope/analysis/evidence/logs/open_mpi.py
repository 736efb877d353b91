"""Open MPI's openib transport. Its newer versions print UCX's or libfabric's lines."""

from collections.abc import Sequence

from ibscope.analysis.evidence import statuses
from ibscope.analysis.evidence.records import Failure, Format, Line, Record, found, number


class OpenMpi(Format):
    NAME = "Open MPI"
    CUES = ("error polling ",)

    def read(self, line: Line) -> Sequence[Record] | None:
        text = line.text
        return statuses.completion(
            Failure(
                number("status number ", text),
                number("vendor error ", text),
                host=found(r"\bfrom (\w[\w.-]*) to: ", text),
                peer=found(r" to: (\w[\w.-]*) error polling", text).removesuffix("unknown"),
            )
        )


FORMATS = [OpenMpi]
