"""What `perfquery` prints."""

from collections.abc import Iterator, Sequence

from ibscope.analysis.evidence.counters.readings import NUMBER, Reading, count, matching

NAME = "perfquery"
_LINE = (
    r"#\s(?P<table>[^:]+):\s+(?:Lid\s+(?P<lid>\d+)|(?P<path>DR path .{0,300}?))\s+port\s+(?P<port>\d+).*"
    rf"|(?P<name>\w+):\.+(?P<value>{NUMBER}|0x[0-9a-fA-F]+)"
)


def read(lines: Sequence[str]) -> Iterator[Reading]:
    port, table = "the port", ""
    for line, match in matching(_LINE, lines):
        if match["table"]:
            number = "all ports" if match["port"] == "255" else f"port {match['port']}"
            port, table = f"{match['path'] or 'LID ' + match['lid']} {number}", match["table"]
        is_counter = match["name"] and "Select" not in match["name"]
        yield (
            Reading(line, port, match["name"], count(match["value"]), table) if is_counter else Reading(line)
        )
