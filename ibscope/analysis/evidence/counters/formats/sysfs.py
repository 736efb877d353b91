"""What `grep -r . /sys/class/infiniband/*/` prints."""

import re
from collections.abc import Iterator, Sequence

from ibscope.analysis.evidence.counters import readings
from ibscope.analysis.evidence.counters.readings import Reading, count, matching

NAME = "sysfs"
_STATES = {"state": readings.STATE, "phys_state": readings.PHYSICAL_STATE, "rate": readings.RATE}
_COUNTER = re.compile(r"(?:([^/]+)/)?(?:ports/(\d+)/)?(?:(?:hw_)?counters(?:_ext)?/(\w+)|(?<=\d/)(\w+))$")


def read(lines: Sequence[str]) -> Iterator[Reading]:
    for line, match in matching(r"(/sys/\S{1,200}?|[\w./-]{1,200}):\s*(\D.*|\d+[ .:,].*|\d\w*)", lines):
        path, text = match.groups()
        parts = _COUNTER.fullmatch(re.sub(r"^(.*/infiniband/|\./)", "", path))
        if not parts:
            if "/infiniband/" in path and "counters/" not in path:
                is_guid = path.endswith("/node_guid")
                yield Reading(line, path.split("/")[-2], readings.GUID, text) if is_guid else Reading(line)
            continue
        device, number, counter, other = parts.groups()
        port = (device or "the adapter") + (f" port {number}" if number else "")
        if not counter:
            yield (
                Reading(line, port, _STATES[other], text.split(": ")[-1])
                if other in _STATES
                else Reading(line)
            )
        elif count(text) is not None or text.startswith("N/A"):
            yield Reading(line, port, counter, count(text))
