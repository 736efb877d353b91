"""Finds the connections of a capture that a log's error lines name."""

import ipaddress
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ibscope.analysis.tracking.flows import FlowTable, addresses

_QP = re.compile(
    r"\b(?:r?qpn?|qp_num|dest_qp_num|remote_?qpn?|local_?qpn?)[ =:#]+(0x[0-9a-f]{1,6}|\d{1,8})\b", re.I
)
_LID = re.compile(r"\b[rd]?lid[ =:]+(0x[0-9a-f]{1,4}|\d{1,5})\b", re.I)
# NCCL prints no space after remoteGids.
_GID = re.compile(r"gids?[ =:]??((?:[0-9a-f]{0,4}:){2,7}(?:[0-9.]{7,15}|[0-9a-f]{0,4}))", re.I)
# A bare address may be a launcher's prefix, so only one that is called a peer's counts.
_PEER = re.compile(r"\b(?:peer|remote|from|to)[ =:]+(\d{1,3}(?:\.\d{1,3}){3}|[0-9a-f:]{3,39})(?![\w.])", re.I)


class Mention(NamedTuple):
    qps: frozenset[int]
    addresses: frozenset[str]
    hints: frozenset[str]  # such as NCCL's peer, whose socket may be on another network


def _normal(candidates: Iterable[str]) -> Iterator[str]:
    for candidate in candidates:
        try:
            address = ipaddress.ip_address(candidate)
        except ValueError:
            continue
        yield str(getattr(address, "ipv4_mapped", None) or address)


def _number(digits: str) -> int:
    return int(digits, 16 if digits.lower().startswith("0x") else 10)


def mention_in(line: str) -> Mention:
    """Return what an error line names, for a program whose format is not known."""
    lids = (str(lid) for lid in map(_number, _LID.findall(line)) if 0 < lid < 0xC000)
    return Mention(
        frozenset(map(_number, _QP.findall(line))),
        frozenset({*_normal(_GID.findall(line)), *lids}),
        frozenset(_normal(_PEER.findall(line))),
    )


def named_flows(flows: FlowTable, mentions: set[Mention]) -> set[int]:
    """A flow is named if it has a line's QPs and addresses, as far as the capture shows its own."""
    directions = flows.directions
    serials = np.flatnonzero(directions["first_frame"])
    used = directions[serials]
    by_key: dict[object, list[tuple[int, set[int], set[str]]]] = {}
    columns = (
        flows.of_direction[serials],
        used["qp"],
        np.where(used["peer"], directions["qp"][used["peer"]], used["source_qp"]),
    )
    for flow, qp, other, *both in zip(
        *(each.tolist() for each in columns),
        addresses(used, "source"),
        addresses(used, "destination"),
        strict=True,
    ):
        entry = flow, {qp, other} - {-1}, {end.removeprefix("::ffff:") for end in both}
        for key in (*entry[1], *entry[2]):
            by_key.setdefault(key, []).append(entry)
    found: set[int] = set()
    for mention in mentions:
        wanted = mention.addresses or frozenset(hint for hint in mention.hints if hint in by_key)
        for key in mention.qps or wanted:
            for flow, qps, ends in by_key.get(key, ()):
                has_qps = not mention.qps or mention.qps <= qps or qps <= mention.qps
                # A line may have both LIDs and GIDs, and a flow has one kind.
                alike = {each for each in wanted if each.isdigit() == min(ends).isdigit()}
                if has_qps and (alike <= ends or ends <= alike) and (mention.qps or qps != {1}):
                    found.add(flow)
    return found
