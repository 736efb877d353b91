"""The hot loop that merges the points' sightings by time, and gathers those of each transmission.

Sightings wait in a ring, chained by key. The oldest is matched when the ring is full, so memory is fixed.
"""

from typing import Any

import cython
import numpy as np

if not cython.compiled:
    from ibscope.analysis.joining import constants as col
    from ibscope.analysis.joining.loss_outcomes import LossOutcomes
    from ibscope.analysis.tracking import constants as state
    from ibscope.native import Flag, Longs, i64, longs_of

_SEQUENCE_BITS = cython.declare(i64, 0xFFFFFFFF)
_SOONEST_RETRY_NS = cython.declare(i64, 1_000_000)  # of a datagram. A first packet is often slow, but less
_MOST_SUSPECTS = 1 << 18


@cython.final
@cython.cclass
class Matcher:
    """Matches packets across points. When `run` names a point, fill `blocks[point]` and call `give`."""

    blocks = cython.declare(object, visibility="readonly")
    delays = cython.declare(object, visibility="readonly")
    line_count = cython.declare(i64, visibility="readonly")
    owned: list[Any]
    outcomes: LossOutcomes
    paths: Longs
    stops: Longs
    legs: Longs
    lines: Longs
    places: Longs
    first_place: Longs
    spans: Longs
    first_span: Longs
    biases: Longs
    staged: Longs
    taken: Longs
    sizes: Longs
    ring: Longs
    buckets: Longs
    histograms: Longs
    found: Longs
    mates: Longs
    points: i64
    capacity: i64
    admitted: i64
    finished: i64
    reach: i64
    doubt: i64
    since: i64
    most_lines: i64

    def __init__(self, paths: Any, timing: Any, lines: Any, since: int) -> None:
        """Prepare the tables. Transmissions of traced paths go to `lines`, from the time `since` on."""
        self.points, self.capacity = len(paths.places), timing.window
        self.reach, self.doubt, self.since, self.most_lines = (
            timing.reach,
            timing.doubt,
            since,
            len(lines) - 1,
        )
        self.admitted = self.finished = self.line_count = 0
        self.owned = []
        self.outcomes = LossOutcomes(
            paths.table, paths.stops, paths.legs, lines, min(4 * timing.window, _MOST_SUSPECTS)
        )
        self.paths, self.stops = self._own(paths.table), self._own(paths.stops)
        self.legs, self.lines, self.biases = self._own(paths.legs), self._own(lines), self._own(timing.biases)
        self.places = self._own(np.concatenate(paths.places))
        self.first_place = self._own(np.cumsum([0, *map(len, paths.places)]))
        self.spans = self._own(np.concatenate(timing.spans))
        self.first_span = self._own(np.cumsum([0, *map(len, timing.spans)]))
        self.blocks = np.zeros((self.points, col.BLOCK_ROWS, col.WIDTH), np.int64)
        self.delays = np.zeros((self.points, self.points, col.DELAY_BUCKETS), np.int64)
        self.staged, self.histograms = self._own(self.blocks), self._own(self.delays)
        self.taken = self._own(np.zeros(self.points, np.int64))
        self.sizes = self._own(np.zeros(self.points, np.int64))
        self.ring = self._own(np.zeros((self.capacity, col.WAITING_WIDTH), np.int64))
        self.buckets = self._own(np.full(2 * self.capacity, -1, np.int64))
        self.found = self._own(np.zeros(self.points, np.int64))
        self.mates = self._own(np.zeros(col.MOST_MATES * self.points, np.int64))

    @cython.cfunc
    def _own(self, array: Any) -> Longs:
        self.owned.append(array)
        return longs_of(array)

    def give(self, point: i64, count: i64) -> None:
        """Announce that the point's block has `count` new sightings; 0 says that it has no more."""
        self.taken[point], self.sizes[point] = 0, count or -1

    def run(self) -> i64:
        """Returns a point whose block is used up, or -1 once all is matched."""
        wanted: i64
        with cython.nogil:
            wanted = self._merge()
            while wanted < 0 and self.finished < self.admitted:
                self._match_oldest()
        if wanted < 0:
            self.outcomes.finish()
        return wanted

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _merge(self) -> i64:
        point: i64
        while True:
            earliest: i64 = -1
            chosen: i64 = -1
            for point in range(self.points):
                if self.taken[point] == self.sizes[point]:
                    return point
                at: i64 = (point * col.BLOCK_ROWS + self.taken[point]) * col.WIDTH
                if self.sizes[point] > 0 and (chosen < 0 or self.staged[at] < self.staged[earliest]):
                    earliest, chosen = at, point
            if chosen < 0:
                return -1
            self.taken[chosen] += 1
            self._admit(chosen, earliest)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _admit(self, point: i64, at: i64) -> cython.void:
        place: i64 = self.places[self.first_place[point] + (self.staged[at + col.WHO] >> 32)]
        if place < 0:
            return
        if self.admitted - self.finished == self.capacity:
            self._match_oldest()
        ring: Longs = self.ring
        row: i64 = self._row(self.admitted)
        ring[row + col.TIME], ring[row + col.KEY] = self.staged[at + col.TIME], self.staged[at + col.KEY]
        ring[row + col.WHO] = self.staged[at + col.WHO] & _SEQUENCE_BITS
        ring[row + col.ABOUT], ring[row + col.NEXT] = self.staged[at + col.ABOUT], -1
        ring[row + col.PATH], ring[row + col.PLACE] = place // col.MOST_POINTS, place % col.MOST_POINTS
        bucket: i64 = ring[row + col.KEY] >> 24 & 2 * self.capacity - 1
        if self.buckets[bucket] >= self.finished:
            ring[self._row(self.buckets[bucket]) + col.NEXT] = row
        self.buckets[bucket] = self.admitted
        self.admitted += 1

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _row(self, number: i64) -> i64:
        return (number & self.capacity - 1) * col.WAITING_WIDTH

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _match_oldest(self) -> cython.void:
        ring: Longs = self.ring
        row: i64 = self._row(self.finished)
        self.finished += 1
        here: i64 = ring[row + col.PLACE]
        if here < 0:
            return
        own: i64 = ring[row + col.PATH] * col.PATH_WIDTH
        length: i64 = self.paths[own + col.LENGTH]
        count: i64 = 0
        steps: i64 = 0
        other: i64 = ring[row + col.NEXT]
        while other >= 0 and steps < col.MOST_MATES * length:
            is_same: Flag = (
                ring[other + col.KEY] == ring[row + col.KEY]
                and ring[other + col.PATH] == ring[row + col.PATH]
            )
            if is_same and ring[other + col.TIME] - ring[row + col.TIME] <= self.reach:
                self.mates[count] = other
                count += 1
            other, steps = ring[other + col.NEXT], steps + 1
        self._claim(own, here, row, count)
        place: i64
        nearest: i64 = here
        for place in range(here + 1, length):
            if self._claim(own, place, self._partner(own, nearest, place, count, other < 0), count):
                nearest = place
        nearest = here
        for place in range(here - 1, -1, -1):
            if self._claim(own, place, self._partner(own, nearest, place, count, other < 0), count):
                nearest = place
        self._account(ring[row + col.PATH], length)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _claim(self, own: i64, place: i64, row: i64, count: i64) -> Flag:
        """Take a sighting, and its mirror copy, for this transmission. Return whether there is one."""
        ring: Longs = self.ring
        self.found[place] = row
        if row < 0:
            return False
        ring[row + col.PLACE] = -1
        index: i64
        for index in range(count if self._stop(own, place, col.COPY_NS) else 0):
            other: i64 = self.mates[index]
            if ring[other + col.PLACE] == place:
                if ring[other + col.TIME] - ring[row + col.TIME] < self._stop(own, place, col.COPY_NS):
                    ring[other + col.PLACE] = -1
                break
        return True

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _partner(self, own: i64, here: i64, there: i64, count: i64, sees_all: Flag) -> i64:
        """Return the ring row of the same transmission at the place `there`, or -1.

        Retransmissions pair off in order. If `there` has fewer, their times say which are missing.
        """
        ring: Longs = self.ring
        row: i64 = self.found[here]
        partner: i64 = -1
        rival: i64 = -1
        theirs: i64 = 0
        ours: i64 = 0
        index: i64
        for index in range(count - 1, -1, -1):
            if ring[self.mates[index] + col.PLACE] == there:
                partner, theirs = self.mates[index], theirs + 1
            elif ring[self.mates[index] + col.PLACE] == here:
                rival, ours = self.mates[index], ours + 1
        if partner < 0:
            return -1
        is_datagram: Flag = ring[row + col.ABOUT] & col.KIND == col.LOOSE
        if ring[partner + col.TIME] - ring[row + col.TIME] > max(
            2 * self.doubt, _SOONEST_RETRY_NS * is_datagram
        ):
            # It is a later round if the capture there had not begun, or the one here had stopped.
            due: i64 = ring[row + col.TIME] + self.doubt
            left: i64 = ring[partner + col.TIME] - self.doubt
            if not self._covers(own, there, due, due) or not self._covers(own, here, left, left):
                return -1
        if rival < 0:
            return partner
        theirs = (theirs + 1) >> 1 if self._stop(own, there, col.COPY_NS) == state.MIRROR_NS else theirs
        ours = (ours + 1) >> 1 if self._stop(own, here, col.COPY_NS) == state.MIRROR_NS else ours
        if sees_all and theirs > ours:
            return partner
        delay: i64 = self.legs[self._leg(own, min(here, there), max(here, there)) + col.RECENT]
        sent: i64 = ring[partner + col.TIME] - (delay if here < there else -delay)
        return -1 if sent - ring[row + col.TIME] > ring[rival + col.TIME] - sent else partner

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _account(self, path: i64, length: i64) -> cython.void:
        ring: Longs = self.ring
        own: i64 = path * col.PATH_WIDTH
        first: i64 = -1
        last: i64 = -1
        place: i64
        earlier: i64
        for place in range(length):
            if self.found[place] < 0:
                continue
            for earlier in range(place):
                if self.found[earlier] >= 0:
                    self._cross(own, earlier, place, earlier == last)
                elif earlier > last and self._was_watching(own, earlier, place):
                    self.stops[
                        (self.paths[own + col.FIRST_STOP] + earlier) * col.STOP_WIDTH + col.MISSED
                    ] += 1
            is_best: Flag = first < 0 or ring[self.found[first] + col.ABOUT] & col.UNREAD != 0
            first, last = place if is_best else first, place
        leg: i64 = -1
        blind: i64 = 0
        for place in range(length - 1, last, -1):
            if self._was_watching(own, place, last):
                leg, blind = (
                    self._leg(own, last, place) // col.LEG_WIDTH,
                    blind | cython.cast(i64, 1) << place,
                )
        row: i64 = self.found[last]
        # The frame is that of the last point to see it; only the first can tell that the sender went back.
        about: i64 = ring[row + col.ABOUT] & ~0xFF | ring[self.found[first] + col.ABOUT] & 0xFF
        line: i64 = self._trace(path, about, leg) if self.paths[own + col.IS_TRACED] else -1
        self.outcomes.follow(path, ring[row + col.WHO], about, ring[row + col.TIME], leg, blind, line)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _cross(self, own: i64, start: i64, end: i64, is_direct: Flag) -> cython.void:
        """Count a packet's passage over a leg. `is_direct` says that no point in between saw it."""
        legs: Longs = self.legs
        leg: i64 = self._leg(own, start, end)
        time: i64 = self.ring[self.found[start] + col.TIME]
        delay: i64 = self.ring[self.found[end] + col.TIME] - time
        is_first: Flag = not legs[leg + col.FRAME_BEFORE]
        legs[leg + col.QUICKEST] = delay if is_first else min(delay, legs[leg + col.QUICKEST])
        legs[leg + col.SLOWEST] = delay if is_first else max(delay, legs[leg + col.SLOWEST])
        before: i64 = self.ring[self.found[start] + col.ABOUT]
        after: i64 = self.ring[self.found[end] + col.ABOUT]
        if is_first or not (before | after) & col.REPEAT:  # a repeat may have been paired with another round
            legs[leg + col.RECENT] = delay
        frame: i64 = before >> col.FRAME_SHIFT
        is_swapped: Flag = (frame > legs[leg + col.FRAME_BEFORE]) != (
            after >> col.FRAME_SHIFT > legs[leg + col.FRAME_AFTER]
        )
        legs[leg + col.FRAME_BEFORE], legs[leg + col.FRAME_AFTER] = frame, after >> col.FRAME_SHIFT
        legs[leg + col.RESIZED] += (before ^ after) >> col.OPCODE_SHIFT & 0xFF != 0
        if not is_direct:
            return
        legs[leg + col.MATCHED] += 1
        legs[leg + col.CE_MARKED] += after & ~before & col.MARKED != 0
        if is_swapped:
            legs[leg + col.REORDERED] += 1
            legs[leg + col.REORDERED + 1] = legs[leg + col.REORDERED + 1] or frame
        if (before ^ after) >> col.DSCP_SHIFT & 63:
            if not legs[leg + col.REMARKED]:
                legs[leg + col.REMARKED + 1] = frame
                legs[leg + col.REMARKED + 2] = before & 63 << col.DSCP_SHIFT | after >> col.DSCP_SHIFT & 63
            legs[leg + col.REMARKED] += 1
        pair: i64 = self._stop(own, start, col.POINT) * self.points + self._stop(own, end, col.POINT)
        delay -= self.biases[3 * pair + 1]
        if self.biases[3 * pair + 2]:
            delay -= (time - self.biases[3 * pair] >> 15) * self.biases[3 * pair + 2] >> 15
        bucket: i64 = 0
        while delay >= 2 * col.DELAY_STEPS:
            delay, bucket = delay >> 1, bucket + col.DELAY_STEPS
        self.histograms[pair * col.DELAY_BUCKETS + bucket + max(delay, 0)] += 1

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _was_watching(self, own: i64, place: i64, witness: i64) -> Flag:
        """Return whether the capture at `place` ran at every time when the packet could have passed there."""
        leg: i64 = self._leg(own, min(place, witness), max(place, witness))
        time: i64 = self.ring[self.found[witness] + col.TIME]
        soonest: i64 = time - self.doubt
        latest: i64 = time + self.doubt
        if self.legs[leg + col.FRAME_BEFORE] and witness < place:
            soonest, latest = time + self.legs[leg + col.QUICKEST], time + self.legs[leg + col.SLOWEST]
        elif self.legs[leg + col.FRAME_BEFORE]:
            soonest, latest = time - self.legs[leg + col.SLOWEST], time - self.legs[leg + col.QUICKEST]
        return self._covers(own, place, soonest, latest)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _covers(self, own: i64, place: i64, soonest: i64, latest: i64) -> Flag:
        point: i64 = self._stop(own, place, col.POINT)
        span: i64
        for span in range(self.first_span[point], self.first_span[point + 1]):
            if self.spans[2 * span] < soonest and latest < self.spans[2 * span + 1]:
                return True
        return False

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _trace(self, path: i64, about: i64, leg: i64) -> i64:
        own: i64 = path * col.PATH_WIDTH
        at: i64 = self.line_count * (col.LINE_WIDTH + 2 * self.points)
        place: i64
        if self.line_count == self.most_lines or self.ring[self._row(self.finished - 1)] < self.since:
            return -1
        self.lines[at + col.LINE_PATH], self.lines[at + col.LINE_ABOUT] = path, about
        self.lines[at + col.LINE_LEG] = leg
        for place in range(self.paths[own + col.LENGTH]):
            row: i64 = self.found[place]
            if row >= 0:
                cell: i64 = at + col.LINE_WIDTH + 2 * self._stop(own, place, col.POINT)
                self.lines[at + col.LINE_SEQUENCE] = self.ring[row + col.WHO]
                self.lines[cell] = self.ring[row + col.ABOUT] >> col.FRAME_SHIFT
                self.lines[cell + 1] = self.ring[row + col.TIME]
        self.line_count += 1
        return self.line_count - 1

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _stop(self, own: i64, place: i64, column: i64) -> i64:
        return self.stops[(self.paths[own + col.FIRST_STOP] + place) * col.STOP_WIDTH + column]

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _leg(self, own: i64, start: i64, end: i64) -> i64:
        return (self.paths[own + col.FIRST_LEG] + (end * (end - 1) >> 1) + start) * col.LEG_WIDTH
