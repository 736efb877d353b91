"""Plays a capture once or many times. Only a small one is kept in memory."""

import itertools
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ibscope import units
from ibscope.analysis.passes import Passes, compile_filter
from ibscope.capture import constants as record
from ibscope.capture.frames import Frames
from ibscope.capture.reader import CHUNK_BYTES
from ibscope.capture.source import Location, can_reopen, display_name, open_binary, pinned
from ibscope.capture.spool import Spool
from ibscope.decode import constants as slot
from ibscope.decode import kinds, registry
from ibscope.decode.batch import Batch
from ibscope.decode.decoder import as_stored
from ibscope.errors import CaptureError, DamagedCaptureError
from ibscope.traffic.replay import constants
from ibscope.traffic.replay.counters import find_counters, moved
from ibscope.traffic.replay.edits import Advancer
from ibscope.traffic.replay.framing import Framer, Piece
from ibscope.traffic.replay.sides import Sides
from ibscope.traffic.sending.pace import Pace, Pause
from ibscope.traffic.sending.port import Port
from ibscope.traffic.sending.schedule import Schedule
from ibscope.traffic.sending.sent import Sent

if TYPE_CHECKING:
    from ibscope.analysis.tracking.tracker import Tracker

_EPOCH_NS = 1 << 50  # frames a little out of order come before the first, and a time must not be negative
_TIME_WRAP_NS = 1 << 61


@dataclass(frozen=True)
class Options:
    display_filter: str | None = None
    decode_as: Sequence[str] = ()
    loops: int | None = 1  # None is for ever
    loop_delay_ns: int = 0
    advances: bool = True  # whether later loops continue the PSNs and MSNs
    src_mac: bytes | None = None
    dst_mac: bytes | None = None
    pads: bool = False  # whether snapped frames get back their length, in zeros


class _Stretch(NamedTuple):
    """A run of frames as the first loop sends them, with their counters; see constants.py."""

    frames: Frames
    counters: NDArray[np.int64]

    @property
    def size(self) -> int:
        return len(self.frames.data) + self.frames.table.nbytes + self.counters.nbytes


class Replay:
    """Replays a capture. Give `batches` to sender.send, and afterwards report `notices` and `damage`."""

    def __init__(self, location: Location, options: Options) -> None:
        self.name = display_name(location)
        self.damage: DamagedCaptureError | None = None
        self._location = location
        self._options = options
        self._filter = compile_filter(options.display_filter)
        self._counts: Counter[str] = Counter()
        self._period_ns = 0
        self._repeats_iwarp = False
        self._advancer = Advancer()

    def notices(self, sent: Sent) -> list[str]:
        lines = []
        if snapped := self._counts["snapped"]:
            fate = (
                "such packets are padded with zeros, so their checksums are wrong"
                if self._options.pads
                else "such packets go out as captured, unless --pad restores their lengths"
            )
            lines.append(f"the capture cut {units.several(snapped, 'packet')} short; {fate}")
        if skipped := self._counts["skipped"]:
            lines.append(f"left out {units.several(skipped, 'record')} with no Ethernet frame or IP packet")
        if self._repeats_iwarp:
            lines.append("iWARP is the same in every loop, so later loops look like TCP retransmissions")
        if not (sent.packets or sent.interrupted or self.damage):
            lines.append("no packet to send" + (" matches the filter" if self._filter else ""))
        return [f"{self.name}: {line}" for line in lines]

    def batches(
        self, ports: Sequence[Port | None], limit: int | None = None
    ) -> Generator[Frames | Pause, None, None]:
        """Yield the frames to send by `ports`, one for each side. Only the first `limit` are read."""
        options = self._options
        with ExitStack() as cleanup:
            reopen = self._opener(cleanup)

            def read(tracker: "Tracker | None", counts: Counter[str]) -> Generator[_Stretch, None, None]:
                framer = Framer(
                    self.name, ports, options.src_mac, options.dst_mac, options.pads, limit, counts
                )
                return self._stretches(reopen(), framer, tracker)

            tracker = self._tracker()
            is_live = options.loops == 1 and not can_reopen(self._location)
            stretches = cleanup.enter_context(closing(read(tracker, self._counts)))
            head, is_whole = _head(stretches, 0 if is_live else constants.KEPT_BYTES)
            for stretch in itertools.chain(head, stretches):
                yield stretch.frames
            if not self._counts["frames"] and self._counts["skipped"]:
                raise CaptureError(f"{self.name}: no record holds an Ethernet frame or IP packet to send")
            if options.loops == 1 or not self._counts["frames"]:
                return
            fill = _stride_filler(tracker)
            if is_whole:
                for stretch in head:
                    fill(stretch.counters)
                yield from self._from_memory(head)
                return
            del head, tracker
            for loop in self._later_loops(1):
                yield from self._pause()
                counts: Counter[str] = Counter()
                for stretch in read(self._tracker(), counts):
                    fill(stretch.counters)
                    yield self._advanced(stretch, loop)
                if not counts["frames"]:  # the file was emptied meanwhile
                    return

    def _opener(self, cleanup: ExitStack) -> Callable[[], Location]:
        if self._options.loops == 1 or can_reopen(self._location):
            location = pinned(self._location)  # so that all loops over a growing file agree
            return lambda: location
        spool = cleanup.enter_context(closing(Spool()))
        stream = open_binary(self._location, cleanup)
        while data := stream.read(CHUNK_BYTES):
            spool.append(data)
        return spool.rewound

    def _tracker(self) -> "Tracker | None":
        if self._options.loops == 1 or not self._options.advances:
            return None
        from ibscope.analysis.tracking.tracker import Tracker

        return Tracker()

    def _chosen(self, passes: Passes, has_sides: bool) -> Iterator[tuple[Batch, NDArray[np.int64]]]:
        """Yield the frames to replay. Sides are settled first, since the filter may hide who began."""
        sides = Sides()
        fields = [registry.field(name) for name in self._filter.hindsight] if self._filter else []
        for batch in map(as_stored, passes.batches(None, fields)):
            senders = sides.of(batch) if has_sides else np.zeros(len(batch), np.int64)
            if self._filter:
                rows = np.flatnonzero(self._filter.mask(batch))
                batch, senders = batch.take(rows), senders[rows]
            if len(batch):
                yield batch, senders

    def _stretches(
        self, location: Location, framer: Framer, tracker: "Tracker | None"
    ) -> Generator[_Stretch, None, None]:
        """Yield one loop, with its times evened out as the sender would, so that loops can be joined."""
        passes = Passes(location, self._options.decode_as)
        passes.name = self.name
        clock = Schedule(Pace())
        counters, owners = np.zeros((0, constants.WIDTH), np.int64), np.zeros(0, np.int64)
        elapsed = 0
        for batch, sides in self._chosen(passes, framer.ports[0] is not framer.ports[-1]):
            if tracker:
                # TCP has no PSNs, and the tracker could not follow its streams through a filter.
                directions = tracker.track(replace(batch, kinds=batch.kinds - {kinds.TCP}))
                counters, owners = find_counters(batch, directions)
                self._repeats_iwarp |= bool((batch.facts[:, slot.TCP_NOTE] & slot.IS_MPA).any())
            for piece in framer.pieces(batch, sides):
                times = clock.due(piece.frames.table)
                piece.frames.table[:, record.TIME], elapsed = times + _EPOCH_NS, int(times[-1])
                yield _Stretch(piece.frames, _counters_in(piece, counters, owners))
            if framer.left == 0:
                break
        self._period_ns = max(elapsed, 0)
        self.damage = passes.damage

    def _later_loops(self, step: int) -> Iterable[int]:
        loops = self._options.loops
        return itertools.count(1, step) if loops is None else range(1, loops, step)

    def _pause(self) -> list[Pause]:
        return [Pause(self._options.loop_delay_ns)] if self._options.loop_delay_ns else []

    def _from_memory(self, kept: list[_Stretch]) -> Iterator[Frames | Pause]:
        """Repeat a short capture with many loops in each batch, so that little time is spent in Python."""
        loops, copies = self._options.loops, 1
        if len(kept) == 1 and not self._options.loop_delay_ns:
            copies = max(constants.BATCH_BYTES // kept[0].size, 1)
        repeated = [
            self._repeated(each, copies if loops is None else min(copies, loops - 1)) for each in kept
        ]
        for loop in self._later_loops(copies):
            yield from self._pause()
            if loops is not None and loops - loop < copies:
                repeated = [self._repeated(each, loops - loop) for each in kept]
            for stretch in repeated:
                yield self._advanced(stretch, loop)

    def _repeated(self, stretch: _Stretch, copies: int) -> _Stretch:
        data, once = stretch.frames
        table, copy = np.tile(once, (copies, 1)), np.arange(copies).repeat(len(once))
        table[:, record.START] += copy * len(data)
        table[:, record.TIME] += copy * self._period_ns % _TIME_WRAP_NS
        copy = np.arange(copies).repeat(len(stretch.counters))
        counters = moved(np.tile(stretch.counters, (copies, 1)), copy * len(data))
        counters[:, constants.COPY] = copy
        return _Stretch(Frames(data * copies, table), counters)

    def _advanced(self, stretch: _Stretch, loop: int) -> Frames:
        data, table = stretch.frames.data, stretch.frames.table.copy()
        table[:, record.TIME] += loop * self._period_ns % _TIME_WRAP_NS
        if len(stretch.counters):
            data = bytearray(data)
            self._advancer.advance(data, stretch.counters, loop & constants.COUNTER_MASK)
        return Frames(data, table)


def _head(stretches: Iterator[_Stretch], most_bytes: int) -> tuple[list[_Stretch], bool]:
    """Take stretches until they exceed `most_bytes`. Return them, and whether the input ended first."""
    head = []
    for stretch in stretches:
        head.append(stretch)
        most_bytes -= stretch.size
        if most_bytes < 0:
            return head, False
    return head, True


def _counters_in(piece: Piece, counters: NDArray[np.int64], owners: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the counters inside the piece's frames. An IPoIB packet's BTH is not sent, so it has none."""
    frames = np.minimum(np.searchsorted(piece.rows, owners), len(piece.rows) - 1)
    is_inside = counters[:, constants.AT] + piece.shifts[frames] >= piece.frames.table[frames, record.START]
    kept = (piece.rows[frames] == owners) & is_inside
    return moved(counters[kept], piece.shifts[frames[kept]])


def _stride_filler(tracker: "Tracker | None") -> Callable[[NDArray[np.int64]], None]:
    if tracker is None:
        return lambda counters: None
    from ibscope.traffic.replay.strides import Strides

    tracker.finish()
    return Strides(tracker).fill
