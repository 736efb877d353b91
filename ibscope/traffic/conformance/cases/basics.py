"""Valid requests, of every size."""

from itertools import pairwise

from ibscope.traffic.conformance.catalog import case
from ibscope.traffic.conformance.link import Link, described, is_nak, is_rnr, syndrome
from ibscope.traffic.conformance.needs import Need
from ibscope.traffic.conformance.probe import Probe
from ibscope.traffic.conformance.verdicts import NotApplicable, Unreachable, require
from ibscope.traffic.endpoints import packets
from ibscope.traffic.peer.roles import Buffer
from ibscope.wire import names
from ibscope.wire.psn import PSN_MASK, psn_distance

_NO_MEMORY = Buffer(0x5A5A5A5A, 0x5A5A_0000, 0)
_WORD = (1 << 64) - 1


@case()
def connect(probe: Probe) -> None:
    """The server takes a connection, and answers a valid request."""
    try:
        if Need.IWARP in probe.offered:
            stream = probe.negotiate()
            start = probe.medium.now()
            stream.send(probe.question(stream))
            stream.answer("a valid request")
        else:
            link = probe.connect()
            start = probe.medium.now()
            link.do([link.request()])
    except AssertionError as failure:  # If this case fails, no other can tell anything.
        raise Unreachable(str(failure)) from None
    probe.measure(reply_ns=probe.medium.now() - start)


@case(Need.ROCE, Need.ACKS)
def ack_covers_burst(probe: Probe) -> None:
    """The last of several requests asks for an ACK and gets one. ACKs may be coalesced, but stay in order."""
    link = probe.connect()
    burst = [link.request() for _ in range(8)]
    for request in burst[:-1]:
        request.asks_ack = False
    acks = link.do(burst, "a burst whose last request asks for an ACK")
    probe.measure(requests=len(burst), acks=len(acks))
    for earlier, later in pairwise(acks):
        require(
            psn_distance(later.psn, earlier.psn) >= 0, f"{described(later)} came after {described(earlier)}"
        )


@case(Need.ROCE, Need.LONG)
def msn_counts_messages(probe: Probe) -> None:
    """The MSN counts messages, not packets."""
    link, count = probe.connect(), 4
    msns = [link.do(link.message(link.usual_op, 3 * link.mtu))[-1].answer for _ in range(count + 1)]
    advance = psn_distance(msns[-1], msns[0])
    probe.measure(messages=count, msn_advance=advance)
    # An ACK may leave before its message is complete.
    require(abs(advance - count) <= 1, f"{count} messages of 3 packets moved the MSN by {advance}")


@case(Need.ROCE, Need.READ_BACK)
def write_segments(probe: Probe) -> None:
    """The packets of a long WRITE are stored one behind the other."""
    link = probe.connect()
    data = link.noise(3 * link.mtu + 5)
    link.do(link.message("write", data), "a WRITE of 4 packets")
    require(link.read(len(data), link.buffers["write"]) == data, "a READ found other bytes than were written")


@case(Need.ROCE, Need.READ)
def read_segments(probe: Probe) -> None:
    """A long READ is answered by First, Middles and Last, each with its own PSN and all but the last full."""
    link = probe.connect()
    [request] = link.message("read", 3 * link.mtu + 4)
    found = link.do([request], "a READ of 4 packets")
    require(len(found) == 4, f"a READ of 4 packets got {len(found)}")
    for index, (packet, size) in enumerate(zip(found, [link.mtu] * 3 + [4], strict=True)):
        due = packets.READ_RESPONSES[packets.position(index, 4)], request.psn + index & PSN_MASK, size
        require(
            (packet.opcode, packet.psn, len(packet.payload)) == due,
            f"response {index + 1} of 4 was {described(packet)} and {len(packet.payload)} bytes",
        )
    link.do([link.request()], "the request after a READ of 4 packets")


@case(Need.ROCE, Need.WRITE)
def zero_length_write(probe: Probe) -> None:
    """A WRITE of no bytes is acknowledged, whatever its key and address."""
    link = probe.connect()
    link.do(link.message("write", 0, _NO_MEMORY), "a WRITE of no bytes")


@case(Need.ROCE, Need.READ)
def zero_length_read(probe: Probe) -> None:
    """A READ of no bytes gets one empty response, whatever its key and address."""
    link = probe.connect()
    answer = link.do(link.message("read", 0, _NO_MEMORY), "a READ of no bytes")[-1]
    require(
        answer.opcode == packets.READ_RESPONSES[packets.ONLY] and not answer.payload,
        f"a READ of no bytes got {described(answer)} and {len(answer.payload)} bytes",
    )


@case(Need.ROCE, Need.SEND)
def zero_length_send(probe: Probe) -> None:
    """A SEND of no bytes is acknowledged."""
    link = probe.connect()
    link.do(link.message("send", 0), "a SEND of no bytes")


@case(Need.ROCE, Need.LONG)
def request_pads(probe: Probe) -> None:
    """Payloads with 0 to 3 bytes of pad are taken. Where memory can be read back, the pad is not stored."""
    link = probe.connect()
    can_check = Need.READ_BACK in probe.offered
    for size in (5, 6, 7, 8):
        if can_check:
            link.do(link.message("write", b"\xff" * 12))
        link.do(link.message(link.usual_op, data := link.noise(size)), f"a {link.usual_op} of {size} bytes")
        if can_check:
            is_exact = link.read(12, link.buffers["write"]) == data.ljust(12, b"\xff")
            require(is_exact, f"a WRITE of {size} bytes did not change just those bytes")
    probe.measure(read_back=can_check)


@case(Need.ROCE, Need.READ)
def response_pads(probe: Probe) -> None:
    """A READ's response is padded to a multiple of 4 bytes, and its pad count says by how many."""
    link = probe.connect()
    for size in (5, 6, 7, 8):
        require((found := len(link.read(size))) == size, f"a READ of {size} bytes got {found}")


def _word(link: Link) -> int:
    return link.atomic("fetch-add", 0)[1]


@case(Need.ROCE, Need.ATOMIC)
def fetch_add(probe: Probe) -> None:
    """FetchAdd returns the old value, and adds in all 64 bits."""
    link, step = probe.connect(), 0x1_FFFF_FFFF
    found = [link.atomic("fetch-add", step)[1] for _ in range(2)] + [_word(link)]
    added = [later - earlier & _WORD for earlier, later in pairwise(found)]
    require(added == [step, step], f"adding {step:#x} twice added {added[0]:#x} and {added[1]:#x}")


@case(Need.ROCE, Need.ATOMIC)
def compare_swap(probe: Probe) -> None:
    """CmpSwap returns the old value, and swaps only if that is the one to compare with."""
    link = probe.connect()
    old = _word(link)
    new = old ^ 0x0102_0304_0506_0708
    require(link.atomic("compare-swap", new, old ^ 1 << 40)[1] == old, "CmpSwap did not return the old value")
    require(_word(link) == old, "CmpSwap swapped although the values differed")
    require(link.atomic("compare-swap", new, old)[1] == old, "CmpSwap did not return the old value")
    require(_word(link) == new, "CmpSwap did not swap although the values were equal")


@case(Need.ROCE, Need.WRITE, Need.NO_RECEIVES)
def rnr_nak(probe: Probe) -> None:
    """A request that finds no receive buffer gets an RNR NAK with its PSN."""
    link, what = probe.connect(), "a WRITE with Immediate and no receive buffer"
    [request] = link.message("write-imm")
    link.send(request)
    answer = link.expect(request.psn, what)
    if not is_nak(answer):
        raise NotApplicable("the server had a receive buffer after all")
    require(
        is_rnr(answer) and answer.psn == request.psn, f"{what}, PSN {request.psn}, got {described(answer)}"
    )
    probe.measure(timer_ns=names.RNR_TIMER_NS[syndrome(answer) & 31])
