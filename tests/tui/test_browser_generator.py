"""From the form to a file, and to a port. Run as a script, it is the part that needs a namespace."""

import sys
from pathlib import Path

import pytest

import ibscope
from support import ROOT, made, run, tshark_fields
from support.piloting import browsing, synchronous

pytestmark = pytest.mark.usefixtures("home")


async def fill_in_a_lossy_read(terminal):
    await terminal.press("5")
    await terminal.shows("Preview of", "#previewed")
    for key, value in (("op", "read"), ("count", "4")):
        while terminal.app.screen.query_one("#form").selected.key != key:
            await terminal.press("down")
        await terminal.press("enter")
        await terminal.enter(value)
    await terminal.press("a")
    await terminal.enter("drop")
    await terminal.shows("1 warning: packet-loss", "#previewed")
    await terminal.shows("READ Request", "#preview-ladder")


@synchronous
async def test_the_form_writes_what_its_saved_scenario_generates():
    async with browsing(size=(80, 24)) as terminal:
        await fill_in_a_lossy_read(terminal)
        await terminal.press("s")
        await terminal.enter("mine.toml")
        await terminal.press("w")
        await terminal.enter("mine.pcap")
        await terminal.shows("Wrote", "#message")
    assert run("generate", "mine.toml", "-w", "again.pcap").returncode == 0
    assert Path("mine.pcap").read_bytes() == Path("again.pcap").read_bytes()
    assert tshark_fields("mine.pcap", ["infiniband.bth.opcode"]).count(["12"]) > 4


@synchronous
async def test_a_built_in_is_previewed_and_a_wrong_value_is_refused():
    async with browsing() as terminal:
        await terminal.press("5", "b")
        await terminal.enter("rnr-stall")
        await terminal.shows("1 warning: rnr-stall", "#previewed")
        await terminal.press("v")
        await terminal.shows("RNR NAK", "#preview PacketList")
        await terminal.press("down", "enter")
        await terminal.enter("nowhere")
        assert terminal.app.screen.query(".mistake")


async def send_on(terminal, port):
    await terminal.enter(port)
    await terminal.shows(f"on {port}?")
    await terminal.press("enter")
    assert terminal.app.sending is None
    await terminal.press("y")


async def form_to_live():
    async with browsing() as terminal:
        await terminal.press("6")
        await terminal.shows("inward")
        table = terminal.app.focused
        while table.rows[table.cursor][0] != "inward":
            await terminal.press("down")
        await terminal.press("enter")
        await terminal.shows("live", "#status")
        await fill_in_a_lossy_read(terminal)
        await terminal.press("S")
        await send_on(terminal, "outward")
        await terminal.shows("outward: ", "#message")
        await terminal.press("2")
        await terminal.shows("packet-loss", "#status")
        await terminal.shows("READ Response", "PacketList")
        await terminal.press("x")
        await terminal.analysed()
        await terminal.press("s")
        await terminal.enter("seen.pcap")
        await terminal.press("5", "w")
        await terminal.enter("meant.pcap")
        await terminal.shows("Wrote", "#message")


async def edit_and_replay():
    async with browsing(made("write")) as terminal:
        await terminal.press("i")
        tree = terminal.app.focused
        while tree.selected.name != "bth.psn":
            await terminal.press("down")
        await terminal.press("enter")
        await terminal.enter("77")
        await terminal.shows("PSN=77", "#edited")
        await terminal.press("S")
        await send_on(terminal, "lab1")
        await terminal.shows("lab1: ", "#message")
        await terminal.press("escape")
        await terminal.filter("frame.number <= 3")
        await terminal.press("R")
        await send_on(terminal, "lab1")
        await terminal.shows("lab1: ", "#message")


async def stop_sending():
    Path("slow.toml").write_text('version = 1\n[[flow]]\ncount = 600\ninterval = "100ms"\nburst = 1\n')
    async with browsing() as terminal:
        await terminal.press("5", "O")
        await terminal.enter("slow.toml")
        await terminal.press("S")
        await send_on(terminal, "lab1")
        await terminal.shows("Sending on lab1", "#sending")
        await terminal.until(lambda: " 0 packets" not in terminal.text("#sending"))
        await terminal.press("x")
        await terminal.shows("lab1: ", "#message")
        print(terminal.text("#message"))


def inside(host, journey):
    done = host.run(
        "env", f"PYTHONPATH={ROOT / 'tests'}", sys.executable, __file__, journey.__name__, check=False
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_what_the_form_sends_on_a_veth_is_seen_live(lab):
    lab.a.run("ip", "link", "add", "name", "outward", "type", "veth", "peer", "name", "inward")
    for port in ("outward", "inward"):
        lab.a.run("ip", "link", "set", port, "up")
    inside(lab.a, form_to_live)
    names = ["ip.src", "infiniband.bth.opcode", "infiniband.bth.psn", "infiniband.invariant.crc"]
    assert len(tshark_fields("meant.pcap", names)) > 20
    assert tshark_fields("seen.pcap", names, "-Y", "ip") == tshark_fields("meant.pcap", names)


def test_an_edited_packet_and_the_listed_ones_arrive(lab):
    with lab.b.tcpdump(Path("seen.pcap").absolute(), 4):
        inside(lab.a, edit_and_replay)
    original = tshark_fields(made("write"), ["infiniband.bth.psn"])
    assert tshark_fields("seen.pcap", ["infiniband.bth.psn"]) == [["77"], *original[:3]]
    assert len(list(ibscope.open("seen.pcap").packets("icrc.status == good"))) == 4


def test_the_stop_key_ends_a_sending(lab):
    count = int(next(word for word in inside(lab.a, stop_sending).split() if word.isdigit()))
    assert 0 < count < 3000


if __name__ == "__main__":
    synchronous(globals()[sys.argv[1]])()
