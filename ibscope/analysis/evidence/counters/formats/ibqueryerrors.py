"""What `ibqueryerrors` prints. It leaves out the counters that are zero."""

import re
from collections.abc import Iterator, Sequence

from ibscope.analysis.evidence.counters.readings import OMITS_ZEROS, UNREADABLE, Reading, matching

NAME = "ibqueryerrors"
_LINE = (
    r'(?P<kind>Errors|Data Counters) for (?:0x\w+ )?"(?P<node>.*)"'
    r"|GUID (?P<guid>0x\w+) port (?P<port>\d+|ALL):(?P<counters>.*)"
    r"|##\s+(?P<failures>\d{1,20}) PMA query failures"
    r"|## .{0,80}(?:checked|Thresholds:|Suppressed:).*|Link info:.*"
)


def read(lines: Sequence[str]) -> Iterator[Reading]:
    node, is_whole, has_errors = "", False, True
    for line, match in matching(_LINE, lines):
        yield Reading(line)
        is_whole |= "nodes checked" in match[0]
        if match["kind"]:
            node, has_errors = match["node"], match["kind"] == "Errors"
        elif match["failures"] and int(match["failures"]):
            has_errors = False
            yield Reading(line, "the subnet", UNREADABLE, f"{match['failures']} queries of its ports failed")
        elif match["port"] not in (None, "ALL"):
            port = f"{node} ({match['guid']}) port {match['port']}".strip()
            for name, value in re.findall(r"\[(\w+) == (\d{1,20})[ \]]", match["counters"]):
                yield Reading(line, port, name, int(value))
    if is_whole and has_errors:
        yield Reading(line, "the subnet", OMITS_ZEROS, "")
