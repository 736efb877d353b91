"""Every protocol above the transport. A frame's UPPER fact is a position in this list."""

from functools import cache

from ibscope.decode.dispatch.protocol import Protocol
from ibscope.discovery import offered


@cache
def protocols() -> list[Protocol]:
    """Returns the protocols. The first stands for none, and plug-ins append theirs."""
    return [Protocol(), *offered("ibscope.decode.protocols", "PROTOCOLS")]


def number_of(name: str) -> int:
    """Returns the position of the protocol with that name, or 0."""
    return next((number for number, each in enumerate(protocols()) if each.name == name), 0)
