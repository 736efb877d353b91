"""Saves an extract of the ring for each incident, within a limit of disk."""

import contextlib
import os
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ibscope import limits, units
from ibscope.analysis.calibration.reading import Reading
from ibscope.analysis.diagnosis.findings import NOTE, Diagnosis, Finding
from ibscope.analysis.extract.extractor import Extractor, flows_of
from ibscope.analysis.second_pass_fields import labelled_as_filed, surveyed
from ibscope.analysis.watching.incidents import hosts_of, incident_of
from ibscope.analysis.watching.ring import as_a_capture
from ibscope.analysis.watching.watcher import Named, by_switch_port
from ibscope.capture.destination import Destination
from ibscope.capture.output import open_output
from ibscope.capture.reader import Records
from ibscope.decode.batch import Batch
from ibscope.decode.decode_as import parse_rules
from ibscope.decode.decoder import Decoder
from ibscope.errors import CaptureError, IbscopeError


class Keeper:
    """Works on its own thread, and tells `say` how each incident fared. It never deletes a file."""

    def __init__(
        self,
        folder: str,
        most_bytes: int,
        say: Callable[[str], None],
        decode_as: Sequence[str] = (),
        link_speed: int | None = None,
    ) -> None:
        self.outcomes = Counter(saved=0, failed=0)
        self._folder, self._most_bytes, self._say = Path(folder), most_bytes, say
        self._decode_as, self._link_speed = decode_as, link_speed
        self._thread = ThreadPoolExecutor(1)
        self._job: Future[None] | None = None
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise CaptureError(f"{folder}: cannot make the folder: {error.strerror}") from None
        if not os.access(folder, os.W_OK):
            raise CaptureError(f"{folder}: cannot write in the folder")

    def keep(self, findings: Sequence[Finding], chunks: Sequence[Records]) -> None:
        """Start to save the errors and warnings, once the earlier ones are done."""
        if faults := [each for each in findings if each.severity != NOTE]:
            self.wait()
            self._job = self._thread.submit(self._save_all, faults, list(as_a_capture(chunks)))

    def wait(self) -> None:
        if self._job:
            self._job.result()

    def _save_all(self, faults: list[Finding], chunks: list[Records]) -> None:
        rules = parse_rules(self._decode_as)

        def read(frames: int | None = None) -> Iterator[Batch]:
            return Decoder(rules).batches(Named("the ring", chunks), frames)

        reading = Reading(rules, read, lambda: contextlib.nullcontext(chunks))
        diagnosed = None
        for fault in faults[: limits.KEPT_AT_ONCE]:
            try:
                diagnosed = diagnosed or self._diagnosed(reading)
                self._say(f"{fault.code} is saved in {self._save(fault, reading, *diagnosed)}")
                self.outcomes["saved"] += 1
            except (IbscopeError, OSError) as error:
                self._say(f"{fault.code} is not saved: {getattr(error, 'strerror', None) or error}")
                self.outcomes["failed"] += 1
        if rest := len(faults[limits.KEPT_AT_ONCE :]):
            self._say(f"{units.several(rest, 'more incident')} began at the same time; not saved")
            self.outcomes["failed"] += rest

    def _diagnosed(self, reading: Reading) -> tuple[Diagnosis, NDArray[np.int32]]:
        survey = surveyed(reading, self._link_speed)
        whole, flows = survey.finish()
        whole = replace(whole, findings=by_switch_port(whole.findings, survey))
        return whole, flows_of(labelled_as_filed(reading, flows), whole.packets)

    def _save(self, fault: Finding, reading: Reading, whole: Diagnosis, flows: NDArray[np.int32]) -> Path:
        own = [each for each in whole.findings if incident_of(each) == incident_of(fault)]
        # The ring may begin within a stall, and so give the same failure another name.
        failure = fault.status, hosts_of(fault)
        own = own or [
            each for each in whole.findings if each.status and (each.status, hosts_of(each)) == failure
        ]
        if not own:
            raise CaptureError("the packets in the ring do not show it; try a larger --ring")
        others = [each for each in whole.findings if each.code != own[0].code]
        ignored = {each.code for each in others}
        with tempfile.TemporaryDirectory(prefix="ibscope-") as scratch:
            draft = Destination(os.path.join(scratch, "incident.pcapng"), is_private=True)
            extractor = Extractor(draft, self._decode_as, self._link_speed, ignored)
            extractor.cut_by_flows(replace(whole, findings=own + others), flows, reading)
            used = sum(each.stat().st_size for each in self._folder.glob("*.pcapng"))
            if used + os.path.getsize(draft.name) > self._most_bytes:
                raise CaptureError(
                    f"{self._folder} would exceed {units.size(self._most_bytes)}, the --keep-limit"
                )
            stem = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(fault.unix_time))
            names = (self._folder / f"{stem}-{fault.code}-{number}.pcapng" for number in count(1))
            path = next(each for each in names if not os.path.lexists(each))
            with (
                open(draft.name, "rb") as source,
                open_output(Destination(str(path), is_private=True)) as output,
            ):
                shutil.copyfileobj(source, output)
        return path
