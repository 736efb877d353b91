"""The targets whose input is text for `ibscope diagnose`: logs and counters.

A form feed parts one file from the next. The input's length chooses the command's other arguments.
"""

import gzip
import json
import re
from contextlib import chdir
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from fuzz.target import Target, is_inert, one_line
from ibscope.cli import common
from ibscope.cli.commands.diagnose import diagnose
from ibscope.errors import IbscopeError
from support import ROOT, made

_NEXT_FILE, _MOST_FILES = b"\f", 4
# Only a stretched line comes near the most bytes. It is so long that quadratic time is a hang.
_MOST_BYTES, _MOST_LINES, _LONGEST_LINE = 200_000, 60, 600
_ARGUMENTS = (
    *(["--all"], ["--json"]) * 8,
    [],
    ["--html", "page.html"],
    [str(made("nak-remote-access"))],
)
_WORD = re.compile(rb"(\w+)")
_NUMBERS = (
    *b"0 00 1 4 5 12 13 24 31 61 99 255 256 65535 4294967295 4294967296 18446744073709551615".split(),
    *b"-1 0x 0x0 0xffffffff 1,000 1.5 1e999 NaN N/A null true [] {}".split(),
    *(digit.encode() for digit in "²٣"),
    b"9" * 400,
    b"9" * 5000,  # more digits than Python converts
)
_ODD_TEXT = (
    *(each.encode() for each in "\0\a\t\r\x1b\x1c\x85\x9b\xa0\u2028\u202e\ufeffİé\U0001f600 :/.\"'[]{}%"),
    *(b"\x1b[31m", b"\x1b]0;title\a", b"#033[0m", rb"\u001b", rb"\ud800", rb"\n", b"\xff", b"<script>"),
    *(b"::", b"0.0.0.0", b"192.0.2.1", b"fe80::1%eth0", b"Active", b"Down", b"Disabled"),
)
_PREFIXES = (
    b"n1: ",
    b"[1,3]<stdout>:",
    b"Feb 29 23:59:60 n2 kernel: ",
    b"[ 5.000000] ",
    b"2026-12-31T00:00:00 ",
)


def run(data):
    files = {f"{number}.txt": text for number, text in enumerate(data.split(_NEXT_FILE)[:_MOST_FILES])}
    arguments, printed = _ARGUMENTS[len(data) % len(_ARGUMENTS)], []
    with TemporaryDirectory() as folder, chdir(folder), patch.object(common, "emit", printed.extend):
        for name, text in files.items():
            Path(name).write_bytes(text)
        try:
            diagnose.main([*files, *arguments], standalone_mode=False)
        except IbscopeError as error:
            return one_line(error)
        if "--html" in arguments:
            assert "<script" not in Path("page.html").read_text(), "text became markup"
    shown = "".join(printed)
    assert is_inert(shown), "a verdict has a control character"
    return json.loads(shown) if "--json" in arguments else shown


@cache
def _samples(name):
    return (ROOT / f"tests/samples/evidence/{name}.txt").read_bytes().split(b"\n-----\n")


def _later(dump):
    """The dump with larger counts. The numbers of ports have one digit, and stay."""
    return re.sub(rb"\b\d\d+\b|(?<=[.:] |\.\.)\d$", lambda count: count[0] + b"7", dump, flags=re.M)


def _seeds(name):
    samples = _samples(name)
    seconds = map(_later, samples) if name == "counters" else samples[1:] + samples[:1]
    return [*samples, *map(_NEXT_FILE.join, zip(samples, seconds, strict=True))]


@cache
def _vocabulary(name):
    """The words of the samples, and those that the parsers' source looks for."""
    sources = sorted((ROOT / "ibscope/analysis/evidence" / name).rglob("*.py"))
    quoted = [text for path in sources for text in re.findall(rb'"([^"\n]+)"', path.read_bytes())]
    phrases = {phrase for text in quoted for phrase in text.split(b"|")}
    return sorted(phrases), sorted(set(_WORD.findall(b" ".join([*_samples(name), *quoted]))))


def _reworded(name, line, random):
    pieces = _WORD.split(line)
    numbers = [at for at, piece in enumerate(pieces) if piece[:1].isdigit()]
    if numbers and random.random() < 0.5:
        pieces[random.choice(numbers)] = random.choice(
            (random.choice(_NUMBERS), b"%d" % random.randrange(30))
        )
    else:
        at, words = random.randrange(len(pieces)), random.choice((*_vocabulary(name), _ODD_TEXT, [b""]))
        pieces[at : at + random.choice((0, 1, 1, 1, 3))] = [random.choice(words)]
    return b"".join(pieces)


def _stretched(line, random):
    """With one part repeated many times, and perhaps an end that no pattern expects."""
    pieces = _WORD.split(line)
    start = random.randrange(len(pieces))
    stop = start + random.choice((1, 1, 2, 4, 8))
    part = b"".join(pieces[start:stop]) or b" "
    end = random.choice((b"".join(pieces[stop:]), b"!"))
    return b"".join(pieces[:start]) + part * (_MOST_BYTES * 3 // 4 // len(part)) + end


def _edited(name, text, random, scramble):
    lines = [line[:_LONGEST_LINE] for line in text.split(b"\n")[:_MOST_LINES]]
    at, dice = random.randrange(len(lines)), random.random()
    if dice < 0.55:
        lines[at] = _reworded(name, lines[at], random)
    elif dice < 0.65:
        lines[at] = scramble(lines[at], _LONGEST_LINE)
    elif dice < 0.73:
        del lines[at : at + random.choice((1, 1, 4))]
    elif dice < 0.81:
        lines.insert(random.randrange(len(lines) + 1), _reworded(name, lines[at], random))
    elif dice < 0.89:
        other = random.choice(_samples(name)).split(b"\n")
        lines[at:at] = other[random.randrange(len(other)) :][:3]
    elif dice < 0.92:
        prefix = random.choice(_PREFIXES)
        lines = [prefix + line for line in lines]
    elif dice < 0.99:
        lines[at] = _stretched(lines[at], random)
    else:
        text = b"\n".join(lines)
        packed, wide = gzip.compress(text, mtime=0), text.decode(errors="replace").encode("utf-16")
        return random.choice((packed, packed[:-9], wide))
    return b"\n".join(lines)


def mutate(name, data, random, scramble):
    files, dice = data.split(_NEXT_FILE)[:_MOST_FILES], random.random()
    at = random.randrange(len(files))
    if dice < 0.05:
        files.insert(random.randrange(len(files) + 1), _edited(name, files[at], random, scramble))
    elif dice < 0.1:
        del files[at]
    else:
        files[at] = _edited(name, files[at], random, scramble)
    return _NEXT_FILE.join(files)


TARGETS = {
    name: Target(run, partial(_seeds, name), partial(mutate, name), _MOST_BYTES)
    for name in ("logs", "counters")
}
