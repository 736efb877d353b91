"""Every flow's messages in one sweep, each given up once it is settled, so that memory stays bounded."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ibscope import limits
from ibscope.analysis.arrays import Integers, RecordTable
from ibscope.analysis.diagnosis.damage import bad_crcs
from ibscope.analysis.messages import signs as sign
from ibscope.analysis.messages.dialogue import Dialogue, Message, Packet, datagram
from ibscope.analysis.messages.rdmap import RdmapDialogue, Segment, segments
from ibscope.analysis.tracking import constants as state
from ibscope.analysis.tracking.flows import addresses
from ibscope.analysis.tracking.tracker import Tracker
from ibscope.decode import constants as slot
from ibscope.decode import text
from ibscope.decode.batch import Batch, Mask
from ibscope.decode.layouts import OPCODE_TABLE
from ibscope.decode.mpa import HIDDEN_UNIT
from ibscope.wire import numbers as n
from ibscope.wire.psn import PSN_COUNT


class Sent(NamedTuple):
    flow: int
    source: str
    destination: str
    message: Message


def messages_in(
    batches: Iterable[Batch], choose: Callable[[Batch], Mask] | None = None
) -> Iterator[list[Sent]]:
    """Yield lists of messages, each once it is answered or can wait no longer.

    The batches must have the `flow` field. If `choose` gives a mask of frames, only the messages
    that those frames carry are yielded, even where the frame is a repeat.
    """
    sweep = _Sweep(choose)
    for batch in batches:
        sweep.observe(batch)
        yield sweep.take()
    sweep.finish()
    yield sweep.take()


class _Stream:
    """The messages of one iWARP connection."""

    def __init__(self) -> None:
        self._dialogue = RdmapDialogue()
        self._ended: list[Message] = []
        self._unsure: set[bool] = set()  # the ends whose next message may have begun unseen
        self._partial: set[int] = set()  # the ids of such messages

    def add(self, segment: Segment, from_b: bool, frame: int, time: int) -> None:
        found = self._dialogue.found
        known = len(found)
        self._dialogue.add(segment, from_b, frame, time)
        if from_b in self._unsure and len(found) > known:
            self._unsure.remove(from_b)
            self._partial.add(id(found[-1]))

    def hide(self, size: int, from_b: bool, frame: int, time: int) -> None:
        """Account for bytes whose headers were cut off. No message is followed across them."""
        self._dialogue, left = RdmapDialogue(), self._dialogue.found
        self._unsure |= {from_b, *(each.from_b != each.is_fetch for each in left if not each.is_whole)}
        self._ended += [*left, Message(from_b, "Unknown", frame, time, size, is_whole=False)]

    def held(self) -> list[Message]:
        return self._ended + self._dialogue.found

    def take(self, is_last: bool) -> list[Message]:
        taken, self._ended = self.held() if is_last else self._ended + self._dialogue.take(), []
        for each in taken:
            each.is_whole &= id(each) not in self._partial
            self._partial.discard(id(each))
        return taken


class _Sweep:
    def __init__(self, choose: Callable[[Batch], Mask] | None) -> None:
        self._choose = choose
        self._is_chosen = bytearray(1)  # by frame
        self._chosen_repeats: dict[int, set[int]] = {}  # PSNs, by the requester's direction
        self._chosen_iwarp: set[int] = set()  # the ids of messages
        self._tracker = Tracker(self._on_block)
        self._flows: dict[int, int] = {}  # by direction
        self._dialogues: dict[int, Dialogue] = {}  # by the requester's direction
        self._streams: dict[tuple[int, int], _Stream] = {}  # by TCP stream and flow
        self._ready: list[Sent] = []

    def take(self) -> list[Sent]:
        taken, self._ready = self._ready, []
        return sorted(taken, key=lambda each: each.message.frame)

    def observe(self, batch: Batch) -> None:
        flows = batch.hindsight["flow"]
        if self._choose:
            self._is_chosen += self._choose(batch).astype(np.uint8).tobytes()
        serials, rows = np.unique(self._tracker.track(batch, damage=bad_crcs(batch)), return_index=True)
        self._flows.update(zip(serials.tolist(), flows[rows].tolist(), strict=True))
        if batch.has_tcp:
            self._follow_iwarp(batch, flows.tolist())

    def finish(self) -> None:
        self._tracker.finish()
        for serial, dialogue in self._dialogues.items():
            self._give(serial, dialogue.messages())
        for key in self._streams:
            self._give_iwarp(*key, is_last=True)

    def _on_block(self, steps: RecordTable, _: Any) -> None:
        kept = (sign.VERBS[steps["opcode"]] != n.VERB_UNKNOWN) & (sign.VERBS[steps["opcode"]] != n.VERB_CNP)
        steps = steps[kept & (steps["flags"] & state.IS_COPY == 0)]
        verbs, owners = sign.VERBS[steps["opcode"]], steps["direction"]
        requesters = np.where(verbs >= n.VERB_READ_RESPONSE, self._tracker.followed_peers[owners], owners)
        is_datagram = OPCODE_TABLE[steps["opcode"], slot.OPCODE_DATAGRAM] != 0
        done: dict[int, list[Message]] = {}
        for serial, is_alone, packet in zip(
            requesters.tolist(), is_datagram.tolist(), _packets(steps, verbs), strict=True
        ):
            if not serial:
                continue
            if self._choose and packet.signs & sign.REPEAT and self._is_chosen[packet.frame]:
                self._chosen_repeats.setdefault(serial, set()).add(packet.psn_on_wire)
            found = done.setdefault(serial, [])
            if is_alone:
                found.append(datagram(False, packet))
                continue
            dialogue = self._dialogues.get(serial)
            if dialogue is None or dialogue.starts_anew(packet := dialogue.unwrapped(packet)):
                found += dialogue.messages() if dialogue else ()
                dialogue = self._dialogues[serial] = Dialogue(False)
            dialogue.add(packet)
        for serial, found in done.items():
            self._give(serial, found + (self._dialogues[serial].take() if serial in self._dialogues else []))
        self._make_room()

    def _make_room(self) -> None:
        """Gives up waiting for answers, and if that is not enough, for the ends of messages."""
        for spared in (1, 0):
            if sum(each.held for each in self._dialogues.values()) > limits.TRACE_PACKETS:
                for serial, dialogue in self._dialogues.items():
                    self._give(serial, dialogue.take(all_but=spared))

    def _has_chosen_frame(self, message: Message) -> bool:
        frames = (message.frame, *(part.frame for part in message.parts))
        return any(self._is_chosen[frame] for frame in frames)

    def _has_chosen_repeat(self, serial: int, message: Message) -> bool:
        if not (repeats := self._chosen_repeats.get(serial)):
            return False
        first = message.sequence or 0
        own = repeats.intersection((first + at) % PSN_COUNT for at in range(len(message.parts) or 1))
        repeats -= own
        return bool(own)

    def _give(self, serial: int, messages: Iterable[Message]) -> None:
        if self._choose:
            messages = (
                each
                for each in messages
                if self._has_chosen_repeat(serial, each) or self._has_chosen_frame(each)
            )
        if messages := list(messages):
            direction = self._tracker.table.directions[serial : serial + 1]
            [source], [destination] = addresses(direction, "source"), addresses(direction, "destination")
            self._ready += [Sent(self._flows[serial], source, destination, each) for each in messages]

    def _follow_iwarp(self, batch: Batch, flows: list[int]) -> None:
        streams, notes = batch.facts[:, [slot.TCP_STREAM, slot.TCP_NOTE]].T.tolist()
        frames, times = batch.numbers.tolist(), batch.times.tolist()
        touched: dict[tuple[int, int], None] = {}
        found: list[tuple[int, Segment | None]] = [(each.row, each) for each in segments(batch)]
        found += [(row, None) for row, note in enumerate(notes) if note >= HIDDEN_UNIT]
        for row, segment in sorted(found, key=lambda each: each[0]):
            key = streams[row], flows[row]
            if key not in self._streams:
                self._streams[key] = _Stream()
            touched[key] = None
            where = bool(notes[row] & slot.FROM_SECOND), frames[row], times[row]
            if segment:
                self._streams[key].add(segment, *where)
            else:
                self._streams[key].hide(notes[row] // HIDDEN_UNIT, *where)
        for key in touched:
            self._give_iwarp(*key)

    def _give_iwarp(self, number: int, flow: int, is_last: bool = False) -> None:
        followed, chosen = self._streams[number, flow], self._chosen_iwarp
        if self._choose:  # an unfinished message forgets its frames at each take
            chosen.update(id(each) for each in followed.held() if self._has_chosen_frame(each))
        taken = followed.take(is_last)
        messages = [each for each in taken if not self._choose or id(each) in chosen]
        chosen.difference_update(map(id, taken))
        stream = self._tracker.streams.stream(number)
        ends = text.address(stream.source), text.address(stream.destination)
        self._ready += [Sent(flow, ends[each.from_b], ends[not each.from_b], each) for each in messages]


def _packets(steps: RecordTable, verbs: Integers) -> Iterator[Packet]:
    flags, psns = steps["flags"], steps["psn"].astype(np.int64)
    syndromes = (steps["key"] >> 24) * (verbs >= n.VERB_READ_RESPONSE)
    signs = (
        sign.NAK * (syndromes & 0x7F >= n.SYNDROME_RNR)
        | sign.DAMAGED * (flags & (state.CORRUPT | state.BAD_VCRC) != 0)
        | sign.REPEAT * (flags & state.IS_REPEAT != 0)
    )
    columns = (
        psns,
        *(steps[name] for name in ("frame", "time", "opcode", "payload", "dma_length")),
        syndromes,
        signs,
        psns | steps["psn_top"].astype(np.int64) * (flags & state.OMNI_PATH != 0) << n.PSN_BITS,
    )
    return map(Packet, *(column.tolist() for column in columns))
