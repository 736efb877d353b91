"""Counts stay right under rotation, snapshots, joins, filters and files that grow."""

import gzip
import json

import pytest

import ibscope
from ibscope import layers as ib
from ibscope.analysis.fleet.overlap import Overlap
from ibscope.analysis.fleet.summary import Direction
from ibscope.analysis.passes import Passes, compile_filter
from ibscope.capture.rotation import File, Rotation
from ibscope.decode import registry
from ibscope.errors import CaptureError
from ibscope.report import export
from ibscope.report import flows as flow_report
from ibscope.traffic.generate.generator import Generator
from support import run
from support.craft import conversation, pcap, quick, saved, segment, write_fpdu
from support.generating import scenario


def generated(path, *faults, tables=None, **flow):
    Generator(scenario(*faults, tables=tables, **flow)).write(path)
    return path


def split(path, folder, count, stem="job"):
    packets = list(ibscope.open(path))
    folder.mkdir(exist_ok=True)
    for at in range(0, len(packets), count):
        some = packets[at : at + count]
        data = pcap([each.data for each in some], nanoseconds=True, times=[each.time_ns for each in some])
        saved(folder, data, f"{stem}{at // count}.pcap")
    return folder


def totals(path):
    pairs = ibscope.fleet(path, workers=1).pairs
    return {(each.source, each.destination): (each.packets, each.payload_bytes) for each in pairs}


@pytest.mark.parametrize("op", ["write", "read", "send"])
def test_a_fleet_finds_the_same_ring_and_payload_on_iwarp(tmp_path, op):
    found = []
    for carrier in ("rocev2", "iwarp"):
        made = generated(
            tmp_path / f"{carrier}.pcap", carrier=carrier, op=op, pattern="ring", hosts=4, size=8192
        )
        fleet = ibscope.fleet(made, workers=1)
        payloads = {(each.source, each.destination): each.payload_bytes for each in fleet.pairs}
        found.append((fleet.connections, [ring.hosts for ring in fleet.rings], payloads))
    assert found[0] == found[1]
    assert len(found[1][1][0]) == 4


@pytest.mark.parametrize("op", ["write", "read"])
def test_rotated_iwarp_files_add_up_and_a_second_point_adds_nothing(tmp_path, op):
    whole = generated(tmp_path / "whole.pcap", carrier="iwarp", op=op, size=4096, count=40)
    folder = split(whole, tmp_path / "series", 50)
    assert totals(folder) == totals(whole)
    assert sum(packets for packets, _ in totals(whole).values()) == len(list(ibscope.open(whole)))
    assert totals(split(whole, folder, 70, "other")) == totals(whole)


def test_a_tcp_loss_that_is_repaired_in_the_next_file_counts(tmp_path):
    talk = conversation([ib.FPDU() / write_fpdu(100)[2:-4]] * 30)
    opening, data = talk[:4], talk[4:]
    order = [at for at in range(30) if at not in (5, 15)]
    order = [*order[:9], 5, *order[9:18], 15, *order[18:]]
    times = [10**18 + 10**7 * at for at in range(34)]
    whole = saved(tmp_path, pcap(opening + [data[at] for at in order], times=times))
    for path in (whole, split(whole, tmp_path / "series", 21)):
        assert ibscope.fleet(path, workers=1).pairs[0].faults == {"loss": 2}


@pytest.mark.parametrize("turn", [2**24, 2**32])
@pytest.mark.parametrize("size", [0.3, 1, 2.5])
def test_rotated_files_add_up_past_a_turn_of_the_sequence(turn, size):
    psns = int(size * turn)
    views = {}
    for point, clock in (("a", 0), ("b", 12)):
        for at in range(7):
            counts = (5 + at * psns) % turn, psns, psns, 0, True, True, 0, 0
            times = clock + 10 * at, clock + 10 * at + 9
            views[f"{point}{at}"] = Direction("1", "2", 3, None, *counts, *times, turn)
    assert Overlap(views).once(dict.fromkeys(views, 100)) == 700


@pytest.mark.parametrize(("src", "dst"), [("10.0.0.1", "10.0.0.2"), ("10.0.0.2", "10.0.0.1")])
def test_congestion_is_listed_in_the_direction_of_the_data(tmp_path, src, dst):
    made = generated(tmp_path / "a.pcap", {"kind": "ce", "every": 3}, src=src, dst=dst, size=8192, count=40)
    faulty = [each for each in ibscope.fleet(made, workers=1).pairs if each.faults]
    assert [(each.source, each.destination, list(each.faults)) for each in faulty] == [
        (src, dst, ["congestion"])
    ]


def sends(qps):
    return [quick(1, 2, "RC SEND Only", qp, psn, 32) for qp in qps for psn in range(3)]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("way", ["flow", "finding", "pictures", "series"])
def test_both_passes_end_at_the_same_byte(tmp_path, monkeypatch, way, pack):
    path = saved(tmp_path, pack(pcap(sends([5]))))
    passes, counts, close = Passes(path), [], ibscope.capture.reader.Reader.close

    def grow(reader):
        close(reader)
        with path.open("ab") as file:
            file.write(pack(pcap(sends([6]))[24:]))

    monkeypatch.setattr("ibscope.capture.reader.Reader.close", grow)
    if way == "pictures":
        counts.append(
            passes.diagnose(illustrate=lambda _, again: counts.append(sum(map(len, again)))).packets
        )
    elif way == "series":
        files = [File(path)]
        counts = [sum(map(len, Rotation(files))) for _ in range(2)]
    else:
        counts = [sum(map(len, passes.batches(None, [registry.field(way)])))]
    assert set(counts) == {3}
    assert sum(map(len, passes.batches())) > 3  # a later call reads what there is by then


def test_a_file_that_is_overwritten_between_passes_is_refused(tmp_path):
    files = [File(saved(tmp_path, pcap(sends([5]))))]
    list(Rotation(files))
    saved(tmp_path, pcap(sends([6, 7])))
    with pytest.raises(CaptureError, match="overwritten"):
        list(Rotation(files))


def messages(path, text=None):
    table = export.messages(Passes(path), compile_filter(text))
    return [
        dict(zip(table.columns, row, strict=True)) for each in table.chunks for row in zip(*each, strict=True)
    ]


def test_merged_segments_under_a_snapshot_are_said_to_hide_messages(tmp_path):
    message = write_fpdu(1000, last=False) + write_fpdu(1000)
    path = saved(tmp_path, pcap(conversation([3 * message, write_fpdu(1000), 2 * message]), snap=128))
    [flow] = ibscope.open(path).flows()
    assert (flow.hidden_bytes, flow.payload_bytes) == (8 * 1020, 3 * 1000 + 8 * 1020)
    row = dict(zip(flow_report.HEADINGS, flow_report.as_row(flow), strict=True))
    assert (row["Payload"][0], row["Goodput"][0], row["Messages"]) == ("≤", "≤", "at least 1 write")
    notes = [each for each in ibscope.open(path).diagnose().findings if each.code == "capture-truncated"]
    assert [(each.count, "8.16 kB of iWARP lost" in each.summary) for each in notes] == [(3, True)]
    assert not any("enough" in each.advice for each in notes)
    rows = messages(path)
    assert not any(each["whole"] for each in rows)
    assert [each["bytes"] for each in rows if each["operation"] == "Unknown"] == [5100, 3060]
    assert totals(path)["192.0.2.1", "192.0.2.2"][1] == flow.payload_bytes


@pytest.mark.parametrize("order", [(0, 1, 2, 3, 4, 5), (0, 1, 2, 4, 5, 3), (0, 2, 1, 3, 3, 5, 4)])
def test_a_snapshot_that_shows_every_header_hides_nothing(tmp_path, order):
    data = 2 * write_fpdu(2980)
    opening = conversation([])
    first = 1 + len(bytes(ib.MPARequest()))
    parts = [segment(data[1000 * at : 1000 * at + 1000], first + 1000 * at, ack=first) for at in order]
    [flow] = ibscope.open(saved(tmp_path, pcap(opening + parts, snap=128))).flows()
    assert (flow.hidden_bytes, flow.payload_bytes, flow.messages.write) == (0, 5960, 2)


def test_a_join_adds_up_ecn_and_notes_the_snapshot_once(tmp_path):
    packets = [quick(1, 2, "RC SEND Only", 5, psn, 256, tos=2) for psn in range(20)]
    paths = [saved(tmp_path, pcap(packets, snap=128), f"{name}.pcap") for name in "abc"]
    found = json.loads(run("diagnose", *paths, "--json").stdout)
    assert [each["count"] for each in found["findings"] if each["code"] == "capture-truncated"] == [60]
    assert "ECN: 60 capable" in run("diagnose", *paths).stdout


@pytest.mark.parametrize("carrier", ["rocev2", "iwarp"])
@pytest.mark.parametrize("op", ["write", "read"])
def test_a_filter_gives_whole_messages_that_have_a_matching_packet(tmp_path, carrier, op):
    path = generated(tmp_path / "a.pcap", carrier=carrier, op=op, size=4096, count=1)
    last = max(each.number for each in ibscope.open(path).packets("frame.len > 1000"))
    assert messages(path, f"frame.number == {last}") == messages(path)[-1:]
    path = generated(tmp_path / "b.pcap", carrier=carrier, op=op, size=4096, count=5, qps=2)
    assert messages(path, "flow == 2") == [each for each in messages(path) if each["flow"] == 2] != []
    assert messages(path, "frame.number == 0") == []


def test_a_filter_finds_a_message_by_its_retransmission(tmp_path):
    packets = [quick(1, 2, "RC SEND Only", 5, psn, 32) for psn in (0, 1, 2, 1, 2)]
    path = saved(tmp_path, pcap(packets, times=[10**18 + 10**7 * at for at in range(5)]))
    assert [each["sequence"] for each in messages(path, "frame.number == 4")] == [1]
