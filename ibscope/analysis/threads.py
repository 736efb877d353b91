"""Runs work on another thread. Importing concurrent.futures for this would slow every start."""

import threading
from collections.abc import Callable, Generator, Iterator
from queue import SimpleQueue
from typing import TypeVar

_Item = TypeVar("_Item")
_DEPTH = 3


def ahead(items: Iterator[_Item]) -> Generator[_Item, None, None]:
    """Yield the items, and raise their exception, while a thread reads ahead. Close it to end that."""
    made: SimpleQueue[tuple[_Item] | BaseException] = SimpleQueue()
    wanted: SimpleQueue[bool] = SimpleQueue()

    def make() -> None:
        try:
            while wanted.get():
                made.put((next(items),))
        except BaseException as end:
            made.put(end)

    thread = threading.Thread(target=make, daemon=True)
    thread.start()
    try:
        for _ in range(_DEPTH):
            wanted.put(True)
        while isinstance(outcome := made.get(), tuple):
            wanted.put(True)
            yield outcome[0]
        if not isinstance(outcome, StopIteration):
            raise outcome
    finally:
        wanted.put(False)
        thread.join()


def in_background(work: Callable[[], _Item]) -> Callable[[], _Item]:
    """Starts the work, and returns a function that waits for its result or raises its exception."""
    made: SimpleQueue[tuple[_Item] | BaseException] = SimpleQueue()

    def make() -> None:
        try:
            made.put((work(),))
        except BaseException as error:
            made.put(error)

    def result() -> _Item:
        if isinstance(outcome := made.get(), tuple):
            return outcome[0]
        raise outcome

    threading.Thread(target=make).start()
    return result
