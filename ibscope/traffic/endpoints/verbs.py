# cython: annotation_typing=False
"""What an application gives its endpoint: work, memory and receive buffers."""

from bisect import insort
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple, Protocol

from ibscope.traffic.endpoints import NEVER

PATTERN_SIZE = 256  # it divides every path MTU, so all full packets carry the same bytes


class Pattern:
    """An endless repetition of some bytes, which can be sliced like a buffer."""

    def __init__(self, unit: bytes) -> None:
        self._bytes = (unit * PATTERN_SIZE)[:PATTERN_SIZE] * 258

    def __getitem__(self, part: slice) -> bytes:
        start = part.start % PATTERN_SIZE
        return self._bytes[start : start + part.stop - part.start]


class Readable(Protocol):
    def __getitem__(self, part: slice, /) -> Any: ...


class Work:
    def __init__(
        self,
        op: str,
        size: int = 0,
        data: Readable = b"",
        due: int = 0,
        is_signalled: bool = True,
        address: int = 0,
        key: int = 0,
        immediate: int = 0,
        operand: int = 0,
        compare: int = 0,
        reuses_psn: bool = False,
        on_done: Callable[[int], None] | None = None,
    ) -> None:
        self.op, self.size, self.data, self.due = op, size, data, due
        self.is_signalled = is_signalled  # its last packet asks for an ACK
        self.address, self.key = address, key
        self.immediate = immediate  # or the key to invalidate
        self.operand, self.compare = operand, compare
        self.reuses_psn = reuses_psn  # as a faulty requester does
        self.on_done = on_done  # gets the time of its answer; on iWARP, if it has none, of sending
        self.begun_time = 0


class WorkQueue:
    """Takes work from its source only as it is needed, so the source may be endless."""

    def __init__(self, source: Iterable[Work] = ()) -> None:
        self._source = iter(source)
        self._posted: deque[Work] = deque()
        self._head: Work | None = None  # it comes before those
        self.expects_more = False  # it keeps the connection up
        self.on_completed: Callable[[Work, int], None] | None = None
        # Each part of a READ's data, once and in order, with its offset; or what an atomic found.
        self.on_fetched: Callable[[Work, int, bytes], None] | None = None

    def take_from(self, source: Iterable[Work]) -> None:
        self._source = iter(source)

    def complete(self, work: Work, now: int) -> None:
        if self.on_completed:
            self.on_completed(work, now)
        if work.on_done:
            work.on_done(now)

    def post(self, work: Work) -> None:
        if self._head is not None:
            self._posted.appendleft(self._head)
            self._head = None
        insort(self._posted, work, key=attrgetter("due"))

    @property
    def is_done(self) -> bool:
        return not (self.expects_more or self.peek())

    def peek(self) -> Work | None:
        if self._head is None and not self._posted:
            work = next(self._source, None)
            if work is not None and (self._posted or self._head is not None):  # its source posted some
                self.post(work)
            elif work is not None:
                self._head = work
        if self._head is None and self._posted:
            self._head = self._posted.popleft()
        return self._head

    def pop(self) -> Work:
        work, self._head = self._head, None
        return self._posted.popleft() if work is None else work


class Region(NamedTuple):
    address: int
    length: int
    content: Readable  # only a bytearray keeps what is written
    rights: frozenset[str] = frozenset({"read", "write", "atomic"})

    def holds(self, address: int, length: int) -> bool:
        start, size, _, _ = self
        return start <= address <= start + size - length

    def store(self, address: int, data: bytes) -> None:
        start, _, content, _ = self
        if type(content) is bytearray:
            content[address - start : address - start + len(data)] = data


@dataclass
class Memory:
    """Holds an end's registered memory regions, by key."""

    regions: dict[int, Region] = field(default_factory=dict)
    _words: dict[int, int] = field(default_factory=dict)

    def find(self, key: int, address: int, length: int, right: str) -> Region | None:
        region = self.regions.get(key)
        return region if region and right in region.rights and region.holds(address, length) else None

    def invalidate(self, key: int) -> bool:
        return self.regions.pop(key, None) is not None

    def atomic(self, key: int, address: int, operand: int, compare: int | None) -> int:
        """Add to a little-endian word or, with `compare`, swap it. Return the value that it had."""
        region, original = self.regions[key], self._words.get(address, 0)
        if is_real := type(region.content) is bytearray:
            at = address - region.address
            original = int.from_bytes(region.content[at : at + 8], "little")
        result = (
            (original + operand) % (1 << 64)
            if compare is None
            else operand
            if compare == original
            else original
        )
        if is_real:
            region.store(address, result.to_bytes(8, "little"))
        else:
            self._words[address] = result
        return original


class Receives:
    """Models receive buffers that are posted again a while after use. Without a count, they never run out."""

    def __init__(self, count: int | None = None, repost_ns: int = 0) -> None:
        self._count = count
        self._repost_ns = repost_ns
        self._returning: deque[int] = deque()

    def available(self, now: int) -> int:
        while self._returning and self._returning[0] <= now:
            self._returning.popleft()
        return NEVER if self._count is None else self._count - len(self._returning)

    def take(self, now: int) -> bool:
        if not self.available(now):
            return False
        self._returning.append(now + self._repost_ns)
        return True

    @property
    def next_posted(self) -> int:
        return self._returning[0] if self._returning else 0


@dataclass
class Application:
    """Holds one end's work, memory and callbacks. The peer's messages are numbered from 1."""

    work: WorkQueue = field(default_factory=WorkQueue)
    memory: Memory = field(default_factory=Memory)
    receives: Receives = field(default_factory=Receives)
    on_received: Callable[[bytes, int], None] | None = None  # a SEND's bytes, and the time
    on_payload: Callable[[bytes], None] | None = None  # each packet's of a SEND or WRITE, once and in order
    on_read: Callable[[int, int], None] | None = None  # a READ's key and size, once
    receive_size: int = 1 << 31
    on_invalidated: Callable[[int], None] | None = None
    unready: dict[int, int] = field(default_factory=dict)  # how often a message finds no buffer
    failing: set[int] = field(default_factory=set)  # messages on which the responder itself fails
    on_message: Callable[[int, int], None] | None = None  # its number and the time, before it is looked at

    def take_receive(self, message: int, now: int) -> bool:
        if refusals := self.unready.pop(message, 0):
            self.unready[message] = refusals - 1
            return False
        return self.receives.take(now)

    def invalidate(self, key: int) -> bool:
        if (was_valid := self.memory.invalidate(key)) and self.on_invalidated:
            self.on_invalidated(key)
        return was_valid
