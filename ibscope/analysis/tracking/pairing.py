"""Pairs directions that no CM exchange introduced, by which responses can answer which requests.

A responder with one candidate left takes it, which may leave another with one. Many QPs share a
starting PSN, so this looks ahead of transport tracking, and pairing_timing.py takes what stays ambiguous.
"""

from typing import NamedTuple

import numpy as np

from ibscope import limits
from ibscope.analysis.arrays import Integers, RecordTable
from ibscope.analysis.tracking import constants as state
from ibscope.analysis.tracking.directions import DirectionTable
from ibscope.analysis.tracking.pairing_fit import fits
from ibscope.analysis.tracking.tables import distinct
from ibscope.decode.batch import Mask
from ibscope.wire.psn import PSN_COUNT, PSN_IN_FLIGHT

_PSN_BITS = 26  # room for three turns in a sort key


class Candidates(NamedTuple):
    """Possible pairs of directions with their grades of fit, sorted by requester."""

    requesters: Integers
    responders: Integers
    grades: Integers

    def where(self, mask: Mask | Integers) -> "Candidates":
        return Candidates(*(column[mask] for column in self))

    def among_free(self, directions: RecordTable) -> "Candidates":
        return self.where(
            (directions["peer"][self.requesters] == 0) & (directions["peer"][self.responders] == 0)
        )


def pair_by_psn(table: DirectionTable, until_frame: int | None = None) -> Candidates:
    """Pair the unpaired directions whose PSNs fit only each other. Return all that were possible.

    With `until_frame`, only those hosts are tried that have a responder from before that frame
    whose responses have doubled since the last try.
    """
    directions, sequences = table.directions[: table.count], table.sequences
    free = np.flatnonzero(directions["peer"] == 0).astype(np.int32)
    due = free[directions["responses"][free] != 0]
    if until_frame is not None:
        responses = directions["responses"][due]
        counts = sequences["count"][responses]
        is_due = (directions["first_frame"][due] <= until_frame) & (
            counts >= sequences["next_attempt"][responses]
        )
        sequences["next_attempt"][responses[is_due]] = 2 * counts[is_due]
        due = due[is_due]
    if not len(due):
        return Candidates(due, due, due)
    hosts = directions["route"][free] + directions["route_back"][free]
    wanted = distinct(directions["route"][due] + directions["route_back"][due])
    free = free[wanted[np.searchsorted(wanted, hosts) % len(wanted)] == hosts]
    requesters, responders = _nearby(table, free)
    found = Candidates(requesters, responders, fits(table, requesters, responders))
    found = _within_networks(found.where(found.grades != state.IMPOSSIBLE), directions)
    requesters, responders, grades = found
    # Where packets are missing, the true requester may seem not to have sent what was answered.
    requests = directions["requests"][requesters]
    is_whole = (
        sequences["count"][requests] == sequences["highest"][requests] - sequences["lowest"][requests] + 1
    )
    sure = found.where(grades >= state.UNPROVEN)
    if is_whole.all():
        _eliminate(sure, directions)
    else:
        _eliminate(found._replace(grades=np.maximum(grades, state.UNPROVEN)), directions)

    # A near miss counts only where nothing that fits competes for either end.
    contested = np.zeros(len(directions), bool)
    rivals = sure.among_free(directions)
    contested[rivals.requesters] = contested[rivals.responders] = True
    near = found.where(grades == state.NEARLY).among_free(directions)
    near.grades[contested[near.requesters] | contested[near.responders]] = state.UNPROVEN
    _eliminate(near, directions)
    return found


def _within_networks(found: Candidates, directions: RecordTable) -> Candidates:
    """Drop the pairs across VLANs or VNIs of any direction that has a candidate in its own."""
    is_inside = directions["network"][found.requesters] == directions["network"][found.responders]
    has_own = np.zeros(len(directions), bool)
    has_own[found.requesters[is_inside]] = has_own[found.responders[is_inside]] = True
    return found.where(is_inside | ~(has_own[found.requesters] | has_own[found.responders]))


def _ranges(starts: Integers, counts: Integers) -> Integers:
    """Return arange(start, start + count) for each start and count, joined into one array."""
    return np.asarray(np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum()))


def _nearby(table: DirectionTable, free: Integers) -> tuple[Integers, Integers]:
    """Pair each requester with the responders whose first PSN it may have sent, unless too many do."""
    directions, sequences = table.directions, table.sequences
    requesters = free[directions["requests"][free] != 0]
    responders = free[directions["responses"][free] != 0]
    routes = np.concatenate([directions["route"][requesters], directions["route_back"][responders]])
    asked, answered = np.split(np.unique(routes, return_inverse=True)[1], [len(requesters)])

    keys = answered << _PSN_BITS | sequences["first"][directions["responses"][responders]]
    keys = np.concatenate([keys - PSN_COUNT, keys, keys + PSN_COUNT])
    order = np.argsort(keys)
    rivals = np.bincount(answered, minlength=len(routes))[asked]
    behind = np.clip(8 * PSN_COUNT // np.maximum(rivals, 1), 1024, PSN_IN_FLIGHT)
    low = sequences["first"][directions["requests"][requesters]] - behind
    high = np.minimum(sequences["reach"][directions["requests"][requesters]], low + PSN_COUNT - 1)
    starts = np.searchsorted(keys[order], asked << _PSN_BITS | low, "left")
    counts = np.searchsorted(keys[order], asked << _PSN_BITS | high, "right") - starts
    counts[np.bincount(asked, counts - 64, len(routes))[asked] > limits.PAIRING_CANDIDATES**2] = 0
    return np.repeat(requesters, counts), np.tile(responders, 3)[order][_ranges(starts, counts)]


def _eliminate(candidates: Candidates, directions: RecordTable) -> None:
    requesters, responders, grades = candidates
    peers, size = directions["peer"], len(directions)
    options = np.bincount(responders, minlength=size)
    # With one option left, the sum of a responder's options' indexes is that option.
    sums = np.bincount(responders, np.arange(len(responders)), size).astype(np.int64)
    claims, choice, claimant = np.zeros((3, size), np.int64)
    changed = np.flatnonzero(options)
    while len(changed := changed[(options[changed] == 1) & (peers[changed] == 0)]):
        wanted = requesters[sums[changed]]
        np.add.at(claims, wanted, 1)
        choice[changed], claimant[wanted] = wanted, changed
        agreed = (claims[wanted] == 1) & (grades[sums[changed]] != state.UNPROVEN)
        agreed &= (choice[wanted] == 0) | (choice[wanted] == changed)
        agreed &= (claimant[changed] == 0) | (claimant[changed] == wanted)
        changed, wanted = changed[agreed], wanted[agreed]
        peers[changed], peers[wanted] = wanted, changed
        taken = distinct(np.concatenate([changed, wanted])).astype(np.int32)
        directions["paired_by"][taken] = state.BY_PSN
        starts = np.searchsorted(requesters, taken, "left")
        gone = _ranges(starts, np.searchsorted(requesters, taken, "right") - starts)
        np.subtract.at(options, responders[gone], 1)
        np.subtract.at(sums, responders[gone], gone)
        changed = distinct(responders[gone])
