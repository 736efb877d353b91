"""InfiniBand link credits, for the rare captures that have flow-control packets.

A packet says how many blocks its port has sent, and up to how many the other port may send.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from ibscope.analysis.diagnosis.context import finding
from ibscope.analysis.diagnosis.findings import LIKELY, WARNING, Finding
from ibscope.analysis.tracking import constants as state
from ibscope.analysis.tracking.tallies import Tally
from ibscope.decode import constants as slot
from ibscope.decode import kinds, registry
from ibscope.decode.batch import Batch
from ibscope.decode.headers import read_headers
from ibscope.units import duration, times

_BLOCKS = 4096
_FEWEST_BLOCKS = 4  # less than a packet of the smallest MTU


@dataclass(slots=True)
class _Lane:
    """One port's sending on one virtual lane."""

    sent: int = 0
    starved_frame: int = 0
    starved_time: int = 0
    counted_time: int = 0


class LinkCredits:
    def __init__(self) -> None:
        self._lanes: dict[tuple[int, int], _Lane] = {}
        self._stalls: dict[int, Tally] = {}

    def observe(self, batch: Batch) -> None:
        if kinds.FLOW_CONTROL not in batch.kinds:
            return
        found, values = read_headers(batch, kinds.FLOW_CONTROL, "op vl fctbs fccl")
        rows = batch.spans[found, slot.ROW]
        ports = dict(
            zip(*(each.tolist() for each in registry.field("erf.flags.cap").column(batch)), strict=True)
        )
        for row, frame, time, is_init, lane, sent, limit in zip(
            rows.tolist(), batch.numbers[rows].tolist(), batch.times[rows].tolist(), *values, strict=True
        ):
            port = ports.get(row, 0)
            # With both directions on one capture port, the packet before is the best guess at the other's.
            sender = self._lanes.get((port ^ 1, lane)) or self._lanes.get((port, lane))
            if sender and not is_init and lane != 15:
                self._granted(sender, lane, (limit - sender.sent) % _BLOCKS, frame, time)
            self._lanes.setdefault((port, lane), _Lane()).sent = sent

    def _granted(self, sender: _Lane, lane: int, blocks: int, frame: int, time: int) -> None:
        if blocks >= _FEWEST_BLOCKS or not sender.sent:  # a lane that is not in use has no credits either
            sender.starved_frame = 0
        elif not sender.starved_frame:
            sender.starved_frame, sender.starved_time, sender.counted_time = frame, time, time
        elif time - sender.starved_time >= state.SHORTEST_CREDIT_STALL_NS:
            is_new = sender.counted_time == sender.starved_time
            self._stalls.setdefault(lane, Tally()).add(
                (sender.starved_frame, frame), is_new, time - sender.counted_time
            )
            sender.counted_time = time

    def findings(self) -> Iterator[Finding]:
        for lane, tally in self._stalls.items():
            yield finding(
                "credit-stall",
                WARNING,
                None,
                tally,
                f"The link had no credits on virtual lane {lane} {times(tally.count)}, for"
                f" {duration(tally.stalled)} in all, so nothing could be sent on it.",
                "The receiving port's buffer is not draining. Follow PortXmitWait downstream to the congested"
                " port or the slow host.",
                confidence=LIKELY,
                details={"vl": lane},
            )
