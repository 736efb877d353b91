"""Shortens a flow's endpoint to fit a narrow column."""

from dataclasses import replace

from ibscope.analysis.tracking.flows import Endpoint


def end_within(end: Endpoint, width: int) -> str:
    """Shorten an endpoint to a width, dropping its label first and then the start of its address."""
    words = str(end) if len(str(end)) <= width else str(replace(end, name=None, guid=None))
    return words if len(words) <= width else "…" + words[1 - width :]
