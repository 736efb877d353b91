"""Finds the captures that folders, globs and URLs name, and opens them."""

import contextlib
import glob
import os
import re
import stat
from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import Any, NamedTuple

from ibscope.capture.source import Location
from ibscope.errors import CaptureError, IbscopeError

_URL = re.compile(r"[a-z][a-z0-9+.-]*(://|::)", re.IGNORECASE)
_NOT_CAPTURES = (".csv", ".html", ".json", ".log", ".md", ".parquet", ".toml", ".tsv")
_REQUIREMENTS = {"distributed": "distributed", "fsspec": "'fsspec[http]'"}
_STAMPS = ("mtime", "updated", "LastModified", "last_modified", "ETag", "etag", "Last-Modified", "created")


class Input(NamedTuple):
    name: str  # as the user would know it
    location: str  # an absolute path, or a URL
    size: int = 0
    stamp: str | None = None  # changes when the file does; None if nothing would
    machine: str | None = None  # the only one that has the file
    failure: str | None = None  # why it need not be tried


class Outcome(NamedTuple):
    summary: str | None = None
    failure: str | None = None


def extra(module: str, purpose: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise IbscopeError(f"{purpose} needs {module}: pip install {_REQUIREMENTS[module]}") from None


def find(paths: Sequence[str], with_logs: bool = False) -> list[Input]:
    """Return each file that the paths name, once. A path that names none is returned as a failure."""
    found: dict[str, Input] = {}
    for path in paths:
        inputs = list(
            _remote(path) if _URL.match(path) and not os.path.lexists(path) else _local(path, with_logs)
        )
        for each in inputs or [Input(without_password(path), path, failure="no capture file is there")]:
            found.setdefault(each.location, each)
    return list(found.values())


def _is_candidate(relative: str) -> bool:
    """Return whether a file in a folder may be a capture, and not a report, a log or a hidden file."""
    return not relative.lower().endswith(_NOT_CAPTURES) and "/." not in f"/{relative}"


def _local(path: str, with_logs: bool) -> Iterator[Input]:
    is_pattern = glob.has_magic(path) and not os.path.lexists(path)
    for match in sorted(glob.glob(path, recursive=True)) if is_pattern else [path]:
        if not os.path.isdir(match):
            yield _file(match)
            continue
        unreadable: list[OSError] = []
        for folder, folders, names in os.walk(match, onerror=unreadable.append):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            for name in sorted(names):
                if _is_candidate(name.removesuffix(".log") if with_logs else name):
                    yield _file(os.path.join(folder, name))
        yield from (Input(error.filename, error.filename, failure=error.strerror) for error in unreadable)


def _file(path: str) -> Input:
    try:
        status = os.stat(path)
    except OSError as error:
        return Input(path, path, failure=error.strerror)
    if not stat.S_ISREG(status.st_mode):
        return Input(path, path, failure="is not a regular file")
    stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    return Input(path, os.path.realpath(path), status.st_size, stamp)


def _remote(url: str) -> list[Input]:
    fsspec = extra("fsspec", "a URL")
    try:
        system, path = fsspec.core.url_to_fs(url)
    except (ImportError, ValueError) as error:  # an unknown protocol, or one that needs another package
        raise IbscopeError(f"{without_password(url)}: {_reason(error)}") from None
    except Exception as error:  # each file system has errors of its own
        return [Input(without_password(url), url, failure=_reason(error))]
    try:
        if "*" in path or ("?" not in path and glob.has_magic(path)):  # a question mark may begin a query
            listed = system.glob(path, detail=True)
        elif not url.endswith("/") and (about := system.info(path))["type"] == "file":
            return [_described(url, about)]
        else:
            listed = system.find(path, detail=True)
            listed = {name: about for name, about in listed.items() if _is_candidate(name[len(path) :])}
    except Exception as error:
        return [Input(without_password(url), url, failure=_reason(error))]
    # What stands around the path, such as a server's name or an archive's own URL, holds for each file.
    first, *chained = url.split("::")
    prefix = first[: first.rfind(path)] if path and path in first else None
    return [
        _described(
            "::".join([system.unstrip_protocol(name) if prefix is None else prefix + name, *chained]), about
        )
        for name, about in sorted(listed.items())
        if about["type"] == "file"
    ]


def _described(url: str, about: dict[str, Any]) -> Input:
    marks = [about[key] for key in _STAMPS if about.get(key)]
    return Input(
        without_password(url),
        url,
        about.get("size") or 0,
        str([about.get("size"), *marks]) if marks else None,
    )


def without_password(text: str) -> str:
    """Remove user names and passwords from the URLs in a text, since reports get passed around."""
    return re.sub(r"(?<=://)[^/@\s]*:[^/@\s]*@", "", text)


def _reason(error: Exception) -> str:
    if isinstance(error, FileNotFoundError):
        return (
            _reason(error.__cause__) if isinstance(error.__cause__, OSError) else "No such file or directory"
        )
    return without_password(" ".join(str(error).split())) or type(error).__name__


@contextlib.contextmanager
def opened(capture: Input) -> Iterator[Location]:
    if os.path.isabs(capture.location):
        yield capture.location
        return
    with contextlib.ExitStack() as cleanup:
        try:
            system, path = extra("fsspec", "a URL").core.url_to_fs(capture.location)
            stream = cleanup.enter_context(system.open(path, "rb"))
        except Exception as error:
            raise CaptureError(_reason(error)) from None
        yield stream
