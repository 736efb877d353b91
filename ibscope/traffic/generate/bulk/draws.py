"""Draws message sizes from only a salt and an index, so that the endpoints and their models agree."""

from collections.abc import Sequence

import cython

if not cython.compiled:
    from ibscope.native import Longs, i64, longs_of

_WORD = cython.declare(i64, 0xFFFFFFFF)


def size_table(choices: Sequence[tuple[int, int, int]]) -> list[int]:
    """Return the number of choices, their total weight, and each one's lowest, highest and weight."""
    return [len(choices), sum([each[2] for each in choices]), *[value for each in choices for value in each]]


def size_of(table: object, salt: i64, index: i64) -> i64:
    return drawn_size(longs_of(table), 0, salt, index)


def drawn_size(table: Longs, at: i64, salt: i64, index: i64) -> i64:
    choice: i64 = at + 2
    if table[at + 1]:
        left: i64 = _scrambled(salt + 1, index) % table[at + 1]
        while left >= table[choice + 2]:
            left -= table[choice + 2]
            choice += 3
    elif table[at] > 1:
        choice += 3 * (index % table[at])
    span: i64 = table[choice + 1] - table[choice] + 1
    return table[choice] + (_scrambled(salt, index) * span >> 32 if span > 1 else 0)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _scrambled(salt: i64, index: i64) -> i64:
    """Hash a salt and an index to 32 bits. The factors are small enough that no product overflows."""
    value: i64 = ((index & _WORD) * 0x61C88647 ^ salt) & _WORD
    value = (value ^ value >> 16) * 0x45D9F3B + salt & _WORD
    value = (value ^ value >> 16) * 0x45D9F3B & _WORD
    return value ^ value >> 16
