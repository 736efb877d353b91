"""Names from the wire stay text in every output: no escape sequence, markup, element or formula."""

import csv
import io
from pathlib import Path

import pytest

from ibscope.analysis.passes import Passes
from ibscope.decode import registry
from ibscope.report import flows, topics, verdict
from ibscope.report.listing import Listing
from ibscope.report.page import page
from ibscope.report.pictures import Pictures
from support import made
from support.piloting import browsing, synchronous
from support.rewriting import rewritten

HOSTILE, SHOWN = b"=\x1b<q>[/]\r", "<q>"
# Text in built-in captures, which is overwritten by as much of HOSTILE as fits.
NAMES = {
    "dcbx-mismatch": [b"host-a"],
    "mad-error": [b"node01 HCA-1", b"switch100"],
    "storage-error": [b"nqn.2024-01.org"],
    "iser": [b"iqn.2024-01.org"],
    "nfs4": [b"data.lock"],
    "ucx-ud": [b"node1"],
}


def hostile_capture(name):
    data = made(name).read_bytes()
    for text in NAMES[name]:
        data = data.replace(text, HOSTILE.ljust(len(text), b".")[: len(text)])
    return str(rewritten(data, Path(), "--fix-crc"))


def joined(pieces):
    return "".join(piece if isinstance(piece, str) else piece.decode() for piece in pieces)


def listed(path, format, names=(), tree=False):
    listing = Listing(format, names, (), tree, tree)
    return "".join(map(joined, listing.render(Passes(path, ()).batches(None, listing.fields))))


@pytest.mark.parametrize("name", NAMES)
def test_in_the_terminal_the_page_and_csv(home, name):
    path, pictures = hostile_capture(name), Pictures(set())
    diagnosis = Passes(path, ()).diagnose(None, None, pictures.draw, is_itemised=True)
    texts = [each for each in registry.names() if registry.field(each).type == "text"]
    printed = {
        "read": listed(path, "text"),
        "read -V": listed(path, "text", tree=True),
        "read -T fields": listed(path, "fields", texts),
        "read -T json": listed(path, "json"),
        "read -T csv": listed(path, "csv", texts),
        "flows": joined(flows.as_table(Passes(path, ()).flows(None))),
        "diagnose": joined(verdict.as_text(diagnosis, path, verdict.Screen(120, 40, False), True)),
        "report": joined(topics.as_text(diagnosis.reports)),
    }
    assert SHOWN in printed["read -V"]
    assert SHOWN in printed["read -T csv"]
    assert [command for command, text in printed.items() if {"\x1b", "\r"} & set(text)] == []
    assert not any(
        cell.startswith("=") for row in csv.reader(io.StringIO(printed["read -T csv"])) for cell in row
    )
    assert SHOWN not in page(diagnosis, path, pictures)


@synchronous
async def test_in_every_view(home):
    screens = []
    async with browsing(hostile_capture("mad-error"), size=(200, 40)) as terminal:
        for key in ("1", "3", "enter", "4", "7", "]", "]"):
            await terminal.press(key)
            screens.append(terminal.text())
    assert any(rf"=\x1b{SHOWN}[/]" in screen for screen in screens)
    assert not any("\x1b" in screen for screen in screens)
