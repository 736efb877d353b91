"""Turns the meter's sums of gaps into times, once the link speed is known."""

from typing import Any

import numpy as np


def times_of(accounts: Any, speed: int) -> dict[str, Any]:
    """For each account, the fields of a Budget, and `throttled_ns`: the time rate-limited after CNPs."""

    def on_wire(size: Any) -> Any:
        return (size * (8e9 / speed)).astype(np.int64)

    def beyond_wire(reason: str) -> Any:
        return np.maximum(accounts[f"{reason}_ns"] - on_wire(accounts[f"{reason}_bytes"]), 0)

    # After the last packet there is only its own time on the wire, and the wait for its answer.
    sent = accounts["new_bytes"] + accounts["repeated_bytes"]
    last_packet = on_wire(np.minimum(accounts["pending_bytes"], sent // np.maximum(accounts["packets"], 1)))
    tail = np.maximum(accounts["answer_time"] - accounts["last_time"], last_packet)
    span = np.where(accounts["packets"], accounts["last_time"] - accounts["first_time"] + tail, 0)
    held = {
        "paused_ns": accounts["paused_ns"],
        "rate_limited_ns": beyond_wire("limited") + beyond_wire("throttled"),
        "waiting_ns": beyond_wire("waiting") + (tail - last_packet) * (span > 0),
        "idle_ns": beyond_wire("idle"),
    }
    busy = span - sum(held.values())
    resending = (busy * (accounts["repeated_bytes"] / np.maximum(sent, 1))).astype(np.int64)
    return {
        "span_ns": span,
        "sending_ns": busy - resending,
        "resending_ns": resending,
        **held,
        "throttled_ns": beyond_wire("throttled"),
    }
