"""The steps of a pair of interfaces, in words."""

from collections.abc import Iterator
from typing import NamedTuple

from ibscope.analysis.protocols.ipoib import control
from ibscope.analysis.protocols.ipoib.peers import Peers
from ibscope.analysis.protocols.ipoib.rules import group_name
from ibscope.analysis.protocols.ipoib.subnet import Interface, Join, PathQuery
from ibscope.analysis.tracking.tallies import Tally
from ibscope.wire import groups, mad

_WORDS = {
    control.ASKS: "asks who has {}",
    control.ANSWERS: "answers that it has {}",
    control.REQUESTS: "asks to connect, taking IP packets of {} bytes",
    control.ACCEPTS: "accepts, taking IP packets of {} bytes",
    control.REJECTS: "rejects the connection: {}",
    control.CONFIRMS: "confirms the connection",
    control.CLOSES: "closes the connection",
}
_KINDS = {control.ASKS: "resolve", control.ANSWERS: "resolve"}


class Step(NamedTuple):
    """One step of a pair's story. Its repeats are counted, and their first frames are kept."""

    frames: list[int]
    kind: str  # join, resolve, path, connect or data
    words: str
    repeats: int


def _steps(kind: str, *parts: tuple[Tally, str]) -> Iterator[Step]:
    return (Step(tally.frames, kind, words, tally.count) for tally, words in parts if tally.count)


def join_steps(interface: Interface, mgid: bytes, join: Join) -> Iterator[Step]:
    who, group = interface.name, group_name(mgid)
    return _steps(
        "join",
        (join.requests, f"{who} asks to join {group}"),
        (join.grants, f"The SA admits {who} to {group}"),
        (join.refusals, f"The SA refuses {who} {group}: {mad.status_name(mad.SA, join.status)}"),
        (join.leaves, f"{who} leaves {group}"),
    )


def _path_steps(who: str, whom: str, query: PathQuery) -> Iterator[Step]:
    return _steps(
        "path",
        (query.requests, f"{who} asks for the path to {whom}"),
        (
            query.answers,
            f"The SA gives the path to {whom}: LID {query.lid}, SL {query.sl}, MTU {query.mtu or '?'}",
        ),
        (query.refusals, f"The SA gives no path to {whom}: {mad.status_name(mad.SA, query.status)}"),
    )


def pair_steps(peers: Peers) -> Iterator[Step]:
    for sender, kind, detail, tally in peers.steps:
        words = f"{sender.name} {_WORDS[kind].format(detail)}"
        yield from _steps(_KINDS.get(kind, "connect"), (tally, words))
    for sender, query in peers.paths:
        yield from _path_steps(sender.name, peers.other(sender).name, query)
    for sender, is_connected, packets in peers.packets:
        how = "over a connection" if is_connected else "in datagrams"
        words = f"{sender.name} sends IP {how}, up to {packets.largest - groups.ENCAPSULATION_SIZE:,} bytes"
        yield Step([packets.first_frame], "data", words, packets.count)
