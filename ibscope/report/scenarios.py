"""The built-in scenarios and the scenario keys, as tables or JSON."""

from collections.abc import Iterator
from dataclasses import Field
from typing import Any

from ibscope import units
from ibscope.report.columns import aligned
from ibscope.report.documents import document
from ibscope.traffic.generate.registry import load_scenario, protocol_generators
from ibscope.traffic.scenario import library, loading
from ibscope.traffic.scenario.values import Sizes


def library_listing(as_json: bool) -> Iterator[str]:
    scenarios = {name: load_scenario(library.built_in(name)) for name in library.names()}
    if as_json:
        rows = [
            {"name": name, "title": each.title, "findings": list(each.expect.findings or ())}
            for name, each in scenarios.items()
        ]
        yield document({"scenarios": rows}) + "\n"
        return
    width = max(map(len, scenarios))
    for heading, is_faulty in (("Healthy", False), ("\nWith findings", True)):
        yield f"{heading}\n"
        for name, scenario in scenarios.items():
            if bool(scenario.expect.findings) == is_faulty:
                yield f"  {name:{width}}  {scenario.title}\n"


def default_text(key: Field[Any], settled: Any = None) -> str:
    """Return a key's default as a scenario would write it, or `settled` if other keys decide it."""
    value: Any = key.default if settled is None else settled
    if isinstance(value, Sizes):
        return str(value.largest)
    if isinstance(value, tuple):
        return ", ".join(value)
    if key.name in ("delay", "speed", "service_time"):
        return units.duration(value) if key.name != "speed" else units.rate(value)
    if key.name in ("pkey", "qkey", "rkey", "address"):
        return hex(value)
    return "ect0" if key.name == "ecn" else "" if value is None else str(value).lower()


def _described(table: str) -> Iterator[dict[str, Any]]:
    for name, key in loading.keys(table).items():
        yield {
            "table": table or None,
            "name": name,
            "default": default_text(key) or None,
            "meaning": key.metadata["meaning"],
            "choices": list(getattr(key.metadata["read"], "words", ())),
        }


def key_reference(as_json: bool) -> Iterator[str]:
    if as_json:
        keys = [key for table in loading.TABLES for key in _described(table)]
        protocols = [{"name": name, "meaning": each.meaning} for name, each in protocol_generators().items()]
        yield document({"keys": keys, "protocols": protocols}) + "\n"
        return
    for table in loading.TABLES:
        rows = [("", "", "")] * bool(table) + [(loading.heading(table) if table else "Key", "Default", "")]
        for key in _described(table):
            choices = f": {', '.join(key['choices'])}" if key["choices"] else ""
            rows.append((f"  {key['name']}", key["default"] or "", key["meaning"] + choices))
        yield from aligned(rows)
    yield "\nProtocols\n"
    yield from aligned([(f"  {name}", each.meaning) for name, each in protocol_generators().items()])
