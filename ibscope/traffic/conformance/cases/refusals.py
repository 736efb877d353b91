"""Requests that must be refused. Each ends its connection."""

from ibscope.traffic.conformance.catalog import case
from ibscope.traffic.conformance.link import (
    INVALID_REQUEST,
    REMOTE_ACCESS,
    Link,
    described,
    is_nak,
    nak_name,
    syndrome,
)
from ibscope.traffic.conformance.needs import Need
from ibscope.traffic.conformance.probe import Probe
from ibscope.traffic.conformance.verdicts import NotApplicable, Unsupported, require
from ibscope.traffic.endpoints.packets import Packet
from ibscope.traffic.peer.roles import Buffer

_RESERVED_OPCODE = 0x1F


def _refused(probe: Probe, link: Link, sent: list[Packet], what: str, *codes: int) -> None:
    sent[-1].asks_ack = True
    probe.measure(answer=nak_name(syndrome(link.refused(sent, what, *codes))))


def _with_wrong_key(probe: Probe, op: str, right: str) -> None:
    link = probe.connect()
    sent = link.message(op, at=probe.wrong_key(link.buffers[right]))
    _refused(probe, link, sent, f"a {op} with a wrong key", REMOTE_ACCESS)


def _out_of_range(probe: Probe, op: str) -> None:
    link = probe.connect()
    sent = link.message(op, at=probe.beyond(link.buffers[op]))
    _refused(probe, link, sent, f"a {op} beyond the buffer", REMOTE_ACCESS)


@case(Need.ROCE, Need.WRITE)
def bad_key_write(probe: Probe) -> None:
    """A WRITE with a wrong R_Key gets a remote access error."""
    _with_wrong_key(probe, "write", "write")


@case(Need.ROCE, Need.READ)
def bad_key_read(probe: Probe) -> None:
    """A READ with a wrong R_Key gets a remote access error."""
    _with_wrong_key(probe, "read", "read")


@case(Need.ROCE, Need.ATOMIC)
def bad_key_atomic(probe: Probe) -> None:
    """An atomic with a wrong R_Key gets a remote access error."""
    _with_wrong_key(probe, "fetch-add", "atomic")


@case(Need.ROCE, Need.WRITE)
def bad_range_write(probe: Probe) -> None:
    """A WRITE that does not lie within its key's memory gets a remote access error."""
    _out_of_range(probe, "write")


@case(Need.ROCE, Need.READ)
def bad_range_read(probe: Probe) -> None:
    """A READ that does not lie within its key's memory gets a remote access error."""
    _out_of_range(probe, "read")


@case(Need.ROCE, Need.READ_ONLY)
def bad_rights(probe: Probe) -> None:
    """A WRITE to read-only memory gets a remote access error, or an invalid request if the QP takes none."""
    link = probe.connect()
    sent = link.message("write", at=link.buffers["read"])
    _refused(probe, link, sent, "a WRITE to read-only memory", REMOTE_ACCESS, INVALID_REQUEST)


@case(Need.ROCE, Need.WRITE)
def bad_length(probe: Probe) -> None:
    """A responder that holds a WRITE's payload against its stated length refuses a mismatch as invalid."""
    link, what = probe.connect(), "a WRITE of 8 bytes that states 16"
    [request] = link.message("write")
    request.length = 16
    link.send(request)
    answer = link.expect(request.psn, what)
    if not is_nak(answer):
        raise Unsupported(f"{what} was acknowledged; the check is optional")
    probe.measure(answer=nak_name(syndrome(answer)))
    require(
        (syndrome(answer), answer.psn) == (INVALID_REQUEST, request.psn), f"{what} got {described(answer)}"
    )


@case(Need.ROCE, Need.LONG)
def bad_first_size(probe: Probe) -> None:
    """A First packet with less payload than the path MTU is an invalid request."""
    link = probe.connect()
    first = link.message(link.usual_op, 2 * link.mtu)[0]
    first.payload = first.payload[:-4]
    _refused(probe, link, [first], "a First that is 4 bytes short", INVALID_REQUEST)


@case(Need.ROCE, Need.ACKS)
def bad_order_no_first(probe: Probe) -> None:
    """A Middle packet with no First before it is an invalid request."""
    link = probe.connect()
    first, middle, _ = link.message(link.usual_op, 3 * link.mtu)
    middle.psn = first.psn
    _refused(probe, link, [middle], "a Middle with no First", INVALID_REQUEST)


@case(Need.ROCE, Need.LONG)
def bad_order_no_last(probe: Probe) -> None:
    """A new message before the last one's Last packet is an invalid request."""
    link = probe.connect()
    first, last = link.message(link.usual_op, 2 * link.mtu)
    link.psn = last.psn
    _refused(probe, link, [first, link.request()], "an Only right after a First", INVALID_REQUEST)


@case(Need.ROCE)
def bad_opcode(probe: Probe) -> None:
    """A reserved RC opcode is an invalid request."""
    link, what = probe.connect(), f"opcode 0x{_RESERVED_OPCODE:02x}"
    link.send(request := Packet(_RESERVED_OPCODE, link.psn, asks_ack=True))
    if (answer := link.response(request.psn)) is None:  # Linux cannot find its ICRC, and drops it
        raise Unsupported(f"{what} was dropped without a NAK")
    probe.measure(answer=nak_name(syndrome(answer)) if is_nak(answer) else "ACK")
    require(
        (syndrome(answer), answer.psn) == (INVALID_REQUEST, request.psn), f"{what} got {described(answer)}"
    )


@case(Need.ROCE, Need.ATOMIC)
def bad_alignment(probe: Probe) -> None:
    """An atomic whose address is no multiple of 8 is an invalid request."""
    link = probe.connect()
    key, address, _ = link.buffers["atomic"]
    sent = link.message("fetch-add", at=Buffer(key, address + 4, 8))
    _refused(probe, link, sent, "a misaligned FetchAdd", INVALID_REQUEST)


@case(Need.ROCE, Need.WRITE)
def refusal_is_final(probe: Probe) -> None:
    """After a remote access error, the QP executes no further request."""
    link = probe.connect()
    [refused] = link.message("write", at=probe.wrong_key(link.buffers["write"]))
    try:
        link.refused([refused], "a WRITE with a wrong key", REMOTE_ACCESS)
    except AssertionError as failure:
        raise NotApplicable(f"{failure}; see bad-key-write") from None
    link.channel.pause(link.quiet_ns)  # Give the QP time to change its state.
    link.psn = refused.psn
    link.send(link.request(), link.request())
    for answer in link.responses(refused.psn):
        require(is_nak(answer), f"a WRITE after the refusal got {described(answer)}")
