"""Which ports face each other, and which priority each connection has on their link."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ibscope.analysis.arrays import Integers
from ibscope.analysis.diagnosis.context import RuleContext
from ibscope.analysis.protocols.dcbx.settings import Settings
from ibscope.analysis.tracking.flows import dscp_of, pcp_of
from ibscope.analysis.tracking.tallies import Tally
from ibscope.wire import lldp
from ibscope.wire import numbers as n


@dataclass(slots=True)
class Port:
    """An LLDP port with its latest settings, which it first advertised in frame `since`."""

    mac: int
    chassis: bytes
    name: str
    interface: int  # of the capture
    settings: Settings
    since: int
    last_frame: int = 0
    advertisements: int = 0
    changes: int = 0
    pauses: dict[int, Tally] = field(default_factory=dict)  # that it has sent since, by priority


class Link(NamedTuple):
    ports: tuple[Port, ...]  # one, if the other end is not known

    @property
    def settled(self) -> int:
        """The frame of the last change. Settings that never change held before they were seen, too."""
        return max((port.since for port in self.ports if port.changes), default=0)

    @property
    def lossless(self) -> int | None:
        """The priorities on which either end has PFC. What a lone willing end will do is unknown."""
        known = [port.settings for port in self.ports if port.settings.pfc is not None]
        if len(known) < 2 and all(each.pfc_willing for each in known):
            return None
        return _union(each.pfc or 0 for each in known)

    def priorities(self, applications: Iterable[lldp.Application]) -> int:
        """Return the priorities that the ends give these applications, ignoring a willing CEE end's table."""
        ends = [port.settings for port in self.ports]
        tables = [
            each.applications for each in ends if each.dialect != "CEE" or not each.applications_willing
        ]
        return _union(table.get(each, 0) for each in applications for table in tables)


class Traffic(NamedTuple):
    """The directions that carry RoCE data over one link with one marking."""

    link: Link
    serials: Integers
    is_sure: bool  # that they cross the link: they have the MAC of one of its ends
    pcp: int | None
    dscp: int | None  # RoCE v1 has none

    @property
    def mapped(self) -> int:
        """The priorities to which the application tables map this traffic's DSCP."""
        return 0 if self.dscp is None else self.link.priorities([(lldp.BY_DSCP, self.dscp)])

    @property
    def shown(self) -> int:
        """The priorities that the capture shows for this traffic; 0 if it shows none."""
        return self.mapped | (0 if self.pcp is None else 1 << self.pcp)

    @property
    def possible(self) -> int:
        """The priorities that it may have, if a port trusts the DSCP's top three bits without a table."""
        return self.shown | (0 if self.mapped or self.dscp is None else 1 << (self.dscp >> 3))

    @property
    def advertised(self) -> int:
        return self.link.priorities(lldp.ROCE_V1 if self.dscp is None else lldp.ROCE_V2)

    @property
    def marking(self) -> str:
        parts = (("PCP", self.pcp), ("DSCP", self.dscp))
        return " and ".join(f"{name} {value}" for name, value in parts if value is not None) or "no VLAN tag"


def _union(bitmaps: Iterable[int]) -> int:
    whole = 0
    for bitmap in bitmaps:
        whole |= bitmap
    return whole


def links_of(ports: Iterable[Port]) -> list[Link]:
    """Group ports into links. LLDP crosses no bridge, so an interface's only two ports face each other."""
    heard: dict[int, list[Port]] = {}
    for port in ports:
        heard.setdefault(port.interface, []).append(port)
    links = []
    for group in heard.values():
        is_pair = len(group) == 2 and group[0].chassis != group[1].chassis and group[0].mac != group[1].mac
        links += [Link(tuple(group))] if is_pair else [Link((port,)) for port in group]
    return links


def _has_one_host(macs: Integers) -> bool:
    return any((macs == mac).any(axis=0).all() for mac in macs[:, 0])


def traffic_on(case: RuleContext, links: list[Link], has_one_interface: bool) -> Iterator[Traffic]:
    directions, tracks = case.directions, case.tracks
    serials = np.flatnonzero(
        (directions["carrier"] >= n.ROCE_V1)
        & (directions["source_qp"] < 0)
        & (directions["source_mac"] != 0)
        & (tracks["payload"] > 0)
        & (tracks["marking"] != 0)
    )
    if not len(serials):
        return
    macs = np.stack([directions[f"{end}_mac"][serials] for end in ("source", "destination")])
    # A host's own capture often has only the switch's LLDP, from a MAC that no data has.
    is_only_link = len(links) == 1 and has_one_interface and _has_one_host(macs)
    is_v1 = directions["carrier"][serials] == n.ROCE_V1
    markings = tracks["marking"][serials].astype(np.int64)
    markings = np.where(is_v1, markings & ~0xFF, markings)  # the low bit now says that there is a DSCP
    for link in links:
        is_own = np.isin(macs, np.array([port.mac for port in link.ports], np.uint64)).any(axis=0)
        is_sure = bool(is_own.any())
        crosses = (is_own if is_sure else is_only_link) & (directions["first_frame"][serials] > link.settled)
        for marking in np.unique(markings[crosses]).tolist():
            chosen = serials[crosses & (markings == marking)]
            yield Traffic(link, chosen, is_sure, pcp_of(marking), dscp_of(marking) if marking & 1 else None)
