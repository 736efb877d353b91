"""Decodes text files, which may be in UTF-8, UTF-16 or UTF-32, with or without a byte-order mark.

The standard library tells the encoding from the first bytes, by the rule that it uses for JSON.
"""

import codecs
import io
from collections.abc import Callable, Iterator
from json import detect_encoding

_PIECE_BYTES = 1 << 18


def decode_text(data: bytes, errors: str = "replace") -> str:
    """Return a file's text without its byte-order mark. `errors` is as for `bytes.decode`."""
    return data.decode(detect_encoding(data), errors)


def open_text(stream: io.BufferedReader, head: bytes) -> io.TextIOWrapper:
    """Decode a stream as it is read. `head` is a copy of the stream's first bytes."""
    return io.TextIOWrapper(stream, detect_encoding(head), errors="replace")


def text_pieces(head: bytes, fill: Callable[[memoryview], int]) -> Iterator[str]:
    """Yield the text of `head` and of what `fill` then reads. If `fill` fails, no text is lost."""
    decoder = io.IncrementalNewlineDecoder(
        codecs.getincrementaldecoder(detect_encoding(head))("replace"), True
    )
    yield decoder.decode(head)
    buffer = memoryview(bytearray(_PIECE_BYTES))
    while count := fill(buffer):
        yield decoder.decode(bytes(buffer[:count]))
    yield decoder.decode(b"", final=True)
