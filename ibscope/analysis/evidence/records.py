"""What every log format makes of its lines."""

import ipaddress
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import ClassVar, NamedTuple


class Line(NamedTuple):
    number: int
    text: str


class Failure(NamedTuple):
    """One thing that failed, with as much as the log says about it."""

    status: int | None = None  # of a work completion
    vendor: int | None = None
    code: str = ""  # of the finding, if the status does not decide it
    words: str = ""  # what happened, as a clause, if there is no status or more to say
    advice: str = ""  # if there is better than the usual for its status or code
    host: str = ""
    device: str = ""
    address: str = ""  # the adapter's own, as `address` returns it
    qp: int | None = None
    operation: str = ""
    peer: str = ""  # its name, or an address that may be on another network
    peer_device: str = ""
    peer_address: str = ""
    peer_qp: int | None = None
    is_aftermath: bool = False  # Some earlier error caused it, whether or not the log has that.
    origin: Line | None = None  # where the message began, if before the line that completes it


class Alias(NamedTuple):
    """An address that a host says is its own."""

    host: str
    address: str


class LinkUp(NamedTuple):
    host: str
    device: str


Record = Failure | Alias | LinkUp


class Format:
    """Reads one program's lines in one file. Patterns are searched for, so that prefixes do no harm."""

    NAME: ClassVar[str]
    CUES: ClassVar[tuple[str, ...]]  # `read` is given the lines that contain any of these

    def read(self, line: Line) -> Sequence[Record] | None:
        """Return what the line says, which may be nothing, or None if it is not understood."""
        raise NotImplementedError

    def finish(self) -> Iterable[Failure]:
        """Return the failures that still wait for a further line."""
        return ()


def found(pattern: str, text: str) -> str:
    """Return the pattern's first group, or nothing if the text lacks it."""
    match = re.search(pattern, text, re.ASCII)
    return match[1] if match else ""


def number(pattern: str, text: str) -> int | None:
    """Return the number that follows the pattern. It is hexadecimal only with 0x."""
    digits = found(pattern + r"(0x[0-9a-fA-F]{1,8}|\d{1,10})\b", text)
    return int(digits, 16 if digits.startswith("0x") else 10) if digits else None


@lru_cache(4096)
def address(text: str) -> str:
    """Return an IP address or a GID as a capture's flows spell it, or nothing if it is neither."""
    try:
        parsed = ipaddress.ip_address(text.partition("%")[0])
    except ValueError:
        return ""
    return "" if parsed.is_unspecified else str(getattr(parsed, "ipv4_mapped", None) or parsed)


def lid(value: int | None) -> str:
    """Return a unicast LID as a capture's flows spell it. On RoCE, UCX prints a UDP port in its place."""
    return str(value) if value and value < 0xC000 else ""
