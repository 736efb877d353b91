"""What `fleet` concludes, and what it must not."""

import itertools
import json
import math
import os
import random
import re
import shutil
from xml.etree import ElementTree

import pytest

import ibscope
from ibscope.analysis.fleet.chance import log_at_least
from ibscope.analysis.fleet.fabric import Fabric
from ibscope.analysis.fleet.summary import Direction, Fault, Summary
from ibscope.analysis.fleet.verdict import judge
from ibscope.report.fleet import headline
from ibscope.report.fleet_page import page
from ibscope.traffic.generate.generator import Generator
from support import made, public, run
from support.craft import pcap, saved
from support.fleets import MS, US, Simulation, address, mesh
from support.generating import scenario as described


@pytest.fixture
def verdict(tmp_path):
    return lambda simulation, **options: ibscope.fleet(
        simulation.write(tmp_path / "fleet"), workers=1, **options
    )


def accused(fleet):
    return [host.address for host in fleet.hosts if host.accused]


def judged(connections):
    """Without captures: each connection is a sender, a receiver, a source port, packets and losses."""
    directions, faults = [], []
    for qp, (sender, receiver, port, packets, losses) in enumerate(connections):
        ends = address(sender), address(receiver)
        directions.append(Direction(*ends, qp, port, 0, packets, packets, 64 * packets, True, True, 0, 0))
        faults += [Fault("packet-loss", "warning", *ends, qp, True, 1, losses, "")] * bool(losses)
    return judge(Fabric({"all": Summary(1, 1, None, directions, faults)}), [], 0, [], None)


def test_the_bad_host_of_a_thousand_ranks_first(verdict):
    fleet = verdict(mesh(1000, bad=617, reach=2))
    assert (fleet.captures, len(fleet.hosts), fleet.connections, fleet.problems) == (1000, 1000, 2000, [])
    assert accused(fleet) == [fleet.hosts[0].address] == [address(617)]
    assert (fleet.hosts[0].faults, fleet.hosts[1].score) == ({"loss": 2}, 0)  # though four captures show loss
    assert [each.summary.partition(":")[0] for each in fleet.patterns] == [
        f"All loss is toward {address(617)}"
    ]
    assert [(pair.destination, bool(pair.faults)) for pair in fleet.pairs[:2]] == [(address(617), True)] * 2
    assert fleet.rails[0].subnet == "10.0.2.0/24"

    html = page(fleet, "fleet")
    whole, close = (ElementTree.fromstring(each) for each in re.findall("<svg.*?</svg>", html))
    assert len(html) < 100_000
    assert address(617) in [label.text for label in whole.iter("text")]
    assert [cell.find("title").text for cell in close.iter("rect") if cell.get("class") == "warning"] == [
        f"{address(host)} → {address(617)}: loss ×1" for host in (615, 616)
    ]


def test_the_real_nccl_ring_is_recovered_and_counted_once():
    paths = [public(f"rocev2-rxe-nccl-ring-node{node}") for node in range(3)]
    fleet, flows = ibscope.fleet(*paths), [flow for path in paths for flow in ibscope.open(path).flows()]
    assert (fleet.connections, 2 * fleet.packets) == (3, sum(flow.packets for flow in flows))
    assert 2 * sum(pair.payload_bytes for pair in fleet.pairs) == sum(flow.payload_bytes for flow in flows)
    [ring] = fleet.rings
    assert (ring.hosts, ring.straggler) == (["172.30.0.11", "172.30.0.12", "172.30.0.25"], None)
    assert (fleet.patterns, fleet.findings, {host.score for host in fleet.hosts}) == ([], [], {0})
    assert [pair.answered for pair in fleet.pairs] == ["yes"] * 6


def test_rotated_files_add_up_and_copies_do_not(tmp_path):
    simulation = Simulation()
    simulation.connect(0, 1, count=20, lost=[2, 15])
    folder = simulation.write(tmp_path / "fleet")
    whole = ibscope.fleet(folder)
    packets = list(ibscope.open(folder / "host0000.pcap"))
    shutil.rmtree(folder)
    folder.mkdir()
    for name, part in (("first", packets[:21]), ("second", packets[21:]), ("copy", packets[21:])):
        ibscope.write(folder / f"{name}.pcap", part)
    assert ibscope.fleet(folder).pairs == whole.pairs
    assert (whole.pairs[0].packets, whole.pairs[0].faults) == (20, {"loss": 2})


@pytest.mark.parametrize(
    ("scenario", "source", "faults", "answered"),
    [
        ("packet-loss", "192.0.2.1", {"loss": 1}, "yes"),
        ("read-loss", "192.0.2.2", {"loss": 1}, None),
        ("tcp-loss", "192.0.2.1", {"loss": 1}, "yes"),
        ("never-answered", "192.0.2.1", {"silence": 1}, "no"),
        ("cm-unanswered", "192.0.2.1", {"silence": 1}, "no"),
        ("stopped-answering", "192.0.2.1", {"silence": 1}, "partly"),
        ("nak-remote-access", "192.0.2.1", {"nak-remote-access": 1}, "yes"),
    ],
)
def test_a_fault_goes_the_way_of_the_packets_that_it_hit(scenario, source, faults, answered):
    fleet = ibscope.fleet(made(scenario))
    assert [(pair.source, pair.faults, pair.answered) for pair in fleet.pairs if pair.faults] == [
        (source, faults, answered)
    ]
    assert not accused(fleet)  # one pair cannot say which end it is


def test_a_dead_host_is_a_column_of_the_matrix(tmp_path):
    simulation = Simulation()
    for source, destination in itertools.permutations(range(6), 2):
        if source != 3:
            simulation.connect(source, destination, is_dead=destination == 3)
    done = run("fleet", simulation.write(tmp_path / "fleet"), "--no-cache")
    assert done.returncode == 0
    assert done.stdout.startswith("Look at 10.0.0.4.\n")
    assert "All silence is toward 10.0.0.4: 5 of its 5 pairs" in done.stdout
    assert " 2 10.0.0.2  +     +  X  +  +\n" in done.stdout


@pytest.mark.parametrize(
    ("holds", "straggler"), [({}, None), ({2: 3 * MS}, 2), (dict.fromkeys(range(5), 3 * MS), None)]
)
def test_the_straggler_is_the_host_that_sits_on_the_data(verdict, holds, straggler):
    simulation = Simulation()
    simulation.ring([0, 3, 2, 4, 1], steps=30, holds=holds)
    fleet = verdict(simulation)
    [ring] = fleet.rings
    assert ring.hosts == [address(host) for host in (0, 3, 2, 4, 1)]
    assert ring.straggler == (straggler and address(straggler))
    assert (
        accused(fleet)
        == [host.address for host in fleet.hosts if host.score]
        == [ring.straggler] * bool(straggler)
    )


@pytest.mark.parametrize(("slow", "straggler"), [((1,), 2), ((1, 2), 2), ((0, 2), None)])
def test_or_else_the_host_behind_the_slow_hop(verdict, slow, straggler):
    simulation = Simulation()
    for host in range(5):
        simulation.connect(host, (host + 1) % 5, count=12, delay=500 * US * (host in slow))
    assert verdict(simulation).rings[0].straggler == (straggler and address(straggler))


def test_loss_on_only_some_source_ports(verdict):
    simulation = Simulation()
    for host, port in itertools.product(range(6), range(50000, 50004)):
        simulation.connect(host, (host + 1) % 6, port=port, lost=[1] * (port == 50002))
    fleet = verdict(simulation)
    assert [(each.by, each.values) for each in fleet.patterns] == [("source-port", [50002])]
    assert not accused(fleet)


def test_a_connection_that_loses_once_says_nothing_of_its_port():
    def with_losses(losses):
        return judged((0, 1, port, 1000, losses * (port in (2, 5))) for port in range(1, 9)).patterns

    assert not with_losses(1)
    assert [each.values for each in with_losses(30)] == [[2, 5]]


def test_a_bad_rail_is_not_blamed_on_its_hosts():
    fleet = judged(
        (250 * rail + host, 250 * rail + (host + 1) % 16, 1, 100, rail == 2 and host % 4 != 0)
        for rail in range(4)
        for host in range(16)
    )
    assert [(each.by, each.values) for each in fleet.patterns] == [("rail", ["10.0.2.0/24"])]
    assert (fleet.rails[0].subnet, fleet.rails[0].faulty_pairs, accused(fleet)) == ("10.0.2.0/24", 12, [])


def test_an_incasts_target_is_not_accused_for_being_in_every_pair():
    assert not judged((host, 0, 1, 100, 1) for host in range(1, 50)).patterns
    one_client = judged((host, 0, 1, 100, 5 * (host == 7)) for host in range(1, 50))
    assert one_client.hosts[0].address == address(7)


def test_a_busy_host_is_not_accused_for_its_share_of_the_loss():
    pairs = list(itertools.permutations(range(12), 2))
    assert accused(judged((*ends, 1, 100, 4 in ends) for ends in pairs)) == [address(4)]
    assert not accused(judged((*ends, 1, 100_000 if 4 in ends else 100, 4 in ends) for ends in pairs))


def test_a_sampled_capture_does_not_vouch_for_its_hosts():
    fleet = ibscope.fleet(made("capture-sampled"))
    assert ([each.kind for each in fleet.problems], [host.peers for host in fleet.hosts]) == (
        ["sampled"],
        [0, 0],
    )


def test_heavy_loss_shows_through_a_little_everywhere():
    chance = random.Random(1)
    fleet = judged(
        (*ends, 1, 10_000, chance.randint(1, 4) * (60 if ends[0] == 9 else 1))
        for ends in itertools.permutations(range(12), 2)
    )
    assert accused(fleet) == [fleet.hosts[0].address] == [address(9)]
    assert fleet.patterns[0].summary.startswith("All heavy loss is ")


def test_random_loss_rarely_has_a_pattern():
    chance, alarms = random.Random(2), 0
    for _ in range(100):
        rate = chance.choice([0.0002, 0.002, 0.02])
        sizes = [chance.choice([10, 100, 300]) for _ in range(10)]
        alarms += bool(
            judged(
                (
                    50 * one,
                    50 * other,
                    port,
                    sizes[one],
                    int(chance.expovariate(1 / rate / sizes[one]) + chance.random()),
                )
                for one, other in itertools.combinations(range(10), 2)
                for port in range(1, 4)
            ).patterns
        )
    assert alarms <= 2


def test_the_chance_is_that_of_counting_every_draw():
    draws = list(itertools.combinations(range(10), 4))
    for hits in range(4):
        share = sum(sum(each < 3 for each in draw) >= hits for draw in draws) / len(draws)
        assert math.exp(log_at_least(hits, 3, 4, 10)) == pytest.approx(share)


def test_the_command_reports_bad_files_and_judges_the_rest(tmp_path):
    folder = mesh(12, bad=5).write(tmp_path / "fleet")
    (folder / "<b>\x1b.pcap").write_bytes(b"\0\1\2\3 junk")
    (folder / "nccl.log").write_text("not a capture, and not meant as one")
    cut = folder / "host0009.pcap"
    cut.write_bytes(cut.read_bytes()[:-9])
    done = run("fleet", folder, "--json", "--html", folder / "fleet.html", "--cache", tmp_path / "cache")
    fleet = json.loads(done.stdout)
    assert (done.returncode, fleet["captures"], fleet["hosts"][0]["address"]) == (2, 12, address(5))
    assert [each["kind"] for each in fleet["problems"]] == ["unread", "damaged"]
    assert len(done.stderr.splitlines()) == 2
    assert "\x1b" not in done.stderr
    assert "&lt;b&gt;" in (folder / "fleet.html").read_text()

    cut = cut.rename(cut.with_suffix(""))
    refused = run("fleet", folder, "--html", cut, "--force", "--no-cache")
    assert (refused.returncode, refused.stderr) == (
        2,
        f"ibscope: {cut}: the output would overwrite the input\n",
    )


@pytest.mark.parametrize(
    ("names", "what", "status"),
    [
        ("write", "warning,accused", 0),
        ("write packet-loss", "warning", 1),
        ("write packet-loss", "packet-loss", 1),
        ("write packet-loss", "error,rnr-stall,accused", 0),
        ("write no-rdma", "warning", 2),
        ("mesh", "accused", 1),
        ("packet-loss junk", "warning", 2),
        ("write", "note", 2),
        ("write", "capture-drop", 2),
        ("write", "pakcet-loss", 2),
    ],
)
def test_fail_on_sets_the_exit_status(tmp_path, names, what, status):
    others = {
        "mesh": lambda: mesh(24, bad=5).write(tmp_path / "fleet"),
        "junk": lambda: saved(tmp_path, b"\0\1\2\3 junk"),
        "no-rdma": lambda: saved(tmp_path, pcap([bytes(60)])),
    }
    paths = [others[name]() if name in others else made(name) for name in names.split()]
    done = run("fleet", *paths, "--no-cache", "--workers", 1, "--fail-on", what)
    assert (done.returncode, bool(done.stderr)) == (status, status == 2 or "no-rdma" in names), done.stderr


def test_a_capture_that_begins_at_a_nak_counts_what_diagnose_counts(tmp_path):
    whole, cut = tmp_path / "whole.pcap", tmp_path / "cut.pcap"
    Generator(described({"kind": "drop", "packet": [5, 20], "where": "before"}, size=3000)).write(whole)
    packets = list(ibscope.open(whole).packets())
    first_nak = next(each.number for each in packets if each.get("aeth.syndrome") == 0x60)
    ibscope.write(cut, packets[first_nak - 1 :])
    [loss] = (each for each in ibscope.open(cut).diagnose().findings if each.code == "packet-loss")
    assert ibscope.fleet(cut, workers=1).pairs[0].faults == {"loss": loss.count} == {"loss": 2}


def test_management_traffic_is_no_connection():
    assert ibscope.fleet(made("rocev2"), workers=1).connections == 1


def test_its_own_naks_do_not_hide_the_bad_host_of_six(verdict):
    simulation = Simulation()
    for source, destination in itertools.permutations(range(6), 2):
        simulation.connect(source, destination, 8, lost=[1] * (destination == 2))
    simulation.connect(0, 2, 1)
    assert accused(verdict(simulation)) == [address(2)]


def test_a_ring_with_a_dead_hop_is_not_called_sound(verdict):
    simulation = Simulation()
    for host in range(5):
        simulation.connect(host, (host + 1) % 5, 16, is_dead=host == 1)
    [ring] = verdict(simulation).rings
    assert (ring.straggler, ring.summary) == (None, f"Work failed between {address(1)} and {address(2)}.")


def test_the_headline_of_a_fleet_that_is_too_small_for_a_pattern(verdict):
    fleet = verdict(mesh(4, bad=2, reach=2))
    assert headline(fleet) == f"{address(2)} is in every faulty pair, but that could be chance."
    assert not accused(fleet)


def test_sampled_captures_give_no_all_clear():
    assert "Inconclusive: 1 capture" in headline(ibscope.fleet(made("capture-sampled"), workers=1))


def test_a_home_that_cannot_be_written_costs_only_the_cache():
    done = run("fleet", made("write"), env=os.environ | {"XDG_CACHE_HOME": os.devnull})
    assert (done.returncode, len(done.stderr.splitlines())) == (0, 1)
    assert "No fault found." in done.stdout
