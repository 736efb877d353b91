"""Compiles a filter's syntax tree to a function that finds a batch's matching frames."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from lark import Token, Tree
from numpy.typing import NDArray

from ibscope.decode.batch import Batch, Indexes
from ibscope.decode.field import DTYPES, Field
from ibscope.decode.filters import literals, operands
from ibscope.decode.filters.literals import Interval
from ibscope.decode.filters.syntax import Node, fail, parse

Mask = NDArray[np.bool_]
_Test = Callable[[Batch], Mask]
_Check = Callable[[NDArray[Any]], Mask]

# Each spelling's comparison, and whether every value in a frame must pass (as Wireshark's != demands).
_RELATIONS = {
    spelling: (comparison, every)
    for spellings, comparison, every in (
        ("== eq any_eq", "eq", False),
        ("=== all_eq", "eq", True),
        ("!= ne all_ne", "ne", True),
        ("!== any_ne", "ne", False),
        ("> gt", "gt", False),
        ("< lt", "lt", False),
        (">= ge", "ge", False),
        ("<= le", "le", False),
        ("contains", "contains", False),
        ("matches ~", "matches", False),
    )
    for spelling in spellings.split()
}
_MIRRORED = {"gt": "lt", "lt": "gt", "ge": "le", "le": "ge"}
# Fields can be compared with each other if their types are the same but for these.
_FAMILIES = {"bool": "uint", "status": "uint", "protocol": "bytes"}
_CONNECTIVES = {"either": operator.or_, "exclusive": operator.xor, "both": operator.and_}


class Filter:
    """A compiled display filter.

    A mistake in its text raises FilterError; applying it fails only past a limit.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self.hindsight: frozenset[str] = frozenset()
        self._test = self._compile(parse(text))

    def mask(self, batch: Batch) -> Mask:
        return self._test(batch)

    def apply(self, batch: Batch) -> Batch:
        return batch.take(np.flatnonzero(self.mask(batch)))

    def _compile(self, node: Node) -> _Test:
        rule = node.data if isinstance(node, Tree) else ""
        children: list[Any] = node.children if isinstance(node, Tree) else []
        if rule in _CONNECTIVES:
            tests = [self._compile(child) for child in children]
            return lambda batch: reduce(_CONNECTIVES[rule], (test(batch) for test in tests))
        if rule == "negation":
            test = self._compile(children[1])
            return lambda batch: ~test(batch)
        if rule == "relation":
            return self._relation(*children)
        if rule == "membership":
            return self._membership(*children)
        field = self._uses(operands.require_field(node))
        if rule == "masked":
            return _quantified(
                field, _each(any) if DTYPES[field.type] is object else lambda values: values != 0, False
            )
        return lambda batch: _frames(batch, field.rows(batch))

    def _uses(self, field: Field) -> Field:
        self.hindsight |= field.hindsight
        return field

    def _relation(self, quantifier: Token | None, left: Node, spelling: Token, right: Node) -> _Test:
        comparison, every = _RELATIONS[spelling.lower()]
        every = quantifier == "all" if quantifier else every
        if (
            _is_plain_value(left)
            and comparison not in ("contains", "matches")
            and isinstance(operands.resolve(right), Field)
        ):
            left, right, comparison = right, left, _MIRRORED.get(comparison, comparison)
        field = self._uses(operands.require_field(left))
        if comparison in ("contains", "matches"):
            if not isinstance(right, Token):
                raise fail(right, f"{comparison} takes a string or bytes")
            field = field if field.type == "text" else operands.as_bytes(field, left)
            return _quantified(field, _search(field, comparison, right), every)
        field = operands.comparable(field)
        other = operands.resolve(right, field)
        if isinstance(other, Field):
            other = operands.comparable(other)
            if _FAMILIES.get(other.type, other.type) != _FAMILIES.get(field.type, field.type):
                raise fail(right, f"{field.name} and {other.name} hold different kinds of value")
            return _between_fields(field, getattr(operator, comparison), self._uses(other), every)
        return _quantified(field, _against(comparison, literals.intervals(field, other)), every)

    def _membership(
        self, quantifier: Token | None, left: Node, negated: Token | None, *members: Tree[Any]
    ) -> _Test:
        field = operands.comparable(self._uses(operands.require_field(left)))
        intervals: list[Interval] = []
        for member in members:
            first, last = (literals.intervals(field, end) if end else [] for end in member.children)  # type: ignore[arg-type]
            if last and first[0][0] > last[-1][1]:
                raise fail(member, "the range ends before it starts")
            intervals += [(first[0][0], last[-1][1])] if last else first
        every = quantifier == "all" if quantifier else bool(negated)
        return _quantified(field, _against("ne" if negated else "eq", intervals), every)


def _is_plain_value(node: Node) -> bool:
    return isinstance(node, Token) and (node.type != "WORD" or node[0].isdigit() or ":" in node)


def _frames(batch: Batch, rows: Indexes) -> Mask:
    mask = np.zeros(len(batch), bool)
    mask[rows] = True
    return mask


def _fold(batch: Batch, rows: Indexes, passed: Mask, every: bool) -> Mask:
    mask = _frames(batch, rows[passed])
    if every:
        mask[rows[~passed]] = False
    return mask


def _quantified(field: Field, check: _Check, every: bool) -> _Test:
    def test(batch: Batch) -> Mask:
        rows, values = field.column(batch)
        return _fold(batch, rows, check(values), every)

    return test


def _between_fields(left: Field, compare: Callable[[Any, Any], Any], right: Field, every: bool) -> _Test:
    def test(batch: Batch) -> Mask:
        rows, lefts, rights = operands.pairs(left.column(batch), right.column(batch))
        return _fold(batch, rows, compare(lefts, rights), every)

    return test


def _each(check: Callable[[Any], object]) -> _Check:
    return lambda values: np.fromiter((bool(check(value)) for value in values.tolist()), bool, len(values))


def _like(values: NDArray[Any], value: Any) -> NDArray[Any]:
    # Left to itself, NumPy would make bytes a string of its own and drop their trailing zeros.
    return np.array(value, values.dtype)


def _against(comparison: str, intervals: list[Interval]) -> _Check:
    if comparison in _MIRRORED:
        bound = intervals[0][0] if comparison in ("lt", "ge") else intervals[-1][1]
        return lambda values: getattr(operator, comparison)(values, _like(values, bound))
    singles = [low for low, high in intervals if low == high]
    many = len(singles) > 8
    ranges = [(low, high) for low, high in intervals if low != high or not many]

    def check(values: NDArray[Any]) -> Mask:
        inside = np.isin(values, _like(values, singles)) if many else np.zeros(len(values), bool)
        for low, high in ranges:
            inside |= (
                values == _like(values, low)
                if low == high
                else (values >= _like(values, low)) & (values <= _like(values, high))
            )
        return inside if comparison == "eq" else ~inside

    return check


def _search(field: Field, comparison: str, token: Token) -> _Check:
    is_text = field.type == "text"
    if comparison == "contains":
        needle = literals.quoted_bytes(token).decode(errors="replace") if is_text else literals.octets(token)
        return _each(lambda value: needle in value)
    return _each(_regular_expression(token, is_text).search)


def _regular_expression(token: Token, is_text: bool) -> Any:
    """Compiles a pattern with RE2, which never backtracks, so that a search takes linear time."""
    import re2

    options = re2.Options()
    options.case_sensitive = options.log_errors = False
    options.never_capture = True
    options.encoding = re2.Options.Encoding.UTF8 if is_text else re2.Options.Encoding.LATIN1
    pattern = literals.quoted_bytes(token, for_regex=True)
    try:
        return re2.compile(pattern.decode(errors="replace") if is_text else pattern, options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")[:80]
        if reason.startswith(("invalid perl", "invalid escape", "invalid repetition size", "bad repetition")):
            reason += "; RE2's syntax has no look-around, backreference, possessive repeat or count over 1000"
        raise fail(token, f"the regular expression is wrong: {reason}") from None
