"""Turns a scenario file and single settings into the one flow that all cases share."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from ibscope.errors import IbscopeError
from ibscope.traffic.conformance.needs import CARRIERS, PROGRAMS, REQUESTER
from ibscope.traffic.conformance.requests import PACKETS
from ibscope.traffic.generate.registry import load_scenario
from ibscope.traffic.peer import station
from ibscope.traffic.peer.roles import BY_HAND, Program, program_named
from ibscope.traffic.scenario import library
from ibscope.traffic.scenario.drafts import Draft, typed
from ibscope.traffic.scenario.schema import Scenario

KEYS = ("src", "dst", "src_mac", "dst_mac", "vlan", "priority", "dscp", "ttl", "src_port", "pkey", "mtu")
MANUAL_KEYS = ("src_qp", "dst_qp", "psn", "rkey", "address", "op", "timeout", "receives")
_MIRRORED = {
    "src": "dst",
    "src_qp": "dst_qp",
    "src_mac": "dst_mac",
    "dst": "src",
    "dst_qp": "src_qp",
    "dst_mac": "src_mac",
}
_MESSAGES = 1000  # more than any case sends, for a server that counts them


def tested_program(name: str) -> Program:
    if name not in (*PROGRAMS, REQUESTER.name):
        names = ", ".join((*PROGRAMS, REQUESTER.name))
        raise IbscopeError(f"there is no test for {name[:40]!r}; choose from {names}")
    return REQUESTER if name == REQUESTER.name else program_named(name)


def read_settings(words: Iterable[str]) -> dict[str, object]:
    settings = {}
    for setting in words:
        key, equals, value = setting.partition("=")
        if not equals:
            raise IbscopeError(f"write {setting[:40]!r} as KEY=VALUE, such as mtu=4096")
        settings[key.strip()] = typed(value.strip())
    return settings


def _allowed(program: Program) -> tuple[str, ...]:
    return (*KEYS, *MANUAL_KEYS * (program.connects == BY_HAND), "carrier", "port")


def gathered(
    program: Program, scenario: library.Source | None, settings: Mapping[str, object]
) -> dict[str, object]:
    """Return the scenario's keys that a test uses, changed by `settings`, with the tester as `src`."""
    keys: dict[str, object] = {}
    if scenario is not None:
        if len(load_scenario(draft := library.find(scenario)).flows) > 1:
            raise IbscopeError("a test has one connection, so give one flow")
        keys = {key: value for key, value in draft.rows("flow")[0].items() if key in _allowed(program)}
    keys |= settings
    return {_MIRRORED.get(key, key): value for key, value in keys.items()} if program is REQUESTER else keys


def scenario_for(
    program: Program, carrier: str | None, port: int | None, settings: Mapping[str, object]
) -> Scenario:
    """Return a scenario of one flow, which holds the settings that all cases share."""
    if (carrier := carrier or str(settings.get("carrier", CARRIERS[0]))) not in CARRIERS:
        raise IbscopeError(f"the carrier is one of {', '.join(CARRIERS)}; not {carrier[:40]!r}")
    if unknown := [key for key in settings if key not in _allowed(program)]:
        raise IbscopeError(
            f"a test of {program.name} takes no {unknown[0][:40]!r}; it takes {', '.join(_allowed(program))}"
        )
    keys = {"op": (*program.ops, "write")[0], **settings, "carrier": carrier}
    has_no_receives = str(keys.pop("receives", "")) == "0"
    scenario = load_scenario(Draft({"flow": [keys]}))
    [flow] = scenario.flows
    flow = replace(
        flow,
        size=flow.size.fixed(PACKETS * flow.mtu),
        port=port or (flow.port if "port" in keys else program.port),
        count=_MESSAGES,
        receives=0 if has_no_receives and program is not REQUESTER else None,
    )
    if program.shares_bootstrap and "size" in program.defaults:  # Match a stock perftest server's size.
        flow = replace(flow, size=flow.size.fixed(int(str(program.defaults["size"]))))
    scenario = replace(scenario, flows=(flow,))
    station.check_scenario(scenario)
    station.usable(program, flow)
    return scenario
