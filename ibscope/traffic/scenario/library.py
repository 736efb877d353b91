"""Finds a scenario by its path or among the built-in ones."""

import difflib
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

from ibscope import limits
from ibscope.errors import ScenarioError
from ibscope.traffic.scenario import drafts
from ibscope.traffic.scenario.drafts import Draft

Source: TypeAlias = str | os.PathLike[str] | Mapping[str, Any]
_FOLDER = Path(__file__).parents[1] / "scenarios"


def names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.toml"))


def built_in(name: str) -> Draft:
    return drafts.parse((_FOLDER / f"{name}.toml").read_bytes(), name)


def find(name: Source) -> Draft:
    """Read a dictionary, a file, or else the built-in scenario of that name. `-` is standard input."""
    if isinstance(name, Mapping):
        return drafts.from_mapping(name)
    name = os.fspath(name)
    if not os.path.isfile(name) and (usual := name.lower().replace("_", "-")) in names():
        return built_in(usual)
    try:
        with open(sys.stdin.fileno() if name == "-" else name, "rb", closefd=name != "-") as file:
            return drafts.parse(
                file.read(limits.SCENARIO_BYTES + 1), "standard input" if name == "-" else name
            )
    except FileNotFoundError:
        close = difflib.get_close_matches(name.lower(), names(), 1)
        hint = f"did you mean {close[0]}?" if close else "`ibscope generate --list` shows those"
        raise ScenarioError(f"{name} is neither a file nor a built-in scenario; {hint}") from None
    except OSError as error:
        raise ScenarioError(f"{name}: {error.strerror}") from None
