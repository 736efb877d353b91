"""What the rules have to go by: a finished tracker, its tallies, and ways to name what they speak of."""

from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from ibscope.analysis.diagnosis.episodes.cause import Statement
from ibscope.analysis.diagnosis.episodes.explainer import Explainer
from ibscope.analysis.diagnosis.episodes.verdicts import Verdicts
from ibscope.analysis.diagnosis.findings import Finding, Unjudged
from ibscope.analysis.tracking import constants as state
from ibscope.analysis.tracking.flows import FlowTable, addresses
from ibscope.analysis.tracking.tallies import Tallies, Tally
from ibscope.decode import text
from ibscope.wire import numbers as n
from ibscope.wire.psn import PSN_COUNT

if TYPE_CHECKING:
    from ibscope.analysis.diagnosis.observers import Observers
    from ibscope.analysis.diagnosis.quality import Quality
    from ibscope.analysis.diagnosis.surroundings import Surroundings
    from ibscope.analysis.performance.summary import Performance

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Route:
    """All that went from one address to another, on one carrier."""

    serials: Any
    last_frame: int
    last_time: int
    cnps: int
    largest_passed: int
    largest_response: int
    p_keys: frozenset[int]
    # Of the directions that could not be paired, and so may belong to any connection
    strays: list[int]  # the connected ones
    has_stray_requests: bool
    has_stray_responses: bool
    stray_naks: int


class RuleContext:
    """A direction is known by its serial, the row that it has in `directions` and `tracks`."""

    quality: "Quality"  # what the capture itself lacks; the survey sets it before any rule runs
    surroundings: "Surroundings"  # likewise
    performance: "Performance"  # likewise

    def __init__(
        self,
        flows: FlowTable,
        tallies: Tallies,
        observers: "Observers",
        end_time: int,
        explainer: Explainer,
        has_pfc: bool,
    ) -> None:
        self.has_pfc = has_pfc
        self.unjudged: list[Unjudged] = []  # any rule may add to it
        self.verdicts = Verdicts(explainer, self)
        self._results: dict[Callable[[RuleContext], Any], Any] = {}
        self.observers = observers
        self.end_time = end_time  # of the capture
        self.flows = flows
        self.tallies = tallies
        self.tracker = flows.tracker
        self.directions = flows.directions
        self.tracks = self.tracker.transport.tracks[: len(self.directions)]
        self.windows = self.tracker.transport.windows[: 2 * len(self.directions) : 2]
        self.used = np.flatnonzero(self.directions["first_frame"])
        self.is_reliable = np.isin(self.directions["opcode"] >> 5, (n.TRANSPORT_RC, n.TRANSPORT_XRC))
        # Those with packets of their own that go the other way.
        self.peers = np.where(
            self.directions["first_frame"][self.directions["peer"]], self.directions["peer"], 0
        )
        self.route = cache(self._route)

    def _address(self, serial: int, end: str) -> str:
        [address] = addresses(self.directions[serial : serial + 1], end)
        return f"LID {address}" if address.isdigit() else address

    def sender(self, serial: int) -> str:
        return self._address(serial, "source")

    def receiver(self, serial: int) -> str:
        return self._address(serial, "destination")

    def is_infiniband(self, serial: int) -> bool:
        """Whether it is on a native link, with or without a GRH."""
        return bool(self.directions["carrier"][serial] < n.ROCE_V1)

    def sends_as(self, mac: int) -> str | None:
        """The address that a MAC's packets come from, if there is only one. The MAC may be a router's."""
        senders = self.directions[self.used[self.directions["source_mac"][self.used] == mac]]
        hosts = {each.removeprefix("::ffff:") for each in addresses(senders, "source")} if mac else set()
        return hosts.pop() if len(hosts) == 1 else None

    def port(self, mac: int) -> str:
        """A MAC, with the address that it sends as."""
        host = self.sends_as(mac)
        return text.mac(mac) + (f" (which sends as {host})" if host else "")

    def flow(self, serial: int) -> int | None:
        return int(self.flows.of_direction[serial]) or None

    def is_closed(self, serial: int) -> bool:
        """Whether CM took its connection down."""
        setup = self.tracker.manager.connection_of(serial)
        return bool(setup and setup.closing_frame)

    def messages(self, serial: int) -> int:
        return sum(self.tracks[["sends", "writes", "reads", "atomics"]][serial].tolist())

    def once(self, compute: "Callable[[RuleContext], _Result]") -> _Result:
        """The result of a function of this context, computed the first time that it is asked for."""
        if compute not in self._results:
            self._results[compute] = compute(self)
        return cast(_Result, self._results[compute])

    def hop_limit(self, serial: int) -> int:
        """The TTL or hop limit of a direction's first packet."""
        return int(self.directions["hop_limit"][serial])

    def follows_reuse(self, serial: int, psn: int) -> bool:
        """Whether trouble with this PSN is what the last request on a used PSN led to."""
        reused = int(self.tracks["reused_psn"][serial])
        responses = -(
            -int(self.tracks["read_length"][serial]) // (int(self.tracks["mtu"][serial]) or n.SMALLEST_MTU)
        )
        return reused > 0 and (psn - reused) % PSN_COUNT <= max(responses, 1)

    def forth(self, serial: int) -> Route:
        return self.route(int(self.directions["route"][serial]))

    def back(self, serial: int) -> Route:
        return self.route(int(self.directions["route_back"][serial]))

    @cached_property
    def _by_route(self) -> tuple[Any, Any]:
        serials = self.used[np.argsort(self.directions["route"][self.used], kind="stable")]
        return serials, self.directions["route"][serials]

    def _route(self, route: int) -> Route:
        ordered, routes = self._by_route
        serials = ordered[
            routes.searchsorted(np.uint64(route)) : routes.searchsorted(np.uint64(route), "right")
        ]
        directions, tracks = self.directions[serials], self.tracks[serials]
        is_stray = directions["peer"] == 0
        return Route(
            serials,
            int(tracks["last_frame"].max(initial=0)),
            int(tracks["last_time"].max(initial=0)),
            int(tracks["notifications"].sum()),
            int(tracks["largest_passed"].max(initial=0)),
            int(tracks["largest_response"].max(initial=0)),
            frozenset(tracks["p_key"][tracks["marking"] != 0].tolist()),
            serials[is_stray & self.is_reliable[serials]].tolist(),
            bool(directions["requests"][is_stray].any()),
            bool(directions["responses"][is_stray].any()),
            int(tracks["naks"][is_stray].sum()),
        )

    def unpaired_responder(self, serial: int, among: Container[int]) -> int:
        """The direction that probably answers this one, of some whose answers fit no request; else 0.

        That is its peer, or the first between the same hosts that was active when it began.
        """
        if peer := int(self.peers[serial]):
            return peer if peer in among else 0
        firsts = self.directions["first_frame"]
        later = (
            each
            for each in self.back(serial).strays[: state.SLACK]
            if each in among and self.tracks["last_frame"][each] > firsts[serial] - state.SLACK
        )
        return min(later, key=lambda each: firsts[each], default=0)

    def may_have_unseen_naks(self, serial: int) -> bool:
        """Whether NAKs that could not be tied to their requester may be this one's."""
        peer = self.peers[serial]
        return bool(self.tracks["stray_naks"][peer] if peer else self.back(serial).stray_naks)


def finding(
    code: str, severity: str, flow: int | None, tally: Tally, summary: str, advice: str, **more: Any
) -> Finding:
    more.setdefault("count", tally.count)
    return Finding(
        code=code,
        severity=severity,
        flow=flow,
        frames=tuple(sorted(tally.frames)),
        summary=summary,
        advice=advice,
        stalled_ns=tally.stalled,
        repeated_bytes=tally.bytes,
        **more,
    )


def stated(
    code: str, severity: str, flow: int | None, tally: Tally, words: Statement, confidence: str
) -> Finding:
    """A finding in a cause's words, for a rule that judges without an episode."""
    tally.add(words.frames, 0)
    return finding(
        code,
        severity,
        flow,
        tally,
        words.summary,
        words.advice,
        status=words.status,
        confidence=confidence,
        details=words.details or {},
    )


def at_frames(*frames: int, count: int = 1) -> Tally:
    tally = Tally()
    tally.add(map(int, frames), count)
    return tally
