"""What the user has set, and has lately used, in the XDG folders."""

import contextlib
import json
import os
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ibscope import limits, units
from ibscope.capture.destination import Destination
from ibscope.capture.output import open_output
from ibscope.capture.text import decode_text
from ibscope.errors import IbscopeError

VERSION = 1
COLUMNS = ("number", "time", "source", "destination", "protocol", "length", "info")
TIME_FORMATS = {
    "relative": "seconds since the first packet",
    "delta": "seconds since the previous packet",
    "listed": "seconds since the previous listed packet",
    "clock": "the time of day",
    "date": "the date and time in UTC",
    "epoch": "seconds since 1970",
}
_REMEMBERED = 50


def _folder(variable: str, usual: str) -> Path:
    given = os.environ.get(variable, "")
    return Path(given if os.path.isabs(given) else os.path.expanduser(usual)) / "ibscope"


def _write(path: Path, text: str, is_private: bool = False) -> None:
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise IbscopeError(f"{path}: cannot write: {error.strerror}") from None
    with open_output(Destination(str(path), is_private=is_private)) as output:
        output.write(text.encode())


@dataclass
class Settings:
    theme: str = "textual-dark"
    time: str = "relative"
    relative_psns: bool = False
    columns: list[str] = field(default_factory=lambda: list(COLUMNS))
    live_limit: str = f"{limits.LIVE_BYTES >> 30}GiB"
    colours: dict[str, str] = field(default_factory=dict)  # a style for each filter
    keys: dict[str, str] = field(default_factory=dict)  # keys for each action

    def __post_init__(self) -> None:
        self.path = _folder("XDG_CONFIG_HOME", "~/.config") / "settings.toml"
        self.problems: list[str] = []
        try:
            stored = tomllib.loads(self._text())
        except (OSError, ValueError, RecursionError) as error:
            stored = {}
            self.complain(getattr(error, "strerror", None) or str(error))
        for name, value in stored.items():
            try:
                self._take(name, value)
            except IbscopeError as error:
                self.complain(f"{name}: {error}")

    def _text(self) -> str:
        return decode_text(self.path.read_bytes(), errors="strict") if self.path.exists() else ""

    def _take(self, name: str, value: Any) -> None:
        if name == "version":
            if value != VERSION:
                raise IbscopeError(f"this ibscope reads version {VERSION}")
            return
        if name not in self.__dataclass_fields__:
            raise IbscopeError(
                f"there is no such setting; choose from {', '.join(self.__dataclass_fields__)}"
            )
        usual = getattr(self, name)
        items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        if type(value) is not type(usual) or not all(isinstance(each, str) for each in items):
            like = '{ "name" = "words" }' if isinstance(usual, dict) else json.dumps(usual)
            raise IbscopeError(f"write it like {like}")
        if name == "time" and value not in TIME_FORMATS:
            raise IbscopeError(f"choose from {', '.join(TIME_FORMATS)}")
        if name == "live_limit":
            units.parse_size(str(value))
        setattr(self, name, value)

    def complain(self, reason: str) -> None:
        self.problems.append(f"{self.path}: {reason}; it is ignored")

    def change(self, name: str, value: Any) -> None:
        """Change and save one setting. It holds for this run even if it cannot be saved."""
        import tomlkit

        setattr(self, name, value)
        try:
            document = tomlkit.parse(self._text())
        except (OSError, ValueError, tomlkit.exceptions.TOMLKitError):
            raise IbscopeError(f"{self.path} cannot be read, so the change is not saved") from None
        document.setdefault("version", VERSION)
        document[name] = value
        _write(self.path, tomlkit.dumps(document))


class History:
    """Recent filters and files, the latest first. A failure to keep them is ignored."""

    def __init__(self) -> None:
        self._path = _folder("XDG_STATE_HOME", "~/.local/state") / "history.json"

    def _read(self) -> dict[str, list[str]]:
        try:
            stored = json.loads(self._path.read_bytes())
            return {kind: [each for each in stored[kind] if isinstance(each, str)] for kind in stored}
        except (OSError, ValueError, TypeError, IndexError):
            return {}

    def of(self, kind: str) -> list[str]:
        return self._read().get(kind, [])

    def add(self, kind: str, text: str) -> None:
        stored = self._read()
        stored[kind] = list(dict.fromkeys([text, *stored.get(kind, [])]))[:_REMEMBERED]
        with contextlib.suppress(IbscopeError):
            _write(self._path, json.dumps(stored), is_private=True)
