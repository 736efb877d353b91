"""The words of the three bars: the tabs, the status and the keys."""

import os
from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING

from textual.binding import Binding

from ibscope import units
from ibscope.analysis.session.session import Session
from ibscope.terminal import printable
from ibscope.tui.widgets.bar import Word

if TYPE_CHECKING:
    from ibscope.analysis.joining.join import Join
    from ibscope.analysis.session.outcome import Outcome
    from ibscope.tui.app import Shell

TABS = {"overview": "Overview", "packets": "Packets", "flows": "Flows", "graphs": "Graphs"}
TABS |= {"generator": "Generate", "ports": "Ports", "reports": "Reports", "hosts": "Hosts"}
_NEED_NO_CAPTURE = ("generator", "ports", "path", "evidence")
_ROOMY = 100  # from this width on, the capture's name is beside the tabs; below it, beside the status
_ALWAYS = ("help", "quit")


def working(doing: str, share: float | None) -> str:
    return f"{doing}…" if share is None else f"{doing} {min(int(100 * share), 99)}%"


def _with_name(shell: "Shell", words: list[Word]) -> list[Word]:
    room = shell.size.width - sum(len(word.text) for word in words) - 2
    if not shell.session or room < 4:
        return words
    name = printable(os.path.basename(shell.session.name))
    return [*words, Word(" " + (name if len(name) <= room else "…" + name[1 - room :]).rjust(room), "strong")]


def tabs(shell: "Shell") -> list[Word]:
    keys = {each.binding.id: each.binding.key for each in shell.screen_stack[0].active_bindings.values()}
    words, current = [], "flows" if shell.view_name == "flow" else shell.view_name
    numbered = list(enumerate(TABS.items(), 1))
    if shell.join:  # On a narrow screen, the point's name takes the place of the ports.
        numbered = [each for each in numbered if each[1][0] != "ports" or shell.size.width >= _ROOMY]
        numbered.insert(0, (0, ("path", "Path")))
    if shell.evidence:  # On a narrow screen, the logs take the place of the generator.
        numbered = [each for each in numbered if each[1][0] != "generator" or shell.size.width >= _ROOMY]
        numbered.append((9, ("evidence", "Logs")))
    for number, (name, title) in numbered:
        ink = "cursor" if name == current else "" if shell.session or name in _NEED_NO_CAPTURE else "muted"
        key = keys.get(f"view.{name}") or shell.settings.keys.get(f"view.{name}", str(number)).split(",")[0]
        gap = " " * (shell.size.width >= _ROOMY)
        words.append(Word(f" {key} {title}{gap}", ink, key))
    return _with_name(shell, words) if shell.size.width >= _ROOMY else words


@lru_cache(1)
def verdict(outcome: "Outcome | Join") -> Word:
    from ibscope.report.verdict import counts, grouped

    groups = grouped(outcome.diagnosis.findings)
    worst = groups[0].worst if groups and groups[0].worst.severity != "note" else None
    text = counts(outcome.diagnosis) + " so far" * (not getattr(outcome, "is_final", True))
    if worst:
        return Word(f"{text}: {worst.code}", worst.severity, "1")
    return Word(text, "setup" if outcome.diagnosis.verdict == "healthy" else "warning", "1")


def _reading(session: Session) -> Iterator[str]:
    store = session.store
    if store.live and (dropped := sum(filter(None, store.live.drops()))):
        yield f"{dropped:,} dropped"
    if session.is_open_ended:
        yield "live" if store.live else "reading…"
    elif not session.index.is_complete:
        yield working("reading", store.progress and store.progress * session.count / max(store.count, 1))
    elif not session.is_analysed:
        yield working("analysing", session.analysed / max(session.count, 1))


def status(shell: "Shell") -> list[Word]:
    session = shell.session
    parts = [Word(working(doing, job.progress), "accent") for job, doing in shell.jobs.running.items()][-1:]
    parts += [Word(shell.view.status())] if shell.view else []
    if session and shell.view and shell.view.NEEDS_CAPTURE:
        parts += [] if parts[-1].text else [Word(units.several(session.count, "packet"))]
        parts += [Word(text, "accent") for text in _reading(session)]
        if shell.join and shell.is_joined:  # One point alone can look healthy.
            whole = verdict(shell.join)
            parts += [Word(f"all points: {whole.text}", whole.ink, "0")]
        elif session.outcome:
            parts += [verdict(session.outcome)]
    words = [word for part in parts if part.text for word in (Word(" · ", "muted"), part)]
    words = [Word(" "), *words[1:]]
    return words if shell.size.width >= _ROOMY else _with_name(shell, words)


def keys(shell: "Shell") -> list[Word]:
    """Return as many key hints as fit in the bar. Help and quit are always among them."""
    active = (each.binding for each in shell.screen_stack[0].active_bindings.values() if each.enabled)
    shown: dict[str, Binding] = {}
    for binding in active:
        if binding.show:
            shown.setdefault(binding.description, binding)
    pairs = {
        binding: (
            Word(f" {shell.get_key_display(binding)}", "key", binding.key),
            Word(f" {binding.description} ", "", binding.key),
        )
        for binding in shown.values()
    }
    last = [word for binding, pair in pairs.items() if binding.id in _ALWAYS for word in pair]
    words: list[Word] = []
    room = shell.size.width - sum(len(word.text) for word in last)
    for binding, pair in pairs.items():
        if binding.id not in _ALWAYS and (size := len(pair[0].text + pair[1].text)) <= room:
            words, room = [*words, *pair], room - size
    return [*words, Word(" " * room), *last]
