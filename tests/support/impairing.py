"""A middlebox in memory, alone or between two software hosts."""

from collections import deque

import ibscope
from ibscope.traffic.endpoints import NEVER
from ibscope.traffic.impair.faults import load_faults
from ibscope.traffic.impair.middlebox import Middlebox
from ibscope.traffic.scenario.drafts import Draft
from support.craft import pcap, saved
from support.peering import Bench


def middlebox(*faults, only=None, seed=0):
    """Each fault is written as after --fault."""
    draft = Draft({"seed": seed})
    for words in faults:
        draft.add_fault(words, "--fault")
    seed, loaded = load_faults(draft, only)
    return Middlebox(loaded, seed)


class Impaired(Bench):
    """A frame takes `FRAME_NS` on each host's cable. `seen` has what passes each host's port."""

    CABLE_NS, FRAME_NS = 20_000, 1000

    def __init__(self, box, **flow):
        super().__init__(**flow)
        self.box, self.seen = box, ([], [])
        self._to_box, self._to_host = (deque(), deque()), (deque(), deque())

    def _send(self, cable, frames):
        for frame in frames:
            cable.append((max(self.now + self.CABLE_NS, cable[-1][0] + self.FRAME_NS if cable else 0), frame))

    def _arrived(self, cable):
        frames = []
        while cable and cable[0][0] <= self.now:
            frames.append(cable.popleft()[1])
        return frames

    def step(self):
        arrivals = [cable[0][0] for cable in (*self._to_box, *self._to_host) if cable]
        soonest = min(self.box.deadline(), *arrivals, *(host.node.deadline() for host in self.hosts))
        self.now = max(self.now + 1, soonest) if soonest < NEVER else self.now
        for side, host in enumerate(self.hosts):
            for frame in (came := self._arrived(self._to_host[side])):
                host.node.receive(frame, self.now)
            self._send(self._to_box[side], went := host.node.transmit(self.now))
            self.seen[side].extend((self.now, frame) for frame in came + went)
            if frames := self._arrived(self._to_box[side]):
                self.box.put(side, frames, self.now)
        for cable, frames in zip(self._to_host[::-1], self.box.take(self.now), strict=True):
            self._send(cable, frames)
        return soonest < NEVER

    def captured(self, folder, side):
        times, frames = zip(*self.seen[side], strict=True)
        (folder / str(side)).mkdir(exist_ok=True)
        return ibscope.open(saved(folder / str(side), pcap(frames, nanoseconds=True, times=times)))
