"""Columns of text as UTF-8 bytes, so that printing makes no Python string per value."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import cython
import numpy as np
from numpy.typing import NDArray

if not cython.compiled:
    from ibscope.decode import constants as slot
    from ibscope.native import (
        Bytes,
        Flag,
        Ints,
        Longs,
        Words,
        WritableBytes,
        bytes_of,
        copy_bytes,
        i64,
        ints_of,
        longs_of,
        scratch_bytes,
        u64,
        words_of,
    )

_PAIRS = "".join(f"{number:02}" for number in range(100)).encode()
_HEX_DIGITS = b"0123456789abcdef"
_LONGEST_NUMBER = 21  # No style writes more characters for 64 bits, apart from the `digits` asked for.


class Strings(NamedTuple):
    data: bytes | bytearray
    edges: NDArray[np.int64]  # where each string starts, and where the last ends

    def tolist(self) -> list[str]:
        edges = self.edges.tolist()
        if self.data.isascii():
            text = self.data.decode()
            return [text[start:stop] for start, stop in pairwise(edges)]
        return [self.data[start:stop].decode() for start, stop in pairwise(edges)]


class Piece(NamedTuple):
    """One part of every line. A line may have no value of it, or several."""

    strings: Strings
    rows: NDArray[np.integer[Any]] | None = None  # each value's line, ascending; by default one each
    picks: NDArray[np.integer[Any]] | None = None  # each value's string; by default they come in order
    before: bytes = b""  # if the line has a value
    between: bytes = b","
    width: int = 0  # to pad a value to: on the left, or on the right if negative
    closing: bytes = b""  # on every line


def strings_of(texts: Sequence[str]) -> Strings:
    data = "".join(texts).encode(errors="replace")
    sizes = map(len, texts if data.isascii() else [text.encode(errors="replace") for text in texts])
    return Strings(data, np.cumsum(np.fromiter((0, *sizes), np.int64, len(texts) + 1)))


def numerals(values: NDArray[np.integer[Any]], style: i64, digits: i64 = 0) -> Strings:
    """Formats numbers in a style from constants.py.

    `digits` is the least in hex, or the decimals of seconds.
    """
    count: i64 = len(values)
    values = np.ascontiguousarray(values, np.int64 if style == slot.SECONDS else np.uint64)
    data, edges = scratch_bytes(count * (_LONGEST_NUMBER + digits) + 1), np.zeros(count + 1, np.int64)
    text: WritableBytes = bytes_of(data)
    ends: Longs = longs_of(edges)
    numbers: Words = words_of(values)
    times: Longs = longs_of(values)
    pairs: Bytes = bytes_of(_PAIRS)
    letters: Bytes = bytes_of(_HEX_DIGITS)
    tick: u64 = 10 ** int(9 - digits) if style == slot.SECONDS else 1
    at: i64 = 0
    index: i64
    place: i64
    with cython.nogil:
        for index in range(count):
            value: u64 = numbers[index]
            if style == slot.DECIMAL:
                at = _decimal(text, at, value, 1, pairs)
            elif style == slot.HEX:
                size: i64 = max(digits, 1)
                while size < 16 and value >> 4 * size:
                    size += 1
                text[at], text[at + 1] = 0x30, 0x78  # 0x
                at += 2 + size
                for place in range(size):
                    text[at - 1 - place] = letters[value >> 4 * place & 15]
            elif style == slot.DOTTED:
                for place in range(4):
                    at = _decimal(text, at, value >> 24 - 8 * place & 255, 1, pairs) + 1
                    text[at - 1] = 0x2E  # .
                at -= 1
            else:
                if times[index] < 0:
                    text[at] = 0x2D  # -
                    at += 1
                    value = -times[index]
                at = _decimal(text, at, value // 1_000_000_000, 1, pairs)
                text[at] = 0x2E
                value %= 1_000_000_000
                at = _decimal(text, at + 1, value if tick == 1 else value // tick, digits, pairs)
            ends[index + 1] = at
    del data[at:]
    return Strings(data, edges)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _decimal(text: WritableBytes, at: i64, value: u64, digits: i64, pairs: Bytes) -> i64:
    size: i64 = 1
    bound: u64 = 10
    while size < 20 and value >= bound:
        size += 1
        bound *= 10
    end: i64 = at + max(size, digits)
    place: i64 = end - 2
    while place >= at:
        copy_bytes(text, place, pairs, 2 * (value % 100), 2)
        value //= 100
        place -= 2
    if place == at - 1:
        text[at] = 0x30 + value
    return end


def weave(lines: i64, pieces: Sequence[Piece]) -> Strings:
    """Joins the pieces of each line into one string."""
    sizes = np.zeros(lines + 1, np.int64)
    for piece in pieces:
        _lay(piece, lines, sizes[1:], None)
    edges = np.cumsum(sizes)
    data, cursors = scratch_bytes(edges[lines] + 1), edges.copy()
    for piece in pieces:
        _lay(piece, lines, cursors, data)
    del data[edges[lines] :]
    return Strings(data, edges)


@cython.cfunc
def _lay(piece: Any, lines: i64, cursors: NDArray[np.int64], output: Any) -> cython.void:
    """Moves each line's cursor over the piece, and writes it there if there is an `output`."""
    count: i64 = len(piece.strings.edges) - 1 if piece.picks is None else len(piece.picks)
    if count != (lines if piece.rows is None else len(piece.rows)):
        raise ValueError("a piece's rows and values differ in number")
    row_array = np.ascontiguousarray(np.arange(count) if piece.rows is None else piece.rows, np.int32)
    pick_array = np.ascontiguousarray(np.arange(count) if piece.picks is None else piece.picks, np.int32)
    fixed = piece.before + piece.between + piece.closing + b" " * abs(piece.width)
    rows: Ints = ints_of(row_array)
    picks: Ints = ints_of(pick_array)
    places: Longs = longs_of(cursors)
    edges: Longs = longs_of(piece.strings.edges)
    source: Bytes = bytes_of(piece.strings.data)
    words: Bytes = bytes_of(fixed)
    writes: Flag = output is not None
    text: WritableBytes = bytes_of(output if writes else fixed)
    before: i64 = len(piece.before)
    between: i64 = len(piece.between)
    closing: i64 = len(piece.closing)
    spaces: i64 = before + between + closing
    width: i64 = piece.width
    index: i64
    with cython.nogil:
        for index in range(count):
            start: i64 = edges[picks[index]]
            size: i64 = edges[picks[index] + 1] - start
            repeats: Flag = index > 0 and rows[index - 1] == rows[index]
            opening: i64 = between if repeats else before
            left: i64 = max(width - size, 0)
            right: i64 = max(-width - size, 0)
            at: i64 = places[rows[index]]
            places[rows[index]] = at + opening + left + size + right
            if writes:
                if opening:
                    copy_bytes(text, at, words, before if repeats else 0, opening)
                if left or right:
                    copy_bytes(text, at + opening + (size if right else 0), words, spaces, left + right)
                copy_bytes(text, at + opening + left, source, start, size)
        for index in range(lines if closing else 0):
            if writes and closing == 1:
                text[places[index]] = words[before + between]
            elif writes:
                copy_bytes(text, places[index], words, before + between, closing)
            places[index] += closing
