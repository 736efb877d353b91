"""How a case ends."""

import io
import os
from dataclasses import dataclass, field
from typing import Any

from ibscope.capture import constants
from ibscope.capture.writer import Writer, open_writer
from ibscope.errors import IbscopeError

PASS, FAIL, NOT_APPLICABLE = "pass", "fail", "not-applicable"


class NotApplicable(Exception):
    """The case cannot tell whether the target keeps the rule."""


class Unsupported(NotApplicable):
    """The target lacks something that it need not have. A strict run counts that as a failure."""


class Unprovoked(NotApplicable):
    """The target did not send what the case works on. That fails it if its own packets show a fault."""


class Unreachable(IbscopeError):
    """No working connection could be made, so no rule was put to the test."""


def require(holds: object, otherwise: str) -> None:
    """Fail the case unless the condition holds. Unlike `assert`, it also works under `python -O`."""
    if not holds:
        raise AssertionError(otherwise)


@dataclass
class Result:
    name: str
    verdict: str
    rule: str
    needs: list[str]
    reason: str = ""  # why it did not pass
    measured: dict[str, Any] = field(default_factory=dict)
    duration_ns: int = 0
    frames: list[tuple[int, bytes]] = field(default_factory=list, repr=False)  # Pairs of time_ns and frame.
    capture: str | None = None  # The path of the file that holds the frames.
    findings: list[dict[str, Any]] = field(default_factory=list)  # The diagnosis of the target's packets.

    def save(self, path: str | os.PathLike[str]) -> None:
        with open_writer(path) as writer:
            self._write(writer)
        self.capture = os.fspath(path)

    def as_pcapng(self) -> bytes:
        self._write(writer := Writer(stream := io.BytesIO(), self.name, classic=False))
        writer.finish()
        return stream.getvalue()

    def _write(self, writer: Writer) -> None:
        for time_ns, frame in self.frames:
            writer.add(frame, constants.LINK_ETHERNET, time_ns)
