"""iWARP: its start-up, Terminate messages, broken rules, and TCP beneath."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from ibscope.analysis.diagnosis.causes.mtu_black_hole import SMALLEST_BLACK_HOLE
from ibscope.analysis.diagnosis.context import RuleContext, at_frames, finding
from ibscope.analysis.diagnosis.findings import (
    ERROR,
    FLUSHED,
    LIKELY,
    NOTE,
    POSSIBLE,
    WARNING,
    Finding,
    as_consequence,
)
from ibscope.analysis.tracking import constants as state
from ibscope.analysis.tracking.iwarp.connections import TERMINATED, Enhanced, Side
from ibscope.analysis.tracking.tallies import Tally, combined
from ibscope.decode import text
from ibscope.units import duration, several, times
from ibscope.wire import iwarp, names
from ibscope.wire import numbers as n

_MPA_CRC_ERROR = 0x2002
_SAFE_SEGMENT = 536  # what every IP path carries
_LONG_WAIT_NS = 1_000_000_000  # for an MPA reply
_READY = {n.RDMAP_SEND: "Send", n.RDMAP_WRITE: "Write", n.RDMAP_READ_REQUEST: "Read"}
_PLACES = {
    state.BEFORE: "before the capture point: the gap shows in the capture",
    state.AFTER: "after the capture point: the first copy passed here",
    state.CORRUPTION: "before the capture point: the first copy passed here damaged, and TCP dropped it",
    state.ACK_LOST: "on the way back: the ACK passed here, but did not reach the sender in time",
}
_TERMINATE_ADVICE = {
    0x01: (
        "On the side that terminated, check that the STag is still registered, covers the range and allows"
        " this access."
    ),
    0x11: "On the side that terminated, check that the STag is still registered and covers the range.",
    0x12: (
        "On the side that terminated, check that a receive of sufficient size was posted: iWARP has no RNR"
        " retry."
    ),
    0x20: "Compare the two start-up frames, and check the path for anything that alters TCP data.",
}


def findings(case: RuleContext, bad_crcs: set[int | None]) -> Iterator[Finding]:
    """`bad_crcs` are the flows with a bad MPA CRC."""
    tracker = case.tracker.iwarp
    terminated = tracker.tallies.totals(TERMINATED)
    retries: Counter[int] = Counter()
    causes: dict[int, str] = {}
    for number in tracker.streams:
        sides = tracker.sides(number)
        flow, stream = int(case.flows.of_stream[number]), case.tracker.streams.stream(number)
        hosts = {id(sides[0]): text.address(stream.source), id(sides[1]): text.address(stream.destination)}
        initiator, responder = (
            sides[::-1]
            if sides[1].is_initiator or (sides[0].startup and not sides[0].is_initiator)
            else sides
        )
        for side, peer in (sides, sides[::-1]):
            if number in terminated:
                continue
            if hole := _black_hole(flow, hosts[id(side)], hosts[id(peer)], side, peer):
                retries[number] += 2 * hole.count  # the peer repeats too, if its ACK was in that segment
                causes[number] = hole.code
                yield hole
            elif hole := _black_hole_upstream(case, flow, hosts[id(side)], side, peer):
                retries[number] += tracker.repeats(number)  # the peer's, whose ACKs were in those segments
                causes[number] = hole.code
                yield hole
            elif stuck := side.segments.unanswered():
                retries[number] += stuck[0].count
                causes.setdefault(number, "stopped-answering")
                yield _stopped_answering(flow, hosts[id(side)], hosts[id(peer)], *stuck)
        cause = None
        if responder.startup and responder.startup.reject:
            yield finding(
                "mpa-rejected",
                ERROR,
                flow,
                at_frames(*(side.startup.frame for side in sides if side.startup)),
                f"{hosts[id(responder)]} rejected the connection in its MPA reply.",
                "The listener's application or driver refused; its log and the reply's private data say why."
                " Linux siw refuses a request for markers.",
                status="RDMA_CM_EVENT_REJECTED",
            )
        elif number not in causes and (
            silence := _no_reply(case, number, sides, hosts[id(initiator)], hosts[id(responder)])
        ):
            yield silence
        elif mismatch := _mismatch(initiator, responder):
            cause, (words, frames) = "mpa-mismatch", mismatch
            ending = terminated.get(number)
            yield finding(
                cause,
                ERROR if ending else WARNING,
                flow,
                at_frames(*frames, *(ending.frames if ending else ())),
                words + (f" {hosts[id(sides[ending.first[1]])]} then sent a Terminate." if ending else ""),
                "Give both drivers the same MPA revision and peer-to-peer settings (mpa_rev, peer2peer and"
                " p2p_type on Chelsio).",
                status=FLUSHED if ending else None,
            )
        if ending := terminated.get(number):
            found = _terminate(flow, hosts[id(sides[ending.first[1]])], ending)
            cause = cause or (
                "mpa-bad-crc" if flow in bad_crcs and ending.first[0] == _MPA_CRC_ERROR else None
            )
            yield as_consequence(found, cause) if cause else found
        # Without the start-up, an FPDU that was damaged on the way is passed over, and seems left out.
        is_unsure = not all(side.startup for side in sides) and number in tracker.tallies.of(state.LOSS)
        for tally in () if is_unsure else tracker.tallies.of(state.VIOLATION).get(number, {}).values():
            summary = f"A DDP rule was broken {times(tally.count)}: {tally.first}."
            found = finding(
                "protocol-violation",
                WARNING,
                flow,
                tally,
                summary,
                "A conforming peer answers with a Terminate. The fault is in the sender's iWARP stack.",
            )
            yield as_consequence(found, "iwarp-terminate") if ending else found
    for number, by_side in tracker.tallies.of(state.LOSS).items():
        total = combined(by_side.values())
        side = max(by_side, key=lambda side: by_side[side].count)
        stream = case.tracker.streams.stream(number)
        ends = text.address(stream.source), text.address(stream.destination)
        # Only data that passed here is lost toward the receiver; a lost ACK is on the sender's side.
        toward = {
            ends[sender ^ (place == state.AFTER)]
            for sender, each in enumerate(tracker.sides(number))
            for place in each.segments.sides_of_loss() & by_side.keys()
        }
        where = "along the whole path" if len(toward) != 1 else f"between here and {min(toward)}"
        found = finding(
            "tcp-loss",
            WARNING,
            int(case.flows.of_stream[number]),
            total,
            f"TCP sent data again {times(total.count)}. The loss is"
            f" {'mostly ' * (len(by_side) > 1)}{_PLACES[side]}.",
            f"iWARP tolerates loss, but each costs a round trip or a timeout. Check the ports {where} for"
            " discards and FCS errors.",
            confidence=LIKELY,
            details={
                "side": "before" if side in (state.BEFORE, state.CORRUPTION) else "after",
                "toward": sorted(toward),
            },
        )
        is_explained = number in retries and total.count <= retries[number] + 1  # one may be a fast one
        yield as_consequence(found, causes[number]) if is_explained else found
    costly = tracker.tallies.totals(state.LATE_NAK)
    for number, tally in costly.items():
        yield finding(
            "reordering",
            WARNING,
            int(case.flows.of_stream[number]),
            tally,
            f"TCP segments overtook one another, and the sender took that for loss {times(tally.count)}: it"
            " repeated data that had already arrived.",
            "TCP also slows down each time. Keep each connection on one path, with no per-packet spraying.",
            confidence=LIKELY,
        )
    for number, tally in tracker.tallies.totals(state.LATE).items():
        if number in costly:
            continue
        summary = f"{several(tally.count, 'TCP segment')} came late, with no sign that they were sent again."
        yield finding(
            "reordering",
            NOTE,
            int(case.flows.of_stream[number]),
            tally,
            summary,
            "TCP puts them back in order. Nothing needs doing unless retransmissions follow.",
            confidence=LIKELY,
        )


def _no_reply(
    case: RuleContext, stream: int, sides: tuple[Side, Side], client: str, listener: str
) -> Finding | None:
    """An MPA request whose listener is in the capture, sends no MPA frame, and closes or keeps it waiting."""
    is_from_first = sides[0].is_initiator
    initiator, responder = sides if is_from_first else sides[::-1]
    request = initiator.startup
    if not request or not initiator.is_initiator or responder.startup or initiator.last():
        return None
    sent = case.tracker.streams.sendings(stream)[is_from_first]
    waited = case.end_time - request.time
    if not sent.packets or sent.payload or not (sent.has_hung_up or waited >= _LONG_WAIT_NS):
        return None
    ending = f" in the {duration(waited)} that the capture goes on."
    if sent.has_hung_up:
        waited = int(case.tracker.streams.times(np.array([stream]))[0, 1]) - request.time
        ending = f". The connection was closed after {duration(waited)}."
    return finding(
        "mpa-unanswered",
        ERROR,
        int(case.flows.of_stream[stream]),
        Tally(count=1, stalled=waited, frames=[request.frame]),
        f"{listener} took the TCP connection, but sent no reply to the MPA request of {client}{ending}",
        "The reply is sent only when the listener's application accepts. Check whether it is busy or stuck"
        " before rdma_accept, or has exited, and that the port is not a plain TCP server's.",
        status=None if sent.has_hung_up else "RDMA_CM_EVENT_UNREACHABLE",
        confidence=LIKELY,
    )


def _black_hole(flow: int, sender: str, receiver: str, side: Side, peer: Side) -> Finding | None:
    if not (stuck := side.segments.never_arriving()):
        return None
    # Links have one MTU for both directions, so whatever came back counts against it too.
    (retries, size), passed = stuck, max(side.segments.passed(), peer.segments.passed())
    if not passed or size < max(SMALLEST_BLACK_HOLE, passed + state.HEADER_SLACK):
        return None
    return finding(
        "mtu-black-hole",
        ERROR,
        flow,
        retries,
        f"A TCP segment of {size} bytes from {sender} never arrives: it was sent again"
        f" {times(retries.count)}, and {receiver} was still heard. The largest that was acknowledged has"
        f" {passed} bytes.",
        "Raise the MTU of every link beyond the capture point, or lower that of the two hosts. `ping -M do -s"
        " SIZE` finds the hop.",
        confidence=LIKELY,
        details={"largest_passed": passed, "failing_size": size},
    )


def _black_hole_upstream(case: RuleContext, flow: int, sender: str, side: Side, peer: Side) -> Finding | None:
    """No retry shows, so it takes several gaps, each with room for a larger segment than any that passed."""
    if not (found := side.segments.never_filled()):
        return None
    (gaps, smallest, time), passed = found, max(side.segments.largest_seen(), peer.segments.largest_seen())
    is_stuck = case.end_time - time >= state.LONG_SILENCE_NS
    if gaps.count < 3 - is_stuck or smallest < max(SMALLEST_BLACK_HOLE, passed + state.HEADER_SLACK):
        return None
    return finding(
        "mtu-black-hole",
        ERROR if is_stuck else WARNING,
        flow,
        gaps,
        f"Only small TCP segments from {sender} reach the capture point, of {passed} bytes at most. Between"
        f" them are {gaps.count:,} gaps of {smallest} bytes or more, and no retransmission fills any."
        + " The capture ends too soon to be sure."
        * (not is_stuck),
        "Raise the MTU of every link before the capture point, or lower that of the two hosts. `ping -M do -s"
        " SIZE` finds the hop.",
        confidence=LIKELY if is_stuck else POSSIBLE,
        details={"largest_passed": passed, "failing_size": None},
    )


def _stopped_answering(
    flow: int, sender: str, receiver: str, retries: Tally, size: int, has_passed: bool
) -> Finding:
    summary = (
        f"{receiver} had been answering, and then {sender} sent a TCP segment again {times(retries.count)} in"
        f" {duration(retries.stalled)} with no answer."
    )
    advice = (
        f"Check whether {receiver} crashed or lost its link, and for a firewall that forgot the connection. A"
        " process that exits would close or reset it."
    )
    if not has_passed and size > _SAFE_SEGMENT:
        summary += f" It has {size} bytes, and none so large was ever acknowledged."
        advice += " A link with too small an MTU looks the same: try `ping -M do -s SIZE`."
    return finding("stopped-answering", ERROR, flow, retries, summary, advice, confidence=LIKELY)


def _ready_types(offer: Enhanced) -> list[str]:
    return [
        name
        for name, is_set in zip(_READY.values(), (offer.by_send, offer.by_write, offer.by_read), strict=True)
        if is_set
    ]


def _mismatch(initiator: Side, responder: Side) -> tuple[str, list[int]] | None:
    request, reply, asked, given = (
        initiator.startup,
        responder.startup,
        initiator.enhanced,
        responder.enhanced,
    )
    if not request or not reply:
        return None
    frames = [request.frame, reply.frame]
    if not 1 <= reply.revision <= request.revision:
        return (
            f"The MPA request has revision {request.revision}, and the reply revision {reply.revision}.",
            frames,
        )
    if asked and asked.peer_to_peer and not (given and given.peer_to_peer):
        return "The MPA request sets the peer-to-peer flag, and the reply leaves it out.", frames
    if not asked or not given:
        return None
    if given.peer_to_peer and not asked.peer_to_peer:
        return "The MPA reply sets the peer-to-peer flag, which the request did not.", frames
    if given.ord > asked.ird and given.ord != 0x3FFF:  # that value leaves it to the application
        return f"The MPA reply's ORD of {given.ord} is above the request's IRD of {asked.ird}.", frames
    if not asked.peer_to_peer:
        return None
    agreed = [name for name in _ready_types(given) if name in _ready_types(asked)]
    if not agreed:
        offers = (" or ".join(_ready_types(each)) or "nothing" for each in (asked, given))
        return "For ready-to-receive the MPA request offers {}, and the reply {}.".format(*offers), frames
    first = initiator.first
    if first and first.opcode != n.RDMAP_TERMINATE and _READY.get(first.opcode) not in agreed:
        sent = iwarp.MESSAGE_NAMES.get(first.opcode, "an unknown message")
        return (
            (
                f"The ends agreed on {' or '.join(agreed)} for ready-to-receive, but the first message is a"
                f" {sent}."
            ),
            [*frames, first.frame],
        )
    return None


def _terminate(flow: int, host: str, tally: Tally) -> Finding:
    cause, _, last = tally.first
    summary = (
        f"{host} terminated the connection; {names.TERMINATE_CAUSES.get(cause, f'cause 0x{cause:04x}')}."
    )
    if last and (message := iwarp.MESSAGES.get(last.opcode)):
        place = f"to STag {last.place:#x}" if message.queue is None else f"with MSN {last.place}"
        summary += f" The last segment before it is a {message.name} of {last.size} bytes {place}."
        if message.queue is None and not last.size and not last.place:
            summary += " An empty tagged message with STag 0 is legal, but some hardware refuses it."
    advice = _TERMINATE_ADVICE.get(cause >> 8, "The kernel log of the side that terminated has the details.")
    return finding(
        "iwarp-terminate",
        ERROR,
        flow,
        tally,
        summary,
        advice,
        status=FLUSHED,
        count=1,
        details={"cause": cause},
    )
