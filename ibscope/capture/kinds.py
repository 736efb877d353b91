"""The kinds of file that ibscope writes, and how a name or the content tells them apart."""

import contextlib
import os
import re
from collections.abc import Callable
from typing import NamedTuple

from ibscope.capture.source import Source, SourceFailure
from ibscope.errors import CaptureError

COMPRESSIONS = {".gz": "gzip", ".zst": "zstd", ".xz": "xz"}
_HEAD_BYTES = 64 << 10
_CSV_ROWS = 20  # that must agree in width


class Kind(NamedTuple):
    name: str  # as a sentence has it
    suffixes: tuple[str, ...]  # empty if any name will do
    recognises: Callable[[bytes], object]  # is given the start of the content, decompressed


def _is_capture(head: bytes) -> bool:
    from ibscope.capture.formats import by_magic

    return by_magic(head) is not None


def _is_csv(head: bytes) -> bool:
    """Return whether the text is a CSV table. One of a single column must have a column's name on top."""
    import csv
    import io
    from itertools import islice

    if b"\0" in head or head.lstrip().startswith((b"<", b"{", b"[", b"#")):
        return False
    try:
        rows = list(islice(csv.reader(io.StringIO(head.decode(errors="replace"), newline="")), _CSV_ROWS))
    except csv.Error:
        return False
    rows = [row for row in rows[: -1 if len(head) == _HEAD_BYTES else None] if row]
    return len({*map(len, rows)}) == 1 and (len(rows[0]) > 1 or bool(re.fullmatch(r"[\w.]+", rows[0][0])))


def _is_scenario(head: bytes) -> bool:
    return bool(re.search(rb"(?m)^[ \t]*(\[\[ *(flow|fault) *\]\]|(flow|fault) *= *\[)", head))


CAPTURE = Kind("a pcap or pcapng capture", (".pcap", ".pcapng", ".cap"), _is_capture)
PCAPNG = Kind("a pcapng capture", (".pcapng",), _is_capture)
HTML = Kind("an HTML page", (".html", ".htm"), re.compile(rb"(?i)\s*<(!doctype )?html").match)
CSV = Kind("a CSV table", (".csv",), _is_csv)
PARQUET = Kind("a Parquet table", (".parquet",), re.compile(rb"PAR1").match)
JUNIT = Kind("a JUnit report", (".xml",), re.compile(rb"\s*(<\?xml[^>]*>\s*)?<testsuite").match)
JSON = Kind("a JSON report", (".json",), re.compile(rb'\s*\{\s*"version"').match)
OTG = Kind("an OTG configuration", (".json",), re.compile(rb'\s*\{\s*"ports"').match)
SCENARIO = Kind("a scenario", (".toml",), _is_scenario)
BYTES = Kind("plain bytes", (), lambda _: False)  # nothing shows that a file holds the same kind

_PROMISING = {
    *(suffix for kind in (CAPTURE, HTML, CSV, PARQUET, JUNIT, JSON, SCENARIO) for suffix in kind.suffixes),
    *(".erf", ".jsonl", ".ndjson", ".yaml", ".yml", ".tsv", ".txt", ".log", ".md", ".py", ".sh"),
    *(".pdf", ".png", ".svg", ".xlsx", ".zip", ".tar", ".tgz", ".bz2", ".lz4", ".7z"),
}


def format_suffix(name: str) -> str:
    """Return the suffix in lower case, ignoring that of a compression: job.PCAP.gz gives .pcap."""
    stem, suffix = os.path.splitext(name.lower())
    return os.path.splitext(stem)[1] if suffix in COMPRESSIONS else suffix


def promises_another(name: str, kind: Kind) -> bool:
    return bool(kind.suffixes) and format_suffix(name) in _PROMISING - {*kind.suffixes}


def holds(path: str, kind: Kind) -> bool:
    """Return whether the file's content is of this kind; False if it cannot be read."""
    head = bytearray(_HEAD_BYTES)
    try:
        with contextlib.closing(Source(path)) as source:
            count = source.fill(memoryview(head))
    except (CaptureError, SourceFailure):
        return False
    return bool(kind.recognises(bytes(head[:count])))
