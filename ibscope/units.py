"""Quantities in words, and back."""

import contextlib
import re
from decimal import Decimal

from ibscope.errors import IbscopeError


def _scaled(value: float, step: int, units: tuple[str, ...]) -> str:
    for unit in units[:-1]:
        if abs(value) < 999.5:
            return f"{value:.3g} {unit}"
        value /= step
    return f"{value:.3g} {units[-1]}" if value < 999.5 else f"{value:,.0f} {units[-1]}"


def duration(nanoseconds: float) -> str:
    return _scaled(nanoseconds, 1000, ("ns", "µs", "ms", "s"))


def elapsed(nanoseconds: float) -> str:
    """A time between two packets. Most sniffers count microseconds, so equal stamps do not mean 0 ns."""
    return duration(nanoseconds) if nanoseconds else "<1 µs"


def size(count: float) -> str:
    return _scaled(count, 1000, ("B", "kB", "MB", "GB", "TB"))


def rate(bits_per_second: float) -> str:
    return _scaled(bits_per_second, 1000, ("b/s", "kb/s", "Mb/s", "Gb/s", "Tb/s"))


def several(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count:,} times")


_LEAST_BARE_RATE = 1_000_000  # a smaller number is more likely meant as Mb/s or Gb/s
_NUMBER = r"(\d{1,15}(?:\.\d{1,9})?|\.\d{1,9})\s*"


def _quantity(text: str, unit: str) -> tuple[Decimal, str] | None:
    plain = re.sub(r"(?<=\d)[_,](?=\d{3}(?!\d))", "", text.strip().lower())
    match = re.fullmatch(_NUMBER + unit, plain, re.ASCII)
    return (Decimal(match[1]), match[2] or "") if match else None


def parse_bit_rate(text: str) -> int:
    """Returns the bits per second of a text such as 100G or 2.5Gb/s. 1 GB/s is 8G."""
    found = _quantity(text, r"([kmgt]?)(?:b/s|bps|bits?/s|bits?|be|b)?")
    bits = round(found[0] * 1000 ** " kmgt".index(found[1] or " ")) if found else 0
    bits *= 8 if text.strip().endswith("B/s") else 1
    if not 1 <= bits <= 10**14:
        raise IbscopeError(f"{text[:40]!r} is not a rate; write it like 10G or 500Mb/s")
    if bits < _LEAST_BARE_RATE and (bare := text.strip()[:40])[-1].isdigit():
        raise IbscopeError(f"{bare!r} needs a unit; write it like {bare}G, {bare}M or {bare}b/s")
    return bits


def parse_duration(text: str) -> int:
    """Returns the nanoseconds of a text such as 10us or 1.5s. A bare number is seconds."""
    scales = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9, "sec": 10**9, "": 10**9}
    scales |= {"min": 60 * 10**9, "h": 3600 * 10**9}
    found = _quantity(re.sub("[µμ]", "u", text), r"(ns|us|ms|sec|s|min|h)?")
    if not found or found[0] * scales[found[1]] > 10**17:
        raise IbscopeError(f"{text[:40]!r} is not a time; write it like 10us, 5ms or 2s")
    return round(found[0] * scales[found[1]])


def parse_size(text: str) -> int:
    """Returns the bytes of a size. As in perftest, 64k, 64 KB and 64KiB are all 65,536."""
    found = _quantity(text, r"(?:([kmg])i?)?\s*(?:bytes?|b)?")
    if not found or (found[0] % 1 and not found[1]):
        raise IbscopeError(f"{text[:40]!r} is not a size; write it like 4096, 64KiB or 1MiB")
    return round(found[0] * (1 << 10 * " kmg".index(found[1] or " ")))


def parse_rate(text: str) -> int:
    """Returns a link's speed in bits per second."""
    with contextlib.suppress(IbscopeError):
        if (bits := parse_bit_rate(text)) >= 1_000_000:
            return bits
    raise IbscopeError(f"{text[:40]!r} is not a link speed; write it like 100G")
