"""The rules for the findings ipoib-join-failed and ipoib-mtu-mismatch."""

from collections.abc import Iterator

from ibscope.analysis.diagnosis.context import at_frames, finding
from ibscope.analysis.diagnosis.findings import CERTAIN, ERROR, LIKELY, NOTE, WARNING, Finding, as_consequence
from ibscope.analysis.protocols.ipoib.peers import CONNECTED, DATAGRAM, MIXED, Peers
from ibscope.analysis.protocols.ipoib.subnet import Interface, Join, Subnet
from ibscope.decode import text
from ibscope.units import times
from ibscope.wire import groups, mad

JOIN_FAILED, MTU_MISMATCH = "ipoib-join-failed", "ipoib-mtu-mismatch"
_SYMPTOMS = ("mad-error", "mad-unanswered")
_RECEIVING = 0x3  # in a join state: a full member or a non-member, and not one that only sends
_REFUSED = (
    "The subnet manager's log says why. Check that the port is in the partition, that the partition has the"
    " ipoib flag, and that the group's MTU and rate are not above the port's (partitions.conf, saquery -g,"
    " ibv_devinfo)."
)
_UNANSWERED = "Check that a subnet manager is master, and that the port has its LID (sminfo, ibstat)."
_ONE_MTU = (
    "Every group of a partition must have the broadcast group's MTU. Set it in the subnet manager's"
    " partitions.conf, and restart IPoIB on the hosts that joined under the old one."
)


def group_name(mgid: bytes) -> str:
    return "the broadcast group" if groups.is_broadcast(mgid) else f"group {groups.group_of(mgid)}"


def _mismatch(
    severity: str, frames: list[int], summary: str, advice: str, confidence: str = CERTAIN
) -> Finding:
    return finding(MTU_MISMATCH, severity, None, at_frames(*frames), summary, advice, confidence=confidence)


def _failure(interface: Interface, mgid: bytes, join: Join) -> Finding:
    is_broadcast, is_refused = groups.is_broadcast(mgid), bool(join.refusals.count)
    if join.last_grant > join.last_failure or (is_broadcast and interface.last_sent > join.last_failure):
        severity, outcome = NOTE, "It succeeded later."
    elif is_broadcast:
        severity, outcome = ERROR, "Without that group its IPoIB interface stays down."
    elif join.status == mad.TOO_FEW_COMPONENTS:
        # Some hosts join as full members to send, and leave out what would create the group.
        severity, outcome = (
            NOTE,
            "The group does not exist, and it did not ask to create it, as a sender need not.",
        )
    elif join.state & _RECEIVING:
        severity, outcome = WARNING, "It gets none of that group's packets."
    else:
        severity, outcome = NOTE, "It wanted only to send, which can fail just because nobody listens."
    what = f"{group_name(mgid)} ({text.ipv6(mgid)})"
    if is_refused:
        status = mad.status_name(mad.SA, join.status)
        summary = (
            f"{interface.name} asked to join {what}, and was refused {times(join.refusals.count)}: {status}."
        )
    else:
        summary = f"{interface.name} asked again and again to join {what}, with no answer."
    return finding(
        JOIN_FAILED,
        severity,
        None,
        at_frames(
            *sorted(join.requests.frames + join.refusals.frames),
            count=join.refusals.count or join.requests.count,
        ),
        f"{summary} {outcome}",
        _REFUSED if is_refused else _UNANSWERED,
        confidence=CERTAIN if is_refused else LIKELY,
        details={"port_gid": interface.gid, "mgid": text.ipv6(mgid), "status": join.status or None},
    )


def failed_joins(subnet: Subnet) -> Iterator[Finding]:
    for (gid, mgid), join in subnet.joins.items():
        if not join.last_failure:
            continue
        interface, group = subnet.interface((gid, groups.partition_of(mgid))), subnet.groups.get(mgid)
        found = _failure(interface, mgid, join)
        is_known = group and group.mtu and not group.has_resized and join.demanded_mtu and join.refusals.count
        if group and is_known and group.mtu != join.demanded_mtu:
            summary = (
                f"{interface.name} was refused {group_name(mgid)}: it asked for an MTU of"
                f" {join.demanded_mtu}, and the group has {group.mtu}."
            )
            yield _mismatch(found.severity, [group.frame, *found.frames], summary, _ONE_MTU, LIKELY)
            found = as_consequence(found, MTU_MISMATCH)
        yield found


def group_mtus(subnet: Subnet) -> Iterator[Finding]:
    for mgid, group in subnet.groups.items():
        broadcast = subnet.broadcast(groups.partition_of(mgid))
        if broadcast and group.mtu and not group.has_resized and group.mtu != broadcast.mtu:
            summary = (
                f"The MTU of {group_name(mgid)} is {group.mtu}, but the broadcast group's is {broadcast.mtu}."
            )
            yield _mismatch(WARNING, [broadcast.frame, group.frame], summary, _ONE_MTU)
    for (key, mgid), packets in subnet.multicast.items():
        known = subnet.groups.get(mgid)
        limit = known if known and known.mtu else subnet.broadcast(groups.partition_of(mgid))
        if limit and limit.mtu and not limit.has_resized and packets.largest > limit.mtu:
            yield _mismatch(
                WARNING,
                [limit.frame, packets.largest_frame],
                f"{subnet.interface(key).name} sent {packets.largest:,} bytes to {group_name(mgid)}, whose"
                f" MTU is {limit.mtu}.",
                "Multicast is always sent as datagrams, so it is limited to the group's MTU even in connected"
                " mode. Lower the sender's MTU, or give its multicast route one.",
            )


def peer_mtus(subnet: Subnet, peers: Peers) -> Iterator[Finding]:
    broadcast = subnet.broadcast(peers.a.key[1])
    if broadcast and broadcast.mtu and peers.mode in (DATAGRAM, MIXED):
        for sender, query in peers.paths:
            if query.mtu and query.mtu < broadcast.mtu:
                yield _mismatch(
                    WARNING,
                    [broadcast.frame, query.frame],
                    f"The broadcast group's MTU is {broadcast.mtu}, but the path from {sender.name} to"
                    f" {peers.other(sender).name} carries only {query.mtu}, so datagrams with more than"
                    f" {query.mtu - groups.ENCAPSULATION_SIZE} bytes of IP cannot pass.",
                    "Find the link with the small MTU (ibtracert, then NeighborMTU in smpquery portinfo), or"
                    " lower the partition's MTU. If the interfaces are set low enough already, nothing is"
                    " lost.",
                    LIKELY,
                )
    for sender, is_connected, packets in peers.packets:
        receiver = peers.other(sender)
        if is_connected and not receiver.has_resized:
            limit, frame, whose = receiver.receive_size, receiver.receive_frame, "its receive size"
        elif not is_connected and broadcast:
            limit, frame, whose = broadcast.mtu, broadcast.frame, "the broadcast group's MTU"
        else:
            continue
        if limit and packets.largest > limit:
            yield _mismatch(
                WARNING,
                [frame, packets.largest_frame],
                f"{sender.name} sent {packets.largest:,} bytes to {receiver.name}, above {whose} of"
                f" {limit:,}.",
                "The receiver has no buffer for so much. Give both interfaces the same MTU.",
            )
    sizes = [each.receive_size for each in peers.ends if each.receive_size]
    if peers.mode == CONNECTED and len(set(sizes)) == 2:
        ours, theirs = (max(each - groups.ENCAPSULATION_SIZE, 0) for each in sizes)
        yield _mismatch(
            NOTE,
            [each.receive_frame for each in peers.ends],
            f"In connected mode {peers.a.name} takes IP packets of {ours:,} bytes, but {peers.names[1]} of"
            f" {theirs:,}.",
            "The sender keeps to the lower. Linux drops a packet that is too large, and then lowers the"
            " route's MTU.",
        )


def in_context(findings: list[Finding], subnet: Subnet) -> list[Finding]:
    """Mark the MAD findings about a failed join as consequences of that failure."""
    failed = [join for join in subnet.joins.values() if join.last_failure]
    frames = {frame for join in failed for frame in (*join.requests.frames, *join.refusals.frames)}
    return [
        (
            as_consequence(each, JOIN_FAILED)
            if each.code in _SYMPTOMS and each.frames and frames.issuperset(each.frames)
            else each
        )
        for each in findings
    ]
