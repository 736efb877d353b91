"""The things a filter compares: fields, and what slices, masks, arithmetic and functions make of them."""

import operator
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from lark import Token, Tree
from numpy.typing import NDArray

from ibscope.decode import constants as slot
from ibscope.decode import registry
from ibscope.decode.batch import Batch, Column, Indexes
from ibscope.decode.field import Field, objects
from ibscope.decode.filters import literals
from ibscope.decode.filters.syntax import Node, fail
from ibscope.errors import FilterError

_ARITHMETIC = {
    "&": operator.and_,
    "bitwise_and": operator.and_,
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.floordiv,
    "%": operator.mod,
}
_MOST_PAIRS = 1 << 22
_HOSTS = {"ip.host": "ip.addr", "ipv6.host": "ipv6.addr"}
_ADDRESS_SIZES = {"ipv4": 4, "mac": 6}
_RANGE = re.compile(r"\s*(-?\d{1,9})?(?:([:-])(-?\d{1,9})?)?\s*", re.ASCII)


def _derived(source: Field, compute: Callable[[Batch], Column], **changes: Any) -> Field:
    return replace(source, places=(), compute=compute, **changes)


def _mapped(source: Field, function: Callable[[Any], Any], **changes: Any) -> Field:
    """Returns a field with `function` of each value, leaving out those for which it returns None."""

    def compute(batch: Batch) -> Column:
        rows, values = source.column(batch)
        results = objects(list(map(function, values.tolist())))
        kept = np.not_equal(results, None)  # type: ignore[call-overload]
        return Column(
            rows[kept], results[kept].astype(np.uint64) if changes.get("type") == "uint" else results[kept]
        )

    return _derived(source, compute, **changes)


def pairs(left: Column, right: Column) -> tuple[Indexes, NDArray[Any], NDArray[Any]]:
    """Pairs every value of `left` with every value of `right` in the same frame."""
    first = np.searchsorted(right.rows, left.rows, "left")
    counts = np.searchsorted(right.rows, left.rows, "right") - first
    if counts.sum() > _MOST_PAIRS:
        raise FilterError(
            f"its fields repeat within frames, and give over {_MOST_PAIRS:,} pairs of values; pick"
            " one header with #1"
        )
    lefts = np.repeat(np.arange(len(counts)), counts)
    rights = np.arange(len(lefts)) + np.repeat(first - (np.cumsum(counts) - counts), counts)
    return left.rows[lefts], left.values[lefts], right.values[rights]


def as_bytes(field: Field, node: Node) -> Field:
    if field.type in ("bytes", "protocol"):
        return field
    if field.type in _ADDRESS_SIZES:
        size = _ADDRESS_SIZES[field.type]  # Arithmetic can take an address out of its range.
        wraps_at = 1 << 8 * size
        return _mapped(field, lambda value: (value % wraps_at).to_bytes(size), type="bytes")
    if field.type == "ipv6":
        return _mapped(field, lambda value: value.ljust(16, b"\0"), type="bytes")
    if field.type == "text":
        return _mapped(field, str.encode, type="bytes")
    if field.type in ("time", "date"):
        raise fail(node, f"{field.name} is a time, not bytes or text; compare it with <, > or ==")
    raise fail(node, f"{field.name} is a number, not bytes or text; compare it, or mask it with &")


def comparable(field: Field) -> Field:
    """Returns the field to compare. An IP group is shown as text, but is compared as an address."""
    if field.name != literals.IP_GROUP or field.type != "text":
        return field

    def compute(batch: Batch) -> Column:
        rows, groups = field.column(batch)
        return Column(rows, np.array(list(map(literals.group_address, groups.tolist())), "S16"))

    return _derived(field, compute, type="ipv6")


def resolve(node: Node, other: Field | None = None) -> Field | Token:
    """Returns a field, or the token of a literal. The value names of `other`, the opposite operand, win."""
    if isinstance(node, Tree):
        build = _BUILDERS.get(node.data)
        if build is None:
            raise fail(node, "a test cannot be used as a value")
        return build(node)
    found = registry.find(node) if node.type == "WORD" else None
    if (
        found
        and other
        and (literals.enum_values(other, node) or (found.type == "protocol" and other.type != "protocol"))
    ):
        return node
    return found or node


def require_field(node: Node) -> Field:
    found = resolve(node)
    if isinstance(found, Field):
        return found
    if found.type != "WORD" or found[0] in "0123456789:-":
        raise fail(node, f"{found[:40]} is a value; compare a field with it, as in qp == 17")
    raise fail(node, registry.unknown(found))


def _slice(node: Tree[Token]) -> Field:
    target, brackets = node.children
    ranges = [_range(part, brackets) for part in str(brackets)[1:-1].split(",")]

    def cut(value: bytes) -> bytes | None:
        result = b""
        for start, length, last in ranges:
            start += len(value) if start < 0 else 0
            stop = start + length if length else last + 1 + (len(value) if last < 0 else 0)
            if not 0 <= start < stop <= len(value):
                return None
            result += value[start:stop]
        return result

    return _mapped(as_bytes(require_field(target), target), cut, type="bytes")


def _range(text: str, node: Node) -> tuple[int, int, int]:
    """Parses a slice's range into its start, its length and its last index, of which one is used."""
    match = _RANGE.fullmatch(text)
    start, separator, end = match.groups() if match else (None, None, None)
    if start and not separator:
        return int(start), 1, 0
    if separator == ":" and (not end or int(end) > 0):
        return int(start or 0), int(end or 0), -1
    if start and end and separator == "-":
        return int(start), 0, int(end)
    raise fail(node, "write a slice as [start:length], [first-last] or [index]")


def _layer(node: Tree[Token]) -> Field:
    """Picks the values of one header: `ip.addr#2` is both addresses of the second IP header."""
    source, wanted = require_field(node.children[0]), int(str(node.children[1])[1:])
    placed = registry.field(_HOSTS[source.name]) if source.compute and source.name in _HOSTS else source

    def is_wanted(rows: Indexes) -> NDArray[np.bool_]:
        edge = np.searchsorted(rows, rows, "left") - 1 if wanted > 0 else np.searchsorted(rows, rows, "right")
        return np.asarray(np.arange(len(rows)) - edge == wanted)

    def compute(batch: Batch) -> Column:
        if placed.compute or placed.type == "protocol":
            rows, values = source.column(batch)
            kept = is_wanted(rows)
            return Column(rows[kept], values[kept])
        spans = batch.spans[np.unique(np.concatenate([placed.find(batch, each) for each in placed.places]))]
        spans = spans[np.argsort(spans[:, slot.ROW], kind="stable")]
        return source.column(replace(batch, spans=spans[is_wanted(spans[:, slot.ROW])], _cache={}))

    return _derived(source, compute)


def _call(node: Tree[Token]) -> Field:
    name, argument = node.children
    if name not in ("len", "count", "lower", "upper"):
        raise fail(name, f"there is no function {name}; there are len, count, lower and upper")
    source = require_field(argument)
    number = {"type": "uint", "bits": 64, "enum": None, "name": f"{name}({source.name})"}
    if name == "len":
        return _mapped(as_bytes(source, argument), len, **number)
    if name == "count":

        def count(batch: Batch) -> Column:
            counts = np.bincount(source.rows(batch), minlength=len(batch))
            return Column(np.arange(len(batch)), counts.astype(np.uint64))

        return _derived(source, count, **number)
    return _mapped(
        source if source.type == "text" else as_bytes(source, argument), operator.methodcaller(str(name))
    )


def _folded(node: Tree[Token], operands: list[Any]) -> Token:
    """Works out arithmetic on plain numbers, as in `frame.len > 4 * 1024`, when the filter is compiled."""
    if not operands[0][0].isdigit():
        require_field(operands[0])
    value, *others = (literals.intervals(Field("a number", ""), token)[0][0] for token in operands)
    for symbol, other in zip(node.children[1::2], others, strict=True):
        if symbol in ("/", "%") and not other:
            raise fail(node, "it divides by zero")
        value = _ARITHMETIC[str(symbol)](value, other) % (1 << 64)
    return Token("WORD", str(value), node.meta.start_pos, end_pos=node.meta.end_pos)


def _arithmetic(node: Tree[Token]) -> Field | Token:
    operands = [resolve(child) for child in node.children[::2]]
    fields = [operand for operand in operands if isinstance(operand, Field)]
    if not fields:
        return _folded(node, operands)
    first = fields[0]
    masks_bytes = first.type in ("bytes", "protocol", "ipv6") and node.data == "masked"
    if masks_bytes and len(operands) == 2 and isinstance(operands[1], Token):
        return _masked_bytes(as_bytes(first, node), literals.octets(operands[1]))
    family = {
        "time" if field.type == "time" else field.type in ("uint", "bool", "ipv4", "mac") for field in fields
    }
    if family not in ({True}, {"time"}) or (first.type == "time" and node.data != "sum"):
        raise fail(node, "arithmetic needs numbers on both sides")
    result = replace(first, bits=64, type="uint" if first.type == "bool" else first.type)
    terms = [term if isinstance(term, Field) else _constant(result, term) for term in operands]

    def compute(batch: Batch) -> Column:
        column = terms[0].column(batch)
        for symbol, term in zip(node.children[1::2], terms[1:], strict=True):
            rows, left, right = pairs(column, term.column(batch))
            if symbol == "-" and left.dtype == np.uint64 and (left < right).any():
                left = left.astype(object)  # Python's integers go below zero, where these would wrap.
            kept = right != 0 if symbol in ("/", "%") else slice(None)
            column = Column(rows[kept], _ARITHMETIC[str(symbol)](left[kept], right[kept]))
        return column

    return _derived(result, compute, hindsight=frozenset().union(*(field.hindsight for field in fields)))


def _constant(like: Field, token: Token) -> Field:
    value = literals.intervals(like, token)[0][0]
    dtype = np.int64 if like.type == "time" else np.uint64
    return _derived(like, lambda batch: Column(np.arange(len(batch)), np.full(len(batch), value, dtype)))


def _masked_bytes(source: Field, mask: bytes) -> Field:
    return _mapped(source, lambda value: bytes(map(operator.and_, value, mask)), type="bytes")


_BUILDERS: dict[str, Callable[[Tree[Token]], Field | Token]] = {
    "slice": _slice,
    "layer": _layer,
    "call": _call,
    "masked": _arithmetic,
    "sum": _arithmetic,
    "product": _arithmetic,
}
