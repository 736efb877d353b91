"""Finds the packages that extend ibscope through an entry point."""

import glob
import os
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

from ibscope.errors import IbscopeError

GROUP = "ibscope.plugins"
VARIABLE = "IBSCOPE_PLUGINS"
# The function that adds each kind of plug-in. The module that offers a kind enters it here, and a
# plug-in has imported that module by the time it exists.
ADDERS: dict[type, Callable[[Any], None]] = {}


def register(plugin: object) -> None:
    """Adds a Protocol class, a Check class or a conformance case, as an entry point would."""
    for kind, add in ADDERS.items():
        if issubclass(plugin if isinstance(plugin, type) else type(plugin), kind):
            return add(plugin)
    raise IbscopeError(f"{plugin!r} is a subclass of neither Protocol nor Check, and no case")


def _may_have_any() -> bool:
    """Looks for our entry-point group by hand, because importlib.metadata slows every start by a tenth."""
    for folder in sys.path:
        for path in glob.glob(os.path.join(glob.escape(folder), "*-info", "entry_points.txt")):
            try:
                with open(path, "rb") as file:
                    if GROUP.encode() in file.read():
                        return True
            except OSError:
                continue
    return False


@cache
def load() -> None:
    """Registers the plug-ins of every installed package, once."""
    if os.environ.get(VARIABLE) == "off" or not _may_have_any():
        return
    from importlib.metadata import entry_points

    for point in sorted(entry_points(group=GROUP), key=lambda point: point.name):
        try:
            register(point.load())
        except Exception as error:
            raise IbscopeError(
                f"the plug-in {point.name} failed to load: {error!r}; {VARIABLE}=off runs without plug-ins"
            ) from None
