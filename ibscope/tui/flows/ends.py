"""A flow's end, where room is short."""

from dataclasses import replace

from ibscope.analysis.tracking.flows import Endpoint


def end_within(end: Endpoint, width: int) -> str:
    """Its label goes first, and then the start of its address, since addresses differ at their ends."""
    words = str(end) if len(str(end)) <= width else str(replace(end, name=None, guid=None))
    return words if len(words) <= width else "…" + words[1 - width :]
