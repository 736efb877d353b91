"""Formats the result of a live connection as one line."""

from collections.abc import Mapping
from typing import Any

from ibscope import units

_VERDICTS = {True: "data verified", False: "DATA NOT INTACT", None: ""}


def as_line(result: Mapping[str, Any]) -> str:
    latency = result["latency_ns"]
    parts = (
        units.several(result["messages"] or result["messages_received"], "message"),
        units.size(result["payload_bytes"])
        + f" in {units.duration(result['duration_ns'])}" * bool(result["duration_ns"]),
        result["goodput_bps"] and units.rate(result["goodput_bps"]),
        latency and f"latency p50 {units.duration(latency['p50'])}, p99 {units.duration(latency['p99'])}",
        f"{units.several(result['packets'], 'packet')} sent",
        result["repeats"] and units.several(result["repeats"], "repeat"),
        result["naks"] and units.several(result["naks"], "NAK"),
        _VERDICTS[result["verified"]],
    )
    return ", ".join(part for part in parts if part)
