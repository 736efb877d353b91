"""Worker processes on this machine.

When a worker dies, the standard pools break as a whole or wait for ever, and do not say on which file.
"""

import contextlib
import gc
import multiprocessing
import signal
from collections import deque
from collections.abc import Callable, Generator, Sequence
from multiprocessing.connection import Connection, wait

from ibscope.analysis.fleet.inputs import Input, Outcome

Work = Callable[[Input], Outcome]
_AHEAD = 2  # files in a worker's hands, so that it never waits for the next


def _serve(work: Work, captures: Sequence[Input], pipe: Connection, inherited: list[Connection]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends it
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    for other in inherited:  # or it would outlive a parent that is killed
        other.close()
    gc.freeze()
    with contextlib.suppress(EOFError, OSError):
        while True:
            pipe.send(work(captures[pipe.recv()]))
            gc.collect()  # a survey's few objects hold large tables, and refer to one another


class _Worker:
    def __init__(self, work: Work, captures: Sequence[Input], others: list[Connection]) -> None:
        context = multiprocessing.get_context("fork")  # it starts at once, with plug-ins and memory:// files
        self.pipe, theirs = context.Pipe()
        self.given: deque[int] = deque()
        self._process = context.Process(
            target=_serve, args=(work, captures, theirs, [*others, self.pipe]), daemon=True
        )
        self._process.start()
        theirs.close()

    def give(self, number: int) -> None:
        self.given.append(number)
        with contextlib.suppress(OSError):  # its death shows on reading
            self.pipe.send(number)

    def end(self) -> str:
        self._process.kill()
        self._process.join()
        self.pipe.close()
        status = self._process.exitcode or 0
        return signal.strsignal(-status) or "" if status < 0 else f"exit status {status}"


def run(
    work: Work, captures: Sequence[Input], count: int, on_loss: Callable[[str], None]
) -> Generator[tuple[Input, Outcome], None, None]:
    """Yield each capture's outcome from `count` processes. A file whose worker dies is retried once."""
    waiting, retried = deque(range(len(captures))), set()
    workers: dict[Connection, _Worker] = {}
    try:
        while waiting or any(worker.given for worker in workers.values()):
            while len(workers) < min(
                count, len(waiting) + sum(bool(each.given) for each in workers.values())
            ):
                worker = _Worker(work, captures, list(workers))
                workers[worker.pipe] = worker
            for depth in range(_AHEAD):
                for worker in workers.values():
                    # Near the end, a file in one worker's queue could be in another's hands.
                    if len(worker.given) == depth and len(waiting) > depth * 2 * count:
                        worker.give(waiting.popleft())
            ready = wait([pipe for pipe, worker in workers.items() if worker.given])
            for worker in [worker for pipe, worker in workers.items() if pipe in ready]:
                number = worker.given.popleft()
                try:
                    outcome = worker.pipe.recv()
                except (EOFError, OSError):
                    cause = workers.pop(worker.pipe).end()
                    on_loss(f"a worker ended while reading {captures[number].name} ({cause})")
                    waiting.extend(worker.given)
                    if number not in retried:
                        retried.add(number)
                        waiting.append(number)
                        continue
                    outcome = Outcome(failure=f"two workers ended while reading it ({cause})")
                yield captures[number], outcome
    finally:
        for worker in workers.values():
            worker.end()
