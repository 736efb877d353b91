"""The cases: those that are built in, a plug-in's, and those of a user's file."""

import os
import re
import runpy
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from importlib import import_module
from typing import TYPE_CHECKING

from ibscope import plugins
from ibscope.errors import IbscopeError
from ibscope.traffic.conformance.needs import Need

if TYPE_CHECKING:
    from ibscope.traffic.conformance.probe import Probe

PLUGGED_IN: list["Case"] = []
# Those that end a connection come late, so a server that is not restarted gets as far as it can.
_TOPICS = ("basics", "sequence", "discards", "congestion", "recovery", "management", "refusals", "iwarp")
_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")  # A case's name also names its capture file.


@dataclass(frozen=True)
class Case:
    name: str
    rule: str
    needs: tuple[Need, ...]
    run: Callable[["Probe"], None]


plugins.ADDERS[Case] = PLUGGED_IN.append


def case(*needs: Need) -> Callable[[Callable[["Probe"], None]], Case]:
    """Makes a case of a function. Its name, with hyphens, is the case's, and its docstring the rule."""
    if not all(isinstance(need, Need) for need in needs):
        raise IbscopeError("a case is declared as @case(Need.ROCE, ...), with the parentheses")

    def declare(run: Callable[["Probe"], None]) -> Case:
        name = run.__name__.replace("_", "-")
        if not _NAME.fullmatch(name):
            raise IbscopeError(f"{run.__name__!r} cannot name a case: it is not like my_case")
        return Case(name, " ".join((run.__doc__ or "").split()), needs, run)

    return declare


def _among(names: Mapping[str, object]) -> list[Case]:
    return [each for each in names.values() if isinstance(each, Case)]


def _in_file(path: str | os.PathLike[str]) -> list[Case]:
    try:
        found = _among(runpy.run_path(os.fspath(path)))
    except Exception as error:
        words = error.strerror if isinstance(error, OSError) else repr(error)
        raise IbscopeError(f"{path}: cannot load its cases: {words}") from None
    if not found:
        raise IbscopeError(f"{path}: it declares no case")
    return found


def cases(patterns: Sequence[str] = (), files: Iterable[str | os.PathLike[str]] = ()) -> list[Case]:
    """Return all cases, or those that match a pattern such as `cm-*`. `files` are Python files with more."""
    plugins.load()
    modules = (import_module(f"ibscope.traffic.conformance.cases.{topic}") for topic in _TOPICS)
    built_in = [each for module in modules for each in _among(vars(module))]
    by_name: dict[str, Case] = {}
    for each in (*built_in, *PLUGGED_IN, *(each for path in files for each in _in_file(path))):
        if by_name.setdefault(each.name, each) is not each:
            raise IbscopeError(f"two cases are named {each.name}")
    patterns = [patterns] if isinstance(patterns, str) else patterns
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in by_name):
            raise IbscopeError(f"no case is named {pattern[:60]!r}; `ibscope test --list` names them")
    return [each for each in by_name.values() if any(fnmatchcase(each.name, one) for one in patterns or "*")]


def named(name: str) -> Case:
    first, *others = cases([name])
    if others:
        raise IbscopeError(f"{name!r} names several cases")
    return first
