"""Holds the loops that group frames to a dictionary."""

import random

import numpy as np

from ibscope.decode.grouping import Directions


def test_directions_are_numbered_as_a_dictionary_would_number_them():
    chance, directions, known = random.Random(1), Directions(), {}
    for _ in range(4):
        data = bytearray(chance.choices(b"\0\0\0\0\0\0\1\xff", k=600))
        keys = [
            (chance.randrange(len(data) - 32), chance.choice((4, 6, 16)), chance.choice((0, 1, 1 << 50)))
            for _ in range(500)
        ]
        ends = [
            (bytes(data[at : at + size]), bytes(data[at + size : at + 2 * size]), label)
            for at, size, label in keys
        ]
        expected = [known.setdefault(each, len(known)) for each in ends]
        assert directions.number(data, *np.array(keys).T).tolist() == expected
    assert 600 < len(known) < 1900
    assert [(*directions.addresses(n), directions.labels[n]) for n in range(directions.count)] == list(known)
