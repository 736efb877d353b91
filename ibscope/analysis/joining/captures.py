"""Reads each point's files: a diagnosis of its own, a sketch, and its sightings in a temporary file."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, nullcontext
from typing import Any

import numpy as np

from ibscope.analysis.arrays import Integers
from ibscope.analysis.calibration.reading import Reading
from ibscope.analysis.calibration.repair import UNTIMED, Calibration
from ibscope.analysis.calibration.watch import Watch
from ibscope.analysis.diagnosis.causes.request_lost import RequestLost
from ibscope.analysis.diagnosis.episodes.cause import Toward
from ibscope.analysis.diagnosis.logs import Mention
from ibscope.analysis.diagnosis.survey import Survey
from ibscope.analysis.joining import constants as col
from ibscope.analysis.joining.sketches import Sketch
from ibscope.analysis.second_pass_fields import labelled_as_filed
from ibscope.analysis.session.jobs import Work
from ibscope.analysis.threads import ahead
from ibscope.analysis.tracking import constants as state
from ibscope.analysis.tracking.tracker import Tracker
from ibscope.capture.formats import Drops
from ibscope.capture.rotation import File, Rotation, series_name
from ibscope.capture.spool import Spool
from ibscope.decode.batch import Batch
from ibscope.decode.decode_as import PortRules
from ibscope.decode.decoder import Decoder
from ibscope.errors import DamagedCaptureError

_SAMPLES, _GLANCE_SAMPLES = 1 << 16, 1 << 11
_STRAY_COPY_NS = 2000
_ROW_BYTES = 8 * col.WIDTH


class Capture:
    """One point's. Either `glance` or `study` it."""

    def __init__(self, files: Sequence[File], rules: PortRules) -> None:
        self.files = files
        self.given = [file.name for file in files]  # a tap's, where `files` has their merger
        self.name = series_name(files)
        self.damage: DamagedCaptureError | None = None
        self._rules = rules
        self._drops: set[Drops] = set()
        self._rotation = Rotation(files)
        self._reading = Reading(rules, self._as_filed, lambda: nullcontext(Rotation(files)))

    def _as_filed(self, count: int | None = None) -> Iterator[Batch]:
        with closing(ahead(Decoder(self._rules).batches(self._rotation, count))) as batches:
            try:
                yield from batches
            except DamagedCaptureError as damage:
                self.damage = damage

    @property
    def states_no_drops(self) -> bool:
        """Whether the files say that their sniffer dropped nothing. Only pcapng can."""
        is_stated = any(each.is_stated for each in self._drops)
        return is_stated and not self.damage and not any(each.count for each in self._drops)

    @property
    def stated_span(self) -> tuple[int, int] | None:
        """When the sniffer began and ended, if it wrote one file and that says so."""
        return next((each.span for each in self._drops if each.span and len(self.files) == 1), None)

    def labelled(self) -> Iterator[Batch]:
        """Once it is studied: another pass, whose batches have the `flow` field."""
        return labelled_as_filed(self._reading, self.flows)

    @property
    def calibration(self) -> Calibration:
        """Sightings number packets by their places on the wire, and this turns those into frame numbers."""
        return self._reading.calibration

    def _passes(self, begin: Callable[[], Callable[[Batch], object]]) -> Work[None]:
        """Read the packets in the wire's order, which takes a second pass if the files have another.

        Before each pass, `begin` makes a new sketch, and returns the function that takes the batches.
        """
        watch, reading = Watch(), self._reading
        yield from self._pass(watch.over(reading.as_sent()), begin())
        yield from (1.0 for _ in reading.plan_repair(watch))
        if self.calibration.rows is not None:
            yield from self._pass(reading.as_sent(), begin())
        self.sketch.finish(has_times=UNTIMED not in self.calibration.material(self.sketch.packets))

    def _pass(self, batches: Iterator[Batch], take: Callable[[Batch], object]) -> Work[None]:
        for batch in batches:
            take(batch)
            self._drops.add(batch.records.place.format.drops)
            yield self._rotation.progress

    def _sight(self, batch: Batch, serials: Integers) -> Any:
        frames = self.calibration.renumbered(batch).numbers
        return self.sketch.add(batch, serials, np.searchsorted(self._rotation.starts, frames, "right"))

    def glance(self) -> Work[None]:
        """Only enough to tell which files belong together."""

        def begin() -> Callable[[Batch], object]:
            self.sketch, tracker = Sketch(_GLANCE_SAMPLES), Tracker()
            return lambda batch: self._sight(batch, tracker.track(batch))

        yield from self._passes(begin)
        del self._reading  # A repair holds temporary files open, and a series may have thousands of files.

    def study(self, link_speed: int | None, log: set[Mention] | None, is_alone: bool = False) -> Work[None]:
        survey: Survey

        def begin() -> Callable[[Batch], object]:
            nonlocal survey
            self.sketch, self._spool = Sketch(_SAMPLES), Spool()
            survey = Survey(link_speed, is_one_of_many=not is_alone)
            return take

        def take(batch: Batch) -> None:
            sightings = self._sight(batch, survey.observe(batch)[0])
            if len(sightings) and not is_alone:
                self._spool.append(memoryview(sightings).cast("B"))

        yield from self._passes(begin)
        survey.calibration = self.calibration
        damage = str(self.damage or "")
        if len(self.files) == 1:
            damage = damage.removeprefix(f"{self.name}: ")
            damage = damage[:1].upper() + damage[1:]
        self.diagnosis, self.flows = survey.finish(damage, log)
        self.timings = survey.timings
        self._describe_directions()
        # For each direction: 1 if what was NAKed had mostly passed this point, -1 if it had not, or 0.
        self.loss_side = np.zeros(len(self.sketch.directions), np.int64)
        for verdict in survey.verdicts.of_retries:
            if isinstance(verdict.cause, RequestLost):
                serial, sides = verdict.requester, verdict.sides
                self.loss_side[2 * serial : 2 * serial + 1] = np.sign(
                    sides[Toward.RESPONDER] - sides[Toward.REQUESTER]
                )

    def _describe_directions(self) -> None:
        """For each of the sketch's: its flow or 0, its peer or 0, and how soon a mirror's copy follows."""
        flows, numbers = self.flows, np.arange(len(self.sketch.directions))
        self.flow_of, self.peer_of = np.zeros((2, len(numbers)), np.int64)
        used = self.sketch.used
        plain, tcp = used[used % 2 == 0], used[used % 2 == 1]
        self.flow_of[plain] = flows.of_direction[plain // 2]
        self.flow_of[tcp] = flows.of_stream[np.minimum(tcp // 4, len(flows.of_stream) - 1)]
        self.peer_of[plain], self.peer_of[tcp] = 2 * flows.directions["peer"][plain // 2], tcp ^ 2
        self.peer_of[self.peer_of >= len(numbers)] = 0
        copies = np.zeros(len(numbers), np.int64)
        copies[plain] = flows.tracker.transport.tracks["copies"][plain // 2]
        for stream, tally in flows.tracker.iwarp.tallies.totals(state.COPIED).items():
            copies[tcp[tcp // 4 == stream]] = tally.count
        # A few seeming copies may be quick retransmissions whose NAK the sniffer missed.
        is_doubled = 4 * copies > self.sketch.directions[:, col.PACKETS]
        is_doubled[used] |= is_doubled[self.peer_of[used]] & (copies[used] > 0)
        self.copy_ns = np.where(is_doubled, state.MIRROR_NS, (copies > 0) * _STRAY_COPY_NS)

    def read_sightings(self, first: int, block: Any) -> int:
        """Fills the block from that sighting on, and returns how many there were."""
        if first >= self.sketch.sightings:
            return 0
        return self._spool.read_into(memoryview(block).cast("B"), first * _ROW_BYTES) // _ROW_BYTES
