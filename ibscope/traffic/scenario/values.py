"""Reads a scenario's values as people write them. Each reader raises IbscopeError with the fix."""

import difflib
import ipaddress
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias, TypeVar

from ibscope import limits, units
from ibscope.errors import IbscopeError

Address: TypeAlias = ipaddress.IPv4Address | ipaddress.IPv6Address | int  # an integer is a LID
Ranges: TypeAlias = tuple[tuple[int, int], ...]
T = TypeVar("T")

ENDLESS = 1 << 62
LARGEST_MESSAGE = 1 << 31


class Sizes(NamedTuple):
    """Message sizes: (lowest, highest, weight) for each choice. Without weights they take turns."""

    choices: tuple[tuple[int, int, int], ...]

    @classmethod
    def fixed(cls, size: int) -> "Sizes":
        return cls(((size, size, 0),))

    @property
    def smallest(self) -> int:
        return min(choice[0] for choice in self.choices)

    @property
    def largest(self) -> int:
        return max(choice[1] for choice in self.choices)


def shown(value: object) -> str:
    text = str(value).lower() if isinstance(value, bool) else repr(value)
    return text if len(text) <= 40 else text[:39] + "…"


def suggestion(word: str, known: Iterable[str]) -> str:
    known = list(known)
    close = difflib.get_close_matches(word[:80], known, 1)
    return f"did you mean {close[0]}?" if close else f"choose from {', '.join(known)}"


def _plain(word: object) -> str:
    return re.sub(r"[\s_-]", "", str(word).lower())


def choice(*words: str, aliases: Mapping[str, str] | None = None) -> Callable[[Any], str]:
    known = {_plain(word): word for word in words} | dict(aliases or {})

    def read(value: Any) -> str:
        if _plain(value) not in known:
            raise IbscopeError(f"{shown(value)} is unknown; {suggestion(str(value).lower(), words)}")
        return known[_plain(value)]

    read.words = words  # type: ignore[attr-defined]
    return read


def integer(lowest: int, highest: int) -> Callable[[Any], int]:
    def read(value: Any) -> int:
        text = re.sub(r"[_,](?=\d{3}(?!\d))", "", str(value).strip().lower())
        scaled = re.fullmatch(r"(\d{1,20}(?:\.\d{1,9})?(?:e\+?\d\d?)?) ?([kmg]?)", text, re.ASCII)
        number: float
        if re.fullmatch(r"0x[0-9a-f]{1,32}|-?\d{1,40}", text, re.ASCII):
            number = int(text, 16 if "x" in text else 10)
        elif (
            not scaled or (number := round(float(scaled[1]) * 1000 ** " kmg".index(scaled[2] or " "), 3)) % 1
        ):
            raise IbscopeError(f"{shown(value)} is not a whole number; write it like 10 or 0x1f")
        if not lowest <= number <= highest:
            raise IbscopeError(f"{shown(value)} is out of range; use {lowest:,} to {highest:,}")
        return int(number)

    return read


def bits(width: int) -> Callable[[Any], int]:
    return integer(0, (1 << width) - 1)


positive = integer(1, 10**15)


def count(value: Any) -> int:
    return ENDLESS if _plain(value) in ("endless", "forever", "always", "inf") else positive(value)


def flag(value: Any) -> bool:
    word = _plain(value)
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise IbscopeError(f"{shown(value)} is neither true nor false")
    return word in ("true", "yes", "on", "1")


def text(value: Any) -> str:
    if isinstance(value, list | dict | None):
        raise IbscopeError(f"{shown(value)} is not text; write it in quotes")
    return str(value).lower() if isinstance(value, bool) else str(value)


def duration(value: Any) -> int:
    if re.fullmatch(r"[0.]*+[1-9][\d.]*+", str(value).strip()):
        raise IbscopeError(f'{shown(value)} has no unit; write it like "10us", "5ms" or "2s"')
    nanoseconds = units.parse_duration(str(value))
    if nanoseconds > 86400 * 10**9:
        raise IbscopeError(f"{shown(value)} is longer than a day")
    return nanoseconds


def rate(value: Any) -> int:
    speed = units.parse_bit_rate(str(value))
    if not 1000 <= speed <= 1600 * 10**9:
        raise IbscopeError(f'{shown(value)} is out of range; use "1k" to "1600G" bits per second')
    return speed


def probability(value: Any) -> float:
    word = str(value).strip()
    try:
        share = float(word[:-1]) / 100 if word.endswith("%") else float(word)
    except ValueError:
        share = -1
    if not 0 <= share <= 1:
        raise IbscopeError(f'{shown(value)} is not a probability; write it like 0.01 or "1%"')
    return share


def size(value: Any) -> int:
    found = units.parse_size(str(value))
    if found > LARGEST_MESSAGE:
        raise IbscopeError(f"{shown(value)} is above 2GiB, the largest message")
    return found


def several(read: Callable[[Any], T]) -> Callable[[Any], tuple[T, ...]]:
    """Return a reader of one value, a list, or a string with commas."""

    def read_all(value: Any) -> tuple[T, ...]:
        items = value if isinstance(value, list) else _split(value)
        if not 1 <= len(items) <= limits.SCENARIO_LIST:
            raise IbscopeError(f"the list has {len(items):,} values; give 1 to {limits.SCENARIO_LIST:,}")
        return tuple(map(read, items))

    read_all.words = getattr(read, "words", ())  # type: ignore[attr-defined]
    return read_all


def _split(value: Any) -> list[Any]:
    if not isinstance(value, str):
        return [value]
    grouped = re.fullmatch(r"\s*(\d{1,3}(?:,\d{3}){1,9})\s*[a-zA-Z]*\s*", value, re.ASCII)
    if not grouped:
        return value.split(",")
    # Commas part both thousands and lists: 1,024 and 65,536 are numbers, but 64,128 is two.
    parts = [int(part) for part in grouped[1].split(",")]
    if ",0" in value or int(grouped[1].replace(",", "")).bit_count() == 1:
        return [value]
    if parts[0] >= 8 and all(part.bit_count() == 1 for part in parts):
        return value.split(",")
    raise IbscopeError(
        f"{shown(value)} could be one number or several; "
        f"write {shown(value.replace(',', ''))} or {shown(value.replace(',', ', '))}"
    )


def _between(read: Callable[[Any], int]) -> Callable[[Any], tuple[int, int]]:
    def read_range(value: Any) -> tuple[int, int]:
        ends = re.split(r"\.\.|(?<=\w)\s*[-–]", value, maxsplit=1) if isinstance(value, str) else [value]
        low, high = read(ends[0]), read(ends[-1])
        if low > high:
            raise IbscopeError(f"{shown(value)} runs backwards; put the lower end first")
        return low, high

    return read_range


def ranges(read: Callable[[Any], int]) -> Callable[[Any], Ranges]:
    """Return a reader of numbers and ranges, such as 10, [3, 7] or "10..20"."""
    return several(_between(read))


def sizes(value: Any) -> Sizes:
    if not isinstance(value, dict):
        return Sizes(tuple((*each, 0) for each in ranges(size)(value)))
    weights = list(value.values())
    if not all(type(weight) in (int, float) and 0 < weight < 1e15 for weight in weights):
        raise IbscopeError('each size needs a weight above 0, like { "4KiB" = 9, "1MiB" = 1 }')
    total = sum(weights)
    shares = [max(1, round(weight / total * (1 << 24))) for weight in weights]
    return Sizes(tuple((*each, share) for each, share in zip(ranges(size)(list(value)), shares, strict=True)))


def path_mtu(value: Any) -> int:
    found = size(value)
    if not 1 <= found <= 65000:
        raise IbscopeError(f"{shown(value)} is out of range; use 256, 512, 1024, 2048 or 4096")
    return found


def address(value: Any) -> Address:
    word = str(value).strip()
    if re.fullmatch(r"\d+|0x[0-9a-f]+", word, re.ASCII | re.IGNORECASE):
        return integer(1, 0xFFFE)(word)
    try:
        return ipaddress.ip_address(word)
    except ValueError:
        raise IbscopeError(
            f'{shown(value)} is not an address; write it like "192.0.2.1", "fe80::1" or a LID'
        ) from None


def hosts(value: Any) -> int | tuple[Address, ...]:
    if isinstance(value, int) or str(value).strip().isdigit():
        return integer(2, limits.SCENARIO_LIST)(value)
    return several(address)(value)


def mac(value: Any) -> bytes:
    digits = re.sub(r"[:.-]", "", str(value).strip())
    if not re.fullmatch("[0-9a-fA-F]{12}", digits):
        raise IbscopeError(f'{shown(value)} is not a MAC address; write it like "02:00:00:00:00:01"')
    return bytes.fromhex(digits)


def ecn(value: Any) -> int:
    words = {"notect": 0, "false": 0, "off": 0, "ect1": 1, "ect0": 2, "ect": 2, "true": 2, "on": 2, "ce": 3}
    found = (words | {str(code): code for code in range(4)}).get(re.sub(r"[()]", "", _plain(value)))
    if found is None:
        raise IbscopeError(f"{shown(value)} is unknown; choose from not-ect, ect0, ect1, ce")
    return found
