"""What every target supplies, and the byte mutations that they share."""

import ctypes
import unicodedata
from collections.abc import Callable, Iterable
from importlib import import_module
from random import Random
from typing import NamedTuple

_HOMES = {
    "formats": "formats",
    "scanner": "packets",
    "mpa": "packets",
    "mads": "packets",
    "upper": "packets",
    "wrappers": "crafted",
    "transports": "crafted",
    "filters": "filters",
    "scenarios": "scenarios",
    "responder": "responder",
    "logs": "evidence",
    "counters": "evidence",
}
NAMES = tuple(_HOMES)
PURE_PYTHON = ("logs", "counters")  # Their parsers have no compiled code, so they need no sanitizer.
_EDGES = (0, 1, 2, 3, 4, 8, 0x10, 0x40, 0x7F, 0x80, 0xFE, 0xFF)
_poison = getattr(ctypes.CDLL(None), "__asan_poison_memory_region", None)

Scramble = Callable[[bytes, int], bytes]  # libFuzzer's own mutation, up to a size


class Target(NamedTuple):
    run: Callable[[bytes], object]  # raises on a fault; what it returns must not depend on the engine
    seeds: Callable[[], Iterable[bytes]]
    mutate: Callable[[bytes, Random, Scramble], bytes]
    most_bytes: int


def named(name):
    return import_module(f"fuzz.{_HOMES[name]}").TARGETS[name]


def exact(data):
    """A copy of which AddressSanitizer guards the very next byte, where Python keeps a closing zero."""
    copy = bytearray(data)
    if _poison and copy:
        start = ctypes.addressof(ctypes.c_char.from_buffer(copy))
        _poison(ctypes.c_void_p(start + len(copy)), ctypes.c_size_t(1))
    return copy


def is_inert(text):
    """Whether it has no control character but newlines."""
    return {"Cc", "Cs", "Zl", "Zp"}.isdisjoint(map(unicodedata.category, set(text) - {"\n"}))


def one_line(error):
    assert len(str(error).splitlines()) == 1, f"not one line: {str(error)!r}"
    return str(error)


def poke(data, start, stop, random):
    """Changes a number of one to eight bytes that starts in this range of the bytearray."""
    at = random.randrange(start, stop)
    size = min(random.choice((1, 1, 1, 2, 2, 4, 4, 8)), len(data) - at)
    order = random.choice(("big", "big", "little"))
    old, top = int.from_bytes(data[at : at + size], order), 1 << 8 * size
    new = random.choice(
        (
            old ^ 1 << random.randrange(8 * size),
            old + random.randint(-8, 8),
            random.choice(_EDGES),
            random.choice((top, top // 2)) - random.randrange(5),
            random.randrange(top),
        )
    )
    data[at : at + size] = (new % top).to_bytes(size, order)


def plain_scramble(random):
    """Stands in for libFuzzer's in the seeded tests."""

    def scramble(data, most):
        data, at = bytearray(data or b"\0"), random.randrange(len(data) or 1)
        if random.random() < 0.7:
            poke(data, at, at + 1, random)
        else:
            data[at : at + random.randrange(4)] = random.randbytes(random.randrange(4))
        return bytes(data[:most])

    return scramble
