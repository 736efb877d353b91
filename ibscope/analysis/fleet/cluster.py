"""Workers of a Dask cluster. Only names go to them, and only summaries come back."""

import contextlib
import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import CancelledError
from typing import Any
from urllib.parse import urlsplit

from ibscope.analysis.fleet.inputs import Input, Outcome, extra, find
from ibscope.analysis.fleet.pool import Work
from ibscope.errors import IbscopeError

PATIENCE_SECONDS = 30.0  # for a scheduler to answer, or for a worker to come or come back
_LOOK_SECONDS = 0.5
_AHEAD = 4  # files for each thread


class Cluster:
    def __init__(self, address: str, on_loss: Callable[[str], None]) -> None:
        self._dask = extra("distributed", "--scheduler")
        self._on_loss = on_loss
        if not address.strip():  # Dask would start a cluster of its own
            raise IbscopeError("--scheduler needs an address, such as tcp://head:8786")
        try:
            self._client = self._dask.Client(address, timeout=PATIENCE_SECONDS / 3, set_as_default=False)
        except Exception as error:
            raise IbscopeError(f"{address}: no Dask scheduler answers: {_line(error)}") from None
        self._threads: dict[str, int] = {}  # by worker
        self._look()

    def close(self) -> None:
        with contextlib.suppress(Exception):
            self._client.close(timeout=PATIENCE_SECONDS)

    def _look(self) -> None:
        try:
            threads = self._client.nthreads(callback_timeout=PATIENCE_SECONDS)
        except Exception:  # the scheduler is gone, and so its workers are
            threads = {}
        for worker in sorted(self._threads.keys() - threads.keys()):
            self._on_loss(f"the worker {worker} was lost")
        self._threads = threads

    def find(self, paths: Sequence[str]) -> list[Input]:
        """Find the captures that the paths name on each worker machine's own disks."""
        machines = {_machine(worker): worker for worker in sorted(self._threads)}
        if not machines:
            raise IbscopeError("the scheduler has no worker on which to look for captures")
        listed = self._client.run(find, paths, workers=list(machines.values()), on_error="return")
        found = []
        for machine, worker in machines.items():
            inputs = listed[worker]
            if isinstance(inputs, BaseException):
                inputs = [Input(paths[0], paths[0], failure=_line(inputs))]
            found += [each._replace(name=f"{machine}:{each.name}", machine=machine) for each in inputs]
        return found

    def run(self, work: Work, captures: Sequence[Input]) -> Generator[tuple[Input, Outcome], None, None]:
        """Yield each capture's outcome. A dying worker fails sound files, so failures are retried alone."""
        suspects = []
        for capture, outcome in self._run(work, captures):
            if isinstance(outcome, Outcome):
                yield capture, outcome
            else:
                suspects.append(capture)
        for suspect in suspects:
            for capture, outcome in self._run(work, [suspect]):
                yield capture, outcome if isinstance(outcome, Outcome) else Outcome(failure=outcome)
        self._look()

    def _run(
        self, work: Work, captures: Sequence[Input]
    ) -> Generator[tuple[Input, Outcome | str], None, None]:
        """Yield each capture with its outcome, or with a text that says why Dask failed."""
        waiting = deque(captures)
        running: dict[Any, Input] = {}
        looked = time.monotonic()
        last_seen = dict.fromkeys((capture.machine for capture in captures), looked)
        while waiting or running:
            while waiting and len(running) < _AHEAD * max(sum(self._threads.values()), 4):
                capture = waiting.popleft()
                pinned = capture.machine and [capture.machine]
                try:
                    running[self._client.submit(work, capture, workers=pinned, pure=False)] = capture
                except Exception as error:
                    yield capture, Outcome(failure=f"the scheduler was lost: {_line(error)}")
            # A future that failed or was cancelled tells its own story below.
            with self._client.as_current(), contextlib.suppress(TimeoutError, CancelledError):
                self._dask.wait(list(running), _LOOK_SECONDS, "FIRST_COMPLETED")
            for future in [each for each in running if each.done()]:
                try:
                    outcome = future.result(PATIENCE_SECONDS / 10)
                except TimeoutError:  # the result went with its worker, and is being made again
                    continue
                except self._dask.KilledWorker:
                    outcome = "every worker that read it ended"
                except Exception as error:
                    outcome = f"Dask could not run it: {_line(error)}"
                yield running.pop(future), outcome
            if time.monotonic() > looked + _LOOK_SECONDS:
                self._look()
                looked = time.monotonic()
                last_seen |= dict.fromkeys(
                    [None, *map(_machine, self._threads)] if self._threads else [], looked
                )
                # Dask would wait for ever.
                gone = {machine for machine, seen in last_seen.items() if looked > seen + PATIENCE_SECONDS}
                if gone:
                    stranded = [each for each in (*running.values(), *waiting) if each.machine in gone]
                    running = {future: each for future, each in running.items() if each.machine not in gone}
                    waiting = deque(each for each in waiting if each.machine not in gone)
                    yield from (
                        (each, Outcome(failure="no worker was there to read it")) for each in stranded
                    )


def _machine(worker: str) -> str:
    return urlsplit(worker).hostname or worker


def _line(error: BaseException) -> str:
    return str(error).partition("\n")[0] or type(error).__name__
