"""The target as the requester: what it sends, and what it does when that is refused or not answered."""

from itertools import pairwise

from ibscope import units
from ibscope.decode import kinds
from ibscope.traffic.conformance.catalog import case
from ibscope.traffic.conformance.link import REMOTE_ACCESS, SEQUENCE_ERROR, Link, described
from ibscope.traffic.conformance.needs import Need
from ibscope.traffic.conformance.probe import Probe
from ibscope.traffic.conformance.requests import is_long, is_read, is_send
from ibscope.traffic.conformance.verdicts import NotApplicable, require
from ibscope.traffic.endpoints.packets import Packet, shape_of
from ibscope.wire import names
from ibscope.wire import numbers as n
from ibscope.wire.psn import PSN_MASK, psn_distance

_TIMEOUT_NS = 4096 << 14
_RETRIES = 3
_LONG_RNR, _SHORT_RNR = 24, 14  # These RNR timer codes mean 41 ms and 1.3 ms.
_EARLIEST = 0.75  # A timer may fire after this share of its time, since it can be a kernel tick short.


def _short_timeout(probe: Probe, retries: int = 7) -> Link:
    """Without CM, the server has a timeout of its own choice, which is usually the same."""
    return probe.connect(timeout_ns=_TIMEOUT_NS, retries=retries)


def _ample(link: Link) -> int:
    """Return a time in which the target's timer would surely run out."""
    return max(link.patience_ns // 2, 4 * link.channel.settings.timeout_ns)


def _require_segments(sent: list[Packet], link: Link) -> None:
    verb = shape_of(sent[0].opcode).verb
    for index, packet in enumerate(sent):
        shape, is_last = shape_of(packet.opcode), packet is sent[-1]
        which = f"packet {index + 1} of {len(sent)}, {described(packet)},"
        require(psn_distance(packet.psn, sent[0].psn) == index, f"{which} is out of sequence")
        require(
            (shape.verb, bool(shape.begins_message)) == (verb, not index), f"{which} has the wrong opcode"
        )
        size = len(packet.payload)
        require(0 < size <= link.mtu if is_last else size == link.mtu, f"{which} has {size} bytes")


def _timer_may_have_run(probe: Probe, link: Link, time: int) -> bool:
    return time - probe.requests.cause_time >= link.channel.settings.timeout_ns * _EARLIEST


def _no_repeat(probe: Probe, link: Link, cue: int, what: str) -> Exception:
    if _timer_may_have_run(probe, link, cue):
        return NotApplicable(f"{what} left so late that the target may have given up")
    return AssertionError(f"{what} brought no repeat in {units.duration(link.patience_ns)}")


def _require_prompt(probe: Probe, link: Link, cue: int, psn: int, copies: int) -> None:
    """A repeat counts as the answer to a NAK only if it comes before the target's own timeout."""
    requests, timeout_ns = probe.requests, link.channel.settings.timeout_ns
    is_slow = requests.await_copy(psn, copies, timeout_ns // 2) is None
    if (time := requests.await_copy(psn, copies, link.patience_ns)) is None:
        raise _no_repeat(probe, link, cue, "a NAK")
    if _timer_may_have_run(probe, link, time):
        words = f"a NAK brought a repeat only after {units.duration(time - cue)}, as a timeout would"
        require(not (is_slow and Need.CM in probe.offered), words)
        raise NotApplicable("the repeat was seen so late that the target's timeout may have caused it")
    probe.measure(reaction_ns=time - cue)


@case(Need.ROCE, Need.REQUESTS)
def requester_segments(probe: Probe) -> None:
    """The target's long message is First, Middles and Last on consecutive PSNs, all but the last full."""
    link = probe.connect()
    sent = probe.requests.provoke(is_long)
    probe.measure(packets=len(sent), ack_requests=sum(each.asks_ack for each in sent))
    _require_segments(sent, link)
    probe.requests.reply(sent[-1].psn)


@case(Need.ROCE, Need.REQUESTS, Need.CM)
def requester_wrap(probe: Probe) -> None:
    """The target begins at the PSN that CM gave it, and follows 16,777,215 with 0."""
    link = probe.connect(expected_psn=PSN_MASK - 1)
    [first, *_] = sent = probe.requests.provoke(lambda _: True)
    require(first.psn == PSN_MASK - 1, f"CM asked for PSN {PSN_MASK - 1}, and got {described(first)}")
    if is_read(first):  # its responses cross the wrap, and the next request shows where they ended
        link.send(*(answers := probe.requests.answers(first)))
        held, due = probe.requests.held, first.psn + len(answers) & PSN_MASK
        link.channel.wait(lambda: held[-1].packet.psn != first.psn, link.patience_ns)
        require(
            held[-1].packet.psn == due, f"PSN {due} was due, and the last was {described(held[-1].packet)}"
        )
    else:
        _require_segments(sent, link)
        probe.requests.reply(sent[-1].psn)


@case(Need.ROCE, Need.REQUESTS)
def ack_honoured(probe: Probe) -> None:
    """An ACK of a message's last packet covers all of it, so none is sent again."""
    link = _short_timeout(probe)
    requests = probe.requests
    sent = requests.provoke(is_long)
    requests.reply(sent[-1].psn)
    link.channel.pause(link.quiet_ns)  # Wait out any repeat that crossed the ACK.
    seen = len(requests.held)
    link.channel.pause(_ample(link))
    again = [packet for _, packet in requests.held[seen:] if psn_distance(packet.psn, sent[-1].psn) <= 0]
    if again:
        raise AssertionError(f"long after its ACK, {described(again[0])} came again")


@case(Need.ROCE, Need.REQUESTS)
def nak_resend(probe: Probe) -> None:
    """A sequence NAK brings the missing packet before any timeout, by go-back-N or selective repeat."""
    link = probe.connect()
    requests = probe.requests
    sent = requests.provoke(is_long)
    missing, seen, copies = sent[1], len(requests.held), len(requests.times(sent[1].psn))
    cue = requests.reply(missing.psn, SEQUENCE_ERROR)
    _require_prompt(probe, link, cue, missing.psn, copies)
    link.channel.pause(min(link.quiet_ns, link.channel.settings.timeout_ns // 4))
    again = {packet.psn: packet for _, packet in requests.held[seen:]}
    is_selective = len(sent) > 2 and sent[2].psn not in again
    style = "go-back-0" if sent[0].psn in again else "selective repeat" if is_selective else "go-back-N"
    probe.measure(recovery=style, packets_repeated=len(again))
    copy = again[missing.psn]
    require(
        (copy.opcode, copy.payload) == (missing.opcode, missing.payload),
        "the repeat differs from the original",
    )
    requests.reply(sent[-1].psn)


@case(Need.ROCE, Need.READS)
def read_reissued(probe: Probe) -> None:
    """A gap in a READ's responses makes the target ask again, with PSN, address and length in step."""
    link = probe.connect()
    requests = probe.requests
    [request] = requests.provoke(is_read)
    answers, seen = requests.answers(request), len(requests.held)
    if len(answers) < 3:
        raise NotApplicable("the server's READ is too short to leave a response out")
    link.send(answers[0], *answers[2:])
    cue, longest_ns = link.channel.sent_time, link.patience_ns + 4 * link.channel.settings.timeout_ns
    require(
        link.channel.wait(lambda: requests.held[seen:], longest_ns),
        "a gap in the responses brought no new READ",
    )
    time, again = requests.held[seen]
    skipped = psn_distance(again.psn, request.psn)
    require(is_read(again) and skipped in (0, 1), f"a gap at PSN {answers[1].psn} brought {described(again)}")
    probe.measure(reaction_ns=time - cue, resumes_at="the gap" if skipped else "the start")
    offset = skipped * link.mtu
    require(
        again.address == request.address + offset and 0 < again.length <= request.length - offset,
        f"the new READ skips {offset} bytes by its PSN, but not by its address and length",
    )


@case(Need.ROCE, Need.REQUESTS)
def rnr_wait(probe: Probe) -> None:
    """After an RNR NAK, the target waits as long as that says, and then sends the request again."""
    link = probe.connect()
    requests, timer_ns = probe.requests, names.RNR_TIMER_NS[_LONG_RNR]
    first = requests.provoke(is_send)[0]
    copies = len(requests.times(first.psn))
    cue = requests.reply(first.psn, n.SYNDROME_RNR + _LONG_RNR)
    time = requests.await_copy(first.psn, copies, timer_ns + link.patience_ns)
    if time is None:
        raise _no_repeat(probe, link, cue, "an RNR NAK")
    probe.measure(timer_ns=timer_ns, waited_ns=time - cue)
    if time - cue < timer_ns * _EARLIEST:
        if _timer_may_have_run(probe, link, time):
            raise NotApplicable("the RNR NAK left so late that a timeout may have crossed it")
        raise AssertionError(
            f"told to wait {units.duration(timer_ns)}, it waited {units.duration(time - cue)}"
        )


def _require_count(link: Link, repeats: int, name: str) -> None:
    require(repeats <= _RETRIES, f"with {name} of {_RETRIES}, it sent the request again more often")
    if repeats < _RETRIES:
        words = f"with {name} of {_RETRIES}, it sent the request again {units.times(repeats)}"
        require(repeats and not link.channel.of_kind(kinds.CM_DREQ), words)
        raise NotApplicable(f"{words}, and may still be waiting")


@case(Need.ROCE, Need.REQUESTS, Need.CM)
def rnr_retry_count(probe: Probe) -> None:
    """The target gives up after as many RNR retries as CM allowed it."""
    link = probe.connect(rnr_retries=_RETRIES)
    requests = probe.requests
    psn, repeats = requests.provoke(is_send)[0].psn, 0
    while repeats <= _RETRIES:
        requests.reply(psn, n.SYNDROME_RNR + _SHORT_RNR)
        if not requests.await_copy(
            psn, repeats + 1, link.patience_ns if repeats < _RETRIES else link.quiet_ns
        ):
            break
        repeats += 1
    probe.measure(allowed=_RETRIES, retries=repeats)
    _require_count(link, repeats, "an RNR retry count")


@case(Need.ROCE, Need.REQUESTS)
def timeout_resend(probe: Probe) -> None:
    """A request that gets no answer is sent again. If CM set the timeout, not before that has passed."""
    link = _short_timeout(probe)
    requests = probe.requests
    psn = requests.provoke(requests.is_ordinary)[0].psn
    time = requests.await_copy(psn, 1, link.patience_ns + 4 * link.channel.settings.timeout_ns)
    if time is None:
        raise AssertionError(f"an unanswered request was not repeated in {units.duration(link.patience_ns)}")
    probe.measure(waited_ns=time - requests.times(psn)[0])
    if Need.CM in probe.offered:
        probe.measure(timeout_ns=_TIMEOUT_NS)
        waited = units.duration(time - requests.cause_time)
        require(
            _timer_may_have_run(probe, link, time),
            f"with a timeout of {units.duration(_TIMEOUT_NS)}, the repeat came within {waited}",
        )


def _repeat_times(probe: Probe, link: Link, most: int) -> list[int]:
    """Of a request that is never answered, the original's first. A back-off is given time."""
    requests = probe.requests
    psn, gap = requests.provoke(is_send)[0].psn, _TIMEOUT_NS
    for number in range(1, most + 1):
        longest_ns = 4 * gap + (link.patience_ns if number <= _RETRIES else link.quiet_ns)
        if (time := requests.await_copy(psn, number, longest_ns)) is None:
            break
        gap = max(gap, time - requests.times(psn)[number - 1])
    return requests.times(psn)


@case(Need.ROCE, Need.REQUESTS, Need.CM)
def timeout_backoff(probe: Probe) -> None:
    """Every further repeat also waits out the timeout. The waits may stay the same, or grow."""
    times = _repeat_times(probe, _short_timeout(probe), _RETRIES)
    if len(times) <= 2:
        raise NotApplicable("the target repeated its request less than twice; see timeout-resend")
    gaps = [later - earlier for earlier, later in pairwise(times)]
    probe.measure(
        timeout_ns=_TIMEOUT_NS, waits_ns=gaps, backs_off=all(b > 1.5 * a for a, b in pairwise(gaps))
    )
    # From the cause, since a frame that was read late would make the next gap look short.
    for number, time in enumerate(times):
        elapsed = time - probe.requests.cause_time
        require(
            elapsed >= number * _TIMEOUT_NS * _EARLIEST,
            f"with a timeout of {units.duration(_TIMEOUT_NS)}, repeat {number} came within"
            f" {units.duration(elapsed)}",
        )


@case(Need.ROCE, Need.REQUESTS, Need.CM)
def retry_count(probe: Probe) -> None:
    """The target gives up after as many retries as CM allowed it."""
    link = _short_timeout(probe, _RETRIES)
    repeats = len(_repeat_times(probe, link, _RETRIES + 1)) - 1
    probe.measure(allowed=_RETRIES, retries=repeats)
    _require_count(link, repeats, "a retry count")


@case(Need.ROCE, Need.REQUESTS)
def ghost_ack(probe: Probe) -> None:
    """An ACK of a PSN that the target never sent is ignored, so the open request is still repeated."""
    link = _short_timeout(probe)
    requests = probe.requests
    sent = requests.provoke(requests.is_ordinary)
    psn, timeout_ns = sent[0].psn, link.channel.settings.timeout_ns
    longest_ns = link.patience_ns + 16 * timeout_ns
    if requests.await_copy(psn, 1, longest_ns) is None:
        raise NotApplicable("the target repeats no request; see timeout-resend")
    for attempt in range(2):  # The first ACK may cross a repeat, which would pass for its being ignored.
        # A requester that is still in the middle of its repeat may discard any ACK.
        requests.await_copy(sent[-1].psn, len(requests.times(psn)) - 1, timeout_ns // 4)
        link.channel.pause(timeout_ns // 16)
        if (copies := len(requests.times(psn))) > _RETRIES + attempt:
            raise NotApplicable("the target had used up too many retries by then")
        requests.reply(sent[-1].psn + 1000)
        require(
            requests.await_copy(psn, copies, longest_ns),
            "after an ACK of a PSN that it never sent, the target stopped repeating its request",
        )


@case(Need.ROCE, Need.REQUESTS)
def fatal_nak_honoured(probe: Probe) -> None:
    """A request that was refused with a remote access error is not sent again."""
    link = _short_timeout(probe)
    requests = probe.requests
    psn = requests.provoke(is_long)[0].psn
    requests.reply(psn, REMOTE_ACCESS)
    link.channel.pause(link.quiet_ns)  # Wait out any repeat that crossed the NAK.
    again = requests.await_copy(psn, len(requests.times(psn)), _ample(link))
    require(again is None, "long after its NAK, the refused request came again")
