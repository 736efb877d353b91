"""Who an owner of commands is."""

from typing import NamedTuple

import numpy as np

from ibscope.analysis.diagnosis.context import RuleContext


class Parties(NamedTuple):
    flow: int
    initiator: str
    target: str


def stream_of(owner: int) -> tuple[int, int]:
    """An iWARP owner's TCP stream, and which end of it."""
    return divmod(-owner - 2, 2)


def parties(case: RuleContext, owner: int) -> Parties:
    if owner > 0:
        return Parties(case.flow(owner) or 0, case.sender(owner), case.receiver(owner))
    stream, is_second = stream_of(owner)
    flow = int(case.flows.of_stream[stream])
    [identity] = case.flows.identities(np.array([flow]))
    ends = identity["a"].address, identity["b"].address
    return Parties(flow, ends[is_second], ends[not is_second])
