"""Sets a READ that was refused as invalid against the number of outstanding READs that CM agreed."""

from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ibscope.analysis.diagnosis.context import RuleContext
from ibscope.analysis.diagnosis.findings import Finding
from ibscope.analysis.diagnosis.observers import Observer
from ibscope.analysis.tracking import constants as state
from ibscope.analysis.tracking.tables import keep_latest
from ibscope.decode import kinds
from ibscope.decode.batch import Batch
from ibscope.decode.headers import read_headers
from ibscope.wire import numbers as n
from ibscope.wire.psn import PSN_COUNT

_MOST_CONNECTIONS = 1 << 16
_INVALID_REQUEST = n.SYNDROME_SEQUENCE + 1
_READ, _ACKNOWLEDGE = 0x0C, 0x11
_ENDS_OF_READS = (0x0F, 0x10)  # READ Response Last and Only


class _Counted(NamedTuple):
    reads: int
    since_frame: int  # READs from before it may have been open too; 0 if none can have been


def _outstanding(steps: Any, requester: int, nak: Any) -> _Counted | None:
    """Count the READs that were open at the capture point once the refused one had passed."""
    first_frame = int(steps["frame"][0])
    steps = steps[(steps["frame"] < nak["frame"]) & (steps["flags"] & state.IS_COPY == 0)]
    age, opcode = (int(nak["psn"]) - steps["psn"]) % PSN_COUNT, steps["opcode"] & 31
    is_read = (steps["direction"] == requester) & (opcode == _READ)
    if not len(refused := np.flatnonzero(is_read & (age == 0))):
        return None
    is_earlier = np.arange(len(steps)) <= refused[0]
    is_end = is_earlier & (steps["direction"] == nak["direction"]) & np.isin(opcode, _ENDS_OF_READS)
    reads = is_read & is_earlier & (age < PSN_COUNT // 2)
    is_open = reads & (age < age[is_end].min(initial=PSN_COUNT))
    return _Counted(len(np.unique(age[is_open])), 0 if (reads & ~is_open).any() else first_frame)


class ReadDepths(Observer):
    kinds = frozenset((kinds.CM_REP,))

    def __init__(self, is_itemised: bool = False) -> None:
        super().__init__(is_itemised)
        # By the listener's and the client's ID: the READs that the client and the listener may have open
        self._agreed: dict[tuple[int | None, int], tuple[int, int]] = OrderedDict()
        self._refused: dict[int, _Counted | None] = {}  # by requester: its first refusal
        self._depths: dict[int | None, tuple[int, int]] = {}  # by flow: outstanding and agreed

    def preview(self, batch: Batch) -> None:
        names = "local_id remote_id responder_resources initiator_depth"
        for listener, client, *depths in zip(*read_headers(batch, kinds.CM_REP, names)[1], strict=True):
            keep_latest(self._agreed, (listener, client), (depths[0], depths[1]), _MOST_CONNECTIONS)

    def follow(self, steps: Any, peers: Any) -> None:
        if not self._agreed:
            return
        naks = steps[np.flatnonzero(steps["key"] >> 24 == _INVALID_REQUEST)]
        for nak in naks[naks["opcode"] & 31 == _ACKNOWLEDGE][: state.SLACK]:
            if (requester := int(peers[nak["direction"]])) and requester not in self._refused:
                self._refused[requester] = _outstanding(steps, requester, nak)

    def findings(self, case: RuleContext) -> Iterable[Finding]:
        for serial, counted in self._refused.items():
            setup = case.tracker.manager.connection_of(serial)
            if not (counted and setup and (agreed := self._agreed.get((setup.passive_id, setup.active_id)))):
                continue
            if counted.since_frame <= case.directions["first_frame"][serial]:
                self._depths[case.flow(serial)] = counted.reads, agreed[not setup.is_from_active]
        return ()

    def amend(self, findings: list[Finding]) -> list[Finding]:
        return [
            _with_depths(each, *self._depths[each.flow])
            if each.code == "nak-invalid-request" and each.flow in self._depths
            else each
            for each in findings
        ]


def _with_depths(found: Finding, count: int, agreed: int) -> Finding:
    advice = found.advice
    if count > agreed:
        advice = "The requester exceeds the agreement. Lower its QP's max_rd_atomic, or agree on more."
    elif count > 1:
        advice = (
            "The requester keeps to the agreement. Check that the responder's QP was really given that"
            f" max_dest_rd_atomic and allows READs, or try an initiator depth of {count - 1}."
        )
    return replace(
        found,
        summary=f"{found.summary} With it, {count} READ{'s were' if count > 1 else ' was'} outstanding,"
        f" and CM had agreed on {agreed}.",
        advice=advice,
        details={**found.details, "outstanding_reads": count, "agreed_reads": agreed},
    )


OBSERVERS = [ReadDepths]
