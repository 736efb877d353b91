"""Fits a scenario to a live conversation, and tells the user which of its faults had no effect."""

from collections.abc import Callable

from ibscope.traffic.peer.host import Host
from ibscope.traffic.peer.roles import program_named
from ibscope.traffic.peer.station import foreign_faults
from ibscope.traffic.scenario.drafts import Draft
from ibscope.traffic.scenario.schema import STREAMS, Scenario

Notice = Callable[[str], None]  # It shows the user one line.


def mention_faults(scenario: Scenario, side: int, notice: Notice) -> None:
    """Tell the user of the faults that only the other end of the connection can commit."""
    for kind in dict.fromkeys(foreign_faults(scenario, side)):
        notice(f"{kind} happens in the {('server', 'client')[side]}, so it takes effect only there")


def mention_idle_faults(scenario: Scenario, host: Host, side: int, notice: Notice) -> None:
    """Tell the user of this side's faults that hit no packet."""
    for index, fault in enumerate(scenario.faults):
        if not host.hits[index] and fault.kind not in foreign_faults(scenario, side):
            notice(f"fault {index + 1} ({fault.kind}) hit no packet")


def is_given(draft: Draft, key: str) -> bool:
    """Say whether any flow sets the key, in the file or on the command line."""
    return any(key in flow for flow in draft.rows("flow"))


def complete_flows(draft: Draft, **defaults: object) -> None:
    """Give each flow the defaults, and turn CM on so that faults on the set-up are accepted."""

    for flow in draft.rows("flow"):
        if isinstance(flow, dict) and flow.get("op") not in STREAMS and not flow.get("protocol"):
            is_iwarp = str(flow.get("carrier")).lower() == "iwarp"
            flow |= defaults | ({} if is_iwarp else {"cm": True}) | flow


def suit_program(draft: Draft, name: str) -> None:
    """Fill in what a stock server without options expects. Its op replaces one from the scenario file."""

    program = program_named(name)
    for index, flow in enumerate(draft.rows("flow")):
        if isinstance(flow, dict) and program.ops:
            if flow.get("op") not in (*program.ops, *STREAMS) and not is_from_command_line(
                draft, "op", index
            ):
                flow["op"] = program.ops[0]
            flow |= {**program.defaults, **flow}
    complete_flows(draft)


def is_from_command_line(draft: Draft, key: str, index: int = 0) -> bool:
    return draft.origin(("flow", index, key)) in (f"--{key}", "--set")
