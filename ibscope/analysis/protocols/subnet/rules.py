"""The rules for the findings mad-error, mad-unanswered and port-errors."""

from collections.abc import Iterator

from ibscope.analysis.diagnosis.context import RuleContext, at_frames, finding
from ibscope.analysis.diagnosis.findings import CERTAIN, LIKELY, NOTE, POSSIBLE, WARNING, Finding, Unjudged
from ibscope.analysis.diagnosis.quality import BOTH_WAYS_ADVICE
from ibscope.analysis.protocols.subnet.counters import Counters, Port, port_name
from ibscope.analysis.protocols.subnet.exchanges import Exchange, Exchanges
from ibscope.analysis.tracking.subnet.datagrams import Datagram
from ibscope.analysis.tracking.subnet.topology import Topology
from ibscope.analysis.tracking.tallies import combined
from ibscope.terminal import printable
from ibscope.units import duration, several, times
from ibscope.wire import mad

_PATIENCE_NS = 1_000_000_000
_FEWEST_IN_A_ROW = 3
_SYMBOL_ERRORS_AN_HOUR, _FEWEST_SYMBOL_ERRORS = 120, 10  # the first is a bit error rate of 1e-12 at 4x QDR

_FAILURE_ADVICE = {
    mad.SA: "The subnet administrator's log gives the reason (opensm.log, for OpenSM).",
    mad.PERFORMANCE: "Repeat the request with perfquery.",
    mad.CONGESTION: "Compare the setting with what the node supports (ibccquery CongestionInfo).",
}
_SMP_ADVICE = (
    "The node did not take the setting. Read the subnet manager's log, and the node's state with smpquery."
)
_SILENCE_ADVICE = {
    mad.SA: "Check with sminfo that a subnet manager runs at that LID, and that it is not overloaded.",
    mad.PERFORMANCE: "Check the node and the way to it (ibtracert), and that the two share a partition.",
    mad.CONGESTION: "Check the node and the way to it (ibtracert). A wrong CC_Key is also met with silence.",
}
_SMP_SILENCE_ADVICE = "Check the node and its link (iblinkinfo). A wrong M_Key is also met with silence."
_CABLE = "Reseat or replace that link's cable, and read the counters at its other end."
_PARTITION = (
    "Packets broke the port's partition or raw-packet rules. Compare the P_Key tables (smpquery pkeys)."
)
# Not PortRcvSwitchRelayErrors and VL15Dropped, which multicast and sweeps raise on a healthy subnet.
_COUNTER_ADVICE = {
    "LinkDownedCounter": (
        "The link went down. Unless its other end was restarted, reseat or replace the cable."
    ),
    "LinkErrorRecoveryCounter": _CABLE,
    "LocalLinkIntegrityErrors": _CABLE,
    "PortRcvErrors": _CABLE,
    "ExcessiveBufferOverrunErrors": "Check that both ends of the link agree on the MTU and virtual lanes.",
    "PortRcvRemotePhysicalErrors": "The packets were damaged on an earlier link. Find it with ibqueryerrors.",
    "PortXmitDiscards": (
        "The port dropped packets: it was down, stalled by congestion, or its MTU is too small."
    ),
    "PortXmitConstraintErrors": _PARTITION,
    "PortRcvConstraintErrors": _PARTITION,
    "SymbolErrorCounter": _CABLE,
}


def target_of(request: Datagram, topology: Topology) -> str:
    if request.group != mad.DIRECTED:
        return printable(topology.named(request.destination))
    if request.route is None:
        return "a directed route"
    end = topology.reached_by(request)
    return f"route {mad.route_name(request.route)}" + (
        f" ({printable(topology.node_name(end.node))})" if end else ""
    )


def _asker(request: Datagram, topology: Topology) -> str:
    return "" if request.group == mad.DIRECTED else f" from {printable(topology.named(request.source))}"


def errors(case: RuleContext, exchanges: Exchanges, topology: Topology) -> Iterator[Finding]:
    for (kind, serial, words, is_routine), tally in exchanges.failures.items():
        request = tally.first.request
        target = target_of(request, topology)
        usual = (
            "a multicast group that does not exist"
            if kind.group == mad.SA
            else "a port that is active already"
        )
        yield finding(
            "mad-error",
            NOTE if is_routine else WARNING,
            case.flow(serial),
            tally,
            f"{kind}{_asker(request, topology)} to {target} failed {times(tally.count)}: {words}."
            + f" That is usual for {usual}." * is_routine,
            _FAILURE_ADVICE.get(kind.group, _SMP_ADVICE),
            details=kind.words() | {"status": words, "target": target},
        )


def silences(case: RuleContext, exchanges: Exchanges, topology: Topology) -> Iterator[Finding]:
    """Yield mad-unanswered for retries or lasting silence. One missing answer proves too little."""
    by_pair: dict[tuple[object, ...], list[Exchange]] = {}
    for each in exchanges.unanswered():
        if each.request.method != mad.TRAP and not _is_probe(each, exchanges, topology):
            by_pair.setdefault(each.pair, []).append(each)
    answered = sum(totals.answered for totals in exchanges.totals.values())
    is_lossy = exchanges.unasked > max(answered // 20, 2)
    for pair, waiting in by_pair.items():
        last_answer = exchanges.last_answers.get(pair, 0)
        overdue = [each for each in waiting if case.end_time - each.last_time >= _PATIENCE_NS]
        since = [each for each in overdue if each.request.frame > last_answer]
        if retried := [each for each in waiting if _was_given_up(each, case.end_time, bool(last_answer))]:
            words = f"sent {times(retried[0].tries)}"
            yield _silence(
                case,
                topology,
                retried,
                f"was {words}, and never answered",
                CERTAIN if last_answer else LIKELY,
            )
        elif last_answer and not is_lossy and _is_lasting(since):
            yield _silence(
                case, topology, since, f"was not answered. Its last answer is in frame {last_answer}", LIKELY
            )
        elif not answered and not exchanges.unasked:
            reason = "The capture has no answer to any management request, so errors and silence do not show."
            case.unjudged.append(Unjudged(reason, sum(each.tries for each in waiting), BOTH_WAYS_ADVICE))


def _was_given_up(exchange: Exchange, end_time: int, sees_answers: bool) -> bool:
    """Return whether a request was retried in vain, and its last try has had time to be answered."""
    if exchange.tries < (2 if sees_answers else _FEWEST_IN_A_ROW):
        return False
    timeout = (exchange.last_time - exchange.request.time) // (exchange.tries - 1)
    return exchange.tries >= _FEWEST_IN_A_ROW or end_time - exchange.last_time >= timeout


def _is_lasting(silent: list[Exchange]) -> bool:
    """Return whether the silence lasts longer than a burst that overran the sniffer would."""
    return (
        len(silent) >= _FEWEST_IN_A_ROW and silent[-1].request.time - silent[0].request.time >= _PATIENCE_NS
    )


def _is_probe(exchange: Exchange, exchanges: Exchanges, topology: Topology) -> bool:
    """Return whether the request only looks for something that need not be there."""
    request = exchange.request
    if request.method != mad.GET or request.group == mad.SA or exchange.pair in exchanges.last_answers:
        return False
    if request.group == mad.CONGESTION:
        return request.attribute in (mad.CLASS_PORT_INFO, mad.CONGESTION_INFO)
    if request.group == mad.PERFORMANCE or request.attribute != mad.NODE_INFO:
        return False
    if request.group == mad.SUBNET:
        return not topology.label(request.destination).guid
    exit = topology.last_exit(request)
    return not (exit and exit in topology.readings and topology.readings[exit].state > mad.PORT_DOWN)


def _silence(
    case: RuleContext, topology: Topology, silent: list[Exchange], words: str, confidence: str
) -> Finding:
    first = silent[0]
    target = target_of(first.request, topology)
    return finding(
        "mad-unanswered",
        WARNING,
        case.flow(first.serial),
        at_frames(*(frame for each in silent for frame in each.frames), count=len(silent)),
        f"{first.kind}{_asker(first.request, topology)} to {target} {words}."
        + f" {several(len(silent) - 1, 'later request')} fared no better." * (len(silent) > 1),
        _SILENCE_ADVICE.get(first.request.group, _SMP_SILENCE_ADVICE),
        confidence=confidence,
        details=first.kind.words() | {"target": target, "tries": first.tries},
    )


def port_errors(case: RuleContext, counters: Counters, topology: Topology) -> Iterator[Finding]:
    for (address, number), port in counters.ports.items():
        where = f"{printable(topology.named(address))} {port_name(number)}"
        flow = case.flow(port.series[0].serial)
        details = {"class": mad.class_name(mad.PERFORMANCE), "method": "Get", "lid": address, "port": number}
        details["attribute"] = "PortCounters" if port.basic else "PortCountersExtended"
        if rises := {name: port.rises[name] for name in _COUNTER_ADVICE if port.rises[name]}:
            is_slight = _is_within_the_error_rate(port, rises)
            listed = ", ".join(f"{name} by {count:,}" for name, count in rises.items())
            yield finding(
                "port-errors",
                NOTE if is_slight else WARNING,
                flow,
                combined(each.evidence for each in port.series),
                f"Error counters of {where} rose within {duration(port.span_ns)}: {listed}.",
                (
                    "A sound link has a few. Read the counter again in an hour."
                    if is_slight
                    else _COUNTER_ADVICE[next(iter(rises))]
                ),
                count=sum(rises.values()),
                details=details | {"rises": rises},
            )
        elif port.basic and (stuck := [name for name in port.saturated if name in _COUNTER_ADVICE]):
            yield finding(
                "port-errors",
                NOTE,
                flow,
                at_frames(port.basic.frame),
                f"{where} has {', '.join(stuck)} at the highest value, where counting stops. The errors may"
                " be old, and new ones cannot show.",
                "Clear the counters (perfquery -R), and read them again.",
                confidence=POSSIBLE,
                details=details | {"saturated": stuck},
            )


def _is_within_the_error_rate(port: Port, rises: dict[str, int]) -> bool:
    allowed = max(_FEWEST_SYMBOL_ERRORS, _SYMBOL_ERRORS_AN_HOUR * port.span_ns / 3600e9)
    return list(rises) == ["SymbolErrorCounter"] and rises["SymbolErrorCounter"] <= allowed
