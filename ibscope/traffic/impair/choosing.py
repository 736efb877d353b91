"""Which frames a fault hits, by display filter and by transmission round."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ibscope.analysis.passes import compile_filter
from ibscope.capture import constants as record
from ibscope.capture.formats import Interface, Pcap
from ibscope.capture.frames import Frame, gathered
from ibscope.capture.reader import Place, Records
from ibscope.decode.decode_as import parse_rules
from ibscope.decode.decoder import Decoder
from ibscope.traffic.endpoints import Outgoing
from ibscope.traffic.impair.faults import WireFault
from ibscope.traffic.scenario.triggers import Trigger, overlaps

_COUNTED_PACKETS = 1 << 12  # A trigger counts the rounds of this many packets.
_LEAD = Frame(bytes(8), 0, 8)  # This dummy goes first, since offset 0 means that a header is absent.


class Filters:
    """Decodes the frames of both directions as one capture. `row` is the frame that is being passed on."""

    def __init__(self, texts: Iterable[str]) -> None:
        self.row: int | None = None
        self._filters = {text: wanted for text in set(texts) if (wanted := compile_filter(text))}
        self._masks: dict[str, list[bool]] = {}
        self._decoder = Decoder(parse_rules(()))
        self._place = Place(0, 0, Pcap(), 1, record.NO_TIME, record.NO_TIME)

    def look_at(self, frames: Sequence[bytes], now: int) -> None:
        if not self._filters:
            return
        data, table = gathered(
            [_LEAD, *(Frame(each, now, len(each)) for each in frames)], record.LINK_ETHERNET
        )
        place = replace(self._place, origin_ns=now) if self._place.first_number == 1 else self._place
        interface = Interface(record.LINK_ETHERNET, 0, 10**9)
        batch = self._decoder.decode(Records(data, table[1:].copy(), place, "<", (interface,)))
        self._masks = {text: wanted.mask(batch).tolist() for text, wanted in self._filters.items()}
        self._place = replace(place, first_number=place.first_number + len(frames), previous_ns=now)

    def matches(self, text: str) -> bool:
        return self.row is not None and self._masks[text][self.row]


class WireTrigger(Trigger):
    """A trigger that counts only the frames that its display filter matches."""

    def __init__(self, fault: WireFault, index: int, salt: int, hits: Counter[int], filters: Filters) -> None:
        super().__init__(fault, index, salt, hits)
        self._filter, self._round, self._filters = fault.filter, fault.round, filters
        self._rounds: dict[int, int] = {}  # How often each PSN has passed.

    def fires(self, out: Outgoing, now: int) -> bool:
        if self._filter and not self._filters.matches(self._filter):
            return False
        if not self._round:
            return super().fires(out, now)
        if not out.is_repeat and super().fires(out, now):
            self._rounds[out.sequence] = 0
            if len(self._rounds) > _COUNTED_PACKETS:
                del self._rounds[next(iter(self._rounds))]
        if out.sequence not in self._rounds:
            return False
        self._rounds[out.sequence] = number = self._rounds[out.sequence] + 1
        return overlaps(self._round, number, number)
