"""What every format of dump makes of its lines."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

# Besides counters, a reading may have one of these names, with words as its value.
STATE, PHYSICAL_STATE, RATE, GUID, UNREADABLE = "state", "physical_state", "rate", "node_guid", "unreadable"
# A reading of this name says that the dump lists every port and error counter that is not zero.
OMITS_ZEROS = "omits zeros"
NUMBER = r"(?:\d{1,20}|\d{1,3}(?:,\d{3}){1,6})"


class Reading(NamedTuple):
    """One value. With only its line, it says that the line is understood and holds none."""

    line: int
    port: str = ""
    name: str = ""
    value: int | str | None = None  # None if the dump says that it is not available
    table: str = ""  # if a format has several for one port, which are not to be compared


def count(text: str) -> int | None:
    return int(text.replace(",", "")) if re.fullmatch(NUMBER, text, re.ASCII) else None


def matching(pattern: str, lines: Sequence[str]) -> Iterator[tuple[int, re.Match[str]]]:
    """Yield the lines that match the pattern whole, with their places."""
    matches = map(re.compile(pattern, re.ASCII).fullmatch, lines)
    return ((line, match) for line, match in enumerate(matches) if match)


def as_json(lines: Sequence[str]) -> Any:
    """Return the JSON that the lines are, or None."""
    try:
        return json.loads("\n".join(lines))
    except (ValueError, RecursionError):
        return None
