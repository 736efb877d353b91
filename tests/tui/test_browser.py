"""Journeys through a capture, each to a result that something else confirms."""

import os
import shutil
import tomllib
from pathlib import Path

import pytest

import ibscope
from support import made, public, sample, tshark_fields
from support.piloting import browsing, synchronous

pytestmark = pytest.mark.usefixtures("home")


@synchronous
async def test_from_a_finding_to_its_evidence_its_ladder_and_a_saved_extract():
    async with browsing(made("packet-loss"), (80, 24)) as terminal:
        await terminal.shows("26 packets · 1 warning: packet-loss", "#status")
        await terminal.press("1")
        await terminal.shows("WARNING packet-loss", "#findings")
        await terminal.press("enter")
        assert terminal.app.frame in ibscope.open(made("packet-loss")).diagnose().findings[0].frames
        await terminal.press("L")
        await terminal.shows("NAK PSN=2285422 PSN sequence error", "#ladder")
        await terminal.press("2")
        await terminal.filter("psn == 2285422")
        await terminal.shows("2 of 26", "#status")
        await terminal.press("s")
        await terminal.enter("lost.pcapng")
        await terminal.shows("Saved 2 packets", "#message")
    saved = tshark_fields("lost.pcapng", ["infiniband.bth.opcode", "infiniband.bth.psn"])
    assert saved == [["17", "2285422"], ["7", "2285422"]]


@synchronous
async def test_the_same_journey_on_a_real_rejected_iwarp_connection():
    path = public("iwarp-mpa-connect-reject")
    [[rejection]] = tshark_fields(path, ["frame.number"], "-Y", "iwarp_mpa.rej_flag == 1")
    async with browsing(path) as terminal:
        await terminal.press("1")
        await terminal.shows("ERROR mpa-rejected", "#findings")
        await terminal.press("enter", "e")
        while terminal.app.frame != int(rejection):
            before = terminal.app.frame
            await terminal.press("e")
            assert terminal.app.frame != before
        await terminal.press("L")
        await terminal.shows("MPA Reply", "#ladder")
        await terminal.press("2")
        await terminal.filter("iwarp_mpa.rej_flag == 1")
        await terminal.press("s")
        await terminal.enter("rejected.pcap")
        await terminal.shows("Saved 1 packet", "#message")
    names = ["frame.time_epoch", "tcp.seq_raw", "tcp.payload"]
    assert tshark_fields("rejected.pcap", names) == [tshark_fields(path, names)[int(rejection) - 1]]


@synchronous
async def test_a_real_flows_payload_is_saved_as_tshark_reads_it():
    path = public("rocev2-rxe-write-multipacket")
    async with browsing(path) as terminal:
        await terminal.filter("opcode == write")
        await terminal.press("L")
        await terminal.shows("WRITE", "#messages")
        await terminal.press("s")
        await terminal.enter("message of frame")
        await terminal.enter("payload.bin")
        await terminal.shows("Saved", "#message")
    rows = tshark_fields(
        path, ["infiniband.bth.opcode", "data.data"], "-Y", "infiniband.bth.opcode in {6,7,8}"
    )
    first_message = rows[: 1 + [opcode for opcode, _ in rows].index("8")]
    assert len(first_message) > 2
    assert Path("payload.bin").read_bytes().hex() == "".join(data for _, data in first_message)


@synchronous
async def test_a_real_request_leads_to_its_acknowledgement_and_back():
    path = public("rocev2-rxe-rc-pingpong")
    names = ["frame.number", "infiniband.bth.opcode", "infiniband.bth.psn"]
    rows = tshark_fields(path, names, "-Y", "infiniband")
    ack, _, psn = next(row for row in rows if row[1] == "17")
    request = next(row[0] for row in rows if row[2] == psn)
    async with browsing(path) as terminal:
        await terminal.press(":")
        await terminal.enter(request)
        await terminal.press("a")
        assert terminal.app.frame == int(ack)
        await terminal.press("a")
        assert terminal.app.frame == int(request)


@pytest.mark.parametrize("name", ["ib-erf", "iwarp-smb-direct", "rocev2-rxe-nccl", "lldp-dcbx-pfc"])
@synchronous
async def test_every_screen_opens_on_a_real_capture(name):
    async with browsing(public(name), (80, 24)) as terminal:
        for key in ("1", "3", "enter", "4", "p", "d", "c", "m", "2", "G"):
            await terminal.press(key)
            assert "internal error" not in terminal.text()
        assert terminal.app.frame == len(tshark_fields(public(name), ["frame.number"]))


@synchronous
async def test_a_field_lights_its_bytes_and_becomes_a_filter_and_a_column(home):
    async with browsing(sample("rocev2")) as terminal:
        await terminal.press(*"jjj")
        await terminal.select_field("bth.psn")
        octets = terminal.app.view.details.octets
        assert octets.data[octets.lit.start : octets.lit.stop] == (100).to_bytes(3)
        await terminal.press("c")
        await terminal.shows("bth.psn Info", "PacketList")
        await terminal.press("=")
        await terminal.shows("2 of 17 packets match", "#status")
    stored = tomllib.loads((home / "XDG_CONFIG_HOME/ibscope/settings.toml").read_text())
    assert stored["columns"][-2:] == ["bth.psn", "info"]


@synchronous
async def test_the_cursor_in_the_bytes_selects_the_field():
    async with browsing(made("write")) as terminal:
        await terminal.press("tab", "tab", "down", "down", "down", "right", "right", "right")
        assert terminal.app.view.details.fields.selected.name == "bth.psn"  # byte 51


@synchronous
async def test_the_filter_box_completes_checks_and_remembers():
    async with browsing(sample("rocev2"), filter="cm") as terminal:
        await terminal.shows("5 of 17", "#status")
        await terminal.filter("flow == 2 and opcode == write")
        await terminal.shows("3 of 17", "#status")
        await terminal.filter("qp == 1 and pns")
        await terminal.shows("Column 13", "#filter-note")
        await terminal.shows("WRITE Middle", "PacketList")
        await terminal.press("escape", "escape", "/", *"reth.dm", "tab")
        assert terminal.app.view.box.value == "reth.dmalen"
        await terminal.press("up", "enter")
        await terminal.shows("3 of 17", "#status")


@synchronous
async def test_found_packets_are_marked_and_saved():
    async with browsing(made("packet-loss")) as terminal:
        await terminal.press("ctrl+f")
        await terminal.enter("WRITE Last")
        await terminal.press("m", "n", "n", "m", "s", "enter")
        await terminal.enter("marked.pcap")
        await terminal.shows("Saved 2 packets", "#message")
    rows = tshark_fields(made("packet-loss"), ["frame.time_epoch"], "-Y", "infiniband.bth.opcode == 8")
    assert tshark_fields("marked.pcap", ["frame.time_epoch"]) == [rows[0], rows[2]]


@synchronous
async def test_saving_never_overwrites_the_input_and_asks_before_another_file():
    shutil.copy(made("write"), "job.pcap")
    Path("notes.pcap").write_text("mine")
    async with browsing("job.pcap") as terminal:
        await terminal.press("s")
        await terminal.enter("job.pcap")
        await terminal.shows("would overwrite the input")
        await terminal.enter("notes.pcap")
        await terminal.shows("notes.pcap exists")
        await terminal.press("enter", "escape")
    assert Path("notes.pcap").read_text() == "mine"


@synchronous
async def test_times_and_psns_change_their_form_and_a_summary_is_copied():
    async with browsing(made("packet-loss")) as terminal:
        await terminal.press("r", "t")
        await terminal.shows("3 0.000000866", "PacketList")
        await terminal.shows("PSN=+2 ", "PacketList")
        await terminal.press("y")
        assert "WRITE First" in terminal.app.clipboard


@synchronous
async def test_decode_as_changes_the_packets_and_the_verdict():
    async with browsing(made("packet-loss")) as terminal:
        await terminal.press("d")
        await terminal.enter("udp.port==4791,data")
        await terminal.shows("capture-no-rdma", "#status")
        assert "WRITE" not in terminal.text("PacketList")


@pytest.mark.skipif(not shutil.which("tshark"), reason="tshark is not installed")
@synchronous
async def test_wireshark_gives_its_own_dissection():
    async with browsing(made("packet-loss"), (120, 100)) as terminal:
        await terminal.press("w")
        await terminal.shows("Packet Sequence Number: 2285417")


@synchronous
async def test_flows_are_searched_and_lead_to_their_packets():
    flow = ibscope.open(made("many-qps")).flows()[-1]
    async with browsing(made("many-qps")) as terminal:
        await terminal.press("3")
        await terminal.filter(f"{flow.b.qp:#08x}")
        await terminal.press("F")
        assert terminal.app.filter_text == f"flow == {flow.id}"
        await terminal.shows(f"{flow.packets} of ", "#status")


@synchronous
async def test_a_point_of_a_graph_leads_to_its_packet():
    async with browsing(made("packet-loss")) as terminal:
        await terminal.press("4", "t", "end", "plus", "end", "enter")
        assert (terminal.app.view_name, terminal.app.frame) == ("packets", 26)


@pytest.mark.parametrize(
    ("keys", "view", "frame"),
    [
        (": 1 2 enter", "packets", 12),
        ("ctrl+f N A K enter j", "packets", 11),
        ("1 enter 2 escape g j j L", "flow", 3),
        ("/ p s n = = 2 2 8 5 4 2 2 enter G", "packets", 13),
        ("3 enter e enter", "packets", 7),
        ("4 t end plus end enter", "packets", 26),
        ("? escape : 9 9 escape j", "packets", 2),
    ],
)
@synchronous
async def test_keys_in_one_burst_do_what_they_do_one_by_one(keys, view, frame):
    for is_burst in (False, True):
        async with browsing(made("packet-loss"), (80, 24)) as terminal:
            await (terminal.burst if is_burst else terminal.press)(*keys.split())
            assert (terminal.app.view_name, terminal.app.frame) == (view, frame)


@synchronous
async def test_a_key_that_was_typed_ahead_confirms_nothing():
    Path("mine.pcap").write_text("mine")
    async with browsing(made("write")) as terminal:
        await terminal.burst("s", *"mine.pcap", "enter", "y")
        await terminal.shows("mine.pcap exists")
        assert Path("mine.pcap").read_text() == "mine"
        await terminal.press("y")
        await terminal.shows("Saved", "#message")


@synchronous
async def test_the_start_screen_opens_a_sample_and_a_file():
    shutil.copy(made("write"), "job.pcap")
    async with browsing(size=(80, 24)) as terminal:
        await terminal.press("down", "enter")
        await terminal.enter("rnr")
        await terminal.shows("1 warning: rnr-stall", "#status")
        await terminal.press("o", "home", "enter")
        await terminal.enter("absent.pcap")
        await terminal.shows("there is no such file")
        await terminal.enter("job.pcap")
        await terminal.shows("job.pcap", "#status")
        await terminal.shows("WRITE First", "PacketList")


@synchronous
async def test_the_mouse_and_the_palette_reach_what_keys_do():
    async with browsing(made("packet-loss"), (80, 24)) as terminal:
        await terminal.pilot.click("PacketList", offset=(20, 5))
        await terminal.until(lambda: terminal.app.frame == 5)
        await terminal.pilot.click("#tabs", offset=(26, 0))
        await terminal.until(lambda: terminal.app.view_name == "flows")
        await terminal.press("ctrl+p", *"light or")
        await terminal.shows("Light or dark")
        await terminal.press("enter")
        await terminal.until(lambda: terminal.app.theme == "textual-light")


@synchronous
async def test_settings_are_taken_and_a_wrong_one_is_named_and_kept():
    path = Path(os.environ["XDG_CONFIG_HOME"], "ibscope/settings.toml")
    path.parent.mkdir()
    text = 'version = 1\n# mine\ntime = "soon"\ncolumns = ["number", "psn"]\n[keys]\n"finding.next" = "b"\n'
    path.write_text(text)
    async with browsing(made("packet-loss")) as terminal:
        await terminal.shows("time: choose from", "#message")
        await terminal.shows("1 2285417 2 2285418", "PacketList")
        await terminal.press("b", "r")
        assert terminal.app.frame > 1
    assert set(text.splitlines()) < set(path.read_text().splitlines())
