"""Finished summaries on disk, so that a rerun reads only the captures that are new or have changed."""

import contextlib
import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path

import ibscope
from ibscope.analysis.diagnosis.observers import PLUGGED_IN
from ibscope.analysis.fleet.inputs import Input
from ibscope.analysis.fleet.summary import Summary, decoded
from ibscope.capture.destination import Destination
from ibscope.capture.output import open_output
from ibscope.errors import CaptureError, IbscopeError


def default_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "ibscope", "fleet")


def make_default_folder() -> Path:
    """Create the cache folder for its owner only, because summaries hold addresses and findings."""
    folder = default_folder()
    folder.mkdir(0o700, parents=True, exist_ok=True)
    folder.chmod(0o700)
    return folder


class Cache:
    """A file for each capture: a line that says what the summary was made from, and the summary."""

    def __init__(self, folder: str | os.PathLike[str], decode_as: Sequence[str]) -> None:
        self._folder = Path(folder)
        self._settings = ibscope.__version__, list(decode_as), [each.__qualname__ for each in PLUGGED_IN]
        try:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise IbscopeError(
                f"{folder}: cannot keep summaries there: {error.strerror}; see --cache"
            ) from None

    def _path(self, capture: Input) -> Path:
        digest = hashlib.sha256(json.dumps([capture.machine, capture.location]).encode()).hexdigest()
        return self._folder / f"{digest[:32]}.json"

    def _origin(self, capture: Input) -> str:
        return json.dumps([capture.stamp, *self._settings])

    def get(self, capture: Input) -> Summary | None:
        with contextlib.suppress(OSError, ValueError, CaptureError):
            origin, text = self._path(capture).read_text().splitlines()
            if origin == self._origin(capture):
                return decoded(text)
        return None

    def put(self, capture: Input, text: str) -> None:
        if capture.stamp:
            with (
                contextlib.suppress(CaptureError),
                open_output(Destination(str(self._path(capture)), is_private=True)) as file,
            ):  # a full disk only costs time
                file.write(f"{self._origin(capture)}\n{text}\n".encode())
