"""Runs the stages of connection tracking over a capture's batches.

Packets are sorted into directions at once. Transport tracking follows a block behind, so that pairing
has seen at least a block more. Blocks are counted in packets, so the size of a chunk changes nothing.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ibscope import limits
from ibscope.analysis.threads import in_background
from ibscope.analysis.tracking import records
from ibscope.analysis.tracking.bootstraps import Bootstraps
from ibscope.analysis.tracking.carried_protocols import Carried
from ibscope.analysis.tracking.delivery_contexts import DeliveryContexts
from ibscope.analysis.tracking.directions import DirectionTable
from ibscope.analysis.tracking.handshakes import ConnectionManager
from ibscope.analysis.tracking.ib.transport import Transport
from ibscope.analysis.tracking.iwarp.connections import IwarpTracker
from ibscope.analysis.tracking.iwarp.tcp_connections import StreamTable
from ibscope.analysis.tracking.latencies import Latencies
from ibscope.analysis.tracking.pairing import pair_by_psn
from ibscope.analysis.tracking.pairing_timing import pair_by_timing, pools_reopened
from ibscope.analysis.tracking.tables import new_table, resized
from ibscope.analysis.tracking.trust import Trust
from ibscope.decode import kinds
from ibscope.decode.batch import Batch
from ibscope.errors import CaptureError

if TYPE_CHECKING:
    from ibscope.analysis.tracking.subnet.topology import Topology


class Tracker:
    """Takes a capture's batches in order, and then `finish`. `on_block` gets steps and their events.

    A block's steps stay unchanged until `on_block` has returned from the next block.
    """

    def __init__(
        self,
        on_block: Callable[[Any, Any], None] | None = None,
        on_episodes: Callable[[Any, Any], None] | None = None,
    ) -> None:
        self._block = limits.PAIRING_LOOKAHEAD
        self.table = DirectionTable(self._block)
        self.transport = Transport()
        self.latencies = Latencies()
        self.streams = StreamTable()
        self.iwarp = IwarpTracker()
        self.contexts = DeliveryContexts()
        self.manager = ConnectionManager(self.table)
        self.carried = Carried()
        self.bootstraps = Bootstraps(self.table, self.carried)
        self.topology: Topology | None = None  # from the first batch that could show any
        self._waiting = new_table(records.Step, self._block)[:0]
        self._following: tuple[Any, Callable[[], tuple[Any, Any]]] | None = None
        self._handed_over: Any = None  # the table of the last block
        self._on_block = on_block
        self._on_episodes = on_episodes
        self._trust = Trust()
        self.followed_peers = self._peers()  # as they were for the block last followed

    def track(
        self, batch: Batch, selected: NDArray[np.bool_] | None = None, damage: Any = None
    ) -> NDArray[np.int32]:
        """All packets help to pair; the `selected` are counted. Returns each frame's direction, or 0.

        `damage` has each frame's flags for bad CRCs.
        """
        selected = np.ones(len(batch), bool) if selected is None else selected
        flags, serials = selected.astype(np.uint8), np.zeros(len(batch), np.int32)
        if damage is not None:
            self._trust.has_damage |= bool(damage.any())
            flags |= damage
        row = 0

        def sort_until(stop: int) -> None:
            nonlocal row
            while row < stop:
                row = self.table.sort(batch, flags, serials, row, stop)
                if self.table.step_count == self._block:
                    if len(self._waiting):
                        self._pair(int(self._waiting[-1]["frame"]))
                    self._follow_block()

        self.manager.observe(batch, sort_until)
        sort_until(len(batch))
        self.carried.observe(batch, serials)
        self.bootstraps.read(batch, serials)
        if kinds.MAD in batch.kinds and batch.has_upper_layers:
            from ibscope.analysis.tracking.subnet.topology import Topology

            self.topology = self.topology or Topology()
            self.topology.observe(batch, damage)
        if batch.has_tcp:
            self.streams.track(batch, selected)
            self.iwarp.track(batch, selected)
        if kinds.UET in batch.kinds:
            self.contexts.track(batch, selected)
        others = len(self.iwarp.streams) + self.contexts.sides.count // 2
        pairs = (self.table.count - self.manager.spare_directions) // 2
        if max(pairs, self.manager.open_count) + others > limits.CONNECTIONS:
            raise CaptureError(
                f"the capture has more than the limit of {limits.CONNECTIONS:,} connections;"
                " cut it down with `ibscope read -c N -w OUT` or -Y"
            )
        return serials

    def prepare_copy(self) -> dict[int, Any]:
        """Waits for the thread, and gives the memo with which deepcopy can copy this tracker."""
        self._collect()
        waiting = resized(self._waiting, len(self._waiting), self._block)[: len(self._waiting)]
        return {id(self._waiting): waiting, id(self._handed_over): None}

    def _pair(self, until_frame: int | None) -> None:
        """Pair the directions that began by this frame, or all of them at the capture's end."""
        with pools_reopened(self.table):
            candidates = pair_by_psn(self.table, until_frame)
            if until_frame is None:
                self.bootstraps.finish()
            pair_by_timing(self.table, candidates, [self._waiting, self.table.sorted_steps()])

    def _peers(self) -> Any:
        return self.table.directions["peer"][: self.table.count].copy()

    def _follow_block(self) -> None:
        """Starts on the waiting block, on a thread, and lets the one just sorted wait."""
        spare = self._collect()
        steps, peers = self._waiting, self._peers()
        self.followed_peers = peers
        self._following = steps, in_background(lambda: self.transport.follow(steps, peers))
        self._waiting = self.table.take_steps(spare)
        self._trust.mark_untrusted(self._waiting, self.table)

    def _collect(self) -> Any:
        """Waits for the block being followed, and returns a table for steps that is free."""
        if self._following is None:
            return new_table(records.Step, self._block)
        (steps, result), self._following = self._following, None
        events, latencies = result()
        self.latencies.add(*latencies.T)
        self._hand_over(steps, events)
        spare, self._handed_over = self._handed_over, steps.base
        return new_table(records.Step, self._block) if spare is None else spare

    def _hand_over(self, steps: Any, events: Any) -> None:
        if self._on_block:
            self._on_block(steps, events)
        for episodes, runs in self.transport.take_episodes():
            if self._on_episodes:
                self._on_episodes(episodes, runs)

    def finish(self) -> None:
        self._pair(None)
        self._follow_block()
        self._follow_block()
        self._collect()
        self._hand_over(self._waiting, self.transport.finish(self._peers()))
