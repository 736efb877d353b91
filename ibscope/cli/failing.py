"""Parses --fail-on, and decides whether the findings meet it."""

import difflib
from collections.abc import Iterable

from ibscope.codes import TITLES
from ibscope.errors import IbscopeError

CHECK_FAILED, INCONCLUSIVE = 1, 2  # exit statuses
SEVERITIES = ("error", "warning", "note")


def words(given: Iterable[str], option: str, others: tuple[str, ...]) -> set[str]:
    """Return an option's words, each of which must be a finding's code or one of `others`."""
    found = {word.strip().lower() for each in given for word in each.split(",")}
    for word in sorted(found - {*TITLES, *others}):
        close = difflib.get_close_matches(word, [*TITLES, *others], 1)
        hint = f"did you mean {close[0]}?" if close else "`ibscope fields finding` lists them"
        raise IbscopeError(f"{option}: {word[:40]!r} is not a finding's code; {hint}")
    return found


def is_met(failing: set[str], findings: Iterable[tuple[str, str]]) -> bool:
    """Say whether any finding, given as its code and severity, should fail the command."""
    worst = max((SEVERITIES.index(word) for word in failing if word in SEVERITIES), default=-1)
    return any(code in failing or SEVERITIES.index(severity) <= worst for code, severity in findings)
