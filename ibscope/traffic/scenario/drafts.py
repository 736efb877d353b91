"""A scenario as written, before it is checked: its TOML tables, and where each key came from."""

import copy
import json
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from ibscope import limits
from ibscope.capture.text import decode_text
from ibscope.errors import ScenarioError
from ibscope.traffic.scenario.schema import VERSION

Spot: TypeAlias = tuple[str, int, str]  # a table's name, its index and a key; "" for the top or the header

REPEATED = ("flow", "fault")
_HEADER = re.compile(r"""\s*\[\[?\s*["']?([\w-]+)["']?\s*\]""")
_ASSIGNMENT = re.compile(r"""(\s*["']?([\w-]+)["']?\s*=\s*)(.*)""")

# tomllib's time and memory grow with the square of a dotted key's length.
_ENDLESS_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){100}""")
_DEEPEST, _WIDEST_NUMBER = 20, 1024


def _check_size(value: Any, depth: int = 0) -> None:
    if depth > _DEEPEST:
        raise RecursionError
    if isinstance(value, int) and value.bit_length() > _WIDEST_NUMBER:
        raise OverflowError
    for each in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        _check_size(each, depth + 1)


def _tables(text: str) -> dict[str, Any]:
    """Parse TOML. Raise RecursionError or OverflowError for what Python could not copy or print later."""
    if _ENDLESS_KEY.search(text):
        raise RecursionError
    tables = tomllib.loads(text)
    _check_size(tables)
    return tables


def normal(key: str) -> str:
    return key.strip().lower().replace("-", "_")


@dataclass
class Draft:
    tables: dict[str, Any] = field(default_factory=dict)
    name: str = ""
    origins: dict[Spot, str] = field(default_factory=dict)
    text: str | None = None  # The text as it was read, until a key is changed.

    def origin(self, spot: Spot) -> str:
        """Return where a key was set, such as a file's line or a flag, for use in an error message."""
        table, index, _ = spot
        nearest = (spot, (table, index, ""), ("", 0, table))
        return next((self.origins[each] for each in nearest if each in self.origins), self.name)

    def rows(self, table: str) -> list[Any]:
        """Return the entries of [[flow]] or [[fault]], to read or change.

        A plain table counts as one entry.
        """
        found = self.tables.get(table, [])
        self.tables[table] = found if isinstance(found, list) else [found]
        rows: list[Any] = self.tables[table]
        return rows

    def copy(self) -> "Draft":
        return copy.deepcopy(self)

    def set(self, name: str, value: Any, origin: str) -> None:
        """Set a key in every flow, or a top-level key such as `seed`, or one such as `link.speed`."""
        table, _, key = normal(name).rpartition(".")
        self.text = None
        if not table and key in ("seed", "title", "version"):
            targets = [self.tables]
        elif table in ("", *REPEATED):
            table = table or "flow"
            targets = self.rows(table)
            if table == "fault" and not targets:
                raise ScenarioError(f"{origin}: there is no fault to change; add one with --fault")
        else:
            targets = [self.tables.setdefault(table, {})]
        for index, target in enumerate(targets):
            if isinstance(target, dict):  # Loading reports a value that is no table.
                target[key] = value
                self.origins[table, index, key] = origin

    def make_endless(self, even_with_count: bool) -> None:
        for row in self.rows("flow"):
            if isinstance(row, dict) and (even_with_count or "count" not in row):
                row["count"], self.text = "endless", None

    def add_fault(self, words: str, origin: str) -> None:
        """Add a fault that is written as on the command line, such as `drop packet=10`."""
        kind, *rest = re.split(r"[\s,:;]+(?=[\w-]+\s*=(?!=))", words.strip())
        if bare := re.fullmatch(r"([a-zA-Z][\w-]*)[\s:@]+(\d\S*)|(drop|loss)=(\d\S*)", kind):
            name, amount = filter(None, bare.groups())
            key = "probability" if re.fullmatch(r".*%|0\.\d+", amount) else "packet"
            key = {"delay": "delay", "mtu-limit": "mtu"}.get(name.lower(), key)
            raise ScenarioError(f"{origin}: the value needs a key, such as '{name[:20]} {key}={amount[:20]}'")
        fault = dict(_assignment(each) for each in ([kind] if "=" in kind else [f"kind={kind}"]) + rest)
        self.text = None
        self.origins["fault", len(self.rows("fault")), ""] = origin
        self.rows("fault").append(fault)

    def as_toml(self) -> str:
        if self.text is not None:
            return self.text
        tables: dict[str, Any] = {"version": VERSION} | self.tables
        lines = [_line(key, value) for key, value in tables.items() if not isinstance(value, list | dict)]
        for name in sorted((name for name in tables if isinstance(tables[name], list | dict)), key=_place):
            for row in self.rows(name) if name in REPEATED else [tables[name]]:
                lines += ["", f"[[{name}]]" if name in REPEATED else f"[{name}]"]
                lines += [_line(key, value) for key, value in row.items()]
        return "\n".join(lines) + "\n"


def _place(table: str) -> int:
    return {"link": 0, "flow": 1, "fault": 2, "capture": 3}.get(table, 4)


def _assignment(text: str) -> tuple[str, str]:
    key, _, value = text.partition("=")
    quoted = re.fullmatch(r"""\s*(?:"([^"]*)"|'([^']*)')\s*""", value)
    return normal(key), quoted[quoted.lastindex or 1] if quoted else value.strip()


def typed(text: str) -> Any:
    """Return a value from the command line or a form as TOML reads it, or else as text."""
    try:
        value = _tables(f"value = {text}")["value"]
    except (ValueError, RecursionError, OverflowError):
        return text
    return value if isinstance(value, bool | list | dict) or str(value) == text or text[:1] in "\"'" else text


def _line(key: str, value: Any) -> str:
    return f"{key} = {_literal(value)}"


def _literal(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    if isinstance(value, Mapping):
        return f"{{ {', '.join(f'{_literal(key)} = {_literal(each)}' for key, each in value.items())} }}"
    if isinstance(value, bool | int | float):
        return str(value).lower()
    return json.dumps(str(value), ensure_ascii=False).replace("\x7f", "\\u007f")


def _with_quotes(line: str) -> str:
    """Add the quotes that people leave off values such as 64k and WRITE."""
    match = _ASSIGNMENT.fullmatch(line)
    value = match[3].partition("#")[0].strip() if match else ""
    if match and value and value[0] not in "\"'[{":
        try:
            _tables(line)
        except ValueError:
            return match[1] + _literal(value.strip("\u201c\u201d\u2018\u2019"))
    return line


def _normalised(table: dict[str, Any], depth: int = 0) -> dict[str, Any]:
    def inner(value: Any) -> Any:
        if isinstance(value, list):
            return [inner(each) for each in value]
        return _normalised(value, 1) if isinstance(value, dict) else value

    return {normal(key): value if depth else inner(value) for key, value in table.items()}


def _as_plain(value: object) -> dict[str, Any] | str:
    if isinstance(value, bytes | bytearray):
        raise TypeError
    return dict(value) if isinstance(value, Mapping) else str(value)


def from_mapping(tables: Mapping[str, Any]) -> Draft:
    """Return a draft of a copy of the tables. Objects such as addresses are taken as their text."""
    try:
        copied = json.loads(json.dumps(tables, default=_as_plain))
        _check_size(copied)
    except (TypeError, ValueError, RecursionError, OverflowError):
        raise ScenarioError("a scenario holds only text, numbers, lists and tables, as TOML does") from None
    return Draft(_normalised(copied), "the scenario")


def parse(data: bytes, name: str) -> Draft:
    if len(data) > limits.SCENARIO_BYTES:
        raise ScenarioError(f"{name}: a scenario has at most 1 MiB; to send a capture, use ibscope replay")
    # Text that is pasted from a web page may have no-break spaces.
    text = decode_text(data).replace("\xa0", " ")
    lines = re.split(r"\r\n|\r|\n", text)
    try:
        try:
            tables = _tables("\n".join(lines))
        except tomllib.TOMLDecodeError:
            tables = _tables("\n".join(map(_with_quotes, lines)))
        return Draft(_normalised(tables), name, _origins(lines, name), "\n".join(lines))
    except RecursionError:
        raise ScenarioError(f"{name}: its lists or tables are nested too deeply") from None
    except OverflowError:
        raise ScenarioError(f"{name}: a number has over {_WIDEST_NUMBER:,} bits") from None
    except ValueError as error:
        raise ScenarioError(_syntax_error(name, lines, str(error))) from None


def _syntax_error(name: str, lines: list[str], complaint: str) -> str:
    if any("\0" in line for line in lines[:4]):
        return f"{name}: is not a TOML scenario; to send a capture, use ibscope replay"
    match = re.search(r" \(at line (\d+), column \d+\)| \(at end of document\)|$", complaint)
    assert match
    number = int(match[1] or len("\n".join(lines).rstrip().split("\n")))
    reason = complaint[: match.start()][:80]
    if "overwrite" in reason or "twice" in reason:
        fix = "give each key once, and start each flow with [[flow]] and each fault with [[fault]]"
    else:
        fix = 'write each line like size = "64KiB" or [[flow]]'
    return (
        f"{name}, line {number}: {lines[number - 1].strip()[:40]!r}: {reason[:1].lower()}{reason[1:]}; {fix}"
    )


def _origins(lines: list[str], name: str) -> dict[Spot, str]:
    """Find the line of each table and key, since tomllib keeps no positions."""
    origins: dict[Spot, str] = {}
    counts: dict[str, int] = {}
    table = ""
    for number, line in enumerate(lines, 1):
        if header := _HEADER.match(line):
            table = normal(header[1])
            counts[table] = counts.get(table, -1) + 1
            origins.setdefault(("", 0, table), f"{name}, line {number}")
        if (assignment := _ASSIGNMENT.match(line)) or header:
            spot = table, counts.get(table, 0), normal(assignment[2]) if assignment else ""
            origins.setdefault(spot, f"{name}, line {number}")
    return origins
