"""One frame's field tree, as objects."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ibscope.decode import text
from ibscope.decode.batch import Batch
from ibscope.decode.forest import Forest


@dataclass
class Node:
    """One line of the tree. `start` and `stop` index `Tree.sources[source]`; `value` is a Python value."""

    label: str
    name: str = ""
    value: Any = None
    source: int = 0
    start: int = 0
    stop: int = 0
    children: list["Node"] = field(default_factory=list)


class Tree(NamedTuple):
    nodes: list[Node]
    sources: list[bytes]  # the frame, then what was reassembled in it

    def fields(self) -> Iterator[Node]:
        return (node for top in self.nodes for node in (top, *top.children) if node.value is not None)


def build_tree(batch: Batch, row: int) -> Tree:
    forest = Forest(batch.take(np.array([row])))
    names, picks = forest.names()
    tops = (forest.titles(), picks, forest.sources, *forest.extents())
    nodes = [
        Node(title, names[pick], None, source, start, stop)
        for title, pick, source, start, stop in zip(*(each.tolist() for each in tops), strict=True)
    ]
    for leaves in forest.leaves:
        name = leaves.field.name
        values = text.python_values(leaves.field, leaves.values) if name else [None] * len(leaves.values)
        lines = (leaves.branches, leaves.labels(), *forest.extents_of(leaves))
        for value, branch, label, start, stop in zip(values, *(each.tolist() for each in lines), strict=True):
            top = nodes[branch]
            if leaves.is_title:
                top.value = value
            else:
                top.children.append(Node(label, name, value, top.source, start, stop))
    starts, stops = (each[0, : forest.sources.max() + 1].tolist() for each in forest.source_bounds)
    return Tree(nodes, [bytes(batch.data[start:stop]) for start, stop in zip(starts, stops, strict=True)])
