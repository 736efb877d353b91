"""Reads a hosts file, which gives addresses their names and ranks."""

import ipaddress
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from ibscope.analysis.performance.collectives.results import Steps
from ibscope.errors import IbscopeError

_LARGEST_FILE = 16 << 20
_RANK = re.compile(r"(?:rank=?)?(\d{1,9})", re.ASCII | re.IGNORECASE)


class HostName(NamedTuple):
    name: str | None = None
    rank: int | None = None


HostNames: TypeAlias = Mapping[str, HostName]


def _address(word: str) -> str | None:
    """Return the word as ibscope spells an address, or None if it is none."""
    try:
        address = ipaddress.ip_address(word.partition("%")[0])
    except ValueError:
        return None
    return str(getattr(address, "ipv4_mapped", None) or address)


def read_host_names(path: str | os.PathLike[str]) -> HostNames:
    """Each line has an address or a LID, a name and perhaps a rank, so /etc/hosts will do."""
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            text = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise IbscopeError(f"{path}: {error.strerror}") from None
    if len(text) > _LARGEST_FILE:
        raise IbscopeError(f"{path}: a hosts file may have at most {_LARGEST_FILE >> 20} MiB")
    names: dict[str, HostName] = {}
    for number, line in enumerate(text.split("\n"), 1):
        if not (words := line.partition("#")[0].replace(",", " ").split()):
            continue
        first, *rest = words
        address = str(int(first)) if re.fullmatch(r"\d{1,5}", first, re.ASCII) else _address(first)
        if address is None or not rest or any(map(_address, rest)):
            raise IbscopeError(
                f"{path}, line {number}: write an address, a name and a rank: 192.0.2.1 gpu1 0"
            )
        name, *rest = rest
        rank = next((int(found[1]) for word in rest if (found := _RANK.fullmatch(word))), None)
        names.setdefault(address, HostName(name, rank))
    return names


def with_names(steps: Steps, names: HostNames) -> Steps:
    known = (names.get(host.address, HostName()) for host in steps.hosts)
    hosts = [
        replace(host, name=name, rank=rank) for host, (name, rank) in zip(steps.hosts, known, strict=True)
    ]
    return replace(steps, hosts=hosts)
