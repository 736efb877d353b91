"""Decodes text files, which may be in UTF-8, UTF-16 or UTF-32, with or without a byte-order mark.

The standard library tells the encoding from the first bytes, by the rule that it uses for JSON.
"""

import io
from json import detect_encoding


def decode_text(data: bytes, errors: str = "replace") -> str:
    """Return a file's text without its byte-order mark. `errors` is as for `bytes.decode`."""
    return data.decode(detect_encoding(data), errors)


def open_text(stream: io.BufferedReader, head: bytes) -> io.TextIOWrapper:
    """Decode a stream as it is read. `head` is a copy of the stream's first bytes."""
    return io.TextIOWrapper(stream, detect_encoding(head), errors="replace")
