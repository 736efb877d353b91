"""What `ethtool -S` prints. It does not name the interface, but a pasted command line does."""

from collections import Counter
from collections.abc import Iterator, Sequence

from ibscope.analysis.evidence.counters.readings import NUMBER, Reading, count, matching

NAME = "ethtool -S"
UNNAMED = "the interface"
_LINE = (
    r".{0,200}\bethtool\s+(?:-S|--statistics)\s+(?P<port>[\w.-]+).*|(?P<title>NIC statistics:)"
    rf"|(?P<name>(?:\[\d+\]: )?[a-z][\w.-]*):\s+(?P<value>{NUMBER})"
)


def read(lines: Sequence[str]) -> Iterator[Reading]:
    port, named, titles = UNNAMED, "", 0
    untitled: Counter[str] = Counter()
    for line, match in matching(_LINE, lines):
        if match["port"]:
            port = named = match["port"]
        elif match["title"]:
            titles += 1
            port, named = named or (UNNAMED if titles == 1 else f"{UNNAMED} #{titles}"), ""
        elif not titles and port.startswith(UNNAMED):
            # grep took the titles, so a name that comes again may be of the next interface.
            untitled[match["name"]] += 1
            port = UNNAMED + f" #{untitled[match['name']]}" * (untitled[match["name"]] > 1)
        yield Reading(line, port, match["name"], count(match["value"])) if match["name"] else Reading(line)
