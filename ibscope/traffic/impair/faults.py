"""The faults of a scenario as a middlebox can make them, with the keys and kinds that only it has."""

from dataclasses import dataclass, replace

from ibscope.analysis.passes import compile_filter
from ibscope.errors import IbscopeError
from ibscope.traffic.scenario import loading, validation
from ibscope.traffic.scenario import values as v
from ibscope.traffic.scenario.drafts import Draft
from ibscope.traffic.scenario.schema import FAULT_ALIASES, LINK_FAULTS, MESSAGE_FAULTS, Fault, key
from ibscope.traffic.scenario.validation import Mistake
from ibscope.traffic.scenario.values import Ranges

ANY = "any"  # This value of a fault's `on` key matches every kind of packet.
REFUSALS = ("nak", "rnr", "responder-error")
NAK_CODES = ("sequence", "invalid-request", "remote-access", "remote-operation")
_OWN_KINDS = ("nak", "cnp", "no-credits")
_POSSIBLE = {*LINK_FAULTS, *_OWN_KINDS, *REFUSALS, "wrong-rkey"} - {"bad-vcrc"}
_USUAL_RNR_TIMER = "12"


def checked_filter(value: object) -> str:
    wanted = compile_filter(text := v.text(value))
    if not wanted:
        raise IbscopeError("the filter is empty; write it like bth.opcode == 17")
    if wanted.hindsight:
        raise IbscopeError(f"`{min(wanted.hindsight)}` is known only once a capture has ended")
    return text


@dataclass(frozen=True)
class WireFault(Fault):
    kind: str = key(
        v.choice(*LINK_FAULTS, *MESSAGE_FAULTS, "cm-reject", *_OWN_KINDS, aliases=FAULT_ALIASES),
        "",
        "What goes wrong",
    )
    filter: str | None = key(checked_filter, None, "Which frames, by display filter")
    round: Ranges | None = key(v.ranges(v.positive), None, "Which transmissions of a packet, from 1")

    @property
    def is_general(self) -> bool:
        return not (self.is_positional or self.every or self.round)


def load_faults(draft: Draft, only: str | None = None) -> tuple[int, list[WireFault]]:
    """Return a scenario's seed and faults, ignoring its flows. `only` is a filter for every fault."""
    seed, faults = loading.top_of(draft).seed, []
    for index, row in enumerate(draft.rows("fault")):
        with loading.located(draft, "fault", index):
            fault = loading.read_row(WireFault, "fault", row)
            _check(fault, row)
            if only:
                fault = replace(fault, filter=f"({only}) && ({fault.filter})" if fault.filter else only)
            faults.append(_settled(fault, "on" in row))
    return seed, faults


def _check(fault: WireFault, given: dict[str, object]) -> None:
    if fault.kind and fault.kind not in _POSSIBLE:
        raise Mistake("kind", f"{fault.kind} cannot be made from the middle of an Ethernet link")
    if fault.round and "times" in given:
        raise Mistake("round", "names the transmissions itself; remove times")
    if fault.kind in (*REFUSALS, "no-credits") and "on" in given:
        raise Mistake("on", f"{fault.kind} has its own kind of packet; remove it")
    if fault.kind in ("nak", "rnr") and fault.value is not None:
        try:
            (v.choice(*NAK_CODES) if fault.kind == "nak" else v.bits(5))(fault.value)
        except IbscopeError as error:
            raise Mistake("value", str(error)) from None
        fault, given = replace(fault, value=None), {name: given[name] for name in given if name != "value"}
    validation.check_fault_alone(fault, given)


def _settled(fault: WireFault, has_on: bool) -> WireFault:
    if fault.kind in REFUSALS:
        usual = {"nak": NAK_CODES[0], "rnr": _USUAL_RNR_TIMER, "responder-error": NAK_CODES[3]}[fault.kind]
        return replace(fault, value=fault.value or usual)
    if fault.kind == "no-credits":
        return replace(fault, on="response")
    is_everywhere = fault.filter or (fault.kind == "mtu-limit" and fault.is_general)
    return replace(fault, on=ANY) if is_everywhere and not has_on else fault
