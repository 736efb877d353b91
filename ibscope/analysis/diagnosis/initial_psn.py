"""Two ends that disagree on the first PSN. It looks like loss or silence, and is neither."""

from collections.abc import Iterator

from ibscope.analysis.diagnosis.context import RuleContext, at_frames, finding
from ibscope.analysis.diagnosis.findings import CERTAIN, ERROR, LIKELY, RETRY_EXCEEDED, Finding
from ibscope.analysis.tracking import constants as state
from ibscope.wire.opcodes import OPCODES

SYMPTOMS = (
    "capture-drop",
    "capture-one-way",
    "packet-loss",
    "never-answered",
    "stopped-answering",
    "timeout-retry",
    "mtu-black-hole",
)


def wrong_starts(case: RuleContext) -> Iterator[tuple[Finding, set[int | None]]]:
    """Each with the flows whose SYMPTOMS it explains."""
    far_off = {
        serial for serial, rules in case.tallies.of(state.VIOLATION).items() if state.WRONG_START in rules
    }
    pairs = {int(case.peers[serial]): serial for serial in far_off}
    pairs |= {serial: responder for serial in case.stuck if (responder := case.responder(serial))}
    for serial, responder in pairs.items():
        answers = case.tracker.table.sequences[case.directions["responses"][responder]]
        expected = int(answers["highest"] + (not case.tracks["naks"][responder])) % state.TURN
        first = int(case.windows["lowest"][serial]) % state.TURN
        is_announced = case.tracker.manager.starting_psns.get(serial) == expected
        # If the first packet seen is not a message's first, the real first may just be getting lost.
        is_constant = (
            answers["highest"] == answers["lowest"]
            and OPCODES[int(case.directions["opcode"][serial])].begins_message
        )
        never_sent = (expected - first) % state.TURN > case.tracks["sent"][serial] - case.windows["lowest"][
            serial
        ] + 1
        # A requester ignores a NAK for a PSN that it never had, so one that goes back at once did send it.
        stuck = case.stuck.get(serial)
        is_obeyed = stuck and stuck.first.key < state.SHORTEST_TIMER_NS
        is_lossy = case.windows["holes"][serial] > 0 and (first - expected) % state.TURN <= state.SLACK
        if responder in far_off or (is_constant and never_sent and not is_obeyed and not is_lossy):
            found = finding(
                "protocol-violation",
                ERROR,
                case.flow(serial),
                at_frames(*case.directions["first_frame"][[serial, responder]]),
                f"The ends disagree on the starting PSN: {case.sender(responder)} expects PSN"
                f" {expected}{', as CM announced' * is_announced}, but {case.sender(serial)} began at"
                f" {first}.",
                "One side's sq_psn must be the other's rq_psn. CM's starting PSN is the one that its sender"
                " expects to receive.",
                status=RETRY_EXCEEDED,
                confidence=CERTAIN if is_announced else LIKELY,
            )
            yield found, {case.flow(serial), case.flow(responder)}
