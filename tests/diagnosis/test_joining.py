"""Several captures as one diagnosis: the real NCCL ring, and simulated paths whose truth is known."""

import json
from dataclasses import replace
from pathlib import Path
from random import Random

import pytest

import ibscope
from ibscope import limits
from ibscope.analysis.joining import ladder
from ibscope.analysis.joining.join import Join
from ibscope.analysis.session.jobs import finished
from ibscope.traffic.generate.generator import Generator
from ibscope.tui.app import Shell
from support import defects, made, public, run, tool, tshark_fields
from support.craft import pcap
from support.generating import scenario
from support.piloting import Terminal, synchronous
from support.sniffed_path import SniffedPath, Sniffer, Stretch

HOUR = 3600 * 10**9


def short(names):
    return "".join(Path(name).name[0] for name in names)


def totals(joined, code="packet-loss"):
    """Counts by segment, such as "ab"."""
    found = {}
    for each in joined.findings:
        if each.code == code and each.between:
            found[short(each.between)] = found.get(short(each.between), 0) + each.count
    return found


def segments(joined):
    return {short(each.between): each for each in joined.segments}


def warnings(joined):
    return [each for each in joined.findings if each.severity != "note"]


def skewed(**options):
    """Three sniffers that agree on nothing."""
    return [
        Sniffer(**options),
        Sniffer(offset=HOUR, ppm=150, vlan=7, snap=70, **options),
        Sniffer(offset=-12_345_678, ppm=-80, snap=54, **options),
    ]


@pytest.fixture
def ring():
    return [str(public(f"rocev2-rxe-nccl-ring-node{node}")) for node in range(3)]


def test_the_real_ring_is_recovered_with_no_loss(ring):
    joined = ibscope.join(*ring)
    assert ({each.code for each in joined.findings}, joined.flows) == ({"capture-order"}, 3)
    assert joined.ring == ["172.30.0.11", "172.30.0.12", "172.30.0.25"]
    # Each flow opens with a small clear-to-send, which goes against the ring; the data is in large packets.
    large = [
        row for each in ring for row in tshark_fields(each, ["ip.src", "ip.dst"], "-Y", "udp.length > 1000")
    ]
    assert set(map(tuple, large)) == set(zip(joined.ring, joined.ring[1:] + joined.ring[:1], strict=True))
    hosts = dict(zip(ring, ("172.30.0.25", "172.30.0.11", "172.30.0.12"), strict=True))
    for route in joined.routes:  # each point is at the end that it was found to be nearer
        assert [hosts[name] for name in route.points] == [
            end.split()[0] for end in route.connection.split(" ↔ ")
        ]
    assert sum(each.matched for each in joined.segments) == 3 * 92
    assert {(each.lost, each.uncertain, each.ordered_by) for each in joined.segments} == {(0, 0, "rtt")}


@pytest.mark.parametrize("shifted", range(3))
def test_an_hour_on_one_clock_changes_only_the_offset(ring, tmp_path, monkeypatch, shifted):
    monkeypatch.chdir(tmp_path)
    names, results = [Path(each).name for each in ring], []
    for hours in (0, 1):
        for node, name in enumerate(names):
            tool("editcap", "-F", "pcap", "-t", 3600 * hours * (node == shifted), ring[node], name)
        results.append(ibscope.join(*names))
    before, after = results
    moves = [HOUR * ((node == shifted) - (shifted == 0)) for node in range(3)]
    points = [
        replace(each, clock=each.clock and replace(each.clock, offset_ns=each.clock.offset_ns + move))
        for each, move in zip(before.points, moves, strict=True)
    ]
    assert after == replace(before, points=points)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("lossy", [1, 2])
def test_loss_is_counted_on_its_segment_in_any_order_of_arguments(tmp_path, seed, lossy):
    path = SniffedPath(skewed(), {lossy: Stretch(loss=0.03, routed=seed % 2)}, seed, counts_ids=seed > 1)
    files = path.save(tmp_path)
    joined = ibscope.join(*files[seed % 3 :][::-1], *files[: seed % 3])
    assert totals(joined) == {"abc"[lossy - 1 : lossy + 1]: path.truth["lost", lossy]}
    assert all(each.between for each in joined.findings if each.code == "packet-loss")
    assert {short(each.points) for each in joined.routes} == {"abc"}
    assert segments(joined)["abc"[lossy - 1 : lossy + 1]].ordered_by == ("ttl" if seed % 2 else "rtt")
    assert [each.missed for each in joined.points] == [0, 0, 0]


def test_the_clocks_lie_within_their_stated_errors(tmp_path):
    sniffers = skewed()
    joined = ibscope.join(
        *SniffedPath(sniffers, {1: Stretch(delay=2000)}, packets=2500, qps=1).save(tmp_path)
    )
    for sniffer, point in zip(sniffers[1:], joined.points[1:], strict=True):
        assert abs(point.clock.offset_ns - sniffer.offset) < 500 < point.clock.offset_error_ns < 8000
        assert abs(point.clock.drift_ppm - sniffer.ppm) < 10 < point.clock.drift_error_ppm < 400
    assert [each.delay_ns.p50 for each in joined.segments] == pytest.approx([2200, 2200, 5200, 5200], abs=300)


@pytest.mark.parametrize("seed", range(3))
def test_sniffer_drops_are_not_loss(tmp_path, seed):
    sniffers = skewed(drop=0.03)
    joined = ibscope.join(*SniffedPath(sniffers, seed=seed).save(tmp_path))
    assert (warnings(joined), [each.lost for each in joined.segments]) == ([], [0] * 4)
    assert [each.missed for each in joined.points] == pytest.approx([each.missed for each in sniffers], abs=3)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("lossy", range(4))
def test_loss_among_sniffer_drops_is_never_misplaced(tmp_path, seed, lossy):
    path = SniffedPath(skewed(drop=0.02), {lossy: Stretch(loss=0.03)}, seed)
    joined = ibscope.join(*path.save(tmp_path))
    if lossy in (0, 3):
        assert totals(joined) == {}
        assert "packet-loss" in {each.code for each in warnings(joined)}
    else:
        name, truth = "abc"[lossy - 1 : lossy + 1], path.truth["lost", lossy]
        assert list(totals(joined)) == [name]
        found = segments(joined)[name]
        assert truth / 2 <= found.lost <= truth + 2 <= found.lost + found.uncertain + 5


def test_lost_acks_are_found_on_the_way_back(tmp_path):
    path = SniffedPath(skewed(), {2: Stretch(loss_back=0.1)})
    assert totals(ibscope.join(*path.save(tmp_path))) == {"cb": path.truth["lost back", 2]}


def test_marks_rewrites_and_delays_are_placed(tmp_path):
    path = SniffedPath(skewed(), {1: Stretch(ce=0.1), 2: Stretch(dscp=8, late=0.005)}, counts_ids=True)
    joined = ibscope.join(*path.save(tmp_path))
    counts = {
        name: (each.lost, each.ce_marked, each.dscp_rewritten, each.delayed, each.reordered)
        for name, each in segments(joined).items()
    }
    late, quiet = path.truth["late", 2], (0,) * 5
    assert counts == {
        "ab": (0, path.truth["ce", 1], 0, 0, 0),
        "bc": (0, 0, path.truth["dscp", 2], late, late),
        "ba": quiet,
        "cb": quiet,
    }
    assert late
    assert (list(totals(joined, "qos-mismatch")), list(totals(joined, "reordering"))) == (["bc"], ["bc"])


@pytest.mark.parametrize("loss", [0, 0.03])
@pytest.mark.parametrize(
    "parts",
    [
        [{"during": (0, 5e6)}, {"during": (2e6, 1e18)}, {"during": (3e6, 6e6)}],
        [{"during": (3e6, 1e18)}, {"during": (0, 4e6)}, {}],
        [{"qps": (0,)}, {}, {"qps": (1,)}],
        [{"during": (0, 3e6)}, {"during": (4e6, 1e18)}, {"qps": ()}],
        [{"copies": 2}, {}, {"copies": 2}],
    ],
    ids=str,
)
def test_partial_views_and_mirror_copies_invent_nothing(tmp_path, parts, loss):
    sniffers = [replace(each, **part) for each, part in zip(skewed(), parts, strict=True)]
    joined = ibscope.join(*SniffedPath(sniffers, {3: Stretch(loss=loss)}).save(tmp_path))
    assert {(each.lost, each.uncertain, each.reordered) for each in joined.segments} <= {(0, 0, 0)}
    assert [each.missed for each in joined.points] == [0, 0, 0]
    assert loss or {each.code for each in warnings(joined)} <= {"capture-no-rdma"}


def test_loss_is_placed_more_widely_while_the_middle_point_is_off(tmp_path):
    sniffers = skewed()
    sniffers[1].during = (0, 4e6)
    path = SniffedPath(sniffers, {2: Stretch(loss=0.03)})
    found = totals(ibscope.join(*path.save(tmp_path)))
    assert (set(found), sum(found.values())) == ({"bc", "ac"}, path.truth["lost", 2])


@pytest.mark.parametrize("each_file", [150, 700])
def test_rotated_files_are_one_point(tmp_path, each_file):
    path = SniffedPath(skewed()[:2], {1: Stretch(loss=0.03)})
    files = path.save(tmp_path, each_file)
    joined = ibscope.join(*sorted(files, reverse=True))
    assert [file for each in joined.points[::-1] for file in each.files] == files
    assert totals(joined) == {"ab": path.truth["lost", 1]}
    whole, _ = path.save(tmp_path)
    assert ibscope.join(*joined.points[1].files).findings == ibscope.open(whole).diagnose().findings


def spoil(file, defect):
    """Returns each frame's number in the clean file."""
    packets = defect(defects.load(file), Random(1))
    defects.save(packets, file)
    return [each.number for each in packets]


def alarms(joined):
    return sorted((each.code, each.count, each.between or ()) for each in warnings(joined))


@pytest.mark.parametrize("point", [0, 1])
@pytest.mark.parametrize(
    "defect", [defects.stepped_back, defects.batched, defects.appended, defects.misrotated]
)
def test_a_point_whose_order_or_clock_is_wrong_joins_as_a_clean_one(tmp_path, defect, point):
    path = SniffedPath([Sniffer(), Sniffer(offset=HOUR)], {1: Stretch(loss=0.03)}, seed=1)
    files = path.save(tmp_path)
    clean = ibscope.join(*files)
    numbers = spoil(files[point], defect)
    join = Join(files)
    joined = finished(join.run())
    assert totals(joined) == {"ab": path.truth["lost", 1]}
    assert alarms(joined) == alarms(clean)
    assert {(each.code[:8], each.point) for each in joined.findings if each.severity == "note"} == {
        ("capture-", files[point])
    }
    frames = [
        sorted(numbers[frame - 1] if each.point == files[point] else frame for frame in each.frames)
        for each in warnings(joined)
    ]
    assert sorted(frames) == sorted(list(each.frames) for each in warnings(clean))
    loss = next(each for each in joined.findings if each.between)
    traced = finished(ladder.trace(join, loss.flow))
    assert traced.rung(traced.line_of(0, loss.frames[0])).frames[0] == loss.frames[0]


@pytest.mark.parametrize("each_file", [150, 600])
def test_rotated_files_that_were_written_in_batches_are_repaired(tmp_path, each_file):
    files = SniffedPath([Sniffer()], {0: Stretch(loss=0.03)}, seed=1).save(tmp_path, each_file)
    clean = ibscope.join(*files)
    for file in files:
        spoil(file, defects.appended)
    joined = ibscope.join(*files)
    assert (len(joined.points), alarms(joined)) == (1, alarms(clean))


def test_no_segment_is_blamed_on_an_order_or_times_that_cannot_be_repaired(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "REORDERED_PACKETS", 100)
    path = SniffedPath([Sniffer(), Sniffer()], {1: Stretch(loss=0.03)}, seed=1)
    for defect in (defects.misrotated, defects.untimed):
        files = path.save(tmp_path)
        spoil(files[1], defect)
        joined = ibscope.join(*files)
        assert [each for each in warnings(joined) if each.between] == []
        assert joined.unjudged


def test_a_file_missing_from_a_series_is_no_loss(tmp_path):
    files = SniffedPath(skewed()[:2], {2: Stretch(loss=0.03)}).save(tmp_path, 400)
    joined = ibscope.join(*(each for each in files if not each.endswith("b-1.pcap")))
    assert (len(joined.points), {(each.lost, each.uncertain) for each in joined.segments}) == (2, {(0, 0)})


@pytest.mark.parametrize(
    "flow",
    ['carrier = "ib"', 'carrier = "rocev1"', 'src = "2001:db8::1"', 'op = "read"', 'carrier = "iwarp"'],
)
def test_every_carrier_and_the_order_of_arguments(tmp_path, flow):
    """The generator's sniffer sits before its drop; the second point is that file without the packet."""
    on = 'on = "response"' * ("read" in flow)
    scenario = f'[[flow]]\n{flow}\nsize = 8000\n[[fault]]\nkind = "drop"\npacket = 4\nwhere = "after"\n{on}'
    files = []
    for name, text in (("a.pcap", scenario), ("b.pcap", scenario.replace("after", "before"))):
        (tmp_path / "scenario.toml").write_text(text)
        ibscope.generate(tmp_path / "scenario.toml", tmp_path / name)
        files.append(tmp_path / name)
    joined = ibscope.join(*files[:: -1 if on else 1])
    assert totals(joined) == {"ab": 1}
    has_nak = not on and "iwarp" not in flow
    assert {each.ordered_by for each in joined.segments} == {"loss" if has_nak else "arguments"}


def test_unrelated_captures_are_each_judged_alone():
    joined = ibscope.join(made("packet-loss"), made("infiniband"), made("capture-no-rdma"))
    assert (joined.segments, [each.clock for each in joined.points]) == ([], [None] * 3)
    assert [
        (each.code, Path(each.point).stem) for each in sorted(joined.findings, key=lambda each: each.code)
    ] == [
        ("capture-no-rdma", "capture-no-rdma"),
        ("packet-loss", "packet-loss"),
    ]


def test_the_command(tmp_path):
    path = SniffedPath(skewed(), {2: Stretch(loss=0.02)}, packets=200, qps=1)
    a, b, c = path.save(tmp_path)
    done = run(
        "diagnose",
        "a.pcap",
        "b.pcap",
        "-",
        "--json",
        "--fail-on=packet-loss",
        stdin=Path(c).read_bytes(),
        cwd=tmp_path,
    )
    [loss] = [each for each in json.loads(done.stdout)["findings"] if each["code"] == "packet-loss"]
    assert (done.returncode, loss["between"], loss["count"]) == (
        1,
        ["b.pcap", "standard input"],
        path.truth["lost", 2],
    )
    Path(a).write_bytes(Path(a).read_bytes()[:-5])
    done = run("diagnose", a, b, c, "--html", tmp_path / "page.html")
    assert (done.returncode, "a.pcap: the file is cut short" in done.stderr) == (2, True)
    for text in (done.stdout, (tmp_path / "page.html").read_text()):
        assert "lost between b.pcap and c.pcap" in text
        assert "b.pcap → c.pcap" in text


@pytest.mark.parametrize(
    ("second", "words"), [(made("write"), "named twice"), ("absent.pcap", "absent.pcap")]
)
def test_bad_files_are_refused(second, words):
    with pytest.raises(ibscope.IbscopeError, match=words):
        ibscope.join(made("write"), second)


def test_a_dead_link_is_not_claimed_from_silence_alone(tmp_path):
    joined = ibscope.join(*SniffedPath(skewed(), {2: Stretch(dies=3e6)}, qps=1).save(tmp_path))
    [dead] = [each for each in joined.findings if each.severity == "error"]
    assert (dead.code, totals(joined)) == ("stopped-answering", {})
    assert f"passed {joined.points[1].name}, and {joined.points[2].name} has none" in dead.summary


def test_a_ladder_shows_each_fate(tmp_path):
    sniffers = skewed()
    sniffers[0].drop = 0.02
    path = SniffedPath(sniffers, {2: Stretch(loss=0.03)}, qps=1)
    join = Join(path.save(tmp_path))
    finished(join.run())
    traced = finished(ladder.trace(join, 1))
    rungs = [traced.rung(line) for line in range(len(traced))]
    assert sum(rung.states[2] == ladder.LOST for rung in rungs) == path.truth["lost", 2]
    assert sum(rung.states[0] == ladder.MISSED for rung in rungs) == sniffers[0].missed
    for point, sniffer in enumerate(sniffers):
        frames = [rung.frames[point] for rung in rungs if rung.frames[point]]
        assert sorted(frames) == list(range(1, len(sniffer.records) + 1))


@synchronous
async def test_the_browser_goes_from_a_loss_to_its_packet(home):
    files = SniffedPath(skewed(), {2: Stretch(loss=0.02)}, packets=200, qps=1).save(home, 150)
    shell = Shell()
    shell.join = Join(files)
    async with shell.run_test(size=(80, 24)) as pilot:
        terminal = Terminal(pilot)
        await terminal.shows("✕ lost")
        assert "lost between b-0.pcap and c-0.pcap" in terminal.text()
        await terminal.press("enter", *"nn", "right", "right", "enter")
        await terminal.shows("c-0.pcap does not have this packet")
        await terminal.press("left")
        pane = shell.view.query_one("#ladder")
        psn = pane.ladder.rung(pane.cursor).words.split()[0]
        await terminal.press("enter")
        await terminal.analysed()
        assert (shell.view_name, shell.session.count) == ("packets", shell.join.diagnosis.points[1].packets)
        await terminal.shows(f"PSN={psn}")
        await terminal.press("0", "r")
        await terminal.shows("never reached c-0.pcap")


@pytest.mark.parametrize("name", ["rnr-stall", "never-answered", "mtu-black-hole", "needless-retry"])
def test_a_packet_that_is_repeated_for_another_reason_is_not_lost(tmp_path, name):
    packets = list(ibscope.open(made(name)))
    for absent in range(1, min(len(packets), 10)):
        ibscope.write(tmp_path / "b.pcap", packets[:absent] + packets[absent + 1 :])
        assert totals(ibscope.join(made(name), tmp_path / "b.pcap")) == {}


def test_segments_that_an_offload_cut_differently_are_not_judged(tmp_path):
    """The second point has every other data segment joined to its successor, as GRO does."""
    (tmp_path / "scenario.toml").write_text(
        '[[flow]]\ncarrier = "iwarp"\nsize = 8000\n[[fault]]\nkind = "drop"\npacket = 4\nwhere = "after"'
    )
    ibscope.generate(tmp_path / "scenario.toml", tmp_path / "a.pcap")
    merged = []
    for packet in ibscope.open(tmp_path / "a.pcap"):
        frame, last = bytearray(packet.data), merged[-1] if merged else (0, b"", 0)
        if len(frame) > 1000 and 1000 < len(last[1]) < 1600 and last[2] == packet["tcp.seq"]:
            last[1].extend(frame[-packet["tcp.len"] :])
            last[1][16:18] = (len(last[1]) - 14).to_bytes(2)
        else:
            merged.append((packet.time_ns, frame, packet["tcp.seq"] + packet["tcp.len"]))
    times, frames, _ = zip(*merged, strict=True)
    (tmp_path / "b.pcap").write_bytes(pcap(list(map(bytes, frames)), nanoseconds=True, times=times))
    joined = ibscope.join(tmp_path / "a.pcap", tmp_path / "b.pcap")
    assert joined.points[0].packets > joined.points[1].packets + 10
    assert (totals(joined), [each.missed for each in joined.points]) == ({}, [0, 0])
    assert "tcp-loss" in {each.code for each in joined.findings}


def _two_views(tmp_path, fault, **flow):
    """One event from just before it and just after it, with no delay or TTL to order the points by."""
    for name, where in (("a", "after"), ("b", "before")):
        Generator(scenario(fault | {"where": where}, **flow)).write(tmp_path / f"{name}.pcap")
    return tmp_path / "a.pcap", tmp_path / "b.pcap"


def test_loss_orders_the_points_when_nothing_else_does(tmp_path):
    joined = ibscope.join(*_two_views(tmp_path, {"kind": "drop", "packet": [5, 30]})[::-1])
    assert (totals(joined), len(joined.findings)) == ({"ab": 2}, 1)
    assert segments(joined)["ab"].ordered_by == "loss"


@pytest.mark.parametrize(
    ("kind", "packet", "code"),
    [("corrupt", 5, "bad-icrc"), ("corrupt", 40, "bad-icrc"), ("reorder", 5, "reordering")],
)
def test_damage_or_reordering_downstream_is_no_loss(tmp_path, kind, packet, code):
    joined = ibscope.join(*_two_views(tmp_path, {"kind": kind, "packet": packet}))
    assert [(each.code, short(each.between)) for each in warnings(joined)] == [(code, "ab")]


def test_a_point_that_cannot_check_crcs_does_not_vouch_for_them(tmp_path):
    cut, _ = files = _two_views(tmp_path, {"kind": "corrupt", "packet": 5})
    short_frames = scenario(
        {"kind": "corrupt", "packet": 5, "where": "after"}, tables={"capture": {"snaplen": 128}}
    )
    Generator(short_frames).write(cut)
    assert [(each.code, each.between) for each in warnings(ibscope.join(*files))] == [("bad-icrc", None)]


def test_a_slow_first_packet_is_not_a_sniffers_drop(tmp_path):
    Generator(scenario(cm=True, count=50)).write(tmp_path / "a.pcap")
    packets = list(ibscope.open(tmp_path / "a.pcap"))
    delays = [300 if each["ip.src"] == "192.0.2.1" else -300 for each in packets]
    times = [each.time_ns + delay for each, delay in zip(packets, delays, strict=True)]
    times[0] += 40_000  # as cold caches make it
    early = [each.time_ns for each in packets]
    frames = [each.data for each in packets]
    for name, stamps in (("a", early), ("b", times)):
        stamps = [HOUR + stamp + 40_000 * (at > 0) for at, stamp in enumerate(stamps)]
        (tmp_path / f"{name}.pcap").write_bytes(pcap(frames, nanoseconds=True, times=stamps))
    joined = ibscope.join(tmp_path / "a.pcap", tmp_path / "b.pcap")
    assert {each.code for each in joined.findings} <= {"capture-order"}
    assert [each.missed for each in joined.points] == [0, 0]


def _tap(tmp_path, *faults, shift=0, **flow):
    """The whole capture, and a file for each direction. The second's clock is ahead by `shift`."""
    Generator(scenario(*faults, **flow)).write(tmp_path / "whole.pcapng")
    for side in "ab":
        made = scenario(*faults, **flow, tables={"capture": {"side": side}})
        Generator(made).write(tmp_path / f"{side}.pcapng")
    if shift:
        packets = list(ibscope.open(tmp_path / "b.pcapng"))
        times = [each.time_ns + shift for each in packets]
        (tmp_path / "b.pcapng").write_bytes(
            pcap([each.data for each in packets], nanoseconds=True, times=times)
        )
    return [tmp_path / f"{name}.pcapng" for name in ("whole", "a", "b")]


@pytest.mark.parametrize("carrier", ["rocev2", "ib", "iwarp"])
@pytest.mark.parametrize(
    "fault", [{"kind": "drop", "packet": 5}, {"kind": "dead-peer", "message": 3}], ids=str
)
def test_a_taps_two_files_are_one_capture(tmp_path, carrier, fault):
    whole, a, b = _tap(tmp_path, fault, carrier=carrier, op=["write", "read"], count=30)
    joined = ibscope.join(b, a)
    assert [short(each.files) for each in joined.points] == ["ba"]
    expected = ibscope.open(whole).diagnose().findings
    assert [replace(each, frames=()) for each in joined.findings] == [
        replace(each, frames=()) for each in expected
    ]
    assert warnings(joined)


def test_a_taps_files_merge_across_chunks(tmp_path):
    whole, *files = _tap(tmp_path, op=["write", "read"], size="64KiB", count=200)
    join = Join(files)
    finished(join.run())
    merged = [(each.time_ns, each.data) for each in ibscope.open(join.captures[0].files[0].location)]
    assert merged == sorted(merged, key=lambda packet: packet[0])
    assert sorted(merged) == sorted((each.time_ns, each.data) for each in ibscope.open(whole))


@pytest.mark.parametrize("shift", [HOUR, -20_000, 300_000])
def test_halves_whose_clocks_disagree_stay_apart(tmp_path, shift):
    _, *files = _tap(tmp_path, {"kind": "drop", "packet": 5, "where": "after"}, shift=shift)
    joined = ibscope.join(*files)
    assert (len(joined.points), {each.code for each in warnings(joined)}) == (2, {"packet-loss"})


def test_a_half_alone_cannot_say_that_nothing_answers(tmp_path):
    _, *files = _tap(tmp_path, {"kind": "drop", "on": "response", "where": "after"}, count=1, shift=HOUR)
    assert ibscope.open(files[0]).diagnose().findings[0].severity == "error"
    joined = ibscope.join(*files)
    assert warnings(joined) == []
    assert "b.pcapng has the other direction" in joined.findings[0].summary


def test_two_taps_are_two_points(tmp_path):
    path, files = SniffedPath([Sniffer(), Sniffer(offset=HOUR)], {1: Stretch(loss=0.03)}), []
    for name in path.save(tmp_path):
        packets = list(ibscope.open(name))
        for host in "12":
            files.append(f"{name}.{host}.pcapng")
            ibscope.write(files[-1], [each for each in packets if each["ip.src"].endswith(host)])
    joined = ibscope.join(*files)
    assert [short(each.files) for each in joined.points] == ["aa", "bb"]
    assert totals(joined) == {"ab": path.truth["lost", 1]}


@pytest.mark.parametrize("drop", [0, 0.02])
def test_a_count_is_called_a_minimum_if_the_first_sniffer_drops(tmp_path, drop):
    path = SniffedPath([Sniffer(drop=drop), Sniffer()], {1: Stretch(loss=0.03)}, qps=1)
    [loss] = [each for each in ibscope.join(*path.save(tmp_path)).findings if each.between]
    assert loss.summary.startswith("At least") == bool(drop)


@pytest.mark.parametrize("beyond", [0, 0.03])
def test_loss_that_sniffers_hide_is_not_put_outside_the_segments(tmp_path, beyond):
    found = 0
    for seed in range(12):
        sniffers = [Sniffer(drop=0.02, offset=10**9 * at) for at in range(3)]
        path = SniffedPath(sniffers, {2: Stretch(loss=0.03), 3: Stretch(loss=beyond)}, seed)
        found += any(
            "only part of this" in each.summary for each in ibscope.join(*path.save(tmp_path)).findings
        )
    assert found >= 11 if beyond else found == 0


def test_a_tap_that_is_too_large_to_copy_is_still_judged(tmp_path, monkeypatch):
    _, *files = _tap(tmp_path, {"kind": "drop", "packet": 5})
    monkeypatch.setattr(limits, "SPOOL_BYTES", 10_000)
    joined = ibscope.join(*files)
    assert (len(joined.points), {each.code for each in warnings(joined)}) == (2, {"packet-loss"})
