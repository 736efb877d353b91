"""What `ibstat` and `ibstatus` print."""

from collections.abc import Iterator, Sequence

from ibscope.analysis.evidence.counters import readings
from ibscope.analysis.evidence.counters.readings import Reading, matching

NAME = "ibstat"
_NAMES = {
    "State": readings.STATE,
    "state": readings.STATE,
    "Physical state": readings.PHYSICAL_STATE,
    "phys state": readings.PHYSICAL_STATE,
    "Rate": readings.RATE,
    "rate": readings.RATE,
}
_LINE = (
    r"(?:CA|Switch|Router|Infiniband device):? '(?P<device>[^']+)'(?: port (?P<own>\d+) status:)?"
    r"|Port (?P<port>\d+):|ibpanic: .{0,80} device '(?P<lost>[^']+)' failed: (?P<why>.*)"
    rf"|(?P<name>{'|'.join(_NAMES)}):\s+(?:\d+: )?(?P<value>\S.*)|Node GUID:\s+(?P<guid>\S+)"
    r"|(?:\w+ (?:type|version|lid|mask|gid)|Number of ports|[\w ]+ GUID|LMC|[Ll]ink[ _]layer):.*"
)


def read(lines: Sequence[str]) -> Iterator[Reading]:
    device = number = ""
    for line, match in matching(_LINE, lines):
        device, number = match["device"] or device, match["own"] or match["port"] or number
        if match["lost"]:
            yield Reading(line, match["lost"], readings.UNREADABLE, f"ibstat stopped at it: {match['why']}")
        elif device and match["name"]:
            yield Reading(line, f"{device} port {number}", _NAMES[match["name"]], match["value"])
        elif device:
            yield Reading(line, device, readings.GUID, match["guid"]) if match["guid"] else Reading(line)
