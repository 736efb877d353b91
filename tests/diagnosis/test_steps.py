"""The steps of collectives, and the hosts that hold them up."""

import json
import random
import statistics

import pytest

import ibscope
from ibscope.analysis.fleet.fabric import Fabric
from ibscope.analysis.fleet.reduction import _summarise
from ibscope.analysis.fleet.verdict import judge
from ibscope.analysis.passes import Passes
from ibscope.analysis.performance.collectives import message_log
from ibscope.analysis.performance.host_names import read_host_names
from ibscope.traffic.scenario import plan
from support import ROOT, made, public, run
from support.rings import STEPS, address, ring, split, written

RUNS = ROOT.parent / "shared/cases/congestion"
CODES = {"straggler", "slow-link"}


def blamed(diagnosis):
    return [(each.code, each.details["host"]) for each in diagnosis.findings if each.code in CODES]


def fleet_of(folder):
    """The fleet's verdict without its worker processes, which are slow to start."""
    summaries = {path.name: _summarise(Passes(path)) for path in folder.glob("*.pcap*")}
    return judge(Fabric(summaries), [], 0, [], None)


def accused(fleet):
    codes = {host.address: host.accused for host in fleet.steps.hosts}
    return [(codes[host.address], host.address) for host in fleet.hosts if host.accused]


def periodic(hosts=8, **changes):
    """Flows that post two messages on each of two QPs every 100 µs, without waiting for each other."""
    flow = {"size": "32KiB", "mtu": 4096, "qps": 2, "count": 24, "burst": 2, "interval": "100us"}
    return [
        flow | {"src": address(host), "dst": address((host + 1) % hosts)} | changes.get(f"host{host}", {})
        for host in range(hosts)
    ]


@pytest.mark.parametrize(
    ("name", "code"),
    [("5-ring-healthy", None), ("6-ring-slow-link", "slow-link"), ("7-ring-late-host", "straggler")],
)
def test_the_published_simulators_rings(name, code):
    if not (RUNS / name).exists():
        pytest.skip("the simulated congestion runs are absent")
    truth = json.loads((RUNS / name / "truth.json").read_text())
    right, step_ns = (
        [(code, truth["culprit"])] * bool(code),
        statistics.median(truth["ring"]["step_duration_ns"]),
    )
    fleet = fleet_of(RUNS / name)
    assert (accused(fleet), fleet.verdict) == (right, "faulty" if code else "healthy")
    assert [host.address for host in fleet.steps.hosts] == truth["ring"]["order"]
    if code == "straggler":
        lags = [
            truth["ring"]["compute_ns"] + truth["culprit_extra_delay_ns"] * (host == truth["culprit"])
            for host in truth["ring"]["order"]
        ]
        assert [host.lag_ns for host in fleet.steps.hosts] == pytest.approx(lags, rel=0.01)
    alone = [ibscope.open(path).diagnose() for path in sorted((RUNS / name).glob("*.xz"))]
    assert {each for diagnosis in alone for each in blamed(diagnosis)} == set(right)
    joined = json.loads(run("diagnose", *sorted((RUNS / name).glob("*.xz")), "--json").stdout)["findings"]
    assert [
        (each["code"], each["details"].get("host")) for each in joined if each["severity"] != "note"
    ] == right
    for steps in (fleet.steps, *(diagnosis.steps for diagnosis in alone)):
        assert steps.count == truth["ring"]["steps"]
        assert steps.duration_ns.p50 == pytest.approx(step_ns, rel=0.1)


@pytest.mark.parametrize("fault", [None, "slow-link", "straggler"])
def test_seeded_rings_with_jitter(request, tmp_path, fault):
    seeds, wrong = range(100 if request.config.getoption("exhaustive") else 3), []
    for seed in seeds:
        path = tmp_path / f"{seed}.pcap"
        hosts, culprit, step_ns = ring(path, seed, fault)
        right, folder = [(fault, culprit)] * bool(fault), split(path, hosts)
        fleet, alone = fleet_of(folder), () if fault else folder.iterdir()
        if accused(fleet) != right or any(
            blamed(ibscope.open(each).diagnose()) != right for each in (path, *alone)
        ):
            wrong.append(seed)
        assert fleet.steps.count == STEPS
        assert fault or fleet.steps.duration_ns.p50 == pytest.approx(step_ns, rel=0.1)
    print(f"{fault}: wrong in {len(wrong)} of {len(seeds)}")
    assert len(wrong) <= len(seeds) * (0.05 if fault else 0.01), wrong


def test_the_real_nccl_all_reduce_has_its_four_steps_and_no_culprit():
    paths = [public(f"rocev2-rxe-nccl-ring-node{node}") for node in range(3)]
    alone, fleet = [ibscope.open(path).diagnose() for path in paths], ibscope.fleet(*paths, workers=1)
    for steps in (fleet.steps, *(each.steps for each in alone)):
        assert (steps.count, steps.bytes, steps.culprits, len(steps.hosts)) == (4, 8192, [], 3)
    assert (fleet.steps.is_whole, accused(fleet), fleet.verdict) == (True, [], "healthy")


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({}, None),
        ({"rate": "50G"}, "slow-link"),
        ({"start": "20us"}, "straggler"),
        ({"start": "60us"}, "straggler"),
    ],
)
def test_a_ring_on_a_timer_with_random_psns(tmp_path, change, code):
    path = written(tmp_path / "ring.pcap", periodic(host3=change))
    fleet = fleet_of(split(path, map(address, range(8))))
    assert accused(fleet) == [(code, address(3))] * bool(code)
    assert (fleet.steps.count, fleet.steps.duration_ns.p50, fleet.steps.bytes) == (12, 100_000, 4 * 32768)


def steps_of(tmp_path, **keys):
    flow = {"pattern": "ring", "hosts": 6, "mtu": 4096, "size": "64KiB", "count": 12, "psn": 0}
    flow |= {"compute": "3us", "jitter": "200ns"} | keys
    return ibscope.open(written(tmp_path / "ring.pcap", [flow])).diagnose().steps


@pytest.mark.parametrize(("qps", "size"), [(16, "16KiB"), (4, "4KiB")])
def test_steps_on_many_qps_or_of_single_packets(tmp_path, qps, size):
    steps = steps_of(tmp_path, qps=qps, size=size)
    assert (steps.count, steps.culprits) == (12, [])
    assert [host.lag_ns for host in steps.hosts] == pytest.approx([5500] * 6, rel=0.05)


@pytest.mark.parametrize(
    ("keys", "culprits"),
    [
        ({"speeds": ["100G", "100G", "50G"] * 2}, [("slow-link", 2), ("slow-link", 5)]),
        (
            {"speeds": ["100G"] * 4 + ["50G", "100G"], "compute": ["3us", "30us"] + ["3us"] * 4},
            [("straggler", 1), ("slow-link", 4)],
        ),
        ({"speeds": ["25G"] * 5 + ["10G"], "size": "4KiB", "compute": "0us"}, []),
    ],
    ids=["two slow links", "a straggler too", "a slow link that single packets hide"],
)
def test_faults_that_could_hide_each_other(tmp_path, keys, culprits):
    found = [(each.code, each.address) for each in steps_of(tmp_path, **keys).culprits]
    assert found == [(code, address(host)) for code, host in culprits]


def test_a_host_that_began_after_the_others_had_finished_is_no_straggler(tmp_path):
    path = written(tmp_path / "ring.pcap", periodic(host3={"start": "50ms"}))
    assert blamed(ibscope.open(path).diagnose()) == []


def test_a_host_that_is_early_makes_no_straggler_of_the_next(tmp_path):
    flows = [flow | {"start": "0us" if host == 2 else "20us"} for host, flow in enumerate(periodic())]
    assert blamed(ibscope.open(written(tmp_path / "ring.pcap", flows)).diagnose()) == []


def test_a_host_that_shares_its_link_with_other_traffic_has_no_slow_link(tmp_path):
    other = {"src": address(3), "dst": "198.51.100.1", "size": "256KiB", "mtu": 4096, "count": 2, "qps": 2}
    diagnosis = ibscope.open(written(tmp_path / "ring.pcap", [*periodic(), other])).diagnose()
    assert diagnosis.steps.hosts[3].rate_bps < 0.6 * diagnosis.steps.hosts[0].rate_bps
    assert blamed(diagnosis) == []


@pytest.mark.parametrize("fault", [None, "slow-link", "straggler"])
def test_captures_that_begin_in_the_middle_of_the_job(tmp_path, fault):
    hosts, culprit, _ = ring(tmp_path / "ring.pcap", 5, fault)
    first = len(list(ibscope.open(tmp_path / "ring.pcap"))) // 4
    fleet = fleet_of(split(tmp_path / "ring.pcap", hosts, f"frame.number > {first}"))
    assert accused(fleet) == [(fault, culprit)] * bool(fault)


@pytest.mark.parametrize("seed", range(4))
def test_a_sniffers_drops_accuse_nobody(tmp_path, seed):
    flow = {
        "pattern": "ring",
        "hosts": 6,
        "qps": 1 + seed % 2,
        "size": "16KiB",
        "count": 20,
        "compute": "2us",
    }
    path = written(tmp_path / "ring.pcap", [flow | {"jitter": "500ns"}], seed, capture={"drop": 0.03})
    diagnosis = ibscope.open(path).diagnose()
    assert (len(diagnosis.steps.hosts), blamed(diagnosis)) == (6, [])


@pytest.mark.parametrize("slow", [None, 5])
def test_a_tree_compares_hosts_of_the_same_level(tmp_path, slow):
    flow = {"size": "16KiB", "mtu": 4096, "count": 10, "interval": "50us"}
    flows = []
    for child in range(1, 7):
        ends, rate = (address(child), address((child - 1) // 2)), "10G" if child == slow else "20G"
        flows.append(flow | {"src": ends[0], "dst": ends[1], "rate": rate})
        flows.append(flow | {"src": ends[1], "dst": ends[0], "rate": rate, "start": "20us"})
    fleet = fleet_of(split(written(tmp_path / "tree.pcap", flows), map(address, range(7))))
    assert (fleet.steps.shape, fleet.steps.count, len(fleet.steps.hosts)) == ("tree", 10, 7)
    assert fleet.steps.hosts[1].sends_to == [address(0), address(3), address(4)]
    assert accused(fleet) == ([("slow-link", address(slow))] if slow else [])


@pytest.mark.parametrize("pattern", ["pair", "incast", "all-to-all"])
def test_other_patterns_have_no_steps(tmp_path, pattern):
    flow = {"pattern": pattern, "count": 12} | ({"hosts": 3} if pattern != "pair" else {})
    assert ibscope.open(written(tmp_path / "other.pcap", [flow])).diagnose().steps is None


def test_steps_beyond_the_limit_are_counted_but_not_timed(tmp_path, monkeypatch):
    monkeypatch.setattr(message_log, "MOST_PACKETS", 80)
    flow = {"pattern": "ring", "count": 50, "compute": "2us"}
    steps = ibscope.open(written(tmp_path / "ring.pcap", [flow])).diagnose().steps
    assert (steps.count, steps.timed) == (50, 10)


def test_the_commands_show_the_steps_with_names_and_ranks(tmp_path):
    (names := tmp_path / "hosts").write_text(
        "# the job\n192.0.2.3 gpu\x1b3 alias rank=2\n::ffff:192.0.2.1 gpu1 0\n"
    )
    folder = split(
        written(tmp_path / "ring.pcap", periodic(4, host2={"start": "30us"})), map(address, range(4))
    )
    report = json.loads(
        run("report", tmp_path / "ring.pcap", "-t", "steps", "-t", "hosts", "--hosts", names, "--json").stdout
    )
    fleet = json.loads(run("fleet", folder, "--hosts", names, "--no-cache", "--workers", 1, "--json").stdout)
    assert report["steps"] == fleet["steps"] | {"others": []}
    assert [(host["rank"], host["accused"]) for host in fleet["steps"]["hosts"]] == [
        (0, None),
        (None, None),
        (2, "straggler"),
        (None, None),
    ]
    assert [host["address"] for host in fleet["hosts"] if host["accused"]] == [address(2)]
    assert next((host["name"], host["sent_bytes"]) for host in report["hosts"]["hosts"]) == (
        "gpu1",
        48 * 32768,
    )
    text = run("fleet", folder, "--hosts", names, "--no-cache", "--workers", 1).stdout
    assert text.startswith("Look at 192.0.2.3 (gpu")
    assert "\x1b" not in text
    joined = json.loads(run("diagnose", *folder.iterdir(), "--json").stdout)
    assert [each["details"]["host"] for each in joined["findings"] if each["code"] in CODES] == [address(2)]


def test_diagnose_shows_the_table_of_a_healthy_ring(tmp_path):
    text = run("diagnose", written(tmp_path / "ring.pcap", periodic(4))).stdout
    assert text.startswith("No fault found.")
    assert "Ring of 4 hosts: 12 steps of 131 kB, each 100 µs" in text
    assert "No host stands out" in text


def test_the_hosts_of_an_iwarp_capture():
    hosts = json.loads(run("report", made("tcp-loss"), "-t", "hosts", "--json").stdout)["hosts"]["hosts"]
    assert (
        hosts[0]["sent_bytes"]
        == hosts[1]["received_bytes"]
        == ibscope.open(made("tcp-loss")).flows()[0].payload_bytes
    )


@pytest.mark.parametrize("text", ["gpu1 slots=8", "192.0.2.1", "0 192.0.2.1 gpu1", "\0\1\2"])
def test_a_bad_hosts_file_is_refused_by_line(tmp_path, text):
    (tmp_path / "hosts").write_text(f"192.0.2.9 good\n{text}\n")
    with pytest.raises(ibscope.IbscopeError, match="line 2: write an address"):
        read_host_names(tmp_path / "hosts")


@pytest.mark.parametrize(
    "keys",
    [
        {"pattern": "pair"},
        {"interval": "1ms"},
        {"count": "endless"},
        {"op": "read"},
        {"speeds": "1G", "rate": "1G"},
    ],
)
def test_a_ring_that_cannot_wait_is_refused(tmp_path, keys):
    with pytest.raises(ibscope.ScenarioError, match=r"compute|speeds"):
        written(tmp_path / "ring.pcap", [{"pattern": "ring", "compute": "1us"} | keys])


@pytest.mark.parametrize("late", [False, True])
def test_hosts_that_finish_sending_before_they_compute(request, tmp_path, monkeypatch, late):
    """Such hosts fall behind by chance, and stay behind. Here their jitter has a long tail."""

    def posting_times(flow, transfers_ns, delay, seed):
        chance, step_ns = random.Random(seed), transfers_ns[0] + delay
        times, ready = [], [0] * 6
        for _ in range(flow.count):
            extra = [
                int(step_ns * (chance.expovariate(25) + 0.2 * (late and host == 2))) for host in range(6)
            ]
            times.append([ready[host] + extra[host] for host in range(6)])
            ready = [max(times[-1][host - 1], times[-1][host]) + step_ns for host in range(6)]
        return list(zip(*times, strict=True))

    monkeypatch.setattr(plan, "posting_times", posting_times)
    flow = {
        "pattern": "ring",
        "hosts": 6,
        "size": "32KiB",
        "mtu": 4096,
        "count": 14,
        "psn": 0,
        "compute": "1us",
    }
    seeds = range(100 if request.config.getoption("exhaustive") else 4)
    found = [
        blamed(ibscope.open(written(tmp_path / f"{seed}.pcap", [flow], seed, "10G")).diagnose())
        for seed in seeds
    ]
    wrong = sum(each != [("straggler", address(2))] * late for each in found)
    print(f"late {late}: wrong in {wrong} of {len(seeds)}")
    assert wrong <= len(seeds) * (0.05 if late else 0.01)
