"""What the upper layers add to the packet list."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np

from ibscope.decode import constants as slot
from ibscope.decode import kinds
from ibscope.decode.batch import Batch
from ibscope.decode.dispatch.catalog import protocols
from ibscope.decode.headers import read_headers
from ibscope.decode.strings import Piece, strings_of
from ibscope.terminal import printable

_MOST_PHRASES = 8


def titles() -> list[str]:
    return [each.title for each in protocols()]


def _said(batch: Batch) -> Iterator[tuple[int, int, str]]:
    """Yields the row, the span and the summary text of each upper-layer header."""
    phrases = {kind: phrase for protocol in protocols() for kind, phrase in protocol.phrases.items()}
    for kind in batch.kinds.intersection(phrases):
        fields, words = phrases[kind]
        found, values = read_headers(batch, kind, fields)
        said = map(words, *values) if values else [words()] * len(found)
        yield from zip(batch.spans[found, slot.ROW].tolist(), found.tolist(), said, strict=True)


def upper_phrases(batch: Batch) -> tuple[Piece, Piece]:
    """Returns the text that goes before a frame's own summary (a SEND's) and the text that goes after it."""
    top = batch.facts[:, slot.TOP]
    follows = (top == kinds.LLDP) | ((top >= kinds.MAD) & (top <= kinds.CM_APR))
    if batch.has_tcp:
        follows[
            batch.spans[np.isin(batch.spans[:, slot.KIND], (kinds.MPA_REQUEST, kinds.MPA_REPLY)), slot.ROW]
        ] = True
    rows: tuple[list[int], list[int]] = [], []
    texts: tuple[list[str], list[str]] = [], []
    for row, entries in groupby(sorted(each for each in _said(batch) if each[2]), lambda each: each[0]):
        parts, is_after = [words for _, _, words in entries], bool(follows[row])
        words = printable(" ".join(parts[:_MOST_PHRASES])) + " …" * (len(parts) > _MOST_PHRASES)
        rows[is_after].append(row)
        texts[is_after].append(f" {words}" if is_after else f"{words} · ")
    before, after = (Piece(strings_of(texts[at]), np.array(rows[at], np.int64)) for at in (0, 1))
    return before, after
