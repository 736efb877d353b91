"""What iproute2's `rdma statistic` and `rdma link` print, with or without -j and -p."""

import re
from collections.abc import Iterator, Sequence

from ibscope.analysis.evidence.counters.readings import PHYSICAL_STATE, STATE, Reading, as_json, count

NAME = "rdma"


def read(lines: Sequence[str]) -> Iterator[Reading]:
    if isinstance(links := as_json(lines), list):
        if all(isinstance(each, dict) and {"ifname", "port"} <= set(each) for each in links):
            yield from map(Reading, range(len(lines)))
            for each in links:
                pairs = {name: str(value) for name, value in each.items() if not name.endswith("index")}
                yield from _values(0, f"{pairs.pop('ifname')} port {pairs.pop('port')}", pairs)
        return
    port = ""
    for line, text in enumerate(lines):
        words = text.split()
        if link := re.match(r"link\s+(\S+)/(\d+)\b", text):
            port, words = f"{link[1]} port {link[2]}", words[2:]
        elif len(words) != 2 or count(words[1]) is None or not words[0].isidentifier():
            port = "" if words else port
        if port and len(words) % 2 == 0:
            pairs = dict(zip(words[::2], words[1::2], strict=True))
            if STATE in pairs or all(count(value) is not None for value in pairs.values()):
                yield Reading(line)
                yield from _values(line, port, pairs)


def _values(line: int, port: str, pairs: dict[str, str]) -> Iterator[Reading]:
    if STATE in pairs:
        yield from (
            Reading(line, port, name, pairs[name], "link")
            for name in (STATE, PHYSICAL_STATE)
            if name in pairs
        )
    else:
        table = f"counter set {pairs.pop('cntn')}" if "cntn" in pairs else ""
        yield from (Reading(line, port, name, count(value), table) for name, value in pairs.items())
