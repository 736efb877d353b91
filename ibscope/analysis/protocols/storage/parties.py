"""Finds the flow, initiator and target behind the direction that sent some storage commands."""

from typing import NamedTuple

import numpy as np

from ibscope.analysis.diagnosis.context import RuleContext


class Parties(NamedTuple):
    flow: int
    initiator: str
    target: str


def stream_of(owner: int) -> tuple[int, int]:
    """Return the TCP stream of an iWARP owner, and which end of the stream the owner is."""
    return divmod(-owner - 2, 2)


def parties(case: RuleContext, owner: int) -> Parties:
    if owner > 0:
        return Parties(case.flow(owner) or 0, case.sender(owner), case.receiver(owner))
    stream, is_second = stream_of(owner)
    flow = int(case.flows.of_stream[stream])
    [identity] = case.flows.identities(np.array([flow]))
    ends = identity["a"].address, identity["b"].address
    return Parties(flow, ends[is_second], ends[not is_second])
