"""The connection manager: rejects, and messages that are lost or come twice."""

from ibscope import units
from ibscope.decode import kinds
from ibscope.traffic.conformance.catalog import case
from ibscope.traffic.conformance.handshake import rejection
from ibscope.traffic.conformance.needs import Need
from ibscope.traffic.conformance.probe import Probe
from ibscope.traffic.conformance.verdicts import NotApplicable, Unreachable, require
from ibscope.traffic.peer.node import NO_LISTENER

_NOBODYS_PORT = 0  # Nothing listens here, since binding to port 0 picks another.
_CM_TIMEOUT_NS = 4096 << 18  # The REQ states this timeout.


@case(Need.ROCE, Need.CM)
def cm_no_listener(probe: Probe) -> None:
    """A REQ for a service that nobody offers gets a REJ with reason 8, invalid service ID."""
    probe.connect()  # Silence means nothing unless an ordinary connection works.
    try:
        answer = probe.handshake(_NOBODYS_PORT).request()
    except Unreachable as silence:
        raise AssertionError(str(silence)) from None
    require(answer.kind == kinds.CM_REJ, "a REQ for port 0 was accepted")
    require(answer.fields["reason"] == NO_LISTENER, f"a REQ for port 0 got {rejection(answer)}")


@case(Need.ROCE, Need.CM)
def cm_repeated_req(probe: Probe) -> None:
    """A REQ that comes twice makes one connection: it is neither accepted anew nor rejected."""
    handshake = probe.accepted()
    channel = handshake.channel
    channel.send(handshake.last_frame)
    channel.pause(probe.patience_ns // 10)
    for message in channel.of_kind(kinds.CM_REJ):
        raise AssertionError(f"the repeated REQ was rejected: {rejection(message)}")
    replies = channel.of_kind(kinds.CM_REP)
    probe.measure(replies=len(replies))
    connections = {(each.fields["local_id"], each.fields["qpn"]) for each in replies}
    require(len(connections) == 1, "the repeated REQ got a REP for a second connection")


@case(Need.ROCE, Need.CM)
def cm_repeated_rep(probe: Probe) -> None:
    """A REP that gets no RTU is sent again."""
    channel, start = probe.accepted().channel, probe.medium.now()
    longest_ns = probe.patience_ns + 4 * _CM_TIMEOUT_NS
    is_repeated = channel.wait(lambda: channel.of_kind(kinds.CM_REP)[1:], longest_ns)
    require(is_repeated, f"with no RTU, the REP was not repeated in {units.duration(longest_ns)}")
    probe.measure(waited_ns=probe.medium.now() - start)


@case(Need.ROCE, Need.CM)
def cm_lost_rtu(probe: Probe) -> None:
    """A request that overtakes the RTU is answered."""
    handshake = probe.accepted()
    link = probe.link(handshake.channel, handshake.manager.private_data)
    link.do([link.request()], "a request before the RTU")


@case(Need.ROCE, Need.CM)
def cm_disconnect(probe: Probe) -> None:
    """A DREQ gets a DREP, with the connection's IDs and the DREQ's transaction ID."""
    (handshake := probe.accepted()).confirm()
    channel = handshake.channel
    channel.pause(probe.patience_ns // 10)
    if handshake.manager.is_closed:
        raise NotApplicable("the server disconnected first")
    if (reply := handshake.disconnect()) is None:
        raise AssertionError(f"no answer to a DREQ in {units.duration(probe.patience_ns)}")
    own_id = channel.of_kind(kinds.CM_REP)[0].fields["local_id"]
    require(reply.fields["local_id"] == own_id, "the DREP has another communication ID than the REP")
    require(
        reply.transaction == handshake.last_transaction, "the DREP has another transaction ID than the DREQ"
    )


@case(Need.ROCE, Need.CM)
def cm_repeated_dreq(probe: Probe) -> None:
    """A DREQ that comes again, as if its DREP was lost, gets another."""
    (handshake := probe.accepted()).confirm()
    channel = handshake.channel
    channel.pause(probe.patience_ns // 10)
    if handshake.disconnect() is None:
        raise NotApplicable("the first DREQ got no DREP; see cm-disconnect")
    channel.messages.clear()
    channel.send(handshake.last_frame)
    is_answered = channel.wait(lambda: channel.of_kind(kinds.CM_DREP), probe.patience_ns)
    require(is_answered, f"no answer to a repeated DREQ in {units.duration(probe.patience_ns)}")
