"""The targets whose input is a short pcap file: scanner, mpa, mads and upper. `crafted.py` has two more.

They differ in their seeds and in the headers that mutation aims at. Two unused bytes of the file's header
choose what is done with it and a --decode-as rule, so `ibscope read` opens any input.
"""

import json
import struct
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from fuzz.samples import captures
from fuzz.target import Target, poke
from fuzz.uses import USES, loud_dissectors, passes
from ibscope.capture import constants as record
from ibscope.decode import constants as slot
from ibscope.decode import kinds, layouts
from ibscope.decode.decoder import as_stored
from ibscope.decode.dispatch.catalog import protocols
from ibscope.decode.dispatch.protocol import SENDS
from ibscope.errors import CaptureError
from ibscope.wire.checksums import icrc, vcrc

_FILE, _RECORD = struct.Struct("<IHHBBxxIII"), struct.Struct("<4I")
_MOST_FRAMES, MOST_BYTES = 24, 24_000
_SEED_FRAMES = 10
_GAPS_NS = (-(10**9), 0, 1, 10**3, 10**6, 10**8, 10**10, 10**15)
_LINKS = (0, 1, 12, 101, 108, 113, 197, 228, 229, 242, 247, 276)
_MANAGEMENT_KINDS = {
    layouts.KINDS[header["kind"]]
    for name in ("smp", "sa", "performance", "notices", "congestion_control")
    for header in json.loads((Path(layouts.__file__).with_name("fields") / f"{name}.json").read_bytes())
}
_RULES = (
    *[()] * 16,
    ("tcp.port==0-65535,iwarp",),
    *(
        (f"udp.port==0-65535,{name}",)
        for name in ("roce", "mrc", "uet", "falcon", "vxlan", "geneve", "sflow")
    ),
    *(
        (f"qp==2-0xffffff,{each.name}", f"tcp.port==0-65535,{each.name}")
        for each in protocols()[1:]
        if each.rides == SENDS
    ),
)


class Frame(NamedTuple):
    time: int
    data: bytearray
    missing: int = 0  # bytes that were on the wire but not captured


class Sample(NamedTuple):
    link: int
    frames: list[Frame]
    use: int = 0
    rule: int = 0

    def packed(self):
        parts = [_FILE.pack(0xA1B23C4D, 2, 4, self.use, self.rule, 0, 1 << 18, self.link)]
        for time, data, missing in self.frames:
            seconds, fraction = divmod(time, 10**9)
            length = max(len(data) + missing, 0) % 2**32
            parts += [_RECORD.pack(seconds % 2**32, fraction, len(data), length), data]
        return b"".join(parts)


def unpacked(data):
    *_, use, rule, _, _, link = _FILE.unpack_from(data.ljust(_FILE.size, b"\0"))
    frames, at = [], _FILE.size
    while at + _RECORD.size <= len(data):
        seconds, fraction, captured, length = _RECORD.unpack_from(data, at)
        at += _RECORD.size + captured
        frames.append(
            Frame(seconds * 10**9 + fraction, bytearray(data[at - captured : at]), length - captured)
        )
    return Sample(link, frames, use, rule)


def run(data):
    sample = unpacked(data)
    try:
        with loud_dissectors():
            return USES[sample.use % len(USES)](sample.packed(), _RULES[sample.rule % len(_RULES)])
    except CaptureError as error:  # such as an ERF header that lies
        return str(error)


class _Layout(NamedTuple):
    """Where a frame's headers are, counted from its first byte."""

    spans: list[tuple[int, int, int]]  # kind, start and stop
    facts: list[int]
    origin: int

    def at(self, fact):
        return self.facts[fact] - self.origin if self.facts[fact] else None


def _stop(span):
    """The samples after an sFlow datagram's first have no spans, so they count as part of its header."""
    return span[slot.LIMIT if span[slot.KIND] == kinds.SFLOW else slot.STOP]


def _scanned(capture, rules=()):
    """Each frame, its link type and its layout. An ERF header stays part of its frame."""
    for batch in map(as_stored, passes(capture, rules).batches()):
        for row, (entry, facts) in enumerate(
            zip(batch.records.table.tolist(), batch.facts.tolist(), strict=True)
        ):
            is_erf, end = entry[record.ERF] >= 0, entry[record.START] + entry[record.CAPTURED]
            origin = entry[record.ERF if is_erf else record.START]
            spans = [
                (span[slot.KIND], span[slot.START] - origin, _stop(span) - origin)
                for span in batch.spans_of(row)
                if span[slot.START] < span[slot.STOP] <= end
            ]
            missing = 0 if is_erf else entry[record.LENGTH] - entry[record.CAPTURED]
            frame = Frame(max(entry[record.TIME], 0), batch.data[origin:end], missing)
            yield frame, record.LINK_ERF if is_erf else entry[record.LINK], _Layout(spans, facts, origin)


@cache
def _seeds(aim):
    """Runs of frames that have a header to aim at. Later runs keep the capture's opening, if it is short."""
    samples = []
    for capture in captures():
        scanned = list(_scanned(capture))[: 6 * _SEED_FRAMES]
        for start in range(0, len(scanned), _SEED_FRAMES):
            chosen = scanned[: min(start, 5) * (aim in (_is_mpa, _is_upper))]
            chosen += scanned[start : start + _SEED_FRAMES]
            if any(aim(kind) for _, _, layout in chosen for kind, _, _ in layout.spans):
                samples.append(
                    Sample(chosen[0][1], [frame for frame, _, _ in chosen], len(samples) % len(USES))
                )
    return [data for each in samples if len(data := each.packed()) <= MOST_BYTES]


def _add(data, at, change):
    if at + 2 <= len(data):
        data[at : at + 2] = ((int.from_bytes(data[at : at + 2]) + change) % 2**16).to_bytes(2)


def _resize(data, layout, at, change, random):
    """Removes or inserts bytes, and corrects the lengths of the headers around them."""
    data[at : at + max(-change, 0)] = random.choice((bytes, random.randbytes))(max(change, 0))
    offsets = {kinds.IPV4: (2,), kinds.IPV6: (4,), kinds.GRH: (4,), kinds.UDP: (4,), kinds.ERF: (10, 14)}
    for kind, start, stop in layout.spans:
        for offset in offsets.get(kind, ()) if stop <= at else ():
            _add(data, start + offset, change)
        if kind == kinds.LRH and stop <= at:
            _add(data, start + 4, change // 4)


def _reseal(data, layout, change):
    """Analysis ignores a packet whose checksum is bad."""
    with suppress(ValueError, TypeError):
        end = layout.at(slot.ICRC) + change
        crc = icrc(data, layout.facts[slot.CARRIER], layout.at(slot.ROUTE), layout.at(slot.BTH), end)
        data[end : end + 4] = crc.to_bytes(4, "little")
        end = layout.at(slot.VCRC) + change
        data[end : end + 2] = vcrc(data, layout.at(slot.LRH), end).to_bytes(2, "little")


def _edited(frame, layout, aim, random, scramble):
    data, spans = frame.data, layout.spans or [(0, 0, len(frame.data))]
    aimed = [span for span in spans if aim(span[0])]
    _, start, stop = random.choice(aimed if aimed and random.random() < 0.8 else spans)
    dice, change, at = random.random(), 0, random.randint(start, stop)
    if dice < 0.55:
        for _ in range(random.choice((1, 1, 2, 4))):
            poke(data, start, stop, random)
    elif dice < 0.75:
        stop = min(stop + random.choice((0, 64)), len(data))
        data[start:stop] = (scramble(bytes(data[start:stop]), stop - start) + data[start:stop])[
            : stop - start
        ]
    elif dice < 0.85:
        return Frame(frame.time, data[:at], random.choice((0, frame.missing + len(data) - at)))
    else:
        room = max((layout.at(slot.ICRC) or len(data)) - at, 0)
        change = random.choice((-room, -room // 4 * 4, -4, 4, 4 * random.randrange(32)))
        change = max(change, -room)
        _resize(data, layout, at, change, random)
    if random.random() < 0.95:
        _reseal(data, layout, change)
    return frame


def _split(frame, layout, random):
    """A TCP segment as two, which may overlap."""
    start, size = layout.at(slot.TCP_DATA), layout.facts[slot.TCP_CAPTURED]
    cut = random.randrange(1, size)
    skipped, sequence = random.choice((cut, cut, random.randrange(cut))), layout.at(slot.TCP) + 4
    first, second = bytearray(frame.data), bytearray(frame.data)
    _resize(first, layout, start + cut, cut - size, random)
    _resize(second, layout, start, -skipped, random)
    moved = (int.from_bytes(second[sequence : sequence + 4]) + skipped) % 2**32
    second[sequence : sequence + 4] = moved.to_bytes(4)
    return [Frame(frame.time, first), Frame(frame.time, second)]


def _rearrange(sample, seeds, random):
    frames, at = sample.frames, random.randrange(len(sample.frames))
    match random.randrange(6):
        case 0:
            del frames[at]
        case 1:
            frames[at:at] = frames[at : at + random.randint(1, 3)]
        case 2:
            frames.insert(random.randrange(len(frames)), frames.pop(at))
        case 3:
            gap = random.choice(_GAPS_NS)
            frames[at:] = [each._replace(time=each.time + gap) for each in frames[at:]]
        case 4:
            frames[at] = frames[at]._replace(missing=random.choice((0, -1, 1, 4, 2**16, 2**31)))
        case _:
            frames[at:at] = unpacked(random.choice(seeds())).frames[random.randrange(_SEED_FRAMES) :][:3]


def mutate(aim, seeds, data, random, scramble):
    sample = unpacked(data)
    if not sample.frames:
        return random.choice(seeds())
    found = []
    with suppress(Exception):  # a fault here was reported when this input ran
        found = [layout for _, _, layout in _scanned(sample.packed(), _RULES[sample.rule % len(_RULES)])]
    frames, rows = sample.frames, [row for row, each in enumerate(sample.frames) if each.data]
    if len(found) != len(frames):
        found = [_Layout([], [0] * slot.FACT_WIDTH, 0)] * len(frames)
    aimed = [row for row in rows if any(aim(kind) for kind, _, _ in found[row].spans)]
    rows = aimed if aimed and random.random() < 0.8 else rows
    # A batch costs much the same for one changed frame as for many.
    for row in sorted(random.sample(rows, min(len(rows), random.choice((0, 1, 1, 2, 3, 8)))), reverse=True):
        if found[row].facts[slot.TCP_CAPTURED] > 1 and random.random() < 0.25:
            frames[row : row + 1] = _split(frames[row], found[row], random)
        else:
            frames[row] = _edited(frames[row], found[row], aim, random, scramble)
    while frames and random.random() < 0.3:
        _rearrange(sample, seeds, random)
    sample = sample._replace(frames=frames[:_MOST_FRAMES], use=random.randrange(len(USES)))
    if random.random() < 0.1:
        sample = sample._replace(rule=random.randrange(len(_RULES)))
    if random.random() < 0.01:
        sample = sample._replace(link=random.choice(_LINKS))
    return sample.packed()


def _is_below_payload(kind):
    return kind < kinds.COUNT and kind != kinds.DATA


def _is_mpa(kind):
    return kind == kinds.TCP or kinds.MPA_REQUEST <= kind < kinds.COUNT


def _is_mad(kind):
    return kinds.MAD <= kind <= kinds.CM_IP or kind in _MANAGEMENT_KINDS


def _is_upper(kind):
    return kind >= kinds.COUNT and kind not in _MANAGEMENT_KINDS


_AIMS = {"scanner": _is_below_payload, "mpa": _is_mpa, "mads": _is_mad, "upper": _is_upper}
TARGETS = {
    name: Target(run, partial(_seeds, aim), partial(mutate, aim, partial(_seeds, aim)), MOST_BYTES)
    for name, aim in _AIMS.items()
}
