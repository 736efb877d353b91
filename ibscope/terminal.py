"""Keeps text from the wire, or from a file name, from acting on the terminal."""

import re

# Control characters, those that reorder or break a terminal's text, and those that XML forbids.
_UNSAFE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    """Returns the text with every character that a terminal would act on escaped."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
