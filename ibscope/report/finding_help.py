"""A finding's documentation, as the manual and the terminal show it."""

import re
from collections.abc import Iterator

from ibscope.codes import ENTRIES
from ibscope.traffic.scenario import library


def as_markdown(code: str) -> str:
    """Return a finding's entry. Unless it names a sample, that is the built-in scenario of its name."""
    text = ENTRIES[code].text
    if code in library.names() and "**Sample.**" not in text:
        text += f"\n\n**Sample.** `ibscope generate {code} -w sample.pcap` writes a capture that has it."
    return text


def as_paragraphs(code: str) -> Iterator[tuple[str, bool]]:
    """Yield each paragraph as plain text, and whether it is a command. A plug-in's finding has none."""
    pieces = re.split(r"```\w*", as_markdown(code)) if code in ENTRIES else []
    for place, piece in enumerate(pieces):
        for line in filter(None, piece.splitlines()):
            if place % 2:
                yield line, True
            else:
                yield re.sub(r"\[([^]]+)\]\([^)]+\)", r"\1", line).replace("**", "").replace("`", ""), False
