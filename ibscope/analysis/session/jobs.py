"""Background work that shows its progress and can be cancelled."""

import threading
import time
from collections.abc import Callable, Generator, Iterator
from typing import Any, ClassVar, Generic, TypeAlias, TypeVar

from ibscope.errors import IbscopeError

T = TypeVar("T")
Work: TypeAlias = Generator[float | None, None, T]  # yields the share that is done, and returns its result
WAIT_SECONDS = 0.02


def finished(work: Work[T], on_progress: Callable[[float | None], None] = lambda _: None) -> T:
    """Run the work to its end on this thread, and return its result."""
    try:
        while True:
            on_progress(next(work))
    except StopIteration as end:
        result: T = end.value
        return result


class Job(Generic[T]):
    """Runs work on a daemon thread, so that a quiet pipe which blocks it cannot hold up quitting."""

    _resume_at: ClassVar[float] = 0

    def __init__(self, work: Work[T] | Iterator[Any], gives_way: bool = False) -> None:
        self.result: T | None = None
        self.error: IbscopeError | None = None
        self.progress: float | None = None
        self.is_done = self.is_cancelled = False
        self._gives_way = gives_way
        self._thread = threading.Thread(target=self._run, args=(work,), daemon=True)
        self._thread.start()

    @classmethod
    def make_way(cls, seconds: float) -> None:
        """Jobs that give way rest for so long, and leave the interpreter to whoever answers a key."""
        cls._resume_at = time.monotonic() + seconds

    def cancel(self) -> None:
        self.is_cancelled = True

    def wait(self, seconds: float | None = None) -> None:
        self._thread.join(seconds)

    def _run(self, work: Any) -> None:
        try:
            while not self.is_cancelled:
                self.progress = next(work)
                if self._gives_way and (rest := self._resume_at - time.monotonic()) > 0:
                    time.sleep(rest)
            work.close()
        except StopIteration as end:
            self.result = end.value
        except IbscopeError as error:
            self.error = error
        except Exception as error:  # a traceback from a thread would be drawn over, and the count look final
            self.error = IbscopeError(f"internal error, please report it: {error!r}")
        finally:
            self.is_done = True
