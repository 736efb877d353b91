"""A scenario as a form: a line for each key, from the keys' own declarations."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ibscope.report.scenarios import default_text
from ibscope.traffic.scenario import loading
from ibscope.traffic.scenario.drafts import REPEATED, Draft, typed
from ibscope.traffic.scenario.schema import Flow
from ibscope.tui.widgets.canvas import Span
from ibscope.tui.widgets.rows import Rows

_USUAL = {
    "flow": ("carrier", "transport", "op", "size", "count", "qps", "mtu", "src", "dst"),
    "fault": ("kind",),
}
_TABLES = ("flow", "fault", "link", "capture", "expect", "")
_FAULTS = {
    "drop": "Loses a packet",
    "duplicate": "Delivers a packet twice",
    "reorder": "Lets later packets overtake one",
    "delay": "Holds a packet and those behind it",
    "corrupt": "Flips a bit in a packet's last byte",
    "bad-icrc": "Spoils the ICRC, or iWARP's MPA CRC",
    "bad-vcrc": "Spoils InfiniBand's link CRC",
    "ce": "Marks congestion: CE, or FECN on InfiniBand",
    "mtu-limit": "Drops whatever is larger than an MTU",
    "dead-peer": "Silences the receiver from then on",
    "wrong-pkey": "Changes the P_Key from then on",
    "wrong-qkey": "Changes the Q_Key from then on",
    "override": "Sets any header field to a value",
    "rnr": "Has a message find no receive buffer",
    "wrong-rkey": "Gives a message a bad R_Key",
    "responder-error": "Makes the responder fail on a message",
    "psn-reuse": "Gives a message the PSN of the last one",
    "error-status": "Has the protocol's responder fail a request",
    "slow-answer": "Has the protocol's responder answer late",
    "no-answer": "Has the protocol's responder never answer",
    "port-errors": "Has a port report errors in its counters",
    "cm-reject": "Has the listener reject the connection",
}


def fault_line(kind: str) -> str:
    """Return a fault's line in the list from which a fault is chosen."""
    return f"{kind:16} {_FAULTS[kind]}"


class Entry(NamedTuple):
    table: str
    place: int
    key: str  # empty for the table's own line


def values_of(draft: Draft, table: str, place: int) -> dict[str, Any]:
    """Return the keys and values of one of the draft's tables, to read or change."""
    found: dict[str, Any] = (
        draft.rows(table)[place]
        if table in REPEATED
        else draft.tables.setdefault(table, {})
        if table
        else draft.tables
    )
    return found


def _table(values: dict[str, Any]) -> str:
    return f"{{ {', '.join(f'{json.dumps(key)} = {json.dumps(value)}' for key, value in values.items())} }}"


def value_text(value: Any) -> str:
    return (
        value
        if isinstance(value, str)
        else json.dumps(value)
        if not isinstance(value, dict)
        else _table(value)
    )


def changed(draft: Draft, entry: Entry, text: str) -> Draft:
    """Return the draft with one entry changed. An empty text brings back the default."""
    new = draft.copy()
    new.text, new.origins, new.name = None, {}, ""
    values = values_of(new, entry.table, entry.place)
    if text:
        values[entry.key] = typed(text)
    else:
        values.pop(entry.key, None)
    return new


class Form(Rows):
    def __init__(self) -> None:
        super().__init__("Scenario", id="form")
        self._entries: list[Entry] = []
        self._draft = Draft()

    @property
    def selected(self) -> Entry:
        return self._entries[self.cursor]

    def show(self, draft: Draft, flows: Sequence[Flow], at: Entry | None = None) -> None:
        self._draft, self._flows = draft.copy(), flows
        self._entries = list(self._listed())
        self.set_count(len(self._entries))
        self.select(self._entries.index(at) if at in self._entries else self.cursor)

    def _listed(self) -> Iterator[Entry]:
        for table in _TABLES:
            for place in range(len(self._draft.rows(table)) if table in REPEATED else 1):
                given = values_of(self._draft, table, place)
                yield Entry(table, place, "")
                for key in loading.keys(table):
                    if key != "version" and (key in given or key in _USUAL.get(table, ())):
                        yield Entry(table, place, key)

    def _settled(self, table: str, place: int, key: str) -> Any:
        """Return a key's default, which for a flow can depend on its other keys."""
        return getattr(self._flows[place], key) if table == "flow" and place < len(self._flows) else None

    def row(self, position: int) -> Span:
        table, place, key = self._entries[position]
        if not key:
            return f"{(table or 'general').capitalize()} {place + 1 if table in REPEATED else ''}", "strong"
        given, declared = values_of(self._draft, table, place), loading.keys(table)[key]
        text = (
            value_text(given[key])
            if key in given
            else default_text(declared, self._settled(table, place, key))
        )
        return f"  {key:12} {text:16} {declared.metadata['meaning']}", "" if key in given else "muted"
