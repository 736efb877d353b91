"""The shortcut for a dump's usual rows is held to the reader of single lines."""

from random import Random
from types import SimpleNamespace

import pytest

import ibscope
from ibscope.capture import hexdump
from ibscope.capture.dump_rows import RowReader
from ibscope.decode.text import ascii_column
from support import sample
from support.craft import opened, packets_of

_STYLES = {
    "tshark": lambda at, row: f"{at:04x}  {row.hex(' '):47}   {ascii_column(row)}",
    "tcpdump": lambda at, row: f"\t0x{at:04x}:  {row.hex(' ', -2):39}  {ascii_column(row)}",
    "xxd -g1": lambda at, row: f"{at:08x}: {row.hex(' ').upper():47}  {ascii_column(row)}",
    "hexdump -C": lambda at, row: (
        f"{at:08x}  {row[:8].hex(' '):23}  {row[8:].hex(' '):23}  |{ascii_column(row)}|"
    ),
    "halves": lambda at, row: f"{at:03x} {row[:8].hex(' ')}  {row[8:].hex(' ')}",
}
_SLIPS = [
    "",
    " ",
    "  ",
    "\t",
    "0",
    "f",
    "g",
    ":",
    "0x",
    "\n",
    "\n\n",
    "\r\n",
    "\n*\n",
    "\xa0",
    "\x1b[0m",
    "\f",
]
_BETWEEN = ["", "", "\n", "12.000001 IP a > b\n", "Reassembled TCP (40 bytes):\n", "Frame (40 bytes):\n"]


def _rows(style, frame):
    return "".join(_STYLES[style](at, frame[at : at + 16]) + "\n" for at in range(0, len(frame), 16))


def mutated_dump(style, frames, random):
    text = ""
    for frame in random.choices(frames, k=3):
        frame = frame[: random.randrange(10, 100)]
        if random.random() < 0.3:  # Its text column looks like hex.
            frame = frame[:48] + bytes(random.choices(b"ab 12", k=random.randrange(40)))
        if random.random() < 0.03:
            frame = b"\xd4\xc3\xb2\xa1" + frame
        text += random.choice(_BETWEEN) + _rows(style, frame)
    for _ in range(random.randrange(4)):
        at = random.randrange(len(text))
        if random.random() < 0.5:  # near an offset
            at = text.rfind("\n", 0, at) + 1 + random.randrange(12)
        text = text[:at] + random.choice(_SLIPS) + text[at + random.choice([0, 1, 1, 3, 70]) :]
    return text


def outcome(text):
    try:
        capture = opened(text.encode(), strict=False)
        return [(each.time_ns, each.data) for each in capture], str(capture.damage)
    except ibscope.CaptureError as error:
        return str(error)


@pytest.mark.parametrize("style", _STYLES)
def test_the_shortcut_changes_no_packet_and_no_refusal(monkeypatch, style):
    random, frames = Random(style), packets_of(sample("rocev2"))
    texts = [mutated_dump(style, frames, random) for _ in range(100)]
    with_shortcut = list(map(outcome, texts))
    monkeypatch.setattr(hexdump, "RowReader", lambda block: SimpleNamespace(read=lambda at, expected: None))
    assert with_shortcut == list(map(outcome, texts))


@pytest.mark.parametrize("style", _STYLES)
def test_the_shortcut_takes_a_whole_packet(style):
    frame = packets_of(sample("rocev2"))[0][:64]
    block = (_rows(style, frame) + "\n").encode()
    assert RowReader(2 * block).read(0, 0) == (frame, 0, 16, 5, len(block))


def test_rows_and_characters_may_span_the_blocks_in_which_text_is_read():
    frames = [frame.ljust(4000, b"\1") for frame in packets_of(sample("rocev2"))[:1]] * 12
    text = "".join("→\n" + _rows("tshark", frame) for frame in frames).replace("\n", "\r\n")
    assert [each.data for each in opened(text.encode("utf-16"))] == frames
