"""Requests that come early, twice, or around the end of the PSNs."""

from ibscope.traffic.conformance.catalog import case
from ibscope.traffic.conformance.link import SEQUENCE_ERROR, Link, described, is_nak, syndrome
from ibscope.traffic.conformance.needs import Need
from ibscope.traffic.conformance.probe import Probe
from ibscope.traffic.conformance.verdicts import NotApplicable, require
from ibscope.traffic.endpoints.packets import Packet
from ibscope.traffic.peer.roles import Buffer
from ibscope.wire.psn import PSN_MASK, psn_distance


def _gap(link: Link, followers: int, what: str = "a request after a gap") -> tuple[list[Packet], Packet]:
    """Sends all but the first of some requests. Gives them all, and the first response."""
    made = [link.request() for _ in range(followers + 1)]
    link.send(*made[1:])
    return made, link.expect(made[0].psn, what)


def _reported_gap(link: Link, followers: int) -> list[Packet]:
    """For the cases that build on gap-nak."""
    try:
        made, answer = _gap(link, followers)
    except AssertionError as failure:
        raise NotApplicable(f"{failure}; see gap-nak") from None
    if syndrome(answer) != SEQUENCE_ERROR:
        raise NotApplicable(f"a gap got {described(answer)}; see gap-nak")
    return made


def _require_nak(answer: Packet, missing: Packet) -> None:
    require(
        (syndrome(answer), answer.psn) == (SEQUENCE_ERROR, missing.psn),
        f"PSN {missing.psn} was left out, and the answer was {described(answer)}",
    )


@case(Need.ROCE, Need.ACKS)
def gap_nak(probe: Probe) -> None:
    """A request after a gap gets a sequence NAK with the expected PSN."""
    link = probe.connect()
    made, answer = _gap(link, 1)
    probe.measure(reply_ns=probe.medium.now() - link.channel.sent_time)
    _require_nak(answer, made[0])


@case(Need.ROCE, Need.ACKS)
def gap_one_nak(probe: Probe) -> None:
    """A gap gets one NAK, however many requests follow it, and none of those is acknowledged."""
    link = probe.connect()
    missing = _reported_gap(link, 4)[0]
    more = link.responses(missing.psn)
    probe.measure(naks=1 + sum(map(is_nak, more)))
    if more:
        raise AssertionError(f"after its NAK, the same gap got {described(more[0])}")


@case(Need.ROCE, Need.ACKS)
def gap_filled(probe: Probe) -> None:
    """Once a gap is filled, requests are taken again. Those that came early may have been kept or dropped."""
    link = probe.connect()
    missing, *early = _reported_gap(link, 3)
    link.responses(missing.psn)
    link.send(missing)
    answers = [link.expect(missing.psn, "the request that fills a gap"), *link.responses(missing.psn)]
    acked = [psn_distance(each.psn, missing.psn) for each in answers if not is_nak(each)]
    # A responder that dropped the early ones may say at once that it now misses those.
    moved_on = [each for each in answers if (syndrome(each), each.psn) == (SEQUENCE_ERROR, early[0].psn)]
    require(acked or moved_on, f"the request that fills a gap got {described(answers[0])}")
    probe.measure(early_requests="kept" if max(acked, default=0) else "dropped")
    link.do(early, "what is sent again after a gap")


@case(Need.ROCE, Need.ACKS)
def gap_again(probe: Probe) -> None:
    """After a gap is filled, the next gap gets a NAK of its own."""
    link = probe.connect()
    made = _reported_gap(link, 1)
    link.responses(made[0].psn)
    link.send(*made)
    link.responses(made[0].psn)
    link.do([link.request()], "the request after a filled gap")
    made, answer = _gap(link, 1, "a request after a second gap")
    _require_nak(answer, made[0])


@case(Need.ROCE, Need.ACKS)
def duplicate_acked(probe: Probe) -> None:
    """A duplicate SEND or WRITE is acknowledged again, and the expected PSN stays as it was."""
    link = probe.connect()
    made = [link.request() for _ in range(3)]
    link.do(made)
    link.responses(made[0].psn)
    link.send(made[0])
    [answer] = link.answered(made[0].psn, made[0].psn, "a duplicate")
    probe.measure(acked="the latest PSN" if answer.psn == made[-1].psn else "an earlier PSN")
    link.do([link.request()], "the request after a duplicate")


@case(Need.ROCE, Need.READ_BACK)
def duplicate_write(probe: Probe) -> None:
    """A duplicate WRITE is not executed again, so it cannot undo a later one."""
    link = probe.connect()
    [old], [new] = link.message("write"), link.message("write")
    link.do([old, new])
    link.send(old)
    link.responses(old.psn)
    require(link.read(8, link.buffers["write"]) != old.payload, "a duplicate WRITE overwrote later data")


@case(Need.ROCE, Need.ATOMIC)
def duplicate_atomic(probe: Probe) -> None:
    """A duplicate atomic gets the saved result, and is not executed again."""
    link = probe.connect()
    request, found = link.atomic("fetch-add", 1)
    again = link.do([request], "a duplicate FetchAdd")[-1].operand
    executions = link.atomic("fetch-add", 0)[1] - found & (1 << 64) - 1
    probe.measure(executions=executions)
    require(executions == 1, f"a FetchAdd of 1 and its duplicate added {executions}")
    require(again == found, f"a FetchAdd found {found}, and its duplicate {again}")


@case(Need.ROCE, Need.READ)
def duplicate_read(probe: Probe) -> None:
    """A duplicate READ is answered again in full."""
    link = probe.connect()
    sent = link.message("read", 2 * link.mtu)
    first, again = ([each.payload for each in link.do(sent, what)] for what in ("a READ", "a duplicate READ"))
    require(first == again, "a duplicate READ got other data than the first")


@case(Need.ROCE, Need.READ)
def read_resumed(probe: Probe) -> None:
    """A READ that is asked again from its middle gets the rest, on the PSNs that it had."""
    link, what = probe.connect(), "a READ that resumes at its third packet"
    [request] = link.message("read", 4 * link.mtu)
    whole = link.do([request], "a READ")
    link.psn = request.psn + 2 & PSN_MASK
    rest = link.do(
        link.message("read", 2 * link.mtu, Buffer(request.key, request.address + 2 * link.mtu, 0)), what
    )
    # Linux answers without a First, so the opcodes are left alone.
    require([each.psn for each in rest] == [each.psn for each in whole[2:]], f"{what} got other PSNs")
    require([each.payload for each in rest] == [each.payload for each in whole[2:]], f"{what} got other data")
    link.do([link.request()], "the request after a resumed READ")


@case(Need.ROCE, Need.CHOSEN_PSN)
def psn_wrap(probe: Probe) -> None:
    """PSN 0 follows 16,777,215, also within a message."""
    link = probe.connect(psn=PSN_MASK - 2)
    if Need.LONG in probe.offered or Need.READ in probe.offered:
        link.do(link.message(link.usual_op, 4 * link.mtu), "a message across the wrap")
    for _ in range(3):
        link.do([request := link.request()], f"the request with PSN {request.psn}")


@case(Need.ROCE, Need.ACKS, Need.CHOSEN_PSN)
def psn_wrap_duplicate(probe: Probe) -> None:
    """After the wrap, a request from just before it is a duplicate, not one that is far ahead."""
    link = probe.connect(psn=PSN_MASK - 1)
    made = [link.request() for _ in range(3)]
    try:
        link.do(made)
    except AssertionError as failure:
        raise NotApplicable(f"{failure}; see psn-wrap") from None
    link.responses(made[0].psn)
    link.send(made[0])
    link.answered(made[0].psn, made[0].psn, "a duplicate from before the wrap")
