"""Checks a draft and gives the scenario. A mistake is one line: where, which key, and the fix."""

import contextlib
import difflib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import Field, fields, replace
from typing import Any, TypeVar

from ibscope import limits
from ibscope.errors import IbscopeError, ScenarioError
from ibscope.traffic.scenario import validation, values
from ibscope.traffic.scenario.drafts import REPEATED, Draft
from ibscope.traffic.scenario.protocol_generators import ProtocolGenerator
from ibscope.traffic.scenario.schema import VERSION, Expect, Fault, Flow, Limits, Link, Scenario, Sniffer
from ibscope.traffic.scenario.unused_keys import idle_keys
from ibscope.traffic.scenario.validation import Mistake

TABLES: dict[str, Any] = {
    "": Scenario,
    "link": Link,
    "flow": Flow,
    "fault": Fault,
    "capture": Sniffer,
    "expect": Expect,
    "limits": Limits,
}
_T = TypeVar("_T")
# Words that people try, which no spelling check would find.
_MEANT = {
    "source": "src",
    "destination": "dst",
    "operation": "op",
    "verb": "op",
    "opcode": "op",
    "type": "kind",
    "length": "size",
    "bytes": "size",
    "messages": "count",
    "iterations": "count",
    "pcp": "priority",
    "sl": "priority",
    "tos": "dscp",
    "sport": "src_port",
    "bandwidth": "rate",
    "chance": "probability",
    "connect": "cm",
    "gap": "interval",
    "time": "at",
}


def keys(table: str, kind: Any = None) -> dict[str, Field[Any]]:
    return {each.name: each for each in fields(kind or TABLES[table]) if each.metadata}


def heading(table: str) -> str:
    return f"[[{table}]]" if table in REPEATED else f"[{table}]" if table else "the top, before any table"


def _unknown(table: str, key: str, kind: Any) -> str:
    known = [*keys(table, kind), *([] if table else filter(None, TABLES))]
    if table == "fault" and key in ("filter", "round"):
        return "is only for ibscope impair"
    homes = [other for other in TABLES if key in keys(other)]
    close = (
        [_MEANT[key]]
        if _MEANT.get(key) in known
        else difflib.get_close_matches(key[:80], known, 1, 0.85 if homes else 0.6)
    )
    if close:
        return f"there is no such key; did you mean {close[0]}?"
    return (
        f"belongs under {heading(homes[0])}"
        if homes
        else "there is no such key; `ibscope generate --keys` lists them"
    )


@contextlib.contextmanager
def located(draft: Draft, table: str, index: int = 0) -> Iterator[None]:
    """Turn a Mistake into a ScenarioError that names the line or flag where the key was set."""
    try:
        yield
    except Mistake as mistake:
        origin, key = draft.origin((table, index, mistake.key)), mistake.key[:40]
        is_its_flag = origin.replace("-", "_") == f"__{key}"
        raise ScenarioError(
            ": ".join(filter(None, (origin, "" if is_its_flag else key, str(mistake))))
        ) from None


def read_row(kind: type[_T], table: str, row: Any) -> _T:
    if not isinstance(row, dict):
        raise Mistake("", f"{table} is a table; start it with a line {heading(table)}")
    known, read = keys(table, kind), {}
    for key, value in row.items():
        if key not in known:
            raise Mistake(key, _unknown(table, key, kind))
        try:
            read[key] = known[key].metadata["read"](value)
        except IbscopeError as error:
            is_about_capture = key == "kind" and str(value).lower().startswith(("capture", "snap", "sampl"))
            raise Mistake(
                key, "the capture's own faults go under [capture]" if is_about_capture else str(error)
            ) from None
    return kind(**read)


def _read_flow(row: Any) -> Flow:
    """Read a flow. Only one of pause frames may have several priorities."""
    given = row.get("priority") if isinstance(row, dict) else None
    if not isinstance(given, list) and "," not in str(given):
        return read_row(Flow, "flow", row)
    try:
        priorities = values.several(values.bits(3))(given)
    except IbscopeError as error:
        raise Mistake("priority", str(error)) from None
    flow = read_row(Flow, "flow", row | {"priority": priorities[0]})
    if flow.op != ("pfc",):
        raise Mistake("priority", "only op pfc takes several; give each priority a [[flow]] of its own")
    return replace(flow, pfc=priorities)


def top_of(draft: Draft) -> Scenario:
    """Return a scenario with only the keys that stand before the first table."""
    tables = draft.tables
    with located(draft, ""):
        if isinstance(version := tables.get("version"), int) and version > VERSION:
            raise Mistake("version", f"this ibscope reads version {VERSION}; upgrade it")
        scenario = read_row(
            Scenario, "", {key: value for key, value in tables.items() if key not in TABLES or not key}
        )
        if len(draft.rows("fault")) > limits.SCENARIO_FAULTS:
            raise Mistake(
                "fault", f"a scenario has at most {limits.SCENARIO_FAULTS:,}; one can list many packets"
            )
    return scenario


def load(draft: Draft, generators: Callable[[], Mapping[str, ProtocolGenerator]]) -> Scenario:
    """Check a draft and return its scenario. `generators` is called only if a flow names a protocol."""
    scenario, tables = top_of(draft), draft.tables
    with located(draft, ""):
        if not draft.rows("flow"):
            raise Mistake("", "there is no flow; add a line [[flow]], and its keys below")
    for name in ("link", "capture", "expect", "limits"):
        with located(draft, name):
            scenario = replace(scenario, **{name: read_row(TABLES[name], name, tables.get(name, {}))})
    flows, connections = [], 0
    for index, row in enumerate(draft.rows("flow")):
        with located(draft, "flow", index):
            flow = _read_flow(row)
            if flow.protocol is not None:
                flow = validation.with_generator(flow, generators())
            flows.append(validation.settled_flow(flow, row, scenario.link))
            connections += validation.connection_count(flows[-1])
            if connections > limits.SCENARIO_CONNECTIONS:
                raise Mistake(
                    "qps", f"a scenario has at most {limits.SCENARIO_CONNECTIONS:,} connections; use fewer"
                )
            validation.check_length(flows[-1], scenario.link, connections)
    faults = []
    for index, row in enumerate(draft.rows("fault")):
        with located(draft, "fault", index):
            faults.append(read_row(Fault, "fault", row))
            validation.check_fault(faults[-1], row, tuple(flows))
    has_target = all(
        ("dst" if flow.pattern in ("pair", "incast") else "src") in row or not isinstance(flow.hosts, int)
        for row, flow in zip(draft.rows("flow"), flows, strict=True)
    )
    remarks = dict.fromkeys(
        ": ".join(filter(None, (draft.origin(("flow", index, key)), f"{key} has no effect {where}")))
        for index, key, where in idle_keys(flows, draft.rows("flow"))
    )
    return replace(
        scenario, flows=tuple(flows), faults=tuple(faults), has_target=has_target, remarks=tuple(remarks)
    )
