"""The target whose input is any file: pcap, pcapng, ERF or a hex dump, compressed or not."""

import io
import shutil
from contextlib import suppress
from functools import cache

import numpy as np

from fuzz.samples import paths
from fuzz.target import Target, one_line, poke
from fuzz.uses import as_json, diagnosis, summaries
from ibscope.capture import constants as record
from ibscope.capture.reader import Reader, reread
from ibscope.capture.source import codec
from ibscope.capture.writer import Writer
from ibscope.errors import CaptureError
from support import sample, tool
from support.craft import block, enhanced, interface, option, pcap, quick, section

_MOST_BYTES = 4096
_MOST_DECODED = 40
_DUMPERS = (
    "tcpdump -c2 -n -tt -x -r",
    "tcpdump -c2 -n -XX -e -r",
    "tshark -c2 -x -r",
    "xxd -l99",
    "xxd -l99 -p",
    "xxd -l99 -i",
    "hexdump -n200 -C",
    "od -N200 -Ax -tx1",
)


def _read(data, chunk_bytes):
    """The chunks, each packet's values, and the error."""
    chunks, said = [], None
    try:
        with Reader(io.BytesIO(data), chunk_bytes) as reader:
            chunks.extend(reader)
    except CaptureError as error:
        said = one_line(error)
    packets = []
    for records in chunks:
        start, captured = records.table[:, record.START], records.table[:, record.CAPTURED]
        assert ((start > 0) & (captured >= 0) & (start + captured <= records.place.size)).all()
        assert np.array_equal(reread(records.place, records.data[: records.place.size]).table, records.table)
        values = records.table[:, record.LENGTH : record.INTERFACE + 1].tolist()
        packets += [(records.packet(row), records.comments(row), values[row]) for row in range(len(records))]
    return chunks, packets, said


def run(data):
    chunks, packets, said = _read(data, _MOST_BYTES)
    _, again, also_said = _read(data, 17 + len(data) % 200)
    # A decompressor that fails drops what it made in that call.
    common = min(len(packets), len(again)) if "data is corrupt" in f"{said} {also_said}" else None
    assert again[:common] == packets[:common], "the chunks changed the packets"
    with suppress(CaptureError):
        writer = Writer(io.BytesIO(), "copy", classic=len(data) % 8 == 0)
        for records in chunks:
            writer.add_records(records)
        writer.finish()
    if 0 < len(packets) <= _MOST_DECODED and len(data) % 4 == 0:
        with suppress(CaptureError):
            return packets, said, (summaries, summaries, diagnosis, as_json)[len(data) // 4 % 4](data, ())
    return packets, said


@cache
def seeds():
    frame = quick(1, 2, "RC SEND Only", 5, 0, 8)
    found = [path.read_bytes()[:2000] for path in paths() if path.parent.name != "pcaps"]
    for order in "<>":
        clock = option(9, b"\x89", order) + option(14, bytes(8), order) + option(13, b"\4", order)
        blocks = section(order) + interface(1, clock, order)
        blocks += enhanced(frame, 5, 0, option(1, b"a comment", order), order)
        blocks += block(3, len(frame).to_bytes(4, "little" if order == "<" else "big") + frame, order)
        found += [
            blocks + block(2, enhanced(frame, order=order)[8:-4], order),
            pcap([frame] * 2, order=order),
        ]
    dumps = [frame.hex(" "), frame.hex(), repr(frame), ", ".join(map(hex, frame))]
    dumps += [tool(*each.split(), sample("rocev2")) for each in _DUMPERS if shutil.which(each.split()[0])]
    found += [each.encode() for each in dumps] + [dumps[0].encode("utf-16")]
    return found + [codec(name).compress(pcap([frame] * 3)) for name in ("gzip", "xz", "zstd")]


def mutate(data, random, scramble):
    if len(data) < 8 or random.random() < 0.5:
        return scramble(data, _MOST_BYTES)
    data, at = bytearray(data), random.randrange(min(len(data), random.choice((64, 256, _MOST_BYTES))))
    poke(data, at, at + 1, random)
    return bytes(data)


TARGETS = {"formats": Target(run, seeds, mutate, _MOST_BYTES)}
