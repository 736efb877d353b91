"""The decode-as rules that a user is likely to want for a packet."""

import numpy as np

from ibscope.analysis.session.session import Session
from ibscope.decode import constants as slot
from ibscope.decode import registry
from ibscope.decode.dispatch.catalog import protocols
from ibscope.decode.dispatch.protocol import SENDS

_USUAL = "nvme"
_MULTICAST_QP = 0xFFFFFF


def upper_names() -> list[str]:
    return sorted({each.name for each in protocols()[1:] if each.rides == SENDS})


def likely_rules(session: Session, frame: int) -> str:
    """Suggest decode-as rules for the layer above the highest one that is known in this frame."""
    batch, row = session.index.frame(frame)

    def values(name: str) -> list[int]:
        rows, column = registry.field(name).column(batch)
        return [int(each) for each in column[rows == row]]

    outcome = session.outcome
    flow = outcome.flow_of(frame) if outcome else 0
    name = outcome.protocols.get(flow) if outcome else None
    name = name if name in upper_names() else _USUAL
    if ports := values("cm.req.serviceid.dport"):
        return f"cm.port=={ports[0]},{name}"
    if qps := values("bth.destqp"):
        if outcome and flow:
            qps += outcome.table.directions["qp"][np.flatnonzero(outcome.table.of_direction == flow)].tolist()
        return " ".join(f"qp=={qp:#x},{name}" for qp in dict.fromkeys(qps) if 1 < qp < _MULTICAST_QP)
    if ports := values("tcp.dstport"):
        note = batch.facts[row, slot.TCP_NOTE]
        port = (values("tcp.srcport") if note & slot.FROM_SECOND else ports)[-1]
        return f"tcp.port=={port},{name if note & slot.IS_MPA else 'iwarp'}"
    return next((f"udp.port=={port},roce" for port in values("udp.dstport")[::-1]), "")
