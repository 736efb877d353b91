"""Parses a filter's text into a tree, or raises an error that says where and why it is wrong."""

import difflib
import re
import sys
from functools import cache
from pathlib import Path
from typing import TypeAlias

from lark import Lark, Token, Tree, UnexpectedInput, UnexpectedToken

from ibscope import limits
from ibscope.errors import FilterError

Node: TypeAlias = "Tree[Token] | Token"

_OPERATOR_WORDS = ("and", "or", "xor", "in", "contains", "matches", "eq", "ne", "gt", "lt", "ge", "le")
_HINTS = {
    "=": "use == to compare",
    "|": "use || or `or`",
    '"': "the string has no closing quote",
    "'": "put strings in double quotes",
    "[": "the slice has no closing ]",
    ")": "there is no ( for it to close",
}


@cache
def _parser() -> Lark:
    """Returns the parser. Its tables are slow to make, so they are cached beside the bytecode."""
    grammar = Path(__file__).with_name("grammar.lark")
    tables = grammar.with_name("__pycache__") / f"grammar.{sys.implementation.cache_tag}.lark"
    return Lark(grammar.read_text(), parser="lalr", propagate_positions=True, cache=str(tables))


def parse(text: str) -> Node:
    if len(text) > limits.FILTER_CHARACTERS:
        raise FilterError(f"it is longer than the limit of {limits.FILTER_CHARACTERS:,} characters")
    try:
        tree = _parser().parse(text)
    except UnexpectedInput as error:
        raise _explain(text, error) from None
    level: list[Node] = [tree]
    for _ in range(limits.FILTER_DEPTH):
        level = [
            child for node in level if isinstance(node, Tree) for child in node.children if child is not None
        ]
    if level:
        raise fail(level[0], f"it is nested deeper than the limit of {limits.FILTER_DEPTH}")
    return tree


def fail(node: Node, reason: str) -> FilterError:
    place = node if isinstance(node, Token) else node.meta
    start = place.start_pos or 0
    return FilterError(reason, start, (place.end_pos or 0) - start)


def _explain(text: str, error: UnexpectedInput) -> FilterError:
    expected = set(getattr(error, "accepts", None) or getattr(error, "allowed", None) or ())
    wants_operand = "WORD" in expected and "RBRACE" not in expected
    if isinstance(error, UnexpectedToken) and error.token.type == "$END":
        closer = (
            "}"
            if "RBRACE" in expected
            else "{"
            if "LBRACE" in expected
            else ")"
            if "RPAR" in expected
            else ""
        )
        missing = "a field or value" if wants_operand else closer or "a comparison"
        return FilterError(f"it ends where {missing} should follow", len(text.rstrip()))
    position = error.pos_in_stream or 0
    word = re.match(r"[\w.:/-]{1,40}|.", text[position:], re.S)
    found = word[0] if word else ""
    if text[: position + 1].endswith("~="):
        hint = "write ~= as !=="
    elif found == "{" and wants_operand:
        hint = "group arithmetic with ( and )"
    elif "LBRACE" in expected:
        hint = "`in` takes a set, such as {1, 5..9}"
    elif found in _HINTS and not (wants_operand and found in "=|)"):
        hint = _HINTS[found]
    elif wants_operand:
        hint = "a field or value should be here"
    elif "RBRACE" in expected:
        hint = "close the set with }"
    elif close := difflib.get_close_matches(found.lower(), _OPERATOR_WORDS, 1, 0.75):
        hint = f"did you mean {close[0]}?"
    else:
        hint = "join tests with `and` or `or`, and quote values that have spaces"
    return FilterError(f"{found!r} is not expected; {hint}", position, len(found))
