"""Finds the connections that a job's error lines name, as NCCL and UCX print them."""

import ipaddress
import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ibscope.analysis.tracking.flows import FlowTable, addresses
from ibscope.errors import IbscopeError

_LONGEST_LINE = 4096
_IS_ERROR = re.compile(r"warn|error|fail|exceeded|completion|status[ =]|wqe\[", re.I)
_QP = re.compile(
    r"\b(?:r?qpn?|qp_num|dest_qp_num|remote_?qpn?|local_?qpn?)[ =:#]+(0x[0-9a-f]{1,6}|\d{1,8})\b", re.I
)
_LID = re.compile(r"\b[rd]?lid[ =:]+(0x[0-9a-f]{1,4}|\d{1,5})\b", re.I)
# NCCL prints no space after remoteGids.
_GID = re.compile(r"gids?[ =:]??((?:[0-9a-f]{0,4}:){2,7}(?:[0-9.]{7,15}|[0-9a-f]{0,4}))", re.I)
_IP = re.compile(
    r"(?<![\w.:])(\d{1,3}(?:\.\d{1,3}){3}|[0-9a-f]{1,4}(?::[0-9a-f]{0,4}){2,7})(?![\w.]|:[:\da-f]{6})", re.I
)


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


def read_log(path: str | os.PathLike[str]) -> set[Mention]:
    mentions = set()
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            while line := file.readline(_LONGEST_LINE):
                if _IS_ERROR.search(line):
                    named = {
                        *_normal(_GID.findall(line)),
                        *(str(_number(lid)) for lid in _LID.findall(line) if _number(lid)),
                    }
                    mentions.add(
                        Mention(
                            frozenset(map(_number, _QP.findall(line))),
                            frozenset(named),
                            frozenset(_normal(_IP.findall(line))),
                        )
                    )
    except OSError as error:
        raise IbscopeError(f"{os.fspath(path)}: {error.strerror}") from None
    return {mention for mention in mentions if any(mention)}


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
                if has_qps and (wanted <= ends or ends <= wanted) and (mention.qps or qps != {1}):
                    found.add(flow)
    return found
