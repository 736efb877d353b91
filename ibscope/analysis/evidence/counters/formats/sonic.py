"""What SONiC's `show pfc counters`, `show queue counters` and `show pfcwd stats` print."""

import re
from collections.abc import Iterator, Sequence

from ibscope.analysis.evidence.counters.readings import STATE, Reading, as_json, count

NAME = "SONiC"
_COLUMNS = {
    "Drop/pkts": "queue_drops",
    "droppacket": "queue_drops",
    "Counter/pkts": "queue_packets",
    "totalpacket": "queue_packets",
    "Total RX Pause Time US": "rx_pause_us",
    "STORM DETECTED/RESTORED": "storms_detected",
}


def read(lines: Sequence[str]) -> Iterator[Reading]:
    if isinstance(ports := as_json(lines), dict):
        yield from _from_json(ports, len(lines))
        return
    heads: list[str] = []
    for line, text in enumerate(lines):
        cells = re.split(r"\s{2,}|\t", text)
        if cells[0] in ("Port", "Port Rx", "Port Tx", "QUEUE") and cells[1:2] in _SECOND_HEADS:
            heads = cells
            yield Reading(line)
        elif text.startswith("For namespace") or (heads and text and not text.strip("- \t")):
            yield Reading(line)
        elif len(cells) == len(heads) and (row := list(_row(line, dict(zip(heads, cells, strict=True))))):
            yield from row


_SECOND_HEADS = (["PFC0"], ["TxQ"], ["Priority"], ["STATUS"])


def _row(line: int, cells: dict[str, str]) -> Iterator[Reading]:
    first, port = next(iter(cells.items()))
    queue = cells.get("TxQ") or cells.get("Priority")
    port += f" {queue}" if queue else ""
    for head, text in cells.items():
        if head == "STATUS":
            yield Reading(line, port, STATE, text)
        elif head.startswith("PFC"):
            yield Reading(line, port, f"{first[-2:].lower()}_pfc{head[3:]}", count(text))
        elif head in _COLUMNS:
            yield Reading(line, port, _COLUMNS[head], count(text.partition("/")[0]))


def _from_json(ports: dict[str, object], lines: int) -> Iterator[Reading]:
    found = [
        Reading(0, f"{port} {queue}", _COLUMNS[head], count(str(text)))
        for port, queues in ports.items()
        if isinstance(queues, dict)
        for queue, cells in queues.items()
        if isinstance(cells, dict)
        for head, text in cells.items()
        if head in _COLUMNS
    ]
    yield from [*map(Reading, range(lines)), *found] if found else ()
