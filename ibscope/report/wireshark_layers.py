"""Sorts the branches of field trees into Wireshark's protocols, which hold several of our headers each."""

from functools import cache
from typing import NamedTuple

import numpy as np

from ibscope.decode import registry
from ibscope.decode.batch import Indexes
from ibscope.decode.field import Field
from ibscope.decode.forest import Forest

_MERGED = {"iwarp_ddp": "iwarp_ddp_rdmap", "iwarp_rdma": "iwarp_ddp_rdmap"}


class Layers(NamedTuple):
    """Each layer is one protocol in one frame. They are numbered through the batch."""

    protocols: list[str]
    picks: Indexes  # each layer's protocol
    heads: Indexes  # each layer's first branch
    of_branch: Indexes


@cache
def known_fields() -> dict[str, tuple[str, Field]]:
    """Map each field's own name to its name in Wireshark, if it has one, and to the field."""
    return {each.field.name: (each.wireshark or each.field.name, each.field) for each in registry.entries()}


def protocols_of(forest: Forest) -> tuple[list[str], Indexes]:
    """Return Wireshark's protocols, and which of them each branch belongs to."""
    names, picks = forest.names()
    for leaves in reversed(forest.fields):  # A branch's first field with a prefix decides.
        name, _ = known_fields()[leaves.field.name]
        if "." in name:
            picks[leaves.branches] = len(names)
            names.append(name)
    prefixes = ((name or "data").partition(".")[0] for name in names)
    protocols, positions = np.unique([_MERGED.get(each, each) for each in prefixes], return_inverse=True)
    return protocols.tolist(), positions[picks]


def layers_of(forest: Forest) -> Layers:
    """All of a frame's InfiniBand headers make one layer, and so do iWARP headers that follow one another."""
    protocols, picks = protocols_of(forest)
    heads = np.arange(len(forest))
    infiniband = np.flatnonzero(np.array([name == "infiniband" for name in protocols])[picks])
    _, firsts, frames = np.unique(forest.rows[infiniband], return_index=True, return_inverse=True)
    heads[infiniband] = infiniband[firsts][frames]
    others = np.flatnonzero(heads == np.arange(len(forest)))
    is_iwarp = np.array([name.startswith("iwarp") for name in protocols])[picks[others]]
    continues = is_iwarp & (np.diff(picks[others], prepend=-1) == 0)
    heads[others] = np.maximum.accumulate(np.where(continues, 0, others))
    distinct = others[~continues]
    return Layers(protocols, picks[distinct], distinct, np.searchsorted(distinct, heads))
