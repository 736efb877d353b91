"""Collects what the files of a folder offer, so that a new one needs no entry anywhere else."""

import os
from importlib import import_module
from typing import Any


def offered(package: str, name: str) -> list[Any]:
    """Returns the items of the list called `name` in each file of a package, ordered by file name."""
    files = sorted(os.listdir(import_module(package).__path__[0]))
    modules = (
        import_module(f"{package}.{each[:-3]}") for each in files if each.endswith(".py") and each[0] != "_"
    )
    return [item for module in modules for item in getattr(module, name, ())]
