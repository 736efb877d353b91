"""The code of every finding, with its title and documentation.

Each is an entry in a Markdown file beside its rule, under `analysis/`. In such a file, `# Name` names a
section of docs/reference/findings.md, and "## `code`: Title" starts an entry. They are read as text, because
every command needs the codes and few should pay for importing the rules.
"""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

_PACKAGE = os.path.dirname(__file__)


class Entry(NamedTuple):
    code: str
    title: str
    section: str
    text: str  # Markdown, with the symptom, the usual causes and the commands to run


def entries() -> Iterator[Entry]:
    for folder, folders, names in os.walk(os.path.join(_PACKAGE, "analysis")):
        folders[:] = (name for name in folders if name != "__pycache__")
        for name in names:
            if name.endswith(".md"):
                with open(os.path.join(folder, name), encoding="utf-8") as file:
                    yield from _entries_in(file.read())


def _entries_in(markdown: str) -> Iterator[Entry]:
    for part in f"\n{markdown}".split("\n# ")[1:]:
        section, *rest = re.split(r"\n## `([a-z0-9-]+)`: (.+)\n", part)
        for code, title, text in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
            yield Entry(code, title, section.strip(), text.strip())


ENTRIES = {entry.code: entry for entry in sorted(entries())}
TITLES = {code: entry.title for code, entry in ENTRIES.items()}  # A plug-in's are added.
NUMBERS = {code: number for number, code in enumerate(TITLES, 1)}
