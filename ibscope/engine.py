"""Which form of the hot loops runs: compiled by Cython, or interpreted."""

import os
import sys
from collections.abc import Sequence
from importlib.machinery import SOURCE_SUFFIXES, FileFinder, ModuleSpec, SourceFileLoader

VARIABLE = "IBSCOPE_ENGINE"


class _SourceFinder:
    """Finds ibscope's .py files even where a compiled module lies beside them."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if not name.startswith("ibscope.") or not path:
            return None
        return FileFinder(path[0], (SourceFileLoader, SOURCE_SUFFIXES)).find_spec(name)


def interpreted_on_request() -> bool:
    return os.environ.get(VARIABLE) == "python"


def honour_request() -> None:
    if interpreted_on_request():
        sys.meta_path.insert(0, _SourceFinder)


def name() -> str:
    """Returns `compiled` or `python`. A build is all or nothing, so one module tells for all."""
    from importlib.util import find_spec

    spec = find_spec("ibscope.decode.scanner")
    return "python" if spec is None or isinstance(spec.loader, SourceFileLoader) else "compiled"
